"""A copy of a masked column needs a mask of its own, and is never exported."""

import pytest

from dkops_assets.governance.evaluation import evaluate
from tests.support import columns, jsonl

SSN = {"name": "ssn", "type": "STRING", "mask": "hide"}
STAFF = [*columns("id LONG; city STRING"), SSN]
EXPORT = [{"from": "gold_out", "path": "../site/out.json", "format": "json"}]


def breaches(shop):
    findings = evaluate(shop.project()).findings
    return {
        (finding.entity, finding.severity)
        for finding in findings
        if finding.rule == "mask_inherited"
    }


@pytest.mark.parametrize(
    ("expression", "is_copy"),
    [
        *(
            (shown, True)
            for shown in (
                "replace(ssn, '-', '')",
                "substring(ssn, 1, 11)",
                "base64(ssn)",
                "ssn + 0",
            )
        ),
        *(
            (shown, True)
            for shown in ("to_json(struct(*))", "max(ssn) FILTER (WHERE id > 0)", "reverse(ssn)")
        ),
        *(
            (hidden, False)
            for hidden in ("sha2(ssn, 256)", "xxhash64(ssn)", "md5(ssn)", "hash(ssn)", "crc32(ssn)")
        ),
        *(
            (hidden, False)
            for hidden in ("count(DISTINCT ssn)", "round(avg(ssn))", "ssn IS NULL", "length(ssn)")
        ),
        *(
            (hidden, False)
            for hidden in ("max(city) FILTER (WHERE ssn > '')", "rank() OVER (ORDER BY ssn)")
        ),
    ],
)
def test_whatever_is_not_known_to_hide_a_value_shows_it(shop, expression, is_copy):
    shop.table("silver", "staff", STAFF)
    shop.gold("out", ["silver_staff"], "x STRING", f"SELECT {expression} AS x FROM silver_staff")
    assert breaches(shop) == ({("gold_out", "error")} if is_copy else set())


@pytest.mark.parametrize(
    ("spec", "sql", "keys"),
    [
        ("id LONG", "SELECT * FROM silver_staff", {"merge_schema": True}),
        ("a STRING", "SELECT * FROM silver_staff PIVOT (max(ssn) FOR city IN ('a' AS a))", {}),
        ("street STRING", "SELECT home.* FROM silver_staff", {}),
        ("id LONG", "SELECT id, home.* FROM silver_staff", {"merge_schema": True}),
        (
            "x STRING",
            "WITH flat AS (SELECT home.* FROM silver_staff) SELECT street AS x FROM flat",
            {},
        ),
        (
            "x STRING",
            "WITH flat (w, x) AS (SELECT home.* FROM silver_staff) SELECT x FROM flat",
            {},
        ),
        ("x STRING", "SELECT to_json(struct(home.*)) AS x FROM silver_staff", {}),
        ("x STRING", "SELECT 'a' AS x UNION ALL SELECT home.* FROM silver_staff", {}),
        (
            "x STRING",
            "SELECT s.* FROM (SELECT from_json(ssn, 'x STRING') AS s FROM silver_staff)",
            {},
        ),
        ("x STRING", "SELECT inline(array(struct(ssn AS x))) FROM silver_staff", {}),
        (
            "x STRING",
            "SELECT x FROM silver_staff LATERAL VIEW inline(array(struct(ssn AS x))) t",
            {},
        ),
        ("col STRING", "SELECT explode(array(ssn)) FROM silver_staff", {}),
        (
            [{"name": "new", "type": "STRING", "renamed_from": "old"}],
            "SELECT ssn AS old FROM silver_staff",
            {},
        ),
    ],
)
def test_a_copy_is_found_where_it_is_not_named(shop, spec, sql, keys):
    shop.table(
        "silver",
        "staff",
        [*STAFF, {"name": "home", "type": "STRUCT<street: STRING>", "mask": "hide"}],
    )
    shop.gold("out", ["silver_staff"], spec, sql, **keys)
    assert breaches(shop) == {("gold_out", "error")}


