"""Counts the stored records of overwritten files that their new versions lack.

`overwrites` refuses the write if there are any. `_file_id` is the number of a row's delivery.

Rows that are in Arrow are compared there, so that a Bronze without SQL needs no JVM. Others are
compared in Spark.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.engine.sql import build_constant_array, json_of, row_json
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.records import Field
from dkops_assets.formats.values.columns import write_json
from dkops_assets.formats.values.texts import to_json_text
from dkops_assets.graph.technical_columns import FILE_ID, RESCUED
from dkops_assets.state.ledger.model import Entry, select_delivery_rows
from dkops_assets.tables.files.arrow_rows import ArrowRows, to_spark_frame
from dkops_assets.tables.files.key_counts import Keys, can_scan, count_keys, scan_columns
from dkops_assets.tables.snapshot import Snapshot

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# SQL for `_rescued_data` with its keys sorted, as their order depends on the files read with it.
_RESCUED_FIELDS = json_of(f"array_sort(map_entries(from_json({RESCUED}, 'map<string,string>')))")


@dataclass(frozen=True)
class RecordComparison:
    """Which deliveries are compared, and what makes two of their records the same."""

    old: Sequence[Entry]  # the deliveries in the table
    new_ids: Sequence[int]  # for each of them, the number of the one that is to replace it
    columns: Sequence[str]  # whose values must be equal
    with_rescued: bool  # so must the rescued fields
    one_stands_for_all: bool  # a single new record makes up for any number of equal old ones

    @property
    def old_ids(self) -> list[int]:
        return [entry.id for entry in self.old]


def count_lost_records(
    table: Snapshot, rows: DataFrame | ArrowRows, comparison: RecordComparison
) -> dict[int, int]:
    """Count, for each overwritten delivery, its stored records that the new rows lack.

    Args:
        table: The Bronze table before the write.
        rows: The rows that are about to be written.
        comparison: The deliveries and the columns to compare.

    Returns:
        The counts by position in `comparison.old`. Zeros are left out.
    """
    if not isinstance(rows, ArrowRows):
        return _count_in_spark(table, rows, comparison)
    offered = {name.lower(): name for name in rows.types}
    wanted = [FILE_ID, *comparison.columns]
    if comparison.with_rescued:
        wanted.append(RESCUED)
    names = [offered[name.lower()] for name in wanted]
    if not can_scan(table, {name: rows.types[name] for name in names}):
        return _count_in_spark(table, to_spark_frame(rows), comparison)
    return _count_in_arrow(table, rows, names, comparison)


def _count_in_spark(
    table: Snapshot, rows: DataFrame, comparison: RecordComparison
) -> dict[int, int]:
    """Do the work of `count_lost_records` with a Spark job."""
    # Values of any type can be compared as JSON text.
    identity = row_json(comparison.columns) if comparison.columns else "''"
    if comparison.with_rescued:
        identity = f"concat({identity}, coalesce({_RESCUED_FIELDS}, ''))"

    def identify(frame: DataFrame, ids: Sequence[int]) -> DataFrame:
        """Return each row's `place`, which is its delivery's position in `ids`, and `identity`."""
        place = f"array_position({build_constant_array(list(ids), 'long')}, {FILE_ID}) - 1 AS place"
        return frame.selectExpr(place, f"{identity} AS identity").where("place >= 0")

    old_rows = table.frame().where(select_delivery_rows(comparison.old))
    before = identify(old_rows, comparison.old_ids)
    after = identify(rows, comparison.new_ids)
    if comparison.one_stands_for_all:
        missing = before.join(after, ["place", "identity"], "left_anti")
    else:
        missing = before.exceptAll(after)
    return {row[0]: row[1] for row in missing.groupBy("place").count().collect()}


def _count_in_arrow(
    table: Snapshot, rows: ArrowRows, names: list[str], comparison: RecordComparison
) -> dict[int, int]:
    """Do the work of `count_lost_records` without a JVM.

    `names` are the columns to read: `_file_id`, the compared ones, and last any `_rescued_data`.
    """
    stored = scan_columns(table, names, select_delivery_rows(comparison.old))
    offered = ([batch[name] for name in names] for batch in rows.batches())
    before = _yield_record_keys(stored, comparison.old_ids, comparison.with_rescued)
    after = _yield_record_keys(offered, comparison.new_ids, comparison.with_rescued)
    lost: Counter[int] = Counter()
    for counts in count_keys(before, after, rows.staging):
        # For each distinct record, `own` counts the stored copies and `other` the new ones.
        if comparison.one_stands_for_all:
            missing = np.where(counts.other > 0, 0, counts.own)
        else:
            missing = np.maximum(counts.own - counts.other, 0)
        # The first key column is the delivery's position in `comparison.old`.
        by_place = np.bincount(counts.keys[0].to_numpy(), missing)
        lost.update({int(place): int(by_place[place]) for place in np.flatnonzero(by_place)})
    return lost


def _yield_record_keys(
    batches: Iterable[list[pa.Array]], ids: Sequence[int], ends_with_rescued: bool
) -> Iterator[Keys]:
    """Yield, batch by batch, each record's position in `ids` and its comparable values.

    A batch's first column is `_file_id`. Records of other deliveries are left out.
    """
    for file_ids, *values in batches:
        places = pc.index_in(file_ids.cast(pa.int64()), pa.array(ids, pa.int64()))
        if ends_with_rescued:
            values[-1] = _sort_rescued_fields(values[-1])
        columns = [places, *map(_make_comparable, values)]
        yield [column.filter(places.is_valid()) for column in columns]


def _make_comparable(values: pa.Array) -> pa.Array:
    """Return nested values and floats as text, and any others as they are.

    Arrow cannot group by nested values, and as a key -0.0 would equal 0.0.
    """
    if values.type.num_fields:
        return write_json(Field(values), UTC)
    if pa.types.is_floating(values.type):
        return values.cast(pa.string())
    return values


def _sort_rescued_fields(rescued: pa.Array) -> pa.Array:
    """Return `_rescued_data` in one spelling, whatever the order of its keys."""
    distinct = rescued.dictionary_encode()
    texts = [_sort_fields(text) for text in distinct.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(distinct.indices)


def _sort_fields(text: str) -> str:
    """Return a JSON object with its keys in order and its values as text.

    Anything else is compared as it is.
    """
    try:
        fields = decode_json(text)
    except InvalidJson:
        return text
    if not isinstance(fields, dict):
        return text
    as_text = {}
    for key, value in fields.items():
        if isinstance(value, str):
            as_text[key] = value
        else:
            as_text[key] = to_json_text(value, UTC)
    return to_json_text(as_text, UTC)
