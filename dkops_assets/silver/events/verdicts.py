"""Counts the invalid events of a run, and stops the run if the contract says so.

The error then gives the command that retracts the deliveries at fault. A *judged* frame has the
rules that each event breaks in a helper column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.engine.sql import any_of
from dkops_assets.graph.commands import retraction_advice
from dkops_assets.graph.technical_columns import FILE_ID, ROW, SOURCE_FILE
from dkops_assets.silver.events.event_stream import EventSource, EventStream
from dkops_assets.silver.events.selection import INCLUDED, ORIGIN
from dkops_assets.silver.sources import SourceTable
from dkops_assets.silver.strategies.model import DELETE, SOURCE
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.validation.rules import (
    RowPlace,
    Rule,
    Tally,
    broke_any_condition,
    count_verdicts,
    rejected_condition,
    row_context_sql,
)
from dkops_assets.validation.verdict import build_check_results, enforce_checks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FILE_NAME = f"substring_index({ORIGIN[SOURCE_FILE]}, '/', -2)"  # with its folder
# Points to a row whose values may not be quoted, by its number in Bronze. Other sources have none.
_ROW_PLACE = RowPlace(
    f"CASE WHEN {ORIGIN[FILE_ID]} IS NOT NULL THEN '{ROW} = ' || __row END", "__row"
)
_MOST_DELIVERIES_NAMED = 50


@dataclass(frozen=True)
class Arrivals:
    """The events of one source that a run judges, usually those that are new.

    Attributes:
        counted: Their counts. `flagged` is the number of deletes without a watermark.
        stale_rejects: SQL for the quarantine rows that these verdicts replace, if any do.
    """

    source: EventSource
    judged: DataFrame
    counted: Tally
    stale_rejects: str | None


def judge_arrivals(view: TableView[SilverCursor], source: EventSource) -> Arrivals:
    """Judge and count the rows that a source has gained, or all its rows if that is not known.

    Raises:
        DataError: If an event breaks a rule whose action is `fail`.
    """
    reader = source.reader
    rows, stale_rejects = _choose_rows_to_judge(view, source)
    judged = reader.read_judged(rows)
    lacks_watermark = any_of(f"{column} IS NULL" for column in reader.shape.watermarks) or "false"
    counted = count_verdicts(
        judged,
        reader.rules,
        file=_FILE_NAME,
        kept=INCLUDED,
        flagged=f"{DELETE} AND {lacks_watermark}",
        context=row_context_sql(view.entity.table, reader.shape.keys, judged, reader.hidden),
        place=_ROW_PLACE if reader.hidden else None,
    )

    def advise(is_at_fault: str) -> str:
        return advise_retraction(source.upstream, judged.where(f"{INCLUDED} AND {is_at_fault}"))

    _raise_on_failure(view, reader.rules, counted, advise)
    return Arrivals(source, judged, counted, stale_rejects)


def describe_undated_deletes(arrivals: Arrivals) -> str:
    """Return the warning about the deletes that have arrived with a null watermark."""
    count = arrivals.counted.flagged
    subject = "delete has" if count == 1 else "deletes have"
    watermarks = ", ".join(arrivals.source.reader.shape.watermark_names)
    return (
        f"{count:,} {subject} a null watermark ({watermarks}), and a delete without one loses to "
        "every event of its key that has one. Deliver it with a watermark, or give it one in "
        '"select".'
    )


def count_rejected_in_context(
    view: TableView[SilverCursor],
    stream: EventStream,
    rules: Sequence[Rule],
    rejected: DataFrame,
    rows_read: int,
) -> Tally:
    """Count the events that lack a parent row, or are invalid once `keep_previous` has filled them.

    Args:
        rejected: Those events, judged by `rules`.
        rows_read: How many rows the run has read, for the error's "3 of 1,204 rows".

    Returns:
        Counts with a total of 0, since each event was counted as read when it arrived.

    Raises:
        DataError: If an event breaks a rule whose action is `fail`.
    """

    def advise(is_at_fault: str) -> str:
        advice = ""
        for number, source in enumerate(stream.sources):
            events_at_fault = rejected.where(f"{SOURCE} = {number} AND {is_at_fault}")
            advice += advise_retraction(source.upstream, events_at_fault)
        return advice

    counted = count_verdicts(
        rejected, rules, _FILE_NAME, place=_ROW_PLACE if stream.hidden else None
    )
    _raise_on_failure(view, rules, replace(counted, total=max(rows_read, counted.total)), advise)
    return replace(counted, total=0)


def advise_retraction(source: SourceTable, events: DataFrame, are_at_fault: bool = True) -> str:
    """Return a line for an error, with the command that retracts the deliveries of some events.

    Args:
        are_at_fault: False if any of the events may be at fault, and it is not known which. The
            command then retracts only the last delivery.

    Returns:
        The line with a newline before it, or "" if the source has no deliveries to retract.
    """
    project = source.table.engine.project
    ingest = source.entity.kind.ingest
    if not source.ledger or not ingest or ingest.is_read_by_spark(project.settings):
        return ""
    ids = events.selectExpr(f"{ORIGIN[FILE_ID]} AS id").where("id IS NOT NULL").distinct()
    newest_ids = ids.orderBy("id", ascending=False).limit(_MOST_DELIVERIES_NAMED)
    deliveries = [row[0] for row in newest_ids.collect()]
    if not deliveries:
        return ""
    return f"\n{retraction_advice(project, source.entity, deliveries, are_at_fault)}"


def _choose_rows_to_judge(
    view: TableView[SilverCursor], source: EventSource
) -> tuple[DataFrame, str | None]:
    """Return the source rows to judge, and SQL for the quarantine rows that their verdicts replace.

    Of a source that is not Bronze, only the rows that its change feed adds are judged. But nothing
    ties a quarantined record to its row there, so all are judged again if a rejected row has left.
    """
    changes = source.changes
    rows = source.upstream.read_rows(changes.last_batch)
    if changes.uses_change_feed and not view.unfinished:
        departed = source.reader.read_judged(changes.read_change_feed(arrived=False))
        if departed.where(f"{INCLUDED} AND {rejected_condition(source.reader.rules)}").isEmpty():
            return changes.read_change_feed(arrived=True), None
    return rows, changes.stale_rejects


def _raise_on_failure(
    view: TableView[SilverCursor],
    rules: Sequence[Rule],
    counted: Tally,
    advise: Callable[[str], str],
) -> None:
    """Raise DataError if an event has broken a rule whose action is `fail`.

    Args:
        advise: Given SQL that is true for the events at fault, returns the error's last lines.
    """
    if not any(breach.rule.action == "fail" for breach in counted.breaches):
        return
    is_at_fault = broke_any_condition(
        [number for number, rule in enumerate(rules) if rule.action == "fail"]
    )
    advice = (
        f'Mend or retract the delivery, or set "on_invalid": "quarantine" in {view.contract_file}.'
    )
    results = build_check_results(view.entity.table, counted)
    enforce_checks(view.entity.name, counted, results, advice + advise(is_at_fault))
