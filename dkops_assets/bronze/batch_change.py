"""One batch's change to a Bronze table: its number, the rows that it takes out, and the new ledger.

Every plan that adds or removes Bronze rows builds its write with a `BatchChange`. To *withdraw*
rows is to delete them in the batch's commit and to note that in the ledger, where Silver finds it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.sql import any_of
from dkops_assets.graph.technical_columns import BATCH, LOAD
from dkops_assets.state.ledger.model import Ledger, SnapshotLoad
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.tables.write import Append, Mode, Replace, Write

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def copy_ledger(view: TableView[Ledger]) -> Ledger:
    """Return a copy of the table's ledger, its list of deliveries, to be changed freely.

    `view.cursor` makes a new copy each time that it is read. A new table gets an empty ledger.
    """
    return view.cursor or Ledger()


class BatchChange:
    """Collects what the table's next batch replaces, and then plans its write.

    Example:
        change = BatchChange(view)
        change.withdraw("_file_id IN (7)", oldest_load=3, replaced=True)
        view = yield change.plan_write(write)

    Attributes:
        ledger: The ledger as it will be after the write. Callers add their deliveries to it.
    """

    def __init__(self, view: TableView[Ledger], ledger: Ledger | None = None) -> None:
        """Take the next batch number, in `ledger` if one is given, else in a copy of the view's."""
        self._view = view
        self.ledger = ledger or copy_ledger(view)
        self.ledger.batch += 1
        self._withdrawn_rows: str | None = None  # a SQL condition
        # An attempt that died had the same batch number. It may have left rows in quarantine, or
        # still be committing on a server, so a retry replaces all rows of that number.
        self._is_retry = view.unfinished is not None

    @property
    def mode(self) -> Mode:
        """Return how the batch is written: appended, or in place of the rows that have to go."""
        if not self._withdrawn_rows and not self._is_retry:
            return Append()
        return Replace(any_of([self._rows_of_batch, self._withdrawn_rows]))

    def withdraw(self, condition: str, oldest_load: int, replaced: bool) -> None:
        """Have the batch delete some earlier rows, and note that in the ledger for Silver.

        Args:
            condition: SQL that is true for the rows.
            oldest_load: The lowest `_load` among the rows.
            replaced: True if other content takes the rows' place, False for a retraction.
        """
        assert self._view.table
        self._withdrawn_rows = any_of([self._withdrawn_rows, condition])
        self.ledger.withdraw(self._view.table.version, condition, oldest_load, replaced)

    def start_snapshot(self, whole: bool) -> None:
        """Make this batch the snapshot of the run's date, in place of all loaded on that date.

        The snapshots of earlier days stay in the table, but no longer count as current.

        Args:
            whole: False if a file is missing, so that Silver deletes no keys by this snapshot.
        """
        ledger = self.ledger
        today = self._view.options.date.isoformat()
        loads_of_today = {snapshot.load for snapshot in ledger.snapshots if snapshot.date == today}
        for name, entry in list(ledger.loaded()):
            if entry.date == today:
                loads_of_today.add(entry.load)
                ledger.unload(name, entry, "replaced")
        for name in list(ledger.files):
            ledger.supersede(name)

        ledger.snapshots = [snapshot for snapshot in ledger.snapshots if snapshot.date != today]
        ledger.snapshots.append(SnapshotLoad(ledger.batch, today, whole))
        ledger.date = today
        if loads_of_today:
            numbers = ", ".join(str(load) for load in sorted(loads_of_today))
            self.withdraw(f"{LOAD} IN ({numbers})", min(loads_of_today), replaced=True)

    def plan_write(self, write: Write) -> PlannedWrite:
        """Return the batch's planned write: the new rows, the rows that go, and the new ledger.

        If there is nothing to add, delete or quarantine, only the ledger is saved.

        Args:
            write: The new rows and rejected records. `Write()` stands for none.
        """
        batch = self.ledger.batch
        rows = self._rows_to_commit(write)
        if rows is None and write.rejected is None:
            return PlannedWrite(None, self.ledger)
        if rows is not None:
            self.ledger.written = batch

        withdrawn_rejects = None
        if self._withdrawn_rows:
            withdrawn_rejects = f"{self._withdrawn_rows} AND {BATCH} < {batch}"
        complete_write = replace(
            write,
            rows=rows,
            mode=self.mode,
            stale_rejects=self._rows_of_dead_attempt,
            withdrawn_rejects=withdrawn_rejects,
        )
        return PlannedWrite(complete_write, self.ledger)

    def plan_erasure(self, condition: str) -> PlannedWrite:
        """Return the write that deletes the rows of erased subjects, and adds none.

        Args:
            condition: SQL that is true for the rows. The ledger stores "false" in its place,
                because the condition would tell whose rows went.
        """
        table = self._view.table
        assert table
        self.ledger.withdraw(table.version, "false", 0, replaced=False, erased=True)
        self.ledger.written = self.ledger.batch
        no_rows = empty_frame(self._view.engine.spark, table.types)
        mode = Replace(any_of([self._rows_of_dead_attempt, condition]))
        write = Write(no_rows, mode, 0, stale_rejects=self._rows_of_dead_attempt, erases=True)
        return PlannedWrite(write, self.ledger)

    @property
    def _rows_of_batch(self) -> str:
        """Return SQL that is true for the rows that carry this batch's number."""
        return f"{BATCH} = {self.ledger.batch}"

    @property
    def _rows_of_dead_attempt(self) -> str | None:
        """Return SQL for the rows that an earlier attempt at this batch left, if there was one."""
        return self._rows_of_batch if self._is_retry else None

    def _rows_to_commit(self, write: Write) -> DataFrame | ArrowRows | None:
        """Return the rows for the table's commit, or None if the table needs no commit.

        A batch that only deletes still needs a commit, and gets an empty set of rows for it.
        """
        # `offered` is set where the rows are only counted as they are written.
        has_new_rows = bool(write.count or write.offered)
        if self.mode == Append() and not has_new_rows:
            return None
        if write.rows is None and self._view.table:
            return ArrowRows.empty(self._view.table.types, self._view.staging)
        return write.rows
