"""What Dagster shows of the data: a table's rows and quarantine, and a feed's deliveries.

`tables.py` builds the metadata of a stored table, for the sensors and for `steps.py`, which adds it
to the events of a flow's step.
`landing.py` shows a feed's deliveries on its Landing asset, and marks the periods that came among
the partitions that `partitions.py` defines. `ledger_sensor.py` decides when to do so.
"""
