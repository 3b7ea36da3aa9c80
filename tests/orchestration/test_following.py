"""The graph follows a table's change by any door, and an edit unsyncs all that is below it."""

import fcntl
import json
import shutil

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest
from dagster._core.test_utils import create_run_for_test
from deltalake import DeltaTable

from dkops_assets import TableWriter, build_definitions
from dkops_assets.errors import StateError
from dkops_assets.operations import source_tokens
from dkops_assets.orchestration.display.landing import FROM_LEDGER_TAG
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.tables.lock import ERASURE_LOCK, is_locked, locked
from tests.orchestration.support import Daemon, execute, key, selected, write_elsewhere
from tests.support import Shop, jsonl


def shown(instance, entity):
    event = instance.get_latest_materialization_event(key(entity))
    return {name: value.value for name, value in event.asset_materialization.metadata.items()}


def unsynced(daemon):
    """The assets with a step that are not fresh, by the class behind GraphQL's `staleStatus`."""
    graph = daemon.definitions.resolve_asset_graph()
    context = LoadingContextForTest(daemon.instance)
    resolver = CachingStaleStatusResolver(daemon.instance, graph, context)
    assets = graph.materializable_asset_keys
    return {asset.path[-1] for asset in assets if resolver.get_status(asset).value != "FRESH"}


def follow(daemon):
    """Tick both sensors, and launch the one run that they ask for. Return its assets, if any."""
    daemon.deliveries()
    request = daemon.request()
    if not request:
        return set()
    assert daemon.launch(request).success
    assert (daemon.deliveries(), daemon.request()) == (set(), None)
    return selected(request)


def reload(daemon, shop):
    daemon.definitions = build_definitions(shop.root)


def fail_after_write(_):
    """Takes the place of `FlowRun.remember_contract`, which a step calls once it has written."""
    raise StateError("The step fails after its write.")


def export(shop, source, path="../out/top.json"):
    shop.consumer("site", source, exports=[{"from": source, "format": "json", "path": path}])


def start_daemon(shop, instance):
    """Return a daemon that has loaded two deliveries into bronze_o."""
    shop.bronze("o", "id LONG")
    shop.land("o/1.json", jsonl({"id": 1}))
    shop.land("o/2.json", jsonl({"id": 2}))
    made = Daemon(shop, instance)
    assert follow(made) == {"bronze_o"}
    return made


@pytest.fixture
def daemon(shop, instance):
    return start_daemon(shop, instance)


def test_a_retraction_shows_its_row_count_and_its_undoing_is_loaded(shop, instance, daemon):
    shop.cli("retract", "bronze_o", "--file", "2.json")
    assert daemon.deliveries() == {"landing_o", "bronze_o"}
    metadata = shown(instance, "bronze_o")
    assert metadata["dagster/row_count"] == 1
    assert metadata["delta_version"] == shop.delta("bronze_o").version()
    assert [record.data["id"] for record in metadata["preview"].records] == ["1"]
    assert (follow(daemon), unsynced(daemon)) == ({"bronze_o"}, set())

    shop.cli("retract", "bronze_o", "--file", "2.json", "--undo")
    assert follow(daemon) == {"bronze_o"}
    assert shown(instance, "bronze_o")["dagster/row_count"] == 2


def test_a_compaction_is_no_change_and_an_idle_tick_opens_no_table(shop, daemon, monkeypatch):
    shop.land("o/3.json", jsonl({"id": 3}))
    assert follow(daemon) == {"bronze_o"}
    version = shop.delta("bronze_o").version()
    shop.delta("bronze_o").optimize.compact()
    assert shop.delta("bronze_o").version() == version + 1
    assert (daemon.deliveries(), daemon.request()) == (set(), None)

    monkeypatch.delattr(source_tokens, "open_table")
    monkeypatch.delattr(source_tokens, "load_state")
    assert daemon.tick("landing_sensor").skip_message == "Nothing new has landed."


def test_a_table_is_left_to_whoever_is_writing_it(shop, instance, daemon):
    DeltaTable(shop.location("bronze_o")).delete("id = 2")
    for lock in ("shop.bronze_o", ERASURE_LOCK):
        with locked(shop.project().settings, lock):
            assert daemon.deliveries() == set()
    run = create_run_for_test(
        instance, status=dg.DagsterRunStatus.STARTED, asset_selection={key("bronze_o")}
    )
    assert daemon.deliveries() == set()
    instance.report_run_canceled(run)
    assert daemon.deliveries() == {"bronze_o"}


