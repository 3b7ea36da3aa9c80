"""What Spark reads from a stream or a Delta table is typed by the rules for files."""

import json
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import LONG
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.pulls.layout import ERROR, TEXT, PullLayout
from dkops_assets.formats.staged import FAULTS, RECORD, Fault
from dkops_assets.formats.staging import Stager


@pytest.mark.parametrize("usual", [1, 300])
def test_each_message_is_judged_alone_and_keeps_its_offset(tmp_path, usual):
    texts = [
        None,
        '{"other": 1}',
        '{"id": 2, "day": "01/02/2026"}',
        *['{"id": 3, "day": "13/02/2026"}'] * usual,
    ]
    errors = ["has no value", *[None] * (len(texts) - 1)]
    offsets = [2**60 + number for number in range(len(texts))]
    pq.write_table(
        pa.table({TEXT: texts, ERROR: errors, "offset": offsets}), tmp_path / "pull.parquet"
    )
    declared = (Column(name="id", type="LONG"), Column(name="day", type="DATE"))
    plan = ReadingPlan(
        Source(), declared, declared, hides_records=True, pull=PullLayout(None, (("offset", LONG),))
    )

    stager = Stager(plan, tmp_path / "staged")
    with open(tmp_path / "pull.parquet", "rb") as stream:
        stager.stage_file(0, "pull.parquet", stream)
    stager.close()

    staged = pq.read_table(tmp_path / "staged").sort_by("offset").to_pydict()
    assert staged["offset"] == offsets
    assert staged[RECORD][:3] == texts[:3]
    assert staged[FAULTS][:4] == [
        [{"rule": 0, "value": "has no value"}],
        [{"rule": 0, "value": "has none of the declared columns (id, day)"}],
        [{"rule": Fault.AMBIGUOUS.rule(1), "value": "01/02/2026"}],
        None,
    ]
    assert staged["day"][3:] == [date(2026, 2, 13)] * usual


@pytest.mark.long
def test_a_delta_source_keeps_old_times_and_variants_and_sets_aside_what_is_no_text(shop, spark):
    source = str(shop.root / "landing/f")
    spark.sql(
        """SELECT * FROM VALUES
        ('1', 'a', map(DATE'0001-01-01', array(TIMESTAMP'1500-01-01 10:00:00.123456Z')),
         parse_json('{"b":[1.5]}')),
        ('2', CAST(X'FF' AS STRING), NULL, NULL) t(id, note, times, extra)"""
    ).coalesce(1).write.format("delta").save(source)
    spec = "id LONG; note STRING; times MAP<DATE, ARRAY<TIMESTAMP>>"
    shop.bronze("f", spec, "delta", load_type="full", on_invalid="quarantine")
    shop.run()
    [row] = shop.records("bronze_f")
    assert (row["id"], row["note"], json.loads(row["_rescued_data"])) == (
        1,
        "a",
        {"extra": {"b": [1.5]}},
    )
    assert row["times"] == [(date(1, 1, 1), [datetime(1500, 1, 1, 10, 0, 0, 123456, UTC)])]
    assert [record["_reason"][:5] for record in shop.quarantine("bronze_f")] == ["note:"]
    assert not list(shop.root.rglob("staging/**/*.parquet"))


@pytest.mark.long
def test_a_delta_source_without_rows_empties_the_snapshot_of_its_day(shop):
    source = shop.root / "landing/f"
    shop.bronze("f", "id LONG", "delta", load_type="full")
    write_deltalake(source, pa.table({"id": [1]}))
    shop.run()
    write_deltalake(source, pa.table({"id": pa.array([], pa.int64())}), mode="overwrite")
    shop.run()
    assert shop.records("bronze_f") == []


@pytest.mark.long
def test_a_null_in_a_delta_sources_variant_is_not_jsons_null(shop, spark):
    rows = spark.sql(
        "SELECT id, parse_json(text) v FROM VALUES (1, NULL), (2, 'null'), (3, '1.5') t(id, text)"
    )
    rows.write.format("delta").save(str(shop.root / "landing/f"))
    shop.bronze("f", "id INT; v VARIANT", "delta", load_type="full")
    shop.run()
    loaded = (
        spark.read.format("delta")
        .load(shop.location("bronze_f"))
        .orderBy("id")
        .selectExpr("to_json(v)")
    )
    assert [row[0] for row in loaded.collect()] == [None, "null", "1.5"]
