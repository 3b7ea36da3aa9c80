"""An edit rebuilds a table, unless the table keeps rows that a rebuild would drop."""

import json

import pytest

from tests.support import columns, jsonl

pytestmark = pytest.mark.spark


MEND = "`dkops run --select silver_feed --full-refresh`"


def is_stale(shop, outcome, name="silver_feed"):
    """The run, its check and `status` must agree."""
    [status] = (
        table
        for table in json.loads(shop.cli("status", "--json").stdout)["tables"]
        if table["entity"] == name
    )
    [check] = (check for check in outcome.checks if check.name == "up_to_date")
    assert (
        status["stale"]
        == (not check.passed)
        == any(MEND in warning for warning in outcome.warnings)
    )
    return status["stale"]


def tables_of(shop, command):
    return {
        table["entity"]: table for table in json.loads(shop.cli(command, "--json").stdout)["tables"]
    }


@pytest.mark.quick
def test_an_edit_is_planned_then_rebuilt_and_all_below_it_follows(shop):
    shop.bronze("feed", "id LONG; n LONG")
    shop.silver("feed", "bronze_feed", "id LONG; n LONG")
    shop.gold("total", ["silver_feed"], "n LONG", "SELECT sum(n) AS n FROM silver_feed")
    shop.land("feed/1.json", jsonl({"id": 1, "n": 10}, {"id": 2, "n": 20}))
    shop.run()
    shop.silver("feed", "bronze_feed", "id LONG; n LONG", filter="id > 1")
    assert {name: table["rebuild"] for name, table in tables_of(shop, "plan").items()} == {
        "silver_feed": "its recipe changed (filter)"
    }
    assert [table["behind"] for table in tables_of(shop, "status").values()] == [False, True, True]

    assert [outcome.warnings for outcome in shop.run().values()] == [[], [], []]
    assert (shop.rows("silver_feed", "id"), shop.rows("gold_total", "n")) == ([(2,)], [(20,)])
    assert not any(table["behind"] for table in tables_of(shop, "status").values())


def test_a_rebuild_that_is_refused_changes_nothing_and_a_new_check_judges_all_events(shop):
    def edit(on_failure):
        checks = [{"name": "positive", "expr": "n > 0", "on_failure": on_failure}]
        shop.silver(
            "feed",
            "bronze_feed",
            "id LONG; n LONG; at LONG",
            watermark_col="at",
            table={"checks": checks},
        )

    shop.bronze("feed", "id LONG; n LONG; at LONG")
    shop.silver("feed", "bronze_feed", "id LONG; n LONG", watermark_col="at")
    shop.land("feed/1.json", jsonl({"id": 1, "n": -5, "at": 10}, {"id": 1, "n": 7, "at": 3}))
    shop.run()
    version = shop.delta("silver_feed").version()
    edit("fail")
    assert "positive" in shop.run(failing=["silver_feed"])["silver_feed"].error
    assert shop.delta("silver_feed").version() == version
    edit("quarantine")
    shop.run()
    assert (shop.rows("silver_feed", "n at"), len(shop.quarantine("silver_feed"))) == ([(7, 3)], 1)


@pytest.mark.long
def test_a_rebuild_does_not_lose_changes_by_hand_unasked(shop):
    shop.bronze("feed", "id LONG")
    shop.silver("feed", "bronze_feed", "id LONG; n LONG", select={"n": "id"})
    shop.land("feed/1.json", jsonl({"id": 1}))
    shop.run()
    shop.spark().sql(f"INSERT INTO delta.`{shop.location('silver_feed')}` VALUES (1, 7)").collect()
    assert is_stale(shop, shop.run()["silver_feed"])
    shop.silver("feed", "bronze_feed", "id LONG; n LONG", select={"n": "-id"})
    assert MEND in shop.run(failing=["silver_feed"])["silver_feed"].error
    assert shop.rows("silver_feed", "n") == [(1,), (7,)]
    assert not is_stale(shop, shop.run(full_refresh=True)["silver_feed"])
    assert shop.rows("silver_feed", "n") == [(-1,)]


@pytest.mark.long
def test_dropped_and_retyped_columns_reach_a_reader_and_keep_creation_times(shop):
    stamps = {"metadata": {"add_silver_timestamps": True}}
    shop.bronze("feed", "id LONG; n LONG; note STRING")
    shop.silver("feed", "bronze_feed", "id LONG; n LONG; note STRING", **stamps)
    shop.silver("copy", "silver_feed", "id LONG; text STRING", select={"text": "CAST(n AS STRING)"})
    shop.land("feed/1.json", jsonl({"id": 1, "n": 1, "note": "a"}, {"id": 2, "n": 2, "note": "b"}))
    shop.run()
    created = shop.rows("silver_feed", "id _silver_created_at")

    shop.silver(
        "feed",
        "bronze_feed",
        "id LONG; n STRING",
        select={"n": "'#' || n"},
        filter="id = 1",
        **stamps,
    )
    assert not any(step["refusal"] for step in tables_of(shop, "plan")["silver_feed"]["steps"])
    shop.cli("apply")
    assert shop.rows("silver_feed", "note") == [("a",), ("b",)]
    shop.run()
    assert shop.rows("silver_copy", "id text") == [(1, "#1")]
    assert shop.rows("silver_feed", "id _silver_created_at") == created[:1]
    assert "note" not in shop.records("silver_feed")[0]
    assert {outcome.status for outcome in shop.run().values()} == {"unchanged"}