def test_the_fields_of_an_unmasked_struct_are_no_copies(shop):
    shop.table("silver", "staff", [*STAFF, *columns("home STRUCT<street: STRING>")])
    shop.gold(
        "out",
        ["silver_staff"],
        "id LONG; street STRING",
        "SELECT id, home.* FROM silver_staff WHERE ssn > ''",
    )
    assert breaches(shop) == set()


def test_a_raw_record_and_a_table_that_is_read_by_its_path_are_copies(shop):
    shop.bronze("staff", STAFF)
    shop.silver("raw", "bronze_staff", "id LONG; rest STRING", select={"rest": "_rescued_data"})
    shop.bronze("copy", "id LONG", "delta", {"path": shop.location("bronze_staff")})
    assert breaches(shop) == {("silver_raw", "error"), ("bronze_copy", "error")}


def test_a_copy_is_followed_to_the_export_until_a_waiver_ends_it(shop):
    shop.bronze("staff", STAFF)
    shop.silver("staff", "bronze_staff", "id LONG; code STRING", select={"code": "ssn"})
    shop.gold("out", ["silver_staff"], "text STRING", "SELECT code AS text FROM silver_staff")
    shop.consumer("site", "gold_out", exports=EXPORT)
    assert breaches(shop) == {("silver_staff", "error"), ("gold_out", "error"), ("site", "error")}
    shop.write("governance.yaml", {"rules": {"mask_inherited": "warning"}})
    assert breaches(shop) == {
        ("silver_staff", "warning"),
        ("gold_out", "warning"),
        ("site", "error"),
    }
    waiver = {
        "rule": "mask_inherited",
        "entity": "silver_staff",
        "reason": "agreed",
        "until": "2999-01-01",
    }
    shop.write("governance.yaml", {"waivers": [waiver]})
    assert breaches(shop) == set()


def test_an_export_must_list_its_columns_where_an_undeclared_one_may_be_a_copy(shop):
    shop.table("silver", "staff", STAFF)
    shop.gold(
        "out", ["silver_staff"], "id LONG", python="def build(silver_staff): ...", merge_schema=True
    )
    shop.consumer("site", "gold_out", exports=EXPORT)
    assert breaches(shop) == {("site", "error")}
    shop.consumer("site", {"entity": "gold_out", "columns": ["id"]}, exports=EXPORT)
    assert breaches(shop) == set()


def test_on_databricks_bronzes_raw_columns_need_a_mask(shop):
    shop.write("dkops.yaml", {"environments": {"prod": {"runtime": "databricks"}}})
    shop.bronze("staff", STAFF)
    assert breaches(shop) == {("bronze_staff", "error")}
    shop.bronze("staff", [*STAFF, SSN | {"name": "_rescued_data"}])
    assert breaches(shop) == set() and not shop.project().mistakes


@pytest.mark.spark
def test_a_python_flow_may_hash_a_masked_column_but_not_rename_it(shop):
    def flow(name, value, **mask):
        code = (
            "def build(silver_staff):\n"
            f"    return silver_staff.selectExpr('id', '{value} AS code').distinct()\n"
        )
        shop.gold(
            name,
            ["silver_staff"],
            [*columns("id LONG"), {"name": "code", "type": "STRING"} | mask],
            python=code,
        )

    shop.bronze("staff", [*STAFF, SSN | {"name": "_rescued_data"}])
    shop.silver("staff", "bronze_staff", STAFF)
    flow("renamed", "ssn")
    flow("hashed", "md5(ssn)")
    flow("masked", "ssn", mask="hide")
    shop.land("staff/1.json", jsonl({"id": 1, "ssn": "s3cr3t"}))
    outcomes = shop.run(failing=["gold_renamed"])
    assert "code is copied from silver_staff.ssn, which is masked" in outcomes["gold_renamed"].error
    assert (shop.records("gold_renamed"), shop.rows("gold_masked", "code")) == ([], [("s3cr3t",)])
