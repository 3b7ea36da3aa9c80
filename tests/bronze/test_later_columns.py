"""A column, field or alias that is declared later has its values in the earlier rows too."""

import io
import json
import shutil
from dataclasses import replace
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from dkops_assets.bronze.planner import BRONZE, forecast_edits
from dkops_assets.runner.flow_run import FlowRun, load_read_only_view
from dkops_assets.state.ledger.readings import FileReading, Readings
from dkops_assets.state.store import load_state, save_state
from tests.formats.samples import zipped
from tests.support import columns, jsonl, said


def view_of(shop, name="bronze_f"):
    return load_read_only_view(shop.engine(), shop.project().entity(name))[0]


def forget_readings(shop, name="bronze_f"):
    """Leaves the ledger as a release before format 3 wrote it."""
    engine, key = shop.engine(), shop.project().entity(name).key
    state = load_state(engine, key)
    save_state(engine, key, replace(state, cursor=replace(state.cursor, readings=Readings())))


def rescued(shop):
    return [text and json.loads(text) for _, text in shop.rows("bronze_f", "id _rescued_data")]


@pytest.mark.spark
@pytest.mark.quick
def test_each_file_is_read_by_its_own_conventions_without_landing(shop):
    spec = "id LONG; price DOUBLE; day DATE"
    shop.bronze("f", spec, "csv")
    shop.land("f/es.csv", "id;price;day;minutes;due;note\n1;12,5;25/03/2026;1,234;01/02/2026;x\n")
    shop.land("f/us.csv", 'id,price,day,minutes,due\n2,12.5,03/25/2026,"1,234",01/02/2026\n')
    shop.land("f/plain.csv", 'id,price,day,minutes\n3,0.5,2026-03-25,"2,000"\n')
    shop.land("f/without.csv", "id,price,day\n4,1,2026-03-25\n")
    shop.run()
    order = shop.rows("bronze_f", "id _load _file_id _row _ingested_at")
    shutil.rmtree(shop.root / "landing/f")

    shop.bronze("f", f"{spec}; minutes DOUBLE; due DATE", "csv")
    assert BRONZE.waiting(view_of(shop)).names == ["its contract"]
    assert "fills due, minutes" in forecast_edits(view_of(shop))[0]
    assert not said(shop.run(day=2)["bronze_f"])
    assert shop.rows("bronze_f", "id minutes due _batch") == [
        (1, 1.234, date(2026, 2, 1), 2),
        (2, 1234.0, date(2026, 1, 2), 2),
        (3, 2000.0, None, 2),
        (4, None, None, 1),
    ]
    assert rescued(shop) == [{"note": "x"}, None, None, None]
    assert shop.rows("bronze_f", "id _load _file_id _row _ingested_at") == order
    assert not BRONZE.waiting(view_of(shop)).names
    assert shop.run(day=2)["bronze_f"].status == "unchanged"


@pytest.mark.spark
def test_fields_aliases_and_defaults_reach_silver(shop):
    def declare(address, line, aliases, *more):
        spec = columns(f"id LONG; address STRUCT<{address}>; lines ARRAY<STRUCT<{line}>>")
        shop.bronze("f", [*spec, {"name": "email", "type": "STRING", "aliases": aliases}, *more])

    declare("city: STRING", "sku: STRING", [])
    shop.silver("f", "bronze_f", "id LONG; email STRING")
    first = {
        "id": 1,
        "address": {"city": "Lima", "ZIP": "15", "x": 1},
        "lines": [{"sku": "a"}, {"sku": "b", "n": 2}],
    }
    shop.land(
        "f/1.json",
        jsonl(first | {"contact": "c@x"}, {"id": 2, "email": "e@x", "contact": "no", "land": "PE"}),
    )
    shop.run()

    land = {"name": "land", "type": "STRING", "default": "'ES'"}
    declare("city: STRING, zip: INT", "sku: STRING, n: LONG", ["contact"], land)
    shop.run()
    assert sorted(shop.rows("bronze_f", "id address lines land")) == [
        (1, {"city": "Lima", "zip": 15}, [{"sku": "a", "n": None}, {"sku": "b", "n": 2}], "ES"),
        (2, None, None, "PE"),
    ]
    assert rescued(shop) == [{"address": {"x": 1}}, {"contact": "no"}]
    assert shop.rows("silver_f", "id email") == [(1, "c@x"), (2, "e@x")]


