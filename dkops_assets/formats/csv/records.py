"""Turns a CSV file's rows into records, one at a time. Each is as wide as the header, or invalid.

`reader` sends here every row that Arrow cannot be trusted with, and all rows for `dkops infer`.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from dkops_assets.formats.content.encoding import NOT_UTF8, Text, escape_bad_bytes, has_bad_bytes
from dkops_assets.formats.content.lines import decode_line, read_line_blocks
from dkops_assets.formats.csv.layout import CsvLayout
from dkops_assets.formats.csv.splitting import Row, Splitter
from dkops_assets.formats.records import ShortRow

HEADER_PADDING = '\ufeff" \t'  # Files that were joined bring their byte order marks along.


class CsvRecord(NamedTuple):
    """One record of a CSV file.

    Attributes:
        cells: One text for each column, empty for null. None if the record is invalid.
        text: The record as written.
        error: Why the record is invalid.
    """

    cells: list[str] | None
    text: str
    error: str | None = None


def normalise_header_cell(cell: str) -> str:
    """Return a cell without case or padding, for telling whether its row repeats the header."""
    return cell.strip(HEADER_PADDING).lower()


def describe_repeated_headers(count: int) -> str:
    """Return the warning for a file or sheet in which the header comes again so many times."""
    return f"the header is repeated {count:,} time(s). Those rows were skipped."


class RecordBuilder:
    """Turns one file's rows into records. The rows must come in the file's order.

    Attributes:
        splitter: Splits the file's lines into rows.
        header_words: The header's names, normalised. A row that starts with one may be the header
            again, as where several files were joined.
        column_order: Where each column now stands in a row, once a repeated header has named the
            columns in another order. None while they are in the first header's order.
    """

    def __init__(self, layout: CsvLayout) -> None:
        self._layout = layout
        self._width = len(layout.names)
        self._header = [normalise_header_cell(cell) for cell in layout.header]
        self._short_rows = 0
        self._first_short_line = 0
        self._repeated_headers = 0
        self.splitter = Splitter(layout.dialect, self._width)
        # In a single column, a value that equals the name cannot be told from a repeated header.
        self.header_words = set(self._header) if self._width > 1 else set()
        self.column_order: list[int] | None = None
        self._latest_short_cells: list[str] = []
        self._latest_short_line = 0

    @property
    def notes(self) -> list[str]:
        """The warnings about the rows so far. They are complete after the file's last row."""
        notes = []
        if self._short_rows:
            notes.append(self._describe_short_rows())
        if self.splitter.doubtful_count:
            notes.append(
                f"{self.splitter.doubtful_count:,} record(s), "
                f"the first on line {self.splitter.first_doubtful_line:,}, "
                "span lines that could each be a row, and were read as one. If their quotes are "
                "stray, set multiLine: false in source.options, and read the file again "
                "with --reload."
            )
        if self._repeated_headers:
            notes.append(describe_repeated_headers(self._repeated_headers))
        return notes

    def find_short_row(self, line: int) -> ShortRow | None:
        """Return the latest row with fewer cells than the header, if it starts on this line."""
        is_reordered = self.column_order and self.column_order != sorted(self.column_order)
        if line != self._latest_short_line or is_reordered:
            return None
        if self._short_rows == 1 and self._first_short_line == line:
            return ShortRow(self._latest_short_cells, self._describe_short_rows())
        return ShortRow(self._latest_short_cells)

    def _describe_short_rows(self) -> str:
        return (
            f"{self._short_rows:,} row(s), the first on line {self._first_short_line:,}, "
            "have fewer cells than the header. The missing cells are null."
        )

    def read_all(self, text: Text) -> Iterator[CsvRecord]:
        """Yield every record of a file, without Arrow's help."""
        skipped = self._layout.skipped
        blocks = read_line_blocks(text, self._layout.dialect.line_end)
        lines = map(decode_line, chain.from_iterable(block.to_pylist() for block in blocks))
        for row in self.splitter.split_rows(islice(lines, skipped, None), skipped + 1):
            record = self.build_record(row)
            if record:
                yield record

    def build_record(self, row: Row) -> CsvRecord | None:
        """Return a row's record, or None if the row is blank, a comment, or the header again.

        A row that cannot be split, is not UTF-8 or does not fit the header gives a record with an
        `error` and no cells.
        """
        cells = row.cells
        text = row.text
        error = row.error
        if not cells and not error:
            return None
        if has_bad_bytes(text):
            text = escape_bad_bytes(text)
            error = NOT_UTF8
        if not error:
            is_blank = not "".join(cells).strip()
            if is_blank or self._follow_repeated_header(cells, text):
                return None
            if len(cells) != self._width:
                error = self._fit_to_header(cells, text, row.line)
        if error:
            return CsvRecord(None, text.rstrip("\r\n"), error)
        if self.column_order:
            cells = [cells[position] for position in self.column_order]
        return CsvRecord(cells, text)

    def _follow_repeated_header(self, cells: list[str], text: str) -> bool:
        """Tell whether a row is the header again, and if so, adopt its order and its padding."""
        if normalise_header_cell(cells[0]) not in self.header_words:
            return False
        words = [normalise_header_cell(cell) for cell in cells[: len(self._header)]]
        if words == self._header:
            self.column_order = None
        elif sorted(words) == sorted(self._header) and len(set(words)) == len(words):
            self.column_order = [words.index(word) for word in self._header]
        else:
            return False
        has_other_padding = self.splitter.follow_header(text)
        if has_other_padding and not self.column_order:
            # Arrow splits by the first header. Setting any order keeps the later rows from it.
            self.column_order = list(range(self._width))
        self._repeated_headers += 1
        return True

    def _fit_to_header(self, cells: list[str], text: str, line: int) -> str | None:
        """Pad or trim a row's cells in place to the header's width, or return why it is invalid.

        Extra cells are dropped only if they are blank. A short row is padded and counted for a
        warning, unless it looks like a footer or like the end of a file that was cut short.

        Args:
            cells: The row's cells, which are more or fewer than the header's.
            text: The row as written, with its line end if it has one.
            line: The number of the row's first line.
        """
        width = self._width
        counts = f"{len(cells):,} cell(s) where the header has {width:,}"
        if len(cells) > width:
            if "".join(cells[width:]).strip():
                return f"the row has more cells than the header: {counts}"
            del cells[width:]
            return None
        self._latest_short_cells = list(cells)
        self._latest_short_line = line
        if len(cells) == 1 and width > 2:
            return f"the line has no separator, like a footer: {counts}"
        # A short last line is no sign of damage in a file that has had short rows before.
        if text[-1] not in "\r\n" and not self._short_rows:
            return f"the last line seems cut short: {counts}"
        if not self._short_rows:
            self._first_short_line = line
        self._short_rows += 1
        cells += [""] * (width - len(cells))
        return None
