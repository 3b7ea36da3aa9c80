"""The real `dkops dev`, and Dagster's UI in a browser.

DKOPS_SCREENSHOTS names a folder to keep pictures in.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import free_port, has_ended
from tests.support import DKOPS, REPOSITORY, Shop, jsonl

pytestmark = pytest.mark.integration

EXAMPLE = REPOSITORY / "contracts"


def until(condition, process, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.5)
    return value


def survivors(processes):
    return [process for process in processes if not has_ended(process)]


@contextmanager
def running(command, output, **options):
    with output.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(90)
        print(output.read_text())


@contextmanager
def dev(shop):
    port, output = free_port(), shop.root.parent / "dev.txt"
    with running([DKOPS, "dev", "--project", shop.root, "--port", str(port)], output) as process:
        process.url, process.said = f"http://127.0.0.1:{port}", output.read_text
        until(lambda: process.url in process.said(), process)
        with dg.DagsterInstance.from_config(str(shop.root / ".dkops/dagster")) as instance:
            yield process, instance


@contextmanager
def browser_page(url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=url, viewport={"width": 1600, "height": 900})
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        yield page


def sees(page, path, picture, *texts):
    page.goto(path)
    try:
        for text in texts:
            expect(page.get_by_text(text).locator("visible=true").first).to_be_visible(
                timeout=90_000
            )
    finally:
        if folder := os.environ.get("DKOPS_SCREENSHOTS"):
            page.wait_for_timeout(4000)
            page.screenshot(path=Path(folder, f"{picture}.png"))


def test_deliveries_reach_gold_and_show_in_the_ui(tmp_path):
    left_out = shutil.ignore_patterns(".*", "landing", "by_hand")
    shop = Shop(shutil.copytree(EXAMPLE, tmp_path / "shop", ignore=left_out))
    with dev(shop) as (process, instance):

        def finished():
            runs = instance.get_runs()
            assert not [run for run in runs if run.is_failure], instance.all_logs(runs[0].run_id)[
                -5:
            ]
            return all(run.is_finished for run in runs)

        for folder in ("landing", "sales/by_hand"):
            shutil.copytree(EXAMPLE / folder, shop.root / folder)
        orders = dg.AssetKey(["sales", "bronze_orders_raw"])
        first = until(lambda: instance.get_latest_materialization_event(orders), process)
        shutil.copytree(
            EXAMPLE / "next_delivery/orders", shop.root / "landing/orders", dirs_exist_ok=True
        )
        assert not instance.get_run_by_id(first.run_id).is_finished

        until(
            lambda: finished() and ("TEA-250", 1) in shop.rows("gold_best_sellers", "sku units"),
            process,
        )
        revenue = shop.rows("gold_daily_revenue", "origin revenue")
        assert sum(amount for origin, amount in revenue if origin == "web_shop") == Decimal(
            "479.60"
        )
        assert sum(amount for origin, amount in revenue if origin == "by_hand") == Decimal("185.00")

        with browser_page(process.url) as page:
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
            until(lambda: any(run.is_failure for run in instance.get_runs(limit=1)), process)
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
            until(lambda: "[gold_is_read]" in process.said(), process)
            governance = dg.AssetCheckKey(
                dg.AssetKey(["marketing", "gold_best_sellers"]), "governance"
            )
            until(
                lambda: (
                    "FAILED"
                    in str(instance.get_latest_asset_check_evaluation_record(governance).status)
                ),
                process,
            )
            sees(
                page,
                "/assets/marketing/gold_best_sellers?view=checks&checkDetail=governance",
                "finding",
                "gold_is_read",
            )

        assert "already running" in shop.command("dev", "--port", free_port(), status=1).stderr
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 0
        assert survivors(children) == []
        assert "Traceback" not in process.said()


@pytest.mark.long
def test_a_new_contract_is_loaded_and_a_killed_dev_leaves_nothing_running_and_loses_nothing(
    tmp_path,
):
    shop = Shop(tmp_path / "shop")
    shop.bronze("old", "id LONG")
    with dev(shop) as (process, instance):
        shop.bronze("new", "id LONG")
        shop.land("new/1.json", jsonl({"id": 1}))
        until(
            lambda: any(run.status == dg.DagsterRunStatus.STARTED for run in instance.get_runs()),
            process,
        )
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        deadline = time.monotonic() + 120
        while survivors(children):
            assert time.monotonic() < deadline, survivors(children)
            time.sleep(0.5)
    with dev(shop) as (process, instance):
        until(lambda: any(run.is_success for run in instance.get_runs()), process)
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
        ) as daemon,
    ):
        shop.land("orders/1.json", jsonl({"id": 1}, {"id": 2}))
        until(lambda: sum(run.is_success for run in instance.get_runs()) == 2, daemon)
        locations = [run.remote_job_origin.location_name for run in instance.get_runs()]
    assert locations == ["ads_location.py", "sales_location.py"]
    assert shop.rows("gold_double", "n") == [(4,)]
