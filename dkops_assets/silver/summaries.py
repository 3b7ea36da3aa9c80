"""All the events that can still matter, without reading all of Bronze.

Once Bronze has grown well past Silver, the events that can still matter are kept as a summary, and only later batches
are read beside it. The summary is a cache: without it the result is the same.
"""

from __future__ import annotations

import uuid
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.sql import names
from dkops_assets.silver.derivation import Derivation
from dkops_assets.silver.events.event_stream import EventStream
from dkops_assets.silver.strategies.model import Shape
from dkops_assets.state.cursors import SilverCursor, Summary
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.log.durability import sync_folder
from dkops_assets.tables.staging import literal_path

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MIN_TAIL_ROWS = 200_000  # below this, reading Bronze costs less than keeping a summary


def history(
    view: TableView[SilverCursor],
    stream: EventStream,
    derivation: Derivation,
    kept: Summary | None,
    gained: int,
) -> tuple[DataFrame, Summary]:
    """The events, and what the cursor keeps of the summary: its folder, its last batches, and the rows since."""
    parent, sources = _parent(view), [feed.source for feed in stream.feeds]
    if kept and kept.folder and not (derivation.can_summarize and _still_holds(view, stream, kept)):
        kept = None
    tail = kept.tail + gained if kept else sum(source.table.row_count for source in sources)
    kept = kept or Summary()
    frame = stream.valid(kept.batches)

    def read(folder: str) -> DataFrame:
        return view.engine.spark.read.schema(frame.schema).parquet(
            literal_path(f"{parent}/{folder}")
        )

    if kept.folder:
        frame = read(kept.folder).union(frame)
    ledgers = [source.ledger for source in sources if source.ledger]
    is_possible = derivation.can_summarize and len(ledgers) == len(sources)
    if not (
        is_possible and tail > MIN_TAIL_ROWS and tail > 2 * _keys(view, stream.shape, frame, tail)
    ):
        return frame, replace(kept, tail=tail)
    folder = uuid.uuid4().hex[:12]
    derivation.summary(frame).write.parquet(spark_path(f"{parent}/{folder}"))
    sync_folder(view.engine, f"{parent}/{folder}")
    return read(folder), Summary(folder, tuple(ledger.written for ledger in ledgers))


def _still_holds(view: TableView[SilverCursor], stream: EventStream, summary: Summary) -> bool:
    return (
        len(summary.batches) == len(stream.feeds)
        and not any(
            withdrawal.oldest_load <= batch
            for feed, batch in zip(stream.feeds, summary.batches, strict=True)
            for withdrawal in feed.changes.withdrawals
        )
        and bool(view.engine.storage.stat(f"{_parent(view)}/{summary.folder}/_SUCCESS"))
    )


def drop_old_summaries(view: TableView[SilverCursor]) -> None:
    storage, parent = view.engine.storage, _parent(view)
    summary = view.cursor and view.cursor.summary
    for folder in storage.folders(parent):
        if folder != (summary and summary.folder):
            storage.remove_tree(f"{parent}/{folder}")


def _parent(view: TableView[SilverCursor]) -> str:
    return f"{view.folder}/summary"


def _keys(view: TableView[SilverCursor], shape: Shape, frame: DataFrame, tail: int) -> int:
    """Silver's size says enough, unless it is small beside the tail: this load may be the one that fills it."""
    stored = view.table.row_count if view.table else 0
    if tail <= 2 * stored:
        return stored
    return int(
        frame.selectExpr(f"approx_count_distinct(xxhash64({names(shape.keys)}))").collect()[0][0]
    )
