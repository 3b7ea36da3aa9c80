"""Expands users' functions and variables in their SQL, once, when the project is loaded.

A call such as `is_late(delay)` is replaced by the function's body, and `:hub` by a literal. All
other code sees only the result. So recipes, lineage, masks and slices need to know of neither.

- `loading.py` reads the files under `functions/` into the `Definitions` of `definitions.py`, whose
  `expand` is the one way in. `contract_sql.py` applies it to the SQL in an entity's contracts.
- `statement.py` parses a `CREATE FUNCTION`, and `body.py` finds the names in its expression.
- `calls.py` replaces calls, and `markers.py` replaces variables.
- `sql_text.py` has the tokens that they all work on, and `built_in.py` the names that Spark knows.

The text is edited, and never generated from a tree, since sqlglot would change the meaning of some
expressions. No edit adds or removes a line break, so a line of the result is that line of the file.
"""
