"""Counts how often each key is in two sets of rows, without a JVM and in bounded memory.

Bronze uses this to check a primary key, and to compare an overwritten file with its earlier rows.
The two *sides* are `own`, the rows whose keys matter, and `other`. A *counted* table has the key's
columns, and a column of counts for each side.

Keys are equal as they are in Spark's GROUP BY: null equals null, NaN equals NaN, and -0.0 equals
0.0. No key may be of a nested type.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import QueryBuilder

from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.stores.eligibility import is_writable
from dkops_assets.tables.upkeep.damage import check_data_files

# The size of the keys that are grouped at once. Grouping takes several times as much memory.
CHUNK_BYTES = 16 * 2**20
_BUCKET_BITS = 6  # Each split sorts the keys into 64 files.
_MOST_SPLITS = 4  # Keys that still share a file after this many are a few very long ones.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by this spreads a hash over the high bits.
_OWN = "own"
_OTHER = "other"

Keys = Sequence[pa.Array]  # A batch of rows, as one array for each column of the key.


class KeyCounts(NamedTuple):
    """Some distinct keys, and how many rows of each side have them.

    Attributes:
        keys: One array for each column of the key.
        own: For each key, the number of own rows that have it.
        other: For each key, the number of other rows that have it.
    """

    keys: list[pa.Array]
    own: np.ndarray
    other: np.ndarray


def count_keys(own: Iterable[Keys], other: Iterable[Keys], staging: Staging) -> Iterator[KeyCounts]:
    """Yield each key of `own` once with its counts, in batches. Keys only in `other` are skipped.

    Args:
        own: The rows whose keys matter.
        other: Rows with the same types, such as those of a large table.
        staging: Where keys wait on disk if they are too many for memory.
    """
    own_chunks = _fill_chunks(_build_counted_table(keys, _OWN) for keys in own)
    head = list(islice(own_chunks, 2))
    if not head:
        return
    other_chunks = _fill_chunks(_build_counted_table(keys, _OTHER) for keys in other)
    if len(head) == 1:  # All own keys fit in memory.
        other_chunks = _drop_unmatched_rows(other_chunks, head[0])
    with staging.temporary_local_folder() as folder:
        for totals in _sum_by_key(chain(head, own_chunks, other_chunks), folder / "keys", splits=0):
            counted = totals.filter(pc.greater(totals[_OWN], 0))
            keys = [counted[name].combine_chunks() for name in _list_key_columns(counted)]
            yield KeyCounts(keys, counted[_OWN].to_numpy(), counted[_OTHER].to_numpy())


def can_scan(table: Snapshot, types: Mapping[str, Type]) -> bool:
    """Tell whether `scan_columns` gives the same values from a table as Spark would.

    Args:
        types: The columns to read, and the types in which the caller needs them.
    """
    for name, kind in types.items():
        stored = table.column(name)
        if not stored or stored.type.sql != kind.sql or kind.contains("VARIANT"):
            return False
    return table.is_queried_natively and is_writable(table)


def scan_columns(table: Snapshot, names: Sequence[str], where: str) -> Iterator[list[pa.Array]]:
    """Yield some columns of a table's matching rows without Spark, as one array each per batch.

    Args:
        names: The columns, for which `can_scan` must be true.
        where: A SQL condition on Bronze's bookkeeping numbers, such as `_batch`.

    Raises:
        DamagedTable: A data file is missing or damaged.
    """
    assert table.native
    by_lower_name = {column.name.lower(): column for column in table.columns}
    columns = [by_lower_name[name.lower()] for name in names]
    selected = ", ".join(
        f"{quote_name(column.name)} AS c{index}" for index, column in enumerate(columns)
    )
    try:
        query = QueryBuilder().register("t", table.native)
        result = query.execute(f"SELECT {selected} FROM t WHERE {where}")
        for batch in pa.RecordBatchReader.from_stream(result):
            yield [
                values.cast(convert_to_arrow_type(column.type))
                for values, column in zip(batch.columns, columns, strict=True)
            ]
    except Exception:  # `deltalake` raises a plain Exception for a file that it cannot read.
        check_data_files(table.engine, table.place, table.native, opens_files=True)
        raise


def _build_counted_table(keys: Keys, side: str) -> pa.Table:
    """Return a table of the keys in which each row counts 1 for this side, and 0 for the other."""
    columns = {f"key{index}": _normalize_floats(values) for index, values in enumerate(keys)}
    counts = {name: np.full(len(keys[0]), name == side, np.int64) for name in (_OWN, _OTHER)}
    return pa.table(columns | counts)


def _normalize_floats(values: pa.Array) -> pa.Array:
    """Return floats with one NaN and one zero, as Arrow groups by bits. Other types pass as is."""
    if not pa.types.is_floating(values.type):
        return values
    without_minus_zero = pc.add(values, pa.scalar(0, values.type))
    return pc.if_else(pc.is_nan(values), pa.scalar(float("nan"), values.type), without_minus_zero)


def _list_key_columns(counted: pa.Table) -> list[str]:
    return [name for name in counted.column_names if name not in (_OWN, _OTHER)]


def _fill_chunks(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the same rows in tables of about CHUNK_BYTES."""
    held = []
    size = 0
    for table in tables:
        if table.num_rows:
            held.append(table)
            size += table.nbytes
        if size >= CHUNK_BYTES:
            yield pa.concat_tables(held)
            held = []
            size = 0
    if held:
        yield pa.concat_tables(held)


