"""The store that commits through the `deltalake` library, in milliseconds and without a JVM.

`store.py` chooses it where the result equals delta-spark's. For a write or a compaction, Spark or
Arrow first *stages* the data files in a temporary folder. The library opens none of them: it only
commits the *actions* that add files to the table and remove others. `table.native` is the
library's own object for a table.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deltalake import CommitProperties, DeltaTable, Field, Schema
from deltalake import Transaction as DeltaTransaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from dkops_assets.contracts.types.spark_types import to_schema_json
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Place
from dkops_assets.tables.files.data_files import DataFile
from dkops_assets.tables.files.file_groups import Group
from dkops_assets.tables.log.commit_guard import committing
from dkops_assets.tables.log.durability import sync_files
from dkops_assets.tables.log.folder import LAST_CHECKPOINT_CHECKSUM, Action, LogFolder
from dkops_assets.tables.schema.definitions import creation_properties
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import Snapshot, StoredColumn, native_address
from dkops_assets.tables.stores import log_rewrites, records
from dkops_assets.tables.stores.file_changes import FileChange, stage_write
from dkops_assets.tables.stores.interface import Store
from dkops_assets.tables.stores.staged_files import stage_copies, staging_folder
from dkops_assets.tables.write import COMPACTION_NOTE, Append, Transaction, Write

if TYPE_CHECKING:
    import pyarrow as pa


class DeltalakeStore(Store):
    """Performs operations on a table with `deltalake`. `Store` describes their arguments."""

    name = "deltalake"
    purges_log = True

    def create(self, engine: Engine, layout: Layout, step: Step) -> None:
        """Create an empty table from the layout. The step's SQL is not needed."""
        fields = [_describe_field(column) for column in layout.shaped]
        properties = creation_properties(layout)
        if any(column.type.contains("TIMESTAMP_NTZ") for column in layout.shaped):
            # Without this, the library leaves out the table feature for required columns, and
            # Spark then refuses to write the table.
            properties["delta.minWriterVersion"] = "7"
        DeltaTable.create(
            native_address(str(layout.place.location)),
            Schema.from_json(json.dumps({"type": "struct", "fields": fields})),
            partition_by=list(layout.partitions),
            description=layout.table.comment or None,
            configuration=properties,
            raise_if_key_not_exists=False,
        )

    def write(self, table: Snapshot, write: Write, transaction: Transaction | None) -> int | None:
        """Commit a write. Return the number of changed rows for a merge, and otherwise None.

        A `lasting` transaction is one whose number Delta itself records. If the table has that
        number already, nothing is written and the result is None. Otherwise it is committed even if
        no file changes, so that the number is recorded.
        """
        is_lasting = False
        if transaction and transaction.lasting:
            is_lasting = True
            last_number = table.lasting_transaction(transaction.app) or 0
            if last_number >= transaction.number:
                return None  # delta-spark skips a repeated transaction, and the library would not.
        with staging_folder(table) as folder:
            change = stage_write(table, write, folder)
            if change.added or change.removed or is_lasting:
                _commit_change(table, change, transaction, is_append=write.mode == Append())
        return change.merged_row_count

    def append_columns(self, table: Snapshot, step: Step) -> None:
        """Add the step's columns after the table's last column, as nullable, in one commit."""
        fields = []
        for column in step.appended:
            description = _describe_field(replace(column, nullable=True))
            fields.append(Field.from_json(json.dumps(description)))
        with _open_for_commit(table) as native:
            native.alter.add_columns(fields)

    def set_property(self, table: Snapshot, key: str, value: str) -> None:
        """Set one table property, in a commit that does nothing else."""
        assert table.native
        with committing(table.engine, table.place):
            log_rewrites.remove_pointer_checksum(table)
            table.native.alter.set_table_properties({key: value}, raise_if_not_exists=False)

    def join_files(self, table: Snapshot, groups: Sequence[Group]) -> int:
        """Replace each group of files with one copy of its rows, and return how many files went.

        There is one commit, whose actions say that no data changes.
        """
        added = _copy_groups(table, groups)
        removed = _build_remove_actions(list(chain.from_iterable(groups)), changes_data=False)
        metrics = {"numAddedFiles": str(len(added)), "numRemovedFiles": str(len(removed))}
        commit_info = {
            "isBlindAppend": False,
            "userMetadata": COMPACTION_NOTE,
            "operationMetrics": metrics,
        }
        properties = CommitProperties(commit_info, max_commit_retries=0)
        _commit_actions(table, added, removed, "append", properties)
        return len(removed)

    def purge_history(self, table: Snapshot) -> None:
        """Delete the table's unused data files, and all but the last two entries of its log."""
        log_rewrites.purge_history(table)

    def append_records(self, engine: Engine, place: Place, rows: pa.Table) -> int | None:
        """Append rows to a log-like table, and return the table's new version."""
        return records.append_rows(engine, place, rows)

    def update_records(self, table: Snapshot, values: dict[str, str], condition: str) -> None:
        """Set columns to their SQL `values`, in the rows that match the condition."""
        assert table.native
        table.native.update(values, predicate=condition)

    def maintain_records(self, table: Snapshot) -> None:
        """Join a log-like table's small files, and delete those that are past their retention."""
        records.compact_files(table.engine, table.place)
        records.vacuum_files(table.engine, table.place)

    def write_checkpoint(self, table: Snapshot) -> None:
        """Add a checkpoint of the snapshot's version to the table's log."""
        with _open_for_commit(table) as native:
            native.create_checkpoint()

    def compact_records(self, engine: Engine, place: Place) -> None:
        """Join the small files of a log-like table."""
        records.compact_files(engine, place)

    def restart_log(self, log: LogFolder, actions: list[Action], loss: bytes) -> None:
        """Replace a damaged log with a checkpoint of `actions`, and a note of what was lost."""
        log_rewrites.restart_log(log, actions, loss)


