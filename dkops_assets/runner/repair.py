"""The repair that `--full-refresh` makes of a damaged table, of its quarantine, and of the control table.

`tables/upkeep/salvage.py` makes them readable before the run opens them. The full refresh then writes Silver and Gold again
in any case, and `bronze/repairs/restoration.py` loads again what a Bronze table lost.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from dkops_assets.bronze.streams.planner import inboxes
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Place
from dkops_assets.state.control import CONTROL_LOCK, control_place
from dkops_assets.state.store import load_state, stored_ledger
from dkops_assets.tables.lock import locked
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.schema.layout import layout_of, quarantine_layout
from dkops_assets.tables.snapshot import Snapshot, open_table, reaches_natively
from dkops_assets.tables.upkeep.damage import (
    DamagedTable,
    check_data_files,
    describe_faults,
    opening_unfinished,
)
from dkops_assets.tables.upkeep.salvage import Loss, finish_repair, salvage
from dkops_assets.validation.outcome import Outcome


class Repair:
    """Of one entity's tables, in a run that holds its lock."""

    def __init__(self, engine: Engine, entity: Entity, outcome: Outcome) -> None:
        self.table_loss: Loss | None = None
        self.quarantine_loss: Loss | None = None
        self._engine, self._entity, self._outcome = engine, entity, outcome

    @contextmanager
    def attempted(self) -> Iterator[None]:
        """Salvage whatever is damaged, for a block that writes the rows again. If it fails, readers stay shut out."""
        engine, entity, graph = self._engine, self._entity, self._engine.project.graph
        is_bronze = bool(entity.kind.ingest)
        state = load_state(engine, entity.key)
        self._mend_control_table()
        with opening_unfinished([entity.place, entity.quarantine]):
            table_id = state.table_id if state else None
            self.table_loss = salvage(
                engine, entity.place, layout_of(graph, entity), table_id, is_bronze
            )
            self.quarantine_loss = salvage(
                engine, entity.quarantine, quarantine_layout(graph, entity)
            )
            if is_bronze:
                self._mend_inboxes()
            yield
        self.finish()

    def finish(self) -> None:
        """Let readers in again, as the tables have all the rows that can be had."""
        for place, loss in (
            (self._entity.place, self.table_loss),
            (self._entity.quarantine, self.quarantine_loss),
        ):
            if loss:
                self._finish(place, loss)
        self.table_loss = self.quarantine_loss = None

    def _mend_control_table(self) -> None:
        place = control_place(self._engine)
        with locked(self._engine.settings, CONTROL_LOCK):
            loss = salvage(self._engine, place)
            if loss:
                self._finish(
                    place, loss, " The record of some earlier runs may be gone." * loss.affects_rows
                )

    def _mend_inboxes(self) -> None:
        """A stream's private table, in which records wait until they are loaded."""
        while True:
            try:
                inboxes(self._engine, self._entity, stored_ledger(self._engine, self._entity))
                return
            except DamagedTable as error:
                loss = salvage(self._engine, error.place)
                if not loss:
                    raise
                advice = " Records that waited there may be lost. Delete the table to read its whole source again."
                self._finish(error.place, loss, advice * loss.affects_rows)

    def _finish(self, place: Place, loss: Loss, consequence: str = "") -> None:
        finish_repair(self._engine, place)
        faults = describe_faults(self._engine, place, loss.faults) or "its log could not be read"
        self._outcome.warn(
            f"The table at {place} was damaged, and is mended: {faults}.{consequence}"
        )


def check_and_sync(engine: Engine, entity: Entity, table: Snapshot | None) -> None:
    """Raise DamagedTable if the table or its quarantine lacks a data file. Sync what a killed run had committed."""
    quarantine = (
        open_table(engine, entity.quarantine)
        if reaches_natively(engine, entity.quarantine)
        else None
    )
    for stored in (table, quarantine):
        if stored and stored.native:
            check_data_files(engine, stored.place, stored.native)
            sync_table(engine, stored.place)
