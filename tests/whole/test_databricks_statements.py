"""The statements and options that are generated for Databricks. None of them is run on it."""

from dataclasses import replace

import pytest
import sqlglot
from sqlglot import exp
from sqlglot.tokens import TokenType

from dkops_assets.bronze.streams.planner import _describe_pull
from dkops_assets.bronze.streams.readers import cloud_files_options
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.platforms import DATABRICKS
from dkops_assets.engine.session import Engine
from dkops_assets.graph.project import inspect_project
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.schema.layout import build_layout, build_quarantine_layout
from dkops_assets.tables.schema.migration import plan_pending_steps
from dkops_assets.tables.schema.steps import plan_table_steps
from dkops_assets.tables.schema.unity_catalog import (
    Access,
    direct_grants,
    parse_mask_function,
    plan_access_steps,
    rows_in_schema,
)
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging

TABLE = "`ct_bronze`.`shop`.`orders`"
ALTER = f"ALTER TABLE {TABLE}"
ID, EMAIL = {"name": "id", "type": "LONG", "nullable": False}, {"name": "email", "type": "STRING"}
MASKED = EMAIL | {"mask": "security.hide"}
GOVERNED = {
    "owner": "team:data-eng",
    "classification": "internal",
    "tags": {"area": "sales"},
    "permissions": [{"action": "SELECT", "principal": "Analysts"}],
}
IN_PLACE = Access(
    "data-eng",
    {"classification": "internal", "area": "sales"},
    {"email": "ct_bronze.security.hide"},
    frozenset({("SELECT", "analysts")}),
    {"email": "ct_bronze.security.hide"},
)
NOTE = f"""{ALTER} SET TBLPROPERTIES ('dkops.masks' = '{{"email": "ct_bronze.security.hide"}}')"""


@pytest.fixture
def orders(shop):
    """Gives the project and its one entity."""

    def build(columns=(ID, EMAIL), **table):
        paths = {name: f"/Volumes/ops/dkops/{name}" for name in ("landing", "checkpoint", "ops")}
        prod = {"runtime": "databricks", "catalogs": {"bronze": "ct_bronze"}, "paths": paths}
        shop.write("dkops.yaml", {"environments": {"prod": prod}})
        shop.bronze("orders", list(columns), table=table)
        project = shop.project()
        assert not project.mistakes
        return project, project.entity("bronze_orders")

    return build


@pytest.fixture
def layout(orders):
    def build(*columns, **table):
        project, entity = orders(*columns, **table)
        return build_layout(project.graph, entity)

    return build


def statements(steps):
    return [step.sql for step in steps]


def creation(project, entity):
    return statements(
        plan_pending_steps(Engine(project), build_layout(project.graph, entity), None)
    )


def stored_as(layout):
    return Snapshot(
        None, layout.place, "id", 0, layout.columns, layout.partitions, {}, layout.table.comment
    )


def permissions(*entries):
    return [
        dict(zip(("operation", "action"), entry.split(maxsplit=1), strict=True), principal="bi")
        for entry in entries
    ]


@pytest.mark.parametrize(
    ("keys", "name", "location"),
    [
        ({}, ("ct_bronze", "shop", "orders"), None),
        ({"catalog": "main", "schema": "raw"}, ("main", "raw", "orders"), None),
        (
            {"type": "EXTERNAL", "location": "s3://lake/orders"},
            ("ct_bronze", "shop", "orders"),
            "s3://lake/orders",
        ),
    ],
)
def test_tables_have_unity_names_and_only_external_ones_a_location(orders, keys, name, location):
    _, entity = orders(**keys)
    assert (entity.place.name, entity.place.location) == (name, location)
    assert (entity.quarantine.name, entity.quarantine.location) == (
        (*name[:2], "orders_quarantine"),
        None,
    )


def test_a_new_table_is_masked_before_it_is_granted_and_given_away_last(orders):
    schema, create, *access = creation(*orders([ID, MASKED], **GOVERNED))
    assert schema == "CREATE SCHEMA IF NOT EXISTS `ct_bronze`.`shop`"
    assert create.startswith(f"CREATE TABLE {TABLE} (")
    assert access == [
        f"{ALTER} ALTER COLUMN `email` SET MASK `ct_bronze`.`security`.`hide`",
        NOTE,
        f"{ALTER} SET TAGS ('classification' = 'internal', 'area' = 'sales')",
        f"GRANT SELECT ON TABLE {TABLE} TO `Analysts`",
        f"{ALTER} SET OWNER TO `data-eng`",
    ]


