"""Starts or reaches Spark, and holds the SQL and DataFrame helpers that every tier uses.

The rest of the project starts from `session.Engine`, which opens Spark only when it is first used:
    connection   chooses where Spark runs, and returns one of the three below.
    remote       a Spark Connect server, or Databricks.
    jvm/         a JVM that this process starts.
    warm/        a JVM that an earlier command has left running.
    conf         Spark's settings. `connectors` and `forecast` say what they must allow for.
    failures     turns the libraries' exceptions into short messages.

`sql`, `frames`, `kafka` and `interrupts` stand by themselves.
"""
