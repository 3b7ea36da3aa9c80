"""Each rule fires on the change that breaks it, and not on the change that nearly does."""

from typing import get_args

import pytest

from dkops_assets.contracts.models.policy import RuleName
from dkops_assets.graph.model import Key
from tests.mesh import FROM_SALES, ORDERS, TOTALS, TOTALS_SQL
from tests.support import columns

E, W = "error", "warning"
IDENTITY = "def build(silver_orders):\n    raise SystemExit('user code was imported')\nbuild(None)"
PATH = "sales/gold/totals/totals"


def steps(*changes):
    return lambda mesh: [change(mesh) for change in changes]


def totals(*arguments, **keys):
    return lambda mesh: mesh.totals(*arguments, **keys)


def best(*arguments, **keys):
    return lambda mesh: mesh.best(*arguments, **keys)


def elsewhere(**keys):
    return lambda mesh: mesh.elsewhere(**keys)


def policy(**keys):
    return lambda mesh: mesh.policy(**keys)


def site(*inputs):
    return lambda mesh: mesh.site(*inputs)


def write(name, content):
    return lambda mesh: mesh.write(name, content)


def copy(sql, spec=ORDERS):
    return lambda mesh: (mesh.sales.gold("copy", ["silver_orders"], spec, sql), read_copy(mesh))


def read_copy(mesh):
    mesh.site("gold_best", {"entity": "gold_copy", "domain": "sales"})


def masked(spec):
    return [
        column | ({"mask": "hide"} if column["name"] == "region" else {})
        for column in columns(spec)
    ]


def masked_silver(mesh):
    mesh.orders(masked(ORDERS))
    mesh.best("SELECT md5(region) region FROM sales.gold_totals ORDER BY amount")


def located(location):
    return lambda mesh: mesh.orders(type="EXTERNAL", location=location)


def granted(principal, **keys):
    return lambda mesh: mesh.orders(
        permissions=[{"action": "SELECT", "principal": principal} | keys]
    )


def python_copy(mesh):
    mesh.sales.gold("copy", ["silver_orders"], ORDERS, python=IDENTITY)
    read_copy(mesh)


ONLY_TEAMS = policy(access={"confidential": ["sales", "web_shop", "finance"]})
READS_SILVER = {"data_contract": {"inputs": [{"entity": "silver_orders", "domain": "sales"}]}}

# For the cases in which a `*` gives more columns than are declared.
MAY_LEAVE_OUT = policy(rules={"columns_declared": "off"})

