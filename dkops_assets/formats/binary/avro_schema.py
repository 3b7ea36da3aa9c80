"""Works out from an Avro file's schema how fastavro is to decode its records, and which Arrow type holds them.

fastavro would make Python's dates of logical types, which end with the year 9999, and would not tell which member of a
union a value is. So it gets a plainer schema with the same encoding, and Arrow gives the numbers their meaning.
"""

import math
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa

from dkops_assets.contracts.types.spark_types import MAX_NESTING, Type
from dkops_assets.formats.binary.native import too_deep, unreadable_column
from dkops_assets.formats.binary.plain_columns import Storage
from dkops_assets.formats.binary.unions import member_name
from dkops_assets.formats.limits import UnreadableFile

_MOST_TYPES = 100_000  # named types that use each other twice would double at each level
_MOST_DIGITS = 38
_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
}
_MOMENTS = {
    ("date", "int"): pa.date32(),
    ("timestamp-millis", "long"): pa.timestamp("ms", "UTC"),
    ("timestamp-micros", "long"): pa.timestamp("us", "UTC"),
    ("local-timestamp-millis", "long"): pa.timestamp("ms"),
    ("local-timestamp-micros", "long"): pa.timestamp("us"),
}
# No column type holds these exactly, so they stay numbers unless the contract asks for a time or for text.
_MOMENTS_ON_REQUEST = {
    ("time-millis", "int"): pa.time32("ms"),
    ("time-micros", "long"): pa.time64("us"),
    ("timestamp-nanos", "long"): pa.timestamp("ns", "UTC"),
    ("local-timestamp-nanos", "long"): pa.timestamp("ns"),
}
_WIDENED_UNIONS = {
    frozenset({pa.int32(), pa.int64()}): pa.int64(),
    frozenset({pa.float32(), pa.float64()}): pa.float64(),
}


class Decoding(NamedTuple):
    """How to read the values of one Avro type."""

    schema: Any  # for fastavro
    arrow: pa.DataType
    leaves: tuple[Storage, ...] = (Storage.PLAIN,)  # for each type in it that has no parts


class _Place(NamedTuple):
    """Where in a file's schema a type stands."""

    column: str
    wanted: Type | None  # the declared type
    namespace: str
    enclosing: tuple[str, ...]  # the full names of the records around it
    depth: int

    def inside(self) -> "_Place":
        """Return the place of a field, an item or a map's value."""
        wanted = self.wanted if self.wanted and self.wanted.fields else None
        return self._replace(wanted=wanted, depth=self.depth + 1)

    @property
    def wants_meaning(self) -> bool:
        return (
            self.wanted is not None and not self.wanted.is_number and self.wanted.kind != "BINARY"
        )


def plan_decoding(schema: dict[str, Any], declared: Mapping[str, Type]) -> Decoding:
    """Return how to read a file's records. `declared` has the contract's types, by the file's names for the columns.

    Raises UnreadableFile for a schema that no table can hold, and LookupError or TypeError for one that is not Avro's.
    """
    return _Planner().plan_file(schema, declared)


