"""Splits a delivery into groups of files, and stages a group.

A group is the work of one thread, or of one Spark task. `files` calls this module on this machine,
and `executor_tasks` on a worker.
"""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import wait
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import IO, TypeVar

from dkops_assets.background import in_background
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import StagedFile
from dkops_assets.formats.staging import Stager
from dkops_assets.storage.files import FileInfo, Storage

T = TypeVar("T")
Group = list[tuple[int, FileInfo]]  # each file with its position in the delivery

_COST_OF_A_FILE = 64 * 2**10  # opening a file takes about as long as staging this many bytes
_BYTES_OF_A_TASK = 32 * 2**20
_FEWEST_TASKS = 8
_MOST_THREADS = 4  # each holds over 100 MB
_BYTES_WORTH_A_THREAD = 4 * 2**20
# A smaller file's time goes to Python, which runs one thread at a time. A larger file keeps the
# cores busy by itself.
_SMALLEST_FOR_THREADS = 128 * 2**10
_LARGEST_FOR_THREADS = 16 * 2**20


def split_for_tasks(files: Sequence[FileInfo]) -> list[Group]:
    """Return groups that are small enough to spread over a cluster, and to be cheap to repeat."""
    total_cost = sum(map(_estimate_cost, files))
    task_count = max(_FEWEST_TASKS, total_cost // _BYTES_OF_A_TASK)
    return split_evenly(files, task_count)


def split_evenly(files: Sequence[FileInfo], count: int) -> list[Group]:
    """Split files into at most `count` groups of neighbours, which take about equally long."""
    total = sum(map(_estimate_cost, files))
    groups: dict[int, Group] = {}
    cost_so_far = 0
    for position, file in enumerate(files):
        # The total cost is cut into `count` equal parts. A file joins the one that has its middle.
        middle = cost_so_far + _estimate_cost(file) // 2
        groups.setdefault(middle * count // total, []).append((position, file))
        cost_so_far += _estimate_cost(file)
    return list(groups.values())


def count_threads(plan: ReadingPlan, files: Sequence[FileInfo]) -> int:
    """Return how many of these files are worth staging at once on this machine."""
    size = sum(file.size for file in files)
    file_format = plan.source.file_format
    if file_format and file_format.is_held_whole:
        return 1  # such as a workbook, which takes many times the size of its file in memory
    if size < _SMALLEST_FOR_THREADS * len(files):
        return 1
    if any(file.size > _LARGEST_FOR_THREADS for file in files):
        return 1
    return max(1, min(os.cpu_count() or 1, _MOST_THREADS, size // _BYTES_WORTH_A_THREAD))


def stage_on_threads(
    storage: Storage, plan: ReadingPlan, files: Sequence[FileInfo], folder: Path, threads: int
) -> list[StagedFile | None]:
    """Stage files in a folder on this disk, as `stage_group` does.

    After a failure, no thread goes on writing.
    """
    if threads == 1:
        return stage_group(storage, plan, enumerate(files), folder)
    stopped = threading.Event()

    def stage(group: Group) -> list[StagedFile | None]:
        try:
            until_stopped = takewhile(lambda _: not stopped.is_set(), group)
            return stage_group(storage, plan, until_stopped, folder)
        except BaseException:
            stopped.set()
            raise

    futures = [in_background(partial(stage, group)) for group in split_evenly(files, threads)]
    try:
        wait(futures)
    finally:
        stopped.set()
        wait(futures)  # after an interrupt, each thread ends with the file that it is at
    results: list[StagedFile | None] = []
    for future in futures:
        results += future.result()
    return results


def stage_group(
    storage: Storage, plan: ReadingPlan, group: Iterable[tuple[int, FileInfo]], folder: Path
) -> list[StagedFile | None]:
    """Stage a group of files as Parquet, in a folder on this disk.

    Returns:
        A result for each file, or None if it changed or vanished meanwhile.
    """
    stager = Stager(plan, folder)
    results = [
        read_if_steady(storage, file, partial(stager.stage_file, position, file.name))
        for position, file in group
    ]
    stager.close()
    return results


def read_if_steady(storage: Storage, file: FileInfo, read: Callable[[IO[bytes]], T]) -> T | None:
    """Return what `read` makes of a file's bytes, or None if the file changed or vanished."""
    try:
        with storage.open(file.path) as stream:
            result = read(stream)
    except FileNotFoundError:
        if storage.stat(file.path):
            raise  # the file exists, so `read` has missed something else
        return None
    return result if is_steady(storage, file) else None


def is_steady(storage: Storage, file: FileInfo) -> bool:
    """Tell whether a file is still as it was listed."""
    now = storage.stat(file.path)
    return now is not None and file.is_unchanged_since(now.size, now.modified, now.mark)


def _estimate_cost(file: FileInfo) -> int:
    """Return how long a file takes to stage, as a number of bytes."""
    return file.size + _COST_OF_A_FILE
