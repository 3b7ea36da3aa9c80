"""Commits through `deltalake`, in milliseconds. Spark or Arrow writes the data files, and the library opens none."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from deltalake import CommitProperties, DeltaTable, Field, Schema
from deltalake import Transaction as DeltaTransaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from dkops_assets.contracts.types.spark_types import quote_name, to_schema_json
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import enclosed, literal
from dkops_assets.errors import EngineError, StateError
from dkops_assets.tables.files.arrow_rows import ArrowRows, frame_of
from dkops_assets.tables.files.data_files import NULL_FOLDER, DataFile
from dkops_assets.tables.log.commit_guard import committing
from dkops_assets.tables.log.durability import sync_files
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import Step, creation_properties, is_required
from dkops_assets.tables.snapshot import Snapshot, StoredColumn, native_address
from dkops_assets.tables.stores.merging import (
    COPIED,
    FATE,
    FILE,
    INSERTED,
    LEFT,
    UNTOUCHED,
    UPDATED,
    merged_rows,
)
from dkops_assets.tables.stores.staged_files import (
    StagedFile,
    stage,
    stage_batches,
    stage_copies,
    staging_in,
)
from dkops_assets.tables.write import COMPACTION_NOTE, Append, Merge, Transaction, Write

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

_STORED_FATES = (COPIED, UPDATED, INSERTED)  # a merge only counts the rows of the others


@dataclass(frozen=True)
class _Change:
    added: Sequence[StagedFile]
    removed: Sequence[DataFile] = ()
    replaces_all: bool = False
    merged: int | None = None  # the rows that a merge changed


class DeltalakeStore:
    name = "deltalake"

    def create(self, engine: Engine, layout: Layout, step: Step) -> None:
        fields = [_field_json(column) for column in layout.shaped]
        properties = creation_properties(layout)
        if any(column.type.contains("TIMESTAMP_NTZ") for column in layout.shaped):
            # Left alone, the library would drop the feature for required columns, and Spark refuse to write the table.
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
        lasting = transaction if transaction and transaction.lasting else None
        if lasting and (table.lasting_transaction(lasting.app) or 0) >= lasting.number:
            return None  # delta-spark skips a repeated transaction, and the library would not
        with staging_in(table) as folder:
            change = _staged(table, write, folder)
            if change.added or change.removed or lasting:
                _commit(table, change, transaction, is_blind=write.mode == Append())
        return change.merged


def append_columns(table: Snapshot, columns: Sequence[StoredColumn]) -> None:
    """Add nullable columns after a table's last, in one commit."""
    fields = [
        Field.from_json(json.dumps(_field_json(replace(column, nullable=True))))
        for column in columns
    ]
    with _committing_after(table) as native:
        native.alter.add_columns(fields)


def join_files(table: Snapshot, groups: Sequence[Sequence[DataFile]]) -> None:
    """Replace each group of one partition's files by a file with the same rows, in one commit that changes no data."""
    from dkops_assets.tables.files.arrow_reader import read_batches

    with staging_in(table) as folder:
        copies = []
        for group in groups:
            batches = (batch for file in group for batch in read_batches(table, file))
            copies += [
                (copy, group[-1])
                for copy in stage_copies(table, batches, group[0].partition, folder)
            ]
        # A copy keeps the time of its newest rows, since a new stream reads a table's files in the order of time.
        added = [
            replace(copy.move_into(table), data_change=False, modification_time=newest.modified)
            for copy, newest in copies
        ]
    removed = _remove_actions([file for group in groups for file in group], changes_data=False)
    metrics = {"numAddedFiles": str(len(added)), "numRemovedFiles": str(len(removed))}
    info = {"isBlindAppend": False, "userMetadata": COMPACTION_NOTE, "operationMetrics": metrics}
    _commit_actions(table, added, removed, "append", CommitProperties(info, max_commit_retries=0))


def write_checkpoint(table: Snapshot) -> None:
    """Add a checkpoint of this version to the table's log."""
    with _committing_after(table) as native:
        native.create_checkpoint()


