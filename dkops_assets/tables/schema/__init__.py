"""Makes a stored table's columns, properties and access rights follow its contract.

`layout.py` derives from the contract what the table should be. `steps.py` plans the way there,
with the SQL and properties of `definitions.py`. `unity_catalog.py` adds the steps for access
rights, and `other_readers.py` tells which tools a step would shut out. `migration.py` has a store
perform the steps.
"""
