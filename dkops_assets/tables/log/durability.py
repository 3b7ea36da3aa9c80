"""Syncs a table's commits to a local disk, which neither Spark nor `deltalake` does.

Every writer calls `sync_table` before it saves state, so that after a power cut no cursor is ahead of its table.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.tables.files.paths import needed_sizes
from dkops_assets.tables.log.folder import LAST_CHECKPOINT, SIZES, LogFolder, parse_entry


def is_on_disk(engine: Engine, place: Place) -> bool:
    """An object is durable once its put has returned, and Databricks looks after its own tables."""
    return str(place.location).startswith("/") and not engine.settings.platform.manages_tables


def sync_table(engine: Engine, place: Place) -> None:
    """Sync the commits that are not yet known to be on the disk, and record their sizes. Call it under the lock."""
    if not is_on_disk(engine, place):
        return
    log = LogFolder.of(engine.storage, str(place.location))
    entries = log.entries
    synced_at = log.files[SIZES].modified if SIZES in log.files else 0
    checkpoints = [
        part for parts in log.checkpoints.values() for part in parts if part.modified >= synced_at
    ]
    new = sorted(entries.keys() - log.sizes.keys())
    if not new and not checkpoints:
        return
    sync_files(
        Path(part.path) for part in checkpoints
    )  # one may have been added to a commit that was synced
    sync_commits(str(place.location), new)
    sizes = {version: log.sizes.get(version, file.size) for version, file in entries.items()}
    engine.storage.write(f"{log.path}/{SIZES}", json.dumps(sizes).encode())


def sync_folder(engine: Engine, folder: str) -> None:
    """Sync the files that Spark wrote outside any table, before a cursor comes to depend on them."""
    if is_on_disk(engine, Place(folder)):
        sync_files(Path(file.path) for file in engine.storage.list(folder))


def sync_commits(location: str, versions: Iterable[int]) -> None:
    """Sync the files that these commits added, and then their files in the log."""
    table, log = Path(location), Path(location, "_delta_log")
    data_files, log_files = [], [log / LAST_CHECKPOINT]
    for version in versions:
        entry = log / f"{version:020}.json"
        for action in parse_entry(entry.read_bytes()) or ():
            added = action.get("add") or action.get("cdc")
            data_files += [table / path for path in needed_sizes(added)] if added else []
        log_files += [entry, entry.with_suffix(".crc"), entry.with_suffix(".checkpoint.parquet")]
    sync_files(data_files)
    sync_files(log_files)


def sync_files(files: Iterable[Path]) -> None:
    """Sync files, Hadoop's checksums of them, and the folders above them, any of which may be new."""
    folders: set[Path] = set()
    for file in files:
        for path in (file, file.with_name(f".{file.name}.crc")):
            with suppress(
                FileNotFoundError
            ):  # most are optional, and VACUUM removes those of old commits
                _sync(path)
        folders.update(file.parents)
    for folder in folders:
        with suppress(
            OSError
        ):  # some network mounts cannot sync a folder, and those above the lake may be closed
            _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