def _field_json(column: StoredColumn) -> dict[str, object]:
    metadata = {"comment": column.comment} if column.comment else {}
    return {
        "name": column.name,
        "type": to_schema_json(column.type),
        "nullable": column.nullable,
        "metadata": metadata,
    }


def _staged(table: Snapshot, write: Write, folder: Path) -> _Change:
    rows, mode = write.rows, write.mode
    if isinstance(mode, Merge):
        assert rows is not None
        return _merging(table, frame_of(rows), mode, folder)
    if isinstance(mode, Append):
        return _Change(_stage_new_rows(table, write, folder))
    if not mode.where:
        return _Change(_stage_new_rows(table, write, folder), table.files, replaces_all=True)
    return _replacing_with_arrow(table, mode.where, write, folder) or _replacing(
        table, mode.where, rows, folder
    )


def _stage_new_rows(table: Snapshot, write: Write, folder: Path) -> list[StagedFile]:
    """Write the rows that a write offers. Raises EngineError unless they are as many as it counted."""
    if write.rows is None:
        return []
    if isinstance(write.rows, ArrowRows):
        files = stage_batches(table, _with_required_values(table, write.rows), folder)
    else:
        files = stage(_as_stored(table, write.rows), table.partitions, folder)
    staged = sum(file.rows for file in files)
    if write.count not in (None, staged):
        raise EngineError(
            f"{write.count:,} rows were due at {table.place} and {staged:,} came, so none was committed."
        )
    return files


def _with_required_values(table: Snapshot, rows: ArrowRows) -> Iterator[pa.RecordBatch]:
    """Yield the batches, and raise EngineError at a null in a required column, as the library sees no rows."""
    import pyarrow as pa
    import pyarrow.compute as pc

    required = [column for column in table.columns if is_required(table, column)]
    offered = {name.lower(): name for name in rows.types}
    for batch in rows.batches():
        for column in required:
            name = offered.get(column.name.lower())
            nulls = batch[name].null_count if name else batch.num_rows
            if (
                not nulls
                and name
                and column.name in table.partitions
                and column.type.kind == "STRING"
            ):
                nulls = pc.is_in(
                    batch[name], pa.array(["", NULL_FOLDER])
                ).true_count  # these are stored as null
            if nulls:
                raise EngineError(f"The column {column.name} requires a value.")
        yield batch


def _replacing_with_arrow(
    table: Snapshot, where: str, write: Write, folder: Path
) -> _Change | None:
    """Drop the files whose rows all match, and copy what stays of the others. None if that takes Spark."""
    from dkops_assets.tables.stores.removal import find_removal  # an idle run needs none of this

    removal = find_removal(table, where)
    if removal is None:
        return None
    added = _stage_new_rows(table, write, folder)
    for file in removal.mixed_files:
        added += stage_copies(table, removal.staying_rows(table, file), file.partition, folder)
    return _Change(added, [*removal.whole_files, *removal.mixed_files])


def _replacing(
    table: Snapshot, where: str, rows: DataFrame | ArrowRows | None, folder: Path
) -> _Change:
    """Only the files that hold a matching row are written again."""
    touched = table.files_with(where)
    new = None if rows is None else _as_stored(table, frame_of(rows))
    if touched:
        staying = table.frame_of(touched).where(f"NOT coalesce({enclosed(where)}, false)")
        new = staying if new is None else staying.union(new)
    return _Change([] if new is None else stage(new, table.partitions, folder), touched)


def _merging(table: Snapshot, rows: DataFrame, mode: Merge, folder: Path) -> _Change:
    """One job sorts the rows into folders by their fate. Only the files that lose a row are replaced.

    A table that is not read as its files counts as one file, and is free of deletion vectors once that is replaced.
    """
    stored = table.small_files or ()
    by_file = bool(stored) and table.is_list_of_files
    located = table.frame().selectExpr(
        "*", f"{'_metadata.file_name' if by_file else literal('all')} AS {FILE}"
    )
    result = _as_stored(table, merged_rows(located, table.types, rows, mode), FATE)
    result = _without_partitions_of_counted_rows(table, result)
    files, counts = stage(result, (FATE, *table.partitions), folder), Counter[str]()
    for file in files:
        counts[str(file.values[FATE])] += file.rows
    left = {
        fate.removeprefix(LEFT): count for fate, count in counts.items() if fate.startswith(LEFT)
    }
    if counts[UNTOUCHED] + counts[COPIED] + sum(left.values()) != table.row_count:
        raise StateError(
            f"Several rows match one row of the table at {table.place}, so nothing was merged."
        )
    added = [file for file in files if file.values[FATE] in _STORED_FATES]
    removed = [file for file in stored if (file.name if by_file else "all") in left]
    return _Change(
        added, removed, bool(removed) and not by_file, counts[INSERTED] + sum(left.values())
    )


