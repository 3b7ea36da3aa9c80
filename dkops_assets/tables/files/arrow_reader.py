"""Reads a table's data files with Arrow, so that the `deltalake` store can copy rows without a JVM.

`arrow_writer.py` writes the copies. A file that cannot be read is reported by its name, as damage
of its table.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.errors import EngineError
from dkops_assets.tables.files.arrow_writer import GREGORIAN_SINCE, SPARK_VERSION_KEY
from dkops_assets.tables.files.data_files import DataFile
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.upkeep.damage import check_data_files, describe_faults, refuse_faults

_MOST_ROWS_AT_ONCE = 16_384
_BYTES_AT_ONCE = 8 * 2**20
# Keys in a file's metadata by which Spark says that it wrote old dates in the Julian calendar.
_JULIAN_MARKS = (b"org.apache.spark.legacyDateTime", b"org.apache.spark.legacyINT96")


def read_batches(
    table: Snapshot, file: DataFile, columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a data file in order, without applying its deletion vector.

    Args:
        file: A file whose path has no escaped characters. The values of its partition are not added
            to the rows.
        columns: The columns to read, as far as the file has them, or None for all.

    Raises:
        DamagedTable: The file is missing or garbled.
    """
    with _open_data_file(table, file) as parquet:
        batch_size = _MOST_ROWS_AT_ONCE
        if columns is None:
            batch_size = _choose_batch_size(parquet.metadata)
        yield from parquet.iter_batches(batch_size, columns=columns)


def arrow_reads_like_spark(table: Snapshot, file: DataFile) -> bool:
    """Tell whether Arrow reads the same values from a data file as Spark does.

    Arrow does not if old dates are in the Julian calendar, or if the fields of a STRUCT are not
    named as the table's are. Callers leave such a file to Spark, since a copy made with Arrow would
    change its values.
    """
    with _open_data_file(table, file) as parquet:
        file_metadata = parquet.metadata.metadata or {}
        schema = parquet.schema_arrow
    # A file that Spark did not write names no version, and counts as Gregorian.
    writer_version = file_metadata.get(
        SPARK_VERSION_KEY.encode(), GREGORIAN_SINCE.encode()
    ).decode()
    if writer_version < GREGORIAN_SINCE or any(mark in file_metadata for mark in _JULIAN_MARKS):
        return False
    table_types = {name.lower(): kind for name, kind in table.types.items()}
    for field in schema:
        kind = table_types.get(field.name.lower())
        if kind and _list_field_names(field.type) != _list_field_names(convert_to_arrow_type(kind)):
            return False
    return True


@contextmanager
def _open_data_file(table: Snapshot, file: DataFile) -> Iterator[pq.ParquetFile]:
    """Open a data file for a block, and turn any failure to read it into an error that names it.

    Raises:
        DamagedTable: The file is missing or garbled.
        EngineError: The operating system refuses to read the file.
    """
    engine = table.engine
    place = table.place
    path = table.path_of(file)
    try:
        # Arrow's default for INT96 timestamps, nanoseconds, ends in the year 2262.
        with pq.ParquetFile(
            path,
            coerce_int96_timestamp_unit="us",
            buffer_size=2**20,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as parquet:
            yield parquet
    except (pa.ArrowInvalid, OSError) as error:
        # Arrow's own OSError, about a file's content, has no code.
        code = getattr(error, "errno", None)
        if code and not isinstance(error, FileNotFoundError):
            fault = f"cannot be read: {os.strerror(code)}."
            raise EngineError(describe_faults(engine, place, {str(path): fault})) from error
        assert table.native
        check_data_files(engine, place, table.native, opens_files=True)
        # Its size and footer are right, so a repair would not notice the damage by itself.
        fault = "is garbled inside, so delete that file before a repair"
        refuse_faults(engine, place, {str(path): fault})


def _choose_batch_size(footer: pq.FileMetaData) -> int:
    """Return how many rows to read at once, so that wide rows take no more memory than narrow."""
    groups = (footer.row_group(number) for number in range(footer.num_row_groups))
    row_widths = [group.total_byte_size // group.num_rows for group in groups if group.num_rows]
    widest_row = max(row_widths, default=0)
    return min(_BYTES_AT_ONCE // (widest_row + 1) + 1, _MOST_ROWS_AT_ONCE)


def _list_field_names(kind: pa.DataType) -> list[object]:
    """Return the names of the STRUCT fields inside a type, nested as they are."""
    if pa.types.is_map(kind):
        return [_list_field_names(kind.key_type), _list_field_names(kind.item_type)]
    if pa.types.is_struct(kind):
        return [(field.name, _list_field_names(field.type)) for field in kind]
    return [_list_field_names(kind.field(index).type) for index in range(kind.num_fields)]
