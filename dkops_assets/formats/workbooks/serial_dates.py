"""Reads the early dates of xlsx and xls files, which python-calamine gets wrong.

Such a file stores a date as a serial: a count of days, whose fraction is the time. Only the cell's
number format says that it is a date. In the 1904 system, serial 0 is 1 January 1904. In the usual
1900 system, programs agree only from serial 61 on, which is 1 March 1900:

| Serial   | Excel shows                | LibreOffice shows                |
|----------|----------------------------|----------------------------------|
| below 0  | nothing                    | the days before 30 December 1899 |
| 0        | "0 January 1900"           | 30 December 1899                 |
| 1 to 59  | 1 January to 28 February   | one day earlier                  |
| 60       | a false "29 February 1900" | 28 February 1900                 |

A serial from 0 to below 1 has no day in that system. It stays the time of day that the library
gives, whatever its format.
"""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import Enum, auto

from dkops_assets.formats.workbooks.details import CellError

_FIRST_AGREED_SERIAL = 61
_FALSE_LEAP_DAY = 60
_DAY_ZERO_OF_LIBREOFFICE = datetime(1899, 12, 30)
_DAY_ZERO_OF_EXCEL = datetime(1899, 12, 31)
_DAY_ZERO_OF_1904 = datetime(1904, 1, 1)
_MILLISECONDS_A_DAY = 86_400_000

_BUILT_IN_DATE_FORMATS = (14, 15, 16, 17, 22)
# What a number format prints as it is: "text", \x, padding such as _x or *x, and [Red] or [$-409].
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|am/pm')
# Elapsed time, such as [h] in [h]:mm.
_ELAPSED_TIME = re.compile(r"\[(?:h+|m+|s+)\]")


class Writer(Enum):
    """The kind of program that saved a workbook, as far as it matters to early dates."""

    USUAL = auto()
    # A serial from 1 to 60 may have been typed in LibreOffice, or kept from an Excel file.
    LIBREOFFICE = auto()
    # XlsxWriter and xlwt count back from 31 December 1899, where others count from the 30th.
    COUNTS_FROM_31_DECEMBER = auto()


def is_date_format(format_id: int, format_code: str | None) -> bool:
    """Tell whether a number format shows a date, and not a number, a time of day or a duration.

    Args:
        format_id: The format's number in the workbook.
        format_code: Its pattern, such as "dd/mm/yyyy". None for a format that is built in.
    """
    if format_code is None:
        return format_id in _BUILT_IN_DATE_FORMATS
    code = format_code.lower()
    if _ELAPSED_TIME.search(code):
        return False
    first_section = _LITERALS.sub("", code).partition(";")[0]
    shows_time = "h" in first_section or "s" in first_section
    # Beside hours or seconds, "m" and "mm" are minutes.
    shows_month = "mmm" in first_section or ("m" in first_section and not shows_time)
    return shows_month or "d" in first_section or "y" in first_section


@dataclass(frozen=True)
class DateSystem:
    """How one workbook counts days."""

    is_1904: bool
    writer: Writer

    def may_be_misread(self, serial: float) -> bool:
        """Tell whether the library may give the wrong value for a date with this serial."""
        if self.is_1904:
            return serial < 1
        first_misread = 1 if self.writer is Writer.LIBREOFFICE else _FALSE_LEAP_DAY
        return serial < 0 or first_misread <= serial < _FIRST_AGREED_SERIAL

    def read_early_date(self, serial: float) -> date | CellError | None:
        """Return a date cell's value, or an error if the value cannot be known.

        The result is None if the library's value is right.
        """
        if not self.may_be_misread(serial):
            return None
        if self.is_1904:
            return _add_days(_DAY_ZERO_OF_1904, serial)
        if serial < 0 and self.writer is Writer.COUNTS_FROM_31_DECEMBER:
            return _add_days(_DAY_ZERO_OF_EXCEL, serial)
        if serial < 0:
            return _add_days(_DAY_ZERO_OF_LIBREOFFICE, serial)
        if self.writer is Writer.LIBREOFFICE:
            return _read_date_of_libreoffice(serial)
        return _build_false_date("1900-02-29")


def _read_date_of_libreoffice(serial: float) -> date | CellError:
    """Return the date of a serial from 1 to 60 that was typed in LibreOffice, or kept from Excel.

    The common placeholder 1 January 1900 is serial 1 from Excel, and serial 2 from LibreOffice.
    Serial 60 is a real day only in LibreOffice. Nothing tells which day the others are.
    """
    day = int(serial)
    if day == 1:
        return _add_days(_DAY_ZERO_OF_EXCEL, serial)
    if day in (2, _FALSE_LEAP_DAY):
        return _add_days(_DAY_ZERO_OF_LIBREOFFICE, serial)
    return CellError(
        f"serial {serial:.15g}", "an early date that could be either of two days", "Save it as text"
    )


def _add_days(day_zero: datetime, serial: float) -> date | CellError:
    """Return the moment that a serial stands for, or an error if that is before the year 1.

    As in the library, it is rounded to milliseconds, and midnight gives a plain date.
    """
    try:
        moment = day_zero + timedelta(milliseconds=round(serial * _MILLISECONDS_A_DAY))
    except OverflowError:
        return _build_false_date(f"serial {serial:.15g}")
    return moment.date() if moment.time() == time.min else moment


def _build_false_date(text: str) -> CellError:
    return CellError(text, "a date that does not exist")
