"""Reads a CSV file's records, each as wide as its header."""

from collections.abc import Iterator
from itertools import islice

from dkops_assets.contracts.source import Source
from dkops_assets.formats.content.encoding import NOT_UTF8, Text, has_bad_bytes, with_bad_bytes_shown
from dkops_assets.formats.csv.layout import CsvLayout
from dkops_assets.formats.csv.splitting import Quoted, Splitter, lines_of

CsvRecord = tuple[list[str] | None, str, str | None]
"""Its cells (empty text is null), its text, and why it has no cells."""


def header_word(cell: str) -> str:
    """A cell as it is compared with the header. Files that were joined bring their byte order marks along."""
    return cell.strip('\ufeff" \t').lower()


class CsvRecords:
    """Iterate once; `notes` are complete afterwards."""

    def __init__(self, text: Text, layout: CsvLayout, source: Source) -> None:
        self._text, self._layout = text, layout
        self._null, self._nulls = source.option("nullValue"), frozenset(source.null_values)
        self._splitter = Splitter(layout.dialect, len(layout.names))
        self._trims_left = source.enabled("ignoreLeadingWhiteSpace")
        self._trims_right = source.enabled("ignoreTrailingWhiteSpace")
        self._words = [header_word(cell) for cell in layout.header]
        self._short = self._first_short = self._headers = 0
        self.line = 0  # on which the last record starts

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._short:
            where = f"{self._short:,} row(s), the first on line {self._first_short:,},"
            notes.append(f"{where} have fewer cells than the header. The missing cells are null.")
        if self._splitter.doubtful:
            notes.append(
                f"{self._splitter.doubtful:,} record(s), the first on line {self._splitter.first_doubtful:,}, span "
                "lines that could each be a row, and were read as one. If their quotes are stray, set "
                "multiLine: false in source.options, and --reload the file."
            )
        if self._headers:
            notes.append(f"the header is repeated {self._headers:,} time(s). Those rows were skipped.")
        return notes

    def __iter__(self) -> Iterator[CsvRecord]:
        layout, damaged = self._layout, self._text.damaged
        width = len(layout.names)
        # In a single column, a value that equals the name cannot be told from a repeated header.
        words = set(self._words) if width > 1 else set()
        cleans = self._null or self._nulls or self._trims_left or self._trims_right
        order: list[int] | None = None
        lines = islice(lines_of(self._text.pieces(), layout.dialect.line_end), layout.skipped, None)
        for number, text, cells, error in self._splitter.rows(lines, layout.skipped + 1):
            self.line = number
            if damaged and has_bad_bytes(text):
                text, error = with_bad_bytes_shown(text), NOT_UTF8
            if not error:
                if not cells[0].strip() and not "".join(cells).strip():
                    continue
                if header_word(cells[0]) in words and (found := self._as_header(cells)):
                    self._headers += 1
                    order = found if found != sorted(found) else None
                    continue
                if len(cells) != width:
                    error = self._fit(cells, text, number)
            if error:
                yield None, text.rstrip("\r\n"), error
            else:
                cells = [cells[position] for position in order] if order else cells
                yield self._cleaned(cells) if cleans else cells, text, None

    def _as_header(self, cells: list[str]) -> list[int] | None:
        """If the row is the header again, in whatever order, where each column now stands."""
        words = [header_word(cell) for cell in cells[: len(self._words)]]
        if words == self._words:
            return list(range(len(words)))
        if sorted(words) == sorted(self._words) and len(set(words)) == len(words):
            return [words.index(word) for word in self._words]
        return None

    def _fit(self, cells: list[str], text: str, number: int) -> str | None:
        """Pads or trims the cells in place, or says why it must not."""
        width = len(self._layout.names)
        counts = f"{len(cells):,} cell(s) where the header has {width:,}"
        if len(cells) > width:
            if "".join(cells[width:]).strip():
                return f"the row has more cells than the header: {counts}"
            del cells[width:]
        elif len(cells) == 1 and width > 2:
            return f"the line has no separator, like a footer: {counts}"
        elif text[-1] not in "\r\n" and not self._short:
            return f"the last line seems cut short: {counts}"
        else:
            self._short, self._first_short = self._short + 1, self._first_short or number
            cells += [""] * (width - len(cells))
        return None

    def _cleaned(self, cells: list[str]) -> list[str]:
        if nulls := self._nulls:
            cells = ["" if cell.strip() in nulls and type(cell) is not Quoted else cell for cell in cells]
        if self._trims_left:
            cells = [cell.lstrip() for cell in cells]
        if self._trims_right:
            cells = [cell.rstrip() for cell in cells]
        return ["" if cell == self._null else cell for cell in cells]
