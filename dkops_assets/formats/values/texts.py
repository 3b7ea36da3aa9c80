"""Writes a file's value as text or as JSON.

The text fills a STRING column or a message, and the JSON goes to `_rescued_data` and quarantine.
Numbers and times are spelled as Spark spells them, since Spark reads what was rescued. `model`
lists what a value can be.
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

# Returns a text as a JSON string, leaving characters outside ASCII as they are.
quote_json: Callable[[str], str] = json.encoder.encode_basestring

_NON_FINITE_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def to_plain_text(value: Any, zone: tzinfo) -> str:
    """Return a value that is not None as text without quotes. A nested value gives its JSON.

    Args:
        zone: The time zone in which a TIMESTAMP is shown.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return _format_float(value)
    if isinstance(value, Moment):
        return strip_fraction_zeros(_format_local_time(value, zone).replace("T", " "))
    return to_json_text(value, zone)


def format_float_as_id(number: float) -> str:
    """Return a float as the text for a STRING column: "12345678", and not "1.2345678E7".

    Such a float is often an id. pandas turns a column of ids into floats if one of them is missing.
    """
    if 1e7 <= abs(number) < 1e25:
        return strip_fraction_zeros(f"{Decimal(repr(number)):f}")
    return strip_fraction_zeros(_format_float(number))


def to_json_text(value: Any, zone: tzinfo, keeps_spelling: bool = False) -> str:
    """Return a value as JSON. A JSON object's keys are sorted, so equal objects give equal text.

    Args:
        zone: The time zone in which a TIMESTAMP is shown.
        keeps_spelling: Whether a JSON number stays as it was written. A VARIANT needs that to tell
            1.0 and 1e0 from 1.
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
        if keeps_spelling:
            return value.text
        return _normalise_json_number(value.text)
    if isinstance(value, dict):
        keys = value if isinstance(value, Struct) else sorted(value)
        return build_json_object(
            (key, to_json_text(value[key], zone, keeps_spelling)) for key in keys
        )
    if isinstance(value, Map):
        return build_json_object(
            (to_plain_text(key, zone), to_json_text(item, zone)) for key, item in value
        )
    if isinstance(value, list):
        items = ",".join(to_json_text(item, zone, keeps_spelling) for item in value)
        return f"[{items}]"
    return _format_typed_value_as_json(value, zone)


def build_json_object(members: Iterable[tuple[str, str]]) -> str:
    """Return the text of a JSON object, from pairs of a key and a value that is JSON already."""
    return "{" + ",".join(f"{quote_json(key)}:{text}" for key, text in members) + "}"


def strip_fraction_zeros(text: str) -> str:
    """Return a number or a time without zeros at its fraction's end: "1.5" for "1.50"."""
    if "." not in text or "E" in text:
        return text
    return text.rstrip("0").removesuffix(".")


def _format_typed_value_as_json(value: float | Decimal | bytes | Moment, zone: tzinfo) -> str:
    """Return as JSON a value of a kind that only typed files have. Bytes are written in Base64."""
    if isinstance(value, float):
        if math.isfinite(value):
            return _format_float(value)
        return f'"{_format_float(value)}"'  # JSON has no NaN or infinity
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return f'"{base64.b64encode(value).decode()}"'
    text = _format_local_time(value, zone)
    if value.kind == "TIMESTAMP":
        text += _format_offset(value.since_1970, zone)
    return f'"{text}"'


def _normalise_json_number(spelling: str) -> str:
    """Return a JSON number in a standard spelling, so that "1.50" and "1.5" give the same text.

    A number with an exponent is written as a float, if a float can hold it.
    """
    if "e" in spelling.lower():
        number = float(spelling)
        if 0 < abs(number) < math.inf:
            return _format_float(number)
        return spelling
    text = strip_fraction_zeros(spelling)
    return "0" if text == "-0" else text


def _format_float(number: float) -> str:
    """Return a float as Spark prints it: with an exponent below 0.001, and from ten million on."""
    if not math.isfinite(number):
        return _NON_FINITE_SPELLINGS[repr(number)]
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    mantissa, _, exponent = np.format_float_scientific(number, trim="0").partition("e")
    return f"{mantissa}E{int(exponent)}"


def _format_local_time(moment: Moment, zone: tzinfo) -> str:
    """Return a date or time in ISO 8601, with no offset. A TIMESTAMP is shown in `zone`."""
    if moment.kind == "DATE":
        return str(np.datetime64(moment.since_1970, "D"))
    local = moment.since_1970
    if moment.kind == "TIMESTAMP":
        local = to_local(moment.since_1970, zone)
    return str(np.datetime64(local, "us"))


def _format_offset(instant: int, zone: tzinfo) -> str:
    """Return a zone's offset from UTC at an instant: "Z", "+01:00", or "-00:14:44" long ago."""
    offset_seconds = (to_local(instant, zone) - instant) // SECOND
    if not offset_seconds:
        return "Z"
    sign = "-" if offset_seconds < 0 else "+"
    total_minutes, seconds = divmod(abs(offset_seconds), 60)
    hours, minutes = divmod(total_minutes, 60)
    text = f"{sign}{hours:02}:{minutes:02}"
    if seconds:
        text += f":{seconds:02}"
    return text
