"""Says what became of each event of the traced Silver keys, and why.

promotions.py has found which events won. The reasons here only put that into words, by comparing an
event with the others of its *group*: the events that compete for one row. The outcomes are:

    won           A traced row is this event.
    gave_values   A traced row has some of its values, as after a partial update.
    history       It opened or closed another version of the key.
    lost          It is valid, and a traced row has nothing of it.
    truncate      It ends all earlier events of its source, whatever their keys.
    quarantined   It is invalid.
    filtered      The contract's `filter` drops it.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import quote_literal, quote_names
from dkops_assets.graph.technical_columns import FILE_ID, SOURCE_FILE
from dkops_assets.operations.trace.model import TracedEvent
from dkops_assets.operations.trace.promotions import (
    GAVE_VALUES,
    INVALID_ONCE_FILLED,
    OPENED_OTHER_VERSION,
    ORPHANED,
    ROLE,
    VALID,
    WON,
    PromotionTracer,
)
from dkops_assets.operations.trace.records import HIDDEN, Feed
from dkops_assets.silver.events.selection import INCLUDED, ORIGIN
from dkops_assets.silver.strategies.model import DELETE, LOAD, SOURCE, TRUNCATE
from dkops_assets.validation.rules import BROKEN

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Row

_OUTCOMES = ("won", "gave_values", "history", "lost", "truncate", "quarantined", "filtered")


class _Case(NamedTuple):
    """What is said of an event that meets a SQL condition, and meets that of no earlier case."""

    condition: str
    outcome: str
    reason: str


def describe_events(
    tracer: PromotionTracer, events: DataFrame, limit: int
) -> tuple[dict[str, int], list[TracedEvent]]:
    """Return the number of events with each outcome, and the first events, key by key.

    Args:
        events: The `events` of a trace by `tracer`.
        limit: The most events to return. A key's winner comes before its other events.
    """
    from pyspark.sql.functions import desc_nulls_last, expr

    shape = tracer.stream.shape
    cases = _list_cases(tracer)
    branches = " ".join(f"WHEN {case.condition} THEN {index}" for index, case in enumerate(cases))
    compared = events.selectExpr("*", *_define_comparisons(tracer))
    judged = compared.selectExpr("*", f"CASE {branches} END AS __case")

    counts = dict.fromkeys(_OUTCOMES, 0)
    for index, count in judged.groupBy("__case").count().collect():
        counts[cases[index].outcome] += count

    # Keys are listed in their order of arrival, which says nothing of a protected value.
    newest_first = [desc_nulls_last(name) for name in (*shape.watermarks, *shape.arrival)]
    is_winner = expr(f"{ROLE} <=> {WON}")
    ordered = judged.orderBy(TRUNCATE, "__group_arrival", is_winner.desc(), *newest_first)
    hidden = tracer.stream.hidden
    first_events = ordered.limit(limit).selectExpr(
        f"{_select_texts(shape.keys, shape.keys, hidden)} AS key",
        f"{_select_texts(shape.watermark_names, shape.watermarks, hidden)} AS watermark",
        f"{BROKEN}.rule AS rules",
        *("__case", SOURCE, DELETE, TRUNCATE, ORIGIN[FILE_ID], ORIGIN[SOURCE_FILE], "__row"),
    )
    feeds = {
        number: Feed(source.upstream)
        for number, source in enumerate(tracer.stream.sources)
        if source.upstream.entity.kind.ingest
    }
    described = [
        _describe_event(tracer, row, cases[row["__case"]], feeds.get(row[SOURCE]))
        for row in first_events.collect()
    ]
    return {outcome: count for outcome, count in counts.items() if count}, described


def _define_comparisons(tracer: PromotionTracer) -> list[str]:
    """Return SQL for the columns that compare an event with the others of its group.

    A *rival* is a valid event. A *moment* is an event's watermarks as one value.
    """
    moment = _moment_of(tracer)
    group = f"PARTITION BY {quote_names(tracer.group)}"
    same_moment = f"PARTITION BY {quote_names((*tracer.group, *tracer.stream.shape.watermarks))}"
    is_rival = f"{ROLE} IN ({WON}, {GAVE_VALUES}, {OPENED_OTHER_VERSION}, {VALID})"
    arrival = f"struct({quote_names(tracer.stream.shape.arrival)})"

    def of_winner(value: str) -> str:
        return f"max(IF({ROLE} = {WON}, {value}, NULL)) OVER ({group})"

    return [
        f"count_if({is_rival}) OVER ({group}) AS __rivals",
        f"count_if({is_rival}) OVER ({same_moment}) AS __ties",
        f"count_if({is_rival}) OVER ({group}, {LOAD}) AS __rivals_in_load",
        f"count_if({is_rival}) OVER ({same_moment}, {SOURCE}) AS __ties_in_source",
        f"max(IF({is_rival}, {arrival}, NULL)) OVER ({same_moment}) = {arrival} AS __is_last_tie",
        f"max(IF({is_rival}, {moment}, NULL)) OVER ({group}) = {moment} AS __is_newest",
        f"{of_winner(moment)} AS __winning_moment",
        f"{of_winner(LOAD)} AS __winning_load",
        f"{of_winner(SOURCE)} AS __winning_source",
        f"min({arrival}) OVER ({group}) AS __group_arrival",
    ]


def _list_cases(tracer: PromotionTracer) -> list[_Case]:
    """Return what can be said of an event, in the order in which the conditions are tried."""
    cases = [
        _Case(f"NOT {INCLUDED}", "filtered", "the filter drops it"),
        _Case(f"{ROLE} IS NULL", "quarantined", "invalid"),
        _Case(f"{ROLE} = {ORPHANED}", "quarantined", "its parent row is missing"),
        _Case(f"{ROLE} = {INVALID_ONCE_FILLED}", "quarantined", "invalid with the kept values"),
        _Case(TRUNCATE, "truncate", "ends the earlier events of its source"),
        _Case(f"{ROLE} = {GAVE_VALUES}", "gave_values", "the row has values of it"),
    ]
    if tracer.contract.traits.keeps_versions:
        return cases + _list_version_cases()
    return cases + _list_contest_cases(tracer)


def _list_version_cases() -> list[_Case]:
    """Return the cases of a valid event in a table that keeps history."""
    return [
        _Case(f"{ROLE} = {WON}", "won", "opened this version"),
        _Case(f"{ROLE} = {OPENED_OTHER_VERSION}", "history", "opened another version"),
        _Case("NOT __is_last_tie", "lost", "same watermark as a later event"),
        _Case(DELETE, "history", "ends the version that is open"),
        _Case("true", "lost", "opened no version"),
    ]


def _list_contest_cases(tracer: PromotionTracer) -> list[_Case]:
    """Return the cases of a valid event in a table where one event wins its key."""
    has_won = f"{ROLE} = {WON}"
    moment = _moment_of(tracer)
    cases = [_Case(f"{has_won} AND __rivals = 1", "won", "the only valid event")]
    if tracer.contract.strategy == "append_dedup":
        cases += [
            _Case(f"{has_won} AND __rivals_in_load = 1", "won", "came in the first load"),
            _Case(has_won, "won", "the latest event of the first load"),
            _Case(f"{LOAD} > __winning_load", "lost", "came in a later load"),
        ]
    if tracer.contract.traits.replaces_partitions:
        cases += [
            _Case(has_won, "won", "the latest event of its slice's last delivery"),
            _Case(f"{LOAD} < __winning_load", "lost", "was delivered again"),
        ]
    return [
        *cases,
        _Case(f"{has_won} AND NOT __is_newest", "won", "the later events were taken back"),
        _Case(f"{has_won} AND __ties = 1", "won", "latest watermark"),
        _Case(f"{has_won} AND __ties_in_source < __ties", "won", "its source is listed later"),
        _Case(has_won, "won", "arrived last"),
        _Case("__winning_moment IS NULL", "lost", "a snapshot or a truncate deleted the key"),
        _Case(f"{moment} < __winning_moment", "lost", "older watermark"),
        _Case(f"{moment} > __winning_moment", "lost", "a later delivery took it back"),
        _Case(f"{SOURCE} < __winning_source", "lost", "its source is listed earlier"),
        _Case("true", "lost", "arrived earlier"),
    ]


def _moment_of(tracer: PromotionTracer) -> str:
    """Return SQL for an event's watermarks as one value. Without any, all events have the same."""
    shape = tracer.stream.shape
    return shape.moment if shape.watermarks else "0"


