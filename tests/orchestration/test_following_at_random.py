"""After any order of changes, ticks and mishaps, the sensors bring all to what a model says."""

import json
import random
import shutil

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from dkops_assets import build_definitions
from dkops_assets.engine.session import Engine
from dkops_assets.orchestration.sensors import pending_deliveries
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from tests.orchestration.support import Daemon, execute, key
from tests.orchestration.test_following import export, fail_after_write, shown, unsynced
from tests.orchestration.test_following_restores import restore
from tests.support import jsonl

MOST_RUNS_TO_SETTLE = 4


class Story:
    """A project under a daemon, the things that can happen to it, and the rows it should have."""

    def __init__(self, shop, instance, monkeypatch, seed, has_gold):
        self.shop, self.instance, self.monkeypatch = shop, instance, monkeypatch
        self.random = random.Random(seed)
        self.has_gold = has_gold
        self.tables = ["bronze_o"]
        shop.bronze("o", "id LONG")
        if has_gold:
            shop.write("governance.yaml", {"rules": {"gold_is_thin": "off"}})
            shop.silver("o", "bronze_o", "id LONG")
            shop.gold("v", ["silver_o"], "id LONG", "select id from silver_o", mode="view")
            shop.gold("ids", ["gold_v"], "id LONG", "select id from gold_v")
            export(shop, "gold_ids")
            self.tables += ["silver_o", "gold_ids"]
        self.daemon = Daemon(shop, instance)
        self.landed, self.retracted = set(), set()
        self.backups = []
        self.request = None  # The run that the sensor has asked for, until it is launched.
        self.land()
        self.settle()
        self.back_up()

    # What people do

    def land(self):
        number = len(self.landed) + 1
        self.shop.land(f"o/{number}.json", jsonl({"id": number}))
        self.landed.add(number)

    def retract(self):
        loaded = [number for (number,) in self.shop.rows("bronze_o", "id") if number != 1]
        if loaded:
            number = self.random.choice(loaded)
            self.shop.cli("retract", "bronze_o", "--file", f"{number}.json")
            self.retracted.add(number)

    def undo_retraction(self):
        if self.retracted:
            number = self.random.choice(sorted(self.retracted))
            self.shop.cli("retract", "bronze_o", "--file", f"{number}.json", "--undo")
            self.retracted.remove(number)

    def run_elsewhere(self):
        engine = self.shop.engine() if self.has_gold else Engine(self.shop.project())
        entity = engine.project.entity(self.random.choice(self.tables))
        assert materialize(engine, entity, RunOptions.of_today()).status != "failed"

    def materialize_some(self):
        some = self.random.sample(self.tables, self.random.randint(1, len(self.tables)))
        assert execute(self.daemon.definitions, self.instance, list(map(key, some))).success

    def compact(self):
        self.shop.delta(self.random.choice(self.tables)).optimize.compact()

    def back_up(self):
        folder = self.shop.root.parent / f"backup{len(self.backups)}"
        shutil.copytree(self.shop.root / ".lake", folder)
        self.backups.append((folder, set(self.retracted)))

    def restore(self):
        folder, retracted = self.random.choice(self.backups)
        restore(folder, self.shop.root / ".lake")
        self.retracted = set(retracted)

    # What Dagster does

    def look(self):
        self.daemon.tick("landing_sensor")

    def tick_all(self):
        self.daemon.deliveries()
        self.daemon.tick("ledger_sensor")
        self.request = self.daemon.request() or self.request

    def restart(self):
        self.daemon.definitions = build_definitions(self.shop.root)

    def launch(self):
        request, self.request = self.request, None
        if request:
            self.daemon.launch(request)

    def launch_and_fail_after_writing(self):
        with self.monkeypatch.context() as patch:
            patch.setattr(FlowRun, "remember_contract", fail_after_write)
            self.launch()

    def cancel(self):
        request, self.request = self.request, None
        if request:
            status = dg.DagsterRunStatus.CANCELED
            create_run_for_test(self.instance, tags=request.tags, status=status)

    def go_on(self, count):
        events = [self.land, self.retract, self.tick_all, self.launch] * 2
        events += [self.undo_retraction, self.run_elsewhere, self.materialize_some, self.compact]
        events += [self.back_up, self.restore, self.look, self.tick_all, self.restart]
        events += [self.launch_and_fail_after_writing, self.cancel]
        for event in self.random.choices(events, k=count):
            print(event.__name__)  # Pytest shows the story if the test fails.
            event()

    def settle(self):
        """Let the sensors work until they are quiet, and then compare all with the model."""
        for _ in range(MOST_RUNS_TO_SETTLE):
            self.launch()
            self.tick_all()
            if not self.request:
                break
        assert (self.request, self.daemon.request("governance_sensor")) == (None, None)
        assert (self.daemon.deliveries(), self.daemon.request()) == (set(), None)

        expected = sorted(self.landed - self.retracted)
        for table in self.tables:
            assert self.shop.rows(table, "id") == [(number,) for number in expected], table
            assert shown(self.instance, table)["dagster/row_count"] == len(expected), table
        if self.has_gold:
            exported = json.loads((self.shop.root / "out/top.json").read_text())
            assert sorted(row["id"] for row in exported) == expected
        assert unsynced(self.daemon) == set()


@pytest.fixture(autouse=True)
def retry_at_once(monkeypatch):
    monkeypatch.setattr(pending_deliveries, "_FIRST_RETRY_SECONDS", 0)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 9))]
)
def test_bronze_ends_up_as_the_model_says(shop, instance, monkeypatch, seed):
    story = Story(shop, instance, monkeypatch, seed, has_gold=False)
    for _ in range(5):
        story.go_on(8)
        story.settle()


@pytest.mark.long
@pytest.mark.spark
@pytest.mark.parametrize("seed", range(2))
def test_gold_and_its_export_end_up_as_the_model_says(shop, instance, monkeypatch, seed):
    story = Story(shop, instance, monkeypatch, seed, has_gold=True)
    for _ in range(3):
        story.go_on(8)
        story.settle()