BREACHES = [
    ("contract_declared", E, "bare", write("sales/flows/gold/bare/flow.py", "")),
    ("contract_declared", E, "bare", write("sales/flows/gold/bare/settings.yaml", {"retries": 3})),
    ("contract_declared", E, "gold_export", elsewhere(tier="platinum")),
    ("contract_declared", E, "gold_export", elsewhere(tier=None)),
    ("entity_prefix", E, "golden_export", elsewhere(entity="golden_export")),
    ("entity_prefix", E, "silver_export", elsewhere(entity="silver_export")),
    ("path_pattern", E, "gold_export", elsewhere(path="sales/gold/export")),
    ("path_pattern", E, "gold_export", elsewhere(path="web-shop/gold/nightly-export/export")),
    ("path_pattern", E, "gold_export", elsewhere(path="sales/gold/other/export")),
    ("path_pattern", W, "silver_orders", located("/data/orders")),
    ("input_resolves", E, "site", site("gold_best", "gold_worst")),
    ("input_resolves", E, "gold_best", best(path="sales/gold/old/totals")),
    ("input_resolves", E, "gold_best", best(format="parquet")),
    ("input_resolves", E, "gold_best", best(columns=["regoin"])),
    ("input_resolves", W, "site", site("gold_best", {"entity": "gold_stock", "domain": "supply"})),
    ("inputs_declared", E, "gold_totals", totals(TOTALS_SQL.format("bronze_orders"))),
    ("inputs_declared", E, "gold_totals", totals(TOTALS_SQL.format("delta.`/lake/silver_orders`"))),
    ("inputs_declared", E, "gold_totals", totals(TOTALS_SQL.format("hr.silver_orders"))),
    ("inputs_declared", E, "gold_totals", totals(TOTALS_SQL.format("main.sales.silver_orders"))),
    ("inputs_declared", E, "gold_totals", totals(TOTALS_SQL.format("read_files('/data')"))),
    ("inputs_declared", E, "gold_totals", totals(TOTALS_SQL.format("IDENTIFIER('bronze_orders')"))),
    (
        "inputs_declared",
        E,
        "gold_totals",
        totals("SELECT (SELECT max(a) FROM secret) region, amount FROM silver_orders"),
    ),
    (
        "inputs_declared",
        E,
        "gold_totals",
        totals("WITH t AS (SELECT * FROM t) SELECT region, amount FROM t, silver_orders"),
    ),
    ("inputs_declared", W, "gold_totals", totals("SELECT 'north' region, 1.0 amount")),
    ("layer_order", E, "gold_totals", totals(inputs=["bronze_orders"])),
    (
        "layer_order",
        E,
        "silver_up",
        steps(
            elsewhere(entity="silver_up", tier="silver", inputs=["gold_totals"]), site("gold_best")
        ),
    ),
    (
        "domain_boundary",
        E,
        "site",
        site("gold_best", {"entity": "silver_orders", "domain": "sales"}),
    ),
    ("domain_boundary", E, "report", write("sales/consumers/report.yaml", READS_SILVER)),
    (
        "domain_boundary",
        E,
        "mailer",
        write("web-shop/flows/gold/mailer/settings.yaml", READS_SILVER),
    ),
    ("classification", E, "gold_totals", totals(classification="internal")),
    ("classification", E, "gold_totals", totals(classification="confidental")),
    ("access", E, "gold_best", policy(access={"confidential": ["sales"]})),
    ("access", E, "gold_best", policy(access={"Confidential": []})),
    ("access", E, "silver_orders", steps(ONLY_TEAMS, granted("everyone"))),
    ("gold_is_thin", E, "gold_copy", copy("SELECT * FROM silver_orders")),
    (
        "gold_is_thin",
        E,
        "gold_copy",
        copy("SELECT o.* FROM silver_orders o WHERE amount > 0 ORDER BY 1"),
    ),
    (
        "gold_is_thin",
        E,
        "gold_copy",
        copy("WITH t AS (SELECT * FROM silver_orders) SELECT * FROM (SELECT * FROM t)"),
    ),
    (
        "gold_is_thin",
        E,
        "gold_copy",
        copy("SELECT ORDER_ID k, region, amount FROM silver_orders", f"k LONG; {TOTALS}"),
    ),
    ("gold_is_read", W, "gold_best", site()),
    (
        "columns_declared",
        W,
        "gold_totals",
        totals("SELECT region, 1D amount, count(*) AS n FROM silver_orders GROUP BY 1"),
    ),
    (
        "gold_columns_read",
        W,
        "gold_totals",
        best("SELECT max(region) region FROM sales.gold_totals"),
    ),
    (
        "gold_columns_read",
        W,
        "gold_totals",
        steps(MAY_LEAVE_OUT, best("SELECT * FROM sales.gold_totals")),
    ),
    ("gold_columns_read", W, "gold_best", site({"entity": "gold_best", "columns": []})),
    ("mask_inherited", E, "gold_totals", masked_silver),
    (
        "mask_inherited",
        E,
        "gold_totals",
        steps(masked_silver, totals("SELECT upper(region) region, 1D amount FROM silver_orders")),
    ),
    ("caller_exists", W, "gold_export", elsewhere(called_by=["flows/gold/sync/flow.py:main"])),
    ("caller_exists", W, "gold_export", elsewhere(called_by=["../dkops.yaml:main"])),
]

