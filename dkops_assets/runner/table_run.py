"""The one write path: under the table's lock, brings it in line with its contract and performs a planner's writes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from typing import Any

from dkops_assets.bronze.repairs.restoration import plan_restoration
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError
from dkops_assets.graph.model import Entity
from dkops_assets.runner.repair import Repair, check_and_sync
from dkops_assets.runner.run import Run
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.tables.lock import locked
from dkops_assets.tables.log.commit_guard import shut_out_earlier_writers
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.quarantine import quarantine_steps, set_aside
from dkops_assets.tables.schema.layout import Layout, layout_of
from dkops_assets.tables.schema.migration import (
    apply_contract_metadata,
    pending_steps,
    refuse_lossy,
    register,
)
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import private_folder
from dkops_assets.tables.stores.store import Store, store_to_write
from dkops_assets.tables.timestamp_partitions import refuse_repeated_times
from dkops_assets.tables.upkeep.compaction import compact, shorten_log_replay
from dkops_assets.tables.upkeep.salvage import Loss
from dkops_assets.tables.write import Delete, Transaction, Write
from dkops_assets.validation.outcome import Remarks
from dkops_assets.validation.verdict import add_remarks

PlanFunction = Callable[[TableView[Any]], Plan[Any]]


class TableRun(Run):
    """Of a table that hand-written code fills. With `dry_run`, writes are validated and counted, and not performed.

    What only removes rows sets `follows_contract` to false: it must work while the table cannot follow its contract.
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
        self._layout = layout_of(engine.project.graph, entity)
        self._now, self._follows_contract = self.started_at, follows_contract
        self._has_written_table = self._has_written_quarantine = False

    def view(self) -> TableView[Any]:
        folder = private_folder(self.engine, self.entity.key)
        return TableView(
            self.engine, self.entity, self.options, folder, self.outcome, self.table, now=self._now
        )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Waits for the table's lock. Whatever a dead writer left in staging is cleared."""
        with locked(self.engine.settings, str(self.entity.key)):
            self._now, staging = datetime.now(UTC), self.view().staging
            repair = Repair(self.engine, self.entity, self.outcome)
            may_repair = self.options.full_refresh and self.entity.producer and not self.dry_run
            staging.clear()
            try:
                with repair.attempted() if may_repair else nullcontext():
                    if not self.dry_run:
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
        """Each write is performed before the next is planned. If one fails, the planner may say more about why."""
        plan = planner(self.view())
        try:
            planned = next(plan)
            while True:
                if isinstance(planned, Remarks):
                    add_remarks(self.outcome, planned)
                    planned = plan.send(self.view())
                    continue
                add_remarks(self.outcome, planned.remarks)
                try:
                    self._perform(planned)
                except Exception as error:
                    plan.throw(error)
                    raise
                planned = plan.send(self.view())
        except StopIteration:
            return

    def allow_dropping(self, columns: Iterable[str]) -> None:
        self._layout = self._layout.dropping(columns)

    def ensure_table(self) -> None:
        if not self.table:
            self._migrate(self._layout)

    def _open(self) -> None:
        self.table = open_table(self.engine, self.entity.place)
        if not self._follows_contract:
            return
        if self.entity.place.name and self.entity.place.location and not self.dry_run:
            register(self.engine, self._layout, self.table)
        self._follow_contract()

    def _restore_rows(self, repair: Repair) -> None:
        """Load again what a Bronze table lost, before any new delivery. The run itself rebuilds Silver and Gold."""
        if self.entity.kind.ingest and (repair.table_loss or repair.quarantine_loss):
            loss, quarantine_loss = repair.table_loss or Loss(), repair.quarantine_loss or Loss()
            self.follow(partial(plan_restoration, loss=loss, quarantine_loss=quarantine_loss))
            repair.finish()

    def _close(self) -> None:
        self._compact()
        self._report_table()

    def _report_table(self) -> None:
        if self.table:
            self.outcome.version, self.outcome.row_count = self.table.version, self.table.row_count

    def _compact(self) -> None:
        """Join the small files of what this run wrote. Its writes have landed, so a failure is only a warning."""
        if self.engine.settings.platform.manages_tables or not (
            self._has_written_table or self._has_written_quarantine
        ):
            return
        from pyarrow import ArrowException  # an idle run does not come here

        try:
            with self.engine.errors_of(self.entity):
                if self._has_written_table and self.table:
                    self.table = self._compact_table(self.table, "files_compacted")
                quarantine = self._has_written_quarantine and open_table(
                    self.engine, self.entity.quarantine
                )
                if quarantine:
                    self._compact_table(quarantine, "quarantine_files_compacted")
        except (DkopsError, OSError, ArrowException) as error:
            cause = str(error)
            if not isinstance(error, DkopsError) and self.engine.privacy.touches_hidden(
                self.entity
            ):
                cause = f"{type(error).__name__}. Its message is withheld, because it may quote protected values."
            self.outcome.warn(
                f"The write has landed, but small files could not be compacted: {cause}"
            )

    def _compact_table(self, table: Snapshot, detail: str) -> Snapshot:
        """Compact a table if that is due, and say so under this name in the details. Return the table afterwards."""
        count = compact(table)
        if count:
            self.outcome.details[detail] = count
            after = open_table(self.engine, table.place)
            if not after or any(
                commit.changes_rows for commit in after.commits_after(table.version)
            ):
                return table  # someone else has changed rows meanwhile, and the next run must find that commit
            table = after
        shorten_log_replay(table)
        return table

    def _follow_contract(self) -> None:
        if self.table:
            self._migrate(self._layout)
        for step in quarantine_steps(self.engine, self.entity):
            if step.sql and not self.dry_run:
                self.engine.spark.sql(step.sql).collect()
            self._did(step.description)

    def _perform(self, planned: PlannedWrite) -> None:
        write = planned.write
        assert write, "only a flow has a cursor to move"
        self._require_storable(write)
        if self._follows_contract:
            self._migrate(self._layout.holding(write))
        if self.dry_run:
            self.outcome.rows_written += write.count or 0
            return
        store = self._store_for(write)
        self._write_quarantine(write)
        self._write_table(write, planned.transaction, store)

    def _require_storable(self, write: Write) -> None:
        if write.rows is not None and not write.erases:
            refuse_repeated_times(self.engine, write.rows, self._layout.partitions)

    def _store_for(self, write: Write) -> Store | None:
        """None if there is no table to commit to."""
        if not write.touches_table or not self.table:
            return None
        store = store_to_write(self.table, write)
        self.outcome.details["store"] = store.name
        return store

    def _migrate(self, layout: Layout) -> None:
        if self.dry_run:
            steps = pending_steps(self.engine, layout, self.table)
            refuse_lossy(self.entity.name, steps, self._way_out())
        else:
            self.table, steps = apply_contract_metadata(
                self.engine, layout, self.table, self.entity.name, self._way_out()
            )
        for step in steps:
            self._did(step.description)
        if steps and not self.dry_run:
            sync_table(self.engine, self.entity.place)
            self._note_migration()

    def _note_migration(self) -> None:
        self.outcome.status = "written"

    def _way_out(self) -> str:
        return "`dkops plan` lists the steps."

    def _write_quarantine(self, write: Write) -> bool:
        """Return whether the quarantine changed."""
        self._has_written_quarantine |= write.rejected is not None
        return set_aside(self.engine, self.entity, write.rejected, write.stale_rejects, write.size)

    def _write_table(
        self, write: Write, transaction: Transaction | None, store: Store | None
    ) -> None:
        if not store or not (before := self.table):
            return
        merged = store.write(before, write, transaction)
        self._confirm(
            before, write, write.count if isinstance(write.mode, Delete) else merged, transaction
        )

    def _confirm(
        self, before: Snapshot, write: Write, changed: int | None, transaction: Transaction | None
    ) -> None:
        """A commit counts only once the log shows it: Delta silently skips one whose transaction it has seen."""
        self.table = table = open_table(self.engine, self.entity.place)
        commits = table.commits_after(before.version) if table and table.id == before.id else []
        if transaction and changed is None:
            commits = [commit for commit in commits if commit.note == transaction.note]
        is_due = (
            changed if changed is not None else write.count or (transaction and transaction.lasting)
        )
        if not table or (is_due and not commits):
            raise StateError(
                f"{self.entity.name}: its write does not show in the table's log, so it does not count. Run it again."
            )
        if commits:
            self._has_written_table |= not write.erases  # an erasure adds no files
            reported = int(commits[0].metrics.get("numOutputRows", 0))
            self.outcome.rows_written += next(
                n for n in (changed, write.count, reported) if n is not None
            )
            self.outcome.rows_erased += write.offered and write.offered - reported
        if self._counts_as_written(bool(commits), changed):
            self.outcome.status = "written"

    def _counts_as_written(self, has_commit: bool, changed: int | None) -> bool:
        return changed != 0

    def _did(self, description: str) -> None:
        if description not in (steps := self.outcome.details.setdefault("steps", [])):
            steps.append(description)
