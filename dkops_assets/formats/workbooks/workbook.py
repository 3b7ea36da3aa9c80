"""Reads one sheet of a workbook as JSON records, in which a number stays a number and text stays text."""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, Any
from xml.etree.ElementTree import ParseError

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.content.archives import DAMAGE
from dkops_assets.formats.content.streams import binary_kind, head_of, text_kind, wrong_kind
from dkops_assets.formats.csv.layout import CsvLayout, LayoutFinder
from dkops_assets.formats.csv.records import header_word
from dkops_assets.formats.json.scanner import JsonRecord
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.workbooks.faults import NOT_COMPUTED, Faults, SheetFaults

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FAULTS = (CalamineError, ParseError, LookupError, OverflowError, struct.error, *DAMAGE)
_quoted: Callable[[str], str] = json.encoder.encode_basestring


class AmbiguousSheet(UnreadableFile):
    def __init__(self, sheets: list["Sheet"]) -> None:
        listed = ", ".join(f'"{sheet.name}"' for sheet in sheets[:8])
        super().__init__(
            f"the sheets {listed} could each be the one to read. Name it in source.sheet"
        )
        self.largest = max(sheets, key=lambda sheet: sheet.cells.height).name


@dataclass
class Sheet:
    name: str
    cells: Any
    faults: Faults
    layout: CsvLayout | None = None  # None for an empty sheet

    def rows(self) -> Iterator[list[Any]]:
        """From the sheet's first row, and its first column that holds anything."""
        with _reading():
            yield from self.cells.iter_rows() if self.cells.start else ()


