"""Checks with `references` and `aggregate`."""

import shutil

import pytest

from dkops_assets import DataError, TableWriter
from dkops_assets.runner.checks import check_stored
from tests.support import jsonl

pytestmark = pytest.mark.spark


def refers(column, parent, on_failure):
    return {
        "checks": [
            {"name": "known", "columns": column, "references": parent, "on_failure": on_failure}
        ]
    }


def check(outcome, name="known"):
    return next(result for result in outcome.checks if result.name == name)


def test_every_action_follows_the_parent_in_silver_and_gold(shop):
    shop.bronze("users", "id LONG; at LONG; op_type STRING")
    shop.silver("users", "bronze_users", "id INTEGER", "scd2", watermark_col="at")
    shop.bronze("o", "id LONG; buyer LONG")
    for action in ("warn", "fail", "quarantine"):
        shop.silver(
            action,
            "bronze_o",
            "id LONG; buyer LONG",
            table=refers("buyer", "silver_users.id", action),
        )
    query = "SELECT id, buyer FROM silver_warn"
    shop.gold(
        "o",
        ["silver_warn"],
        "id LONG; buyer LONG",
        query,
        **refers("buyer", "silver_users(id)", "quarantine"),
    )
    shop.consumer("report", "gold_o")
    shop.land("users/1.json", jsonl(*({"id": id, "at": 1, "op_type": "I"} for id in (1, 2))))
    shop.land("o/1.json", jsonl({"id": 1, "buyer": 1}, {"id": 2, "buyer": 2}, {"id": 3}))
    assert all(result.passed for outcome in shop.run().values() for result in outcome.checks)

    shop.land("users/2.json", jsonl({"id": 2, "at": 2, "op_type": "D"}))
    outcomes = shop.run(day=2, failing=["silver_fail"])
    assert '{"id":2,"buyer":2} is not in silver_users.id (1 row)' in outcomes["silver_fail"].error
    assert (check(outcomes["silver_warn"]).count, len(shop.records("silver_warn"))) == (1, 3)
    assert shop.rows("silver_quarantine", "id") == shop.rows("gold_o", "id") == [(1,), (3,)]
    engine = shop.engine()
    assert check_stored(engine, engine.project.entity("silver_warn"), ["known"], [])[0].samples == (
        '{"id":2,"buyer":2}',
    )

    shop.land("o/2.json", jsonl({"id": 4, "buyer": 1}))
    waiting = shop.run("bronze_o", "silver_quarantine", day=3)["silver_quarantine"]
    assert (waiting.rows_quarantined, check(waiting).count) == (0, 1)

    shutil.rmtree(shop.project().entity("silver_quarantine").quarantine.location)
    shop.land("users/3.json", jsonl({"id": 2, "at": 3, "op_type": "I"}))
    assert all(result.passed for outcome in shop.run(day=4).values() for result in outcome.checks)
    assert len(shop.records("silver_quarantine")) == len(shop.records("gold_o")) == 4
    assert shop.quarantine("gold_o") == []
    assert {outcome.status for outcome in shop.run(day=4).values()} == {"unchanged"}


def test_in_its_own_table_the_child_of_an_orphan_waits_too_and_a_ring_stays(shop):
    shop.bronze("staff", "id LONG; boss LONG")
    shop.silver(
        "staff",
        "bronze_staff",
        "id LONG; boss LONG",
        table=refers("boss", "silver_staff.id", "quarantine"),
    )
    query = "SELECT id, boss FROM silver_staff WHERE id != 1"
    shop.gold(
        "staff",
        ["silver_staff"],
        "id LONG; boss LONG",
        query,
        **refers("boss", "gold_staff.id", "quarantine"),
    )
    shop.land(
        "staff/1.json",
        jsonl(*({"id": id, "boss": boss} for id, boss in {2: 1, 3: 2, 5: 6, 6: 5}.items())),
    )
    shop.run()
    assert (shop.rows("silver_staff", "id"), len(shop.quarantine("silver_staff"))) == (
        [(5,), (6,)],
        2,
    )
    shop.land("staff/2.json", jsonl({"id": 1}))
    shop.run(day=2)
    assert (len(shop.records("silver_staff")), shop.quarantine("silver_staff")) == (5, [])
    assert shop.rows("gold_staff", "id") == [(5,), (6,)]


def test_a_new_reference_judges_the_events_that_were_accepted_before_it(shop):
    shop.bronze("o", "id LONG; buyer LONG")
    shop.silver("users", "bronze_o", "id LONG")
    shop.silver("o", "bronze_o", "id LONG; buyer LONG")
    shop.land("o/1.json", jsonl({"id": 1, "buyer": 9}))
    shop.run()
    shop.silver(
        "o",
        "bronze_o",
        "id LONG; buyer LONG",
        table=refers("buyer", "silver_users.id", "quarantine"),
    )
    shop.land("o/2.json", jsonl({"id": 2, "buyer": 9}))
    shop.run(day=2)
    assert (shop.records("silver_o"), len(shop.quarantine("silver_o"))) == ([], 2)


def test_an_aggregate_judges_a_load_in_bronze_and_the_whole_table_elsewhere(shop, spark):
    def limited(most):
        return {
            "checks": [
                {
                    "name": "size",
                    "aggregate": f"count(*) BETWEEN 1 AND {most}",
                    "on_failure": "fail",
                }
            ]
        }

    shop.bronze("o", "id LONG", "csv", table=limited(2))
    shop.silver("o", "bronze_o", "id LONG", table=limited(3))
    for day, ids in enumerate(("1\n2\n", "2\n3\n"), 1):
        shop.land(f"o/{day}.csv", f"id\n{ids}")
        shop.run(day=day)
    shop.land("o/3.csv", "id\n4\n")
    assert (
        "size: count(*) BETWEEN 1 AND 3 is false (4 rows)"
        in shop.run(day=3, failing=["silver_o"])["silver_o"].error
    )
    shop.land("o/4.csv", "id\n")
    assert (
        "is false (0 rows)" in shop.run("bronze_o", day=4, failing=["bronze_o"])["bronze_o"].error
    )

    shop.table("gold", "by_hand", "id LONG", primary_key=["id"], **limited(2))
    writer = TableWriter(spark, shop.project(), "gold_by_hand")
    writer.append(spark.range(2))
    writer.upsert(spark.range(2))
    with pytest.raises(DataError, match="size"):
        writer.append(spark.range(2, 3))