def _drop_unmatched_rows(chunks: Iterable[pa.Table], own: pa.Table) -> Iterator[pa.Table]:
    """Yield the chunks without the rows that have a key value which no own row has.

    Checking a small delivery against a large table then needs no disk.

    Each column is tested by itself, so some rows whose whole key is not in `own` remain.
    `count_keys` drops those at the end.
    """
    wanted = {name: own[name].unique() for name in _list_key_columns(own)}
    for chunk in chunks:
        remaining = chunk
        for name, values in wanted.items():
            remaining = remaining.filter(pc.is_in(remaining[name], values))
        yield remaining


def _sum_by_key(tables: Iterable[pa.Table], stem: Path, splits: int) -> Iterator[pa.Table]:
    """Yield tables that together have one row for each key, with the sums of its counts.

    Rows that fill more than one chunk are split by key into files, and each file is summed alone.

    Args:
        stem: The start of the paths of those files.
        splits: How many times these rows have been split already.
    """
    chunks = _fill_chunks(tables)
    head = list(islice(chunks, 2))
    if len(head) == 1 or splits == _MOST_SPLITS:
        yield _sum_in_memory(pa.concat_tables([*head, *chunks]))
        return
    for path in _split_into_files(map(_sum_in_memory, chain(head, chunks)), stem, splits):
        with pa.OSFile(str(path)) as stream:  # A memory map would count as this process's memory.
            bucket = (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(stream))
            yield from _sum_by_key(bucket, path, splits + 1)
        path.unlink()


def _sum_in_memory(counted: pa.Table) -> pa.Table:
    """Return one row for each key of a counted table, with the sums of its counts."""
    totals = counted.group_by(_list_key_columns(counted), use_threads=False).aggregate(
        [(_OWN, "sum"), (_OTHER, "sum")]
    )
    return totals.rename_columns({f"{_OWN}_sum": _OWN, f"{_OTHER}_sum": _OTHER})


def _split_into_files(chunks: Iterable[pa.Table], stem: Path, splits: int) -> list[Path]:
    """Write rows to several files, all rows of a key to the same one, and return their paths.

    The file is chosen by the top bits of the key's hash that no earlier split has used.
    """
    writers: dict[Path, pa.ipc.RecordBatchStreamWriter] = {}
    with ExitStack() as stack:
        for chunk in chunks:
            unused_bits = _hash_keys(chunk) << np.uint64(splits * _BUCKET_BITS)
            buckets = unused_bits >> np.uint64(64 - _BUCKET_BITS)
            for bucket in np.unique(buckets):
                path = stem.with_name(f"{stem.name}-{bucket}")
                if path not in writers:
                    stream = stack.enter_context(pa.OSFile(str(path), "wb"))
                    writers[path] = stack.enter_context(pa.ipc.new_stream(stream, chunk.schema))
                writers[path].write_table(chunk.take(np.flatnonzero(buckets == bucket)))
    return list(writers)


def _hash_keys(counted: pa.Table) -> np.ndarray:
    """Return a 64-bit hash for each row, over all the columns of its key."""
    hashes = np.zeros(counted.num_rows, np.uint64)
    for name in _list_key_columns(counted):
        hashes = (hashes ^ _hash_values(counted[name].combine_chunks())) * _MIXER
    return hashes


def _hash_values(values: pa.Array) -> np.ndarray:
    """Return a number for each value, which is the same for equal values within this process."""
    kind = values.type
    if pa.types.is_date32(kind):
        values = values.cast(pa.int32())
    if pa.types.is_integer(values.type) or pa.types.is_timestamp(kind):
        return np.array(values.cast(pa.int64()).fill_null(0), np.int64).view(np.uint64)
    texts = values if pa.types.is_binary(kind) else values.cast(pa.string())
    return np.fromiter(map(hash, texts.to_pylist()), np.int64, len(texts)).view(np.uint64)