def _select_texts(names: Sequence[str], columns: Sequence[str], hidden: Container[str]) -> str:
    """Return SQL for an array with the text of some columns, and `***` for the protected ones.

    Args:
        names: What the contract calls each of `columns`.
    """
    texts = []
    for name, column in zip(names, columns, strict=True):
        if name.lower() in hidden:
            texts.append(quote_literal(HIDDEN))
        else:
            texts.append(f"CAST({quote_name(column)} AS STRING)")
    return f"CAST(array({', '.join(texts)}) AS ARRAY<STRING>)"


def _describe_event(
    tracer: PromotionTracer, row: Row, case: _Case, feed: Feed | None
) -> TracedEvent:
    """Return one event as the user sees it. `feed` is None unless its source is Bronze."""
    shape = tracer.stream.shape
    source = tracer.stream.sources[row[SOURCE]]
    operation = "upsert"
    if row[TRUNCATE]:
        operation = "truncate"
    elif row[DELETE]:
        operation = "delete"

    reason = case.reason
    broken_rules = [source.reader.rules[number] for number in row["rules"] or ()]
    subjects = dict.fromkeys(rule.subject for rule in broken_rules if rule.rejects)
    if case.outcome == "quarantined" and subjects:
        reason = f"{reason}: {', '.join(subjects)}"

    origin = record = None
    if feed:
        origin = feed.find_origin(row[ORIGIN[FILE_ID]], row[ORIGIN[SOURCE_FILE]])
        record = feed.find_record(row[ORIGIN[FILE_ID]], row["__row"])
    return TracedEvent(
        source=source.upstream.entity.name,
        key=dict(zip(shape.keys, row["key"], strict=True)),
        watermark=dict(zip(shape.watermark_names, row["watermark"], strict=True)),
        operation=operation,
        outcome=case.outcome,
        reason=reason,
        origin=origin,
        record=record,
    )
