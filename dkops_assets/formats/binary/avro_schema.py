"""Plans how fastavro is to decode an Avro file's records, and which Arrow type holds them.

Given the file's own schema, fastavro would make Python's dates, which end with the year 9999, and
would not tell which member of a union a value is. So `avro.AvroFile` gives it a plainer schema with
the same binary encoding, and the Arrow type then gives the numbers their meaning.
"""

import math
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa

from dkops_assets.contracts.types.spark_types import MAX_NESTING, Type
from dkops_assets.formats.binary.native import too_deep_error, unreadable_column_error
from dkops_assets.formats.binary.plain_columns import LeafEncoding
from dkops_assets.formats.binary.unions import member_name
from dkops_assets.formats.limits import UnreadableFile

_MAX_TYPES = 100_000  # named types that use each other twice would double at each level
_MAX_PRECISION = 38
_PRIMITIVE_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
}
# By Avro's logical type and the primitive type that stores it.
_TIME_TYPES = {
    ("date", "int"): pa.date32(),
    ("timestamp-millis", "long"): pa.timestamp("ms", "UTC"),
    ("timestamp-micros", "long"): pa.timestamp("us", "UTC"),
    ("local-timestamp-millis", "long"): pa.timestamp("ms"),
    ("local-timestamp-micros", "long"): pa.timestamp("us"),
}
# No column type holds these exactly. They stay numbers unless the contract asks for a time or text.
_TIME_TYPES_ON_REQUEST = {
    ("time-millis", "int"): pa.time32("ms"),
    ("time-micros", "long"): pa.time64("us"),
    ("timestamp-nanos", "long"): pa.timestamp("ns", "UTC"),
    ("local-timestamp-nanos", "long"): pa.timestamp("ns"),
}
# The unions of two types of which one holds the other.
_WIDENED_UNIONS = {
    frozenset({pa.int32(), pa.int64()}): pa.int64(),
    frozenset({pa.float32(), pa.float64()}): pa.float64(),
}


class Decoding(NamedTuple):
    """How to read the values of one Avro type.

    Attributes:
        schema: The plainer Avro schema by which fastavro decodes the values.
        arrow: The Arrow type that holds what fastavro returns.
        leaves: For each type without parts in `arrow`, in order, what the Arrow type does not
            show, such as that bytes are text.
    """

    schema: Any
    arrow: pa.DataType
    leaves: tuple[LeafEncoding, ...] = (LeafEncoding.PLAIN,)


class _Position(NamedTuple):
    """Where a type stands in a file's schema.

    Attributes:
        column: The name of the top-level field that it is in.
        declared: The type that the contract gives that column, if any.
        namespace: The Avro namespace in which names are looked up here.
        enclosing_records: The full names of the records around it.
        depth: How many types are around it, within the column.
    """

    column: str
    declared: Type | None
    namespace: str
    enclosing_records: tuple[str, ...]
    depth: int

    def step_inside(self) -> "_Position":
        """Return the position of this type's fields, items or map values.

        The column's declared type counts there only if it is a nested one that names inner types.
        """
        if self.declared and self.declared.fields:
            return self._replace(depth=self.depth + 1)
        return self._replace(declared=None, depth=self.depth + 1)

    @property
    def wants_logical_type(self) -> bool:
        """Tell whether the contract asks for a time's or UUID's meaning, and not its raw value."""
        if self.declared is None:
            return False
        return not self.declared.is_number and self.declared.kind != "BINARY"


def plan_decoding(schema: dict[str, Any], declared: Mapping[str, Type]) -> Decoding:
    """Return how to read the records of an Avro file.

    Args:
        schema: The file's schema, which is a record.
        declared: The contract's types, by the file's names for the columns.

    Raises:
        UnreadableFile: No table can hold the schema.
        LookupError: The schema is not valid Avro. That may also raise TypeError.
    """
    return _Planner().plan_file(schema, declared)


