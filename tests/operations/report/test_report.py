"""What `dkops report` says of a lake, and what it keeps to itself."""

import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from time import sleep
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from dkops_assets.engine.session import Engine
from dkops_assets.tables.snapshot import keep_tables_open, open_table
from tests.support import Shop, jsonl


@pytest.fixture
def shop(tmp_path):
    """A project whose Bronze tables have no SQL, and so need no Spark."""
    return Shop(tmp_path / "shop")


def report(shop, *arguments, status=0):
    return json.loads(shop.cli("report", "--json", *arguments, status=status).stdout)


def problems(shop, *arguments, status=0):
    """Return the kind and the subject's last name of each problem."""
    found = report(shop, *arguments, status=status)
    assert found["all_well"] == (not found["problems"])
    return [(item["kind"], item["subject"].split(".")[-1]) for item in found["problems"]]


def load_orders(shop, **keys):
    shop.bronze("orders", "id LONG", **keys)
    shop.land("orders/1.json", jsonl({"id": 1}, {"id": 2}))
    shop.run()


def add_records(shop, table, *rows):
    """Add rows to the control table or the check history, as if about bronze_orders."""
    project = shop.project()
    domain = {"control": "pipeline", "checks": "domain"}[table]
    subject = {domain: project.entity("bronze_orders").key.domain, "entity": "bronze_orders"}
    records = pa.Table.from_pylist([subject | row for row in rows])
    location = f"{project.settings.path('ops')}/{table}"
    write_deltalake(location, records, mode="append", schema_mode="merge")


def test_all_is_well_only_while_the_table_exists_and_is_up_to_date(shop):
    shop.bronze("orders", "id LONG")
    assert problems(shop) == [("never_built", "bronze_orders")]
    load_orders(shop)
    assert problems(shop) == []
    assert "All is well" in shop.cli("report").stdout
    shop.land("orders/2.json", jsonl({"id": 3}))
    assert problems(shop) == [("behind", "bronze_orders")]
    assert "All is well" not in shop.cli("report").stdout


def test_a_refused_delivery_is_named_by_its_number_and_no_value_is_shown(shop):
    load_orders(shop, on_invalid="fail")
    shop.land("orders/ana-ruiz.json", jsonl({"id": "ana@example.com"}))
    assert "ana@example.com" in shop.run(failing=["bronze_orders"])["bronze_orders"].error
    found = report(shop)
    [problem] = found["problems"]
    assert (problem["kind"], problem["severity"]) == ("refused", "error")
    assert problem["text"].startswith("Delivery 2 was refused")
    assert (found["tables"][0]["runs"], found["tables"][0]["failed_runs"]) == (2, 1)
    for text in (json.dumps(found), shop.cli("report").stdout):
        assert "ana@" not in text and "ana-ruiz" not in text

    shop.land("orders/ana-ruiz.json", jsonl({"id": 3}))
    assert problems(shop)[0] == ("failed", "bronze_orders")
    shop.run()
    assert problems(shop) == []


def test_a_table_that_cannot_be_read_is_a_problem(shop):
    load_orders(shop)
    for entry in Path(shop.location("bronze_orders"), "_delta_log").glob("*.json"):
        entry.write_text("")
    assert problems(shop) == [("unreadable", "bronze_orders")]


@pytest.mark.parametrize("part", ["place", "quarantine"])
def test_a_table_or_quarantine_that_has_lost_a_data_file_is_a_problem(shop, part):
    shop.land("orders/0.json", jsonl({"id": 0}, {"id": "x"}))
    load_orders(shop, on_invalid="quarantine")
    place = getattr(shop.project().entity("bronze_orders"), part)
    lost = next(Path(place.location).rglob("*.parquet"))
    lost.unlink()
    assert ("unreadable", "bronze_orders") in problems(shop)
    assert f"{lost.name} is missing" in shop.cli("status").stdout


def test_a_table_without_a_flow_needs_its_files_and_a_result_for_its_key(shop):
    shop.table("bronze", "orders", "id LONG")
    location = shop.location("bronze_orders")
    write_deltalake(location, pa.table({"id": [1, 1]}))
    assert problems(shop) == []
    shop.table("bronze", "orders", "id LONG", primary_key=["id"])
    assert problems(shop) == [("unchecked", "bronze_orders")]
    next(Path(location).glob("*.parquet")).unlink()
    assert problems(shop) == [("unreadable", "bronze_orders")]


