"""A view's place in a run: its own step, the order of its readers, and what may not read it."""

import dagster as dg
import pytest

from dkops_assets import TableReader
from dkops_assets.errors import ContractError
from tests.gold.test_views import BIG, EXPORT, SPEC, TOTAL, as_json, order, read_export, start
from tests.orchestration.support import Daemon, selected
from tests.support import Shop, jsonl


def list_statuses(shop, *arguments, status=0):
    assets = as_json(shop, "run", *arguments, status=status)["assets"]
    return {asset["entity"]: asset["status"] for asset in assets}


def test_a_failure_stops_the_readers_of_a_view_that_is_not_selected(shop):
    start(shop)
    shop.gold("all", ["gold_big"], SPEC, "SELECT * FROM gold_big", mode="view")
    shop.gold("total", ["gold_all"], "n LONG", "SELECT sum(n) AS n FROM gold_all")
    shop.consumer("site", "gold_big", exports=[EXPORT])
    shop.bronze("o", SPEC, table={"checks": [{"name": "c", "expr": "missing > 0"}]})
    statuses = list_statuses(shop, "--select", "bronze_o,gold_total,site", status=1)
    assert statuses == {"bronze_o": "failed", "gold_total": "skipped", "site": "skipped"}


def test_another_projects_view_is_not_evaluated_with_our_variables(shop):
    domains = [{"path": "sales", "external": True}, "web"]
    shop.write("dkops.yaml", {"domains": domains, "vars": {"least": 1}})
    Shop(shop.root / "sales").gold("big", [], "n LONG", "SELECT :least AS n", mode="view")
    source = {"entity": "gold_big", "domain": "sales"}
    Shop(shop.root / "web").gold("total", [source], "n LONG", TOTAL)
    assert "sales.gold_big is a view of another project" in shop.cli("check", status=1).output
    with pytest.raises(ContractError, match="a view of another project"):
        TableReader(None, shop.project(), "sales.gold_big").read()


def test_a_view_is_no_source_of_a_promotion(shop):
    start(shop)
    contract = shop.table("gold", "big", SPEC)
    output = {"entity": "gold_big", "tier": "gold", "sql": "query.sql", "mode": "view"}
    flow = {
        "inputs": [{"entity": "bronze_o"}],
        "outputs": [output | {"contract": f"../{contract}"}],
    }
    shop.write("flows/gold/big/settings.yaml", {"data_contract": flow})
    shop.silver("o", "gold_big", SPEC)
    assert "source_contract: gold_big is a view" in shop.cli("check", status=1).output


@pytest.mark.long
def test_a_view_that_spark_refuses_fails_its_step_and_its_plan(shop):
    start(shop)
    shop.run()
    shop.gold("odd", ["bronze_o"], "n LONG", "SELECT size(n) AS n FROM bronze_o", mode="view")
    [planned] = as_json(shop, "plan", "--rows", status=1)["tables"]
    assert planned["entity"] == "gold_odd" and "DATATYPE_MISMATCH" in planned["reason"]
    for _ in range(2):
        assert "DATATYPE_MISMATCH" in shop.run(failing=["gold_odd"])["gold_odd"].error
    shop.gold("odd", ["bronze_o"], "n LONG", "SELECT n FROM bronze_o", mode="view")
    assert shop.run()["gold_odd"].status == "unchanged"


@pytest.mark.long
def test_a_sensors_run_and_a_selection_pass_through_a_view(shop):
    start(shop, BIG + " AND who NOT IN ('{0}', '}{', '${x}')")
    shop.consumer("site", "gold_big", exports=[EXPORT])
    with dg.instance_for_test() as instance:
        daemon = Daemon(shop, instance)
        daemon.deliveries()
        request = daemon.request()
        assert selected(request) == {"bronze_o", "gold_big", "gold_total", "site"}
        assert daemon.launch(request).success
    assert (shop.rows("gold_total", "n"), read_export(shop)) == ([(6,)], [2, 3])

    shop.land("o/2.json", jsonl(order(4, "cy", 8), order(5, "}{", 16)))
    list_statuses(shop, "--select", "bronze_o,gold_total,site")
    assert (shop.rows("gold_total", "n"), read_export(shop)) == ([(14,)], [2, 3, 4])
