"""Writes the times of day of Parquet and Avro as text, since no column type holds them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.formats.values.texts import strip_fraction_zeros

_NANOSECONDS_BY_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_NANOSECONDS_IN_A_DAY = 86_400 * 10**9
# Replacing a match with its group turns 09:30:00.500 into 09:30:00.5, and drops a fraction of .000.
_ZEROS_AT_FRACTION_END = r"(?:\.0+|(\.\d*[1-9])0+)$"


def format_times_of_day(values: Any) -> pa.Array:
    """Return each value of an Arrow array of times as text, such as "09:30:00.5"."""
    unit = _NANOSECONDS_BY_UNIT[values.type.unit]
    integer_type = pa.int32() if pa.types.is_time32(values.type) else pa.int64()
    counts = values.view(integer_type)
    if _are_within_one_day(counts, unit):  # Arrow formats only those, but all at once
        return pc.replace_substring_regex(values.cast(pa.string()), _ZEROS_AT_FRACTION_END, r"\1")
    texts = [
        None if count is None else format_time_of_day(count * unit) for count in counts.to_pylist()
    ]
    return pa.array(texts, pa.string())


def format_time_of_day(nanoseconds: int) -> str:
    """Return the nanoseconds since midnight as text, such as "09:30:00.5".

    The time may lie outside the day: PostgreSQL has 24:00:00, and MySQL -838:59:59.
    """
    sign = "-" if nanoseconds < 0 else ""
    total_seconds, fraction = divmod(abs(nanoseconds), 10**9)
    total_minutes, seconds = divmod(total_seconds, 60)
    hours, minutes = divmod(total_minutes, 60)
    return strip_fraction_zeros(f"{sign}{hours:02}:{minutes:02}:{seconds:02}.{fraction:09}")


def _are_within_one_day(counts: pa.Array, unit: int) -> bool:
    """Tell whether all counts, of `unit` nanoseconds each, are from 00:00 to before 24:00."""
    extremes = pc.min_max(counts).as_py()
    if extremes["min"] is None:  # there are only nulls
        return True
    return bool(extremes["min"] >= 0 and extremes["max"] * unit < _NANOSECONDS_IN_A_DAY)
