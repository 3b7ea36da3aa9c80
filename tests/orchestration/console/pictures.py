"""Makes the manual's pictures of Dagster's UI from the example under `dkops dev`."""

import shutil
import tempfile
from pathlib import Path

from tests.orchestration.console.browser import GRAPH, open_page, sees, sees_row
from tests.orchestration.console.deployments import EXAMPLE, copy_example, dkops_dev
from tests.support import REPOSITORY

LANDING = "sales/landing/landing_orders_raw"


def photograph(page, name):
    page.wait_for_timeout(5000)  # The assets' states are drawn after their names.
    page.screenshot(path=REPOSITORY / "docs/images" / name)


def photograph_graph(console):
    console.wait_until_healthy()
    with open_page(console, height=820) as page:
        sees(page, GRAPH, None, "gold_best_sellers")
        photograph(page, "dagster.png")


def photograph_deliveries(shop, console):
    next_orders = EXAMPLE / "next_delivery/orders"
    shutil.copytree(next_orders, shop.root / "landing/orders", dirs_exist_ok=True)
    console.wait_for_delivery(LANDING, 2, "loaded")
    with open_page(console, width=1700, height=640) as page:
        page.goto(f"/assets/{LANDING}")
        page.get_by_role("button", name="Hide navigation").click()
        page.get_by_role("button", name="Status").click()  # This folds the section away.
        # This hides the folder's path on this machine.
        page.get_by_placeholder("Filter metadata keys").fill("deliveries")
        sees_row(page, None, "2026-03-02.json", "loaded")
        photograph(page, "deliveries.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shop = copy_example(Path(folder, "shop"))
        with dkops_dev(shop) as console:
            photograph_graph(console)
            photograph_deliveries(shop, console)
