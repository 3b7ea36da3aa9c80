"""A value that an update leaves out neither reaches the table nor makes a filter drop it."""

import pytest

from tests.recipes import write_recipe
from tests.support import jsonl

MARKER = "__debezium_unavailable_value"


@pytest.mark.spark
def test_debeziums_marker_in_each_of_its_forms(shop):
    spec = (
        "id LONG; numbers ARRAY<INTEGER>; texts ARRAY<STRING>; ids ARRAY<STRING>; "
        "pairs MAP<STRING,STRING>"
    )
    shop.bronze("feed", f"{spec}; at LONG")
    keys = {
        "watermark_col": "at",
        "keep_previous": {"when": [MARKER]},
        "select": {"count": "size(numbers)"},
    }
    shop.silver("feed", "bronze_feed", f"{spec}; count INTEGER", **keys)
    whole = {"numbers": [5, 6], "texts": ["a"], "ids": ["b"], "pairs": {"k": "v"}}
    uuid = "b68a35a7-17ad-35b3-af2a-ae46edb4545a"  # Java's UUID.nameUUIDFromBytes of the marker
    marked = {
        "numbers": list(MARKER.encode()),
        "texts": [MARKER],
        "ids": [uuid],
        "pairs": {MARKER: MARKER},
    }
    shop.land("feed/1.json", jsonl({"id": 1, "at": 1} | whole, {"id": 1, "at": 2} | marked))
    shop.run()
    assert shop.rows("silver_feed", "numbers texts ids pairs count") == [
        ([5, 6], ["a"], ["b"], [("k", "v")], 2)
    ]


@pytest.mark.spark
@pytest.mark.quick
@pytest.mark.parametrize("gap", [None, pytest.param(MARKER, marks=pytest.mark.long)])
def test_a_filter_drops_no_partial_update(shop, gap):
    def promote(condition):
        keys = {
            "watermark_col": "at",
            "keep_previous": {"when": [gap]},
            "filter": f"region = 'eu' AND {condition}",
        }
        shop.silver("feed", "bronze_feed", "id LONG; state STRING; city STRING", **keys)

    shop.bronze("feed", "id LONG; region STRING; state STRING; city STRING; at LONG")
    events = [
        {"id": 1, "region": "eu", "state": "on", "city": "Lima", "at": 1},
        {"id": 1, "region": "eu", "state": gap, "city": "Quito", "at": 2},
        {"id": 2, "region": "us", "state": gap, "city": "Reno", "at": 1},
        {"id": 3, "region": "eu", "state": "off", "city": "Bern", "at": 1},
    ]
    shop.land("feed/1.json", jsonl(*events))
    promote("state = 'on'")
    error = shop.run(failing=["silver_feed"])["silver_feed"].error
    assert "keep_previous" in error and "(1 row" in error
    promote(f"(state IN ('on', '{MARKER}') OR state IS NULL)")
    shop.run()
    assert shop.rows("silver_feed", "id state city") == [(1, "on", "Quito")]


@pytest.mark.parametrize(
    ("sql", "is_refused"),
    [
        ("CASE WHEN n > 9 THEN 'big' ELSE 'small' END", True),
        ("CASE WHEN n IS NULL THEN 'none' ELSE total END", True),
        ("if(n > 9, 'big', 'small')", True),
        ("upper(coalesce(total, 'none'))", True),
        ("CAST(nvl(n, -1) AS STRING)", True),
        ("CAST(n IS NOT NULL AS STRING)", True),
        ("concat_ws('-', n, total)", True),
        ("CASE WHEN n IS NULL THEN NULL WHEN n > 9 THEN 'big' ELSE 'small' END", False),
        ("CASE WHEN n IS NOT NULL THEN concat_ws('-', n, total) END", False),
        ("CASE WHEN n > 9 THEN 'big' ELSE total END", False),
        ("nullif(coalesce(total, ''), '')", False),
        ("coalesce(total, CAST(n AS STRING))", False),
        ("concat_ws('-', 'key', id)", False),
        ("'constant'", False),
    ],
)
def test_a_select_that_would_replace_a_kept_value_is_refused(shop, sql, is_refused):
    shop.bronze("feed", "id LONG; n LONG; total STRING")
    shop.silver(
        "feed", "bronze_feed", "id LONG; size STRING", keep_previous=True, select={"size": sql}
    )
    assert (
        "select.size: may give a value" in shop.cli("check", status=int(is_refused)).stdout
    ) == is_refused


@pytest.mark.long
def test_the_mysql_recipe_orders_log_files_by_their_number(shop):
    write_recipe(
        shop, "debezium", **{"STRUCT<lsn: LONG>": "STRUCT<file: STRING, pos: LONG, row: LONG>"}
    )
    write_recipe(shop, "mysql")
    (shop.root / "ingestion/streaming/customers.yaml").unlink()
    source = {"format": "json", "path": "{path.landing}/customers"}
    table = "../../tables/bronze/customers.yaml"
    shop.write(
        "ingestion/batch/customers.yaml",
        {"name": "customers", "source": source, "destination_contract": table},
    )
    events = (
        {
            "op": "u",
            "after": {"id": 1, "name": name},
            "source": {"file": f"binlog.{number}", "pos": 4, "row": 0},
        }
        for name, number in (("new", 1_000_000), ("old", 999_999))
    )
    shop.land("customers/1.json", jsonl(*events))
    shop.run()
    assert shop.rows("silver_customers", "name") == [("new",)]
