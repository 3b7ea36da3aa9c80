"""A table that is not what a rebuild would give says so, until it is."""

import json

import pytest

from tests.support import jsonl

MEND = "`dkops run --select silver_feed --full-refresh`"


def is_stale(shop, outcome, name="silver_feed"):
    """The run, its check and `status` must agree."""
    [status] = (table for table in json.loads(shop.cli("status", "--json").stdout)["tables"] if table["entity"] == name)
    [check] = (check for check in outcome.checks if check.name == "up_to_date")
    assert status["stale"] == (not check.passed) == any(MEND in warning for warning in outcome.warnings)
    return status["stale"]


def test_an_edit_is_stale_until_it_is_mended_or_reverted_unused(shop):
    def run(sql, *ids, **options):
        shop.silver("feed", "bronze_feed", "id LONG; n LONG", select={"n": sql})
        for id in ids:
            shop.land(f"feed/{id}.json", jsonl({"id": id}))
        return is_stale(shop, shop.run(**options)["silver_feed"])

    shop.bronze("feed", "id LONG")
    assert [run("id", 1), run("-id"), run("id"), run("-id", 2), run("id")] == [False, True, False, True, True]
    assert shop.rows("silver_feed", "n") == [(-2,), (1,)]
    assert not run("id", full_refresh=True)
    assert shop.rows("silver_feed", "n") == [(1,), (2,)]

    shop.spark().sql(f"INSERT INTO delta.`{shop.location('silver_feed')}` VALUES (1, 7)").collect()
    assert [run("id"), run("id"), run("id", full_refresh=True)] == [True, True, False]
    assert shop.rows("silver_feed", "n") == [(1,), (2,)]


def test_a_new_check_keeps_the_events_that_were_accepted(shop):
    spec = "id LONG; n LONG; at LONG"
    shop.bronze("feed", spec)
    shop.silver("feed", "bronze_feed", spec, watermark_col="at")
    shop.land("feed/1.json", jsonl({"id": 1, "n": -5, "at": 10}))
    shop.run()
    checks = [{"name": "positive", "expr": "n > 0", "on_failure": "quarantine"}]
    shop.silver("feed", "bronze_feed", spec, watermark_col="at", table={"checks": checks})
    shop.land("feed/2.json", jsonl({"id": 1, "n": 7, "at": 3}, {"id": 1, "n": -9, "at": 20}))
    assert is_stale(shop, shop.run()["silver_feed"])
    assert (shop.rows("silver_feed", "n at"), len(shop.quarantine("silver_feed"))) == ([(-5, 10)], 1)

    # Neither a new column nor a comparison of everything is the full refresh that the user has to ask for.
    shop.silver("feed", "bronze_feed", f"{spec}; _source_file STRING", watermark_col="at", table={"checks": checks})
    shop.spark().sql(f"DELETE FROM delta.`{shop.location('bronze_feed')}` WHERE n = 7").collect()
    assert is_stale(shop, shop.run()["silver_feed"])
    assert shop.rows("silver_feed", "n at") == [(-5, 10)]
    assert not is_stale(shop, shop.run(full_refresh=True)["silver_feed"])
    assert shop.rows("silver_feed", "n at") == []


def test_a_snapshot_that_is_replaced_on_its_day_is_guarded(shop):
    def deliver(*ids):
        shop.land("feed/all.json", jsonl(*({"id": id} for id in ids)))
        stale = is_stale(shop, shop.run()["silver_feed"])
        return stale, [id for (id,) in shop.rows("silver_feed", "id")]

    shop.bronze("feed", "id LONG", load_type="full")
    shop.silver("feed", "bronze_feed", "id LONG", delete_missing=True)
    assert deliver(1, 2, 3, 4) == (False, [1, 2, 3, 4])
    assert deliver(5) == (True, [1, 2, 3, 4, 5])
    assert is_stale(shop, shop.run()["silver_feed"])
    assert deliver(1, 2, 3) == (False, [1, 2, 3])


def test_an_error_names_the_delivery_and_an_undated_delete_is_reported(shop):
    shop.bronze("feed", "id LONG; op_type STRING; at LONG")
    shop.silver("feed", "bronze_feed", "id LONG", "cdc_merge", watermark_col="at")
    shop.land("feed/1.json", jsonl({"id": 1, "op_type": "I", "at": 1}, {"id": 1, "op_type": "D"}))
    shop.land("feed/2.json", jsonl({"id": 2, "op_type": "?", "at": 1}))
    assert "`dkops retract bronze_feed --delivery 2`" in shop.run(failing=["silver_feed"])["silver_feed"].error
    shop.cli("retract", "bronze_feed", "--delivery", 2)
    assert "1 delete has a null watermark (at)" in shop.run()["silver_feed"].warnings[0]


@pytest.mark.long
def test_silver_over_silver_judges_what_changed(shop):
    def deliver(name, *records):
        shop.land(f"feed/{name}.json", jsonl(*records))
        return shop.run()["silver_feed"].rows_read, len(shop.quarantine("silver_feed"))

    shop.bronze("feed", "id LONG; n LONG")
    shop.silver("first", "bronze_feed", "id LONG; n LONG")
    shop.silver("feed", "silver_first", "id LONG; n LONG!", on_invalid="quarantine")
    assert deliver("a", *({"id": id, "n": id or None} for id in range(20))) == (20, 1)
    assert deliver("b", {"id": 1, "n": 100}, {"id": 2}) == (2, 2)
    assert deliver("c", {"id": 0, "n": 5})[1] == 1
    assert shop.rows("silver_feed", "id n")[:3] == [(0, 5), (1, 100), (3, 3)]
