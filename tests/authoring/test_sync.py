"""`dkops sync` makes a flow's declared columns those of its code, and `check` says when to."""

import json

import pytest
import yaml

from dkops_assets.governance.evaluation import evaluate
from tests.support import columns, jsonl, said

SETTINGS = "flows/gold/totals/settings.yaml"
QUERY = "flows/gold/totals/query.sql"
MAIL = {"name": "mail", "type": "STRING", "mask": "{env}.hide", "comment": "Where to write."}
BEFORE = """\
# Counted for the board.
data_contract:
  inputs: [{entity: silver_orders}]
  outputs:
    - entity: gold_totals
      tier: gold
      sql: query.sql
      columns:
        - {name: city, type: STRING, nullable: false}  # never null
        - {name: total, type: "DECIMAL(12,2)"}
        - {name: latest, type: STRING}
        - {name: gone, type: LONG}
        - {name: unit, type: STRING, default: "'EUR'"}
      primary_key: [city, gone]
      checks: [{name: some, expr: gone > 0}]
"""


@pytest.fixture
def orders(shop):
    spec = [*columns("id LONG; city STRING; price DECIMAL(6,2)"), MAIL]
    shop.bronze("orders", spec)
    shop.silver("orders", "bronze_orders", spec)
    return shop


def declared(shop):
    contract = yaml.safe_load((shop.root / SETTINGS).read_text())
    return contract["data_contract"]["outputs"][0]["columns"]


@pytest.mark.spark
def test_the_columns_follow_the_query_with_no_table_written(orders):
    sql = (
        "SELECT upper(max(mail)) AS city, max(mail) AS contact, sum(price) AS total, "
        "max(id) AS latest, count(*) AS n FROM silver_orders"
    )
    orders.write(QUERY, sql)
    settings = orders.write(SETTINGS, BEFORE)
    orders.spark()

    output = orders.cli("sync", "gold_totals", status=1).stdout
    after = (
        BEFORE.replace(
            "false}  # never null\n",
            "false, mask: '{env}.hide'}  # never null\n"
            "        - {name: contact, type: STRING, mask: '{env}.hide'}\n",
        )
        .replace("latest, type: STRING", "latest, type: LONG")
        .replace("{name: gone,", "{name: n,")
    )
    assert settings.read_text() == after
    for words in [
        "added n: type LONG",
        "removed gone",
        "changed latest: type LONG",
        "total stays DECIMAL(12,2), and a run casts the result's DECIMAL(16,2)",
        "unit stays",
        'primary_key: "gone" is not a column',
        "checks.some",
    ]:
        assert words in output

    settings.write_text(after.replace("gone", "n"))
    assert json.loads(orders.cli("sync", "gold_totals", "--json").stdout)["changes"] == []
    assert "total: type DECIMAL(16,2)" in orders.cli("sync", "gold_totals", "--retype").stdout
    assert not list(orders.root.rglob("_delta_log"))


@pytest.mark.spark
def test_a_new_flow_gets_its_first_columns(orders):
    orders.write(QUERY, "SELECT id, mail AS contact FROM silver_orders")
    before = BEFORE.partition("      columns:")[0]
    settings = orders.write(SETTINGS, before)
    orders.gold("more", ["gold_totals"], [], "SELECT * FROM gold_totals", mode="view")
    orders.spark()
    assert "gold_totals has none. Run `dkops sync" in orders.cli("check", status=1).stdout
    run = orders.cli("run", "--select", "gold_totals", status=1)
    assert "gold_totals has none" in run.output
    assert "`dkops sync gold_totals` first" in orders.cli("sync", "gold_more", status=1).stderr

    orders.cli("sync", "gold_totals")
    assert settings.read_text() == before + (
        "      columns:\n"
        "        - {name: id, type: LONG}\n"
        "        - {name: contact, type: STRING, comment: Where to write., mask: '{env}.hide'}\n"
    )
    orders.cli("sync", "gold_more")
    orders.cli("check")


