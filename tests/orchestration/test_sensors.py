"""The sensors that notice deliveries and start runs."""

import os
import shutil

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from tests.orchestration.support import Daemon, execute, key, selected, write_elsewhere
from tests.support import Shop, jsonl

ROW = jsonl({"id": 1})


def test_a_settled_file_is_recorded_once_and_requests_all_downstream(shop, instance):
    for name in ("a", "b"):
        shop.bronze(name, "id LONG")
        shop.silver(name, f"bronze_{name}", "id LONG")
    daemon = Daemon(shop, instance)
    growing = shop.land("a/1.json", ROW)
    os.utime(growing, None)
    assert (daemon.deliveries(), daemon.request()) == (set(), None)
    shop.land("a/1.json", ROW)
    assert daemon.deliveries() == {"landing_a"}
    assert daemon.deliveries() == set()
    assert selected(daemon.request()) == {"bronze_a", "silver_a"}


def test_an_input_that_was_never_built_joins_the_run(shop, instance):
    for name in "abc":
        shop.bronze(name, "id LONG")
    for name in "ab":
        shop.silver(name, f"bronze_{name}", "id LONG")
    shop.gold(
        "all", ["silver_a", "silver_b", "bronze_c"], "n LONG", "select count(*) n from silver_a"
    )
    shop.land("a/1.json", ROW)
    daemon = Daemon(shop, instance)
    assert execute(daemon.definitions, instance, [key("bronze_c")]).success
    daemon.deliveries()
    assert selected(daemon.request()) == {
        "bronze_a",
        "silver_a",
        "bronze_b",
        "silver_b",
        "gold_all",
    }


def test_one_run_at_a_time_and_a_run_that_died_is_repeated(shop, instance):
    shop.bronze("a", "id LONG")
    shop.land("a/1.json", ROW)
    daemon = Daemon(shop, instance)
    daemon.deliveries()
    request = daemon.request()
    assert daemon.request() is None
    run = create_run_for_test(instance, tags=request.tags, status=dg.DagsterRunStatus.STARTED)
    shop.land("a/2.json", ROW)
    daemon.deliveries()
    assert daemon.request() is None
    instance.report_run_failed(run)
    assert selected(daemon.request()) == {"bronze_a"}


@pytest.mark.spark
def test_a_broken_feed_holds_up_no_other_and_loses_nothing(shop, instance):
    shop.write("governance.yaml", {"rules": {"layer_order": "off"}})
    shop.bronze("good", "id LONG")
    shop.bronze("bad", "id LONG")
    shop.gold(
        "both",
        ["bronze_good", "bronze_bad"],
        "n LONG",
        "select count(*) n from bronze_good, bronze_bad",
    )
    shop.land("bad/0.json", ROW)
    shop.run("bronze_bad", day=1)
    instance.report_runless_asset_event(dg.AssetMaterialization(key("bronze_bad")))
    shop.land("good/1.json", ROW)
    shop.land("bad/1.json", jsonl({"id": "n/a"}))
    daemon = Daemon(shop, instance)
    daemon.deliveries()
    assert not daemon.launch(daemon.request()).success

    request = daemon.request()
    assert selected(request) == {"bronze_good", "gold_both"}
    assert daemon.launch(request).success
    assert shop.rows("gold_both", "n") == [(1,)]

    shop.land("bad/1.json", ROW)
    daemon.deliveries()
    request = daemon.request()
    assert selected(request) == {"bronze_bad", "gold_both"}
    assert daemon.launch(request).success
    assert shop.rows("gold_both", "n") == [(2,)]
    assert daemon.request() is None


def test_a_failed_run_waits_until_a_contract_changes(shop, instance):
    shop.table("bronze", "theirs", "id LONG")
    shop.gold(
        "x", ["bronze_theirs"], "id LONG", "select id from bronze_theirs"
    )  # breaks layer_order
    write_elsewhere(shop, "bronze_theirs", 1)
    daemon = Daemon(shop, instance)
    assert daemon.deliveries() == {"bronze_theirs"}
    assert not daemon.launch(daemon.request()).success
    assert daemon.tick("delivery_sensor").skip_message == "Waiting to retry shop/bronze_theirs."
    shop.write("flows/gold/x/query.sql", "select id + 1 id from bronze_theirs")
    assert selected(daemon.request()) == {"gold_x"}


def test_a_source_that_cannot_be_read_stops_no_other(shop, instance):
    shop.bronze("good", "id LONG")
    shop.bronze("broken", "id LONG", "delta")
    shop.land("good/1.json", ROW)
    shop.land(f"broken/_delta_log/{0:020}.json", "not a Delta log")
    daemon = Daemon(shop, instance)
    assert daemon.deliveries() == {"landing_good"}
    assert "landing_broken cannot be watched" in daemon.tick("landing_sensor").skip_message


def test_a_delta_source_is_watched(shop, instance):
    shop.table("silver", "theirs", "id LONG")
    shop.bronze("copy", "id LONG", "delta", source={"path": shop.location("silver_theirs")})
    daemon = Daemon(shop, instance)
    for row in (1, 2):
        assert daemon.deliveries() == set()
        write_elsewhere(shop, "silver_theirs", row)
        assert daemon.deliveries() == {"landing_copy", "silver_theirs"}


def test_gold_of_another_location_triggers_its_reader(tmp_path, instance):
    project = Shop(tmp_path)
    project.write("dkops.yaml", {"domains": ["sales", "ads"]})
    Shop(tmp_path / "sales").gold("x", [], "id LONG", "select 1 id")
    Shop(tmp_path / "ads").gold(
        "y", [{"entity": "gold_x", "domain": "sales"}], "id LONG", "select id from gold_x"
    )
    daemon = Daemon(project, instance, domain="ads")
    assert daemon.request("ads_delivery_sensor") is None
    write_elsewhere(project, "gold_x", 1)
    assert selected(daemon.request("ads_delivery_sensor")) == {"gold_y"}
    assert instance.get_latest_materialization_event(key("gold_x", "sales")) is None


def test_a_table_of_an_unlisted_domain_is_watched_at_its_path(shop, instance):
    shop.table("gold", "model", "id LONG")
    write_elsewhere(shop, "gold_model", 1)
    shop.gold(
        "y", [{"entity": "gold_x", "path": "far/gold/x/x"}], "id LONG", "select id from gold_x"
    )
    daemon = Daemon(shop, instance)
    assert daemon.request() is None
    shutil.copytree(shop.location("gold_model"), shop.root / ".lake/far/gold/x/x")
    assert selected(daemon.request()) == {"gold_y"}
