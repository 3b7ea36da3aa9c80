"""Keeps a sensor's tick within the 60 seconds that Dagster gives it, whatever it waits for."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
TICK_SECONDS = 40


class Budget:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def spend(self, work: Callable[[], T]) -> T:
        """Raises TimeoutError once the time is up. The work is then left to end by itself."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        future = Future[T]()

        def run() -> None:
            try:
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001 - it is raised in the caller
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future.result(left)
