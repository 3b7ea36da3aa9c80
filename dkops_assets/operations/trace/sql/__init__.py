"""One step of a trace: from rows of a SQL flow's table to the input rows that they were made from.

`flow_step.py` is the entry point. The query is run again one SELECT or set operation at a time.
Each result is staged with an id for each row, and with the ids or the group keys that lead to the
rows below it. The trace then follows those back by semi-joins, so no group is ever collected.

- `query_text.py` and `clauses.py` cut the query into pieces, so that Spark runs the user's text.
- `refusals.py` names the SQL that cannot be followed exactly.
- `relations.py` stages results, and walks back through them.
- `queries.py` runs CTEs and set operations, and `selects.py` one SELECT, with the help of
  `from_clause.py` for its tables and `subqueries.py` for the queries in its expressions.
- `ties.py` notices a row that LIMIT kept among its equals.
- `stored_rows.py` finds the table's stored rows in the query's result.
"""
