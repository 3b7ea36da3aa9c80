"""Fills newly declared columns in Bronze's earlier rows, from their `_rescued_data`.

`contract_edits` and `unfilled_columns` tell, without a JVM, whether there is anything to do, and
`planner` plans the write. `stored_files` lists the files behind the rows. `filled_rows` takes the
rows from Spark to Python and back, where `rescued_records` reads a file's rows and `rescued_values`
a single value.
"""
