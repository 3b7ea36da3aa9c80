"""Stages a delivery: reads its files into typed Parquet, before any row is committed.

`files` is the way in. It asks `reading_plan` and `columns` what to read, and `placement` where.
`file_groups` does the work, on this machine's threads, or on a cluster through `executors` and
`executor_tasks`. The result is a `StagedDelivery`, of `staged_delivery`. `provenance` gives its
rows their technical columns, and `loose_files` reads files apart from a load.
"""
