"""How a stored table follows an edit of its contract."""

import json

import pytest

from tests.support import columns, jsonl

pytestmark = pytest.mark.spark


def test_safe_changes_keep_every_row_and_lossy_ones_are_refused(shop, spark):
    shop.bronze("orders", "id INTEGER!; town STRING; n INTEGER", table={"properties": {"old": "1"}})
    shop.land("orders/1.json", jsonl({"id": 1, "town": "Lima", "n": 2}))
    shop.run()

    spec = columns("id INTEGER; note STRING; city STRING; n LONG!")
    spec[2] |= {"renamed_from": "town", "comment": "Where"}
    shop.bronze("orders", spec, table={"comment": "Orders", "properties": {"new": "2"}})
    contract = json.loads((shop.root / "ingestion/batch/orders.json").read_text())
    shop.write("ingestion/batch/orders.json", contract | {"name": "web_orders"})
    planned = shop.cli("plan").stdout
    assert all(
        words in planned
        for words in ("move the data", "rename town to city", "add note", "INTEGER to LONG")
    )
    shop.cli("apply")

    assert "web_orders" in shop.location("bronze_orders")
    assert shop.rows("bronze_orders", "id note city n") == [(1, None, "Lima", 2)]
    table = shop.delta("bronze_orders")
    assert [field.name for field in table.schema().fields[:4]] == ["id", "note", "city", "n"]
    assert table.schema().fields[2].metadata["comment"] == "Where"
    assert (table.metadata().description, table.metadata().configuration.get("old")) == (
        "Orders",
        None,
    )
    assert "matches" in shop.cli("plan").stdout

    shop.land("orders/2.json", jsonl({"town": "Cusco", "n": 2**40}))
    shop.run(day=2)
    assert shop.rows("bronze_orders", "id city n") == [(1, "Lima", 2), (None, "Cusco", 2**40)]

    shop.bronze("orders", "id INTEGER!; note STRING; n INTEGER")
    refused = [
        step["description"]
        for step in json.loads(shop.cli("plan", "--json", status=1).stdout)["tables"][0]["steps"]
        if step["refusal"]
    ]
    assert refused == [
        "drop the column city",
        "change n from LONG to INTEGER",
        "require a value in id",
    ]
    error = shop.run(day=2, failing=["bronze_orders"])["bronze_orders"].error
    assert "drop the column city" in error and "`dkops apply bronze_orders --drop city`" in error
    assert len(shop.records("bronze_orders")) == 2


def test_an_edit_reshapes_gold_and_a_renamed_table_keeps_its_data(shop):
    shop.gold("n", [], "n INTEGER!; old STRING", "select 1 n, 'x' old")
    shop.run()
    shop.gold("n", [], "n STRING!", "select 'one' n", comment="Reshaped")
    shop.run()
    assert shop.records("gold_n") == [{"n": "one"}]

    shop.gold("n", [], "n STRING!", "select 'one' n", comment="Reshaped", entity="gold_renamed")
    assert shop.run()["gold_renamed"].status == "unchanged"
    assert shop.records("gold_renamed") == [{"n": "one"}]
    assert shop.delta("gold_renamed").metadata().description == "Reshaped"

    (shop.root / "flows/gold/n").rename(shop.root / "flows/gold/m")
    shop.gold("m", [], "n STRING!", "select 'one' n", entity="gold_other")
    assert "gold_renamed has data" in shop.cli("status").stdout

    shop.gold("unrelated", [], "m LONG", "select 1L m")
    warnings = {name: outcome.warnings for name, outcome in shop.run().items()}
    assert (
        "gold_renamed still has its data" in warnings["gold_other"][0]
        and warnings["gold_unrelated"] == []
    )
