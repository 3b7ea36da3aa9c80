"""The Spark types of what Parquet and Avro files declare."""

from typing import Any

import pyarrow as pa

from dkops_assets.contracts.types import LONG, STRING, TIMESTAMP, VOID, Type, array_of, map_of, parse_type

_ARROW = {
    "bool": "BOOLEAN",
    **dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16"), "INTEGER"),
    **dict.fromkeys(("int64", "uint32"), "LONG"),
    "uint64": "DECIMAL(20,0)",
    "float": "FLOAT",
    "double": "DOUBLE",
    **dict.fromkeys(("date32", "date64"), "DATE"),
    **dict.fromkeys(("binary", "large_binary", "binary_view", "fixed_size_binary"), "BINARY"),
}
_AVRO = {"boolean": "BOOLEAN", "int": "INTEGER", "long": "LONG", "float": "FLOAT", "double": "DOUBLE"}
_AVRO_LOGICAL = {
    "date": "DATE",
    **dict.fromkeys(("timestamp-millis", "timestamp-micros", "timestamp-nanos"), "TIMESTAMP"),
    **dict.fromkeys(("time-millis", "time-micros", "uuid"), "STRING"),
    **dict.fromkeys(("local-timestamp-millis", "local-timestamp-micros", "local-timestamp-nanos"), "TIMESTAMP_NTZ"),
}


def from_arrow(type: pa.DataType) -> Type:
    if pa.types.is_null(type):
        return VOID
    if pa.types.is_timestamp(type):
        return TIMESTAMP
    if pa.types.is_duration(type):
        return LONG
    if pa.types.is_decimal(type):
        return Type("DECIMAL", (type.precision, type.scale))
    if pa.types.is_map(type):
        return map_of(from_arrow(type.key_type), from_arrow(type.item_type))
    if pa.types.is_struct(type):
        return Type("STRUCT", fields=tuple((field.name, from_arrow(field.type)) for field in type))
    if type.num_fields:
        return array_of(from_arrow(type.value_type))
    return parse_type(_ARROW.get(str(type).partition("[")[0], "STRING"))


def from_avro(schema: Any, named: dict[str, Type]) -> Type:
    """`named` gathers the types that the schema may refer to later by name."""
    if isinstance(schema, list):
        members = [from_avro(member, named) for member in schema if member != "null"]
        if len(members) > 1 and set(members) in ({parse_type("INT"), LONG}, {Type("FLOAT"), Type("DOUBLE")}):
            return LONG if LONG in members else Type("DOUBLE")
        return STRING if len(members) > 1 else next(iter(members), VOID)
    if isinstance(schema, str):
        if schema in ("bytes", "fixed"):
            return Type("BINARY")
        return parse_type(_AVRO[schema]) if schema in _AVRO else named.get(schema.rpartition(".")[2], STRING)
    found = _avro_object(schema, named)
    if "name" in schema:
        named[schema["name"].rpartition(".")[2]] = found
    return found


def _avro_object(schema: dict[str, Any], named: dict[str, Type]) -> Type:
    logical = schema.get("logicalType")
    if logical == "decimal":
        return (
            Type("DECIMAL", (schema["precision"], schema.get("scale", 0)))
            if schema["precision"] <= 38
            else Type("BINARY")
        )
    if logical in _AVRO_LOGICAL:
        return parse_type(_AVRO_LOGICAL[logical])
    if schema["type"] == "record":
        return Type("STRUCT", fields=tuple((f["name"], from_avro(f["type"], named)) for f in schema["fields"]))
    if schema["type"] == "array":
        return array_of(from_avro(schema["items"], named))
    if schema["type"] == "map":
        return map_of(STRING, from_avro(schema["values"], named))
    return from_avro(schema["type"], named)
