"""Converts one field of a batch of records to its column's type, or writes it as JSON.

A `Field` holds one column's values as the file has them. `formats.columns.conversion` calls this
for each field of each batch. A *misfit* is a value that cannot be read as its column's type.
"""

import dataclasses
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats import records
from dkops_assets.formats.arrays import as_mask, keep_where, replace_rows
from dkops_assets.formats.records import Field
from dkops_assets.formats.values.bulk import read_in_bulk
from dkops_assets.formats.values.model import ClockChange, Misfit
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.texts import quote_json, to_json_text

_NEEDS_JSON_ESCAPE = r'["\\\x00-\x1f]'


@dataclasses.dataclass
class TypedColumn:
    """A field's values, converted to their column's type.

    Attributes:
        values: The converted values, with null for each misfit.
        misfits: By row, each value that did not fit, as the file has it.
        undeclared: By row, the fields of structs that the type does not declare, as JSON.
        clock_changes: The rows of the misfits that have a local time which the clocks repeat or
            skip.
    """

    values: pa.Array
    misfits: dict[int, Any] = dataclasses.field(default_factory=dict)
    undeclared: dict[int, str] = dataclasses.field(default_factory=dict)
    clock_changes: set[int] = dataclasses.field(default_factory=set)


def read_column(field: Field, target: Type, reader: ValueReader) -> TypedColumn:
    """Convert every value of a field: in bulk with Arrow where possible, the rest one by one.

    Args:
        target: The column's type.
        reader: The rules for this column's single values.
    """
    if field.is_json and target.contains("VARIANT"):
        # A VARIANT tells JSON's null from an absent key, which an Arrow array cannot.
        column = _read_rows(field, np.arange(len(field)), target, reader)
        column.values = keep_where(column.values, pa.array(field.has_json()))
        return column

    bulk_values = None
    if field.array is not None and len(field) >= records.BULK_ROWS:
        bulk_values = read_in_bulk(field.array, target, reader, field.is_json)
    if bulk_values is None:
        return _read_rows(field, np.arange(len(field)), target, reader)
    # The bulk conversion gives null for a value that it leaves to `reader`. Here it left none.
    if bulk_values.null_count == field.null_count:
        return TypedColumn(bulk_values)

    unread_rows = np.flatnonzero(as_mask(bulk_values.is_null()) & field.has_value())
    column = _read_rows(field, unread_rows, target, reader)
    column.values = replace_rows(bulk_values, unread_rows, column.values)
    return column


def _read_rows(field: Field, rows: np.ndarray, target: Type, reader: ValueReader) -> TypedColumn:
    """Convert the values in some rows one by one, reading a repeated value only once.

    The result's array has only these rows. Its dicts use the field's own row numbers.
    """
    distinct_values, value_indexes = field.distinct(rows)
    converted: list[Any] = []
    misfits = {}
    undeclared = {}
    clock_changes = {}
    for index, value in enumerate(distinct_values):
        try:
            result = reader.read(value, target, field.is_json)
        except Misfit as misfit:
            converted.append(None)
            misfits[index] = value
            if isinstance(misfit, ClockChange):
                clock_changes[index] = value
            continue
        converted.append(result.value)
        if result.undeclared:
            undeclared[index] = result.undeclared
    return TypedColumn(
        values=pa.array(converted, convert_to_arrow_type(target)).take(value_indexes),
        misfits=_expand_to_rows(misfits, rows, value_indexes),
        undeclared=_expand_to_rows(undeclared, rows, value_indexes),
        clock_changes=set(_expand_to_rows(clock_changes, rows, value_indexes)),
    )


def _expand_to_rows(
    by_value_index: dict[int, Any], rows: np.ndarray, value_indexes: np.ndarray
) -> dict[int, Any]:
    """Turn a dict about distinct values into a dict about each row that has one of those values.

    Args:
        value_indexes: For each of `rows`, the index of its value among the distinct values.
    """
    if not by_value_index:
        return {}
    has_entry = np.isin(value_indexes, list(by_value_index))
    pairs = zip(rows[has_entry].tolist(), value_indexes[has_entry].tolist(), strict=True)
    return {row: by_value_index[index] for row, index in pairs}


def write_json(field: Field, zone: tzinfo) -> pa.Array:
    """Return each value of a field as JSON text, and null for a null.

    Args:
        zone: The time zone in which a TIMESTAMP is shown.
    """
    array = field.array
    if array is not None and len(field) >= records.BULK_ROWS:
        if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
            return array.cast(pa.string())
        if pa.types.is_string(array.type):
            quoted = pc.binary_join_element_wise('"', array, '"', "")
            needs_escapes = as_mask(pc.match_substring_regex(array, _NEEDS_JSON_ESCAPE))
            rows = np.flatnonzero(needs_escapes)
            return replace_rows(quoted, rows, _write_rows_as_json(field, rows, zone))
    return _write_rows_as_json(field, np.arange(len(field)), zone)


def _write_rows_as_json(field: Field, rows: np.ndarray, zone: tzinfo) -> pa.Array:
    """Return the JSON text of the values in some rows, writing a repeated value only once."""
    distinct_values, value_indexes = field.distinct(rows)
    texts = [None if value is None else to_json_text(value, zone) for value in distinct_values]
    return pa.array(texts, pa.string()).take(value_indexes)


def join_json_members(members: Sequence[tuple[str, pa.Array]], size: int) -> pa.Array:
    """Join columns of JSON text into one JSON object for each row.

    Args:
        members: Each key, with its value's JSON text in every row. A null leaves the key out.
        size: The number of rows.

    Returns:
        The objects' texts, with null for a row that has no member.
    """
    if not members:
        return pa.nulls(size, pa.string())
    parts = [
        pc.binary_join_element_wise(f",{quote_json(key)}:", texts, "").fill_null("")
        for key, texts in members
    ]
    joined = pc.binary_join_element_wise(*parts, "}", "")  # such as ,"a":1,"b":2}
    objects = pc.binary_replace_slice(joined, 0, 1, "{")  # in place of the first comma
    return keep_where(objects, pc.not_equal(joined, "}"))
