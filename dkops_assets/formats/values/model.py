"""What a value is before it is typed, and what its file has shown about how to read it.

Such a value is None, a bool, an int, a float, a Decimal, a str, bytes, a list, a dict (a JSON object), or one of the
classes here.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

# What is known of a file's decimal mark, and of the order of its day and month.
DOT, COMMA = ".", ","
LIKELY_DOT = (
    "likely ."  # nothing shows a decimal comma, and the file is not of the kind that has them
)
DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
UNKNOWN = "?"

PADDING = " \t\r\n\u00a0\u202f\ufeff"  # may stand around any value but text


class Convention(NamedTuple):
    """How a column's numbers and dates are written."""

    mark: str = LIKELY_DOT
    order: str = UNKNOWN


@dataclass(frozen=True)
class JsonNumber:
    """A JSON number that is no ordinary whole number, exactly as it is spelled."""

    text: str


@dataclass(frozen=True)
class Moment:
    """A date or a time from a typed file. Python's own classes cannot hold every year that such a file can."""

    kind: str  # DATE, TIMESTAMP or TIMESTAMP_NTZ
    since_1970: int  # days for a DATE, else microseconds


class Struct(dict[str, Any]):
    """A typed file's struct. Unlike a JSON object, it has every field, in a fixed order."""


class Map(list[tuple[Any, Any]]):
    """A typed file's map, as its keys and values."""


class Misfit(Exception):
    """A value is not one of its column's type."""
