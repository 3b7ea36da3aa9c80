"""`keep_previous.when`: recognises the values by which a sender says that a column did not change.

Debezium spells its marker to suit each column's type, so one marker has several forms.
"""

import hashlib
import json
import uuid
from collections.abc import Sequence

from dkops_assets.contracts.types.spark_types import STRING, Type
from dkops_assets.engine.sql import any_of, literal

_SHORTEST_AS_BYTES = (
    8  # the bytes of a short marker, such as "-1", could be a real array of numbers
)


def is_marker(value: str, kind: Type, given: str | None, markers: Sequence[str]) -> str:
    """Return SQL that is true where `value`, of type `kind`, is one of the markers.

    `given` is SQL for the source's value as text, if `value` is computed from one.
    """
    conditions = [_has_form_of(value, kind, marker) for marker in markers]
    if given:
        conditions.append(is_printed_marker(given, markers))
    return f"coalesce({any_of([*conditions, 'false'])}, false)"


def is_printed_marker(text: str, markers: Sequence[str]) -> str:
    """Return SQL that is true where `text`, a value of any type that was cast to STRING, is one of the markers."""
    forms = (form for marker in markers for form in _as_spark_prints(marker))
    return f"{text} IN ({', '.join(map(literal, forms))})"


def _has_form_of(value: str, kind: Type, marker: str) -> str | None:
    text = literal(marker)
    if kind.kind == "ARRAY":
        return any_of(
            [_is_only_element(value, kind.element, marker), _is_bytes(value, kind.element, marker)]
        )
    if kind.kind == "MAP":
        return f"CAST({value} AS STRING) = {literal(_as_map(marker))}"
    if kind.is_nested or kind.kind in ("VARIANT", "VOID"):
        return None
    if kind == STRING:
        return f"{value} IN ({text}, {literal(_as_json_object(marker))})"
    return f"{value} = try_cast({text} AS {kind.sql})"


def _is_only_element(array: str, element: Type, marker: str) -> str | None:
    if element.kind not in ("STRING", "BINARY"):
        return None
    return f"size({array}) = 1 AND CAST(get({array}, 0) AS STRING) IN ({literal(marker)}, {literal(_as_uuid(marker))})"


def _is_bytes(array: str, element: Type, marker: str) -> str | None:
    """In an array of numbers, the marker comes as its bytes, one an element."""
    if not element.is_number or len(marker) < _SHORTEST_AS_BYTES:
        return None
    return f"{array} = try_cast(array({_as_numbers(marker)}) AS ARRAY<{element.sql}>)"


def _as_spark_prints(marker: str) -> list[str]:
    """Return each form of the marker as `CAST(... AS STRING)` gives it."""
    texts = [
        marker,
        f"[{marker}]",
        f"[{_as_uuid(marker)}]",
        _as_map(marker),
        _as_json_object(marker),
    ]
    if len(marker) >= _SHORTEST_AS_BYTES:
        texts.append(f"[{_as_numbers(marker)}]")
    return texts


def _as_numbers(marker: str) -> str:
    return ", ".join(
        str(byte) for byte in memoryview(marker.encode()).cast("b")
    )  # Java's bytes have a sign


def _as_uuid(marker: str) -> str:
    """Return the element that stands for the marker in an array of UUIDs: Java's `UUID.nameUUIDFromBytes`."""
    return str(
        uuid.UUID(bytes=hashlib.md5(marker.encode(), usedforsecurity=False).digest(), version=3)
    )


def _as_map(marker: str) -> str:
    return f"{{{marker} -> {marker}}}"


def _as_json_object(marker: str) -> str:
    """Return the marker as it comes for an `hstore` column that is sent as JSON text."""
    return json.dumps({marker: marker}, separators=(",", ":"), ensure_ascii=False)
