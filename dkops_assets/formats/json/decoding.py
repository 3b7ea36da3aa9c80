"""Parses the text of one JSON value exactly: no digit is lost, and no key may hide another."""

import json
import re
from itertools import accumulate
from typing import Any

from dkops_assets.contracts.types.spark_types import MAX_NESTING
from dkops_assets.formats.values.model import JsonNumber

STRING_TOKEN = r'"(?:[^"\\\n]++|\\.)*+"'
TOO_DEEP = f"the record is nested more than {MAX_NESTING} levels deep"

_LONGEST_INT = 38
_ALL_BUT_BRACKETS = re.compile(rf'{STRING_TOKEN}|[^\[\]{{}}"]+|"')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class InvalidJson(Exception):
    """A text is no JSON value that can be loaded. The message says why, and quotes nothing."""


def decode_json(text: str) -> Any:
    """Return the value of a JSON text, as `values.model` describes it. Raises InvalidJson.

    `NaN` and `Infinity`, which some writers leave unquoted, give text.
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
    cause = re.sub(r"( starting)? at$", "", error.msg)
    return f"the record is not valid JSON: {cause[0].lower()}{cause[1:]}"


def is_too_deep(text: str) -> bool:
    if text.count("{") + text.count("[") <= MAX_NESTING:
        return False
    steps = (1 if bracket in "[{" else -1 for bracket in _ALL_BUT_BRACKETS.sub("", text))
    return any(depth > MAX_NESTING + 1 for depth in accumulate(steps))


def _require_whole_characters(value: Any) -> None:
    try:
        json.dumps(value, ensure_ascii=False, default=repr).encode()
    except UnicodeEncodeError as error:
        raise InvalidJson(
            r"the record has half a character: a \u escape that lacks the other of its pair"
        ) from error


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(members)
    if len(found) < len(members):
        raise InvalidJson("the record repeats a key")
    return found


def _whole_number(digits: str) -> int | JsonNumber:
    return int(digits) if len(digits) <= _LONGEST_INT else JsonNumber(digits)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=JsonNumber, parse_int=_whole_number, parse_constant=str
)
