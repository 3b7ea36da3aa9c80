"""Deletes all that a table holds beside its present rows, so that erased rows cannot be recovered.

Each step is safe to repeat, and no log entry is ever overwritten. Where the log can be cleaned, the
purge adds two commits that only store its *record*, a summary of the last commits, in a property.
It then checkpoints the second and deletes all that is older.

The first commit has no checkpoint, so it cannot be read. That is its purpose: asked for a time
before the log begins, `deltalake` gives the oldest entry, which must fail and not pass for the
past.
"""

import json

from dkops_assets.errors import StateError
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.stores.log_rewrites import has_unclean_checkpoint, reopen_for_purge
from dkops_assets.tables.stores.store import (
    store_to_maintain,
    store_to_purge,
    store_to_set_property,
)
from dkops_assets.tables.upkeep.purge_record import MOST_COMMITS, PURGE_PROPERTY, PurgeRecord

_MOST_ATTEMPTS = 5


def purge(table: Snapshot) -> bool:
    """Delete a table's old data files and log entries. The caller holds the table's lock.

    Returns:
        Whether the log was cleaned too. That of a table which only Spark reaches cannot be.

    Raises:
        StateError: Another writer has committed, or the table cannot safely be purged.
    """
    if _may_hide_values(table):
        store_to_maintain().rewrite_hidden_values(table)
        rewritten = open_table(table.engine, table.place)
        assert rewritten
        table = rewritten
    store = store_to_purge(table)
    if store.purges_log:
        table = _end_log_with_records(table)
    store.purge_history(table)
    return store.purges_log


def _may_hide_values(table: Snapshot) -> bool:
    """Tell whether the table's present files may hold values that the table no longer shows.

    A file keeps the rows that a deletion vector hides, and the columns that column mapping dropped.
    """
    has_column_mapping = table.properties.get("delta.columnMapping.mode", "none") != "none"
    return _may_have_deletion_vectors(table) or has_column_mapping


def _may_have_deletion_vectors(table: Snapshot) -> bool:
    """Tell whether a data file may hide deleted rows. Only a small table's files are looked at."""
    if not table.native:
        return table.properties.get("delta.enableDeletionVectors") == "true"
    if "deletionVectors" not in (table.native.protocol().reader_features or ()):
        return False
    return table.small_files is None or any(file.has_deleted_rows for file in table.small_files)


def _end_log_with_records(table: Snapshot) -> Snapshot:
    """Commit the purge's record until the log can be cut there, and return the table afterwards.

    That takes two commits. If Delta happens to write its regular checkpoint at the second, that
    checkpoint names removed files, and one more commit is needed.
    """
    for _ in range(_MOST_ATTEMPTS):
        if _is_ready_for_checkpoint(table):
            return table
        table = _commit_record(table)
    raise StateError(
        f"Every commit to the table at {table.place} gets a checkpoint that names deleted files, "
        "so its log was not purged.\nSet its property delta.checkpointInterval to 2 or more."
    )


def _is_ready_for_checkpoint(table: Snapshot) -> bool:
    """Tell whether the last two commits are a purge's, with no checkpoint naming a removed file.

    Such a checkpoint cannot simply be replaced: a running Spark remembers the checkpoints that it
    has read, so the clean one needs a version of its own.
    """
    record = table.purge_record
    if not record or record.version != table.version:
        return False
    return _is_record_commit(table, table.version - 1) and not has_unclean_checkpoint(table)


def _is_record_commit(table: Snapshot, version: int) -> bool:
    """Tell whether the commit of this version did nothing but set the purge's property.

    A purge keeps the log's last two entries, so it must know that they quote no rows.
    """
    for commit in table.commits_after(version - 1):
        if commit.version == version and commit.operation == "SET TBLPROPERTIES":
            properties = json.loads(commit.parameters.get("properties", "{}"))
            return list(properties) == [PURGE_PROPERTY]
    return False


def _commit_record(table: Snapshot) -> Snapshot:
    """Store a summary of the last commits in a property. Return the table after that commit."""
    history = table.commits_after(max(table.version - MOST_COMMITS, -1))
    record = PurgeRecord.from_history(table.id, table.version, history)
    store_to_set_property(table).set_property(table, PURGE_PROPERTY, record.as_text())
    return reopen_for_purge(table, table.version + 1)
