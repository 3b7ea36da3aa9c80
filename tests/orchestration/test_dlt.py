"""The recipe in docs/guides/load-a-database.md, as it is written there."""

import re
import runpy
import sqlite3
from contextlib import closing

import dagster as dg
import pytest

from tests.orchestration.support import execute, key
from tests.support import REPOSITORY

pytestmark = pytest.mark.integration
SPEC = "id LONG; name STRING; updated_at LONG"


def test_dlt_copies_a_table_to_landing_in_one_graph_with_ours(shop, spark, monkeypatch):
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
    monkeypatch.setenv("DLT_DATA_DIR", str(shop.root / ".dlt"))
    guide = (REPOSITORY / "docs/guides/load-a-database.md").read_text("utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", guide, re.S))
    shop.table("bronze", "customers", SPEC)
    shop.write("ingestion/batch/customers.yaml", blocks["yaml"])
    shop.silver("customers", "bronze_customers", SPEC, watermark_col="updated_at")

    def change(script):
        with closing(sqlite3.connect(shop.root / "crm.db")) as database:
            database.executescript(script)

    def copy_and_load():
        assert execute(definitions, instance, [copied]).success
        assert execute(
            definitions, instance, [key("bronze_customers"), key("silver_customers")]
        ).success

    change("CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, updated_at INTEGER);")
    definitions = runpy.run_path(str(shop.write("definitions.py", blocks["python"])))["defs"]
    instance, copied = dg.DagsterInstance.ephemeral(), dg.AssetKey("dlt_crm_customers")
    upstream = dg.AssetSelection.assets(key("silver_customers")).upstream()
    assert copied in upstream.resolve(definitions.resolve_asset_graph())

    change("INSERT INTO customers VALUES (1, 'Ana', 1), (2, 'Luis', 2);")
    copy_and_load()
    change("UPDATE customers SET name = 'Ana María', updated_at = 3 WHERE id = 1;")
    copy_and_load()
    assert len(shop.records("bronze_customers")) == 3
    assert shop.rows("silver_customers", "id name") == [(1, "Ana María"), (2, "Luis")]
