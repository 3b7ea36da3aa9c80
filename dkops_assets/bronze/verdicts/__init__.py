"""Judges a staged delivery: which records go to the table, and which to quarantine.

`in_arrow` does so without a JVM, and `in_spark` where the contracts have SQL. Both return the
`Verdicts` of `model`. `typing_rules` words the faults that staging found, `renamed_columns` notices
a column that a sender renamed, and `primary_keys` checks the key for `in_arrow`.
`last_delivery` keeps what the checks found, so that they describe the delivery that came last.
"""
