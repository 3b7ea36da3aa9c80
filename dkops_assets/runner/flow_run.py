"""The write path of a table that a flow fills. It alone saves state, in a fixed order of steps, each safe to repeat."""

import os
import time
from dataclasses import replace
from typing import Any

from dkops_assets.bronze.repairs.restoration import judge_deleted_table
from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.runner.planners import planner_of
from dkops_assets.runner.rebuild import pending_rebuild
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.moved_tables import (
    find_move,
    left_behind,
    perform_move,
    project_address,
    stored_location,
    stored_place,
)
from dkops_assets.state.owners import require_ownership
from dkops_assets.state.recovery import (
    BRONZE,
    Disagreement,
    check_quarantine,
    committed_view,
    kind_of,
    recovered,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import Intent, State, load_state, save_state
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.files.arrow_rows import frame_of
from dkops_assets.tables.quarantine import set_aside
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.migration import pending_steps, register, replace_table
from dkops_assets.tables.schema.steps import leftover_columns, renames
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import private_folder
from dkops_assets.tables.stores.delta_spark import DeltaSparkStore
from dkops_assets.tables.stores.store import Store
from dkops_assets.tables.write import Replace, Transaction, Write
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.verdict import add_remarks


class FlowRun(TableRun):
    def __init__(
        self,
        engine: Engine,
        entity: Entity,
        options: RunOptions,
        follows_contract: bool = True,
        rebuilds: bool = True,
    ) -> None:
        """A run that derives no rows, as that of `apply`, sets `rebuilds` to false."""
        super().__init__(engine, entity, options, follows_contract=follows_contract)
        self.state = State()
        self._is_bronze = kind_of(entity) == BRONZE
        self._saved: State | None = None
        self._outdated: Snapshot | None = None  # the table, if a rebuild is to replace its columns
        self._may_rebuild = rebuilds and follows_contract
        self._is_migration_due = (
            False  # it waits until the rows of a rebuild have passed their checks
        )
        self._adopting = False

    def view(self) -> TableView[Any]:
        return replace(
            with_state(super().view(), self.state), adopting=self._adopting, outdated=self._outdated
        )

    def ensure_table(self) -> None:
        if not self._outdated:
            super().ensure_table()

    def remember_checks(self, checked: str, results: list[CheckResult]) -> None:
        self.state = replace(self.state, checked=checked, checks=tuple(results))

    def remember_erasure(self, erased: str) -> None:
        self.state = replace(self.state, erased=erased)

    def forget_samples(self) -> None:
        """The next run makes the checks again."""
        if not all(check.passed for check in self.state.checks):
            self.state = replace(self.state, checked="", checks=())

    def _open(self) -> None:
        """Finds the table, makes the state agree with it, and performs the contract's safe changes."""
        engine, entity, place = self.engine, self.entity, self.entity.place
        _require_shared_paths(engine)
        stored, self.table = load_state(engine, entity.key), open_table(engine, place)
        if move := find_move(engine, entity, stored, self.table):
            perform_move(engine, entity, move)
            self._did(str(move))
            stored, self.table = load_state(engine, entity.key), open_table(engine, place)
        if not stored and not self.table:
            for key, left in _possible_predecessors(engine, entity).items():
                self.outcome.warn(
                    f"This table starts empty. {key} still has its data at {stored_place(engine, left)}."
                )
        self._saved, self.state = (
            stored,
            replace(self._recovered(stored), owner=None),
        )  # the gate has recorded it
        if (
            place.name
            and place.location
            and (self.state.name != place.name or move or not self.table)
        ):
            register(engine, self._layout, self.table)
        if self._may_rebuild and self.table and not self._is_bronze:
            self._prepare_rebuild()
        if self._follows_contract and not self._is_migration_due:
            self._follow_contract()
        self._clean_up()

    def _prepare_rebuild(self) -> None:
        """Leave the table as it is until a rebuild has its rows, so that one which fails changes nothing."""
        steps = pending_steps(self.engine, self._layout, self.table)
        rebuild = pending_rebuild(self.view(), steps)
        if not rebuild:
            return
        self.outcome.details["rebuild"] = rebuild.reason
        if rebuild.replaces_columns:
            self._outdated, self.table = self.table, None
        else:
            self._is_migration_due = not self._must_rename_first()

    def _must_rename_first(self) -> bool:
        """Tell whether the planner reads a renamed column of the stored rows, which it finds by today's name."""
        assert self.table
        renamed = {name.lower() for name in renames(self._layout, self.table).values()}
        if promotion := self.entity.ingestion:
            keys = (*promotion.merge_keys, *promotion.watermarks, *self.entity.table.primary_key)
            return any(key.lower() in renamed for key in (*keys, *self.entity.table.partitions))
        return bool(renamed and self.entity.output and self.entity.output.merge_keys)

    def _migrate_for(self, write: Write) -> None:
        """Give the table the columns that the write needs, or leave it to the write to replace them."""
        layout = self._layout.holding(write)
        replaces_all_rows = self._is_migration_due and write.mode == Replace()
        if replaces_all_rows and self._needs_other_columns(layout):
            self._outdated, self.table = self.table, None
        if self._is_migration_due:
            self._is_migration_due = False
            self._follow_contract()
        if not self._outdated:
            self._migrate(layout)

    def _needs_other_columns(self, layout: Layout) -> bool:
        """Tell whether a rebuild's rows need other columns than the table can be given in place.

        Only the rows show what no contract declares: the type of `_valid_from`, or what `merge_schema` adds.
        """
        assert self.table
        if any(step.refusal for step in pending_steps(self.engine, layout, self.table)):
            return True
        would_lift_masks = (
            self.engine.settings.platform.enforces_access and self.entity.table.masked
        )
        return bool(leftover_columns(layout, self.table)) and not would_lift_masks

    def _close(self) -> None:
        self._save()
        self._compact()
        self._save()  # with the version of the compaction, if there was one
        if tidy := planner_of(self.entity).tidy:
            tidy(replace(self.view(), has_read_rows=bool(self.outcome.rows_read)))
        self._report_table()

    def _recovered(self, stored: State | None) -> State:
        try:
            state = recovered(self.entity, stored, self.table)
            if self._is_bronze and self.table and stored and stored.table_id == self.table.id:
                check_quarantine(self.engine, self.entity, state, self.table)
        except Disagreement:
            if not self.options.full_refresh:
                raise
            assert self.table
            self._adopting = self._is_bronze
            ledger = (
                stored.cursor
                if stored and self._is_bronze and isinstance(stored.cursor, Ledger)
                else None
            )
            return State(edited=self.table.version, cursor=ledger)
        if stored and stored.table_id and not self.table:
            if isinstance(stored.cursor, Ledger) and self._is_bronze:
                for remarks in judge_deleted_table(self.view(), stored.cursor):
                    add_remarks(self.outcome, remarks)
            self.outcome.warn(
                "The table was deleted, and is rebuilt from what its inputs still hold."
            )
        elif stored and state.edited > stored.edited and not self.options.full_refresh:
            self.outcome.warn(
                "Something else changed the table's rows. They stay so, and what is downstream follows."
            )
        return state

    def _perform(self, planned: PlannedWrite) -> None:
        """Intent, quarantine, table, cursor."""
        if (write := planned.write) is None:
            self._move_cursor(planned)
            return
        if planned.transaction:  # it moves no cursor, so an unfinished write stays unfinished
            self._write_table(write, planned.transaction, self._store_for(write))
            self._save()
            return
        self._require_storable(write)
        if (
            self._is_migration_due
            and write.rows is not None
            and self.table
            and renames(self._layout, self.table)
        ):
            kept_rows = self.view().staging.keep(
                frame_of(write.rows)
            )  # they may read the table's old names
            write = replace(write, rows=kept_rows)
        if self._follows_contract:
            self._migrate_for(write)
        if write == Write():
            self._move_cursor(planned)
            return
        store = self._store_for(write)
        self._record_intent(Intent(planned.cursor, write.withdrawn_rejects))
        self._write_quarantine(write)
        self._write_table(write, replace(self._transaction(), erases=write.erases), store)
        self._record_cursor()
        self._clean_up()

    def _move_cursor(self, planned: PlannedWrite) -> None:
        """An unfinished write stays unfinished."""
        cursor = planned.cursor and planned.cursor.copy()
        if planned.compact and isinstance(cursor, Ledger):
            self.view().archive.seal(cursor)
        self.state, self._adopting = (
            replace(self.state, cursor=cursor, cleanup=planned.cleanup),
            False,
        )
        if cursor != (self._saved and self._saved.cursor) or planned.write:
            self._save()
        self._clean_up()

    def _record_intent(self, intent: Intent) -> None:
        self.state = replace(self.state, transaction=self.state.transaction + 1, pending=intent)
        self._save()

    def _write_quarantine(self, write: Write) -> bool:
        has_changed = super()._write_quarantine(write)
        if has_changed:
            self.outcome.status = "written"
        return has_changed

    def _counts_as_written(self, has_commit: bool, changed: int | None) -> bool:
        return has_commit

    def _transaction(self) -> Transaction:
        # Silver and Gold can repeat a write, and a table's first commit is known by its place in the log.
        lasting = self._is_bronze and bool(self.table and self.table.version > 0)
        return Transaction(self.state.generation, self.state.transaction, lasting)

    def _write_table(
        self, write: Write, transaction: Transaction | None, store: Store | None
    ) -> None:
        if write.rows is None or not (before := self.table or self._outdated):
            return
        current = open_table(self.engine, self.entity.place)
        if current and any(commit.changes_rows for commit in current.commits_after(before.version)):
            raise StateError(
                f"{self.entity.name}: another writer changed the table during this run. Run it again."
            )
        if self._outdated:
            assert write.mode == Replace() and transaction
            replace_table(self.engine, self._layout, before, frame_of(write.rows), transaction.note)
            self.outcome.details["store"] = DeltaSparkStore.name
            self._confirm(before, write, None, transaction)
        else:
            super()._write_table(write, transaction, store)
        assert self.table
        if self.table.version > before.version:
            self.state = replace(
                self.state, data_version=self.table.version, changed_at=time.time()
            )
        if self._outdated:
            self._outdated = None
            self._migrate(self._layout.holding(write))

    def _record_cursor(self) -> None:
        intent = self.state.pending
        assert intent
        self.state = replace(self.state, cursor=intent.cursor, pending=None, cleanup=intent.cleanup)
        self._save()

    def _clean_up(self) -> None:
        if self.state.cleanup:
            set_aside(self.engine, self.entity, None, self.state.cleanup)
            self.state = replace(self.state, cleanup=None)

    def _note_migration(self) -> None:
        """For a flow, a new table counts as a write, and a change of metadata does not."""
        if (
            self.state.table_id is None
            and self.state.changed_at is None
            and self.table
            and not self.table.version
        ):
            self.outcome.status, self.state = "written", replace(self.state, changed_at=time.time())

    def _way_out(self) -> str:
        command = full_refresh_command(self.engine.project, self.entity)
        rebuilds = "" if self._is_bronze else f" {command} rebuilds it from its inputs."
        return f"`dkops plan` compares the table with its contract.{rebuilds}"

    def _save(self) -> None:
        engine, entity = self.engine, self.entity
        if self._adopting:
            return  # the old ledger must not come to look as if it described the table
        if table := self.table or self._outdated:
            self.state = replace(self.state, table_id=table.id, version=table.version)
        self.state = replace(
            self.state,
            location=stored_location(engine, entity.place),
            name=entity.place.name,
            flow=entity.flow,
            kind=kind_of(entity),
            project=project_address(engine),
            file=os.path.relpath(
                entity.file, engine.project.graph.domains[entity.key.domain].folder
            ),
        )
        if self.state != self._saved:
            save_state(engine, entity.key, self.state)
            self._saved = self.state


def with_state(view: TableView[Any], state: State) -> TableView[Any]:
    unfinished = state.pending and state.pending.cursor
    return replace(
        view,
        _cursor=state.cursor,
        unfinished=unfinished,
        generation=state.generation,
        edited=state.edited,
    )


def read_only_view(engine: Engine, entity: Entity) -> tuple[TableView[Any], State | None]:
    """What a run would start from, without its lock. Data that has yet to be moved is seen where it is."""
    stored, table = load_state(engine, entity.key), open_table(engine, entity.place)
    require_ownership(engine, entity)
    move = find_move(engine, entity, stored, table)
    held = replace(entity, key=move.key, place=move.place) if move else entity
    table, state = committed_view(engine, held)
    view: TableView[Any] = TableView(
        engine, entity, RunOptions.of_today(), private_folder(engine, held.key), table=table
    )
    return with_state(view, state) if state else view, state


def _possible_predecessors(engine: Engine, entity: Entity) -> dict[Key, State]:
    """Return the unclaimed tables that a new entity may be meant to continue: those of its tier with its columns."""
    declared, found = {column.name.lower() for column in entity.table.columns}, {}
    for key, state in left_behind(engine).items():
        is_of_tier = key.domain == entity.key.domain and key.entity.startswith(entity.tier)
        table = open_table(engine, stored_place(engine, state)) if is_of_tier else None
        if table and declared == {
            name.lower() for name in table.types if name.lower() in declared or name[0] != "_"
        }:
            found[key] = state
    return found


def _require_shared_paths(engine: Engine) -> None:
    if engine.settings.platform.has_plain_disks:
        return
    for name in ("checkpoint", "ops"):
        if not (is_url(path := engine.settings.path(name)) or path.startswith("/Volumes/")):
            raise ContractError(
                f"paths.{name} is on the driver's own disk. On Databricks, use a Volume or a bucket."
            )
