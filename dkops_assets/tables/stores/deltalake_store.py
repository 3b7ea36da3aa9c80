"""Commits through `deltalake`, in milliseconds. Spark writes every data file, and the library never opens one."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from deltalake import CommitProperties, DeltaTable, Schema
from deltalake import Transaction as DeltaTransaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from dkops_assets.contracts.types import quote_name, to_schema_json
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import enclosed, literal
from dkops_assets.errors import EngineError, StateError
from dkops_assets.tables.arrow_rows import frame_of
from dkops_assets.tables.commits import committing
from dkops_assets.tables.data_files import DataFile
from dkops_assets.tables.durability import sync_files
from dkops_assets.tables.layout import Layout
from dkops_assets.tables.snapshot import Snapshot, native_address
from dkops_assets.tables.steps import Step, creation_properties, is_required
from dkops_assets.tables.stores.merging import COPIED, FATE, FILE, INSERTED, LEFT, UNTOUCHED, UPDATED, merged_rows
from dkops_assets.tables.stores.staged_files import StagedFile, stage, staging_in
from dkops_assets.tables.write import Append, Delete, Merge, Replace, Transaction, Write

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class _Change:
    added: Sequence[StagedFile]
    removed: Sequence[DataFile] = ()
    replaces_all: bool = False
    merged: int | None = None  # the rows that a merge changed


class DeltalakeStore:
    name = "deltalake"

    def create(self, engine: Engine, layout: Layout, step: Step) -> None:
        fields = [
            {"name": c.name, "type": to_schema_json(c.type), "nullable": c.nullable}
            | {"metadata": {"comment": c.comment} if c.comment else {}}
            for c in layout.shaped
        ]
        DeltaTable.create(
            native_address(str(layout.place.location)),
            Schema.from_json(json.dumps({"type": "struct", "fields": fields})),
            partition_by=list(layout.partitions),
            description=layout.table.comment or None,
            configuration=creation_properties(layout),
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


def _staged(table: Snapshot, write: Write, folder: Path) -> _Change:
    rows, mode = write.rows, write.mode
    if isinstance(mode, Delete):
        return _replacing(table, mode.where, None, folder)
    assert rows is not None
    rows = frame_of(rows)
    if isinstance(mode, Merge):
        return _merging(table, rows, mode, folder)
    if isinstance(mode, Replace) and mode.where:
        return _replacing(table, mode.where, rows, folder)
    added = stage(_as_stored(table, rows), table.partitions, folder)
    if write.count not in (None, staged := sum(file.rows for file in added)):
        raise EngineError(f"{write.count:,} rows were due at {table.place} and {staged:,} came, so none was committed.")
    return _Change(added, table.small_files or (), replaces_all=True) if mode == Replace() else _Change(added)


def _replacing(table: Snapshot, where: str, rows: DataFrame | None, folder: Path) -> _Change:
    """Only the files that hold a matching row are written again."""
    touched = table.files_with(where)
    new = None if rows is None else _as_stored(table, rows)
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
    located = table.frame().selectExpr("*", f"{'_metadata.file_name' if by_file else literal('all')} AS {FILE}")
    result = _as_stored(table, merged_rows(located, table.types, rows, mode), FATE)
    files, counts = stage(result, (FATE, *table.partitions), folder), Counter[str]()
    for file in files:
        counts[str(file.values[FATE])] += file.rows
    left = {fate.removeprefix(LEFT): count for fate, count in counts.items() if fate.startswith(LEFT)}
    if counts[UNTOUCHED] + counts[COPIED] + sum(left.values()) != table.row_count:
        raise StateError(f"Several rows match one row of the table at {table.place}, so nothing was merged.")
    added = [file for file in files if file.values[FATE] in (COPIED, UPDATED, INSERTED)]
    removed = [file for file in stored if (file.name if by_file else "all") in left]
    return _Change(added, removed, bool(removed) and not by_file, counts[INSERTED] + sum(left.values()))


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


def _commit(table: Snapshot, change: _Change, transaction: Transaction | None, is_blind: bool) -> None:
    """Unless it only appends, it fails if any other commit has followed the version that it read."""
    written = sum(file.rows for file in change.added)
    info = {"isBlindAppend": is_blind, "operationMetrics": {"numOutputRows": str(written)}}
    properties = CommitProperties(
        info | ({"userMetadata": transaction.note} if transaction else {}),
        None if is_blind else 0,
        [DeltaTransaction(transaction.app, transaction.number)] if transaction and transaction.lasting else None,
    )
    added = [file.move_into(table) for file in change.added]
    sync_files(Path(str(table.place.location), action.path) for action in added)  # before any entry names them
    actions: list[AddAction | RemoveAction] = [*added]
    if not change.replaces_all:  # else the library lists them itself, with their deletion vectors
        now = int(time.time() * 1000)
        actions += [RemoveAction(file.path, True, now, file.size, file.partition) for file in change.removed]
    # The library may replace `_last_checkpoint`, and Spark would find its own checksum of that file wrong.
    Path(str(table.place.location), "_delta_log/._last_checkpoint.crc").unlink(missing_ok=True)
    native = DeltaTable(native_address(str(table.place.location)), version=table.version)
    mode = "overwrite" if change.replaces_all else "append"
    try:
        with committing(table.engine, table.place):
            native.create_write_transaction(
                actions, mode, native.schema(), list(table.partitions), commit_properties=properties
            )
    except CommitFailedError as error:
        raise StateError(
            f"Another writer committed to the table at {table.place} during this write. Run it again. ({error})"
        ) from error
