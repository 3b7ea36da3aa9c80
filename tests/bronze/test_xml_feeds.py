"""A feed of XML files: columns that are added or declared later, erasure, `diff` and `infer`."""

import json

import pytest

from tests.bronze.test_subject_search import search_for
from tests.support import said

ORDERS = """<export><day date="2026-03-25">
  <order id="1"><price unit="EUR">5</price><tag>a</tag><lines><line n="1" sku="x"/></lines></order>
  <order id="2"><price>7</price><tag>b</tag><tag>c</tag></order>
</day></export>"""
SOURCE = {"records": "day.order"}


@pytest.mark.spark
def test_later_columns_are_filled_and_an_attribute_above_needs_a_reload(shop):
    shop.bronze("orders", "id LONG; lines ARRAY<STRUCT<n: LONG>>", "xml", SOURCE)
    shop.land("orders/1.xml", ORDERS)
    shop.run()
    spec = "id LONG; lines ARRAY<STRUCT<n: LONG, sku: STRING>>; price LONG; tag ARRAY<STRING>"
    shop.bronze("orders", f"{spec}; date STRING", "xml", SOURCE)
    advice = said(shop.run()["bronze_orders"])
    assert "date, if it is an attribute above" in advice and "--reload" in advice
    fields = "id lines price tag _rescued_data"
    expected = [
        (1, [{"n": 1, "sku": "x"}], 5, ["a"], '{"price":{"unit":"EUR"}}'),
        (2, None, 7, ["b", "c"], None),
    ]
    assert shop.rows("bronze_orders", fields) == expected
    shop.run(reload="*")
    assert shop.rows("bronze_orders", fields) == expected
    assert shop.rows("bronze_orders", "date") == [("2026-03-25",)] * 2


@pytest.mark.spark
def test_added_and_bare_columns_hold_every_shape_of_their_element(shop):
    shop.bronze("orders", "id LONG; lines ARRAY", "xml", SOURCE, {"merge_schema": True})
    shop.land("orders/1.xml", ORDERS)
    shop.run()
    assert shop.rows("bronze_orders", "id price tag _rescued_data") == [
        (1, {"unit": "EUR", "value": "5"}, ["a"], None),
        (2, {"unit": None, "value": "7"}, ["b", "c"], None),
    ]


@pytest.mark.parametrize(
    ("kind", "path", "shapes"),
    [
        ("STRING", (), ["?", {"type": "a", "value": "?"}, ["other", "?"]]),
        ("ARRAY<STRING>", (), ["?", ["other", "?"], {"id": "?"}, {"n": "1", "id": ["?"]}]),
        ("ARRAY<STRUCT<no: STRING>>", ("no",), [{"no": "?"}, {"buyer": [{"no": ["?", "x"]}]}]),
        ("STRUCT<value: STRING>", ("value",), ["?", [{"value": "?"}]]),
    ],
)
def test_erasure_finds_a_subject_in_every_shape_of_an_element(kind, path, shapes):
    search = search_for("C-1", kind, path, format="xml")
    for shape in shapes:
        record = json.dumps({"id": shape})
        assert search.is_in_record(record.replace("?", "C-1"))
        assert not search.is_in_record(record.replace("?", "C-12"))


@pytest.mark.long
def test_diff_finds_the_records_of_two_files(shop):
    shop.bronze("orders", "id LONG", "xml", SOURCE)
    content = ORDERS.replace("<order", "\n<order")
    first = shop.write("first.xml", content)
    same = shop.write("same.xml", ORDERS)
    other = shop.write("other.xml", content.replace("03-25", "03-26"))
    shop.cli("diff", first, same, "--key", "id")
    assert "2026-03-26" in shop.cli("diff", first, other, "--key", "id", status=1).output


@pytest.mark.spark
def test_erasure_removes_a_person_whose_identifier_is_padded_and_keeps_them_out(shop):
    spec = [{"name": "buyer", "type": "STRING", "subject": "customer"}]
    shop.bronze("orders", spec, "xml", {"records": "order"})
    orders = "<order><buyer> C-1 </buyer></order><order buyer='C-1'/><order buyer='C-10'/>"
    shop.land("orders/1.xml", f"<orders>{orders}</orders>")
    shop.run()
    shop.cli("erase", "customer", "C-1")
    shop.land("orders/2.xml", f"<orders>{orders}<order buyer='C-2'/></orders>")
    shop.run()
    assert shop.rows("bronze_orders", "buyer") == [("C-10",), ("C-10",), ("C-2",)]
