"""Keeps Python's garbage collector away from loading, which makes many objects and no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # Thawed objects join the oldest generation, and so are not searched on their way through the younger ones.
            if not gc.get_freeze_count():  # what the calling program has frozen must stay so
                gc.freeze()
                gc.unfreeze()
            gc.enable()
