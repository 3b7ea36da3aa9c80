"""A property's type as ours, and ours as a property."""

from dataclasses import replace
from typing import Any

from dkops_assets.authoring.odcs.server_types import Reading, read_type
from dkops_assets.contracts.types.spark_types import (
    FLOATS,
    INTEGER_BITS,
    STRING,
    TIMES,
    Type,
    array_of,
    parse_type,
)

_BY_LOGICAL = {
    "integer": "LONG",
    "number": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
}
_BY_LOGICAL |= {"object": "STRUCT", "array": "ARRAY", "map": "MAP"}
_BY_FORMAT = {
    "i8": "BYTE",
    "i16": "SHORT",
    "i32": "INTEGER",
    "u64": "DECIMAL(20,0)",
    "f32": "FLOAT",
}
_BY_FORMAT |= dict.fromkeys(("i128", "u128"), "STRING")  # 39 digits, one more than a DECIMAL has
_LOGICAL = {
    "STRUCT": "object",
    "MAP": "object",
    "VARIANT": "object",
    "ARRAY": "array",
    "BOOLEAN": "boolean",
}
_LOGICAL |= {
    "DATE": "date",
    "TIMESTAMP": "timestamp",
    "TIMESTAMP_NTZ": "timestamp",
    "DECIMAL": "number",
}
_LOGICAL |= dict.fromkeys(INTEGER_BITS, "integer") | dict.fromkeys(FLOATS, "number")
_WHOLE = Type("DECIMAL", (38, 0))


def name_of(element: dict[str, Any]) -> str:
    return str(element.get("physicalName") or element["name"])


def type_of(element: dict[str, Any], servers: list[str]) -> Type:
    """Return a type that holds every value of a property. `servers` give its `physicalType` a meaning."""
    kind = _reading(element, servers).type
    if kind.is_nested and not kind.is_bare:
        return kind
    fields = tuple(
        (name_of(field), _shaped(type_of(field, servers)))
        for field in element.get("properties", ())
    )
    if fields:
        return Type("STRUCT", fields=fields)
    if element.get("items"):
        return array_of(_shaped(type_of(element["items"], servers)))
    return kind


def as_property(kind: Type) -> dict[str, Any]:
    described: dict[str, Any] = {
        "logicalType": _LOGICAL.get(kind.kind, "string"),
        "physicalType": written(kind),
    }
    if kind.kind == "FLOAT":
        described["logicalTypeOptions"] = {"format": "f32"}
    if kind.fields and kind.kind == "STRUCT":
        described["properties"] = [
            {"name": name} | as_property(inner) for name, inner in kind.fields
        ]
    if kind.fields and kind.kind == "ARRAY":
        described["items"] = as_property(kind.element)
    return described


def written(kind: Type) -> str:
    return kind.written if kind.is_nested else str(kind)


def doubt_about(element: dict[str, Any], servers: list[str]) -> str | None:
    """Return what a person should know about the type that a property got, if anything."""
    reading, kind = _reading(element, servers), type_of(element, servers)
    became = f"{element.get('physicalType') or 'it'} became {written(kind)}"
    if reading.is_number_as_text:
        return f"{became}, as no DECIMAL is sure to hold all its values. Write one if you know their size."
    if reading.has_finer_times:
        return (
            f"{became}, which holds microseconds. Write STRING if you need the digits after those."
        )
    if reading.is_size_guessed and kind != STRING and not kind.is_nested:
        return f"{became}. Check that: a value that does not fit will be invalid."
    return None


def _reading(element: dict[str, Any], servers: list[str]) -> Reading:
    text, logical = element.get("physicalType", ""), element.get("logicalType", "")
    options = element.get("logicalTypeOptions", {})
    physical = read_type(text, servers)
    if physical and _agrees(physical.type, element, servers):
        if (
            physical.is_number_as_text
            and logical == "integer"
            and text.lower() in ("number", "numeric", "decimal")
        ):
            return Reading(_WHOLE, is_size_guessed=True)
        if physical.type.kind == "DOUBLE" and options.get("format") == "f32" and not servers:
            return Reading(Type("FLOAT"))
        if physical.type.kind == "TIMESTAMP_NTZ" and options.get("timezone"):
            return replace(physical, type=Type("TIMESTAMP"))
        return physical
    if text and logical == "number":
        return Reading(STRING, is_number_as_text=True)  # a DOUBLE would round in silence
    if text and logical == "integer":
        return Reading(_WHOLE, is_size_guessed=True)
    if logical == "timestamp" and options.get("timezone") is False:
        return Reading(Type("TIMESTAMP_NTZ"), is_size_guessed=bool(text))
    kind = parse_type(
        _BY_FORMAT.get(options.get("format", "")) or _BY_LOGICAL.get(logical, "STRING")
    )
    return Reading(
        kind, is_number_as_text=kind == STRING and logical == "integer", is_size_guessed=bool(text)
    )


def _agrees(kind: Type, element: dict[str, Any], servers: list[str]) -> bool:
    """Whether to believe the physical type. With no server, it may mean something else: Oracle's LONG is text."""
    logical, ours = element.get("logicalType"), _LOGICAL.get(kind.kind, "string")
    if logical == "time" or (logical == "timestamp" and kind.kind in ("DATE", "BINARY")):
        return False
    if servers or kind.kind == "STRING" or logical in (None, ours):
        return True
    if logical == "string":
        return bool(element["physicalType"].upper() != "LONG")
    is_number = kind.is_number and logical in ("number", "integer")
    return (
        is_number
        or (logical == "date" and kind.kind in TIMES)
        or (logical, ours) == ("map", "object")
    )


def _shaped(kind: Type) -> Type:
    """Inside another type, one whose shape is not given is kept as its JSON text."""
    return STRING if kind.is_bare else kind
