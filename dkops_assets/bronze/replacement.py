"""One batch's change to Bronze: its number, the rows that it takes out, and the ledger afterwards."""

from dataclasses import replace

from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.sql import any_of
from dkops_assets.graph.technical_columns import BATCH, LOAD
from dkops_assets.state.ledger.model import Ledger, SnapshotLoad
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.tables.write import Append, Mode, Replace, Write


def ledger_of(view: TableView[Ledger]) -> Ledger:
    """A copy that can be changed freely."""
    return view.cursor or Ledger()


class Replacement:
    def __init__(self, view: TableView[Ledger], ledger: Ledger | None = None) -> None:
        self._view = view
        self.ledger = ledger or ledger_of(view)
        self.ledger.batch += 1
        self._withdrawn: str | None = None
        # An attempt that died may have left rows of this batch in quarantine, or be committing still on a server.
        self._is_retry = view.unfinished is not None

    @property
    def mode(self) -> Mode:
        if not self._withdrawn and not self._is_retry:
            return Append()
        return Replace(any_of([f"{BATCH} = {self.ledger.batch}", self._withdrawn]))

    def withdraw(self, condition: str, oldest_load: int, replaced: bool) -> None:
        assert self._view.table
        self._withdrawn = any_of([self._withdrawn, condition])
        self.ledger.withdraw(self._view.table.version, condition, oldest_load, replaced)

    def erasure(self, condition: str) -> PlannedWrite:
        """The ledger keeps no condition that would tell whose rows went."""
        assert self._view.table
        self.ledger.withdraw(self._view.table.version, "false", 0, replaced=False, erased=True)
        self.ledger.written, own = self.ledger.batch, f"{BATCH} = {self.ledger.batch}"
        nothing = empty_frame(self._view.engine.spark, self._view.table.types)
        stale = own if self._is_retry else None
        return PlannedWrite(
            Write(
                nothing, Replace(any_of([stale, condition])), 0, stale_rejects=stale, erases=True
            ),
            self.ledger,
        )

    def start_snapshot(self, whole: bool) -> None:
        """Takes out all that was loaded today. What earlier days loaded stays, in their partitions."""
        ledger, today = self.ledger, self._view.options.date.isoformat()
        loads = {snapshot.load for snapshot in ledger.snapshots if snapshot.date == today}
        for name, entry in list(ledger.loaded()):
            if entry.date == today:
                loads.add(entry.load)
                ledger.unload(name, entry, "replaced")
        for name in list(ledger.files):
            ledger.supersede(name)
        ledger.snapshots = [snapshot for snapshot in ledger.snapshots if snapshot.date != today]
        ledger.snapshots.append(SnapshotLoad(ledger.batch, today, whole))
        ledger.date = today
        if loads:
            self.withdraw(
                f"{LOAD} IN ({', '.join(map(str, sorted(loads)))})", min(loads), replaced=True
            )

    def planned(self, write: Write) -> PlannedWrite:
        """Completes a write with what it replaces and what it consumes."""
        batch, rows, table = self.ledger.batch, write.rows, self._view.table
        if self.mode == Append() and not (write.count or write.offered):
            rows = None
        elif rows is None and table:
            rows = ArrowRows.empty(table.types, self._view.staging)
        if rows is not None:
            self.ledger.written = batch
        elif write.rejected is None:
            return PlannedWrite(None, self.ledger)
        whole = replace(
            write,
            rows=rows,
            mode=self.mode,
            stale_rejects=f"{BATCH} = {batch}" if self._is_retry else None,
            withdrawn_rejects=self._withdrawn and f"{self._withdrawn} AND {BATCH} < {batch}",
        )
        return PlannedWrite(whole, self.ledger)
