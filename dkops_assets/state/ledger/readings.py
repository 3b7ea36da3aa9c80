"""The part of Bronze's ledger that remembers how its deliveries were read.

With it, a column that is declared later is filled by its file's conventions, a column that the sender renames is
noticed, and an edit of the contract is told from the contract that the rows were read under.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

# Beyond these, the oldest deliveries are forgotten. Their rows then have to speak for themselves.
_MOST_SPANS = 2_000
_MOST_FILE_READINGS = 200


class FileReading(NamedTuple):
    """What one file, or one member of an archive, showed when it was read."""

    names: tuple[str, ...]  # of the columns that every record has, as the file spells them
    types: tuple[tuple[str, str], ...] = ()  # of its undeclared columns, unless it is JSON
    marks: int | None = (
        0  # the decimal marks of its numbers, as `MARK_BITS` codes them; None if it was plain
    )
    orders: int = 0  # the same for the order of day and month
    likely_dot: bool = True
    decimal: str | None = None  # `source.decimal` at the time
    date_order: str | None = None  # `source.date_order` at the time


class Span(NamedTuple):
    """Deliveries with consecutive numbers that were read alike."""

    first: int
    last: int
    members: tuple[
        int, ...
    ]  # positions in `Readings.files`: one, or one for each member of an archive


class ColumnReading(NamedTuple):
    """The keys of a declared column that decide its values."""

    type: str
    aliases: tuple[str, ...] = ()
    format: tuple[str, ...] = ()
    default: str | None = None
    nullable: bool = True
    convention: str | None = (
        None  # `source.decimal` for a number, and `source.date_order` for a date
    )


@dataclass(frozen=True)
class Readings:
    files: tuple[FileReading, ...] = ()
    spans: tuple[Span, ...] = ()
    # The columns whose values have been taken from `_rescued_data`. None: not known.
    filled: dict[str, ColumnReading] | None = None
    merges_schema: bool = False  # the undeclared columns have been taken from it too
    # The contract at the end of the last run, which has reported every edit up to it. None: not known.
    columns: dict[str, ColumnReading] | None = None
    settings: dict[str, str] = field(
        default_factory=dict
    )  # a fingerprint for each key that says how to read
    # The load and number of the newest deliveries with rows, noted before a write that may replace them.
    last_with_rows: tuple[tuple[int, int], ...] = ()

    def of_delivery(self, number: int) -> tuple[FileReading, ...]:
        """Return the reading of each member of a delivery, or nothing if it is not known."""
        for span in reversed(self.spans):
            if span.first <= number <= span.last:
                return tuple(self.files[position] for position in span.members)
        return ()

    def with_deliveries(self, deliveries: Mapping[int, Sequence[FileReading]]) -> "Readings":
        """Return a copy that also knows these deliveries. A later span overrules an earlier one."""
        spans = [
            (span.first, span.last, tuple(self.files[at] for at in span.members))
            for span in self.spans
        ]
        for number, members in sorted(deliveries.items()):
            first = number
            if spans and spans[-1][1:] == (number - 1, tuple(members)):
                first = spans.pop()[0]
            spans.append((first, number, tuple(members)))

        positions: dict[FileReading, int] = {}
        kept: list[Span] = []
        for first, last, members in reversed(spans[-_MOST_SPANS:]):
            if len(positions) >= _MOST_FILE_READINGS:
                break
            kept.append(
                Span(
                    first,
                    last,
                    tuple(positions.setdefault(member, len(positions)) for member in members),
                )
            )
        return replace(self, files=tuple(positions), spans=tuple(reversed(kept)))
