"""Runs work on daemon threads, so that an interrupted command ends at once.

Python waits at exit for the threads of a `ThreadPoolExecutor`, but not for these.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

# The one thread that hands out the work cannot keep more than four others busy.
_THREADS = min(os.cpu_count() or 1, 4)


def in_background(work: Callable[[], T], name: str | None = None) -> Future[T]:
    """Start a function on a new daemon thread, and return a future of its result or error.

    Args:
        work: The function to call.
        name: The thread's name.
    """
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 - whoever asks for the result gets it
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def results_in_order(works: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Call functions on a few threads at once, and yield their results in the order given.

    This pays for work that releases Python's global lock, as Arrow's does.

    Args:
        works: The functions. Only a few are taken ahead of the results, to bound the memory used.
    """
    running: deque[Future[T]] = deque()
    for work in works:
        running.append(in_background(work))
        if len(running) > _THREADS:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
