"""A lake that an earlier release wrote must open whole, and go on.

Never write a fixture again: add another.
"""

import json
import tarfile
from pathlib import Path

import pytest

from dkops_assets.bronze import delivery
from dkops_assets.operations.table_sample import sample_quarantine
from tests.operations.erasure.searching import ANA
from tests.support import Shop, jsonl
from tests.tables.stores.choosing import use_stores
from tests.whole.faults.harness import event

pytestmark = pytest.mark.spark


@pytest.fixture
def unpack(shop, tmp_path):
    def unpacked(name):
        with tarfile.open(Path(__file__).parent.parent / "fixtures" / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path / "stored", filter="data")
        stored = Shop(tmp_path / "stored/shop", shop.spark)
        stored.clock += 50_000
        return stored

    return unpacked


def deliveries(shop):
    listed = json.loads(shop.cli("files", "bronze_orders", "--json").stdout)
    return [(delivery["delivery"], delivery["file"], delivery["state"]) for delivery in listed]


@pytest.mark.parametrize("stores", ["auto", "spark"])
def test_a_lake_of_format_1_is_continued(unpack, stores, monkeypatch):
    use_stores(monkeypatch, stores)
    stored = unpack("lake-format-1")
    assert {outcome.status for outcome in stored.run().values()} == {"unchanged"}
    assert stored.rows("silver_orders", "id n") == [(1, 1), (4, 16), (7, 32)]

    # The delete of key 2 must still count, and the file's earlier rows must still be replaced.
    stored.land("orders/b.json", jsonl(event(2, 128, 1), event(9, 64, 1)))
    stored.run(reload="b.json")
    assert stored.rows("silver_orders", "id n") == [(1, 1), (7, 32), (9, 64)]
    assert stored.rows("gold_total", "n") == [(97,)]
    assert [len(stored.quarantine(name)) for name in ("bronze_orders", "silver_orders")] == [0, 1]


@pytest.mark.parametrize("name", ["lake-format-1-repaired", "lake-format-2"])
def test_a_lake_with_retractions_quarantines_and_pages_is_continued(unpack, name):
    stored = unpack(name)
    loaded = [(id, f"{file}.json", "loaded") for id, file in enumerate((1, 2, 3, 4, 5, 6, 1), 1)]
    for _ in range(2):
        assert deliveries(stored) == [
            *loaded,
            (8, "2.json", "retracted"),
            (9, "never.json", "retracted"),
        ]
        assert {(outcome.status, *outcome.warnings) for outcome in stored.run(day=2).values()} == {
            ("unchanged",)
        }
    assert [len(stored.quarantine(name)) for name in ("bronze_orders", "silver_orders")] == [1, 1]

    stored.cli("retract", "bronze_orders", "--delivery", 7)
    stored.cli("retract", "bronze_orders", "--delivery", 8, "--undo")
    stored.land("stock/all.json", jsonl({"id": 2}))
    stored.run(day=3)
    assert stored.rows("silver_copy", "id n") == [(1, 10), (2, 2000), (3, 30), (4, 40), (5, 50)]
    assert (stored.rows("gold_total", "n"), stored.rows("silver_stock", "id")) == (
        [(2130,)],
        [(2,)],
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "stores"), [("lake-format-1-repaired", "spark"), ("lake-format-2", "auto")]
)
def test_a_quarantine_without_record_numbers_is_continued(unpack, name, stores, monkeypatch):
    use_stores(monkeypatch, stores)
    monkeypatch.setattr(delivery, "needs_spark", lambda *_: stores == "spark")
    stored = unpack(name)

    def list_places(table):
        engine = stored.engine()
        _, rows = sample_quarantine(engine, engine.project.entity(table))
        return [(row["delivery"], row.get("record_number")) for row in rows]

    earlier = ("6", None)
    assert list_places("bronze_orders") == list_places("silver_orders") == [earlier]
    records = [{"id": 20, "n": 1}, {"id": 21, "n": "bad"}, {"id": 22}]
    stored.land("orders/new.json", jsonl(*records))
    stored.run("bronze_orders", "silver_orders", day=2)
    # Only Spark adds the column.
    assert list_places("bronze_orders") == [("10", "2" if stores == "spark" else None), earlier]
    assert list_places("silver_orders") == [("10", "3"), earlier]

    stored.cli("maintain", "bronze_orders", "silver_orders")
    contract = json.loads((stored.root / "tables/bronze/orders.json").read_text())
    contract["columns"][0]["subject"] = "buyer"
    stored.write("tables/bronze/orders.json", contract)
    stored.cli("erase", "buyer", 6)
    assert [number for number, _ in list_places("bronze_orders")] == ["10"]
    stored.cli("retract", "bronze_orders", "--delivery", 6)
    stored.run("bronze_orders", "silver_orders", day=2)
    assert list_places("silver_orders") == [("10", "3")]


@pytest.mark.parametrize(
    "paths", [{"landing": "landing/dev"}, {"lake": "dev", "checkpoint": ".lake/_checkpoints"}]
)
def test_a_lake_of_format_1_is_kept_from_another_environment(unpack, paths):
    stored = unpack("lake-format-1-repaired")
    environments = {"prod": {}, "dev": {"paths": paths}}
    stored.write("dkops.yaml", {"environments": environments, "default_env": "dev"})
    assert (
        '"prod"'
        in stored.run("bronze_orders", day=2, failing=["bronze_orders"])["bronze_orders"].error
    )


