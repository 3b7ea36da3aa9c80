"""The `dkops` command: arguments in, text or JSON out.

The work itself is done by the packages below this one. `main.py` lists the commands,
`invocation.py` gives each its shared options, output and error handling, `formatting.py` lays out
text and tables, and `terminal.py` tells a person from a script. Each other file has one group of
commands:

- `run.py`: run
- `servers.py`: dev, engine
- `governance.py`: check, map, ls
- `queries.py`: show, sql, status, diff
- `trace.py`: trace
- `report.py`: report
- `plan.py`: plan, apply. `plan_output.py` prints what they find.
- `upkeep.py`: maintain
- `repairs.py`: files, retract, erase
- `authoring.py`: init, infer, new, odcs

A command's docstring is its help text. A command imports what it alone needs inside its function,
because Dagster, PySpark and Arrow are slow to import.
"""
