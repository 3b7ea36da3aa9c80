"""Seeded sequences of deliveries, repairs, edits and accidents.

DKOPS_SEQUENCES sets how many there are, and DKOPS_SEED the first one's seed. The seed chooses the
stores, unless DKOPS_STORES is auto, spark or alternating.
"""

import os

import pytest

from dkops_assets.bronze.repairs.retraction import Retraction
from dkops_assets.runner import gate
from dkops_assets.state import recovery
from dkops_assets.state.view import TableView
from tests.support import Shop
from tests.tables.stores.choosing import STORES, use_stores
from tests.whole.laws.operating import Operator

FIRST = int(os.environ.get("DKOPS_SEED", "1"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("DKOPS_SEQUENCES", "40")))
QUICK = len(SEEDS) if "DKOPS_SEQUENCES" in os.environ else 2
STORIES = 3


def play(shop, seed):
    operator = Operator(shop, seed)
    try:
        operator.play(STORIES)
    except AssertionError as error:
        error.add_note("\n".join([f"With DKOPS_SEED={seed} DKOPS_SEQUENCES=1:", *operator.done]))
        raise


def marks_of(position):
    """CI plays the first few seeds, and the very first also under a user's settings."""
    if position >= QUICK:
        return [pytest.mark.long]
    return [] if position else [pytest.mark.user_settings]


@pytest.mark.spark
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=marks_of(at)) for at, seed in enumerate(SEEDS)]
)
def test_the_law_holds_after_every_run(shop, seed, monkeypatch):
    use_stores(monkeypatch, os.environ.get("DKOPS_STORES") or STORES[seed % len(STORES)], seed)
    play(shop, seed)


def without_seeing_restored_state(patch):
    patch.setattr(recovery, "_is_behind", lambda *_: False)


def without_rebuilding_after_an_edit(patch):
    patch.setattr(TableView, "edits_since_written", lambda *_: set())


def without_the_gate(patch):
    patch.setattr(gate, "admit", lambda *_, **__: None)


def without_retracting_the_refused_delivery(patch):
    patch.setattr(
        Retraction, "_find_newest_deliveries", lambda self, name: self._ledger.versions(name)[-1:]
    )


@pytest.mark.long
@pytest.mark.parametrize(
    "sabotage",
    [
        without_seeing_restored_state,
        without_rebuilding_after_an_edit,
        without_the_gate,
        without_retracting_the_refused_delivery,
    ],
)
def test_the_sequences_fail_without_a_guard(shop, monkeypatch, sabotage):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError) as failure:
        for seed in range(1, 41):
            play(Shop(shop.root / str(seed) / "shop", shop.spark), seed)
    print(failure.value, *failure.value.__notes__)
