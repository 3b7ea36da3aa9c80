"""Validates a whole frame against its contract, and describes its write. Gold and TableWriter share this."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on, types_of
from dkops_assets.engine.sql import hash_of, row_json
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.technical_columns import KEY_HASH
from dkops_assets.tables.inputs import Pinned, parent_frames
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.write import Append, Merge, Mode, Replace, Write
from dkops_assets.validation.aggregates import aggregate_breaches
from dkops_assets.validation.erased_rows import erased_rows
from dkops_assets.validation.frame_fit import MEND, fit_frame, passing
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Outcome
from dkops_assets.validation.references import (
    orphan_rule,
    reference_breaches,
    settled,
    with_missing,
)
from dkops_assets.validation.rules import (
    ERASED,
    Rule,
    Tally,
    check_rules,
    judge,
    judge_further,
    quarantine_rows,
    row_context,
    tally,
)
from dkops_assets.validation.verdict import enforce, merged, repeated_keys, results_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


_OUTSIDE_PARTITION = ("partition", "lies outside the one that is replaced")


def screen(
    entity: Entity,
    frame: DataFrame,
    mode: Mode,
    stored: Snapshot | None,
    staging: Staging,
    outcome: Outcome,
    pinned: Mapping[Key, Pinned] | None = None,
) -> Write:
    """Raises SchemaError or DataError. Counts, checks and warnings go to the outcome."""
    table, hidden = entity.table, staging.engine.privacy.hidden(entity)
    fit = fit_frame(frame, table, entity.name, stored.types if stored else None, hidden)
    keys = mode.keys if isinstance(mode, Merge) else ()
    rules = fit.all_rules + check_rules(table, table.primary_key or keys, hidden)
    if isinstance(mode, Replace) and mode.where:
        outside = f"NOT coalesce({mode.where}, false)"
        shown = [name for name in entity.slice_by if name.lower() not in hidden]
        said = (
            ("slice", "lies outside the slices that the flow was given")
            if entity.slice_by
            else _OUTSIDE_PARTITION
        )
        rules.append(Rule(SCHEMA, *said, "fail", outside, row_json(shown) if shown else None))
    judged, erased = _without_erased(entity, judge(fit.apply(frame), rules), staging)
    parents = parent_frames(staging.engine, entity, pinned)

    def as_it_would_be(rows: DataFrame) -> DataFrame:
        staying = _staying(rows, mode, stored)
        return rows if staying is None else rows.unionByName(staying, allowMissingColumns=True)

    if setting_aside := [check for check in table.references if check.on_failure == "quarantine"]:
        orphan_rules = [
            orphan_rule(check, f"__missing{n}", hidden) for n, check in enumerate(setting_aside)
        ]
        first, rules, plain = len(rules), [*rules, *orphan_rules], judged

        def derive(parent_keys: Mapping[str, DataFrame]) -> tuple[DataFrame, DataFrame]:
            marked = plain
            for n, check in enumerate(setting_aside):
                marked = with_missing(marked, check, parent_keys.get(check.name), f"__missing{n}")
            marked = staging.keep(judge_further(marked, orphan_rules, first))
            return as_it_would_be(passing(marked, rules, fit.types)), marked

        judged = settled(entity.name, setting_aside, parents, derive, staging.keep)[1]
    counted = tally(
        judged, rules, context=row_context(table, table.primary_key or keys, judged, hidden)
    )
    rows = passing(judged, rules, fit.types)
    if (
        others := [check for check in table.references if check not in setting_aside]
    ) or table.aggregates:
        whole = as_it_would_be(rows)
        counted.breaches += [
            *reference_breaches(others, whole, parents, hidden),
            *aggregate_breaches(table, whole),
        ]
    results = results_of(table, counted)
    if keys:
        results[0] = merged(results[0], repeated_keys(rows, keys, hidden, SCHEMA))
    results += key_results(entity, rows, mode, stored, hidden)
    enforce(entity.name, counted, results, MEND)
    account(outcome, replace(counted, total=counted.total + erased, erased=erased), results)
    outcome.warnings += fit.warnings
    known = {"_record": row_json(fit.types)} | (
        {KEY_HASH: hash_of(entity.slice_by)} if entity.slice_by else {}
    )
    rejected = quarantine_rows(judged, rules, known) if counted.rejected else None
    return Write(rows, mode, counted.total - counted.rejected, rejected, size=counted.total)


def _without_erased(entity: Entity, judged: DataFrame, staging: Staging) -> tuple[DataFrame, int]:
    """The other rows, staged, and the number of those that were left out."""
    subjects = erased_rows(staging.engine, entity)
    if not (condition := subjects and subjects.condition(types_of(judged))):
        return staging.keep(judged), 0
    marked = staging.keep(judged.selectExpr("*", f"{condition} AS {ERASED}"))
    return marked.where(f"NOT {ERASED}").drop(ERASED), marked.where(ERASED).count()


def key_results(
    entity: Entity, rows: DataFrame, mode: Mode, stored: Snapshot | None, hidden: Container[str]
) -> list[CheckResult]:
    """The primary key, over the table as it would be after the write."""
    if not (keys := entity.table.primary_key):
        return []
    together = rows.selectExpr(*map(quote_name, keys))
    if (staying := _staying(rows, mode, stored)) is not None:
        together = together.union(
            join_on(staying, together, keys, "left_semi").selectExpr(*map(quote_name, keys))
        )
    return [repeated_keys(together, keys, hidden)]


def _staying(rows: DataFrame, mode: Mode, stored: Snapshot | None) -> DataFrame | None:
    """The stored rows that the write leaves as they are."""
    if (
        not (stored and stored.row_count)
        or mode == Replace()
        or (isinstance(mode, Merge) and mode.deletes_missing)
    ):
        return None
    if isinstance(mode, Merge):
        return join_on(stored.frame(), rows, mode.keys, "left_anti")
    return (
        stored.frame()
        if isinstance(mode, Append)
        else stored.frame().where(f"NOT coalesce({mode.where}, false)")
    )


def account(outcome: Outcome, counted: Tally, results: list[CheckResult]) -> None:
    outcome.rows_read += counted.total
    outcome.rows_filtered += counted.filtered
    outcome.rows_erased += counted.erased
    outcome.rows_quarantined += counted.rejected
    earlier = {result.name: result for result in outcome.checks}
    outcome.checks = [merged(earlier[r.name], r) if r.name in earlier else r for r in results]
