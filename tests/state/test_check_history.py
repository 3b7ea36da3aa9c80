"""Each result of a check becomes one row of the history, whoever found it."""

import os
from pathlib import Path

import dagster as dg
import pytest
from deltalake import DeltaTable

from dkops_assets import build_definitions
from dkops_assets.state import check_history
from dkops_assets.tables import record_tables
from tests.orchestration.support import Daemon, execute
from tests.orchestration.test_assets import only_checks
from tests.support import Shop, jsonl, read_table, said


@pytest.fixture
def feeds(tmp_path):
    """A project of two feeds that need no Spark."""
    shop = Shop(tmp_path / "shop")
    shop.bronze("a", "id LONG", on_invalid="quarantine")
    shop.bronze("b", "id LONG")
    shop.land("a/1.json", jsonl({"id": 1}, {"id": "secret"}))
    shop.land("b/1.json", jsonl({"id": 1}))
    return shop


def location(shop):
    return check_history.check_history_place(shop.engine()).location


def history(shop, name="schema"):
    """Return the entity, verdict, severity and count of each result of a check, oldest first."""
    rows = sorted(read_table(location(shop)), key=lambda row: row["checked_at"])
    fields = ("entity", "passed", "severity", "failing_rows")
    return [tuple(row[field] for field in fields) for row in rows if row["name"] == name]


def test_written_idle_and_refused_runs_are_recorded_without_values(feeds):
    feeds.run()
    feeds.land("b/2.json", jsonl({"id": "secret"}))
    feeds.run(failing=["bronze_b"])
    assert history(feeds) == [
        ("bronze_a", False, "warning", 1),
        ("bronze_b", True, "error", 0),
        ("bronze_a", False, "warning", 1),
        ("bronze_b", False, "error", 1),
    ]
    assert len(history(feeds, "governance")) == 4
    assert "secret" not in str(read_table(location(feeds)))


def test_a_dagster_run_makes_one_commit_and_loses_nothing_to_a_failure(feeds, monkeypatch):
    monkeypatch.setattr(check_history.CheckBatch, "is_overdue", False)
    instance = dg.DagsterInstance.ephemeral()
    definitions = build_definitions(feeds.root)
    result = execute(definitions, instance)
    assert {row["run_id"] for row in read_table(location(feeds))} == {result.run_id}
    assert (len(history(feeds)), DeltaTable(location(feeds)).version()) == (2, 1)

    only_checks(definitions, instance, "bronze_a", "schema")
    assert history(feeds)[2:] == [("bronze_a", False, "warning", 1)]

    feeds.silver("b", "bronze_b", "id LONG")  # Its step is skipped, so the last step is another.
    feeds.land("b/2.json", jsonl({"id": "x"}))
    assert not execute(build_definitions(feeds.root), instance).success
    assert len(history(feeds)) == 5


def test_a_sensor_records_only_changes(tmp_path):
    shop = Shop(tmp_path / "shop")
    shop.gold("one", [], "id LONG", "SELECT 1L AS id", freshness="1h")
    shop.consumer("site", "gold_one")
    instance = dg.DagsterInstance.ephemeral()

    def tick_twice():
        daemon = Daemon(shop, instance)
        for _ in range(2):
            daemon.tick("governance_sensor")
        return daemon

    tick_twice()
    assert history(shop, "governance") == []
    (shop.root / "consumers/site.yaml").unlink()
    daemon = tick_twice()
    assert [row[1] for row in history(shop, "governance")] == [False]
    for _ in range(2):
        daemon.tick("freshness_sensor")
    assert history(shop, "freshness") == [("gold_one", False, "warning", 0)]


def test_a_damaged_history_fails_no_run_and_is_mended(feeds):
    feeds.run()
    max(Path(location(feeds), "_delta_log").glob("*.json")).write_text("")
    assert "could not be added to their history" in said(feeds.run("bronze_b")["bronze_b"])
    assert "is mended" in said(feeds.run("bronze_b", full_refresh=True)["bronze_b"])
    assert history(feeds)[-1] == ("bronze_b", True, "error", 0)


def test_small_files_are_joined_by_runs_and_deleted_by_maintenance(feeds, monkeypatch):
    from dkops_assets.operations.maintenance import maintain_history

    monkeypatch.setattr(record_tables, "_COMPACT_EVERY", 2)
    feeds.run()
    table = DeltaTable(location(feeds))
    assert len(table.file_uris()) == 1
    table.alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 0 hours"})
    feeds.run("bronze_a")
    for file in Path(location(feeds)).glob("*.parquet"):
        os.utime(file, (1, 1))
    maintain_history(feeds.engine())
    assert len(list(Path(location(feeds)).glob("*.parquet"))) == 1
    assert len(history(feeds)) == 3
