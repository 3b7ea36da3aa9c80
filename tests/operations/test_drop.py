"""`dkops drop` deletes a table without a contract, with all that is its own and nothing else."""

import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from dkops_assets.graph.model import Key
from dkops_assets.state.control import read_last_runs
from dkops_assets.state.store import load_state, save_state
from dkops_assets.validation.erasure_list import ErasureList, load_erasure_list, save_erasure_list
from tests.runner.test_renamed_tables import Crash, crash_at, feed, list_lake, load_orders, remove
from tests.support import Shop, jsonl, read_table


@pytest.fixture
def shop(shop, request):
    """A project whose Bronze tables are loaded without Spark, unless the test is marked for it."""
    if not request.node.get_closest_marker("spark"):
        shop.spark = None
    return shop


@pytest.fixture
def folder(shop):
    """The folder of bronze_orders, which has rows and has lost its contracts."""
    load_orders(shop)
    location = shop.location("bronze_orders")
    remove(shop, "orders")
    shop.bronze("other", "name STRING")
    return Path(location)


def refusal(shop, name="bronze_orders", *options):
    """Return why a drop is refused, and assert that it changed nothing."""
    before = list_lake(shop)
    error = shop.cli("drop", name, *options, status=1).stderr
    assert list_lake(shop) == before
    return error


def list_remains(shop):
    return [path for path in list_lake(shop) if "orders" in str(path.relative_to(shop.root))]


def test_a_table_goes_with_its_quarantine_and_state(shop, folder):
    erased = ErasureList().make_list_of("customer", [("number", "7")])
    save_erasure_list(shop.engine(), erased)
    for command in ("plan", "status"):
        assert "`dkops drop shop.bronze_orders`" in shop.cli(command).stdout
    before = list_lake(shop)
    preview = json.loads(shop.cli("drop", "bronze_orders", "--dry-run", "--json").stdout)
    assert (preview["dropped"], preview["rows"], preview["quarantined"]) == (False, 2, 1)
    assert list_lake(shop) == before

    assert "Dropped shop.bronze_orders" in shop.cli("drop", "bronze_orders").stdout
    assert not list_remains(shop) and (shop.root / "landing/orders/2.json").exists()
    assert "dropped" in read_last_runs(shop.engine())[Key("shop", "bronze_orders")]["notes"]
    assert load_erasure_list(shop.engine()) == erased
    assert "bronze_orders" not in shop.cli("plan").stdout
    assert "is left to drop" in refusal(shop)


@pytest.mark.parametrize("stride", [3, pytest.param(1, marks=pytest.mark.long)])
def test_a_drop_that_dies_at_any_step_is_finished_by_the_next(shop, folder, monkeypatch, stride):
    shutil.copytree(shop.root / ".lake", shop.root / "backup")
    for step in itertools.count(0, stride):
        shutil.rmtree(shop.root / ".lake")
        shutil.copytree(shop.root / "backup", shop.root / ".lake")
        with monkeypatch.context() as patch:
            crash_at(patch, step)
            try:
                shop.cli("drop", "bronze_orders")
                break
            except Crash:
                pass
        remains = {path.name for path in list_remains(shop)}
        if remains:
            assert remains == {"state.json"} or "dkops drop" in shop.cli("plan").stdout
            shop.cli("drop", "bronze_orders")
        assert not list_remains(shop)
        assert "dropped" in read_last_runs(shop.engine())[Key("shop", "bronze_orders")]["notes"]
    assert step > 5


def test_a_table_that_a_contract_describes_or_may_describe_stays(shop, folder):
    feed(shop, "orders")
    assert "still describes it" in refusal(shop)
    shop.bronze("orders", "id LONG", enabled=False)
    assert "still describes it" in refusal(shop)
    (shop.root / "tables/bronze/orders.json").write_text("{")
    refusal(shop)
    (shop.root / "tables/bronze/orders.json").unlink()
    assert "ingestion/batch/orders.json, which is still there" in refusal(shop)
    (shop.root / "ingestion/batch/orders.json").write_text("{")
    assert "orders.json" in refusal(shop)


def test_a_table_that_is_read_stays(shop, folder):
    shop.consumer("report", {"entity": "bronze_alias", "path": str(folder)})
    assert "read by shop.consumers/report" in refusal(shop)
    (shop.root / "consumers").rename(shop.root / "retired")
    shop.bronze("copy", "id LONG", format="delta", source={"path": str(folder)})
    assert "read by shop.bronze_copy" in refusal(shop)


def test_another_environments_table_stays(shop):
    environments = {"prod": {}, "dev": {"paths": {"landing": "dev_landing"}}}
    shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
    load_orders(shop)
    remove(shop, "orders")
    shop.bronze("other", "id LONG")
    assert 'belongs to the environment "prod"' in refusal(shop, "bronze_orders", "--env", "dev")
    shop.cli("drop", "bronze_orders", "--env", "prod")
    assert not list_remains(shop)


def test_the_state_of_another_environments_table_stays(shop):
    environments = {env: {"paths": {"checkpoint": ".lake/_checkpoints"}} for env in ("prod", "dev")}
    environments["dev"]["paths"]["lake"] = "dev_lake"
    shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
    load_orders(shop)
    remove(shop, "orders")
    shop.bronze("other", "id LONG")
    assert 'belongs to the environment "prod"' in refusal(shop, "bronze_orders", "--env", "dev")


