"""The Spark types of what Parquet and Avro files declare."""

from typing import Any

from dkops_assets.contracts.types.spark_types import (
    LONG,
    STRING,
    VOID,
    Type,
    array_of,
    map_of,
    parse_type,
)

# A proposal leaves small numbers room to grow. A time without a zone would raise the table's protocol.
_PROPOSED_INSTEAD = {"BYTE": "INTEGER", "SHORT": "INTEGER", "TIMESTAMP_NTZ": "TIMESTAMP"}
_AVRO = {
    "boolean": "BOOLEAN",
    "int": "INTEGER",
    "long": "LONG",
    "float": "FLOAT",
    "double": "DOUBLE",
}
_AVRO_LOGICAL = {
    "date": "DATE",
    **dict.fromkeys(("timestamp-millis", "timestamp-micros", "timestamp-nanos"), "TIMESTAMP"),
    **dict.fromkeys(("time-millis", "time-micros", "uuid"), "STRING"),
    **dict.fromkeys(
        ("local-timestamp-millis", "local-timestamp-micros", "local-timestamp-nanos"),
        "TIMESTAMP_NTZ",
    ),
}


def proposed_type(stored: Type) -> Type:
    """Return the type to propose for a Parquet column."""
    fields = tuple((name, proposed_type(inner)) for name, inner in stored.fields)
    return Type(_PROPOSED_INSTEAD.get(stored.kind, stored.kind), stored.size, fields)


def from_avro(schema: Any, named: dict[str, Type]) -> Type:
    """`named` gathers the types that the schema may refer to later by name."""
    if isinstance(schema, list):
        members = [from_avro(member, named) for member in schema if member != "null"]
        if len(members) > 1 and set(members) in (
            {parse_type("INT"), LONG},
            {Type("FLOAT"), Type("DOUBLE")},
        ):
            return LONG if LONG in members else Type("DOUBLE")
        return STRING if len(members) > 1 else next(iter(members), VOID)
    if isinstance(schema, str):
        if schema in ("bytes", "fixed"):
            return Type("BINARY")
        return (
            parse_type(_AVRO[schema])
            if schema in _AVRO
            else named.get(schema.rpartition(".")[2], STRING)
        )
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
        return Type(
            "STRUCT",
            fields=tuple((f["name"], from_avro(f["type"], named)) for f in schema["fields"]),
        )
    if schema["type"] == "array":
        return array_of(from_avro(schema["items"], named))
    if schema["type"] == "map":
        return map_of(STRING, from_avro(schema["values"], named))
    return from_avro(schema["type"], named)
