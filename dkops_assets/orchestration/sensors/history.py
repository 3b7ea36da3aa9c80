"""Asks Dagster's history what the landing and delivery sensors need: who wrote what, and when."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime

import dagster as dg

from dkops_assets.orchestration.health.records import read_asset_entries

# The tags in which Dagster keeps what a materialization was made from. It calls them provenance,
# and compares them with today's versions to tell whether an asset is unsynced.
DATA_VERSION_TAG = "dagster/data_version"
CODE_VERSION_TAG = "dagster/code_version"
INPUT_VERSION_PREFIX = "dagster/input_data_version/"
INPUT_EVENT_PREFIX = "dagster/input_event_pointer/"
# What Dagster takes for the data version of an asset that has none.
NO_DATA_VERSION = "INITIAL"

# A run that has logged nothing for this long is given up on.
_SILENT_SECONDS = 6 * 3600
# Tables and readers wait no longer than this for a silent run to get to them, as a `dkops run` that
# was killed stays "started". A step that is merely slow is known by its table's lock.
_WAIT_SECONDS = 600
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]

Materializations = dict[dg.AssetKey, dg.EventLogRecord]


def read_last_materializations(
    instance: dg.DagsterInstance, assets: Iterable[dg.AssetKey]
) -> Materializations:
    """Return the last materialization of each of these assets that has one."""
    events = {}
    for asset, entry in read_asset_entries(instance, assets).items():
        last = entry.last_materialization_record
        if last:
            events[asset] = last
    return events


def read_tags(event: dg.EventLogRecord | None) -> dict[str, str]:
    """Return the tags of a materialization, or none if there is no materialization."""
    if not event or not event.asset_materialization:
        return {}
    return dict(event.asset_materialization.tags or {})


def read_count(event: dg.EventLogRecord, name: str) -> int | None:
    """Return a whole number in a materialization's metadata, or None if it has none by the name."""
    assert event.asset_materialization
    entry = event.asset_materialization.metadata.get(name)
    return entry.value if isinstance(entry, dg.IntMetadataValue) else None


def is_run_alive(
    instance: dg.DagsterInstance, run: dg.DagsterRun, silent_seconds: float = _SILENT_SECONDS
) -> bool:
    """Tell whether a run may still write.

    A run whose host died stays "started", so one that is silent for long counts as over. Giving up
    on a live run is harmless, because each table has its lock.
    """
    if run.is_finished:
        return False
    last_events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    return not last_events or time.time() < last_events[0].timestamp + silent_seconds


def find_assets_of_live_runs(instance: dg.DagsterInstance) -> set[dg.AssetKey]:
    """Return the assets that the runs which are queued or under way have set out to materialize."""
    assets = set()
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        if not is_run_alive(instance, run, _WAIT_SECONDS):
            continue
        if run.asset_selection:
            assets |= set(run.asset_selection)
            continue
        planned = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
        for record in instance.get_records_for_run(run.run_id, of_type=planned).records:
            if record.asset_key:
                assets.add(record.asset_key)
    return assets


def read_step_statuses(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    """Return "succeeded" or "failed" for each step of a run that has ended, by the step's name."""
    endings = {dg.DagsterEventType.STEP_SUCCESS, dg.DagsterEventType.STEP_FAILURE}
    statuses = {}
    for entry in instance.all_logs(run_id, of_type=endings):
        has_succeeded = entry.dagster_event_type == dg.DagsterEventType.STEP_SUCCESS
        statuses[str(entry.step_key)] = "succeeded" if has_succeeded else "failed"
    return statuses


def was_failing_step_running(instance: dg.DagsterInstance, step: str, at: float) -> bool:
    """Tell whether a run was under way at a time, in which this step afterwards failed."""
    # Some of Dagster's databases keep these times in whole seconds.
    overlapping = dg.RunsFilter(
        statuses=[dg.DagsterRunStatus.FAILURE],
        created_before=datetime.fromtimestamp(at + 1, UTC),
        updated_after=datetime.fromtimestamp(at - 1, UTC),
    )
    for record in instance.get_run_records(overlapping):
        if (record.start_time or 0) > at:
            continue
        run_id = record.dagster_run.run_id
        failures = instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        if any(entry.step_key == step and entry.timestamp >= at for entry in failures):
            return True
    return False
