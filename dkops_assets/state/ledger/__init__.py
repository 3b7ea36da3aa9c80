"""The ledger: Bronze's record of each delivery of a file, and of what became of it.

`model.py` is the ledger itself, and `readings.py` its memory of how each file was read.
`breaches.py` is its memory of the checks that recent deliveries broke, and `limits.py` of what
`expect` has refused.
`archive.py` moves the older entries of a long ledger to separate files, and `retractions.py` keeps
a second copy of the part that the table's rows could not give back.
"""
