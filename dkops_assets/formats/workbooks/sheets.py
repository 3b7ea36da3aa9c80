"""Opens a workbook, and chooses the one sheet whose rows are the records. `reader` calls it."""

import struct
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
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
from dkops_assets.formats.content.archives import DAMAGE_ERRORS, check_unpacked_size
from dkops_assets.formats.content.file_kinds import (
    WORKBOOK_MAGIC,
    detect_binary_kind,
    detect_text_kind,
    wrong_kind_error,
)
from dkops_assets.formats.content.streams import measure_size, read_head
from dkops_assets.formats.csv.layout import CsvLayout, LayoutFinder
from dkops_assets.formats.limits import NAMES_SHOWN, UnreadableFile, UnrecognisedColumns
from dkops_assets.formats.registry import FORMATS
from dkops_assets.formats.workbooks.cells import format_cell
from dkops_assets.formats.workbooks.details import SheetDetails
from dkops_assets.formats.workbooks.ods import find_ods_details
from dkops_assets.formats.workbooks.xlsx import XlsxDetailFinder

# What the libraries raise for a damaged workbook.
_DAMAGE_ERRORS = (
    CalamineError,
    ParseError,
    LookupError,
    OverflowError,
    struct.error,
    *DAMAGE_ERRORS,
)


@dataclass
class Sheet:
    """One sheet of a workbook.

    Attributes:
        name: The sheet's name.
        cells: python-calamine's object for the sheet.
        details: What that library does not tell of the sheet, or tells wrongly.
        layout: Where the header is, and which names it has. None for an empty sheet.
    """

    name: str
    cells: Any
    details: SheetDetails
    layout: CsvLayout | None = None

    def read_rows(self) -> Iterator[list[Any]]:
        """Yield the rows from the sheet's first on, each from the first column that is in use.

        Long numbers and early dates are corrected, and the cells of a table's totals are empty.
        """
        with _report_damage():
            # `start` is the first cell in use, and None for an empty sheet.
            if not self.cells.start:
                return
            rows_to_correct = self.details.exact_values.keys() | self.details.totals.keys()
            for index, row in enumerate(self.cells.iter_rows()):
                if index in rows_to_correct:
                    self._correct_row(row, index)
                yield row

    def _correct_row(self, row: list[Any], index: int) -> None:
        """Put the exact values into the row with this index, and empty its totals, in place."""
        _, first_column = self.cells.start
        for column, value in self.details.exact_values.get(index, {}).items():
            if 0 <= column - first_column < len(row):
                row[column - first_column] = value
        if index in self.details.totals:
            for position in range(len(row)):
                if self.details.is_in_totals(index, first_column + position):
                    row[position] = ""


class AmbiguousSheet(UnreadableFile):
    """Several sheets could hold the records. `largest` is the name of the one with most rows."""

    def __init__(self, sheets: list[Sheet]) -> None:
        names = _quote_names([sheet.name for sheet in sheets[:NAMES_SHOWN]])
        super().__init__(
            f"the sheets {names} could each be the one to read. Name it in source.sheet"
        )
        self.largest = max(sheets, key=lambda sheet: sheet.cells.height).name


