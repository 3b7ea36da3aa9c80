"""The sensors of a project, which Dagster's daemon evaluates. One evaluation is a tick.

- `delivery_sensors.py` notices new data and starts runs, by the rules in `pending_deliveries.py`.
- `check_sensors.py` keeps the checks `freshness`, `every` and `governance` current between runs.
- `alerts.py` decides what to tell people, and `webhook.py` posts it.
- `tick_budget.py` keeps a tick within Dagster's time limit.
"""
