"""Reads one value of `_rescued_data` for a column that was declared later.

`rescued_records` calls it for each row.

A column that was not declared was rescued whole. Of a STRUCT, only the undeclared fields were: as
an object for each STRUCT, and as an array, position by position, for each ARRAY or MAP that holds
one. Such fields fill the gaps of the value that the row already has.
"""

import json
import re
from typing import Any
from uuid import UUID

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.names import extract_signs
from dkops_assets.contracts.types.spark_types import (
    FLOAT_KINDS,
    STRING,
    TIME_KINDS,
    TIMESTAMP,
    VOID,
    Type,
)
from dkops_assets.formats.columns.name_matches import pair_fields
from dkops_assets.formats.values.model import Map, Misfit, Moment, Struct
from dkops_assets.formats.values.reader import TypedValue, ValueReader
from dkops_assets.formats.values.texts import build_json_object, to_json_text

_SPARK_JSON = ValueReader(Source(), "UTC")  # for typed values, which were rescued in one spelling
# Matches `{"id":` or `, "name": `, up to the value. Group 1 is the key with its quotes.
_MEMBER_START = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*+")\s*:\s*')
# Finds where a JSON value ends. Numbers stay text, since only that position is used.
_SKIP_VALUE = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
_DOUBLE = Type("DOUBLE")
_LOCAL_TIME = Type("TIMESTAMP_NTZ")

# Earlier releases rescued a logical type of Avro that Spark lacks as a struct of one field, with
# this prefix.
_AVRO_WRAPPER = "__avro_"
_WRAPPED_TYPES = {"timestamp_nanos": TIMESTAMP, "local_timestamp_nanos": _LOCAL_TIME}


def split_members(text: str) -> dict[str, str]:
    """Return the keys of a JSON object, each with the unparsed text of its value.

    For `{"a": [1, 2]}` that is `{"a": "[1, 2]"}`, so an unused value can be stored again unchanged.
    The result is empty for any other text, and for an object that repeats a key.
    """
    members: dict[str, str] = {}
    position = 0
    try:
        while start := _MEMBER_START.match(text, position):
            key = json.loads(start[1]) if "\\" in start[1] else start[1][1:-1]
            if key in members:
                return {}
            _, position = _SKIP_VALUE(text, start.end())
            members[key] = text[start.end() : position]
    except json.JSONDecodeError:
        return {}  # another tool wrote it
    return members if text[position:].strip() == "}" else {}


def restore_value(rescued: Any, kind: Type) -> Any:
    """Return a rescued value as its typed file had it, in the form of `formats.values.model`.

    Args:
        rescued: The value as parsed JSON.
        kind: Its type in that file, which holds no VARIANT.

    Raises:
        Misfit: If the value is not of that type.
    """
    if rescued is None:
        return None
    if kind.kind == "ARRAY" and isinstance(rescued, list):
        return [restore_value(item, kind.element) for item in rescued]
    if kind.kind == "MAP" and isinstance(rescued, dict):
        return Map((key, restore_value(item, kind.element)) for key, item in rescued.items())
    if kind.kind == "STRUCT" and isinstance(rescued, dict):
        fields = Struct(
            (name, restore_value(rescued.get(name), inner)) for name, inner in kind.fields
        )
        logical_type = _find_wrapped_avro_type(kind)
        if logical_type:
            return _unwrap_avro(logical_type, *fields.values())
        return fields
    if kind.is_nested:
        raise Misfit
    read_as = _DOUBLE if kind.kind in FLOAT_KINDS else kind
    value = _SPARK_JSON.read(rescued, read_as, is_json=True).value
    if kind.kind in TIME_KINDS:
        return Moment(kind.kind, value)
    return value


def find_restored_type(kind: Type) -> Type:
    """Return the type of what `restore_value` gives: `kind`, with its Avro wrappers unwrapped."""
    logical_type = _find_wrapped_avro_type(kind)
    if logical_type:
        return _WRAPPED_TYPES.get(logical_type, STRING)
    return Type(
        kind.kind,
        kind.size,
        tuple((name, find_restored_type(inner)) for name, inner in kind.fields),
    )


