"""Turns a file, as people save it, into typed Parquet and rejected records. It needs neither Spark nor tables.

`staging.Stager.stage_file` is the way in. It takes a `plan.ReadingPlan`, and goes through these steps:

1. `content/` copies the file, unpacks it, and decodes its text.
2. The format's class in `registry` splits it into batches of `records.Records`.
3. `survey` notes what the whole file decides: which field fills which column, the decimal mark and the date order.
4. `conversion` types each batch by the rules in `values/`, and marks what does not fit.
5. `output` writes the batches as Parquet, in the shape that `staged` describes.
"""
