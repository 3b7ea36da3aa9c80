"""One small feed through every Silver strategy and Gold mode, so that `make test` runs each."""

import pytest

from tests.support import jsonl

pytestmark = [pytest.mark.spark, pytest.mark.quick]

FIRST = [(1, "tea", 10, "I"), (2, "tea", 20, "I"), (3, "mug", 30, "I")]
SECOND = [(1, "jam", 40, "U"), (2, "tea", 50, "D"), (3, "old", 5, "U")]


def deliver_two_days(shop):
    for day, events in enumerate([FIRST, SECOND], start=1):
        records = [dict(zip(["id", "item", "at", "op_type"], row, strict=True)) for row in events]
        shop.land(f"events/{day}.json", jsonl(*records))
        shop.run(day=day)


@pytest.fixture
def feed(shop):
    shop.bronze("events", "id LONG; item STRING; at LONG; op_type STRING", load_type="cdc")
    return shop


@pytest.mark.parametrize(
    ("strategy", "fields", "expected"),
    [
        ("full_merge", "id item", [(1, "jam"), (2, "tea"), (3, "mug")]),
        ("cdc_merge", "id item", [(1, "jam"), (3, "mug")]),
        ("append_dedup", "id item", [(1, "tea"), (2, "tea"), (3, "mug")]),
        (
            "scd2",
            "id item _valid_from _valid_to",
            [
                (1, "jam", 40, None),
                (1, "tea", 10, 40),
                (2, "tea", 20, 50),
                (3, "mug", 30, None),
                (3, "old", 5, 30),
            ],
        ),
    ],
)
def test_a_keyed_strategy_follows_an_update_a_delete_and_a_late_event(
    feed, strategy, fields, expected
):
    feed.silver("items", "bronze_events", "id LONG; item STRING", strategy, watermark_col="at")
    deliver_two_days(feed)
    assert feed.rows("silver_items", fields) == expected


def test_incremental_replace_keeps_the_latest_day_of_each_value(feed):
    keys = {"merge_keys": (), "watermark_col": "item"}
    feed.silver("items", "bronze_events", "id LONG; item STRING", "incremental_replace", **keys)
    deliver_two_days(feed)
    assert feed.rows("silver_items", "item id") == [("jam", 1), ("mug", 3), ("old", 3), ("tea", 2)]


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"mode": "overwrite"}, []),
        ({"mode": "upsert", "merge_keys": ["item"], "delete_missing": False}, [("tea", 2)]),
        ({"mode": "slices", "slice_by": ["item"]}, []),
    ],
    ids=["overwrite", "upsert", "slices"],
)
def test_a_gold_mode_follows_rows_that_come_and_go(feed, keys, kept):
    feed.silver("items", "bronze_events", "id LONG; item STRING", "cdc_merge", watermark_col="at")
    source = {"entity": "silver_items"}
    if "slice_by" in keys:
        source["slice"] = {"item": "item"}
    query = "SELECT item, count(*) AS n FROM silver_items GROUP BY item"
    feed.gold("counts", [source], "item STRING; n LONG", query, **keys)
    deliver_two_days(feed)
    assert feed.rows("gold_counts", "item n") == [("jam", 1), ("mug", 1), *kept]
