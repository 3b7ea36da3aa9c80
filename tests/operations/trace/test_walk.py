"""`dkops trace` leads from rows to their records, at the versions that they were made from."""

import json
import zipfile
from io import BytesIO

import pytest
from deltalake import DeltaTable

from tests.support import columns, jsonl

long = pytest.mark.long
REVENUE = "SELECT city, sum(cents) AS cents FROM silver_orders GROUP BY city"


def trace(shop, name, where, *options):
    return json.loads(shop.cli("trace", name, "--where", where, "--json", *options).stdout)


def count_rows(found):
    return [(table["entity"], table["rows"]) for table in found["tables"]]


def list_records(found):
    return [
        (delivery["file"], [record["number"] for record in delivery["first_records"]])
        for delivery in found["deliveries"]
    ]


def list_stops(found):
    return {stop["entity"]: stop["reason"] for stop in found["stopped_at"]}


def order(id, city, cents, at):
    return {"id": id, "city": city, "cents": cents, "at": at}


@pytest.fixture
def orders(shop):
    shop.bronze("orders", "id LONG; city STRING; cents LONG; at LONG")
    shop.silver("orders", "bronze_orders", "id LONG; city STRING; cents LONG", watermark_col="at")
    shop.gold("revenue", ["silver_orders"], "city STRING; cents LONG", REVENUE)
    shop.land("orders/mon.json", jsonl(order(2, "Quito", 7, 1), order(1, "Lima", 5, 1)))
    shop.land("orders/tue.json", jsonl(order(1, "Lima", 500, 2)))
    return shop


@pytest.mark.spark
def test_a_number_is_shown_as_a_tree_down_to_its_records(orders):
    orders.run()
    result = orders.cli("trace", "gold_revenue", "--where", "city = 'Lima'")
    assert "not line numbers" in result.stderr
    assert result.stdout.splitlines() == [
        "gold_revenue: 1 row",
        "└─ silver_orders: 1 row",
        "   │  id=1 at=2: won (latest watermark), from tue.json record 1",
        "   │  id=1 at=1: lost (older watermark), from mon.json record 2",
        "   └─ bronze_orders: 2 rows",
        "         mon.json (delivery 1 of 2026-05-01): record 2",
        "         tue.json (delivery 2 of 2026-05-01): record 1",
    ]


@long
@pytest.mark.spark
def test_a_table_that_is_behind_is_traced_as_it_was_built(orders):
    orders.run()
    orders.land("orders/wed.json", jsonl(order(1, "Lima", 9, 3), order(3, "Lima", 1, 3)))
    orders.run("bronze_orders")
    before = [("mon.json", [2]), ("tue.json", [1])]
    assert list_records(trace(orders, "silver_orders", "city = 'Lima'")) == before

    orders.run("silver_orders")
    found = trace(orders, "gold_revenue", "city = 'Lima'")
    assert list_records(found) == before and not found["stopped_at"]
    assert [table["current"] for table in found["tables"]] == [True, False, False]

    orders.delta("silver_orders").vacuum(0, dry_run=False, enforce_retention_duration=False)
    found = trace(orders, "gold_revenue", "city = 'Lima'")
    assert "can no longer be read" in list_stops(found)["gold_revenue"] and not found["deliveries"]


@long
@pytest.mark.spark
def test_two_paths_to_one_table_are_joined_and_python_stops_its_own(orders):
    spec = "cents LONG"
    python = "def build(silver_orders):\n    return silver_orders.select('cents')\n"
    orders.gold("copied", ["silver_orders"], spec, python=python)
    query = (
        "SELECT cents FROM gold_revenue WHERE city = 'Lima' "
        "UNION ALL SELECT cents FROM silver_orders UNION ALL SELECT cents FROM gold_copied"
    )
    orders.gold("all", ["gold_revenue", "silver_orders", "gold_copied"], spec, query)
    orders.run()
    found = trace(orders, "gold_all", "true")
    assert dict(count_rows(found)) == {
        "gold_all": 5, "gold_revenue": 1, "gold_copied": 2, "silver_orders": 2, "bronze_orders": 3,
    }  # fmt: skip
    assert len(found["tables"]) == 5 and "Python" in list_stops(found)["gold_copied"]


