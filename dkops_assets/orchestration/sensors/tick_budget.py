"""Keeps a sensor's tick within the 60 seconds that Dagster gives it, whatever it waits for."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from dkops_assets.background import in_background

T = TypeVar("T")

# How long a tick may wait for storage or a webhook. The rest is left for reporting the result.
TICK_SECONDS = 40


class TimeBudget:
    """A deadline, some seconds from now, that several calls share."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def run(self, work: Callable[[], T]) -> T:
        """Call a function on another thread, and return its result if it comes by the deadline.

        Raises:
            TimeoutError: The time is up. Work that has started is left to end by itself.
        """
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError
        future = in_background(work)
        if not wait([future], seconds_left).done:
            future.add_done_callback(_log_late_failure)
            raise TimeoutError
        return future.result()


def _log_late_failure(future: Future[T]) -> None:
    """Log the type of the error that abandoned work ended with. Its text may quote a secret."""
    error = future.exception()
    if error:
        logging.getLogger(__name__).warning(
            "Work that ran out of time has since failed: %s.", type(error).__name__
        )
