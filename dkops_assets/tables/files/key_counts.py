"""Counts how often each key is in two sets of rows, without a JVM and in bounded memory.

Bronze uses it to check a primary key, and to compare an overwritten file with its earlier rows. Keys are equal as they
are in Spark's GROUP BY: null equals null, NaN equals NaN, and -0.0 equals 0.0. No key may be of a nested type.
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

from dkops_assets.contracts.types.arrow_types import arrow_type
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.stores.eligibility import is_writable
from dkops_assets.tables.upkeep.damage import check_data_files

CHUNK_BYTES = (
    16 * 2**20
)  # of keys that are grouped at once, which takes several times as much memory
_BUCKET_BITS = 6
_MOST_SPLITS = 4  # keys that still share a bucket then are a few very long ones
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # spreads a hash over the high bits of its product
_OWN, _OTHER = "own", "other"

Keys = Sequence[pa.Array]  # a batch of rows, as one array for each column of the key


class KeyCounts(NamedTuple):
    """Distinct keys, and how many rows of each side have them."""

    keys: list[pa.Array]
    own: np.ndarray
    other: np.ndarray


def count_keys(own: Iterable[Keys], other: Iterable[Keys], staging: Staging) -> Iterator[KeyCounts]:
    """Yield each key of `own` once, some at a time. A key that only `other` has is left out.

    Args:
        own: The rows whose keys matter.
        other: Rows with the same types, such as those of a large table.
        staging: Where keys wait on disk if they are too many for memory.
    """
    own_chunks = _fill_chunks(_as_counted(keys, _OWN) for keys in own)
    head = list(islice(own_chunks, 2))
    if not head:
        return
    other_chunks = _fill_chunks(_as_counted(keys, _OTHER) for keys in other)
    if len(head) == 1:
        other_chunks = _drop_strangers(other_chunks, head[0])
    with staging.on_this_disk() as folder:
        for totals in _add_up(chain(head, own_chunks, other_chunks), folder / "keys", splits=0):
            found = totals.filter(pc.greater(totals[_OWN], 0))
            keys = [found[name].combine_chunks() for name in _key_names(found)]
            yield KeyCounts(keys, found[_OWN].to_numpy(), found[_OTHER].to_numpy())


def can_scan(table: Snapshot, types: Mapping[str, Type]) -> bool:
    """Tell whether `scan_columns` gives the values that Spark would, for columns that are to have these types."""
    for name, kind in types.items():
        stored = table.column(name)
        if not stored or stored.type.sql != kind.sql or kind.contains("VARIANT"):
            return False
    return table.is_queried_natively and is_writable(table)


def scan_columns(table: Snapshot, names: Sequence[str], where: str) -> Iterator[list[pa.Array]]:
    """Yield some columns of the rows that match a condition on Bronze's bookkeeping numbers, a batch at a time."""
    assert table.native
    by_lower_name = {column.name.lower(): column for column in table.columns}
    columns = [by_lower_name[name.lower()] for name in names]
    selected = ", ".join(
        f"{quote_name(column.name)} AS c{place}" for place, column in enumerate(columns)
    )
    try:
        found = (
            QueryBuilder()
            .register("t", table.native)
            .execute(f"SELECT {selected} FROM t WHERE {where}")
        )
        for batch in pa.RecordBatchReader.from_stream(found):
            yield [
                values.cast(arrow_type(column.type))
                for values, column in zip(batch.columns, columns, strict=True)
            ]
    except Exception:  # the library raises a plain one for a file that it cannot read
        check_data_files(table.engine, table.place, table.native, opens_files=True)
        raise


def _as_counted(keys: Keys, side: str) -> pa.Table:
    """Return rows that each count once for their side."""
    columns = {f"key{place}": _with_one_nan_and_zero(values) for place, values in enumerate(keys)}
    counts = {name: np.full(len(keys[0]), name == side, np.int64) for name in (_OWN, _OTHER)}
    return pa.table(columns | counts)


def _with_one_nan_and_zero(values: pa.Array) -> pa.Array:
    """Arrow groups floats by their bits."""
    if not pa.types.is_floating(values.type):
        return values
    without_minus_zero = pc.add(values, pa.scalar(0, values.type))
    return pc.if_else(pc.is_nan(values), pa.scalar(float("nan"), values.type), without_minus_zero)


def _key_names(counted: pa.Table) -> list[str]:
    return [name for name in counted.column_names if name not in (_OWN, _OTHER)]


def _fill_chunks(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the same rows in tables of about CHUNK_BYTES."""
    held, size = [], 0
    for table in tables:
        if table.num_rows:
            held.append(table)
            size += table.nbytes
        if size >= CHUNK_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _drop_strangers(chunks: Iterable[pa.Table], own: pa.Table) -> Iterator[pa.Table]:
    """Drop rows with a value that no own row has, so that a small delivery needs no disk beside a large table."""
    wanted = {name: own[name].unique() for name in _key_names(own)}
    for chunk in chunks:
        left = chunk
        for name, values in wanted.items():
            left = left.filter(pc.is_in(left[name], values))
        yield left


def _add_up(tables: Iterable[pa.Table], stem: Path, splits: int) -> Iterator[pa.Table]:
    """Yield one row for each key. Rows that fill more than a chunk are first split by key into files."""
    chunks = _fill_chunks(tables)
    head = list(islice(chunks, 2))
    if len(head) == 1 or splits == _MOST_SPLITS:
        yield _group(pa.concat_tables([*head, *chunks]))
        return
    for path in _split_into_files(map(_group, chain(head, chunks)), stem, splits):
        with pa.OSFile(str(path)) as stream:  # a memory map would count as this process's memory
            bucket = (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(stream))
            yield from _add_up(bucket, path, splits + 1)
        path.unlink()


def _group(counted: pa.Table) -> pa.Table:
    totals = counted.group_by(_key_names(counted), use_threads=False).aggregate(
        [(_OWN, "sum"), (_OTHER, "sum")]
    )
    return totals.rename_columns({f"{_OWN}_sum": _OWN, f"{_OTHER}_sum": _OTHER})


def _split_into_files(chunks: Iterable[pa.Table], stem: Path, splits: int) -> list[Path]:
    """Write all the rows of a key to one of several files. Each further split goes by other bits of the key's hash."""
    writers: dict[Path, pa.ipc.RecordBatchStreamWriter] = {}
    with ExitStack() as stack:
        for chunk in chunks:
            buckets = (_hash_keys(chunk) << np.uint64(splits * _BUCKET_BITS)) >> np.uint64(
                64 - _BUCKET_BITS
            )
            for bucket in np.unique(buckets):
                path = stem.with_name(f"{stem.name}-{bucket}")
                if path not in writers:
                    stream = stack.enter_context(pa.OSFile(str(path), "wb"))
                    writers[path] = stack.enter_context(pa.ipc.new_stream(stream, chunk.schema))
                writers[path].write_table(chunk.take(np.flatnonzero(buckets == bucket)))
    return list(writers)


def _hash_keys(counted: pa.Table) -> np.ndarray:
    hashes = np.zeros(counted.num_rows, np.uint64)
    for name in _key_names(counted):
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
