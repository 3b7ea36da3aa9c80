"""The hook `map_spec`, by which a team gives our assets its own keys, groups, tags and owners."""

import dagster as dg
import pytest

from dkops_assets import ContractError, DkopsProjectComponent, build_definitions
from tests.orchestration.support import Daemon, checks
from tests.support import REPOSITORY, jsonl

EXAMPLE = REPOSITORY / "contracts"


def follow_conventions(spec):
    spec = spec.replace_attributes(key=spec.key.with_prefix("lake"), group_name="lakehouse")
    return spec.merge_attributes(tags={"platform": "delta"}, owners=["team:data"])


def specs_of(definitions):
    return {spec.key: spec for spec in definitions.resolve_all_asset_specs()}


def test_dependencies_lineage_and_checks_follow_the_new_keys():
    usual = build_definitions(EXAMPLE)
    mapped = build_definitions(EXAMPLE, map_spec=follow_conventions)
    dg.Definitions.validate_loadable(mapped)
    specs = specs_of(mapped)
    assert set(specs) == {key.with_prefix("lake") for key in specs_of(usual)}
    for key, before in specs_of(usual).items():
        after = specs[key.with_prefix("lake")]
        assert {dep.asset_key for dep in after.deps} == {
            dep.asset_key.with_prefix("lake") for dep in before.deps
        }
        assert (after.group_name, after.owners) == ("lakehouse", [*before.owners, "team:data"])
        assert after.tags == {**before.tags, "platform": "delta"}
        assert (after.code_version, after.kinds) == (before.code_version, before.kinds)
    revenue = specs[dg.AssetKey(["lake", "sales", "gold_daily_revenue"])]
    lineage = revenue.metadata["dagster/column_lineage"].deps_by_column
    assert {dep.asset_key.path[0] for deps in lineage.values() for dep in deps} == {"lake"}
    assert mapped.resolve_asset_graph().asset_check_keys == {
        check.with_asset_key_prefix("lake")
        for check in usual.resolve_asset_graph().asset_check_keys
    }


def test_a_domains_location_reads_another_domain_under_its_new_key():
    specs = specs_of(build_definitions(EXAMPLE, domain="marketing", map_spec=follow_conventions))
    best_sellers = specs[dg.AssetKey(["lake", "marketing", "gold_best_sellers"])]
    assert ["lake", "sales", "gold_daily_revenue"] in [
        dep.asset_key.path for dep in best_sellers.deps
    ]


def test_sensors_and_steps_work_under_a_hook_that_replaces_key_and_metadata(shop, instance):
    def rename(spec):
        return spec.replace_attributes(key=f"our_{spec.key.path[-1]}", metadata={"ticket": "7"})

    shop.bronze("orders", "id LONG")
    shop.land("orders/1.json", jsonl({"id": 1}))
    daemon = Daemon(shop, instance, map_spec=rename)
    assert daemon.deliveries() == {"our_landing_orders"}
    result = daemon.launch(daemon.request())
    assert checks(result)["our_bronze_orders", "schema"].passed
    assert shop.rows("bronze_orders", "id") == [(1,)]
    assert daemon.request() is None
    assert specs_of(daemon.definitions)[dg.AssetKey("our_bronze_orders")].metadata["ticket"] == "7"


@pytest.mark.spark
def test_a_hand_written_asset_finds_its_tables_by_their_new_keys(shop):
    shop.bronze("orders", "id LONG")
    shop.table("gold", "copy", "id LONG")
    shop.land("orders/1.json", jsonl({"id": 1}))

    @dg.asset(key="GOLD_COPY", ins={"rows": dg.AssetIn("BRONZE_ORDERS")}, io_manager_key="dkops_io")
    def copy(rows):
        return rows.select("id")

    def shout(spec):
        return spec.replace_attributes(key=spec.key.path[-1].upper())

    definitions = build_definitions(shop.root, assets=[copy], map_spec=shout)
    assert definitions.resolve_implicit_global_asset_job_def().execute_in_process().success
    assert shop.rows("gold_copy", "id") == [(1,)]


def test_a_hook_may_add_a_dependency(shop):
    shop.bronze("orders", "id LONG")
    definitions = build_definitions(shop.root, map_spec=lambda s: s.merge_attributes(deps=["vpn"]))
    orders = specs_of(definitions)[dg.AssetKey(["shop", "bronze_orders"])]
    assert {dep.asset_key.path[-1] for dep in orders.deps} == {"landing_orders", "vpn"}
    assert definitions.resolve_assets_def(orders.key).op.pool == "shop__bronze_orders"


@pytest.mark.parametrize(
    ("map_spec", "message"),
    [
        (lambda spec: None, "returned NoneType for shop/landing/landing_orders"),
        (lambda spec: spec.replace_attributes(key="all"), "and shop/bronze_orders the key all"),
        (lambda spec: spec.replace_attributes(deps=[]), "dependency of shop/bronze_orders on"),
        (lambda spec: spec.replace_attributes(code_version="1"), "changes the code_version"),
    ],
)
def test_a_hook_that_would_break_runs_is_refused(shop, map_spec, message):
    shop.bronze("orders", "id LONG")
    with pytest.raises(ContractError, match=message):
        build_definitions(shop.root, map_spec=map_spec)


def test_the_component_takes_the_hook_as_a_template_variable(shop):
    shop.bronze("orders", "id LONG")
    text = f'project: {shop.root}\nmap_spec: "{{{{ conventions }}}}"'
    component = DkopsProjectComponent.resolve_from_yaml(
        text, scope={"conventions": follow_conventions}
    )
    assert component.map_spec is follow_conventions


def test_a_feeds_upstream_follows_the_new_key_only_if_it_is_one_of_our_assets(shop):
    shop.bronze("first", "id LONG")
    shop.bronze("second", "id LONG", source={"upstream": ["shop/bronze_first", "their/job"]})
    specs = specs_of(build_definitions(shop.root, map_spec=follow_conventions))
    landing = specs[dg.AssetKey(["lake", "shop", "landing", "landing_second"])]
    deps = {dep.asset_key.to_user_string() for dep in landing.deps}
    assert deps == {"lake/shop/bronze_first", "their/job"}


def test_periods_repairs_and_a_broken_file_show_under_the_new_keys(shop, instance):
    shop.bronze("o", "id LONG", expect={"every": "day"})
    shop.land("o/2026-03-01.json", jsonl({"id": 1}))
    daemon = Daemon(shop, instance, map_spec=follow_conventions)
    dg.Definitions.validate_loadable(daemon.definitions)
    daemon.deliveries()
    assert daemon.launch(daemon.request()).success
    config = {"ops": {"retract": {"config": {"entity": "bronze_o", "deliveries": [1]}}}}
    daemon.definitions.resolve_job_def("retract").execute_in_process(config, instance=instance)
    assert daemon.deliveries() >= {"bronze_o"}
    daemon.tick("ledger_sensor")
    daemon.tick("freshness_sensor")
    bronze = specs_of(daemon.definitions)[dg.AssetKey(["lake", "shop", "bronze_o"])]
    landing = bronze.metadata["current_deliveries"].value
    assert "retracted" in str(instance.get_latest_materialization_event(landing))

    shop.bronze("o", "id LNG")
    broken = Daemon(shop, instance, map_spec=follow_conventions)
    [check] = broken.tick("governance_sensor").asset_events
    assert check.asset_key == bronze.key and not check.passed
    assert set(instance.get_asset_keys()) == {bronze.key, landing}
