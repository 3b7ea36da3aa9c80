"""Bronze under `defer_to`, and the key itself. None of this needs Spark."""

import json
import shutil
from pathlib import Path

import dagster as dg
import pytest

from dkops_assets import load_project
from dkops_assets.engine.session import Engine
from dkops_assets.operations.source_tokens import compute_source_token
from tests.deferral.environments import Dev
from tests.orchestration.support import Daemon
from tests.support import jsonl, read_table, said

BRONZE = "bronze_orders"


@pytest.fixture
def dev(shop, monkeypatch):
    monkeypatch.setattr(Engine, "_open_session", lambda _: pytest.fail("Spark was started."))
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    shop.spark = None
    dev = Dev(shop)
    shop.bronze("orders", "id LONG")
    shop.land("orders/1.json", jsonl({"id": 1}))
    shop.run()
    return dev


def edit(shop):
    shop.bronze("orders", "id LONG", source={"null_values": ["-"]})


def ask(dev, *arguments):
    return json.loads(dev.cli(*arguments, "--json").stdout)


@pytest.mark.parametrize(
    ("targets", "words"),
    [
        ({"dev": "prd"}, 'there is no environment "prd". Did you mean "prod"?'),
        ({"dev": "dev"}, "cannot defer to itself"),
        ({"dev": "test", "test": "prod"}, '"test" defers too'),
    ],
)
def test_a_mistaken_target_is_an_error(shop, targets, words):
    environments = {"prod": {}}
    for name, target in targets.items():
        environments[name] = {"defer_to": target, "paths": {"lake": name}}
    shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
    output = shop.cli("check", status=1).output
    assert "environments.dev.defer_to" in output and words in output


def test_commands_read_a_deferred_table_in_production_and_change_nothing(shop, dev):
    before = dev.read_production()
    outcome = dev.run(full_refresh=True)[BRONZE]
    assert (outcome.status, outcome.row_count) == ("deferred", 1)
    assert "--full-refresh leaves this table as it is" in said(outcome)
    assert [row["id"] for row in ask(dev, "show", BRONZE)] == [1]
    assert [(entry["file"], entry["state"]) for entry in ask(dev, "files", BRONZE)] == [
        ("1.json", "loaded")
    ]
    status = ask(dev, "status")["tables"][0]
    assert (status["deferred_to"], status["rows"], status["behind"]) == ("prod", 1, False)
    assert ask(dev, "ls")[0]["location"] == shop.location(BRONZE)
    assert ask(dev, "plan")["tables"] == ask(dev, "apply")["tables"] == []
    assert ask(dev, "maintain")["tables"] == ask(dev, "maintain", "--purge")["tables"] == []
    assert ask(dev, "report")["problems"] == []
    for refused in (
        ("retract", BRONZE, "--delivery", 1),
        ("accept", BRONZE, "--delivery", 1),
        ("maintain", BRONZE),
    ):
        assert "--env prod" in dev.cli(*refused, status=1).output
    assert dev.read_production() == before and not dev.list_stored()


@pytest.mark.parametrize(
    ("keys", "is_built"),
    [
        ({"table": {"comment": "Sales", "freshness": "1d"}}, False),
        ({"table": {"checks": [{"name": "small", "expr": "id < 9"}]}}, False),
        ({"table": {"checks": [{"name": "small", "expr": "id < 9", "on_failure": "fail"}]}}, True),
        ({"source": {"path": "{path.landing}/orders/*.json"}}, True),
        ({"source": {"on_change": "append"}}, True),
        ({"filter": "id > 0"}, True),
    ],
)
def test_only_an_edit_that_can_change_rows_ends_the_deferral(shop, dev, keys, is_built):
    shop.bronze("orders", "id LONG", **keys)
    assert bool(dev.list_built()) == is_built


def test_an_edited_bronze_has_productions_deliveries_until_the_edit_is_undone(shop, dev):
    shutil.rmtree(shop.root / "landing")
    edit(shop)
    assert "differs from prod's (source)" in dev.cli("plan").output
    before = dev.read_production()
    dev.write("inbox/orders/test.json", jsonl({"id": 7}))
    dev.run()
    assert dev.rows(BRONZE, "id") == [(1,), (7,)]
    assert dev.run()[BRONZE].status == "unchanged"
    assert "--env prod" in dev.cli("retract", BRONZE, "--delivery", 1, status=1).output
    assert dev.read_production() == before

    shop.bronze("orders", "id LONG")
    shop.land("orders/2.json", jsonl({"id": 2}))
    shop.run()
    edit(shop)
    assert ask(dev, "status")["tables"][0]["waiting"] == ["prod"]
    dev.run()
    assert dev.rows(BRONZE, "id") == [(1,), (2,), (7,)]

    shop.bronze("orders", "id LONG")
    assert dev.rows(BRONZE, "id") == [(1,), (2,)]
    assert dev.run()[BRONZE].status == "deferred" and not dev.list_stored()


def test_a_first_reader_of_dated_snapshots_needs_a_ledger_that_dates_empty_files(shop, dev):
    shop.bronze("stock", "id LONG; day DATE")
    shop.land("stock/1.json", jsonl({"id": 1, "day": "2026-05-01"}))
    shop.run()
    shop.silver("stock", "bronze_stock", "id LONG; day DATE", snapshot_col="day")
    assert dev.list_built() == {"bronze_stock", "silver_stock"}


