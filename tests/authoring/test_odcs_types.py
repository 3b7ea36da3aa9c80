"""An imported type holds every value of its server's type, and a rule keeps its meaning."""

from datetime import datetime
from decimal import Decimal

import pytest
import yaml

from dkops_assets.authoring.odcs.importer import Importer
from dkops_assets.contracts.models.policy import Policy

HEAD = {
    "apiVersion": "v3.1.0",
    "kind": "DataContract",
    "id": "x",
    "version": "1.0.0",
    "status": "active",
}


def imported(servers, **described):
    document = {"servers": [{"type": kind} for kind in servers.split()]}
    importer = Importer(
        document | {"schema": [{"name": "t", "properties": [{"name": "c"} | described]}]},
        "silver",
        Policy(),
    )
    return importer.tables()[0], importer.warnings


@pytest.mark.parametrize(
    ("servers", "physical", "expected"),
    [
        ("sqlserver", "tinyint", "SHORT"),
        ("sqlserver", "smallmoney", "DECIMAL(10,4)"),
        ("synapse", "money", "DECIMAL(19,4)"),
        ("sqlserver", "nvarchar(max)", "STRING"),
        ("sqlserver", "datetimeoffset(3)", "TIMESTAMP"),
        ("sqlserver", "timestamp", "BINARY"),
        ("snowflake", "INTEGER", "DECIMAL(38,0)"),
        ("snowflake", "NUMBER", "DECIMAL(38,0)"),
        ("snowflake", "REAL", "DOUBLE"),
        ("bigquery", "INTEGER", "LONG"),
        ("bigquery", "NUMERIC", "DECIMAL(38,9)"),
        (
            "bigquery",
            "ARRAY<STRUCT<n INT, at DATETIME>>",
            "ARRAY<STRUCT<n: LONG, at: TIMESTAMP_NTZ>>",
        ),
        ("mysql", "int(10) unsigned", "LONG"),
        ("mysql", "bigint unsigned zerofill", "DECIMAL(20,0)"),
        ("mysql", "serial", "DECIMAL(20,0)"),
        ("oracle", "DATE", "TIMESTAMP_NTZ"),
        ("oracle", "NUMBER(5,-2)", "DECIMAL(7,0)"),
        ("oracle", "NUMBER(*,2)", "DECIMAL(38,2)"),
        ("oracle", "VARCHAR2(9 CHAR)", "VARCHAR(9)"),
        ("postgres", "timestamp", "TIMESTAMP_NTZ"),
        ("postgres", "timestamp(3) with time zone", "TIMESTAMP"),
        ("postgres", "int8[]", "ARRAY<LONG>"),
        ("clickhouse", "Nullable(UInt64)", "DECIMAL(20,0)"),
        ("clickhouse", "Map(String, Decimal64(4))", "MAP<STRING, DECIMAL(18,4)>"),
        ("exasol", "BIGINT", "DECIMAL(36,0)"),
        ("vertica", "SMALLINT", "LONG"),
        ("postgres snowflake", "int", "DECIMAL(38,0)"),
        ("s3", "tinyint", "SHORT"),
    ],
)
def test_a_type_is_read_as_its_server_means_it(servers, physical, expected):
    table, warnings = imported(servers, physicalType=physical)
    assert (table["columns"][0]["type"], warnings) == (expected, [])


@pytest.mark.parametrize(
    ("servers", "physical"),
    [
        ("oracle", "NUMBER"),
        ("postgres", "numeric"),
        ("mysql", "decimal(65,30)"),
        ("duckdb", "HUGEINT"),
        ("", "odd"),
    ],
)
def test_a_number_that_no_decimal_holds_stays_text_and_keeps_its_bounds(servers, physical):
    table, [warning] = imported(
        servers, physicalType=physical, logicalType="number", logicalTypeOptions={"minimum": 0}
    )
    assert (table["columns"][0]["type"], table["checks"][0]["expr"]) == (
        "STRING",
        "try_cast(`c` AS DOUBLE) >= 0",
    )
    assert f"{physical} became STRING" in warning


def test_between_leaves_out_both_ends_also_after_an_export(shop):
    rules = [
        {"metric": "rowCount", "mustBeBetween": [1, 3]},
        {"metric": "rowCount", "mustNotBeBetween": [5, 9]},
    ]
    shop.cli("init")
    file = shop.write(
        "in.yaml",
        HEAD | {"schema": [{"name": "t", "properties": [{"name": "c"}], "quality": rules}]},
    )
    shop.cli("odcs", "import", file, "--tier", "silver")
    conditions = ["count(*) > 1 AND count(*) < 3", "count(*) <= 5 OR count(*) >= 9"]
    assert [
        check.aggregate for check in shop.project().entity("silver_t").table.checks
    ] == conditions
    [table] = yaml.safe_load(shop.cli("odcs", "export", "silver_t").stdout)["schema"]
    assert all(
        condition in rule["query"]
        for condition, rule in zip(conditions, table["quality"], strict=True)
    )


@pytest.mark.spark
def test_the_extreme_values_of_imported_types_load(shop):
    values = {
        "tinyint": "255",
        "smallmoney": "-214748.3648",
        "datetime2": "2026-03-29 02:30:00.1234560",
    }
    spec = [imported("sqlserver", name=kind, physicalType=kind)[0]["columns"][0] for kind in values]
    shop.write("dkops.yaml", {"timezone": "Europe/Madrid"})
    shop.bronze("t", spec, "csv")
    shop.land("t/1.csv", f"{','.join(values)}\n{','.join(values.values())}\n")
    shop.run()
    in_the_skipped_hour = datetime(2026, 3, 29, 2, 30, 0, 123456)
    assert shop.rows("bronze_t", " ".join(values)) == [
        (255, Decimal("-214748.3648"), in_the_skipped_hour)
    ]
