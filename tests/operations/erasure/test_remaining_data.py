"""`erase` fails where derived rows cannot be derived again, and the way out that it names works."""

import shutil

import pytest

from tests.operations.erasure.searching import ANA, SECRET, erase, marked, traces
from tests.support import columns, jsonl

pytestmark = [pytest.mark.usefixtures("spark"), pytest.mark.long]


@pytest.fixture
def orders(shop):
    shop.bronze("orders", [marked("customer"), *columns("id LONG; note STRING; open BOOLEAN")])
    land(shop, 1, open=True)
    return shop


def land(shop, name, open):
    records = [
        {"id": 1, "customer": ANA, "note": SECRET},
        {"id": 2, "customer": "bo", "note": "other"},
    ]
    shop.land(f"orders/{name}.json", jsonl(*(record | {"open": open} for record in records)))


def test_an_upsert_may_keep_only_rows_that_say_whose_they_are(orders):
    shop, upsert = orders, {"mode": "upsert", "merge_keys": ["id"], "delete_missing": False}
    shop.silver("orders", "bronze_orders", "id LONG; customer STRING; note STRING; open BOOLEAN")
    for name in ("customer", "note"):
        query = f"SELECT id, {name} FROM silver_orders WHERE open"
        shop.gold(name, ["silver_orders"], f"id LONG; {name} STRING", query, **upsert)
    shop.run()
    land(shop, 2, open=False)
    shop.run()
    said = erase(shop, "customer", ANA, status=1)[1]
    assert "gold_note: it keeps 2 rows" in said and "gold_customer:" not in said
    shop.run("gold_note", full_refresh=True)
    erase(shop, "--resume")
    assert traces(shop) == [] and shop.rows("gold_customer", "id") == [(2,)]


def test_a_loaded_copy_without_the_subjects_column_has_to_be_loaded_again(orders):
    shop = orders
    shop.gold("notes", ["bronze_orders"], "note STRING", "SELECT note FROM bronze_orders")
    shop.bronze("copy", "note STRING", "delta", {"path": shop.location("gold_notes")})
    shop.run("bronze_orders", "gold_notes"), shop.run("bronze_copy")
    assert "bronze_copy: it keeps what it has loaded" in erase(shop, "customer", ANA, status=1)[1]
    shutil.rmtree(shop.location("bronze_copy"))
    shop.run("bronze_copy", full_refresh=True)
    erase(shop, "--resume")
    assert traces(shop) == [] and shop.rows("bronze_copy", "note") == [("other",)]


def test_a_derived_table_that_has_lost_its_contract_has_to_go(orders):
    shop = orders
    shop.gold("notes", ["bronze_orders"], "note STRING", "SELECT note FROM bronze_orders")
    shop.run()
    location = shop.location("gold_notes")
    shutil.rmtree(shop.root / "flows")
    assert "gold_notes may hold the subject" in erase(shop, "customer", ANA, status=1)[1]
    shutil.rmtree(location)
    erase(shop, "--resume")
    assert traces(shop) == []


def test_a_broken_flow_that_has_the_only_mark_has_to_be_mended(shop):
    shop.bronze("orders", "id LONG; customer STRING; note STRING; open BOOLEAN")
    land(shop, 1, open=True)
    shop.gold(
        "people", ["bronze_orders"], [marked("customer")], "SELECT custmer FROM bronze_orders"
    )
    shop.run("bronze_orders")
    assert "gold_people: its flow has a mistake" in erase(shop, "customer", ANA, status=1)[1]
    shop.write("flows/gold/people/query.sql", "SELECT customer FROM bronze_orders")
    erase(shop, "--resume")
    assert traces(shop) == [] and shop.rows("bronze_orders", "customer") == [("bo",)]


def test_a_table_whose_input_is_misspelt_has_to_be_mended(orders):
    shop, query = orders, "SELECT note FROM bronze_orders"
    shop.gold("notes", ["bronze_orders"], "note STRING", query)
    shop.run()
    shop.gold("notes", ["bronze_ordrs"], "note STRING", "SELECT note FROM bronze_ordrs")
    assert "gold_notes: its flow has a mistake" in erase(shop, "customer", ANA, status=1)[1]
    shop.gold("notes", ["bronze_orders"], "note STRING", query)
    erase(shop, "--resume")
    assert traces(shop) == [] and shop.rows("gold_notes", "note") == [("other",)]