def _without_partitions_of_counted_rows(table: Snapshot, rows: DataFrame) -> DataFrame:
    """Put the rows that a merge only counts in one partition, so that Spark writes no file for each of the table's."""
    if not table.partitions:
        return rows
    is_stored = f"{FATE} IN ({', '.join(map(literal, _STORED_FATES))})"
    values = []
    for name in table.types:
        column = quote_name(name)
        if name in table.partitions:
            values.append(f"CASE WHEN {is_stored} THEN {column} END AS {column}")
        else:
            values.append(column)
    return rows.selectExpr(*values, FATE)


def _as_stored(table: Snapshot, rows: DataFrame, *more: str) -> DataFrame:
    """The table's columns, in its order and types. Spark enforces the required ones, as the library sees no rows."""
    present, values = {name.lower() for name in rows.columns}, []
    for column in table.columns:
        name = quote_name(column.name)
        value = f"CAST({name if column.name.lower() in present else 'NULL'} AS {column.type.sql})"
        if is_required(table, column):
            value = f"coalesce({value}, raise_error({literal(f'The column {column.name} requires a value.')}))"
        values.append(f"{value} AS {name}")
    return rows.selectExpr(*values, *more)


def _commit(
    table: Snapshot, change: _Change, transaction: Transaction | None, is_blind: bool
) -> None:
    """Unless it only appends, it fails if any other commit has followed the version that it read."""
    written = sum(file.rows for file in change.added)
    info = {"isBlindAppend": is_blind, "operationMetrics": {"numOutputRows": str(written)}}
    properties = CommitProperties(
        info | ({"userMetadata": transaction.note} if transaction else {}),
        None if is_blind else 0,
        [DeltaTransaction(transaction.app, transaction.number)]
        if transaction and transaction.lasting
        else None,
    )
    added = [file.move_into(table) for file in change.added]
    if change.replaces_all:  # the library lists the old files itself, with their deletion vectors
        _commit_actions(table, added, [], "overwrite", properties)
    else:
        _commit_actions(
            table, added, _remove_actions(change.removed, changes_data=True), "append", properties
        )


def _remove_actions(files: Sequence[DataFile], changes_data: bool) -> list[RemoveAction]:
    now = int(time.time() * 1000)
    return [RemoveAction(file.path, changes_data, now, file.size, file.partition) for file in files]


def _commit_actions(
    table: Snapshot,
    added: list[AddAction],
    removed: list[RemoveAction],
    mode: str,
    properties: CommitProperties,
) -> None:
    sync_files(
        Path(str(table.place.location), action.path) for action in added
    )  # before any entry names them
    actions: list[AddAction | RemoveAction] = [*added, *removed]
    with _committing_after(table) as native:
        native.create_write_transaction(
            actions, mode, native.schema(), list(table.partitions), commit_properties=properties
        )


@contextmanager
def _committing_after(table: Snapshot) -> Iterator[DeltaTable]:
    """Give the library's table at the snapshot's version, for a block that adds to its log once."""
    # The library may replace `_last_checkpoint`, and Spark would find its own checksum of that file wrong.
    Path(str(table.place.location), "_delta_log/._last_checkpoint.crc").unlink(missing_ok=True)
    native = DeltaTable(native_address(str(table.place.location)), version=table.version)
    try:
        with committing(table.engine, table.place):
            yield native
    except CommitFailedError as error:
        raise StateError(
            f"Another writer committed to the table at {table.place} during this write. Run it again. ({error})"
        ) from error
