"""A trace crosses domains, and stops at rows that the project's flows do not give or must hide."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from dkops_assets.operations.erasure import procedure
from tests.operations.trace.test_walk import count_rows, list_records, list_stops, trace
from tests.support import Shop, columns, jsonl

pytestmark = [pytest.mark.long, pytest.mark.spark]


def test_another_domain_is_followed_and_a_table_from_elsewhere_is_counted(shop):
    sales, crm = Shop(shop.root / "sales"), Shop(shop.root / "crm")
    policy = {"rules": {"layer_order": "off", "domain_boundary": "off"}}
    shop.write("governance.yaml", policy)
    shop.write("dkops.yaml", {"domains": ["sales", "crm"], "policy": "governance.yaml"})
    crm.bronze("people", "id LONG")
    shop.land("people/a.json", jsonl({"id": 2}, {"id": 1}))
    sales.table("silver", "rates", "id LONG; n LONG")
    inputs = [{"entity": "bronze_people", "domain": "crm"}, "silver_rates"]
    query = "SELECT /*+ BROADCAST(r) */ id, n FROM crm.bronze_people JOIN silver_rates r USING (id)"
    sales.gold("rated", inputs, "id LONG; n LONG", query)
    write_deltalake(shop.location("silver_rates"), pa.table({"id": [1, 2], "n": [5, 6]}))
    shop.run("bronze_people", "gold_rated")
    # Another team takes the domain over. Its contracts and its state can still be read.
    domains = ["sales", {"name": "crm", "path": "crm", "external": True}]
    shop.write("dkops.yaml", {"domains": domains, "policy": "governance.yaml"})
    assert shop.cli("trace", "gold_rated", "--where", "n = 5").stdout.splitlines() == [
        "gold_rated: 1 row",
        "├─ crm.bronze_people: 1 row",
        "│     a.json (delivery 1 of 2026-05-01): record 2",
        "└─ silver_rates: 1 row",
        "      Stopped here. No flow of this project writes it.",
    ]


def test_inputs_that_are_read_by_path_are_told_apart(shop):
    shop.bronze("people", "id LONG")
    shop.land("people/a.json", jsonl({"id": 1}))
    for name, ids in (("left", [2]), ("right", [3, 4])):
        folder = shop.root / name
        folder.mkdir()
        pq.write_table(pa.table({"id": ids}), folder / "a.parquet")
        files = {"entity": "ids", "domain": "far", "path": str(folder), "format": "parquet"}
        shop.gold(name, [files], "id LONG", "SELECT id FROM far.ids")
    alias = {"entity": "folk", "domain": "far", "path": str(shop.location("bronze_people"))}
    query = "FROM far.folk UNION ALL FROM gold_left UNION ALL FROM gold_right"
    inputs = [alias, "gold_left", "gold_right"]
    shop.gold("all", inputs, "id LONG", query.replace("FROM", "SELECT id FROM"))
    shop.run()
    found = trace(shop, "gold_all", "true")
    assert sorted(rows for name, rows in count_rows(found) if name == "ids") == [1, 2]
    assert "lies in shop.bronze_people" in list_stops(found)["folk"]
    assert list_stops(found)["ids"] == "No flow of this project writes it."


def test_rows_that_an_upsert_kept_are_named_and_the_others_followed(shop):
    shop.bronze("feed", "id LONG")
    upsert = {"mode": "upsert", "merge_keys": ["id"], "delete_missing": False}
    shop.gold("kept", ["bronze_feed"], "id LONG", "SELECT id FROM bronze_feed", **upsert)
    for id in (1, 2):
        shop.land(f"feed/{id}.json", jsonl({"id": id}))
    shop.run()
    shop.cli("retract", "bronze_feed", "--file", "2.json")
    shop.run()
    found = trace(shop, "gold_kept", "true")
    reason = list_stops(found)["gold_kept"]
    assert "no longer gives 1 of the rows" in reason and "As an upsert" in reason
    assert list_records(found) == [("1.json", [1])]


def test_rows_that_a_guard_kept_lead_to_their_records(shop):
    shop.bronze("open", "id LONG; at LONG")
    shop.silver("open", "bronze_open", "id LONG!", snapshot_col="at", max_delete_fraction=0.1)
    shop.land("open/1.json", jsonl(*({"id": id, "at": 1} for id in range(20))))
    shop.run()
    shop.land("open/2.json", jsonl({"id": 0, "at": 2}))
    shop.run(day=2)
    found = trace(shop, "silver_open", "id < 2")
    assert count_rows(found) == [("silver_open", 2), ("bronze_open", 3)]
    assert list_records(found) == [("1.json", [1, 2]), ("2.json", [1])]
    assert not found["stopped_at"]


def test_rows_that_only_silver_still_holds_are_named(shop):
    shop.bronze("feed", "id LONG", load_type="full")
    shop.silver("feed", "bronze_feed", "id LONG", delete_missing=True)
    for ids in ((1, 2, 3, 4), (5,)):
        shop.land("feed/all.json", jsonl(*({"id": id} for id in ids)))
        shop.run()
    found = trace(shop, "silver_feed", "id > 3")
    reason = list_stops(found)["silver_feed"]
    assert "do not give 1 row" in reason and "A snapshot's guard" in reason
    assert list_records(found) == [("all.json", [1])]


class Killed(BaseException):
    """Ends a command as a crash would."""


def erase_until(shop, monkeypatch, name):
    """Erase the customer C-4711, but crash on reaching a table, so that nothing is purged."""
    erase_from = procedure._Erasure._erase_from

    def crash_at_the_table(erasure, entity, *arguments):
        if entity.name == name:
            raise Killed
        return erase_from(erasure, entity, *arguments)

    monkeypatch.setattr(procedure._Erasure, "_erase_from", crash_at_the_table)
    with pytest.raises(Killed):
        shop.cli("erase", "customer", "C-4711")


def test_a_table_without_the_subject_lists_no_event_of_an_erased_person(shop, monkeypatch):
    spec = [*columns("id LONG"), {"name": "who", "type": "STRING", "subject": "customer"}]
    shop.bronze("orders", spec)
    shop.silver("orders", "bronze_orders", "id LONG")
    shop.land("orders/a.json", jsonl({"id": 1, "who": "C-4711"}, {"id": 2, "who": "C-2"}))
    shop.run()
    erase_until(shop, monkeypatch, "silver_orders")
    found = trace(shop, "silver_orders", "true")
    assert [event["record"]["number"] for event in found["events"]] == [2]
    assert list_records(found) == [("a.json", [2])]
    assert "do not give 1 row" in list_stops(found)["silver_orders"]


def test_an_earlier_version_shows_no_erased_person_before_its_purge(shop, monkeypatch):
    spec = [*columns("n LONG"), {"name": "id", "type": "STRING", "subject": "customer"}]
    shop.bronze("people", spec)
    shop.silver("people", "bronze_people", spec)
    shop.gold("total", ["silver_people"], "n LONG", "SELECT sum(n) AS n FROM silver_people")
    shop.land("people/a.json", jsonl({"id": "C-4711", "n": 1}, {"id": "C-2", "n": 2}))
    shop.run()
    erase_until(shop, monkeypatch, "gold_total")
    found = trace(shop, "gold_total", "n = 3")
    assert list(list_stops(found)) == ["gold_total"]
    assert "rows of erased people" in list_stops(found)["gold_total"]
    assert [table["current"] for table in found["tables"]] == [True, False, False]
    assert list_records(found) == [("a.json", [2])]
    assert [event["record"]["number"] for event in found["events"]] == [2]
