"""Works out a type from values: for a column that `merge_schema` adds, and for a bare ARRAY, MAP or STRUCT."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from dkops_assets.contracts.types.spark_types import (
    BOOLEAN,
    LONG,
    STRING,
    TIMESTAMP,
    VARIANT,
    VOID,
    Type,
    array_of,
)
from dkops_assets.formats.arrays import matches_whole
from dkops_assets.formats.binary.unions import is_union
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.records import Field
from dkops_assets.formats.values.model import JsonNumber

_DOUBLE = Type("DOUBLE")
_BEYOND_LONG = Type("DECIMAL", (38, 0))
_BEYOND_DOUBLE = Type(
    "LONG", (18,)
)  # whole numbers in text, some with more digits than a DOUBLE keeps
_MIXED = VARIANT  # values with no one shape
_TEXT_FORMS = (
    (LONG, r"-?(?:0|[1-9][0-9]{0,14})"),
    (_BEYOND_DOUBLE, r"-?(?:0|[1-9][0-9]{0,17})"),
    (_DOUBLE, r"-?(?:0|[1-9][0-9]{0,14})(?:[.][0-9]+)?"),
)
# What holds the values of two shapes, where it is neither of them alone.
_COMMON_SHAPES = {
    frozenset({LONG, _DOUBLE}): _DOUBLE,
    frozenset({LONG, _BEYOND_LONG}): _BEYOND_LONG,
    frozenset({LONG, _BEYOND_DOUBLE}): _BEYOND_DOUBLE,
    frozenset({_BEYOND_LONG, _DOUBLE}): _DOUBLE,
}


def find_shape(given: Field, infers_numbers: bool, holds_json: bool) -> Type:
    """Return the shape of a field's values. Join those of several batches, and then call `storable_type`.

    Args:
        given: The field.
        infers_numbers: Whether cells that are all numbers give a number, and not STRING.
        holds_json: Whether its cells are to be read as JSON.
    """
    if given.is_json or (holds_json and given.kind == STRING):
        values, _ = given.distinct(np.flatnonzero(given.has_value()))
        return join_shapes(map(_shape_of_json, values if given.is_json else _parse_cells(values)))
    if given.kind != STRING or not infers_numbers:
        return given.kind
    if given.null_count == len(given):
        return VOID
    for shape, form in _TEXT_FORMS:
        if not matches_whole(given.array, form).false_count:
            return shape
    return STRING


def join_shapes(shapes: Iterable[Type]) -> Type:
    """Return the shape that holds the values of all these."""
    different = [shape for shape in dict.fromkeys(shapes) if shape != VOID]
    if len(different) < 2:
        return different[0] if different else VOID
    kinds = {shape.kind for shape in different}
    if kinds == {"ARRAY"}:
        return array_of(join_shapes(shape.element for shape in different))
    if kinds == {"STRUCT"}:
        return _join_structs(different)
    return reduce(_join_scalars, different)


def storable_type(shape: Type) -> Type:
    """Return the column type for a shape. It is VOID if the values show nothing yet.

    What has no one shape is kept as text. A time without a zone would raise the table's protocol, which no contract has
    asked for, so it becomes a TIMESTAMP.
    """
    plain = {_MIXED: STRING, _BEYOND_DOUBLE: LONG, Type("TIMESTAMP_NTZ"): TIMESTAMP}
    if is_union(shape):
        return STRING
    if not shape.is_nested:
        return plain.get(shape, shape)
    if not shape.fields or (shape.kind == "ARRAY" and shape.element == VOID):
        return VOID
    by_lower_name = {name.lower(): (name, storable_type(inner)) for name, inner in shape.fields}
    fields = tuple(
        (name, STRING if inner == VOID else inner) for name, inner in by_lower_name.values()
    )
    return Type(shape.kind, fields=fields)


def _parse_cells(cells: list[str]) -> list[Any]:
    parsed = []
    for cell in cells:
        try:
            parsed.append(decode_json(cell))
        except InvalidJson:
            continue  # it shows no shape, and is invalid once the column has one
    return parsed


def _shape_of_json(value: Any) -> Type:
    if isinstance(value, dict):
        return Type(
            "STRUCT", fields=tuple((key, _shape_of_json(value[key])) for key in sorted(value))
        )
    if isinstance(value, list):
        return array_of(join_shapes(map(_shape_of_json, value)))
    if type(value) is int:
        return LONG if -(2**63) <= value < 2**63 else _BEYOND_LONG
    return {str: STRING, bool: BOOLEAN, JsonNumber: _DOUBLE}.get(type(value), VOID)


def _join_structs(structs: Iterable[Type]) -> Type:
    """Join them all at once. Where keys are data, each has new ones, and joining pairs would take quadratic time."""
    by_name: dict[str, list[Type]] = defaultdict(list)
    for struct in structs:
        for name, inner in struct.fields:
            by_name[name].append(inner)
    return Type(
        "STRUCT", fields=tuple((name, join_shapes(by_name[name])) for name in sorted(by_name))
    )


def _join_scalars(one: Type, other: Type) -> Type:
    if one == other:
        return one
    return _COMMON_SHAPES.get(frozenset({one, other}), _MIXED)
