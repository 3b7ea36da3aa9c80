"""The real daemon loses nothing when `dkops dev` is killed, and follows other code locations."""

import os
import sys

import dagster as dg
import psutil
import pytest

from tests.orchestration.console.deployments import dkops_dev, running
from tests.servers import has_ended, wait_until
from tests.support import Shop, jsonl

pytestmark = pytest.mark.integration


def list_survivors(processes):
    return [process for process in processes if not has_ended(process)]


def list_statuses(console):
    return [run["status"] for run in console.runs()]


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
