"""Cuts a table's log short: to purge the table's history, or to repair a damaged log.

This is part of the `deltalake` store. In both cases the log gets a *checkpoint*, a Parquet file of
the actions that make up one version, and older entries are deleted. No entry is ever overwritten,
and each step is safe to repeat. The *pointer* is the file `_last_checkpoint`, which names the
newest checkpoint. SIZES and LOSS are files of our own in the log, which outlive both operations.
"""

import io
import json
import os
import re
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from deltalake import DeltaTable, Schema

from dkops_assets.contracts.settings import is_url
from dkops_assets.errors import StateError
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.log.folder import (
    LAST_CHECKPOINT,
    LAST_CHECKPOINT_CHECKSUM,
    LOSS,
    SIZES,
    Action,
    LogFolder,
    parse_entry,
)
from dkops_assets.tables.log.history import SALVAGE
from dkops_assets.tables.snapshot import Snapshot, open_table

_ENTRY_NAME = re.compile(r"\d{20}\.json")
_CHECKSUM_PATH = re.compile(r"(^|/)\.([^/]+)\.crc$")  # Hadoop keeps `.x.crc` beside a file `x`.


def purge_history(table: Snapshot) -> None:
    """Checkpoint the newest version, then delete older log entries and unused data files.

    The last two entries stay. The caller has made sure that they quote no rows.

    Raises:
        StateError: Another writer has committed, or the table's files cannot safely be purged.
    """
    live_paths = _write_clean_checkpoint(table)
    sync_table(table.engine, table.place)
    _remove_old_entries(table)
    _remove_unused_files(table, live_paths)


def has_unclean_checkpoint(table: Snapshot) -> bool:
    """Tell whether the table's newest version has a checkpoint that may name removed files.

    Such a checkpoint must not survive a purge, because a removed file's path and statistics can
    show erased values. One that has several parts or sidecar files is not searched, and counts as
    unclean.
    """
    prefix = f"{table.version:020}.checkpoint"
    log_files = table.engine.storage.list(_log_path(table))
    checkpoint_names = [file.name for file in log_files if file.name.startswith(prefix)]
    if not checkpoint_names:
        return False
    if checkpoint_names != [_checkpoint_name(table)]:
        return True
    actions = _read_checkpoint(table)
    return _has_action(actions, "remove") or _has_action(actions, "sidecar")


def reopen_for_purge(table: Snapshot, expected_version: int) -> Snapshot:
    """Open the table again. Raise StateError unless its newest version is the expected one.

    A purge deletes all that its version does not use, which would destroy a newer commit of another
    writer.
    """
    newest = open_table(table.engine, table.place)
    if not newest or newest.version != expected_version:
        raise StateError(
            f"Another writer committed to the table at {table.place} during the purge. "
            "Run it again."
        )
    return newest


def remove_pointer_checksum(table: Snapshot) -> None:
    """Remove Spark's checksum of `_last_checkpoint`, which is wrong once that file is replaced."""
    table.engine.storage.remove(f"{_log_path(table)}/{LAST_CHECKPOINT_CHECKSUM}")


def restart_log(log: LogFolder, actions: list[Action], loss: bytes) -> None:
    """Give a damaged log a new version that consists of `actions`, and delete all that is older.

    Args:
        log: A listing of the log, from before the repair.
        actions: The table's protocol, metadata, transactions and whole data files.
        loss: The content of the file LOSS, which keeps readers out until the repair is finished.
    """
    storage = log.storage
    checkpoint = _build_checkpoint(actions)
    storage.write(f"{log.path}/{LOSS}", loss)
    version = log.newest_version + 1
    commit_info = {
        "timestamp": int(time.time() * 1000),
        "operation": SALVAGE,
        "operationParameters": {},
    }
    storage.write(f"{log.path}/{version:020}.checkpoint.parquet", checkpoint)
    storage.write(log.entry_path(version), json.dumps({"commitInfo": commit_info}).encode())
    storage.remove(f"{log.path}/{LAST_CHECKPOINT_CHECKSUM}")
    pointer = {"version": version, "size": len(actions)}
    storage.write(f"{log.path}/{LAST_CHECKPOINT}", json.dumps(pointer).encode())
    for name, file in sorted(log.files.items()):
        if name not in (LAST_CHECKPOINT, LOSS, SIZES):
            storage.remove(file.path)


def build_creation_actions(
    schema_json: str, partitions: list[str], properties: dict[str, str]
) -> Action:
    """Return the actions, by kind, with which `deltalake` would create such a table.

    A repair uses them in place of a lost first commit. They come from a throwaway table.
    """
    with tempfile.TemporaryDirectory(prefix="dkops-") as folder:
        DeltaTable.create(
            folder,
            Schema.from_json(schema_json),
            partition_by=partitions,
            configuration=properties,
            raise_if_key_not_exists=False,
        )
        first_entry = Path(folder, f"_delta_log/{0:020}.json").read_bytes()
    actions_by_kind: Action = {}
    for action in parse_entry(first_entry) or []:
        actions_by_kind |= action
    return actions_by_kind


