"""A path that lies in a known table is that table, whatever it is called."""

import dagster as dg
import pytest

from dkops_assets import build_definitions
from dkops_assets.graph.model import Key
from tests.mesh import ORDERS

E, W = "error", "warning"
SILVER = "sales/silver/orders/orders"
COPY = Key("web-shop", "bronze_copy")


def copy(mesh, path, **table):
    mesh.web.bronze("copy", ORDERS, "parquet", {"path": path}, table)


@pytest.mark.parametrize(
    "path", [SILVER, f"{SILVER}/", f"{SILVER}/region=north", f"sales/gold/../../{SILVER}"]
)
def test_an_input_under_another_name(mesh, path):
    mesh.policy(access={"confidential": ["sales"]}, rules={"gold_is_read": "off"})
    mesh.best(entity="gold_orders", domain="partner", path=path)
    found = [(rule, severity) for rule, severity, _ in mesh.findings()]
    assert found == [("access", E), ("domain_boundary", E), ("input_resolves", W)]
    assert mesh.report().classification[Key("web-shop", "gold_best")] == "confidential"


def test_a_renamed_gold_input_is_read_after_its_table(mesh):
    mesh.best(entity="gold_theirs", domain="partner", path="sales/gold/totals/totals")
    [finding] = mesh.report().findings
    assert 'Write "entity: gold_totals" and "domain: sales"' in finding.message
    graph = build_definitions(mesh.root).resolve_asset_graph()
    assert graph.get(dg.AssetKey(["web-shop", "gold_best"])).parent_keys == {
        dg.AssetKey(["sales", "gold_totals"])
    }


@pytest.mark.parametrize(
    "path",
    [
        f"{{path.lake}}/{SILVER}",
        f"{{path.lake}}/{SILVER}/region=north/*.parquet",
        "{path.lake}/sales/silver/*/orders",
        "{path.lake}/sales/silver",
        "{path.lake}/sales/silver/**/*.parquet",
        "{path.lake}/sales/_quarantine/silver_orders",
        f"file://ROOT/.lake/{SILVER}",
        "ROOT/link/orders/orders",
    ],
)
def test_a_source_path_in_another_domains_silver(mesh, path):
    (mesh.root / "link").symlink_to(mesh.root / ".lake/sales/silver")
    mesh.policy(access={"confidential": ["sales", "web-shop"]})
    copy(mesh, path.replace("ROOT", str(mesh.root)))
    assert mesh.findings() == [("domain_boundary", E, "bronze_copy")]
    assert mesh.report().classification[COPY] == "confidential"


@pytest.mark.parametrize(
    "path", [f"{SILVER}_archive", "sales/silver/*/returns", "web-shop/bronze/copy/copy"]
)
def test_a_source_path_in_no_other_table(mesh, path):
    copy(mesh, f"{{path.lake}}/{path}")
    assert (mesh.findings(), mesh.report().classification[COPY]) == ([], None)


@pytest.mark.parametrize(
    ("format", "path"), [("csv", "{path.lake}/sales"), ("parquet", "../../..")]
)
def test_a_source_path_above_tables_whose_files_it_does_not_read(mesh, format, path):
    mesh.web.bronze("copy", ORDERS, format, {"path": path})
    assert mesh.findings() == []


def test_a_source_path_answers_to_classification_and_access_but_not_to_layers(mesh):
    copy(mesh, "{path.lake}/sales/gold/totals/totals")
    assert mesh.findings() == []
    mesh.policy(access={"confidential": ["sales"]})
    copy(mesh, "{path.lake}/sales/gold/totals/totals", classification="public")
    assert sorted(finding.rule for finding in mesh.report().get_own_findings(COPY)) == [
        "access",
        "classification",
    ]


def test_a_source_path_that_leads_back_is_no_cycle(mesh):
    mesh.sales.bronze("orders", ORDERS, "delta", {"path": "{path.lake}/sales/gold/totals/totals"})
    mesh.totals(classification="restricted")
    assert (mesh.findings(), set(mesh.report().classification.values())) == ([], {"restricted"})


def test_one_bucket_under_two_schemes(mesh):
    mesh.orders(type="EXTERNAL", location=f"s3://lake/{SILVER}")
    copy(mesh, f"s3a://lake/{SILVER}")
    assert mesh.findings() == [("domain_boundary", E, "bronze_copy")]


def test_a_table_contract_over_another_domains_table(mesh):
    mesh.web.table("silver", "mine", ORDERS, type="EXTERNAL", location=f"{{path.lake}}/{SILVER}")
    assert ("domain_boundary", E, "silver_mine") in mesh.findings()
    assert mesh.report().classification[Key("web-shop", "silver_mine")] == "confidential"
