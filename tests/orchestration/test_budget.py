import logging
import queue
import threading
from logging.handlers import QueueHandler

import pytest

from dkops_assets.orchestration.sensors import tick_budget as budget


def test_a_failure_after_the_time_is_up_is_logged_without_its_text(monkeypatch):
    records, late = queue.Queue(), threading.Event()
    monkeypatch.setattr(logging.getLogger(budget.__name__), "handlers", [QueueHandler(records)])

    def work():
        late.wait()
        raise ConnectionResetError("http://127.0.0.1/secret")

    with pytest.raises(TimeoutError):
        budget.Budget(0.5).spend(work)
    late.set()
    assert (
        records.get(timeout=60).getMessage()
        == "Work that ran out of time has since failed: ConnectionResetError."
    )
