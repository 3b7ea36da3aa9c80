"""The real `dkops dev` and daemon: deliveries reach Gold, and stopping leaves nothing behind."""

import os
import shutil
import signal
import sys
from decimal import Decimal

import dagster as dg
import psutil
import pytest

from tests.orchestration.console.browser import open_page, sees
from tests.orchestration.console.deployments import EXAMPLE, copy_example, dkops_dev, running
from tests.servers import free_port, has_ended, wait_until
from tests.support import Shop, jsonl

pytestmark = pytest.mark.integration


def list_survivors(processes):
    return [process for process in processes if not has_ended(process)]


def list_statuses(console):
    return [run["status"] for run in console.runs()]


def test_deliveries_reach_gold_and_show_in_the_ui(tmp_path):
    shop = copy_example(tmp_path / "shop", "landing", "by_hand")
    with dkops_dev(shop) as console:

        def has_loaded_the_next_delivery():
            assert "FAILURE" not in list_statuses(console), console.failed_checks()
            sold = shop.rows("gold_best_sellers", "sku units")
            return console.is_idle() and ("TEA-250", 1) in sold

        for folder in ("landing", "sales/by_hand"):
            shutil.copytree(EXAMPLE / folder, shop.root / folder)
        console.wait_until(lambda: console.materialization("sales/bronze_orders_raw"), "Bronze")
        shutil.copytree(
            EXAMPLE / "next_delivery/orders", shop.root / "landing/orders", dirs_exist_ok=True
        )
        assert not console.is_idle()

        console.wait_until(has_loaded_the_next_delivery, "the delivery that landed during a run")
        revenue = shop.rows("gold_daily_revenue", "origin revenue")
        assert sum(amount for origin, amount in revenue if origin == "web_shop") == Decimal(
            "479.60"
        )
        assert sum(amount for origin, amount in revenue if origin == "by_hand") == Decimal("185.00")

        with open_page(console) as page:
            graph = "/asset-groups?expanded=global@global:sales,global@global:marketing"
            sees(page, graph, "graph", "landing_orders_raw", "silver_orders", "gold_best_sellers")
            sees(
                page,
                "/assets/sales/silver_orders?view=events",
                "materialization",
                "rows_written",
                "row_count",
            )
            sees(
                page,
                "/assets/sales/silver_orders?view=checks&checkDetail=quantity_is_plausible",
                "check",
                "O-1008",
            )
            sees(
                page,
                "/assets/marketing/bronze_page_views_raw?view=checks&checkDetail=schema",
                "quarantine",
                "Invalid Date",
            )

            sees(
                page,
                "/assets/sales/silver_orders?view=overview",
                "columns",
                "From bronze_orders_raw.",
                "preview",
            )

            # Not land(), which dates a file in the past: this feed reads only its newest file.
            shop.write(
                "landing/products/bad.csv",
                "SKU;Product name;Category;List price\nX-1;Broken;tea;free\n",
            )
            console.wait_until(lambda: "FAILURE" in list_statuses(console), "the refusal")
            products = "/assets/sales/bronze_products_raw?view=checks&checkDetail=schema"
            sees(
                page,
                products,
                "refusal",
                "line 2",
                "free",
                "dkops retract",
                "This is a blocking asset check",
            )
            sees(
                page,
                "/assets/sales/silver_products?view=checks&checkDetail=schema",
                "unreached",
                "Not evaluated",
            )

            (shop.root / "marketing/consumers/website.yaml").unlink()
            console.wait_until(lambda: "[gold_is_read]" in console.log.read_text(), "the finding")
            governance = ("marketing/gold_best_sellers", "governance")
            console.wait_until(lambda: governance in console.failed_checks(), "the failed check")
            sees(
                page,
                "/assets/marketing/gold_best_sellers?view=checks&checkDetail=governance",
                "finding",
                "gold_is_read",
            )

        assert "already running" in shop.command("dev", "--port", free_port(), status=1).stderr
        [process] = console.processes
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 0
        assert list_survivors(children) == []
        assert "Traceback" not in console.log.read_text()


@pytest.mark.long
def test_a_new_contract_is_loaded_and_a_killed_dev_leaves_nothing_running_and_loses_nothing(
    tmp_path,
):
    shop = Shop(tmp_path / "shop")
    shop.bronze("old", "id LONG")
    with dkops_dev(shop) as console:
        shop.bronze("new", "id LONG")
        shop.land("new/1.json", jsonl({"id": 1}))
        console.wait_until(lambda: "STARTED" in list_statuses(console), "a run")
        [process] = console.processes
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_until(lambda: not list_survivors(children), "Dagster to stop", seconds=120)
    with dkops_dev(shop) as console:
        console.wait_until(lambda: "SUCCESS" in list_statuses(console), "the run to be repeated")
    assert shop.rows("bronze_new", "id") == [(1,)]


@pytest.mark.long
def test_new_gold_in_one_code_location_triggers_its_reader_in_another(tmp_path):
    shop = Shop(tmp_path / "mesh")
    shop.write("dkops.yaml", {"domains": ["sales", "ads"]})
    sales, ads = Shop(shop.root / "sales"), Shop(shop.root / "ads")
    sales.bronze("orders", "id LONG")
    sales.silver("orders", "bronze_orders", "id LONG")
    sales.gold("count", ["silver_orders"], "n LONG", "select count(*) n from silver_orders")
    ads.gold(
        "double",
        [{"entity": "gold_count", "domain": "sales"}],
        "n LONG",
        "select 2 * n n from sales.gold_count",
    )
    for domain in ("sales", "ads"):
        code = (
            "from dkops_assets import build_definitions\n"
            f"defs = build_definitions('.', domain='{domain}')\n"
        )
        shop.write(f"{domain}_location.py", code)
    shop.write(
        "workspace.yaml",
        {"load_from": [{"python_file": f"{name}_location.py"} for name in ("sales", "ads")]},
    )
    home = shop.write(".home/dagster.yaml", {"telemetry": {"enabled": False}}).parent
    command = [
        sys.executable,
        "-m",
        "dagster._daemon",
        "run",
        "-w",
        "workspace.yaml",
        "--log-level",
        "warning",
    ]
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        running(
            command,
            tmp_path / "daemon.txt",
            cwd=shop.root,
            env=os.environ | {"DAGSTER_HOME": str(home)},
        ),
    ):
        shop.land("orders/1.json", jsonl({"id": 1}, {"id": 2}))
        wait_until(
            lambda: sum(run.is_success for run in instance.get_runs()) == 2, "two runs", 600, 0.5
        )
        locations = [run.remote_job_origin.location_name for run in instance.get_runs()]
    assert locations == ["ads_location.py", "sales_location.py"]
    assert shop.rows("gold_double", "n") == [(4,)]
