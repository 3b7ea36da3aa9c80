"""Reads a Parquet file with Arrow, for a run, `dkops infer` or `dkops diff`.

The batches have a bounded size, however large the file's row groups are. A leaf is one of
Parquet's physical columns: a top-level column, or a field at the bottom of a nested one.
"""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.binary.native import NativeFile
from dkops_assets.formats.binary.plain_columns import LeafEncoding
from dkops_assets.formats.content.file_kinds import PARQUET_MAGIC
from dkops_assets.formats.samples import SchemaSample

_BATCH_BYTES = 2**24
_FIRST_BATCH_ROWS = 2**8
_MOST_BATCH_ROWS = 2**16
_MOST_GROWTH = 16  # A batch has at most this many times the rows of the one before.
_BUFFER_BYTES = 2**16  # for each column
# Parquet's logical types whose values need a conversion that their Arrow type does not call for.
_STORAGE_OF_LOGICAL_TYPES = {
    "String": LeafEncoding.TEXT,
    "Enum": LeafEncoding.TEXT,
    "JSON": LeafEncoding.TEXT,
    "UUID": LeafEncoding.UUID,
    "Interval": LeafEncoding.INTERVAL,
}
# The logical types that Spark reads as this module does. "None" is a leaf without one.
_READ_ALIKE_BY_SPARK = ("None", "String", "Enum", "JSON", "BSON", "Int", "Date", "Null")
# A proposed contract leaves small numbers room to grow. A time without a zone would raise the
# table's Delta protocol.
_PROPOSED_INSTEAD = {"BYTE": "INTEGER", "SHORT": "INTEGER", "TIMESTAMP_NTZ": "TIMESTAMP"}


class ParquetFile(NativeFile):
    """An open Parquet file."""

    title = "Parquet"
    magic = PARQUET_MAGIC

    @property
    def needs_conversion(self) -> bool:
        """Whether a column has a type that Spark's own Parquet reader refuses."""
        return not all(map(_is_known_to_spark, self._file.schema))

    def _open(self) -> None:
        """Read the file's footer, with its schema and metadata."""
        self._file = pq.ParquetFile(
            self._content,
            page_checksum_verification=True,
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES,
            coerce_int96_timestamp_unit="us",
        )
        self.stored_schema = self._file.schema_arrow
        self.leaves = [_find_storage(leaf) for leaf in self._file.schema]
        metadata = self._file.metadata.metadata or {}
        self.metadata = {key.decode(errors="replace"): value for key, value in metadata.items()}
        # Arrow shows a group's logical type only in the schema's text. Spark 4.0 wrote no logical
        # type for a variant, and marks it in a schema of its own.
        spark_schema = self.metadata.get("org.apache.spark.sql.parquet.row.metadata", b"")
        self.has_variants = "(Variant" in str(self._file.schema) or b':"variant"' in spark_schema

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the file's records in batches, each sized by the memory that the last one took.

        The footer cannot tell that size, since it counts a repeated value only once.
        """
        most_rows = self._count_most_batch_rows()
        rows = min(_FIRST_BATCH_ROWS, most_rows)
        for batch in self._file.iter_batches(batch_size=rows, use_threads=False):
            fitting_rows = _BATCH_BYTES * len(batch) // max(batch.get_total_buffer_size(), 1)
            rows = max(1, min(fitting_rows, _MOST_GROWTH * rows, most_rows))
            self._file.reader.set_batch_size(rows)
            yield batch

    def _count_most_batch_rows(self) -> int:
        """Return how many rows fit in a batch, going by the row group with the largest rows."""
        footer = self._file.metadata
        groups = map(footer.row_group, range(footer.num_row_groups))
        row_sizes = [group.total_byte_size // group.num_rows for group in groups if group.num_rows]
        largest_row = max([1, *row_sizes])
        return max(1, min(_BATCH_BYTES // largest_row, _MOST_BATCH_ROWS))


def sample_parquet(content: IO[bytes]) -> SchemaSample:
    """Return the column types to propose for a Parquet file, and its number of records.

    Raises:
        UnreadableFile: The file is damaged, or is not Parquet.
    """
    file = ParquetFile(content)
    record_count = file.count()
    types = {name: _propose_type(stored) for name, stored in file.column_types().items()}
    return SchemaSample(types, record_count)


def _propose_type(stored: Type) -> Type:
    """Return the type that `dkops infer` proposes for a column that is stored in this type."""
    fields = tuple((name, _propose_type(inner)) for name, inner in stored.fields)
    return Type(_PROPOSED_INSTEAD.get(stored.kind, stored.kind), stored.size, fields)


def _find_storage(leaf: Any) -> LeafEncoding:
    """Return how a leaf is stored, where Arrow's type alone does not say how to convert it."""
    if leaf.physical_type == "INT96":
        return LeafEncoding.INT96
    return _STORAGE_OF_LOGICAL_TYPES.get(_get_logical_type(leaf), LeafEncoding.PLAIN)


def _is_known_to_spark(leaf: Any) -> bool:
    """Tell whether Spark's own Parquet reader reads a leaf as this module does."""
    logical_type = _get_logical_type(leaf)
    if logical_type == "Timestamp":
        return "nanoseconds" not in str(leaf.logical_type)
    if logical_type == "Decimal":
        return bool(leaf.precision <= 38)
    return logical_type in _READ_ALIKE_BY_SPARK


def _get_logical_type(leaf: Any) -> str:
    """Return the name of a leaf's logical type, such as "Decimal".

    The name is taken from the type's text, since Arrow's attribute lacks some, such as Interval.
    """
    return str(leaf.logical_type).partition("(")[0]
