"""`dkops ls --format duckdb` prints views that DuckDB accepts, and that show no masked value.

DuckDB would have to download its delta extension. So a macro named `delta_scan` reads the Parquet
files instead, which gives the same rows for a table that was written once.
"""

import duckdb
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support import Shop, columns

MASKED = {"name": "mail", "type": "STRING", "mask": "hide"}


def connect():
    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    database.sql("CREATE MACRO delta_scan(p) AS TABLE FROM read_parquet(p || '/*.parquet')")
    return database


def list_views(database):
    query = "SELECT schema_name, view_name FROM duckdb_views() WHERE NOT internal ORDER BY ALL"
    return database.sql(query).fetchall()


def test_each_domain_gets_its_views_without_masked_columns(tmp_path):
    shop = Shop(tmp_path / "o'hara")
    shop.write("dkops.yaml", {"domains": ["sales", "web-shop"]})
    sales, web = Shop(shop.root / "sales"), Shop(shop.root / "web-shop")
    shop.write("governance.yaml", {"rules": {"mask_inherited": "warning"}})
    sales.gold("x", [], [{"name": 'a"; --', "type": "LONG"}, MASKED], "SELECT 'a' AS mail")
    sales.gold("copy", ["gold_x"], "id LONG; m STRING", "SELECT 1 id, mail m FROM gold_x")
    sales.gold("secret", [], [MASKED], "SELECT 'a' AS mail")
    web.gold("x", [], "id LONG", "SELECT 1 AS id")
    web.gold("pay", [], "id LONG", "SELECT 1 AS id", classification="restricted")
    web.gold("later", [], "id LONG", "SELECT 1 AS id")
    web.gold("live", ["gold_x"], "id LONG", "SELECT id FROM gold_x", mode="view")
    stored = {
        "sales.gold_x": {'a"; --': [1], "mail": ["a@b"], "old_mail": ["a@b"]},
        "sales.gold_copy": {"id": [2], "m": ["a@b"]},
        "sales.gold_secret": {"mail": ["a@b"]},
        "web-shop.gold_x": {"id": [3], "once_masked": ["a@b"]},
        "web-shop.gold_pay": {"id": [4]},
    }
    for name, rows in stored.items():
        write_deltalake(shop.location(name), pa.table(rows))

    database = connect()
    database.execute(shop.cli("ls", "--format", "duckdb", "--include-sensitive").stdout)
    assert database.sql('FROM "web-shop".gold_pay').fetchall() == [(4,)]
    result = shop.cli("ls", "--format", "duckdb")
    database.execute(result.stdout)
    rows = [database.sql(f'FROM "{d}".{name}').fetchall() for d, name in list_views(database)]
    assert rows == [[(2,)], [(1,)], [(3,)]]
    for words in [
        "gold_x leaves out mail, old_mail",
        "gold_secret gets no view. Each of its columns is masked",
        "gold_pay gets no view. It is restricted",
        "gold_later gets no view. It has no table yet",
        'gold_live gets no view. It has "mode: view"',
    ]:
        assert words in result.stderr


@pytest.mark.parametrize(
    ("label", "source"), [("restrictd", "gold_pay"), ("restricted", "gold_py")]
)
def test_a_misspelt_class_or_input_opens_no_table(shop, label, source):
    shop.gold("pay", [], "id LONG", "SELECT 1 AS id", classification=label)
    shop.gold("copy", [source], "id LONG", f"SELECT id FROM {source}")
    for name in ("gold_pay", "gold_copy"):
        write_deltalake(shop.location(name), pa.table({"id": [1]}))
    result = shop.cli("ls", "--format", "duckdb", status=1)
    assert "CREATE VIEW" not in result.stdout
    assert "gold_copy gets no view until this is mended" in result.stderr


@pytest.mark.spark
@pytest.mark.long
def test_a_removed_mask_shows_nothing_until_the_table_has_run(shop):
    shop.gold("x", [], [MASKED], "SELECT 'a@b' AS mail")
    shop.spark()
    shop.cli("run")
    shop.gold("x", [], "mail STRING", "SELECT 'withheld' AS mail")
    assert "CREATE VIEW" not in shop.cli("ls", "--format", "duckdb").stdout
    shop.cli("run")
    assert "CREATE VIEW" in shop.cli("ls", "--format", "duckdb").stdout


def test_a_variable_in_a_location_is_not_printed(shop, monkeypatch):
    monkeypatch.setenv("FOLDER", "hunter2")
    shop.write("dkops.yaml", {"environments": {"dev": {"paths": {"lake": "${FOLDER}/lake"}}}})
    shop.gold("x", [], columns("id LONG"), "SELECT 1 AS id")
    write_deltalake(shop.location("gold_x"), pa.table({"id": [1]}))
    result = shop.cli("ls", "--format", "duckdb")
    assert "hunter2" not in result.output
    assert "/${FOLDER}/lake/" in result.stdout
    assert "holds a secret" in result.stderr


@pytest.mark.spark
@pytest.mark.long
def test_the_view_of_a_deferred_table_reads_production(shop):
    environments = {
        name: {"paths": {kind: f".{name}/{kind}" for kind in ("lake", "checkpoint", "ops")}}
        for name in ("prod", "dev")
    }
    environments["dev"]["defer_to"] = "prod"
    shop.write("dkops.yaml", {"environments": environments})
    shop.gold("x", [], "id LONG", "SELECT 1 AS id")
    shop.spark()
    shop.cli("run", "--env", "prod")
    database = connect()
    database.execute(shop.cli("ls", "--format", "duckdb", "--env", "dev").stdout)
    [(domain, _)] = list_views(database)
    assert database.sql(f'FROM "{domain}".gold_x').fetchall() == [(1,)]
    assert not (shop.root / ".dev/lake").exists()