def test_an_edited_check_does_not_keep_its_pass(tmp_path, spark):
    shop = Shop(tmp_path / "shop", lambda: spark)

    def declare(limit):
        table = {"checks": [{"name": "small", "expr": f"id < {limit}", "on_failure": "warn"}]}
        shop.bronze("orders", "id LONG", table=table)
        shop.silver("orders", "bronze_orders", "id LONG", table=table)

    declare(3)
    shop.land("orders/1.json", jsonl({"id": 1}, {"id": 2}))
    shop.run()
    assert problems(shop) == []
    declare(2)
    assert problems(shop) == [("unchecked", "bronze_orders"), ("unchecked", "silver_orders")]
    shop.run()
    assert problems(shop) == [("check", "bronze_orders"), ("check", "silver_orders")]


def test_a_paused_flow_is_named(shop):
    load_orders(shop)
    shop.bronze("orders", "id LONG", enabled=False)
    assert (
        "Not kept up to date, as their flows are paused: shop.bronze_orders."
        in report(shop)["notes"]
    )


def test_a_table_is_kept_open_only_until_its_next_commit(shop):
    load_orders(shop)
    engine = Engine(shop.project())
    place = engine.project.entity("bronze_orders").place
    with keep_tables_open(engine):
        first = open_table(engine, place)
        assert open_table(engine, place) is first
        shop.land("orders/2.json", jsonl({"id": 3}))
        shop.run()
        assert (first.row_count, open_table(engine, place).row_count) == (2, 3)


def test_a_missing_period_and_old_data_are_problems_and_periods_are_counted(shop):
    today = datetime.now(UTC).date()
    days = [today - timedelta(back) for back in (6, 5, 4, 3, 2, 1)]
    source = {"columns_from_path": r"(?P<day>[\d-]{10})"}
    expect = {"every": "day", "period": "day", "within": "2d"}
    shop.write("dkops.yaml", {"timezone": "UTC"})
    shop.bronze("orders", "id LONG; day DATE", source=source, expect=expect)
    for day in days[:1] + days[2:]:
        shop.land(f"orders/{day}.json", jsonl({"id": 1}))
    shop.cli("run")
    found = report(shop)
    assert [item["text"] for item in found["problems"]] == [
        f"No delivery has been loaded for {days[1]}."
    ]
    counts = {state: sum(steps) for state, steps in found["tables"][0]["punctuality"].items()}
    assert counts == {"on_time": 2, "late": 3, "missing": 1}

    shop.bronze("orders", "id LONG; day DATE", source=source, table={"freshness": "0s"})
    sleep(1)  # An age is counted in whole seconds.
    assert problems(shop) == [("late", "bronze_orders")]


def test_a_declared_check_counts_by_its_newest_result_however_old(shop):
    shop.table("bronze", "orders", "id LONG", checks=[{"name": "small", "expr": "id < 2"}])
    write_deltalake(shop.location("bronze_orders"), pa.table({"id": [1, 2]}))
    assert problems(shop) == [("unchecked", "bronze_orders")]
    now = datetime.now(UTC)
    result = {"name": "small", "severity": "warning", "passed": False, "failing_rows": 1}
    passed = result | {"passed": True, "failing_rows": 0}
    add_records(shop, "checks", passed | {"checked_at": now - timedelta(days=90)})
    assert problems(shop) == [("unchecked", "bronze_orders")]  # The rows have changed since.
    add_records(shop, "checks", result | {"checked_at": now - timedelta(days=60)})
    assert problems(shop) == [("check", "bronze_orders")]
    add_records(shop, "checks", passed | {"checked_at": now})
    assert problems(shop) == []

    def count_results(*arguments):
        checks = report(shop, *arguments)["tables"][0]["checks"]
        return [(item["passed"], item["failed"]) for item in checks if item["name"] == "small"]

    assert (count_results(), count_results("--since", "52w")) == ([(1, 0)], [(2, 1)])

    add_records(shop, "checks", result | {"name": "removed", "checked_at": now})
    assert problems(shop) == []


