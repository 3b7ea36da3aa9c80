"""From contracts to entities: names, places, domains, and what cannot be put together."""

import pytest

from dkops_assets import ContractError
from dkops_assets.graph.model import Key
from tests.support import Shop


def test_names_places_and_order(shop):
    shop.gold("totals", ["silver_orders"], "n LONG", "SELECT count(*) n FROM silver_orders")
    shop.bronze("bronze_orders", "id LONG", source={"path": "orders.csv"})
    shop.silver(
        "orders",
        "bronze_bronze_orders",
        "id LONG",
        table={"type": "EXTERNAL", "location": "s3://b/orders/"},
    )
    project = shop.project()
    assert [(entity.name, entity.place.location) for entity in project.graph.entities.values()] == [
        ("bronze_orders", f"{shop.root}/.lake/shop/bronze/bronze_orders/orders"),
        ("silver_orders", "s3://b/orders"),
        ("gold_totals", f"{shop.root}/.lake/shop/gold/totals/totals"),
    ]
    assert (
        project.entity("bronze_orders").producer.path == f"{shop.root}/ingestion/batch/orders.csv"
    )


def test_one_domain_is_named_by_its_paths(shop):
    shop.gold("a", [], "n LONG", "SELECT 1 n", path="web-shop/gold/a/a")
    assert list(shop.project().graph.entities) == [Key("web-shop", "gold_a")]


def test_domains_may_lie_elsewhere_and_be_external(shop):
    for folder in (shop.root / "sales", shop.root.parent / "other/contracts"):
        Shop(folder).bronze("orders", "id LONG")
    shop.write(
        "dkops.yaml",
        {"domains": ["sales", {"name": "hr", "path": "../other/contracts", "external": True}]},
    )
    project = shop.project()
    assert {key.domain: entity.external for key, entity in project.graph.entities.items()} == {
        "sales": False,
        "hr": True,
    }
    with pytest.raises(ContractError, match=r"Write sales\.bronze_orders or hr\.bronze_orders"):
        project.entity("bronze_orders")


@pytest.mark.parametrize(
    ("domains", "said"),
    [
        (["repo/contracts/sale"], 'does not exist. Did you mean "sales"'),
        (["repo/contracts/sales", "./repo/contracts/sales/"], "listed twice"),
        (["repo"], 'holds no contracts. Did you mean "repo/contracts/sales"'),
    ],
)
def test_a_domain_that_is_not_there_is_an_error(shop, domains, said):
    Shop(shop.root / "repo/contracts/sales").bronze("orders", "id LONG")
    shop.write("dkops.yaml", {"domains": domains})
    with pytest.raises(ContractError, match=said):
        shop.project()


def test_a_disabled_flow_is_left_out_unless_its_table_is_read(shop):
    shop.bronze("a", "id LONG", enabled=False, source={"path": "${NOT_SET}"})
    assert not shop.project().graph.entities
    shop.silver("a", "bronze_a", "id LONG")
    assert shop.project().entity("bronze_a").external


def test_a_table_that_no_flow_writes_is_external_unless_it_repeats_a_name(shop):
    shop.table("shared", "rates", "id LONG", properties={"layer": "silver"})
    shop.table("shared", "a", "id LONG", catalog="{catalog.bronze}")
    shop.bronze("a", "id LONG")
    project = shop.project()
    assert {e.name: e.external for e in project.graph.entities.values()} == {
        "bronze_a": False,
        "silver_rates": True,
    }
    assert [(m.file, m.severity) for m in project.mistakes] == [("tables/shared/a.json", "warning")]


def test_two_writers_of_one_table(shop):
    shop.bronze("a", "id LONG")
    shop.bronze("b", "id LONG", destination_contract="../../tables/bronze/a.json")
    with pytest.raises(
        ContractError, match=r"b\.json: writes bronze_a, and so does ingestion/batch/a\.json"
    ):
        shop.project()


def test_two_tables_in_one_place(shop):
    for name in "ab":
        shop.bronze(name, "id LONG", table={"type": "EXTERNAL", "location": "/data/same"})
    with pytest.raises(ContractError, match="Give each its own table"):
        shop.project()


def test_a_cycle_is_an_error_of_its_members_only(shop):
    for name, source in {"a": "b", "b": "a", "after": "a", "own": "own"}.items():
        shop.gold(name, [f"gold_{source}"], "n LONG", f"SELECT n FROM gold_{source}")
    found = sorted((m.rule, m.entity) for m in shop.project().mistakes)
    assert found == [("cycle", "gold_a"), ("cycle", "gold_b"), ("cycle", "gold_own")]


def test_each_output_of_a_flow_depends_on_what_its_query_reads(shop):
    outputs = []
    for name in "ab":
        shop.write(f"flows/gold/both/{name}.sql", f"SELECT count(*) n FROM silver_{name}")
        contract = "../" + shop.table("gold", name, "n LONG")
        outputs.append(
            {"entity": f"gold_{name}", "tier": "gold", "sql": f"{name}.sql", "contract": contract}
        )
    inputs = [{"entity": "silver_a"}, {"entity": "silver_b"}]
    shop.write(
        "flows/gold/both/settings.yaml", {"data_contract": {"inputs": inputs, "outputs": outputs}}
    )
    entities = shop.project().graph.entities.values()
    assert {e.name: [i.key.entity for i in e.inputs] for e in entities} == {
        "gold_a": ["silver_a"],
        "gold_b": ["silver_b"],
    }


def test_linked_folders_are_read_once(shop):
    shared = Shop(shop.root.parent / "shared")
    shared.table("silver", "rates", "id LONG")
    shop.bronze("a", "id LONG")
    (shop.root / "tables/silver").symlink_to(shared.root / "tables/silver")
    (shop.root / "tables/loop").symlink_to(shop.root / "tables")
    project = shop.project()
    assert ([key.entity for key in project.graph.entities], project.mistakes) == (
        ["bronze_a", "silver_rates"],
        (),
    )


@pytest.mark.parametrize(
    "table", [{"merge_schema": True}, {"properties": {"merge_schema": "true"}}]
)
def test_merge_schema_on_a_promotion_is_a_warning(shop, table):
    shop.bronze("a", "id LONG; n LONG", table=table)
    shop.silver("a", "bronze_a", "id LONG", table=table)
    [warning] = shop.project().mistakes
    assert (warning.file, warning.severity) == ("tables/silver/a.json", "warning")
    assert "merge_schema: adds no columns to silver_a" in shop.cli("check").stdout
