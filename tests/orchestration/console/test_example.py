"""An operator's day with the example under `dkops dev`.

The tests share one `dkops dev`. Each begins with a healthy graph, and must leave it healthy.
"""

import json
import re
import shutil
import signal
from contextlib import contextmanager
from decimal import Decimal

import psutil
import pytest
import yaml

from tests.orchestration.console.browser import GRAPH, open_page, sees, sees_failed_check
from tests.orchestration.console.deployments import EXAMPLE, copy_example, dkops_dev
from tests.servers import free_port, has_ended

pytestmark = pytest.mark.integration

ORDERS = "sales/bronze_orders_raw"
REVENUE = "sales/gold_daily_revenue"
REPORT = "sales/consumers/monthly_report"
BEST_SELLERS = "marketing/gold_best_sellers"
WEBSITE = "marketing/consumers/website"
WEBSITE_FILE = "marketing/consumers/website.yaml"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return copy_example(tmp_path_factory.mktemp("example") / "shop", "landing", "by_hand")


@pytest.fixture(scope="module")
def dev(shop):
    """`dkops dev`, once it has loaded the first day and the orders that came during that run."""
    with dkops_dev(shop) as console:
        for folder in ("landing", "sales/by_hand"):
            shutil.copytree(EXAMPLE / folder, shop.root / folder)
        console.wait_for_row_count(ORDERS)
        next_orders = EXAMPLE / "next_delivery/orders"
        shutil.copytree(next_orders, shop.root / "landing/orders", dirs_exist_ok=True)
        land_free_order(shop, "wrong.json", sku="WRONG")
        assert not console.is_idle()
        console.wait_until(lambda: "WRONG" in read_export(shop), "the next orders", 600)
        console.wait_until_healthy()
        assert {run["status"] for run in console.runs()} == {"SUCCESS"}
        yield console

        [process] = console.processes
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 0
        assert [child for child in children if not has_ended(child)] == []
        assert "Traceback" not in console.log.read_text()


@pytest.fixture
def console(dev):
    yield dev
    dev.wait_until_healthy()


@pytest.fixture
def page(console):
    with open_page(console) as page:
        yield page


def read_export(shop):
    """Return the units that the website's file shows for each product that has sold any."""
    file = shop.root / ".lake/site/best_sellers.json"
    products = json.loads(file.read_text()) if file.exists() else []
    return {product["sku"]: product["units"] for product in products if product["units"]}


def land_free_order(shop, name, sku):
    """Deliver one order that changes no revenue."""
    order = {
        "order_id": f"O-{sku}",
        "customer_id": "C-017",
        "sku": sku,
        "quantity": 1,
        "amount": 0,
        "status": "placed",
        "ordered_on": "2026-03-03",
        "changed_at": "2026-03-03T08:00:00Z",
        "op_type": "I",
    }
    shop.write(f"landing/orders/{name}", json.dumps(order))


def edit(shop, name, old, new):
    """Replace the first occurrence of a text in a file of the project."""
    text = (shop.root / name).read_text()
    assert old in text
    shop.write(name, text.replace(old, new, 1))


@contextmanager
def mistake(shop, name, old, new):
    """Edit a file of the project for the block, and mend it afterwards."""
    text = (shop.root / name).read_text()
    edit(shop, name, old, new)
    try:
        yield
    finally:
        shop.write(name, text)


def test_deliveries_reach_gold_and_show_in_the_ui(shop, page):
    revenue = shop.rows("gold_daily_revenue", "origin revenue")
    assert sum(amount for origin, amount in revenue if origin == "web_shop") == Decimal("479.60")
    assert sum(amount for origin, amount in revenue if origin == "by_hand") == Decimal("185.00")

    sees(page, GRAPH, "graph", "landing_orders_raw", "silver_orders", "gold_best_sellers")
    orders = "/assets/sales/silver_orders"
    sees(page, f"{orders}?view=events", "materialization", "rows_written", "row_count")
    sees(page, f"{orders}?view=overview", "columns", "From bronze_orders_raw.", "preview")
    sees_failed_check(page, "sales/silver_orders", "quantity_is_plausible", "O-1008")
    views = "marketing/bronze_page_views_raw"
    sees_failed_check(page, views, "schema", "Invalid Date", "quarantined_rows")
    assert "already running" in shop.command("dev", "--port", free_port(), status=1).stderr


