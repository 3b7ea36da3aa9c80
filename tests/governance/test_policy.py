"""Severities, waivers, the spread of classifications, and mistakes in the policy itself."""

from datetime import date

import pytest

from dkops_assets import ContractError
from dkops_assets.graph.model import Key
from tests.mesh import ORDERS

WAIVER = {
    "rule": "classification",
    "entity": "sales.gold_totals",
    "reason": "summed",
    "until": "2030-06-30",
}
BEST, BEFORE = Key("web-shop", "gold_best"), date(2030, 1, 1)


@pytest.mark.parametrize(
    ("level", "found"), [("error", ["error"]), ("warning", ["warning"]), ("off", [])]
)
def test_the_policy_sets_a_rules_severity(mesh, level, found):
    mesh.site()
    mesh.write("governance.yaml", f"rules: {{gold_is_read: {level}}}")
    assert [finding.severity for finding in mesh.report().get_own_findings(BEST)] == found


@pytest.mark.parametrize(
    ("today", "found", "spreads"),
    [
        (date(2030, 6, 16), [], "public"),
        (date(2030, 6, 17), ["warning"], "public"),
        (date(2030, 6, 30), ["warning"], "public"),
        (date(2030, 7, 1), ["error"], "confidential"),
    ],
)
def test_a_waiver_warns_for_its_last_14_days_and_then_ends(mesh, today, found, spreads):
    mesh.totals(classification="public")
    mesh.policy(waivers=[WAIVER])
    report = mesh.report(today)
    assert [finding.severity for finding in report.findings] == found
    assert all("2030-06-30" in finding.message for finding in report.findings)
    assert report.classification[BEST] == spreads


@pytest.mark.parametrize(
    ("waivers", "excused"),
    [
        ([{"entity": "gold_totals"}], True),
        ([{}, {"until": "2020-01-01"}], True),
        ([{"rule": "access"}], False),
        ([{"entity": "web_shop.gold_best"}], False),
    ],
)
def test_a_waiver_covers_one_rule_of_one_entity(mesh, waivers, excused):
    mesh.totals(classification="public")
    mesh.policy(waivers=[WAIVER | waiver for waiver in waivers])
    assert mesh.findings(BEFORE) == (
        [] if excused else [("classification", "error", "gold_totals")]
    )


def test_a_misspelt_class_cannot_be_excused(mesh):
    mesh.totals(classification="pubic")
    mesh.policy(waivers=[WAIVER], rules={"classification": "off"})
    [finding] = mesh.report(BEFORE).findings
    assert finding.severity == "error"
    assert 'Did you mean "public"?' in finding.message


def test_a_class_that_is_too_low_hides_nothing_downstream(mesh):
    mesh.orders(classification="public")
    mesh.totals(classification="internal")
    assert [entity for _, _, entity in mesh.findings()] == ["gold_totals", "silver_orders"]
    assert mesh.report().classification[BEST] == "confidential"


@pytest.mark.parametrize("default", [None, "internal"])
def test_a_source_that_declares_no_class_gets_the_default(mesh, default):
    mesh.sales.bronze("orders", ORDERS)
    mesh.policy(default_classification=default)
    assert set(mesh.report().classification.values()) == {default}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("rules: [", "not valid YAML"),
        ("rules: {gold_is_red: error}", 'Did you mean "gold_is_read"?'),
        ("rules: {access: fatal}", '"fatal" is not allowed'),
        ("acces: {}", 'Did you mean "access"?'),
        ("access: {confidental: [sales]}", 'Did you mean "confidential"?'),
        ("access: {confidential: }", "must be a list"),
        ("access: {confidential: 'sales, hr'}", "Write a list"),
        ("default_classification: secret", '"secret" is not a classification'),
        ("classifications: []", "must not be empty"),
        ("classifications: [public, confidential, Public]", "2 times"),
        ("waivers: [{rule: access, entity: sales.gold_totals, reason: x}]", "until: is required"),
        (
            "waivers: [{rule: access, entity: sales.gold_totals, reason: x, until: 01/02/2030}]",
            "is not a date",
        ),
        (
            "waivers: [{rule: access, entity: sales.gold_totals, reason: x, until: '86400'}]",
            "is not a date",
        ),
    ],
)
def test_a_malformed_policy_is_one_error_and_nothing_runs(mesh, text, said):
    mesh.write("governance.yaml", f"# the policy\n{text}")
    [finding] = mesh.report().findings
    assert (finding.file, finding.severity) == ("governance.yaml", "error")
    assert finding.line >= 2
    with pytest.raises(ContractError) as raised:
        mesh.project()
    assert said in str(raised.value)


def test_a_waiver_of_an_unknown_entity_warns(mesh):
    mesh.policy(waivers=[WAIVER | {"entity": "sales.gold_total"}])
    [finding] = mesh.report().findings
    assert (finding.file, finding.line, finding.severity) == ("governance.yaml", 2, "warning")
    assert 'Did you mean "sales.gold_totals"?' in finding.message


def test_a_shared_policy_may_waive_for_domains_that_are_not_listed(mesh):
    mesh.write("dkops.yaml", {"domains": ["sales", "web-shop"], "policy": "../rules/policy.yaml"})
    assert mesh.findings() == [("contract", "error", None)]
    mesh.write("../rules/policy.yaml", {"waivers": [WAIVER | {"entity": "hr.gold_pay"}]})
    assert mesh.findings() == []
