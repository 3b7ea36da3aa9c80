"""One run of one table: pass the gate, take the lock, recover, ask for a plan, write and record.

Start with `materialize.py`, which brings a flow's table up to date, and uses most of the rest:

- `gate.py` admits or refuses a run, and records how it ended in the control table.
- `table_run.py` holds the table's lock, and performs the writes that a planner yields.
- `flow_run.py` extends that for a table which a flow fills, and alone saves its state.
- `planners.py` finds the flow's planner, and `rebuild.py` tells whether the run is a rebuild.
- `preparation/` moves a renamed table, mends a damaged one and deletes erased subjects' rows.
- `environments/` has what a run does because of another environment, as under `defer_to`.
- `view_run.py` is the step of a view, which writes no rows.
- `checks.py` makes the checks on the stored table. `breaches/` keeps those of Silver and Gold up.

Two other kinds of run pass the same gate: `table_writer.py` writes the frames of hand-written
code, and `export_run.py` writes a consumer's files.
"""
