"""What Dagster shows is what happened."""

import asyncio
import json

import dagster as dg
import pyarrow as pa
import pytest
from dagster._core.loader import LoadingContextForTest
from deltalake import write_deltalake

from dkops_assets import build_definitions
from dkops_assets.engine.session import Engine
from dkops_assets.operations.table_sample import sample_table
from tests.orchestration.support import (
    Daemon,
    checks,
    execute,
    key,
    metadata,
    selected,
    write_elsewhere,
)
from tests.support import Shop, columns, jsonl


def shown(instance, entity, name):
    """A check's status, as the UI resolves it."""
    check = dg.AssetCheckKey(key(entity), name)
    record = instance.event_log_storage.get_latest_asset_check_execution_by_key([check])[check]
    return asyncio.run(record.resolve_status(LoadingContextForTest(instance))).value


@pytest.mark.spark
def test_checks_say_whether_they_block_and_whether_they_ran(shop, instance):
    own = [
        {"name": action, "expr": "id > 0", "on_failure": action}
        for action in ("warn", "quarantine", "fail")
    ]
    shop.bronze("o", "id LONG", "parquet", table={"checks": own})
    shop.silver("o", "bronze_o", "id LONG")
    shop.land("o/1.parquet", "not Parquet")
    definitions = build_definitions(shop.root)
    graph = definitions.resolve_asset_graph()
    blocking = {
        check.name
        for check in graph.get(key("bronze_o")).check_keys
        if graph.get_check_spec(check).blocking
    }
    assert blocking == {"schema", "governance", "fail", "max_invalid_fraction"}
    assert not execute(definitions, instance).success
    assert [shown(instance, "bronze_o", name) for name in ("schema", "governance", "warn")] == [
        "FAILED",
        "SUCCEEDED",
        "SKIPPED",
    ]
    assert shown(instance, "silver_o", "schema") == "SKIPPED"
    Daemon(shop, instance).tick("governance_sensor")
    assert shown(instance, "silver_o", "governance") == "SUCCEEDED"


@pytest.mark.spark
def test_a_run_shows_rows_quarantine_and_the_way_out_and_an_idle_one_repeats_no_warning(
    shop, instance
):
    spec = [*columns("id LONG; n LONG"), {"name": "pin", "type": "STRING", "mask": "hide"}]
    shop.bronze("o", spec, "csv", table={"primary_key": ["id"]}, on_invalid="quarantine")
    shop.silver("o", "bronze_o", "id LONG; n LONG", table={"classification": "confidential"})
    shop.land("o/1.csv", "id,n,pin\n1,5,4711\n\n2,many,4711\n")
    shop.spark()
    result = execute(build_definitions(shop.root), instance)
    bronze = metadata(result, "bronze_o")
    assert [record.data for record in bronze["preview"].records] == [{"id": "1", "n": "5"}]
    assert bronze["rows_in_quarantine"] == len(bronze["quarantined_rows"].records) == 1
    assert "show_quarantine" not in bronze
    assert "preview" not in metadata(result, "silver_o")
    said = {
        name: value.value for name, value in checks(result)["bronze_o", "schema"].metadata.items()
    }
    assert said["example"] == 'o/1.csv, line 4, {"id":2}, value "many"'
    assert said["contract"] == "tables/bronze/o.json:3" and "--quarantine" in said["way_out"]

    idle = json.loads(shop.cli("run", "--json").stdout)["assets"][0]
    assert not any("quarantined" in warning for warning in idle["warnings"])
    assert (
        "At the last write"
        in checks(execute(build_definitions(shop.root), instance))["bronze_o", "schema"]
        .metadata["evaluated"]
        .value
    )


@pytest.mark.spark
def test_a_new_blocking_check_that_stored_rows_fail_refuses_nothing(shop, instance):
    shop.bronze("o", "id LONG")
    shop.silver("o", "bronze_o", "id LONG")
    shop.land("o/1.json", jsonl({"id": -1}))
    shop.run()
    shop.bronze(
        "o",
        "id LONG",
        table={"checks": [{"name": "positive", "expr": "id > 0", "on_failure": "fail"}]},
    )
    result = execute(build_definitions(shop.root), instance)
    assert result.success and not checks(result)["bronze_o", "positive"].passed
    assert metadata(result, "silver_o")["status"] == "unchanged"


def test_findings_reach_the_governance_check_without_a_run(shop, instance):
    shop.gold("one", [], "id LONG", "SELECT 1L AS id")
    shop.consumer("site", "gold_one")
    daemon = Daemon(shop, instance)
    assert [len(daemon.tick("governance_sensor").asset_events) for _ in range(2)] == [2, 0]
    assert shown(instance, "gold_one", "governance") == "SUCCEEDED"
    (shop.root / "consumers/site.yaml").unlink()
    Daemon(shop, instance).tick("governance_sensor")
    assert shown(instance, "gold_one", "governance") == "FAILED"


