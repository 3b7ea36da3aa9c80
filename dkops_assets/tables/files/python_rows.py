"""Converts the result of a query from Arrow to Python values, for `Snapshot.query`.

Arrow does that by itself, except for a date or time outside Python's years 1 to 9999.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Instants close to the ends of Python's range, which every time zone can still express.
_NEAR_FIRST = datetime(1, 1, 3, tzinfo=UTC)
_NEAR_LAST = datetime(9999, 12, 30, tzinfo=UTC)


def to_python_rows(table: Any, time_zone: str) -> list[dict[str, Any]]:
    """Return the rows of an Arrow table as dictionaries.

    Args:
        time_zone: The zone in which an instant is given if Python cannot express it in UTC.
    """
    with suppress(OverflowError):
        return list(table.to_pylist())
    zone = ZoneInfo(time_zone)
    columns = []
    for column in table.columns:
        columns.append([_convert_value(cell, zone) for cell in column])
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def _convert_value(cell: Any, zone: ZoneInfo) -> Any:
    """Return an Arrow scalar as a Python value. A date that Python cannot hold becomes text."""
    import numpy as np
    import pyarrow as pa

    with suppress(OverflowError):
        return cell.as_py()
    if pa.types.is_struct(cell.type):
        return {name: _convert_value(inner, zone) for name, inner in cell.items()}
    if cell.type.num_fields:  # An array or a map.
        values = [_convert_value(inner, zone) for inner in cell.values]
        if pa.types.is_map(cell.type):
            return [tuple(entry.values()) for entry in values]
        return values
    if pa.types.is_date(cell.type):
        return str(np.datetime64(cell.value, "D"))
    return _convert_extreme_timestamp(cell, zone)


def _convert_extreme_timestamp(cell: Any, zone: ZoneInfo) -> datetime | str:
    """Return a timestamp that is outside Python's years in UTC as a time in `zone`, or as text.

    For example, the last second of 9999 in Lima is in the year 10000 in UTC.
    """
    import numpy as np
    import pyarrow as pa

    microseconds = cell.cast(pa.timestamp("us", cell.type.tz)).value
    if cell.type.tz:
        # Change the zone at an instant that Python can hold, and go the rest of the way from there.
        anchor = _NEAR_LAST if microseconds > 0 else _NEAR_FIRST
        with suppress(OverflowError):
            distance = timedelta(microseconds=microseconds) - (anchor - _EPOCH)
            return anchor.astimezone(zone) + distance
    text = str(np.datetime64(microseconds, "us")).replace("T", " ").removesuffix(".000000")
    if cell.type.tz:
        return f"{text}+00:00"
    return text