def test_a_group_with_a_consumer_without_exports_is_healthy(console, page):
    assert console.materialization(REPORT) is not None
    # A group has a count for each state, so only a green one has all its assets in one count.
    sales_size = sum(name.startswith("sales/") for name in console.assets("id"))
    sees(page, "/asset-groups", "groups", "sales", re.compile(f"^{sales_size}$"))


def test_gold_and_the_export_follow_a_retraction_in_a_terminal(shop, console):
    before = read_export(shop)
    shown = console.materialization(ORDERS)
    [number] = [row["delivery"] for row in shown["deliveries"] if row["file"] == "wrong.json"]
    shop.command("retract", "bronze_orders_raw", "--delivery", number)
    console.wait_for_row_count(ORDERS, shown["dagster/row_count"] - 1)
    console.wait_until(lambda: "WRONG" not in read_export(shop), "the export to follow")
    assert read_export(shop) | {"WRONG": before["WRONG"]} == before
    assert ("WRONG",) not in shop.rows("gold_daily_revenue", "sku")


@pytest.mark.long
def test_an_edited_query_unsyncs_all_below_it_and_one_click_brings_that_up_to_date(
    shop, console, page
):
    doubled = {sku: 2 * units for sku, units in read_export(shop).items()}
    query = "sales/flows/gold/daily_revenue/daily_revenue.sql"
    edit(shop, query, "sum(s.quantity)", "2 * sum(s.quantity)")
    below = {REVENUE, BEST_SELLERS, WEBSITE}
    console.wait_until(lambda: console.unsynced() == below, "the label Unsynced")
    sees(page, f"/assets/{WEBSITE}", "unsynced", "Unsynced")

    sees(page, f"/assets/{REVENUE}", None, "Unsynced")
    page.get_by_role("button", name="Materialize").click()
    console.wait_until(lambda: read_export(shop) == doubled, "the export to follow")


@pytest.mark.long
def test_an_export_with_a_new_path_is_unsynced(shop, console, page):
    with mistake(shop, WEBSITE_FILE, "best_sellers.json", "top.json"):
        console.wait_until(lambda: console.unsynced() == {WEBSITE}, "the label Unsynced")
        sees(page, f"/assets/{WEBSITE}", "new_path", "Unsynced")


@pytest.mark.long
def test_a_misspelt_key_in_the_policy_fails_the_checks_and_a_run_says_why(shop, console, page):
    with mistake(shop, "governance.yaml", "access:", "acess:"):
        for asset in (ORDERS, WEBSITE):
            console.wait_for_failed_check(asset, "governance", "acess")
        sees_failed_check(page, ORDERS, "governance", "governance.yaml", 'Did you mean "access"')
        run = console.materialize(ORDERS)
        assert run.status == "FAILURE"
        assert 'Did you mean "access"' in run.text


@pytest.mark.long
def test_a_table_with_an_unknown_type_stays_in_the_graph_and_shows_the_error(shop, console, page):
    shape = "isMaterializable dependencyKeys { path }"
    before = console.assets(shape)
    loaded_at = console.loaded_at()
    with mistake(shop, "sales/tables/silver/products.json", "STRING", "STRNG"):
        console.wait_until(lambda: console.loaded_at() > loaded_at, "the reload")
        console.wait_for_failed_check("sales/silver_products", "governance", "STRNG")
        assert console.assets(shape) == before
        sees(page, GRAPH, "broken_graph", "silver_products")
        sees_failed_check(page, "sales/silver_products", "governance", "products.json", "STRNG")
        assert page.get_by_text("External Asset").count() == 0


