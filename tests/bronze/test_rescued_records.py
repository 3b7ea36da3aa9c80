"""`_rescued_data` is read by the rules of a load, also where an earlier release wrote it."""

import json
from decimal import Decimal

import pytest

from dkops_assets.bronze.backfill.rescued_records import RescuedFile, StoredRow
from dkops_assets.bronze.backfill.rescued_values import split_members
from dkops_assets.bronze.backfill.stored_files import StoredFile
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import Fault
from dkops_assets.state.ledger.readings import FileReading, Readings


def fill(kind, texts, reading, file_format="csv", stored=None):
    """Return what each `_rescued_data` gives the column `n`."""
    columns = (Column(name="n", type=kind),)
    plan = ReadingPlan(Source(format=file_format), columns, columns)
    file = StoredFile(1, 0, 1, "f", reading, is_remembered=True, keys=("n",), filled=())
    rescued = RescuedFile(file, {"n": ("n",)}, plan, Readings(), is_a_file=True)
    rows = [
        StoredRow(number, text, [stored], [stored is not None]) for number, text in enumerate(texts)
    ]
    rescued.add_signs(rows)
    return [rescued.fill(row) for row in rows]


@pytest.mark.parametrize(
    ("in_file", "rescued", "kind", "value"),
    [
        ("DOUBLE", "1.2345678E7", "STRING", "12345678"),
        ("DOUBLE", "1.234", "DECIMAL(9,3)", Decimal("1.234")),
        ("DOUBLE", '"-Infinity"', "DOUBLE", float("-inf")),
        ("DECIMAL(5,2)", "1.50", "STRING", "1.50"),
        ("BINARY", '"YWJj"', "STRING", "abc"),
        ("TIMESTAMP", '"1970-01-01T01:00:00.000001+01:00"', "TIMESTAMP", 1),
        ("DATE", '"1970-01-03"', "DATE", 2),
        ("MAP<INT, BINARY>", '{"2":"Yg==","1":"YQ=="}', "MAP<LONG, STRING>", [(2, "b"), (1, "a")]),
        ("STRUCT<member0: LONG, member1: STRING>", '{"member0":null,"member1":"7"}', "LONG", 7),
        (
            "STRUCT<__avro_time_millis: INT>",
            '{"__avro_time_millis":3600500}',
            "STRING",
            "01:00:00.5",
        ),
        ("STRUCT<__avro_timestamp_nanos: LONG>", '{"__avro_timestamp_nanos":-1}', "TIMESTAMP", -1),
    ],
)
def test_a_typed_value_comes_back_as_its_file_had_it(in_file, rescued, kind, value):
    reading = FileReading(("n",), types=(("n", in_file),), marks=2)
    (row,) = fill(kind, [f'{{"n":{rescued}}}'], reading, "avro")
    assert (row.values, row.rescued, row.faults) == ({0: value}, None, [])


def test_a_later_value_shows_how_an_earlier_one_is_read():
    semicolons = FileReading(("n",), likely_dot=False)
    assert [
        row.values[0] for row in fill("DOUBLE", ['{"n":"1.234"}', '{"n":"2,5"}'], semicolons)
    ] == [1234, 2.5]
    (alone,) = fill("DOUBLE", ['{"n":"1.234"}'], semicolons)
    assert (alone.faults, alone.rescued) == ([(Fault.AMBIGUOUS.rule(0), "1.234")], '{"n":"1.234"}')


def test_what_no_column_takes_keeps_its_order_and_spelling():
    (row,) = fill("LONG", ['{"z":{"b":1.50,"a":"}"},"n":"5","a\\"":[1]}'], FileReading(("n",)))
    assert row.rescued == '{"z":{"b":1.50,"a":"}"},"a\\"":[1]}'


@pytest.mark.parametrize("text", ["", "[1]", '{"n":', '{"n":1,"n":2}', '{"n":1} x'])
def test_a_text_that_is_no_plain_object_is_left_alone(text):
    assert split_members(text) == {}


def test_a_stored_struct_only_gains_fields():
    stored = {"id": None, "city": "Lima", "zip": None}
    rescued = json.dumps({"n": {"_id": 7, "City": "Quito", "ZIP": "15"}})
    (row,) = fill(
        "STRUCT<id: LONG, city: STRING, zip: INT>", [rescued], FileReading(()), "json", stored
    )
    assert row.values == {0: {"id": None, "city": "Lima", "zip": 15}}
    assert json.loads(row.rescued) == {"n": {"_id": 7, "City": "Quito"}}
