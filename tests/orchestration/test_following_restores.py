"""The graph shows a table that is lost, and follows one that comes back from a backup."""

import shutil
from pathlib import Path

import pytest

from dkops_assets.orchestration.sensors import pending_deliveries
from dkops_assets.runner.flow_run import FlowRun
from tests.orchestration.support import Daemon, execute, write_elsewhere
from tests.orchestration.test_following import fail_after_write, follow, shown, start_daemon
from tests.support import jsonl


def restore(backup, folder):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)


def failed_checks(daemon):
    """The reasons of the checks that the landing sensor fails in two ticks, by the check's name."""
    events = [event for _ in range(2) for event in daemon.tick("landing_sensor").asset_events]
    return {
        event.check_name: event.metadata["reason"].value for event in events if not event.passed
    }


@pytest.fixture
def daemon(shop, instance):
    return start_daemon(shop, instance)


def test_a_table_that_is_restored_from_a_backup_is_recorded(shop, instance, daemon, tmp_path):
    shutil.copytree(shop.root / ".lake", tmp_path / "backup")
    shop.land("o/3.json", jsonl({"id": 3}))
    follow(daemon)
    restore(tmp_path / "backup", shop.root / ".lake")
    assert daemon.deliveries() == {"bronze_o"}
    assert shown(instance, "bronze_o")["dagster/row_count"] == 2
    assert follow(daemon) == {"bronze_o"}
    assert shown(instance, "bronze_o")["dagster/row_count"] == 3


def test_a_backup_with_the_same_version_and_other_rows_is_recorded(
    shop, instance, daemon, tmp_path
):
    lake = shop.root / ".lake"
    shutil.copytree(lake, tmp_path / "before")
    shop.cli("retract", "bronze_o", "--file", "1.json")
    shutil.copytree(lake, tmp_path / "without_1")
    restore(tmp_path / "before", lake)
    shop.cli("retract", "bronze_o", "--file", "2.json")
    follow(daemon)
    version = shop.delta("bronze_o").version()

    restore(tmp_path / "without_1", lake)
    assert shop.delta("bronze_o").version() == version
    assert follow(daemon) == {"bronze_o"}


def test_a_backup_whose_last_write_was_a_failed_steps_is_recorded(
    shop, daemon, monkeypatch, tmp_path
):
    monkeypatch.setattr(pending_deliveries, "_FIRST_RETRY_SECONDS", 0)
    shop.land("o/3.json", jsonl({"id": 3}))
    daemon.deliveries()
    with monkeypatch.context() as patch:
        patch.setattr(FlowRun, "remember_contract", fail_after_write)
        assert not daemon.launch(daemon.request()).success
    follow(daemon)
    shutil.copytree(shop.root / ".lake", tmp_path / "backup")
    shop.land("o/4.json", jsonl({"id": 4}))
    follow(daemon)

    restore(tmp_path / "backup", shop.root / ".lake")
    assert follow(daemon) == {"bronze_o"}
    assert shop.rows("bronze_o", "id") == [(1,), (2,), (3,), (4,)]


def test_a_source_that_is_restored_and_written_again_is_a_delivery(shop, instance, tmp_path):
    shop.table("gold", "model", "id LONG")
    write_elsewhere(shop, "gold_model", 1)
    shutil.copytree(shop.location("gold_model"), tmp_path / "backup")
    write_elsewhere(shop, "gold_model", 2)
    daemon = Daemon(shop, instance)
    assert daemon.deliveries() == {"gold_model"}
    restore(tmp_path / "backup", shop.location("gold_model"))
    write_elsewhere(shop, "gold_model", 3)
    assert daemon.deliveries() == {"gold_model"}


def test_a_lost_table_fails_a_check_and_starts_no_run_until_it_is_back(shop, daemon, tmp_path):
    table = Path(shop.location("bronze_o"))
    table.rename(tmp_path / "aside")
    assert "has been deleted" in failed_checks(daemon)["schema"]
    assert (daemon.deliveries(), daemon.request()) == (set(), None)
    (tmp_path / "aside").rename(table)
    assert follow(daemon) == {"bronze_o"}

    max(table.glob("_delta_log/0*.json")).write_text("")
    assert "is damaged" in failed_checks(daemon)["schema"]
    assert daemon.request() is None

    shutil.rmtree(table)
    assert "has been deleted" in failed_checks(daemon)["schema"]
    assert execute(daemon.definitions, daemon.instance).success
    assert (daemon.deliveries(), daemon.request()) == (set(), None)

    # The location has not loaded the edit after which the table is dropped.
    for contract in ("ingestion/batch/o.json", "tables/bronze/o.json"):
        (shop.root / contract).unlink()
    shop.bronze("other", "id LONG")
    shutil.rmtree(table)
    assert (daemon.deliveries(), daemon.request()) == (set(), None)
