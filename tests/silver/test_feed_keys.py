"""Examples of the settings for feeds. whole/laws/test_feed_sequences.py holds them to a model."""

from datetime import date

import pytest

from tests.recipes import write_recipe
from tests.support import jsonl

QUARANTINE = {"on_failure": "quarantine"}


@pytest.mark.spark
def test_dms_files_without_headers_in_any_order(shop):
    write_recipe(shop, "dms")
    shop.land("hr/staff/20260302-101500123.csv", "U,1,Later\nD,2,Two\nU,1,Latest\n")
    shop.run()
    shop.land("hr/staff/20260301-090000001.csv", "U,1,Earlier\nI,4,Four\n")
    shop.land("hr/staff/LOAD00000001.csv", "1,One\n2,Two\n3,Three\n")
    shop.run(day=2)
    assert shop.rows("silver_staff", "id name") == [(1, "Latest"), (3, "Three"), (4, "Four")]


@pytest.mark.spark
def test_each_source_keeps_its_own_quarantine_filter_and_watermark_type(shop):
    shop.bronze("a", "id LONG; at INTEGER; n STRING")
    shop.bronze("b", "id LONG; at LONG; n STRING")
    shop.silver("b", "bronze_b", "id LONG; at LONG; n STRING")
    sources = [
        {"contract": "../../tables/bronze/a.json", "filter": "id != 8"},
        {"contract": "../../tables/silver/b.json"},
    ]
    keys = {
        "source_contract": None,
        "watermark_col": "at",
        "on_invalid": "quarantine",
        "filter": "id != 9",
    }
    shop.silver(
        "t", "bronze_a", "id LONG; n LONG", sources=sources, select={"n": "cast(n AS LONG)"}, **keys
    )
    for feed, n in (("a", "1"), ("b", "2")):
        good = ({"id": id, "at": 1, "n": n} for id in (1, 8, 9))
        shop.land(f"{feed}/1.json", jsonl(*good, {"id": 2, "at": 1, "n": f"bad {feed}"}))
    shop.run()
    assert shop.rows("silver_t", "id n") == [(1, 2), (8, 2)]
    shop.cli("retract", "bronze_a", "--file", "1.json")
    assert shop.run(day=2)["silver_t"].rows_read == 0
    assert [
        (row["_source_number"], "bad b" in row["_record"]) for row in shop.quarantine("silver_t")
    ] == [(1, True)]

    sources[0]["select"] = {"at": "cast(at AS STRING)"}
    shop.silver(
        "t", "bronze_a", "id LONG; n LONG", sources=sources, select={"n": "cast(n AS LONG)"}, **keys
    )
    error = shop.run("silver_t", full_refresh=True, failing=["silver_t"])["silver_t"].error
    assert "at: is STRING in bronze_a, and LONG in silver_b" in error


@pytest.mark.spark
def test_lines_of_a_deleted_order_are_marked_and_a_repeated_line_is_refused(shop):
    shop.bronze(
        "o", "id LONG; at LONG; op_type STRING; lines ARRAY<STRUCT<sku: STRING, n: STRING>>"
    )
    shop.silver(
        "lines",
        "bronze_o",
        "id LONG!; sku STRING!; n LONG; is_deleted BOOLEAN",
        "cdc_merge",
        watermark_col="at",
        explode={"line": "lines"},
        select={"sku": "line.sku", "n": "cast(line.n AS LONG)"},
        on_invalid="quarantine",
        table={"primary_key": ["id", "sku"]},
    )

    def order(id, at, op, *lines):
        return {
            "id": id,
            "at": at,
            "op_type": op,
            "lines": [{"sku": sku, "n": n} for sku, n in lines],
        }

    shop.land(
        "o/1.json",
        jsonl(
            order(1, 1, "I", ("a", "1"), ("b", "2")), order(2, 1, "I", ("a", "1")), order(3, 1, "I")
        ),
    )
    shop.run()
    shop.land("o/2.json", jsonl(order(1, 2, "D"), order(2, 2, "U", ("b", "5"), ("c", "many"))))
    outcome = shop.run(day=2)["silver_lines"]
    assert (outcome.rows_read, outcome.rows_quarantined) == (2, 1)
    assert shop.rows("silver_lines", "id sku n is_deleted") == [
        (1, "a", 1, True),
        (1, "b", 2, True),
        (2, "a", 1, False),
    ]
    assert '"sku":"b"' in shop.quarantine("silver_lines")[0]["_record"]
    shop.land("o/3.json", jsonl(order(2, 3, "U", ("a", "1"), ("a", "2"))))
    assert "more than one row" in shop.run(day=3, failing=["silver_lines"])["silver_lines"].error


@pytest.mark.spark
def test_an_update_waits_for_the_insert_that_it_needs_and_a_bad_one_gives_nothing(shop):
    shop.bronze("e", "id LONG; at LONG; name STRING; price LONG; doc STRING")
    shop.silver(
        "e",
        "bronze_e",
        "id LONG!; name STRING!; price LONG; tags ARRAY<STRING>",
        watermark_col="at",
        keep_previous={"when": [None, "same"]},
        select={"tags": "from_json(doc, 'array<string>')"},
        on_invalid="quarantine",
        table={"checks": [{"name": "positive", "expr": "price > 0"} | QUARANTINE]},
    )
    shop.land(
        "e/1.json",
        jsonl({"id": 1, "at": 4, "doc": "same"}, {"id": 1, "at": 3, "name": "bad", "price": -1}),
    )
    shop.run()
    assert (shop.records("silver_e"), len(shop.quarantine("silver_e"))) == ([], 2)
    shop.land("e/2.json", jsonl({"id": 1, "at": 1, "name": "good", "price": 5, "doc": '["a"]'}))
    shop.run(day=2)
    assert shop.rows("silver_e", "name price tags") == [("good", 5, ["a"])]
    assert [row["_reason"].partition(":")[0] for row in shop.quarantine("silver_e")] == ["positive"]


