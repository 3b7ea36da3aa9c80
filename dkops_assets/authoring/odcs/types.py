"""Chooses a contract's type for an ODCS property, and describes a contract's type as a property.

A property has a `logicalType` from the standard's short list, such as "number". It may also have
a `physicalType` in its database's own words, such as "NUMBER(10,2)", which `server_types` reads.
`servers` always lists the kinds of database that the document names, such as ["oracle"].

A *bare* type is an ARRAY, MAP or STRUCT whose inner types are not stated.
"""

from dataclasses import replace
from typing import Any

from dkops_assets.authoring.odcs.server_types import TypeChoice, read_physical_type
from dkops_assets.contracts.types.spark_types import (
    FLOAT_KINDS,
    INTEGER_BITS,
    STRING,
    TIME_KINDS,
    Type,
    array_of,
    parse_type,
)

_TYPE_BY_LOGICAL_TYPE = {
    "integer": "LONG",
    "number": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "object": "STRUCT",
    "array": "ARRAY",
    "map": "MAP",
}
_TYPE_BY_NUMBER_FORMAT = {
    "i8": "BYTE",
    "i16": "SHORT",
    "i32": "INTEGER",
    "u64": "DECIMAL(20,0)",
    "f32": "FLOAT",
    "i128": "STRING",  # these two have 39 digits, one more than a DECIMAL has
    "u128": "STRING",
}
# Any kind that is not listed has the logical type "string".
_LOGICAL_TYPE_BY_KIND = {
    "STRUCT": "object",
    "MAP": "object",
    "VARIANT": "object",
    "ARRAY": "array",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "TIMESTAMP": "timestamp",
    "TIMESTAMP_NTZ": "timestamp",
    "DECIMAL": "number",
    **dict.fromkeys(INTEGER_BITS, "integer"),
    **dict.fromkeys(FLOAT_KINDS, "number"),
}
_LARGEST_INTEGER = Type("DECIMAL", (38, 0))


def physical_name(element: dict[str, Any]) -> str:
    """Return the name that an ODCS object or property has in its database."""
    return str(element.get("physicalName") or element["name"])


def choose_type(odcs_property: dict[str, Any], servers: list[str]) -> Type:
    """Return a type that holds every value of a property, with its nested fields or items."""
    data_type = _read_stated_type(odcs_property, servers).type
    if data_type.is_nested and not data_type.is_bare:
        return data_type  # the physical type has spelled out the inner types
    fields = tuple(
        (physical_name(field), _choose_inner_type(field, servers))
        for field in odcs_property.get("properties", ())
    )
    if fields:
        return Type("STRUCT", fields=fields)
    if odcs_property.get("items"):
        return array_of(_choose_inner_type(odcs_property["items"], servers))
    return data_type


def describe_type(data_type: Type) -> dict[str, Any]:
    """Return the keys with which an ODCS property states a type, nested fields included."""
    keys: dict[str, Any] = {
        "logicalType": _LOGICAL_TYPE_BY_KIND.get(data_type.kind, "string"),
        "physicalType": format_type(data_type),
    }
    if data_type.kind == "FLOAT":
        keys["logicalTypeOptions"] = {"format": "f32"}
    if data_type.fields and data_type.kind == "STRUCT":
        keys["properties"] = [
            {"name": name} | describe_type(field_type) for name, field_type in data_type.fields
        ]
    if data_type.fields and data_type.kind == "ARRAY":
        keys["items"] = describe_type(data_type.element)
    return keys


def format_type(data_type: Type) -> str:
    """Return a type as text that keeps a VARCHAR's length, and quotes unusual field names."""
    return data_type.written if data_type.is_nested else str(data_type)


def type_warning(odcs_property: dict[str, Any], servers: list[str]) -> str | None:
    """Return what a person should check about the type chosen for a property, if anything."""
    choice = _read_stated_type(odcs_property, servers)
    data_type = choose_type(odcs_property, servers)
    outcome = f"{odcs_property.get('physicalType') or 'it'} became {format_type(data_type)}"
    if choice.is_number_as_text:
        return (
            f"{outcome}, as no DECIMAL is sure to hold all its values. "
            "Write one if you know their size."
        )
    if choice.has_finer_times:
        return (
            f"{outcome}, which holds microseconds. Write STRING if you need the digits after those."
        )
    if choice.is_size_guessed and data_type != STRING and not data_type.is_nested:
        return f"{outcome}. Check that: a value that does not fit will be invalid."
    return None


