"""A promotion's `filter` lets a delete pass unless the filter is false for it."""

import pytest

from tests.support import jsonl

pytestmark = pytest.mark.spark


def test_a_filter_drops_a_delete_only_if_it_is_false(shop):
    shop.bronze("e", "id LONG; op_type STRING; country STRING; at LONG")
    keys = {"watermark_col": "at", "filter": "country = 'PE'"}
    shop.silver("now", "bronze_e", "id LONG", "cdc_merge", **keys)
    mapped = {
        "cdc": {"op_col": "op"},
        "select": {"op": "coalesce(op_type, raise_error('no operation'))"},
    }
    shop.silver("history", "bronze_e", "id LONG", "scd2", **keys, **mapped)
    inserts = [{"id": id, "op_type": "I", "country": "PE", "at": 1} for id in (1, 2, 3)]
    deletes = [
        {"id": 1, "op_type": "d", "at": 2},
        {"id": 2, "op_type": "D", "country": "CL", "at": 2},
    ]
    no_deletes = [{"id": 4, "op_type": "I", "at": 2}, {"id": 3, "at": 2}]
    shop.land("e/1.json", jsonl(*inserts, *deletes, *no_deletes))
    outcomes = shop.run()
    assert shop.rows("silver_now", "id") == [(2,), (3,)]
    assert shop.rows("silver_history", "id _valid_to") == [(1, 2), (2, None), (3, None)]
    assert outcomes["silver_now"].rows_filtered == outcomes["silver_history"].rows_filtered == 3


def test_a_filter_on_the_new_image_keeps_a_delete_which_has_none(shop):
    image = "STRUCT<id: LONG, country: STRING, n: STRING>"
    shop.bronze("e", f"op STRING; before {image}; after {image}")
    keys = {
        "cdc": {"op_col": "op", "upsert": ["c"], "delete": ["d"]},
        "select": {"id": "coalesce(after.id, before.id)", "n": "cast(after.n AS INT)"},
        "filter": "after.country = 'PE'",
    }
    shop.silver("e", "bronze_e", "id LONG; n INTEGER!", "cdc_merge", **keys)
    shop.land(
        "e/1.json",
        jsonl(*({"op": "c", "after": {"id": id, "country": "PE", "n": "1"}} for id in (1, 2))),
    )
    shop.run()
    shop.land(
        "e/2.json",
        jsonl({"op": "d", "before": {"id": 1}}, {"op": "c", "after": {"id": 3, "n": "x"}}),
    )
    shop.run(day=2)
    assert shop.rows("silver_e", "id n") == [(2, 1)]


def test_a_row_that_another_silver_marks_as_deleted_is_such_a_delete(shop):
    spec = "id LONG; code STRING; country STRING; at LONG"
    shop.bronze("e", f"{spec}; op_type STRING")
    shop.silver("all", "bronze_e", f"{spec}; is_deleted BOOLEAN", "cdc_merge")
    shop.silver(
        "codes",
        "silver_all",
        "code STRING",
        merge_keys=["code"],
        watermark_col="at",
        filter="country = 'PE'",
    )
    inserts = [
        {"id": id, "code": code, "op_type": "I", "country": "PE", "at": 1}
        for id, code in enumerate("ab")
    ]
    shop.land("e/1.json", jsonl(*inserts, {"id": 2, "code": "a", "op_type": "I", "at": 2}))
    shop.land("e/2.json", jsonl({"id": 2, "code": "a", "op_type": "D", "at": 3}))
    shop.run()
    assert shop.rows("silver_codes", "code") == [("b",)]
