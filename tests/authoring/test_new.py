"""`dkops new` writes contracts that run as they are."""

import pytest
import yaml

from tests.support import columns, jsonl


@pytest.mark.spark
def test_from_bronze_to_gold_with_masks_and_types_worked_out(shop):
    spec = [
        *columns("id LONG!; price DECIMAL(6,2)"),
        {"name": "mail", "type": "STRING", "mask": "hide"},
    ]
    shop.bronze("orders", spec)
    shop.land(
        "orders/1.json",
        jsonl({"id": 1, "price": 1}, {"id": 1, "price": 2.5}, {"id": 2, "price": 1}),
    )
    shop.spark()
    shop.cli("new", "silver", "bronze_orders", "--key", "ID")
    query = shop.write("q.sql", "SELECT mail, sum(price) AS total FROM silver_orders GROUP BY 1")
    shop.cli("new", "gold", "totals", "--sql", query)
    [output] = yaml.safe_load((shop.root / "flows/gold/totals/settings.yaml").read_text())[
        "data_contract"
    ]["outputs"]
    assert output["columns"] == [
        {"name": "mail", "type": "STRING", "mask": "hide"},
        {"name": "total", "type": "DECIMAL(16,2)"},
    ]
    shop.cli("run")
    assert shop.rows("gold_totals", "total") == [(3.5,)]

    before = sorted(shop.root.rglob("*.yaml"))
    refusals = {
        ("silver", "bronze_orders", "--key", "id"): "already exists",
        ("silver", "bronze_orders", "--key", "di", "--name", "b"): "Choose from: id",
        ("gold", "b", "--sql", "SELECT count(*) FROM silver_orders"): "needs a name",
        ("gold", "b", "--sql", "SELECT id, price, mail FROM silver_orders"): "gold_is_thin",
        ("gold", "../b", "--sql", "SELECT 1 AS a"): "folder's name",
    }
    for arguments, said in refusals.items():
        assert said in shop.cli("new", *arguments, status=1).stderr
    assert sorted(shop.root.rglob("*.yaml")) == before


@pytest.mark.parametrize(
    "text", ["# Ours.\n", "# Ours.\ntimezone: UTC  # not local\n", "# Ours.\ndomains: []\n"]
)
def test_a_new_domain_keeps_comments_and_the_contracts_at_the_top(shop, text):
    shop.write("dkops.yaml", text)
    shop.bronze("orders", "id LONG")
    place = shop.location("bronze_orders")
    shop.cli("new", "domain", "sales")
    shop.cli("new", "domain", "ads")
    assert (
        list(shop.project().graph.domains) == ["shop", "sales", "ads"]
        and shop.location("bronze_orders") == place
    )
    written = (shop.root / "dkops.yaml").read_text()
    assert all(line in written for line in text.splitlines() if "#" in line)
    for name, said in (("Sales", "already"), ("tables", "another use"), ("landing", "another use")):
        assert said in shop.cli("new", "domain", name, status=1).stderr