@pytest.mark.spark
def test_a_delivery_is_due_again_after_a_mended_typo(shop, instance):
    shop.table("silver", "theirs", "id LONG")
    write_elsewhere(shop, "silver_theirs", 1)
    shop.gold("first", ["silver_theirs"], "n LONG", "SELECT count(*) AS n FROM silver_theirs")
    shop.gold("second", ["silver_thiers"], "n LONG", "SELECT count(*) AS n FROM silver_thiers")
    shop.spark()
    daemon = Daemon(shop, instance)
    daemon.deliveries()
    assert daemon.launch(daemon.request()).success and daemon.request() is None
    shop.gold("second", ["silver_theirs"], "n LONG", "SELECT count(*) AS n FROM silver_theirs")
    daemon.definitions = build_definitions(shop.root)
    assert "gold_second" in selected(daemon.request())


@pytest.mark.spark
def test_one_domains_broken_file_stops_only_it_and_its_readers(shop):
    shop.write("dkops.yaml", {"domains": ["sales", "ads", "board"]})
    for name in ("sales", "ads"):
        Shop(shop.root / name).gold("x", [], "id LONG", "SELECT 1L AS id")
    Shop(shop.root / "board").gold(
        "y", [{"entity": "gold_x", "domain": "ads"}], "id LONG", "SELECT id FROM gold_x"
    )
    shop.write("ads/tables/gold/bad.yaml", {"name": "bad", "colums": []})
    Shop(shop.root / "board").bronze(
        "copy", "id LONG", "delta", {"path": "{path.lake}/ads/gold/bad/bad"}
    )
    shop.spark()
    assert "colums" in shop.cli("run", "--select", "sales").stderr
    assets = json.loads(shop.cli("run", "--json", status=1).stdout)["assets"]
    assert sorted((asset["domain"], asset["status"]) for asset in assets) == [
        ("ads", "failed"),
        ("board", "failed"),
        ("board", "skipped"),
        ("sales", "unchanged"),
    ]
    assert json.loads(shop.cli("show", "sales.gold_x", "--json").stdout) == [{"id": 1}]
    assert "colums" in shop.cli("run", "--select", "board", status=1).stderr
    assert build_definitions(shop.root, domain="sales").resolve_job_def("run_sales")
    assert (
        not build_definitions(shop.root, domain="ads")
        .resolve_job_def("run_ads")
        .execute_in_process(raise_on_error=False)
        .success
    )


def test_an_asset_says_where_its_columns_come_from_and_maintenance_takes_its_pool(shop):
    shop.bronze("o", "id LONG")
    shop.silver(
        "o",
        "bronze_o",
        [{"name": "key", "type": "LONG", "comment": "The key."}],
        merge_keys=["key"],
        select={"key": "id"},
    )
    definitions = build_definitions(shop.root)
    node = definitions.resolve_asset_graph().get(key("silver_o"))
    schema = node.metadata["dagster/column_schema"]
    assert getattr(schema, "schema", schema).columns[0].description == "The key. From bronze_o.id."
    assert {op.pool for op in definitions.resolve_job_def("maintain").graph.node_defs} == {
        "shop__bronze_o",
        "shop__silver_o",
        None,  # the history's step
    }


@pytest.mark.parametrize(
    ("environment", "seconds"),
    [
        ({}, [5, 5, 60]),
        ({"runtime": "databricks"}, [3600, 300, 3600]),
        ({"sensors": {"landing": "2m"}}, [120, 120, 60]),
    ],
)
def test_sensors_look_as_often_as_the_environment_says(shop, environment, seconds):
    shop.write("dkops.yaml", {"environments": {"local": environment}})
    shop.bronze("o", "id LONG", table={"freshness": "1d"})
    sensors = {
        sensor.name: sensor.minimum_interval_seconds
        for sensor in build_definitions(shop.root).sensors
    }
    assert [sensors[f"{name}_sensor"] for name in ("landing", "delivery", "freshness")] == seconds


def test_a_preview_leaves_out_what_is_copied_from_a_masked_column(shop):
    shop.bronze("o", [*columns("id LONG"), {"name": "pin", "type": "STRING", "mask": "hide"}])
    shop.silver("o", "bronze_o", "id LONG; pin STRING")
    shop.gold("o", ["silver_o"], "id LONG; code STRING", "SELECT id, pin AS code FROM silver_o")
    write_deltalake(
        shop.location("gold_o"), pa.table({"id": [1], "code": ["4711"], "old": ["4711"]})
    )
    engine = Engine(shop.project())
    assert sample_table(engine, engine.project.entity("gold_o")).rows == [{"id": "1"}]
