"""Runs work on a thread that nothing waits for at exit, so that an interrupted command ends at once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_THREADS = min(
    os.cpu_count() or 1, 4
)  # the one thread that hands out the work cannot keep more of them busy


def in_background(work: Callable[[], T], name: str | None = None) -> Future[T]:
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 - whoever asks for the result gets it
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def results_in_order(works: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield the result of each piece of work, with a few of them under way at once, so that memory stays bounded.

    It pays for work that runs without Python's lock, as Arrow's does.
    """
    under_way: deque[Future[T]] = deque()
    for work in works:
        under_way.append(in_background(work))
        if len(under_way) > _THREADS:
            yield under_way.popleft().result()
    while under_way:
        yield under_way.popleft().result()
