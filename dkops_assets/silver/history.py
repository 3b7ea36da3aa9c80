"""All the events that can still matter, without reading all of Bronze.

Once Bronze has grown well past Silver, the events that can still matter are kept as a summary, and only later batches
are read beside it. The summary is a cache: without it the result is the same.
"""

from __future__ import annotations

import uuid
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.sql import names
from dkops_assets.silver.events import Events
from dkops_assets.silver.source import Changes
from dkops_assets.silver.strategy import Strategy
from dkops_assets.state.cursors import SilverCursor, Summary
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.staging import literal_path

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MIN_TAIL_ROWS = 200_000  # below this, reading Bronze costs less than keeping a summary


def history(
    view: TableView[SilverCursor],
    events: Events,
    strategy: Strategy,
    changes: Changes,
    kept: Summary | None,
    gained: int,
) -> tuple[DataFrame, Summary]:
    """The events, and what the cursor keeps of the summary: its folder, its last batch, and the rows since."""
    source, parent = changes.source, _parent(view)
    if (
        kept
        and kept.folder
        and (
            any(withdrawal.oldest_load <= kept.batch for withdrawal in changes.withdrawals)
            or not view.engine.storage.stat(f"{parent}/{kept.folder}/_SUCCESS")
        )
    ):
        kept = None
    tail = kept.tail + gained if kept else source.table.row_count
    kept = kept or Summary()
    frame = events.valid(source.rows(kept.batch))

    def read(folder: str) -> DataFrame:
        return view.engine.spark.read.schema(frame.schema).parquet(literal_path(f"{parent}/{folder}"))

    if kept.folder:
        frame = read(kept.folder).union(frame)
    if not (
        strategy.summary and source.ledger and tail > MIN_TAIL_ROWS and tail > 2 * _keys(view, events, frame, tail)
    ):
        return frame, replace(kept, tail=tail)
    folder = uuid.uuid4().hex[:12]
    strategy.summary(events.shape, frame).write.parquet(spark_path(f"{parent}/{folder}"))
    return read(folder), Summary(folder, source.ledger.written)


def drop_old_summaries(view: TableView[SilverCursor]) -> None:
    storage, parent = view.engine.storage, _parent(view)
    summary = view.cursor and view.cursor.summary
    for folder in storage.folders(parent):
        if folder != (summary and summary.folder):
            storage.remove_tree(f"{parent}/{folder}")


def _parent(view: TableView[SilverCursor]) -> str:
    return f"{view.folder}/summary"


def _keys(view: TableView[SilverCursor], events: Events, frame: DataFrame, tail: int) -> int:
    """Silver's size says enough, unless it is small beside the tail: this load may be the one that fills it."""
    stored = view.table.row_count if view.table else 0
    if tail <= 2 * stored:
        return stored
    return int(frame.selectExpr(f"approx_count_distinct(xxhash64({names(events.shape.keys)}))").collect()[0][0])
