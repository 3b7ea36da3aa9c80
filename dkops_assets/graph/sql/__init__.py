"""What can be known about users' SQL without running it. Spark stays its only evaluator.

- `parser.py` parses a query or an expression, and lists the tables that it reads.
- `resolver.py` tells what each name in a query stands for. It works on sqlglot's `qualify`, scopes
  and lineage, through the steps in `names/`.

Three analyses read the resolved query, and look up no name themselves:

- `lineage.py` says where a flow's columns come from. `origins.py` judges what each expression does
  to a value, and `copies.py` whether the result still identifies the same person.
- `slice_proof.py` proves that a query stays within each slice, with the terms of `slice_terms.py`.
- `certain_errors.py` finds SQL that Spark is sure to refuse.

`null_inputs.py` tells what an expression gives for nulls, and `read_only_queries.py` checks the
queries of `dkops sql`.
"""
