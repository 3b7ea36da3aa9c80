"""Tables that use optional features of Delta."""

import json
from datetime import datetime

import pytest

from tests.support import jsonl


@pytest.mark.spark
def test_clustering_rarer_types_and_features_that_only_spark_reads(shop):
    spec = "id LONG; doc VARIANT; at TIMESTAMP_NTZ; tags MAP<STRING, INT>; code VARCHAR(2)"
    shop.bronze("feed", spec, table={"clustering": {"columns": ["id"]}}, on_invalid="quarantine")
    widening = {"properties": {"delta.enableTypeWidening": True}}
    shop.silver(
        "feed",
        "bronze_feed",
        "id LONG; tags MAP<STRING, INT>",
        "scd2",
        watermark_col="at",
        table=widening,
    )
    shop.run()
    assert "_valid_to" in [field.name for field in shop.delta("silver_feed").schema().fields]

    good = {"id": 1, "doc": {"a": [1]}, "at": "2026-03-01 10:00", "tags": {"x": 1}, "code": "ab"}
    shop.land("feed/1.json", jsonl(good, good | {"at": "2026-03-02"}, good | {"code": "abc"}))
    outcomes = shop.run()
    assert [(outcome.rows_quarantined, outcome.row_count) for outcome in outcomes.values()] == [
        (1, 2),
        (0, 1),
    ]
    [version] = json.loads(shop.cli("show", "silver_feed", "--json").stdout)
    assert datetime.fromisoformat(version["_valid_from"]) == datetime(2026, 3, 1, 10)

    shop.bronze("feed", spec, table={"clustering": {"columns": ["code"]}}, on_invalid="quarantine")
    assert shop.run("bronze_feed")["bronze_feed"].details["steps"][0] == "cluster by code"
    assert "matches" in shop.cli("plan").stdout
