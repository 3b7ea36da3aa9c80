"""What a file's value is before it is typed, and what the file has shown about how to read it.

The file readers make such values, and `reader.ValueReader` types them. Each is None, a bool, an
int, a float, a Decimal, a str, bytes, a list, a dict (a JSON object), or a JsonNumber, Moment,
Struct or Map. A "typed file" is one that carries its own types, such as Parquet or Avro.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

# What is known of a file's decimal mark.
DOT = "."
COMMA = ","
LIKELY_DOT = "likely ."  # nothing shows a decimal comma, and files of this kind rarely have one
# What is known of the order of day and month in a file's dates.
DAY_FIRST = "dmy"
MONTH_FIRST = "mdy"
UNKNOWN = "?"  # for either of the two

PADDING = " \t\r\n\u00a0\u202f\ufeff"  # ignored around a value, unless its column is text


class Convention(NamedTuple):
    """How a column's numbers and dates are written.

    Attributes:
        mark: The decimal mark: DOT, COMMA, LIKELY_DOT or UNKNOWN.
        order: The order of day and month: DAY_FIRST, MONTH_FIRST or UNKNOWN.
    """

    mark: str = LIKELY_DOT
    order: str = UNKNOWN


@dataclass(frozen=True)
class JsonNumber:
    """A JSON number that is not a plain integer, kept as it is spelled so that no digit is lost."""

    text: str


@dataclass(frozen=True)
class Moment:
    """A date or a time from a typed file, which may have years that Python's own classes lack.

    Attributes:
        kind: "DATE", "TIMESTAMP" or "TIMESTAMP_NTZ".
        since_1970: Days for a DATE, and otherwise microseconds.
    """

    kind: str
    since_1970: int


class Struct(dict[str, Any]):
    """A typed file's struct. Unlike a JSON object, it has every field, in a fixed order."""


class Map(list[tuple[Any, Any]]):
    """A typed file's map, as pairs of key and value."""


class Misfit(Exception):
    """A value cannot be read as its column's type."""


class ClockChange(Misfit):
    """A local time could mean two instants, because its zone's clocks repeat it or skip it."""
