"""Shows on a feed's Landing asset what the feed's ledger says: its deliveries and its periods.

An asset's page shows the metadata of its last materialization, and of no observation after that.
So the ledger sensor reports materializations. They carry FROM_LEDGER_TAG, and start no run.
"""

import logging
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dkops_assets.bronze.periods.punctuality import judge_periods
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.display.partitions import (
    find_calendar,
    list_partition_keys,
    name_dynamic_partitions,
)
from dkops_assets.orchestration.display.tables import describe_ledger
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.validation.verdict import format_list

FROM_LEDGER_TAG = "dkops/from_ledger"

_KEYS_AT_ONCE = 1000  # A database takes only so many values in a statement.
_EVENTS_CHECKED_BEFORE_WIPE = 1000


@dataclass(frozen=True)
class LandingDisplay:
    """What a Landing asset should show.

    Attributes:
        metadata: The recent deliveries, or a stream's position. Empty before the first run.
        has_dynamic_partitions: Whether Dagster must be told the partitions' keys.
        has_come: By partition key, oldest first, whether the period has a delivery that counts.
    """

    metadata: dict[str, Any]
    has_dynamic_partitions: bool
    has_come: dict[str, bool]


def read_landing_display(engine: Engine, entity: Entity, edited_project: Project) -> LandingDisplay:
    """Return what the Landing asset of a Bronze table should show now.

    Args:
        engine: Has the contracts that the code location loaded, which define the partitions.
        entity: The Bronze table.
        edited_project: The contracts as they are on disk now, which say what is private.

    Raises:
        DkopsError: The ledger or the table cannot be read.
    """
    has_come: dict[str, bool] = {}
    calendar = find_calendar(engine.project, entity)
    with engine.errors(masked=True):
        view, _ = load_read_only_view(engine, entity)
        metadata = describe_ledger(view, edited_project)
        if calendar:
            for expected in judge_periods(view).periods:
                keys = list_partition_keys(calendar, expected.period)
                has_come |= dict.fromkeys(keys, bool(expected.deliveries))
    return LandingDisplay(metadata, bool(calendar and not calendar.since), has_come)


def update_landing(
    context: dg.SensorEvaluationContext,
    asset: dg.AssetKey,
    display: LandingDisplay,
    most_periods: int,
) -> int:
    """Report what a Landing asset does not show yet.

    Args:
        context: The sensor's tick.
        asset: The Landing asset.
        display: What the asset should show.
        most_periods: How many periods to report at most. The newest go first.

    Returns:
        The number of periods that were reported. If that is `most_periods`, more may be left.
    """
    instance = context.instance
    if display.has_dynamic_partitions:
        _set_dynamic_partitions(instance, name_dynamic_partitions(asset), list(display.has_come))
    keys = _find_periods_to_report(instance, context.log, asset, display.has_come)[-most_periods:]
    for key in keys:
        _report(instance, asset, partition=key)
    # The list comes last, so that the asset's page shows it.
    last = instance.get_latest_materialization_event(asset)
    shown = last.asset_materialization.metadata if last and last.asset_materialization else {}
    has_outdated_list = last is not None and is_from_ledger(last) and bool(shown)
    if shown != display.metadata and (display.metadata or has_outdated_list):
        _report(instance, asset, metadata=display.metadata)
    return len(keys)


def is_from_ledger(event: dg.EventLogEntry) -> bool:
    """Tell whether a materialization only shows the ledger, and so stands for no new delivery."""
    materialization = event.asset_materialization
    return bool(materialization and FROM_LEDGER_TAG in (materialization.tags or {}))


def _report(instance: dg.DagsterInstance, asset: dg.AssetKey, **fields: Any) -> None:
    event = dg.AssetMaterialization(asset, tags={FROM_LEDGER_TAG: "true"}, **fields)
    instance.report_runless_asset_event(event)


def _find_periods_to_report(
    instance: dg.DagsterInstance, log: logging.Logger, asset: dg.AssetKey, has_come: dict[str, bool]
) -> list[str]:
    """Return the keys of the periods that came and are not green, after clearing any wrong green.

    Dagster cannot take back the materialization of one partition. So if a period has lost its
    delivery, as by a retraction, the whole asset is wiped and the other periods are reported again.
    """
    if not has_come:
        return []
    # This is one query. `get_status_by_partition` can take a minute for some years of hours.
    green = instance.get_materialized_partitions(asset)
    wrongly_green = [key for key, came in has_come.items() if key in green and not came]
    if wrongly_green and _is_materialized_by_runs(instance, asset):
        log.warning(
            f"{asset.to_user_string()} shows {format_list(wrongly_green)} as materialized, with no "
            "delivery. Its history is kept, because runs of your own have written to it. "
            "To correct the partitions, wipe the asset's materializations."
        )
    elif wrongly_green:
        instance.wipe_assets([asset])
        # The wipe may have taken the record of a delivery that no run has loaded yet.
        description = "The history starts again here, because a period has lost its delivery."
        instance.report_runless_asset_event(dg.AssetMaterialization(asset, description))
        green = set()
    return [key for key, came in has_come.items() if came and key not in green]


def _is_materialized_by_runs(instance: dg.DagsterInstance, asset: dg.AssetKey) -> bool:
    """Tell whether a run has lately materialized a Landing asset, which none of ours ever does."""
    events = instance.fetch_materializations(asset, _EVENTS_CHECKED_BEFORE_WIPE).records
    return any(event.run_id for event in events)


def _set_dynamic_partitions(instance: dg.DagsterInstance, name: str, keys: list[str]) -> None:
    """Make these the keys of some dynamic partitions. Dagster shows them in the order added."""
    stored = instance.get_dynamic_partitions(name)
    wanted = set(keys)
    in_place = 0
    for key in stored:
        if key in wanted and key == keys[in_place]:
            in_place += 1
        else:
            instance.delete_dynamic_partition(name, key)
        if in_place == len(keys):
            wanted = set()
    for start in range(in_place, len(keys), _KEYS_AT_ONCE):
        instance.add_dynamic_partitions(name, keys[start : start + _KEYS_AT_ONCE])
