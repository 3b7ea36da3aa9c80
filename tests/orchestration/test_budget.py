"""Work that outlasts a sensor's tick."""

import logging
import queue
import threading
from logging.handlers import QueueHandler

import pytest

from dkops_assets.orchestration.sensors import tick_budget


def test_a_failure_after_the_time_is_up_is_logged_without_its_text(monkeypatch):
    records, late = queue.Queue(), threading.Event()
    monkeypatch.setattr(
        logging.getLogger(tick_budget.__name__), "handlers", [QueueHandler(records)]
    )

    def work():
        late.wait()
        raise ConnectionResetError("http://127.0.0.1/secret")

    with pytest.raises(TimeoutError):
        tick_budget.TimeBudget(0.5).run(work)
    late.set()
    assert (
        records.get(timeout=60).getMessage()
        == "Work that ran out of time has since failed: ConnectionResetError."
    )