def test_the_creation_parses_back_to_its_contract(layout):
    location = "abfss://lake@shop.dfs.core.windows.net/orders"
    wanted = layout(type="EXTERNAL", location=location, comment="All orders", change_data_feed=True)
    tree = sqlglot.parse_one(plan_table_steps(wanted, None)[-1].sql, dialect="databricks")
    assert [part.name for part in tree.this.this.parts] == ["ct_bronze", "shop", "orders"]
    assert [column.name for column in tree.this.expressions] == [
        column.name for column in wanted.columns
    ]
    assert [c.name for c in tree.this.expressions if c.find(exp.NotNullColumnConstraint)] == ["id"]
    assert tree.find(exp.LocationProperty).name == location
    assert tree.find(exp.SchemaCommentProperty).name == "All orders"
    assert tree.find(exp.PartitionedByProperty).find(exp.Identifier).name == "_ingested_date"
    properties = {
        p.name: p.text("value") for p in tree.find_all(exp.Property) if type(p) is exp.Property
    }
    assert properties["delta.enableChangeDataFeed"] == "true"


@pytest.mark.parametrize(
    ("columns", "keys", "expected"),
    [
        ([ID, EMAIL], {}, []),
        ([ID, EMAIL], {"comment": "New"}, [f"COMMENT ON TABLE {TABLE} IS 'New'"]),
        ([ID, EMAIL | {"comment": "Work"}], {}, [f"{ALTER} ALTER COLUMN `email` COMMENT 'Work'"]),
        ([ID | {"nullable": True}, EMAIL], {}, [f"{ALTER} ALTER COLUMN `id` DROP NOT NULL"]),
        (
            [ID, EMAIL, {"name": "n", "type": "DATE"}],
            {},
            [f"{ALTER} ADD COLUMNS (`n` DATE AFTER `email`)"],
        ),
        (
            [ID, {"name": "mail", "type": "STRING", "renamed_from": "email"}],
            {},
            [
                f"{ALTER} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')",
                f"{ALTER} RENAME COLUMN `email` TO `mail`",
            ],
        ),
    ],
)
def test_a_stored_table_gets_only_what_differs(layout, columns, keys, expected):
    stored = stored_as(layout())
    assert statements(plan_table_steps(layout(columns, **keys), stored, DATABRICKS)) == expected


@pytest.mark.parametrize(
    ("drift", "expected"),
    [
        ({}, []),
        (
            {
                "tags": IN_PLACE.tags | {"theirs": "stays"},
                "grants": IN_PLACE.grants | {("MODIFY", "theirs")},
            },
            [],
        ),
        ({"owner": "other"}, [f"{ALTER} SET OWNER TO `data-eng`"]),
        ({"tags": IN_PLACE.tags | {"area": "old"}}, [f"{ALTER} SET TAGS ('area' = 'sales')"]),
        ({"grants": frozenset()}, [f"GRANT SELECT ON TABLE {TABLE} TO `Analysts`"]),
        ({"masks": IN_PLACE.masks | {"id": "a.b.c"}}, []),
        ({"our_masks": {}}, []),
        (
            {
                "masks": IN_PLACE.masks | {"id": "a.b.theirs"},
                "our_masks": IN_PLACE.masks | {"id": "a.b.c"},
            },
            [NOTE],
        ),
        (
            {
                "masks": IN_PLACE.masks | {"id": "a.b.c"},
                "our_masks": IN_PLACE.masks | {"id": "a.b.c"},
            },
            [f"{ALTER} ALTER COLUMN `id` DROP MASK", NOTE],
        ),
        (
            {"masks": {"email": "a.b.earlier"}, "our_masks": {"email": "a.b.earlier"}},
            [f"{ALTER} ALTER COLUMN `email` SET MASK `ct_bronze`.`security`.`hide`", NOTE],
        ),
    ],
)
def test_access_gets_only_what_differs(layout, drift, expected):
    assert (
        statements(plan_access_steps(layout([ID, MASKED], **GOVERNED), replace(IN_PLACE, **drift)))
        == expected
    )


@pytest.mark.parametrize(
    ("mask", "function"),
    [
        ("hide", "`ct_bronze`.`shop`.`hide`"),
        ("main.security.hide", "`main`.`security`.`hide`"),
        ("`my-catalog`.security.`a``b`", "`my-catalog`.`security`.`a``b`"),
    ],
)
def test_a_mask_is_looked_for_beside_its_table(layout, mask, function):
    steps = plan_access_steps(layout([ID, EMAIL | {"mask": mask}]), Access())
    assert statements(steps)[:1] == [f"{ALTER} ALTER COLUMN `email` SET MASK {function}"]


