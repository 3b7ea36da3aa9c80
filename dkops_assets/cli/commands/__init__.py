"""The commands of `dkops`, with one group in each file.

- `run.py`: run
- `servers.py`: dev, engine
- `governance.py`: check, map, ls
- `queries.py`: show, sql, status, diff
- `trace.py`: trace
- `report.py`: report
- `plan.py`: plan, apply. `plan_output.py` prints what they find.
- `upkeep.py`: maintain
- `drop.py`: drop
- `repairs.py`: files, accept, retract, erase
- `authoring.py`: init, infer, new, sync, odcs

A command's docstring is its help text. A command imports what it alone needs inside its function,
because Dagster, PySpark and Arrow are slow to import.
"""
