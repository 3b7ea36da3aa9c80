"""Keeps a sensor's tick within the 60 seconds that Dagster gives it, whatever it waits for."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from dkops_assets.background import in_background

T = TypeVar("T")
TICK_SECONDS = 40


class Budget:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def spend(self, work: Callable[[], T]) -> T:
        """Raises TimeoutError once the time is up. The work is then left to end by itself."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        future = in_background(work)
        if not wait([future], left).done:
            future.add_done_callback(_log_failure)
            raise TimeoutError
        return future.result()


def _log_failure(future: Future[T]) -> None:
    if error := future.exception():  # its text may quote a secret
        logging.getLogger(__name__).warning(
            "Work that ran out of time has since failed: %s.", type(error).__name__
        )