@pytest.mark.spark
def test_a_truncate_marks_rows_and_needs_a_watermark(shop):
    shop.bronze("e", "id LONG; at LONG; op_type STRING; n LONG")
    spec, keys = (
        "id LONG!; n LONG!; at LONG; is_deleted BOOLEAN",
        {"cdc": {"truncate": "T"}, "filter": "n > 0"},
    )
    shop.silver("e", "bronze_e", spec, "cdc_merge", watermark_col="at", **keys)
    rows = ({"id": id, "at": id, "op_type": "I", "n": 7} for id in (1, 2))
    shop.land("e/1.json", jsonl({"op_type": "t", "at": 2}, *rows))
    shop.run()
    assert shop.rows("silver_e", "id n at is_deleted") == [(1, 7, 2, True), (2, 7, 2, False)]
    shop.land("e/2.json", jsonl({"op_type": "T"}))
    assert (
        "a truncate needs its place in time"
        in shop.run(day=2, failing=["silver_e"])["silver_e"].error
    )


@pytest.mark.spark
def test_a_snapshot_with_a_quarantined_record_or_too_few_keys_deletes_nothing(shop):
    shop.bronze(
        "s",
        "id LONG; day DATE",
        "csv",
        {"columns_from_path": r"(?P<day>[\d-]{10})"},
        on_invalid="quarantine",
    )
    shop.silver("s", "bronze_s", "id LONG!; day DATE", snapshot_col="day")
    for day, ids in {1: "1 2 3 4", 2: "1 2 3 four", 3: "1"}.items():
        shop.land(f"s/2026-01-0{day}.csv", "\n".join(["id", *ids.split(), ""]))
    first, second = shop.run()["silver_s"].warnings
    assert "1 of 4 keys are not in the snapshot of 2026-01-02" in first and "quarantined" in first
    assert "3 of 4 keys" in second and "max_delete_fraction" in second
    shop.land("s/2026-01-02.csv", "id\n1\n2\n3\n")
    shop.run(day=2, reload="2026-01-02.csv")
    assert shop.rows("silver_s", "id day") == [
        (1, date(2026, 1, 3)),
        (2, date(2026, 1, 2)),
        (3, date(2026, 1, 2)),
    ]


@pytest.mark.spark
def test_a_marker_for_the_exploded_array_keeps_the_lines(shop):
    marker = "__debezium_unavailable_value"
    shop.bronze("o", "id LONG; at LONG; text STRING; tags ARRAY<STRING>")
    keys = {"watermark_col": "at", "keep_previous": {"when": [marker]}}
    shop.silver(
        "a",
        "bronze_o",
        "id LONG; tag STRING",
        explode={"tag": "from_json(text, 'array<string>')"},
        **keys,
    )
    shop.silver("b", "bronze_o", "id LONG; tag STRING", explode={"tag": "tags"}, **keys)
    whole = ({"id": id, "at": 1, "text": '["x"]', "tags": ["x"]} for id in (1, 2))
    shop.land(
        "o/1.json",
        jsonl(*whole, {"id": 1, "at": 2, "text": marker, "tags": [marker]}, {"id": 2, "at": 2}),
    )
    shop.run()
    assert shop.rows("silver_a", "id tag") == shop.rows("silver_b", "id tag") == [(1, "x")]


@pytest.mark.spark
def test_references_may_change_places_in_the_contract(shop, monkeypatch):
    monkeypatch.setattr("dkops_assets.silver.summaries.MIN_TAIL_ROWS", 0)
    shop.bronze("p", "c LONG; s LONG")
    shop.bronze("o", "id LONG; at LONG; c LONG; s LONG")
    checks = [
        {"name": name, "columns": [name], "references": f"bronze_p.{name}", **QUARANTINE}
        for name in "cs"
    ]
    shop.land("o/1.json", jsonl(*({"id": 1, "at": at, "c": 1, "s": 100} for at in range(4))))
    for number, order in enumerate((checks, checks[::-1]), 1):
        shop.silver(
            "o", "bronze_o", "id LONG; c LONG; s LONG", watermark_col="at", table={"checks": order}
        )
        shop.land(f"p/{number}.json", jsonl({"c": number, "s": 100 * number}))
        shop.run()
        assert shop.rows("silver_o", "id c s") == [(1, 1, 100)]


@pytest.mark.spark
def test_a_snapshot_counts_even_if_the_filter_drops_all_its_rows(shop):
    shop.bronze("o", "id LONG; d STRING; state STRING")
    keys = {"select": {"as_of": "to_date(d)"}, "filter": "state = 'open'", "max_delete_fraction": 1}
    shop.silver("o", "bronze_o", "id LONG", snapshot_col="as_of", **keys)
    shop.land("o/1.json", jsonl({"id": 1, "d": "2026-01-01", "state": "open"}))
    shop.run()
    assert shop.rows("silver_o", "id") == [(1,)]
    shop.land("o/2.json", jsonl({"id": 1, "d": "2026-01-02", "state": "closed"}))
    shop.run()
    assert shop.rows("silver_o", "id") == []


def test_a_filter_on_a_kept_column_is_warned_of(shop):
    shop.bronze("o", "id LONG; tier STRING")
    shop.silver("o", "bronze_o", "id LONG; tier STRING", keep_previous=True, filter="tier <> 'x'")
    assert [mistake.message.partition(":")[0] for mistake in shop.project().mistakes] == ["filter"]
