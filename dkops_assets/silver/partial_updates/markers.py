"""`keep_previous.when`: recognises the values by which a sender says that a column did not change.

Such a value is a *marker*, like Debezium's `__debezium_unavailable_value`. Debezium spells its
marker to suit each column's type, so one marker has several forms.
"""

import hashlib
import json
import uuid
from collections.abc import Sequence

from dkops_assets.contracts.types.spark_types import STRING, Type
from dkops_assets.engine.sql import any_of, quote_literal

# The bytes of a shorter marker, such as "-1", could be a real array of numbers.
_SHORTEST_AS_BYTES = 8


def marker_condition(
    value: str, kind: Type, source_text: str | None, markers: Sequence[str]
) -> str:
    """Return SQL that is true where a value is one of the markers, and false elsewhere.

    Args:
        value: SQL for the value.
        kind: The type of the value.
        source_text: SQL for the source's value as text, if `value` is computed from just one. The
            computation, such as a cast, may have destroyed the marker.
    """
    conditions = [_typed_marker_condition(value, kind, marker) for marker in markers]
    if source_text:
        conditions.append(text_marker_condition(source_text, markers))
    return f"coalesce({any_of([*conditions, 'false'])}, false)"


def text_marker_condition(text: str, markers: Sequence[str]) -> str:
    """Return SQL that is true where a value was one of the markers before it was cast to STRING.

    Args:
        text: SQL for a value of any type, cast to STRING.
    """
    forms = []
    for marker in markers:
        forms += _list_printed_forms(marker)
    return f"{text} IN ({', '.join(map(quote_literal, forms))})"


def _typed_marker_condition(value: str, kind: Type, marker: str) -> str | None:
    """Return SQL that compares a value with the marker's forms in its type. None if it has none."""
    if kind.kind == "ARRAY":
        as_element = _only_element_condition(value, kind.element, marker)
        as_bytes = _bytes_condition(value, kind.element, marker)
        return any_of([as_element, as_bytes])
    if kind.kind == "MAP":
        return f"CAST({value} AS STRING) = {quote_literal(_format_as_map(marker))}"
    if kind.is_nested or kind.kind in ("VARIANT", "VOID"):
        return None
    if kind == STRING:
        return (
            f"{value} IN ({quote_literal(marker)}, {quote_literal(_format_as_json_object(marker))})"
        )
    return f"{value} = try_cast({quote_literal(marker)} AS {kind.sql})"


def _only_element_condition(array: str, element: Type, marker: str) -> str | None:
    """Return SQL that is true where an array of texts or UUIDs holds the marker alone."""
    if element.kind not in ("STRING", "BINARY"):
        return None
    forms = f"{quote_literal(marker)}, {quote_literal(_format_as_uuid(marker))}"
    return f"size({array}) = 1 AND CAST(get({array}, 0) AS STRING) IN ({forms})"


def _bytes_condition(array: str, element: Type, marker: str) -> str | None:
    """Return SQL that is true where an array of numbers holds the bytes of the marker."""
    if not element.is_number or len(marker) < _SHORTEST_AS_BYTES:
        return None
    return f"{array} = try_cast(array({_format_as_numbers(marker)}) AS ARRAY<{element.sql}>)"


def _list_printed_forms(marker: str) -> list[str]:
    """Return each form of the marker as `CAST(... AS STRING)` gives it."""
    forms = [
        marker,
        f"[{marker}]",
        f"[{_format_as_uuid(marker)}]",
        _format_as_map(marker),
        _format_as_json_object(marker),
    ]
    if len(marker) >= _SHORTEST_AS_BYTES:
        forms.append(f"[{_format_as_numbers(marker)}]")
    return forms


def _format_as_numbers(marker: str) -> str:
    """Return the marker's bytes as a list such as "95, 95, 100". They have a sign, as in Java."""
    signed_bytes = memoryview(marker.encode()).cast("b")
    return ", ".join(str(byte) for byte in signed_bytes)


def _format_as_uuid(marker: str) -> str:
    """Return the UUID that stands for the marker: the result of Java's `UUID.nameUUIDFromBytes`."""
    digest = hashlib.md5(marker.encode(), usedforsecurity=False).digest()
    return str(uuid.UUID(bytes=digest, version=3))


def _format_as_map(marker: str) -> str:
    """Return how Spark prints a map whose only key and value are the marker."""
    return f"{{{marker} -> {marker}}}"


def _format_as_json_object(marker: str) -> str:
    """Return the marker as it comes for an `hstore` column that is sent as JSON text."""
    return json.dumps({marker: marker}, separators=(",", ":"), ensure_ascii=False)
