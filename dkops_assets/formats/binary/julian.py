"""Corrects the dates of files whose writer counted days in the Julian calendar before 1582-10-15.

Spark 2 did, and later versions do in their LEGACY rebase mode. Uncorrected, their 0001-01-01 would
be read as 0000-12-30. The rules here are those by which Spark reads such a file, and
`plain_columns` applies them. Days and microseconds are counted since 1970.

Spark's *rebase modes* say what to do with early values: LEGACY corrects them, CORRECTED takes them
as they are, and EXCEPTION refuses the file.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.time_zones import find_zone_by_id
from dkops_assets.formats.arrays import as_mask, replace_rows
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.values.times import days_since_1970
from dkops_assets.formats.values.zones import DAY, to_instant

_LEGACY = "LEGACY"
_CORRECTED = "CORRECTED"
_EXCEPTION = "EXCEPTION"
_MODE_OPTION = "datetimeRebaseMode"
_INT96_MODE_OPTION = "int96RebaseMode"

_FIRST_GREGORIAN_DAY = days_since_1970(1582, 10, 15)
# Before 1900, the old writers knew nothing of a zone's history.
_START_OF_1900 = days_since_1970(1900, 1, 1) * DAY
_JULIAN_MARCH_OF_YEAR_0 = -719_470  # the first of that month
_DAYS_IN_4_YEARS = 1461


@dataclass(frozen=True)
class Calendar:
    """How one file's early dates and times are to be read.

    Attributes:
        mode: The rebase mode of its dates and ordinary timestamps.
        int96_mode: The rebase mode of its timestamps of Parquet's old type INT96.
        zone: The writer's time zone.
    """

    mode: str
    int96_mode: str
    zone: tzinfo

    def correct_dates(self, dates: pa.Array) -> pa.Array:
        """Return the dates that the writer meant. Only those before 1582-10-15 can change.

        Raises:
            UnreadableFile: There is such a date, and the mode is EXCEPTION.
        """
        if self.mode == _CORRECTED:
            return dates
        days = dates.cast(pa.int32())
        rows = _find_early_rows(days, _FIRST_GREGORIAN_DAY, self.mode, _MODE_OPTION)
        early = days.take(rows).dictionary_encode()  # so that each day is corrected once
        corrected = [_correct_day(day) for day in early.dictionary.to_pylist()]
        return replace_rows(dates, rows, pa.array(corrected, dates.type).take(early.indices))

    def correct_instants(self, instants: pa.Array, is_int96: bool) -> pa.Array:
        """Return the timestamps that the writer meant. Only those before 1900 can change.

        A corrected timestamp keeps the date and time that the writer's clocks showed for it.

        Args:
            instants: Timestamps in microseconds.
            is_int96: Whether the file stores them as INT96, which has a mode of its own.

        Raises:
            UnreadableFile: There is a time before 1900, and the mode is EXCEPTION.
        """
        mode = self.mode
        option = _MODE_OPTION
        if is_int96:
            mode = self.int96_mode
            option = _INT96_MODE_OPTION
        if mode == _CORRECTED:
            return instants
        microseconds = instants.cast(pa.int64())
        rows = _find_early_rows(microseconds, _START_OF_1900, mode, option)
        early = microseconds.take(rows).dictionary_encode()
        # There are two corrections. The day moves to the Gregorian calendar if it is before 1582.
        # And before 1900 the writer used the zone's present offset, so that offset gives the time
        # on its clocks, which `to_instant` converts back with the offset that the zone had then.
        writer_offset = _find_standard_offset(self.zone)
        corrected = []
        for instant in early.dictionary.to_pylist():
            day, time_of_day = divmod(instant + writer_offset, DAY)
            corrected.append(to_instant(_correct_day(day) * DAY + time_of_day, self.zone))
        return replace_rows(instants, rows, pa.array(corrected, instants.type).take(early.indices))


def find_calendar(metadata: Mapping[str, bytes], plan: ReadingPlan) -> Calendar:
    """Return how a file's early dates are to be read.

    If Spark wrote the file, its metadata decides. For any other writer, the source's options do.

    Args:
        metadata: The key-value metadata of a Parquet or Avro file.

    Raises:
        UnreadableFile: The metadata names an unknown time zone.
    """
    spark_metadata = {
        key.removeprefix("org.apache.spark."): value
        for key, value in metadata.items()
        if "spark" in key
    }
    zone_id = spark_metadata.get("timeZone", plan.time_zone.encode()).decode(errors="replace")
    zone = find_zone_by_id(zone_id)
    if zone is None:
        raise UnreadableFile(
            f"the file was written in the unknown time zone {zone_id[:40]!r}. Write it in another"
        )
    # Only Spark leaves the key org.apache.spark.version in a file.
    if "version" not in spark_metadata:
        mode = plan.source.option(_MODE_OPTION) or _CORRECTED
        int96_mode = plan.source.option(_INT96_MODE_OPTION) or _CORRECTED
        return Calendar(mode.upper(), int96_mode.upper(), zone)
    return Calendar(
        mode=_read_spark_mode(spark_metadata, "legacyDateTime", gregorian_since=b"3.0.0"),
        int96_mode=_read_spark_mode(spark_metadata, "legacyINT96", gregorian_since=b"3.1.0"),
        zone=zone,
    )


def _read_spark_mode(
    spark_metadata: Mapping[str, bytes], legacy_key: str, gregorian_since: bytes
) -> str:
    """Return the rebase mode for a file that Spark wrote.

    Args:
        legacy_key: The key that a newer Spark adds when it writes Julian dates.
        gregorian_since: The first version of Spark that does not always write them.
    """
    if spark_metadata["version"] < gregorian_since or legacy_key in spark_metadata:
        return _LEGACY
    return _CORRECTED


def _find_early_rows(counts: pa.Array, limit: int, mode: str, option: str) -> np.ndarray:
    """Return the numbers of the rows whose day or time is before a limit.

    `counts` and `limit` are both days since 1970, or both microseconds. The caller corrects these
    rows.

    Raises:
        UnreadableFile: There are some, and `mode` is EXCEPTION. The message names `option`.
    """
    rows = np.flatnonzero(as_mask(pc.less(counts, limit)))
    if len(rows) and mode == _EXCEPTION:
        raise UnreadableFile(
            "the file has dates before 1582-10-15 or times before 1900, "
            f"and source.options.{option} is EXCEPTION. "
            "Set it to LEGACY if the file's writer uses the Julian calendar, as Hive does, "
            "and else to CORRECTED"
        )
    return rows


def _correct_day(day: int) -> int:
    """Return the Gregorian day that has the same year, month and day as a Julian one.

    A February 29 that only the Julian calendar has becomes March 1.

    Both are counted in days since 1970. A day from 1582-10-15 on is returned as it is.
    """
    if day >= _FIRST_GREGORIAN_DAY:
        return day
    # Years are counted from March here, so that a leap day is the last of its year.
    days_since_year_0 = day - _JULIAN_MARCH_OF_YEAR_0
    year = (4 * days_since_year_0 + 3) // _DAYS_IN_4_YEARS
    days_since_march = days_since_year_0 - _DAYS_IN_4_YEARS * year // 4
    return days_since_1970(year, 3, 1) + days_since_march


def _find_standard_offset(zone: tzinfo) -> int:
    """Return a zone's present offset outside summer time, in microseconds.

    The old writers used that offset for all times before 1900.
    """
    in_january = zone.utcoffset(datetime(2037, 1, 1)) or timedelta()
    in_july = zone.utcoffset(datetime(2037, 7, 1)) or timedelta()
    return min(in_january, in_july) // timedelta(microseconds=1)
