"""Checks an Avro file, and copies it under a schema that Spark reads without losing what its types mean.

Spark reads a time, a fixed UUID or nanoseconds as a bare number or bytes. A record with one field is encoded exactly as
that field is, so the copy's schema wraps each such type in one that is named after it. The blocks are not touched.
"""

import json
import shutil
from collections.abc import Iterator
from itertools import count
from typing import IO, Any, cast

import fastavro

from dkops_assets.contracts.types import Type
from dkops_assets.formats.binary.native import NativeFile, check_shape, reading, unreadable_column
from dkops_assets.formats.content.streams import CHUNK_SIZE, size_of
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.matching import match_names
from dkops_assets.formats.records import Records

WRAPPED = "__avro_"  # before the logical type, in the name of a wrapper's field
_METADATA: Any = {"type": "map", "values": "bytes"}
_SYNC_SIZE = 16
_LOST_BY_SPARK = {
    *(("time-millis", "int"), ("time-micros", "long"), ("uuid", "fixed")),
    *(("timestamp-nanos", "long"), ("local-timestamp-nanos", "long")),
}


class AvroFormat(FileFormat):
    def read(self, content: IO[bytes], notes: list[str]) -> Iterator[Records]:
        raise NotImplementedError


class AvroFile(NativeFile):
    format, magic = "avro", b"Obj\x01"

    def _open(self) -> None:
        self._content.seek(len(self.magic))
        self._metadata = cast(dict[str, bytes], fastavro.schemaless_reader(self._content, _METADATA, None))
        self._blocks_at = self._content.tell()
        self.schema = schema = json.loads(self._metadata["avro.schema"])
        if not isinstance(schema, dict) or schema.get("type") != "record":
            raise UnreadableFile("the Avro file holds single values, not records")
        names = [field["name"] for field in schema["fields"]]
        check_shape(names, _depth(schema) - 1)
        types = {column.name: column.data_type for column in self._columns}
        declared = {found[0]: types[column] for column, found in match_names(names, self._columns).items()}
        self._numbers = count()
        self._with_lost_types: dict[str, Any] = {}  # the named types that are converted anew for each use
        fields = [
            field
            | {"type": self._portable(field["type"], field["name"], declared.get(field["name"]), *self._names(schema))}
            for field in schema["fields"]
        ]
        self._readable = schema | {"fields": fields}
        if self._readable != schema:
            self._readable = _without_defaults(self._readable)  # they may not fit the new types, and are never used
        self.schema_key = json.dumps(self._readable, sort_keys=True)

    def count(self) -> int:
        """Walks the blocks without unpacking them, so that every codec of Spark's is accepted."""
        content, size = self._content, size_of(self._content)
        content.seek(self._blocks_at)
        sync, records = content.read(_SYNC_SIZE), 0
        with reading(self.format):
            while content.tell() < size:
                rows: Any = fastavro.schemaless_reader(content, "long", None)
                length: Any = fastavro.schemaless_reader(content, "long", None)
                if rows < 0 or not 0 <= length <= size:
                    raise ValueError("a block has an impossible size")
                content.seek(length, 1)
                if content.read(_SYNC_SIZE) != sync:
                    raise ValueError("a block does not end with the sync marker")
                records += rows
            if len(sync) < _SYNC_SIZE:
                raise ValueError("the header is incomplete")
        return records

    def copy(self, target: IO[bytes]) -> int:
        records = self.count()
        self._content.seek(0 if self._readable == self.schema else self._blocks_at)
        if self._readable != self.schema:
            target.write(self.magic)
            fastavro.schemaless_writer(target, _METADATA, self._metadata | {"avro.schema": self.schema_key.encode()})
        shutil.copyfileobj(self._content, target, CHUNK_SIZE)
        return records

    def _portable(self, schema: Any, column: str, wanted: Type | None, *within: str) -> Any:
        """`wanted` is the column's declared type. Without one to convert to, a value stays the number that it is."""
        if isinstance(schema, list):
            return [self._portable(member, column, wanted, *within) for member in schema]
        if isinstance(schema, str):
            if schema in within:
                raise unreadable_column(column, "holds a record of its own type, which a table cannot")
            if known := self._with_lost_types.get(schema):
                return self._portable(self._renamed(known), column, wanted, *within)
            return schema
        kind, logical = schema["type"], schema.get("logicalType")
        if "name" in schema and self._has_lost_type(schema):
            self._with_lost_types |= dict.fromkeys(self._names(schema), schema)
        inner = wanted if wanted and wanted.fields else None
        if kind == "record":
            within = (*within, *self._names(schema))
            fields = [f | {"type": self._portable(f["type"], column, inner, *within)} for f in schema["fields"]]
            return schema | {"fields": fields}
        if part := {"array": "items", "map": "values"}.get(str(kind)):
            return schema | {part: self._portable(schema[part], column, inner, *within)}
        bare = {key: value for key, value in schema.items() if key != "logicalType"}
        if logical == "decimal" and schema.get("precision", 0) > 38:
            if wanted and wanted.kind != "BINARY":
                raise unreadable_column(column, "is a decimal of over 38 digits, which Spark cannot hold")
            return bare
        if (logical, str(kind)) not in _LOST_BY_SPARK:
            return schema
        if not wanted or wanted.is_number or wanted.kind == "BINARY":
            return bare
        if logical.endswith("nanos"):
            self.note_cut_digits(column)
        field = {"name": WRAPPED + logical.replace("-", "_"), "type": bare}
        return {"type": "record", "name": f"dkops_wrapper_{next(self._numbers)}", "fields": [field]}

    def _has_lost_type(self, schema: Any) -> bool:
        if isinstance(schema, str):
            return schema in self._with_lost_types
        if isinstance(schema, list):
            return any(map(self._has_lost_type, schema))
        inner = [field["type"] for field in schema.get("fields", ())] or schema.get("items") or schema.get("values")
        return (schema.get("logicalType"), str(schema["type"])) in _LOST_BY_SPARK or self._has_lost_type(inner or [])

    def _renamed(self, schema: Any) -> Any:
        """A schema may define a name only once."""
        if not isinstance(schema, dict):
            return list(map(self._renamed, schema)) if isinstance(schema, list) else schema
        copy = {key: self._renamed(value) for key, value in schema.items()}
        is_named = schema.get("type") in ("record", "enum", "fixed")
        return copy | {"name": f"{schema['name']}_dkops_{next(self._numbers)}"} if is_named else copy

    def _names(self, record: dict[str, Any]) -> tuple[str, ...]:
        name = record["name"]
        return name, name.rpartition(".")[2], f"{record.get('namespace', self.schema.get('namespace'))}.{name}"


def _without_defaults(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {key: _without_defaults(value) for key, value in schema.items() if key != "default"}
    return list(map(_without_defaults, schema)) if isinstance(schema, list) else schema


def _depth(schema: Any) -> int:
    if isinstance(schema, list):
        return max(map(_depth, schema), default=0)
    if not isinstance(schema, dict):
        return 0
    inner = [field["type"] for field in schema.get("fields", ())] or schema.get("items") or schema.get("values")
    return 1 + _depth(inner) if inner else 0
