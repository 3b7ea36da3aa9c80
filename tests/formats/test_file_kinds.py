import gzip
import io
import random

import pytest

from dkops_assets.formats.content.streams import digest_of
from tests.formats.samples import avro, parquet, zipped
from tests.formats.spooling import Bad, spool, staged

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
    (result,), (part,) = spool(tmp_path, [content], "id LONG", format)
    assert cause in result.error
    assert staged(tmp_path, part) == [Bad(cause)]
    assert result.digest == digest_of(io.BytesIO(content))


@pytest.mark.parametrize(
    ("format", "contents"),
    [
        ("parquet", [parquet(id=[1, 2]), parquet(id=["a"]), gzip.compress(parquet(id=[3])), b""]),
        ("avro", [avro("long", 1, 2), avro("string", "a"), avro("long", 3), avro("long")]),
    ],
    ids=["parquet", "avro"],
)
def test_binary_files_are_grouped_by_schema(tmp_path, format, contents):
    results, parts = spool(tmp_path, contents, "id LONG", format)
    assert [result.records for result in results] == [2, 1, 1, 0]
    assert [part.files for part in parts] == [(0, 2), (1,)]
    assert (tmp_path / parts[0].folder / f"0.{format}").read_bytes() == contents[0]


def test_untidy_files_with_the_same_columns_share_a_scan(tmp_path):
    _, (part,) = spool(tmp_path, ["id,name\n 1,a\n", "NAME\tId\nb\t 2\n"], "id LONG; name STRING")
    assert staged(tmp_path, part) == [{"id": " 1", "name": "a"}, {"id": " 2", "name": "b"}]


def test_many_small_files_become_few(tmp_path):
    _, parts = spool(tmp_path, [f"id\n{' ' * (n % 2)}{n}\n" for n in range(200)], "id LONG")
    assert [len(part.files) for part in parts] == [100, 100]
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == 2
