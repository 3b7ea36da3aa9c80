"""Finds the details of an ods workbook's sheets: error cells, long numbers and totals rows.

`sheets` calls it. Dates need no correction, since this format spells them out as 1887-06-15.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from xml.etree import ElementTree

from dkops_assets.formats.workbooks.details import (
    CellError,
    SheetDetails,
    check_sheet_size,
    parse_area,
    read_long_number,
)

_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_SHEET_TAG = f"{_TABLE}table"
_ROW_TAG = f"{_TABLE}table-row"
_RANGE_TAG = f"{_TABLE}database-range"  # what Excel calls a table
_VALUE = f"{_OFFICE}value"
_VALUE_TYPE = f"{_OFFICE}value-type"
_CALC_TYPE = f"{_CALC}value-type"

_SHORTEST_LONG_NUMBER = 16  # characters
# Such as Sales.A1:Sales.B4, or $'Q1 ''26'.$A$1:.$B$4.
_RANGE_ADDRESS = re.compile(
    r"\$?(?:'(?P<quoted>(?:[^']|'')*)'|(?P<plain>[^.']*))\.(?P<first>[$\w]+):.*\.(?P<last>[$\w]+)"
)


def find_ods_details(archive: zipfile.ZipFile) -> dict[str, SheetDetails]:
    """Return the details of all sheets by name. Raise UnreadableFile if a sheet is too large."""
    details_by_sheet: dict[str, SheetDetails] = defaultdict(SheetDetails)
    sheet = ""
    row_count = 0
    column_count = 0
    with archive.open("content.xml") as stream:
        for event, element in ElementTree.iterparse(stream, ("start", "end")):
            if event == "start" and element.tag == _SHEET_TAG:
                sheet = element.get(f"{_TABLE}name", "")
                row_count = 0
                column_count = 0
            if event == "start" and element.tag == _RANGE_TAG:
                _add_totals_row(element, details_by_sheet)
            if event != "end" or element.tag != _ROW_TAG:
                continue
            # One element stands for a run of equal rows.
            repeats = int(element.get(f"{_TABLE}number-rows-repeated", 1))
            rows = range(row_count, row_count + repeats)
            row_count = rows.stop
            for columns, cell in _parse_cells(element):
                if _VALUE_TYPE not in cell.attrib and _CALC_TYPE not in cell.attrib:
                    continue
                column_count = max(column_count, columns.stop)
                check_sheet_size(sheet, row_count, column_count)
                correction = _find_correction(cell)
                if correction is not None:
                    _correct_cells(details_by_sheet[sheet], rows, columns, correction)
            element.clear()
    return details_by_sheet


def _parse_cells(row: ElementTree.Element) -> Iterator[tuple[range, ElementTree.Element]]:
    """Yield (columns, element) for each cell of a row. One may fill a run of columns."""
    start = 0
    for cell in row:
        end = start + int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        yield range(start, end), cell
        start = end


def _find_correction(cell: ElementTree.Element) -> CellError | Decimal | None:
    """Return a cell's error or long number, or None if the library reads the cell rightly."""
    if cell.get(_CALC_TYPE) == "error":
        return CellError.from_text("".join(cell.itertext()))
    number = cell.get(_VALUE, "")
    if len(number) < _SHORTEST_LONG_NUMBER:
        return None
    return read_long_number(number)


def _correct_cells(
    details: SheetDetails, rows: range, columns: range, value: CellError | Decimal
) -> None:
    for row in rows:
        for column in columns:
            details.correct_cell(row, column, value)


def _add_totals_row(
    database_range: ElementTree.Element, details_by_sheet: dict[str, SheetDetails]
) -> None:
    """Add a database range's last row to its sheet's details, if it is marked as totals."""
    has_totals = database_range.get(f"{_CALC}contains-footer") == "true"
    has_records_in_rows = database_range.get(f"{_TABLE}orientation", "row") == "row"
    address = _RANGE_ADDRESS.fullmatch(database_range.get(f"{_TABLE}target-range-address", ""))
    if not (has_totals and has_records_in_rows and address):
        return
    sheet = address["plain"]
    if sheet is None:
        sheet = address["quoted"].replace("''", "'")
    rows, columns = parse_area(address["first"], address["last"])
    details_by_sheet[sheet].add_totals_row(rows[-1], columns)