def fill_gaps(
    reader: ValueReader, stored: Any, rescued: Any, kind: Type, earlier: Type | None
) -> TypedValue:
    """Return a stored value with the fields that it gains, and what stays rescued. Raises Misfit.

    Args:
        reader: The column's reader.
        stored: The value in the table, as `pyarrow.array` takes it.
        rescued: What `_rescued_data` has for it, as parsed JSON.
        kind: Its type today.
        earlier: Its type when it was last filled: VOID if it is new, and None if that is not known.
    """
    if stored is None:
        return reader.read(rescued, kind, is_json=True)
    if rescued is None:
        return TypedValue(stored)
    if kind.kind == "STRUCT" and isinstance(rescued, dict):
        return _fill_struct(reader, stored, rescued, kind, earlier)
    if kind.kind in ("ARRAY", "MAP") and isinstance(rescued, list) and len(rescued) == len(stored):
        return _fill_items(reader, stored, rescued, kind, earlier)
    return TypedValue(stored, to_json_text(rescued, reader.project_zone))


def _fill_struct(
    reader: ValueReader,
    stored: dict[str, Any],
    rescued: dict[str, Any],
    kind: Type,
    earlier: Type | None,
) -> TypedValue:
    """Do as `fill_gaps` for a STRUCT: fill its null fields, and recurse into nested ones."""
    key_of = pair_fields(tuple(sorted(rescued)), tuple(name for name, _ in kind.fields))
    values = dict(stored)
    left = dict(rescued)
    inner_left = []
    for name, field_type in kind.fields:
        earlier_field = dict(earlier.fields).get(name, VOID) if earlier else None
        key = key_of.get(name)
        if key is None:
            continue
        if stored[name] is None:
            # If `id` was always declared and is null, a rescued `_id` is another field. So unless
            # the field is new, the key must have the same punctuation around it as the name.
            may_fill = earlier_field == VOID or extract_signs(key) == extract_signs(name)
        else:
            may_fill = key == name and field_type.contains("STRUCT")
        if may_fill:
            values[name], undeclared = fill_gaps(
                reader, stored[name], left.pop(key), field_type, earlier_field
            )
            if undeclared:
                inner_left.append((name, undeclared))
    members = [(key, to_json_text(value, reader.project_zone)) for key, value in left.items()]
    members += inner_left
    return TypedValue(values, build_json_object(members) if members else None)


def _fill_items(
    reader: ValueReader, stored: list[Any], rescued: list[Any], kind: Type, earlier: Type | None
) -> TypedValue:
    """Do as `fill_gaps` for the items of an ARRAY, or the values of a MAP, position by position."""
    earlier_item = earlier
    if earlier and earlier.fields:
        earlier_item = earlier.element
    items = stored
    if kind.kind == "MAP":  # its entries are pairs of a key and a value
        items = [item for _, item in stored]
    pairs = zip(items, rescued, strict=True)
    filled = [
        fill_gaps(reader, item, addition, kind.element, earlier_item) for item, addition in pairs
    ]
    values = [item.value for item in filled]
    if kind.kind == "MAP":
        values = [(key, value) for (key, _), value in zip(stored, values, strict=True)]
    if not any(item.undeclared for item in filled):
        return TypedValue(values)
    return TypedValue(values, f"[{','.join(item.undeclared or 'null' for item in filled)}]")


def _find_wrapped_avro_type(kind: Type) -> str | None:
    """Return the logical type that a wrapper stands for, or None if the type is no wrapper.

    A wrapper is a STRUCT of one field: `STRUCT<__avro_uuid: BINARY>` stands for "uuid".
    """
    if kind.kind != "STRUCT" or len(kind.fields) != 1:
        return None
    field_name, _ = kind.fields[0]
    if not field_name.startswith(_AVRO_WRAPPER):
        return None
    return field_name.removeprefix(_AVRO_WRAPPER)


def _unwrap_avro(logical_type: str, value: Any) -> Any:
    """Return a wrapped Avro value as it is read today: a UUID's or a time's text, or a Moment."""
    if value is None:
        return None
    if logical_type == "uuid":
        return str(UUID(bytes=value))
    if logical_type in _WRAPPED_TYPES:
        return Moment(_WRAPPED_TYPES[logical_type].kind, value // 1000)
    if logical_type == "time_millis":
        micros = value * 1000
    elif logical_type == "time_micros":
        micros = value
    else:  # a time in nanoseconds
        micros = value // 1000
    date_and_time = _SPARK_JSON.text_of(Moment(_LOCAL_TIME.kind, micros))
    return date_and_time.partition(" ")[2]
