import io
import json
import random
from datetime import date, timedelta
from decimal import Decimal

import pytest

from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import quote_name
from dkops_assets.formats.content.streams import digest_of
from dkops_assets.formats.parts import FILE_INDEX, PlainPart
from dkops_assets.formats.spool import Spool
from tests.formats.spooling import spool, staged
from tests.support import jsonl


def is_plain(folder, content, spec, format="csv", **source):
    _, parts = spool(folder, [content], spec, format, **source)
    return [type(part) for part in parts] == [PlainPart]


CELLS = {
    "INTEGER": (["0", "-5", "2147483647", '"12"', ""], ["2147483648", "1.0", " 1", "1e3", "12d", "-"]),
    "INTEGER!": (["1"], ["", '""']),
    "BYTE": (["127", "99", "100"], ["128", "200"]),
    "LONG": (["9223372036854775807"], ["9223372036854775808"]),
    "DECIMAL(4,2)": (["99.99", "-0.5"], ["100", "0.001", '"5,2"', "1."]),
    "DOUBLE": (["0.1", "1.5e-07"], ["1e400", "NaN", "9007199254740993"]),
    "FLOAT": (["1.5"], ["16777217"]),
    "BOOLEAN": (["true", "FALSE"], ["1", "yes"]),
    "DATE": (["2024-02-29", "2000-02-29"], ["2026-02-29", "2100-02-29", "2026-04-31", "2026", "01/02/2026"]),
    "TIMESTAMP": (["2026-03-25T10:00:00.123456+02:00"], ["2026-03-25T24:00:00", "2026-03-25 10:00:00.1234567"]),
    "VARCHAR(3)": (["abc", '"a,b"'], ["abcd"]),
    "STRING": (["ñ €", '"a""b"'], ['5" nail', '"a\nb"', '"open', "a,b"]),
    "BINARY": ([], ["abcd"]),
}


@pytest.mark.parametrize("filler", ["", "x" * 40_000], ids=["small file", "large file"])
@pytest.mark.parametrize("type", CELLS)
def test_only_values_that_are_certainly_valid_are_plain(tmp_path, type, filler):
    plain, others = CELLS[type]
    files = {cell: f"id,note,v\n1,{filler},{cell}\n" for cell in plain + others}
    found = [cell for n, cell in enumerate(files) if is_plain(tmp_path / str(n), files[cell], f"id LONG; v {type}")]
    assert found == plain


@pytest.mark.parametrize(
    ("content", "spec", "source", "expected"),
    [
        ("Title\r\nID,extra\r\n1,a\r\n\r\n", "id LONG!; absent DATE", {}, True),
        ("id;v\n1;1.23\n2;0.234\n3;1234.567\n", "id LONG; v DOUBLE", {}, True),
        ("id;v\n1;1.234\n", "id LONG; v DOUBLE", {}, False),
        ("id;v\n1;1.234\n", "id LONG; v DOUBLE", {"decimal": "."}, True),
        ("id;v\n1;1.5\n", "id LONG; v DOUBLE", {"decimal": ","}, False),
        ("id,v\n1,a\n", "id LONG; other LONG!", {}, False),
        ("id,I D\n1,2\n", "id LONG", {}, False),
        ("id,v\n1,a\n,\n2,b\n", "id LONG; v STRING", {}, False),
        ("id,v\n1,a\nid,v\n2,b\n", "id STRING; v STRING", {}, False),
        ("id,v\n1,NA\n", "id LONG; v STRING", {"options": {"nullValue": "NA"}}, False),
        ("v\n2026-01-02\n", [{"name": "v", "type": "DATE", "format": "yyyy-dd-MM"}], {}, False),
    ],
)
def test_which_csv_files_are_plain(tmp_path, content, spec, source, expected):
    assert is_plain(tmp_path, content, spec, **source) == expected


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ('{"id": 2}', True),
        ('{"id":2,"s":{"a":null,"b":["\\u00f1\\ud83d\\ude00",null]}}', True),
        ('{"id": null}', False),
        ('{"s": null}', False),
        ('{"id": "2"}', False),
        ('{"id": 2, "id": 3}', False),
        ('{"id": 2, "extra": 3}', False),
        ('{"id": 2, "s": {"a": 1, "extra": 3}}', False),
        ('{"id": 2, "s": {"a": 1, "b": ["\\ud83d"]}}', False),
    ],
)
def test_which_json_files_are_plain(tmp_path, second, expected):
    content = jsonl({"id": 1, "s": {"a": 1, "b": []}}) + second
    assert is_plain(tmp_path, content, "id LONG!; s STRUCT<a: INT, b: ARRAY<STRING>>", "json") == expected


