"""Gives a promotion all the events that can still matter, without reading all of Bronze.

Once Bronze has grown well past Silver, those events are saved as a *summary*: a folder of Parquet
files beside the table's state. Later runs read the summary, and of Bronze only the *tail*, the
batches that came after it. A summary is a cache: without it the result is the same.
"""

from __future__ import annotations

import uuid
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.sql import quote_names
from dkops_assets.silver.derivation import Derivation
from dkops_assets.silver.events.event_stream import EventStream
from dkops_assets.silver.strategies.model import EventShape
from dkops_assets.state.cursors import SilverCursor, Summary
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.log.durability import sync_folder
from dkops_assets.tables.staging import escape_spark_glob

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MIN_TAIL_ROWS = 200_000  # below this, reading Bronze costs less than keeping a summary


def read_history(
    view: TableView[SilverCursor],
    stream: EventStream,
    derivation: Derivation,
    summary: Summary | None,
    new_rows: int,
) -> tuple[DataFrame, Summary]:
    """Return the valid events that can still matter, and write a new summary if one is due.

    Args:
        summary: What the cursor knows of the last summary.
        new_rows: How many rows the sources have gained since the last run.

    Returns:
        The events, and what the next cursor is to know of the summary.
    """
    upstreams = [source.upstream for source in stream.sources]
    if summary and summary.folder:
        is_usable = derivation.can_summarize and _is_still_valid(view, stream, summary)
        if not is_usable:
            summary = None
    if summary:
        tail_rows = summary.tail + new_rows
    else:
        tail_rows = sum(upstream.table.row_count for upstream in upstreams)
        summary = Summary()

    events = stream.read_valid(summary.batches)
    if summary.folder:
        events = _read_summary(view, summary.folder, like=events).union(events)

    ledgers = [upstream.ledger for upstream in upstreams if upstream.ledger]
    is_possible = derivation.can_summarize and len(ledgers) == len(upstreams)
    if not (is_possible and _is_summary_due(view, stream.shape, events, tail_rows)):
        return events, replace(summary, tail=tail_rows)

    folder = uuid.uuid4().hex[:12]
    path = f"{_summaries_path(view)}/{folder}"
    derivation.summarize(events).write.parquet(spark_path(path))
    sync_folder(view.engine, path)
    last_batches = tuple(ledger.written for ledger in ledgers)
    return _read_summary(view, folder, like=events), Summary(folder, last_batches)


def drop_old_summaries(view: TableView[SilverCursor]) -> None:
    """Remove every summary of a table but the one that its cursor names."""
    storage = view.engine.storage
    cursor = view.cursor
    current = cursor.summary.folder if cursor and cursor.summary else None
    for folder in storage.list_folders(_summaries_path(view)):
        if folder != current:
            storage.remove_tree(f"{_summaries_path(view)}/{folder}")


def _is_still_valid(view: TableView[SilverCursor], stream: EventStream, summary: Summary) -> bool:
    """Tell whether a summary's files exist, and no source has withdrawn rows that it covers."""
    if len(summary.batches) != len(stream.sources):
        return False
    for source, last_batch in zip(stream.sources, summary.batches, strict=True):
        # `oldest_load` is the earliest batch that the withdrawn rows can have come from.
        if any(withdrawal.oldest_load <= last_batch for withdrawal in source.changes.withdrawals):
            return False
    # Spark writes the file `_SUCCESS` last, once the folder is complete.
    return bool(view.engine.storage.stat(f"{_summaries_path(view)}/{summary.folder}/_SUCCESS"))


def _is_summary_due(
    view: TableView[SilverCursor], shape: EventShape, events: DataFrame, tail_rows: int
) -> bool:
    """Tell whether the tail is long, and has over twice as many rows as there are keys.

    A summary keeps about one event for each key, so only then does it save enough reading.
    """
    if tail_rows <= MIN_TAIL_ROWS:
        return False
    stored_rows = view.table.row_count if view.table else 0
    if tail_rows <= 2 * stored_rows:
        return False
    # A small table proves nothing, since this load may be the one that fills it.
    estimate = events.selectExpr(f"approx_count_distinct(xxhash64({quote_names(shape.keys)}))")
    key_count = int(estimate.collect()[0][0])
    return tail_rows > 2 * key_count


def _read_summary(view: TableView[SilverCursor], folder: str, like: DataFrame) -> DataFrame:
    """Return the events of a summary, with the schema of the frame `like`."""
    path = escape_spark_glob(f"{_summaries_path(view)}/{folder}")
    return view.engine.spark.read.schema(like.schema).parquet(path)


def _summaries_path(view: TableView[SilverCursor]) -> str:
    return f"{view.folder}/summary"