def test_two_who_ask_for_a_lock_at_once_see_no_writer(shop, daemon):
    [file] = shop.root.glob(".lake/**/_locks/shop.bronze_o.lock")
    with file.open("rb") as other_probe:
        fcntl.flock(other_probe, fcntl.LOCK_SH)
        assert not is_locked(shop.project().settings, "shop.bronze_o")


def test_a_delivery_is_retracted_from_a_file_that_deltalake_has_compacted(shop, daemon):
    shop.land("o/3.json", jsonl({"id": 3}))
    follow(daemon)
    shop.delta("bronze_o").optimize.compact()
    shop.cli("retract", "bronze_o", "--file", "2.json")
    assert shop.rows("bronze_o", "id") == [(1,), (3,)]


def test_what_a_step_wrote_before_it_failed_does_not_turn_it_green(shop, instance, monkeypatch):
    monkeypatch.setattr(FlowRun, "remember_contract", fail_after_write)
    shop.bronze("o", "id LONG")
    shop.land("o/1.json", jsonl({"id": 1}))
    daemon = Daemon(shop, instance)
    daemon.deliveries()
    assert not daemon.launch(daemon.request()).success
    assert shop.rows("bronze_o", "id") == [(1,)]
    assert (daemon.deliveries(), daemon.request()) == (set(), None)


def test_retracting_a_refused_delivery_ends_the_wait_for_a_retry(shop, daemon):
    shop.land("o/3.json", jsonl({"id": "n/a"}))
    daemon.deliveries()
    assert not daemon.launch(daemon.request()).success
    assert (daemon.deliveries(), daemon.request()) == (set(), None)
    shop.cli("retract", "bronze_o", "--file", "3.json")
    assert follow(daemon) == {"bronze_o"}


def test_an_edit_stays_unsynced_and_hides_rows_before_it_is_loaded(shop, instance, daemon):
    shop.bronze("o", "id LONG; note STRING", table={"classification": "restricted"})
    DeltaTable(shop.location("bronze_o")).delete("id = 2")
    assert daemon.deliveries() == {"bronze_o"}
    assert shown(instance, "bronze_o")["dagster/row_count"] == 1
    assert "preview" not in shown(instance, "bronze_o")

    reload(daemon, shop)
    DeltaTable(shop.location("bronze_o")).delete("id = 1")
    assert daemon.deliveries() == {"bronze_o"}
    assert unsynced(daemon) == {"bronze_o"}


def test_a_fresh_instance_shows_the_lake_and_an_upgrade_runs_nothing(shop, instance, daemon):
    landing = json.loads(daemon.cursors["landing_sensor"])
    feeds = json.loads(daemon.cursors["delivery_sensor"])["feeds"]
    feed = "shop/landing/landing_o"
    released = {"tried": None, "failures": 0, "retry_at": 0, "held_up": False}
    daemon.cursors = {
        "landing_sensor": json.dumps({feed: landing[feed] | {"changed_at": None}}),
        "delivery_sensor": json.dumps({"feeds": {feed: feeds[feed] | released}}),
    }
    assert (daemon.deliveries(), daemon.request()) == (set(), None)

    with dg.DagsterInstance.ephemeral() as fresh:
        other = Daemon(shop, fresh)
        assert other.deliveries() == {"landing_o", "bronze_o"}
        assert shown(fresh, "bronze_o")["dagster/row_count"] == 2
        assert (follow(other), unsynced(other)) == ({"bronze_o"}, set())


def test_a_table_that_our_users_fill_shows_its_row_count(shop, instance):
    shop.table("gold", "model", "id LONG")
    write_elsewhere(shop, "gold_model", 1, 2, 3)
    assert Daemon(shop, instance).deliveries() == {"gold_model"}
    assert shown(instance, "gold_model")["dagster/row_count"] == 3


