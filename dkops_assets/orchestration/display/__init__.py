"""What Dagster shows of the data: a table's rows and quarantine, and a feed's deliveries.

`tables.py` builds the metadata of a stored table, for a flow's step and for the sensors.
"""
