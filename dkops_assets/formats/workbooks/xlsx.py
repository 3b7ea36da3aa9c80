"""Finds the details of an xlsx sheet: error cells, long numbers, early dates and totals rows.

`sheets` calls it. An xlsx file is a zip archive of XML members. A quick search of a sheet's bytes
shows that most sheets have no cell to correct, which spares them being parsed twice.
"""

import posixpath
import re
import zipfile
from collections.abc import Collection, Iterator
from datetime import date
from decimal import Decimal
from typing import IO
from xml.etree import ElementTree

from dkops_assets.formats.content.streams import CHUNK_SIZE
from dkops_assets.formats.workbooks.details import (
    CellError,
    SheetDetails,
    check_sheet_size,
    parse_area,
    parse_column,
    read_long_number,
)
from dkops_assets.formats.workbooks.serial_dates import DateSystem, Writer, is_date_format

_NO_RESULT = "a formula with no saved result"
_NOT_COMPUTED = CellError(_NO_RESULT, _NO_RESULT, "Open and save the workbook")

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
# A value that may be 2**53 or more: by its digits, or by an exponent of 15 or more.
_LONG_NUMBER = re.compile(
    rb"v>\s*+[-+]?+(?:9\d{15}|\d{17}|[\d.]{16,}+[eE]\+?0*+(?:1[5-9]|[2-9]\d|\d{3}))"
)
# A cell whose style is one of %b, and whose value is not plainly a serial of 61 or more.
_EARLY_DATE = rb"""(?x)
    s=["'](?:%b)["'] (?![^>]*\bt=["'](?:s|str|d)["']) [^>]*+ (?<!/)> \s*+
    (?: <(?:\w+:)?f\b [^>]*+> (?:[^<]*+ </(?:\w+:)?f>)? \s*+ )?
    <(?:\w+:)?v\b [^>]*+>
    (?! (?:[1-9]\d{2,}+|[7-9]\d|6[1-9]) (?:\.\d*+)? < )
"""
_CHUNK_OVERLAP = 2**16  # bytes, so that a cell on the border of two chunks is seen whole


