"""Reads an Avro file. `avro_blocks` unpacks it, and fastavro decodes the records as `avro_schema` has planned."""

import io
import json
from collections.abc import Iterator
from typing import IO, Any

import fastavro
import pyarrow as pa

from dkops_assets.formats.binary.avro_blocks import AvroBlocks
from dkops_assets.formats.binary.avro_schema import plan_decoding
from dkops_assets.formats.binary.native import NativeFile
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.records import Records

# As Python's objects, a batch takes many times the room that it has in the file.
_BATCH_BYTES, _BATCH_ROWS = 2**20, 2**14


class AvroFormat(FileFormat):
    def read(self, content: IO[bytes], notes: list[str]) -> Iterator[Records]:
        return AvroFile(content, self.plan).read_records(notes)


class AvroFile(NativeFile):
    format, magic = "avro", b"Obj\x01"

    def _open(self) -> None:
        self._blocks = AvroBlocks(self._content)
        self.metadata = self._blocks.metadata
        self.avro_schema = json.loads(self.metadata["avro.schema"])
        if not isinstance(self.avro_schema, dict) or self.avro_schema.get("type") != "record":
            raise UnreadableFile("the Avro file holds single values, not records")
        names = [field["name"] for field in self.avro_schema["fields"]]
        decoding = plan_decoding(self.avro_schema, self._declared_types(names))
        self._record_schema = fastavro.parse_schema(decoding.schema)
        self.stored_schema = pa.schema([decoding.arrow.field(name) for name in names])
        self.leaves = decoding.leaves

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        records: list[Any] = []
        size = 0
        for record, record_size in self._decode_records():
            records.append(record)
            size += record_size
            if size >= _BATCH_BYTES or len(records) >= _BATCH_ROWS:
                yield self._as_batch(records)
                records, size = [], 0
        if records:
            yield self._as_batch(records)

    def _decode_records(self) -> Iterator[tuple[Any, int]]:
        """Yield each record, and about how many bytes it has in its block."""
        for count, data in self._blocks:
            block = io.BytesIO(data)
            average_size = len(data) // max(count, 1)
            for _ in range(count):
                yield fastavro.schemaless_reader(block, self._record_schema, None), average_size
            if block.tell() != len(data):
                raise ValueError("a block is longer than its records")

    def _as_batch(self, records: list[Any]) -> pa.RecordBatch:
        return pa.RecordBatch.from_struct_array(pa.array(records, pa.struct(self.stored_schema)))
