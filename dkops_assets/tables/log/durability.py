"""Syncs a table's commits to a local disk with `fsync`, which neither Spark nor `deltalake` does.

Every writer calls `sync_table` before it saves its state. So after a power cut, no state claims a
write that its table has lost.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.tables.files.paths import list_needed_files
from dkops_assets.tables.log.folder import LAST_CHECKPOINT, SIZES, LogFolder, parse_entry


def is_on_disk(engine: Engine, place: Place) -> bool:
    """Tell whether a table is on a disk that we have to sync.

    An object in a bucket is durable once it is written, and Databricks looks after its own tables.
    """
    return str(place.location).startswith("/") and not engine.settings.platform.manages_tables


def sync_table(engine: Engine, place: Place) -> None:
    """Sync a table's new commits and checkpoints, and record the sizes of its log entries.

    The record tells the next call what is synced, and lets readers notice an entry that was cut
    short. The caller holds the table's lock.
    """
    if not is_on_disk(engine, place):
        return
    log = LogFolder.read(engine.storage, str(place.location))
    entries = log.entries
    # SIZES is the file in the log that holds the record. Each sync ends by writing it.
    last_sync_time = log.files[SIZES].modified if SIZES in log.files else 0
    # A checkpoint may have been added to a commit that was synced before.
    checkpoint_parts = chain.from_iterable(log.checkpoints.values())
    new_parts = [part for part in checkpoint_parts if part.modified >= last_sync_time]
    new_versions = sorted(entries.keys() - log.sizes.keys())
    if not new_versions and not new_parts:
        return
    sync_files(Path(part.path) for part in new_parts)
    sync_commits(str(place.location), new_versions)
    sizes = {version: log.sizes.get(version, file.size) for version, file in entries.items()}
    engine.storage.write(f"{log.path}/{SIZES}", json.dumps(sizes).encode())


def sync_folder(engine: Engine, folder: str) -> None:
    """Sync the files that Spark wrote outside any table, before a state comes to depend on them."""
    if is_on_disk(engine, Place(folder)):
        sync_files(Path(file.path) for file in engine.storage.list(folder))


def sync_commits(location: str, versions: Iterable[int]) -> None:
    """Sync the data files that these commits of a table added, and then their files in the log."""
    log = Path(location, "_delta_log")
    data_files = []
    log_files = [log / LAST_CHECKPOINT]
    for version in versions:
        entry = log / f"{version:020}.json"
        for action in parse_entry(entry.read_bytes()) or ():
            added = action.get("add") or action.get("cdc")
            if added:
                data_files += [Path(location, path) for path in list_needed_files(added)]
        log_files += [entry, entry.with_suffix(".crc"), entry.with_suffix(".checkpoint.parquet")]
    sync_files(data_files)
    sync_files(log_files)


def sync_files(files: Iterable[Path]) -> None:
    """Sync files, Hadoop's checksums of them, and the folders above them, which may be new too."""
    folders: set[Path] = set()
    for file in files:
        for path in (file, file.with_name(f".{file.name}.crc")):
            # Most of the files are optional, and VACUUM removes those of old commits.
            with suppress(FileNotFoundError):
                _fsync(path)
        folders.update(file.parents)
    for folder in folders:
        # Some network mounts cannot sync a folder, and those above the lake may be closed to us.
        with suppress(OSError):
            _fsync(folder)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
