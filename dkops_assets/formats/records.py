"""Records as a format gives them: a batch of named fields, not yet matched to the contract or typed by it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from dkops_assets.contracts.types.spark_types import STRING, Type
from dkops_assets.formats.arrays import as_mask
from dkops_assets.formats.values.model import Map, Moment, Struct

BULK_ROWS = 100  # for fewer rows, calling Arrow costs more than it saves


class Field:
    """The values that a batch's records have under one name. This class is for cells, and for typed columns.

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
        """Return the field of some of the records. Only for records that have no text of their own."""
        return Field(self.array.take(rows), self.kind)

    def has_value(self) -> np.ndarray:
        """Tell for each record whether its value is not null."""
        return as_mask(self.array.is_valid())

    def is_present(self) -> np.ndarray:
        """Tell for each record whether it has this field at all, with a value or with null."""
        return np.ones(len(self), bool)

    def has_json(self) -> np.ndarray:
        """Tell for each record of a JSON field whether it has any JSON there, be that only `null`."""
        return self.is_present()

    def distinct(self, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
        """Return the values of these rows, as `values.model` describes them, and for each row which one it has.

        A value that many rows share is given once, where that is cheap to find.
        """
        chosen = self.array if len(rows) == len(self) else self.array.take(rows)
        if (
            len(rows) < BULK_ROWS
            or pa.types.is_nested(chosen.type)
            or pa.types.is_null(chosen.type)
        ):
            return python_values(chosen), np.arange(len(rows))
        encoded = chosen.dictionary_encode(null_encoding="encode")
        return python_values(encoded.dictionary), encoded.indices.to_numpy()

    def texts(self) -> pa.Array | None:
        """Return the values that are text, which may show a decimal mark or a date order. None if there are none."""
        return self.array if pa.types.is_string(self.array.type) else None


@dataclass
class Records:
    """Some of a file's records."""

    numbers: np.ndarray  # each record's position in its file, from 0
    fields: dict[str, Field]
    errors: dict[int, str] = field(default_factory=dict)  # by row: why a record has no values
    # Returns the text of the records in some rows, or null for one that quarantine shows as the JSON of its fields.
    read_texts: Callable[[np.ndarray], pa.Array] | None = None
    lines: np.ndarray | None = (
        None  # on which each record starts, where a person finds a record by its line
    )
    likely_dot: bool = True  # false for the kind of file that has decimal commas
    carried: dict[str, pa.Array] = field(
        default_factory=dict
    )  # columns that are staged as they are

    def __len__(self) -> int:
        return len(self.numbers)


def unreadable_records(first: int, texts: list[str], error: str) -> Records:
    """Return records that have only their text, and all the same error. `first` is the first one's number."""
    array = pa.array(texts, pa.string())
    return Records(
        np.arange(first, first + len(texts)),
        {},
        dict.fromkeys(range(len(texts)), error),
        array.take,
    )


def python_values(array: pa.Array) -> list[Any]:
    """Return an array's values as `values.model` describes them."""
    kind = array.type
    if pa.types.is_date32(kind):
        return _moments("DATE", array.cast(pa.int32()))
    if pa.types.is_timestamp(kind):
        return _moments("TIMESTAMP" if kind.tz else "TIMESTAMP_NTZ", array.cast(pa.int64()))
    if pa.types.is_float32(
        kind
    ):  # through its text, 0.1 stays 0.1, and does not become 0.10000000149
        array = array.cast(pa.string()).cast(pa.float64())
    if not kind.num_fields:
        return list(array.to_pylist())
    values = _structs(array) if pa.types.is_struct(kind) else _collections(array)
    return [
        value if is_valid else None
        for value, is_valid in zip(values, as_mask(array.is_valid()), strict=True)
    ]


def _moments(kind: str, numbers: pa.Array) -> list[Moment | None]:
    return [None if number is None else Moment(kind, number) for number in numbers.to_pylist()]


def _structs(array: pa.Array) -> list[Any]:
    columns = [python_values(child) for child in array.flatten()]
    return [Struct(zip(array.type.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _collections(array: pa.Array) -> list[Any]:
    """Return the lists, or the maps, of an array."""
    offsets = array.offsets.to_numpy()
    items = python_values(array.values.slice(offsets[0], offsets[-1] - offsets[0]))
    bounds = (offsets - offsets[0]).tolist()
    lists = [items[start:end] for start, end in pairwise(bounds)]
    if not pa.types.is_map(array.type):
        return lists
    return [Map(tuple(entry.values()) for entry in entries) for entries in lists]
