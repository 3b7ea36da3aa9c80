"""One entity's turn at its table: under its lock, with writes in a fixed order of steps, each safe to repeat."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.graph.model import Entity, Ingest, Place
from dkops_assets.state.agreement import Disagreement, agree, kind_of
from dkops_assets.state.archive import Archive
from dkops_assets.state.moves import (
    find_move,
    left_behind,
    perform_move,
    project_address,
    stored_location,
    stored_place,
)
from dkops_assets.state.options import RunOptions
from dkops_assets.state.store import State, load_state, save_state
from dkops_assets.tables.layout import Layout, layout_of
from dkops_assets.tables.lock import locked
from dkops_assets.tables.migrate import apply_contract_metadata, pending_steps, register, replace_table
from dkops_assets.tables.outcome import Outcome
from dkops_assets.tables.quarantine import set_aside
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import Staging, private_folder
from dkops_assets.tables.write import Replace, Transaction, Write, commit


@dataclass
class Turn:
    engine: Engine
    entity: Entity
    options: RunOptions
    folder: str  # for what is kept beside the table
    outcome: Outcome = field(default_factory=Outcome)
    state: State = field(default_factory=State)
    table: Snapshot | None = None  # as a plan should see it: None also when a full refresh reshapes it
    adopting: bool = False  # the state was rebuilt from the table, by a full refresh
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    _outdated: Snapshot | None = None
    _saved: State | None = None

    @property
    def layout(self) -> Layout:
        return layout_of(self.engine.project.graph, self.entity)

    @property
    def staging(self) -> Staging:
        return Staging(self.engine, f"{self.folder}/staging")

    @property
    def archive(self) -> Archive:
        return Archive(self.engine.storage, self.folder)

    @property
    def contract_file(self) -> str:
        return self.engine.project.label(self.entity.file)

    def warn(self, message: str) -> None:
        if message not in self.outcome.warnings:
            self.outcome.warnings.append(message)

    def lacks_input(self, name: str, place: Place) -> None:
        """An input that never existed means an empty table; one that is gone must not empty it."""
        if self.state.cursor:
            raise StateError(f"{self.entity.name}: its input {name} is gone from {place}. Rebuild or restore it first.")
        self.warn(f"Waiting for {name}, which has no table at {place} yet.")

    def open(self) -> None:
        """Finds the table, makes the state agree with it, and performs the contract's safe changes."""
        engine, entity = self.engine, self.entity
        stored, self.table = load_state(engine, entity.key), open_table(engine, entity.place)
        if move := find_move(engine, entity, stored, self.table):
            perform_move(engine, entity, move)
            self._did(str(move))
            stored, self.table = load_state(engine, entity.key), open_table(engine, entity.place)
        if not stored and not self.table:
            for key, left in left_behind(engine).items():
                if key.domain == entity.key.domain and key.entity.startswith(entity.tier):
                    self.warn(f"This table starts empty. {key} still has its data at {stored_place(engine, left)}.")
        self._saved = stored and replace(stored)
        self._agree(stored)
        place = entity.place
        if place.name and place.location and (self.state.name != list(place.name) or move or not self.table):
            register(engine, self.layout, self.table)
        may_reshape = self.options.full_refresh and not isinstance(entity.producer, Ingest)
        if self.table and may_reshape and any(s.refusal for s in pending_steps(engine, self.layout, self.table)):
            self._outdated, self.table = self.table, None
        elif self.table:
            self._migrate(self.layout)
        self.clean_up()

    def perform(self, write: Write) -> None:
        """Intent, quarantine, table, cursor."""
        state = self.state
        if write.rows is None and write.rejected is None and not write.stale_rejects and not write.withdrawn_rejects:
            if write.cursor is not None:
                state.cursor, state.pending = write.cursor, None
            return
        if not self._outdated:
            self._migrate(self.layout.holding(write.types))
        self._record_intent(write)
        self._write_quarantine(write)
        self._write_table(write)
        self._record_cursor(write)
        self.clean_up()

    def close(self) -> None:
        """A flow with no input yet still leaves its table."""
        if not self.table and not self._outdated:
            self._migrate(self.layout)
        self.save()

    def save(self) -> None:
        state, place = self.state, self.entity.place
        if table := self.table or self._outdated:
            state.table_id, state.version = table.id, table.version
        state.location, state.name = stored_location(self.engine, place), place.name and list(place.name)
        state.flow, state.kind, state.project = self.entity.flow, kind_of(self.entity), project_address(self.engine)
        state.file = os.path.relpath(self.entity.file, self.engine.project.graph.domains[self.entity.key.domain].folder)
        if state != self._saved:
            save_state(self.engine, self.entity.key, state)
            self._saved = replace(state)

    def _agree(self, stored: State | None) -> None:
        try:
            self.state = agree(self.entity, stored, self.table)
        except Disagreement:
            if not self.options.full_refresh:
                raise
            assert self.table
            self.state, self.adopting = State(edited=self.table.version), True
            self.state.cursor = stored.cursor if stored and stored.kind == kind_of(self.entity) else {}
        if stored and stored.table_id and not self.table:
            self.warn("The table was deleted, and is rebuilt from what its inputs still hold.")
        elif stored and self.state.edited > stored.edited and not self.adopting:
            self.warn("Something else changed the table's rows. They stay so, and what is downstream follows.")

    def _migrate(self, layout: Layout) -> None:
        rebuilds = "" if isinstance(self.entity.producer, Ingest) else " `--full-refresh` rebuilds it from its inputs."
        way_out = f"`dkops plan` compares the table with its contract.{rebuilds}"
        is_new = not self.table
        self.table, steps = apply_contract_metadata(self.engine, layout, self.table, self.entity.name, way_out)
        for step in steps:
            self._did(step.description)
        if is_new and self.table:
            self.outcome.status, self.state.changed_at = "written", time.time()

    def _record_intent(self, write: Write) -> None:
        self.state.transaction += 1
        self.state.pending = {"cursor": write.cursor, "cleanup": write.withdrawn_rejects}
        self.save()

    def _write_quarantine(self, write: Write) -> None:
        if set_aside(self.engine, self.entity, write.rejected, write.stale_rejects):
            self.outcome.status = "written"

    def _write_table(self, write: Write) -> None:
        before = self.table or self._outdated
        if write.rows is None or before is None:
            return
        if (current := open_table(self.engine, self.entity.place)) and any(
            commit.changes_rows for commit in current.commits_after(before.version)
        ):
            raise StateError(f"{self.entity.name}: another writer changed the table during this run. Run it again.")
        if self._outdated:
            assert write.mode == Replace()
            replace_table(self.engine, self.layout, before, write.rows)
            changed = None
        else:
            # Silver and Gold can repeat a write, and a table's first commit is known by its place in the log.
            lasting = isinstance(self.entity.producer, Ingest) and before.version > 0
            transaction = Transaction(self.state.generation, self.state.transaction, lasting)
            changed = commit(before, write.rows, write.mode, transaction)
        self.table = open_table(self.engine, self.entity.place)
        assert self.table
        if self.table.version > before.version:
            reported = int(self.table.last_change.metrics.get("numOutputRows", 0))
            self.outcome.rows_written += next(n for n in (changed, write.count, reported) if n is not None)
            self.outcome.status = "written"
            self.state.data_version, self.state.changed_at = self.table.version, time.time()
        if self._outdated:
            self._outdated = None
            self._migrate(self.layout.holding(write.types))

    def _record_cursor(self, write: Write) -> None:
        state = self.state
        state.cursor, state.pending, state.cleanup = write.cursor or {}, None, write.withdrawn_rejects
        self.save()

    def clean_up(self) -> None:
        if self.state.cleanup:
            set_aside(self.engine, self.entity, None, self.state.cleanup)
            self.state.cleanup = None

    def _did(self, description: str) -> None:
        self.outcome.details.setdefault("steps", []).append(description)


@contextmanager
def take_turn(engine: Engine, entity: Entity, options: RunOptions, outcome: Outcome) -> Iterator[Turn]:
    """Waits for the table's lock. Whatever a dead writer left in staging is cleared."""
    for name in ("checkpoint", "ops") if engine.settings.on_databricks else ():
        if not (is_url(path := engine.settings.path(name)) or path.startswith("/Volumes/")):
            raise ContractError(f"paths.{name} is on the driver's own disk. On Databricks, use a Volume or a bucket.")
    with locked(engine.settings, str(entity.key)):
        turn = Turn(engine, entity, options, private_folder(engine, entity.key), outcome)
        turn.staging.clear()
        try:
            turn.open()
            yield turn
            turn.close()
            if isinstance(entity.producer, Ingest):
                turn.archive.sweep(turn.state)
        finally:
            turn.staging.clear()
