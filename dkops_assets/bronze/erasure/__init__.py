"""Finds the records of erased subjects in Bronze, also where no column holds the identifier.

`subject_search` judges one record that is kept as JSON text. `text_records` uses it to build
conditions for Spark, and `staged_rows` to search a staged delivery without a JVM.
"""
