"""The skeleton that every strategy runs on: find the keys touched, derive them again from their events, merge."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on, union_of
from dkops_assets.engine.sql import all_of, any_of, hash_of
from dkops_assets.errors import EngineError
from dkops_assets.graph.feed_columns import live_rows
from dkops_assets.graph.model import Key
from dkops_assets.graph.technical_columns import KEY_HASH, ORPHAN_HASH, SOURCE_NUMBER
from dkops_assets.silver.deletes.delete_missing import Survivors, surviving_keys
from dkops_assets.silver.derivation import ORPHAN, Derivation, Findings
from dkops_assets.silver.events.event_stream import EventStream, Feed
from dkops_assets.silver.events.selection import KEPT, ORIGIN, RECORD
from dkops_assets.silver.events.suspended_events import (
    IS_SUSPENDED,
    Remainder,
    Suspended,
    still_waiting,
)
from dkops_assets.silver.events.verdicts import (
    judge_events,
    judge_in_context,
    retraction_of,
    undated_delete_warning,
)
from dkops_assets.silver.sources import Changes
from dkops_assets.silver.strategies.model import SOURCE, TRUNCATE
from dkops_assets.silver.summaries import history
from dkops_assets.silver.target import Target
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.inputs import Pinned, parent_frames
from dkops_assets.tables.write import Write
from dkops_assets.validation.aggregates import aggregate_breaches
from dkops_assets.validation.outcome import CheckResult, Remarks
from dkops_assets.validation.references import reference_breaches
from dkops_assets.validation.rules import (
    Tally,
    check_rule,
    is_rejected,
    judge,
    quarantine_rows,
    tally,
)
from dkops_assets.validation.verdict import enforce, remark_on_rows, results_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_BROADCAST_KEYS = 500_000


@dataclass(frozen=True)
class _Arrivals:
    """What one source has gained."""

    feed: Feed
    judged: DataFrame
    counted: Tally
    stale_rejects: str | None  # the quarantine rows that this verdict replaces


class Promotion:
    def __init__(
        self,
        view: TableView[SilverCursor],
        contract: IngestionContract,
        changes: Sequence[Changes],
        parents: Mapping[Key, Pinned],
        edits: Collection[str] = (),
    ) -> None:
        """`edits` are the parts of the recipe that the stored rows do not follow."""
        self.view, self.contract = view, contract
        self._is_rebuild = bool(view.outdated or set(edits) - {"max_delete_fraction"})
        self._stream = stream = EventStream(view, contract, changes)
        self._parents = parent_frames(view.engine, view.entity, parents)
        self._derivation = Derivation(view, contract, stream, self._parents)
        self._target, self._scope = (
            Target(view, contract, stream.shape.keys),
            self._derivation.scope,
        )

    def naming_failures(self) -> AbstractContextManager[None]:
        return self._stream.naming_failures()

    def plan(
        self, next_cursor: Callable[[bool], SilverCursor]
    ) -> Generator[Remarks, object, PlannedWrite]:
        """`next_cursor` is told whether the changes are known. Raises DataError if an event or a check fails."""
        view, stream, derivation, old = (
            self.view,
            self._stream,
            self._derivation,
            self.view.cursor or SilverCursor(),
        )
        suspended = Suspended(view, self._scope)
        # The quarantine is the only record of the orphans, and a run that died may have left it in part.
        if suspended.count != old.suspended or (
            view.unfinished and (stream.judges_in_context or old.suspended)
        ):
            stream.compare_everything()
        removed = yield from self._removed_scope()
        cursor = next_cursor(stream.are_changes_known)
        arrivals = []
        for feed in stream.feeds:
            arrivals.append(self._arrivals(feed))
            undated = arrivals[-1].counted.flagged
            if undated:
                yield Remarks(warnings=[undated_delete_warning(feed.events, undated)])
        counted = sum((own.counted for own in arrivals), Tally(0))
        past, summary = history(view, stream, derivation, cursor.summary, counted.total)
        touched, size = self._touched(arrivals, removed, counted.total), counted.total
        if touched is not None and stream.references and cursor.parents != old.parents:
            waking = suspended.with_other_parents(past, derivation.orphans(past))
            if waking is not None:
                touched, size = (
                    view.staging.keep(touched.union(waking).distinct()),
                    size + waking.count(),
                )
        survivors = self._survivors(cursor.applied)
        rows, findings = self._derive(past, touched, survivors)
        in_context = self._judged_in_context(findings, counted.total)
        remainder = suspended.remainder(touched)
        counted += in_context + Tally(
            0, breaches=still_waiting(remainder, derivation.rules[: len(stream.references)])
        )
        overwrite = cursor.whole and self._target.must_overwrite(cursor, rows)
        if self._is_rebuild or view.options.full_refresh:
            overwrite = overwrite or self._target.has_leftover_columns(rows)
        held, objection = self._held_keys(survivors, overwrite)
        yield remark_on_rows(counted, self._check_rows(rows, touched, held, arrivals, counted))
        warnings = [warning for feed in stream.feeds for warning in feed.events.warnings]
        warnings += findings.warnings
        if survivors and survivors.withheld and not objection:
            warnings.append(survivors.withheld)
        yield Remarks(warnings=warnings)
        rows, mode = self._target.write(rows, touched, held, cursor, overwrite)
        rejected, stale = (
            self._rejected(arrivals, findings, remainder),
            self._stale_rejects(arrivals, suspended, remainder),
        )
        cursor = replace(
            cursor,
            summary=summary,
            applied=survivors.applied if survivors else (),
            held=objection,
            suspended=remainder.count + in_context.rejected,
        )
        return PlannedWrite(Write(rows, mode, None, rejected, stale, size=size), cursor)

    def preview(self) -> DataFrame:
        """What a rebuild would give. Writes nothing, not even a summary."""
        read = sum(self._arrivals(feed).counted.total for feed in self._stream.feeds)
        rows, findings = self._derive(self._stream.valid(), None, self._survivors(()))
        self._judged_in_context(findings, read)
        return rows

    def _arrivals(self, feed: Feed) -> _Arrivals:
        changes, events = feed.changes, feed.events
        rows = feed.source.rows(changes.batch)
        stale: str | None = changes.stale_rejects
        if changes.has_feed and not self.view.unfinished:
            # Nothing ties a quarantined record to its source row, so if one has left, all are judged again.
            left = events.judged(changes.feed(arrived=False))
            if left.where(f"{KEPT} AND {is_rejected(events.rules)}").isEmpty():
                rows, stale = changes.feed(arrived=True), None
        return _Arrivals(feed, *judge_events(self.view, events, feed.source, rows), stale)

    def _derive(
        self, past: DataFrame, touched: DataFrame | None, survivors: Survivors | None
    ) -> tuple[DataFrame, Findings]:
        scopes = [
            scope
            for scope in (touched, survivors.events if survivors else None)
            if scope is not None
        ]
        rows, findings = self._derivation.derive(past, scopes)
        table = self.view.entity.table
        is_read_again = (
            table.aggregates
            or self._whole_table_references
            or (self.contract.explode and table.primary_key)
        )
        return self.view.staging.keep(rows) if is_read_again else rows, findings

    def _judged_in_context(self, findings: Findings, read: int) -> Tally:
        if findings.rejected is None:
            return Tally(0)
        return judge_in_context(
            self.view, self._stream, self._derivation.rules, findings.rejected, read
        )

    # What is touched

    @property
    def _deletes_missing(self) -> bool:
        return self.contract.delete_missing and self._stream.feeds[0].source.ledger is not None

    def _survivors(self, applied: tuple[int, ...]) -> Survivors | None:
        feed = self._stream.feeds[0]
        return (
            surviving_keys(self.contract, feed.events, feed.changes, applied)
            if self._deletes_missing
            else None
        )

    def _scope_of(self, judged: Iterable[DataFrame]) -> DataFrame:
        """With `cdc.truncate` it has one more column, TRUNCATE."""
        columns = [*map(quote_name, self._scope), *([TRUNCATE] if self.contract.truncates else [])]
        return union_of(
            events.where(self._stream.first.touching).selectExpr(*columns) for events in judged
        ).distinct()

    def _removed_scope(self) -> Generator[Remarks, object, DataFrame | None]:
        """Read at once, so that if the old version is gone there is still time to compare everything instead."""
        try:
            with self.view.engine.errors(masked=True):
                judged = [
                    feed.events.judged(rows)
                    for feed in self._stream.feeds
                    for rows in feed.changes.perishable_rows()
                ]
                return self.view.staging.keep(self._scope_of(judged)) if judged else None
        except EngineError as error:
            reason = f"The source's earlier rows cannot be read: {error}"
        yield Remarks(details={"compared_everything": reason})
        self._stream.compare_everything()
        return None

    def _touched(
        self, arrivals: list[_Arrivals], removed: DataFrame | None, count: int
    ) -> DataFrame | None:
        is_by_key = self._derivation.is_by_key and self._target.scope and not self._deletes_missing
        if not (self._stream.are_changes_known and is_by_key):
            return None
        gained = [
            own.judged for own in arrivals if not own.feed.changes.has_feed
        ]  # a feed's are among the removed
        scopes = [
            scope
            for scope in (self._scope_of(gained) if gained else None, removed)
            if scope is not None
        ]
        touched = union_of(scopes).distinct() if len(scopes) > 1 else scopes[0]
        if self.contract.truncates:
            if not touched.where(TRUNCATE).isEmpty():
                return None
            touched = touched.drop(TRUNCATE)
        return touched.hint("broadcast") if removed is None and count < _BROADCAST_KEYS else touched

    def _held_keys(
        self, survivors: Survivors | None, overwrite: bool
    ) -> tuple[DataFrame | None, str]:
        """Return the keys that stay though the source no longer has them, and why they stay.

        A snapshot that is replaced on its own day leaves Bronze, so only Silver can still guard its keys. Their rows
        cannot be derived again, so a rebuild raises StateError while there are any.
        """
        view, old = self.view, self.view.cursor
        if (
            not old
            or view.options.full_refresh
            or not (old.held or (survivors and self._has_lost_a_snapshot(old)))
        ):
            return None, ""
        loss = "the keys that a snapshot's guard holds back"
        if survivors and self._target.has_keys_of_today():
            held, objection = self._guarded_keys(survivors)
            if objection and self._is_rebuild:
                raise view.loss_error(loss, "Deliver a whole snapshot")
            return (None, "") if overwrite else (held, objection)
        if old.held and self._is_rebuild:
            raise view.loss_error(loss)
        return None, ""

    def _has_lost_a_snapshot(self, old: SilverCursor) -> bool:
        """Tell whether Bronze has replaced a snapshot since the last run."""
        ledger, read = self._stream.feeds[0].source.ledger, old.of_sources(1)[0]
        seen = read.position.written if read else 0
        withdrawals = ledger.withdrawals if ledger else []
        return any(withdrawal.replaced and withdrawal.batch > seen for withdrawal in withdrawals)

    def _guarded_keys(self, survivors: Survivors) -> tuple[DataFrame | None, str]:
        view, feed = self.view, self._stream.feeds[0]
        table = view.table or view.outdated
        assert table
        stored = table.frame().selectExpr(*map(quote_name, self._scope))
        stored = stored.distinct() if self.contract.explode else stored
        leaving = [
            feed.events.judged(gone)
            for gone in feed.changes.withdrawn_rows(
                w for w in feed.changes.withdrawals if not w.replaced
            )
        ]
        going = stored
        for accounted in (survivors.events, self._scope_of(leaving) if leaving else None):
            going = (
                going if accounted is None else join_on(going, accounted, self._scope, "left_anti")
            )
        count = (going := view.staging.keep(going)).count()
        total = stored.count() if self.contract.explode else table.row_count
        objection = count and survivors.objection_to_losing(self.contract, count, total)
        return (going, objection) if objection else (None, "")

    # Checks and quarantine

    @property
    def _whole_table_references(self) -> list[Check]:
        return [
            check
            for check in self.view.entity.table.references
            if check not in self._stream.references
        ]

    def _check_rows(
        self,
        rows: DataFrame,
        touched: DataFrame | None,
        held: DataFrame | None,
        arrivals: list[_Arrivals],
        counted: Tally,
    ) -> list[CheckResult]:
        """What only the derived rows can show. With no record to set aside, a `quarantine` check fails here."""
        table, events, hidden = self.view.entity.table, self._stream.first, self._stream.hidden
        is_live = live_rows(table, self.contract)
        late = [
            c
            for c in table.row_checks
            if not events.is_on_events(c) and c not in events.checks_after_filling
        ]
        if rules := [check_rule(check, events.shape.keys, hidden) for check in late]:
            rules = [
                rule if rule.action == "warn" else replace(rule, action="fail") for rule in rules
            ]
            counted.breaches += tally(judge(self._target.stamped(rows), rules), rules).breaches
        results = []
        if table.primary_key or table.aggregates or self._whole_table_references:
            whole = self._target.as_it_would_be(rows, touched, held)
            counted.breaches += reference_breaches(
                self._whole_table_references, whole, self._parents, hidden, is_live
            )
            counted.breaches += aggregate_breaches(table, whole)
            results = self._target.key_results(whole, hidden)
        results = [*results_of(table, counted), *results]
        if any(not result.passed and result.severity == "error" for result in results):
            repair = "".join(
                retraction_of(own.feed.source, own.judged.where(KEPT), are_at_fault=False)
                for own in arrivals
            )
            enforce(
                self.view.entity.name,
                counted,
                results,
                f"Mend or retract the delivery, or change the contract.{repair}",
            )
        return results

    def _rejected(
        self, arrivals: list[_Arrivals], findings: Findings, remainder: Remainder
    ) -> DataFrame | None:
        known = (
            ORIGIN | {"_record": RECORD} | ({SOURCE_NUMBER: SOURCE} if len(arrivals) > 1 else {})
        )
        parts = [
            quarantine_rows(own.judged.where(KEPT), own.feed.events.rules, known)
            for own in arrivals
            if own.counted.rejected
        ]
        if findings.rejected is not None:
            hashes = {KEY_HASH: hash_of(self._scope), ORPHAN_HASH: ORPHAN}
            parts.append(quarantine_rows(findings.rejected, self._derivation.rules, known | hashes))
        if remainder.is_replaced and remainder.rows is not None:
            parts.append(remainder.rows)
        return union_of(parts, fills_missing=True) if parts else None

    def _stale_rejects(
        self, arrivals: list[_Arrivals], suspended: Suspended, remainder: Remainder
    ) -> str | None:
        if not self._stream.are_changes_known:
            return "true"
        if len(arrivals) == 1:
            stale = arrivals[0].stale_rejects
        elif suspended.quarantine and suspended.quarantine.column(SOURCE_NUMBER):
            stale = any_of(
                own.stale_rejects and f"{SOURCE_NUMBER} = {n} AND ({own.stale_rejects})"
                for n, own in enumerate(arrivals)
            )
        else:
            stale = None
        if not suspended.count:
            return stale
        return any_of(
            [
                stale and all_of([stale, f"NOT {IS_SUSPENDED}"]),
                IS_SUSPENDED if remainder.is_replaced else None,
            ]
        )
