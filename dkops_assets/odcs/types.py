"""A property's type as ours, and ours as a property."""

from contextlib import suppress
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError

from dkops_assets.contracts.types import FLOATS, INTEGER_BITS, STRING, Type, array_of, parse_type

_BY_LOGICAL = {"integer": "LONG", "number": "DOUBLE", "boolean": "BOOLEAN", "date": "DATE", "timestamp": "TIMESTAMP"}
_BY_LOGICAL |= {"object": "STRUCT", "array": "ARRAY", "map": "MAP"}
_BY_FORMAT = {"i8": "BYTE", "i16": "SHORT", "i32": "INTEGER", "u64": "DECIMAL(20,0)", "f32": "FLOAT"}
_BY_FORMAT |= dict.fromkeys(("i128", "u128"), "DECIMAL(38,0)")
_LOGICAL = {"STRUCT": "object", "MAP": "object", "VARIANT": "object", "ARRAY": "array", "BOOLEAN": "boolean"}
_LOGICAL |= {"DATE": "date", "TIMESTAMP": "timestamp", "TIMESTAMP_NTZ": "timestamp", "DECIMAL": "number"}
_LOGICAL |= dict.fromkeys(INTEGER_BITS, "integer") | dict.fromkeys(FLOATS, "number")
_DIALECTS = ("postgres", "snowflake", "bigquery", "tsql")


def name_of(element: dict[str, Any]) -> str:
    return str(element.get("physicalName") or element["name"])


def type_of(element: dict[str, Any]) -> Type:
    """By its `physicalType` if that is a type of some common database, else by its `logicalType`."""
    options = element.get("logicalTypeOptions", {})
    logical = _BY_FORMAT.get(options.get("format", "")) or _BY_LOGICAL.get(element.get("logicalType", ""), "STRING")
    physical = _physical(element.get("physicalType", ""))
    kind = physical if physical and _agrees(physical, element) else parse_type(logical)
    if kind.kind == "FLOAT" and logical != "FLOAT":
        return Type("DOUBLE")  # most databases' FLOAT has eight bytes
    if kind.is_nested and not kind.is_bare:
        return kind
    if fields := tuple((name_of(field), _shaped(type_of(field))) for field in element.get("properties", ())):
        return Type("STRUCT", fields=fields)
    return array_of(_shaped(type_of(element["items"]))) if element.get("items") else kind


def as_property(kind: Type) -> dict[str, Any]:
    described: dict[str, Any] = {"logicalType": _LOGICAL.get(kind.kind, "string"), "physicalType": written(kind)}
    if kind.kind == "FLOAT":
        described["logicalTypeOptions"] = {"format": "f32"}
    if kind.fields and kind.kind == "STRUCT":
        described["properties"] = [{"name": name} | as_property(inner) for name, inner in kind.fields]
    if kind.fields and kind.kind == "ARRAY":
        described["items"] = as_property(kind.element)
    return described


def written(kind: Type) -> str:
    return kind.written if kind.is_nested else str(kind)


def is_guessed(element: dict[str, Any]) -> bool:
    """Whether its `physicalType` was given, and may hold values that the type which it gets does not."""
    text, kind = element.get("physicalType", ""), type_of(element)
    physical = _physical(text)
    return bool(text) and kind != STRING and not kind.is_nested and not (physical and _agrees(physical, element))


def _agrees(kind: Type, element: dict[str, Any]) -> bool:
    """Databases use one word for different types: Oracle's DATE has a time, and its LONG is text."""
    logical, ours = element.get("logicalType"), _LOGICAL.get(kind.kind, "string")
    if logical == "time" or "unsigned" in element["physicalType"].lower():
        return False
    alike = {("number", "integer"), ("integer", "number"), ("date", "timestamp"), ("map", "object")}
    is_text_of_another = logical == "string" and element["physicalType"].upper() != "LONG"
    return logical in (None, ours) or (logical, ours) in alike or is_text_of_another or kind == STRING


def _physical(text: str) -> Type | None:
    with suppress(ValueError):  # it is not in Spark's spelling
        return parse_type(text)
    for dialect in _DIALECTS if text else ():
        with suppress(ValueError, SqlglotError):  # nor in this one's, or Spark has no such type
            return parse_type(exp.DataType.build(text, dialect=dialect).sql("spark"))
    return None


def _shaped(kind: Type) -> Type:
    """Inside another type, one whose shape is not given is kept as its JSON text."""
    return STRING if kind.is_bare else kind
