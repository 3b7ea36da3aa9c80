"""Finds what python-calamine does not tell of a sheet: its error cells, and its size.

The library gives an error such as #DIV/0! as an empty cell, which would load as null. It also
makes room for the whole rectangle around a sheet's cells, so `sheets` must know the size before
loading one. An xlsx or ods file is a zip archive of XML, which this module reads by itself.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from io import StringIO
from typing import IO
from xml.etree import ElementTree

from dkops_assets.formats import limits
from dkops_assets.formats.content.archives import check_unpacked_size
from dkops_assets.formats.content.streams import CHUNK_SIZE, measure_size, read_head
from dkops_assets.formats.limits import UnreadableFile

ErrorCells = dict[int, dict[int, str]]
"""The error that each such cell shows, by its row and then its column, both from 0."""

NOT_COMPUTED = "a formula with no saved result"
_UNNAMED_ERROR = "an error"

# The start tag of an xlsx cell that has content, such as <c r="B7">. %b is the row's pattern.
_FILLED_CELL = rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)%b"[^>]*+(?<!/)>'
_COLUMN_OF_CELL = re.compile(_FILLED_CELL % rb"\d+")
# The greedy start makes this find the last filled cell. Its groups are the column and the row.
_LAST_CELL = re.compile(rb"(?s).*" + _FILLED_CELL % rb"(\d+)")
# A cell of the type "e", or a formula <f> that no value <v> follows.
_ERROR_OR_BARE_FORMULA = re.compile(
    rb"""t=["']e["']|(?:</(?:\w+:)?f>|<(?:\w+:)?f\b[^>]*/>)(?!<(?:\w+:)?v>[^<])"""
)
_ERROR_OR_FORMULA_MARKS = (b'"e"', b"'e'", b"f>", b"<f ")
# The workbook's request that Excel compute all formulas on opening. Saved results may then be fake.
_COMPUTE_ON_LOAD = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_CHUNK_OVERLAP = 1000  # bytes, so that a tag on the border of two chunks is seen whole

_ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"


class ErrorCellFinder:
    """Finds the error cells in the sheets of one xlsx, xls or ods workbook.

    Raises:
        UnreadableFile: The workbook is xlsb, or unpacks to too much, or an ods sheet is too large.
    """

    def __init__(self, content: IO[bytes]) -> None:
        self._content = content
        self._archive: zipfile.ZipFile | None = None  # stays None for xls
        self._ods_cells_by_sheet: dict[str, ErrorCells] | None = None
        # "PK" starts a zip archive, which xlsx and ods are and xls is not.
        if read_head(content, 2) != b"PK":
            return
        self._archive = zipfile.ZipFile(content)
        unpacked_size = sum(member.file_size for member in self._archive.infolist())
        check_unpacked_size(unpacked_size, measure_size(content))
        if "xl/workbook.bin" in self._archive.NameToInfo:
            raise UnreadableFile("the workbook is binary (xlsb). Save it as xlsx")
        # The library loads all sheets of an ods file as it opens it, so all are checked now.
        if "content.xml" in self._archive.NameToInfo:
            self._ods_cells_by_sheet = _find_in_ods(self._archive)

    def find_in_sheet(self, sheet: str) -> ErrorCells:
        """Return a sheet's error cells. Raise UnreadableFile if the sheet is too large to load."""
        if self._ods_cells_by_sheet is not None:
            return self._ods_cells_by_sheet.get(sheet, {})
        if self._archive:
            return _find_in_xlsx(self._archive, sheet)
        return _find_in_xls(self._content, sheet)


def _check_sheet_size(sheet: str, rows: int, columns: int) -> None:
    """Raise UnreadableFile if the rectangle around a sheet's cells is over the limit."""
    if rows * columns > limits.MAX_CELLS:
        raise UnreadableFile(
            f'the sheet "{sheet}" spans {rows:,} rows and {columns:,} columns or more; '
            f"the limit is {limits.MAX_CELLS:,} cells. "
            "Delete any stray cell far from the data, or save the sheet as CSV"
        )


def _find_in_xlsx(archive: zipfile.ZipFile, sheet: str) -> ErrorCells:
    """Return the error cells of an xlsx sheet, and check its size.

    A quick search shows that most sheets have none, which spares them being parsed twice.
    """
    member = _find_sheet_member(archive, sheet)
    workbook_xml = archive.read(_index_members(archive)["xl/workbook.xml"])
    computes_on_load = bool(_COMPUTE_ON_LOAD.search(workbook_xml))

    column_count = 0
    may_have_errors = False
    for xml in _read_overlapping_chunks(archive, member):
        column_letters = set(_COLUMN_OF_CELL.findall(xml))
        if column_letters:
            columns = [_parse_column(letters.decode()) for letters in column_letters]
            column_count = max(column_count, *columns)
            last_cell = _LAST_CELL.match(xml)
            row_count = int(last_cell[2]) if last_cell else 0
            _check_sheet_size(sheet, row_count, column_count)
        if not may_have_errors and any(mark in xml for mark in _ERROR_OR_FORMULA_MARKS):
            may_have_errors = computes_on_load or bool(_ERROR_OR_BARE_FORMULA.search(xml))
    if not may_have_errors:
        return {}

    error_cells: ErrorCells = {}
    with archive.open(member) as stream:
        for row, column, error in _parse_xlsx_errors(stream, computes_on_load):
            error_cells.setdefault(row, {})[column] = error
    return error_cells


