"""A mistake in the contracts is red in Dagster, and mending it makes all green again."""

import asyncio
import os
import shutil
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.loader import LoadingContextForTest

from dkops_assets import ContractError, build_definitions
from dkops_assets.graph.project import inspect_project
from dkops_assets.orchestration.health import current_contracts
from dkops_assets.orchestration.health.outline import outline_project
from tests.orchestration.support import Daemon, checks, execute, key, selected, webhook
from tests.support import Shop, columns, jsonl

EXAMPLE = Path(__file__).parents[2] / "contracts"
WEBSITE = "marketing/consumers/website.yaml"
BEST_SELLERS = "marketing/flows/gold/best_sellers/settings.yaml"
# A file of the example, a text in it, what replaces that text, and a part of the message.
MISTAKES = [
    ("marketing/tables/silver/page_views.yaml", "STRING", "STRNG", "STRNG"),
    ("sales/tables/bronze/orders_raw.json", '"columns"', "columns", "not valid JSON"),
    ("sales/ingestion/batch/orders.json", '"destination_', '"destinaton_', "destinaton_"),
    ("sales/ingestion/batch/orders.json", '"destination_contract":', "", "not valid JSON"),
    ("marketing/ingestion/silver/page_views.yaml", "views_raw", "view_raw", "does not exist"),
    (BEST_SELLERS, "  outputs:", " outputs: [", "not valid YAML"),
    (BEST_SELLERS, "data_contract", "data_contrat", "data_contrat: unknown key"),
    (WEBSITE, "inputs", "inptus", "inptus"),
    ("sales/functions/is_sale.sql", "RETURN", "RETRUN", "is_sale.sql"),
    ("governance.yaml", "classifications", "clasifications", "clasifications"),
    ("dkops.yaml", "[sales, marketing]", "[sales, marketing", "not valid YAML"),
    ("dkops.yaml", "marketing]", "marketng]", "marketng"),
]


@pytest.fixture
def example(tmp_path):
    ignored = shutil.ignore_patterns(".*")
    return Shop(shutil.copytree(EXAMPLE, tmp_path / "contracts", ignore=ignored))


def edit(shop, file, old, new):
    text = (shop.root / file).read_text()
    assert old in text
    shop.write(file, text.replace(old, new, 1))


def edges(definitions):
    graph = definitions.resolve_asset_graph()
    return {node.key: (node.is_materializable, node.parent_keys) for node in graph.asset_nodes}


def names(definitions):
    """All by which a run that is under way, or a sensor's state, refers to the definitions."""
    named = [*definitions.jobs, *definitions.schedules, *definitions.sensors]
    return {item.name for item in named}, definitions.resolve_asset_graph().asset_check_keys


def reported(tick):
    """The reason of each failed check that a tick has reported, and None for each passed one."""
    return {
        event.asset_key.path[-1]: None if event.passed else event.metadata["reason"].value
        for event in tick.asset_events
        if isinstance(event, dg.AssetCheckEvaluation)
    }


def failure(result):
    return result.get_step_failure_events()[0].step_failure_data.error.message


@pytest.mark.parametrize(("file", "old", "new", "message"), MISTAKES)
def test_a_broken_file_is_a_failed_check_in_an_unchanged_graph(
    example, instance, file, old, new, message
):
    healthy = build_definitions(example.root)
    edit(example, file, old, new)
    remembered = build_definitions(example.root)
    assert (edges(remembered), names(remembered)) == (edges(healthy), names(healthy))

    shutil.rmtree(example.root / ".dkops")
    daemon = Daemon(example, instance)
    assert edges(daemon.definitions) == edges(healthy)
    assert message in reported(daemon.tick("governance_sensor"))["website"]


@pytest.mark.parametrize("text", ["", "# later\n", "data_contract:\n"])
def test_an_emptied_flow_keeps_its_table_in_the_graph_and_fails_its_check(example, instance, text):
    healthy = build_definitions(example.root)
    example.write(BEST_SELLERS, text)

    daemon = Daemon(example, instance)
    assert edges(daemon.definitions) == edges(healthy)
    reason = reported(daemon.tick("governance_sensor"))["gold_best_sellers"]
    assert f"{BEST_SELLERS}:1: data_contract: is empty." in reason