class Workbook:
    """An open workbook, of which one sheet has been chosen.

    Args:
        content: The file's bytes.
        source: The contract's source, which may name the sheet.
        columns: The declared columns, by which a sheet is chosen otherwise.
        finder: Finds a sheet's header.

    Attributes:
        sheet: The chosen sheet.
        notes: The warnings about that choice, and about the sheet's header.

    Raises:
        UnreadableFile: The file is no workbook or is damaged, or no one sheet can be chosen.
    """

    def __init__(
        self, content: IO[bytes], source: Source, columns: Sequence[Column], finder: LayoutFinder
    ) -> None:
        head = read_head(content)
        if not head.startswith(WORKBOOK_MAGIC):
            kind = detect_binary_kind(head) or detect_text_kind(head) or "CSV or other text"
            raise wrong_kind_error(kind, FORMATS[source.format].title)
        self._source = source
        self._columns = columns
        self._finder = finder
        self.notes: list[str] = []
        with _report_damage():
            self._find_details = _build_detail_finder(content)
            content.seek(0)
            self._book = CalamineWorkbook.from_filelike(content)
            if source.sheet:
                self.sheet = self._load_named_sheet(source.sheet)
            else:
                self.sheet = self._choose_sheet()
        if self.sheet.layout:
            self.notes += self.sheet.layout.notes

    def _load_sheet(self, name: str) -> Sheet:
        """Return the sheet with exactly this name, with its details and its layout."""
        # This comes first, since it refuses a sheet that is too large for the library to load.
        details = self._find_details(name)
        sheet = Sheet(name, self._book.get_sheet_by_name(name), details)
        sheet.layout = self._finder.find_in_sheet(map(_format_row, sheet.read_rows()))
        return sheet

    def _load_named_sheet(self, wanted: str) -> Sheet:
        """Return the sheet that the contract names. Its case and padding may differ."""
        names = self._book.sheet_names
        if wanted in names:
            return self._load_sheet(wanted)
        for name in names:
            if name.strip().lower() == wanted.strip().lower():
                return self._load_sheet(name)
        raise UnreadableFile(
            f'the workbook has no sheet "{wanted}", only {_quote_names(names[:NAMES_SHOWN])}. '
            "Correct source.sheet"
        )

    def _choose_sheet(self) -> Sheet:
        """Return the visible sheet whose header names the most declared columns.

        If a sheet that is not read looks similar, a warning is added to `notes`.

        Raises:
            UnreadableFile: No sheet has cells, or another sheet may hold records too.
        """
        scored = self._score_visible_sheets()
        if not scored:
            raise UnreadableFile(
                "the workbook has no visible sheet with cells. "
                "Deliver it again, or set source.sheet"
            )
        best_score = max(score for score, _ in scored)
        best, *equals = [sheet for score, sheet in scored if score == best_score]
        if equals:
            expects_header = self._columns and self._source.option("header") != "false"
            if expects_header and not best_score:
                raise UnrecognisedColumns(
                    'no sheet has the declared columns. Give them "aliases", and set source.sheet'
                )
            raise AmbiguousSheet([best, *equals])

        others = [(score / best_score, sheet) for score, sheet in scored if sheet is not best]
        continuations = [sheet for share, sheet in others if _may_continue(best, sheet, share)]
        if continuations:
            raise AmbiguousSheet([best, *continuations])
        similar = [sheet.name for share, sheet in others if _is_similar(best, sheet, share)]
        if similar:
            self.notes.append(
                f'"{best.name}" was read, and not {_quote_names(similar)}. '
                "Name the sheet in source.sheet."
            )
        return best

    def _score_visible_sheets(self) -> list[tuple[int, Sheet]]:
        """Return (count of declared columns named, sheet) for each visible sheet with cells."""
        scored = []
        for entry in self._book.sheets_metadata:
            if entry.typ != SheetTypeEnum.WorkSheet or entry.visible != SheetVisibleEnum.Visible:
                continue
            sheet = self._load_sheet(entry.name)
            if sheet.layout:
                scored.append((self._finder.count_declared(sheet.layout.header), sheet))
        return scored


def _build_detail_finder(content: IO[bytes]) -> Callable[[str], SheetDetails]:
    """Return a function that gives the details of a workbook's sheet by the sheet's name.

    Raises:
        UnreadableFile: The workbook is xlsb, or unpacks to too much, or an ods sheet is too large.
    """
    # "PK" starts a zip archive, which xlsx and ods are and xls is not.
    if read_head(content, 2) != b"PK":
        from dkops_assets.formats.workbooks.xls import find_xls_details  # which loads xlrd

        return partial(find_xls_details, content)
    archive = zipfile.ZipFile(content)
    unpacked_size = sum(member.file_size for member in archive.infolist())
    check_unpacked_size(unpacked_size, measure_size(content))
    if "xl/workbook.bin" in archive.NameToInfo:
        raise UnreadableFile("the workbook is binary (xlsb). Save it as xlsx")
    if "content.xml" not in archive.NameToInfo:
        return XlsxDetailFinder(archive).find_in_sheet
    # The library loads all sheets of an ods file as it opens it, so all are checked now.
    details_by_sheet = find_ods_details(archive)
    return lambda name: details_by_sheet.get(name, SheetDetails())


def _may_continue(best: Sheet, other: Sheet, share: float) -> bool:
    """Tell whether another sheet seems to hold more of the best sheet's records.

    It does if it names over half as many declared columns. A sheet that names none does if it is
    equally wide and its first row is not all text, like rows that go on without a header. The
    caller then refuses the workbook, so as not to lose those rows.

    Args:
        best: The sheet that names the most declared columns.
        other: The sheet in question.
        share: How many declared columns it names, as a share of those that the best sheet names.
    """
    if share:
        return share > 0.5
    first_row = next(other.read_rows(), ())
    starts_with_values = any(type(cell) is not str for cell in first_row)
    return other.cells.width == best.cells.width and starts_with_values


def _is_similar(best: Sheet, other: Sheet, share: float) -> bool:
    """Tell whether a sheet that is not read is enough like the best one to be worth a warning.

    `share` is how many declared columns it names, as a share of those that the best sheet names.
    """
    if share:
        return share >= 0.5
    return bool(other.cells.width == best.cells.width)


def _format_row(row: list[Any]) -> list[str]:
    """Return a row's cells as texts without padding, as the search for a header takes them."""
    return [format_cell(cell).strip() for cell in row]


def _quote_names(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


@contextmanager
def _report_damage() -> Iterator[None]:
    """Turn whatever a library raises for a damaged or encrypted workbook into UnreadableFile."""
    try:
        yield
    except PasswordError as error:
        raise UnreadableFile("the workbook is encrypted. Save it without a password") from error
    except BaseException as error:
        # A panic in python-calamine's Rust code is no Exception, and its class cannot be imported.
        is_panic = type(error).__name__ == "PanicException"
        if not is_panic and not isinstance(error, _DAMAGE_ERRORS):
            raise
        raise UnreadableFile(
            "the workbook is damaged or encrypted, or is another document. Deliver it again"
        ) from error
