"""Every type of Parquet and Avro is staged as its writer meant it, or is refused with the cause.

The files in `written_by_spark/` are from Spark 4.2. It wrote the `legacy_` ones in its LEGACY
rebase modes, from the local times in EARLY_TIMES: `legacy_int96` in Madrid, and the others in Los
Angeles.
"""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.binary.avro import AvroFile
from dkops_assets.formats.binary.parquet import ParquetFile
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from tests.formats.reading import Bad, as_split, stage
from tests.formats.samples import avro, avro_of, parquet

BY_SPARK = Path(__file__).with_name("written_by_spark")
EARLY_TIMES = [
    "0001-01-01",
    "1000-03-01 12:00",
    "1000-02-28 23:59:59",
    "1582-10-04 23:00",
    "1582-10-15",
]
EARLY_TIMES += ["1850-06-01 10:00", "1899-12-31 23:50", "1900-01-01 00:30", "2026-01-01"]
UID = UUID("3f2c8a10-5b7e-4d21-9c44-0a1b2c3d4e5f")


def staged(folder, content, spec, format, column="id", **source):
    (result,), rows = stage(folder, [content], spec, format, **source)
    assert result.error is None
    return [row[column] for row in rows]


def logical(kind, meaning, **more):
    return {"type": kind, "logicalType": meaning} | more


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


PARQUET_TYPES = [
    *((kind, "é", "STRING", "é") for kind in (pa.large_string(), pa.string_view(), pa.json_())),
    *(
        (kind, b"\xff", "BINARY", b"\xff")
        for kind in (pa.large_binary(), pa.binary_view(), pa.binary(1))
    ),
    *(
        (make(pa.int8()), [1], "ARRAY<LONG>", [1])
        for make in (pa.large_list, pa.list_view, pa.large_list_view)
    ),
    *(
        (make(5, 2), Decimal("1.50"), "DOUBLE", 1.5)
        for make in (pa.decimal32, pa.decimal64, pa.decimal256)
    ),
    (pa.decimal256(70, 2), Decimal("1.50"), "DECIMAL(3,1)", Decimal("1.5")),
    (pa.dictionary(pa.int8(), pa.string()), "a", "STRING", "a"),
    (pa.list_(pa.dictionary(pa.int32(), pa.string())), ["a", None], "ARRAY<STRING>", ["a", None]),
    (pa.list_(pa.float32(), 2), [0.1, 2], "ARRAY<DOUBLE>", [0.1, 2]),
    (pa.null(), None, "LONG", None),
    (pa.list_(pa.null()), [None], "ARRAY<LONG>", [None]),
    (pa.uint8(), 255, "LONG", 255),
    (pa.uint32(), 2**32 - 1, "LONG", 2**32 - 1),
    (pa.uint64(), 2**64 - 1, "STRING", str(2**64 - 1)),
    (pa.date64(), date(2026, 3, 1), "DATE", date(2026, 3, 1)),
    (pa.duration("ms"), 5, "LONG", 5),
    (pa.time32("ms"), 86_400_000, "STRING", "24:00:00"),
    (pa.time64("ns"), 1, "STRING", "00:00:00.000000001"),
    (pa.timestamp("s", "Asia/Tokyo"), 0, "TIMESTAMP", datetime(1970, 1, 1, tzinfo=UTC)),
    (pa.fixed_shape_tensor(pa.int8(), [2]), [1, 2], "ARRAY<LONG>", [1, 2]),
    (pa.uuid(), UID.bytes, "STRING", str(UID)),
    (pa.map_(pa.int8(), pa.string_view()), [(1, "a")], "MAP<LONG, STRING>", [(1, "a")]),
]


@pytest.mark.parametrize(
    ("kind", "value", "declared", "expected"), PARQUET_TYPES, ids=[str(c[0]) for c in PARQUET_TYPES]
)
def test_a_parquet_type_is_read(tmp_path, kind, value, declared, expected):
    values = pa.array([value, None] * 200, kind)
    content = parquet(id=values, undeclared=values)
    assert staged(tmp_path, content, f"id {declared}", "parquet") == [expected, None] * 200
    file = ParquetFile(io.BytesIO(content))
    assert file.column_types()["id"] == next(file.read_records([])).fields["id"].kind


def with_logical_type(number):
    """Return a file of one text, whose logical type has this number in Parquet's Thrift file."""
    pq.write_table(pa.table({"id": ["a"]}), target := io.BytesIO(), store_schema=False)
    content = target.getvalue()
    as_string = b"\x25\x00\x4c\x1c\x00\x00"  # the converted type UTF8, and the logical type STRING
    assert content.count(as_string) == 1
    body = content[:-8].replace(as_string, b"\x6c\x0c" + bytes([2 * number]) + b"\x00\x00")
    footer_size = int.from_bytes(content[-8:-4], "little") - 1
    return body + footer_size.to_bytes(4, "little") + b"PAR1"


