"""Loads Bronze from the sources that Spark reads: Kafka, Delta tables and Auto Loader.

`planner` takes a pull, which is one read of all that waits. `readers` has Spark read the source,
and `pulls` stages the records like a file.
`sources` notices a source that was replaced, `delta_stream` takes a stream past its source's
erasures, and `kafka_messages` finds the records in Kafka's messages.
"""
