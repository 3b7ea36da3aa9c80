"""Splits CSV text into records and cells. A fault costs the line that it is on, and no other."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, tee
from typing import NamedTuple

from dkops_assets.formats.limits import KEPT_OF_OVERSIZED, MAX_RECORD_SIZE, TOO_LARGE

UNCLOSED = "a quote is opened and never closed"
_SWALLOWED = (
    "a quoted cell spans lines that look like rows of their own. Set multiLine in source.options: to false if its "
    "quotes are stray, or to true if it is one cell"
)
_PAIRED = (
    "a quoted cell spans lines that each look like a row, and together they do not fit the header"
)
_FIGURES = re.compile(r"""[\s"'(+$€£-]*\d[\d\s.,:/TZ+%$€£)"'-]*""")


class Row(NamedTuple):
    """One line, or the several that a quoted cell spans. A comment has neither cells nor an error."""

    line: int  # the number of its first line
    line_count: int
    text: str  # with its line end
    cells: list[str]
    error: str | None = None  # why it has no cells


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quote: str = '"'  # empty for none
    escape: str = ""  # besides the doubled quote
    comment: str = ""
    line_end: str = ""  # empty for any of CR, LF and CRLF
    multi_line: bool | None = (
        None  # whether a cell may span lines; None: yes, unless those lines are surely rows
    )
    quoted_empty: str = ""
    nulls: frozenset[str] = frozenset()  # texts that mean null unless they are quoted


class Quoted(str):
    """A cell that would mean null if it were not quoted."""


def figures(cells: Iterable[str]) -> list[bool]:
    """Which cells look like numbers or dates. Rows of one table mostly agree on it, and differ from their header."""
    return [len(cell) < 64 and _FIGURES.fullmatch(cell) is not None for cell in cells]


class Splitter:
    """`width` is the header's, once known: it tells a line break in a cell from a quote that was never closed."""

    def __init__(self, dialect: Dialect, width: int | None = None) -> None:
        self.dialect, self.width = dialect, width
        self.doubtful = self.first_doubtful = 0  # records whose every line could also be a row
        self._quoting = _Quoting(dialect, dialect.escape)
        self._backslashed = _Quoting(dialect, "\\")

    def rows(self, lines: Iterable[str], first: int = 1) -> Iterator[Row]:
        """Yield the rows of some lines, the first of which has the number `first`."""
        unread = iter(lines)
        while True:
            unread, ahead = tee(unread)
            line = next(ahead, None)
            if line is None:
                return
            row = self.split_row(chain([line], ahead), first)
            yield row
            first += row.line_count
            next(
                islice(unread, row.line_count, row.line_count), None
            )  # passes over the row's lines

    def split_row(self, lines: Iterator[str], number: int) -> Row:
        """Return the row that starts with the first of these lines, which has this number. It may read on beyond it."""
        line, dialect = next(lines), self.dialect
        if len(line) > MAX_RECORD_SIZE:
            return Row(number, 1, line[:KEPT_OF_OVERSIZED], [], TOO_LARGE)
        if dialect.comment and line.startswith(dialect.comment):
            return Row(number, 1, line, [])
        if not dialect.quote or dialect.quote not in line:
            return Row(number, 1, line, line.rstrip("\r\n").split(dialect.separator))
        cells, spanned = self._split_quoted(line, lines)
        error = self._judge_span(cells, spanned, number) if cells else UNCLOSED
        return Row(number, len(spanned), "".join(spanned), [] if error else cells, error)

    def _judge_span(self, cells: list[str], spanned: list[str], number: int) -> str | None:
        """Return why lines that quotes have joined are rather rows with stray quotes, or None."""
        if len(spanned) == 1 or not self._could_be_rows(spanned):
            return None
        if len(cells) != self.width:
            return _PAIRED
        if self.dialect.multi_line is None:
            if self._look_like_rows(spanned):
                return _SWALLOWED
            self.doubtful += 1
            self.first_doubtful = self.first_doubtful or number
        return None

    def _split_quoted(self, line: str, following: Iterator[str]) -> tuple[list[str], list[str]]:
        """Return a record's cells and its lines. It has no cells if a quote is never closed."""
        cells, is_open, strays = self._quoting.split(line)
        if is_open and self.dialect.multi_line is not False:
            continued = self._continue_cell(line, following)
            if continued:
                return continued
        if (is_open or strays) and f"\\{self.dialect.quote}" in line:
            # Spark and MySQL write a quote inside a cell as \" unless told otherwise.
            other, other_is_open, other_strays = self._backslashed.split(line)
            if not other_is_open and not other_strays:
                return other, [line]
        return [] if is_open else cells, [line]

    def _continue_cell(
        self, first: str, following: Iterator[str]
    ) -> tuple[list[str], list[str]] | None:
        """Return the record's cells and its lines, if the following lines close the open cell properly."""
        lines, size = [first], len(first)
        for line in following:
            if size > MAX_RECORD_SIZE:
                return None
            lines.append(line)
            size += len(line)
            if self._quoting.stays_open(line):
                continue
            if not self._quoting.closes(line):
                return None
            cells, is_open, _ = self._quoting.split("".join(lines))
            if not is_open:
                return (
                    None
                    if len(cells) != self.width and self._ends_in_inches(lines)
                    else (cells, lines)
                )
            if self.width and any(cells[self.width :]):
                return None
        return None

    def _could_be_rows(self, lines: list[str]) -> bool:
        separator, quote = re.escape(self.dialect.separator), re.escape(self.dialect.quote or '"')
        whole_cell = rf"(?:^|(?<={separator})){quote}[^{quote}]*{quote}(?={separator}|\s*$)"
        return self.width != 1 and all(
            self.width
            in [
                text.count(self.dialect.separator) + 1
                for text in (line, re.sub(whole_cell, "", line))
            ]
            for line in lines
            if line.strip()
        )

    def _look_like_rows(self, lines: list[str]) -> bool:
        """Whether lines of the right width also end alike, and have their numbers and dates in the same places."""
        filled = [line for line in lines if line.strip()]
        if any(f"{self.dialect.separator} " in line for line in filled):
            return False  # that is punctuation, as in an address
        endings = {line[len(line.rstrip("\r\n")) :] for line in filled} - {""}
        shapes = {tuple(figures(line.strip().split(self.dialect.separator))) for line in filled}
        return len(endings) == 1 and len(shapes) == 1 and any(shapes.pop())

    def _ends_in_inches(self, lines: list[str]) -> bool:
        """An unclosed quote, and then a row with a value such as 27". The two only happen to pair."""
        is_inches = re.search(rf"\d{re.escape(self.dialect.quote)}", lines[-1]) is not None
        return is_inches and self._could_be_rows([lines[0], lines[-1]])


class _Quoting:
    def __init__(self, dialect: Dialect, escape: str) -> None:
        self._dialect = dialect
        mark = dialect.quote or '"'
        quote, separator = re.escape(mark), re.escape(dialect.separator)
        self._escaped = None
        body = f"(?:[^{quote}]++|{quote}{quote})*+"
        if escape and escape != mark:
            escape = re.escape(escape)
            body = f"(?:[^{quote}{escape}]++|{escape}[{quote}{escape}]?+|{quote}{quote})*+"
            self._escaped = re.compile(f"{escape}([{quote}{escape}])|{quote}({quote})")
        padding = "" if " " in dialect.separator else " *+"
        ending = rf"{quote}{padding}(?={separator}|\Z)"
        self._cell = re.compile(f"{padding}{quote}({body})(?:({ending})|({quote}))?")
        self._body, self._closing = re.compile(body), re.compile(body + ending)

    def stays_open(self, line: str) -> bool:
        return self._body.fullmatch(line) is not None

    def closes(self, line: str) -> bool:
        return self._closing.match(line.rstrip("\r\n")) is not None

    def split(self, record: str) -> tuple[list[str], bool, bool]:
        """The complete cells, whether one more is left open, and whether one has text after its closing quote."""
        text, separator, quote = record.rstrip("\r\n"), self._dialect.separator, self._dialect.quote
        cells: list[str] = []
        position, strays, nulls = 0, False, self._dialect.nulls
        while position <= len(text):
            match = self._cell.match(text, position)
            if match and match[2]:
                end = match.end()
                cell = (
                    self._escaped.sub(r"\1\2", match[1])
                    if self._escaped
                    else match[1].replace(quote * 2, quote)
                )
                cells.append(
                    (Quoted(cell) if nulls and cell.strip() in nulls else cell)
                    or self._dialect.quoted_empty
                )
            elif match and not match[3]:
                return cells, True, strays
            else:
                strays = strays or match is not None
                end = text.find(separator, match.end() if match else position)
                end = len(text) if end < 0 else end
                cells.append(text[position:end])
            position = end + len(separator)
        return cells, False, strays
