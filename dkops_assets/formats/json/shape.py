"""Finds the shape that most of a batch's JSON records have, so that Arrow can parse those records.

A shape is an Arrow type. Arrow's reader wants to be told each key's type, would round a number
that does not fit, and fails a whole block for one odd record. So `parsing` first proves by a
regular expression from here which records have the shape. Python parses the others.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from dkops_assets.formats.values.model import JsonNumber

# The shape of numbers with a fraction. It is a decimal, so that Arrow loses no digit.
_FRACTION = pa.decimal128(38, 20)
_MOST_KEYS = 200  # With more, an object's keys are data, and the pattern would grow too long.
_HEX = "[0-9a-fA-F]"
# An escape such as \n or \u00e9. Half of a surrogate pair is allowed only within _SURROGATE_PAIR.
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}))'
_SURROGATE_PAIR = rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_WHOLE_NUMBER = r"-?(?:0|[1-9][0-9]{0,17})"
_SPACE = r"[ \t\r\n]*"
_SCALAR_PATTERNS = {
    pa.string(): rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE}|{_SURROGATE_PAIR})*"',
    pa.bool_(): "true|false",
    pa.int64(): _WHOLE_NUMBER,
    _FRACTION: rf"{_WHOLE_NUMBER}(?:\.[0-9]{{1,20}})?",
}
_JSON_TYPES = {
    str: "text",
    bool: "boolean",
    int: "number",
    JsonNumber: "number",
    list: "array",
    dict: "object",
}


def find_usual_shape(values: Sequence[Any]) -> pa.DataType:
    """Return the Arrow type that most of these parsed JSON values have.

    The result is text where there are only nulls, and for objects with no keys or too many.
    """
    counts = Counter(_JSON_TYPES[type(value)] for value in values if value is not None)
    if not counts:
        return pa.string()
    usual_type, _ = counts.most_common(1)[0]
    usual_values = [value for value in values if _JSON_TYPES.get(type(value)) == usual_type]
    if usual_type == "boolean":
        return pa.bool_()
    if usual_type == "number":
        are_whole = all(isinstance(value, int) for value in usual_values)
        return pa.int64() if are_whole else _FRACTION
    if usual_type == "array":
        items = list(chain.from_iterable(usual_values))
        return pa.list_(find_usual_shape(items))
    if usual_type == "object":
        return _find_object_shape(usual_values)
    return pa.string()


def build_record_pattern(shape: pa.DataType) -> str:
    """Return a pattern, over bytes, for the records that Arrow reads as this shape without loss.

    Keys may come in any order, and any may be absent. Arrow itself checks the commas, and that no
    key is repeated.
    """
    return f"{_build_value_pattern(shape)}{_SPACE}"


def build_null_pattern(key: str) -> str:
    """Return a pattern that finds this key with the value null, at any depth of a record.

    Arrow gives null both for `"key": null` and for an absent key. `parsing` tells them apart by
    this.
    """
    return rf"[{{,]{_SPACE}{_build_key_pattern(key)}{_SPACE}:{_SPACE}null"


def list_keys(shape: pa.DataType) -> Iterator[str]:
    """Yield the keys of all objects in a shape, at every depth."""
    for index in range(shape.num_fields):
        if pa.types.is_struct(shape):
            yield shape.field(index).name
        yield from list_keys(shape.field(index).type)


def _find_object_shape(objects: list[dict[str, Any]]) -> pa.DataType:
    """Return a struct with the keys of all these objects, or text if they have none or too many."""
    # Arrow cuts a name at a NUL, and crashes the process if two names are then alike.
    keys = sorted(key for key in set().union(*objects) if "\0" not in key)
    if not 0 < len(keys) <= _MOST_KEYS:
        return pa.string()
    shapes = {}
    for key in keys:
        shapes[key] = find_usual_shape([members.get(key) for members in objects])
    return pa.struct(shapes)


def _build_value_pattern(shape: pa.DataType) -> str:
    """Return a pattern for a JSON value of this shape. Only what is inside it may be null.

    For a struct with the integer "id", it matches `{"id": 1}`, `{"id": null}` and `{}`, but neither
    `{"id": "1"}` nor `{"other": 1}`.
    """
    if pa.types.is_list(shape):
        item = _build_nullable_pattern(shape.value_type)
        return rf"\[{_SPACE}(?:{item}{_SPACE}(?:,{_SPACE})?)*\]"
    if pa.types.is_struct(shape):
        members = "|".join(
            f"{_build_key_pattern(key.name)}{_SPACE}:{_SPACE}{_build_nullable_pattern(key.type)}"
            for key in shape
        )
        return rf"\{{{_SPACE}(?:(?:{members}){_SPACE}(?:,{_SPACE})?)*\}}"
    return _SCALAR_PATTERNS[shape]


def _build_nullable_pattern(shape: pa.DataType) -> str:
    """Return a pattern for a JSON value of this shape, or null."""
    return f"(?:{_build_value_pattern(shape)}|null)"


def _build_key_pattern(key: str) -> str:
    """Return a pattern, over bytes, for a quoted key whose accents may be plain or escaped."""
    spellings = {json.dumps(key, ensure_ascii=escapes).encode() for escapes in (False, True)}
    patterns = []
    for spelling in sorted(spellings):
        patterns.append("".join(rf"\x{byte:02x}" for byte in spelling))
    return f"(?:{'|'.join(patterns)})"