@long
@pytest.mark.spark
def test_edits_of_rows_and_of_recipes_stop_the_trace(orders):
    orders.run()
    DeltaTable(orders.location("silver_orders")).update({"cents": "8"}, predicate="id = 2")
    found = trace(orders, "silver_orders", "true")
    assert "do not give 1 row" in list_stops(found)["silver_orders"]
    assert "Something else changed its rows" in list_stops(found)["silver_orders"]
    assert list_records(found) == [("mon.json", [2]), ("tue.json", [1])]
    assert (
        "Not exact. Its sources" in orders.cli("trace", "silver_orders", "--where", "true").stdout
    )

    orders.write("flows/gold/revenue/query.sql", REVENUE.replace("sum", "max"))
    found = trace(orders, "gold_revenue", "true")
    assert count_rows(found) == [("gold_revenue", 2)]
    assert "edited since it was built (sql)" in list_stops(found)["gold_revenue"]


@long
@pytest.mark.spark
def test_lists_are_cut_and_counts_are_not(shop):
    shop.bronze("ids", "id LONG", "csv")
    archive = BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("a.csv", "id\n100\n")
        members.writestr("b.csv", "id\n0\n101\n")
    shop.land("ids/1.zip", archive.getvalue())
    shop.land("ids/2.csv", "id\n" + "".join(f"{number}\n" for number in range(50)))
    shop.land("ids/3.csv", "id\n7\n")
    shop.run()
    assert shop.cli(
        "trace", "bronze_ids", "--where", "id > 0", "--limit", 2
    ).stdout.splitlines() == [
        "bronze_ids: 52 rows",
        "   1.zip (delivery 1 of 2026-05-01): records 1, 2 of member 2",
        "   2.csv (delivery 2 of 2026-05-01): records 2-3 and 47 more",
        "   and 1 more delivery.",
    ]
    assert "No row of bronze_ids" in shop.cli("trace", "bronze_ids", "--where", "id < 0").stdout


@long
@pytest.mark.spark
def test_masked_values_can_be_neither_seen_nor_probed(shop):
    spec = [*columns("id LONG"), {"name": "pin", "type": "STRING", "mask": "hide"}]
    shop.bronze("people", spec, source={"columns_from_path": r"(?P<pin>p\d+)"})
    shop.silver("people", "bronze_people", spec, merge_keys=["pin"])
    shop.land("people/p4711.json", jsonl({"id": 1}))
    shop.run()
    found = trace(shop, "silver_people", "id = 1")
    assert found["events"][0]["key"] == {"pin": "***"} and list_records(found) == [("***", [1])]
    assert "4711" not in json.dumps(found)
    for probe in ("pin = 'p4711'", "to_json(struct(*)) LIKE '%4711%'"):
        assert count_rows(trace(shop, "silver_people", probe)) == [("silver_people", 0)]


@long
@pytest.mark.spark
def test_a_private_table_shows_its_files_and_no_value(shop):
    spec = [*columns("n LONG"), {"name": "id", "type": "STRING", "subject": "customer"}]
    shop.bronze("people", spec)
    shop.silver("people", "bronze_people", spec)
    shop.land("people/a.json", jsonl({"id": "C-4711", "n": 1}, {"id": "C-2", "n": 2}))
    shop.run()
    tree = shop.cli("trace", "silver_people", "--where", "n = 1").stdout
    assert "id=***: won (the only valid event), from a.json record 1" in tree
    failure = shop.cli("trace", "silver_people", "--where", "CAST(id AS INT) = 1", status=1)
    assert "withheld" in failure.output and "4711" not in failure.output

    shop.cli("erase", "customer", "C-4711")
    found = trace(shop, "silver_people", "true")
    assert list_records(found) == [("a.json", [2])] and not found["stopped_at"]


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("id IN (SELECT id FROM bronze_orders)", "must not read a table"),
        ("true) UNION (SELECT 1", "--where"),
        ("true; DROP TABLE x", "one SQL expression"),
        ("reflect('java.lang.System', 'getenv') IS NULL", "must not call reflect"),
        ("city = '${env:HOME}'", "must not hold"),
        ("true", "has no table yet"),
    ],
)
def test_a_condition_only_judges_one_row(orders, where, said):
    assert said in orders.cli("trace", "silver_orders", "--where", where, status=1).stderr
