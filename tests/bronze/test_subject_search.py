"""A record that is kept as text is an erased subject's if loading could read it so."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from dkops_assets.bronze.erasure.subject_search import SubjectSearch
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column, TableKeys
from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import parse_type
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.validation.erased_rows import ErasedRows, list_spellings
from dkops_assets.validation.erased_values import ErasedValues
from dkops_assets.validation.erasure_list import ErasureList


def search_for(value, kind, path=(), tidyings=(), **source):
    erased = ErasureList().make_list_of("person", list_spellings(value).items())
    table = TableKeys.model_construct(
        columns=(Column(name="id", type=kind, aliases=("Client No",)),)
    )
    own = SubjectColumn("person", "id", path, tidyings=tidyings)
    return SubjectSearch(erased, own, table, {}, Source(**source))


@pytest.mark.parametrize(
    ("value", "kind", "theirs", "others"),
    [
        ("7", "LONG", ["7", '" 007"', '"7,0"', "7.0", "7e0"], ["77", '"7x"', "null", "[7]"]),
        ("1234", "LONG", ['"1.234"', '"1,234"', '"1 234"'], ["1.234"]),
        ("0.1", "FLOAT", ["0.1", '"0,10"'], ["0.11"]),
        ("2026-03-25", "DATE", ['"25/03/2026"', '"3/25/2026"', '"2026-03-25"'], ['"2026-03-26"']),
        ("12345678", "STRING", ["12345678", "1.2345678E7", '"12345678"'], ['" 12345678"']),
        ("7", "ARRAY<LONG>", ['[1,"x",7]', '"[7]"'], ["[1]", "7"]),
    ],
)
def test_every_spelling_of_a_value_is_found(value, kind, theirs, others):
    search = search_for(value, kind)
    assert [text for text in theirs + others if search.is_in_record(f'{{"id":{text}}}')] == theirs


def test_a_setting_rules_out_the_other_reading():
    record = '{"id":"01/02/2026"}'
    assert search_for("2026-01-02", "DATE").is_in_record(record)
    assert not search_for("2026-01-02", "DATE", date_order="dmy").is_in_record(record)


def test_keys_match_as_columns_do():
    search = search_for("7", "LONG")
    assert all(
        map(search.is_in_record, ['{"ID":7}', '{"client_no":7}', '{"_id":7}', '{"id":7,"x":NaN}'])
    )
    assert not any(
        map(search.is_in_record, ['{"id":1,"client_no":7}', '{"id":null,"_id":7}', '{"id":7,', "7"])
    )
    assert search.is_in_rescued('{"Id":7}') and not search.is_in_rescued('{"_id":7}')
    assert search.is_in_row('{"id":null,"_rescued_data":"{\\"ID\\":7}"}')
    assert not search.is_in_row('{"id":1,"_rescued_data":"{\\"ID\\":7}"}')


def test_a_misfit_beside_a_nested_identifier_does_not_hide_it():
    search = search_for("7", "ARRAY<STRUCT<no: LONG, age: LONG>>", path=("no",))
    assert search.is_in_record('{"id":[{"NO":"7","age":"old"}]}')
    assert not search.is_in_record('{"id":[{"no":1,"age":7}]}')


def test_the_spellings_that_a_flow_joins_are_one_person():
    assert search_for("Ana", "STRING", tidyings=("trim", "lower")).is_in_record('{"id":" ANA "}')
    assert search_for("7", "STRING", tidyings=("integer",)).is_in_record('{"id":" +007"}')
    assert not search_for("7", "STRING", tidyings=("integer",)).is_in_record('{"id":"7.0"}')
    assert search_for("7", "STRING", tidyings=("decimal",)).is_in_record('{"id":"0.7e1"}')


@pytest.mark.parametrize(
    ("kind", "tidyings", "values", "count"),
    [
        ("LONG", (), [7, 70, -7, None], 1),
        ("DECIMAL(20,10)", (), [Decimal(7), Decimal("0.1"), Decimal(0), Decimal("7.01"), None], 3),
        ("FLOAT", (), [7.0, 0.1, -0.0, 1e30, float("nan"), float("inf")], 3),
        ("DATE", (), [date(2026, 3, 25), date(2026, 3, 26), None], 1),
        ("STRING", (), ["Ñu", "ñu", "7", "07", None], 2),
        ("STRING", ("trim", "lower", "integer"), [" ÑU ", "\t+07 ", "7.0", "7x", ""], 2),
        ("STRING", ("decimal",), ["7.0", ".1", "0.7e1", "7.0000000000001", "7.1", "1e99"], 4),
    ],
)
def test_python_and_spark_find_the_same_values(spark, kind, tidyings, values, count):
    asked = [
        pair
        for value in ("7", "0.1", "0", "Ñu", "2026-03-25")
        for pair in list_spellings(value).items()
    ]
    erased, own = (
        ErasureList().make_list_of("person", asked),
        SubjectColumn("person", "id", tidyings=tidyings),
    )
    data_type = parse_type(kind)
    in_python = (
        ErasedValues(erased, own)
        .find_in(pa.array(values, convert_to_arrow_type(data_type)), data_type)
        .tolist()
    )
    frame = spark.createDataFrame(
        pa.table({"id": pa.array(values, convert_to_arrow_type(data_type))})
    )
    in_spark = [
        row[0]
        for row in frame.selectExpr(
            ErasedRows(erased, (own,)).condition({"id": data_type})
        ).collect()
    ]
    assert in_python == in_spark and sum(in_python) == count
