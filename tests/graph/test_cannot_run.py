"""`dkops check` refuses what cannot run, or cannot hold the law, and nothing else."""

import json

import pytest

from dkops_assets.graph.project import inspect_project
from dkops_assets.graph.sql.lineage import find_column_sources
from tests.support import Shop

SPEC = "id LONG; at LONG; op_type STRING; n LONG; s STRUCT<f: LONG>; xs ARRAY<STRUCT<f: LONG>>"
SPEC += "; doc VARIANT; m MAP<STRING, LONG>"
TWO = {"source_contract": None, "sources": [{"contract": "../../tables/bronze/o.json"}] * 2}
LINES = {"explode": {"x": "xs"}, "select": {"n": "x.f"}}


def errors(shop):
    return " ".join(
        mistake.message
        for mistake in inspect_project(shop.root).mistakes
        if mistake.severity == "error"
    )


def with_query(shop, query):
    shop.bronze("o", SPEC)
    shop.silver("o", "bronze_o", SPEC)
    shop.gold("g", ["silver_o"], "total LONG", query)
    return errors(shop)


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("SELECT sum(nn) AS total FROM silver_o", 'a column "nn". Did you mean "n"'),
        ("SELECT sum(total) AS total FROM silver_o", 'a column "total"'),
        ("SELECT o.n AS total FROM silver_o o WHERE o.typo > 1", 'a column "typo"'),
        ("WITH c AS (SELECT typo FROM silver_o) SELECT typo AS total FROM c", 'a column "typo"'),
        ("SELECT sum(n) AS amount FROM silver_o", 'does not give "total"'),
        ("SELECT sum(n) FROM silver_o UNION SELECT 1 AS total", 'does not give "total"'),
        ("SELECT * FROM silver_o", 'does not give "total"'),
    ],
)
def test_a_query_that_cannot_run(shop, query, said):
    assert said in with_query(shop, query)


RUNNABLE = (
    "SELECT n AS a, a + 1 AS Total FROM silver_o ORDER BY total",
    "SELECT f AS total FROM (SELECT s.f FROM silver_o)",
    "SELECT f AS total FROM (SELECT s.* FROM silver_o)",
    "SELECT f AS total FROM (SELECT inline(xs) FROM silver_o)",
    "SELECT col.f AS total FROM (SELECT explode(xs) FROM silver_o)",
    "SELECT e.x.f AS total FROM silver_o LATERAL VIEW explode(xs) e AS x",
    "SELECT value AS total FROM silver_o, LATERAL explode(m)",
    "SELECT aggregate(xs, 0L, (sum, x) -> sum + x.f) AS total FROM silver_o",
    "SELECT timestampdiff(DAY, current_date, current_timestamp) AS total FROM silver_o",
    "SELECT `sum(n)` AS total FROM (SELECT sum(n) FROM silver_o)",
    "SELECT CAST(total AS LONG) FROM (SELECT n AS total FROM silver_o)",
    "SELECT t.total FROM (SELECT named_struct('total', n) AS t FROM silver_o) t",
    "SELECT doc:total::long FROM silver_o",
    "SELECT * FROM (SELECT n FROM silver_o) AS t(total)",
    "SELECT * FROM (SELECT op_type, n FROM silver_o) PIVOT (sum(n) FOR op_type IN ('total'))",
    "SELECT sum(n) OVER w AS total FROM silver_o WINDOW w AS (PARTITION BY id)",
    "SELECT /*+ BROADCAST(b), REPARTITION(2) */ a.n AS total FROM silver_o a "
    "JOIN silver_o b USING (id)",
    "SELECT count(*) AS total FROM silver_o GROUP BY ALL ORDER BY ALL",
    "SELECT (SELECT max(col1) FROM VALUES (1L)) AS total FROM silver_o",
    "SELECT unix_seconds(window.start) AS total FROM silver_o GROUP BY id, "
    "window(timestamp_seconds(n), '1 day')",
    "SELECT IDENTIFIER('n') AS total FROM silver_o",
    "SELECT s.total FROM (SELECT struct(total) AS s FROM (SELECT n AS total FROM silver_o))",
    "SELECT posexplode(array(n)) AS (place, total) FROM silver_o",
)


def test_a_query_that_spark_accepts_is_never_refused(shop, spark):
    columns = (part.split(maxsplit=1) for part in SPEC.split(";"))
    spark.range(0).selectExpr(
        *(f"CAST(NULL AS {kind}) AS {name}" for name, kind in columns)
    ).createTempView("silver_o")
    try:
        for query in RUNNABLE:
            assert "total" in map(str.lower, spark.sql(query).columns), query
            assert with_query(shop, query) == "", query
    finally:
        spark.catalog.dropTempView("silver_o")


def test_an_input_that_may_hold_more_is_not_judged(shop):
    shop.bronze("open", "id LONG", table={"merge_schema": True})
    shop.table("silver", "elsewhere", "id LONG")
    for name in ("bronze_open", "silver_elsewhere"):
        shop.gold(name, [name], "total LONG", f"SELECT * FROM {name} WHERE other > 0")
    assert errors(shop) == ""


