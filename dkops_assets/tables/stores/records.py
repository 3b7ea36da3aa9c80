"""Appends rows to a log-like table, such as the control table, and joins their files.

This is part of the `deltalake` store. The caller holds the table's lock. Unlike for other tables,
the library writes the data files itself, and does so in object storage too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.storage.lease import check_leases
from dkops_assets.tables.log.durability import is_on_disk, sync_commits
from dkops_assets.tables.log.folder import parse_entry
from dkops_assets.tables.schema.layout import FORMAT
from dkops_assets.tables.snapshot import native_address, open_table
from dkops_assets.tables.upkeep.damage import check_data_files, refuse_faults

if TYPE_CHECKING:
    import pyarrow as pa

_COMMITS_PER_CHECKPOINT = 20
_FULL_BYTES = 2**20  # A compaction fills files up to this size, and never copies them again.


def append_rows(engine: Engine, place: Place, rows: pa.Table) -> int:
    """Append rows, creating the table if there is none, and return the table's new version.

    Raises:
        DamagedTable: The append failed because a file of the table is damaged.
    """
    try:
        return _commit_rows(engine, place, rows)
    except (DeltaError, OSError):
        # If damage is the cause, one of these calls raises an error that names the file.
        table = open_table(engine, place)
        if table and table.native:
            check_data_files(engine, place, table.native, opens_files=True)
        raise


def compact_files(engine: Engine, place: Place) -> None:
    """Join the table's small files, and sync the result to disk."""
    table = open_table(engine, place)
    assert table and table.native
    check_data_files(engine, place, table.native, opens_files=True)
    check_leases()
    table.native.optimize.compact(target_size=_FULL_BYTES)
    if is_on_disk(engine, place):
        sync_commits(str(place.location), range(table.version + 1, table.native.version() + 1))


def vacuum_files(engine: Engine, place: Place) -> None:
    """Delete the files that the table stopped using longer ago than its retention."""
    table = open_table(engine, place)
    assert table and table.native
    check_leases()
    # Only a full vacuum finds the files whose removal the log has forgotten.
    table.native.vacuum(dry_run=False, full=True)
    if is_on_disk(engine, place):
        sync_commits(str(place.location), range(table.version + 1, table.native.version() + 1))


def _commit_rows(engine: Engine, place: Place, rows: pa.Table) -> int:
    """Open or create the table, commit the rows, sync them to disk, and return the new version."""
    location = str(place.location)
    with engine.storage.deltalake_access(location) as options:
        table = DeltaTable.create(
            native_address(location),
            rows.schema,
            mode="ignore",
            configuration={FORMAT: "1", "delta.checkpointInterval": str(_COMMITS_PER_CHECKPOINT)},
            storage_options=options,
            raise_if_key_not_exists=False,
        )
    version_before = table.version()
    _check_recent_entries(engine, place, version_before)
    check_leases()
    write_deltalake(table, rows, mode="append", schema_mode="merge")
    if is_on_disk(engine, place):
        # Version 0 may have been created just now, so it is synced too.
        first_unsynced = version_before + 1 if version_before else 0
        sync_commits(location, range(first_unsynced, table.version() + 1))
    return table.version()


def _check_recent_entries(engine: Engine, place: Place, newest_version: int) -> None:
    """Raise DamagedTable if one of the newest log entries is empty or cut short.

    The log is long, so only the entries that no checkpoint may cover yet are read, and in a bucket
    only the last one.
    """
    oldest_version = newest_version
    if is_on_disk(engine, place):
        oldest_version = max(0, newest_version - _COMMITS_PER_CHECKPOINT)
    for version in range(oldest_version, newest_version + 1):
        path = f"{place.location}/_delta_log/{version:020}.json"
        content = engine.storage.read(path)
        if content is not None and parse_entry(content) is None:
            refuse_faults(engine, place, {path: "is cut short" if content else "is empty"})
