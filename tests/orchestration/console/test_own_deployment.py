"""The graph stays true in a deployment that nobody reloads, with asset keys of the team's own.

The project has one domain. The tests share the servers, and each leaves the graph healthy.
"""

import json

import pytest

from tests.orchestration.console.browser import open_page, sees_failed_check
from tests.orchestration.console.deployments import own_deployment
from tests.support import Shop, jsonl

pytestmark = [pytest.mark.integration, pytest.mark.long]

DEFINITIONS = """\
from dkops_assets import build_definitions


def add_prefix(spec):
    return spec.replace_attributes(key=spec.key.with_prefix("lake"))


defs = build_definitions({root!r}, map_spec=add_prefix)
"""
BRONZE = "lake/shop/bronze_orders"
GOLD = "lake/shop/gold_total"
SITE = "lake/shop/consumers/site"


def write_gold(shop, total):
    shop.gold("total", ["bronze_orders"], "n LONG", f"SELECT {total} AS n FROM bronze_orders")


def read_export(shop):
    file = shop.root / "site/total.json"
    return json.loads(file.read_text())[0]["n"] if file.exists() else None


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("own") / "shop")
    shop.bronze("orders", "id LONG")
    write_gold(shop, "sum(id)")
    export = {"from": "gold_total", "format": "json", "path": str(shop.root / "site/total.json")}
    shop.consumer("site", "gold_total", exports=[export])
    shop.allow_gold_from_bronze()
    shop.land("orders/1.json", jsonl({"id": 1}))
    shop.land("orders/2.json", jsonl({"id": 2}))
    return shop


@pytest.fixture(scope="module")
def deployment(shop):
    with own_deployment(shop, DEFINITIONS) as console:
        console.wait_until_healthy()
        yield console


@pytest.fixture
def console(deployment):
    yield deployment
    deployment.wait_until_healthy()


def test_the_export_follows_a_retraction_in_a_terminal_and_then_an_edited_query(shop, console):
    assert read_export(shop) == 3
    shop.command("retract", "bronze_orders", "--delivery", 2)
    console.wait_for_row_count(BRONZE, 1)
    console.wait_until(lambda: read_export(shop) == 1, "the export to follow the retraction")
    console.wait_until_healthy()

    write_gold(shop, "100 * sum(id)")
    console.reload()
    assert console.unsynced() == {GOLD, SITE}
    assert console.materialize(GOLD).status == "SUCCESS"
    console.wait_until(lambda: read_export(shop) == 100, "the export to follow the edit")


def test_a_misspelt_type_shows_without_a_reload_and_clears_when_it_is_mended(shop, console):
    shop.bronze("orders", "id LNOG")
    console.wait_for_failed_check(BRONZE, "governance", "LNOG")
    with open_page(console) as page:
        sees_failed_check(page, BRONZE, "governance", "tables/bronze/orders.json", "LNOG")
    run = console.materialize(BRONZE)
    assert (run.status, "LNOG" in run.text) == ("FAILURE", True)
    assert "Could not load job definition" not in run.text
    assert console.failed_assets() == {BRONZE}
    shop.bronze("orders", "id LONG")
