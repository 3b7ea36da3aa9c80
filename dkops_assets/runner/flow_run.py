"""Performs the writes of a table that a flow fills, and keeps the table's state in step with them.

Nothing else saves that state. Each write takes the same steps, all safe to repeat after a crash:

1. Save an *intent*, which holds the *cursor* (how far the inputs will have been read).
2. Write the rejected rows to the quarantine.
3. Commit the rows to the table, with the intent's number.
4. Save the cursor, and drop the intent.

If a run dies in between, the next one learns from the table's log whether step 3 happened.

To *migrate* a table is to alter its columns and properties to those of its contract. A *rebuild*
computes a Silver or Gold table anew. It delays the migration, so that a failed one changes nothing.

A Bronze table's cursor is its *ledger*, which lists the files that have been loaded.
"""

import os
import time
from dataclasses import replace
from typing import Any

from dkops_assets.bronze.repairs.restoration import judge_deleted_table
from dkops_assets.contracts.settings import is_url
from dkops_assets.deferral.differences import describe_contract, note_contract
from dkops_assets.deferral.own_tables import (
    Basis,
    discard_unfinished_table,
    explain_missing_rows,
    has_outdated_basis,
    prepare_bronze,
    prepare_derived_table,
    save_basis,
)
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Entity
from dkops_assets.runner.breaches.results import keep_coming_rejections
from dkops_assets.runner.environments.own_table_losses import refuse_loss_of_own_table
from dkops_assets.runner.planners import planner_of
from dkops_assets.runner.preparation.table_move import perform_move
from dkops_assets.runner.rebuild import find_pending_rebuild, would_lift_masks
from dkops_assets.runner.table_run import TableRun, has_changed_rows
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.moves.detection import find_move
from dkops_assets.state.moves.stored_tables import (
    describe_predecessors,
    project_address,
    to_stored_location,
)
from dkops_assets.state.owners import require_ownership
from dkops_assets.state.recovery import (
    Disagreement,
    check_quarantine,
    load_table_and_state,
    recover_state,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import Intent, State, load_state, save_state
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.files.arrow_rows import to_spark_frame
from dkops_assets.tables.quarantine import write_quarantine
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.migration import (
    plan_pending_steps,
    register_in_catalog,
    replace_table,
)
from dkops_assets.tables.schema.steps import find_leftover_columns, find_renamed_columns
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.stores.store import Store
from dkops_assets.tables.write import Replace, Transaction, Write
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.verdict import add_remarks


class FlowRun(TableRun):
    """One run that changes a flow's table. Pass it to the gate's `execute_run`, which opens it.

    Args:
        follows_contract: Whether the table is migrated. Work that only removes rows passes false.
        rebuilds: Whether a rebuild that is due may delay the migration. A run that derives no rows,
            such as that of `dkops apply`, passes false.

    Attributes:
        state: The table's state as of now. `_save` writes it to the checkpoint folder.
    """

    def __init__(
        self,
        engine: Engine,
        entity: Entity,
        options: RunOptions,
        follows_contract: bool = True,
        rebuilds: bool = True,
    ) -> None:
        super().__init__(engine, entity, options, follows_contract=follows_contract)
        self.state = State()
        self._is_bronze = bool(entity.kind.ingest)
        self._may_rebuild = rebuilds and follows_contract
        # The state as it is in the checkpoint folder.
        self._saved: State | None = None
        # The stored table, while a rebuild is to replace its columns. `table` is None meanwhile.
        self._outdated: Snapshot | None = None
        # The migration waits until the rows of a rebuild have passed their checks.
        self._is_migration_due = False
        # The state does not describe this Bronze table, and the planner is to rebuild its ledger.
        self._adopting = False
        # Under `defer_to`, what the table is built on once this run has rebuilt it.
        self._new_basis: Basis | None = None

    def view(self) -> TableView[Any]:
        """Return what a planner may know of the table and its state at this moment."""
        view = _add_state_to_view(super().view(), self.state)
        return replace(view, adopting=self._adopting, outdated=self._outdated)

    def ensure_table(self) -> None:
        """Create the table, empty, unless it exists or is only set aside for a rebuild."""
        if not self._outdated:
            super().ensure_table()

    def remember_checks(
        self, checked: str, results: list[CheckResult], checked_data: str = ""
    ) -> None:
        """Keep the results of the checks in the state, for an idle run to repeat.

        Args:
            checked: A fingerprint of the checks' definitions.
            checked_data: A fingerprint of the rows that the results describe.
        """
        self.state = replace(
            self.state, checked=checked, checked_data=checked_data, checks=tuple(results)
        )

    def remember_contract(self) -> None:
        """Note that the table now follows today's contract, for environments that defer to it."""
        contract = describe_contract(self.engine.project, self.entity)
        self.state = note_contract(self.state, contract, self.table)

    def remember_erasure(self, erased: str) -> None:
        """Note in the state that the table holds no rows of erased subjects.

        Args:
            erased: A fingerprint of the list of erased subjects, and of the columns compared.
        """
        self.state = replace(self.state, erased=erased)

    def forget_samples(self) -> None:
        """Drop the checks' results from the state if one failed, because it may quote rows.

        The next run then makes the checks again.
        """
        if not all(check.passed for check in self.state.checks):
            self.state = replace(self.state, checked="", checks=())

    # Opening and closing

    def _open(self) -> None:
        """Find the table, make the state agree with it, and migrate it unless a rebuild is due."""
        _require_shared_paths(self.engine)
        if self.engine.project.deferral:
            discard_unfinished_table(self.engine, self.entity)
        stored = self._load_table_and_state()
        move = find_move(self.engine, self.entity, stored, self.table)
        if move:
            perform_move(self.engine, self.entity, move)
            self._report_step(str(move))
            stored = self._load_table_and_state()
        if self.engine.project.deferral:
            self._prepare_own_table()
            stored = self._load_table_and_state()
        if not stored and not self.table:
            self._warn_of_predecessors()
        recovered = self._recover_state(stored)
        self._saved = stored
        # Only an old state has an `owner`, and the gate has moved that to its own file by now.
        self.state = replace(recovered, owner=None)
        if self._is_bronze and self._follows_contract:
            self._forget_edited_contract()

        place = self.entity.place
        may_be_unregistered = self.state.name != place.name or move or not self.table
        if place.name and place.location and may_be_unregistered:
            register_in_catalog(self.engine, self._layout, self.table)
        if self._may_rebuild and self.table and not self._is_bronze:
            self._prepare_rebuild()
        if self._follows_contract and not self._is_migration_due:
            self._follow_contract()
        self._clean_up_quarantine()

    def _prepare_own_table(self) -> None:
        """Under `defer_to`, copy the other environment's Bronze, or arrange a rebuild, if due."""
        engine = self.engine
        entity = self.entity
        deferral = engine.project.deferral
        is_scratch_copy = entity.key in engine.project.redirects
        if not deferral or not self._follows_contract or is_scratch_copy:
            return
        self.outcome.details["built_here_as"] = deferral.explain(entity.key)
        full_refresh = self.options.full_refresh
        if not full_refresh and has_outdated_basis(engine, deferral, entity):
            refuse_loss_of_own_table(engine, entity, "what it was built on has changed")
        if self._is_bronze:
            if prepare_bronze(engine, deferral, entity, full_refresh):
                self._report_step(f"copy the table from {deferral.env}")
                self.outcome.status = "written"
            return
        basis = prepare_derived_table(engine, deferral, entity, full_refresh)
        if basis and self._may_rebuild:
            self._new_basis = basis
            self.options = replace(self.options, full_refresh=True)
        warning = explain_missing_rows(deferral, entity)
        if warning:
            self.outcome.warn(warning)

    def _forget_edited_contract(self) -> None:
        """Vouch for no contract while an edit is applied, as a failure leaves it half applied."""
        if self.state.contract != describe_contract(self.engine.project, self.entity):
            self.state = replace(self.state, contract={})

    def _load_table_and_state(self) -> State | None:
        """Set `table` to the table as it is now, and return its saved state, if it has one."""
        stored = load_state(self.engine, self.entity.key)
        self.table = open_table(self.engine, self.entity.place)
        return stored

    def _warn_of_predecessors(self) -> None:
        """Name the unclaimed tables that this new, empty table may have been meant to continue.

        A table is *unclaimed* if it has a saved state but no flow writes it any more, as after a
        rename that could not be followed.
        """
        for warning in describe_predecessors(self.engine, self.entity):
            self.outcome.warn(warning)

    def _recover_state(self, stored: State | None) -> State:
        """Return the state that describes the table now, and warn of changes made outside a run.

        Raises:
            Disagreement: The saved state cannot describe the table, and this is no full refresh.
        """
        table = self.table
        if stored and not table and isinstance(stored.cursor, Ledger):
            # The new ledger admits what the deleted table had, the archive's deliveries included.
            stored = replace(stored, cursor=self.view().archive.whole(stored.cursor))
        try:
            state = recover_state(self.entity, stored, table)
            if self._is_bronze and table and stored and stored.table_id == table.id:
                check_quarantine(self.engine, self.entity, state, table)
        except Disagreement:
            if not self.options.full_refresh:
                raise
            return self._start_state_anew(stored)
        if stored and stored.table_id and not table:
            self._accept_deleted_table(stored)
        elif stored and state.edited > stored.edited and not self.options.full_refresh:
            self.outcome.warn(
                "Something else changed the table's rows. "
                "They stay so, and what is downstream follows."
            )
        return state

    def _start_state_anew(self, stored: State | None) -> State:
        """Return a new state for a full refresh of a table that its saved state does not describe.

        Bronze keeps the old ledger, which the planner corrects from the table's rows.

        All rows up to the table's present version count as edited by hand (`edited`), since nothing
        says what they were made from.
        """
        assert self.table
        self._adopting = self._is_bronze
        ledger = None
        if self._is_bronze and stored and isinstance(stored.cursor, Ledger):
            ledger = stored.cursor
        return State(edited=self.table.version, cursor=ledger)

    def _accept_deleted_table(self, stored: State) -> None:
        """Warn that the table is gone. For Bronze, raise if Landing cannot give its rows back."""
        if self._is_bronze and isinstance(stored.cursor, Ledger):
            for remarks in judge_deleted_table(self.view(), stored.cursor):
                add_remarks(self.outcome, remarks)
        self.outcome.warn("The table was deleted, and is rebuilt from what its inputs still hold.")

    def _close(self) -> None:
        """Save the state of a run that has succeeded, compact small files and drop old caches."""
        self._save()
        self._compact()
        self._save()  # A compaction gives the table a new version.
        if self._new_basis:
            save_basis(self.engine, self.entity.key, self._new_basis)
        tidy = planner_of(self.entity).tidy
        if tidy:
            tidy(replace(self.view(), has_read_rows=bool(self.outcome.rows_read)))
        self._report_table()

    # Migrating the table, and delaying that for a rebuild

    def _prepare_rebuild(self) -> None:
        """If a rebuild is due, arrange that the table stays as it is until the new rows exist."""
        steps = plan_pending_steps(self.engine, self._layout, self.table)
        rebuild = find_pending_rebuild(self.view(), steps)
        if not rebuild:
            return
        self.outcome.details["rebuild"] = rebuild.reason
        if rebuild.replaces_columns:
            self._mark_table_outdated()
        else:
            self._is_migration_due = not self._must_rename_first()

    def _mark_table_outdated(self) -> None:
        """Go on as if there were no table. The next write replaces both its columns and rows."""
        self._outdated = self.table
        self.table = None

    def _must_rename_first(self) -> bool:
        """Tell whether a rebuild needs a renamed column of the stored rows under its new name.

        The migration then cannot wait, because the planner finds stored columns by today's names.

        That is so if the planner matches stored rows by that column, as it does by a merge key, a
        watermark, the primary key or a partition.
        """
        assert self.table
        new_names = {
            name.lower() for name in find_renamed_columns(self._layout, self.table).values()
        }
        contract = self.entity.ingestion
        if contract:
            table = self.entity.table
            keys = (*contract.merge_keys, *contract.watermarks, *table.primary_key)
            return any(name.lower() in new_names for name in (*keys, *table.partitions))
        output = self.entity.output
        return bool(new_names and output and output.mode_traits.matches_stored_rows)

    def _stage_rows_before_rename(self, write: Write) -> Write:
        """Return the write with its rows computed now, if the delayed migration renames a column.

        Spark computes rows lazily, and these may read the table's columns by their old names.
        """
        if not self._is_migration_due or write.rows is None or not self.table:
            return write
        if not find_renamed_columns(self._layout, self.table):
            return write
        return replace(write, rows=self.view().staging.keep(to_spark_frame(write.rows)))

    def _migrate_for(self, write: Write) -> None:
        """Give the table the columns that a write needs, or leave it to the write to replace them.

        This is also where a migration that waited for the rows of a rebuild is made.
        """
        layout = self._layout.with_columns_of(write)
        if self._is_migration_due:
            if write.mode == Replace() and self._needs_other_columns(layout):
                self._mark_table_outdated()
            self._is_migration_due = False
            self._follow_contract()
        if not self._outdated:
            self._migrate(layout)

    def _needs_other_columns(self, layout: Layout) -> bool:
        """Tell whether a rebuild's rows need other columns than the table can be given in place.

        Only the rows show what no contract declares: the type of `_valid_from`, or the columns
        that `merge_schema` adds.

        Args:
            layout: The contract's columns, together with those of the rebuild's rows.
        """
        assert self.table
        if any(step.refusal for step in plan_pending_steps(self.engine, layout, self.table)):
            return True
        has_leftovers = bool(find_leftover_columns(layout, self.table))
        return has_leftovers and not would_lift_masks(self.engine, self.entity)

    def _note_migration(self) -> None:
        """Count the creation of the table as a write. A change of its metadata is not one."""
        is_first_table = self.state.table_id is None and self.state.changed_at is None
        # Version 0 is the commit that created the table.
        if is_first_table and self.table and self.table.version == 0:
            self.outcome.status = "written"
            self.state = replace(self.state, changed_at=time.time())

    def _advise_on_refused_migration(self) -> str:
        """Return the sentences that end the error about a migration which would lose data."""
        advice = "`dkops plan` compares the table with its contract."
        if self._is_bronze:
            return advice
        command = full_refresh_command(self.engine.project, self.entity)
        return f"{advice} {command} rebuilds it from its inputs."

    # Writing

    def _perform(self, planned: PlannedWrite) -> None:
        """Perform one write in four steps: the intent, the quarantine, the table, the cursor."""
        write = planned.write
        if write is None:
            self._move_cursor(planned)
            return
        if planned.transaction:
            # Such a write, as an erasure's, moves no cursor. An unfinished write stays unfinished.
            self._write_table(write, planned.transaction, self._choose_store(write))
            self._save()
            return
        self._require_storable(write)
        write = self._stage_rows_before_rename(write)
        if self._follows_contract:
            self._migrate_for(write)
        if write == Write():  # An empty write only asks for the table to exist.
            self._move_cursor(planned)
            return
        store = self._choose_store(write)
        self._keep_rejections()
        self._record_intent(Intent(planned.cursor, write.withdrawn_rejects))
        self._write_quarantine(write)
        self._write_table(write, replace(self._transaction(), erases=write.erases), store)
        self._record_cursor()
        self._clean_up_quarantine()

    def _move_cursor(self, planned: PlannedWrite) -> None:
        """Save the cursor of a step that makes no commit. An unfinished write stays unfinished.

        The step's `cleanup`, a SQL condition for quarantine rows to delete, is also carried out.
        """
        cursor = planned.cursor.copy() if planned.cursor else None
        if planned.compact and isinstance(cursor, Ledger):
            # Move the ledger's oldest entries to archive files, so that the state stays small.
            self.view().archive.seal_pages(cursor)
        self.state = replace(self.state, cursor=cursor, cleanup=planned.cleanup)
        self._adopting = False
        saved_cursor = self._saved.cursor if self._saved else None
        if cursor != saved_cursor or planned.write:
            self._save()
        self._clean_up_quarantine()

    def _keep_rejections(self) -> None:
        """Keep what the coming write rejects, so that its checks still fail after a crash."""
        if self._is_bronze:
            return
        if keep_coming_rejections(self.engine, self.entity, self.outcome.checks):
            # The kept results are outdated even if no row reaches the table.
            self.state = replace(self.state, checked_data="")

    def _record_intent(self, intent: Intent) -> None:
        """Save that a write is about to be made, and give that write the next number.

        If the run dies, the next one looks for that number in the table's log to learn whether the
        write landed.
        """
        self.state = replace(self.state, transaction=self.state.transaction + 1, pending=intent)
        self._save()

    def _write_quarantine(self, write: Write) -> bool:
        """Put a write's rejected rows in the quarantine, and tell whether that changed it.

        A change there makes a flow's status "written", even if the table gets no rows.
        """
        has_changed = super()._write_quarantine(write)
        if has_changed:
            self.outcome.status = "written"
        return has_changed

    def _transaction(self) -> Transaction:
        """Return the number that the next commit carries, by which a later run sees it landed.

        The number is usually a note on the commit, and is lost when Delta cleans old commits out
        of its log. A *lasting* one is Delta's own transaction record, which stays but costs time.
        Only Bronze needs that, because Silver and Gold can safely repeat a write. Even in Bronze,
        the first write (to a table at version 0) does not, as it is known by its place in the log.
        """
        lasting = self._is_bronze and bool(self.table and self.table.version > 0)
        return Transaction(self.state.generation, self.state.transaction, lasting)

    def _write_table(
        self, write: Write, transaction: Transaction | None, store: Store | None
    ) -> None:
        """Commit a write's rows to the table, and note the new version in the state.

        Raises:
            StateError: Something else has changed rows since the planner saw the table.
        """
        before = self.table or self._outdated
        if write.rows is None or not before:
            return
        current = open_table(self.engine, self.entity.place)
        if current and has_changed_rows(current, since=before):
            raise StateError(
                f"{self.entity.name}: another writer changed the table during this run. "
                "Run it again."
            )
        if self._outdated:
            self._replace_outdated_table(before, write, transaction)
        else:
            super()._write_table(write, transaction, store)
        assert self.table
        if self.table.version > before.version:
            self.state = replace(
                self.state, data_version=self.table.version, changed_at=time.time()
            )
        if self._outdated:
            self._outdated = None
            self._migrate(self._layout.with_columns_of(write))

    def _replace_outdated_table(
        self, outdated: Snapshot, write: Write, transaction: Transaction | None
    ) -> None:
        """Replace the table's columns and all its rows in one commit, with those of a rebuild."""
        assert write.rows is not None and write.mode == Replace() and transaction
        rows = to_spark_frame(write.rows)
        store_name = replace_table(self.engine, self._layout, outdated, rows, transaction.note)
        self.outcome.details["store"] = store_name
        self._confirm_write(outdated, write, None, transaction)

    def _counts_as_written(self, has_commit: bool, changed_count: int | None) -> bool:
        """Tell whether a write makes the status "written". For a flow, it must have committed."""
        return has_commit

    def _record_cursor(self) -> None:
        """Save that the intended write has landed: its cursor becomes the table's."""
        intent = self.state.pending
        assert intent
        self.state = replace(self.state, cursor=intent.cursor, pending=None, cleanup=intent.cleanup)
        self._save()

    def _clean_up_quarantine(self) -> None:
        """Delete the quarantine rows that `state.cleanup` selects, such as a retracted file's."""
        if self.state.cleanup:
            write_quarantine(self.engine, self.entity, None, self.state.cleanup)
            self.state = replace(self.state, cleanup=None)

    def _save(self) -> None:
        """Write the state, with the table's present version and place, unless it is unchanged."""
        if self._adopting:
            return  # The old ledger must not come to look as if it described the table.
        engine = self.engine
        entity = self.entity
        table = self.table or self._outdated
        if table:
            self.state = replace(self.state, table_id=table.id, version=table.version)
        domain_folder = engine.project.graph.domains[entity.key.domain].folder
        # By these fields, a later run finds the table again after a rename or a move.
        self.state = replace(
            self.state,
            location=to_stored_location(engine, entity.place),
            name=entity.place.name,
            flow=entity.flow,
            kind=entity.kind.name,
            project=project_address(engine),
            file=os.path.relpath(entity.file, domain_folder),
        )
        if self.state != self._saved:
            save_state(engine, entity.key, self.state)
            self._saved = self.state


def load_read_only_view(engine: Engine, entity: Entity) -> tuple[TableView[Any], State | None]:
    """Return the view that a run of a flow would start from, and its state. Take no lock.

    After a rename, data that the next run would move is seen where it still is.

    Args:
        entity: An entity that one of this project's flows fills.

    Raises:
        OwnershipError: The table belongs to another environment.
        Disagreement: The saved state cannot describe the table.
    """
    if engine.project.is_deferred(entity):
        return _load_deferred_view(engine, entity)
    stored = load_state(engine, entity.key)
    table = open_table(engine, entity.place)
    require_ownership(engine, entity)
    move = find_move(engine, entity, stored, table)
    holder = entity  # The entity under whose key and place the data now lies.
    if move:
        holder = replace(entity, key=move.key, place=move.place)
    table, state = load_table_and_state(engine, holder)
    folder = own_state_folder(engine, holder.key)
    view: TableView[Any] = TableView(engine, entity, RunOptions.of_today(), folder, table=table)
    if state:
        view = _add_state_to_view(view, state)
    return view, state


def _load_deferred_view(engine: Engine, entity: Entity) -> tuple[TableView[Any], State | None]:
    """Return the view and the state of a deferred table. Its feed is the other environment's."""
    project = engine.project
    assert project.deferral
    table, state = load_table_and_state(engine, entity)
    located = project.locate(entity)
    twin = project.deferral.production.graph.known.get(entity.key)
    if twin and entity.kind.ingest:
        located = replace(located, producer=twin.producer)
    folder = str(project.reference_to(entity).state_folder)
    view: TableView[Any] = TableView(engine, located, RunOptions.of_today(), folder, table=table)
    if state:
        view = _add_state_to_view(view, state)
    return view, state


def _add_state_to_view(view: TableView[Any], state: State) -> TableView[Any]:
    """Return the view with the parts of the state that a planner may see."""
    return replace(
        view,
        _cursor=state.cursor,
        unfinished=state.pending.cursor if state.pending else None,
        generation=state.generation,
        edited=state.edited,
    )


def _require_shared_paths(engine: Engine) -> None:
    """Raise ContractError if Databricks would keep state on a disk that goes with its cluster.

    The folders `checkpoint` (the tables' states) and `ops` (the control table) must outlive the
    cluster, so each must be a URL or lie in a Volume.
    """
    if engine.settings.platform.has_plain_disks:
        return
    for name in ("checkpoint", "ops"):
        path = engine.settings.path(name)
        if not is_url(path) and not path.startswith("/Volumes/"):
            raise ContractError(
                f"paths.{name} is on the driver's own disk. "
                "On Databricks, use a Volume or a bucket."
            )