@pytest.mark.long
@pytest.mark.parametrize("way_out", ["quarantine", "rescue", "reload", "retype"])
def test_a_value_that_does_not_fit_follows_on_invalid(shop, way_out):
    shop.bronze("f", "id LONG", "csv", on_invalid="quarantine")
    shop.land("f/1.csv", "id,n\n1,5\n2,many\nx,7\n")
    shop.run()
    shop.bronze("f", "id LONG; n LONG", "csv")
    error = shop.run(failing=["bronze_f"])["bronze_f"].error
    assert all(words in error for words in ('"many" is not a LONG', "f/1.csv", "--reload f/1.csv"))
    assert rescued(shop) == [{"n": "5"}, {"n": "many"}]

    if way_out == "reload":
        shop.land("f/1.csv", "id,n\n1,5\n2,6\n")
        shop.run(reload="f/1.csv")
    elif way_out == "retype":
        shop.bronze("f", "id LONG; n STRING", "csv")
        shop.run()
    else:
        shop.bronze("f", "id LONG; n LONG", "csv", on_invalid=way_out)
        shop.run()
    rows, set_aside = {
        "quarantine": ([(1, 5)], [{"id": 2, "n": "many"}, {"id": "x", "n": "7"}]),
        "rescue": ([(1, 5), (2, None)], [{"id": "x", "n": "7"}]),
        "reload": ([(1, 5), (2, 6)], []),
        "retype": ([(1, "5"), (2, "many")], [{"id": "x", "n": "7"}]),
    }[way_out]
    assert shop.rows("bronze_f", "id n") == rows
    assert (
        sorted((json.loads(row["_record"]) for row in shop.quarantine("bronze_f")), key=str)[::-1]
        == set_aside
    )


@pytest.mark.long
def test_a_column_that_an_earlier_release_left_null_is_filled_or_the_doubt_is_named(shop):
    shop.bronze("f", "id LONG", "csv", on_invalid="quarantine")
    shop.land("f/1.csv", "id;n;other\n1;1.234;x\n")
    shop.land("f/2.csv", "id;n;other\n2;1.234;x\n3;2,5;x\n")
    shop.run()
    forget_readings(shop)
    assert not BRONZE.waiting(view_of(shop)).names

    shop.bronze("f", "id LONG; n DOUBLE", "csv", on_invalid="quarantine")
    shop.cli("apply")
    assert "source.decimal" in shop.run(failing=["bronze_f"])["bronze_f"].error
    shop.bronze("f", "id LONG; n DOUBLE", "csv", {"decimal": ","}, on_invalid="quarantine")
    shop.run()
    assert shop.rows("bronze_f", "id n") == [(1, 1234.0), (2, 1234.0), (3, 2.5)]


@pytest.mark.long
def test_merge_schema_that_is_turned_on_later_adds_the_rescued_columns(shop):
    shop.bronze("f", "id LONG")
    shop.land("f/1.json", jsonl({"id": 1, "Margin %": 1.5, "tags": ["a"], "_id": 9}, {"id": 2}))
    shop.run()
    shop.bronze("f", "id LONG", table={"merge_schema": True})
    shop.land("f/2.json", jsonl({"id": 3, "Margin %": 2}))
    shop.run()
    assert shop.rows("bronze_f", "id margin tags") == [
        (1, 1.5, ["a"]),
        (2, None, None),
        (3, 2.0, None),
    ]
    assert rescued(shop) == [{"_id": 9}, None, None]


