"""Parquet and Avro, whose files carry their own types.

`parquet` and `avro` each open a file and yield Arrow batches in the file's own types. `native` is what they share: it
has `plain_columns` turn those into the few types that a contract has, with `julian` for the dates of old writers.
"""
