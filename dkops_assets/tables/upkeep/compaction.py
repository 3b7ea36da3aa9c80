"""Joins a table's small files after a write, so that its cost does not grow with the number of its writes.

The runner calls `compact` under the table's lock, once the write has landed. The commit changes no row, and says so
with `dataChange: false`. The files that it replaces stay on the disk until `dkops maintain` vacuums them.

A file is only written again into one that is at least twice its size. So a row is copied a few times at most, and a
large file is not copied for the sake of a small one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from dkops_assets.tables.files.data_files import DataFile
from dkops_assets.tables.log.folder import LogFolder
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.stores.deltalake_store import join_files, write_checkpoint
from dkops_assets.tables.stores.eligibility import is_writable
from dkops_assets.tables.upkeep.maintenance import optimize_files_below

SPARE_FILES = 20  # a table is compacted once that would rid it of so many files
FULL_BYTES = 16 * 2**20  # a file of this size is left alone
_FEWEST_JOINED = 4  # else a table of many partitions would be compacted after every write
# A table that has piled up more than this is compacted over several writes.
_MOST_BYTES = 512 * 2**20
_MOST_FILES = 5000
_CHECKPOINT_EVERY = 20  # commits
_DELTAS_OWN_SWITCH = "delta.autooptimize.autocompact"

Group = Sequence[DataFile]  # files of one partition that become one, oldest first


def compact(table: Snapshot) -> int:
    """Join a table's small files if there are too many, in one commit. Return how many files were replaced.

    No JVM is started for it. A table whose properties turn Delta's own compaction on, or off, is left to that.
    """
    if not table.native or _DELTAS_OWN_SWITCH in map(str.lower, table.properties):
        return 0
    groups = choose_groups(table.files)
    if not groups:
        return 0
    joinable = _groups_for_arrow(table, groups)
    if joinable != groups and table.engine.started:
        largest = max(file.size for group in groups for file in group)
        return optimize_files_below(table, largest + 1)
    chosen = list(_within_budget(joinable))
    if chosen:
        join_files(table, chosen)
    return sum(map(len, chosen))


def shorten_log_replay(table: Snapshot) -> None:
    """Write a checkpoint if many commits have followed the last, since each opening of the table replays them.

    Left alone, `deltalake` writes one for every 100 commits. delta-spark writes its own often enough.
    """
    if (
        table.version < _CHECKPOINT_EVERY
        or "delta.checkpointInterval" in table.properties
        or not is_writable(table)
    ):
        return
    log = LogFolder.of(table.engine.storage, str(table.place.location))
    if table.version - max(log.checkpoints, default=0) >= _CHECKPOINT_EVERY:
        write_checkpoint(table)


def choose_groups(
    files: Sequence[DataFile], may_join: Callable[[DataFile], bool] = lambda _: True
) -> list[Group]:
    """Return the files to join, or nothing if too few would be saved.

    Only files that were written one after the other are joined, so the rows of a partition keep their order.

    Args:
        files: All the files of a table.
        may_join: Tells whether a file can be copied. It is only asked about small ones.
    """
    runs: dict[object, list[list[DataFile]]] = defaultdict(lambda: [[]])
    for file in sorted(
        files, key=lambda file: (file.modified, sorted(file.ranges.items()), file.path)
    ):
        runs_of_partition = runs[tuple(file.partition.values())]
        if file.size < FULL_BYTES and may_join(file):
            runs_of_partition[-1].append(file)
        else:
            runs_of_partition.append([])
    groups = [
        group
        for of_partition in runs.values()
        for run in of_partition
        for group in _balanced_groups(run)
    ]
    saved = sum(len(group) - 1 for group in groups)
    if saved < SPARE_FILES:
        return []
    return groups


def _balanced_groups(run: Group) -> Iterator[Group]:
    """Split a run of small files around each one that is larger than all the others together."""
    if len(run) < _FEWEST_JOINED:
        return
    sizes = [file.size for file in run]
    if max(sizes) * 2 <= sum(sizes):
        yield run
        return
    largest = sizes.index(max(sizes))
    yield from _balanced_groups(run[:largest])
    yield from _balanced_groups(run[largest + 1 :])


def _groups_for_arrow(table: Snapshot, groups: list[Group]) -> list[Group]:
    """Choose again among those files of the groups that can be copied without Spark. No other file is opened."""
    from dkops_assets.tables.files.arrow_reader import (
        is_read_alike,
    )  # a run that compacts nothing needs none of this

    if not is_writable(table):
        return []
    candidates = {
        file.path
        for group in groups
        for file in group
        if file.has_plain_path and not file.has_deleted_rows
    }

    def may_join(file: DataFile) -> bool:
        return file.path in candidates and is_read_alike(table, file)

    return choose_groups(table.files, may_join)


def _within_budget(groups: list[Group]) -> Iterator[Group]:
    """Yield the groups, or their first files, that one compaction can take."""
    size = count = 0
    for group in groups:
        taken = []
        for file in group:
            if size >= _MOST_BYTES or count >= _MOST_FILES:
                break
            taken.append(file)
            size += file.size
            count += 1
        if len(taken) > 1:
            yield taken
