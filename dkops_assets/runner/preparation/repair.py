"""The repair that `--full-refresh` makes of a damaged table, its quarantine and the history.

To *salvage* a table is to make it readable with whatever files are left, which gives a `Loss`.
Other readers stay shut out of the table until the repair is *finished*. In between, the run writes
the lost rows again: it rebuilds Silver and Gold in any case, and loads again what Bronze lost.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from dkops_assets.bronze.streams.planner import open_inbox_tables
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Place
from dkops_assets.state.check_history import CHECKS_LOCK, check_history_place
from dkops_assets.state.control import CONTROL_LOCK, control_place
from dkops_assets.state.store import load_state, stored_ledger
from dkops_assets.tables.lock import locked
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.schema.layout import build_layout, build_quarantine_layout
from dkops_assets.tables.snapshot import Snapshot, open_table, reaches_natively
from dkops_assets.tables.upkeep.damage import (
    DamagedTable,
    allow_unfinished_repairs,
    check_data_files,
    describe_faults,
)
from dkops_assets.tables.upkeep.salvage import Loss, finish_repair, salvage
from dkops_assets.validation.outcome import Outcome

_RECORDS_LOST = " The record of some earlier runs may be gone."
_INBOX_ROWS_LOST = (
    " Records that waited there may be lost. Delete the table to read its whole source again."
)


class Repair:
    """The repair of one entity's tables, within a run that holds its lock.

    Args:
        outcome: The run's outcome, which gets a warning for each table that is mended.

    Attributes:
        table_loss: What the table has lost, from its salvage until the repair is finished.
        quarantine_loss: The same for the quarantine.
    """

    def __init__(self, engine: Engine, entity: Entity, outcome: Outcome) -> None:
        self.table_loss: Loss | None = None
        self.quarantine_loss: Loss | None = None
        self._engine = engine
        self._entity = entity
        self._outcome = outcome

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Salvage whatever is damaged, for a block that writes the lost rows again.

        If the block fails, the repair is not finished, and other readers stay shut out.

        Once the block has succeeded, the repair is finished and other readers are let in again.
        """
        engine = self._engine
        entity = self._entity
        graph = engine.project.graph
        is_bronze = bool(entity.kind.ingest)
        state = load_state(engine, entity.key)
        table_id = state.table_id if state else None
        self._mend_record_table(control_place(engine), CONTROL_LOCK)
        self._mend_record_table(check_history_place(engine), CHECKS_LOCK)
        with allow_unfinished_repairs([entity.place, entity.quarantine]):
            self.table_loss = salvage(
                engine, entity.place, build_layout(graph, entity), table_id, is_bronze
            )
            self.quarantine_loss = salvage(
                engine, entity.quarantine, build_quarantine_layout(graph, entity)
            )
            if is_bronze:
                self._mend_inboxes()
            yield
        self.finish()

    def finish(self) -> None:
        """Let readers in again, now that table and quarantine have all the rows that can be had."""
        if self.table_loss:
            self._finish_table(self._entity.place, self.table_loss)
        if self.quarantine_loss:
            self._finish_table(self._entity.quarantine, self.quarantine_loss)
        self.table_loss = None
        self.quarantine_loss = None

    def _mend_record_table(self, place: Place, lock_name: str) -> None:
        """Salvage the control table or the check history. Nothing can give its lost rows back."""
        with locked(self._engine.settings, lock_name):
            loss = salvage(self._engine, place)
            if loss:
                self._finish_table(place, loss, if_rows_lost=_RECORDS_LOST)

    def _mend_inboxes(self) -> None:
        """Salvage each damaged inbox: a table in which a stream's records wait to be loaded.

        Opening the inboxes fails at the first damaged one, so that is tried until it succeeds.
        """
        while True:
            try:
                open_inbox_tables(
                    self._engine, self._entity, stored_ledger(self._engine, self._entity)
                )
                return
            except DamagedTable as error:
                loss = salvage(self._engine, error.place)
                if not loss:
                    raise
                self._finish_table(error.place, loss, if_rows_lost=_INBOX_ROWS_LOST)

    def _finish_table(self, place: Place, loss: Loss, if_rows_lost: str = "") -> None:
        """Let readers into one salvaged table again, and warn that it was damaged.

        Args:
            if_rows_lost: Sentences that end the warning if the damage has cost rows.
        """
        finish_repair(self._engine, place)
        faults = describe_faults(self._engine, place, loss.faults) or "its log could not be read"
        warning = f"The table at {place} was damaged, and is mended: {faults}."
        if loss.affects_rows:
            warning += if_rows_lost
        self._outcome.warn(warning)


def check_and_sync(engine: Engine, entity: Entity, table: Snapshot | None) -> None:
    """Check that a table and its quarantine have all their data files, and flush both to disk.

    A killed run may have made a commit that was never flushed. This run must not build on such
    a commit, which a power cut could undo. Tables that only Spark can open are left out.

    Args:
        table: The entity's table, if it exists.

    Raises:
        DamagedTable: A data file is missing.
    """
    quarantine = None
    if reaches_natively(engine, entity.quarantine):
        quarantine = open_table(engine, entity.quarantine)
    for stored in (table, quarantine):
        if stored and stored.native:
            check_data_files(engine, stored.place, stored.native)
            sync_table(engine, stored.place)
