"""Turns local times into instants, and back. Times are counted in microseconds since 1970."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

import numpy as np

from dkops_assets.contracts.types.time_zones import zone_with_id
from dkops_assets.formats.values.model import Misfit

SECOND = 10**6
DAY = 86_400 * SECOND

_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1)
# Python's calendar ends with the years 1 and 9999. Beyond them, a zone is asked about the nearest day that it has.
_EARLIEST, _LATEST = (
    (day - _EPOCH) // _MICROSECOND for day in (datetime(1, 1, 3), datetime(9999, 12, 29))
)


@lru_cache(maxsize=256)
def find_zone(name: str) -> tzinfo:
    """Return the zone that is called `Europe/Madrid`, `Z`, `+01:00` or the like. Raises Misfit if there is none."""
    zone = zone_with_id(name)
    if zone is None:
        raise Misfit
    return zone


def to_instant(local: int, zone: tzinfo) -> int:
    """Return the instant of a local time. One that the clocks repeat or skip has the offset from before the change."""
    offset = zone.utcoffset(_on_the_calendar(local))
    assert offset is not None
    return local - offset // _MICROSECOND


def to_instants(local: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Return `to_instant` of each local time. Arrow's own `assume_timezone` knows no summer time after 2037."""
    if isinstance(zone, timezone):
        return np.asarray(local + to_instant(0, zone))
    days, day_of_row = np.unique(local // DAY, return_inverse=True)
    shifts = np.array([_shifts_of_day(day, zone) for day in days.tolist()], np.int64).reshape(-1, 2)
    instants: np.ndarray = local + shifts[day_of_row, 0]
    clocks_change = (shifts[:, 0] != shifts[:, 1])[day_of_row]
    instants[clocks_change] = [to_instant(time, zone) for time in local[clocks_change].tolist()]
    return instants


def to_local(instant: int, zone: tzinfo) -> int:
    """Return the time that a zone's clocks show at an instant."""
    offset = _on_the_calendar(instant).replace(tzinfo=UTC).astimezone(zone).utcoffset()
    assert offset is not None
    return instant + offset // _MICROSECOND


@lru_cache(maxsize=2**16)
def _shifts_of_day(day: int, zone: tzinfo) -> tuple[int, int]:
    """Return what turns a local time into its instant, at the start of a day and at its end."""
    first, last = day * DAY, (day + 1) * DAY - 1
    return to_instant(first, zone) - first, to_instant(last, zone) - last


def _on_the_calendar(microseconds: int) -> datetime:
    return _EPOCH + min(max(microseconds, _EARLIEST), _LATEST) * _MICROSECOND
