"""Finds what python-calamine does not tell of a sheet: its error cells, which it gives as empty, and its size.

The size must be known beforehand, as the library makes room for the whole rectangle around a sheet's cells.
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
from dkops_assets.formats.content.streams import CHUNK_SIZE, head_of, size_of
from dkops_assets.formats.limits import UnreadableFile

Faults = dict[int, dict[int, str]]
"""What each faulty cell shows, by row and column from 0."""

NOT_COMPUTED = "a formula with no saved result"
_FILLED = rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)%b"[^>]*+(?<!/)>'
_COLUMN, _LAST_ROW = re.compile(_FILLED % rb"\d+"), re.compile(rb"(?s).*" + _FILLED % rb"(\d+)")
_MAY_BE_FAULTY = re.compile(
    rb"""t=["']e["']|(?:</(?:\w+:)?f>|<(?:\w+:)?f\b[^>]*/>)(?!<(?:\w+:)?v>[^<])"""
)
_OFFICE, _TABLE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "table")
)
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"


class SheetFaults:
    """Raises UnreadableFile for a sheet that is too large."""

    def __init__(self, content: IO[bytes]) -> None:
        self._content = content
        self._archive = zipfile.ZipFile(content) if head_of(content, 2) == b"PK" else None
        self._of_ods: dict[str, Faults] | None = None
        if archive := self._archive:
            check_unpacked_size(
                sum(member.file_size for member in archive.infolist()), size_of(content)
            )
            if "xl/workbook.bin" in archive.NameToInfo:
                raise UnreadableFile("the workbook is binary (xlsb). Save it as xlsx")
            if "content.xml" in archive.NameToInfo:  # the library reads all of its sheets at once
                self._of_ods = _ods_faults(archive)

    def of(self, sheet: str) -> Faults:
        if self._of_ods is not None:
            return self._of_ods.get(sheet, {})
        return (
            _xlsx_faults(self._archive, sheet)
            if self._archive
            else _xls_faults(self._content, sheet)
        )


def _check_size(sheet: str, rows: int, columns: int) -> None:
    if rows * columns > limits.MAX_CELLS:
        raise UnreadableFile(
            f'the sheet "{sheet}" spans {rows:,} rows and {columns:,} columns or more; the limit is '
            f"{limits.MAX_CELLS:,} cells. Delete any stray cell far from the data, or save the sheet as CSV"
        )


def _column_number(letters: str) -> int:
    return sum(
        (ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters))
    )


def _xlsx_faults(archive: zipfile.ZipFile, sheet: str) -> Faults:
    """A pattern shows that most sheets have none, which spares them being parsed twice."""
    member, rest = _xlsx_member(archive, sheet), b""
    columns, may_have_faults = 0, False
    is_uncomputed = bool(
        re.search(
            rb"""fullCalcOnLoad=["'](1|true)""",
            archive.read(_xlsx_names(archive)["xl/workbook.xml"]),
        )
    )
    with archive.open(member) as stream:
        while chunk := stream.read(4 * CHUNK_SIZE):
            text, rest = rest + chunk, chunk[-1000:]
            if letters := set(_COLUMN.findall(text)):
                columns = max(columns, *(_column_number(found.decode()) for found in letters))
                _check_size(sheet, int(last[2]) if (last := _LAST_ROW.match(text)) else 0, columns)
            is_suspect = b'"e"' in text or b"'e'" in text or b"f>" in text or b"<f " in text
            may_have_faults = may_have_faults or (
                is_suspect and (is_uncomputed or bool(_MAY_BE_FAULTY.search(text)))
            )
    faults: Faults = {}
    if may_have_faults:
        with archive.open(member) as stream:
            for row, column, shown in _xlsx_faulty_cells(stream, is_uncomputed):
                faults.setdefault(row, {})[column] = shown
    return faults


def _xlsx_names(archive: zipfile.ZipFile) -> dict[str, str]:
    return {name.replace("\\", "/").lower(): name for name in archive.namelist()}


def _xlsx_member(archive: zipfile.ZipFile, sheet: str) -> str:
    members = _xlsx_names(archive)
    book, links = (
        ElementTree.fromstring(archive.read(members[name]))
        for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    )
    entry = {element.get("name"): element for element in book.iterfind(".//{*}sheet")}[sheet]
    id = {key.rpartition("}")[2]: value for key, value in entry.items()}["id"]
    target = {link.get("Id"): link.attrib["Target"] for link in links}[id]
    return members[posixpath.normpath(posixpath.join("/xl", target)).lstrip("/").lower()]


def _xlsx_faulty_cells(stream: IO[bytes], is_uncomputed: bool) -> Iterator[tuple[int, int, str]]:
    """Some writers ask Excel to compute the workbook when it opens, and save 0 as the result of every formula."""
    row, zeros = 0, []
    for _, element in ElementTree.iterparse(stream):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 1)), 0
        for cell in element:
            column = (
                _column_number(cell.attrib["r"].rstrip("0123456789"))
                if "r" in cell.attrib
                else column + 1
            )
            if cell.get("t") == "e":
                yield row - 1, column - 1, cell.findtext("{*}v") or "an error"
            elif len(cell) and cell[0].tag.rpartition("}")[2] == "f":
                value = cell.findtext("{*}v")
                if value is None or (not value and cell.get("t") != "str"):
                    yield row - 1, column - 1, NOT_COMPUTED
                elif is_uncomputed := is_uncomputed and value == "0":
                    zeros.append((row - 1, column - 1, NOT_COMPUTED))
        element.clear()
    yield from zeros if is_uncomputed else ()


def _ods_faults(archive: zipfile.ZipFile) -> dict[str, Faults]:
    found: dict[str, Faults] = {}
    sheet, row, columns = "", 0, 0
    with archive.open("content.xml") as stream:
        for event, element in ElementTree.iterparse(stream, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                sheet, row, columns = element.get(f"{_TABLE}name", ""), 0, 0
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                rows, column = (
                    range(row, row + int(element.get(f"{_TABLE}number-rows-repeated", 1))),
                    0,
                )
                for cell in element:
                    first, column = (
                        column,
                        column + int(cell.get(f"{_TABLE}number-columns-repeated", 1)),
                    )
                    if f"{_OFFICE}value-type" in cell.attrib or _CALC_TYPE in cell.attrib:
                        _check_size(sheet, rows.stop, columns := max(columns, column))
                    if cell.get(_CALC_TYPE) == "error":
                        shown = dict.fromkeys(
                            range(first, column), "".join(cell.itertext()) or "an error"
                        )
                        for number in rows:
                            found.setdefault(sheet, {}).setdefault(number, {}).update(shown)
                row = rows.stop
                element.clear()
    return found


def _xls_faults(content: IO[bytes], name: str) -> Faults:
    """The format itself allows a sheet fewer cells than our limit."""
    import xlrd

    content.seek(0)
    faults: Faults = {}
    try:
        with xlrd.open_workbook(
            file_contents=content.read(), on_demand=True, logfile=StringIO()
        ) as book:
            sheet = book.sheet_by_name(name)
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, AssertionError) as error:
        raise ValueError(error) from error
    for row in range(sheet.nrows):
        for column, kind in enumerate(sheet.row_types(row)):
            if kind == xlrd.XL_CELL_ERROR:
                faults.setdefault(row, {})[column] = xlrd.error_text_from_code.get(
                    sheet.cell_value(row, column), "an error"
                )
    return faults
