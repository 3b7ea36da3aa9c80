"""Reading in bulk gives what the rules give for each row, wherever a file's blocks are cut.

Small files never reach those paths, so these tests lower the sizes at which they begin.
"""

import io
import sys
import uuid
from decimal import Decimal
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import parse_type
from dkops_assets.formats import records
from dkops_assets.formats.columns.conventions import find_marks, find_orders
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field
from dkops_assets.formats.staged import FAULTS, POSITION
from dkops_assets.formats.staging import Stager
from dkops_assets.formats.values.columns import read_column
from dkops_assets.formats.values.model import (
    COMMA,
    DAY_FIRST,
    DOT,
    LIKELY_DOT,
    MONTH_FIRST,
    UNKNOWN,
    Convention,
)
from dkops_assets.formats.values.reader import ValueReader
from tests.formats import generated
from tests.support import columns, jsonl

NEVER = 10**9
NUMBERS = [
    "BYTE",
    "SHORT",
    "INT",
    "LONG",
    "FLOAT",
    "DOUBLE",
    *(f"DECIMAL({s})" for s in ("9,3", "5,0", "3,3", "38,18")),
]
ZONES = ["UTC", "Europe/Madrid", "America/Santiago", "Australia/Lord_Howe"]
CSV_SOURCES = [
    {},
    {"null_values": ["NA", "NULL"]},
    {"options": {"comment": "#", "nullValue": "NA"}},
    {"options": {"escape": "\\", "emptyValue": "-"}},
    {
        "options": {
            "multiLine": False,
            "ignoreLeadingWhiteSpace": True,
            "ignoreTrailingWhiteSpace": True,
        }
    },
    {"options": {"multiLine": True, "inferSchema": True}},
    {"options": {"quote": ""}},
]
JSON_SOURCES = [
    {},
    {},
    {"null_values": ["NA", ""]},
    {"null_values": ["1", "true"]},
    {"decimal": ","},
]


@pytest.fixture
def set_sizes(monkeypatch):
    def set_sizes(bulk_rows, block_size=2**20):
        monkeypatch.setattr(records, "BULK_ROWS", bulk_rows)
        for name, module in list(sys.modules.items()):
            if name.startswith("dkops_assets.formats") and hasattr(module, "BLOCK_SIZE"):
                monkeypatch.setattr(module, "BLOCK_SIZE", block_size)

    return set_sizes


def comparable(array):
    """Return values to compare: -0.0 differs from 0.0, NaN equals NaN, and any year is allowed."""
    if pa.types.is_temporal(array.type):
        array = array.view(pa.int32() if pa.types.is_date32(array.type) else pa.int64())
    return [repr(value) for value in array.to_pylist()]


def assert_typed_alike(set_sizes, array, kind, reader):
    results = []
    for bulk_rows in (NEVER, 1):
        set_sizes(bulk_rows)
        typed = read_column(Field(array), parse_type(kind), reader)
        results.append(
            [(value, row in typed.misfits) for row, value in enumerate(comparable(typed.values))]
        )
    differences = [
        found for found in zip(comparable(array), *results, strict=True) if found[1] != found[2]
    ]
    assert not differences[:5], kind


@pytest.mark.parametrize("mark", [DOT, COMMA, LIKELY_DOT, UNKNOWN])
def test_numbers_in_bulk(set_sizes, mark):
    random = Random(mark)
    texts = pa.array([generated.text_for(random, "DOUBLE") for _ in range(1500)])
    for kind in [*NUMBERS, "VARCHAR(4)", "BOOLEAN"]:
        assert_typed_alike(
            set_sizes, texts, kind, ValueReader(Source(), "UTC", Convention(mark=mark))
        )


@pytest.mark.parametrize("kind", ["BYTE", "SHORT", "INT", "LONG", "FLOAT", "DOUBLE", "TIMESTAMP"])
def test_columns_without_an_odd_value_in_bulk(set_sizes, kind):
    """One odd value turns the quickest paths off for its column, so each value is a column."""
    random = Random(kind)
    texts = [generated.text_for(random, kind) for _ in range(120)]
    texts += ["-", ".", "-.", "-.5", "5.", "1-", "--1", "1.2.3", "-0", "1.234", "0" * 30 + "1"]
    texts += [
        str(sign * (2**bits + step))
        for bits in (7, 8, 15, 16, 31, 32, 63, 64)
        for sign in (1, -1)
        for step in (0, 1)
    ]
    for text in texts:
        mark = random.choice([DOT, COMMA, LIKELY_DOT, UNKNOWN])
        reader = ValueReader(Source(), "Europe/Madrid", Convention(mark, DAY_FIRST))
        assert_typed_alike(set_sizes, pa.array([text, None]), kind, reader)


@pytest.mark.parametrize("order", [DAY_FIRST, MONTH_FIRST, UNKNOWN])
@pytest.mark.parametrize("zone", ZONES)
def test_times_in_bulk(set_sizes, zone, order):
    random = Random(zone + order)
    texts = pa.array([generated.text_for(random, "TIMESTAMP") for _ in range(1000)])
    for kind in ("DATE", "TIMESTAMP", "TIMESTAMP_NTZ"):
        assert_typed_alike(
            set_sizes, texts, kind, ValueReader(Source(), zone, Convention(order=order))
        )


