"""Chooses the small files of a table that a compaction joins. A *group* becomes one file.

A file is only copied into one that is at least twice its size. So a row is copied a few times at
most, and a large file is not copied for the sake of a small one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from dkops_assets.tables.files.data_files import DataFile

SPARE_FILES = 20  # A table is compacted once that would rid it of this many files.
FULL_BYTES = 16 * 2**20  # A file of this size is left alone.
_FEWEST_JOINED = 4  # With fewer, a table of many partitions would be compacted after every write.
# A table that has piled up more than this is compacted over several writes.
_MOST_BYTES = 512 * 2**20
_MOST_FILES = 5000

Group = Sequence[DataFile]  # Files of one partition, oldest first.


def choose_groups(
    files: Sequence[DataFile], may_join: Callable[[DataFile], bool] = lambda _: True
) -> list[Group]:
    """Return the groups of files to join, or an empty list if too few files would be saved.

    Only files that were written one after the other are joined, so a partition's rows keep their
    order.

    Args:
        files: All the files of a table.
        may_join: Tells whether a file can be copied. It is only asked about small files.
    """
    # A run is a sequence of small files that no large or uncopyable file interrupts.
    runs_by_partition: dict[object, list[list[DataFile]]] = defaultdict(lambda: [[]])
    oldest_first = sorted(
        files, key=lambda file: (file.modified, sorted(file.ranges.items()), file.path)
    )
    for file in oldest_first:
        runs = runs_by_partition[tuple(file.partition.values())]
        if file.size < FULL_BYTES and may_join(file):
            runs[-1].append(file)
        else:
            runs.append([])
    groups: list[Group] = []
    for runs in runs_by_partition.values():
        for run in runs:
            groups += _split_into_balanced_groups(run)
    saved_files = sum(len(group) - 1 for group in groups)
    if saved_files < SPARE_FILES:
        return []
    return groups


def limit_to_budget(groups: list[Group]) -> list[Group]:
    """Return the first groups, the last perhaps cut short, that one compaction may copy.

    The budget is _MOST_BYTES and _MOST_FILES. It bounds the time that a compaction adds to a write.
    Later compactions take the rest.
    """
    limited: list[Group] = []
    total_bytes = 0
    total_files = 0
    for group in groups:
        taken = []
        for file in group:
            if total_bytes >= _MOST_BYTES or total_files >= _MOST_FILES:
                break
            taken.append(file)
            total_bytes += file.size
            total_files += 1
        if len(taken) > 1:
            limited.append(taken)
    return limited


def _split_into_balanced_groups(run: Group) -> Iterator[Group]:
    """Yield the parts of a run in which no file is larger than all the others together.

    A larger file is left out, and splits the run in two. A part with too few files is left out too.

    A run is a sequence of small files of one partition. For example, the sizes 1, 1, 1, 1, 9, 1
    give one group, of the first four files.
    """
    if len(run) < _FEWEST_JOINED:
        return
    sizes = [file.size for file in run]
    if max(sizes) * 2 <= sum(sizes):
        yield run
        return
    largest_index = sizes.index(max(sizes))
    yield from _split_into_balanced_groups(run[:largest_index])
    yield from _split_into_balanced_groups(run[largest_index + 1 :])
