"""Reads and changes Delta tables. No other package commits to one.

To read a table, `snapshot.open_table` gives a `Snapshot` of its newest version. `inputs.py` fixes
the versions that a flow reads, `reader.py` serves notebooks, and `comparison.py` diffs two frames.

To change a table, a caller holds its lock (`lock.py`), describes a `Write` (`write.py`), and has a
store commit it. `screening.py` and `timestamp_partitions.py` check rows before that, and
`staging.py` gives them scratch space. `quarantine.py`, `inbox.py` and `record_tables.py` look after
three special kinds of table.

- `stores/` performs every change, through delta-spark or `deltalake`.
- `schema/` makes a table's columns, properties and access rights follow its contract.
- `log/` reads a table's log, and guards and syncs commits.
- `files/` reads and writes a table's Parquet files without Spark.
- `upkeep/` compacts, purges and repairs tables.
"""