def test_a_new_reader_below_a_feed_runs_alone_and_its_removal_runs_nothing(shop, daemon):
    shop.gold("x", ["bronze_o"], "id LONG", "select id from bronze_o")  # breaks layer_order
    reload(daemon, shop)
    request = daemon.request()
    assert selected(request) == {"gold_x"}
    assert not daemon.launch(request).success
    shutil.rmtree(shop.root / "flows")
    reload(daemon, shop)
    assert daemon.request() is None


def test_a_reader_that_fails_waits_for_its_retry(shop, instance, daemon):
    shop.gold("x", ["bronze_o"], "id LONG", "select id from bronze_o")  # breaks layer_order
    reload(daemon, shop)
    assert not daemon.launch(daemon.request()).success
    assert daemon.request() is None
    assert not execute(daemon.definitions, instance).success
    assert "Waiting to retry" in daemon.tick("delivery_sensor").skip_message

    assert execute(daemon.definitions, instance, [key("bronze_o")]).success
    request = daemon.request()
    assert selected(request) == {"gold_x"}
    assert not daemon.launch(request).success
    assert (daemon.request(), daemon.request()) == (None, None)


def test_no_run_is_asked_for_while_a_contract_cannot_be_loaded(shop, daemon):
    shop.land("o/3.json", jsonl({"id": 3}))
    daemon.deliveries()
    broken = shop.write("consumers/site.yaml", {"data_contract": {"inptus": []}})
    assert "cannot be loaded" in daemon.tick("delivery_sensor").skip_message
    reload(daemon, shop)
    assert "cannot be loaded" in daemon.tick("delivery_sensor").skip_message
    broken.unlink()
    reload(daemon, shop)
    assert follow(daemon) == {"bronze_o"}


def test_what_the_ledger_shows_of_landing_starts_no_run_and_hides_no_delivery(shop, daemon):
    landing = dg.AssetKey(["shop", "landing", "landing_o"])
    display = dg.AssetMaterialization(landing, tags={FROM_LEDGER_TAG: "true"})
    daemon.instance.report_runless_asset_event(display)
    assert daemon.request() is None
    shop.land("o/3.json", jsonl({"id": 3}))
    daemon.deliveries()
    daemon.instance.report_runless_asset_event(display)
    assert follow(daemon) == {"bronze_o"}


def test_code_versions_pass_through_views_and_domains_but_no_paused_flow(tmp_path):
    project = Shop(tmp_path)
    project.write("dkops.yaml", {"domains": ["sales", "ads"]})
    sales, ads = Shop(tmp_path / "sales"), Shop(tmp_path / "ads")
    sales.bronze("o", "id LONG")
    sales.silver("o", "bronze_o", "id LONG")
    sales.gold("v", ["silver_o"], "id LONG", "select id from silver_o", mode="view")
    sales.gold("b", ["gold_v"], "id LONG", "select id from gold_v")
    ads.gold("c", [{"entity": "gold_b", "domain": "sales"}], "id LONG", "select id from gold_b")
    export(ads, "gold_c")

    def versions():
        graph = build_definitions(project.root).resolve_asset_graph()
        return {
            asset.path[-1]: graph.get(asset).code_version for asset in graph.toposorted_asset_keys
        }

    def changed_by(edit):
        before = versions()
        edit()
        return {name for name, version in versions().items() if version != before[name]}

    everything = {"bronze_o", "silver_o", "gold_v", "gold_b", "gold_c", "site"}
    assert changed_by(lambda: sales.bronze("o", "id LONG; a STRING")) == everything
    assert changed_by(lambda: export(ads, "gold_c", "../out/other.json")) == {"site"}
    sales.silver("o", "bronze_o", "id LONG", enabled=False)
    assert changed_by(lambda: sales.bronze("o", "id LONG; b STRING")) == {"bronze_o"}


