"""Turns local times into instants, and back, for the code that reads and writes dates.

Both are counted in microseconds since 1970. An *instant* counts from midnight UTC, as a TIMESTAMP
does. A *local* time counts what a zone's wall clocks show, as a TIMESTAMP_NTZ does.
"""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

import numpy as np

from dkops_assets.contracts.types.time_zones import find_zone_by_id
from dkops_assets.formats.values.model import Misfit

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
    """Return the instant at which a zone's clocks show a local time.

    A time that the clocks repeat or skip gets the offset from before their change.
    """
    offset = zone.utcoffset(_to_nearest_datetime(local))
    assert offset is not None
    return local - offset // _MICROSECOND


def to_instants(local_times: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Return `to_instant` of each of an array's local times, asking the zone about each day once.

    Arrow's own `assume_timezone` would not do, as it knows no summer time after 2037.
    """
    if isinstance(zone, timezone):  # a fixed offset
        return np.asarray(local_times + to_instant(0, zone))
    days, day_of_row = np.unique(local_times // DAY, return_inverse=True)
    shifts = [_find_shifts_of_day(day, zone) for day in days.tolist()]
    shift_at_start, shift_at_end = np.array(shifts, np.int64).reshape(-1, 2).T
    instants: np.ndarray = local_times + shift_at_start[day_of_row]
    # On a day when the clocks change, each time is converted by itself.
    is_on_change_day = (shift_at_start != shift_at_end)[day_of_row]
    instants[is_on_change_day] = [
        to_instant(local, zone) for local in local_times[is_on_change_day].tolist()
    ]
    return instants


def to_local(instant: int, zone: tzinfo) -> int:
    """Return the local time that a zone's clocks show at an instant."""
    in_utc = _to_nearest_datetime(instant).replace(tzinfo=UTC)
    offset = in_utc.astimezone(zone).utcoffset()
    assert offset is not None
    return instant + offset // _MICROSECOND


@lru_cache(maxsize=2**16)
def _find_shifts_of_day(day: int, zone: tzinfo) -> tuple[int, int]:
    """Return what to add to a local time to get its instant: at a day's start, and at its end."""
    start = day * DAY
    end = start + DAY - 1
    return to_instant(start, zone) - start, to_instant(end, zone) - end


def _to_nearest_datetime(microseconds: int) -> datetime:
    """Return a count since 1970 as a datetime, at which a zone can be asked for its offset.

    Python has only the years 1 to 9999. A time beyond them gives the nearest that it has.
    """
    clamped = min(max(microseconds, _EARLIEST), _LATEST)
    return _EPOCH + clamped * _MICROSECOND
