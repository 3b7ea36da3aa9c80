"""What governance means for a write: the errors that stop it, and the grants that it may issue."""

from datetime import date

import pytest

from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import inspect_project
from dkops_assets.tables.schema.layout import build_quarantine_layout
from tests.mesh import ORDERS
from tests.support import columns

BRONZE, SILVER = Key("sales", "bronze_orders"), Key("sales", "silver_orders")
TOTALS, BEST = Key("sales", "gold_totals"), Key("web-shop", "gold_best")
WAIVER = {"rule": "access", "entity": "silver_orders", "reason": "audit", "until": "2030-06-30"}


def grant(principal, action="SELECT", operation="GRANT"):
    return {"principal": principal, "action": action, "operation": operation}


@pytest.mark.parametrize("enabled", [True, False])
def test_an_error_stops_its_entity_and_all_that_is_downstream(mesh, enabled):
    table = {"classification": "public"}
    mesh.sales.silver(
        "orders", "bronze_orders", ORDERS, merge_keys=["order_id"], table=table, enabled=enabled
    )
    report = mesh.report()
    assert (report.gate(BRONZE), report.gate(SILVER)) == ([], list(report.findings))
    for key in (TOTALS, BEST):
        [error] = report.gate(key)
        assert (error.rule, error.entity) == ("classification", "silver_orders")
        assert error.message.startswith(
            f"sales.silver_orders, upstream of {key.entity}, has an error: "
        )


def test_an_error_follows_a_source_path(mesh):
    mesh.totals(classification="public")
    mesh.web.bronze("copy", ORDERS, "delta", {"path": "{path.lake}/sales/gold/totals/totals"})
    assert [error.entity for error in mesh.report().gate(Key("web-shop", "bronze_copy"))] == [
        "gold_totals"
    ]


def test_a_warning_stops_nothing_and_stays_with_its_entity(mesh):
    mesh.orders(classification="public")
    mesh.policy(rules={"classification": "warning"})
    report = mesh.report()
    assert report.gate(SILVER) == report.gate(TOTALS) == report.list_write_findings(TOTALS) == []
    assert [finding.severity for finding in report.list_write_findings(SILVER)] == ["warning"]


@pytest.mark.parametrize(
    ("table", "policy", "kept"),
    [
        ({}, {}, ["Sales", "interns"]),
        ({"classification": "public"}, {}, ["Sales", "interns"]),
        ({"classification": "restricted"}, {}, ["Sales", "everyone", "interns"]),
        ({"classification": "restrictd"}, {"access": {"restricted": []}}, ["interns"]),
        ({}, {"rules": {"access": "warning"}}, ["Sales", "everyone", "interns"]),
        ({}, {"waivers": [WAIVER]}, ["Sales", "everyone", "interns"]),
        ({}, {"waivers": [WAIVER | {"until": "2029-01-01"}]}, ["Sales", "interns"]),
    ],
)
def test_forbidden_grants_are_taken_out(mesh, table, policy, kept):
    mesh.orders(
        permissions=[grant("Sales"), grant("everyone"), grant("interns", operation="REVOKE")],
        **table,
    )
    mesh.policy(**{"access": {"confidential": ["sales"]}} | policy)
    entity = mesh.report(date(2030, 1, 1)).remove_forbidden_grants(
        mesh.project().entity("silver_orders")
    )
    assert [permission.principal for permission in entity.table.permissions] == kept


def test_no_grant_stays_under_a_policy_that_cannot_be_loaded(mesh):
    mesh.orders(permissions=[grant("Sales"), grant("interns", operation="REVOKE")])
    mesh.policy(acess={"confidential": []})
    project = inspect_project(mesh.root)
    entity = evaluate(project).remove_forbidden_grants(project.entity("silver_orders"))
    assert [permission.principal for permission in entity.table.permissions] == ["interns"]


def test_the_table_of_a_disabled_flow_that_nothing_reads_is_governed_when_written(mesh):
    mesh.policy(access={"restricted": []})
    table = {"classification": "restricted", "permissions": [grant("everyone")]}
    mesh.sales.bronze("old", ORDERS, table=table, enabled=False)
    report, old = mesh.report(), mesh.project().entity("bronze_old")
    assert (report.findings, [error.rule for error in report.gate(old.key)]) == ((), ["access"])
    assert report.remove_forbidden_grants(old).table.permissions == ()


@pytest.mark.parametrize(
    ("source", "operation"),
    [
        ({}, "REVOKE"),
        ({"permissions": [grant("Analysts")]}, "GRANT"),
        ({"permissions": [grant("analysts", "ALL PRIVILEGES")]}, "GRANT"),
        ({"owner": "analysts"}, "GRANT"),
        ({"permissions": [grant("auditors")]}, "REVOKE"),
        ({"permissions": [grant("analysts", "MODIFY")]}, "REVOKE"),
        (
            {"permissions": [grant("analysts"), grant("analysts", "ALL PRIVILEGES", "REVOKE")]},
            "REVOKE",
        ),
        (
            {
                "permissions": [grant("analysts")],
                "columns": [c | {"mask": "hide"} for c in columns(ORDERS)],
            },
            "REVOKE",
        ),
    ],
)
def test_a_quarantine_is_granted_only_to_readers_of_the_source(mesh, source, operation):
    mesh.orders("order_id LONG!; region STRING", permissions=[grant("analysts")])
    mesh.sales.bronze("orders", ORDERS, table=source)
    project = mesh.project()
    [permission] = build_quarantine_layout(
        project.graph, project.entity("silver_orders")
    ).table.permissions
    assert (permission.principal, permission.operation) == ("analysts", operation)


@pytest.mark.parametrize(("source", "owner"), [({}, ""), ({"owner": "analysts"}, "team:analysts")])
def test_a_quarantine_is_given_only_to_an_owner_who_may_read_the_source(mesh, source, owner):
    mesh.orders(owner="team:analysts")
    mesh.sales.bronze("orders", ORDERS, table=source)
    project = mesh.project()
    assert (
        build_quarantine_layout(project.graph, project.entity("silver_orders")).table.owner == owner
    )
