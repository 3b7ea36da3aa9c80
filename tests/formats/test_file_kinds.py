"""Files that are not what their contract says, and files of one delivery that differ."""

import gzip
import io
import random

import pytest

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.content.streams import compute_digest
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.registry import FORMATS
from tests.formats.reading import Bad, as_split, stage
from tests.formats.samples import avro, parquet, zipped

CASES = [
    ("csv", zipped({"xl/workbook.xml": ""}), "Excel workbook"),
    ("csv", b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel workbook"),
    ("json", b"%PDF-1.7", "PDF"),
    ("csv", b"<!DOCTYPE html><html>", "HTML"),
    ("csv", parquet(id=[1]), "Parquet file, not CSV"),
    ("csv", b'[{"id": 1}]', "JSON, not CSV"),
    ("json", b"id,name\n1,a\n", "CSV or other text, not JSON"),
    ("csv", random.Random(1).randbytes(5000), "binary"),
    ("csv", b"\0" * 5000, "zero bytes"),
    ("csv", gzip.compress(b"id\n1\n" * 100)[:-5], "gzip"),
    ("csv", "id\n1\n".encode("utf-16")[:-1], "cut short"),
    ("csv", "id,name\n1,Привет мир\n".encode("cp1251"), "encoding"),
    ("csv", ",".join(["id", *(f"c{n}" for n in range(2000))]).encode(), "2,001 columns"),
    ("parquet", parquet(id=[1])[:-9], "damaged"),
    ("parquet", b"PAR1" + b"\xff" * 20 + parquet(id=[1])[24:], "damaged"),
    ("parquet", avro("long", 1), "Avro file, not Parquet"),
    ("parquet", parquet(id=[1], ID=[2]), "same name"),
    ("avro", avro("long", 1, 2)[:-3], "damaged"),
    ("avro", avro("long", 1, 2)[:30], "damaged"),
]


@pytest.mark.parametrize(("format", "content", "cause"), CASES, ids=[case[2] for case in CASES])
def test_a_file_that_cannot_be_read_is_one_invalid_record(tmp_path, format, content, cause):
    (result,), rows = stage(tmp_path, [content], "id LONG", format)
    assert cause in result.error
    assert as_split(rows) == [Bad(cause)]
    assert result.digest == compute_digest(io.BytesIO(content))


@pytest.mark.parametrize(
    ("format", "contents"),
    [
        ("parquet", [parquet(id=[1, 2]), parquet(id=["a"]), gzip.compress(parquet(id=[3])), b""]),
        ("avro", [avro("long", 1, 2), avro("string", "a"), avro("long", 3), avro("long")]),
    ],
    ids=["parquet", "avro"],
)
def test_binary_files_of_one_delivery_may_differ_in_their_types(tmp_path, format, contents):
    results, rows = stage(tmp_path, contents, "id LONG", format)
    assert [result.records for result in results] == [2, 1, 1, 0]
    assert [(row["id"], bool(row["__faults"])) for row in rows] == [
        (1, False),
        (2, False),
        (None, True),
        (3, False),
    ]


def test_many_small_files_become_one_however_they_are_written(tmp_path):
    contents = [f"id,name\n {n},a\n" if n % 2 else f"NAME\tId\na\t{n}\n" for n in range(200)]
    _, rows = stage(tmp_path, contents, "id LONG; name STRING")
    assert [(row["id"], row["name"]) for row in rows] == [(n, "a") for n in range(200)]
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == 1


@pytest.mark.parametrize(
    ("format", "content"),
    [("csv", "c0\n" + "1\n" * 5000), ("json", '{"c0": 1}\n' * 5000)],
    ids=["csv", "json"],
)
def test_short_records_of_a_wide_table_come_in_batches_that_fit_in_memory(
    tmp_path, format, content
):
    declared = tuple(Column(name=f"c{n}", type="LONG") for n in range(1000))
    plan = ReadingPlan(Source(format=format), declared, declared)
    batches = FORMATS[format].read(io.BytesIO(content.encode()), plan, tmp_path, [])
    sizes = [len(batch) for batch in batches]
    assert (sum(sizes), max(sizes)) == (5000, 2000)
