"""Makes Ctrl-C and SIGTERM end a command or a Dagster step as interrupted.

Libraries catch the interruption, turn it into errors of their own, or replace the signals'
handlers. The two context managers here undo that.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def interruptible() -> Iterator[None]:
    """End the block with KeyboardInterrupt if either signal arrives in it.

    That is the one exception after which py4j cancels its call to the JVM. It is raised even if
    the block has caught it, or has turned it into another error.
    """
    if threading.current_thread() is not threading.main_thread():  # no other thread gets signals
        yield
        return
    received: list[int] = []

    def interrupt(number: int, _: FrameType | None) -> None:
        received.append(number)
        raise KeyboardInterrupt

    with keeping_signal_handlers():
        for number in _SIGNALS:
            # An ignored signal stays ignored, as in a shell script's background job.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, interrupt)
        try:
            yield
        except Exception as error:
            if received:
                raise KeyboardInterrupt from error
            raise
    if received:
        raise KeyboardInterrupt


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Put back the handlers of both signals after a block that replaces them."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS if is_main_thread}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None:  # None stands for one that Python did not install
                signal.signal(number, handler)
