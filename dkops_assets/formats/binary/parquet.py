"""Reads a Parquet file with Arrow, in batches of bounded size however large its row groups are."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from dkops_assets.formats.binary.native import NativeFile
from dkops_assets.formats.binary.plain_columns import Storage
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.records import Records

_BATCH_BYTES = 2**24
_FIRST_BATCH_ROWS, _MOST_BATCH_ROWS = 2**8, 2**16
_BUFFER_BYTES = 2**16  # for each column
_STORAGES = {
    **dict.fromkeys(("String", "Enum", "JSON"), Storage.TEXT),
    "UUID": Storage.UUID,
    "Interval": Storage.INTERVAL,
}
_READ_ALIKE_BY_SPARK = ("None", "String", "Enum", "JSON", "BSON", "Int", "Date", "Null")


class ParquetFormat(FileFormat):
    def read(self, content: IO[bytes], notes: list[str]) -> Iterator[Records]:
        return ParquetFile(content, self.plan).read_records(notes)


class ParquetFile(NativeFile):
    format, magic = "parquet", b"PAR1"

    @property
    def needs_conversion(self) -> bool:
        """Whether a column has a type that Spark's own reader refuses."""
        return not all(map(_is_known_to_spark, self._file.schema))

    def _open(self) -> None:
        self._file = pq.ParquetFile(
            self._content,
            page_checksum_verification=True,
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES,
            coerce_int96_timestamp_unit="us",
        )
        self.stored_schema = self._file.schema_arrow
        self.leaves = [_find_storage(leaf) for leaf in self._file.schema]
        written = self._file.metadata.metadata or {}
        self.metadata = {key.decode(errors="replace"): value for key, value in written.items()}
        # Arrow shows a group's logical type only in this text. Spark 4.0 wrote none, and has it in its own schema.
        spark_schema = self.metadata.get("org.apache.spark.sql.parquet.row.metadata", b"")
        self.has_variants = "(Variant" in str(self._file.schema) or b':"variant"' in spark_schema

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        """Size each batch by the one before it. The footer cannot tell: it counts a repeated value only once."""
        most_rows = self._most_batch_rows()
        rows = min(_FIRST_BATCH_ROWS, most_rows)
        for batch in self._file.iter_batches(batch_size=rows, use_threads=False):
            fitting = _BATCH_BYTES * len(batch) // max(batch.get_total_buffer_size(), 1)
            rows = max(1, min(fitting, 16 * rows, most_rows))
            self._file.reader.set_batch_size(rows)
            yield batch

    def _most_batch_rows(self) -> int:
        """Return how many of the widest row group's rows make a batch."""
        footer = self._file.metadata
        groups = map(footer.row_group, range(footer.num_row_groups))
        widest = max(
            (group.total_byte_size // group.num_rows for group in groups if group.num_rows),
            default=0,
        )
        return max(1, min(_BATCH_BYTES // max(widest, 1), _MOST_BATCH_ROWS))


def _find_storage(leaf: Any) -> Storage:
    if leaf.physical_type == "INT96":
        return Storage.INT96
    return _STORAGES.get(_logical_name(leaf), Storage.PLAIN)


def _is_known_to_spark(leaf: Any) -> bool:
    name = _logical_name(leaf)
    if name == "Timestamp":
        return "nanoseconds" not in str(leaf.logical_type)
    if name == "Decimal":
        return bool(leaf.precision <= 38)
    return name in _READ_ALIKE_BY_SPARK


def _logical_name(leaf: Any) -> str:
    """Return the name of a column's logical type. Arrow's attribute `type` has none for some, such as Interval."""
    return str(leaf.logical_type).partition("(")[0]