@pytest.mark.parametrize("file", ["dkops.yaml", "governance.yaml", "tables/bronze/o.json"])
def test_a_run_on_a_broken_file_fails_with_the_message_and_touches_nothing(shop, instance, file):
    shop.write("dkops.yaml", {"environments": {"local": {"paths": {"lake": "elsewhere"}}}})
    shop.bronze("o", "id LONG", table={"primary_key": ["id"]}, schedule="0 6 * * *")
    shop.land("o/1.json", jsonl({"id": 1}))
    build_definitions(shop.root)
    shop.write(file, "{[")
    before = set(shop.root.rglob("*"))

    daemon = Daemon(shop, instance)
    job = daemon.definitions.resolve_job_def("scheduled_shop__bronze_o")
    result = job.execute_in_process(instance=instance, raise_on_error=False)
    assert f"bronze_o was not run.\n{file}:" in failure(result)
    assert list(checks(result)) == [("bronze_o", "governance")]
    assert file in checks(result)["bronze_o", "governance"].metadata["reason"].value
    assert daemon.deliveries() == set() and file in daemon.tick("landing_sensor").skip_message
    assert set(shop.root.rglob("*")) == before

    maintenance = daemon.definitions.resolve_job_def("maintain")
    assert file in failure(maintenance.execute_in_process(raise_on_error=False))
    assert not (shop.root / ".lake").exists()


@pytest.mark.parametrize("domain", [None, "sales"])
def test_a_mistake_that_no_table_can_show_gets_an_asset(shop, instance, domain):
    shop.write("dkops.yaml", "domains: [sales")
    daemon = Daemon(shop, instance, domain=domain)
    tick = daemon.tick("sales_governance_sensor" if domain else "governance_sensor")
    assert "dkops.yaml:2: is not valid YAML" in reported(tick)["unreadable_contracts"]


def test_a_wrong_argument_still_raises(example):
    edit(example, WEBSITE, "inputs", "inptus")
    with pytest.raises(ContractError, match='Did you mean "sales"'):
        build_definitions(example.root, domain="sale")
    with pytest.raises(ContractError, match='Did you mean "prod"'):
        build_definitions(example.root, env="prd")
    with pytest.raises(ContractError, match="is not a project"):
        build_definitions(example.root / "landing")


def test_the_sensor_follows_the_files_without_a_reload(example, instance, monkeypatch):
    daemon = Daemon(example, instance, domain="marketing")
    healthy = reported(daemon.tick("marketing_governance_sensor"))
    example.write("sales/tables/gold/new.yaml", {"name": "new", "colums": []})
    red = reported(daemon.tick("marketing_governance_sensor"))
    assert set(red) == {"gold_best_sellers", "website"} and "colums" in red["website"]
    (example.root / "sales/tables/gold/new.yaml").unlink()
    assert reported(daemon.tick("marketing_governance_sensor")) == {n: healthy[n] for n in red}

    monkeypatch.delattr(current_contracts, "read_project")  # An idle tick loads nothing.
    assert not daemon.tick("marketing_governance_sensor").asset_events


def test_a_location_that_was_loaded_broken_asks_for_a_reload(shop, instance):
    shop.bronze("o", "id STRNG")
    daemon = Daemon(shop, instance)
    shop.bronze("o", "id STRING")
    assert "Reload the code location" in reported(daemon.tick("governance_sensor"))["bronze_o"]
    assert reported(Daemon(shop, instance).tick("governance_sensor")) == {"bronze_o": None}


def test_a_mended_mistake_reruns_what_it_made_fail_and_nothing_else(shop, instance):
    for name in ("o", "other"):
        shop.bronze(name, "id LONG")
        shop.land(f"{name}/1.json", jsonl({"id": 1}))
    shop.consumer("site")
    daemon = Daemon(shop, instance)
    daemon.deliveries()
    assert daemon.launch(daemon.request()).success

    edit(shop, "consumers/site.yaml", "inputs", "inptus")
    daemon.definitions = build_definitions(shop.root)
    assert not execute(daemon.definitions, instance, [key("bronze_o")]).success
    assert daemon.request() is None and daemon.request("governance_sensor") is None

    shop.consumer("site")
    daemon.definitions = build_definitions(shop.root)
    rerun = daemon.request("governance_sensor")
    assert selected(rerun) == {"bronze_o"} and daemon.launch(rerun).success
    assert daemon.request() is None and daemon.request("governance_sensor") is None


@pytest.mark.spark
@pytest.mark.long
def test_a_broken_consumer_fails_no_table_that_had_no_delivery(example, instance):
    def run_all_that_is_due():
        daemon.definitions = build_definitions(example.root)
        daemon.deliveries()
        results = []
        for sensor in ("delivery_sensor", "governance_sensor"):
            request = daemon.request(sensor)
            if request:
                results.append((selected(request), daemon.launch(request).success))
        return results

    daemon = Daemon(example, instance)
    assert [succeeded for _, succeeded in run_all_that_is_due()] == [True]

    edit(example, WEBSITE, "inputs", "inptus")
    orders = example.root / "next_delivery/orders/2026-03-02.json"
    example.land("orders/2026-03-02.json", orders.read_bytes())
    [(failed, succeeded)] = run_all_that_is_due()
    assert not succeeded and not failed & {"bronze_page_views_raw", "silver_page_views"}

    edit(example, WEBSITE, "inptus", "inputs")
    [(repeated, succeeded)] = run_all_that_is_due()
    assert succeeded and {"gold_best_sellers", "website"} <= repeated <= failed
    assert run_all_that_is_due() == []


