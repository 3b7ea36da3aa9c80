"""Writes Arrow batches as Parquet files that Spark reads as it would its own.

The `deltalake` store and compaction use it to work without a JVM. Memory stays bounded however many rows and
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

from dkops_assets.contracts.types.arrow_types import arrow_type
from dkops_assets.contracts.types.spark_types import FLOATS, Type
from dkops_assets.tables.files.data_files import partition_texts

FILE_BYTES = 128 * 2**20  # on disk; a file ends with the row group that passes this
BUFFER_BYTES = (
    32 * 2**20
)  # in memory, of one row group or of the rows that are sorted into partitions at once
_BUFFER_BATCHES = 2000  # each batch costs memory of its own, however few rows it has

# Spark reads dates before 1582 by the calendar that this key implies. Without it, a setting of the reader decides.
SPARK_VERSION_KEY = "org.apache.spark.version"
GREGORIAN_SINCE = "3.1.0"

Partition = tuple[str | None, ...]  # a value for each partition column, as a table's log spells it


def write_parquet_files(
    batches: Iterable[pa.RecordBatch],
    types: dict[str, Type],
    split_by: tuple[str, ...],
    folder: Path,
) -> list[tuple[Path, Partition]]:
    """Write rows to new files, keeping their order within each partition. Return each file with its partition.

    Args:
        batches: The rows. A column that a batch lacks is null, and one that `types` lacks is left out.
        types: The columns to write, including those of `split_by`.
        split_by: The partition columns. As in Delta, the files do not hold them.
        folder: Where the files go. It is created if it is missing.
    """
    folder.mkdir(parents=True, exist_ok=True)
    schema = _schema_of(types)
    conformed = (_conform(batch, schema) for batch in batches if batch.num_rows)
    file_types = {name: kind for name, kind in types.items() if name not in split_by}
    with closing(_FileWriter(file_types, folder)) as writer:
        for partition, batch in _group_by_partition(conformed, split_by, folder):
            writer.write(partition, batch)
        return writer.finish()


def _schema_of(types: dict[str, Type]) -> pa.Schema:
    return pa.schema([(name, arrow_type(kind)) for name, kind in types.items()])


def _conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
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
    """Yield all the rows of one partition, then all those of the next, without the partition columns.

    Most writes have one partition, and pass straight through. From the first row of another, rows go by way of a file.
    """
    first: Partition | None = None
    for batch in batches:
        partition = _only_partition(batch, split_by)
        if first is None:
            first = partition
        if partition is None or partition != first:
            yield from _sort_on_disk(batch, batches, split_by, first, folder)
            return
        yield partition, batch.drop_columns(list(split_by))


def _only_partition(batch: pa.RecordBatch, split_by: tuple[str, ...]) -> Partition | None:
    """Return the partition of a batch's rows, or None if they have several."""
    values = []
    for name in split_by:
        distinct = pc.unique(batch[name])
        if len(distinct) > 1:
            return None
        values += partition_texts(distinct)
    return tuple(values)


def _sort_on_disk(
    head: pa.RecordBatch,
    rest: Iterator[pa.RecordBatch],
    split_by: tuple[str, ...],
    first: Partition | None,
    folder: Path,
) -> Iterator[tuple[Partition, pa.RecordBatch]]:
    """Cut the rows into pieces of one partition each, put those in one file, and read them back by partition.

    `first` is the partition whose file is open, so its pieces come first.
    """
    path = folder / f"pieces-{uuid.uuid4().hex}.arrow"
    numbers: dict[Partition, list[int]] = defaultdict(list)
    count = 0
    schema = head.drop_columns(list(split_by)).schema
    with pa.ipc.new_file(str(path), schema) as pieces:
        for rows in _fill_buffers(head, rest):
            for partition, piece in _cut_by_partition(rows, split_by):
                pieces.write_batch(piece)
                numbers[partition].append(count)
                count += 1
    with pa.OSFile(str(path)) as stream:  # a memory map would count as this process's memory
        reader = pa.ipc.open_file(stream)
        for partition in sorted(numbers, key=lambda partition: partition != first):
            for number in numbers[partition]:
                yield partition, reader.get_batch(number)
    path.unlink()


def _fill_buffers(head: pa.RecordBatch, rest: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the same rows in batches of about half of BUFFER_BYTES, since sorting one needs a copy."""
    buffer, size = [head], head.nbytes
    for batch in rest:
        if size >= BUFFER_BYTES // 2 or len(buffer) >= _BUFFER_BATCHES:
            yield pa.concat_batches(buffer)
            buffer, size = [], 0
        buffer.append(batch)
        size += batch.nbytes
    yield pa.concat_batches(buffer)


def _cut_by_partition(
    rows: pa.RecordBatch, split_by: tuple[str, ...]
) -> Iterator[tuple[Partition, pa.RecordBatch]]:
    keys = {f"key{place}": rows[name] for place, name in enumerate(split_by)}
    numbered = pa.table(keys | {"row": pa.arange(0, rows.num_rows)})
    # Only one thread lists each group's rows in their order.
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    members = groups["row_list"].combine_chunks()
    ordered = rows.drop_columns(list(split_by)).take(members.flatten())
    partitions = zip(*(partition_texts(groups[key]) for key in keys), strict=True)
    start = 0
    for partition, length in zip(partitions, members.value_lengths().to_pylist(), strict=True):
        yield partition, ordered.slice(start, length)
        start += length


class _FileWriter:
    """Collects batches into row groups, and encodes each on a thread while the caller makes the next."""

    def __init__(self, types: dict[str, Type], folder: Path) -> None:
        self._schema = _schema_of(types)
        self._folder = folder
        # Arrow leaves NaN out of a column's maximum. To Spark it is the greatest number, so it would skip such rows.
        self._with_statistics = [
            name for name, kind in types.items() if kind.kind not in FLOATS and not kind.fields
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
        if partition != self._partition:
            self._flush()
        self._partition = partition
        self._buffer.append(batch)
        self._buffered_bytes += batch.nbytes
        if self._buffered_bytes >= BUFFER_BYTES or len(self._buffer) >= _BUFFER_BATCHES:
            self._flush()

    def finish(self) -> list[tuple[Path, Partition]]:
        """Write what is left, and return the files."""
        self._flush()
        self._wait()
        self._close_file()
        return self._files

    def close(self) -> None:
        self._thread.shutdown()
        self._close_file()

    def _flush(self) -> None:
        if not self._buffer:
            return
        rows = pa.Table.from_batches(self._buffer, self._schema)
        self._buffer, self._buffered_bytes = [], 0
        self._wait()
        self._encoding = self._thread.submit(self._encode, self._partition, rows)

    def _wait(self) -> None:
        if self._encoding:
            self._encoding.result()

    def _encode(self, partition: Partition, rows: pa.Table) -> None:
        if self._files:
            path, open_partition = self._files[-1]
            if partition != open_partition or path.stat().st_size >= FILE_BYTES:
                self._close_file()
        if not self._open_file:
            self._open_file = self._start_file(partition)
        self._open_file.write_table(rows)

    def _start_file(self, partition: Partition) -> pq.ParquetWriter:
        path = self._folder / f"part-{len(self._files):05}-{uuid.uuid4().hex}.snappy.parquet"
        self._files.append((path, partition))
        file = pq.ParquetWriter(
            path,
            self._schema,
            compression="snappy",
            write_statistics=self._with_statistics,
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
