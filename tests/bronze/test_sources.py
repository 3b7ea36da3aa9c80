"""Loading Bronze from files of several formats, and from Delta tables."""

from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from tests.support import jsonl

pytestmark = pytest.mark.spark


@pytest.mark.quick
def test_parquet_and_avro_are_matched_by_name_and_lose_no_digit(shop):
    for format in ("parquet", "avro"):
        shop.bronze(format, "id INTEGER!; price DECIMAL(6,2)", format, on_invalid="quarantine")
    rows = [{"Price": 1.25, "ID": 1}, {"Price": 0.001, "ID": 2}, {"Price": 1.0, "ID": 2**40}]
    pq.write_table(pa.Table.from_pylist(rows), shop.land("parquet/a [1].parquet", b""))
    pq.write_table(
        pa.table({"id": ["3"], "price": [None], "other": [True]}),
        shop.land("parquet/b.parquet", b""),
    )
    schema = {
        "type": "record",
        "name": "r",
        "fields": [{"name": "Price", "type": "double"}, {"name": "ID", "type": "long"}],
    }
    with shop.land("avro/a.avro", b"").open("wb") as file:
        fastavro.writer(file, schema, rows)
    shop.run()
    assert shop.rows("bronze_parquet", "id price _rescued_data") == [
        (1, Decimal("1.25"), None),
        (3, None, '{"other":true}'),
    ]
    assert shop.rows("bronze_avro", "id price") == [(1, Decimal("1.25"))]
    assert len(shop.quarantine("bronze_parquet")) == len(shop.quarantine("bronze_avro")) == 2


def test_a_delta_source_as_a_snapshot_and_as_a_stream(shop, tmp_path):
    source = {"path": str(tmp_path / "upstream")}
    shop.bronze("snapshot", "id INTEGER", "delta", source)
    shop.bronze("stream", "id INTEGER", "delta", source, ingest_type="streaming")
    for day in (1, 2):
        write_deltalake(source["path"], pa.table({"id": [day]}), mode="append")
        shop.run(day=day)
    assert {outcome.status for outcome in shop.run(day=3).values()} == {"unchanged"}
    assert [(day.day, n) for day, n in shop.rows("bronze_snapshot", "_ingested_date id")] == [
        (1, 1),
        (2, 1),
        (2, 2),
    ]
    assert [(day.day, n) for day, n in shop.rows("bronze_stream", "_ingested_date id")] == [
        (1, 1),
        (2, 2),
    ]


def test_large_and_small_json_files_keep_their_rows_apart_and_in_order(shop):
    shop.bronze("events", "id LONG; text STRING", "json", on_invalid="quarantine")
    filler = "x" * 2**16
    for name, first, count in (("a", 0, 1100), ("b", 2000, 2), ("c", 3000, 20), ("d", 4000, 20)):
        records = jsonl(*({"id": first + n, "text": filler} for n in range(count)))
        shop.land(f"events/{name}.json", records + '{"id": "late"}\n' * (name == "d"))
    assert shop.run()["bronze_events"].rows_written == 1142
    stored = sorted(shop.rows("bronze_events", "_source_file _row id"))
    assert [(file[-6], number) for file, _, number in stored] == [
        *(("a", n) for n in range(1100)),
        *(("b", n) for n in (2000, 2001)),
        *(("c", n) for n in range(3000, 3020)),
        *(("d", n) for n in range(4000, 4020)),
    ]
    assert len(shop.quarantine("bronze_events")) == 1
