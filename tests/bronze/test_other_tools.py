"""What other tools write gives the values that they meant."""

import io
import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import fastavro
import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.formats.samples import avro_of, parquet, xlsx, zipped
from tests.support import jsonl, said

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
NANOS = int(NOON.timestamp()) * 10**9
UID = uuid.UUID("3f2c8a10-5b7e-4d21-9c44-0a1b2c3d4e5f")


@pytest.mark.spark
def test_parquet_types_that_spark_refuses(shop):
    moment = pa.timestamp("ns", "UTC")
    content = parquet(
        at=pa.array([NANOS + 1, None], moment),
        deep=pa.array([{"ats": [NANOS, None]}, None], pa.struct({"ats": pa.list_(moment)})),
        opens=pa.array(
            [[("mon", time(9, 30, 0, 500000))], None], pa.map_(pa.string(), pa.time64("us"))
        ),
        uid=pa.array([UID.bytes, None], pa.uuid()),
        half=pa.array(np.array([1.5, 2], "float16")),
        wide=pa.array([Decimal("1.234"), None], pa.decimal256(50, 3)),
        code=[12345678.0, 0.5],
        unread=pa.array([1, 2], pa.time32("s")),
    )
    spec = (
        "at TIMESTAMP; deep STRUCT<ats: ARRAY<TIMESTAMP>>; opens MAP<STRING, STRING>; "
        "uid STRING; half DOUBLE"
    )
    shop.bronze("a", f"{spec}; wide DECIMAL(9,3); code STRING; wait STRING", "parquet")
    shop.land("a/1.parquet", content)
    duckdb.sql(
        "COPY (SELECT INTERVAL '1 month 2 days 3.5 seconds' AS wait, '3' AS code) "
        f"TO '{shop.root}/landing/a/2.parquet'"
    )
    assert (
        'nanoseconds of "at"' in (warnings := said(shop.run()["bronze_a"]))
        and '"deep"' not in warnings
    )
    assert shop.rows("bronze_a", "code at deep opens uid half wide wait") == [
        ("0.5", None, None, None, None, 2, None, None),
        (
            "12345678",
            NOON,
            {"ats": [NOON, None]},
            [("mon", "09:30:00.5")],
            str(UID),
            1.5,
            Decimal("1.234"),
            None,
        ),
        ("3", *[None] * 6, "P1M2DT3.5S"),
    ]


@pytest.mark.spark
def test_avro_unions_and_logical_types(shop):
    def logical(kind, meaning, **more):
        return {"type": kind, "logicalType": meaning} | more

    types = {
        "ref": ["null", "long", "string"],
        "n": ["long", "string"],
        "opens": ["null", logical("int", "time-millis")],
        "millis": logical("int", "time-millis"),
        "at": logical("long", "timestamp-nanos"),
        "uid": logical("fixed", "uuid", name="u", size=16),
    }
    same = {"opens": time(9, 30), "millis": 5, "at": NANOS, "uid": UID.bytes}
    spec = "ref STRING; n LONG; opens STRING; millis INTEGER; at TIMESTAMP; uid STRING"
    shop.bronze("a", spec, "avro", on_invalid="quarantine")
    shop.land(
        "a/1.avro",
        avro_of(types, *({"ref": r, "n": n} | same for r, n in [(42, "7"), ("A-7", 8), (1, "x")])),
    )
    shop.land(
        "a/2.avro", avro_of({"ref": "string", "next": ["null", "row"]}, {"ref": "a", "next": None})
    )
    shop.run()
    values = ("09:30:00", 5, NOON, str(UID))
    assert shop.rows("bronze_a", "ref n opens millis at uid") == [
        ("42", 7, *values),
        ("A-7", 8, *values),
    ]
    reasons = sorted(row["_reason"] for row in shop.quarantine("bronze_a"))
    assert len(reasons) == 2 and "is not a LONG" in reasons[0] and 'the column "next"' in reasons[1]


