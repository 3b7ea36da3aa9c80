"""A disabled flow is not run, and governance still follows the data through it."""

import json

import dagster as dg
import pytest

from dkops_assets import build_definitions
from dkops_assets.graph.flows.kinds import Ingest, Promote
from dkops_assets.graph.model import Key
from dkops_assets.graph.sql.lineage import find_column_sources
from dkops_assets.orchestration.definitions import build_scope_definitions
from dkops_assets.orchestration.local.selection import BadSelection, resolve_selection
from dkops_assets.orchestration.scope import Scope
from tests.mesh import ORDERS

BRONZE, SILVER, BEST = (
    Key("sales", "bronze_orders"),
    Key("sales", "silver_orders"),
    Key("web-shop", "gold_best"),
)


def disable(mesh, *folders, **keys):
    for folder in folders:
        file = mesh.sales.root / f"ingestion/{folder}/orders.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"enabled": False} | keys))


def selected(mesh, text):
    scope = Scope(mesh.project())
    return [key.entity for key in resolve_selection(scope, build_scope_definitions(scope), (text,))]


@pytest.mark.parametrize("folders", [["silver"], ["batch"], ["batch", "silver"]])
def test_classes_and_findings_stay_as_they_were(mesh, folders):
    mesh.policy(access={"confidential": ["sales"]})
    mesh.totals(classification="public")
    before = mesh.findings()
    disable(mesh, *folders)
    assert (
        mesh.findings()
        == before
        == [("access", "error", "gold_best"), ("classification", "error", "gold_totals")]
    )
    assert mesh.report().classification[BEST] == "confidential"


def test_it_keeps_its_producer_inputs_and_lineage(mesh):
    disable(mesh, "silver")
    project = mesh.project()
    silver = project.entity("silver_orders")
    assert (silver.paused, silver.external, type(silver.producer), silver.upstream) == (
        True,
        True,
        Promote,
        (BRONZE,),
    )
    assert find_column_sources(project.graph, silver)["amount"] == ((BRONZE, "amount"),)
    assert not project.entity("bronze_orders").paused


def test_a_variable_can_disable_it(mesh, monkeypatch):
    monkeypatch.setenv("PROMOTE", "false")
    disable(mesh, "silver", enabled="${PROMOTE}")
    assert mesh.project().entity("silver_orders").paused


def test_its_mistakes_are_ignored_and_its_edges_kept(mesh):
    disable(mesh, "silver", filter="${NOT_SET}", merge_keys=["no_such_column"], colour="red")
    assert (mesh.findings(), mesh.report().classification[BEST]) == ([], "confidential")


def test_one_that_nothing_reads_is_found_by_name_only(mesh):
    mesh.sales.bronze("old", ORDERS, enabled=False)
    old = mesh.project().entity("bronze_old")
    assert (old.paused, type(old.producer), old.producer.path) == (
        True,
        Ingest,
        f"{mesh.root}/landing/old",
    )
    assert "bronze_old" not in mesh.cli("ls").stdout
    with pytest.raises(BadSelection, match=r'old\.json has "enabled": false'):
        selected(mesh, "bronze_old")


@pytest.mark.parametrize(
    ("folders", "listed", "run"),
    [
        (["silver"], {"bronze_orders", "silver_orders"}, {"bronze_orders"}),
        (["batch"], {"bronze_orders", "silver_orders"}, {"silver_orders"}),
        (["batch", "silver"], {"silver_orders"}, set()),
    ],
)
def test_its_table_is_an_external_asset_if_an_enabled_flow_reads_it(mesh, folders, listed, run):
    disable(mesh, *folders)
    gold, definitions = {"gold_totals", "gold_best"}, build_definitions(mesh.root)
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    assert {row["entity"] for row in json.loads(mesh.cli("ls", "--json").stdout)} == listed | gold
    assert {
        key.path[-1] for key in graph.get_all_asset_keys() if len(key.path) == 2
    } == listed | gold
    assert {key.path[-1] for key in graph.materializable_asset_keys} == run | gold


def test_dagster_draws_the_edge_and_a_selection_stops_at_it(mesh):
    disable(mesh, "silver")
    graph = build_definitions(mesh.root).resolve_asset_graph()
    assert graph.get(dg.AssetKey(list(SILVER))).parent_keys == {dg.AssetKey(list(BRONZE))}
    assert selected(mesh, "bronze_orders+") == ["bronze_orders"]
    assert (
        selected(mesh, "+gold_best")
        == selected(mesh, "silver_orders+")
        == ["gold_totals", "gold_best"]
    )


def test_the_map_shows_the_edge(mesh):
    disable(mesh, "batch", "silver")
    drawn = json.loads(mesh.cli("map", "--format", "json").stdout)
    assert any({str(BRONZE), str(SILVER)} <= set(edge.values()) for edge in drawn["edges"])
