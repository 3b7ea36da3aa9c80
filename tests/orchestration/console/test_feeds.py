"""An operator finds and repairs a feed's deliveries, in a deployment of the team's own.

The tests share the servers, and each changes only its own feed. Bronze alone needs no Spark.
"""

import re
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.orchestration.console.browser import (
    launch_from_launchpad,
    open_page,
    sees,
    sees_failed_check,
    sees_row,
)
from tests.orchestration.console.deployments import own_deployment
from tests.orchestration.support import webhook
from tests.support import Shop

pytestmark = pytest.mark.integration

# From five days ago until tomorrow. The last three are excused, so midnight changes nothing.
DAYS = [str(datetime.now(UTC).date() - timedelta(back)) for back in range(5, -2, -1)]
MISSING_DAY = DAYS[1]
DELIVERED_DAYS = [DAYS[0], DAYS[2], DAYS[3]]


@pytest.fixture(scope="module")
def hook():
    with webhook() as server:
        yield server


@pytest.fixture(scope="module")
def shop(tmp_path_factory, hook):
    shop = Shop(tmp_path_factory.mktemp("feeds") / "shop")
    environment = {"alerts": {"webhook": hook.url}, "sensors": {"freshness": "10s"}}
    shop.write("dkops.yaml", {"environments": {"local": environment}})

    shop.bronze("orders", "id LONG; cents LONG", "csv", on_invalid="quarantine")
    shop.land("orders/monday.csv", "id,cents\n1,100\n2,<b>free</b>\n3,300\n")
    shop.land("orders/tuesday.csv", "id,cents\n4,400\n")

    expect = {"every": "day", "period": "day", "since": DAYS[0], "except": DAYS[4:]}
    source = {"columns_from_path": "(?P<day>[0-9-]{10})"}
    shop.bronze("visits", "id LONG; day DATE", "csv", source, expect=expect)
    for number, day in enumerate(DELIVERED_DAYS):
        shop.land(f"visits/{day}.csv", f"id\n{number}\n")

    shop.bronze("stock", "id LONG", "csv", expect={"min_rows": 2})
    shop.land("stock/whole.csv", "id\n1\n2\n")
    return shop


@pytest.fixture(scope="module")
def console(shop):
    with own_deployment(shop) as console:
        for name in ("orders", "visits", "stock"):
            console.wait_for_row_count(f"shop/bronze_{name}")
        yield console


@pytest.fixture(scope="module")
def page(console):
    with open_page(console) as page:
        yield page


def wait_for_alert(console, hook, event, text):
    """Return the first alert of one kind that has the text."""

    def find_alerts():
        return [
            alert for alert in hook.received if alert["event"] == event and text in alert["text"]
        ]

    return console.wait_until(find_alerts, f"the alert {event}")[0]


def test_a_table_shows_its_quarantined_rows(page):
    sees(page, "/assets/shop/bronze_orders", None, "quarantined_rows")
    sees_row(page, "quarantine", "monday.csv", "is not a LONG", '"cents":"<b>free</b>"')


def test_a_delivery_is_found_in_the_list_and_withdrawn_from_the_launchpad(shop, console, page):
    landing = "shop/landing/landing_orders"
    console.wait_for_delivery(landing, 2, "loaded")
    page.goto(f"/assets/{landing}")
    sees_row(page, "deliveries", "2", "tuesday.csv", "loaded")

    config = "{ops: {retract: {config: {entity: bronze_orders, deliveries: [2]}}}}"
    run = launch_from_launchpad(console, page, "retract", config)
    assert run.status == "SUCCESS", run.text
    assert shop.rows("bronze_orders", "id") == [(1,), (3,)]

    console.wait_for_row_count("shop/bronze_orders", 2)
    console.wait_for_delivery(landing, 2, "retracted")
    page.goto(f"/assets/{landing}")
    sees_row(page, "retracted", "2", "tuesday.csv", "retracted")


def test_an_overdue_delivery_is_a_missing_partition_and_an_alert(console, page, hook):
    alert = wait_for_alert(console, hook, "period_missing", MISSING_DAY)
    assert (alert["entity"], MISSING_DAY in alert["periods"]) == ("bronze_visits", True)
    assert MISSING_DAY in console.wait_for_failed_check("shop/bronze_visits", "every")

    landing = "shop/landing/landing_visits"
    console.wait_until(lambda: console.partitions(landing) == DELIVERED_DAYS, "the partitions")
    only_missing = f"/assets/{landing}?view=partitions&status=MISSING"
    sees(page, only_missing, "partitions", "Materialized (3)", MISSING_DAY)


@pytest.mark.long
def test_a_refusal_is_an_alert_and_names_the_job_that_lets_the_delivery_in(
    shop, console, page, hook
):
    shop.land("stock/short.csv", "id\n3\n")
    refusal = console.wait_for_failed_check("shop/bronze_stock", "min_rows")
    sees_failed_check(page, "shop/bronze_stock", "min_rows", "stock/short.csv", "job `accept`")
    alert = wait_for_alert(console, hook, "run_failed", "stock/short.csv")
    assert alert["run_id"] in [run["runId"] for run in console.runs()]

    [config] = re.findall(r"job `accept` with `(.*?)`", refusal)
    assert console.launch("accept", yaml.safe_load(config)).status == "SUCCESS"
    console.wait_for_row_count("shop/bronze_stock", 3)
    console.wait_until(
        lambda: console.checks("shop/bronze_stock")["min_rows"].status == "SUCCEEDED", "green"
    )
