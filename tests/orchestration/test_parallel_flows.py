"""Independent flows of a local run overlap, and Spark is tuned by an estimate of the work."""

import json
import threading

import dagster as dg
import pytest

from dkops_assets import build_definitions
from dkops_assets.engine import connection
from dkops_assets.engine.session import Engine
from dkops_assets.orchestration.local import parallel_flows, work_estimate
from tests.orchestration.support import execute, key
from tests.support import jsonl


def by_command(shop):
    assets = json.loads(shop.cli("run", "--json", status=1).stdout)["assets"]
    others = {asset["entity"]: asset["status"] for asset in assets if asset["status"] != "written"}
    assert others == {"bronze_c": "failed", "silver_c": "skipped"}


def by_dagster(shop):
    result = execute(build_definitions(shop.root), dg.DagsterInstance.ephemeral())
    written = {event.asset_key.path[-1] for event in result.get_asset_materialization_events()}
    assert written == {"bronze_a", "bronze_b", "silver_b"}


@pytest.mark.parametrize("run", [by_command, by_dagster])
def test_independent_flows_overlap_and_a_failure_holds_back_only_its_readers(
    shop, spark, monkeypatch, run
):
    for name in "abc":
        shop.bronze(
            name, "id LONG", filter="id > 0"
        )  # which starts Spark, without which no flows overlap
        shop.land(f"{name}/1.json", jsonl({"id": "bad" if name == "c" else 1}))
    for name in "bc":
        shop.silver(name, f"bronze_{name}", "id LONG")
    materialize, together, met = parallel_flows.materialize, threading.Barrier(2, timeout=120), []

    def meeting(engine, entity, *rest):
        if entity.name in ("bronze_b", "bronze_c"):
            met.append(together.wait())
        return materialize(engine, entity, *rest)

    monkeypatch.setattr(parallel_flows, "materialize", meeting)
    run(shop)
    assert sorted(met) == [0, 1]
    assert shop.rows("silver_b", "id") == [(1,)]
    assert not list(shop.root.glob(".lake/*/silver/c"))


def test_bronze_tables_load_while_spark_starts_for_a_reader(shop, spark, monkeypatch):
    for name in "ab":
        shop.bronze(name, "id LONG")
        shop.land(f"{name}/1.json", jsonl({"id": 1}))
        shop.silver(name, f"bronze_{name}", "id LONG")
    shop.run(
        "bronze_a", "bronze_b"
    )  # creating a table asks a session that already exists for its defaults
    for name in "ab":
        shop.land(f"{name}/2.json", jsonl({"id": 2}))
    open_session, materialize, loaded = (
        connection.open_session,
        parallel_flows.materialize,
        threading.Semaphore(0),
    )

    def counting(engine, entity, *rest):
        outcome = materialize(engine, entity, *rest)
        loaded.release()
        return outcome

    def opening_after_both_loads(*arguments):
        monkeypatch.setattr(connection, "open_session", open_session)
        assert loaded.acquire(timeout=120) and loaded.acquire(timeout=120)
        return open_session(*arguments)

    monkeypatch.setattr(parallel_flows, "materialize", counting)
    monkeypatch.setattr(connection, "open_session", opening_after_both_loads)
    assets = json.loads(shop.cli("run", "--json").stdout)["assets"]
    assert [asset["status"] for asset in assets] == ["written"] * 4
    assert shop.rows("silver_a", "id") == shop.rows("silver_b", "id") == [(1,), (2,)]


def test_a_flow_waits_for_the_hand_written_asset_that_it_reads(shop, spark):
    shop.bronze("a", "id LONG")
    shop.land("a/1.json", jsonl({"id": 1}))
    shop.table("silver", "stock", "id LONG")
    shop.gold("total", ["silver_stock"], "n LONG", "select count(*) n from silver_stock")
    shop.silver("a", "bronze_a", "id LONG")

    @dg.asset(key=key("silver_stock"), deps=[key("silver_a")], io_manager_key="dkops_io")
    def stock():
        return spark.range(3)

    assert execute(
        build_definitions(shop.root, assets=[stock]), dg.DagsterInstance.ephemeral()
    ).success
    assert shop.rows("gold_total", "n") == [(3,)]


def test_only_flows_whose_size_is_known_make_a_small_run(shop, monkeypatch):
    def is_small():
        project = shop.project()
        return work_estimate.is_small_run(Engine(project), project.graph.entities.values())

    shop.bronze("a", "id LONG")
    shop.gold("copy", ["bronze_a"], "id LONG", "select id from bronze_a")
    shop.land("a/1.json", jsonl({"id": 1}))
    assert is_small()
    with monkeypatch.context() as patch:
        patch.setattr(work_estimate, "_BYTES", 5)
        assert not is_small()
    shop.gold("any", [], "id LONG", python="def build(spark): return spark.range(10**10)")
    assert not is_small()


def test_the_case_tables_are_loaded_ahead_only_for_sql_that_needs_them(shop):
    def changes_case():
        project = shop.project()
        return work_estimate.forecast_run(
            Engine(project), list(project.graph.entities.values())
        ).changes_case

    shop.bronze("a", "id LONG; flower STRING")
    shop.gold("copy", ["bronze_a"], "flower STRING", "select flower from bronze_a")
    assert not changes_case()
    shop.silver("a", "bronze_a", "id LONG; flower STRING", select={"flower": "UPPER (flower)"})
    assert changes_case()
