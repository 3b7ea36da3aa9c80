"""Lists every operation that changes a Delta table.

A store is the library that commits the change: delta-spark or `deltalake`. Callers get one from
`store.py`, which has a function for each operation, and knows which store can perform it.

A *log-like* table, such as the control table, grows by one row at a time. A commit's *note* is
Delta's `userMetadata`. A *lease* is a lock in object storage, which expires.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.tables.files.file_groups import Group
from dkops_assets.tables.log.folder import Action, LogFolder
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.write import Transaction, Write

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame


class Store:
    """The operations on a table. Each of the two stores overrides those that it can perform.

    Attributes:
        name: The library's name, which a run reports.
        purges_log: Whether `purge_history` also deletes the old entries of the table's log.
    """

    name: str
    purges_log: bool

    # Both stores have these operations.

    def create(self, engine: Engine, layout: Layout, step: Step) -> None:
        """Create an empty table with this layout. `step` holds the same request as SQL."""
        raise NotImplementedError

    def write(self, table: Snapshot, write: Write, transaction: Transaction | None) -> int | None:
        """Append, replace, merge or delete rows in one commit, or in none if nothing changes.

        Args:
            table: The version of the table from which the write was planned.
            write: The rows, and what to do with them.
            transaction: Marks the commit, so that a later run can tell whether it landed.

        Returns:
            The number of rows that a merge changed, or None for any other write.
        """
        raise NotImplementedError

    def append_columns(self, table: Snapshot, step: Step) -> None:
        """Add the columns of `step.appended` after the table's last column, as nullable."""
        raise NotImplementedError

    def set_property(self, table: Snapshot, key: str, value: str) -> None:
        """Set one table property, in a commit that does nothing else."""
        raise NotImplementedError

    def join_files(self, table: Snapshot, groups: Sequence[Group]) -> int:
        """Compact small files without changing a row, and return how many files were replaced.

        A group is some small files of one partition. `deltalake` rewrites exactly these groups.
        delta-spark cannot be given files, so it compacts all that are no larger than these.
        """
        raise NotImplementedError

    def purge_history(self, table: Snapshot) -> None:
        """Delete every data file that the table's newest version does not use, however recent."""
        raise NotImplementedError

    def append_records(self, engine: Engine, place: Place, rows: pa.Table) -> int | None:
        """Append rows to a log-like table, creating the table or its columns if needed.

        Returns:
            The table's new version, or None from a store that has no `compact_records`.
        """
        raise NotImplementedError

    def update_records(self, table: Snapshot, values: dict[str, str], condition: str) -> None:
        """Set columns of a log-like table to their SQL `values`, in the rows that match."""
        raise NotImplementedError

    def maintain_records(self, table: Snapshot) -> None:
        """Join a log-like table's small files, and delete those that are past their retention."""
        raise NotImplementedError

    # Only delta-spark has these operations.

    def run_step(self, engine: Engine, step: Step) -> None:
        """Run the SQL of a step that changes a table's columns, properties or access rights."""
        raise NotImplementedError

    def reshape(
        self, table: Snapshot, rows: DataFrame, partitions: tuple[str, ...], note: str
    ) -> None:
        """Replace a table's columns, partitioning and rows in one commit that carries `note`."""
        raise NotImplementedError

    def optimize(self, table: Snapshot) -> int:
        """Compact and cluster a whole table. Return the number of files that were replaced."""
        raise NotImplementedError

    def vacuum(self, table: Snapshot) -> None:
        """Delete the files that the table stopped using longer ago than its retention."""
        raise NotImplementedError

    def rewrite_hidden_values(self, table: Snapshot) -> None:
        """Rewrite the files that still hold deleted rows or the values of dropped columns."""
        raise NotImplementedError

    def register_name(self, engine: Engine, place: Place) -> None:
        """Make the place's catalog name point at the existing table at the place's location."""
        raise NotImplementedError

    def drop_name(self, engine: Engine, place: Place) -> None:
        """Remove the place's name from the catalog, if the catalog has it."""
        raise NotImplementedError

    def rename(self, engine: Engine, old: Place, new: Place) -> None:
        """Give a table that the catalog manages another name."""
        raise NotImplementedError

    def create_inbox(self, place: Place, no_rows: DataFrame, partition: str) -> None:
        """Create a table for a stream's rows, with the columns of the empty frame `no_rows`."""
        raise NotImplementedError

    def append_stream(
        self, engine: Engine, place: Place, stream: DataFrame, partition: str, checkpoint: str
    ) -> None:
        """Append all that a stream has now, exactly once, and wait until that is done.

        Args:
            partition: The column by which the table is partitioned.
            checkpoint: The folder in which Spark notes how far it has read the stream.
        """
        raise NotImplementedError

    def delete(self, engine: Engine, place: Place, condition: str) -> None:
        """Delete the rows that match a SQL condition, with a plain DELETE statement."""
        raise NotImplementedError

    def shut_out_writers(self, engine: Engine, place: Place, holder: str) -> None:
        """Make every transaction that has begun on a table fail, in the name of a lease holder."""
        raise NotImplementedError

    # Only `deltalake` has these operations.

    def write_checkpoint(self, table: Snapshot) -> None:
        """Add a checkpoint of the snapshot's version to the table's log."""
        raise NotImplementedError

    def compact_records(self, engine: Engine, place: Place) -> None:
        """Join the small files of a log-like table."""
        raise NotImplementedError

    def restart_log(self, log: LogFolder, actions: list[Action], loss: bytes) -> None:
        """Replace a damaged log with a checkpoint of `actions`, and a note of what was lost."""
        raise NotImplementedError
