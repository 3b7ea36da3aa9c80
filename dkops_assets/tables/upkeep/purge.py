"""Removes all that a table holds beside its present rows. Each step is safe to repeat.

No log entry is ever overwritten. The purge adds two commits that only set a property, checkpoints the second, and
deletes all that is older. The first has no checkpoint, so it cannot be read. That is its purpose: asked for a time
before the log begins, `deltalake` gives the oldest entry, which must fail and not pass for the past.
"""

import io
import json
import os
import re
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.sql import literal
from dkops_assets.errors import StateError
from dkops_assets.tables.log.commit_guard import committing
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.log.folder import LAST_CHECKPOINT, LOSS, SIZES
from dkops_assets.tables.snapshot import Snapshot, address, open_table
from dkops_assets.tables.stores.eligibility import can_write
from dkops_assets.tables.upkeep.purge_record import MOST_COMMITS, PURGE_PROPERTY, PurgeRecord
from dkops_assets.tables.write import Write

_RETENTION = "delta.deletedFileRetentionDuration"
_MOST_ATTEMPTS = 5
_ENTRY = re.compile(r"\d{20}\.json")


def purge(table: Snapshot) -> bool:
    """Delete a table's old files and log entries. Return whether the log could be cleaned: a catalog's cannot."""
    table = _without_hidden_values(table)
    if not table.native:
        _vacuum_all(table)
        return False
    table = _end_log_with_records(table)
    live = _write_checkpoint(table)
    sync_table(table.engine, table.place)
    _remove_old_entries(table)
    _remove_old_files(table, live)
    return True


def _without_hidden_values(table: Snapshot) -> Snapshot:
    """A file still holds the rows that a deletion vector hides, and the columns that column mapping dropped."""
    has_vectors = table.properties.get("delta.enableDeletionVectors") == "true"
    if table.native:
        has_vectors = "deletionVectors" in (table.native.protocol().reader_features or ()) and (
            table.small_files is None or any(file.has_deleted_rows for file in table.small_files)
        )
    if not has_vectors and table.properties.get("delta.columnMapping.mode", "none") == "none":
        return table
    return _after(table, f"REORG TABLE {address(table.place)} APPLY (PURGE)")


def _vacuum_all(table: Snapshot) -> None:
    """Serverless compute lets only the table's own retention be shortened."""
    alter, own = f"ALTER TABLE {address(table.place)}", table.properties.get(_RETENTION)
    _after(table, f"{alter} SET TBLPROPERTIES ('{_RETENTION}' = 'interval 0 hours')")
    try:
        _after(table, f"VACUUM {address(table.place)}")
    finally:
        is_own = own and own != "interval 0 hours"  # else a purge that was killed has left it
        restore = f"SET TBLPROPERTIES ('{_RETENTION}' = {literal(own or '')})"
        _after(table, f"{alter} {restore if is_own else f'UNSET TBLPROPERTIES ({_RETENTION!r})'}")


def _end_log_with_records(table: Snapshot) -> Snapshot:
    """Commit the purge's record twice, and again if a writer's own checkpoint fell on that version."""
    for _ in range(_MOST_ATTEMPTS):
        if _is_ready_for_checkpoint(table):
            return table
        table = _commit_record(table)
    raise StateError(
        f"Every commit to the table at {table.place} gets a checkpoint that names deleted files, so its log was not "
        "purged.\nSet its property delta.checkpointInterval to 2 or more."
    )


def _is_ready_for_checkpoint(table: Snapshot) -> bool:
    """Whether the two newest commits are a purge's, and the newest has no checkpoint that names a removed file."""
    record = table.purge_record
    if (
        not record
        or record.version != table.version
        or not _holds_only_record(table, table.version - 1)
    ):
        return False
    stem = f"{table.version:020}.checkpoint"
    found = [
        file.name
        for file in table.engine.storage.list(_log_of(table))
        if file.name.startswith(stem)
    ]
    if not found:
        return True
    # A running Spark remembers the checkpoints that it has read, so the clean one needs a version of its own.
    if found != [_checkpoint_name(table)]:
        return False
    actions = _read_checkpoint(table)
    return not _holds(actions, "remove") and not _holds(actions, "sidecar")


def _holds_only_record(table: Snapshot, version: int) -> bool:
    """Whether a commit did nothing but set the purge's property."""
    commit = next(
        (commit for commit in table.commits_after(version - 1) if commit.version == version), None
    )
    if not commit or commit.operation != "SET TBLPROPERTIES":
        return False
    return list(json.loads(commit.parameters.get("properties", "{}"))) == [PURGE_PROPERTY]


