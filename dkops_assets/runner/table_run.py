"""Performs writes on one table, under its lock, after bringing it in line with its contract.

Every write of rows goes through `TableRun`. It is used as it is for a table that hand-written code
fills, which has no state. `FlowRun` in `flow_run.py` extends it for the table of a flow.

A *planner* is a generator that yields descriptions of writes. A *layout* is the columns and
properties that a table should have, and to *migrate* a table is to give it those. A *store* is the
library that commits a write: `deltalake` or delta-spark.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from typing import Any

from dkops_assets.bronze.repairs.restoration import plan_restoration
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError
from dkops_assets.graph.model import Entity
from dkops_assets.runner.gate import Run
from dkops_assets.runner.preparation.repair import Repair, check_and_sync
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.tables.lock import locked
from dkops_assets.tables.log.commit_guard import shut_out_earlier_writers
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.log.history import Commit
from dkops_assets.tables.quarantine import plan_quarantine_steps, write_quarantine
from dkops_assets.tables.schema.layout import Layout, build_layout
from dkops_assets.tables.schema.migration import (
    apply_contract_metadata,
    plan_pending_steps,
    refuse_lossy_steps,
    register_in_catalog,
)
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.stores.store import Store, store_to_alter, store_to_write
from dkops_assets.tables.timestamp_partitions import refuse_repeated_times
from dkops_assets.tables.upkeep.compaction import compact, shorten_log_replay
from dkops_assets.tables.upkeep.salvage import Loss
from dkops_assets.tables.write import Delete, Transaction, Write
from dkops_assets.validation.outcome import Remarks
from dkops_assets.validation.verdict import add_remarks

PlanFunction = Callable[[TableView[Any]], Plan[Any]]


class TableRun(Run):
    """One run that changes a table. Pass it to the gate's `execute_run`, which opens it.

    Args:
        dry_run: Writes are validated and counted, and not performed.
        follows_contract: Whether the table is first migrated to its contract. Work that only
            removes rows passes false, as it must succeed even where that migration would fail.

    Attributes:
        table: The table after the latest commit that the run knows of. None if there is none.
    """

    def __init__(
        self,
        engine: Engine,
        entity: Entity,
        options: RunOptions,
        dry_run: bool = False,
        follows_contract: bool = True,
    ) -> None:
        super().__init__(engine, entity, options, dry_run)
        self.entity = entity
        self.table: Snapshot | None = None
        self._layout = build_layout(engine.project.graph, entity)
        self._now = self.started_at
        self._follows_contract = follows_contract
        # Whether the run has added files, which it may then have to compact.
        self._has_written_table = False
        self._has_written_quarantine = False

    def view(self) -> TableView[Any]:
        """Return what a planner may know of the table at this moment."""
        folder = own_state_folder(self.engine, self.entity.key)
        return TableView(
            self.engine, self.entity, self.options, folder, table=self.table, now=self._now
        )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Wait for the table's lock, make the table ready for the block, and finish up after it.

        A full refresh first repairs a damaged table. The scratch space is emptied before, of
        whatever a killed run left there, and again afterwards.
        """
        with locked(self.engine.settings, str(self.entity.key)):
            self._now = datetime.now(UTC)
            staging = self.view().staging
            repair = Repair(self.engine, self.entity, self.outcome)
            may_repair = self.options.full_refresh and self.entity.producer and not self.dry_run
            staging.clear()
            try:
                with repair.attempt() if may_repair else nullcontext():
                    if not self.dry_run:
                        # A run that lost the lock may still be about to commit. Stop that commit.
                        shut_out_earlier_writers(self.engine)
                    self._open()
                    if not self.dry_run:
                        check_and_sync(self.engine, self.entity, self.table)
                    self._restore_rows(repair)
                    yield
                    self._close()
            finally:
                staging.clear()

    def follow(self, planner: PlanFunction) -> None:
        """Perform each write that a planner yields, and add its remarks to the run's outcome.

        The planner is sent a new view after each step, so it plans a write only once the one
        before has landed. If a write fails, the planner gets the error, and may raise a better one.

        Args:
            planner: A generator function that takes the first view.
        """
        plan = planner(self.view())
        try:
            step = next(plan)
            while True:
                if isinstance(step, Remarks):
                    add_remarks(self.outcome, step)
                else:
                    add_remarks(self.outcome, step.remarks)
                    try:
                        self._perform(step)
                    except Exception as error:
                        plan.throw(error)
                        raise
                step = plan.send(self.view())
        except StopIteration:
            return

    def allow_dropping(self, columns: Iterable[str]) -> None:
        """Let the migration drop these stored columns, which it would otherwise refuse to do."""
        self._layout = self._layout.with_dropped_columns(columns)

    def ensure_table(self) -> None:
        """Create the table, empty, if it does not exist."""
        if not self.table:
            self._migrate(self._layout)

    def _open(self) -> None:
        """Find the table, register it in the catalog if it has a name there, and migrate it.

        A run that does not follow the contract only finds the table.
        """
        place = self.entity.place
        self.table = open_table(self.engine, place)
        if not self._follows_contract:
            return
        if place.name and place.location and not self.dry_run:
            register_in_catalog(self.engine, self._layout, self.table)
        self._follow_contract()

    def _restore_rows(self, repair: Repair) -> None:
        """Load again the rows that a damaged Bronze table lost, before any new delivery.

        Silver and Gold need no such step, because the full refresh rebuilds them anyway.
        """
        has_loss = repair.table_loss or repair.quarantine_loss
        if not self.entity.kind.ingest or not has_loss:
            return
        loss = repair.table_loss or Loss()
        quarantine_loss = repair.quarantine_loss or Loss()
        self.follow(partial(plan_restoration, loss=loss, quarantine_loss=quarantine_loss))
        repair.finish()

    def _close(self) -> None:
        """Finish a run whose work has succeeded."""
        self._compact()
        self._report_table()

    def _report_table(self) -> None:
        """Put the table's final version and number of rows in the outcome."""
        if self.table:
            self.outcome.version = self.table.version
            self.outcome.row_count = self.table.row_count

    def _compact(self) -> None:
        """Join small files in the table and the quarantine, if this run has added files to them.

        The run's writes have landed by now, so a failure here is only a warning.
        """
        has_written = self._has_written_table or self._has_written_quarantine
        if self.engine.settings.platform.manages_tables or not has_written:
            return
        from pyarrow import ArrowException  # Imported late, so that an idle run loads no Arrow.

        try:
            with self.engine.errors_of(self.entity):
                if self._has_written_table and self.table:
                    self.table = self._compact_table(self.table, "files_compacted")
                if self._has_written_quarantine:
                    self._compact_quarantine()
        except (DkopsError, OSError, ArrowException) as error:
            cause = str(error)
            is_screened = isinstance(error, DkopsError)  # Our own messages show no hidden value.
            if not is_screened and self.engine.privacy.touches_hidden(self.entity):
                cause = (
                    f"{type(error).__name__}. "
                    "Its message is withheld, because it may quote protected values."
                )
            self.outcome.warn(
                f"The write has landed, but small files could not be compacted: {cause}"
            )

    def _compact_quarantine(self) -> None:
        """Join the small files of the table's quarantine, if it exists and that is due."""
        quarantine = open_table(self.engine, self.entity.quarantine)
        if quarantine:
            self._compact_table(quarantine, "quarantine_files_compacted")

    def _compact_table(self, table: Snapshot, detail_name: str) -> Snapshot:
        """Join a table's small files if that is due, and return the table afterwards.

        Args:
            detail_name: The name under which the outcome's details give the number of files.
        """
        file_count = compact(table)
        if file_count:
            self.outcome.details[detail_name] = file_count
            compacted = open_table(self.engine, table.place)
            if not compacted or has_changed_rows(compacted, since=table):
                # Someone else has changed rows meanwhile. The run keeps to the older version, so
                # that the next run finds that commit.
                return table
            table = compacted
        shorten_log_replay(table)
        return table

    def _follow_contract(self) -> None:
        """Migrate the table and its quarantine to the contract, where they exist.

        A dry run only lists the steps.
        """
        if self.table:
            self._migrate(self._layout)
        for step in plan_quarantine_steps(self.engine, self.entity):
            if step.sql and not self.dry_run:
                store_to_alter().run_step(self.engine, step)
            self._report_step(step.description)

    def _perform(self, planned: PlannedWrite) -> None:
        """Perform one write: migrate the table for it, write the quarantine, and then the table."""
        write = planned.write
        assert write, "only a flow has a cursor to move"
        self._require_storable(write)
        if self._follows_contract:
            self._migrate(self._layout.with_columns_of(write))
        if self.dry_run:
            self.outcome.rows_written += write.count or 0
            return
        store = self._choose_store(write)
        self._write_quarantine(write)
        self._write_table(write, planned.transaction, store)

    def _require_storable(self, write: Write) -> None:
        """Raise if a TIMESTAMP partition value lies in the hour that the clocks repeat.

        Delta stores such a value as local time, and would read it back as another moment.
        """
        # A write that only deletes erased subjects' rows brings no new values, and must not be
        # refused.
        if write.rows is not None and not write.erases:
            refuse_repeated_times(self.engine, write.rows, self._layout.partitions)

    def _choose_store(self, write: Write) -> Store | None:
        """Return the store that is to commit a write, or None if there is nothing to commit."""
        if not write.touches_table or not self.table:
            return None
        store = store_to_write(self.table, write)
        self.outcome.details["store"] = store.name
        return store

    def _migrate(self, layout: Layout) -> None:
        """Create the table with this layout, or alter it to have it. A dry run only lists steps."""
        if self.dry_run:
            steps = plan_pending_steps(self.engine, layout, self.table)
            refuse_lossy_steps(self.entity.name, steps, self._advise_on_refused_migration())
        else:
            self.table, steps = apply_contract_metadata(
                self.engine,
                layout,
                self.table,
                self.entity.name,
                self._advise_on_refused_migration(),
            )
        for step in steps:
            self._report_step(step.description)
        if steps and not self.dry_run:
            sync_table(self.engine, self.entity.place)
            self._note_migration()

    def _note_migration(self) -> None:
        """Set the run's status to "written" after a migration. `FlowRun` overrides this."""
        self.outcome.status = "written"

    def _advise_on_refused_migration(self) -> str:
        """Return the sentence that ends the error about a migration which would lose data."""
        return "`dkops plan` lists the steps."

    def _write_quarantine(self, write: Write) -> bool:
        """Put a write's rejected rows in the quarantine, and tell whether that changed it."""
        if write.rejected is not None:
            self._has_written_quarantine = True
        return write_quarantine(
            self.engine, self.entity, write.rejected, write.stale_rejects, write.size
        )

    def _write_table(
        self, write: Write, transaction: Transaction | None, store: Store | None
    ) -> None:
        """Commit a write to the table, and confirm it. Without a store there is nothing to do."""
        before = self.table
        if not store or not before:
            return
        changed_count = store.write(before, write, transaction)
        if isinstance(write.mode, Delete):
            changed_count = write.count
        self._confirm_write(before, write, changed_count, transaction)

    def _confirm_write(
        self,
        before: Snapshot,
        write: Write,
        changed_count: int | None,
        transaction: Transaction | None,
    ) -> None:
        """Find a write's commit in the table's log, and only then count it in the outcome.

        Delta silently skips a commit whose transaction it has seen before, so a store that returns
        without an error proves nothing.

        Args:
            before: The table before the write.
            changed_count: The rows that a merge or a delete changed. None for any other write.

        Raises:
            StateError: The write should have made a commit, and the log shows none.
        """
        self.table = open_table(self.engine, self.entity.place)
        commits = []
        if self.table and self.table.id == before.id:
            commits = self.table.commits_after(before.version)
        if transaction and changed_count is None:  # A merge's commit can carry no note.
            commits = [commit for commit in commits if commit.note == transaction.note]
        if not self.table or (_must_commit(write, changed_count, transaction) and not commits):
            raise StateError(
                f"{self.entity.name}: its write does not show in the table's log, so it does not "
                "count. Run it again."
            )
        if commits:
            self._count_commit(commits[0], write, changed_count)
        if self._counts_as_written(bool(commits), changed_count):
            self.outcome.status = "written"

    def _count_commit(self, commit: Commit, write: Write, changed_count: int | None) -> None:
        """Add the rows that a confirmed write has written, or left out, to the outcome."""
        if not write.erases:  # An erasure adds no small files.
            self._has_written_table = True
        logged_count = int(commit.metrics.get("numOutputRows", 0))
        if changed_count is not None:
            self.outcome.rows_written += changed_count
        elif write.count is not None:
            self.outcome.rows_written += write.count
        else:
            self.outcome.rows_written += logged_count
        if write.offered:  # The rows of erased subjects were filtered out during the write.
            self.outcome.rows_erased += write.offered - logged_count

    def _counts_as_written(self, has_commit: bool, changed_count: int | None) -> bool:
        """Tell whether a write makes the status "written".

        Every write does, except a merge or a delete that changed no row. `FlowRun` goes by
        `has_commit` instead.
        """
        return changed_count != 0

    def _report_step(self, description: str) -> None:
        """List a step of a migration or a move in the outcome's details, once."""
        steps = self.outcome.details.setdefault("steps", [])
        if description not in steps:
            steps.append(description)


def has_changed_rows(table: Snapshot, since: Snapshot) -> bool:
    """Tell whether any commit after the older snapshot `since` has changed the table's rows."""
    return any(commit.changes_rows for commit in table.commits_after(since.version))


def _must_commit(write: Write, changed_count: int | None, transaction: Transaction | None) -> bool:
    """Tell whether a write must show in the log. One with nothing to record need not.

    A merge or a delete must if it changed rows. Any other write must if it has rows, or if its
    transaction is *lasting*: kept by Delta as its own record, which outlives the cleaning of the
    log.

    Args:
        changed_count: The rows that a merge or a delete changed. None for any other write.
    """
    if changed_count is not None:
        return bool(changed_count)
    return bool(write.count or (transaction and transaction.lasting))
