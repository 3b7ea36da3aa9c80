"""Silver, Gold and exports under `defer_to`. The random sequences play longer stories."""

import json
from dataclasses import replace

import pytest

from dkops_assets import TableReader
from dkops_assets.state.store import load_state, save_state
from tests.deferral.environments import Dev
from tests.support import jsonl, read_table, said

SPEC = "id LONG; n LONG"


def write_gold(shop, aggregate="sum", source="silver_orders"):
    shop.gold("total", [source], "n LONG", f"SELECT {aggregate}(n) AS n FROM {source}")


@pytest.fixture
def dev(shop, spark):
    dev = Dev(shop)
    shop.bronze("orders", SPEC)
    shop.silver("orders", "bronze_orders", SPEC)
    write_gold(shop)
    export = {"from": "gold_total", "format": "json", "path": "{path.site}/total.json"}
    shop.consumer("site", "gold_total", exports=[export])
    shop.land("orders/1.json", jsonl({"id": 1, "n": 2}, {"id": 2, "n": 3}))
    shop.run()
    return dev


def read_export(dev):
    return json.loads((dev.root / "dev-site/total.json").read_text())[0]["n"]


def test_readers_follow_their_input_from_lake_to_lake(shop, dev, spark):
    before = dev.read_production()
    checks = [{"name": "small", "expr": "n < 3"}]
    shop.silver("orders", "bronze_orders", SPEC, table={"checks": checks})
    outcome = dev.run()["silver_orders"]
    assert outcome.status == "deferred" and read_export(dev) == 5
    assert [(check.name, check.count) for check in outcome.checks if not check.passed] == [
        ("small", 1)
    ]

    write_gold(shop, "max")
    shop.silver("orders", "bronze_orders", SPEC, select={"n": "n * 10"})
    refused = dev.run("gold_total", failing=["gold_total"])["gold_total"]
    assert "`dkops run --select +gold_total --env dev`" in refused.error
    dev.run()
    assert read_export(dev) == 30

    shop.silver("orders", "bronze_orders", SPEC)
    dev.run()
    assert read_export(dev) == 3 and dev.list_stored() == {"gold_total"}
    reader = TableReader(spark, dev.project(), "silver_orders")
    assert sorted(row.n for row in reader.read().collect()) == [2, 3]
    assert dev.read_production() == before


@pytest.mark.long
def test_a_trace_and_a_query_cross_the_two_lakes(shop, dev):
    write_gold(shop, "max")
    before = dev.read_production()
    assets = json.loads(dev.cli("run", "--json").stdout)["assets"]
    assert [asset["status"] for asset in assets] == ["deferred", "deferred", "written", "written"]
    assert "1.json" in dev.cli("trace", "gold_total", "--where", "n = 3").output
    query = "SELECT count(*) AS n FROM silver_orders JOIN gold_total USING (n)"
    assert json.loads(dev.cli("sql", query, "--json").stdout) == [{"n": 1}]
    dev.cli("diff", "gold_total", "gold_total@new", "--upstream")
    assert json.loads(dev.cli("report", "--json").stdout)["problems"] == []
    assert dev.read_production() == before


@pytest.mark.long
def test_a_view_is_seen_through(shop, dev):
    def write_view(limit):
        query = f"SELECT n FROM silver_orders WHERE n > {limit}"
        shop.gold("large", ["silver_orders"], "n LONG", query, mode="view")

    write_view(2)
    write_gold(shop, source="gold_large")
    shop.run()
    assert dev.run()["gold_total"].status == "deferred"
    write_view(0)
    dev.run()
    assert read_export(dev) == 5 and dev.list_stored() == {"gold_total"}
    write_view(2)
    shop.silver("orders", "bronze_orders", SPEC, select={"n": "n * 10"})
    dev.run()
    assert read_export(dev) == 50


