"""One run of one table: pass the gate, take the lock, recover, ask for a plan, write and record.

Start with `materialize.py`, which brings a flow's table up to date, and uses most of the rest:

- `gate.py` admits or refuses a run, and records how it ended in the control table.
- `table_run.py` holds the table's lock, and performs the writes that a planner yields.
- `flow_run.py` extends that for a table which a flow fills, and alone saves its state.
- `table_move.py` brings a renamed table and its state to their new place, before all else.
- `planners.py` finds the flow's planner, and `rebuild.py` tells whether the run is a rebuild.
- `repair.py` mends damaged tables, and `erased_rows.py` deletes the rows of erased subjects.
- Under `defer_to`, `deferred_run.py` is the step of a table that is read elsewhere, and
  `own_table_losses.py` keeps a run from discarding what could not be built again.
- `checks.py` makes the checks on the stored table. `breaches/` keeps those of Silver and Gold up.

Two other kinds of run pass the same gate: `table_writer.py` writes the frames of hand-written
code, and `export_run.py` writes a consumer's files.
"""
