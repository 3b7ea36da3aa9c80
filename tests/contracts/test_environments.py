"""Environments, placeholders and secrets, in dkops.yaml and in DKOps' config.json."""

import pytest

from dkops_assets import ContractError, load_project

ENVIRONMENTS = {
    "local": {"paths": {"exports": "{path.lake}/out/{env_short}"}},
    "prod": {
        "runtime": "databricks",
        "catalogs": {"bronze": "ct_bronze_{env}"},
        "paths": {"landing": "abfss://landing@account/", "lake": "${LAKE_URL}"},
    },
}


@pytest.fixture
def project(shop):
    shop.write("dkops.yaml", {"default_env": "local", "environments": ENVIRONMENTS})
    shop.bronze(
        "orders",
        "id LONG",
        table={"catalog": "{catalog.bronze}", "comment": "Like ${HOME} in {env}"},
    )
    return shop.root


def test_only_the_chosen_environment_is_resolved(project):
    loaded = load_project(project)
    assert loaded.settings.path("exports") == f"{project}/.lake/out/l"
    assert loaded.entity("bronze_orders").table.comment == "Like ${HOME} in local"
    with pytest.raises(ContractError, match="LAKE_URL is not set"):
        load_project(project, "prod")


def test_the_argument_wins_over_the_variable_and_that_over_the_file(project, monkeypatch):
    monkeypatch.setenv("LAKE_URL", "s3://hidden-bucket")
    monkeypatch.setenv("DKOPS_ENV", "prod")
    orders = load_project(project).entity("bronze_orders")
    assert orders.place.name == ("ct_bronze_prod", "shop", "orders")
    assert orders.producer.path == "abfss://landing@account/orders"
    assert load_project(project, "local").settings.env == "local"
    with pytest.raises(ContractError, match=r'no environment "prd"\. Did you mean "prod"'):
        load_project(project, "prd")


def test_a_variables_value_is_never_in_a_mistake(shop, monkeypatch):
    monkeypatch.setenv("TOKEN", "hidden-value")
    shop.bronze("orders", "id LONG", load_type="${TOKEN}")
    output = shop.cli("check", "--json", status=1).output
    assert "${TOKEN}" in output
    assert "hidden-value" not in output


@pytest.mark.parametrize(
    ("path", "said"),
    [("{path.landng}/a", 'Did you mean "landing"'), ("{paths.landing}/a", r'"\{path.landing\}"')],
)
def test_an_unknown_placeholder_is_a_mistake(shop, path, said):
    shop.bronze("orders", "id LONG", source={"path": path})
    with pytest.raises(ContractError, match=said):
        shop.project()


@pytest.mark.parametrize("target", ["dev", "1234"])
def test_a_dkops_project_loads_unchanged(shop, monkeypatch, target):
    environments = {
        "1234": {
            "env": "dev",
            "env_short": "d",
            "catalogs": {"bronze": "raw_d"},
            "paths": {"landing": "/in"},
            "x": 1,
        },
        "5678": {"env": "prod", "env_short": "p"},
    }
    shop.write(
        "config/config.json",
        {"SPARK_WAREHOUSE_DIR": "/wh", "LOG_LEVEL": "INFO", "environments": environments},
    )
    table = {
        "_doc": "A note",
        "catalog": "{catalog.bronze}",
        "schema": "erp",
        "name": "ventas_raw",
        "type": "managed",
        "format": "delta",
        "location": "",
        "clustering": None,
        "partitions": ["_ingested_date"],
        "columns": [{"name": "id", "type": "long", "nullable": False, "mask": "", "default": None}],
        "properties": {"merge_schema": True, "delta.appendOnly": "false"},
        "permissions": [{"action": "select", "principal": "analysts"}],
    }
    shop.write("tables/erp/ventas.json", table)
    source = {
        "format": "csv",
        "path": "{path.landing}/{env_short}",
        "kafka": {},
        "options": {"header": True},
    }
    ingestion = {
        "name": "ventas",
        "source": source,
        "destination_contract": "../../tables/erp/ventas.json",
    }
    shop.write(
        "ingestion/batch/ventas.json",
        ingestion | {"watermark_col": None, "merge_keys": [], "filter": ""},
    )
    monkeypatch.setenv("DATABRICKS_TARGET", target)
    assert shop.cli("check").stdout == "Checked 1 entity: no findings.\n"
    entity = shop.project().entity("bronze_ventas_raw")
    assert (entity.table.catalog, entity.producer.path) == ("raw_d", "/in/d")
    assert entity.place.location == "/wh/shop/bronze/ventas/ventas_raw"
    assert (entity.table.is_flag_set("merge_schema"), entity.table.table_properties) == (
        True,
        {"delta.appendOnly": "false"},
    )


@pytest.mark.parametrize("folder", ["lake [copy]", "my%20lake"])
def test_a_lake_path_that_delta_cannot_use_is_refused(shop, folder):
    shop.write("dkops.yaml", {"environments": {"local": {"paths": {"lake": folder}}}})
    assert "paths.lake" in shop.cli("check", status=1).output
