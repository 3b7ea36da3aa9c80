"""What the steps of a project's assets report to Dagster."""

from datetime import date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import dagster as dg
import pytest

from dkops_assets import build_definitions
from tests.orchestration.support import checks, execute, key, metadata, write_elsewhere
from tests.support import jsonl

SMALL = {"checks": [{"name": "id is small", "expr": "id < 10"}]}


def only_checks(definitions, instance, entity, *names):
    selection = dg.AssetSelection.checks(*(dg.AssetCheckKey(key(entity), name) for name in names))
    job = dg.define_asset_job("checks", selection)
    resolved = dg.Definitions.merge(definitions, dg.Definitions(jobs=[job])).resolve_job_def(
        "checks"
    )
    return resolved.execute_in_process(instance=instance)


@pytest.mark.spark
@pytest.mark.quick
@pytest.mark.usefixtures("spark")
def test_a_write_an_idle_run_checks_alone_and_a_refusal(shop, instance):
    shop.bronze("x", "id LONG", table=SMALL)
    shop.land("x/1.json", jsonl({"id": 1}, {"id": 11}))
    definitions = build_definitions(shop.root)
    config = {"resources": {"dkops_run": {"config": {"date": "2026-03-01"}}}}

    written = execute(definitions, instance, run_config=config)
    shown, version = metadata(written, "bronze_x"), shop.delta("bronze_x").version()
    assert (shown["status"], shown["dagster/row_count"], shown["delta_version"]) == (
        "written",
        2,
        version,
    )
    assert shop.rows("bronze_x", "_ingested_date") == [(date(2026, 3, 1),)] * 2
    warned = checks(written)["bronze_x", "id_is_small"]
    assert (warned.passed, warned.severity.name, warned.metadata["count"].value) == (
        False,
        "WARN",
        1,
    )
    assert warned.target_materialization_data.run_id == written.run_id

    idle = execute(definitions, instance)
    assert metadata(idle, "bronze_x")["status"] == "unchanged"
    repeated = dict(checks(idle)["bronze_x", "id_is_small"].metadata)
    assert "found nothing new" in repeated.pop("evaluated").value
    assert repeated == warned.metadata

    shop.land("x/2.json", jsonl({"id": "n/a"}))
    alone = only_checks(definitions, instance, "bronze_x", "id_is_small")
    assert {name: check.passed for (_, name), check in checks(alone).items()} == {
        "id_is_small": False
    }
    assert not alone.get_asset_materialization_events()

    refused = execute(definitions, instance)
    assert not refused.success and not refused.get_asset_materialization_events()
    assert not checks(refused)["bronze_x", "schema"].passed
    assert "n/a" in checks(refused)["bronze_x", "schema"].metadata["reason"].value
    assert shop.delta("bronze_x").version() == version


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
def test_the_day_is_the_runs_start_in_the_projects_timezone(shop, instance):
    # At any hour, one of these zones is on another day than UTC.
    zone = "Pacific/Kiritimati" if datetime.now(ZoneInfo("UTC")).hour > 10 else "Etc/GMT+12"
    shop.write("dkops.yaml", {"timezone": zone})
    shop.bronze("x", "id LONG")
    shop.land("x/1.json", jsonl({"id": 1}))
    started = instance.get_run_record_by_id(
        execute(build_definitions(shop.root), instance).run_id
    ).start_time
    assert shop.rows("bronze_x", "_ingested_date") == [
        (datetime.fromtimestamp(started, ZoneInfo(zone)).date(),)
    ]


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
def test_a_schedule_rebuilds_a_flow_whose_inputs_have_not_changed_and_maintain_runs(shop, instance):
    shop.gold("now", [], "at TIMESTAMP", "select current_timestamp() at", schedule="@daily")
    definitions = build_definitions(shop.root)
    (schedule,) = definitions.schedules
    (request,) = schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests
    runs = [execute(definitions, instance, tags=tags) for tags in ({}, {}, request.tags)]
    assert [metadata(run, "gold_now")["status"] for run in runs] == [
        "written",
        "unchanged",
        "written",
    ]

    maintained = definitions.resolve_job_def("maintain").execute_in_process(instance=instance)
    assert any("gold_now" in entry.user_message for entry in instance.all_logs(maintained.run_id))

    next(Path(shop.location("gold_now"), "_delta_log").glob("*0.json")).write_text("damaged")
    failed = definitions.resolve_job_def("maintain").execute_in_process(
        instance=instance, raise_on_error=False
    )
    failure = failed.failure_data_for_node("maintain_shop__gold_now").user_failure_data
    assert failure.description.startswith("gold_now is damaged: ")


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
def test_a_table_produced_elsewhere_can_be_checked(shop, instance):
    shop.table("gold", "theirs", "id LONG", **SMALL)
    write_elsewhere(shop, "gold_theirs", 1, 20, 30)
    result = only_checks(build_definitions(shop.root), instance, "gold_theirs", "id_is_small")
    assert checks(result)["gold_theirs", "id_is_small"].metadata["count"].value == 2


def test_a_breach_fails_the_governance_check_and_stops_what_is_downstream(shop, instance):
    shop.table("bronze", "theirs", "id LONG")
    shop.gold("unlawful", ["bronze_theirs"], "id LONG", "select id from bronze_theirs")
    shop.gold("after", ["gold_unlawful"], "n LONG", "select count(*) n from gold_unlawful")
    result = execute(build_definitions(shop.root), instance)
    assert not checks(result)["gold_unlawful", "governance"].passed
    assert result.is_node_untouched("shop__gold_after")


def test_a_wrong_date_in_the_run_config_is_named(shop, instance):
    shop.bronze("x", "id LONG")
    config = {"resources": {"dkops_run": {"config": {"date": "1 March"}}}}
    failure = execute(
        build_definitions(shop.root), instance, run_config=config
    ).failure_data_for_node("shop__bronze_x")
    assert '"1 March" is not a date' in failure.user_failure_data.description
