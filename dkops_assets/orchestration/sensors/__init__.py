"""The sensors of a project, which Dagster's daemon evaluates. One evaluation is a tick.

- `landing_sensor.py` notices new data, and with `table_changes.py` the changes of our own tables.
- `delivery_sensor.py` starts runs for those deliveries, and for what `lagging_readers.py` finds.
- Both keep the rules in `pending_deliveries.py`, and read Dagster's records through `history.py`.
- `check_sensors.py` keeps the checks `freshness` and `every` current between runs.
- `governance_sensor.py` does so for `governance`, and runs again what a mended mistake made fail.
- `alerts.py` decides what to tell people, and `webhook.py` posts it.
- `tick_budget.py` keeps a tick within Dagster's time limit.
"""
