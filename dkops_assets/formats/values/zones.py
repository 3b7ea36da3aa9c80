"""Turns local times into instants, and back, for the code that reads and writes dates.

Both are counted in microseconds since 1970. An *instant* counts from midnight UTC, as a TIMESTAMP
does. A *local* time counts what a zone's wall clocks show, as a TIMESTAMP_NTZ does.

A local time that the clocks repeat or skip could mean two instants: one by the offset from before
their change, and one by the offset from after it. `clock_changes` is the contract's choice between
them: "earlier", "later", or None if it has made none.
"""

from bisect import bisect_left
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

import numpy as np

from dkops_assets.contracts.types.time_zones import find_zone_by_id
from dkops_assets.formats.values.model import ClockChange, Misfit

SECOND = 10**6
DAY = 86_400 * SECOND

_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1)
# The ends of Python's calendar, with a margin for any zone's offset.
_EARLIEST = (datetime(1, 1, 3) - _EPOCH) // _MICROSECOND
_LATEST = (datetime(9999, 12, 29) - _EPOCH) // _MICROSECOND


@lru_cache(maxsize=256)
def find_zone(name: str) -> tzinfo:
    """Return the zone with an id such as `Europe/Madrid`, `Z` or `+01:00`.

    Raises:
        Misfit: There is no such zone, so a value that names it is invalid.
    """
    zone = find_zone_by_id(name)
    if zone is None:
        raise Misfit
    return zone


def to_instant(local: int, zone: tzinfo) -> int:
    """Return the instant at which a zone's clocks show a local time, without ever refusing one.

    A time that the clocks repeat or skip gets the offset from before their change. That is right
    for the start of a day: the first of two midnights, or the end of a skipped hour. A time of day
    that a sender wrote needs `resolve_local_time`.
    """
    return local - _find_offset(_to_nearest_datetime(local), zone)


def resolve_local_time(local: int, zone: tzinfo, clock_changes: str | None) -> int:
    """Return the instant that a local time means.

    Madrid repeats 02:30 on 2025-10-26: "earlier" is 00:30 UTC, and "later" is 01:30 UTC. It skips
    02:30 on 2026-03-29, for which the two are also 00:30 and 01:30 UTC.

    Raises:
        ClockChange: The clocks repeat or skip the time, and `clock_changes` is None.
    """
    if isinstance(zone, timezone):  # a fixed offset
        return local - zone.utcoffset(None) // _MICROSECOND
    wall_time = _to_nearest_datetime(local)
    before_change = local - _find_offset(wall_time, zone)
    after_change = local - _find_offset(wall_time.replace(fold=1), zone)
    if before_change == after_change:
        return before_change
    if clock_changes is None:
        raise ClockChange
    if clock_changes == "earlier":
        return min(before_change, after_change)
    return max(before_change, after_change)


def to_instants(local_times: np.ndarray, zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """Convert an array of local times, asking the zone about each day once.

    Arrow's own `assume_timezone` would not do, as it knows no summer time after 2037.

    Returns:
        The instants, and a mask of the times that the clocks repeat or skip. The instants of those
        mean nothing: the caller leaves them to the rules for single values.
    """
    is_doubtful = np.zeros(len(local_times), bool)
    if isinstance(zone, timezone):  # a fixed offset
        return np.asarray(local_times + to_instant(0, zone)), is_doubtful
    days, day_of_row = np.unique(local_times // DAY, return_inverse=True)
    offsets = [_find_offsets_of_day(day, zone) for day in days.tolist()]
    offset_at_start, offset_at_end = np.array(offsets, np.int64).reshape(-1, 2).T
    instants: np.ndarray = local_times - offset_at_start[day_of_row]
    # Only the rows of a day when the clocks change need more than the day's first offset.
    has_change = offset_at_start != offset_at_end
    changes = np.zeros((len(days), 2), np.int64)
    for index in np.flatnonzero(has_change).tolist():
        changes[index] = _find_change_of_day(int(days[index]), zone)
    rows = np.flatnonzero(has_change[day_of_row])
    change_start, change_end = changes[day_of_row[rows]].T
    is_doubtful[rows] = (change_start <= local_times[rows]) & (local_times[rows] < change_end)
    later_rows = rows[change_end <= local_times[rows]]
    instants[later_rows] = local_times[later_rows] - offset_at_end[day_of_row[later_rows]]
    return instants, is_doubtful


@lru_cache(maxsize=2**16)
def count_midnights(day: date, zone: tzinfo) -> int:
    """Return how often a zone's clocks show 00:00 on a day.

    That is 1, except where they change at midnight: Santiago has a day with 0, and Havana with 2.
    """
    midnight = datetime(day.year, day.month, day.day)
    before_change = _find_offset(midnight, zone)
    after_change = _find_offset(midnight.replace(fold=1), zone)
    if before_change == after_change:
        return 1
    return 2 if before_change > after_change else 0


def to_local(instant: int, zone: tzinfo) -> int:
    """Return the local time that a zone's clocks show at an instant."""
    in_utc = _to_nearest_datetime(instant).replace(tzinfo=UTC)
    offset = in_utc.astimezone(zone).utcoffset()
    assert offset is not None
    return instant + offset // _MICROSECOND


@lru_cache(maxsize=2**16)
def _find_offsets_of_day(day: int, zone: tzinfo) -> tuple[int, int]:
    """Return a zone's offset at the start of a local day, and at its end.

    The start is taken before any change of the clocks, and the end after it. So the two also differ
    if the first or last hour of the day is repeated or skipped.
    """
    start = _to_nearest_datetime(day * DAY)
    end = _to_nearest_datetime((day + 1) * DAY - 1).replace(fold=1)
    return _find_offset(start, zone), _find_offset(end, zone)


@lru_cache(maxsize=2**12)
def _find_change_of_day(day: int, zone: tzinfo) -> tuple[int, int]:
    """Return where the repeated or skipped local times start and end, on a day with a change.

    For Madrid's 2025-10-26, that is at 02:00 and 03:00. Clocks change on a whole second.
    """
    _, new_offset = _find_offsets_of_day(day, zone)
    seconds = range(day * DAY, (day + 1) * DAY, SECOND)

    def find_first_with_new_offset(fold: int) -> int:
        def has_new_offset(local: int) -> bool:
            return _find_offset(_to_nearest_datetime(local).replace(fold=fold), zone) == new_offset

        return seconds.start + bisect_left(seconds, True, key=has_new_offset) * SECOND

    return find_first_with_new_offset(fold=1), find_first_with_new_offset(fold=0)


def _find_offset(wall_time: datetime, zone: tzinfo) -> int:
    """Return a zone's offset from UTC at a local time, in microseconds.

    If the clocks repeat or skip the time, its `fold` chooses: 0 gives the offset from before their
    change, and 1 the offset from after it.
    """
    offset = zone.utcoffset(wall_time)
    assert offset is not None
    return offset // _MICROSECOND


def _to_nearest_datetime(microseconds: int) -> datetime:
    """Return a count since 1970 as a datetime, at which a zone can be asked for its offset.

    Python has only the years 1 to 9999. A time beyond them gives the nearest that it has.
    """
    clamped = min(max(microseconds, _EARLIEST), _LATEST)
    return _EPOCH + clamped * _MICROSECOND
