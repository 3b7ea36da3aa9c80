"""Types one field of a batch of records, and writes one as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.arrow_types import arrow_type
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats import records
from dkops_assets.formats.arrays import as_mask, keep_where, replace_rows
from dkops_assets.formats.records import Field
from dkops_assets.formats.values.bulk import read_in_bulk
from dkops_assets.formats.values.model import Misfit
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.texts import json_text, quote_json


@dataclass
class TypedColumn:
    """A field's values as their column's type. The dicts are by row."""

    values: pa.Array  # null for a misfit
    misfits: dict[int, Any] = field(default_factory=dict)  # as the file has them
    undeclared: dict[int, str] = field(default_factory=dict)  # fields of structs, as JSON


def read_column(given: Field, target: Type, reader: ValueReader) -> TypedColumn:
    """Type every value of a field: in bulk where a shortcut can, and the others one by one."""
    if given.is_json and target.contains(
        "VARIANT"
    ):  # Arrow's arrays do not tell JSON's null from an absent key
        column = _read_rows(given, np.arange(len(given)), target, reader)
        column.values = keep_where(column.values, pa.array(given.has_json()))
        return column
    in_bulk = None
    if given.array is not None and len(given) >= records.BULK_ROWS:
        in_bulk = read_in_bulk(given.array, target, reader, given.is_json)
    if in_bulk is None:
        return _read_rows(given, np.arange(len(given)), target, reader)
    if in_bulk.null_count == given.null_count:
        return TypedColumn(in_bulk)
    left = np.flatnonzero(as_mask(in_bulk.is_null()) & given.has_value())
    column = _read_rows(given, left, target, reader)
    column.values = replace_rows(in_bulk, left, column.values)
    return column


def _read_rows(given: Field, rows: np.ndarray, target: Type, reader: ValueReader) -> TypedColumn:
    """Type the values in these rows, each different one once. The result's array has only these rows."""
    values, choices = given.distinct(rows)
    typed: list[Any] = []
    misfits, undeclared = {}, {}
    for position, value in enumerate(values):
        try:
            result = reader.read(value, target, given.is_json)
        except Misfit:
            typed.append(None)
            misfits[position] = value
            continue
        typed.append(result.value)
        if result.undeclared:
            undeclared[position] = result.undeclared
    array = pa.array(typed, arrow_type(target)).take(choices)
    return TypedColumn(array, _by_row(misfits, rows, choices), _by_row(undeclared, rows, choices))


def _by_row(by_position: dict[int, Any], rows: np.ndarray, choices: np.ndarray) -> dict[int, Any]:
    """Turn what is known of distinct values into what is known of each row that has one of them."""
    if not by_position:
        return {}
    concerned = np.isin(choices, list(by_position))
    pairs = zip(rows[concerned].tolist(), choices[concerned].tolist(), strict=True)
    return {row: by_position[position] for row, position in pairs}


def write_json(given: Field, zone: tzinfo) -> pa.Array:
    """Return each value of a field as JSON text, and null for a null."""
    array = given.array
    if array is not None and len(given) >= records.BULK_ROWS:
        if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
            return array.cast(pa.string())
        if pa.types.is_string(array.type):
            quoted = pc.binary_join_element_wise('"', array, '"', "")
            needs_escapes = np.flatnonzero(
                as_mask(pc.match_substring_regex(array, r'["\\\x00-\x1f]'))
            )
            return replace_rows(quoted, needs_escapes, _write_rows(given, needs_escapes, zone))
    return _write_rows(given, np.arange(len(given)), zone)


def _write_rows(given: Field, rows: np.ndarray, zone: tzinfo) -> pa.Array:
    values, choices = given.distinct(rows)
    texts = [None if value is None else json_text(value, zone) for value in values]
    return pa.array(texts, pa.string()).take(choices)


def join_members(members: Sequence[tuple[str, pa.Array]], size: int) -> pa.Array:
    """Return for each row a JSON object of the members whose JSON text is not null, and null if it has none."""
    if not members:
        return pa.nulls(size, pa.string())
    parts = [
        pc.binary_join_element_wise(f",{quote_json(key)}:", texts, "").fill_null("")
        for key, texts in members
    ]
    joined = pc.binary_join_element_wise(*parts, "}", "")
    objects = pc.binary_replace_slice(joined, 0, 1, "{")  # in place of the first comma
    return keep_where(objects, pc.not_equal(joined, "}"))