@pytest.mark.long
def test_rows_that_only_production_keeps_are_named(shop, dev):
    def write_upsert(factor):
        query = f"SELECT max(id) AS id, max(n) * {factor} AS n FROM silver_orders"
        keys = {"mode": "upsert", "merge_keys": ["id"], "delete_missing": False}
        shop.gold("last", ["silver_orders"], SPEC, query, **keys)

    write_upsert(1)
    shop.run()
    shop.land("orders/2.json", jsonl({"id": 3, "n": 4}))
    shop.run()
    write_upsert(2)
    assert "prod's table keeps rows" in said(dev.run()["gold_last"])
    assert dev.rows("gold_last", "id n") == [(3, 8)]


@pytest.mark.long
def test_an_input_by_path_is_read_at_productions_path(shop, dev, spark):
    def write_flow(folder, factor=1):
        rates = {"domain": "bank", "entity": "rates", "path": f"{{path.lake}}/{folder}"}
        shop.gold("rate", [rates], "n LONG", f"SELECT max(id) * {factor} AS n FROM rates")

    for folder, count in (("rates", 3), ("others", 5)):
        spark.range(count).write.format("delta").save(str(shop.root / ".lake" / folder))
    write_flow("rates")
    shop.run()
    assert not dev.list_built()
    write_flow("others")
    dev.run()
    assert read_table(dev.location("gold_rate")) == [{"n": 4}]


@pytest.mark.long
def test_slices_follow_an_edited_function_and_its_undoing(shop, dev):
    def write_function(factor):
        definition = f"CREATE FUNCTION scale(x BIGINT) RETURNS BIGINT RETURN x * {factor}"
        shop.write("functions/scale.sql", definition)

    def write_slices(extra):
        inputs = [{"entity": "silver_orders", "slice": {"id": "id"}}]
        query = f"SELECT id, sum(n) + {extra} AS n FROM silver_orders GROUP BY id"
        shop.gold("each", inputs, SPEC, query, mode="slices", slice_by=["id"])

    write_function(1)
    shop.silver("orders", "bronze_orders", SPEC, select={"n": "scale(n)"})
    write_slices(0)
    shop.run()
    assert not dev.list_built()
    write_function(10)
    write_slices(1)
    dev.run()
    assert dev.rows("gold_each", "id n") == [(1, 21), (2, 31)]
    write_function(1)
    dev.run()
    assert dev.rows("gold_each", "id n") == [(1, 3), (2, 4)]
    shop.land("orders/2.json", jsonl({"id": 2, "n": 8}))
    shop.run("bronze_orders", "silver_orders")
    dev.run()
    assert dev.rows("gold_each", "id n") == [(1, 3), (2, 9)]


@pytest.mark.long
def test_an_edited_stream_stops_until_its_own_source_is_accepted(shop, dev, spark):
    for folder, count in (("landing", 3), ("inbox", 1)):
        spark.range(count).write.format("delta").save(str(shop.root / folder / "events"))
    shop.bronze("events", "id LONG", format="delta", load_type="streaming")
    shop.run()
    shop.bronze("events", "id LONG", format="delta", load_type="streaming", filter="id < 9")
    refused = dev.run("bronze_events", failing=["bronze_events"])["bronze_events"]
    assert "cannot be copied" in refused.error and not dev.list_stored()
    dev.run("bronze_events", full_refresh=True)
    dev.run("bronze_events")
    assert dev.rows("bronze_events", "id") == [(0,)]


@pytest.mark.long
def test_a_table_that_is_behind_in_production(shop, dev):
    shop.land("orders/2.json", jsonl({"id": 3, "n": 4}))
    shop.run("bronze_orders")
    assert "yet to read the newest rows of bronze_orders" in said(dev.run()["silver_orders"])

    # Production stops halfway through a release, and Gold still holds what the old Silver gave.
    shop.silver("orders", "bronze_orders", SPEC, select={"n": "n * 10"})
    shop.run("silver_orders")
    dev.run()
    assert read_export(dev) == 90 and dev.list_stored() == {"gold_total"}
    shop.run()
    assert not said(dev.run()["gold_total"]) and not dev.list_stored()

    shop.land("orders/3.json", jsonl({"id": 4, "n": 2**62}))
    shop.run(failing=["silver_orders"])
    assert "last run there failed" in dev.run(failing=["silver_orders"])["silver_orders"].error