def _choose_inner_type(field: dict[str, Any], servers: list[str]) -> Type:
    """Return the type of a nested field or item. One of unknown shape is kept as JSON text."""
    data_type = choose_type(field, servers)
    return STRING if data_type.is_bare else data_type


def _read_stated_type(odcs_property: dict[str, Any], servers: list[str]) -> TypeChoice:
    """Choose by a property's physical type if that is known and credible, else by its logical type.

    The property's nested `properties` and `items` are not looked at.
    """
    choice = read_physical_type(odcs_property.get("physicalType", ""), servers)
    if choice and _is_physical_type_credible(choice.type, odcs_property, servers):
        return _refine_physical_type(choice, odcs_property, servers)
    return _read_logical_type(odcs_property)


def _refine_physical_type(
    choice: TypeChoice, odcs_property: dict[str, Any], servers: list[str]
) -> TypeChoice:
    """Correct the choice for a physical type where the logical type or its options say more.

    There are three cases. A NUMBER with no size that is logically an integer becomes DECIMAL(38,0).
    A float with the format "f32" and no known server becomes FLOAT. A timestamp with the option
    `timezone` gets a time zone.
    """
    options = odcs_property.get("logicalTypeOptions", {})
    has_no_size = odcs_property.get("physicalType", "").lower() in ("number", "numeric", "decimal")
    if choice.is_number_as_text and has_no_size and odcs_property.get("logicalType") == "integer":
        return TypeChoice(_LARGEST_INTEGER, is_size_guessed=True)
    if choice.type.kind == "DOUBLE" and options.get("format") == "f32" and not servers:
        return TypeChoice(Type("FLOAT"))
    if choice.type.kind == "TIMESTAMP_NTZ" and options.get("timezone"):
        return replace(choice, type=Type("TIMESTAMP"))
    return choice


def _read_logical_type(odcs_property: dict[str, Any]) -> TypeChoice:
    """Choose by the logical type, for a property whose physical type is missing or of no use.

    A physical type that is not understood may hold more than the usual type does. So the choice
    is then wider, or is marked as a guess.
    """
    logical_type = odcs_property.get("logicalType", "")
    options = odcs_property.get("logicalTypeOptions", {})
    has_physical_type = bool(odcs_property.get("physicalType"))
    if has_physical_type and logical_type == "number":
        return TypeChoice(STRING, is_number_as_text=True)  # a DOUBLE would round in silence
    if has_physical_type and logical_type == "integer":
        return TypeChoice(_LARGEST_INTEGER, is_size_guessed=True)
    if logical_type == "timestamp" and options.get("timezone") is False:
        return TypeChoice(Type("TIMESTAMP_NTZ"), is_size_guessed=has_physical_type)
    usual_type = _TYPE_BY_LOGICAL_TYPE.get(logical_type, "STRING")
    data_type = parse_type(_TYPE_BY_NUMBER_FORMAT.get(options.get("format", ""), usual_type))
    return TypeChoice(
        data_type,
        is_number_as_text=data_type == STRING and logical_type == "integer",
        is_size_guessed=has_physical_type,
    )


def _is_physical_type_credible(
    data_type: Type, odcs_property: dict[str, Any], servers: list[str]
) -> bool:
    """Tell whether the type that was read from `physicalType` fits the property's logical type.

    If the document names no server, a word may mean something else than we take it for. Oracle's
    LONG, for example, is text.
    """
    stated = odcs_property.get("logicalType")
    implied = _LOGICAL_TYPE_BY_KIND.get(data_type.kind, "string")
    if stated == "time" or (stated == "timestamp" and data_type.kind in ("DATE", "BINARY")):
        return False
    if servers or data_type.kind == "STRING" or stated in (None, implied):
        return True
    if stated == "string":
        return bool(odcs_property["physicalType"].upper() != "LONG")
    if stated in ("number", "integer"):
        return data_type.is_number
    if stated == "date":
        return data_type.kind in TIME_KINDS
    return bool(stated == "map" and implied == "object")
