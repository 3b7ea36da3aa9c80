"""What python-calamine does not tell of a sheet, or tells wrongly.

The library gives an error such as #DIV/0! as an empty cell, a date before 1900 as a time of day,
and every number as a float. It knows nothing of a table's totals row. The modules `xlsx`, `xls` and
`ods` find these details in the file itself, and `sheets` and `reader` correct the rows by them.

Rows and columns count from 0, and from the sheet's cell A1.
"""

import re
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from dkops_assets.formats import limits
from dkops_assets.formats.limits import UnreadableFile

UNNAMED_ERROR = "an error"

_FIRST_INEXACT_NUMBER = 2**53  # From here on, several whole numbers share one float.
_MOST_DIGITS_OF_A_FLOAT = 17
# A number such as 12345678901234567, or 1.2345678901234567E+16.
_STORED_NUMBER = re.compile(r"[-+]?[0-9]+(?:\.[0-9]*)?(?P<exponent>[eE]\+?[0-9]{1,3})?")
_CELL_ADDRESS = re.compile(r"\$?([A-Z]{1,3})\$?([0-9]{1,7})")


@dataclass(frozen=True)
class CellError:
    """A cell that has no value which could be loaded.

    Attributes:
        text: What stands for the cell in its record, and in `null_values`.
        description: What a message calls the cell. It never quotes data.
        way_out: What the user can do about it.
    """

    text: str
    description: str
    way_out: str = "Mend the cell"

    @classmethod
    def from_text(cls, text: str | None) -> "CellError":
        """Return the error of a cell that shows a text such as #DIV/0!."""
        return cls(text or UNNAMED_ERROR, text or UNNAMED_ERROR)


@dataclass
class SheetDetails:
    """The corrections to one sheet. An ordinary sheet has none.

    Attributes:
        errors: The cells that have no value, by row and then by column.
        exact_values: The long numbers and early dates, by row and then by column.
        totals: The columns that a table's totals take up, by row. Tables may stand side by side.
    """

    errors: dict[int, dict[int, CellError]] = field(default_factory=dict)
    exact_values: dict[int, dict[int, Decimal | date]] = field(default_factory=dict)
    totals: dict[int, list[range]] = field(default_factory=dict)

    def correct_cell(self, row: int, column: int, value: CellError | Decimal | date | None) -> None:
        """Note what a cell really holds. None means that the library's value is right."""
        if isinstance(value, CellError):
            self.errors.setdefault(row, {})[column] = value
        elif value is not None:
            self.exact_values.setdefault(row, {})[column] = value

    def add_totals_row(self, row: int, columns: range) -> None:
        self.totals.setdefault(row, []).append(columns)

    def is_in_totals(self, row: int, column: int) -> bool:
        return any(column in columns for columns in self.totals.get(row, ()))


def read_long_number(text: str) -> Decimal | None:
    """Return the number that a cell's XML spells, or None if a float keeps all that it says.

    Excel keeps 15 digits of what is typed, but saves the nearest float with 17, as in
    1.2345678901234501E+18. The last two are noise, so that gives None too.
    """
    match = _STORED_NUMBER.fullmatch(text.strip())
    if not match:
        return None
    nearest_float = float(text)
    if abs(nearest_float) < _FIRST_INEXACT_NUMBER:
        return None
    number = Decimal(text)
    is_printed_float = (
        match["exponent"] and len(number.as_tuple().digits) <= _MOST_DIGITS_OF_A_FLOAT
    )
    if is_printed_float and float(f"{nearest_float:.15g}") == nearest_float:
        return None
    # Some writers end every number with ".0".
    if number == number.to_integral_value():
        return number.to_integral_value()
    return number


def parse_column(letters: str) -> int:
    """Return the number of the column with these letters: 1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number


def parse_area(first_cell: str, last_cell: str) -> tuple[range, range]:
    """Return the rows and the columns between two corners, such as "B2" and "$D$9".

    Raises:
        ValueError: A corner is no cell's address.
    """
    first = _CELL_ADDRESS.fullmatch(first_cell.upper())
    last = _CELL_ADDRESS.fullmatch(last_cell.upper())
    if not first or not last:
        raise ValueError("a table's range is not valid")
    rows = range(int(first[2]) - 1, int(last[2]))
    columns = range(parse_column(first[1]) - 1, parse_column(last[1]))
    return rows, columns


def check_sheet_size(sheet: str, rows: int, columns: int) -> None:
    """Raise UnreadableFile if the rectangle around a sheet's cells is over the limit.

    The library makes room for that whole rectangle, so this must be known before it loads a sheet.
    """
    if rows * columns > limits.MAX_CELLS:
        raise UnreadableFile(
            f'the sheet "{sheet}" spans {rows:,} rows and {columns:,} columns or more; '
            f"the limit is {limits.MAX_CELLS:,} cells. "
            "Delete any stray cell far from the data, or save the sheet as CSV"
        )
