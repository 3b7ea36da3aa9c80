import gc
import weakref

import pytest

from dkops_assets import ContractError, build_definitions
from dkops_assets.collector import collector_paused


class Cycle:
    def __init__(self):
        self.itself = self


def test_garbage_from_a_pause_is_still_collected():
    with collector_paused():
        garbage = weakref.ref(Cycle())
        assert not gc.isenabled()
    assert gc.isenabled()
    gc.collect()
    assert garbage() is None


def test_a_failed_load_turns_the_collector_on_again(tmp_path):
    with pytest.raises(ContractError):
        build_definitions(tmp_path / "missing")
    assert gc.isenabled()


def test_what_the_caller_froze_stays_frozen():
    frozen = weakref.ref(held := Cycle())
    gc.freeze()
    try:
        with collector_paused():
            del held
        gc.collect()
        assert frozen() is not None
    finally:
        gc.unfreeze()