def test_someone_elses_mask_is_not_replaced(layout):
    (step,) = plan_access_steps(layout([ID, MASKED]), Access(masks={"email": "main.admin.strict"}))
    assert step.sql is None and "main.admin.strict, which dkops did not set" in step.refusal


def test_our_mask_stays_ours_when_its_column_is_renamed(layout):
    held = Access(
        masks={"mail": "ct_bronze.security.hide"}, our_masks={"mail": "ct_bronze.security.hide"}
    )
    assert statements(plan_access_steps(layout([ID, MASKED | {"renamed_from": "mail"}]), held)) == [
        NOTE
    ]


@pytest.mark.parametrize(
    ("contract", "held", "expected"),
    [
        (["REVOKE SELECT"], [], []),
        (["REVOKE SELECT"], ["SELECT", "MODIFY"], ["REVOKE SELECT"]),
        (["GRANT SELECT", "REVOKE SELECT"], [], []),
        (["REVOKE ALL PRIVILEGES"], ["SELECT"], ["REVOKE ALL PRIVILEGES"]),
        (["REVOKE ALL PRIVILEGES"], ["MANAGE"], []),
        (
            ["GRANT SELECT", "REVOKE ALL PRIVILEGES"],
            ["SELECT", "MODIFY"],
            ["REVOKE ALL PRIVILEGES", "GRANT SELECT"],
        ),
        (["GRANT SELECT", "REVOKE ALL PRIVILEGES"], ["SELECT"], []),
        (["REVOKE MODIFY", "REVOKE ALL PRIVILEGES"], ["ALL PRIVILEGES"], ["REVOKE ALL PRIVILEGES"]),
        (["REVOKE MANAGE"], ["ALL PRIVILEGES", "MANAGE"], ["REVOKE MANAGE"]),
    ],
)
def test_privileges_end_as_the_contract_says(layout, contract, held, expected):
    access = Access(grants=frozenset((action, "bi") for action in held))
    found = statements(plan_access_steps(layout(permissions=permissions(*contract)), access))
    assert found == [
        f"{head} ON TABLE {TABLE} {'TO' if 'GRANT' in head else 'FROM'} `bi`" for head in expected
    ]
    for statement in found:
        assert isinstance(
            sqlglot.parse_one(statement, dialect="databricks"), exp.Grant | exp.Revoke
        )


def test_a_revocation_that_all_privileges_would_defeat_is_refused(layout):
    held = Access(grants=frozenset({("ALL PRIVILEGES", "bi")}))
    (step,) = plan_access_steps(layout(permissions=permissions("REVOKE SELECT")), held)
    assert (step.sql, step.description) == (None, "revoke SELECT from bi")
    assert "ALL PRIVILEGES would still give it" in step.refusal


@pytest.mark.parametrize(
    ("column", "held", "verb"), [(EMAIL, [], "GRANT"), (MASKED, [("SELECT", "bi")], "REVOKE")]
)
def test_quarantine_has_the_grants_of_its_table_unless_that_has_masks(orders, column, held, verb):
    project, entity = orders([ID, column], permissions=permissions("GRANT SELECT"))
    (statement,) = statements(
        plan_access_steps(
            build_quarantine_layout(project.graph, entity), Access(grants=frozenset(held))
        )
    )
    assert statement.startswith(f"{verb} SELECT ON TABLE `ct_bronze`.`shop`.`orders_quarantine`")


@pytest.mark.parametrize(
    "text", ["it's", "x'; DROP TABLE t; --", "x`; DROP TABLE t; --", "ends in \\", "año /* é"]
)
def test_hostile_text_stays_one_name_or_string(orders, text):
    def tokens(value):
        column = {
            "name": value,
            "type": "STRING",
            "comment": value,
            "mask": f"`{value.replace('`', '``')}`",
        }
        keys = {
            "comment": value,
            "owner": value,
            "schema": value,
            "tags": {"k": value},
            "properties": {"k": value},
        }
        grants = [{"action": "SELECT", "principal": value}]
        found = creation(*orders([ID, column], permissions=grants, **keys))
        return [
            (token.token_type, "TEXT" if token.text == value else token.text)
            for statement in found
            if "'dkops.masks'" not in statement  # which holds the text inside JSON
            for token in sqlglot.tokenize(statement, dialect="databricks")
        ]

    hostile = tokens(text)
    assert hostile == tokens("two words" if " " in text else "word")
    assert {kind for kind, value in hostile if value == "TEXT"} == {
        TokenType.STRING,
        TokenType.IDENTIFIER,
    }


