"""The skeleton that every strategy runs on: find the keys touched, derive them again from their events, merge."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import literal, names
from dkops_assets.errors import EngineError
from dkops_assets.graph.promotion import replaced_column
from dkops_assets.graph.technical import CREATED_AT, MODIFIED_AT, VALID_FROM, technical_columns
from dkops_assets.silver import append_dedup, cdc_merge, full_merge, incremental_replace, scd2
from dkops_assets.silver.difference import as_bags, by_identity
from dkops_assets.silver.events import KEPT, ORIGIN, RECORD, Events
from dkops_assets.silver.history import history
from dkops_assets.silver.judging import judge_events, retraction_of
from dkops_assets.silver.snapshots import Survivors, surviving_keys
from dkops_assets.silver.source import Changes
from dkops_assets.silver.strategy import PART
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.screening import account
from dkops_assets.tables.write import Append, Mode, Replace, Write
from dkops_assets.validation.outcome import PRIMARY_KEY, CheckResult
from dkops_assets.validation.rules import Tally, check_rules, is_rejected, judge, quarantine_rows, tally
from dkops_assets.validation.verdict import enforce, repeated_keys, results_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

STRATEGIES = {
    "full_merge": full_merge.STRATEGY,
    "cdc_merge": cdc_merge.STRATEGY,
    "append_dedup": append_dedup.STRATEGY,
    "incremental_replace": incremental_replace.STRATEGY,
    "scd2": scd2.STRATEGY,
}
_BROADCAST_KEYS = 500_000


class Promotion:
    def __init__(self, view: TableView[SilverCursor], contract: IngestionContract, changes: Changes) -> None:
        self.view, self.contract, self.changes = view, contract, changes
        source, entity = changes.source, view.entity
        self.events = Events(entity, contract, source.entity, source.table, view.table)
        self.strategy = STRATEGIES[str(self.contract.strategy)]
        self.scope = self.events.shape.keys  # what an event touches: its columns in events, and below in the table
        self.stored_scope, self.identity = self.scope, self.scope
        if self.contract.traits.keeps_versions:
            self.identity = (*self.scope, VALID_FROM)
        elif self.contract.traits.replaces_partitions:
            stored = entity.table.column(replaced_column(entity, self.contract))
            self.stored_scope = (stored.name,) if stored else ()
            self.identity = tuple(dict.fromkeys((*self.stored_scope, *self.scope))) if stored and self.scope else ()
            self.scope = (PART,)

    def naming_failures(self) -> AbstractContextManager[None]:
        return self.events.naming_failures(self.changes.source.rows)

    def plan(self, next_cursor: Callable[[Changes], SilverCursor]) -> PlannedWrite:
        """Raises DataError if an invalid event, or a check, stops the promotion."""
        view, events = self.view, self.events
        removed = self._removed_scope()
        cursor = next_cursor(self.changes)
        events.spare(cursor.checks_since)
        gained, stale_rejects = self._gained()
        judged, counted = judge_events(view, events, self.changes.source, gained)
        touched = self._touched(gained, removed, counted.total)
        past, summary = history(view, events, self.strategy, self.changes, cursor.summary, counted.total)
        survivors = self._survivors(cursor.applied)
        rows = self._rows(past, touched, survivors)
        results = self._check_rows(rows, touched, judged, counted)
        account(view.outcome, counted, results)
        for warning in events.warnings:
            view.warn(warning)
        rejected = quarantine_rows(judged.where(KEPT), events.rules, ORIGIN | {"_record": RECORD})
        overwrite = cursor.whole and self._must_overwrite(cursor)
        held, objection = self._held_keys(rows, survivors) if survivors and not overwrite else (None, "")
        if survivors and survivors.withheld and not objection:
            view.warn(survivors.withheld)
        rows, mode = self._against_table(rows, touched, held, overwrite)
        cursor = replace(cursor, summary=summary, applied=survivors.applied if survivors else (), held=objection)
        write = Write(rows, mode, None, rejected if counted.rejected else None, stale_rejects, size=counted.total)
        return PlannedWrite(write, cursor)

    def preview(self) -> DataFrame:
        """What a rebuild would give. Writes nothing, not even a summary."""
        source = self.changes.source
        judge_events(self.view, self.events, source, source.rows())
        return self._rows(self.events.valid(source.rows()), None, self._survivors(()))

    def _gained(self) -> tuple[DataFrame, str | None]:
        """The source's rows that are to be judged, and the quarantine rows that their verdict replaces."""
        changes = self.changes
        if changes.has_feed and not self.view.unfinished:
            # Nothing ties a quarantined record to its source row, so if one has left, all are judged again.
            left = self.events.judged(changes.feed(arrived=False))
            if left.where(f"{KEPT} AND {is_rejected(self.events.rules)}").isEmpty():
                return changes.feed(arrived=True), None
        return changes.source.rows(changes.batch), changes.stale_rejects

    def _survivors(self, applied: tuple[int, ...]) -> Survivors | None:
        return surviving_keys(self.contract, self.events, self.changes, applied) if self._deletes_missing else None

    def _rows(self, past: DataFrame, touched: DataFrame | None, survivors: Survivors | None) -> DataFrame:
        """The table's rows for the touched scope, or all of them."""
        for scope in (touched, survivors.events if survivors else None):
            if scope is not None:
                past = join_on(past, scope, self.scope, "left_semi")
        rows, table = self.strategy.rows(self.events.shape, past), self.view.entity.table
        declared = {name: column.data_type for name in rows.columns if (column := table.column(name))}
        added = technical_columns(table, self.contract)
        return rows.selectExpr(
            *(
                f"CAST({n} AS {declared[n].sql}) AS {n}" if n in added and n in declared else quote_name(n)
                for n in rows.columns
            )
        )

    @property
    def _deletes_missing(self) -> bool:
        return self.contract.delete_missing and self.changes.source.ledger is not None

    def _scope_of(self, parts: Sequence[DataFrame]) -> DataFrame:
        scopes = (self.events.judged(rows).where(KEPT).selectExpr(*map(quote_name, self.scope)) for rows in parts)
        return reduce(lambda one, other: one.union(other), scopes).distinct()

    def _removed_scope(self) -> DataFrame | None:
        """Read at once, so that if the old version is gone there is still time to compare everything instead."""
        changes = self.changes
        try:
            with self.view.engine.errors(masked=True):
                both_sides = [changes.feed(arrived) for arrived in (True, False)] if changes.has_feed else []
                parts = both_sides or changes.withdrawn_rows(changes.withdrawals)
                return self.view.staging.keep(self._scope_of(parts)) if parts else None
        except EngineError as error:
            self.view.outcome.details["compared_everything"] = f"The source's earlier rows cannot be read: {error}"
            self.changes = Changes(changes.source)
            return None

    def _touched(self, gained: DataFrame, removed: DataFrame | None, count: int) -> DataFrame | None:
        if not self.changes.are_known or self._deletes_missing or not self.stored_scope:
            return None
        if self.changes.has_feed:
            return removed  # it has both sides
        touched = self._scope_of([gained])
        if removed is not None:
            return touched.union(removed).distinct()
        return touched.hint("broadcast") if count < _BROADCAST_KEYS else touched

    def _must_overwrite(self, cursor: SilverCursor) -> bool:
        """A merge keeps `_silver_created_at`, but cannot remove rows that share a key."""
        view, table, old = self.view, self.view.table, self.view.cursor or SilverCursor()
        if not table:
            return view.options.full_refresh
        if not table.row_count or not self.identity or not all(map(table.column, self.identity)):
            return False
        if old.keys and old.keys != cursor.keys:
            return True
        is_suspect = (
            view.options.full_refresh or view.unfinished or view.edited > old.edited or old.mixed or not old.keys
        )
        stored = names(column.name for name in self.identity if (column := table.column(name)))
        return bool(
            is_suspect and table.query(f"SELECT 1 AS found FROM t GROUP BY {stored} HAVING count(*) > 1 LIMIT 1")
        )

    def _held_keys(self, rows: DataFrame, survivors: Survivors) -> tuple[DataFrame | None, str]:
        """A snapshot that is replaced on its own day leaves Bronze, so only Silver can still guard its keys."""
        view, changes, old, ledger = self.view, self.changes, self.view.cursor, self.changes.source.ledger
        if not (view.table and old and ledger) or view.options.full_refresh:
            return None, ""
        seen = old.source.written if old.source else 0
        if not old.held and not any(
            withdrawal.replaced and withdrawal.batch > seen for withdrawal in ledger.withdrawals
        ):
            return None, ""
        going = join_on(view.table.frame().selectExpr(*map(quote_name, self.scope)), rows, self.scope, "left_anti")
        if retracted := changes.withdrawn_rows(w for w in changes.withdrawals if not w.replaced):
            going = join_on(going, self._scope_of(retracted), self.scope, "left_anti")
        count = (going := view.staging.keep(going)).count()
        objection = count and survivors.objection_to_losing(self.contract, count, view.table.row_count)
        return (going, objection) if objection else (None, "")

    def _stored(self, touched: DataFrame | None, how: str) -> DataFrame:
        assert self.view.table
        frame = self.view.table.frame()
        return frame if touched is None else join_on(frame, touched.toDF(*self.stored_scope), self.stored_scope, how)

    def _check_rows(
        self, rows: DataFrame, touched: DataFrame | None, judged: DataFrame, counted: Tally
    ) -> list[CheckResult]:
        results = self._results(rows, touched, counted)
        if any(not result.passed and result.severity == "error" for result in results):
            repair = retraction_of(self.changes.source, judged.where(KEPT), are_at_fault=False)
            way_out = f"Mend or retract the delivery, or change the contract.{repair}"
            enforce(self.view.entity.name, counted, results, way_out)
        return results

    def _results(self, rows: DataFrame, touched: DataFrame | None, counted: Tally) -> list[CheckResult]:
        """What only the derived rows can show. With no record to set aside, a `quarantine` check fails here."""
        table, hidden = self.view.entity.table, self.events.hidden
        late = tuple(check for check in table.checks if not self.events.is_on_events(check.expr))
        if late:
            rules = check_rules(table.model_copy(update={"checks": late}), self.events.shape.keys, hidden)
            rules = [rule if rule.action == "warn" else replace(rule, action="fail") for rule in rules]
            counted.breaches += tally(judge(self._stamped(rows), rules), rules).breaches
        results = results_of(table, counted)
        if not (key := table.primary_key):
            return results
        if self.contract.traits.keeps_versions and VALID_FROM not in key:
            key = (*key, VALID_FROM)
        if self.identity and set(map(str.lower, self.identity)) <= set(map(str.lower, key)):
            return [*results, CheckResult(PRIMARY_KEY, True)]  # the strategy gives one row an identity
        keys = rows.selectExpr(*map(quote_name, key))
        if touched is not None and self.view.table:
            keys = keys.union(self._stored(touched, "left_anti").selectExpr(*map(quote_name, key)))
        return [*results, repeated_keys(keys, key, hidden)]

    def _stamped(self, rows: DataFrame) -> DataFrame:
        added, now = technical_columns(self.view.entity.table, self.contract), literal(self.view.now.isoformat())
        return rows.selectExpr(
            "*", *(f"TIMESTAMP {now} AS {name}" for name in (CREATED_AT, MODIFIED_AT) if name in added)
        )

    def _against_table(
        self, rows: DataFrame, touched: DataFrame | None, held: DataFrame | None, overwrite: bool
    ) -> tuple[DataFrame, Mode]:
        table, stamped = self.view.table, self._stamped(rows)
        if overwrite or (table and not all(map(table.column, self.identity))):
            return stamped, Replace()
        if not table or not table.row_count:
            # A run that died may be committing still on a server; an overwrite conflicts with it, an append would not.
            return stamped, Replace() if self.view.unfinished else Append()
        if not self.identity:
            return as_bags(stamped, self._stored(touched, "left_semi"), [c for c in rows.columns if table.column(c)])
        if touched is not None and self.identity == self.scope:
            return by_identity(stamped, touched, self.identity)
        stored = self._stored(touched, "left_semi").selectExpr(*map(quote_name, self.identity)).distinct()
        if held is not None:
            stored = join_on(stored, held, self.identity, "left_anti")
        return by_identity(stamped, stored, self.identity)