def test_an_interrupted_copy_is_made_again(shop, dev, monkeypatch):
    def fail(*_):
        raise OSError("The disk is full.")

    edit(shop)
    with monkeypatch.context() as patch:
        patch.setattr("dkops_assets.deferral.bronze_copy.save_state", fail)
        dev.run(failing=[BRONZE])
    Path(dev.location(BRONZE), "_delta_log", f"{0:020}.json").unlink()
    dev.run()
    assert dev.rows(BRONZE, "id") == [(1,)]


def test_a_renamed_bronze_starts_from_productions_table(shop, dev):
    before = dev.read_production()
    for file in ("tables/bronze/orders.json", "ingestion/batch/orders.json"):
        (shop.root / file).unlink()
    source = {"path": "{path.landing}/orders"}
    shop.bronze("sales", "id LONG", source=source, table={"renamed_from": BRONZE})
    dev.run()
    assert dev.rows("bronze_sales", "id") == [(1,)] and dev.read_production() == before


def test_a_new_feed_is_built_here_until_production_has_it(shop, dev):
    shop.bronze("returns", "id LONG")
    dev.write("inbox/returns/test.json", jsonl({"id": 7}))
    dev.run()
    assert dev.rows("bronze_returns", "id") == [(7,)]
    shop.land("returns/1.json", jsonl({"id": 3}))
    shop.run()
    dev.run()
    assert dev.rows("bronze_returns", "id") == [(3,)] and not dev.list_stored()


def test_a_table_from_before_the_deferral_is_replaced_only_on_request(shop, dev):
    settings = (shop.root / "dkops.yaml").read_text()
    shop.write("dkops.yaml", settings.replace("defer_to: prod", "runtime: spark"))
    dev.write("inbox/orders/old.json", jsonl({"id": 9}))
    dev.run()
    shutil.rmtree(shop.root / "inbox")
    shop.write("dkops.yaml", settings)
    dev.run()
    assert dev.rows(BRONZE, "id") == [(1,)] and dev.list_stored() == {BRONZE}
    edit(shop)
    assert "--full-refresh" in dev.run(failing=[BRONZE])[BRONZE].error
    dev.run(full_refresh=True)
    assert dev.rows(BRONZE, "id") == [(1,)]


def test_a_table_of_an_earlier_release_is_copied_and_not_migrated(shop, dev):
    (file,) = (shop.root / ".lake/_checkpoints").rglob("state.json")
    state = json.loads(file.read_text())
    del state["contract"]
    file.write_text(json.dumps(state | {"format": 2}))
    before = dev.read_production()
    dev.run()
    assert dev.rows(BRONZE, "id") == [(1,)] and dev.read_production() == before
    shop.run()
    assert not dev.list_built()


def test_a_deferred_table_that_is_gone_fails_the_run(shop, dev):
    shutil.rmtree(shop.location(BRONZE))
    assert "is gone" in dev.run(failing=[BRONZE])[BRONZE].error


def test_a_long_lived_project_sees_productions_deliveries_and_releases(shop, dev):
    edit(shop)
    project = load_project(shop.root, "dev")
    entity = project.entity(BRONZE)
    first_token = compute_source_token(Engine(project), entity, 0)
    assert compute_source_token(Engine(project), entity, 0) == first_token
    assert not Engine(project).project.is_deferred(entity)
    shop.run()
    assert Engine(project).project.is_deferred(entity)
    second_token = compute_source_token(Engine(project), entity, 0)
    shop.land("orders/2.json", jsonl({"id": 2}))
    shop.run()
    assert len({first_token, second_token, compute_source_token(Engine(project), entity, 0)}) == 3


def test_dagsters_sensors_start_a_run_when_production_has_loaded_a_delivery(shop, dev):
    edit(shop)
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(shop, instance, env="dev")
        assert daemon.deliveries() and not daemon.deliveries()
        shop.bronze("orders", "id LONG")
        shop.land("orders/2.json", jsonl({"id": 2}))
        assert not daemon.deliveries()
        shop.run()
        before = dev.read_production()
        assert daemon.deliveries() and daemon.launch(daemon.request()).success
    edit(shop)
    assert dev.rows(BRONZE, "id") == [(1,), (2,)] and dev.read_production() == before


@pytest.mark.parametrize("is_edit_undone", [True, False])
def test_the_only_copy_of_a_delivery_is_discarded_only_on_request(shop, dev, is_edit_undone):
    edit(shop)
    dev.write("inbox/orders/only.json", jsonl({"id": 7}))
    dev.write("inbox/orders/shared.json", jsonl({"id": 2}))
    dev.run()
    own_table = dev.location(BRONZE)
    shutil.rmtree(shop.root / "inbox")
    shop.bronze("orders", "id LONG")
    shop.land("orders/2.json", jsonl({"id": 2}))
    shop.run()
    if not is_edit_undone:
        edit(shop)
    error = dev.run(failing=[BRONZE])[BRONZE].error
    assert "no longer has: only.json." in error and "--full-refresh" in error
    assert sorted(row["id"] for row in read_table(own_table)) == [1, 2, 7]
    dev.run(full_refresh=True)
    assert dev.rows(BRONZE, "id") == [(1,), (2,)]
    assert bool(dev.list_stored()) != is_edit_undone


def test_a_copy_follows_a_backup_that_production_has_restored(shop, dev, tmp_path):
    shutil.copytree(shop.root / ".lake", tmp_path / "backup")
    for id in (2, 3):
        shutil.rmtree(shop.root / ".lake")
        shutil.copytree(tmp_path / "backup", shop.root / ".lake")
        shop.bronze("orders", "id LONG")
        shop.land("orders/2.json", jsonl({"id": id}))
        shop.run()
        edit(shop)
        dev.run()
        assert dev.rows(BRONZE, "id") == [(1,), (id,)]
