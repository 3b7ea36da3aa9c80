"""Splits CSV lines into rows and cells. A fault costs the line that it is on, and no other.

The hard part is a quote that its line leaves open. It may start a cell that spans lines, or be a
stray character. `Splitter` reads ahead to see which. A figure is a cell that looks like a number
or a date.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from typing import NamedTuple

from dkops_assets.formats.csv.padding import Padding, detect_padding, strip_padding
from dkops_assets.formats.limits import KEPT_OF_OVERSIZED, MAX_RECORD_SIZE, TOO_LARGE

_UNCLOSED = "a quote is opened and never closed"
_SWALLOWED_ROWS = (
    "a quoted cell spans lines that look like rows of their own. Set multiLine in source.options: "
    "to false if its quotes are stray, or to true if it is one cell"
)
_PAIRED_STRAY_QUOTES = (
    "a quoted cell spans lines that each look like a row, and together they do not fit the header"
)
# Digits with the punctuation of numbers and dates, such as 12, (1.234,50 €) or 2026-03-25 09:30.
_FIGURE = re.compile(r"""[\s"'(+$€£-]*\d[\d\s.,:/TZ+%$€£)"'-]*""")
_FIGURE_LENGTH_LIMIT = 64


class Row(NamedTuple):
    """One line, or the several that a quoted cell spans. A comment has neither cells nor an error.

    Attributes:
        line: The number of the row's first line, from 1.
        line_count: How many lines the row takes.
        text: The row as written, with its line end.
        cells: The cells, without their quotes.
        error: Why the row has no cells.
    """

    line: int
    line_count: int
    text: str
    cells: list[str]
    error: str | None = None


@dataclass(frozen=True)
class Dialect:
    """How a CSV file is punctuated.

    Attributes:
        separator: The text between two cells.
        quote: The character around a quoted cell. Empty if cells are never quoted.
        escape: A character that escapes a quote. Doubling the quote always does.
        comment: The character that starts a comment line, if any.
        line_end: What ends a line. Empty for any of CR, LF and CRLF.
        multi_line: Whether a cell may span lines. With None it may, unless the lines are surely
            rows of their own.
        quoted_empty: The value of a cell that is two quotes.
        nulls: The texts that mean null unless they are quoted.
        padding: The spaces beside a separator that are part of it.
        allowed_padding: The most padding that the contract lets a file show.
    """

    separator: str = ","
    quote: str = '"'
    escape: str = ""
    comment: str = ""
    line_end: str = ""
    multi_line: bool | None = None
    quoted_empty: str = ""
    nulls: frozenset[str] = frozenset()
    padding: Padding = Padding.NONE
    allowed_padding: Padding = Padding.NONE

    def with_padding_of(
        self, witnesses: Sequence[str], other_rows: Sequence[str] = ()
    ) -> "Dialect":
        """Return this dialect with the padding that some rows, as written, show.

        Args:
            witnesses: The header, or all the first rows of a file that has none.
            other_rows: Further rows. They can only show that the columns are aligned.
        """
        shown = detect_padding(witnesses, other_rows, self.separator, self.quote)
        return replace(self, padding=min(shown, self.allowed_padding))


class Quoted(str):
    """A cell that would mean null if it were not quoted."""


def mark_figures(cells: Iterable[str]) -> list[bool]:
    """Tell for each cell whether it looks like a number or a date.

    The rows of one table mostly agree on that, and differ from their header.
    """
    return [
        len(cell) < _FIGURE_LENGTH_LIMIT and _FIGURE.fullmatch(cell) is not None for cell in cells
    ]


class Splitter:
    """Splits one file's lines into rows.

    Args:
        dialect: How the file is punctuated.
        width: The header's number of cells, once that is known. It helps to tell a line break in
            a cell from a quote that was never closed.

    Attributes:
        widest_padding: The most padding that any of the file's headers has shown so far.
        doubtful_count: How many rows span lines that could each be a row too.
        first_doubtful_line: The line on which the first of those rows starts.
    """

    def __init__(self, dialect: Dialect, width: int | None = None) -> None:
        self._width = width
        self._use_dialect(dialect)
        self.widest_padding = dialect.padding
        self.doubtful_count = 0
        self.first_doubtful_line = 0
        self._first_dialect = dialect

    def follow_header(self, text: str) -> bool:
        """Split later rows with the padding of a repeated header, which is given as written.

        Files that were joined need not agree on their padding.

        Returns:
            Whether that padding differs from the first header's.
        """
        first = self._first_dialect
        dialect = first.with_padding_of([text])
        if dialect.padding == Padding.AFTER and first.padding == Padding.AROUND:
            dialect = first  # A header alone may not show that the columns are aligned.
        if dialect != self._dialect:
            self._use_dialect(dialect)
        self.widest_padding = max(self.widest_padding, dialect.padding)
        return dialect != first

    def _use_dialect(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._parser = _QuoteParser(dialect, dialect.escape)
        self._backslash_parser = _QuoteParser(dialect, "\\")

    def split_rows(self, lines: Iterable[str], first_number: int = 1) -> Iterator[Row]:
        """Yield the rows of some lines, the first of which has the number `first_number`."""
        unread = iter(lines)
        number = first_number
        while True:
            # Splitting a row may read ahead, beyond the lines that the row turns out to have.
            unread, ahead = tee(unread)
            line = next(ahead, None)
            if line is None:
                return
            row = self.split_row(chain([line], ahead), number)
            yield row
            number += row.line_count
            next(islice(unread, row.line_count, row.line_count), None)  # Skip the row's lines.

    def split_row(self, lines: Iterator[str], number: int) -> Row:
        """Return the row that starts with the first of these lines.

        Args:
            lines: The file's lines from here on. More may be consumed than the row has.
            number: The first line's number in the file.
        """
        line = next(lines)
        dialect = self._dialect
        if len(line) > MAX_RECORD_SIZE:
            return Row(number, 1, line[:KEPT_OF_OVERSIZED], [], TOO_LARGE)
        if dialect.comment and line.startswith(dialect.comment):
            return Row(number, 1, line, [])
        if not dialect.quote or dialect.quote not in line:
            return Row(number, 1, line, self._split_unquoted(line))

        cells, row_lines = self._split_quoted(line, lines)
        error: str | None = _UNCLOSED
        if cells:
            error = self._judge_joined_lines(cells, row_lines, number)
        if error:
            cells = []
        return Row(number, len(row_lines), "".join(row_lines), cells, error)

    def _split_unquoted(self, line: str) -> list[str]:
        """Return the cells of a line that has no quote."""
        padding = self._dialect.padding
        cells = line.rstrip("\r\n").split(self._dialect.separator)
        if not padding:
            return cells
        return [strip_padding(cell, padding, is_first=not at) for at, cell in enumerate(cells)]

    def _judge_joined_lines(self, cells: list[str], lines: list[str], number: int) -> str | None:
        """Return why lines that quotes have joined are rather rows with stray quotes, or None.

        Lines that could be either are taken for one row, and counted as doubtful.

        `cells` is what the `lines` give when read as one row, and `number` is the first line's
        number. A reason makes that row invalid. With `multiLine` on, lines that together fit the
        header are always one row.
        """
        if len(lines) == 1 or not self._could_be_rows(lines):
            return None
        if len(cells) != self._width:
            return _PAIRED_STRAY_QUOTES
        if self._dialect.multi_line is None:
            if self._look_like_rows(lines):
                return _SWALLOWED_ROWS
            if not self.doubtful_count:
                self.first_doubtful_line = number
            self.doubtful_count += 1
        return None

    def _split_quoted(self, line: str, following: Iterator[str]) -> tuple[list[str], list[str]]:
        """Return the cells and the lines of the row that starts with a line that has a quote.

        The row has no cells if a quote is never closed.

        Three readings are tried in turn: the line by itself, the line with the `following` ones
        that close its open quote, and the line with a backslash as the escape for quotes.
        """
        cells, is_open, has_strays = self._parser.split(line)
        if is_open and self._dialect.multi_line is not False:
            continued = self._continue_open_cell(line, following)
            if continued:
                return continued
        if (is_open or has_strays) and f"\\{self._dialect.quote}" in line:
            # Spark and MySQL write a quote inside a cell as \" unless told otherwise.
            other_cells, is_still_open, still_has_strays = self._backslash_parser.split(line)
            if not is_still_open and not still_has_strays:
                return other_cells, [line]
        if is_open:
            return [], [line]
        return cells, [line]

    def _continue_open_cell(
        self, first_line: str, following: Iterator[str]
    ) -> tuple[list[str], list[str]] | None:
        """Return the cells and the lines of a row whose first line leaves a quoted cell open.

        The result is None unless the following lines close that cell properly.
        """
        lines = [first_line]
        size = len(first_line)
        for line in following:
            if size > MAX_RECORD_SIZE:
                return None
            lines.append(line)
            size += len(line)
            if self._parser.stays_open(line):
                continue
            if not self._parser.closes_cell(line):
                return None
            cells, is_open, _ = self._parser.split("".join(lines))
            if not is_open:
                if len(cells) != self._width and self._ends_in_inches(lines):
                    return None
                return cells, lines
            # A later cell is open, but the row already has more cells than the header, so give up.
            if self._width and any(cells[self._width :]):
                return None
        return None

    def _could_be_rows(self, lines: list[str]) -> bool:
        """Tell whether each line that is not blank has the header's number of cells by itself.

        The separators within a line's wholly quoted cells may count or not.

        If so, a quote that joins these lines may be a stray one. In a file of one column every line
        would pass, so the answer there is False.
        """
        if self._width == 1:
            return False
        separator = re.escape(self._dialect.separator)
        quote = re.escape(self._dialect.quote or '"')
        # A quoted cell that starts and ends on the line, such as the "a,b" of 1,"a,b",2.
        spaces = " *+" if self._dialect.padding else ""
        in_quotes = f"{spaces}{quote}[^{quote}]*{quote}{spaces}"
        quoted_cell = rf"(?:^|(?<={separator})){in_quotes}(?={separator}|\s*$)"
        for line in lines:
            if not line.strip():
                continue
            plain_width = line.count(self._dialect.separator) + 1
            quoted_width = re.sub(quoted_cell, "", line).count(self._dialect.separator) + 1
            if self._width not in (plain_width, quoted_width):
                return False
        return True

    def _look_like_rows(self, lines: list[str]) -> bool:
        """Tell whether lines have the same line end, and figures in the same cells, as rows do."""
        separator = self._dialect.separator
        filled = [line for line in lines if line.strip()]
        if not self._dialect.padding and any(f"{separator} " in line for line in filled):
            return False  # That is punctuation, as in an address.
        line_ends = {line[len(line.rstrip("\r\n")) :] for line in filled} - {""}
        figure_places = {tuple(mark_figures(line.strip().split(separator))) for line in filled}
        return len(line_ends) == 1 and len(figure_places) == 1 and any(figure_places.pop())

    def _ends_in_inches(self, lines: list[str]) -> bool:
        """Tell whether a stray quote only happens to pair with a later row's value such as 27"."""
        has_inches = re.search(rf"\d{re.escape(self._dialect.quote)}", lines[-1]) is not None
        return has_inches and self._could_be_rows([lines[0], lines[-1]])


class _QuoteParser:
    """Splits a text that has quotes into cells.

    Args:
        dialect: How the file is punctuated.
        escape: The character that escapes a quote, in place of the dialect's. Empty for none.
    """

    def __init__(self, dialect: Dialect, escape: str) -> None:
        self._dialect = dialect
        quote_character = dialect.quote or '"'
        quote = re.escape(quote_character)
        separator = re.escape(dialect.separator)

        body = f"(?:[^{quote}]++|{quote}{quote})*+"  # what stands between a cell's quotes
        self._escaped_character = None
        if escape and escape != quote_character:
            escape = re.escape(escape)
            body = f"(?:[^{quote}{escape}]++|{escape}[{quote}{escape}]?+|{quote}{quote})*+"
            self._escaped_character = re.compile(f"{escape}([{quote}{escape}])|{quote}({quote})")
        # Spaces outside a cell's quotes are dropped, unless they may be the next separator.
        spaces = "" if " " in dialect.separator else " *+"
        closing = rf"{quote}{spaces}(?={separator}|\Z)"
        if dialect.padding and not dialect.separator.startswith(" "):
            spaces = " *+"
        # A cell that starts with a quote. `"a",` matches with the group `closing`, `"a" b` with the
        # group `stray`, and `"a`, which is left open, with neither.
        self._quoted_cell = re.compile(
            f"{spaces}{quote}(?P<body>{body})(?:(?P<closing>{closing})|(?P<stray>{quote}))?"
        )
        self._body = re.compile(body)
        self._closed_body = re.compile(body + closing)

    def stays_open(self, line: str) -> bool:
        """Tell whether a line that starts inside a quoted cell also ends inside that cell."""
        return self._body.fullmatch(line) is not None

    def closes_cell(self, line: str) -> bool:
        """Tell whether a line that starts inside a quoted cell closes it where a cell may end."""
        return self._closed_body.match(line.rstrip("\r\n")) is not None

    def split(self, row_text: str) -> tuple[list[str], bool, bool]:
        """Split a row's text into cells.

        Returns:
            The complete cells, whether one more cell is left open, and whether some cell has text
            after its closing quote. Such a cell is kept as written, quotes included.
        """
        text = row_text.rstrip("\r\n")
        separator = self._dialect.separator
        padding = self._dialect.padding
        cells: list[str] = []
        has_strays = False
        position = 0
        while position <= len(text):
            quoted = self._quoted_cell.match(text, position)
            if quoted and quoted["closing"]:
                end = quoted.end()
                cells.append(self._unquote(quoted["body"]))
            elif quoted and not quoted["stray"]:
                return cells, True, has_strays
            else:
                search_from = position
                if quoted:
                    has_strays = True
                    search_from = quoted.end()
                end = text.find(separator, search_from)
                if end < 0:
                    end = len(text)
                cell = text[position:end]
                if padding:
                    cell = strip_padding(cell, padding, is_first=not cells)
                cells.append(cell)
            position = end + len(separator)
        return cells, False, has_strays

    def _unquote(self, body: str) -> str:
        """Return the value of a quoted cell, given the text between its quotes."""
        dialect = self._dialect
        if self._escaped_character:
            cell = self._escaped_character.sub(r"\1\2", body)
        else:
            cell = body.replace(dialect.quote * 2, dialect.quote)
        if not cell:
            return dialect.quoted_empty
        if dialect.nulls and cell.strip() in dialect.nulls:
            return Quoted(cell)
        return cell