@pytest.mark.long
def test_history_takes_a_watermark_of_another_type_and_can_be_given_up(shop):
    spec = "id LONG; at LONG; day DATE; n LONG"
    shop.bronze("feed", spec)
    shop.land(
        "feed/1.json",
        jsonl(*({"id": 1, "at": n, "day": f"2026-01-0{3 - n}", "n": n} for n in (1, 2))),
    )
    for watermark, current in (("at", 2), ("day", 1)):
        shop.silver("feed", "bronze_feed", "id LONG; n LONG", "scd2", watermark_col=watermark)
        shop.run()
        assert shop.rows("silver_feed", "_is_current n") == [(False, 3 - current), (True, current)]
    shop.silver("feed", "bronze_feed", "id LONG; n LONG", watermark_col="at")
    shop.run()
    assert shop.records("silver_feed") == [{"id": 1, "n": 2}]


@pytest.mark.long
def test_a_rebuild_does_not_lose_the_keys_that_a_guard_holds(shop):
    shop.bronze("feed", "id LONG", load_type="full")
    shop.silver("feed", "bronze_feed", "id LONG", delete_missing=True)
    for ids in ((1, 2, 3, 4), (5,)):
        shop.land("feed/all.json", jsonl(*({"id": id} for id in ids)))
        shop.run()
    shop.silver("feed", "bronze_feed", "id LONG; n LONG", delete_missing=True, select={"n": "-id"})
    assert MEND in shop.run(failing=["silver_feed"])["silver_feed"].error
    assert len(shop.records("silver_feed")) == 5
    shop.land("feed/all.json", jsonl(*({"id": id} for id in (1, 2, 3))))
    shop.run()
    assert shop.rows("silver_feed", "n") == [(-3,), (-2,), (-1,)]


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
    assert (
        "`dkops retract bronze_feed --delivery 2`"
        in shop.run(failing=["silver_feed"])["silver_feed"].error
    )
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


@pytest.mark.long
def test_silver_follows_a_source_column_that_is_widened_or_exchanged(shop):
    def promote(former_name):
        spec = [
            *columns("id LONG; text STRING"),
            {"name": "x", "type": "STRING", "renamed_from": former_name},
        ]
        shop.silver("feed", "bronze_feed", spec, select={"text": "CAST(n AS STRING)"})

    shop.bronze("feed", "id LONG; n INTEGER; a STRING; b STRING")
    promote("a")
    shop.land("feed/1.json", jsonl({"id": 1, "n": 1, "a": "A", "b": "B"}))
    shop.run()
    shop.bronze("feed", "id LONG; n DOUBLE; a STRING; b STRING")
    assert [table["behind"] for table in tables_of(shop, "status").values()] == [True, True]
    shop.run()
    assert shop.rows("silver_feed", "text x") == [("1.0", "A")]
    promote("b")
    assert tables_of(shop, "status")["silver_feed"]["behind"]
    shop.run()
    assert shop.rows("silver_feed", "text x") == [("1.0", "B")]
    assert {outcome.status for outcome in shop.run().values()} == {"unchanged"}


@pytest.mark.long
def test_columns_and_types_that_no_contract_declares_follow_a_rebuild(shop):
    merging = {"merge_schema": True}
    shop.bronze("feed", "id LONG; a STRING")
    shop.silver(
        "feed",
        "bronze_feed",
        "id LONG; a STRING; s STRUCT",
        select={"s": "struct(id)"},
        table=merging,
    )
    shop.gold(
        "total", ["bronze_feed"], "id LONG", "SELECT id, id AS n, a FROM bronze_feed", **merging
    )
    shop.land("feed/1.json", jsonl({"id": 1, "a": "A"}))
    shop.run()
    shop.silver(
        "feed", "bronze_feed", "id LONG; s STRUCT", select={"s": "struct(id, a)"}, table=merging
    )
    shop.gold("total", ["bronze_feed"], "id LONG", "SELECT id, a AS n FROM bronze_feed", **merging)
    shop.run()
    assert shop.records("silver_feed") == [{"id": 1, "s": {"id": 1, "a": "A"}}]
    assert shop.records("gold_total") == [{"id": 1, "n": "A"}]


@pytest.mark.long
def test_a_rebuild_that_is_refused_renames_nothing(shop):
    renamed = [*columns("id LONG"), {"name": "amount", "type": "LONG", "renamed_from": "n"}]
    check = {"name": "positive", "expr": "amount > 0", "on_failure": "fail"}
    shop.bronze("feed", "id LONG; n LONG")
    shop.silver("feed", "bronze_feed", "id LONG; n LONG")
    shop.land("feed/1.json", jsonl({"id": 1, "n": -5}, {"id": 2, "n": 7}))
    shop.run()
    version = shop.delta("silver_feed").version()
    shop.silver("feed", "bronze_feed", renamed, table={"checks": [check]})
    shop.run(failing=["silver_feed"])
    assert shop.delta("silver_feed").version() == version
    shop.silver(
        "feed", "bronze_feed", renamed, table={"checks": [check | {"on_failure": "quarantine"}]}
    )
    shop.run()
    assert shop.records("silver_feed") == [{"id": 2, "amount": 7}]


@pytest.mark.long
def test_another_source_is_an_edit(shop):
    for id, name in enumerate(("a", "b")):
        shop.bronze(name, "id LONG")
        shop.land(f"{name}/1.json", jsonl({"id": id}))
    shop.silver("feed", "bronze_a", "id LONG")
    shop.run()
    shop.silver("feed", "bronze_b", "id LONG")
    assert tables_of(shop, "plan")["silver_feed"]["rebuild"] == "its recipe changed (sources)"
    shop.run()
    assert (shop.rows("silver_feed", "id"), tables_of(shop, "plan")) == ([(1,)], {})
