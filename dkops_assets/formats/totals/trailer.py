"""Cuts off the last line that `source.trailer` describes, and checks the figures that it states.

`staging` calls `cut_trailer` before a file's reader sees the text, so no reader knows of trailers.
It then counts and adds up the records in a `TrailerCheck`. A figure is the text of one of the
pattern's named groups: `rows` for the number of records, and a column's name for that column's sum.
"""

import re
from collections.abc import Mapping
from decimal import Decimal

from dkops_assets.contracts.models.reader_options import unescape_option
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.columns.survey import Decisions
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.streams import measure_size
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records
from dkops_assets.formats.totals.sums import (
    EXACT,
    ColumnSum,
    build_number_reader,
    read_exact_number,
)
from dkops_assets.formats.totals.totals_row import UNCHECKABLE_TOTALS
from dkops_assets.formats.values.model import COMMA, DOT, LIKELY_DOT
from dkops_assets.formats.values.numbers import needs_decimal_mark
from dkops_assets.graph.checks.trailers import ROWS_GROUP

LONGEST_TRAILER = 4096  # bytes, without the padding around the line

_WINDOW = 2**16  # The trailer is looked for in so many bytes on each side of the last character.
_BLANK_BYTES = b" \t\r\n\f\0\x1a"  # \x1a is Ctrl-Z
_SEPARATORS = b",;|"  # A spreadsheet writes an empty row as nothing but these.
_COUNT = re.compile(r"\+?([0-9]{1,30}|[0-9]{1,3}([.,' \u00a0][0-9]{3}){1,9})")
_WAY_OUT = "Deliver the whole file again, or correct source.trailer"


def cut_trailer(text: Text, plan: ReadingPlan) -> dict[str, str]:
    """Remove a text's last line that is not blank, and return the figures that the line states.

    Args:
        text: A private copy of the file, which is truncated in place.
        plan: A plan whose source has a `trailer`.

    Returns:
        The text of each named group that took part in the match.

    Raises:
        UnreadableFile: The text has no such line, or the line does not match.
    """
    assert plan.source.trailer is not None
    line_end = unescape_option(plan.source.option("lineSep") or "").encode()
    start, line = _find_last_line(text, line_end)
    # A pattern may describe the padding of a line, but need not.
    for candidate in (line.strip(_BLANK_BYTES), line.rstrip(_BLANK_BYTES), line):
        match = re.fullmatch(plan.source.trailer, candidate.decode(errors="replace"))
        if match:
            text.stream.truncate(start)
            groups = match.groupdict()
            return {name: figure for name, figure in groups.items() if figure is not None}
    raise UnreadableFile(
        f"the last line does not match source.trailer, so the file may be cut short. {_WAY_OUT}"
    )


def _find_last_line(text: Text, line_end: bytes) -> tuple[int, bytes]:
    """Return the position and the bytes of a text's last line that is not blank.

    `line_end` is the contract's `lineSep`, or empty. Only the end of the text is read. A text with
    no such line, or with one that is too long for a trailer, raises UnreadableFile.
    """
    content_end = _find_end_of_content(text)
    window_start = max(text.start, content_end - _WINDOW)
    text.stream.seek(window_start)
    window = text.stream.read(2 * _WINDOW)

    boundary = rb"[\r\n]"
    if line_end.strip(b"\r\n"):
        boundary = re.escape(line_end)
    line_ends = list(re.finditer(boundary, window))
    starts = [0, *(match.end() for match in line_ends)]
    ends = [*(match.start() for match in line_ends), len(window)]
    for start, end in zip(reversed(starts), reversed(ends), strict=True):
        line = window[start:end]
        if not line.strip(_BLANK_BYTES + _SEPARATORS):
            continue
        starts_before_window = start == 0 and window_start > text.start
        if starts_before_window or len(line.strip(_BLANK_BYTES)) > LONGEST_TRAILER:
            raise UnreadableFile(
                f"the last line is too long for a trailer, which may have {LONGEST_TRAILER:,} "
                f"bytes, so the file may be cut short. {_WAY_OUT}"
            )
        return window_start + start, line
    raise UnreadableFile(f"the file is empty, and so lacks its trailer. {_WAY_OUT}")


def _find_end_of_content(text: Text) -> int:
    """Return the position after a text's last byte that cannot be part of a blank line."""
    end = measure_size(text.stream)
    while end > text.start:
        start = text.stream.seek(max(text.start, end - _WINDOW))
        content = text.stream.read(end - start).rstrip(_BLANK_BYTES + _SEPARATORS)
        if content:
            return start + len(content)
        end = start
    return text.start