def test_runs_are_summed_by_the_days_of_the_projects_time_zone(shop):
    shop.write("dkops.yaml", {"timezone": "America/Lima"})
    load_orders(shop)
    zone = ZoneInfo("America/Lima")
    midnight = datetime.combine(datetime.now(zone).date() - timedelta(2), time(), zone)
    runs = [
        {"status": "SUCCESS", "rows_written": rows, "finished_at": moment.astimezone(UTC)}
        for rows, moment in [
            (1000, midnight - timedelta(days=1, seconds=1)),
            (10, midnight - timedelta(seconds=1)),
            (20, midnight),
            (30, midnight + timedelta(hours=23)),
        ]
    ]
    add_records(shop, "control", *runs)
    [table] = report(shop, "--since", "3d")["tables"]
    assert (table["history"]["rows_written"], table["rows_written"]) == ([10, 50, 0, 2], 62)


def test_a_broken_contract_is_a_problem_and_its_text_stays_out(shop):
    load_orders(shop)
    shop.write("ingestion/batch/other.yaml", "name: other\nsource: {password: hunter2")
    assert [kind for kind, _ in problems(shop, status=1)] == ["contract"]
    page = shop.cli("report", status=1).stdout
    assert "other.yaml" in page and "hunter2" not in page


def test_a_domain_is_reported_alone(tmp_path):
    project = Shop(tmp_path)
    project.write("dkops.yaml", {"domains": ["sales", "stock"]})
    Shop(tmp_path / "sales").bronze("orders", "id LONG")
    Shop(tmp_path / "stock").bronze("items", "id LONG")
    assert problems(project, "--domain", "stock") == [("never_built", "bronze_items")]
    assert "bronze_orders" not in project.cli("report", "--domain", "stock").stdout
    assert 'Did you mean "stock"?' in project.cli("report", "--domain", "stok", status=1).stderr


@pytest.mark.parametrize("option", [("--since", "soon"), ("--since", "999999w"), ("-o", ".")])
def test_a_wrong_option_is_refused(shop, option):
    shop.bronze("orders", "id LONG")
    assert option[0] in shop.cli("report", *option, status=2).stderr


def test_an_unknown_environment_gets_no_report_on_another_lake(shop):
    load_orders(shop)
    assert report(shop, "--env", "prood", status=1)["tables"] == []


def test_an_export_is_a_problem_until_its_files_are_right(tmp_path, spark):
    shop = Shop(tmp_path / "shop", lambda: spark)
    shop.bronze("orders", "id LONG")
    shop.gold("ids", ["bronze_orders"], "id LONG", "SELECT id FROM bronze_orders")
    export = {"from": "gold_ids", "format": "json", "path": str(shop.root / "site/ids.json")}
    shop.consumer("site", "gold_ids", exports=[export])
    shop.land("orders/1.json", jsonl({"id": 1}))
    shop.run("site", failing=["site"])
    assert problems(shop)[0] == ("failed", "consumers/site")
    shop.run()
    assert problems(shop) == []
    assert (
        "<b>75%</b><small>3 of 4</small>" in shop.cli("report").stdout
    )  # The export's runs count.
    (shop.root / "site/ids.json").unlink()
    assert problems(shop) == [("behind", "consumers/site")]


@pytest.mark.integration
def test_a_report_loads_neither_spark_nor_dagster(shop):
    load_orders(shop)
    program = (
        "import sys; from dkops_assets.cli.main import dkops\n"
        "try: dkops(['report', '--output', 'out/report.html'])\n"
        "finally: print(sorted({'dagster', 'pyspark'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=shop.root, capture_output=True, text=True, check=True
    )
    assert (done.stdout, done.stderr) == ("[]\n", "Wrote out/report.html. All is well.\n")


@pytest.mark.integration
def test_a_terminal_gets_the_problems_and_no_page(shop):
    shop.bronze("orders", "id LONG")
    screen, terminal = pty.openpty()
    program = "from dkops_assets.cli.main import dkops; dkops(['report'])"
    subprocess.run([sys.executable, "-c", program], cwd=shop.root, stdout=terminal, check=True)
    lines = os.read(screen, 4096).decode().splitlines()
    os.close(terminal)
    os.close(screen)
    assert lines[0] == "1 of 1 table needs attention."
    assert lines[1].endswith(".bronze_orders: The table does not exist yet.")
    assert "--output" in lines[-1]


def test_a_wrong_expectation_is_a_contract_error(shop):
    load_orders(shop)
    shop.bronze("orders", "id LONG", expect={"every": "day", "period": "nowhere"})
    assert problems(shop) == [("contract", "bronze_orders")]
