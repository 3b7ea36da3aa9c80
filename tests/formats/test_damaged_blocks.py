"""Damage to a file that is read in bulk gives records and reasons, and never a traceback."""

import gzip
from datetime import date, datetime
from decimal import Decimal
from random import Random

import pytest

from dkops_assets.formats import records
from dkops_assets.formats.staged import FAULTS, UNREADABLE
from tests.formats import generated
from tests.formats.reading import stage_table
from tests.formats.samples import parquet, xlsx, zipped

PIECES = [
    *(
        b"",
        b'"',
        b",",
        b";",
        b"\n",
        b"\r",
        b"\\",
        b"\0",
        b"\xff",
        b"\xc3",
        b"\xef\xbb\xbf",
        b"{",
        b"}",
        b"[",
        b"]",
        b":",
    ),
    *(
        b"\\ud800",
        b"\\u0000",
        b"id",
        b"null",
        b"-",
        b"e999999999",
        b"9" * 5000,
        b"[" * 2000,
        b"\x7f" * 8,
    ),
]
ROW = {
    "id": 1,
    "amount": Decimal("1.5"),
    "day": date(2026, 3, 25),
    "seen": datetime(2026, 3, 25),
    "note": "año",
}


def sound_file(random, format):
    if format == "parquet":
        nested = {
            "tags": [1, None],
            "place": {"id": 1, "since": "2026-03-25"},
            "extra": "x",
            "ratio": 0.5,
        }
        return parquet(**{name: [value, None, value] for name, value in (ROW | nested).items()})
    if format == "xlsx":
        return xlsx(Sheet=[list(ROW), list(ROW.values())])
    make_text = {"csv": generated.csv_file, "json": generated.json_file}[format]
    return make_text(random, random.randint(1, 12)).encode(
        random.choice(["utf-8", "utf-8", "utf-8", "utf-16"])
    )


def damage(random, content):
    for _ in range(random.randint(1, 3)):
        at = random.randint(0, len(content))
        if random.random() < 0.5:
            content = content[:at] + random.randbytes(1) + content[at + 1 :]
        else:
            content = (
                content[:at] + random.choice(PIECES) + content[at + random.choice([0, 1, 5, 999]) :]
            )
    return content


def damaged_file(random, format):
    content = damage(random, sound_file(random, format))
    packed = random.choice([gzip.compress(content, mtime=0), zipped({"a": content})])
    return random.choice([*[content] * 8, packed, damage(random, packed)])


@pytest.mark.parametrize("format", ["csv", "json", "parquet", "xlsx"])
def test_damaged_files_give_records_and_reasons(tmp_path, monkeypatch, format):
    monkeypatch.setattr(records, "BULK_ROWS", 1)
    random = Random(format)
    _, rows = stage_table(
        tmp_path, [damaged_file(random, format) for _ in range(40)], generated.NESTED_SPEC, format
    )
    reasons = [
        fault["value"]
        for fault in rows[FAULTS].combine_chunks().flatten().to_pylist()
        if fault["rule"] == UNREADABLE
    ]
    assert reasons
    assert all(reasons)