@pytest.mark.spark
def test_all_below_follows_a_retraction_and_an_edit(shop, instance):
    shop.write("governance.yaml", {"rules": {"layer_order": "off", "gold_is_thin": "off"}})
    shop.bronze("o", "id LONG")
    shop.gold("count", ["bronze_o"], "n LONG", "select count(*) n from bronze_o")
    export(shop, "gold_count")
    shop.land("o/1.json", jsonl({"id": 1}))
    shop.land("o/2.json", jsonl({"id": 2}))
    daemon = Daemon(shop, instance)
    assert follow(daemon) == {"bronze_o", "gold_count", "site"}

    shop.cli("retract", "bronze_o", "--file", "2.json")
    assert follow(daemon) == {"bronze_o", "gold_count", "site"}
    assert json.loads((shop.root / "out/top.json").read_text()) == [{"n": 1}]

    shop.write("flows/gold/count/query.sql", "select count(id) n from bronze_o")
    reload(daemon, shop)
    assert (unsynced(daemon), follow(daemon)) == ({"gold_count", "site"}, set())
    assert execute(daemon.definitions, instance, [key("gold_count")]).success
    assert (follow(daemon), unsynced(daemon)) == ({"site"}, set())
    assert execute(daemon.definitions, instance, [key("bronze_o")]).success
    assert follow(daemon) == set()


@pytest.mark.long
@pytest.mark.spark
def test_silver_and_views_follow_each_door_and_end_up_synced(shop, instance):
    shop.write("governance.yaml", {"rules": {"gold_is_thin": "off"}})
    shop.bronze("o", "id LONG")
    shop.silver("o", "bronze_o", "id LONG")
    shop.gold("v", ["silver_o"], "id LONG", "select id from silver_o", mode="view")
    shop.gold("count", ["gold_v"], "n LONG", "select count(*) n from gold_v")
    export(shop, "gold_count")
    shop.land("o/1.json", jsonl({"id": 1}, {"id": 2}, {"id": 3}))
    daemon = Daemon(shop, instance)
    follow(daemon)
    below_silver = {"gold_v", "gold_count", "site"}

    # An edit of a view starts nothing. Materializing it brings its readers along.
    shop.write("flows/gold/v/query.sql", "select id from silver_o where id > 0")
    reload(daemon, shop)
    assert (follow(daemon), unsynced(daemon)) == (set(), below_silver)
    assert execute(daemon.definitions, instance, [key("gold_v")]).success
    assert (follow(daemon), unsynced(daemon)) == ({"gold_count", "site"}, set())

    # Behind a view, Dagster takes even an idle materialization for new data.
    assert execute(daemon.definitions, instance, [key("silver_o")]).success
    assert (follow(daemon), unsynced(daemon)) == ({"gold_count", "site"}, set())

    # An edit of Silver, applied to that table alone by a run that this instance knows nothing of.
    shop.silver("o", "bronze_o", "id LONG", filter="id < 3")
    reload(daemon, shop)
    shop.run("silver_o")
    assert (follow(daemon), unsynced(daemon)) == ({"silver_o", *below_silver}, set())
    assert json.loads((shop.root / "out/top.json").read_text()) == [{"n": 2}]

    # A change by hand stays, and what is below it follows.
    shop.spark().sql(f"UPDATE delta.`{shop.location('gold_count')}` SET n = 7")
    assert (follow(daemon), unsynced(daemon)) == ({"gold_count", "site"}, set())
    assert json.loads((shop.root / "out/top.json").read_text()) == [{"n": 7}]


@pytest.mark.long
@pytest.mark.spark
def test_an_erasure_and_a_table_writer_are_followed(shop, instance):
    people = [{"name": "id", "type": "STRING", "subject": "customer"}]
    shop.write("governance.yaml", {"rules": {"gold_is_thin": "off"}})
    shop.bronze("o", "id STRING", table={"columns": people})
    shop.silver("o", "bronze_o", "id STRING")
    shop.gold("count", ["silver_o"], "n LONG", "select count(*) n from silver_o")
    export(shop, "gold_count")
    shop.land("o/1.json", jsonl({"id": "C-1042"}, {"id": "C-7"}))
    daemon = Daemon(shop, instance)
    everything = follow(daemon)

    shop.cli("erase", "customer", "C-1042")
    assert {"bronze_o", "silver_o"} <= daemon.deliveries()
    assert shown(instance, "silver_o")["dagster/row_count"] == 1
    assert (follow(daemon), unsynced(daemon)) == (everything, set())
    assert json.loads((shop.root / "out/top.json").read_text()) == [{"n": 1}]
    for entity in ("bronze_o", "silver_o", "gold_count"):
        assert "C-1042" not in repr(instance.fetch_materializations(key(entity), 10).records)

    spark = shop.spark()
    TableWriter(spark, shop.project(), "silver_o").append(spark.sql("select 'C-8' id"))
    assert (follow(daemon), unsynced(daemon)) == (everything - {"bronze_o"}, set())
    assert json.loads((shop.root / "out/top.json").read_text()) == [{"n": 2}]


