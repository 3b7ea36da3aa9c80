"""An orphan fails its check only while a parent would make it a live row."""

import dagster as dg
import pytest

from dkops_assets import build_definitions
from dkops_assets.runner.checks import check_stored
from tests.orchestration.support import checks
from tests.orchestration.test_assets import only_checks
from tests.runner.test_standing_checks import SMALL, event, failing_ids, refer_to_users, result_of
from tests.support import jsonl
from tests.whole.faults.harness import crash_after

pytestmark = [pytest.mark.spark, pytest.mark.long]


def waiting_ids(shop, **options):
    return failing_ids(shop, "silver_o", shop.run(**options)["silver_o"], "known")


def test_a_truncate_ends_the_orphans_before_it_until_it_is_retracted(shop):
    shop.bronze("o", "id LONG; n LONG; at LONG; op_type STRING")
    settings = {"table": refer_to_users(shop), "watermark_col": "at", "cdc": {"truncate": "T"}}
    shop.silver("o", "bronze_o", "id LONG; n LONG", "cdc_merge", **settings)
    shop.land("o/1.json", jsonl(event(1, 8, 1), event(2, 8, 5), event(3, 1, 5)))
    shop.land("o/2.json", jsonl({"op_type": "T", "at": 3}))
    assert waiting_ids(shop) == [2]
    shop.cli("retract", "bronze_o", "--delivery", 2)
    assert waiting_ids(shop) == [1, 2]


def test_a_snapshot_without_the_orphan_ends_it(shop):
    source = {"columns_from_path": r"(?P<as_of>\d{8})"}
    shop.bronze("o", "id LONG; n LONG; as_of DATE", "csv", source)
    table = refer_to_users(shop)
    shop.silver("o", "bronze_o", "id LONG; n LONG", table=table, snapshot_col="as_of")
    shop.land("o/20260227.csv", "id,n\n1,1\n2,8\n")
    shop.land("o/20260228.csv", "id,n\n1,1\n")
    shop.land("o/20260301.csv", "id,n\n1,1\n3,8\n")
    assert waiting_ids(shop) == [3]
    shop.land("o/20260301.csv", "id,n\n1,1\n")
    assert waiting_ids(shop, day=2) == []


def test_the_run_after_a_crash_describes_what_the_crashed_one_wrote(shop):
    spec = "id LONG; n LONG"
    [known] = refer_to_users(shop)["checks"]
    shop.bronze("o", spec)
    shop.silver("o", "bronze_o", spec, table={"checks": [known, SMALL]})
    shop.land("users/2.json", jsonl({"id": 40}))
    shop.land("o/1.json", jsonl({"id": 1, "n": 1}))
    shop.run()
    shop.land("o/2.json", jsonl({"id": 2, "n": 40}, {"id": 3, "n": 8}))
    shop.run("bronze_o")
    with crash_after("_write_table"):
        shop.run("silver_o")
    engine = shop.engine()
    [alone] = check_stored(engine, engine.project.entity("silver_o"), ["known"], [])
    assert (alone.count, alone.fates) == (1, ("waiting",))
    outcome = shop.run("silver_o")["silver_o"]
    assert result_of(outcome, "small").samples == ('{"id":2}',)
    assert result_of(outcome, "known").samples == ('{"id":3,"n":8}',)


def test_dagsters_run_of_only_the_check_sees_an_orphan_line_until_it_is_mended(shop):
    lines = {"explode": {"line": "ns"}, "select": {"n": "line"}, "table": refer_to_users(shop)}
    shop.bronze("o", "id LONG; ns ARRAY<LONG>")
    shop.silver("o", "bronze_o", "id LONG; n LONG", **lines)
    shop.land("o/1.json", jsonl({"id": 1, "ns": [1, 8]}, {"id": 2, "ns": [8]}))
    shop.land("o/2.json", jsonl({"id": 2, "ns": [1]}))
    assert waiting_ids(shop) == [1]
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        run = only_checks(build_definitions(shop.root), instance, "silver_o", "known")
    result = checks(run)["silver_o", "known"]
    assert (result.passed, result.metadata["count"].value) == (False, 1)
    assert "Deliver their parents" in result.metadata["way_out"].value