def _describe_field(column: StoredColumn) -> dict[str, object]:
    """Return a column as one field of a Delta schema's JSON."""
    metadata = {}
    if column.comment:
        metadata["comment"] = column.comment
    return {
        "name": column.name,
        "type": to_schema_json(column.type),
        "nullable": column.nullable,
        "metadata": metadata,
    }


def _copy_groups(table: Snapshot, groups: Sequence[Group]) -> list[AddAction]:
    """Copy each group's rows to a new file in the table's folder. Return the actions to commit."""
    from dkops_assets.tables.files.arrow_reader import read_batches

    with staging_folder(table) as folder:
        copies = []
        for group in groups:
            batches = chain.from_iterable(read_batches(table, file) for file in group)
            for copy in stage_copies(table, batches, group[0].partition, folder):
                copies.append((copy, group[-1].modified))
        # A copy keeps the time of its newest rows, because a new stream reads a table's files in
        # the order of their times.
        return [
            replace(copy.move_into(table), data_change=False, modification_time=newest_time)
            for copy, newest_time in copies
        ]


def _commit_change(
    table: Snapshot, change: FileChange, transaction: Transaction | None, is_append: bool
) -> None:
    """Move a write's staged files into the table, and commit them with the removal of the old ones.

    If another writer has committed since the snapshot, an append is retried. Any other write
    fails, because it depends on the rows that it read.
    """
    row_count = sum(file.rows for file in change.added)
    commit_info: dict[str, Any] = {
        "isBlindAppend": is_append,
        "operationMetrics": {"numOutputRows": str(row_count)},
    }
    app_transactions = None
    if transaction:
        commit_info["userMetadata"] = transaction.note
        if transaction.lasting:
            app_transactions = [DeltaTransaction(transaction.app, transaction.number)]
    # None leaves the number of retries to the library.
    most_retries = None if is_append else 0
    properties = CommitProperties(commit_info, most_retries, app_transactions)
    added = [file.move_into(table) for file in change.added]
    if change.replaces_all:
        # The library lists the old files itself, with their deletion vectors.
        _commit_actions(table, added, [], "overwrite", properties)
    else:
        removed = _build_remove_actions(change.removed, changes_data=True)
        _commit_actions(table, added, removed, "append", properties)


def _build_remove_actions(files: Sequence[DataFile], changes_data: bool) -> list[RemoveAction]:
    """Return the log actions that take these files out of a table.

    `changes_data` is False for a compaction, so that streams ignore the commit.
    """
    now = int(time.time() * 1000)
    return [RemoveAction(file.path, changes_data, now, file.size, file.partition) for file in files]


def _commit_actions(
    table: Snapshot,
    added: list[AddAction],
    removed: list[RemoveAction],
    mode: str,
    properties: CommitProperties,
) -> None:
    """Write one log entry with these actions, once the added files are safely on the disk.

    `mode` is "overwrite" to remove all the table's earlier files too. With "append", only those in
    `removed` go.
    """
    sync_files(Path(str(table.place.location), action.path) for action in added)
    actions: list[AddAction | RemoveAction] = [*added, *removed]
    with _open_for_commit(table) as native:
        native.create_write_transaction(
            actions, mode, native.schema(), list(table.partitions), commit_properties=properties
        )


@contextmanager
def _open_for_commit(table: Snapshot) -> Iterator[DeltaTable]:
    """Yield the library's table at the snapshot's version, to a block that adds to its log once.

    Raises:
        StateError: The block's commit conflicts with another writer's.
    """
    location = str(table.place.location)
    # The library may replace `_last_checkpoint`, and Spark would then find its own checksum of
    # that file wrong.
    Path(location, "_delta_log", LAST_CHECKPOINT_CHECKSUM).unlink(missing_ok=True)
    native = DeltaTable(native_address(location), version=table.version)
    try:
        with committing(table.engine, table.place):
            yield native
    except CommitFailedError as error:
        raise StateError(
            f"Another writer committed to the table at {table.place} during this write. "
            f"Run it again. ({error})"
        ) from error
