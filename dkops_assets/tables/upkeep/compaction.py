"""Keeps a table quick to open and read, however many small writes it has had.

The runner calls both functions under the table's lock, once a write has landed. Neither changes a
row, and neither starts a JVM. The files that a compaction replaces stay on the disk until
`dkops maintain` vacuums them.
"""

from dkops_assets.tables.files.file_groups import choose_groups
from dkops_assets.tables.log.folder import LogFolder
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.stores.store import store_to_checkpoint, store_to_compact

_CHECKPOINT_EVERY = 20  # commits
_AUTO_COMPACT_PROPERTY = "delta.autooptimize.autocompact"


def compact(table: Snapshot) -> int:
    """Join a table's small files in one commit, if there are too many.

    Returns the number of files that were replaced, which is 0 if nothing was done.

    A table is left alone if its files cannot be listed without Spark, or if its properties turn
    Delta's own compaction on or off.
    """
    if not table.native or _AUTO_COMPACT_PROPERTY in map(str.lower, table.properties):
        return 0
    groups = choose_groups(table.files)
    if not groups:
        return 0
    store, joinable_groups = store_to_compact(table, groups)
    if not joinable_groups:
        return 0
    return store.join_files(table, joinable_groups)


def shorten_log_replay(table: Snapshot) -> None:
    """Write a checkpoint if many commits have followed the last one.

    Each opening of the table replays those commits, and `deltalake` by itself writes a checkpoint
    only once in 100. A table that sets its own interval is left to that.
    """
    if table.version < _CHECKPOINT_EVERY or "delta.checkpointInterval" in table.properties:
        return
    store = store_to_checkpoint(table)
    if not store:
        return
    log = LogFolder.read(table.engine.storage, str(table.place.location))
    if table.version - max(log.checkpoints, default=0) >= _CHECKPOINT_EVERY:
        store.write_checkpoint(table)
