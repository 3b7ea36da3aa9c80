"""Runs Spark's driver in a JVM on this machine.

`java` finds the program, `jars` fetches Delta and the connectors, and `process` starts and stops
the JVM and the Spark in it. `class_archive` makes later starts quicker.
"""
