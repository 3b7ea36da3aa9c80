"""Promotions with unusual names, locations, keys and options."""

from datetime import UTC, datetime

import pytest

from tests.support import Shop, columns, jsonl

pytestmark = pytest.mark.long


def test_awkward_names_an_external_location_and_declared_technical_columns(shop, tmp_path):
    shop = Shop(tmp_path / "mi año (1) 100%", shop.spark)
    shop.write(
        "dkops.yaml", {"timezone": "America/Lima", "domains": [{"name": "north-shop", "path": "."}]}
    )
    spec = [
        {"name": "Nº de pedido", "type": "LONG", "nullable": False},
        {"name": "a.b", "type": "STRING"},
    ]
    spec += columns(
        "at TIMESTAMP; _ingested_at TIMESTAMP!; _ingested_date DATE; _source_file STRING"
    )
    external = {
        "type": "EXTERNAL",
        "location": str(tmp_path / "o'utside"),
        "partitions": ["Nº de pedido"],
    }
    shop.bronze("Pedidos-año", spec, "csv")
    shop.silver(
        "Pedidos-año", "bronze_Pedidos-año", spec, merge_keys=["Nº de pedido"], table=external
    )
    shop.gold(
        "n",
        ["silver_Pedidos-año"],
        "n LONG",
        "select sum(`Nº de pedido`) n from `silver_Pedidos-año`",
    )
    for day, name in enumerate("ab", 1):
        shop.land(
            f"Pedidos-año/{name}.csv",
            f"Nº de pedido,a.b,at\n1,{name},2026-03-01 10:00:00\n{day + 1},x,\n",
        )
        shop.run(day=day)
    [first] = [row for row in shop.records("silver_Pedidos-año") if row["Nº de pedido"] == 1]
    assert (first["a.b"], first["at"]) == ("b", datetime(2026, 3, 1, 15, tzinfo=UTC))
    assert shop.location("silver_Pedidos-año") == external["location"]
    assert shop.rows("gold_n", "n") == [(6,)]
    assert "files compacted; vacuumed." in shop.cli("maintain", "bronze_Pedidos-año").stdout


def test_a_defaulted_operation_a_second_key_and_a_delete_by_hand(shop, spark):
    shop.bronze("dms", "Op STRING; dms_timestamp TIMESTAMP; id LONG; email STRING", "csv")
    recipe = {"cdc": {"op_col": "operation"}, "select": {"operation": "coalesce(Op, 'I')"}}
    shop.silver(
        "users", "bronze_dms", "id LONG!; email STRING", "cdc_merge",
        watermark_col="dms_timestamp", table={"primary_key": ["email"]}, **recipe,
    )  # fmt: skip
    shop.land(
        "dms/load.csv", "dms_timestamp,id,email\n2026-03-01 00:00:00,1,a\n2026-03-01 00:00:00,2,b\n"
    )
    shop.run()
    shop.land(
        "dms/cdc.csv",
        "Op,dms_timestamp,id,email\nD,2026-03-02 00:00:00,1,\nI,2026-03-02 00:00:00,3,b\n",
    )
    assert '{"email":"b"}' in shop.run(failing=["silver_users"])["silver_users"].error
    assert shop.rows("silver_users", "id") == [(1,), (2,)]
    spark.sql(f"DELETE FROM delta.`{shop.location('bronze_dms')}` WHERE id = 2").collect()
    assert "Something else" in shop.run()["bronze_dms"].warnings[0]
    assert shop.rows("silver_users", "id email") == [(3, "b")]


def test_slices_with_keys_and_by_day_follow_a_retracted_snapshot(shop):
    spec = "id LONG; day STRING; n LONG"
    shop.bronze("stock", spec, load_type="full")
    stamped = {"metadata": {"add_silver_timestamps": True}}
    shop.silver(
        "keyed",
        "bronze_stock",
        spec,
        "incremental_replace",
        table={"partitions": ["day"]},
        **stamped,
    )
    shop.silver("daily", "bronze_stock", spec, "incremental_replace")
    shop.silver("present", "bronze_stock", spec, delete_missing=True)

    def deliver(day, *rows):
        shop.land("stock/all.json", jsonl(*({"id": id, "day": "mon", "n": n} for id, n in rows)))
        shop.run(day=day)

    deliver(1, (1, 0), (1, 1), (2, 2))
    created = shop.rows("silver_keyed", "id _silver_created_at")[0]
    deliver(2, (1, 10), (3, 30))
    assert (
        shop.rows("silver_keyed", "id n")
        == shop.rows("silver_present", "id n")
        == [(1, 10), (3, 30)]
    )
    assert shop.rows("silver_keyed", "id _silver_created_at")[0] == created
    assert shop.rows("silver_daily", "id n") == [(1, 1), (1, 10), (2, 2), (3, 30)]

    shop.cli("retract", "bronze_stock", "--file", "all.json")
    shop.run(day=2)
    for name in ("keyed", "daily", "present"):
        assert shop.rows(f"silver_{name}", "id n") == [(1, 1), (2, 2)]


def test_reload_and_full_refresh_reach_the_flows_through_dagster(shop, spark):
    shop.bronze("feed", "id LONG", filter="id > 1")
    shop.silver("feed", "bronze_feed", "id LONG")
    shop.land("feed/1.json", jsonl({"id": 1}, {"id": 2}))
    shop.cli("run")
    shop.bronze("feed", "id LONG")
    shop.silver("feed", "bronze_feed", "id LONG", select={"id": "id * 10"})
    shop.cli("run", "--reload", "*.json", "--full-refresh")
    assert shop.rows("silver_feed", "id") == [(10,), (20,)]