class XlsxDetailFinder:
    """Finds the details of the sheets of one xlsx workbook.

    A damaged workbook raises ParseError, LookupError or ValueError.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        # Writers differ in the case and the slashes of members' names.
        self._members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        self._workbook = self._parse_member("xl/workbook.xml")
        # The workbook may ask Excel to compute all formulas on opening. Results may then be fake.
        self._computes_on_load = self._get_setting("calcPr", "fullCalcOnLoad") in ("1", "true")
        is_1904 = self._get_setting("workbookPr", "date1904") in ("1", "true")
        self._dates = DateSystem(is_1904, self._identify_writer())
        self._date_styles = self._read_date_styles()

    def find_in_sheet(self, sheet: str) -> SheetDetails:
        """Return a sheet's details. Raise UnreadableFile if the sheet is too large to load."""
        entries = {entry.get("name"): entry for entry in self._workbook.iterfind(".//{*}sheet")}
        attributes = {_drop_namespace(key): value for key, value in entries[sheet].items()}
        path = self._read_links("xl/workbook.xml")[attributes["id"]]
        details = SheetDetails()
        if self._search_sheet(sheet, path):
            with self._archive.open(self._members[path]) as stream:
                self._correct_cells(stream, details)
        for table_path in self._read_links(path, link_type="/table").values():
            if table_path in self._members:
                _add_totals_row(self._parse_member(table_path), details)
        return details

    def _parse_member(self, path: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._members[path]))

    def _get_setting(self, tag: str, attribute: str) -> str | None:
        """Return an attribute of one of the workbook's top elements, if it is there."""
        element = self._workbook.find("{*}" + tag)
        return None if element is None else element.get(attribute)

    def _identify_writer(self) -> Writer:
        """Return the kind of program that saved the workbook."""
        # Some libraries call themselves Calc too, but do not name it in the document's properties.
        properties = self._members.get("docprops/app.xml")
        is_calc = self._get_setting("fileVersion", "appName") == "Calc"
        if is_calc and properties and b"LibreOffice" in self._archive.read(properties):
            return Writer.LIBREOFFICE
        # XlsxWriter poses as one build of Excel 2007, but always asks for formulas to be computed.
        build = self._get_setting("fileVersion", "rupBuild")
        calculator = self._get_setting("calcPr", "calcId")
        if (build, calculator) == ("4505", "124519") and self._computes_on_load:
            return Writer.COUNTS_FROM_31_DECEMBER
        return Writer.USUAL

    def _read_links(self, path: str, link_type: str = "") -> dict[str, str]:
        """Return the paths of the members that one member refers to, by the id of each link.

        With a `link_type`, only the links whose type ends in it are returned.
        """
        folder, name = posixpath.split(path)
        links_path = f"{folder}/_rels/{name}.rels"
        if links_path not in self._members:
            return {}
        paths = {}
        for link in self._parse_member(links_path):
            if link.get("Type", "").endswith(link_type):
                target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))
                paths[link.get("Id", "")] = target.lstrip("/").lower()
        return paths

    def _read_date_styles(self) -> set[str]:
        """Return the cell styles that show a date, by the number that a cell's attribute s has."""
        if "xl/styles.xml" not in self._members:
            return set()
        styles = self._parse_member("xl/styles.xml")
        codes = {
            number_format.get("numFmtId"): number_format.get("formatCode")
            for number_format in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        date_styles = set()
        for number, cell_style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            format_id = cell_style.get("numFmtId") or "0"
            if is_date_format(int(format_id), codes.get(format_id)):
                date_styles.add(str(number))
        return date_styles

    def _search_sheet(self, sheet: str, path: str) -> bool:
        """Check a sheet's size, and tell whether it may have any cell to correct."""
        column_count = 0
        # A cell with no attribute s has style 0, which the search would miss.
        may_need_correction = "0" in self._date_styles
        for xml in _read_overlapping_chunks(self._archive, self._members[path]):
            column_letters = set(_COLUMN_OF_CELL.findall(xml))
            if column_letters:
                columns = [parse_column(letters.decode()) for letters in column_letters]
                column_count = max(column_count, *columns)
                last_cell = _LAST_CELL.match(xml)
                row_count = int(last_cell[2]) if last_cell else 0
                check_sheet_size(sheet, row_count, column_count)
            if not may_need_correction:
                may_need_correction = (
                    _may_have_errors(xml, self._computes_on_load)
                    or _may_have_early_dates(xml, self._date_styles)
                    or bool(_LONG_NUMBER.search(xml))
                )
        return may_need_correction

    def _correct_cells(self, stream: IO[bytes], details: SheetDetails) -> None:
        """Add to `details` each error, long number and early date in a sheet's XML.

        Some writers ask Excel to compute the workbook when it opens, and save 0 as the result of
        every formula. So if the workbook asks for that and all results are 0, none is computed.
        """
        results_are_placeholders = self._computes_on_load
        placeholders = []
        for row, column, cell in _parse_cells(stream):
            # A cell's attribute t is its type, "e" for an error and "n" for a number. <v> holds
            # its value, and <f> its formula.
            cell_type = cell.get("t", "n")
            value = _find_value(cell)
            if cell_type == "e":
                details.correct_cell(row, column, CellError.from_text(value))
                continue
            if cell_type == "n" and value:
                details.correct_cell(row, column, self._read_number(value, cell.get("s", "0")))
            has_formula = len(cell) > 0 and _drop_namespace(cell[0].tag) == "f"
            if not has_formula:
                continue
            # An empty result is a real one only for a formula that gives text, of the type "str".
            if value is None or (not value and cell_type != "str"):
                details.correct_cell(row, column, _NOT_COMPUTED)
            elif results_are_placeholders and value == "0":
                placeholders.append((row, column))
            else:
                results_are_placeholders = False
        if results_are_placeholders:
            for row, column in placeholders:
                details.correct_cell(row, column, _NOT_COMPUTED)

    def _read_number(self, text: str, style: str) -> CellError | Decimal | date | None:
        """Return what a number cell with this style holds, or None if the library has it right."""
        if style not in self._date_styles:
            return read_long_number(text)
        try:
            serial = float(text)
        except ValueError:
            return None  # The library gives such a cell as text.
        return self._dates.read_early_date(serial)


def _may_have_errors(xml: bytes, computes_on_load: bool) -> bool:
    """Tell whether some of a sheet's XML may hold an error, or a formula with no real result."""
    if not any(mark in xml for mark in _ERROR_OR_FORMULA_MARKS):
        return False
    return computes_on_load or bool(_ERROR_OR_BARE_FORMULA.search(xml))


def _may_have_early_dates(xml: bytes, date_styles: Collection[str]) -> bool:
    """Tell whether some of a sheet's XML may hold an early date with one of these styles."""
    if not date_styles:
        return False
    return bool(re.search(_EARLY_DATE % "|".join(sorted(date_styles)).encode(), xml))


def _add_totals_row(table: ElementTree.Element, details: SheetDetails) -> None:
    """Add a table's last row to its sheet's details, if it is marked as totals."""
    # The attribute totalsRowShown only says that the table has had such a row at some time.
    if not int(table.get("totalsRowCount") or 0):
        return
    corners = table.attrib["ref"].split(":")
    rows, columns = parse_area(corners[0], corners[-1])
    details.add_totals_row(rows[-1], columns)


def _read_overlapping_chunks(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """Yield a member's bytes in chunks, each of which starts with the end of the one before."""
    overlap = b""
    with archive.open(member) as stream:
        while chunk := stream.read(4 * CHUNK_SIZE):
            yield overlap + chunk
            overlap = chunk[-_CHUNK_OVERLAP:]


def _parse_cells(stream: IO[bytes]) -> Iterator[tuple[int, int, ElementTree.Element]]:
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
                column = parse_column(cell.attrib["r"].rstrip("0123456789"))
            else:
                column += 1
            yield row - 1, column - 1, cell
        element.clear()


def _find_value(cell: ElementTree.Element) -> str | None:
    """Return the text of a cell's <v>, or None if it has none. This is quicker than `findtext`."""
    for child in cell:
        if _drop_namespace(child.tag) == "v":
            return child.text or ""
    return None


def _drop_namespace(xml_name: str) -> str:
    """Return an XML name without its namespace: "row" for "{http://...}row"."""
    return xml_name.rpartition("}")[2]
