"""Adds up a file's numbers exactly, for comparing them with a totals row or a trailer.

The sums are taken from the values as the file has them, not from the typed columns. So they do not
depend on a column's declared type, and include a number that is too large or too precise for it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.types.spark_types import parse_type
from dkops_assets.formats.records import Field
from dkops_assets.formats.values.columns import read_column
from dkops_assets.formats.values.model import PADDING, Convention, JsonNumber, Misfit
from dkops_assets.formats.values.reader import ValueReader

# Python's default context rounds to 28 digits. This one holds the whole range of a DOUBLE.
EXACT = Context(prec=1000)

# Nearly every number fits this type, in which Arrow reads it. Python reads the others.
_BULK_TYPE = parse_type("DECIMAL(38,18)")
_SUM_TYPE = pa.decimal256(76, 18)  # in which no batch's sum can overflow
_MOST_DIGITS = 38
_CURRENCY_SIGN = re.compile(r"\s?[$€£¥]\s?")
_DIGITS_AFTER_MARK = re.compile(r"[.,]([0-9]+)[^.,]*$")
_DIGIT = re.compile("[0-9]")


@dataclass
class ColumnSum:
    """The sum of one column's numbers, over the batches that were added so far.

    Attributes:
        total: The exact sum.
        magnitude: The sum of the numbers without their signs.
        unread: How many values are neither null nor a number, and so were left out.
    """

    total: Decimal = Decimal(0)
    magnitude: Decimal = Decimal(0)
    unread: int = 0

    def add(self, field: Field, reader: ValueReader) -> None:
        """Add a batch's values, reading texts by the reader's decimal mark."""
        typed = read_column(field, _BULK_TYPE, reader)
        numbers = typed.values.cast(_SUM_TYPE)
        self._add_part(pc.sum(numbers).as_py() or 0, pc.sum(pc.abs(numbers)).as_py() or 0)
        for value in typed.misfits.values():
            self._add_value(value, reader)

    def add_rows(self, field: Field, is_added: np.ndarray, reader: ValueReader) -> None:
        """Add the values of only the marked rows of a batch, one by one."""
        values, indexes = field.distinct(np.flatnonzero(is_added & field.has_value()))
        for index in indexes:
            if reader.text_of(values[index]) not in reader.null_values:
                self._add_value(values[index], reader)

    def _add_value(self, value: Any, reader: ValueReader) -> None:
        number = read_exact_number(value, reader)
        if number is None:
            self.unread += 1
        else:
            self._add_part(number, number.copy_abs())

    def _add_part(self, total: Decimal | int, magnitude: Decimal | int) -> None:
        self.total = EXACT.add(self.total, total)
        self.magnitude = EXACT.add(self.magnitude, magnitude)


def build_number_reader(source: Source, mark: str) -> ValueReader:
    """Return a reader for a source's numbers, given what is known of their decimal mark."""
    return ValueReader(source, "UTC", Convention(mark=mark))


def read_exact_number(value: Any, reader: ValueReader) -> Decimal | None:
    """Return a file's value as a number, or None if it is none. A currency sign is ignored."""
    if isinstance(value, str):
        value = _CURRENCY_SIGN.sub("", value).strip(PADDING)
    elif not isinstance(value, int | JsonNumber):
        return None
    text = reader.text_of(value)
    if not _DIGIT.search(text):
        return None
    fraction = _DIGITS_AFTER_MARK.search(text)
    scale = min(len(fraction[1]), _MOST_DIGITS) if fraction else 0
    # Only a number with an exponent, or with over 38 digits, needs the DOUBLE.
    for type_name in (f"DECIMAL({_MOST_DIGITS},{scale})", "DOUBLE"):
        with suppress(Misfit):
            number = reader.read(value, parse_type(type_name), is_json=False).value
            return Decimal(str(number))
    return None