def _commit_record(table: Snapshot) -> Snapshot:
    """Store a summary of the last commits in the table's properties, and return the table after that commit."""
    history = table.commits_after(max(table.version - MOST_COMMITS, -1))
    record = PurgeRecord.following(table.id, table.version, history).as_text()
    statement = f"ALTER TABLE {address(table.place)} SET TBLPROPERTIES ('{PURGE_PROPERTY}' = {literal(record)})"
    with committing(table.engine, table.place):
        if table.native and can_write(table, Write()):
            _remove_pointer_checksum(table)
            table.native.alter.set_table_properties(
                {PURGE_PROPERTY: record}, raise_if_not_exists=False
            )
        else:
            table.engine.spark.sql(statement).collect()
    return _reopen_at(table, table.version + 1)


def _write_checkpoint(table: Snapshot) -> set[str]:
    """Leave a checkpoint of the newest version that names no removed file. Return the paths of the other files."""
    import pyarrow.parquet as pq

    assert table.native
    storage, path = table.engine.storage, f"{_log_of(table)}/{_checkpoint_name(table)}"
    _remove_pointer_checksum(table)
    if not storage.stat(path):
        table.native.create_checkpoint()
        actions, content = _read_checkpoint(table), io.BytesIO()
        pq.write_table(actions.filter(actions["remove"].is_null()), content)
        storage.write(path, content.getvalue())
    actions = _read_checkpoint(table)
    pointer = {"version": table.version, "size": len(actions)}
    storage.write(f"{_log_of(table)}/{LAST_CHECKPOINT}", json.dumps(pointer).encode())
    files = actions["add"].combine_chunks().drop_null()
    if _holds(actions, "sidecar") or len(files.field("deletionVector").drop_null()):
        raise StateError(
            f"The table at {table.place} has deletion vectors or sidecars that could not be rewritten."
        )
    return set(map(unquote, files.field("path").to_pylist()))


def _remove_old_entries(table: Snapshot) -> None:
    """Checkpoints go first, and then entries from the oldest, so that a crash leaves no way into a log with a gap."""
    storage, version = table.engine.storage, table.version
    kept = {
        LAST_CHECKPOINT,
        SIZES,
        LOSS,
        _checkpoint_name(table),
        f"{version - 1:020}.json",
        f"{version:020}.json",
    }
    old = []
    for file in storage.list(_log_of(table)):
        is_later = file.name[:20].isdigit() and int(file.name[:20]) > version
        if file.name not in kept and not is_later:
            old.append(file)
    for file in sorted(old, key=lambda file: (bool(_ENTRY.fullmatch(file.name)), file.name)):
        storage.remove(file.path)


def _remove_pointer_checksum(table: Snapshot) -> None:
    """Spark would find its own checksum of `_last_checkpoint` wrong, once another writer has replaced that file."""
    table.engine.storage.remove(f"{_log_of(table)}/._last_checkpoint.crc")


def _reopen_at(table: Snapshot, version: int) -> Snapshot:
    """Open the table again. Raise StateError unless this is its newest version."""
    newest = open_table(table.engine, table.place)
    if not newest or newest.version != version:
        raise StateError(
            f"Another writer committed to the table at {table.place} during the purge. Run it again."
        )
    return newest


def _log_of(table: Snapshot) -> str:
    return f"{table.place.location}/_delta_log"


def _read_checkpoint(table: Snapshot) -> Any:
    import pyarrow.parquet as pq

    with table.engine.storage.open(f"{_log_of(table)}/{_checkpoint_name(table)}") as stream:
        return pq.ParquetFile(stream).read()


def _checkpoint_name(table: Snapshot) -> str:
    return f"{table.version:020}.checkpoint.parquet"


def _holds(actions: Any, kind: str) -> bool:
    return kind in actions.column_names and actions[kind].null_count < len(actions)


def _remove_old_files(table: Snapshot, live: Collection[str]) -> None:
    """What VACUUM would, with no retention. A table that lies inside this one's folder is left alone."""
    storage, location = table.engine.storage, str(table.place.location)
    files = {
        file.name: file
        for file in storage.list(location)
        if not file.name.startswith("_delta_log/")
    }
    _reopen_at(table, table.version)
    if unlisted := sum(path not in files for path in live):
        raise StateError(
            f"{unlisted:,} files of the table at {table.place} are not in its folder, so none was purged."
        )
    others = tuple({name.partition("_delta_log/")[0] for name in files if "/_delta_log/" in name})
    for name, file in files.items():
        top, data_file = name.partition("/")[0], re.sub(r"(^|/)\.([^/]+)\.crc$", r"\1\2", name)
        is_hidden = data_file.startswith((".", "_")) and top != "_change_data" and "=" not in top
        if not (data_file in live or is_hidden or name.startswith(others)):
            storage.remove(file.path)
    for folder, _, _ in os.walk(location, topdown=False) if not is_url(location) else ():
        if folder != location and not os.listdir(folder):  # a partition's name is a value too
            os.rmdir(folder)


def _after(table: Snapshot, statement: str) -> Snapshot:
    with committing(table.engine, table.place):
        table.engine.spark.sql(statement).collect()
    reopened = open_table(table.engine, table.place)
    assert reopened
    return reopened