@pytest.mark.long
@pytest.mark.spark
def test_deferred_tables_end_up_synced(shop, instance):
    environments = {
        "prod": {"paths": {"landing": "landing", "lake": "prod"}},
        "dev": {"defer_to": "prod", "paths": {"lake": "dev"}},
    }
    shop.write("dkops.yaml", {"default_env": "prod", "environments": environments})
    shop.write("governance.yaml", {"rules": {"layer_order": "off", "gold_is_thin": "off"}})
    shop.bronze("o", "id LONG")
    shop.gold("count", ["bronze_o"], "n LONG", "select count(*) n from bronze_o")
    shop.gold("twice", ["gold_count"], "n LONG", "select 2 * n n from gold_count")
    shop.land("o/1.json", jsonl({"id": 1}))
    shop.run()
    daemon = Daemon(shop, instance, env="dev")
    assert (follow(daemon), unsynced(daemon)) == ({"bronze_o", "gold_count", "gold_twice"}, set())

    for query in ("select count(id) n from bronze_o", "select count(*) n from bronze_o"):
        shop.write("flows/gold/count/query.sql", query)
        daemon.definitions = build_definitions(shop.root, env="dev")
        assert unsynced(daemon) == {"gold_count", "gold_twice"}
        assert execute(daemon.definitions, instance, [key("gold_count")]).success
        assert "gold_twice" in follow(daemon)
        assert unsynced(daemon) == set()


@pytest.mark.long
@pytest.mark.spark
def test_a_deferring_environment_follows_a_flow_without_inputs(shop, instance):
    environments = {
        "prod": {"paths": {"lake": "prod", "site": "www"}},
        "dev": {"defer_to": "prod", "paths": {"lake": "dev", "site": "out"}},
    }
    shop.write("dkops.yaml", {"default_env": "prod", "environments": environments})
    shop.gold("rate", [], "n LONG", "select 1L n")
    shop.run()
    export(shop, "gold_rate", "{path.site}/top.json")
    daemon = Daemon(shop, instance, env="dev")
    assert follow(daemon) == {"gold_rate", "site"}

    shop.write("flows/gold/rate/query.sql", "select 2L n")
    shop.run("gold_rate")
    daemon.definitions = build_definitions(shop.root, env="dev")
    assert follow(daemon) == {"gold_rate", "site"}
    assert json.loads((shop.root / "out/top.json").read_text()) == [{"n": 2}]


@pytest.mark.long
@pytest.mark.spark
def test_a_retraction_crosses_a_view_into_another_code_location(tmp_path, instance):
    project = Shop(tmp_path)
    project.write("dkops.yaml", {"domains": ["sales", "ads"]})
    project.write("governance.yaml", {"rules": {"layer_order": "off", "gold_is_thin": "off"}})
    sales, ads = Shop(tmp_path / "sales"), Shop(tmp_path / "ads")
    sales.bronze("o", "id LONG")
    sales.gold("v", ["bronze_o"], "id LONG", "select id from bronze_o", mode="view")
    ads.gold(
        "n", [{"entity": "gold_v", "domain": "sales"}], "n LONG", "select count(*) n from gold_v"
    )
    project.land("o/1.json", jsonl({"id": 1}))
    project.land("o/2.json", jsonl({"id": 2}))
    daemons = {domain: Daemon(project, instance, domain=domain) for domain in ("ads", "sales")}

    def run_what_is_due():
        assets = set()
        for domain, daemon in daemons.items():
            if domain == "sales":
                for _ in range(2):
                    daemon.tick("sales_landing_sensor")
            request = daemon.request(f"{domain}_delivery_sensor")
            if request:
                assert daemon.launch(request).success
                assets |= selected(request)
        return assets

    assert [run_what_is_due() for _ in range(3)] == [{"bronze_o", "gold_v"}, {"gold_n"}, set()]
    project.cli("retract", "bronze_o", "--file", "2.json")
    run_what_is_due()
    assert project.rows("gold_n", "n") == [(1,)]
    run_what_is_due()
    assert (run_what_is_due(), unsynced(daemons["ads"])) == (set(), set())