def test_an_edit_that_was_made_before_the_upgrade_is_applied(unpack):
    stored = unpack("lake-format-1-repaired")
    contract = stored.root / "ingestion/silver/orders.json"
    contract.write_text(json.dumps(json.loads(contract.read_text()) | {"filter": "id > 1"}))
    assert stored.run("silver_orders")["silver_orders"].warnings == []
    assert stored.rows("silver_orders", "id") == [(2,), (3,), (4,), (5,)]


@pytest.mark.quick
def test_a_lake_of_format_2_keeps_its_erased_out_and_its_slices_and_exports_going(unpack):
    stored = unpack("lake-format-2")
    stored.land("visits/2.json", jsonl({"who": ANA, "day": 2}, {"who": "cy", "day": 2}))
    outcomes = stored.run(day=3)
    assert (outcomes["bronze_visits"].rows_erased, outcomes["gold_days"].details["slices"]) == (
        1,
        1,
    )
    assert (stored.root / "site/days.csv").read_text().split() == ["day,n", "1,1", "2,2"]


def test_what_format_2_left_stale_is_rebuilt_and_what_it_kept_is_not_lost(unpack):
    stored = unpack("lake-format-2-stale")
    planned = json.loads(stored.cli("plan", "--json").stdout)["tables"]
    stale = {"silver_filtered", "silver_reverted", "silver_checked"}
    assert {table["entity"] for table in planned if table["rebuild"]} == stale

    stored.gold(
        "history",
        ["silver_fresh"],
        "id LONG; n LONG",
        "SELECT max(id) AS id, max(n) AS n FROM silver_fresh",
    )
    outcomes = stored.run(day=2, failing=["gold_undecided", "gold_history"])
    assert [stored.rows(f"silver_{name}", "n") for name in ("filtered", "checked")] == [
        [(20,), (30,)]
    ] * 2
    assert stored.rows("silver_reverted", "n") == [(-10,), (20,), (30,)]
    assert outcomes["silver_fresh"].status == "unchanged"
    assert (stored.root / "site/total.csv").read_text().split() == ["n", "50"]
    assert (
        "delete_missing" in outcomes["gold_undecided"].error
        and "--full-refresh" in outcomes["gold_history"].error
    )


def test_a_lake_of_format_3_is_continued(unpack):
    stored = unpack("lake-format-3")
    assert {(outcome.status, *outcome.warnings) for outcome in stored.run(day=2).values()} == {
        ("unchanged",)
    }

    # The ledger must still know a file that moves, its decimal mark, the retraction, and the
    # snapshot with no rows.
    (stored.root / "landing/orders/2.csv").rename(stored.root / "landing/orders/moved.csv")
    contract = stored.root / "tables/bronze/orders.json"
    declared = json.loads(contract.read_text())
    contract.write_text(
        json.dumps(
            declared | {"columns": [*declared["columns"], {"name": "weight", "type": "DOUBLE"}]}
        )
    )
    stored.land("orders/4.csv", f"id;n;who;weight\n6;60;{ANA.upper()};1,5\n")
    stored.land("stock/2026-03-31.csv", "id\n7\n")
    stored.run(day=3)
    assert stored.rows("bronze_orders", "id weight") == [(1, 1.5), (4, 0.25)]
    assert (stored.rows("silver_stock", "id"), stored.rows("gold_latest", "id n")) == ([], [(2, 2)])
    assert (stored.root / "site/total.csv").read_text().split() == ["n", "50"]


@pytest.mark.long
@pytest.mark.parametrize("name", ["lake-format-1-repaired", "lake-format-2"])
def test_the_first_command_on_an_earlier_lake_may_rename_or_drop(unpack, name):
    stored = unpack(name)
    loaded = deliveries(stored)
    rows = stored.rows("bronze_orders", "id n")
    for file in [
        *stored.root.glob("tables/*/stock.json"),
        *stored.root.glob("ingestion/*/stock.json"),
    ]:
        file.unlink()
    for entity in ("silver_stock", "bronze_stock"):
        stored.cli("drop", entity)
    assert not list((stored.root / ".lake").rglob("*stock/*"))

    contract = json.loads((stored.root / "tables/bronze/orders.json").read_text())
    renamed = contract | {"name": "sales", "renamed_from": "bronze_orders"}
    stored.write("tables/bronze/orders.json", renamed)
    assert stored.run("bronze_sales", day=2)["bronze_sales"].rows_read == 0
    assert stored.rows("bronze_sales", "id n") == rows
    assert len(stored.quarantine("bronze_sales")) == 1
    listed = json.loads(stored.cli("files", "bronze_sales", "--json").stdout)
    assert [(file["delivery"], file["file"], file["state"]) for file in listed] == loaded
    stored.run("silver_orders", "silver_copy", day=2)
    assert stored.rows("silver_copy", "id") == [(1,), (2,), (3,), (4,), (5,)]
