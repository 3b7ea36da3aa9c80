"""The rules for a CSV file's rows, one row at a time: each record is as wide as the header, or invalid."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from dkops_assets.formats.content.encoding import (
    NOT_UTF8,
    Text,
    has_bad_bytes,
    with_bad_bytes_shown,
)
from dkops_assets.formats.content.lines import decode_line, line_blocks
from dkops_assets.formats.csv.layout import CsvLayout
from dkops_assets.formats.csv.splitting import Row, Splitter

HEADER_PADDING = '\ufeff" \t'  # files that were joined bring their byte order marks along


class CsvRecord(NamedTuple):
    cells: list[str] | None  # empty text is null
    text: str
    error: str | None = None  # why it has no cells


def header_word(cell: str) -> str:
    """Return a cell as it is compared with the header."""
    return cell.strip(HEADER_PADDING).lower()


class CsvRows:
    """Turns one file's rows into records. The rows must come in their order; `notes` are complete after the last."""

    def __init__(self, layout: CsvLayout) -> None:
        self._layout = layout
        self._width = len(layout.names)
        self._header = [header_word(cell) for cell in layout.header]
        self._short_rows = self._first_short_line = self._repeated_headers = 0
        self.splitter = Splitter(layout.dialect, self._width)
        # In a single column, a value that equals the name cannot be told from a repeated header.
        self.header_words = set(self._header) if self._width > 1 else set()
        # Where each column stands, since a repeated header named them in another order.
        self.order: list[int] | None = None

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._short_rows:
            where = f"{self._short_rows:,} row(s), the first on line {self._first_short_line:,},"
            notes.append(f"{where} have fewer cells than the header. The missing cells are null.")
        if self.splitter.doubtful:
            notes.append(
                f"{self.splitter.doubtful:,} record(s), the first on line {self.splitter.first_doubtful:,}, span "
                "lines that could each be a row, and were read as one. If their quotes are stray, set "
                "multiLine: false in source.options, and --reload the file."
            )
        if self._repeated_headers:
            notes.append(
                f"the header is repeated {self._repeated_headers:,} time(s). Those rows were skipped."
            )
        return notes

    def read_all(self, text: Text) -> Iterator[CsvRecord]:
        """Yield every record of a file, for a caller that wants Python's lists."""
        blocks = line_blocks(text, self._layout.dialect.line_end)
        lines = (decode_line(line) for block in blocks for line in block.to_pylist())
        for row in self.splitter.rows(
            islice(lines, self._layout.skipped, None), self._layout.skipped + 1
        ):
            record = self.read(row)
            if record:
                yield record

    def read(self, row: Row) -> CsvRecord | None:
        """Return a row's record, or None if it is blank, a comment, or the header again."""
        cells, text, error = row.cells, row.text, row.error
        if not cells and not error:
            return None
        if has_bad_bytes(text):
            text, error = with_bad_bytes_shown(text), NOT_UTF8
        if not error and (not "".join(cells).strip() or self._follow_header(cells)):
            return None
        if not error and len(cells) != self._width:
            error = self._fit_to_header(cells, text, row.line)
        if error:
            return CsvRecord(None, text.rstrip("\r\n"), error)
        if self.order:
            cells = [cells[position] for position in self.order]
        return CsvRecord(cells, text)

    def _follow_header(self, cells: list[str]) -> bool:
        """Tell whether the row is the header again, in whatever order, and note that order."""
        if header_word(cells[0]) not in self.header_words:
            return False
        words = [header_word(cell) for cell in cells[: len(self._header)]]
        if words == self._header:
            self.order = None
        elif sorted(words) == sorted(self._header) and len(set(words)) == len(words):
            self.order = [words.index(word) for word in self._header]
        else:
            return False
        self._repeated_headers += 1
        return True

    def _fit_to_header(self, cells: list[str], text: str, line: int) -> str | None:
        """Pad or trim the cells in place, or return why that must not be done."""
        width = self._width
        counts = f"{len(cells):,} cell(s) where the header has {width:,}"
        if len(cells) > width:
            if "".join(cells[width:]).strip():
                return f"the row has more cells than the header: {counts}"
            del cells[width:]
        elif len(cells) == 1 and width > 2:
            return f"the line has no separator, like a footer: {counts}"
        elif text[-1] not in "\r\n" and not self._short_rows:
            return f"the last line seems cut short: {counts}"
        else:
            self._short_rows += 1
            self._first_short_line = self._first_short_line or line
            cells += [""] * (width - len(cells))
        return None
