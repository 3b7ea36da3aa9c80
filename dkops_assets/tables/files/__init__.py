"""A table's data files, and rows as Arrow batches: what lets small work be done without a JVM.

`data_files.py` lists the files of a table, `paths.py` finds those that a log action needs, and
`file_groups.py` picks the ones to compact. `arrow_reader.py` and `arrow_writer.py` read and write
them. `arrow_rows.py` carries a write's rows, `key_counts.py` counts their keys, and
`python_rows.py` turns a query's result into Python values.
"""
