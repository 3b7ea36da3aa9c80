"""Reads Parquet and Avro, whose files carry their own types.

- `parquet` and `avro` each open a file and yield Arrow batches in the file's own types. For Avro,
  `avro_blocks` unpacks the file, and `avro_schema` plans how to decode its records and `unions`.
- `native` is what the two share. It has `plain_columns` turn those types into the few that a
  contract has, with `julian` for the dates of old writers, `variants` for VARIANT columns, and
  `times_of_day` for times without a date.
"""
