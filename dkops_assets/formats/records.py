"""Records as a format gives them: batches of named fields, not yet matched to a contract or typed.

A field is what a file has under one name, and a column is what a contract declares. Every reader
yields `Records`, and `staging` takes them from there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from dkops_assets.contracts.types.spark_types import STRING, Type
from dkops_assets.formats.arrays import as_mask
from dkops_assets.formats.csv.padding import Padding
from dkops_assets.formats.values.model import Map, Moment, Struct

BULK_ROWS = 100  # For fewer rows, calling Arrow costs more than it saves.


class Field:
    """The values that a batch's records have under one name.

    This class serves for text cells and for typed columns. Its subclasses serve for JSON, and set
    `is_json`.

    Args:
        array: The values. Null stands for an empty cell.
        kind: The type that the file gives them.
    """

    is_json = False

    def __init__(self, array: pa.Array, kind: Type = STRING) -> None:
        self.array: Any = array
        self.kind = kind

    def __len__(self) -> int:
        return len(self.array)

    @property
    def null_count(self) -> int:
        return int(self.array.null_count)

    def take(self, rows: np.ndarray) -> "Field":
        """Return a field with only these rows' values.

        It is for showing records that have no text of their own, so a JSON record never needs it.
        """
        return Field(self.array.take(rows), self.kind)

    def without_last(self) -> "Field":
        """Return a field with all but the last record's value."""
        return Field(self.array[:-1], self.kind)

    def get_value(self, row: int) -> Any:
        """Return one record's value as a Python object, or None if it is null."""
        if not self.is_json and pa.types.is_string(self.array.type):
            return self.array[row].as_py()
        values, indexes = self.distinct(np.array([row]))
        return values[indexes[0]]

    def has_value(self) -> np.ndarray:
        """Tell for each record whether its value is not null."""
        return as_mask(self.array.is_valid())

    def is_present(self) -> np.ndarray:
        """Tell for each record whether it has this field at all, with a value or with null."""
        return np.ones(len(self), bool)

    def has_json(self) -> np.ndarray:
        """Tell for each record of a JSON field whether it has any JSON there, even just `null`.

        A VARIANT column stores JSON's `null` as a value, and gets SQL's NULL only where this is
        false.
        """
        return self.is_present()

    def distinct(self, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
        """Return the Python values of these rows, and for each row the index of its value.

        A value that many rows share is listed once, where that is cheap to find out. The caller
        then types it only once.
        """
        array = self.array
        if len(rows) != len(self):
            array = array.take(rows)
        if len(rows) < BULK_ROWS or pa.types.is_nested(array.type) or pa.types.is_null(array.type):
            return to_python_values(array), np.arange(len(rows))
        encoded = array.dictionary_encode(null_encoding="encode")
        return to_python_values(encoded.dictionary), encoded.indices.to_numpy()

    def texts(self) -> pa.Array | None:
        """Return the values if they are text, which may show a decimal mark or a date order."""
        if pa.types.is_string(self.array.type):
            return self.array
        return None


@dataclass(frozen=True)
class ShortRow:
    """A row that ends before its last column. It may be invalid as a record, yet hold totals.

    Attributes:
        cells: The cells that the row has.
        warning: The reader's warning about short rows, if it is about this row alone.
    """

    cells: list[str]
    warning: str | None = None


@dataclass
class Records:
    """A batch of one file's records. A row is a record's position in the batch.

    Attributes:
        numbers: Each record's position in its file, from 0.
        fields: The values, by the file's names for them.
        errors: Why a record cannot be read, by row. Such a record has no values.
        read_texts: A function that returns the text of the records in some rows, for quarantine.
            Where it is missing or gives null, quarantine shows the record's fields as JSON.
        lines: The line on which each record starts, if a person would look for it by its line.
        likely_dot: False for a kind of file that usually has decimal commas.
        padding: Which spaces beside a CSV file's separators were left out of the cells.
        carried: Further columns, which are staged as they are.
        short_last_row: The batch's last row, if it is short.
    """

    numbers: np.ndarray
    fields: dict[str, Field]
    errors: dict[int, str] = field(default_factory=dict)
    read_texts: Callable[[np.ndarray], pa.Array] | None = None
    lines: np.ndarray | None = None
    likely_dot: bool = True
    padding: Padding = Padding.NONE
    carried: dict[str, pa.Array] = field(default_factory=dict)
    short_last_row: ShortRow | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def without_last(self) -> "Records":
        """Return a batch with all but the last record."""
        last_row = len(self) - 1
        return replace(
            self,
            numbers=self.numbers[:-1],
            fields={name: values.without_last() for name, values in self.fields.items()},
            errors={row: error for row, error in self.errors.items() if row != last_row},
            lines=None if self.lines is None else self.lines[:-1],
            carried={name: column[:-1] for name, column in self.carried.items()},
            short_last_row=None,
        )


def build_unreadable_records(first_number: int, texts: list[str], error: str) -> Records:
    """Return a batch of records that have no values, and are all invalid for the same reason.

    Args:
        first_number: The position of the first record in its file.
        texts: The text of each record.
        error: The reason.
    """
    return Records(
        numbers=np.arange(first_number, first_number + len(texts)),
        fields={},
        errors=dict.fromkeys(range(len(texts)), error),
        read_texts=pa.array(texts, pa.string()).take,
    )


def to_python_values(array: pa.Array) -> list[Any]:
    """Return an Arrow array's values as the Python objects that the rules for typing take.

    Dates and times give `Moment`, since Python's own classes cannot hold every year. Structs and
    maps give `Struct` and `Map`.
    """
    data_type = array.type
    if pa.types.is_date32(data_type):
        return _convert_moments("DATE", array.cast(pa.int32()))
    if pa.types.is_timestamp(data_type):
        kind = "TIMESTAMP" if data_type.tz else "TIMESTAMP_NTZ"
        return _convert_moments(kind, array.cast(pa.int64()))
    if pa.types.is_float32(data_type):
        # By way of its text, 0.1 stays 0.1, and does not become 0.10000000149.
        array = array.cast(pa.string()).cast(pa.float64())
    # The type is no struct, list or map.
    if not data_type.num_fields:
        return list(array.to_pylist())

    if pa.types.is_struct(data_type):
        values = _convert_structs(array)
    else:
        values = _convert_lists_or_maps(array)
    for row in np.flatnonzero(~as_mask(array.is_valid())).tolist():
        values[row] = None
    return values


def _convert_moments(kind: str, numbers: pa.Array) -> list[Moment | None]:
    """Return days or microseconds since 1970 as moments of one kind, such as "DATE"."""
    return [None if number is None else Moment(kind, number) for number in numbers.to_pylist()]


def _convert_structs(array: pa.Array) -> list[Any]:
    """Return a `Struct` for each row of a struct array, also for a row that is null."""
    columns = [to_python_values(child) for child in array.flatten()]
    return [Struct(zip(array.type.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _convert_lists_or_maps(array: pa.Array) -> list[Any]:
    """Return a list or a `Map` for each row of such an array, also for a row that is null."""
    offsets = array.offsets.to_numpy()
    items = to_python_values(array.values.slice(offsets[0], offsets[-1] - offsets[0]))
    bounds = (offsets - offsets[0]).tolist()
    lists = [items[start:end] for start, end in pairwise(bounds)]
    if not pa.types.is_map(array.type):
        return lists
    maps = []
    for entries in lists:  # Each entry is a struct of a key and a value.
        maps.append(Map(tuple(entry.values()) for entry in entries))
    return maps
