"""What `dkops run` prints, and its exit status."""

import json
import socket

import dagster as dg
import pytest

from tests.orchestration.support import key
from tests.support import jsonl

CHATTY = """
def build():
    print("a flow's own words")
    raise RuntimeError("the flow broke")
"""


def statuses(result):
    return {asset["entity"]: asset["status"] for asset in json.loads(result.stdout)["assets"]}


@pytest.mark.spark
@pytest.mark.quick
@pytest.mark.usefixtures("spark")
def test_a_run_reports_each_asset_and_keeps_its_history(shop):
    shop.bronze("x", "id LONG", table={"checks": [{"name": "is_small", "expr": "id < 10"}]})
    shop.land("x/1.json", jsonl({"id": 1}, {"id": 11}))
    shop.gold("chatty", [], "id LONG", python=CHATTY)
    shop.gold("after", ["gold_chatty"], "n LONG", "select count(*) n from gold_chatty")
    shop.table("gold", "theirs", "id LONG")

    first = shop.cli("run", "--json", "--date", "2026-03-01", status=1)
    assert statuses(first) == {
        "bronze_x": "written",
        "gold_chatty": "failed",
        "gold_after": "skipped",
    }
    assert all(
        text in first.stderr for text in ("a flow's own words", "the flow broke", "is_small")
    )
    assert "Traceback" not in first.output and "STEP_" not in first.output

    second = shop.cli("run", "--select", "bronze_x")
    assert second.stdout.splitlines()[2].split()[:3] == ["shop.bronze_x", "unchanged", "2"]
    assert "[1/1] shop.bronze_x" in second.stderr
    with dg.DagsterInstance.from_config(str(shop.root / ".dkops/dagster")) as instance:
        assert [run.status.name for run in instance.get_runs()] == ["SUCCESS", "FAILURE"]
        assert len(instance.fetch_materializations(key("bronze_x"), limit=5).records) == 2
        assert not instance.telemetry_enabled


def test_history_goes_to_dagster_home_if_that_is_set(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    shop.gold("unlawful", ["silver_missing"], "id LONG", "select id from silver_missing")
    assert "STEP_FAILURE" in shop.cli("run", "--verbose", status=1).stderr
    with dg.DagsterInstance.from_config(str(tmp_path / "home")) as instance:
        assert instance.get_runs_count() == 1
    assert not (tmp_path / "home/dagster.yaml").exists()


def test_a_damaged_history_names_its_folder(shop):
    shop.bronze("x", "id LONG")
    shop.write(".dkops/dagster/history/runs.db", "not a database, " * 20)
    assert ".dkops/dagster cannot be opened" in shop.cli("run", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--select", "bronze_y"], 'Did you mean "bronze_x"'), (["--date", "01/03/2026"], "--date")],
)
def test_wrong_usage(shop, arguments, message):
    shop.bronze("x", "id LONG")
    assert message in shop.cli("run", *arguments, status=2).stderr
    assert not (shop.root / ".lake").exists()


def test_a_project_that_cannot_load_still_gives_json(shop):
    shop.bronze("x", "id LONG", load_typ="full")
    said = json.loads(shop.cli("run", "--json", status=1).stdout)
    assert said["assets"] == [] and "load_type" in said["error"]


def test_a_project_without_flows_has_nothing_to_run(shop):
    shop.bronze("x", "id LONG", enabled=False)
    assert statuses(shop.cli("run", "--json")) == {}


def test_dev_refuses_a_port_that_is_taken(shop):
    shop.bronze("x", "id LONG")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "Choose another with --port"
            in shop.cli("dev", "--port", taken.getsockname()[1], status=1).stderr
        )
