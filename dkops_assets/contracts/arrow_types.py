"""The Arrow type that holds each of a contract's types, for code that reads or writes rows without Spark."""

import pyarrow as pa

from dkops_assets.contracts.types import Type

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