LARGE = b"id,v\n" + (b"1," + b"a" * 998 + b"\n") * 4500


def test_a_late_fault_leaves_nothing_in_the_plain_part(tmp_path):
    _, (plain, cells) = spool(tmp_path, ["id,v\n1,a\n", LARGE + b"x,b\n", "id,v\n3,c"], "id LONG; v STRING")
    assert (plain.files, cells.files) == ((0, 2), (1,))
    assert staged(tmp_path, plain) == [{"id": "1", "v": "a"}, {"id": "3", "v": "c"}]


def test_the_digest_is_of_what_was_staged_even_if_the_file_grows(tmp_path):
    path = tmp_path / "growing.csv"
    path.write_bytes(LARGE)

    class Growing(io.BufferedReader):
        def readline(self, size=-1):
            if path.stat().st_size == len(LARGE):
                path.write_bytes(LARGE + b"2,b\n")
            return super().readline(size)

    target = Spool(tmp_path / "spool", Source(format="csv"), [Column(name="id", type="LONG")])
    with Growing(io.FileIO(path)) as stream:
        result = target.add(0, path.name, stream)
        assert (result.records, result.digest) == (4501, digest_of(stream))
    assert len(staged(tmp_path / "spool", target.close()[0])) == 4501


@pytest.mark.parametrize("format", ["csv", "json"])
def test_spark_reads_plain_parts_exactly(tmp_path, spark, format):
    chance = random.Random(7)
    records = [
        {
            "id": chance.randint(-(2**63) + 1, 2**63 - 1),
            "text": "".join(chance.choices("a ñ\\\"',#\t😀", k=chance.randint(0, 5))) or None,
            "amount": chance.choice([None, chance.randint(-(10**9), 10**9) / 100]),
            "ratio": chance.random() * 10 ** chance.randint(-8, 8),
            "day": str(date(1900, 1, 1) + timedelta(chance.randint(0, 99_999))),
            "at": f"2026-03-25T10:{chance.randint(10, 59)}:00.{chance.randint(0, 999_999):06}Z",
            "ok": chance.choice([True, False, None]),
        }
        for _ in range(3000)
    ]

    def cell(value):
        text = "" if value is None else str(value)
        return '"' + text.replace('"', '""') + '"' if set(text) & set('",') or chance.random() < 0.3 else text

    rows = [list(records[0]), *(record.values() for record in records)]
    content = jsonl(*records) if format == "json" else "".join(",".join(map(cell, row)) + "\r\n" for row in rows)
    spec = "id LONG!; text STRING; amount DECIMAL(12,2); ratio DOUBLE; day DATE; at TIMESTAMP; ok BOOLEAN"
    _, (part,) = spool(tmp_path, [content], spec, format)
    schema = ", ".join([f"{FILE_INDEX} INT", *(f"{quote_name(name)} {type.sql}" for name, type in part.fields)])
    frame = spark.read.format(format).schema(schema).options(**part.options).load(str(tmp_path / part.folder))
    found = frame.toArrow().to_pylist()
    for row in found:
        row["day"], row["at"] = str(row["day"]), row["at"].strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    exact = [{FILE_INDEX: 0, **r, "amount": json.loads(json.dumps(r["amount"]), parse_float=Decimal)} for r in records]
    assert found == exact
