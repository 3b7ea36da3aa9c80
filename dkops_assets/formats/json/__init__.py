"""Reads JSON files, and the JSON of workbooks' rows and Kafka's messages. `reader` is the way in.

`scanner` finds where each record starts and ends, in a `buffer` of the text. `parsing` turns the
records' texts into fields: by Arrow where `shape` proves that safe, and else by `decoding`.
`leniency` first rewrites relaxed syntax. For `dkops infer`, `wrappers` finds the array that holds
a document's records.
"""
