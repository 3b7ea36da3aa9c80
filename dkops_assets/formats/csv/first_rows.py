"""Splits the first lines of a CSV file by each likely separator, and measures the rows.

`layout` chooses a file's separator and header from these rows, and a sheet's header likewise.
A figure is a cell that looks like a number or a date.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from dkops_assets.contracts.models.reader_options import unescape_option
from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.lines import decode_line, read_line_blocks
from dkops_assets.formats.csv.padding import find_allowed_padding
from dkops_assets.formats.csv.splitting import Dialect, Splitter, mark_figures
from dkops_assets.formats.limits import MAX_RECORD_SIZE, OVER_THE_LIMIT, UnreadableFile

MOST_ROWS = 200
_MOST_CHARACTERS = 2**20
_USUAL_SEPARATORS = (",", "\t", ";", "|")
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)  # Excel's first line


class LineSpan(NamedTuple):
    """Where a row is in its file, as a slice of the lines: (0, 1) is the first line alone."""

    start: int
    end: int


@dataclass(frozen=True)
class FirstRows:
    """A file's first rows that are not blank, as one separator splits them.

    Attributes:
        dialect: The dialect, with that separator.
        rows: Each row's cells, without the space around them.
        spans: Each row's place in the file.
        texts: Each row as written. A sheet has none.
    """

    dialect: Dialect
    rows: list[list[str]]
    spans: list[LineSpan]
    texts: Sequence[str] = ()

    @property
    def usual_width(self) -> int:
        """The commonest number of cells in a row. Rows of one cell, as titles are, count half."""
        counts = Counter(map(len, self.rows))
        return max(counts, key=lambda width: (counts[width] * min(width, 2), width))

    def share_with_width(self, width: int, start: int = 0) -> float:
        """Return the share of the rows, from the one at `start` on, that have so many cells."""
        rows = self.rows[start:]
        return sum(len(row) == width for row in rows) / len(rows)

    def rank_regularity(self) -> tuple[bool, float, bool, int]:
        """Return a sort key that is highest for the separator that splits the rows most evenly.

        A decimal comma splits rows evenly too, so a tie goes to any separator but the comma.

        The key's parts are, in order: whether the separator really splits the rows, the share of
        rows with the usual width, whether it splits them and is no comma, and that width.
        """
        width = self.usual_width
        agreement = self.share_with_width(width)
        first_row, *later_rows = self.rows
        splits = width > 1 and (agreement > 0.5 or len(first_row) > 1)
        # One name above values such as 5,2 is a single column.
        is_one_column = len(first_row) == 1 and all(all(mark_figures(row)) for row in later_rows)
        splits_without_comma = self.dialect.separator != "," and width > 1
        return splits and not is_one_column, agreement, splits_without_comma, width


def split_first_rows(text: Text, source: Source) -> list[FirstRows]:
    """Return a CSV file's first rows once for each separator that the file may have.

    Those are the comma, tab, semicolon and bar. A first line such as `sep=;`, which Excel writes,
    narrows them to one, and the contract's `sep` wins over both.

    Args:
        text: The file.
        source: The contract's source, whose options may fix the separator and skip lines.

    Raises:
        UnreadableFile: The first line is longer than a record may be.
    """
    dialect = _build_dialect(source)
    skipped = int(source.option("skipRows") or 0)
    all_lines = islice(_read_lines(text, dialect.line_end), skipped, None)
    lines, blank_count = _take_first_lines(all_lines)
    skipped += blank_count

    separators: Sequence[str] = _USUAL_SEPARATORS
    hint = _SEPARATOR_HINT.fullmatch(lines[0]) if lines else None
    if hint:
        separators = [hint[1]]
        lines = lines[1:]
        skipped += 1
    declared_separator = source.option("sep", "delimiter")
    if declared_separator:
        separators = [unescape_option(declared_separator)]

    # Of the separators that do not occur, one is enough: they all give the same single column.
    joined = "".join(lines)
    absent = [separator for separator in separators if separator not in joined]
    return [
        _split_lines(lines, replace(dialect, separator=separator), skipped)
        for separator in separators
        if separator not in absent[1:]
    ]


def take_first_rows_of_sheet(rows: Iterable[list[str]], source: Source) -> FirstRows:
    """Return a sheet's first rows that are not blank, without the empty columns on their right.

    Args:
        rows: All of the sheet's rows, as texts.
        source: The contract's source, whose options may skip rows.
    """
    numbered = islice(enumerate(rows), int(source.option("skipRows") or 0), None)
    not_blank = ((number, row) for number, row in numbered if any(row))
    first = list(islice(not_blank, MOST_ROWS))
    width = max((measure_used_width(row) for _, row in first), default=0)
    cells = [row[:width] for _, row in first]
    spans = [LineSpan(number, number + 1) for number, _ in first]
    return FirstRows(Dialect(), cells, spans)


def count_filled(row: list[str]) -> int:
    """Return how many of a row's cells are not empty."""
    return len(row) - row.count("")