def checks(**keys):
    return {"table": {"checks": [{"name": "c", **keys}]}}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (checks(expr="count(*) OVER (PARTITION BY n) = 1 AND array_max(array(n)) > 0"), ""),
        (checks(aggregate="count(*) FILTER (WHERE n > 0) > 0 AND percentile(n, 0.5) < 9"), ""),
        (checks(references="silver_t.id", columns="n", on_failure="quarantine"), ""),
        ({"keep_previous": False}, ""),
        (checks(expr="n > avg(n)"), "is an aggregate"),
        (checks(aggregate="n > 0"), "outside any aggregate"),
        (checks(aggregate="count(*) > 0", on_failure="quarantine"), "no row to set aside"),
        (checks(), "exactly one of"),
        (checks(references="silver_t", columns="n"), "must look like"),
        (checks(references="bronze_o(id, at)", columns="n"), "must list 2"),
        (checks(references="bronze_o.idd", columns="n"), 'Did you mean "id"'),
        (checks(references="bronze_o.op_type", columns="n"), "Give them one type"),
        (
            checks(references="silver_t.n", columns="id", on_failure="quarantine"),
            "bring back the parent",
        ),
        (checks(references="gold_g.id", columns="id"), "inputs or references"),
        ({"select": {"n": "explode(xs).f"}}, 'use the key "explode"'),
        ({"select": {"n": "stack(1, n)"}}, 'use the key "explode"'),
        ({"explode": {"x": "n"}}, "not an ARRAY"),
        ({"explode": {"s": "xs"}}, "already has a column"),
        (LINES | {"merge_keys": ["id", "n"]}, "describes the whole document"),
        (LINES | {"filter": "x.f > 0"}, 'only "select" sees'),
        (LINES | {"keep_previous": {"columns": "n"}}, "replaces all lines"),
        ({"keep_previous": {"colums": "n"}}, 'Did you mean "columns"'),
        ({"keep_previous": True, "delete_missing": True}, "revive"),
        (
            {"keep_previous": True, "strategy": "append_dedup"},
            "only full_merge, cdc_merge and scd2 take it",
        ),
        (
            {"keep_previous": True, "snapshot_col": "at"}
            | checks(expr="n > 0", on_failure="quarantine"),
            "what is kept",
        ),
        ({"track_history": {"except": "n"}}, "only scd2 takes it"),
        ({"strategy": "cdc_merge", "cdc": {"truncate": "T"}}, "a truncate needs it"),
        (
            {"strategy": "cdc_merge", "watermark_col": "at", "cdc": {"truncate": "d"}},
            "both a delete and a truncate",
        ),
        ({"snapshot_col": "at", "watermark_col": "at"}, "itself the watermark"),
        (TWO, "several sources need it"),
        (TWO | {"snapshot_col": "at"}, "lacks the keys of the others"),
    ],
)
def test_a_promotion(shop, keys, said):
    shop.bronze("o", SPEC)
    shop.silver("t", "bronze_o", "id LONG; n LONG", **keys)
    shop.gold("g", ["silver_t"], "id LONG", "SELECT id FROM silver_t")
    assert said in errors(shop) if said else errors(shop) == ""


def test_lineage_follows_every_source_and_the_lines(shop):
    for name in "op":
        shop.bronze(name, SPEC)
    sources = [
        {"contract": "../../tables/bronze/o.json"},
        {"contract": "../../tables/bronze/p.json", "select": {"n": "at"}},
    ]
    shop.silver(
        "t",
        "bronze_o",
        "id LONG; n LONG",
        watermark_col="at",
        source_contract=None,
        sources=sources,
        **LINES,
    )
    project = shop.project()
    origins = find_column_sources(project.graph, project.entity("silver_t"))["n"]
    assert [(key.entity, column) for key, column in origins] == [
        ("bronze_o", "xs"),
        ("bronze_p", "at"),
    ]


def test_a_reference_is_governed_and_drawn_as_an_input(shop):
    shop.write("dkops.yaml", {"domains": ["sales", "crm"]})
    sales, crm = Shop(shop.root / "sales"), Shop(shop.root / "crm")
    for domain in (sales, crm):
        domain.bronze("o", "id LONG")
    crm.silver("users", "bronze_o", "id LONG", table={"classification": "confidential"})
    sales.silver(
        "t", "bronze_o", "id LONG", **checks(references="crm.silver_users.id", columns="id")
    )
    [finding] = json.loads(shop.cli("check", "--json", status=1).stdout)["findings"]
    assert (finding["rule"], finding["file"]) == ("domain_boundary", "sales/tables/silver/t.json")
    drawn = json.loads(shop.cli("map", "--format", "json").stdout)
    assert {
        "from": "crm.silver_users",
        "to": "sales.silver_t",
        "kind": "references",
        "crosses_domains": True,
    } in drawn["edges"]
    assert (
        next(node for node in drawn["nodes"] if node["id"] == "sales.silver_t")["classification"]
        == "confidential"
    )