def test_each_consumer_has_a_check_that_its_run_reports(shop, instance):
    shop.table("silver", "theirs", "id LONG")
    exports = [{"from": "silver_theirs", "format": "json", "path": "../site.json"}]
    shop.consumer("site", "silver_theirs", exports=exports)
    shop.consumer("report", "silver_theirs")
    daemon = Daemon(shop, instance)
    reasons = reported(daemon.tick("governance_sensor"))
    assert "silver_theirs" in reasons["site"] and "silver_theirs" in reasons["report"]

    result = execute(daemon.definitions, instance)
    assert "site was not run" in failure(result)
    for name in ("site", "report"):
        assert checks(result)[name, "governance"].metadata["reason"].value == reasons[name]
    assert not daemon.tick("governance_sensor").asset_events


def test_a_consumer_without_exports_follows_its_inputs_and_keeps_its_check(shop, instance):
    shop.table("gold", "theirs", "id LONG")
    shop.consumer("report", "gold_theirs")
    daemon = Daemon(shop, instance)
    report = dg.AssetKey(["shop", "consumers", "report"])
    daemon.tick("governance_sensor")
    assert instance.get_latest_materialization_event(report) is None

    for count in (1, 2):
        instance.report_runless_asset_event(dg.AssetMaterialization(key("gold_theirs")))
        daemon.tick("governance_sensor")
        assert not daemon.tick("governance_sensor").asset_events
        assert len(instance.fetch_materializations(report, limit=9).records) == count
        for asset in (report, key("gold_theirs")):
            check = dg.AssetCheckKey(asset, "governance")
            record = instance.get_latest_asset_check_evaluation_record(check)
            is_shown = record.targets_latest_materialization(LoadingContextForTest(instance))
            assert record.evaluation.passed and asyncio.run(is_shown)


@pytest.mark.parametrize("file", ["dkops.yaml", "tables/bronze/o.json"])
def test_a_broken_file_that_holds_deliveries_back_sends_one_alert(shop, instance, file):
    shop.bronze("o", "id LONG")
    with webhook() as server:
        shop.write("dkops.yaml", {"environments": {"local": {"alerts": {"webhook": server.url}}}})
        healthy = (shop.root / file).read_text()
        daemon = Daemon(shop, instance)
        shop.write(file, "{[")
        server.status = 500
        assert "HTTP 500" in daemon.tick("alert_sensor").skip_message
        server.status = 200
        daemon.tick("alert_sensor")
        daemon.tick("alert_sensor")
        Daemon(shop, instance).tick("alert_sensor")  # The location is reloaded.
        [alert] = server.received
        assert (alert["event"], alert["files"]) == ("contract_broken", [file])
        assert "is not valid" in alert["text"]

        for text in (healthy, "{["):
            shop.write(file, text)
            daemon.tick("alert_sensor")
        assert len(server.received) == 2


def test_a_location_sends_no_alert_for_a_domain_that_it_does_not_read(example, instance):
    with webhook() as server:
        edit(
            example,
            "dkops.yaml",
            "  local:\n",
            f"  local:\n    alerts: {{webhook: {server.url}}}\n",
        )
        edit(example, WEBSITE, "inputs", "inptus")
        for domain, count in (("sales", 0), ("marketing", 1)):
            Daemon(example, instance, domain=domain).tick(f"{domain}_alert_sensor")
            assert len(server.received) == count


@pytest.mark.parametrize("damage", ["", "[]", '{"tables/bronze/o.json": 1}'])
def test_the_copy_of_the_contracts_is_private_and_may_be_damaged(shop, damage):
    shop.bronze("o", "id STRNG")
    copy = shop.write(".dkops/last_loaded.json", damage)
    assert key("bronze_o") in edges(build_definitions(shop.root))
    shop.bronze("o", "id STRING")
    build_definitions(shop.root)
    assert "STRING" in copy.read_text() and copy.stat().st_mode & 0o777 == 0o600
    assert list(copy.parent.iterdir()) == [copy]


def test_a_read_only_project_has_its_copy_in_dagster_home(shop, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path_factory.mktemp("home")))
    # Permissions would not stop root.
    monkeypatch.setattr(os, "access", lambda path, mode: (path, mode) != (shop.root, os.W_OK))
    shop.bronze("o", "id LONG", table={"primary_key": ["id"]}, schedule="0 6 * * *")
    healthy = names(build_definitions(shop.root))
    shop.write("ingestion/batch/o.json", "{[")
    shop.write("tables/bronze/o.json", "{[")
    assert names(build_definitions(shop.root)) == healthy
    assert not (shop.root / ".dkops").exists()


