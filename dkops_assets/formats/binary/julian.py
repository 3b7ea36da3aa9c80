"""Corrects the dates and times of files whose writer counted days in the Julian calendar before October 1582.

Spark 2 did, and later versions do in their LEGACY rebase mode. Uncorrected, their 0001-01-01 would be 0000-12-30.
The rules here are those by which Spark reads such a file.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.time_zones import zone_with_id
from dkops_assets.formats.arrays import as_mask, replace_rows
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.values.times import days_since_1970
from dkops_assets.formats.values.zones import DAY, to_instant

_LEGACY, _CORRECTED, _EXCEPTION = "LEGACY", "CORRECTED", "EXCEPTION"
_FIRST_GREGORIAN_DAY = days_since_1970(1582, 10, 15)
_START_OF_1900 = (
    days_since_1970(1900, 1, 1) * DAY
)  # before it, the writers knew nothing of a zone's history
_JULIAN_MARCH_OF_YEAR_0 = -719_470  # in days since 1970
_DAYS_IN_4_YEARS = 1461


@dataclass(frozen=True)
class Calendar:
    """How one file's dates and instants are to be read. Each mode is one of Spark's rebase modes."""

    mode: str
    int96_mode: str
    zone: tzinfo  # the writer's

    def correct_dates(self, dates: pa.Array) -> pa.Array:
        """Return the dates that the writer meant."""
        if self.mode == _CORRECTED:
            return dates
        days = dates.cast(pa.int32())
        rows = _find_early_rows(days, _FIRST_GREGORIAN_DAY, self.mode, "datetimeRebaseMode")
        early = days.take(rows).dictionary_encode()
        corrected = pa.array(map(_correct_day, early.dictionary.to_pylist()), dates.type)
        return replace_rows(dates, rows, corrected.take(early.indices))

    def correct_instants(self, instants: pa.Array, is_int96: bool) -> pa.Array:
        """Return the instants, in microseconds, at which the writer's clocks showed the times that it meant."""
        mode, option = (
            (self.int96_mode, "int96RebaseMode") if is_int96 else (self.mode, "datetimeRebaseMode")
        )
        if mode == _CORRECTED:
            return instants
        microseconds = instants.cast(pa.int64())
        rows = _find_early_rows(microseconds, _START_OF_1900, mode, option)
        early = microseconds.take(rows).dictionary_encode()
        offset = _standard_offset(self.zone)
        corrected = []
        for instant in early.dictionary.to_pylist():
            day, time_of_day = divmod(instant + offset, DAY)
            corrected.append(to_instant(_correct_day(day) * DAY + time_of_day, self.zone))
        return replace_rows(instants, rows, pa.array(corrected, instants.type).take(early.indices))


def find_calendar(metadata: Mapping[str, bytes], plan: ReadingPlan) -> Calendar:
    """Return a file's calendar. Spark's metadata in the file decides, and for any other writer the source's options."""
    written = {
        key.removeprefix("org.apache.spark."): value
        for key, value in metadata.items()
        if "spark" in key
    }

    def find_mode(option: str, legacy_key: str, first_gregorian_version: bytes) -> str:
        if "version" not in written:
            return (plan.source.option(option) or _CORRECTED).upper()
        is_legacy = written["version"] < first_gregorian_version or legacy_key in written
        return _LEGACY if is_legacy else _CORRECTED

    zone_id = written.get("timeZone", plan.time_zone.encode()).decode(errors="replace")
    zone = zone_with_id(zone_id)
    if zone is None:
        raise UnreadableFile(
            f"the file was written in the unknown time zone {zone_id[:40]!r}. Write it in another"
        )
    mode = find_mode("datetimeRebaseMode", "legacyDateTime", b"3.0.0")
    return Calendar(mode, find_mode("int96RebaseMode", "legacyINT96", b"3.1.0"), zone)


def _find_early_rows(numbers: pa.Array, limit: int, mode: str, option: str) -> np.ndarray:
    rows = np.flatnonzero(as_mask(pc.less(numbers, limit)))
    if len(rows) and mode == _EXCEPTION:
        raise UnreadableFile(
            f"the file has dates before 1582-10-15 or times before 1900, and source.options.{option} is EXCEPTION."
            " Set it to LEGACY if the file's writer uses the Julian calendar, as Hive does, and else to CORRECTED"
        )
    return rows


def _correct_day(day: int) -> int:
    """Return the Gregorian day with the year, month and day of a Julian one. February 29 may become March 1."""
    if day >= _FIRST_GREGORIAN_DAY:
        return day
    # Years are counted from March here, so that a leap day is the last of its year.
    since_year_0 = day - _JULIAN_MARCH_OF_YEAR_0
    year = (4 * since_year_0 + 3) // _DAYS_IN_4_YEARS
    since_march = since_year_0 - _DAYS_IN_4_YEARS * year // 4
    return days_since_1970(year, 3, 1) + since_march


def _standard_offset(zone: tzinfo) -> int:
    """Return a zone's present offset outside summer time, in microseconds. The writers used it for all early times."""
    offsets = [zone.utcoffset(datetime(2037, month, 1)) or timedelta() for month in (1, 7)]
    return min(offsets) // timedelta(microseconds=1)
