"""Guards the keys of a `delete_missing` snapshot that Bronze no longer has.

Bronze keeps one snapshot for each day. If an incomplete one replaces a good one on the same day,
the missing keys leave Bronze, so only Silver can still protect them. It *holds* their stored rows
as they are. Those rows cannot be derived again, so a rebuild is refused while there are any.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.silver.deletes.delete_missing import Survivors
from dkops_assets.silver.derivation import Derivation
from dkops_assets.silver.events.event_stream import EventSource
from dkops_assets.silver.target import Target
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_LOSS = "the keys that a snapshot's guard holds back"


@dataclass(frozen=True)
class HeldKeys:
    """The keys whose rows stay though the source no longer has them, and why. By default none."""

    keys: DataFrame | None = None
    reason: str = ""


@dataclass(frozen=True)
class HeldKeyFinder:
    """Finds the keys that one run of a promotion must hold.

    Attributes:
        is_rebuild: The contract was edited, so that the stored rows no longer follow it.
    """

    view: TableView[SilverCursor]
    contract: IngestionContract
    source: EventSource
    derivation: Derivation
    target: Target
    is_rebuild: bool

    def find(self, survivors: Survivors | None, overwrites: bool) -> HeldKeys:
        """Return the keys to hold. A full refresh holds none.

        Args:
            survivors: The keys that the source still has. None without `delete_missing`.
            overwrites: The run replaces the whole table, and so cannot leave a row as it is.

        Raises:
            StateError: If a rebuild would lose such keys.
        """
        cursor = self.view.cursor
        if not cursor or self.view.options.full_refresh:
            return HeldKeys()
        may_have_keys = cursor.held or (survivors and self._was_snapshot_replaced(cursor))
        if not may_have_keys:
            return HeldKeys()

        if not (survivors and self.target.has_current_keys()):
            if cursor.held and self.is_rebuild:
                raise self.view.loss_error(_LOSS)
            return HeldKeys()
        held = self._ask_guard(survivors)
        if held.reason and self.is_rebuild:
            raise self.view.loss_error(_LOSS, "Deliver a whole snapshot")
        if overwrites:
            return HeldKeys()
        return held

    def _was_snapshot_replaced(self, cursor: SilverCursor) -> bool:
        """Tell whether Bronze has replaced a snapshot since the last run."""
        ledger = self.source.upstream.ledger
        if not ledger:
            return False
        source_cursor = cursor.source_cursors(1)[0]
        last_batch = source_cursor.position.written if source_cursor else 0
        return any(
            withdrawal.replaced and withdrawal.batch > last_batch
            for withdrawal in ledger.withdrawals
        )

    def _ask_guard(self, survivors: Survivors) -> HeldKeys:
        """Return the stored keys that the source has lost, if the guard objects to deleting them.

        Keys that left by a retraction or an erasure do not count, since they were meant to go.
        """
        table = self.view.table or self.view.outdated
        assert table
        key_columns = self.derivation.scope_columns
        stored_keys = table.frame().selectExpr(*map(quote_name, key_columns))
        if self.contract.explode:
            stored_keys = stored_keys.distinct()

        changes = self.source.changes
        deliberate = [withdrawal for withdrawal in changes.withdrawals if not withdrawal.replaced]
        withdrawn_events = [
            self.source.reader.read_judged(rows) for rows in changes.read_withdrawn(deliberate)
        ]
        lost_keys = join_on(stored_keys, survivors.events, key_columns, "left_anti")
        if withdrawn_events:
            withdrawn_keys = self.derivation.select_scope(withdrawn_events)
            lost_keys = join_on(lost_keys, withdrawn_keys, key_columns, "left_anti")
        lost_keys = self.view.staging.keep(lost_keys)

        lost_count = lost_keys.count()
        total = stored_keys.count() if self.contract.explode else table.row_count
        if not lost_count:
            return HeldKeys()
        objection = survivors.object_to_losing(self.contract, lost_count, total)
        if not objection:
            return HeldKeys()
        return HeldKeys(lost_keys, objection)