def test_a_table_that_a_broken_file_still_gives_is_not_touched_under_its_old_text(shop):
    def write_flow(*outputs):
        shop.write("flows/gold/g/settings.yaml", {"data_contract": {"outputs": list(outputs)}})

    output = {"entity": "gold_g", "tier": "gold", "columns": columns("n LONG"), "sql": "q.sql"}
    shop.write("flows/gold/g/q.sql", "select 1L n")
    shop.bronze("o", "id LONG")
    write_flow(output | {"path": "shop/gold/old"})
    build_definitions(shop.root)
    write_flow(*[output | {"path": "shop/gold/new"}] * 2)
    outline = outline_project(inspect_project(shop.root))
    assert outline.as_loaded.entity("gold_g").place != outline.entity("gold_g").place
    assert outline.is_stand_in(outline.entity("gold_g"))
    assert not outline.is_stand_in(outline.entity("bronze_o"))


def test_a_hand_written_asset_takes_no_other_table_for_one_that_is_broken(shop, instance):
    def drop_our_prefix(spec):
        if spec.key == key("gold_t", "ours"):
            return spec.replace_attributes(key="gold_t")
        return spec

    shop.write("dkops.yaml", {"domains": ["ours", "theirs"]})
    Shop(shop.root / "ours").table("gold", "t", "id STRNG")
    Shop(shop.root / "theirs").table("gold", "t", "id STRING")

    @dg.asset(io_manager_key="dkops_io")
    def gold_t():
        return "rows"

    definitions = build_definitions(shop.root, assets=[gold_t], map_spec=drop_our_prefix)
    assert "STRNG" in failure(execute(definitions, instance, [gold_t.key]))


@pytest.mark.parametrize("spelling", ["subject", "subjcet"])
def test_a_table_stays_private_while_the_contract_that_marks_its_subject_is_broken(
    shop, instance, spelling
):
    shop.write("dkops.yaml", {"domains": ["sales", "crm"]})
    shop.write("governance.yaml", {"rules": {"layer_order": "off", "gold_is_thin": "off"}})
    Shop(shop.root / "sales").bronze("o", "email STRING")
    shop.land("o/1.json", jsonl({"email": "ann@example.com"}))
    crm = Shop(shop.root / "crm")
    source = {"entity": "bronze_o", "domain": "sales"}
    marked = [{"name": "email", "type": "STRNG", spelling: "customer"}]
    crm.gold("people", [source], "email STRING", "select email from bronze_o", columns=marked)
    asset = key("bronze_o", "sales")
    result = execute(build_definitions(shop.root), instance, [asset])
    shown = instance.get_latest_materialization_event(asset).asset_materialization.metadata
    assert result.success and "ann@example.com" not in str(shown)


@pytest.mark.parametrize("has_copy", [pytest.param(True, marks=pytest.mark.long), False])
@pytest.mark.parametrize(
    "file", ["dkops.yaml", "b/tables/bronze/p.json", "b/flows/gold/g/settings.yaml"]
)
def test_a_broken_file_in_an_environment_that_defers(shop, instance, file, has_copy):
    environments = {
        "prod": {"paths": {"landing": "landing", "lake": "prod"}},
        "dev": {"defer_to": "prod", "paths": {"lake": "dev"}},
    }
    shop.write("dkops.yaml", {"domains": ["a", "b"], "environments": environments})
    shop.write("governance.yaml", {"rules": {"layer_order": "off", "gold_is_thin": "off"}})
    Shop(shop.root / "a").bronze("o", "id LONG")
    Shop(shop.root / "b").bronze("p", "id LONG")
    source = {"entity": "bronze_o", "domain": "a"}
    Shop(shop.root / "b").gold("g", [source], "id LONG", "select id from bronze_o")
    for name in ("o", "p"):
        shop.land(f"{name}/1.json", jsonl({"id": 1}))
    feeds = [key("bronze_o", "a"), key("bronze_p", "b")]
    assert execute(build_definitions(shop.root, env="prod"), instance, feeds).success
    production = {file: file.stat().st_mtime_ns for file in (shop.root / "prod").rglob("*")}
    if not has_copy:
        shutil.rmtree(shop.root / ".dkops")
    shop.write(file, "{[" + (shop.root / file).read_text())

    daemon = Daemon(shop, instance, env="dev")
    daemon.deliveries()
    daemon.tick("ledger_sensor")
    daemon.tick("delivery_sensor")
    assert file in reported(daemon.tick("governance_sensor"))["gold_g"]
    result = execute(daemon.definitions, instance, feeds)
    written = [event.asset_key for event in result.get_asset_materialization_events()]
    assert written == ([] if file == "dkops.yaml" else feeds[:1]) and file in failure(result)
    assert {file: file.stat().st_mtime_ns for file in (shop.root / "prod").rglob("*")} == production
