"""`dkops sql` reads quarantines and the history, and shows no more of them than `show` does."""

import json

import pytest

from dkops_assets.errors import ContractError
from dkops_assets.graph.model import Key
from dkops_assets.graph.sql.read_only_queries import parse_read_only_query
from tests.support import Shop, columns, jsonl

MASKED = [*columns("id LONG"), {"name": "pin", "type": "LONG", "mask": "hide"}]


def resolve(shop, name):
    _, tables = parse_read_only_query(shop.project().graph, f"SELECT * FROM {name}")
    [table] = tables.values()
    return table


def ask(shop, query):
    return json.loads(shop.cli("sql", query, "--json").stdout)


def test_names_are_resolved_and_an_entity_comes_first(shop):
    shop.bronze("o", "id LONG")
    quarantine = ("quarantine", Key("shop", "bronze_o"))
    assert resolve(shop, "Bronze_O__Quarantine") == quarantine
    assert resolve(shop, "shop.bronze_o__quarantine") == quarantine
    assert resolve(shop, "DKOPS_RUNS") == ("runs", None)
    for typo, name in [("dkops_check", "dkops_checks"), ("bronze_o_quarantine", "o__quarantine")]:
        with pytest.raises(ContractError, match=f"Did you mean .*{name}"):
            resolve(shop, typo)

    shop.bronze("o__quarantine", "id LONG")
    shop.gold("runs", [], "id LONG", "SELECT 1L AS id", entity="dkops_runs")
    assert resolve(shop, "bronze_o__quarantine").kind == "entity"
    assert resolve(shop, "dkops_runs").kind == "entity"


def test_a_quarantine_in_two_domains_needs_its_domain(tmp_path):
    root = Shop(tmp_path)
    root.write("dkops.yaml", {"domains": ["north", "south"]})
    for domain in ("north", "south"):
        Shop(tmp_path / domain).bronze("o", "id LONG")
    with pytest.raises(ContractError, match=r"Write north\.bronze_o__quarantine or south\."):
        resolve(root, "bronze_o__quarantine")
    assert resolve(root, "south.bronze_o__quarantine").key == Key("south", "bronze_o")


def test_a_masked_column_stays_hidden_when_it_leaves_the_contract(tmp_path):
    shop = Shop(tmp_path / "shop")
    shop.bronze("o", MASKED)
    shop.land("o/1.json", jsonl({"id": 1, "pin": 47114711}))
    shop.run()
    shop.bronze("o", "id LONG", table={"merge_schema": True})
    assert json.loads(shop.cli("show", "bronze_o", "--json").stdout)[0]["pin"] == "***"
    shop.land("o/2.json", jsonl({"id": 2, "pin": 47114711}))
    shop.run()
    assert "47114711" not in shop.cli("show", "bronze_o", "--json").stdout
    shop.bronze("o", "id LONG; pin LONG")
    assert "47114711" in shop.cli("show", "bronze_o", "--json").stdout


def test_show_hides_only_the_reasons_from_before_a_mask(tmp_path):
    shop = Shop(tmp_path / "shop")
    shop.write("dkops.yaml", {"timezone": "Asia/Tokyo"})
    shop.bronze("o", "id LONG; pin LONG", on_invalid="quarantine")
    shop.land("o/1.json", jsonl({"id": 1, "pin": "x4711"}))
    shop.run()
    shop.bronze("o", MASKED, on_invalid="quarantine")
    shop.land("o/2.json", jsonl({"id": "two"}))
    shop.run()
    rows = json.loads(shop.cli("show", "bronze_o", "--quarantine", "--json").stdout)
    assert {row["_reason"] for row in rows} == {'id: "two" is not a LONG', "pin: ***"}


@pytest.mark.spark
def test_the_history_starts_empty_and_hides_what_was_masked_since(shop):
    shop.bronze("o", "id LONG; pin LONG", on_invalid="quarantine")
    shop.bronze("gone", "id LONG")
    counts = (
        "SELECT (SELECT count(failing_rows) FROM dkops_checks WHERE name = 'schema') AS checks, "
        "(SELECT count(_reason) FROM bronze_o__quarantine) AS records, "
        "(SELECT count(notes) FROM dkops_runs) AS runs"
    )
    assert ask(shop, counts) == [{"checks": 0, "records": 0, "runs": 0}]

    shop.land("o/1.json", jsonl({"id": 1, "pin": "x4711"}))
    shop.land("gone/1.json", jsonl({"id": "x4711"}))
    shop.run(failing=["bronze_gone"])
    shop.bronze("o", "id LONG; pin LONG")
    shop.land("o/2.json", jsonl({"id": "two", "pin": "x4711"}))
    shop.run("bronze_o", failing=["bronze_o"])
    (shop.root / "ingestion/batch/gone.json").unlink()
    (shop.root / "tables/bronze/gone.json").unlink()
    shop.bronze("o", MASKED)
    shop.run(failing=["bronze_o"])

    runs = ask(shop, "SELECT * FROM dkops_runs ORDER BY finished_at")
    assert "x4711" not in str(runs)
    assert [run["notes"].count("are hidden") for run in runs if run["status"] == "FAILED"] == [
        1,
        1,
        0,
    ]
    assert '"two" is not a LONG' in runs[-1]["notes"] and runs[-1]["domain"] == "shop"
    records = ask(shop, "SELECT _record, _reason FROM shop.bronze_o__quarantine")
    assert records == [{"_record": "***", "_reason": "pin: ***"}]
