"""The assets, jobs and schedules that contracts become."""

import subprocess
import sys

import dagster as dg
import pytest

from dkops_assets import ContractError, build_definitions
from tests.orchestration.support import key
from tests.support import REPOSITORY, Shop

EXAMPLE = REPOSITORY / "contracts"


def loaded(project, **options):
    definitions = build_definitions(project, **options)
    dg.Definitions.validate_loadable(definitions)
    return definitions


def assets_of(job):
    return {asset.path[-1] for asset in job.asset_layer.executable_asset_keys}


@pytest.fixture(scope="module")
def example():
    return loaded(EXAMPLE)


def test_an_asset_carries_its_contract(example):
    spec = example.resolve_asset_graph().get(key("gold_daily_revenue", "sales")).to_asset_spec()
    assert (spec.group_name, spec.owners, spec.kinds) == (
        "sales",
        ["team:sales"],
        {"gold", "deltalake", "sql"},
    )
    assert spec.description.startswith("Revenue by day")
    assert spec.tags["classification"] == "internal"
    assert [column.name for column in spec.metadata["dagster/column_schema"].columns][:2] == [
        "sold_on",
        "sku",
    ]
    lineage = spec.metadata["dagster/column_lineage"].deps_by_column
    assert lineage["product"] == [dg.TableColumnDep(key("silver_products", "sales"), "name")]
    files = [
        reference.label for reference in spec.metadata["dagster/code_references"].code_references
    ]
    assert files == [
        f"sales/flows/gold/daily_revenue/{name}" for name in ("settings.yaml", "daily_revenue.sql")
    ]


def test_each_check_of_a_contract_is_an_asset_check(example):
    orders = example.resolve_asset_graph().get(key("silver_orders", "sales"))
    built_in = {"schema", "governance", "primary_key", "freshness", "up_to_date"}
    assert {check.name for check in orders.check_keys} == built_in | {
        "amount_is_not_negative",
        "quantity_is_plausible",
    }


def test_landing_is_an_external_asset(example):
    graph = example.resolve_asset_graph()
    (landing,) = graph.get(key("bronze_orders_raw", "sales")).parent_keys
    assert landing.path == ["sales", "landing", "landing_orders_raw"]
    assert graph.get(landing).is_external


def test_sensors_are_on_and_a_run_keeps_to_one_process(example):
    statuses = {sensor.name: sensor.default_status.name for sensor in example.sensors}
    assert statuses == dict.fromkeys(
        [
            "landing_sensor",
            "delivery_sensor",
            "ledger_sensor",
            "freshness_sensor",
            "governance_sensor",
        ],
        "RUNNING",
    )
    assert {job.executor_def.name for job in example.resolve_all_job_defs()} == {"in_process"}


def test_each_table_has_its_own_pool(example):
    pools = [asset.op.pool for asset in example.assets if isinstance(asset, dg.AssetsDefinition)]
    assert len(set(pools) - {None}) == 13


def test_a_domain_is_a_code_location_that_depends_on_the_others():
    marketing = loaded(EXAMPLE, domain="marketing")
    graph = marketing.resolve_asset_graph()
    assert {asset.path[0] for asset in graph.materializable_asset_keys} == {"marketing"}
    assert (
        key("gold_daily_revenue", "sales")
        in graph.get(key("gold_best_sellers", "marketing")).parent_keys
    )
    with pytest.raises(ContractError, match='Did you mean "marketing"'):
        build_definitions(EXAMPLE, domain="marketting")


def test_the_workspace_file_loads_without_a_jvm():
    script = (
        "import runpy, psutil, yaml;"
        "file = yaml.safe_load(open('workspace.yaml'))['load_from'][0]['python_file'];"
        "jobs = runpy.run_path(file['relative_path'])['defs'].resolve_all_job_defs();"
        "print(sorted(job.name for job in jobs), psutil.Process().children())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=REPOSITORY, capture_output=True, text=True
    )
    jobs = ["__ASSET_JOB", "accept", "maintain", "reload", "retract", "run_marketing", "run_sales"]
    assert done.stdout.strip() == f"{jobs} []", done.stderr


