"""Governance, the control table and masks hold for every way to write."""

import json

import pytest

from dkops_assets import TableWriter
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from tests.support import Shop, columns, jsonl, read_table

BREACH = {
    "classification": "confidential",
    "permissions": [{"action": "SELECT", "principal": "everyone"}],
}


def test_an_error_stops_apply_there_and_downstream(shop):
    shop.write("governance.yaml", {"access": {"confidential": ["sales"]}})
    shop.bronze("people", "id LONG", table=BREACH)
    shop.silver("people", "bronze_people", "id LONG")
    tables = json.loads(shop.cli("apply", "--json", status=1).stdout)["tables"]
    assert ["everyone" in table["error"] for table in tables] == [True, True]
    assert not list(shop.root.glob(".lake/shop/**/_delta_log"))


def test_the_writer_returns_warnings_and_leaves_a_control_row(shop, spark):
    shop.write(
        "governance.yaml", {"access": {"confidential": ["sales"]}, "rules": {"access": "warning"}}
    )
    shop.table("silver", "people", "id LONG", **BREACH)
    TableWriter(spark, shop.project(), "silver_people", dry_run=True).append(spark.range(5))
    outcome = TableWriter(spark, shop.project(), "silver_people").append(spark.range(2))
    assert any("everyone" in warning and "[access]" in warning for warning in outcome.warnings)
    control = read_table(shop.root / ".lake/_ops/control")
    assert [(row["entity"], row["status"], row["rows_written"]) for row in control] == [
        ("silver_people", "SUCCESS", 2)
    ]


@pytest.mark.spark
def test_a_new_mask_hides_what_was_said_before_it(shop):
    def contract(on_invalid, **mask):
        id, pin = columns("id LONG; pin LONG")
        shop.bronze("cards", [id, pin | mask], on_invalid=on_invalid)

    def shown():
        return shop.cli("show", "bronze_cards", "--quarantine").output + shop.cli("status").output

    contract("quarantine")
    shop.land("cards/1.json", jsonl({"id": 1, "pin": "s3cr3t"}))
    shop.run()
    contract("fail")
    bad = shop.land("cards/2.json", jsonl({"id": 2, "pin": "t0p"}))
    shop.run(failing=["bronze_cards"])
    assert "s3cr3t" in shown() and "t0p" in shown()

    contract("quarantine", mask="security.hide")
    assert "s3cr3t" not in shown() and "t0p" not in shown()
    bad.unlink()
    assert "s3cr3t" not in repr(shop.run())
    shop.land("cards/3.json", jsonl({"id": "three", "pin": 1}))
    shop.run()
    assert "s3cr3t" not in shown() and "pin: ***" in shown() and '"three"' in shown()


def test_rows_can_be_deleted_while_they_keep_the_table_from_its_contract(shop, spark):
    shop.table("silver", "people", "id LONG")
    writer = TableWriter(spark, shop.project(), "silver_people")
    writer.append(spark.sql("SELECT explode(array(1L, NULL)) AS id"))
    assert writer.upsert(spark.sql("SELECT 1L AS id"), ["id"]).status == "unchanged"
    shop.table("silver", "people", "id LONG!")
    assert (
        TableWriter(spark, shop.project(), "silver_people").delete("id IS NULL").rows_written == 1
    )


@pytest.mark.spark
def test_nothing_at_all_is_written_for_a_table_of_an_external_domain(shop):
    Shop(shop.root / "hr").bronze("people", "id LONG")
    shop.write("dkops.yaml", {"domains": [{"name": "hr", "external": True}]})
    engine = shop.engine()
    outcome = materialize(engine, engine.project.entity("bronze_people"), RunOptions.of_today())
    assert outcome.error == "bronze_people: nothing was written. This project only reads it."
    assert not (shop.root / ".lake").exists()