@pytest.mark.spark
def test_python_gets_masks_for_what_it_copies_or_may_compute(orders):
    code = (
        "def build(silver_orders):\n"
        "    return silver_orders.selectExpr('id', 'mail AS m', 'upper(mail) AS u', 'city')"
    )
    orders.gold("totals", ["silver_orders"], "id LONG", python=code)
    orders.spark()
    assert "u is masked, since" in orders.cli("sync", "gold_totals").stdout
    assert declared(orders)[1:] == [
        MAIL | {"name": "m"},
        {"name": "u", "type": "STRING", "mask": "{env}.hide"},
        {"name": "city", "type": "STRING"},
    ]


@pytest.mark.spark
def test_a_referenced_contract_is_edited_and_a_struct_gains_its_fields(orders):
    orders.table("gold", "totals", "s STRUCT<a: DOUBLE>")
    output = {"entity": "gold_totals", "tier": "gold", "sql": "query.sql"}
    output["contract"] = "../../../tables/gold/totals.json"
    contract = {"inputs": [{"entity": "silver_orders"}], "outputs": [output]}
    orders.write(SETTINGS, {"data_contract": contract})
    orders.write(QUERY, "SELECT named_struct('a', id, 'b', city) AS s, id FROM silver_orders")
    orders.spark()
    orders.cli("sync", "gold_totals")
    entries = [*columns("s STRUCT<a: DOUBLE, b: STRING>"), {"name": "id", "type": "LONG"}]
    expected = {"name": "totals", "columns": entries}
    assert (orders.root / "tables/gold/totals.json").read_text() == json.dumps(expected, indent=2)


@pytest.mark.spark
def test_an_edit_that_is_not_certain_changes_nothing(orders):
    spec = [{"name": "price", "type": "DECIMAL(6,2)", "mask": "secret"}]
    refusals = {
        "SELECT price AS cost FROM silver_orders": "has a mask that would be lost",
        "SELECT price AS cost, mail FROM silver_orders": "has a mask that would be lost",
        "SELECT price, id AS `{path.x}` FROM silver_orders": "cannot be declared",
        "SELECT price, id AS `id ` FROM silver_orders": "cannot be declared",
        "SELECT price, abs(id) FROM silver_orders": "needs a name",
        "SELECT price, NULL AS x FROM silver_orders": "CAST it",
        "SELECT price FROM bronze_orders": "not a declared input",
    }
    orders.spark()
    for sql, words in refusals.items():
        orders.gold("totals", ["silver_orders"], spec, sql)
        assert words in orders.cli("sync", "gold_totals", status=1).stderr
        assert declared(orders) == spec
    with_default = [spec[0] | {"default": "0"}]
    orders.gold("totals", ["silver_orders"], with_default, "SELECT price cost FROM silver_orders")
    assert "has a mask that would be lost" in orders.cli("sync", "gold_totals", status=1).stderr
    renamed = [{"name": "town", "type": "STRING", "renamed_from": "city"}]
    orders.gold("totals", ["silver_orders"], renamed, "SELECT city town, city FROM silver_orders")
    assert "both town and city" in orders.cli("sync", "gold_totals", status=1).stderr
    pivot = (
        "def build(silver_orders):\n    return silver_orders.groupBy('id').pivot('city').count()"
    )
    orders.gold("totals", ["silver_orders"], "id LONG; Vigo LONG", python=pivot)
    assert "once silver_orders has a table" in orders.cli("sync", "gold_totals", status=1).stderr
    orders.gold("totals", ["silver_orders"], spec, "SELECT price FROM silver_orders")
    assert "no SQL or Python" in orders.cli("sync", "silver_orders", status=1).stderr

    orders.write(QUERY, "SELECT price, price AS cost FROM silver_orders")
    plain = (orders.root / SETTINGS).read_text()
    shared = plain.replace("columns:", "columns: &all") + "others: *all\n"
    settings = orders.write(SETTINGS, shared)
    assert "added cost" in orders.cli("sync", "gold_totals", status=1).stderr
    assert settings.read_text() == shared

    orders.write(SETTINGS, plain)
    orders.cli("sync", "gold_totals")
    assert [column["mask"] for column in declared(orders)] == ["secret", "secret"]


