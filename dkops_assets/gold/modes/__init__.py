"""The modes in which a SQL or Python flow writes its result: a class each.

`base.py` lists the questions that Gold's planner asks a mode. `overwrite.py`, `upsert.py` and
`slices.py` answer them, and `registry.py` finds the class by the contract's `mode`. Two files
serve the modes: `kept_rows.py` protects the rows that an upsert has kept, and `changed_slices.py`
compares two versions of an input.

To add a mode, write its class in a new file here, list it in `registry.py`, and add its name and
traits to `contracts/models/flow.py`.
"""