@pytest.mark.spark
def test_a_zip_is_one_delivery_whose_members_keep_their_order(shop):
    shop.bronze("a", "id LONG; price DOUBLE", "csv")
    shop.silver("a", "bronze_a", "id LONG; price DOUBLE")
    members = {
        "3.csv": "id;price\n1;3,5\n",
        "1.csv": "id,price\n2,0\n2,0\n1,1.5\n",
        "2.csv": "id,price\n 1, 2.5\n2,9\n",
    }
    shop.land("a/all.zip", zipped(members))
    shop.land("a/plain.csv", "id,price\n3,1\n")
    shop.run()
    assert shop.rows("silver_a", "id price") == [(1, 3.5), (2, 9), (3, 1)]
    assert [
        (d["file"], d["rows"]) for d in json.loads(shop.cli("files", "bronze_a", "--json").stdout)
    ] == [
        ("all.zip", 6),
        ("plain.csv", 1),
    ]
    shop.run(day=2, reload="all.zip")
    assert len(shop.records("bronze_a")) == 7
    shop.cli("retract", "bronze_a", "--file", "all.zip")
    assert shop.rows("bronze_a", "id") == [(3,)]


@pytest.mark.spark
@pytest.mark.quick
def test_a_workbook_is_inferred_loaded_and_compared(shop):
    rows = [
        ["Stock"],
        [],
        ["Id", "Zip", "Price", "Day"],
        [1, "08001", 1.234, date(2026, 3, 1)],
        [2, 26001, 2, None],
    ]
    path = shop.land("stock/march.xlsx", xlsx(notes=[["Made by us"]], data=rows))
    shop.cli("init")
    shop.cli("infer", path.parent)
    shop.run()
    assert shop.rows("bronze_stock", "id zip price day") == [
        (1, "08001", Decimal("1.234"), date(2026, 3, 1)),
        (2, "26001", 2, None),
    ]
    shop.cli(
        "diff",
        "bronze_stock",
        shop.write("same.zip", zipped({"a.xlsx": xlsx(data=rows)})),
        "--key",
        "id",
    )


@pytest.mark.spark
def test_null_markers_and_wrappers_are_inferred(shop):
    shop.land("marked/1.csv", 'iso,n,m,k\nNA,NULL,NA,\\N\n"NULL",5,1,2\n')
    shop.land(
        "pages/1.json",
        json.dumps({"next": 2, "result": {"data": [{"n": 1, "o": {"v": "NULL"}}, {"n": "NULL"}]}}),
    )
    shop.land("pages/2.json", json.dumps({"next": None, "result": {"data": []}}))
    shop.cli("init")
    for feed in ("marked", "pages"):
        shop.cli("infer", shop.root / "landing" / feed)
    shop.run()
    assert shop.rows("bronze_marked", "iso n m k") == [
        ("NA", None, "NA", None),
        ("NULL", 5, "1", 2),
    ]
    assert shop.rows("bronze_pages", "n o") == [(1, {"v": None}), (None, None)]


@pytest.mark.spark
def test_signs_tell_names_apart_in_each_file_and_in_structs(shop):
    shop.bronze("a", "id LONG; margin LONG; o STRUCT<id: LONG, `+1`: LONG>")
    shop.land("a/1.json", jsonl({"id": 1, "Margin %": 5, "o": {"_id": 1, "-1": 3}}))
    shop.land(
        "a/2.json",
        jsonl({"id": 2, "Margin %": 6, "Margin": 7, "o": {"_id": 1, "#id": 2, "+ 1": 4}}),
    )
    shop.land("a/3.json", jsonl({"id": 3, "Margin %": 8, "o": {"_id": 1, "ÍD": 2}}))
    shop.run()
    assert shop.rows("bronze_a", "id margin o") == [
        (1, 5, {"id": 1, "+1": None}),
        (2, 7, {"id": None, "+1": 4}),
        (3, 8, {"id": 2, "+1": None}),
    ]


@pytest.mark.spark
def test_an_added_column_remembers_its_name_in_the_files(shop):
    shop.bronze("a", "item STRING", "csv", table={"merge_schema": True})
    for day, content in enumerate(
        ["Item,Margin %\nx,1\n", "Item,margin\nz,30\n", "Item,margin,Margin %\ny,20,2\n"], 1
    ):
        shop.land(f"a/{day}.csv", content)
        shop.run(day=day)
    assert shop.rows("bronze_a", "item margin margin_2") == [
        ("x", "1", None),
        ("y", "2", "20"),
        ("z", None, "30"),
    ]


@pytest.mark.spark
def test_a_year_with_a_digit_too_few_or_too_many_is_invalid(shop):
    shop.bronze("a", "day DATE", "csv", on_invalid="quarantine")
    shop.land("a/1.csv", "day\n1 Mar 202\n2-Mar-20261\nMar 1 20261\n1 ene 26\n")
    shop.run()
    assert (shop.rows("bronze_a", "day"), len(shop.quarantine("bronze_a"))) == (
        [(date(2026, 1, 1),)],
        3,
    )