@pytest.mark.long
def test_fields_inside_maps_and_other_structs_and_a_bare_type(shop):
    def declare(geo, stock, more=""):
        spec = (
            f"id LONG; shop STRUCT<id: LONG, geo: STRUCT<{geo}>>; stock MAP<STRING, "
            f"STRUCT<{stock}>>{more}"
        )
        shop.bronze("f", spec, on_invalid="rescue", table={"partitions": []})

    declare("lat: LONG", "n: LONG")
    place = {"id": None, "_id": 7, "geo": {"lat": 1, "lon": 2}}
    good = {
        "id": 1,
        "shop": place,
        "stock": {"b": {"n": 1}, "a": {"n": 2, "bin": "x"}},
        "tags": ["t"],
    }
    shop.land(
        "f/1.json", jsonl(good, {"id": 2, "shop": {"id": 5, "geo": {"lat": 3, "lon": "far"}}})
    )
    shop.run()
    declare("lat: LONG, lon: LONG", "n: LONG, bin: STRING", "; tags ARRAY")
    shop.run()
    first, second = sorted(shop.records("bronze_f"), key=lambda row: row["id"])
    assert (first["shop"], first["tags"]) == ({"id": None, "geo": {"lat": 1, "lon": 2}}, ["t"])
    assert dict(first["stock"]) == {"a": {"n": 2, "bin": "x"}, "b": {"n": 1, "bin": None}}
    assert second["shop"] == {"id": 5, "geo": {"lat": 3, "lon": None}}
    assert rescued(shop) == [{"shop": {"_id": 7}}, {"shop": {"geo": {"lon": "far"}}}]


@pytest.mark.long
def test_a_struct_that_gains_a_field_keeps_its_other_values_exactly(shop):
    def declare(more=""):
        fields = (
            "at: TIMESTAMP, local: TIMESTAMP_NTZ, days: MAP<DATE, FLOAT>, sum: DECIMAL(9,2), "
            "raw: BINARY"
        )
        shop.bronze("f", f"id LONG; s STRUCT<{fields}{more}>", on_invalid="quarantine")

    moment = "1500-03-25T10:00:00.123456"
    values = {
        "at": f"{moment}Z",
        "local": moment,
        "days": {"2026-03-25": 0.1},
        "sum": 1.5,
        "raw": "AP8=",
    }
    declare()
    shop.land(
        "f/1.json", jsonl({"id": 1, "s": values | {"n": 5}}, {"id": 2, "s": {"sum": 1, "n": "x"}})
    )
    shop.run()
    before = dict(shop.rows("bronze_f", "id s"))[1]
    declare(", n: LONG")
    shop.run()
    assert shop.rows("bronze_f", "id s _rescued_data") == [(1, before | {"n": 5}, None)]
    (rejected,) = shop.quarantine("bronze_f")
    assert json.loads(rejected["_record"])["s (rescued)"] == {"n": "x"}


@pytest.mark.long
def test_a_later_column_follows_through_gold_beside_a_renamed_one(shop):
    def declare(spec, total):
        shop.bronze("f", spec, "csv")
        shop.silver(
            "f",
            "bronze_f",
            [{"name": column["name"], "type": column["type"]} for column in spec],
            "full_merge",
        )
        shop.gold("total", ["silver_f"], "n LONG", f"SELECT {total} AS n FROM silver_f")

    declare(columns("id LONG; town STRING"), "count(*)")
    shop.land("f/1.csv", "id,town,n\n1,Lima,5\n2,Quito,6\n")
    shop.run()
    declare(
        [*columns("id LONG; n LONG"), {"name": "city", "type": "STRING", "renamed_from": "town"}],
        "sum(n)",
    )
    shop.run()
    assert shop.rows("silver_f", "city n") == [("Lima", 5), ("Quito", 6)]
    assert shop.rows("gold_total", "n") == [(11,)]


@pytest.mark.long
def test_typed_files_give_their_values_back_exactly(shop):
    moment = datetime(2026, 3, 25, 10, 0, 0, 123456, tzinfo=UTC)
    content = io.BytesIO()
    pq.write_table(
        pa.table({"id": [1], "at": [moment], "code": [12345678.0], "text": [b"abc"]}), content
    )
    shop.bronze("f", "id LONG", "parquet")
    shop.land("f/1.parquet", content.getvalue())
    shop.run()
    shop.bronze("f", "id LONG; at TIMESTAMP; code STRING; text STRING", "parquet")
    shop.run()
    assert shop.rows("bronze_f", "at code text _rescued_data") == [
        (moment, "12345678", "abc", None)
    ]


@pytest.mark.long
def test_the_members_of_an_archive_keep_their_own_conventions(shop):
    shop.bronze("f", "id LONG; price DOUBLE", "csv")
    shop.land(
        "f/1.zip",
        zipped({"a.csv": "id;price;n\n1;0,5;1.234\n", "b.csv": "id;price;n\n2;0.5;1.234\n"}),
    )
    shop.run()
    shop.bronze("f", "id LONG; price DOUBLE; n DOUBLE", "csv")
    shop.run()
    assert shop.rows("bronze_f", "id n") == [(1, 1234.0), (2, 1.234)]