@pytest.mark.parametrize(
    ("number", "kind"),
    [(4, "STRING"), (12, "STRING"), (13, "BINARY"), (17, "BINARY"), (18, "BINARY"), (60, "BINARY")],
    ids=["ENUM", "JSON", "BSON", "GEOMETRY", "GEOGRAPHY", "not yet invented"],
)
def test_any_logical_type_of_parquet_is_read(tmp_path, number, kind):
    content = with_logical_type(number)
    file = ParquetFile(io.BytesIO(content))
    assert file.column_types()["id"].kind == kind
    assert file.needs_conversion == (number > 13)
    assert staged(tmp_path, content, "id STRING", "parquet") == ["a"]


@pytest.mark.parametrize("name", ["variant", "shredded"])
def test_sparks_variants_are_read(tmp_path, name):
    content = (BY_SPARK / f"{name}.parquet").read_bytes()
    objects = [
        '{"a":1,"b":[1.50,"x",null,{"c":true}],"d":"é"}',
        '{"a":"no","b":[],"e":1.0E30}',
        '{"a":3,"b":null}',
    ]
    expected = [*objects, None, "null", '"text"', "12345678901234567890.5"]
    assert staged(tmp_path, content, "v VARIANT", "parquet", "v") == expected
    assert ParquetFile(io.BytesIO(content)).column_types()["v"].kind == "VARIANT"
    assert staged(tmp_path, content, "v STRING", "parquet", "v")[5] == "text"
    assert staged(tmp_path, content, "n STRUCT<x: VARIANT>", "parquet", "n")[0] == {"x": objects[0]}


def test_a_variant_keeps_values_that_json_has_no_type_for(tmp_path):
    values = (
        f"{{'day': DATE '2026-03-01', 'uid': UUID '{UID}', "
        "'at': TIME '09:30', 'long': repeat('a', 70)}"
    )
    rows = f"({values}::VARIANT), (1::VARIANT), (2::VARIANT), (3::VARIANT)"
    duckdb.sql(f"COPY (FROM (VALUES {rows}) t(id)) TO '{tmp_path}/a.parquet'")
    text, *_ = staged(tmp_path, (tmp_path / "a.parquet").read_bytes(), "id VARIANT", "parquet")
    assert json.loads(text) == {
        "day": "2026-03-01",
        "uid": str(UID),
        "at": "09:30:00",
        "long": "a" * 70,
    }


def test_text_that_is_not_utf8_spoils_only_its_record(tmp_path):
    texts = pa.array([b"ok", b"caf\xe9"]).view(pa.string())
    lists = pa.ListArray.from_arrays([0, 0, 2], texts)
    in_avro = avro("bytes", b"ok", b"caf\xe9").replace(b'"type": "bytes"', b'"type":"string"')
    for format, content in [
        ("parquet", parquet(id=texts)),
        ("parquet", parquet(id=lists)),
        ("avro", in_avro),
    ]:
        _, rows = stage(tmp_path, [content], "id STRING", format)
        first, second = as_split(rows, format)
        assert isinstance(first, str) and second == Bad(
            'the column "id" has text that is not valid UTF-8'
        )
    assert staged(tmp_path, parquet(id=texts), "id BINARY", "parquet") == [b"ok", b"caf\xe9"]


def test_parquets_interval_is_text(tmp_path):
    duckdb.sql(
        f"COPY (SELECT INTERVAL '1 month 2 days 3.5 seconds' AS id) TO '{tmp_path}/a.parquet'"
    )
    assert staged(tmp_path, (tmp_path / "a.parquet").read_bytes(), "id STRING", "parquet") == [
        "P1M2DT3.5S"
    ]


def test_the_usual_types_are_left_to_spark_by_diff():
    usual = parquet(
        a=["a"],
        b=[1],
        c=pa.array([1], pa.int8()),
        d=[date.min],
        e=[datetime.min],
        f=[Decimal(1)],
        g=[None],
    )
    assert not ParquetFile(io.BytesIO(usual)).needs_conversion


def test_a_file_with_no_columns(tmp_path):
    assert staged(tmp_path, parquet(), "id LONG", "parquet") == []
    _, rows = stage(tmp_path, [avro_of({}, {})], "id LONG", "avro")
    assert as_split(rows, "avro") == [Bad("none of the declared columns")]


def test_a_large_value_that_is_stored_once_does_not_make_a_large_batch():
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 3000, pa.int32()), ["a" * 50_000])
    pq.write_table(pa.table({"id": repeated}), content := io.BytesIO(), store_schema=False)
    sizes = [len(batch) for batch in ParquetFile(content).read_records([])]
    assert sum(sizes) == 3000 and max(sizes) < 400


@pytest.mark.parametrize("name", sorted(path.name for path in BY_SPARK.glob("legacy_*")))
def test_sparks_julian_dates_are_those_that_it_was_given(name):
    opened = AvroFile if name.endswith(".avro") else ParquetFile
    (batch,) = opened(io.BytesIO((BY_SPARK / name).read_bytes())).read_records([])
    times = [datetime.fromisoformat(text) for text in EARLY_TIMES]
    zone = ZoneInfo("Europe/Madrid" if "int96" in name else "America/Los_Angeles")
    instants = [int(time.replace(tzinfo=zone).timestamp()) * 10**6 for time in times]
    assert batch.fields["t"].array.cast(pa.int64()).to_pylist() == [*instants, None]
    assert batch.fields["n"].array.to_pylist() == [*times, None]
    assert batch.fields["d"].array.to_pylist() == [*(time.date() for time in times), None]
    assert batch.fields["a"].array.to_pylist()[0] == [date(1, 1, 1)]


