"""Runs Dagster on this machine, for the `dkops` command.

For `dkops run`, `selection.py` reads --select and `execution.py` runs the assets in this process.
For `dkops dev`, `dev_server.py` starts `dev_process.py` as a child, and `contract_watcher.py` says
when to reload it. Both commands keep their history in the Dagster instance of `instance.py`.
"""
