"""Reads what Dagster last recorded for checks and assets, for the steps and the check sensors.

A check's record is *planned* from the start of a run that selects it, until a result comes.
Dagster exports neither the records' classes nor a documented call that reads a check's.
"""

from collections.abc import Iterable
from typing import Any

import dagster as dg


def read_check_records(
    instance: dg.DagsterInstance, keys: Iterable[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, Any]:
    """Return Dagster's last record of each of these checks that has one."""
    return dict(instance.event_log_storage.get_latest_asset_check_execution_by_key(list(keys)))


def read_asset_entries(
    instance: dg.DagsterInstance, assets: Iterable[dg.AssetKey]
) -> dict[dg.AssetKey, Any]:
    """Return the `last_materialization` and `last_run_id` of each of these assets that has any."""
    keys = list(assets)
    if not keys:
        return {}  # Dagster would return all assets.
    entries = [record.asset_entry for record in instance.get_asset_records(keys)]
    return {entry.asset_key: entry for entry in entries}


def is_planned(record: Any) -> bool:
    """Tell whether Dagster's record of a check, which may be None, has no result yet."""
    return bool(record and record.status.value == "PLANNED")


def is_skipped(instance: dg.DagsterInstance, record: Any) -> bool:
    """Tell whether Dagster's record of a check has no result, and no run that may yet give one."""
    if not is_planned(record):
        return False
    if not record.run_id:
        return True
    run = instance.get_run_by_id(record.run_id)
    return not run or run.is_finished


def has_changed(record: Any, evaluation: dg.AssetCheckEvaluation) -> bool:
    """Tell whether a check has begun or ceased to fail since Dagster's last record of it.

    Where that record is None, or that of a skipped check, a failure counts as new.
    """
    if not record or is_planned(record):
        return not evaluation.passed
    return bool(record.evaluation.passed != evaluation.passed)


def is_news(instance: dg.DagsterInstance, record: Any, evaluation: dg.AssetCheckEvaluation) -> bool:
    """Tell whether Dagster's last record of a check, which may be None, lacks today's result."""
    if not record:
        return True
    if is_planned(record):
        return is_skipped(instance, record)  # Else a run is about to report it.
    last = record.evaluation
    return bool((last.metadata, last.severity) != (evaluation.metadata, evaluation.severity))