def test_a_table_that_another_environment_reads_by_its_path_stays(shop, folder):
    environments = {
        "prod": {"paths": {"feed": "feed"}},
        "dev": {"paths": {"feed": str(folder.parent)}},
    }
    environments["dev"]["paths"]["lake"] = "dev_lake"
    shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
    shop.bronze("copy", "id LONG", format="delta", source={"path": "{path.feed}/orders"})
    assert "read by shop.bronze_copy" in refusal(shop)


def test_a_table_of_another_project_with_the_same_domain_stays(shop):
    load_orders(shop)
    neighbour = Shop(shop.root / "neighbour/shop")
    local = {"paths": {"lake": str(shop.root / ".lake")}}
    neighbour.write("dkops.yaml", {"environments": {"local": local}})
    neighbour.bronze("other", "name STRING")
    assert (
        "wrote it and still describes it" in neighbour.cli("drop", "bronze_orders", status=1).stderr
    )
    assert shop.rows("bronze_orders", "id") == [(1,), (2,)]


def test_a_table_of_a_domain_that_is_only_unlisted_is_neither_dropped_nor_moved(shop):
    feed(Shop(shop.root / "europe"), "orders")
    feed(Shop(shop.root / "asia"), "orders")
    shop.write("dkops.yaml", {"domains": ["europe"]})
    shop.land("orders/1.json", jsonl({"id": 1}))
    shop.run()
    shop.write("dkops.yaml", {"domains": ["asia"]})
    way_out = 'List the domain "europe" again'
    assert way_out in refusal(shop, "europe.bronze_orders")
    assert way_out in shop.run(failing=["bronze_orders"])["bronze_orders"].error


def test_a_second_spelling_of_a_table_in_use_stays(shop):
    load_orders(shop)
    states = shop.root / ".lake/_checkpoints/shop"
    # This is how a disk that ignores case shows a table whose name was respelled.
    (states / "bronze_Orders").symlink_to("bronze_orders")
    assert "under another name" in refusal(shop, "bronze_Orders")


def test_the_state_that_a_rename_left_goes_without_the_streams_checkpoint(shop, monkeypatch):
    def die(*arguments):
        raise Crash

    load_orders(shop)
    remove(shop, "orders")
    feed(shop, "sales", renamed_from="bronze_orders")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("dkops_assets.runner.preparation.table_move.remove_state_folder", die)
        shop.run()
    feed(shop, "sales")
    engine = shop.engine()
    key = Key("shop", "bronze_orders")
    state = load_state(engine, key)
    state.cursor.stream = replace(state.cursor.stream, suffix="streams")
    save_state(engine, key, state)
    offsets = f"{engine.settings.path('checkpoint')}/streams/{state.generation}/offsets/0"
    engine.storage.write(offsets, b"7")

    assert "was renamed, and its old state is left" in shop.cli("plan").stdout
    shop.cli("drop", "bronze_orders")
    assert not list_remains(shop) and engine.storage.read(offsets) == b"7"
    assert shop.rows("bronze_sales", "id") == [(1,), (2,)]


def test_nothing_goes_that_is_not_the_tables_own(shop, folder):
    for name in ("..", "shop/..", "shop.", "_locks", "../shop/bronze_orders"):
        assert "is left to drop" in refusal(shop, name)

    (folder / "notes.csv").write_text("mine")
    assert "files that are not the table's" in refusal(shop)
    (folder / "notes.csv").unlink()

    shutil.copytree(shop.root / ".lake/shop/_quarantine/bronze_orders", folder / "nested")
    assert "also holds another table" in refusal(shop)
    shutil.rmtree(folder / "nested")

    shop.table("bronze", "alias", "id LONG", type="EXTERNAL", location=str(folder))
    assert "shop.bronze_alias" in refusal(shop)
    (shop.root / "tables/bronze/alias.json").unlink()

    shop.bronze("other", "name STRING", source={"path": str(shop.root / "elsewhere")})
    shop.write("dkops.yaml", {"environments": {"local": {"paths": {"landing": f"{folder}/in"}}}})
    assert "paths.landing" in refusal(shop)
    (shop.root / "dkops.yaml").unlink()

    shutil.rmtree(folder)
    shutil.copytree(shop.root / ".lake/shop/_quarantine/bronze_orders", folder)
    assert "holds another table now" in refusal(shop)


def test_an_external_and_a_damaged_table_can_be_dropped(shop, folder):
    outside = shop.root / "elsewhere/people"
    shop.bronze("people", "id LONG", table={"type": "EXTERNAL", "location": str(outside)})
    shop.land("people/1.json", jsonl({"id": 1}))
    shop.run("bronze_people")
    remove(shop, "people")
    shop.cli("drop", "bronze_people")
    assert not outside.exists() and outside.parent.exists()

    next((folder / "_delta_log").glob("*1.json")).write_text("")
    shop.cli("drop", "bronze_orders")
    assert not list_remains(shop)


@pytest.mark.spark
def test_the_table_that_a_view_was_can_be_dropped(shop):
    shop.gold("one", [], "n LONG", "SELECT 1L AS n")
    shop.run()
    location = shop.location("gold_one")
    shop.gold("one", [], "n LONG", "SELECT 1L AS n", mode="view")
    shop.consumer("report", "gold_one")
    assert "is a view, and still has data" in shop.cli("plan").stdout
    assert read_table(location) == [{"n": 1}]
    shop.cli("drop", "gold_one")
    assert not Path(location).exists() and "dkops drop" not in shop.cli("plan").stdout
