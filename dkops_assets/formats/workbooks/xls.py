"""Finds the details of an xls sheet: its error cells, early dates and totals rows.

`sheets` calls it. xlrd reads the cells. It skips tables, so those are read here from the workbook's
records, each of which is a type, a length and that many bytes. [MS-XLS] describes them.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from typing import IO, Any

import xlrd

from dkops_assets.formats.workbooks.details import CellError, SheetDetails
from dkops_assets.formats.workbooks.serial_dates import DateSystem, Writer, is_date_format

# These programs leave their own mark where Excel saves the user's name.
_WRITER_BY_MARK = {
    b"\x04\x00\x00Calc": Writer.LIBREOFFICE,
    b"None": Writer.COUNTS_FROM_31_DECEMBER,  # xlwt
}

_BEGIN_RECORD = 0x0809
_END_RECORD = 0x000A
_USER_RECORD = 0x005C  # WriteAccess
_SHEET_RECORD = 0x0085  # BoundSheet8
_TABLE_RECORDS = (0x0872, 0x0878)  # Feature11 and Feature12
# A table's record repeats its type after its length, which makes it quick to search for.
_TABLE_RECORD_START = re.compile(rb"(?s)\x72\x08..\x72\x08|\x78\x08..\x78\x08")
# Of a table's record: its first and last row, its first and last column, and its totals rows.
_TABLE_FIELDS = struct.Struct("<27x4H12xI")


def find_xls_details(content: IO[bytes], sheet_name: str) -> SheetDetails:
    """Return the details of one sheet.

    The size needs no check, since this format allows a sheet fewer cells than our limit.

    Raises:
        ValueError: The workbook is damaged.
    """
    details = SheetDetails()
    early_dates = []
    with _open_book(content, with_formats=False) as book:
        sheet = book.sheet_by_name(sheet_name)
        stream = book.mem[book.base : book.base + book.stream_len]
        dates = DateSystem(is_1904=bool(book.datemode), writer=_identify_writer(stream))
    _add_totals_rows(stream, sheet.number, details)
    for row in range(sheet.nrows):
        values = sheet.row_values(row)
        for column, cell_type in enumerate(sheet.row_types(row)):
            if cell_type == xlrd.XL_CELL_ERROR:
                text = xlrd.error_text_from_code.get(values[column])
                details.correct_cell(row, column, CellError.from_text(text))
            elif cell_type == xlrd.XL_CELL_DATE and dates.may_be_misread(values[column]):
                early_dates.append((row, column))
    if early_dates:
        _correct_dates(content, sheet_name, early_dates, dates, details)
    return details


def _identify_writer(stream: bytes) -> Writer:
    """Return the kind of program that saved the workbook with these records."""
    for record_type, body in _read_records(stream, 0):
        if record_type == _USER_RECORD:
            return _WRITER_BY_MARK.get(body.rstrip(), Writer.USUAL)
    return Writer.USUAL


def _correct_dates(
    content: IO[bytes],
    sheet_name: str,
    cells: list[tuple[int, int]],
    dates: DateSystem,
    details: SheetDetails,
) -> None:
    """Add to `details` the values of those cells, each a row and a column, that show a date.

    The sheet is read again for this, since xlrd is slower and stricter when it keeps formats.
    """
    with _open_book(content, with_formats=True) as book:
        sheet = book.sheet_by_name(sheet_name)
    for row, column in cells:
        format_id = book.xf_list[sheet.cell_xf_index(row, column)].format_key
        if is_date_format(format_id, book.format_map[format_id].format_str):
            details.correct_cell(row, column, dates.read_early_date(sheet.cell_value(row, column)))


@contextmanager
def _open_book(content: IO[bytes], with_formats: bool) -> Iterator[Any]:
    """Open a workbook with xlrd. Its errors become ValueError, which callers take for damage."""
    content.seek(0)
    try:
        with xlrd.open_workbook(
            file_contents=content.read(),
            on_demand=True,
            formatting_info=with_formats,
            logfile=StringIO(),
        ) as book:
            yield book
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, AssertionError) as error:
        raise ValueError(error) from error


def _add_totals_rows(stream: bytes, sheet_number: int, details: SheetDetails) -> None:
    """Add to `details` the totals row of each table on a sheet.

    Args:
        stream: All records of the workbook.
        sheet_number: The sheet's position among the worksheets, from 0. Charts do not count.
    """
    if not _TABLE_RECORD_START.search(stream):
        return
    sheet_offsets = []
    for record_type, body in _read_records(stream, 0):
        if record_type == _SHEET_RECORD:
            offset, sheet_type = struct.unpack_from("<IxB", body)
            if sheet_type == 0:  # a worksheet
                sheet_offsets.append(offset)
    for record_type, body in _read_records(stream, sheet_offsets[sheet_number]):
        if record_type not in _TABLE_RECORDS:
            continue
        _, last_row, first_column, last_column, has_totals = _TABLE_FIELDS.unpack_from(body)
        if has_totals:
            details.add_totals_row(last_row, range(first_column, last_column + 1))


def _read_records(stream: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each record of the section that begins at an offset.

    A section is the workbook's general part, or a sheet. A sheet's charts are sections inside it.
    """
    depth = 0
    while offset < len(stream):
        record_type, length = struct.unpack_from("<HH", stream, offset)
        body_start = offset + 4
        offset = body_start + length
        yield record_type, stream[body_start:offset]
        if record_type == _BEGIN_RECORD:
            depth += 1
        elif record_type == _END_RECORD:
            depth -= 1
        if not depth:
            return