def test_the_rebase_option_decides_for_a_file_that_is_not_sparks():
    def first_day(mode, metadata=None):
        pq.write_table(
            pa.table({"id": [date(1, 1, 1)]}, metadata=metadata), content := io.BytesIO()
        )
        plan = ReadingPlan(Source(options={"datetimeRebaseMode": mode}), (), ())
        return next(ParquetFile(content, plan).read_records([])).fields["id"].array[0].as_py()

    assert (
        first_day("CORRECTED")
        == first_day("LEGACY", {"org.apache.spark.version": "3.0.0"})
        == date(1, 1, 1)
    )
    assert (
        first_day("legacy")
        == first_day("CORRECTED", {"org.apache.spark.version": "2.4.8"})
        == date(1, 1, 3)
    )
    with pytest.raises(UnreadableFile, match="Set it to LEGACY"):
        first_day("EXCEPTION")


AVRO_TYPES = [
    ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, "B", "STRING", "B"),
    ({"type": "fixed", "name": "f", "size": 16}, UID.bytes, "BINARY", UID.bytes),
    (
        {"type": "map", "values": ["null", "int"]},
        {"b": 1, "a": None},
        "MAP<STRING, LONG>",
        [("b", 1), ("a", None)],
    ),
    ({"type": "array", "items": ["long", "string"]}, [1, "2"], "ARRAY<LONG>", [1, 2]),
    ("null", None, "LONG", None),
    ("float", 0.1, "DOUBLE", 0.1),
    (["int", "long"], 2**40, "LONG", 2**40),
    (["null", "string", "bytes"], b"\xff", "BINARY", b"\xff"),
    (["string", logical("int", "date")], 1, "STRING", "1970-01-02"),
    (
        [record("a", x="int"), record("b", y="int")],
        {"y": 1},
        "STRUCT<x: LONG, y: LONG>",
        {"x": None, "y": 1},
    ),
    (
        ["long", "string"],
        "a",
        "STRUCT<member0: LONG, member1: STRING>",
        {"member0": None, "member1": "a"},
    ),
    (record("empty"), {}, "STRING", "{}"),
    (
        record("n.a", x=record("b", y="int"), z="b"),
        {"x": {"y": 1}, "z": {"y": 2}},
        "STRING",
        '{"x":{"y":1},"z":{"y":2}}',
    ),
    (logical("bytes", "decimal", precision=38, scale=2), Decimal("-1.25"), "DOUBLE", -1.25),
    (
        logical("fixed", "decimal", name="d", size=2, precision=4, scale=1),
        Decimal("1.5"),
        "STRING",
        "1.5",
    ),
    (logical("int", "date"), 3_000_000, "STRING", "10183-09-21"),
    (logical("long", "timestamp-millis"), 1500, "STRING", "1970-01-01 00:00:01.5"),
    (
        logical("long", "local-timestamp-nanos"),
        -1,
        "TIMESTAMP_NTZ",
        datetime(1969, 12, 31, 23, 59, 59, 999_999),
    ),
    (logical("long", "timestamp-nanos"), 1, "LONG", 1),
    (logical("long", "time-micros"), 1, "STRING", "00:00:00.000001"),
    (logical("string", "uuid"), "not one", "STRING", "not one"),
    (logical("long", "unheard-of"), 1, "LONG", 1),
]


@pytest.mark.parametrize(
    ("kind", "value", "declared", "expected"), AVRO_TYPES, ids=[str(c[0])[:50] for c in AVRO_TYPES]
)
def test_an_avro_type_is_read(tmp_path, kind, value, declared, expected):
    assert (
        staged(tmp_path, avro(kind, *[value] * 300), f"id {declared}", "avro") == [expected] * 300
    )


def test_a_flipped_bit_in_a_snappy_block_is_damage(tmp_path):
    content = bytearray((BY_SPARK / "legacy_snappy.avro").read_bytes())
    content[-18] ^= 1
    (result,), _ = stage(tmp_path, [bytes(content)], "d DATE", "avro")
    assert "damaged" in result.error


def test_no_changed_byte_of_an_avro_file_escapes_as_another_error():
    schema = record(
        "r",
        a=["null", "string", logical("bytes", "decimal", precision=3)],
        b={"type": "array", "items": "int"},
    )
    fastavro.writer(
        target := io.BytesIO(), schema, [{"a": "x", "b": [1]}, {"a": Decimal(5), "b": []}]
    )
    whole, refused = target.getvalue(), 0
    for position in range(len(whole)):
        for flipped in (1, 0x80):
            content = whole[:position] + bytes([whole[position] ^ flipped]) + whole[position + 1 :]
            try:
                list(AvroFile(io.BytesIO(content)).read_records([]))
            except UnreadableFile:
                refused += 1
    assert refused > len(whole)