@pytest.mark.parametrize("kind", [*NUMBERS, "STRING", "VARCHAR(4)", "BOOLEAN"])
def test_typed_numbers_in_bulk(set_sizes, kind):
    random = Random(kind)
    wholes = [
        random.choice([1, -1]) * random.randrange(2 ** random.randint(1, 63)) for _ in range(150)
    ]
    floats = [whole / 10 ** random.choice([0, 0, 1, 3, 9, 25]) for whole in wholes]
    floats += [-0.0, float("nan"), float("inf"), 1e38, 1e39, 1e-46, 16777217.0, None]
    arrays = [pa.array(wholes), pa.array(floats), pa.array(floats, pa.float32())]
    for scale in (0, 2, 20):
        arrays.append(
            pa.array([Decimal(whole).scaleb(-scale) for whole in wholes], pa.decimal128(38, scale))
        )
    for array in arrays:
        assert_typed_alike(
            set_sizes, array, kind, ValueReader(Source(), "UTC", Convention(mark=COMMA))
        )


@pytest.mark.parametrize(("find", "kind"), [(find_marks, "DOUBLE"), (find_orders, "DATE")])
def test_signs_in_bulk(set_sizes, find, kind):
    random = Random(kind)
    texts = [generated.text_for(random, kind) for _ in range(300)]
    set_sizes(NEVER)
    expected = {text: find(pa.array([text, None])) for text in texts}
    set_sizes(1)
    assert {text: find(pa.array([text, None])) for text in texts} == expected


def stage(folder, text, spec, format, **source):
    """Return all that staging says of a file, and its rows.

    `note` has a default, so its absence is staged too.
    """
    defaults = {"note": {"default": "none"}}
    declared = tuple(
        Column(**column, **defaults.get(column["name"], {})) for column in columns(spec)
    )
    source = Source.model_validate({"format": format, **source})
    folder = folder / uuid.uuid4().hex
    stager = Stager(
        ReadingPlan(source, declared, declared, "Europe/Madrid", finds_shapes=True), folder
    )
    result = stager.stage_file(0, "file", io.BytesIO(text.encode()))
    stager.close()
    return result, pq.read_table(folder).sort_by(POSITION)


def assert_staged_alike(set_sizes, random, *arguments, **source):
    set_sizes(NEVER)
    expected_result, expected = stage(*arguments, **source)
    for sizes in [(1,), (random.choice([1, 5]), random.randint(700, 3000))]:
        set_sizes(*sizes)
        result, rows = stage(*arguments, **source)
        for name in expected.column_names:
            assert comparable(rows[name].combine_chunks()) == comparable(
                expected[name].combine_chunks()
            ), (name, sizes)
        assert result == expected_result, sizes


@pytest.mark.parametrize("seed", range(28))
def test_csv_in_bulk_and_in_blocks(set_sizes, tmp_path, seed):
    random = Random(seed)
    text, source = generated.csv_file(random, 80), CSV_SOURCES[seed % len(CSV_SOURCES)]
    assert_staged_alike(set_sizes, random, tmp_path, text, generated.SPEC, "csv", **source)


@pytest.mark.parametrize("seed", range(25))
def test_json_in_bulk_and_in_blocks(set_sizes, tmp_path, seed):
    random = Random(seed)
    text, source = generated.json_file(random, 70), JSON_SOURCES[seed % len(JSON_SOURCES)]
    assert_staged_alike(set_sizes, random, tmp_path, text, generated.NESTED_SPEC, "json", **source)


def test_the_last_block_decides_the_mark_and_the_order_for_the_first(set_sizes, tmp_path):
    set_sizes(1, 100)
    text = "amount,day\n" + "1.234,01/02/2026\n" * 30 + '"0,5",02/13/2026\n'
    _, rows = stage(tmp_path, text, "amount DOUBLE; day DATE", "csv")
    assert rows["amount"].to_pylist() == [1234] * 30 + [0.5]
    assert rows["day"].cast(pa.string()).to_pylist() == ["2026-01-02"] * 30 + ["2026-02-13"]


def test_a_declared_key_in_the_last_block_makes_the_earlier_records_valid(set_sizes, tmp_path):
    set_sizes(1, 100)
    _, rows = stage(tmp_path, jsonl(*[{"other": 1}] * 30, {"id": 7}), "id LONG", "json")
    assert rows["id"].to_pylist() == [None] * 30 + [7]
    assert rows[FAULTS].null_count == 31


@pytest.mark.parametrize("block_size", range(1, 24))
def test_a_quoted_cell_may_span_blocks(set_sizes, tmp_path, block_size):
    set_sizes(1, block_size)
    text = 'id,note\r\n1,a\r\n2,"one\r\n\r\n""two""\r\nthree"\r\n3,ñ\r\n'
    _, rows = stage(tmp_path, text, "id LONG; note STRING", "csv")
    assert rows["note"].to_pylist() == ["a", 'one\r\n\r\n"two"\r\nthree', "ñ"]


def test_a_key_that_the_last_block_displaces_has_a_shape(set_sizes, tmp_path):
    set_sizes(1, 100)
    result, rows = stage(
        tmp_path, jsonl(*[{"Margin %": 5}] * 30, {"margin": 2}), "margin DOUBLE", "json"
    )
    assert rows["margin"].to_pylist() == [None] * 30 + [2]
    assert result.members[0].fields["Margin %"].shape == parse_type("LONG")
