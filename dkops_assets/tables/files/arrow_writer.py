"""Writes Arrow batches as Parquet files that Spark reads as it would its own.

The `deltalake` store uses this to work without a JVM. Memory stays bounded however many rows and
partitions there are: about two row groups are held at a time.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import FLOAT_KINDS, Type
from dkops_assets.tables.files.data_files import spell_partition_values

FILE_BYTES = 128 * 2**20  # A file ends with the row group that takes it past this size on disk.
# The size in memory of one row group, or of the rows that are sorted into partitions at once.
BUFFER_BYTES = 32 * 2**20
_BUFFER_BATCHES = 2000  # Each batch costs memory of its own, however few rows it has.

# Spark reads dates before 1582 by the calendar that this key of a file implies. Without the key, a
# setting of the reader decides.
SPARK_VERSION_KEY = "org.apache.spark.version"
GREGORIAN_SINCE = "3.1.0"

Partition = tuple[str | None, ...]  # Each partition column's value, as a table's log spells it.


def write_parquet_files(
    batches: Iterable[pa.RecordBatch],
    types: dict[str, Type],
    split_by: tuple[str, ...],
    folder: Path,
) -> list[tuple[Path, Partition]]:
    """Write rows to new Parquet files, keeping their order within each partition.

    Args:
        batches: The rows. A column that a batch lacks is null. One that `types` lacks is left out.
        types: The columns to write, including those of `split_by`.
        split_by: The partition columns. As in Delta, the files do not hold them.
        folder: Where the files go. It is created if it is missing.

    Returns:
        The path and the partition of each file.
    """
    folder.mkdir(parents=True, exist_ok=True)
    schema = _build_schema(types)
    conformed = (_conform_to_schema(batch, schema) for batch in batches if batch.num_rows)
    file_types = {name: kind for name, kind in types.items() if name not in split_by}
    with closing(_FileWriter(file_types, folder)) as writer:
        for partition, batch in _group_by_partition(conformed, split_by, folder):
            writer.write(partition, batch)
        files = writer.finish()
    # `deltalake`, which commits next, cannot reuse the memory that Arrow has freed and kept.
    pa.default_memory_pool().release_unused()
    return files


def conform_to_types(batch: pa.RecordBatch, types: dict[str, Type]) -> pa.RecordBatch:
    """Return a batch with the columns, and the Arrow types, that `write_parquet_files` writes."""
    return _conform_to_schema(batch, _build_schema(types))


def _build_schema(types: dict[str, Type]) -> pa.Schema:
    return pa.schema([(name, convert_to_arrow_type(kind)) for name, kind in types.items()])


def _conform_to_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return a batch with exactly these columns. Names match in any case, as they do in Spark."""
    if batch.schema == schema:
        return batch
    offered = {
        name.lower(): column for name, column in zip(batch.schema.names, batch.columns, strict=True)
    }
    columns = []
    for field in schema:
        column = offered.get(field.name.lower())
        if column is None or pa.types.is_null(column.type):
            columns.append(pa.nulls(batch.num_rows, field.type))
        else:
            columns.append(column.cast(field.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _group_by_partition(
    batches: Iterator[pa.RecordBatch], split_by: tuple[str, ...], folder: Path
) -> Iterator[tuple[Partition, pa.RecordBatch]]:
    """Yield all the rows of one partition, then of the next, without the partition columns.

    Most writes have one partition, and pass straight through. Once a second partition appears, the
    remaining rows are sorted by way of a file.
    """
    first: Partition | None = None
    for batch in batches:
        partition = _find_only_partition(batch, split_by)
        if first is None:
            first = partition
        if partition is None or partition != first:
            yield from _sort_on_disk(batch, batches, split_by, first, folder)
            return
        yield partition, batch.drop_columns(list(split_by))


def _find_only_partition(batch: pa.RecordBatch, split_by: tuple[str, ...]) -> Partition | None:
    """Return the partition of a batch's rows, or None if they have several."""
    values = []
    for name in split_by:
        distinct = pc.unique(batch[name])
        if len(distinct) > 1:
            return None
        values += spell_partition_values(distinct)
    return tuple(values)


def _sort_on_disk(
    head: pa.RecordBatch,
    rest: Iterator[pa.RecordBatch],
    split_by: tuple[str, ...],
    first: Partition | None,
    folder: Path,
) -> Iterator[tuple[Partition, pa.RecordBatch]]:
    """Yield rows partition by partition, without holding them all in memory.

    The rows are cut into pieces of one partition each, which wait in a temporary file.

    Args:
        head: The first batch, which was already taken from `rest`.
        first: The partition whose Parquet file is still open, so that its pieces must come first.
        folder: Where the temporary file goes.
    """
    path = folder / f"pieces-{uuid.uuid4().hex}.arrow"
    piece_numbers: dict[Partition, list[int]] = defaultdict(list)
    count = 0
    schema = head.drop_columns(list(split_by)).schema
    with pa.ipc.new_file(str(path), schema) as pieces:
        for rows in _fill_buffers(head, rest):
            for partition, piece in _cut_by_partition(rows, split_by):
                pieces.write_batch(piece)
                piece_numbers[partition].append(count)
                count += 1
    with pa.OSFile(str(path)) as stream:  # A memory map would count as this process's memory.
        reader = pa.ipc.open_file(stream)
        for partition in sorted(piece_numbers, key=lambda partition: partition != first):
            for number in piece_numbers[partition]:
                yield partition, reader.get_batch(number)
    path.unlink()


def _fill_buffers(head: pa.RecordBatch, rest: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join the batch `head` and those in `rest` into batches of about half BUFFER_BYTES.

    The other half is left for the copy that sorting a batch by partition makes.
    """
    buffer = [head]
    size = head.nbytes
    for batch in rest:
        if size >= BUFFER_BYTES // 2 or len(buffer) >= _BUFFER_BATCHES:
            yield pa.concat_batches(buffer)
            buffer = []
            size = 0
        buffer.append(batch)
        size += batch.nbytes
    yield pa.concat_batches(buffer)


def _cut_by_partition(
    rows: pa.RecordBatch, split_by: tuple[str, ...]
) -> Iterator[tuple[Partition, pa.RecordBatch]]:
    """Yield each partition of a batch with its rows, in order and without the partition columns."""
    keys = {f"key{index}": rows[name] for index, name in enumerate(split_by)}
    numbered = pa.table(keys | {"row": pa.arange(0, rows.num_rows)})
    # With several threads, a group's rows would not be listed in their order.
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    members = groups["row_list"].combine_chunks()
    ordered = rows.drop_columns(list(split_by)).take(members.flatten())
    partitions = zip(*(spell_partition_values(groups[key]) for key in keys), strict=True)
    start = 0
    for partition, length in zip(partitions, members.value_lengths().to_pylist(), strict=True):
        yield partition, ordered.slice(start, length)
        start += length


class _FileWriter:
    """Collects batches into row groups, and encodes each on a thread while the next is made."""

    def __init__(self, types: dict[str, Type], folder: Path) -> None:
        self._schema = _build_schema(types)
        self._folder = folder
        # Floats get no statistics. Arrow leaves NaN out of a column's maximum, but to Spark it is
        # the greatest number, so Spark would skip such rows.
        self._columns_with_statistics = [
            name for name, kind in types.items() if kind.kind not in FLOAT_KINDS and not kind.fields
        ]
        self._partition: Partition = ()
        self._buffer: list[pa.RecordBatch] = []
        self._buffered_bytes = 0
        self._thread = ThreadPoolExecutor(1, "dkops-parquet")
        self._encoding: Future[None] | None = None
        # Only the thread touches these until it has finished.
        self._open_file: pq.ParquetWriter | None = None
        self._files: list[tuple[Path, Partition]] = []

    def write(self, partition: Partition, batch: pa.RecordBatch) -> None:
        """Add a batch to the present row group, which ends when full or at a new partition."""
        if partition != self._partition:
            self._flush()
        self._partition = partition
        self._buffer.append(batch)
        self._buffered_bytes += batch.nbytes
        if self._buffered_bytes >= BUFFER_BYTES or len(self._buffer) >= _BUFFER_BATCHES:
            self._flush()

    def finish(self) -> list[tuple[Path, Partition]]:
        """Write the rows that are still buffered, and return each file with its partition."""
        self._flush()
        self._wait_for_thread()
        self._close_file()
        return self._files

    def close(self) -> None:
        """Stop the thread and close the open file, whether or not writing has finished."""
        self._thread.shutdown()
        self._close_file()

    def _flush(self) -> None:
        """Hand the buffered batches to the thread as one row group, once it is free."""
        if not self._buffer:
            return
        rows = pa.Table.from_batches(self._buffer, self._schema)
        self._buffer = []
        self._buffered_bytes = 0
        self._wait_for_thread()
        self._encoding = self._thread.submit(self._encode, self._partition, rows)

    def _wait_for_thread(self) -> None:
        """Wait until the last row group is written, and raise any error that the thread met."""
        if self._encoding:
            self._encoding.result()

    def _encode(self, partition: Partition, rows: pa.Table) -> None:
        """Write a row group, on the thread. A new partition or a full file starts a new file."""
        if self._files:
            path, open_partition = self._files[-1]
            if partition != open_partition or path.stat().st_size >= FILE_BYTES:
                self._close_file()
        if not self._open_file:
            self._open_file = self._start_file(partition)
        self._open_file.write_table(rows)

    def _start_file(self, partition: Partition) -> pq.ParquetWriter:
        """Open a new Parquet file for a partition's rows, and add it to the list of files."""
        path = self._folder / f"part-{len(self._files):05}-{uuid.uuid4().hex}.snappy.parquet"
        self._files.append((path, partition))
        file = pq.ParquetWriter(
            path,
            self._schema,
            compression="snappy",
            write_statistics=self._columns_with_statistics,
            store_decimal_as_integer=True,
            store_schema=False,
            write_page_checksum=True,
        )
        file.add_key_value_metadata({SPARK_VERSION_KEY: GREGORIAN_SINCE})
        return file

    def _close_file(self) -> None:
        if self._open_file:
            self._open_file.close()
            self._open_file = None
