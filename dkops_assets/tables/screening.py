"""Validates a whole frame against its contract, and describes its write. Gold and TableWriter share this."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import row_json
from dkops_assets.graph.model import Entity
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.write import Append, Merge, Mode, Replace, Write
from dkops_assets.validation.conform import MEND, fit_frame, passing
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Outcome
from dkops_assets.validation.rules import Rule, Tally, check_rules, judge, quarantine_rows, tally
from dkops_assets.validation.verdict import enforce, merged, repeated_keys, results_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def screen(
    entity: Entity,
    frame: DataFrame,
    mode: Mode,
    stored: Snapshot | None,
    staging: Staging,
    outcome: Outcome,
    hidden: Collection[str] = (),
) -> Write:
    """Raises SchemaError or DataError. Counts, checks and warnings go to the outcome."""
    table, hidden = entity.table, {*hidden, *entity.table.masked}
    fit = fit_frame(frame, table, entity.name, stored.types if stored else None, hidden)
    keys = mode.keys if isinstance(mode, Merge) else ()
    rules = fit.all_rules + check_rules(table, table.primary_key or keys, hidden)
    if isinstance(mode, Replace) and mode.where:
        outside = f"NOT coalesce({mode.where}, false)"
        rules.append(Rule(SCHEMA, "partition", "lies outside the one that is replaced", "fail", outside))
    judged = staging.keep(judge(fit.apply(frame), rules))
    counted = tally(judged, rules)
    rows = passing(judged, rules, fit.types)
    results = results_of(table, counted)
    if keys:
        results[0] = merged(results[0], repeated_keys(rows, keys, hidden, SCHEMA))
    results += key_results(entity, rows, mode, stored, hidden)
    enforce(entity.name, counted, results, MEND)
    account(outcome, counted, results)
    outcome.warnings += fit.warnings
    rejected = quarantine_rows(judged, rules, {"_record": row_json(fit.types)}) if counted.rejected else None
    return Write(rows, mode, counted.total - counted.rejected, rejected, size=counted.total)


def key_results(
    entity: Entity, rows: DataFrame, mode: Mode, stored: Snapshot | None, hidden: Collection[str]
) -> list[CheckResult]:
    """The primary key, over the table as it would be after the write."""
    if not (keys := entity.table.primary_key):
        return []
    together = rows.selectExpr(*map(quote_name, keys))
    replaces_all = mode == Replace() or (isinstance(mode, Merge) and mode.deletes_missing)
    if stored and stored.row_count and not replaces_all:
        staying = stored.frame()
        if isinstance(mode, Merge):
            staying = join_on(staying, rows, mode.keys, "left_anti")
        elif not isinstance(mode, Append):
            staying = staying.where(f"NOT coalesce({mode.where}, false)")
        together = together.union(join_on(staying, together, keys, "left_semi").selectExpr(*map(quote_name, keys)))
    return [repeated_keys(together, keys, hidden)]


def account(outcome: Outcome, counted: Tally, results: list[CheckResult]) -> None:
    outcome.rows_read += counted.total
    outcome.rows_filtered += counted.filtered
    outcome.rows_quarantined += counted.rejected
    earlier = {result.name: result for result in outcome.checks}
    outcome.checks = [merged(earlier[r.name], r) if r.name in earlier else r for r in results]