def test_a_consumer_that_reads_silver_and_gold_that_nobody_reads_fail_a_check(shop, console, page):
    report_file = "sales/consumers/monthly_report.yaml"
    with mistake(shop, report_file, "inputs:\n", "inputs:\n    - entity: silver_orders\n"):
        website = (shop.root / WEBSITE_FILE).rename(shop.root.parent / "website.yaml")
        console.wait_until(lambda: "[gold_is_read]" in console.log.read_text(), "the finding")
        console.wait_for_failed_check(REPORT, "governance", "silver_orders")
        console.wait_for_failed_check(BEST_SELLERS, "governance", "gold_is_read")
        sees_failed_check(page, REPORT, "governance", "monthly_report.yaml", "silver_orders")
        website.rename(shop.root / WEBSITE_FILE)
    console.wait_until(lambda: WEBSITE in console.assets("id"), "the website to be back")


@pytest.mark.long
def test_a_mended_consumer_leaves_nothing_red_and_the_delivery_in_between_arrives(shop, console):
    with mistake(shop, WEBSITE_FILE, "owner:", "ownr:"):
        console.wait_for_failed_check(WEBSITE, "governance", "ownr")
        rows_before = console.materialization(ORDERS)["dagster/row_count"]
        land_free_order(shop, "late.json", sku="LATE")
        console.wait_for_row_count(ORDERS, rows_before + 1)
        console.wait_until(console.is_idle, "the run to end")
        had_no_delivery = {"marketing/bronze_page_views_raw", "marketing/silver_page_views"}
        assert console.failed_assets().isdisjoint(had_no_delivery)
        assert console.materialize(*had_no_delivery).status == "FAILURE"
        assert "marketing/bronze_page_views_raw" in console.failed_assets()
    console.wait_until(lambda: "LATE" in read_export(shop), "the new order")


@pytest.mark.long
def test_a_past_date_names_a_config_that_runs_that_day_again(shop, console, page):
    tables = [
        name
        for name, node in console.assets("isMaterializable").items()
        if node["isMaterializable"]
    ]
    config = {"resources": {"dkops_run": {"config": {"date": "2026-03-01"}}}}
    refused = console.materialize(*tables, config=config)
    assert refused.status == "FAILURE"
    assert "--date" not in refused.text
    assert "retract" not in refused.text
    sees(page, f"/runs/{refused.id}", "past_date", "To run that day again")

    before = shop.rows("gold_daily_revenue", "sold_on sku origin revenue")
    advice = re.search(r"all assets with `(.*?)`", refused.text)[1]
    again = console.materialize(*tables, config=yaml.safe_load(advice))
    assert again.status == "SUCCESS", again.text
    assert shop.rows("gold_daily_revenue", "sold_on sku origin revenue") == before


@pytest.mark.long
def test_an_invalid_file_is_refused_with_its_line_and_the_job_that_withdraws_it(
    shop, console, page
):
    products = "sales/bronze_products_raw"
    # Not land(), which dates a file in the past: this feed reads only its newest file.
    shop.write(
        "landing/products/bad.csv", "SKU;Product name;Category;List price\nX-1;Broken;tea;free\n"
    )
    refusal = console.wait_for_failed_check(products, "schema", "free")
    console.wait_until(console.is_idle, "the run to end")
    sees_failed_check(page, products, "schema", "line 2", "free", "This is a blocking asset check")
    unreached = "/assets/sales/silver_products?view=checks&checkDetail=schema"
    sees(page, unreached, "unreached", "Not evaluated")

    config = re.search(r"job `retract` with `(.*?)`", refusal)[1]
    assert console.launch("retract", yaml.safe_load(config)).status == "SUCCESS"
