"""Change feeds and snapshots, followed from landing to Silver over several runs."""

from pathlib import Path

import pytest

from dkops_assets.runner.checks import check_stored
from tests.support import jsonl

pytestmark = pytest.mark.spark


def test_a_mapped_feed_with_invalid_events_and_a_silver_that_reads_it(shop):
    shop.bronze(
        "changes",
        "after STRUCT<id: STRING, n: STRING>; key STRING; op STRING; file INTEGER; pos INTEGER",
    )
    checks = [
        {"name": "small", "expr": "n < 100", "on_failure": "quarantine"},
        {"name": "odd", "expr": "n % 2 = 1"},
    ]
    shop.silver(
        "now",
        "bronze_changes",
        "id INTEGER!; n INTEGER!; is_deleted BOOLEAN",
        "cdc_merge",
        watermark_col=["file", "pos"],
        cdc={"op_col": "op", "upsert": ["c", "u"], "delete": ["d"]},
        select={
            "id": "cast(coalesce(after.id, key) as int)",
            "n": "case when after.n = 'none' then 0 else coalesce(cast(after.n as int), -1) end",
        },
        filter="op != 'heartbeat'",
        on_invalid="quarantine",
        metadata={"add_silver_timestamps": True},
        table={"checks": checks, "primary_key": ["id"]},
    )
    shop.silver("live", "silver_now", "id INTEGER; n INTEGER")

    def change(op, id, n, file, pos):
        return {"after": {"id": id, "n": n}, "op": op, "file": file, "pos": pos}

    good = [
        change("c", "1", "1", 1, 9),
        change("u", "1", "3", 2, 1),
        change("c", "2", "none", 1, 1),
        change("c", "3", "5", 1, 1),
    ]
    bad = [
        change("u", "1", "many", 3, 1),
        change("u", "1", "500", 3, 2),
        change("x", "1", "7", 3, 3),
        change("c", None, "1", 1, 1),
    ]
    shop.land("changes/1.json", jsonl(*good, *bad, change("heartbeat", "?", "?", 0, 0)))
    outcome = shop.run()["silver_now"]
    assert (outcome.rows_read, outcome.rows_quarantined, outcome.rows_filtered) == (9, 4, 1)
    assert sorted(row["_reason"].split(":")[0] for row in shop.quarantine("silver_now")) == [
        "id",
        "n",
        "op",
        "small",
    ]
    assert shop.rows("silver_live", "id n") == [(1, 3), (2, 0), (3, 5)]
    before = {row["id"]: row for row in shop.records("silver_now")}

    shop.land(
        "changes/2.json",
        jsonl({"key": "1", "op": "D", "file": 4, "pos": 1}, change("u", "3", "5", 9, 9)),
    )
    outcomes = shop.run(day=2)
    after = {row["id"]: row for row in shop.records("silver_now")}
    assert (outcomes["silver_now"].rows_written, outcomes["silver_live"].rows_written) == (1, 1)
    assert after[3] == before[3]
    assert (
        after[1]["_silver_created_at"]
        == before[1]["_silver_created_at"]
        < after[1]["_silver_modified_at"]
    )
    assert shop.rows("silver_live", "id n") == [(2, 0), (3, 5)]
    assert "compared_everything" not in outcomes["silver_live"].details
    assert len(shop.quarantine("silver_now")) == 4

    engine, version = shop.engine(), shop.delta("silver_now").version()
    results = check_stored(
        engine, engine.project.entity("silver_now"), ["odd", "small", "primary_key"], []
    )
    assert {r.name: r.samples for r in results} == {
        "odd": ('{"id":2}',),
        "small": (),
        "primary_key": (),
    }
    assert shop.delta("silver_now").version() == version


def test_delete_missing_is_withheld_by_its_guards_and_a_rebuild_agrees(shop):
    shop.bronze("stock", "id LONG!", load_type="full", on_invalid="quarantine")
    shop.silver("stock", "bronze_stock", "id LONG!", delete_missing=True)
    days = [
        ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5], None),
        ([1, 2, 3, 4], [1, 2, 3, 4], None),
        ([1], [1, 2, 3, 4], "max_delete_fraction"),
        ([1, 2, 3, "four"], [1, 2, 3, 4], "quarantined"),
    ]
    for day, (delivered, expected, warning) in enumerate(days, 1):
        shop.land("stock/all.json", jsonl(*({"id": id} for id in delivered)))
        warnings = shop.run(day=day)["silver_stock"].warnings
        assert [id for (id,) in shop.rows("silver_stock", "id")] == expected
        assert [warning in text for text in warnings] == ([True] if warning else [])
    assert shop.run(day=4, full_refresh=True)["silver_stock"].rows_written == 0


def test_a_withdrawal_is_followed_after_its_files_are_vacuumed_and_new_logic_reaches_all_rows(shop):
    shop.bronze("feed", "id LONG; n LONG", source={"on_change": "replace"})
    shop.silver("feed", "bronze_feed", "id LONG; n LONG")
    shop.land("feed/a.json", jsonl({"id": 1, "n": 1}, {"id": 2, "n": 2}))
    shop.run()
    shop.land("feed/a.json", jsonl({"id": 1, "n": 10}))
    shop.run("bronze_feed")
    shop.delta("bronze_feed").vacuum(
        retention_hours=0, dry_run=False, enforce_retention_duration=False
    )
    assert len(list(Path(shop.location("bronze_feed")).glob("_ingested_date=*/*.parquet"))) == 1
    assert "compared_everything" in shop.run()["silver_feed"].details
    assert shop.rows("silver_feed", "id n") == [(1, 10)]

    shop.silver("feed", "bronze_feed", "id LONG; n LONG", select={"n": "n * 2"})
    shop.land("feed/b.json", jsonl({"id": 3, "n": 3}))
    assert shop.run()["silver_feed"].warnings == []
    assert shop.rows("silver_feed", "id n") == [(1, 20), (3, 6)]
