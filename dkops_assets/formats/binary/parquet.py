"""Reads a Parquet file, and gives its columns the few Arrow types that a contract's types have."""

import re
import struct
from collections.abc import Iterator
from itertools import groupby
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dkops_assets.contracts.arrow_types import arrow_type, contract_type
from dkops_assets.formats.binary.native import NativeFile, check_shape, reading
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.records import Field, Records

_REFUSED_BY_SPARK = re.compile(r"Time\(|UUID|Float16|Interval|Timestamp\(.*nanoseconds|Decimal\(precision=(39|[4-9]\d)")
_BATCH_ROWS = 2**14


class ParquetFormat(FileFormat):
    def read(self, content: IO[bytes], notes: list[str]) -> Iterator[Records]:
        file, count = ParquetFile(content), 0
        for batch in file.batches():
            fields = {name: Field(batch[name], contract_type(batch[name].type)) for name in batch.schema.names}
            yield Records(np.arange(count, count + len(batch)), fields)
            count += len(batch)
        notes += file.notes


class ParquetFile(NativeFile):
    format, magic = "parquet", b"PAR1"

    def _open(self) -> None:
        self._file = pq.ParquetFile(
            self._content,
            page_checksum_verification=True,
            pre_buffer=False,
            buffer_size=2**20,
            coerce_int96_timestamp_unit="us",
        )
        schema, leaves = self._file.schema_arrow, list(self._file.schema)
        check_shape(schema.names, max((_depth(field.type) for field in schema), default=0))
        self.needs_conversion = any(_REFUSED_BY_SPARK.match(str(leaf.logical_type)) for leaf in leaves)
        owners = [field.name for field in schema for _ in range(_leaf_count(field.type))]
        self._stored_as = {
            name: {text for _, leaf in group for text in (leaf.physical_type, str(leaf.logical_type))}
            for name, group in groupby(zip(owners, leaves, strict=True), key=lambda pair: pair[0])
        }

    @property
    def schema(self) -> pa.Schema:
        """As Spark will get it."""
        empty = [pa.nulls(0, field.type) for field in self._file.schema_arrow]
        return self._converted(pa.record_batch(empty, names=self._file.schema_arrow.names)).schema

    def count(self) -> int:
        return sum(batch.num_rows for batch in self._batches())

    def batches(self) -> Iterator[pa.RecordBatch]:
        return map(self._converted, self._batches())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with reading(self.format):
            yield from self._file.iter_batches(batch_size=_BATCH_ROWS, use_threads=False)

    def _converted(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = []
        for name in batch.schema.names:
            with reading(self.format, name):
                columns.append(self._portable(batch[name], name))
        return pa.record_batch(columns, names=batch.schema.names)

    def _portable(self, values: Any, column: str) -> pa.Array:
        kind, types = values.type, pa.types
        if isinstance(kind, pa.BaseExtensionType):
            is_uuid = kind.extension_name == "arrow.uuid"
            return _uuids(values.storage) if is_uuid else self._portable(values.storage, column)
        if types.is_dictionary(kind):
            return self._portable(values.dictionary_decode(), column)
        if kind.num_fields:
            return self._nested(values, column)
        if types.is_timestamp(kind):
            return self._timestamps(values, column)
        if types.is_time(kind):
            return pc.replace_substring_regex(values.cast(pa.string()), r"(?:\.0+|(\.\d*[1-9])0+)$", r"\1")
        if types.is_decimal(kind) and kind.precision > 38:
            return pa.array([None if v is None else f"{v:f}" for v in values.to_pylist()], pa.string())
        if kind == pa.binary(12) and "Interval" in self._stored_as[column]:
            return pa.array([value and _interval(value) for value in values.to_pylist()], pa.string())
        if types.is_duration(kind):
            return values.cast(pa.int64())
        return values.cast(arrow_type(contract_type(kind)))

    def _nested(self, values: Any, column: str) -> pa.Array:
        kind, nulls = values.type, values.is_null()
        if pa.types.is_struct(kind):
            fields = [self._portable(field, column) for field in values.flatten()]
            return pa.StructArray.from_arrays(fields, [field.name for field in kind], mask=nulls)
        listed = values.cast(pa.list_(kind.field(0))) if pa.types.is_map(kind) else values
        offsets = pa.array(np.cumsum([0, *pc.list_value_length(listed).fill_null(0).to_numpy()]), pa.int32())
        inner = self._portable(listed.flatten(), column)
        if pa.types.is_map(kind):
            return pa.MapArray.from_arrays(offsets, *inner.flatten(), mask=nulls)
        return pa.ListArray.from_arrays(offsets, inner, mask=nulls)

    def _timestamps(self, values: Any, column: str) -> pa.Array:
        zone = "UTC" if values.type.tz or "INT96" in self._stored_as[column] else None  # Spark's INT96 is an instant
        if values.type.unit != "ns":
            return values.cast(pa.timestamp("us", zone))
        micros, rest = np.divmod(values.cast(pa.int64()).fill_null(0).to_numpy(), 1000)
        if rest.any():
            self.note_cut_digits(column)
        return pa.array(micros, pa.timestamp("us", zone), mask=values.is_null().to_numpy(zero_copy_only=False))


def _uuids(values: pa.Array) -> pa.Array:
    filled = values.fill_null(bytes(16))
    data = filled.buffers()[1][filled.offset * 16 : (filled.offset + len(filled)) * 16] if len(filled) else b""
    digits = pa.array(np.frombuffer(bytes(data).hex().encode(), "S32"), pa.binary()).cast(pa.string())
    dashed = pc.replace_substring_regex(digits, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    return pc.if_else(values.is_valid(), dashed, None)


def _interval(value: bytes) -> str:
    months, days, millis = struct.unpack("<III", value)
    return f"P{months}M{days}DT{millis / 1000:.10g}S"


def _inner_types(kind: pa.DataType) -> list[pa.DataType]:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return [kind.field(index).type for index in range(kind.num_fields)]


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(inner) for inner in _inner_types(kind)), default=0)


def _leaf_count(kind: pa.DataType) -> int:
    return sum(map(_leaf_count, _inner_types(kind))) or 1