def _read_overlapping_chunks(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """Yield a member's bytes in chunks, each of which starts with the end of the one before."""
    overlap = b""
    with archive.open(member) as stream:
        while chunk := stream.read(4 * CHUNK_SIZE):
            yield overlap + chunk
            overlap = chunk[-_CHUNK_OVERLAP:]


def _parse_column(letters: str) -> int:
    """Return the number of the column with these letters: 1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number


def _index_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return an archive's member names by their spelling in lower case, with forward slashes."""
    return {name.replace("\\", "/").lower(): name for name in archive.namelist()}


def _find_sheet_member(archive: zipfile.ZipFile, sheet: str) -> str:
    """Return the name of the member of an xlsx archive that holds a sheet's cells.

    The workbook's list of sheets gives an id, and its list of relationships gives that id's path.
    """
    members = _index_members(archive)
    workbook = ElementTree.fromstring(archive.read(members["xl/workbook.xml"]))
    relationships = ElementTree.fromstring(archive.read(members["xl/_rels/workbook.xml.rels"]))
    entries = {entry.get("name"): entry for entry in workbook.iterfind(".//{*}sheet")}
    attributes = {_drop_namespace(key): value for key, value in entries[sheet].items()}
    targets = {link.get("Id"): link.attrib["Target"] for link in relationships}
    path = posixpath.normpath(posixpath.join("/xl", targets[attributes["id"]]))
    return members[path.lstrip("/").lower()]


def _parse_xlsx_errors(stream: IO[bytes], computes_on_load: bool) -> Iterator[tuple[int, int, str]]:
    """Yield the row, the column and the error of each error cell in a sheet's XML.

    Some writers ask Excel to compute the workbook when it opens, and save 0 as the result of every
    formula. So if the workbook asks for that and all results are 0, none counts as computed.
    """
    results_are_placeholders = computes_on_load
    placeholders = []
    for row, column, cell in _parse_xlsx_cells(stream):
        # A cell's attribute t is its type, "e" for an error. <v> holds its value, <f> its formula.
        if cell.get("t") == "e":
            yield row, column, cell.findtext("{*}v") or _UNNAMED_ERROR
            continue
        has_formula = len(cell) > 0 and _drop_namespace(cell[0].tag) == "f"
        if not has_formula:
            continue
        result = cell.findtext("{*}v")
        # An empty result is a real one only for a formula that gives text, whose type is "str".
        if result is None or (not result and cell.get("t") != "str"):
            yield row, column, NOT_COMPUTED
        elif results_are_placeholders and result == "0":
            placeholders.append((row, column, NOT_COMPUTED))
        else:
            results_are_placeholders = False
    if results_are_placeholders:
        yield from placeholders


def _parse_xlsx_cells(stream: IO[bytes]) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """Yield (row, column, element) for each cell in a sheet's XML. Both count from 0.

    A row or a cell that does not state its place follows the one before it.
    """
    row = 0
    for _, element in ElementTree.iterparse(stream):
        if _drop_namespace(element.tag) != "row":
            continue
        row = int(element.get("r", row + 1))
        column = 0
        for cell in element:
            if "r" in cell.attrib:
                column = _parse_column(cell.attrib["r"].rstrip("0123456789"))
            else:
                column += 1
            yield row - 1, column - 1, cell
        element.clear()


def _drop_namespace(xml_name: str) -> str:
    """Return an XML name without its namespace: "row" for "{http://...}row"."""
    return xml_name.rpartition("}")[2]


def _find_in_ods(archive: zipfile.ZipFile) -> dict[str, ErrorCells]:
    """Return the error cells of an ods workbook by sheet, and check each sheet's size."""
    cells_by_sheet: dict[str, ErrorCells] = {}
    sheet = ""
    row_count = 0
    column_count = 0
    with archive.open("content.xml") as stream:
        for event, element in ElementTree.iterparse(stream, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS_TABLE}table":
                sheet = element.get(f"{_ODS_TABLE}name", "")
                row_count = 0
                column_count = 0
            if event != "end" or element.tag != f"{_ODS_TABLE}table-row":
                continue
            # One element stands for a run of equal rows.
            repeats = int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
            rows = range(row_count, row_count + repeats)
            row_count = rows.stop
            for columns, cell in _parse_ods_cells(element):
                if f"{_ODS_OFFICE}value-type" in cell.attrib or _ODS_CALC_TYPE in cell.attrib:
                    column_count = max(column_count, columns.stop)
                    _check_sheet_size(sheet, row_count, column_count)
                if cell.get(_ODS_CALC_TYPE) == "error":
                    errors = dict.fromkeys(columns, "".join(cell.itertext()) or _UNNAMED_ERROR)
                    for row in rows:
                        cells_by_sheet.setdefault(sheet, {}).setdefault(row, {}).update(errors)
            element.clear()
    return cells_by_sheet


def _parse_ods_cells(row: ElementTree.Element) -> Iterator[tuple[range, ElementTree.Element]]:
    """Yield (columns, element) for each cell of an ods row. One may fill a run of columns."""
    start = 0
    for cell in row:
        end = start + int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
        yield range(start, end), cell
        start = end


def _find_in_xls(content: IO[bytes], sheet_name: str) -> ErrorCells:
    """Return the error cells of an xls sheet, which xlrd can tell.

    The size needs no check, since that format allows a sheet fewer cells than our limit.
    """
    import xlrd

    content.seek(0)
    try:
        with xlrd.open_workbook(
            file_contents=content.read(), on_demand=True, logfile=StringIO()
        ) as book:
            sheet = book.sheet_by_name(sheet_name)
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, AssertionError) as error:
        raise ValueError(error) from error  # The caller takes a ValueError for damage.

    error_cells: ErrorCells = {}
    for row in range(sheet.nrows):
        for column, cell_type in enumerate(sheet.row_types(row)):
            if cell_type == xlrd.XL_CELL_ERROR:
                code = sheet.cell_value(row, column)
                text = xlrd.error_text_from_code.get(code, _UNNAMED_ERROR)
                error_cells.setdefault(row, {})[column] = text
    return error_cells
