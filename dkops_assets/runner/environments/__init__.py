"""What a run does differently because the project has another environment.

- `missing_inputs.py` stops a flow whose inputs have their rows only in another environment.

The others serve an environment with `defer_to`:

- `deferred_run.py` is the step of a table that is read in production.
- `own_table_losses.py` keeps a run from discarding what could not be built again.
- `production_erasures.py` makes the environment's own tables follow production's erasures.
"""
