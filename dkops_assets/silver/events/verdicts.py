"""Judges the rows that a promotion's source has gained, and names the deliveries that stop it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.sql import any_of
from dkops_assets.graph.commands import retraction_advice
from dkops_assets.graph.technical_columns import FILE_ID, ROW, SOURCE_FILE
from dkops_assets.silver.events.event_stream import EventStream
from dkops_assets.silver.events.selection import KEPT, ORIGIN
from dkops_assets.silver.events.source_events import Events
from dkops_assets.silver.sources import SourceTable
from dkops_assets.silver.strategies.model import DELETE, SOURCE
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.validation.rules import RowPlace, Rule, Tally, broke, row_context, tally
from dkops_assets.validation.verdict import enforce, results_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FILE = f"substring_index({ORIGIN[SOURCE_FILE]}, '/', -2)"
# Bronze's own bookkeeping finds the row, where its values may not be quoted. A source that is not Bronze has none.
_PLACE = RowPlace(f"CASE WHEN {ORIGIN[FILE_ID]} IS NOT NULL THEN '{ROW} = ' || __row END", "__row")
_NAMED = 50  # deliveries in one command


def judge_events(
    view: TableView[SilverCursor], events: Events, source: SourceTable, rows: DataFrame
) -> tuple[DataFrame, Tally]:
    """Raises DataError if the contract says that an invalid event stops the promotion."""
    shape, judged = events.shape, events.judged(rows)
    undated = f"{DELETE} AND {any_of(f'{mark} IS NULL' for mark in shape.watermarks) or 'false'}"
    context = row_context(view.entity.table, shape.keys, judged, events.hidden)
    counted = tally(
        judged, events.rules, _FILE, KEPT, undated, context, _PLACE if events.hidden else None
    )
    _stop_if_due(
        view,
        events.rules,
        counted,
        lambda at_fault: retraction_of(source, judged.where(f"{KEPT} AND {at_fault}")),
    )
    return judged, counted


def undated_delete_warning(events: Events, count: int) -> str:
    """Return the warning about deletes whose watermark is null."""
    subject = "delete has" if count == 1 else "deletes have"
    return (
        f"{count:,} {subject} a null watermark ({', '.join(events.shape.watermark_names)}), and a "
        "delete without one loses to every event of its key that has one. Deliver it with a "
        'watermark, or give it one in "select".'
    )


def judge_in_context(
    view: TableView[SilverCursor],
    stream: EventStream,
    rules: Sequence[Rule],
    rejected: DataFrame,
    read: int,
) -> Tally:
    """Counts the events that are invalid among their key's others, or orphans. Raises as `judge_events` does."""

    def repair(at_fault: str) -> str:
        return "".join(
            retraction_of(feed.source, rejected.where(f"{SOURCE} = {number} AND {at_fault}"))
            for number, feed in enumerate(stream.feeds)
        )

    counted = tally(rejected, rules, _FILE, place=_PLACE if stream.hidden else None)
    _stop_if_due(view, rules, replace(counted, total=max(read, counted.total)), repair)
    return replace(counted, total=0)


def _stop_if_due(
    view: TableView[SilverCursor],
    rules: Sequence[Rule],
    counted: Tally,
    repair: Callable[[str], str],
) -> None:
    if any(breach.rule.action == "fail" for breach in counted.breaches):
        at_fault = broke([number for number, rule in enumerate(rules) if rule.action == "fail"])
        way_out = f'Mend or retract the delivery, or set "on_invalid": "quarantine" in {view.contract_file}.'
        enforce(
            view.entity.name,
            counted,
            results_of(view.entity.table, counted),
            way_out + repair(at_fault),
        )


def retraction_of(source: SourceTable, events: DataFrame, are_at_fault: bool = True) -> str:
    """A line with the command that retracts these events' deliveries, or the last if any of them may be at fault."""
    project, ingest = source.table.engine.project, source.entity.kind.ingest
    if not source.ledger or not ingest or ingest.is_read_by_spark(project.settings):
        return ""
    ids = events.selectExpr(f"{ORIGIN[FILE_ID]} AS id").where("id IS NOT NULL").distinct()
    deliveries = [row[0] for row in ids.orderBy("id", ascending=False).limit(_NAMED).collect()]
    return (
        f"\n{retraction_advice(project, source.entity, deliveries, are_at_fault)}"
        if deliveries
        else ""
    )
