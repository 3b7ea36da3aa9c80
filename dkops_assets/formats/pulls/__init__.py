"""Lets rows that Spark has read from a stream be typed by the same rules as a file's records.

A pull is one read of all that waits in a topic or a Delta source. Bronze has Spark write the pull
to Parquet files with the columns in `layout`, and `reader` splits those files into records.
"""
