"""The skeleton that every strategy runs on: find the keys touched, derive them again from their events, merge."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.types import quote_name
from dkops_assets.errors import EngineError
from dkops_assets.graph.promotion import replaced_column
from dkops_assets.graph.technical import CREATED_AT, MODIFIED_AT, SOURCE_FILE, VALID_FROM, technical_columns
from dkops_assets.silver import append_dedup, cdc_merge, full_merge, incremental_replace, scd2
from dkops_assets.silver.difference import as_bags, by_identity
from dkops_assets.silver.events import KEPT, ORIGIN, RECORD, Events
from dkops_assets.silver.history import history
from dkops_assets.silver.snapshots import surviving_keys
from dkops_assets.silver.source import Changes
from dkops_assets.silver.strategy import PART
from dkops_assets.state.turn import Turn
from dkops_assets.tables.frames import join_on
from dkops_assets.tables.outcome import PRIMARY_KEY, CheckResult
from dkops_assets.tables.rules import Tally, check_rules, judge, quarantine_rows, tally
from dkops_assets.tables.screening import account
from dkops_assets.tables.sql import literal
from dkops_assets.tables.verdict import enforce, repeated_keys, results_of
from dkops_assets.tables.write import Append, Mode, Replace, Write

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


@dataclass
class Promotion:
    turn: Turn
    contract: IngestionContract
    changes: Changes
    cursor: dict[str, Any]  # as it will be afterwards

    def __post_init__(self) -> None:
        source, entity = self.changes.source, self.turn.entity
        self.events = Events(entity, self.contract, source.entity, source.table, self.turn.table)
        self.strategy = STRATEGIES[str(self.contract.strategy)]
        self.scope = self.events.shape.keys  # what an event touches: its columns in events, and below in the table
        self.stored_scope, self.identity = self.scope, self.scope
        if self.contract.strategy == "scd2":
            self.identity = (*self.scope, VALID_FROM)
        elif self.contract.strategy == "incremental_replace":
            stored = entity.table.column(replaced_column(entity, self.contract))
            self.stored_scope = (stored.name,) if stored else ()
            self.identity = tuple(dict.fromkeys((*self.stored_scope, *self.scope))) if stored and self.scope else ()
            self.scope = (PART,)

    def write(self, overwrite: bool) -> Write:
        """Raises DataError if an invalid event, or a check, stops the promotion."""
        turn, events = self.turn, self.events
        removed = self._removed_scope()
        gained = self.changes.source.rows(self.changes.batch)
        judged, counted = self._judge(gained)
        touched = self._touched(gained, removed, counted.total)
        rows = self._rows(touched, counted.total)
        results = self._check_rows(rows, touched, counted)
        enforce(turn.entity.name, counted, results, "Mend or retract the delivery, or change the contract.")
        account(turn.outcome, counted, results)
        for warning in events.warnings:
            turn.warn(warning)
        rejected = quarantine_rows(judged.where(KEPT), events.rules, ORIGIN | {"_record": RECORD})
        rows, mode = self._against_table(rows, touched, overwrite)
        return Write(
            rows, mode, None, rejected if counted.rejected else None, self.changes.stale_rejects, None, self.cursor
        )

    def preview(self) -> DataFrame:
        """What a rebuild would give. Writes nothing, not even a summary."""
        self._judge(self.changes.source.rows())
        return self._rows(summarize=False)

    def _judge(self, rows: DataFrame) -> tuple[DataFrame, Tally]:
        entity, judged = self.turn.entity, self.events.judged(rows)
        counted = tally(judged, self.events.rules, f"substring_index({ORIGIN[SOURCE_FILE]}, '/', -2)", KEPT)
        way_out = f'Mend or retract the delivery, or set "on_invalid": "quarantine" in {self.turn.contract_file}.'
        enforce(entity.name, counted, results_of(entity.table, counted), way_out)
        return judged, counted

    def _rows(self, touched: DataFrame | None = None, gained: int = 0, summarize: bool = True) -> DataFrame:
        """The table's rows for the touched scope, or all of them."""
        turn, events, cursor = self.turn, self.events, self.cursor
        is_continued = self.changes.since is not None
        if summarize:
            kept = cursor.get("summary", {}) if is_continued else {}
            past, cursor["summary"] = history(turn, events, self.strategy, self.changes, kept, gained)
        else:
            past = events.valid(self.changes.source.rows())
        if touched is not None:
            past = join_on(past, touched, self.scope, "left_semi")
        if self._deletes_missing:
            applied = cursor.get("applied", []) if is_continued else []
            survivors, cursor["applied"] = surviving_keys(turn, self.contract, events, self.changes, applied)
            past = join_on(past, survivors, self.scope, "left_semi")
        rows, table = self.strategy.rows(events.shape, past), turn.entity.table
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

    def _scope_of(self, rows: DataFrame) -> DataFrame:
        return self.events.judged(rows).where(KEPT).selectExpr(*map(quote_name, self.scope))

    def _removed_scope(self) -> DataFrame | None:
        """Read at once, so that if the old version is gone there is still time to compare everything instead."""
        try:
            with self.turn.engine.errors(masked=True):
                parts = [self._scope_of(rows) for rows in self.changes.removed_rows()]
                return self.turn.staging.keep(reduce(lambda a, b: a.union(b), parts).distinct()) if parts else None
        except EngineError as error:
            self.turn.outcome.details["compared_everything"] = f"The source's earlier rows cannot be read: {error}"
            self.changes = replace(self.changes, since=None, withdrawals=[])
            return None

    def _touched(self, gained: DataFrame, removed: DataFrame | None, count: int) -> DataFrame | None:
        if self.changes.since is None or self._deletes_missing or not self.stored_scope:
            return None
        if not self.changes.source.ledger:
            return removed  # the change data feed has both sides
        touched = (self._scope_of(gained) if removed is None else self._scope_of(gained).union(removed)).distinct()
        return touched.hint("broadcast") if removed is None and count < _BROADCAST_KEYS else touched

    def _stored(self, touched: DataFrame | None, how: str) -> DataFrame:
        assert self.turn.table
        frame = self.turn.table.frame()
        return frame if touched is None else join_on(frame, touched.toDF(*self.stored_scope), self.stored_scope, how)

    def _check_rows(self, rows: DataFrame, touched: DataFrame | None, counted: Tally) -> list[CheckResult]:
        """What only the derived rows can show. With no record to set aside, a `quarantine` check fails here."""
        table, hidden = self.turn.entity.table, self.events.hidden
        late = tuple(check for check in table.checks if not self.events.is_on_events(check.expr))
        if late:
            rules = check_rules(table.model_copy(update={"checks": late}), self.events.shape.keys, hidden)
            rules = [rule if rule.action == "warn" else replace(rule, action="fail") for rule in rules]
            counted.breaches += tally(judge(self._stamped(rows), rules), rules).breaches
        results = results_of(table, counted)
        if not (key := table.primary_key):
            return results
        if self.contract.strategy == "scd2" and VALID_FROM not in key:
            key = (*key, VALID_FROM)
        if self.identity and set(map(str.lower, self.identity)) <= set(map(str.lower, key)):
            return [*results, CheckResult(PRIMARY_KEY, True)]  # the strategy gives one row an identity
        keys = rows.selectExpr(*map(quote_name, key))
        if touched is not None and self.turn.table:
            keys = keys.union(self._stored(touched, "left_anti").selectExpr(*map(quote_name, key)))
        return [*results, repeated_keys(keys, key, hidden)]

    def _stamped(self, rows: DataFrame) -> DataFrame:
        added, now = technical_columns(self.turn.entity.table, self.contract), literal(self.turn.now.isoformat())
        return rows.selectExpr(
            "*", *(f"TIMESTAMP {now} AS {name}" for name in (CREATED_AT, MODIFIED_AT) if name in added)
        )

    def _against_table(self, rows: DataFrame, touched: DataFrame | None, overwrite: bool) -> tuple[DataFrame, Mode]:
        table, stamped = self.turn.table, self._stamped(rows)
        if overwrite or (table and not all(map(table.column, self.identity))):
            return stamped, Replace()
        if not table or not table.row_count:
            # A run that died may be committing still on a server; an overwrite conflicts with it, an append would not.
            return stamped, Replace() if self.turn.state.pending else Append()
        if not self.identity:
            return as_bags(stamped, self._stored(touched, "left_semi"), [c for c in rows.columns if table.column(c)])
        if touched is not None and self.identity == self.scope:
            return by_identity(stamped, touched, self.identity)
        stored = self._stored(touched, "left_semi").selectExpr(*map(quote_name, self.identity)).distinct()
        return by_identity(stamped, stored, self.identity)
