"""The types, date patterns and time zones that contracts name, understood without Spark.

`spark_types` defines `Type` and parses text such as `ARRAY<INT>`, and `arrow_types` converts a
`Type` to Arrow's and back. `time_patterns` and `time_zones` read Spark's date patterns and zone
ids. `dkops check` and the file readers share them, so what passes the check can also be read.
"""
