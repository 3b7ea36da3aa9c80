"""Spells the cells that python-calamine gives, as text or as JSON.

A cell is a str, a float, an int, a bool, a date, a time, a datetime or a timedelta. An empty cell
is an empty str. A number with more digits than a float keeps is a Decimal.
"""

import json
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from dkops_assets.formats.values.zones import count_midnights

quote_as_json: Callable[[str], str] = json.encoder.encode_basestring

_FIRST_OF_16_DIGITS = 1e15
_FIRST_WITH_EXPONENT = 1e30


def format_cell(cell: Any) -> str:
    """Return a cell as text. A duration is written as hours, minutes and seconds."""
    if isinstance(cell, float):
        return _format_number(cell)
    if isinstance(cell, Decimal):
        is_written_out = cell.copy_abs() < Decimal(_FIRST_WITH_EXPONENT)
        return f"{cell:f}" if is_written_out else str(cell)
    if isinstance(cell, timedelta):
        sign = "-" if cell.days < 0 else ""
        minutes, rest = divmod(abs(cell), timedelta(minutes=1))
        seconds = str(rest).removeprefix("0:00:")
        return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{seconds}"
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(cell)


def build_cell_writer(
    kind: str | None, null_values: Sequence[str], zone: tzinfo
) -> Callable[[Any], str]:
    """Return a function that writes the cells of one column as JSON.

    Give it the cells from top to bottom. It remembers whether the column has had a time of day,
    which decides how a later date is written: see `_is_start_of_day`.

    Args:
        kind: The kind of the column's declared type, such as "STRING". None if it is undeclared.
        null_values: The texts that stand for null.
        zone: The time zone in which the cells' times will be read.
    """
    is_text_column = kind == "STRING"
    is_float_column = kind in ("FLOAT", "DOUBLE")
    nulls = {"", *null_values}
    # The library gives a time at midnight as a date.
    midnight = " 00:00:00" if kind in ("TIMESTAMP", "TIMESTAMP_NTZ") else ""
    has_times_of_day = False

    def write_cell(cell: Any) -> str:
        nonlocal has_times_of_day
        cell_type = type(cell)
        if cell_type is str:
            return "null" if cell in nulls else quote_as_json(cell)
        if cell_type is float and not is_text_column:
            return _format_number(cell)
        if cell_type is date:
            if kind == "TIMESTAMP" and _is_start_of_day(cell, zone, has_times_of_day):
                return f'"{cell}"'
            return f'"{cell}{midnight}"'
        if cell_type is datetime:
            has_times_of_day = True
            return f'"{cell}"'
        if cell_type is Decimal and is_float_column:
            # `str` keeps an exponent, as in 1.2E+20, where `format_cell` writes out all digits.
            # A float column rounds a number that has an exponent. It refuses to round a whole
            # number that is written out, since that may be a key.
            return str(cell)
        if cell_type in (int, bool, Decimal) and not is_text_column:
            return format_cell(cell)
        return f'"{format_cell(cell)}"'

    return write_cell


def _is_start_of_day(day: date, zone: tzinfo, has_times_of_day: bool) -> bool:
    """Tell whether a date must be written with no 00:00, as the clocks change at that time.

    A date alone is read as the start of its day. But in a column that has had times of day, a
    repeated midnight may be the second one, so it is left to `source.clock_changes`.
    """
    midnights = count_midnights(day, zone)
    return midnights == 0 or (midnights == 2 and not has_times_of_day)


def _format_number(value: float) -> str:
    """Return a number with the 15 digits that Excel shows, so that 0.1 + 0.2 is 0.3.

    A whole number with more than 15 digits may be a key, and keeps them all. Only a number
    that is extremely large or small gets an exponent.
    """
    text = f"{value + 0.0:.15g}"  # Adding zero turns -0.0 into 0.0.
    if "e" not in text or not 1e-20 < abs(value) < _FIRST_WITH_EXPONENT:
        return text
    if abs(value) >= _FIRST_OF_16_DIGITS and value.is_integer() and float(text) != value:
        return f"{Decimal(value):f}"
    return f"{Decimal(text):f}"
