"""Table contracts in and out of the Open Data Contract Standard."""

import yaml

from dkops_assets.authoring.odcs.documents import read_odcs_document
from tests.support import Shop

HEAD = {
    "apiVersion": "v3.1.0",
    "kind": "DataContract",
    "id": "x",
    "version": "1.0.0",
    "status": "active",
}
ORDERS = {
    "name": "Orders",
    "physicalName": "orders",
    "quality": [{"metric": "rowCount", "mustBeGreaterThan": 0, "severity": "error"}],
    "properties": [
        {
            "name": "id",
            "logicalType": "integer",
            "physicalType": "int8",
            "primaryKey": True,
            "required": True,
        },
        {
            "name": "total",
            "physicalType": "float",
            "logicalType": "number",
            "logicalTypeOptions": {"minimum": 0},
        },
        {
            "name": "buyer",
            "logicalType": "string",
            "classification": "confidential",
            "relationships": [{"to": "people.id"}],
        },
        {
            "name": "shop",
            "logicalType": "string",
            "relationships": [{"to": "shops.id"}],
            "businessName": "Shop",
        },
        {
            "name": "tags",
            "logicalType": "array",
            "items": {"logicalType": "object", "properties": [{"name": "k"}]},
        },
    ],
}
PEOPLE = {
    "name": "people",
    "properties": [{"name": "id", "physicalType": "varchar(9)", "classification": "pii"}],
}


def test_an_import_maps_what_it_can_and_lists_the_rest(shop):
    shop.cli("init")
    roles = [{"role": "everyone", "access": "read"}]
    file = shop.write(
        "in.yaml", HEAD | {"schema": [ORDERS, PEOPLE], "roles": roles, "team": {"name": "sales"}}
    )
    said = shop.cli("odcs", "import", file, "--tier", "silver").stderr
    assert all(
        text in said
        for text in ("roles", "orders.shop.businessName", "(to shops.id)", "no class pii")
    )
    orders, people = (
        shop.project().entity(f"silver_{name}").table for name in ("orders", "people")
    )
    assert [column.type for column in orders.columns] == [
        "LONG",
        "DOUBLE",
        "STRING",
        "STRING",
        "ARRAY<STRUCT<k: STRING>>",
    ]
    assert [(check.condition, check.on_failure) for check in orders.checks] == [
        ("`total` >= 0", "warn"),
        ("buyer references silver_people(id)", "warn"),
        ("count(*) > 0", "fail"),
    ]
    assert (orders.primary_key, orders.owner, orders.permissions) == (("id",), "sales", ())
    assert (orders.classification, people.classification) == ("confidential", "restricted")
    assert "already exists" in shop.cli("odcs", "import", file, "--tier", "silver", status=1).stderr


def test_a_contract_comes_back_whole_and_holds_no_secret(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNATURE", "s3cr3t")
    spec = [
        {
            "name": "id",
            "type": "int",
            "nullable": False,
            "aliases": ["ID no."],
            "comment": "yes: no",
        },
        {"name": "x", "type": "FLOAT", "default": "1", "mask": "hide"},
        {"name": "m", "type": "MAP<STRING, ARRAY<DECIMAL(9,2)>>"},
        {"name": "day", "type": "DATE", "format": ["dd.MM.yyyy"]},
    ]
    keys = {
        "catalog": "{catalog.bronze}",
        "freshness": "24h",
        "tags": {"a": "b=c", "d": ""},
        "owner": "team:sales",
    }
    keys |= {
        "checks": [{"name": "positive", "expr": "id > 0", "on_failure": "quarantine"}],
        "partitions": [],
    }
    keys |= {
        "permissions": [{"action": "SELECT", "principal": "bi"}],
        "properties": {"signature": "${SIGNATURE}"},
    }
    shop.table(
        "bronze", "orders", spec, primary_key=["day", "id"], classification="internal", **keys
    )
    file = shop.write("out.yaml", shop.cli("odcs", "export", "bronze_orders").stdout)
    assert read_odcs_document(file) and "s3cr3t" not in file.read_text()
    other = Shop(tmp_path / "other")
    other.cli("init")
    assert other.cli("odcs", "import", file, "--tier", "bronze").stderr == ""
    assert (
        other.project().entity("bronze_orders").table
        == shop.project().entity("bronze_orders").table
    )


def test_a_flows_output_is_exported_with_the_class_that_it_inherits(shop):
    shop.table("silver", "o", "id LONG", classification="confidential")
    shop.gold("n", ["silver_o"], "n LONG", "SELECT count(*) AS n FROM silver_o", partition_by=["n"])
    [table] = yaml.safe_load(shop.cli("odcs", "export", "gold_n").stdout)["schema"]
    assert (
        table["name"],
        table["properties"][0]["classification"],
        table["properties"][0]["partitioned"],
    ) == (
        "n",
        "confidential",
        True,
    )


def test_an_invalid_file_gets_its_errors_with_their_paths_and_nothing_is_written(shop):
    shop.cli("init")
    bad = {"name": "t", "properties": [{"name": "a"}, {"name": "b", "required": "maybe"}]}
    file = shop.write(
        "in.yaml",
        {key: value for key, value in HEAD.items() if key != "status"} | {"schema": [PEOPLE, bad]},
    )
    errors = shop.cli("odcs", "import", file, "--tier", "bronze", status=1).stderr.splitlines()[1:]
    assert sorted(error.partition(" (line")[0].strip() for error in errors) == [
        "schema[1].properties[1].required",
        "the document",
    ]
    assert not (shop.root / "tables").exists()


def test_what_other_databases_mean_by_a_type_and_a_nested_rule_are_not_lost_in_silence(shop):
    shop.write("dkops.yaml", {})
    zip_code = {"name": "zip", "logicalType": "string", "required": True}
    properties = [
        {
            "name": "at",
            "logicalType": "timestamp",
            "physicalType": "DATE",
            "classification": "restricted",
        },
        {"name": "text", "logicalType": "string", "physicalType": "LONG"},
        {"name": "n", "logicalType": "integer", "physicalType": "bigint unsigned"},
        {
            "name": "x",
            "logicalType": "number",
            "logicalTypeOptions": {"minimum": 0, "exclusiveMinimum": True},
        },
        {"name": "address", "logicalType": "object", "properties": [zip_code]},
    ]
    lowered = [{"property": "dkops.classification", "value": "public"}]
    head = {
        "apiVersion": "v3.0.2",
        "kind": "DataContract",
        "id": "a",
        "version": "1",
        "status": "active",
    }
    file = shop.write(
        "in.yaml",
        head | {"schema": [{"name": "t", "properties": properties, "customProperties": lowered}]},
    )
    said = shop.cli("odcs", "import", file, "--tier", "silver").stderr
    table = shop.project().entity("silver_t").table
    assert [column.type for column in table.columns[:3]] == ["TIMESTAMP", "STRING", "DECIMAL(20,0)"]
    assert (table.classification, table.checks[0].expr) == ("restricted", "`x` > 0")
    assert "DATE became TIMESTAMP" in said and "t.address.zip.required" in said