@pytest.mark.parametrize(
    "row",
    [
        {
            "SCHEMA_NAME": "shop",
            "MASK_CATALOG": "main",
            "MASK_SCHEMA": "security",
            "MASK_NAME": "Hide",
        },
        {"table_schema": "shop", "mask_name": "main.security.hide"},
    ],
)
def test_both_shapes_of_the_masks_view_are_read(row):
    elsewhere = {"table_schema": "other", "mask_name": "a.b.c"}
    assert [parse_mask_function(found) for found in rows_in_schema([elsewhere, row], "shop")] == [
        "main.security.hide"
    ]


def test_inherited_grants_are_not_the_tables_own():
    shown = [("BI", "ALL_PRIVILEGES", "TABLE", "c.s.t"), ("all", "SELECT", "SCHEMA", "c.s")]
    assert direct_grants(shown) == {("ALL PRIVILEGES", "bi")}


CSV = {"header": "true", "escape": '"', "multiLine": "true"}


@pytest.mark.parametrize(
    ("format", "given", "added"),
    [
        ("json", {}, {}),
        ("csv", {}, CSV),
        (
            "csv",
            {"HEADER": "false", "sep": ";"},
            {"HEADER": "false", "sep": ";", "escape": '"', "multiLine": "true"},
        ),
        (
            "json",
            {"mode": "DROPMALFORMED", "badRecordsPath": "/bad", "IGNORECORRUPTFILES": "true"},
            {},
        ),
        ("json", {"inferSchema": "true", "cloudFiles.inferColumnTypes": "true"}, {}),
        (
            "json",
            {"cloudFiles.schemaEvolutionMode": "rescue"},
            {"cloudFiles.schemaEvolutionMode": "rescue"},
        ),
    ],
)
def test_auto_loader_takes_the_contracts_options_but_never_infers_types(format, given, added):
    always = {
        "cloudFiles.format": format,
        "cloudFiles.schemaLocation": "/Volumes/c/s/v/schema",
        "cloudFiles.schemaEvolutionMode": "addNewColumns",
        "cloudFiles.inferColumnTypes": "false",
        "cloudFiles.schemaHints": "_corrupt_record STRING",
        "columnNameOfCorruptRecord": "_corrupt_record",
        "rescuedDataColumn": "_rescued_data",
        "mode": "PERMISSIVE",
        "ignoreCorruptFiles": "false",
        "ignoreMissingFiles": "false",
    }
    assert (
        cloud_files_options(Source(format=format, options=given), "/Volumes/c/s/v")
        == always | added
    )


def test_a_record_that_auto_loader_could_not_parse_is_invalid_and_keeps_its_text(
    orders, shop, spark
):
    orders()
    shop.bronze("orders", [ID], ingest_type="streaming")
    entity = (project := shop.project()).entity("bronze_orders")
    origin = "'a.json' dkops_source, 1L dkops_file, 1L dkops_row"
    drained = spark.sql(
        f"SELECT *, {origin} FROM VALUES ('1', NULL), (NULL, '{{bro') t(id, _corrupt_record)"
    )
    view = TableRun(Engine(project), entity, RunOptions.of_today()).view()
    pull = _describe_pull(view, entity.producer, drained)
    assert list(pull.fields) == ["id"]
    judged = drained.selectExpr("id", pull.text, f"{pull.error} IS NOT NULL").collect()
    assert set(map(tuple, judged)) == {("1", None, False), (None, "{bro", True)}


def test_a_tag_key_that_unity_catalog_refuses_is_a_finding(orders, shop):
    orders()
    shop.bronze("orders", [ID], table={"tags": {"cost-center": "7"}})
    assert [
        'Write "cost_center"' in str(mistake) for mistake in inspect_project(shop.root).mistakes
    ] == [True]


def test_a_file_reaches_a_volume_only_once_it_is_whole(orders, tmp_path):
    with Staging(Engine(orders()[0]), str(tmp_path / "volume")).local(
        str(tmp_path / "volume/a")
    ) as local:
        (local / "part").write_text("whole")
        assert not (tmp_path / "volume").exists()
    assert (tmp_path / "volume/a/part").read_text() == "whole"
