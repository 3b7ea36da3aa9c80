"""Seeded sequences in which a developer edits contracts while production goes on.

Production is run by an `Operator`, and has its own contracts. After each of the developer's runs,
every table as dev reads it equals a rebuild from production's deliveries under dev's contracts,
dev's lake holds only what differs, and production's lake is as it was.

DKOPS_SEQUENCES sets how many sequences there are, and DKOPS_SEED the first one's seed.
"""

import json
import os
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from tests.deferral.environments import Dev
from tests.support import in_order
from tests.whole.faults.harness import STEPS, Crash, crashing_after
from tests.whole.laws.operating import (
    BRONZE,
    COPY,
    EDITS,
    GOLD,
    HISTORY,
    SILVER,
    SITE,
    TABLES,
    Operator,
)

FIRST = int(os.environ.get("DKOPS_SEED", "1"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("DKOPS_SEQUENCES", "12")))
STORIES = (
    ("edit", "run", "deliver", "run"),
    ("edit", "run", "retract", "run"),
    ("edit", "run", "revert", "deliver", "run", "edit", "run"),
    ("edit", "run", "revert", "deliver", "redo", "run"),
    ("edit", "edit", "run", "revert_one", "run"),
    ("edit", "run", "merge", "run"),
    ("edit", "crash", "deliver", "run"),
    ("declare_note", "run", "deliver", "run", "revert", "run"),
    ("declare_note", "crash", "retract", "run", "merge", "run"),
    ("edit", "run", "declare_note", "run"),
    ("release_other_edit", "run"),
)
# The tables whose recipe each setting is part of, and those below them.
BELOW_SILVER = {SILVER, COPY, GOLD}
REACH = {
    "factor": BELOW_SILVER,
    "needs_team": BELOW_SILVER,
    "n_as_text": BELOW_SILVER,
    "only_even": BELOW_SILVER | {HISTORY},
    "aggregate": {GOLD},
}


class Developer:
    """A person with a branch of an operator's project. Each step of `STORIES` is a method."""

    def __init__(self, shop, seed):
        self.operator = operator = Operator(shop, seed)
        operator.contracts = replace(operator.contracts, gold_deletes=True)
        operator.write_contracts()
        self.rng = operator.rng
        self.dev = Dev(shop)
        export = {"from": GOLD, "format": "json", "path": "{path.site}/total.json"}
        shop.consumer(SITE, GOLD, exports=[export])
        self.contracts = operator.contracts
        self.reverted = self.contracts
        self.has_note = False

    def play(self, stories):
        self.deliver()
        for story in stories:
            for step in story:
                self.operator.done.append(f"dev: {step}")
                getattr(self, step)()

    # Production

    def deliver(self):
        self.operator.deliver()
        self.operator.run(mends=True)

    def retract(self):
        self.operator.retract_delivery()
        self.operator.run(mends=True)

    def merge(self):
        self.operator.contracts = self.contracts
        if self.has_note:
            self.operator.declare_note()
        self.operator.write_contracts()
        self.operator.run(mends=True)

    def release_other_edit(self):
        """Have production run a colleague's edit, which the branch lacks."""
        self.operator.edit()
        self.operator.run(mends=True)

    # The branch

    def edit(self):
        key = self.rng.choice(list(EDITS))
        other = next(value for value in EDITS[key] if value != getattr(self.contracts, key))
        self.contracts = replace(self.contracts, **{key: other})

    def declare_note(self):
        self.has_note = True

    def revert(self):
        self.reverted = self.contracts
        self.contracts = self.operator.contracts
        self.has_note = self.operator.note != "rescued"

    def redo(self):
        self.contracts = self.reverted

    def revert_one(self):
        for key in self.list_edits()[:1]:
            self.contracts = replace(self.contracts, **{key: getattr(self.operator.contracts, key)})

    def list_edits(self):
        released = self.operator.contracts
        return [key for key in EDITS if getattr(self.contracts, key) != getattr(released, key)]

    def list_differing_tables(self):
        if self.has_note and self.operator.note == "rescued":
            return set(TABLES)
        return {name for key in self.list_edits() for name in REACH[key]}

    @contextmanager
    def on_branch(self):
        """Put the branch's contracts in place, and check that production's lake stays as it is."""
        operator = self.operator
        released = operator.contracts, operator.note
        operator.contracts = self.contracts
        operator.note = "declared" if self.has_note else "rescued"
        operator.write_contracts()
        before = self.dev.read_production()
        yield
        assert self.dev.read_production() == before, "dev has changed production"
        operator.contracts, operator.note = released
        operator.write_contracts()

    def crash(self):
        with self.on_branch(), suppress(Crash), crashing_after(self.rng.choice(STEPS)):
            self.dev.run()

    def run(self):
        differing = self.list_differing_tables()
        with self.on_branch():
            outcomes = self.dev.run()
            built = {name for name in TABLES if outcomes[name].status != "deferred"}
            assert built == differing == self.dev.list_stored()
            self.check_tables()
            statuses = json.loads(self.dev.cli("status", "--json").stdout)["tables"]
            assert not any(status["behind"] or status["error"] for status in statuses), statuses

    def check_tables(self):
        """Hold each table, as dev reads it, to the model."""
        dev = self.dev
        contracts = self.contracts
        bronze = self.operator.feed.rows()
        assert dev.rows(BRONZE, "id n team") == in_order(row[:3] for row in bronze)
        assert dev.rows(HISTORY, "id team _valid_from _valid_to") == in_order(
            contracts.history(bronze)
        )
        silver, _ = contracts.silver(bronze)
        assert dev.rows(SILVER, "id n team") == in_order(row[:3] for row in silver)
        if self.has_note:
            assert dev.rows(SILVER, "id note") == in_order(
                (row[0], f"note {row[3]}") for row in silver
            )
        copy = in_order((id, int(n), team) for id, n, team, _ in silver)
        assert dev.rows(COPY, "id n team") == copy
        gold = in_order(contracts.gold(copy))
        assert dev.rows(GOLD, "team n") == gold
        exported = json.loads((dev.root / "dev-site/total.json").read_text())
        assert in_order((row["team"], row["n"]) for row in exported) == gold


@pytest.mark.spark
@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_a_deferring_environment_equals_a_rebuild(shop, seed):
    developer = Developer(shop, seed)
    # Consecutive seeds start with each story in turn.
    stories = [STORIES[(seed - 1) % len(STORIES)], developer.rng.choice(STORIES)]
    try:
        developer.play(stories)
    except AssertionError as error:
        steps = developer.operator.done
        error.add_note("\n".join([f"With DKOPS_SEED={seed} DKOPS_SEQUENCES=1:", *steps]))
        raise
