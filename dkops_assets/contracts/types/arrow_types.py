"""The Arrow type that holds each of a contract's types, for code that reads or writes rows without Spark."""

import pyarrow as pa

from dkops_assets.contracts.types.spark_types import Type, array_of, map_of

_PLAIN_TYPES = {
    "STRING": pa.string(),
    "BOOLEAN": pa.bool_(),
    "BINARY": pa.binary(),
    "BYTE": pa.int8(),
    "SHORT": pa.int16(),
    "INTEGER": pa.int32(),
    "LONG": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
    "TIMESTAMP_NTZ": pa.timestamp("us"),
    "VARIANT": pa.string(),
    "VOID": pa.null(),
}
_KINDS_BY_ARROW_NAME = {
    "null": "VOID",
    "bool": "BOOLEAN",
    "int8": "BYTE",
    **dict.fromkeys(("int16", "uint8"), "SHORT"),
    **dict.fromkeys(("int32", "uint16"), "INTEGER"),
    **dict.fromkeys(("int64", "uint32", "duration"), "LONG"),
    **dict.fromkeys(("halffloat", "float"), "FLOAT"),
    "double": "DOUBLE",
    **dict.fromkeys(("date32", "date64"), "DATE"),
    **dict.fromkeys(("binary", "large_binary", "binary_view", "fixed_size_binary"), "BINARY"),
}


def arrow_type(kind: Type) -> pa.DataType:
    """Return the Arrow type for a contract's type. Arrow has no VARIANT, so one is held as its JSON text."""
    if kind.kind == "DECIMAL":
        return pa.decimal128(*kind.size)
    inner = {name: arrow_type(field) for name, field in kind.fields}
    if kind.kind == "ARRAY":
        return pa.list_(pa.field("element", inner["element"]))
    if kind.kind == "MAP":
        return pa.map_(inner["key"], inner["value"])
    if kind.kind == "STRUCT":
        return pa.struct(inner)
    return _PLAIN_TYPES[kind.kind]


def contract_type(kind: pa.DataType) -> Type:
    """Return the smallest of a contract's types that holds every value of an Arrow type."""
    if pa.types.is_timestamp(kind):
        return Type("TIMESTAMP" if kind.tz else "TIMESTAMP_NTZ")
    if pa.types.is_decimal(kind):
        return Type("DECIMAL", (kind.precision, kind.scale))
    if kind == pa.uint64():
        return Type("DECIMAL", (20, 0))
    if pa.types.is_map(kind):
        return map_of(contract_type(kind.key_type), contract_type(kind.item_type))
    if pa.types.is_struct(kind):
        return Type(
            "STRUCT", fields=tuple((field.name, contract_type(field.type)) for field in kind)
        )
    if kind.num_fields:
        return array_of(contract_type(kind.value_type))
    name = str(kind).partition("[")[0]
    return Type(_KINDS_BY_ARROW_NAME.get(name, "STRING"))
