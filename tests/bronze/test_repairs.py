"""Reloads, retractions and the repair of a lost ledger, and how Silver follows them."""

import shutil

import pytest

from tests.support import jsonl

pytestmark = pytest.mark.spark


def test_reload_and_retract_reach_earlier_days_and_silver_follows(shop):
    checked = {"checks": [{"name": "small", "expr": "n < 10", "on_failure": "quarantine"}]}
    shop.bronze("feed", "id LONG; n LONG", table=checked)
    shop.silver("feed", "bronze_feed", "id LONG; n LONG")
    shop.land("feed/monday.json", jsonl({"id": 1, "n": 1}, {"id": 2, "n": 20}, {"id": 3, "n": 30}))
    shop.run("bronze_feed")
    shop.land("feed/tuesday.json", jsonl({"id": 2, "n": 2}, {"id": 4, "n": 4}, {"id": 5, "n": 500}))
    shop.run(day=2)

    shop.bronze("feed", "id LONG; n LONG")
    shop.run(day=3, reload="mon*")
    assert [(day.day, n) for day, n in shop.rows("bronze_feed", "_ingested_date n")] == [
        (1, 1),
        (1, 20),
        (1, 30),
        (2, 2),
        (2, 4),
    ]
    assert ["500" in row["_record"] for row in shop.quarantine("bronze_feed")] == [True]
    assert shop.rows("silver_feed", "id n") == [
        (1, 1),
        (2, 2),
        (3, 30),
        (4, 4),
    ]  # Tuesday is still the later

    assert "2 rows" in shop.cli("retract", "bronze_feed", "--file", "feed/tuesday.json").stdout
    assert "0 rows" in shop.cli("retract", "bronze_feed", "--file", "tuesday.json").stdout
    assert (
        'Did you mean "tuesday.json"'
        in shop.cli("retract", "bronze_feed", "--file", "tusday.json", status=1).stderr
    )
    assert shop.run(day=3)["bronze_feed"].status == "unchanged"
    assert shop.quarantine("bronze_feed") == []
    assert shop.rows("silver_feed", "id n") == [(1, 1), (2, 20), (3, 30)]


def test_a_restored_table_or_a_lost_ledger_stops_and_names_the_repair(shop, spark):
    shop.bronze("feed", "id LONG")
    for number in (1, 2):
        shop.land(f"feed/{number}.json", jsonl({"id": number}))
        shop.run(day=number)
    spark.sql(f"RESTORE delta.`{shop.location('bronze_feed')}` TO VERSION AS OF 1").collect()
    assert "--full-refresh" in shop.run(day=3, failing=["bronze_feed"])["bronze_feed"].error
    shop.run(day=3, full_refresh=True)
    assert shop.rows("bronze_feed", "id") == [(1,), (2,)]

    shutil.rmtree(shop.root / ".lake/_checkpoints")
    assert "no record" in shop.run(day=4, failing=["bronze_feed"])["bronze_feed"].error
    assert shop.run(day=4, full_refresh=True)["bronze_feed"].rows_written == 0

    shutil.rmtree(shop.location("bronze_feed"))
    assert "rebuilt" in shop.run(day=4)["bronze_feed"].warnings[0]
    assert shop.rows("bronze_feed", "id") == [(1,), (2,)]
