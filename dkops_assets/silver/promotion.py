"""One run of a promotion: finds the keys that were touched, derives them again, plans the write.

planner.py starts it, and so do commands that only preview a table. A key is *touched* if one of its
events has come or gone. A *scope* is a frame of keys, or of slices for `incremental_replace`, and
None in its place means all of them. A *suspended* event is one in quarantine that may yet become
valid, such as an *orphan*, which lacks a parent row.

A *slice* is the rows with one value of the replaced column. *Survivors* are the keys that
`delete_missing` leaves in the table, and *held* keys keep their stored rows although the source no
longer has them. The *perishable* scope comes from rows that only a source's earlier versions have,
which VACUUM can remove.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.engine.frames import union_of
from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Key
from dkops_assets.graph.technical_columns import SUPERSEDED
from dkops_assets.silver.deletes.delete_missing import Survivors, find_survivors
from dkops_assets.silver.deletes.held_keys import HeldKeyFinder, HeldKeys
from dkops_assets.silver.derivation import Byproducts, Derivation
from dkops_assets.silver.events.event_stream import EventStream
from dkops_assets.silver.events.suspended_events import SuspendedEvents
from dkops_assets.silver.events.verdicts import (
    Arrivals,
    count_rejected_in_context,
    describe_undated_deletes,
    judge_arrivals,
)
from dkops_assets.silver.quarantine import build_rejected_rows, stale_rejects_condition
from dkops_assets.silver.sources import Changes
from dkops_assets.silver.strategies.model import TRUNCATE
from dkops_assets.silver.summaries import read_history
from dkops_assets.silver.table_checks import TableChecks
from dkops_assets.silver.target import Replacement, Target
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.inputs import PinnedInput, read_parent_tables
from dkops_assets.tables.write import Write
from dkops_assets.validation.outcome import Remarks
from dkops_assets.validation.rules import Tally
from dkops_assets.validation.verdict import remark_on_rows

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

T = TypeVar("T")
# A step that returns a T. It yields its remarks at once, so that they count if a later step fails.
_Step = Generator[Remarks, object, T]

_MOST_KEYS_TO_BROADCAST = 500_000


class Promotion:
    """One run of a promotion.

    Example:
        promotion = Promotion(view, contract, changes, parents)
        with promotion.naming_failures():
            rows = view.staging.keep(promotion.preview())

    Args:
        changes: What each source has gained and lost, in the contract's order.
        parents: The other tables that the table's `references` checks refer to.
        edits: The settings that were edited since the stored rows were derived.

    Raises:
        SchemaError: If a source's columns cannot fill the table's.
    """

    def __init__(
        self,
        view: TableView[SilverCursor],
        contract: IngestionContract,
        changes: Sequence[Changes],
        parents: Mapping[Key, PinnedInput],
        edits: Collection[str] = (),
    ) -> None:
        self._view = view
        self._contract = contract
        self._last_cursor = view.cursor or SilverCursor()
        # Another limit for the snapshot guard changes which keys stay, but no stored value.
        self._is_rebuild = bool(view.outdated or set(edits) - {"max_delete_fraction"})
        self._stream = EventStream(view, contract, changes)
        parent_rows = read_parent_tables(view.engine, view.entity, parents)
        self._derivation = Derivation(view, contract, self._stream, parent_rows)
        self._target = Target(view, contract, self._stream.shape.keys)
        self._checks = TableChecks(view.entity, contract, self._stream, self._target, parent_rows)
        self._held_key_finder = HeldKeyFinder(
            view,
            contract,
            self._stream.sources[0],
            self._derivation,
            self._target,
            self._is_rebuild,
        )

    def naming_failures(self) -> AbstractContextManager[None]:
        """Return a block in which an error of Spark's names the `select` column at fault."""
        return self._stream.naming_failures()

    def plan(self, make_cursor: Callable[[bool], SilverCursor]) -> _Step[PlannedWrite]:
        """Yield the run's counts and warnings, and return the write that updates the table.

        Args:
            make_cursor: Returns the cursor for after the write, given whether the sources' changes
                were known. If they were not, every key has been compared.

        Raises:
            DataError: If an invalid event or a failed check stops the write.
            StateError: If a rebuild would lose keys that the source no longer has.
        """
        derivation = self._derivation
        suspended = SuspendedEvents(self._view, derivation.scope_columns)
        if self._is_quarantine_in_doubt(suspended):
            self._stream.compare_everything()
        perishable_scope = yield from self._read_perishable_scope()
        cursor = make_cursor(self._stream.are_changes_known)

        # Judge the new events, and find the keys to derive again.
        arrivals = yield from self._judge_arrivals()
        counted = sum((arrived.counted for arrived in arrivals), Tally(0))
        history, summary = read_history(
            self._view, self._stream, derivation, cursor.summary, counted.total
        )
        touched = self._find_touched_scope(arrivals, perishable_scope, counted.total)
        size = counted.total
        if touched is not None:
            reparented = self._find_keys_with_changed_parents(suspended, history, cursor)
            if reparented is not None:
                touched = self._view.staging.keep(touched.union(reparented).distinct())
                size += reparented.count()

        # Derive their rows, and count the events that this sets aside.
        survivors = self._find_survivors(cursor.applied)
        rows, byproducts = self._derive(history, touched, survivors)
        newly_suspended = self._count_suspended(byproducts, counted.total)
        remainder = suspended.find_remainder(touched)
        counted += newly_suspended

        # Check the table as it will be.
        overwrites = self._must_overwrite(cursor, rows)
        held = self._held_key_finder.find(survivors, overwrites)
        replacement = Replacement(rows, touched, held.keys)
        results = self._checks.run(replacement, arrivals, counted)
        yield remark_on_rows(counted, results)
        yield Remarks(warnings=self._list_warnings(byproducts, survivors, held))

        rows_to_write, mode = self._target.plan_write(replacement, cursor, overwrites)
        write = Write(
            rows_to_write,
            mode,
            rejected=build_rejected_rows(arrivals, derivation, byproducts.rejected, remainder),
            stale_rejects=stale_rejects_condition(arrivals, suspended, remainder),
            size=size,
        )
        cursor = replace(
            cursor,
            summary=summary,
            applied=survivors.applied if survivors else (),
            held=held.reason,
            suspended=remainder.count + newly_suspended.rejected,
        )
        return PlannedWrite(write, cursor)

    def preview(self) -> DataFrame:
        """Return the rows that a rebuild would give. No table is written, and no summary.

        Raises:
            DataError: If an invalid event would stop the rebuild.
        """
        rows_read = 0
        for source in self._stream.sources:
            rows_read += judge_arrivals(self._view, source).counted.total
        rows, byproducts = self._derive(self._stream.read_valid(), None, self._find_survivors(()))
        self._count_suspended(byproducts, rows_read)
        return rows

    def _is_quarantine_in_doubt(self, suspended: SuspendedEvents) -> bool:
        """Tell whether the quarantine may lack suspended events, of which it is the only record.

        If so, the run compares every key, which finds those events again.
        """
        expected_count = self._last_cursor.suspended
        if suspended.count != expected_count:
            return True
        if suspended.count and self._derivation.can_supersede_orphans:
            assert suspended.quarantine
            if not suspended.quarantine.column(SUPERSEDED):
                return True  # An earlier release has not marked the orphans that were mended.
        # A run that died may have written only a part of them.
        can_have_suspended = self._stream.judges_in_context or expected_count
        return bool(self._view.unfinished and can_have_suspended)

    def _read_perishable_scope(self) -> _Step[DataFrame | None]:
        """Return the scope that withdrawn Bronze rows and change feeds touch, if there are any.

        It is computed at once. If VACUUM has taken those rows, there is then still time to compare
        every key instead.
        """
        try:
            with self._view.engine.errors(masked=True):
                judged = []
                for source in self._stream.sources:
                    for rows in source.changes.read_perishable():
                        judged.append(source.reader.read_judged(rows))
                if not judged:
                    return None
                return self._view.staging.keep(self._derivation.select_scope(judged))
        except EngineError as error:
            reason = f"The source's earlier rows cannot be read: {error}"
        yield Remarks(details={"compared_everything": reason})
        self._stream.compare_everything()
        return None

    def _judge_arrivals(self) -> _Step[list[Arrivals]]:
        """Judge the new events of each source, and warn of deletes that have no watermark."""
        arrivals = []
        for source in self._stream.sources:
            arrived = judge_arrivals(self._view, source)
            # Here the flagged events are the deletes without a watermark.
            if arrived.counted.flagged:
                yield Remarks(warnings=[describe_undated_deletes(arrived)])
            arrivals.append(arrived)
        return arrivals

    def _find_touched_scope(
        self, arrivals: list[Arrivals], perishable_scope: DataFrame | None, new_rows: int
    ) -> DataFrame | None:
        """Return the keys whose events have come or gone, or None if every key must be derived.

        Args:
            arrivals: The new events of each source.
            perishable_scope: The result of `_read_perishable_scope`.
            new_rows: The number of new source rows. With few, the keys are broadcast in joins.
        """
        if not (self._stream.are_changes_known and self._derivation.are_keys_independent):
            return None
        if not self._target.scope_columns or self._deletes_missing:
            return None

        # The new rows of a change feed are in the perishable scope already.
        from_bronze = [
            arrived.judged for arrived in arrivals if not arrived.source.changes.uses_change_feed
        ]
        scopes = []
        if from_bronze:
            scopes.append(self._derivation.select_scope(from_bronze))
        if perishable_scope is not None:
            scopes.append(perishable_scope)
        touched = union_of(scopes)
        if len(scopes) > 1:
            touched = touched.distinct()

        if self._contract.truncates:
            # A truncate touches every key.
            if not touched.where(TRUNCATE).isEmpty():
                return None
            touched = touched.drop(TRUNCATE)
        if perishable_scope is None and new_rows < _MOST_KEYS_TO_BROADCAST:
            return touched.hint("broadcast")
        return touched

    def _find_keys_with_changed_parents(
        self, suspended: SuspendedEvents, history: DataFrame, next_cursor: SilverCursor
    ) -> DataFrame | None:
        """Return the keys whose parent row has come or gone since the last run, if any has.

        Such keys must be derived again, even without a new event. Return None if no check on the
        events refers to a parent table, or if no parent table has changed.
        """
        if not self._stream.references or next_cursor.parents == self._last_cursor.parents:
            return None
        orphans = self._derivation.find_orphans(history)
        return suspended.find_keys_with_changed_parents(history, orphans)

    @property
    def _deletes_missing(self) -> bool:
        """Whether `delete_missing` has work to do. Only Bronze keeps the rows of old snapshots."""
        is_bronze = self._stream.sources[0].upstream.ledger is not None
        return self._contract.delete_missing and is_bronze

    def _find_survivors(self, applied_loads: tuple[int, ...]) -> Survivors | None:
        """Return the keys that `delete_missing` leaves in the table. None if it does not apply.

        Args:
            applied_loads: The Bronze loads of the last snapshots whose deletes were applied.
        """
        if not self._deletes_missing:
            return None
        return find_survivors(self._contract, self._stream.sources[0], applied_loads)

    def _derive(
        self, history: DataFrame, touched: DataFrame | None, survivors: Survivors | None
    ) -> tuple[DataFrame, Byproducts]:
        """Derive the rows of the touched keys that survive. If checks read them too, stage them."""
        scopes = []
        if touched is not None:
            scopes.append(touched)
        if survivors:
            scopes.append(survivors.events)
        rows, byproducts = self._derivation.derive(history, scopes)
        if self._checks.reads_rows:
            rows = self._view.staging.keep(rows)
        return rows, byproducts

    def _count_suspended(self, byproducts: Byproducts, rows_read: int) -> Tally:
        """Count the events that a derivation set aside. Raise DataError if they stop the run."""
        if byproducts.rejected is None:
            return Tally(0)
        return count_rejected_in_context(
            self._view, self._stream, self._derivation.rules, byproducts.rejected, rows_read
        )

    def _must_overwrite(self, next_cursor: SilverCursor, rows: DataFrame) -> bool:
        """Tell whether the derived rows must replace the table, because no merge would do."""
        # `whole` means that every key was derived, so `rows` are the entire table.
        if next_cursor.whole and self._target.must_overwrite(next_cursor, rows):
            return True
        if self._is_rebuild or self._view.options.full_refresh:
            return self._target.has_leftover_columns(rows)
        return False

    def _list_warnings(
        self, byproducts: Byproducts, survivors: Survivors | None, held: HeldKeys
    ) -> list[str]:
        """Return the warnings about the sources' columns, and about deletes that were withheld."""
        warnings = []
        for source in self._stream.sources:
            warnings += source.reader.warnings
        warnings += byproducts.warnings
        # If keys are held, the table is reported as stale, with the reason.
        if survivors and survivors.warning and not held.reason:
            warnings.append(survivors.warning)
        return warnings
