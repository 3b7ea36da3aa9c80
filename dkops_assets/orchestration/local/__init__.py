"""Runs Dagster on this machine, for the `dkops` command.

For `dkops run`, `selection.py` reads --select and `execution.py` runs the assets in this process.
`parallel_flows.py` starts independent flows early, and `work_estimate.py` tells how small a run is.
For `dkops dev`, `dev_server.py` starts `dev_process.py` as a child, and `contract_watcher.py` says
when to reload it. Both commands keep their history in the Dagster instance of `instance.py`.
"""
