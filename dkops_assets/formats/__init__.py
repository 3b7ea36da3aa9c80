"""Turns a file, as people save it, into typed Parquet and rejected records, without Spark.

Each file format is one class in `definitions/`, built on `file_format` and listed in `registry`.
It checks a contract's options, reads a file for a run, and samples one for `dkops infer`. The
readers behind those classes are in `csv/`, `json/`, `xml/`, `fixed_width/`, `workbooks/` and
`binary/`.

For a run, `staging.Stager.stage_file` is the way in. It takes a `plan.ReadingPlan`, and then:

1. `content/` copies the file, unpacks it, and decodes its text.
2. The format's class splits it into batches of `records.Records`. `totals/` keeps a row of
   totals or a trailer out of them, and checks its figures.
3. `columns.survey` notes what the whole file decides: which field fills which column, the decimal
   mark and the order of day and month.
4. `columns.conversion` types each batch by the rules in `values/`, and marks what does not fit.
5. `output` writes the batches as Parquet, with the columns that `staged` describes.

`pulls/` takes the place of steps 1 and 2 for what Spark has read from a stream.
"""
