"""The only code that commits to a Delta table, through one of two libraries, called stores.

delta-spark can do nearly everything, but needs a JVM and some seconds for each commit. `deltalake`
commits in milliseconds, and is used where the result is exactly the same.

    store = store_to_write(table, write)
    store.write(table, write, transaction)

- `interface.py` lists the operations, and `store.py` chooses the store for each, by the rules in
  `eligibility.py`.
- `delta_spark.py` and `deltalake_store.py` are the two stores. `merging.py` defines a merge for
  both.
- The other files are parts of the `deltalake` store. `file_changes.py` turns a write into files to
  add and remove, with the help of `staged_files.py` and `removal.py`. `records.py` writes tables
  that grow by single rows. `log_rewrites.py` cuts a log short for a purge or a repair.
"""