NEAR_MISSES = [
    ("contract_declared", write("sales/flows/gold/gone/__pycache__/flow.pyc", "")),
    ("contract_declared", elsewhere(tier="Gold")),
    ("entity_prefix", elsewhere(entity="gold_silver_medals")),
    ("path_pattern", elsewhere(path="sales/gold/nightly_export/export/")),
    ("path_pattern", located("s3://lake/sales/silver/orders/orders")),
    ("input_resolves", best(path=PATH, format="DELTA", columns=["Region"])),
    ("input_resolves", site("gold_best", {"entity": "gold_totals", "path": PATH})),
    (
        "inputs_declared",
        totals(
            "WITH bronze_orders AS (SELECT * FROM SILVER_ORDERS) "
            + TOTALS_SQL.format("bronze_orders")
        ),
    ),
    (
        "inputs_declared",
        totals("SELECT 'FROM secret' region FROM sales.silver_orders, range(3) -- JOIN secret"),
    ),
    ("layer_order", elsewhere(inputs=["silver_orders", "gold_totals"])),
    ("domain_boundary", site("gold_best", FROM_SALES)),
    ("classification", totals(classification="Confidential")),
    ("classification", totals(classification="restricted")),
    ("access", policy(access={"restricted": ["sales"]})),
    ("access", steps(ONLY_TEAMS, granted("finance"))),
    ("access", steps(ONLY_TEAMS, granted("everyone", operation="REVOKE"))),
    ("gold_is_thin", steps(MAY_LEAVE_OUT, copy("SELECT * FROM silver_orders", TOTALS))),
    ("columns_declared", totals("SELECT REGION, 1D AS Amount FROM silver_orders")),
    (
        "gold_is_thin",
        copy("SELECT *, amount * 2 twice FROM silver_orders", f"{ORDERS}; twice DOUBLE"),
    ),
    ("gold_is_thin", copy("SELECT order_id, region, round(amount) amount FROM silver_orders")),
    (
        "gold_is_thin",
        copy("SELECT order_id, region, sum(amount) amount FROM silver_orders GROUP BY ALL"),
    ),
    (
        "gold_is_thin",
        copy("SELECT a.* FROM silver_orders a JOIN silver_orders b ON a.order_id = b.order_id + 1"),
    ),
    ("gold_is_thin", python_copy),
    (
        "gold_is_read",
        steps(
            site(),
            write(
                "web-shop/flows/gold/mail/settings.yaml",
                {"data_contract": {"inputs": [{"entity": "gold_best"}]}},
            ),
        ),
    ),
    ("gold_columns_read", best("SELECT region FROM sales.gold_totals WHERE amount > 0")),
    (
        "gold_columns_read",
        steps(best("SELECT region FROM sales.gold_totals"), site("gold_best", FROM_SALES)),
    ),
    (
        "mask_inherited",
        steps(
            masked_silver, totals("SELECT sha2(region, 256) region, 1D amount FROM silver_orders")
        ),
    ),
    (
        "mask_inherited",
        steps(
            masked_silver,
            totals("SELECT if(region = 'a', 'x', 'y') region, 1D amount FROM silver_orders"),
        ),
    ),
    (
        "mask_inherited",
        steps(
            masked_silver,
            totals(spec=masked(TOTALS)),
        ),
    ),
    (
        "caller_exists",
        steps(write("sales/jobs/nightly.py", ""), elsewhere(called_by=["jobs/nightly.py:main"])),
    ),
]


def test_every_rule_has_a_breach_and_a_near_miss():
    assert (
        {case[0] for case in BREACHES}
        == {case[0] for case in NEAR_MISSES}
        == set(get_args(RuleName))
    )


@pytest.mark.parametrize(("rule", "severity", "entity", "change"), BREACHES)
def test_a_breach_is_the_only_finding(mesh, rule, severity, entity, change):
    change(mesh)
    assert mesh.findings() == [(rule, severity, entity)]


@pytest.mark.parametrize(("rule", "change"), NEAR_MISSES)
def test_a_near_miss_has_no_findings(mesh, rule, change):
    change(mesh)
    assert mesh.findings() == []


def test_a_flow_that_reads_another_domains_silver_breaks_the_boundary(mesh):
    mesh.best(entity="silver_orders")
    assert ("domain_boundary", E, "gold_best") in mesh.findings()


def test_a_finding_names_the_line(mesh):
    mesh.totals(
        "SELECT region, 1.0 amount\nFROM silver_orders\nJOIN secret USING (region)",
        classification="public",
    )
    lines = [
        (mesh.root / f.file).read_text().splitlines()[f.line - 1] for f in mesh.report().findings
    ]
    assert [line.strip(" -") for line in lines] == [
        "JOIN secret USING (region)",
        "classification: public",
    ]


def test_a_consumers_breach_does_not_stop_the_entity_of_the_same_name(mesh):
    mesh.write("sales/consumers/gold_totals.yaml", READS_SILVER)
    assert mesh.findings() == [("domain_boundary", E, "gold_totals")]
    assert mesh.report().get_own_findings(Key("sales", "gold_totals")) == []


def test_code_that_cannot_be_followed_is_taken_to_copy_a_masked_column_of_the_same_name(mesh):
    masked_silver(mesh)
    python_copy(mesh)
    assert ("mask_inherited", E, "gold_copy") in mesh.findings()
