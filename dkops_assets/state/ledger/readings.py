"""The part of Bronze's ledger that remembers how its deliveries were read.

With it, a column that is declared later is filled by its own file's conventions, a column that the
sender renames is noticed, and today's contract is told from the one that the rows were read under.
A *delivery* is one arrival of a file, and has a number. The named tuples here are stored as lists,
so the order of their fields is part of the format.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

# Beyond these limits, the oldest deliveries are forgotten. Their rows are then all that is known.
_MOST_SPANS = 2_000
_MOST_FILE_READINGS = 200


class FileReading(NamedTuple):
    """What one file, or one member of an archive, showed when it was read.

    Attributes:
        names: The columns that every record has, as the file spells them.
        types: The name and type of each undeclared column. A JSON file has none.
        marks: The decimal marks that its numbers showed, as `MARK_BITS` codes them. None for a
            plain file, which writes every fraction with a point.
        orders: The same for the order of day and month in its dates.
        likely_dot: False for the kind of file that has decimal commas, as CSV with semicolons.
        decimal: The contract's `source.decimal` at the time.
        date_order: The contract's `source.date_order` at the time.
    """

    names: tuple[str, ...]
    types: tuple[tuple[str, str], ...] = ()
    marks: int | None = 0
    orders: int = 0
    likely_dot: bool = True
    decimal: str | None = None
    date_order: str | None = None


class Span(NamedTuple):
    """Deliveries with consecutive numbers, from `first` to `last`, that were read alike.

    Attributes:
        members: Positions in `Readings.files`: one for a file, or one per member of an archive.
    """

    first: int
    last: int
    members: tuple[int, ...]


class ColumnReading(NamedTuple):
    """The keys of a declared column that decide its values.

    Attributes:
        convention: `source.decimal` for a number, and `source.date_order` for a date. For a
            type with a TIMESTAMP, any `source.clock_changes` follows, as in "dmy later".
    """

    type: str
    aliases: tuple[str, ...] = ()
    format: tuple[str, ...] = ()
    default: str | None = None
    nullable: bool = True
    convention: str | None = None


class _ExpandedSpan(NamedTuple):
    """A `Span` that holds its readings themselves, instead of their positions."""

    first: int
    last: int
    members: tuple[FileReading, ...]


@dataclass(frozen=True)
class Readings:
    """How the deliveries of one Bronze table were read.

    Attributes:
        files: Each distinct reading, once.
        spans: Which deliveries had which reading. A later span overrules an earlier one.
        filled: The columns whose values have been taken from `_rescued_data`. None if not known.
        merges_schema: The undeclared columns have been taken from there too.
        columns: The contract's columns at the end of the last run, which has reported every edit
            up to then. None if not known.
        settings: As of then too, a fingerprint of each key that says how files are read.
        last_with_rows: The load and the number of the newest deliveries that have rows, noted
            before a write that may replace them.
        free_of_padding: The spaces beside CSV separators that no stored value has kept, as the
            number of a `formats.csv.padding.Padding`. 0 if not known.
    """

    files: tuple[FileReading, ...] = ()
    spans: tuple[Span, ...] = ()
    filled: dict[str, ColumnReading] | None = None
    merges_schema: bool = False
    columns: dict[str, ColumnReading] | None = None
    settings: dict[str, str] = field(default_factory=dict)
    last_with_rows: tuple[tuple[int, int], ...] = ()
    free_of_padding: int = 0

    def of_delivery(self, number: int) -> tuple[FileReading, ...]:
        """Return the reading of each member of a delivery, or nothing if it is not known."""
        for span in reversed(self.spans):
            if span.first <= number <= span.last:
                return self._readings_of(span)
        return ()

    def with_deliveries(self, deliveries: Mapping[int, Sequence[FileReading]]) -> "Readings":
        """Return a copy that also knows how some more deliveries were read.

        Args:
            deliveries: By a delivery's number, the reading of each of its members.
        """
        spans = [
            _ExpandedSpan(span.first, span.last, self._readings_of(span)) for span in self.spans
        ]
        for number, readings in sorted(deliveries.items()):
            members = tuple(readings)
            if spans and spans[-1].last == number - 1 and spans[-1].members == members:
                spans[-1] = spans[-1]._replace(last=number)
            else:
                spans.append(_ExpandedSpan(number, number, members))
        return self._with_newest_spans(spans)

    def _readings_of(self, span: Span) -> tuple[FileReading, ...]:
        return tuple(self.files[position] for position in span.members)

    def _with_newest_spans(self, spans: list[_ExpandedSpan]) -> "Readings":
        """Return a copy that has as many of the last of these spans as the limits allow."""
        positions: dict[FileReading, int] = {}
        newest_first: list[Span] = []
        for span in reversed(spans[-_MOST_SPANS:]):
            if len(positions) >= _MOST_FILE_READINGS:
                break
            for reading in span.members:
                positions.setdefault(reading, len(positions))
            members = tuple(positions[reading] for reading in span.members)
            newest_first.append(Span(span.first, span.last, members))
        return replace(self, files=tuple(positions), spans=tuple(reversed(newest_first)))
