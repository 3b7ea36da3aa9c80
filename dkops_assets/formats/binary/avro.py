"""Reads an Avro file, for a run or for `dkops infer`.

`avro_blocks` unpacks the file's blocks. fastavro then decodes their records, by a schema that
`avro_schema` has prepared so that the values suit Arrow.
"""

import io
import json
from collections.abc import Iterator
from typing import IO, Any

import fastavro
import pyarrow as pa

from dkops_assets.contracts.types.spark_types import (
    LONG,
    STRING,
    VOID,
    Type,
    array_of,
    map_of,
    parse_type,
)
from dkops_assets.formats.binary.avro_blocks import AvroBlocks
from dkops_assets.formats.binary.avro_schema import plan_decoding
from dkops_assets.formats.binary.native import NativeFile
from dkops_assets.formats.content.file_kinds import AVRO_MAGIC
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.samples import SchemaSample

# Batches are small, since as Python's objects they take many times their room in the file.
_BATCH_BYTES = 2**20
_BATCH_ROWS = 2**14

_MOST_DECIMAL_DIGITS = 38
_PRIMITIVE_TYPES = {
    "boolean": "BOOLEAN",
    "int": "INTEGER",
    "long": "LONG",
    "float": "FLOAT",
    "double": "DOUBLE",
    "bytes": "BINARY",
    "fixed": "BINARY",
}
_LOGICAL_TYPES = {
    "date": "DATE",
    "timestamp-millis": "TIMESTAMP",
    "timestamp-micros": "TIMESTAMP",
    "timestamp-nanos": "TIMESTAMP",
    "local-timestamp-millis": "TIMESTAMP_NTZ",
    "local-timestamp-micros": "TIMESTAMP_NTZ",
    "local-timestamp-nanos": "TIMESTAMP_NTZ",
    "time-millis": "STRING",
    "time-micros": "STRING",
    "uuid": "STRING",
}


class AvroFile(NativeFile):
    """An open Avro file. `avro_schema` is the schema in its header, as parsed JSON."""

    title = "Avro"
    magic = AVRO_MAGIC

    def _open(self) -> None:
        """Read the file's header, and prepare the schema by which its records are decoded."""
        self._blocks = AvroBlocks(self._content)
        self.metadata = self._blocks.metadata
        self.avro_schema = json.loads(self.metadata["avro.schema"])
        if not isinstance(self.avro_schema, dict) or self.avro_schema.get("type") != "record":
            raise UnreadableFile("the Avro file holds single values, not records")
        names = [field["name"] for field in self.avro_schema["fields"]]
        decoding = plan_decoding(self.avro_schema, self._find_declared_types(names))
        self._record_schema = fastavro.parse_schema(decoding.schema)
        self.stored_schema = pa.schema([decoding.arrow.field(name) for name in names])
        # For each innermost type, what Arrow's type does not show, such as that bytes are text.
        self.leaves = decoding.leaves

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the file's records as Arrow batches of bounded size."""
        records: list[Any] = []
        size = 0
        for record, record_size in self._decode_records():
            records.append(record)
            size += record_size
            if size >= _BATCH_BYTES or len(records) >= _BATCH_ROWS:
                yield self._build_batch(records)
                records = []
                size = 0
        if records:
            yield self._build_batch(records)

    def _decode_records(self) -> Iterator[tuple[Any, int]]:
        """Yield each record as a dict, and about how many bytes it has in its block."""
        for count, data in self._blocks:
            block = io.BytesIO(data)
            average_size = len(data) // max(count, 1)
            for _ in range(count):
                yield fastavro.schemaless_reader(block, self._record_schema, None), average_size
            if block.tell() != len(data):
                raise ValueError("a block is longer than its records")

    def _build_batch(self, records: list[Any]) -> pa.RecordBatch:
        """Return decoded records as one Arrow batch, in the file's own types."""
        structs = pa.array(records, pa.struct(self.stored_schema))
        return pa.RecordBatch.from_struct_array(structs)


def sample_avro(content: IO[bytes]) -> SchemaSample:
    """Return the column types to propose for an Avro file, and its number of records.

    Raises:
        UnreadableFile: The file is damaged, or is not Avro.
    """
    file = AvroFile(content)
    record_count = file.count()
    record_type = _propose_type(file.avro_schema, {})
    return SchemaSample(dict(record_type.fields), record_count)


def _propose_type(schema: Any, named_types: dict[str, Type]) -> Type:
    """Return the contract type that holds the values of an Avro schema.

    Args:
        schema: The schema as parsed JSON: a list for a union, a name, or an object.
        named_types: The types defined so far, to which later parts of the schema may refer by
            name. This function adds to them.
    """
    if isinstance(schema, list):
        members = [_propose_type(member, named_types) for member in schema if member != "null"]
        return _propose_union_type(members)
    if isinstance(schema, str):
        if schema in _PRIMITIVE_TYPES:
            return parse_type(_PRIMITIVE_TYPES[schema])
        return named_types.get(_drop_namespace(schema), STRING)
    proposed = _propose_object_type(schema, named_types)
    if "name" in schema:
        named_types[_drop_namespace(schema["name"])] = proposed
    return proposed


def _propose_union_type(members: list[Type]) -> Type:
    """Return the type for a union of these types: the wider of two numbers, or else text.

    `members` excludes "null". A single member keeps its type, and no member gives VOID.
    """
    if not members:
        return VOID
    if len(members) == 1:
        return members[0]
    if set(members) == {parse_type("INT"), LONG}:
        return LONG
    if set(members) == {Type("FLOAT"), Type("DOUBLE")}:
        return Type("DOUBLE")
    return STRING


def _propose_object_type(schema: dict[str, Any], named_types: dict[str, Type]) -> Type:
    """Return the contract type for an Avro schema that is written as a JSON object."""
    logical_type = schema.get("logicalType")
    if logical_type == "decimal":
        if schema["precision"] <= _MOST_DECIMAL_DIGITS:
            return Type("DECIMAL", (schema["precision"], schema.get("scale", 0)))
        return Type("BINARY")
    if logical_type in _LOGICAL_TYPES:
        return parse_type(_LOGICAL_TYPES[logical_type])
    if schema["type"] == "record":
        fields = tuple(
            (field["name"], _propose_type(field["type"], named_types)) for field in schema["fields"]
        )
        return Type("STRUCT", fields=fields)
    if schema["type"] == "array":
        return array_of(_propose_type(schema["items"], named_types))
    if schema["type"] == "map":
        return map_of(STRING, _propose_type(schema["values"], named_types))
    return _propose_type(schema["type"], named_types)


def _drop_namespace(name: str) -> str:
    """Return an Avro name without its namespace: "Order" for "com.shop.Order"."""
    return name.rpartition(".")[2]