def measure_used_width(row: list[str]) -> int:
    """Return a row's number of cells, without the empty ones at its end."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def _build_dialect(source: Source) -> Dialect:
    """Return the dialect that a source's options describe. The caller sets the separator."""
    line_end = _read_character_option(source, "lineSep")
    if not line_end.strip("\r\n"):
        line_end = ""  # CR, LF and CRLF all end a line anyway.
    multi_line = None
    if source.option("multiLine") is not None:
        multi_line = source.is_option_on("multiLine")
    return Dialect(
        quote=_read_character_option(source, "quote", default='"'),
        escape=_read_character_option(source, "escape"),
        comment=_read_character_option(source, "comment"),
        line_end=line_end,
        multi_line=multi_line,
        quoted_empty=source.option("emptyValue") or "",
        nulls=frozenset(source.null_values),
        allowed_padding=find_allowed_padding(source),
    )


def _read_character_option(source: Source, name: str, default: str = "") -> str:
    """Return the characters that an option names. As in Spark, NUL stands for no character."""
    value = source.option(name)
    if value is None:
        return default
    return unescape_option(value).replace("\0", "")


def _read_lines(text: Text, line_end: str) -> Iterable[str]:
    """Yield a file's lines one by one, decoding only those that are asked for."""
    for block in read_line_blocks(text, line_end):
        for line in block:
            yield decode_line(line.as_py())


def _take_first_lines(lines: Iterable[str]) -> tuple[list[str], int]:
    """Return enough lines to find the layout by, and how many blank lines came before them.

    A leading line of nothing but separators, such as `;;;`, counts as blank. A first line over the
    limit for a record raises UnreadableFile.
    """
    taken: list[str] = []
    blank_count = 0
    size = 0
    for line in lines:
        if len(line) > MAX_RECORD_SIZE:
            if not taken:
                raise UnreadableFile(f"in the first line, {OVER_THE_LIMIT}")
            break
        if not taken and not line.strip(" \t\r\n,;|"):
            blank_count += 1
            continue
        taken.append(line)
        size += len(line)
        if len(taken) == MOST_ROWS or size > _MOST_CHARACTERS:
            break
    return taken, blank_count


def _split_lines(lines: list[str], dialect: Dialect, skipped: int) -> FirstRows:
    """Split lines into rows by one dialect. `skipped` lines of the file come before them.

    A row that cannot be split counts as a single cell.
    """
    rows = []
    spans = []
    texts = []
    for row in Splitter(dialect).split_rows(lines, skipped + 1):
        raw_cells = [row.text] if row.error else row.cells
        cells = [cell.strip() for cell in raw_cells]
        if not any(cells):
            continue
        text = row.text.rstrip("\r\n")
        line_breaks = text.count("\n") + text.count("\r") - text.count("\r\n")
        rows.append(cells)
        texts.append(text)
        spans.append(LineSpan(row.line - 1, row.line + line_breaks))
    return FirstRows(dialect, rows, spans, texts)