class TrailerCheck:
    """Counts and adds up one pass over a file's records, to compare them with its trailer.

    Args:
        figures: What `cut_trailer` has returned. If there are none, every file passes.
        plan: What the contracts say of the file.
    """

    def __init__(self, figures: Mapping[str, str], plan: ReadingPlan) -> None:
        self._figures = figures
        self._plan = plan
        self._record_count = 0
        self._unreadable_count = 0
        by_name = {column.name.lower(): column for column in plan.columns}
        # Every figure but `rows` is a sum. `dkops check` has made sure that its name, which is that
        # of a group in the trailer's pattern, is also that of a numeric column.
        self._columns = {name: by_name[name.lower()] for name in figures if name != ROWS_GROUP}
        self._sums = {name: ColumnSum() for name in self._columns}
        # Each sum's decimal mark, until `add` learns the one that the file uses. LIKELY_DOT means
        # that a dot is assumed, though nothing has proved it.
        self._marks = dict.fromkeys(self._columns, plan.source.decimal or LIKELY_DOT)

    def add(self, batch: Records, fields: Mapping[str, Field], decisions: Decisions) -> None:
        """Count a batch's records, valid or not, and add their numbers to the sums.

        Args:
            batch: The records.
            fields: Their fields, as the file's survey names them.
            decisions: Which fields fill which columns, and each column's decimal mark.
        """
        # Totals that cannot be checked come as an invalid record, but no sender counts them as one.
        if batch.errors == {0: UNCHECKABLE_TOTALS}:
            return
        self._record_count += len(batch)
        self._unreadable_count += len(batch.errors)
        for group, column in self._columns.items():
            names = [name for name in decisions.names.get(column.name, ()) if name in fields]
            if not names:
                continue
            self._marks[group] = decisions.conventions[column.name].mark
            reader = build_number_reader(self._plan.source, self._marks[group])
            # Each JSON record may spell the key in its own way, and its best spelling counts.
            is_unfilled = ~fields[names[0]].is_present()
            self._sums[group].add(fields[names[0]], reader)
            for name in names[1:]:
                self._sums[group].add_rows(fields[name], is_unfilled, reader)
                is_unfilled &= ~fields[name].is_present()

    def verify(self) -> None:
        """Raise UnreadableFile unless the records are as many, and add up to as much, as stated."""
        if ROWS_GROUP in self._figures:
            self._verify_count(self._figures[ROWS_GROUP].strip())
        for group, column in self._columns.items():
            self._verify_sum(group, column)

    def _verify_count(self, figure: str) -> None:
        if not _COUNT.fullmatch(figure):
            raise UnreadableFile(f'in the trailer, "{ROWS_GROUP}" is no whole number. {_WAY_OUT}')
        stated = int(re.sub("[^0-9]", "", figure))
        if stated != self._record_count:
            raise UnreadableFile(
                f"the trailer states {stated} record(s), but the file has {self._record_count}. "
                f"{_WAY_OUT}"
            )

    def _verify_sum(self, group: str, column: Column) -> None:
        """Raise UnreadableFile unless a column's numbers add up to the figure of its group."""
        column_sum = self._sums[group]
        stated = self._read_stated_sum(group)
        if stated is None:
            raise UnreadableFile(
                f"in the trailer, the sum of {column.name} is no number by the file's decimal "
                "mark. Correct the file, source.decimal or source.trailer"
            )
        if stated == column_sum.total:
            return
        problem = f"the trailer states another sum of {column.name} than the records have"
        if column.name not in self._plan.hidden:
            problem = (
                f"the trailer states that {column.name} adds up to {stated:f}, "
                f"but the records add up to {_format_like(column_sum.total, stated)}"
            )
        left_out = column_sum.unread + self._unreadable_count
        if left_out:
            problem += f", without {left_out:,} value(s) that cannot be read"
        raise UnreadableFile(f"{problem}. {_WAY_OUT}")

    def _read_stated_sum(self, group: str) -> Decimal | None:
        """Return a group's figure as a number, or None if it is none. No figure at all is zero."""
        figure = self._figures[group].strip()
        if not figure:
            return Decimal(0)
        marks = [self._marks[group]]
        # A file of whole numbers proves no mark, so its sum 1,234 may be read in either way.
        if needs_decimal_mark(figure, self._marks[group]):
            marks = [DOT, COMMA]
        readers = [build_number_reader(self._plan.source, mark) for mark in marks]
        readings = [read_exact_number(figure, reader) for reader in readers]
        total = self._sums[group].total
        return total if total in readings else readings[0]


def _format_like(number: Decimal, model: Decimal) -> str:
    """Return a number in full, with at least as many decimals as another: 31.50 beside 30.25."""
    decimals = max(-int(value.as_tuple().exponent) for value in (EXACT.normalize(number), model))
    return f"{number:.{max(decimals, 0)}f}"
