"""Writes a typed file's times of day as text, such as `09:30:00.5`, since no column type holds them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.formats.values.texts import without_idle_zeros

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_NANOSECONDS_IN_A_DAY = 86_400 * 10**9


def write_times_of_day(values: Any) -> pa.Array:
    """Return the text of each of an array's times."""
    unit = _NANOSECONDS[values.type.unit]
    counts = values.view(pa.int32() if pa.types.is_time32(values.type) else pa.int64())
    extremes = pc.min_max(counts).as_py()
    if extremes["min"] is None or (
        extremes["min"] >= 0 and extremes["max"] * unit < _NANOSECONDS_IN_A_DAY
    ):
        return pc.replace_substring_regex(
            values.cast(pa.string()), r"(?:\.0+|(\.\d*[1-9])0+)$", r"\1"
        )
    texts = [
        None if count is None else write_time_of_day(count * unit) for count in counts.to_pylist()
    ]
    return pa.array(texts, pa.string())


def write_time_of_day(nanoseconds: int) -> str:
    """Return the text of one time, also of one that Arrow refuses: PostgreSQL has 24:00:00, and MySQL -838:59:59."""
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    sign = "-" if nanoseconds < 0 else ""
    return without_idle_zeros(
        f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"
    )