class _Planner:
    """Walks one file's schema, and returns a Decoding for each type in it.

    A named type is planned anew for each use, as each column may want it read in another way.
    """

    def __init__(self) -> None:
        # By full name: the type's schema, and the namespace around its definition.
        self._named_types: dict[str, tuple[dict[str, Any], str]] = {}
        self._type_counter = count()  # limits the work, and gives new types unique names

    def plan_file(self, schema: dict[str, Any], declared: Mapping[str, Type]) -> Decoding:
        """Plan the file's top-level record, whose fields are the columns."""
        record_name = self._register_name(schema, outer_namespace="")
        columns = {}
        for field in schema["fields"]:
            position = _Position(
                column=field["name"],
                declared=declared.get(field["name"]),
                namespace=_namespace_of(record_name),
                enclosing_records=(record_name,),
                depth=0,
            )
            columns[field["name"]] = self._plan_type(field["type"], position)
        return self._combine_into_record(columns)

    def _plan_type(self, schema: Any, position: _Position) -> Decoding:
        """Plan any Avro type: a list is a union, a text is a name, and a dict is a definition."""
        if position.depth > MAX_NESTING:
            raise too_deep_error()
        if next(self._type_counter) > _MAX_TYPES:
            raise UnreadableFile(
                f"the file's columns have more than {_MAX_TYPES:,} fields. Leave some out"
            )
        if isinstance(schema, list):
            return self._plan_union(schema, position)
        if isinstance(schema, str):
            return self._plan_name(schema, position)

        kind = schema["type"]
        if kind in ("record", "error"):
            return self._plan_record(schema, position)
        if kind == "array":
            items = self._plan_type(schema["items"], position.step_inside())
            plain_schema = {"type": "array", "items": items.schema}
            return Decoding(plain_schema, pa.list_(items.arrow), items.leaves)
        if kind == "map":
            values = self._plan_type(schema["values"], position.step_inside())
            plain_schema = {"type": "map", "values": values.schema}
            leaves = (LeafEncoding.PLAIN, *values.leaves)  # the first is for the keys
            return Decoding(plain_schema, pa.map_(pa.string(), values.arrow), leaves)
        if kind == "enum":
            self._register_name(schema, position.namespace)
            return Decoding(self._new_named_type("enum", symbols=schema["symbols"]), pa.string())
        if kind in ("fixed", "bytes"):
            return self._plan_bytes(schema, position)
        time_type = _find_time_type(schema, position)
        if time_type:
            return Decoding(kind, time_type)
        return self._plan_type(kind, position)  # any other logical type is ignored

    def _plan_name(self, name: str, position: _Position) -> Decoding:
        """Plan a primitive type, or a use of a type that the schema has defined earlier."""
        if name == "string":  # read as bytes, so that one garbled text does not spoil its block
            return Decoding("bytes", pa.binary(), (LeafEncoding.TEXT,))
        if name in _PRIMITIVE_TYPES:
            return Decoding(name, _PRIMITIVE_TYPES[name])
        if f"{position.namespace}.{name}" in self._named_types:
            name = f"{position.namespace}.{name}"
        if name in position.enclosing_records:
            raise unreadable_column_error(
                position.column, "holds a record of its own type, which a table cannot"
            )
        schema, namespace = self._named_types[name]
        return self._plan_type(schema, position._replace(namespace=namespace))

    def _plan_record(self, schema: dict[str, Any], position: _Position) -> Decoding:
        """Plan a record inside a column, which becomes a struct."""
        name = self._register_name(schema, position.namespace)
        inside = position.step_inside()._replace(
            namespace=_namespace_of(name), enclosing_records=(*position.enclosing_records, name)
        )
        fields = {
            field["name"]: self._plan_type(field["type"], inside) for field in schema["fields"]
        }
        if len(fields) < len(schema["fields"]):
            raise unreadable_column_error(position.column, "has two fields of the same name")
        return self._combine_into_record(fields)

    def _plan_union(self, schemas: list[Any], position: _Position) -> Decoding:
        """Plan a union as Spark does: as one type if that holds all members, else as a struct.

        The struct has a field for each member, which is each branch but "null".

        So `["null", "int", "long"]` becomes a long, and `["int", "string"]` becomes a struct with
        the fields member0 and member1.
        """
        branches = [self._plan_type(schema, position) for schema in schemas]
        members = [branch for branch in branches if branch.schema != "null"]
        member_types = frozenset(member.arrow for member in members)
        plain_schemas = [branch.schema for branch in branches]
        if not members:
            return Decoding(plain_schemas, pa.null())
        if len(members) == 1:
            return members[0]._replace(schema=plain_schemas)
        if len(members) == 2 and member_types in _WIDENED_UNIONS:
            return Decoding(plain_schemas, _WIDENED_UNIONS[member_types])

        # A record of one field is encoded just as that field is. Wrapping each member in one
        # makes fastavro return {"member1": value}, which tells the members apart.
        fields: dict[str, Decoding] = {}
        for index, branch in enumerate(branches):
            if branch.schema != "null":
                name = member_name(len(fields))
                fields[name] = branch
                plain_schemas[index] = self._combine_into_record({name: branch}).schema
        return self._combine_into_record(fields)._replace(schema=plain_schemas)

    def _plan_bytes(self, schema: dict[str, Any], position: _Position) -> Decoding:
        """Plan a `bytes` or `fixed` type, which may hold a UUID or a decimal.

        A decimal of over 38 digits stays bytes. If the contract declares its column as anything but
        BINARY, the file is refused.
        """
        plain_schema: dict[str, Any] = {"type": "bytes"}
        if schema["type"] == "fixed":
            self._register_name(schema, position.namespace)
            plain_schema = self._new_named_type("fixed", size=schema["size"])
        is_uuid = schema.get("logicalType") == "uuid" and plain_schema.get("size") == 16
        if is_uuid and position.wants_logical_type:
            return Decoding(plain_schema, pa.binary(16), (LeafEncoding.UUID,))
        if not _is_valid_decimal(schema):
            return Decoding(plain_schema, pa.binary())

        precision = schema["precision"]
        scale = schema.get("scale", 0)
        if precision <= _MAX_PRECISION:
            decimal = {"logicalType": "decimal", "precision": precision, "scale": scale}
            return Decoding(plain_schema | decimal, pa.decimal128(precision, scale))
        if position.declared and position.declared.kind != "BINARY":
            raise unreadable_column_error(
                position.column, "is a decimal of over 38 digits, which Spark cannot hold"
            )
        return Decoding(plain_schema, pa.binary())

    def _combine_into_record(self, fields: Mapping[str, Decoding]) -> Decoding:
        """Return the Decoding of a record whose fields are planned already."""
        field_schemas = [{"name": name, "type": field.schema} for name, field in fields.items()]
        arrow = pa.struct({name: field.arrow for name, field in fields.items()})
        leaves: list[LeafEncoding] = []
        for field in fields.values():
            leaves += field.leaves
        return Decoding(self._new_named_type("record", fields=field_schemas), arrow, tuple(leaves))

    def _new_named_type(self, kind: str, **attributes: Any) -> dict[str, Any]:
        """Return the schema of a record, enum or fixed, with the unique name that Avro requires."""
        return {"type": kind, "name": f"type{next(self._type_counter)}", **attributes}

    def _register_name(self, schema: dict[str, Any], outer_namespace: str) -> str:
        """Remember a named type for its later uses, and return its full name."""
        name: str = schema["name"]
        namespace = schema.get("namespace", outer_namespace)
        if namespace and "." not in name:
            name = f"{namespace}.{name}"
        self._named_types[name] = (schema, outer_namespace)
        return name


