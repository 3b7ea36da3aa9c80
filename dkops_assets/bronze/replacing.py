"""One batch's change to Bronze: its number, the rows that it takes out, and the ledger afterwards."""

from dataclasses import replace

from dkops_assets.graph.technical import BATCH, LOAD
from dkops_assets.state.ledger import Ledger
from dkops_assets.state.turn import Turn
from dkops_assets.tables.frames import empty_frame
from dkops_assets.tables.sql import any_of
from dkops_assets.tables.write import Append, Mode, Replace, Write


class Replacement:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.ledger = Ledger.of(turn.state.cursor)
        self.ledger.batch += 1
        self._withdrawn: str | None = None
        # An attempt that died may have left rows of this batch in quarantine, or be committing still on a server.
        self._is_retry = turn.state.pending is not None

    @property
    def mode(self) -> Mode:
        if not self._withdrawn and not self._is_retry:
            return Append()
        return Replace(any_of([f"{BATCH} = {self.ledger.batch}", self._withdrawn]))

    def withdraw(self, condition: str, oldest_load: int) -> None:
        assert self.turn.table
        self._withdrawn = any_of([self._withdrawn, condition])
        self.ledger.withdraw(self.turn.table.version, condition, oldest_load)

    def start_snapshot(self, whole: bool) -> None:
        """Takes out all that was loaded today. What earlier days loaded stays, in their partitions."""
        ledger, today = self.ledger, self.turn.options.date.isoformat()
        for name in list(ledger.files):
            ledger.supersede(name)
        loads = {entry.load for entries in ledger.superseded.values() for entry in entries if entry.date == today}
        loads |= {snapshot["load"] for snapshot in ledger.snapshots if snapshot["date"] == today}
        earlier = {name: [e for e in entries if e.date != today] for name, entries in ledger.superseded.items()}
        ledger.superseded = {name: entries for name, entries in earlier.items() if entries}
        ledger.snapshots = [snapshot for snapshot in ledger.snapshots if snapshot["date"] != today]
        ledger.snapshots.append({"load": ledger.batch, "date": today, "whole": whole})
        ledger.date = today
        if loads:
            self.withdraw(f"{LOAD} IN ({', '.join(map(str, sorted(loads)))})", min(loads))

    def describe(self, write: Write) -> Write:
        """Completes a write with what it replaces and what it consumes."""
        batch, rows, table = self.ledger.batch, write.rows, self.turn.table
        if self.mode == Append() and not write.count:
            rows = None
        elif rows is None and table:
            rows = empty_frame(self.turn.engine.spark, table.types)
        return replace(
            write,
            rows=rows,
            mode=self.mode,
            stale_rejects=f"{BATCH} = {batch}" if self._is_retry else None,
            withdrawn_rejects=self._withdrawn and f"{self._withdrawn} AND {BATCH} < {batch}",
            cursor=self.ledger.cursor(),
        )
