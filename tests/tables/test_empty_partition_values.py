"""An empty text as the value of a partition column."""

import pytest

from dkops_assets import TableWriter
from dkops_assets.errors import DataError
from tests.support import jsonl

pytestmark = pytest.mark.spark


STOCK, BY_SITE = "sku STRING; site STRING; n LONG", {"partitions": ["site"]}


def test_a_writer_takes_an_empty_partition_value_for_null(shop, spark):
    shop.table("silver", "stock", STOCK, **BY_SITE)
    shop.table("silver", "strict", "sku STRING; site STRING!; n LONG", **BY_SITE)
    writer, strict = (
        TableWriter(spark, shop.project(), name) for name in ("silver_stock", "silver_strict")
    )

    def frame(*rows):
        return spark.sql(f"SELECT * FROM VALUES {', '.join(map(str, rows))} AS t(sku, site, n)")

    writer.append(frame(("a", "", 1), ("", " ", 1)))
    writer.upsert(frame(("a", "", 2)), ["sku", "site"])
    assert shop.rows("silver_stock", "sku site n") == [("", " ", 1), ("a", None, 2)]
    writer.overwrite_partition(frame(("b", "", 3)), {"site": ""})
    assert shop.rows("silver_stock", "sku site n") == [("", " ", 1), ("b", None, 3)]
    with pytest.raises(DataError, match="site: is null, but is required"):
        strict.append(frame(("a", "", 1)))


def test_a_promotion_has_one_key_for_empty_and_null(shop):
    shop.bronze("stock", STOCK)
    shop.silver("stock", "bronze_stock", STOCK, merge_keys=["sku", "site"], table=BY_SITE)
    for n, sites in ((1, [None, ""]), (2, [""])):
        shop.land(f"stock/{n}.json", jsonl(*({"sku": "a", "site": site, "n": n} for site in sites)))
        shop.run(day=n)
        assert shop.rows("silver_stock", "site n") == [(None, n)]


@pytest.mark.parametrize(
    ("format", "content"),
    [
        ("json", jsonl({"sku": "a", "site": ""}, {"sku": "", "site": "x"})),
        ("csv", 'sku,site\na,""\nb,x\n'),
    ],
    ids=["json", "csv"],
)
def test_bronze_sets_aside_an_empty_value_in_a_required_partition_column(shop, format, content):
    shop.bronze("stock", "sku STRING; site STRING!", format, table=BY_SITE, on_invalid="quarantine")
    shop.land(f"stock/1.{format}", content)
    shop.run()
    assert shop.rows("bronze_stock", "site") == [("x",)]
    assert [row["_reason"] for row in shop.quarantine("bronze_stock")] == [
        "site: is null or absent, but is required"
    ]


def test_gold_compares_and_requires_keys_as_they_are_stored(shop):
    shop.bronze("stock", STOCK)
    shop.silver("stock", "bronze_stock", STOCK, merge_keys=["sku"])
    sql, by_site = "SELECT sku, site, n FROM silver_stock", {"partition_by": ["site"]}
    shop.gold(
        "stock", ["silver_stock"], STOCK, sql, mode="upsert", merge_keys=["sku", "site"], **by_site
    )
    shop.gold("strict", ["silver_stock"], "sku STRING; site STRING!; n LONG", sql, **by_site)
    for n in (1, 2):
        shop.land(f"stock/{n}.json", jsonl({"sku": "a", "site": "", "n": n}))
        outcomes = shop.run(day=n, failing=["gold_strict"])
        assert shop.rows("gold_stock", "site n") == [(None, n)]
    assert "site: is null, but is required" in outcomes["gold_strict"].error
    assert shop.rows("silver_stock", "site") == [("",)]


def test_a_promotion_replaces_and_requires_a_partition_as_it_is_stored(shop):
    shop.bronze("stock", STOCK)
    shop.silver(
        "slices", "bronze_stock", STOCK, "incremental_replace", merge_keys=[], table=BY_SITE
    )
    strict = {"merge_keys": ["sku"], "table": BY_SITE, "on_invalid": "quarantine"}
    shop.silver("strict", "bronze_stock", "sku STRING; site STRING!", **strict)
    for n, site in enumerate(("", None, ""), 1):
        shop.land(f"stock/{n}.json", jsonl({"sku": "a", "site": site, "n": n}))
        shop.run(day=n)
        assert shop.rows("silver_slices", "site n") == [(None, n)]
    assert [row["_reason"] for row in shop.quarantine("silver_strict")] == [
        "site: is null, but is required"
    ] * 3
