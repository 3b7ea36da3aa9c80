"""Works out a type from values, where the contract gives none.

Bronze needs that for a column that `merge_schema` adds, and for an ARRAY, MAP or STRUCT that is
declared without its inner types. A shape is a type as far as some values show it: VOID where they
are all null, and VARIANT where they disagree. Shapes are found for each batch, joined, and only
then made into a column's type.
"""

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
from dkops_assets.formats.xml.names import TEXT_KEY

_DOUBLE = Type("DOUBLE")
# JSON's whole numbers that are too large for a LONG.
_BEYOND_LONG = Type("DECIMAL", (38, 0))
_BEYOND_DOUBLE = Type("LONG", (18,))  # whole numbers in text, with more digits than a DOUBLE keeps
_MIXED = VARIANT  # values with no one shape
# The size of an ARRAY or STRUCT shape from XML. Such a shape also holds an element that does not
# repeat, or that is plain text.
_FROM_ELEMENT = (0,)
# Text cells get the first of these shapes whose pattern they all match.
_TEXT_PATTERNS = {
    LONG: r"-?(?:0|[1-9][0-9]{0,14})",
    _BEYOND_DOUBLE: r"-?(?:0|[1-9][0-9]{0,17})",
    _DOUBLE: r"-?(?:0|[1-9][0-9]{0,14})(?:[.][0-9]+)?",
}
_JSON_SCALAR_SHAPES = {str: STRING, bool: BOOLEAN, JsonNumber: _DOUBLE}
# The shape that holds the values of two different shapes, where there is one.
_COMMON_SHAPES = {
    frozenset({LONG, _DOUBLE}): _DOUBLE,
    frozenset({LONG, _BEYOND_LONG}): _BEYOND_LONG,
    frozenset({LONG, _BEYOND_DOUBLE}): _BEYOND_DOUBLE,
    frozenset({_BEYOND_LONG, _DOUBLE}): _DOUBLE,
}
# What has no one shape is kept as text. A time without a zone would raise the table's Delta
# protocol, which no contract has asked for.
_STORED_INSTEAD = {_MIXED: STRING, _BEYOND_DOUBLE: LONG, Type("TIMESTAMP_NTZ"): TIMESTAMP}


def find_shape(
    field: Field, infers_numbers: bool, holds_json: bool, has_elements: bool = False
) -> Type:
    """Return the shape of a field's values in one batch.

    Args:
        field: The values.
        infers_numbers: Whether text cells that are all numbers give a number, and not STRING.
        holds_json: Whether text cells are to be read as JSON.
        has_elements: Whether the values are XML's elements.
    """
    if field.is_json or (holds_json and field.kind == STRING):
        values, _ = field.distinct(np.flatnonzero(field.has_value()))
        if not field.is_json:
            values = _parse_cells(values)
        return join_shapes(map(_find_element_shape if has_elements else _find_json_shape, values))
    if field.kind != STRING or not infers_numbers:
        return field.kind
    if field.null_count == len(field):
        return VOID
    for shape, pattern in _TEXT_PATTERNS.items():
        # No text fails the pattern. Nulls are not counted.
        if not matches_whole(field.array, pattern).false_count:
            return shape
    return STRING


def join_shapes(shapes: Iterable[Type]) -> Type:
    """Return the one shape that holds the values of all these shapes.

    For example, LONG and DOUBLE give DOUBLE, and LONG and BOOLEAN give VARIANT. VOID is ignored
    unless there is no other shape.
    """
    different = [shape for shape in dict.fromkeys(shapes) if shape != VOID]
    if not different:
        return VOID
    if len(different) == 1:
        return different[0]
    if any(shape.is_nested and shape.size == _FROM_ELEMENT for shape in different):
        return _join_element_shapes(different)
    kinds = {shape.kind for shape in different}
    if kinds == {"ARRAY"}:
        return array_of(join_shapes(shape.element for shape in different))
    if kinds == {"STRUCT"}:
        return _join_structs(different)
    return reduce(_join_scalars, different)