@pytest.mark.long
def test_a_stream_is_filled_and_goes_on(shop):
    source = shop.root / "landing/f"
    write_deltalake(source, pa.table({"id": [1], "n": [5]}))
    shop.bronze("f", "id LONG", "delta", ingest_type="streaming")
    shop.run()
    write_deltalake(source, pa.table({"id": [2], "n": [6]}), mode="append")
    shop.bronze("f", "id LONG; n LONG", "delta", ingest_type="streaming")
    shop.run()
    assert shop.rows("bronze_f", "id n") == [(1, 5), (2, 6)]


@pytest.mark.long
def test_snapshots_keep_their_deletes_and_checks_judge_the_new_values(shop):
    def declare(spec, **table):
        shop.bronze("f", spec, "csv", table={"primary_key": ["id"], **table}, load_type="full")
        shop.silver("f", "bronze_f", spec, delete_missing=True)

    declare("id LONG!")
    for day, content in enumerate(["id,n\n1,1\n2,2\n3,3\n", "id,n\n1,4\n2,5\n"], 1):
        shop.land("f/all.csv", content)
        shop.run(day=day)
    declare(
        "id LONG!; n LONG",
        checks=[{"name": "small", "aggregate": "sum(n) < 9", "on_failure": "fail"}],
    )
    assert "small" in shop.run("bronze_f", day=2, failing=["bronze_f"])["bronze_f"].error
    declare(
        "id LONG!; n LONG",
        checks=[{"name": "small", "aggregate": "sum(n) < 10", "on_failure": "fail"}],
    )
    shop.run(day=2)
    assert shop.rows("silver_f", "id n") == [(1, 4), (2, 5)]


@pytest.mark.long
def test_an_erased_subject_does_not_come_back_with_its_column(shop):
    email = {"name": "email", "type": "STRING", "subject": "person"}
    shop.bronze("f", [*columns("id LONG"), email])
    shop.land("f/1.json", jsonl({"id": 1, "contact": "ana@x"}, {"id": 2, "contact": "luis@x"}))
    shop.run()
    shop.cli("erase", "person", "ana@x")
    shop.bronze("f", [*columns("id LONG"), email | {"aliases": ["contact"]}])
    shop.run()
    assert shop.rows("bronze_f", "id email") == [(2, "luis@x")]


@pytest.mark.long
@pytest.mark.parametrize("step", ["_write_table", "_record_cursor"])
def test_a_backfill_that_is_interrupted_is_finished_once(shop, monkeypatch, step):
    shop.bronze("f", "id LONG", "csv", on_invalid="quarantine")
    shop.land("f/1.csv", "id,n\n1,5\n2,many\nx,7\n")
    shop.run()
    shop.bronze("f", "id LONG; n LONG", "csv", on_invalid="quarantine")

    def die(*arguments):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(FlowRun, step, die)
        shop.run()
    shop.run()
    assert (shop.rows("bronze_f", "id n"), len(shop.quarantine("bronze_f"))) == ([(1, 5)], 2)


def test_the_ledger_keeps_deliveries_that_were_read_alike_as_one_span():
    usual, other = FileReading(("id",)), FileReading(("id", "n"))
    readings = Readings().with_deliveries({number: [usual] for number in range(1, 1000)})
    assert len(readings.spans) == 1
    readings = readings.with_deliveries({7: [other, usual]})
    assert [readings.of_delivery(number) for number in (6, 7, 1000)] == [
        (usual,),
        (other, usual),
        (),
    ]
    varied = readings.with_deliveries(
        {number: [FileReading((str(number),))] for number in range(1000, 2000)}
    )
    assert len(varied.files) == 200 and varied.of_delivery(1999) and not varied.of_delivery(6)


@pytest.mark.spark
def test_a_table_gains_its_first_timestamp_without_a_zone(shop):
    shop.bronze("f", "id LONG")
    shop.land("f/1.json", jsonl({"id": 1, "at": "2026-01-02 03:04:05"}))
    shop.run()
    shop.bronze("f", "id LONG; at TIMESTAMP_NTZ")
    shop.run()
    assert shop.rows("bronze_f", "id at") == [(1, datetime.fromisoformat("2026-01-02 03:04:05"))]