def _build_checkpoint(actions: list[Action]) -> bytes:
    """Return the content of a checkpoint of these actions, which is the same at any version."""
    with tempfile.TemporaryDirectory(prefix="dkops-") as folder:
        log = Path(folder, "_delta_log")
        log.mkdir()
        (log / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
        DeltaTable(folder).create_checkpoint()
        return (log / f"{0:020}.checkpoint.parquet").read_bytes()


def _write_clean_checkpoint(table: Snapshot) -> set[str]:
    """Give the newest version a checkpoint that names no removed file, and point the log at it.

    Returns:
        The paths of the data files that the table still uses, relative to its folder.

    Raises:
        StateError: The checkpoint has deletion vectors or sidecars, which may keep deleted values.
    """
    import pyarrow.parquet as pq

    assert table.native
    storage = table.engine.storage
    path = f"{_log_path(table)}/{_checkpoint_name(table)}"
    remove_pointer_checksum(table)
    if not storage.stat(path):
        table.native.create_checkpoint()
        actions = _read_checkpoint(table)
        content = io.BytesIO()
        pq.write_table(actions.filter(actions["remove"].is_null()), content)
        storage.write(path, content.getvalue())
    actions = _read_checkpoint(table)
    pointer = {"version": table.version, "size": len(actions)}
    storage.write(f"{_log_path(table)}/{LAST_CHECKPOINT}", json.dumps(pointer).encode())
    live_files = actions["add"].combine_chunks().drop_null()
    if _has_action(actions, "sidecar") or len(live_files.field("deletionVector").drop_null()):
        raise StateError(
            f"The table at {table.place} has deletion vectors or sidecars that could not be "
            "rewritten."
        )
    return {unquote(path) for path in live_files.field("path").to_pylist()}


def _remove_old_entries(table: Snapshot) -> None:
    """Delete all of the log up to the table's version, but its checkpoint and last two entries.

    Checkpoints go first, and then entries from the oldest on, so that a crash leaves no way into a
    log with a gap.
    """
    storage = table.engine.storage
    kept_names = {
        LAST_CHECKPOINT,
        SIZES,
        LOSS,
        _checkpoint_name(table),
        f"{table.version - 1:020}.json",
        f"{table.version:020}.json",
    }
    old_files = []
    for file in storage.list(_log_path(table)):
        is_later = file.name[:20].isdigit() and int(file.name[:20]) > table.version
        if file.name not in kept_names and not is_later:
            old_files.append(file)
    old_files.sort(key=lambda file: (bool(_ENTRY_NAME.fullmatch(file.name)), file.name))
    for file in old_files:
        storage.remove(file.path)


def _remove_unused_files(table: Snapshot, live_paths: Collection[str]) -> None:
    """Delete the files in a table's folder that are not in `live_paths`, as a full VACUUM would.

    The log, hidden files and any other table inside the folder stay.

    Raises:
        StateError: Another writer has committed, or a live file is missing. Nothing is deleted.
    """
    storage = table.engine.storage
    location = str(table.place.location)
    files = {
        file.name: file
        for file in storage.list(location)
        if not file.name.startswith("_delta_log/")
    }
    reopen_for_purge(table, table.version)  # Files of a newer commit would look unused.
    missing_count = sum(path not in files for path in live_paths)
    if missing_count:
        raise StateError(
            f"{missing_count:,} files of the table at {table.place} are not in its folder, "
            "so none was purged."
        )
    inner_logs = [name for name in files if "/_delta_log/" in name]
    inner_tables = tuple({name.partition("_delta_log/")[0] for name in inner_logs})
    for name, file in files.items():
        data_path = _CHECKSUM_PATH.sub(r"\1\2", name)  # A checksum goes or stays with its file.
        top = name.partition("/")[0]
        # As in VACUUM, `_change_data` and a partition's folder such as `_day=1` are not hidden.
        is_hidden = data_path.startswith((".", "_")) and top != "_change_data" and "=" not in top
        if not (data_path in live_paths or is_hidden or name.startswith(inner_tables)):
            storage.remove(file.path)
    if not is_url(location):
        _remove_empty_folders(location)


def _remove_empty_folders(location: str) -> None:
    """Delete the empty folders in a table's folder, whose names may show erased values."""
    for folder, _, _ in os.walk(location, topdown=False):
        if folder != location and not os.listdir(folder):
            os.rmdir(folder)


def _log_path(table: Snapshot) -> str:
    return f"{table.place.location}/_delta_log"


def _checkpoint_name(table: Snapshot) -> str:
    return f"{table.version:020}.checkpoint.parquet"


def _read_checkpoint(table: Snapshot) -> Any:
    """Return the checkpoint of the table's version in Arrow: a column for each kind of action."""
    import pyarrow.parquet as pq

    with table.engine.storage.open(f"{_log_path(table)}/{_checkpoint_name(table)}") as stream:
        return pq.ParquetFile(stream).read()


def _has_action(checkpoint: Any, kind: str) -> bool:
    """Tell whether a checkpoint, as an Arrow table, holds any action of this kind."""
    return kind in checkpoint.column_names and checkpoint[kind].null_count < len(checkpoint)