@pytest.mark.long
def test_rows_that_only_the_own_table_keeps_are_deleted_only_on_request(shop, dev):
    query = "SELECT max(id) AS id, max(n) AS n FROM silver_orders"
    keys = {"mode": "upsert", "merge_keys": ["id"], "delete_missing": False}
    shop.gold("last", ["silver_orders"], SPEC, query, **keys)
    dev.run("gold_last")
    shop.land("orders/2.json", jsonl({"id": 3, "n": 4}))
    shop.run()
    shop.gold("last", ["silver_orders"], SPEC, f"{query} WHERE n > 0", **keys)
    dev.run("gold_last")
    assert dev.rows("gold_last", "id n") == [(2, 3), (3, 4)]
    shop.gold("last", ["silver_orders"], SPEC, query, **keys)
    assert "rows that it keeps" in dev.run("gold_last", failing=["gold_last"])["gold_last"].error
    dev.run("gold_last", full_refresh=True)
    assert not dev.list_stored()


@pytest.mark.long
def test_an_input_that_no_recipe_shows_ends_the_deferral(shop, dev, spark):
    def write_flows(inputs, folder):
        code = "def build(**inputs):\n    return inputs['silver_orders'].select('n')\n"
        shop.gold("all", inputs, "n LONG", python=code)
        rates = {"domain": "bank", "entity": "rates", "path": f"{{path.lake}}/{folder}"}
        shop.gold("rates", [rates], "n LONG", "SELECT id AS n FROM rates", mode="view")
        shop.gold("rate", ["gold_rates"], "n LONG", "SELECT max(n) AS n FROM gold_rates")

    for folder in ("rates", "others"):
        spark.range(3).write.format("delta").save(str(shop.root / ".lake" / folder))
    write_flows(["silver_orders", "gold_total"], "rates")
    shop.run()
    assert dev.list_built() <= {"gold_rates"}
    write_flows(["silver_orders"], "others")
    assert dev.list_built() >= {"gold_all", "gold_rate"}


@pytest.mark.spark
@pytest.mark.long
def test_a_table_that_has_yet_to_follow_an_edit_of_a_parent_is_built(shop):
    dev = Dev(shop)
    known = {"name": "known", "columns": ["n"], "references": "gold_keys.id"}
    checks = [known | {"on_failure": "quarantine"}]
    shop.gold("keys", [], "id LONG", "SELECT 1L AS id")
    shop.bronze("orders", SPEC)
    shop.silver("orders", "bronze_orders", SPEC, table={"checks": checks})
    shop.gold("one", [], "n LONG", "SELECT 1L AS n", checks=checks)
    shop.land("orders/1.json", jsonl({"id": 1, "n": 1}))
    shop.run()
    assert dev.list_built() == set()
    shop.gold("keys", [], "id LONG", "SELECT explode(array(1L, 2L)) AS id")
    shop.run("gold_keys")
    assert dev.list_built() == {"silver_orders", "gold_one"}
    shop.run()
    assert dev.list_built() == set()


@pytest.mark.spark
@pytest.mark.long
def test_a_newer_input_of_a_view_hides_no_edit_of_another(shop):
    dev = Dev(shop)
    shop.gold("a", [], "n LONG", "SELECT 1L AS n")
    shop.gold("b", [], "n LONG", "SELECT 2L AS n")
    both = "SELECT n FROM gold_a UNION ALL SELECT n FROM gold_b"
    shop.gold("both", ["gold_a", "gold_b"], "n LONG", both, mode="view")
    write_gold(shop, source="gold_both")
    shop.run("gold_a")
    shop.run()
    assert "gold_total" not in dev.list_built()
    # As if gold_a's edit had landed after gold_total opened it, and before gold_b's last write.
    engine = shop.engine()
    a, b = (engine.project.entity(name).key for name in ("gold_a", "gold_b"))
    edited_at = load_state(engine, b).built_since
    save_state(engine, a, replace(load_state(engine, a), built_since=edited_at))
    assert "gold_total" in dev.list_built()
