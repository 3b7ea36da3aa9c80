"""`dkops_assets.testing.run_flow` runs a flow on given rows."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from dkops_assets import ContractError, DataError
from dkops_assets.testing import run_flow

SALES = (
    "day DATE; at TIMESTAMP; price DECIMAL(8,2); units INTEGER; "
    "place STRUCT<city: STRING>; tags MAP<STRING, DATE>"
)
BUILD = "def build(silver_sales):\n    return silver_sales.select('units')"


@pytest.fixture
def project(shop):
    shop.table("silver", "sales", SALES)
    shop.gold("same", ["silver_sales"], SALES, "SELECT * FROM silver_sales")
    shop.gold("units", ["silver_sales"], "units INTEGER!", python=BUILD)
    return shop.root


def test_rows_are_typed_by_the_contract_and_nothing_is_written(project, spark):
    files = set(project.rglob("*"))
    row = {
        "day": "2026-03-01",
        "at": "2026-03-01 10:00",
        "price": 1.1,
        "place": {"city": "Lima"},
        "tags": {"a": "2026-03-02"},
    }
    assert run_flow(project, "gold_same", {"silver_sales": [row]}, spark=spark) == [
        {
            "day": date(2026, 3, 1),
            "at": datetime(2026, 3, 1, 10, tzinfo=UTC),
            "price": Decimal("1.10"),
            "units": None,
            "place": {"city": "Lima"},
            "tags": {"a": date(2026, 3, 2)},
        }
    ]
    assert set(project.rglob("*")) == files


@pytest.mark.quick
def test_a_python_flow_is_held_to_its_contract(project, spark):
    assert run_flow(project, "gold_units", {"shop.silver_sales": []}, spark=spark) == []
    with pytest.raises(DataError, match="units"):
        run_flow(project, "gold_units", {"silver_sales": [{"units": None}]}, spark=spark)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"unit": 1}, 'Did you mean "units"'),
        ({"units": 1.5}, "has a fraction"),
        ({"units": "many"}, "units: a given value is not INTEGER"),
        ({"price": "0.001"}, "price: a given value is not DECIMAL"),
        ({"place": {"town": "Lima"}}, 'no field "town"'),
    ],
)
def test_a_row_that_the_input_could_not_hold_is_refused(project, spark, row, said):
    with pytest.raises(DataError, match=said):
        run_flow(project, "gold_units", {"silver_sales": [row]}, spark=spark)


@pytest.mark.parametrize(
    ("entity", "inputs", "said"),
    [
        ("gold_units", {}, "also reads shop.silver_sales"),
        ("gold_units", {"silver_sale": []}, 'has no input "silver_sale"'),
        ("silver_sales", {}, "not a SQL or Python flow"),
    ],
)
def test_a_wrong_call_is_refused(project, entity, inputs, said):
    with pytest.raises(ContractError, match=said):
        run_flow(project, entity, inputs)


@pytest.mark.spark
@pytest.mark.quick
def test_a_promotion_runs_on_given_rows_in_their_order(shop):
    shop.bronze("o", "id LONG; n LONG; op_type STRING")
    shop.silver("o", "bronze_o", "id LONG; n LONG", "cdc_merge", select={"n": "n * 2"})
    events = [(1, 9, "I"), (1, 2, "U"), (2, 1, "I"), (2, None, "D")]
    rows = [dict(zip(("id", "n", "op_type"), event, strict=True)) for event in events]
    assert run_flow(shop.root, "silver_o", {"bronze_o": rows}, spark=shop.spark()) == [
        {"id": 1, "n": 4}
    ]
    assert run_flow(shop.root, "silver_o", {"bronze_o": []}, spark=shop.spark()) == []
    assert not [file for file in shop.root.rglob("*") if file.is_file() and ".lake" in file.parts]
