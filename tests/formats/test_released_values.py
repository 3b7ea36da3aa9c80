"""Values are read as they were when Spark typed them, except where that lost or invented something.

`released_values.json` has what Bronze loads in Europe/Madrid gave then, for seeded spellings. Each
of its tables is one file. A case is what the file has, followed by its value in a column of each
type.
"""

import csv
import io
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from dkops_assets.formats import records
from dkops_assets.formats.staged import FAULTS, Fault
from dkops_assets.formats.values.texts import strip_fraction_zeros
from dkops_assets.graph.technical_columns import RESCUED
from tests.formats.reading import stage
from tests.support import jsonl

INVALID = "invalid"
TABLES = json.loads(Path(__file__).with_name("released_values.json").read_text())

# Where the two ways of reading differed: the JSON value, the column's type, and what it gives now.
FINDINGS = [
    # A float holds these exactly.
    ("2147483648", "FLOAT", "2147483648.0"),
    ("9223372036854775808", "DOUBLE", "9.223372036854776e+18"),
    ('"904952380"', "FLOAT", INVALID),  # it would be 904952384
    ("764064100", "FLOAT", "764064128.0"),  # these are that float's shortest digits
    # These were rounded, infinite, or zero.
    ('"38704.45095920523309900139E-3"', "DECIMAL(38,18)", INVALID),
    *(("1e400", kind, INVALID) for kind in ("FLOAT", "DOUBLE", "BINARY")),
    *(("1e-400", kind, INVALID) for kind in ("INT", "DOUBLE", "DECIMAL(9,3)")),
    ('"1e-400"', "DECIMAL(9,3)", INVALID),
    ('"0e400"', "DECIMAL(9,3)", "0"),
    ("[1.0,2e0]", "ARRAY<STRING>", ["1.0", "2e0"]),
    # A VARIANT is staged as the JSON that Spark then parses.
    *((text, "VARIANT", text) for text in ("1.0", "1e2", "null", '{"a":[1.50,null]}')),
    ("[null]", "ARRAY<VARIANT>", ["null"]),
]


@pytest.fixture(params=["one by one", "in bulk"], autouse=True)
def either_path(request, monkeypatch):
    monkeypatch.setattr(records, "BULK_ROWS", 1 if request.param == "in bulk" else 10**9)


def shown(value):
    """Return a staged value as the cases spell it. A TIMESTAMP is in UTC."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(" ", "microseconds")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return strip_fraction_zeros(f"{value:f}")
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, float):
        return repr(value)
    return json.loads(json.dumps(value))  # a map's pairs become lists


def file_of(given, names, format):
    """Return a file that has each of the given texts under all the names."""
    if format == "json":
        return "".join(
            "{" + ",".join(f'"{name}":{text}' for name in names) + "}\n" for text in given
        )
    content = io.StringIO()
    csv.writer(content).writerows(
        [["id", *names], *([number, *[text] * len(names)] for number, text in enumerate(given))]
    )
    return content.getvalue()


def read_values(folder, given, types, **source):
    """Return for each text a list of that text, and of its value as each of the types."""
    names = [f"c{position}" for position in range(len(types))]
    spec = "; ".join(f"{name} {kind}" for name, kind in zip(names, types, strict=True))
    _, rows = stage(
        folder, [file_of(given, names, source["format"])], spec, time_zone="Europe/Madrid", **source
    )
    cases = []
    for text, row in zip(given, rows, strict=True):
        broken = {fault["rule"] for fault in row[FAULTS] or ()}
        values = [shown(row[name]) for name in names]
        for position in range(len(names)):
            if any(fault.rule(position) in broken for fault in Fault):
                values[position] = INVALID
        cases.append([text, *values])
    return cases


@pytest.mark.parametrize("title", TABLES)
def test_agreed_values(tmp_path, title):
    table = TABLES[title]
    given = [case[0] for case in table["cases"]]
    assert read_values(tmp_path, given, table["types"], **table["source"]) == table["cases"]


@pytest.mark.parametrize(("text", "kind", "value"), FINDINGS)
def test_findings(tmp_path, text, kind, value):
    assert read_values(tmp_path, [text], [kind], format="json") == [[text, value]]


def test_a_cell_with_text_after_its_json_is_invalid(tmp_path):
    assert read_values(tmp_path, ["[1] x"], ["ARRAY<INT>"], format="csv") == [["[1] x", INVALID]]


def test_a_variant_is_null_only_where_its_key_is_absent(tmp_path):
    _, rows = stage(tmp_path, [jsonl({"id": 1, "v": None}, {"id": 2})], "id INT; v VARIANT", "json")
    assert [row["v"] for row in rows] == ["null", None]


def test_what_is_rescued_loses_no_digit(tmp_path):
    long = "1." + "1" * 45
    _, [row] = stage(
        tmp_path, [f'{{"code":123.10,"huge":1E400,"long":{long}}}'], "code VARCHAR(4)", "json"
    )
    assert row[RESCUED] == f'{{"huge":1E400,"long":{long},"code":"123.10"}}'


def test_a_key_may_have_a_nul(tmp_path):
    _, [row] = stage(tmp_path, [jsonl({"id": 1, "id\0": 2})], "id INT", "json")
    assert (row["id"], row[RESCUED]) == (1, '{"id\\u0000":2}')