class Workbook:
    """Iterate once; `notes` are complete afterwards."""

    def __init__(
        self, content: IO[bytes], source: Source, columns: Sequence[Column], finder: LayoutFinder
    ) -> None:
        if not (head := head_of(content)).startswith(MAGIC):
            raise wrong_kind(
                binary_kind(head) or text_kind(head) or "CSV or other text", source.format
            )
        self._source, self._columns, self._finder = source, columns, finder
        self.notes: list[str] = []
        with _reading():
            self._faults = SheetFaults(content)
            content.seek(0)
            self._book = CalamineWorkbook.from_filelike(content)
            self.sheet = self._named(source.sheet) if source.sheet else self._fitting()
        self.notes += self.sheet.layout.notes if self.sheet.layout else ()

    def __iter__(self) -> Iterator[JsonRecord]:
        if not (layout := self.sheet.layout):
            return
        names, faults, first_column = (
            layout.names,
            dict(self.sheet.faults),
            self.sheet.cells.start[1],
        )
        by_name = {column.name: column for column in self._columns}
        kinds = {
            found[0]: by_name[c].data_type.kind
            for c, found in match_names(names, self._columns).items()
        }
        writers = [_writer(kinds.get(name), self._source.null_values) for name in names]
        template = "{" + ",".join(f"{_quoted(name).replace('%', '%%')}:%s" for name in names) + "}"
        header, width, repeats = [header_word(cell) for cell in layout.header], len(names), 0
        for number, row in islice(enumerate(self._rows_to_last_fault()), layout.skipped, None):
            error = None
            for column, shown in faults.pop(number, {}).items() if faults else ():
                if 0 <= (at := column - first_column) < width:
                    row[at] = shown
                    if (names[at] in kinds or not kinds) and shown not in self._source.null_values:
                        way_out = (
                            "Open and save the workbook"
                            if shown == NOT_COMPUTED
                            else "Mend the cell"
                        )
                        error = error or f'in row {number + 1}, "{names[at]}" is {shown}. {way_out}'
            first = row[0]
            if type(first) is str:
                if not first.strip() and not "".join(map(str, row)).strip():
                    continue
                if width > 1 and header and header_word(first) in header:
                    words = [header_word(_text(cell)) for cell in row[: len(header)]]
                    if words == header:
                        repeats += 1
                        continue
                    if sorted(words) == sorted(header):
                        raise UnreadableFile(
                            f"row {number + 1} is the header again, in another order. Use one order"
                        )
            if len(row) > width and any(cell != "" for cell in row[width:]):
                yield (
                    json.dumps(list(map(_text, row)), ensure_ascii=False),
                    f"row {number + 1} has cells beyond the header",
                )
            else:
                yield (
                    template
                    % tuple([write(cell) for write, cell in zip(writers, row, strict=False)]),
                    error,
                )
        if repeats:
            self.notes.append(
                f"the header is repeated {repeats:,} time(s). Those rows were skipped."
            )

    def _rows_to_last_fault(self) -> Iterator[list[Any]]:
        """To the library, a formula with no result is no cell, so the sheet may end before it."""
        yield from self.sheet.rows()
        beyond = max(self.sheet.faults, default=0) - self.sheet.cells.end[0]
        yield from ([""] * self.sheet.cells.width for _ in range(beyond))

    def _sheet(self, name: str) -> Sheet:
        faults = self._faults.of(name)
        sheet = Sheet(name, self._book.get_sheet_by_name(name), faults)
        sheet.layout = self._finder.find_in_sheet(
            [_text(cell).strip() for cell in row] for row in sheet.rows()
        )
        return sheet

    def _named(self, wanted: str) -> Sheet:
        names = self._book.sheet_names
        alike = [name for name in names if name.strip().lower() == wanted.strip().lower()]
        if not alike:
            listed = ", ".join(f'"{name}"' for name in names[:8])
            raise UnreadableFile(
                f'the workbook has no sheet "{wanted}", only {listed}. Correct source.sheet'
            )
        return self._sheet(wanted if wanted in names else alike[0])

    def _fitting(self) -> Sheet:
        """The visible sheet whose header names the most columns."""
        shown = [
            self._sheet(sheet.name)
            for sheet in self._book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        named = [(self._finder.declared_in(sheet.layout), sheet) for sheet in shown if sheet.layout]
        if not named:
            raise UnreadableFile(
                "the workbook has no visible sheet with cells. Deliver it again, or set source.sheet"
            )
        most = max(count for count, _ in named)
        best, *rivals = [sheet for count, sheet in named if count == most]
        if rivals and not most and self._columns and self._source.option("header") != "false":
            raise UnreadableFile(
                'no sheet has the declared columns. Give them "aliases", and set source.sheet'
            )
        if rivals:
            raise AmbiguousSheet([best, *rivals])
        if likely := [
            sheet
            for count, sheet in named
            if sheet is not best and _may_go_on(best, sheet, count / most)
        ]:
            raise AmbiguousSheet([best, *likely])
        alike = (
            s
            for count, s in named
            if count >= most / 2 or (not count and s.cells.width == best.cells.width)
        )
        if others := [f'"{sheet.name}"' for sheet in alike if sheet is not best]:
            self.notes.append(
                f'"{best.name}" was read, and not {", ".join(others)}. Name the sheet in source.sheet.'
            )
        return best


def _may_go_on(best: Sheet, other: Sheet, share: float) -> bool:
    """Whether another sheet, which names this share of the best one's columns, seems to hold more of its records."""
    if share:
        return share > 0.5
    starts_with_values = any(type(cell) is not str for cell in next(iter(other.rows()), ()))
    return other.cells.width == best.cells.width and starts_with_values


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except PasswordError as error:
        raise UnreadableFile("the workbook is encrypted. Save it without a password") from error
    except BaseException as error:
        is_panic = (
            type(error).__name__ == "PanicException"
        )  # of the library's Rust, and no Exception
        if not is_panic and not isinstance(error, _FAULTS):
            raise
        raise UnreadableFile(
            "the workbook is damaged or encrypted, or is another document. Deliver it again"
        ) from error


def _number(value: float) -> str:
    """The 15 digits that Excel shows, so that 0.1 + 0.2 is 0.3."""
    text = f"{value + 0.0:.15g}"
    return f"{Decimal(text):f}" if "e" in text and 1e-20 < abs(value) < 1e30 else text


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return _number(cell)
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell), timedelta(minutes=1))
        return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{str(seconds)[5:]}"
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _writer(kind: str | None, null_values: Sequence[str]) -> Callable[[Any], str]:
    """From a cell to JSON, for a column of this kind."""
    as_text, nulls = kind == "STRING", {"", *null_values}
    midnight = " 00:00:00" if kind in ("TIMESTAMP", "TIMESTAMP_NTZ") else ""

    def write(cell: Any) -> str:
        of = type(cell)
        if of is str:
            return "null" if cell in nulls else _quoted(cell)
        if of is float and not as_text:
            return _number(cell)
        if of is date or of is datetime:
            return f'"{cell}{midnight if of is date else ""}"'
        return _text(cell) if of in (int, bool) and not as_text else f'"{_text(cell)}"'

    return write
