"""Converts a contract's types to Arrow's and back, for code that handles rows without Spark."""

import pyarrow as pa

from dkops_assets.contracts.types.spark_types import Type, array_of, map_of

_ARROW_TYPE_BY_KIND = {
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
# Spark has no unsigned integers, so each takes the next larger signed one.
_KIND_BY_ARROW_NAME = {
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


def convert_to_arrow_type(data_type: Type) -> pa.DataType:
    """Return the Arrow type that holds a contract's type.

    Arrow has no VARIANT, so one is held as its JSON text.
    """
    if data_type.kind == "DECIMAL":
        precision, scale = data_type.size
        return pa.decimal128(precision, scale)
    inner_types = {name: convert_to_arrow_type(field_type) for name, field_type in data_type.fields}
    if data_type.kind == "ARRAY":
        return pa.list_(pa.field("element", inner_types["element"]))
    if data_type.kind == "MAP":
        return pa.map_(inner_types["key"], inner_types["value"])
    if data_type.kind == "STRUCT":
        return pa.struct(inner_types)
    return _ARROW_TYPE_BY_KIND[data_type.kind]


def convert_from_arrow_type(data_type: pa.DataType) -> Type:
    """Return the smallest contract type that holds every value of an Arrow type.

    An Arrow type with no counterpart, such as a time of day, gives STRING.
    """
    if pa.types.is_timestamp(data_type):
        return Type("TIMESTAMP" if data_type.tz else "TIMESTAMP_NTZ")
    if pa.types.is_decimal(data_type):
        return Type("DECIMAL", (data_type.precision, data_type.scale))
    if data_type == pa.uint64():
        return Type("DECIMAL", (20, 0))
    if pa.types.is_map(data_type):
        return map_of(
            convert_from_arrow_type(data_type.key_type),
            convert_from_arrow_type(data_type.item_type),
        )
    if pa.types.is_struct(data_type):
        fields = tuple((field.name, convert_from_arrow_type(field.type)) for field in data_type)
        return Type("STRUCT", fields=fields)
    if data_type.num_fields:  # one of Arrow's kinds of list
        return array_of(convert_from_arrow_type(data_type.value_type))
    name_without_unit = str(data_type).partition("[")[0]  # "date32[day]" gives "date32"
    return Type(_KIND_BY_ARROW_NAME.get(name_without_unit, "STRING"))
