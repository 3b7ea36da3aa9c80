"""The shape that most of a batch's JSON records have, by which Arrow can parse those records.

Arrow's reader wants to be told each key's type, would round a number that does not fit it, and fails a whole block
for one odd record. So a regular expression first proves which records have the shape. Python parses the others.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from dkops_assets.formats.values.model import JsonNumber

_FRACTION = pa.decimal128(38, 20)
_MOST_KEYS = (
    200  # of one object. With more, its keys are data, and the pattern would grow too long.
)
_HEX = "[0-9a-fA-F]"
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}))'
_ESCAPED_PAIR = rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_WHOLE = r"-?(?:0|[1-9][0-9]{0,17})"
_SPACE = r"[ \t\r\n]*"
_SCALAR_PATTERNS = {
    pa.string(): rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE}|{_ESCAPED_PAIR})*"',
    pa.bool_(): "true|false",
    pa.int64(): _WHOLE,
    _FRACTION: rf"{_WHOLE}(?:\.[0-9]{{1,20}})?",
}
_SORTS = {
    str: "text",
    bool: "boolean",
    int: "number",
    JsonNumber: "number",
    list: "array",
    dict: "object",
}


def usual_shape(values: Sequence[Any]) -> pa.DataType:
    """Return the Arrow type that most of these parsed values have. Where there are only nulls, it is text."""
    sorts = Counter(_SORTS[type(value)] for value in values if value is not None)
    sort = sorts.most_common(1)[0][0] if sorts else "text"
    usual = [value for value in values if _SORTS.get(type(value)) == sort]
    if sort == "number":
        return pa.int64() if all(isinstance(value, int) for value in usual) else _FRACTION
    if sort == "array":
        return pa.list_(usual_shape([item for value in usual for item in value]))
    if sort == "object":
        # Arrow cuts a name at a NUL, and crashes the process if two names are then alike.
        keys = sorted({key for value in usual for key in value if "\0" not in key})
        if 0 < len(keys) <= _MOST_KEYS:
            return pa.struct(
                {key: usual_shape([value.get(key) for value in usual]) for key in keys}
            )
    return pa.bool_() if sort == "boolean" else pa.string()


def record_pattern(shape: pa.DataType) -> str:
    """Return a pattern, over bytes, for the records that Arrow reads as this struct without loss.

    Keys may come in any order, and any may be absent. Commas and repeated keys are left for Arrow to check.
    """
    return f"{_value_pattern(shape)}{_SPACE}"


def null_pattern(key: str) -> str:
    """Return a pattern that finds this key with the value null, at any depth of a record that has the shape."""
    return rf"[{{,]{_SPACE}{_key_pattern(key)}{_SPACE}:{_SPACE}null"


def keys_within(shape: pa.DataType) -> Iterator[str]:
    """Yield the keys of a type's objects, at every depth."""
    for index in range(shape.num_fields):
        if pa.types.is_struct(shape):
            yield shape.field(index).name
        yield from keys_within(shape.field(index).type)


def _value_pattern(shape: pa.DataType) -> str:
    if pa.types.is_list(shape):
        return rf"\[{_SPACE}(?:{_nullable(shape.value_type)}{_SPACE}(?:,{_SPACE})?)*\]"
    if pa.types.is_struct(shape):
        members = "|".join(
            f"{_key_pattern(key.name)}{_SPACE}:{_SPACE}{_nullable(key.type)}" for key in shape
        )
        return rf"\{{{_SPACE}(?:(?:{members}){_SPACE}(?:,{_SPACE})?)*\}}"
    return _SCALAR_PATTERNS[shape]


def _nullable(shape: pa.DataType) -> str:
    return f"(?:{_value_pattern(shape)}|null)"


def _key_pattern(key: str) -> str:
    """A key's accents may be written as they are, or escaped."""
    spellings = {json.dumps(key, ensure_ascii=escapes).encode() for escapes in (False, True)}
    patterns = ["".join(rf"\x{byte:02x}" for byte in spelling) for spelling in sorted(spellings)]
    return f"(?:{'|'.join(patterns)})"
