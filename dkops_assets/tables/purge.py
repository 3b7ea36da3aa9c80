"""Removes all that a table holds beside its present rows. Each step is safe to repeat."""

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
from dkops_assets.tables.log_rewriting import COMMIT, hide_erasures_from_streams, remove_values
from dkops_assets.tables.snapshot import Snapshot, address, open_table

_RETENTION = "delta.deletedFileRetentionDuration"


def purge(table: Snapshot, keeps_history: bool = True) -> bool:
    """Returns whether its log could be cleaned too. A private table need not keep its list of commits."""
    table = _without_hidden_values(table)
    if not table.native:
        _vacuum_all(table)
        return False
    hide_erasures_from_streams(table)
    table, live = _checkpointed(table)
    storage, log = table.engine.storage, f"{table.place.location}/_delta_log"
    kept = {_checkpoint_name(table), "_last_checkpoint", f"{table.version:020}.json"}
    for file in list(storage.list(log)):
        is_later = file.name[:20].isdigit() and int(file.name[:20]) > table.version
        if not (file.name in kept or is_later or (keeps_history and COMMIT.fullmatch(file.name))):
            storage.remove(file.path)
    remove_values(table, live)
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


def _checkpointed(table: Snapshot) -> tuple[Snapshot, set[str]]:
    """Leaves a checkpoint of the newest version that names no removed file. Returns the paths of the others."""
    import pyarrow.parquet as pq

    storage, log = table.engine.storage, f"{table.place.location}/_delta_log"
    while True:
        stem = f"{table.version:020}.checkpoint"
        found = [file.name for file in storage.list(log) if file.name.startswith(stem)]
        actions = _read_checkpoint(table) if found == [_checkpoint_name(table)] else None
        if not found or (actions is not None and not any(_holds(actions, kind) for kind in ("remove", "sidecar"))):
            break
        # A running Spark remembers the checkpoints that it has read, so the clean one gets a version of its own.
        table = _after(
            table, f"ALTER TABLE {address(table.place)} SET TBLPROPERTIES ('dkops.purged' = '{table.version}')"
        )
    storage.remove(f"{log}/._last_checkpoint.crc")
    if actions is None:
        assert table.native
        table.native.create_checkpoint()
        actions, content = _read_checkpoint(table), io.BytesIO()
        pq.write_table(actions := actions.filter(actions["remove"].is_null()), content)
        storage.write(f"{log}/{_checkpoint_name(table)}", content.getvalue())
    storage.write(f"{log}/_last_checkpoint", json.dumps({"version": table.version, "size": len(actions)}).encode())
    files = actions["add"].combine_chunks().drop_null()
    if _holds(actions, "sidecar") or len(files.field("deletionVector").drop_null()):
        raise StateError(f"The table at {table.place} has deletion vectors or sidecars that could not be rewritten.")
    return table, set(map(unquote, files.field("path").to_pylist()))


def _read_checkpoint(table: Snapshot) -> Any:
    import pyarrow.parquet as pq

    with table.engine.storage.open(f"{table.place.location}/_delta_log/{_checkpoint_name(table)}") as stream:
        return pq.ParquetFile(stream).read()


def _checkpoint_name(table: Snapshot) -> str:
    return f"{table.version:020}.checkpoint.parquet"


def _holds(actions: Any, kind: str) -> bool:
    return kind in actions.column_names and actions[kind].null_count < len(actions)


def _remove_old_files(table: Snapshot, live: Collection[str]) -> None:
    """What VACUUM would, with no retention. A table that lies inside this one's folder is left alone."""
    storage, location = table.engine.storage, str(table.place.location)
    files = {file.name: file for file in storage.list(location) if not file.name.startswith("_delta_log/")}
    newest = open_table(table.engine, table.place)
    if not newest or newest.version != table.version:
        raise StateError(f"Another writer committed to the table at {table.place} during the purge. Run it again.")
    if unlisted := sum(path not in files for path in live):
        raise StateError(f"{unlisted:,} files of the table at {table.place} are not in its folder, so none was purged.")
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
    table.engine.spark.sql(statement).collect()
    reopened = open_table(table.engine, table.place)
    assert reopened
    return reopened
