"""Arrow's rows as Python values, also where a time lies outside Python's years 1 to 9999."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def python_rows(table: Any, time_zone: str) -> list[dict[str, Any]]:
    try:
        return list(table.to_pylist())
    except OverflowError:
        columns = [
            [_value(cell, ZoneInfo(time_zone)) for cell in column] for column in table.columns
        ]
        return [
            dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)
        ]


def _value(cell: Any, zone: ZoneInfo) -> Any:
    """The last second of 9999 in Lima is in the year 10000 in UTC, so it is given in the zone. Beyond, as text."""
    import numpy as np
    import pyarrow as pa

    with suppress(OverflowError):
        return cell.as_py()
    if pa.types.is_struct(cell.type):
        return {name: _value(inner, zone) for name, inner in cell.items()}
    if cell.type.num_fields:
        values = [_value(inner, zone) for inner in cell.values]
        return [tuple(entry.values()) for entry in values] if pa.types.is_map(cell.type) else values
    if pa.types.is_date(cell.type):
        return str(np.datetime64(cell.value, "D"))
    micros = cell.cast(pa.timestamp("us", cell.type.tz)).value
    near = datetime(9999, 12, 30, tzinfo=UTC) if micros > 0 else datetime(1, 1, 3, tzinfo=UTC)
    with suppress(OverflowError):
        if cell.type.tz:
            return near.astimezone(zone) + (timedelta(microseconds=micros) - (near - _EPOCH))
    return str(np.datetime64(micros, "us")).replace("T", " ").removesuffix(
        ".000000"
    ) + "+00:00" * bool(cell.type.tz)