@pytest.mark.parametrize(
    ("sql", "keys", "words", "status"),
    [
        ("SELECT id, city AS Town FROM silver_orders", {}, "gives Town, which", 0),
        ("SELECT * FROM (SELECT id, city, abs(id) FROM silver_orders)", {}, "gives city, which", 0),
        ("SELECT city AS town FROM silver_orders", {}, 'does not give "id"', 1),
        ("SELECT id, city FROM silver_orders", {"merge_schema": True}, None, 0),
        ("SELECT ID FROM silver_orders", {}, None, 0),
    ],
)
def test_check_names_sync_when_the_columns_differ(orders, sql, keys, words, status):
    orders.gold("totals", ["silver_orders"], "id LONG", sql, **keys)
    lines = orders.cli("check", status=status).stdout.splitlines()
    naming = [line for line in lines if "`dkops sync gold_totals`" in line]
    if words:
        assert words in naming[0]
    else:
        assert not naming


@pytest.mark.parametrize("level", ["warning", "error"])
def test_an_unread_column_concerns_a_run_only_as_an_error(orders, level):
    orders.gold("totals", ["silver_orders"], "id LONG", "SELECT id FROM silver_orders")
    orders.consumer("site", {"entity": "gold_totals", "columns": []})
    orders.write("governance.yaml", {"rules": {"gold_columns_read": level}})
    project = orders.project()
    report = evaluate(project)
    assert [finding.rule for finding in report.findings] == ["gold_columns_read"]
    in_a_run = report.list_write_findings(project.entity("gold_totals").key)
    assert len(in_a_run) == (level == "error")


@pytest.mark.spark
@pytest.mark.long
def test_a_run_names_sync_and_a_pivot_is_synced_from_the_stored_rows(shop):
    shop.bronze("orders", "id LONG; city STRING")
    shop.silver("orders", "bronze_orders", "id LONG; city STRING")
    shop.land("orders/1.json", jsonl({"id": 1, "city": "Vigo"}, {"id": 2, "city": "Lugo"}))
    code = "def build(silver_orders):\n    return silver_orders.groupBy('id').pivot('city').count()"
    shop.gold("totals", ["silver_orders"], "id LONG; Vigo LONG", python=code)
    assert "`dkops sync gold_totals`" in said(shop.run()["gold_totals"])
    shop.cli("sync", "gold_totals")
    shop.run()
    assert shop.rows("gold_totals", "id Lugo Vigo") == [(1, None, 1), (2, 1, None)]


@pytest.mark.spark
@pytest.mark.long
def test_sync_sees_through_a_view_a_function_and_a_variable(orders):
    settings = orders.root / "dkops.yaml"
    earlier = yaml.safe_load(settings.read_text()) if settings.exists() else {}
    orders.write("dkops.yaml", (earlier or {}) | {"vars": {"rate": 2}})
    orders.write(
        "functions/shout.sql", "CREATE FUNCTION shout(x STRING) RETURNS STRING RETURN upper(x)"
    )
    sql = "SELECT id, shout(mail) AS loud, :rate > 1 AS high FROM silver_orders"
    orders.gold("live", ["silver_orders"], "id LONG", sql, mode="view")
    orders.gold("totals", ["gold_live"], "id LONG", "SELECT * FROM gold_live")
    orders.spark()
    assert "gives loud, high, which gold_live" in orders.cli("check").stdout
    orders.cli("sync", "gold_live")
    orders.cli("sync", "gold_totals")
    assert declared(orders)[1:] == [
        {"name": "loud", "type": "STRING", "mask": "{env}.hide"},
        {"name": "high", "type": "BOOLEAN"},
    ]