def test_names_that_dagster_refuses_still_load(tmp_path):
    project = Shop(tmp_path)
    project.write("dkops.yaml", {"domains": ["atención-cliente", "class"]})
    Shop(tmp_path / "class").bronze("x", "id LONG")
    domain = Shop(tmp_path / "atención-cliente")
    names = ["a-b", "a_b", "a b", "año", "ano", "销售", "订单", "v1.2"]
    odd_checks = [
        {"name": name, "expr": "id > 0"}
        for name in ("es válido", "es_valido", "type", "schema ok", "1")
    ]
    table = {
        "checks": odd_checks,
        "owner": "Equipo de Atención",
        "tags": {"área clave": "x" * 80 + " é", "": "?"},
    }
    for name in names:
        domain.bronze(name, "id LONG", table=table)
        domain.silver(name, f"bronze_{name}", "id LONG", table={"owner": "data@example.com"})
    inputs = [f"silver_{name}" for name in names]
    domain.gold("all", inputs, "id LONG", python="def build(**frames): ...", owner="not@an@address")
    graph = loaded(tmp_path).resolve_asset_graph()
    assert len(graph.materializable_asset_keys) == 2 * len(names) + 2
    assert len(graph.get(key("gold_all", "atencion-cliente")).parent_keys) == len(names)
    assert len(graph.get(key("bronze_a-b", "atencion-cliente")).check_keys) == 2 + len(odd_checks)


def test_cycles_and_unknown_inputs_load_without_their_edges(shop):
    shop.bronze("x", "id LONG")
    shop.silver("x", "bronze_x", "id LONG")
    shop.gold("a", ["gold_b", "silver_x"], "id LONG", "select id from gold_b")
    shop.gold("b", ["gold_a"], "id LONG", "select id from gold_a")
    shop.gold("own", ["gold_own"], "id LONG", "select id from gold_own")
    shop.gold(
        "c",
        ["gold_a", "silver_mistyped", {"entity": "gold_y", "domain": "far"}],
        "id LONG",
        "select 1 id",
    )
    graph = loaded(shop.root).resolve_asset_graph()
    assert graph.get(key("gold_a")).parent_keys == {key("silver_x")}
    assert graph.get(key("gold_own")).parent_keys == set()
    assert graph.get(key("gold_c")).parent_keys == {key("gold_a"), key("gold_y", "far")}


def test_a_project_without_flows_loads(shop):
    shop.table("gold", "theirs", "id LONG", freshness="1h")
    graph = loaded(shop.root).resolve_asset_graph()
    assert graph.get(key("gold_theirs")).is_external
    assert dg.AssetCheckKey(key("gold_theirs"), "freshness") in graph.asset_check_keys


def test_a_caller_with_flows_to_run_is_a_job(shop):
    def flow(name, caller, **code):
        output = {
            "entity": f"gold_{name}",
            "tier": "gold",
            "columns": [{"name": "id", "type": "LONG"}],
            **code,
        }
        contract = {
            "data_contract": {"outputs": [output]},
            "flow_dependencies": {"called_by": [caller]},
        }
        shop.write(f"flows/gold/{name}/settings.yaml", contract)
        shop.write(f"flows/gold/{name}/q.sql", "select 1 id")

    flow("a", "sync.py:main", sql="q.sql")
    flow("b", "sync.py:main", sql="q.sql")
    flow("elsewhere", "prefect.py:main")
    jobs = [job for job in loaded(shop.root).resolve_all_job_defs() if job.name.startswith("call_")]
    assert {job.name: assets_of(job) for job in jobs} == {
        "call_shop_sync_py_main": {"gold_a", "gold_b"}
    }


@pytest.mark.parametrize(
    "cron", ["0 6 * * *", "@daily", "*/15 8-18 * * MON-FRI", "0 0 L * *", "0 9 * * 1#2"]
)
def test_a_schedule_is_on_and_runs_what_is_downstream(shop, cron):
    shop.write("dkops.yaml", {"timezone": "Europe/Madrid"})
    shop.bronze("x", "id LONG", schedule=cron)
    shop.silver("x", "bronze_x", "id LONG")
    shop.bronze("other", "id LONG")
    definitions = loaded(shop.root)
    (schedule,) = definitions.schedules
    assert (schedule.cron_schedule, schedule.execution_timezone) == (cron, "Europe/Madrid")
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    assert assets_of(definitions.resolve_job_def(schedule.job_name)) == {"bronze_x", "silver_x"}


def test_secrets_stay_out_of_the_definitions(shop, monkeypatch):
    monkeypatch.setenv("FEED", "hunter2-hunter2")
    shop.write("dkops.yaml", {"environments": {"local": {"paths": {"lake": "lake/${FEED}"}}}})
    shop.bronze("x", "id LONG", source={"path": "{path.landing}/${FEED}"})
    assert "hunter2" not in repr(loaded(shop.root).resolve_all_asset_specs())
