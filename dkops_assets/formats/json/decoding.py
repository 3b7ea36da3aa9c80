"""Parses the text of one JSON value exactly: no digit is lost, and no key may hide another.

Whatever reads JSON with Python calls `decode_json`, be it a file's record or a cell of a table.
"""

import json
import re
from itertools import accumulate
from typing import Any

from dkops_assets.contracts.types.spark_types import MAX_NESTING
from dkops_assets.formats.values.model import JsonNumber

# A JSON string with its quotes and escapes, on one line.
STRING_TOKEN = r'"(?:[^"\\\n]++|\\.)*+"'
DEPTH_CHANGES = {"[": 1, "{": 1, "]": -1, "}": -1}
TOO_DEEP = f"the record is nested more than {MAX_NESTING} levels deep"

_LONGEST_INT = 38  # characters, as many as a DECIMAL has digits
# Removing the matches from {"a[": [1]} leaves {[]}, the brackets outside strings.
_ALL_BUT_BRACKETS = re.compile(rf'{STRING_TOKEN}|[^\[\]{{}}"]+|"')
# The start of an escape such as \ud83d, which is a character only together with a second one.
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class InvalidJson(Exception):
    """A text is no JSON value that can be loaded. The message says why, and quotes nothing."""


def decode_json(text: str) -> Any:
    """Return the value of a JSON text.

    A number with a fraction or an exponent, or a very long one, gives a `JsonNumber`, which keeps
    its spelling. `NaN` and `Infinity`, which some writers leave unquoted, give text.

    Raises:
        InvalidJson: The text is not JSON, nests too deep, repeats a key, or has half a character.
    """
    if is_too_deep(text):
        raise InvalidJson(TOO_DEEP)
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InvalidJson(describe_syntax_error(error)) from error
    if _SURROGATE_ESCAPE.search(text):
        _require_whole_characters(value)
    return value


def describe_syntax_error(error: json.JSONDecodeError) -> str:
    """Return why a record is invalid, from the parser's error but without its position."""
    # "Unterminated string starting at" becomes "Unterminated string".
    cause = re.sub(r"( starting)? at$", "", error.msg)
    return f"the record is not valid JSON: {cause[0].lower()}{cause[1:]}"


def is_too_deep(text: str) -> bool:
    """Tell whether a JSON text nests deeper than the limit, without parsing it."""
    if text.count("{") + text.count("[") <= MAX_NESTING:
        return False
    brackets = _ALL_BUT_BRACKETS.sub("", text)
    depths = accumulate(DEPTH_CHANGES[bracket] for bracket in brackets)
    return any(depth > MAX_NESTING + 1 for depth in depths)  # The record itself is one level.


def _require_whole_characters(value: Any) -> None:
    """Raise InvalidJson if a parsed value has a lone surrogate, which UTF-8 cannot hold."""
    try:
        json.dumps(value, ensure_ascii=False, default=repr).encode()
    except UnicodeEncodeError as error:
        raise InvalidJson(
            r"the record has half a character: a \u escape that lacks the other of its pair"
        ) from error


def _build_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's members as a dict. Raise InvalidJson if a key comes twice."""
    by_key = dict(members)
    if len(by_key) < len(members):
        raise InvalidJson("the record repeats a key")
    return by_key


def _parse_whole_number(digits: str) -> int | JsonNumber:
    """Return a whole number as an int, or as its text if it is too long for any DECIMAL."""
    if len(digits) <= _LONGEST_INT:
        return int(digits)
    return JsonNumber(digits)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object,
    parse_float=JsonNumber,
    parse_int=_parse_whole_number,
    parse_constant=str,
)