def to_storable_type(shape: Type) -> Type:
    """Return the column type for a shape, or VOID if the values have shown nothing yet.

    Values that disagree become STRING, and so does an Avro union of several types. A STRUCT's field
    that has had only nulls becomes STRING too.
    """
    if is_union(shape):
        return STRING
    if not shape.is_nested:
        return _STORED_INSTEAD.get(shape, shape)
    if not shape.fields or (shape.kind == "ARRAY" and shape.element == VOID):
        return VOID
    # Delta cannot hold two fields whose names differ only in case, so the later one stays.
    fields = {}
    for name, inner_shape in shape.fields:
        inner_type = to_storable_type(inner_shape)
        if inner_type == VOID:
            inner_type = STRING
        fields[name.lower()] = (name, inner_type)
    return Type(shape.kind, fields=tuple(fields.values()))


def _parse_cells(cells: list[str]) -> list[Any]:
    """Return the values of those text cells that hold valid JSON."""
    values = []
    for cell in cells:
        try:
            values.append(decode_json(cell))
        except InvalidJson:
            continue  # The cell shows no shape, and is invalid once its column has one.
    return values


def _find_json_shape(value: Any) -> Type:
    """Return the shape of one parsed JSON value. An object's fields are sorted by name."""
    if isinstance(value, dict):
        fields = tuple((key, _find_json_shape(value[key])) for key in sorted(value))
        return Type("STRUCT", fields=fields)
    if isinstance(value, list):
        return array_of(join_shapes(map(_find_json_shape, value)))
    if type(value) is int:
        return LONG if -(2**63) <= value < 2**63 else _BEYOND_LONG
    return _JSON_SCALAR_SHAPES.get(type(value), VOID)


def _find_element_shape(value: Any) -> Type:
    """Return the shape of an XML element's value, which is None, text, an object or a list."""
    if isinstance(value, dict):
        fields = tuple((key, _find_element_shape(value[key])) for key in sorted(value))
        return Type("STRUCT", _FROM_ELEMENT, fields)
    if isinstance(value, list):
        item_shape = join_shapes(map(_find_element_shape, value))
        return Type("ARRAY", _FROM_ELEMENT, array_of(item_shape).fields)
    return VOID if value is None else STRING


def _join_element_shapes(shapes: list[Type]) -> Type:
    """Return the shape that holds these shapes of an XML element, of which some are nested.

    An element that repeats anywhere is an ARRAY. Else its plain text is a STRUCT's field `value`.
    """
    if any(shape.kind == "ARRAY" for shape in shapes):
        items = [shape.element if shape.kind == "ARRAY" else shape for shape in shapes]
        return Type("ARRAY", _FROM_ELEMENT, array_of(join_shapes(items)).fields)
    text_struct = Type("STRUCT", fields=((TEXT_KEY, STRING),))
    structs = [shape if shape.kind == "STRUCT" else text_struct for shape in shapes]
    return Type("STRUCT", _FROM_ELEMENT, _join_structs(structs).fields)


def _join_structs(structs: Iterable[Type]) -> Type:
    """Return a STRUCT shape with the fields of all these, sorted by name.

    All are joined at once. Where keys are data, each struct has new ones, and joining them in
    pairs would take quadratic time.
    """
    shapes_by_name: dict[str, list[Type]] = defaultdict(list)
    for struct in structs:
        for name, inner_shape in struct.fields:
            shapes_by_name[name].append(inner_shape)
    fields = tuple((name, join_shapes(shapes_by_name[name])) for name in sorted(shapes_by_name))
    return Type("STRUCT", fields=fields)


def _join_scalars(one: Type, other: Type) -> Type:
    """Return the wider of two number shapes, or the mixed shape for any other two that differ."""
    if one == other:
        return one
    return _COMMON_SHAPES.get(frozenset({one, other}), _MIXED)