def _namespace_of(full_name: str) -> str:
    """Return the namespace of an Avro name: "com.shop" for "com.shop.Order"."""
    return full_name.rpartition(".")[0]


def _find_time_type(schema: dict[str, Any], position: _Position) -> pa.DataType | None:
    """Return the Arrow type for a logical date or time, or None if the value stays as stored."""
    key: Any = (schema.get("logicalType"), str(schema["type"]))
    if position.wants_logical_type and key in _TIME_TYPES_ON_REQUEST:
        return _TIME_TYPES_ON_REQUEST[key]
    return _TIME_TYPES.get(key)


def _is_valid_decimal(schema: dict[str, Any]) -> bool:
    """Tell whether a type is a decimal with a possible precision and scale.

    Avro says to ignore a logical type whose attributes are impossible.
    """
    if schema.get("logicalType") != "decimal":
        return False
    precision = schema.get("precision")
    scale = schema.get("scale", 0)
    if not isinstance(precision, int) or not isinstance(scale, int):
        return False
    if "size" in schema:
        # A `fixed` type has `size` bytes, of which one bit is the sign.
        digits_that_fit = (8 * schema["size"] - 1) * math.log10(2)
        if precision > digits_that_fit:
            return False
    return precision > 0 and 0 <= scale <= precision
