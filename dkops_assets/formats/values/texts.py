"""Writes a file's value as text: for a STRING column, for a message, and as JSON for `_rescued_data` and quarantine.

Numbers and times are spelled as Spark spells them, since Spark reads what was rescued.
"""

import base64
import json
import math
from collections.abc import Callable, Iterable
from datetime import tzinfo
from decimal import Decimal
from typing import Any

import numpy as np

from dkops_assets.formats.values.model import JsonNumber, Map, Moment, Struct
from dkops_assets.formats.values.zones import SECOND, to_local

quote_json: Callable[[str], str] = json.encoder.encode_basestring


def plain_text(value: Any, zone: tzinfo) -> str:
    """Return a value that is not None as text. A time is shown by the clocks of `zone`."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return _float_text(value)
    if isinstance(value, Moment):
        return without_idle_zeros(_local_text(value, zone).replace("T", " "))
    return json_text(value, zone)


def float_as_code(number: float) -> str:
    """Return 12345678, and not 1.2345678E7: pandas turns a column of ids into floats as soon as one is missing."""
    if 1e7 <= abs(number) < 1e25:
        return without_idle_zeros(f"{Decimal(repr(number)):f}")
    return without_idle_zeros(_float_text(number))


def json_text(value: Any, zone: tzinfo, keeps_spelling: bool = False) -> str:
    """Return a value as JSON. A JSON object's keys are sorted, so that equal objects give equal text.

    With `keeps_spelling`, a JSON number stays as it was written. In a VARIANT, that tells 1.0 and 1e0 from 1.
    """
    if isinstance(value, str):
        return quote_json(value)
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, JsonNumber):
        return value.text if keeps_spelling else _json_number_text(value.text)
    if isinstance(value, dict):
        keys = value if isinstance(value, Struct) else sorted(value)
        return json_object((key, json_text(value[key], zone, keeps_spelling)) for key in keys)
    if isinstance(value, Map):
        return json_object((plain_text(key, zone), json_text(inner, zone)) for key, inner in value)
    if isinstance(value, list):
        return f"[{','.join(json_text(item, zone, keeps_spelling) for item in value)}]"
    return _typed_json_text(value, zone)


def json_object(members: Iterable[tuple[str, str]]) -> str:
    """Return a JSON object of keys, and of values that are JSON already."""
    return "{" + ",".join(f"{quote_json(key)}:{text}" for key, text in members) + "}"


def without_idle_zeros(number: str) -> str:
    """Return `1.5` for `1.50`, and `2` for `2.0`."""
    if "." not in number or "E" in number:
        return number
    return number.rstrip("0").removesuffix(".")


def _typed_json_text(value: float | Decimal | bytes | Moment, zone: tzinfo) -> str:
    if isinstance(value, float):
        return _float_text(value) if math.isfinite(value) else f'"{_float_text(value)}"'
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return f'"{base64.b64encode(value).decode()}"'
    offset = _offset_text(value.since_1970, zone) if value.kind == "TIMESTAMP" else ""
    return f'"{_local_text(value, zone)}{offset}"'


def _json_number_text(spelled: str) -> str:
    """Return one spelling for each value. A number with an exponent is written as a float, if a float can hold it."""
    if "e" in spelled.lower():
        number = float(spelled)
        return _float_text(number) if 0 < abs(number) < math.inf else spelled
    text = without_idle_zeros(spelled)
    return "0" if text == "-0" else text


def _float_text(number: float) -> str:
    if not math.isfinite(number):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[repr(number)]
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, _, exponent = np.format_float_scientific(number, trim="0").partition("e")
    return f"{digits}E{int(exponent)}"


def _local_text(moment: Moment, zone: tzinfo) -> str:
    if moment.kind == "DATE":
        return str(np.datetime64(moment.since_1970, "D"))
    local = to_local(moment.since_1970, zone) if moment.kind == "TIMESTAMP" else moment.since_1970
    return str(np.datetime64(local, "us"))


def _offset_text(instant: int, zone: tzinfo) -> str:
    offset = (to_local(instant, zone) - instant) // SECOND
    if not offset:
        return "Z"
    minutes, seconds = divmod(abs(offset), 60)
    text = f"{'-' if offset < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"
    return f"{text}:{seconds:02}" if seconds else text