@pytest.mark.spark
def test_an_avro_record_that_is_used_twice_is_converted_for_each_use(shop):
    slot = {
        "type": "record",
        "name": "Slot",
        "fields": [{"name": "t", "type": {"type": "int", "logicalType": "time-millis"}}],
    }
    schema = {
        "type": "record",
        "name": "r",
        "fields": [{"name": "a", "type": slot}, {"name": "b", "type": "Slot"}],
    }
    fastavro.writer(content := io.BytesIO(), schema, [{"a": {"t": 1}, "b": {"t": 34_200_000}}])
    shop.bronze("a", "b STRUCT<t: STRING>", "avro")
    shop.land("a/1.avro", content.getvalue())
    shop.run()
    assert shop.rows("bronze_a", "b") == [({"t": "09:30:00"},)]


@pytest.mark.spark
def test_columns_from_the_path(shop):
    source = {"columns_from_path": r"(?<shop>\w+)/sales_(?P<day>\d{8})"}
    shop.bronze("a", "day DATE!; id LONG; shop STRING", "csv", source, on_invalid="quarantine")
    shop.land("a/lima/sales_20260301.csv", "id,Day\n1,2001-01-01\n")
    shop.land("a/other.csv", "id\n2\n")
    shop.run()
    assert shop.rows("bronze_a", "id shop day _rescued_data") == [
        (1, "lima", date(2026, 3, 1), '{"Day (in the file)":"2001-01-01"}')
    ]
    assert "columns_from_path" in shop.quarantine("bronze_a")[0]["_reason"]
    shop.cli("retract", "bronze_a", "--file", "lima/*")
    shop.land("a/lima/sales_20260302.csv", "id,Day\n1,2001-01-01\n")
    shop.run(day=2)
    assert shop.rows("bronze_a", "day") == [(date(2026, 3, 2),)]


@pytest.mark.spark
def test_unfinished_files_wait_and_hidden_data_is_named_once(shop):
    shop.bronze("a", "id LONG", "csv", load_type="full")
    for name in (
        "1.csv",
        "2.csv.FilePart",
        "3.csv._COPYING_",
        "4.csv.download/4.csv",
        "_south.csv",
        "._1.csv",
        "_SUCCESS",
    ):
        shop.land(f"a/{name}", "id\n1\n")
    assert said(shop.run()["bronze_a"]).startswith("a/_south.csv: not loaded")
    assert shop.rows("bronze_a", "id") == [(1,)]
    assert "_south" not in said(shop.run(day=2)["bronze_a"])


@pytest.mark.spark
def test_a_delta_table_is_refused_as_parquet_also_through_a_glob_or_a_partition(shop):
    write_deltalake(shop.root / "landing/t", pa.table({"v": [1], "p": [1]}), partition_by="p")
    paths = {"a": "t", "b": "**/*.parquet", "c": "t/p=1"}
    for name, path in paths.items():
        shop.bronze(name, "v LONG", "parquet", {"path": f"{{path.landing}}/{path}"})
    assert all(
        "format: delta" in outcome.error
        for outcome in shop.run(failing=[f"bronze_{n}" for n in paths]).values()
    )


def test_check_names_keys_and_options_without_effect(shop):
    shop.bronze(
        "a",
        "id LONG",
        "json",
        {"sheet": "x", "options": {"sep": ";", "multiLine": True, "nullValue": "-"}},
    )
    shop.gold("once", [], "id LONG", python="def build(spark): return spark.range(1)")
    warnings = [
        str(finding) for finding in shop.project().mistakes if finding.severity == "warning"
    ]
    expected = (
        "source.sheet: has no effect",
        "options.sep",
        'Use "source.null_values"',
        "never run again",
    )
    assert len(warnings) == 4 and all(
        part in warning for part, warning in zip(expected, warnings, strict=True)
    )


def test_a_bare_null_in_yaml_is_explained(shop):
    target = shop.table("bronze", "a", "id LONG")
    for written in ("[NULL, NA]", "NULL"):
        shop.write(
            "ingestion/a.yaml",
            f"name: a\ndestination_contract: {target[3:]}\n"
            f"source:\n  path: x\n  null_values: {written}\n",
        )
        assert "Quote it" in shop.cli("check", status=1).output
