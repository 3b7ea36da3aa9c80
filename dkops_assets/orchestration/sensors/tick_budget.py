"""Keeps a sensor's tick within the 60 seconds that Dagster gives it, whatever it waits for."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from dkops_assets.background import in_background
from dkops_assets.errors import DkopsError

T = TypeVar("T")

# How long a tick may wait for storage or a webhook. The rest is left for reporting the result.
TICK_SECONDS = 40

_THREADS = 32
_MOST_PROBLEMS_SHOWN = 20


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


class Looks:
    """Looks at many sources or tables at once, so that one which fails or hangs stops no other.

    Args:
        redact: Removes secrets from a text, and words it for the UI.
        seconds: The time from now that all calls of `take` share.
    """

    def __init__(self, redact: Callable[[str], str], seconds: float) -> None:
        self._redact = redact
        self._deadline = time.monotonic() + seconds
        self._problems: list[str] = []

    def take(
        self, works: Mapping[str, Callable[[], T]], most_seconds: float = TICK_SECONDS
    ) -> dict[str, T]:
        """Call the functions on threads, and return the results that come in time, by name.

        Each of the others becomes a problem that `log_problems` tells of.
        """
        if not works:
            return {}
        seconds = max(0, min(most_seconds, self._deadline - time.monotonic()))
        pool = ThreadPoolExecutor(max_workers=_THREADS)
        futures = {name: pool.submit(work) for name, work in works.items()}
        answered = wait(futures.values(), seconds).done
        pool.shutdown(wait=False, cancel_futures=True)

        results = {}
        for name, future in futures.items():
            if future not in answered:
                self._problems.append(f"{name} did not answer in {seconds:.0f} seconds.")
                continue
            error = future.exception()
            if isinstance(error, DkopsError):
                self._problems.append(f"{name} cannot be watched: {error}")
            elif error:
                self._problems.append(f"{name} cannot be watched: {error!r}")
            else:
                results[name] = future.result()
        return results

    def log_problems(self, log: logging.Logger) -> str:
        """Log what went wrong so far as one warning, and return its text, which may be empty."""
        lines = self._problems[:_MOST_PROBLEMS_SHOWN]
        if len(self._problems) > len(lines):
            lines.append(f"{len(self._problems) - len(lines)} more were not read either.")
        text = self._redact("\n".join(lines))
        if text:
            log.warning(text)
        return text


def _log_late_failure(future: Future[T]) -> None:
    """Log the type of the error that abandoned work ended with. Its text may quote a secret."""
    error = future.exception()
    if error:
        logging.getLogger(__name__).warning(
            "Work that ran out of time has since failed: %s.", type(error).__name__
        )