class _Planner:
    """Walks one schema. A named type is planned anew for each use, since each column may want another reading of it."""

    def __init__(self) -> None:
        self._named: dict[
            str, tuple[dict[str, Any], str]
        ] = {}  # by full name: the type, and the namespace around it
        self._numbers = count()

    def plan_file(self, schema: dict[str, Any], declared: Mapping[str, Type]) -> Decoding:
        name = self._define(schema, "")
        columns = {}
        for field in schema["fields"]:
            place = _Place(
                field["name"], declared.get(field["name"]), name.rpartition(".")[0], (name,), 0
            )
            columns[field["name"]] = self._plan(field["type"], place)
        return self._record_of(columns)

    def _plan(self, schema: Any, place: _Place) -> Decoding:
        if place.depth > MAX_NESTING:
            raise too_deep()
        if next(self._numbers) > _MOST_TYPES:
            raise UnreadableFile(
                f"the file's columns have more than {_MOST_TYPES:,} fields. Leave some out"
            )
        if isinstance(schema, list):
            return self._plan_union(schema, place)
        if isinstance(schema, str):
            return self._plan_name(schema, place)
        kind = schema["type"]
        if kind in ("record", "error"):
            return self._plan_record(schema, place)
        if kind == "array":
            items = self._plan(schema["items"], place.inside())
            return Decoding(
                {"type": "array", "items": items.schema}, pa.list_(items.arrow), items.leaves
            )
        if kind == "map":
            values = self._plan(schema["values"], place.inside())
            arrow = pa.map_(pa.string(), values.arrow)
            return Decoding(
                {"type": "map", "values": values.schema}, arrow, (Storage.PLAIN, *values.leaves)
            )
        if kind == "enum":
            self._define(schema, place.namespace)
            return Decoding(self._new_type("enum", symbols=schema["symbols"]), pa.string())
        if kind in ("fixed", "bytes"):
            return self._plan_bytes(schema, place)
        moments = _MOMENTS | _MOMENTS_ON_REQUEST if place.wants_meaning else _MOMENTS
        moment = moments.get((schema.get("logicalType"), str(kind)))
        return Decoding(kind, moment) if moment else self._plan(kind, place)

    def _plan_name(self, name: str, place: _Place) -> Decoding:
        if name == "string":  # as bytes, so that one garbled text does not spoil its whole block
            return Decoding("bytes", pa.binary(), (Storage.TEXT,))
        if name in _PRIMITIVES:
            return Decoding(name, _PRIMITIVES[name])
        if f"{place.namespace}.{name}" in self._named:
            name = f"{place.namespace}.{name}"
        if name in place.enclosing:
            raise unreadable_column(
                place.column, "holds a record of its own type, which a table cannot"
            )
        schema, namespace = self._named[name]
        return self._plan(schema, place._replace(namespace=namespace))

    def _plan_record(self, schema: dict[str, Any], place: _Place) -> Decoding:
        name = self._define(schema, place.namespace)
        inside = place.inside()._replace(
            namespace=name.rpartition(".")[0], enclosing=(*place.enclosing, name)
        )
        fields = {field["name"]: self._plan(field["type"], inside) for field in schema["fields"]}
        if len(fields) < len(schema["fields"]):
            raise unreadable_column(place.column, "has two fields of the same name")
        return self._record_of(fields)

    def _plan_union(self, schemas: list[Any], place: _Place) -> Decoding:
        """Plan a union as Spark does: a struct with a field for each member, unless one type holds them all."""
        branches = [self._plan(schema, place) for schema in schemas]
        members = [branch for branch in branches if branch.schema != "null"]
        types = frozenset(member.arrow for member in members)
        plain = [branch.schema for branch in branches]
        if not members:
            return Decoding(plain, pa.null())
        if len(members) == 1:
            return members[0]._replace(schema=plain)
        if len(members) == 2 and types in _WIDENED_UNIONS:
            return Decoding(plain, _WIDENED_UNIONS[types])
        fields: dict[str, Decoding] = {}
        for position, branch in enumerate(branches):
            if branch.schema != "null":
                name = member_name(len(fields))
                fields[name] = branch
                plain[position] = self._record_of(
                    {name: branch}
                ).schema  # which is encoded just as its one field is
        return self._record_of(fields)._replace(schema=plain)

    def _plan_bytes(self, schema: dict[str, Any], place: _Place) -> Decoding:
        plain: dict[str, Any] = {"type": "bytes"}
        if schema["type"] == "fixed":
            self._define(schema, place.namespace)
            plain = self._new_type("fixed", size=schema["size"])
        if schema.get("logicalType") == "uuid" and plain.get("size") == 16 and place.wants_meaning:
            return Decoding(plain, pa.binary(16), (Storage.UUID,))
        if not _is_decimal(schema):
            return Decoding(plain, pa.binary())
        precision, scale = schema["precision"], schema.get("scale", 0)
        if precision <= _MOST_DIGITS:
            decimal = {"logicalType": "decimal", "precision": precision, "scale": scale}
            return Decoding(plain | decimal, pa.decimal128(precision, scale))
        if place.wanted and place.wanted.kind != "BINARY":
            raise unreadable_column(
                place.column, "is a decimal of over 38 digits, which Spark cannot hold"
            )
        return Decoding(plain, pa.binary())

    def _record_of(self, fields: Mapping[str, Decoding]) -> Decoding:
        schemas = [{"name": name, "type": field.schema} for name, field in fields.items()]
        arrow = pa.struct({name: field.arrow for name, field in fields.items()})
        leaves = tuple(leaf for field in fields.values() for leaf in field.leaves)
        return Decoding(self._new_type("record", fields=schemas), arrow, leaves)

    def _new_type(self, kind: str, **attributes: Any) -> dict[str, Any]:
        return {"type": kind, "name": f"type{next(self._numbers)}", **attributes}

    def _define(self, schema: dict[str, Any], outer_namespace: str) -> str:
        """Remember a named type, and return its full name."""
        name: str = schema["name"]
        namespace = schema.get("namespace", outer_namespace)
        if namespace and "." not in name:
            name = f"{namespace}.{name}"
        self._named[name] = (schema, outer_namespace)
        return name


def _is_decimal(schema: dict[str, Any]) -> bool:
    """Avro says to ignore a logical type whose attributes are impossible."""
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    if (
        schema.get("logicalType") != "decimal"
        or not isinstance(precision, int)
        or not isinstance(scale, int)
    ):
        return False
    if "size" in schema and precision > (8 * schema["size"] - 1) * math.log10(2):
        return False
    return precision > 0 and 0 <= scale <= precision
