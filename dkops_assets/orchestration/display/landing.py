"""Shows on a feed's Landing asset what the feed's ledger says: its deliveries and its periods.

An asset's page shows the metadata of its last materialization, and of no observation after that.
So the ledger sensor reports materializations. They carry FROM_LEDGER_TAG, and start no run.
"""

from dataclasses import dataclass
from typing import Any

import dagster as dg

from dkops_assets.bronze.periods.punctuality import judge_periods
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.orchestration.display.partitions import (
    LandingPartitions,
    build_landing_partitions,
    find_calendar,
    list_partition_keys,
)
from dkops_assets.orchestration.display.tables import describe_ledger
from dkops_assets.runner.flow_run import load_read_only_view

FROM_LEDGER_TAG = "dkops/from_ledger"

_KEYS_AT_ONCE = 1000  # A database takes only so many values in a statement.


@dataclass(frozen=True)
class LandingDisplay:
    """What a Landing asset should show.

    Attributes:
        metadata: The recent deliveries, or a stream's position. Empty before the first run.
        partitions: The asset's partitions, if its feed expects periods.
        has_come: By partition key, oldest first, whether the period has a delivery that counts.
    """

    metadata: dict[str, Any]
    partitions: LandingPartitions | None
    has_come: dict[str, bool]


def read_landing_display(engine: Engine, entity: Entity) -> LandingDisplay:
    """Return what the Landing asset of a Bronze table should show now.

    Raises:
        DkopsError: The ledger or the table cannot be read.
    """
    has_come: dict[str, bool] = {}
    calendar = find_calendar(engine.project, entity)
    with engine.errors(masked=True):
        view, _ = load_read_only_view(engine, entity)
        metadata = describe_ledger(view)
        if calendar:
            for expected in judge_periods(view).periods:
                keys = list_partition_keys(calendar, expected.period)
                has_come |= dict.fromkeys(keys, bool(expected.deliveries))
    return LandingDisplay(metadata, build_landing_partitions(engine.project, entity), has_come)


def update_landing(
    instance: dg.DagsterInstance, asset: dg.AssetKey, display: LandingDisplay, most_periods: int
) -> int:
    """Report what a Landing asset does not show yet.

    Args:
        instance: Dagster's records.
        asset: The Landing asset.
        display: What the asset should show.
        most_periods: How many periods to report at most. The newest go first.

    Returns:
        The number of periods that were reported. If that is `most_periods`, more may be left.
    """
    keys = _find_periods_to_report(instance, asset, display)[-most_periods:]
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
    instance: dg.DagsterInstance, asset: dg.AssetKey, display: LandingDisplay
) -> list[str]:
    """Return the keys of the periods that came and are not green, after clearing any wrong green.

    Dagster cannot take back the materialization of one partition. So if a period has lost its
    delivery, as by a retraction, the whole asset is wiped and the other periods are reported again.
    """
    if not display.partitions:
        return []
    keys = list(display.has_come)
    if isinstance(display.partitions, dg.DynamicPartitionsDefinition):
        _set_dynamic_partitions(instance, str(display.partitions.name), keys)
    statuses = instance.get_status_by_partition(asset, keys, display.partitions) or {}
    green = {key for key, status in statuses.items() if status and status.value == "MATERIALIZED"}
    if not all(display.has_come[key] for key in green):
        instance.wipe_assets([asset])
        # The wipe may have taken the record of a delivery that no run has loaded yet.
        description = "The history starts again here, because a period has lost its delivery."
        instance.report_runless_asset_event(dg.AssetMaterialization(asset, description))
        green = set()
    return [key for key in keys if display.has_come[key] and key not in green]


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
