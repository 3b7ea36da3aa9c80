"""The law of `plan --rows`: it predicts exactly what the next run does, and writes nothing.

The operator of `operating.py` plays its stories. Before each of its runs, this one asks for the
prediction, and compares it with a whole run. That run is then undone, so that the story goes on as
its model expects. With an odd seed, it asks from an environment that defers to production, after
running there. DKOPS_SEED and DKOPS_SEQUENCES choose the seeds, as in `test_sequences.py`.
"""

import os
import shutil
from collections import Counter
from contextlib import contextmanager

import pytest

from dkops_assets.engine.session import Engine
from dkops_assets.operations.rehearsal.next_run import load_deferred_project, predict_next_run
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from tests.deferral.environments import Dev
from tests.operations.test_rehearsal import describe_files
from tests.whole.laws.operating import (
    BRONZE,
    COPY,
    GOLD,
    HISTORY,
    SILVER,
    SITE,
    TABLES,
    Operator,
    find_failures,
)

FIRST = int(os.environ.get("DKOPS_SEED", "1"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("DKOPS_SEQUENCES", "20")))
INPUT_OF = {HISTORY: BRONZE, SILVER: BRONZE, COPY: SILVER, GOLD: COPY, SITE: GOLD}
KEYS = {HISTORY: ("id", "_valid_from"), SILVER: ("id",), COPY: ("id",), GOLD: ("team",)}
COMPARED = ("id", "n", "team", "note", "_rescued_data", "_valid_from", "_valid_to", "_is_current")
# The status that a run's outcome must have been predicted with, given whether anything differs.
STATUS_OF_DIFFERENCE = {True: "changed", False: "unchanged"}


def count_differences(before, after, columns, keys):
    """Return how many rows were added, removed and changed. A retyped value is compared as text."""

    def pick(rows, names):
        return [tuple(str(row[name]) for name in names) for row in rows]

    if not keys:
        old, new = Counter(pick(before, columns)), Counter(pick(after, columns))
        return (new - old).total(), (old - new).total(), 0
    old, new = (
        dict(zip(pick(rows, keys), pick(rows, columns), strict=True)) for rows in (before, after)
    )
    changed = [key for key in old.keys() & new.keys() if old[key] != new[key]]
    return len(new.keys() - old.keys()), len(old.keys() - new.keys()), len(changed)


class Reviewer(Operator):
    """An operator who reads the plan before each run."""

    def __init__(self, shop, seed):
        super().__init__(shop, seed)
        self.dev = None
        if seed % 2:
            self.dev = Dev(shop)
            export = {"from": GOLD, "format": "json", "path": "{path.site}/total.json"}
            shop.consumer(SITE, GOLD, exports=[export])

    def run(self, mends=False, **options):
        if self.dev:
            self.run_dev()
        self.check_prediction()
        super().run(mends, **options)

    def intrude(self):
        if not self.dev:  # An environment that defers has a lake of its own.
            super().intrude()

    def run_dev(self):
        """Fill dev's lake with what differs. A failure there must not change the plan either."""
        options = RunOptions("dev", self.shop.today(self.day))
        for name in TABLES:
            engine = self.dev.engine()
            entity = engine.project.entity(name)
            if name != self.paused and not engine.project.is_deferred(entity):
                outcome = materialize(engine, entity, options)
                self.done.append(f"  dev: {name} {outcome.status}")

    def predict(self):
        """Return the prediction of production's next run, as `dkops plan --rows` makes it."""
        engine = self.shop.engine()
        if self.dev:
            engine = Engine(load_deferred_project(self.dev.project()), self.shop.spark())
        return predict_next_run(engine, options=RunOptions("plan", self.shop.today(self.day)))

    def check_prediction(self):
        """Hold the prediction to a real run of everything, and undo that run."""
        untouched = describe_files(self.shop.root)
        prediction = self.predict()
        assert describe_files(self.shop.root) == untouched
        changes = {change.key.entity.split("/")[-1]: change for change in prediction.changes}
        self.done.append(
            f"  predicted: { {name: change.status for name, change in changes.items()} }"
        )

        stopped = set()
        with self.undoing():
            for name in (*TABLES, SITE):
                change = changes.get(name)
                if name == self.paused:
                    continue
                if INPUT_OF.get(name) in stopped:
                    assert change.status == "skipped", name
                    stopped.add(name)
                    continue
                check = self.check_export if name == SITE else self.check_table
                outcome, differs = check(name, change)
                status = "failed" if outcome.error else STATUS_OF_DIFFERENCE[differs]
                assert (change.status if change else "unchanged") == status, (name, change)
                if outcome.error:
                    assert change.reason == outcome.error
                    stopped.add(name)

    def check_table(self, name, change):
        """Run a table, and hold its predicted rows and checks to the result.

        Returns the outcome, and whether the table differs afterwards.
        """
        before, old_types = self.shop.records(name), self.read_types(name)
        outcome = self.materialize(name)
        after, new_types = self.shop.records(name), self.read_types(name)
        columns = [column for column in new_types if column in old_types or not old_types]
        counts = count_differences(before, after, columns, KEYS.get(name))
        if change:
            assert (change.rows.added, change.rows.removed, change.rows.changed) == counts, name
            assert change.quarantined == outcome.rows_quarantined, name
            assert change.warnings == outcome.warnings, name
            failures = {check.name: check.count for check in change.failed_checks}
            assert failures == find_failures(outcome), name
        else:
            assert all(check.passed or check.is_earlier for check in outcome.checks), name
        return outcome, any(counts) or old_types != new_types

    def check_export(self, name, change):
        """Run the export, and return its outcome and whether its file differs afterwards."""
        before = self.read_export()
        outcome = self.materialize(name)
        differs = self.read_export() != before
        if differs:
            assert [file.status for file in change.files] == [
                "added" if before is None else "changed"
            ]
        return outcome, differs

    def read_types(self, name):
        """Return the type of each of a table's compared columns. Empty if there is no table."""
        if not os.path.isdir(f"{self.shop.location(name)}/_delta_log"):
            return {}
        fields = self.shop.delta(name).schema().fields
        return {field.name: str(field.type) for field in fields if field.name in COMPARED}

    @contextmanager
    def undoing(self):
        """Put the lake and the exported files back after the block, with their times."""
        folders = [self.shop.root / ".lake", self.shop.root / "site"]
        saved = self.shop.root.with_name("saved")
        for folder in filter(os.path.isdir, folders):
            shutil.copytree(folder, saved / folder.name)
        yield
        for folder in filter(os.path.isdir, folders):
            shutil.rmtree(folder)
            if (saved / folder.name).exists():
                (saved / folder.name).rename(folder)
        self.shop.spark().catalog.clearCache()


@contextmanager
def naming_the_steps(reviewer, seed):
    try:
        yield
    except AssertionError as error:
        error.add_note("\n".join([f"With DKOPS_SEED={seed} DKOPS_SEQUENCES=1:", *reviewer.done]))
        raise


@pytest.mark.spark
def test_the_run_after_a_random_edit_and_delivery_is_predicted(shop):
    reviewer = Reviewer(shop, FIRST)
    with naming_the_steps(reviewer, FIRST):
        reviewer.deliver()
        shop.run()
        reviewer.edit()
        reviewer.deliver()
        reviewer.check_prediction()


@pytest.mark.spark
@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_every_run_of_a_sequence_is_predicted(shop, seed):
    reviewer = Reviewer(shop, seed)
    with naming_the_steps(reviewer, seed):
        reviewer.play(3)
