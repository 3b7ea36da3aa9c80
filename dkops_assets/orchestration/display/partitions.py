"""Gives the Landing asset of a feed with `expect.every` one partition for each expected period.

Loading the definitions never reads the lake. So a feed with `expect.since` gets time partitions,
which follow from its contract. Without that key, only the ledger knows the first period: such a
feed gets dynamic partitions, which the ledger sensor adds.
"""

from datetime import datetime

import dagster as dg

from dkops_assets.bronze.periods.punctuality import build_calendar, expects_periods
from dkops_assets.contracts.periods import Calendar, Period
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project

LandingPartitions = dg.TimeWindowPartitionsDefinition | dg.DynamicPartitionsDefinition

# By the value of `expect.every`: when the periods start, and the format of a partition's key.
# Dagster must be able to parse a key, which it cannot for 2026-W23. So a week has its Monday's.
_SCHEDULES_AND_FORMATS = {
    "hour": ("0 * * * *", "%Y-%m-%dT%H:%M"),
    "day": ("0 0 * * *", "%Y-%m-%d"),
    "weekday": ("0 0 * * 1-5", "%Y-%m-%d"),
    "week": ("0 0 * * 1", "%Y-%m-%d"),
    "month": ("0 0 1 * *", "%Y-%m"),
}


def find_calendar(project: Project, entity: Entity) -> Calendar | None:
    """Return a feed's calendar, or None if it expects no periods or its contract has a mistake."""
    if not expects_periods(entity) or project.format_errors(entity):
        return None
    assert entity.kind.ingest
    return build_calendar(entity.kind.ingest.contract.expect, project.settings.project.timezone)


def build_landing_partitions(
    project: Project, entity: Entity, landing: dg.AssetKey
) -> LandingPartitions | None:
    """Return the partitions of a Bronze table's Landing asset, or None if it has no calendar."""
    calendar = find_calendar(project, entity)
    if not calendar:
        return None
    if not calendar.since:
        return dg.DynamicPartitionsDefinition(name=name_dynamic_partitions(landing))
    schedule, key_format = _SCHEDULES_AND_FORMATS[calendar.every]
    return dg.TimeWindowPartitionsDefinition(
        start=calendar.find_period(calendar.since.start).start,
        cron_schedule=schedule,
        fmt=key_format,
        timezone=project.settings.project.timezone,
        end_offset=1,  # The present period may already have its delivery.
        exclusions=_list_excepted_starts(calendar),
    )


def name_dynamic_partitions(landing: dg.AssetKey) -> str:
    """Return the name of a Landing asset's dynamic partitions, unique in a Dagster instance."""
    return f"periods of {landing.to_user_string()}"


def build_landing_dep(project: Project, entity: Entity, landing: dg.AssetKey) -> dg.AssetDep:
    """Return a Bronze asset's dependency on its Landing asset.

    A run loads the files of all periods. The dependency names only the last partition all the same,
    or Dagster would look up every period in each run, and each time that it shows the asset.
    """
    if not find_calendar(project, entity):
        return dg.AssetDep(landing)
    return dg.AssetDep(landing, partition_mapping=dg.LastPartitionMapping())


def list_partition_keys(calendar: Calendar, period: Period) -> list[str]:
    """Return the keys of a period's partitions. Only an hour that the clocks repeat has two."""
    _, key_format = _SCHEDULES_AND_FORMATS[calendar.every]
    keys = [period.start.strftime(key_format)]
    if calendar.since:
        repeats = _list_starts(calendar, period)[1:]
        keys += [start.strftime(f"{key_format}%z") for start in repeats]
    return keys


def _list_starts(calendar: Calendar, period: Period) -> list[datetime]:
    """Return a period's start: two for an hour that the clocks repeat, none if they skip it."""
    first = period.start.replace(tzinfo=calendar.zone)
    second = first.replace(fold=1)
    if period.unit != "hour" or first.timestamp() == second.timestamp():
        return [first]
    if first.timestamp() < second.timestamp():
        return [first, second]
    return []


def _list_excepted_starts(calendar: Calendar) -> list[datetime]:
    """Return the starts of the periods that `expect.except` takes out of the calendar, in order."""
    periods = set()
    for exception in calendar.exceptions:
        period = calendar.find_period(exception.start)
        while period.start < exception.following.start:
            if period.start >= exception.start:
                periods.add(period)
            period = period.following
    return [start for period in sorted(periods) for start in _list_starts(calendar, period)]
