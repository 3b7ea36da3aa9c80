"""The jobs retract, accept and reload, and the messages that name them."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import dagster as dg
import pytest
import yaml

from dkops_assets import build_definitions
from dkops_assets.bronze import delivery
from dkops_assets.graph import commands
from dkops_assets.orchestration.local.run_plan import read_run_plan
from dkops_assets.orchestration.repairs.advice import restate_commands
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.alerts import read_step_errors
from dkops_assets.runner import table_run
from tests.orchestration.support import Daemon, execute, key, metadata, selected, webhook
from tests.support import jsonl


def repair(shop, instance, job, **config):
    """Run a repair job with this config for its op."""
    return launch(shop, instance, job, {"ops": {job: {"config": config}}})


def launch(shop, instance, job, run_config, **location):
    definition = build_definitions(shop.root, **location).resolve_job_def(job)
    return definition.execute_in_process(run_config, instance=instance, raise_on_error=False)


def materialize(shop, instance, assets=None, **config):
    run_config = {"resources": {"dkops_run": {"config": config}}}
    return execute(build_definitions(shop.root), instance, assets, run_config=run_config)


def error_of(instance, result):
    [error] = set(read_step_errors(instance, result.run_id).values())
    return error


def log_of(instance, result):
    entries = instance.all_logs(result.run_id)
    return [entry.user_message for entry in entries if not entry.is_dagster_event]


def find_advice(message, job):
    """Return the config that a message gives for a job, as the launchpad would read it."""
    return yaml.safe_load(re.search(rf"job `{job}` with `(\{{.*?\}})`", message)[1])


def ids(shop, table="bronze_o"):
    return [id for (id,) in shop.rows(table, "id")]


def test_a_job_retracts_a_delivery_and_lifts_that(shop, instance):
    shop.bronze("o", "id LONG")
    shop.bronze("other", "id LONG")
    for id in (1, 2):
        shop.land(f"o/{id}.json", jsonl({"id": id}))
    materialize(shop, instance)

    rehearsal = repair(shop, instance, "retract", entity="bronze_o", deliveries=[2], dry_run=True)
    told = log_of(instance, rehearsal)[-1]
    assert "Would retract o/2.json (delivery 2): 1 row would leave bronze_o" in told
    assert ids(shop) == [1, 2]

    done = repair(shop, instance, "retract", entity="bronze_o", deliveries=[2])
    assert done.success and ids(shop) == [1]
    assert log_of(instance, done)[-1].endswith("The next run corrects what is downstream.")
    steps = [event.step_key for event in done.all_events if event.is_step_success]
    assert steps == ["retract", "retract_shop__bronze_o"]
    job = build_definitions(shop.root).resolve_job_def("retract")
    assert job.graph.node_named(steps[1]).definition.pool == "shop__bronze_o"

    assert repair(shop, instance, "retract", entity="bronze_o", deliveries=[2], undo=True).success
    materialize(shop, instance)
    assert ids(shop) == [1, 2]


def test_a_refusal_s_advice_can_be_pasted_into_the_launchpad(shop, instance):
    shop.bronze("o", "id LONG", expect={"min_rows": 2})
    shop.land("o/1.json", jsonl({"id": 1}))
    refusal = error_of(instance, materialize(shop, instance))
    assert "dkops " not in refusal and "--" not in refusal
    assert launch(shop, instance, "accept", find_advice(refusal, "accept")).success
    assert materialize(shop, instance).success and ids(shop) == [1]

    shop.land("o/2.json", jsonl({"id": 2}))
    refusal = error_of(instance, materialize(shop, instance))
    assert launch(shop, instance, "retract", find_advice(refusal, "retract")).success
    assert materialize(shop, instance).success and ids(shop) == [1]


def test_the_sensors_finish_each_repair(shop, instance):
    shop.bronze("o", "id LONG", expect={"min_rows": 2})
    daemon = Daemon(shop, instance)

    def run_by_sensors():
        daemon.deliveries()
        request = daemon.request()
        assert selected(request) == {"bronze_o"}
        result = daemon.launch(request)
        daemon.request()  # The sensor takes note of how the run ended.
        return result.success

    shop.land("o/1.json", jsonl({"id": 1}))
    assert not run_by_sensors()
    for job, config, expected in (
        ("accept", {"deliveries": [1]}, [1]),
        ("retract", {"deliveries": [1]}, []),
        ("retract", {"deliveries": [1], "undo": True}, [1]),
    ):
        assert repair(shop, instance, job, entity="bronze_o", **config).success
        assert run_by_sensors() and ids(shop) == expected


def test_a_mistake_elsewhere_stops_no_retraction(shop, instance):
    shop.bronze("o", "id LONG")
    shop.land("o/1.json", jsonl({"id": 1}))
    materialize(shop, instance)
    shop.silver("o", "bronze_o", "id STRNG")
    assert repair(shop, instance, "retract", entity="bronze_o", deliveries=[1]).success
    result = repair(shop, instance, "reload", entity="bronze_o", files="*")
    assert "STRNG" in error_of(instance, result)
    shop.silver("o", "bronze_o", "id LONG")
    assert ids(shop) == []


def test_a_broken_policy_stops_no_retraction_and_a_broken_project_file_every_repair(shop, instance):
    shop.bronze("o", "id LONG")
    for id in (1, 2):
        shop.land(f"o/{id}.json", jsonl({"id": id}))
    materialize(shop, instance)
    shop.land("o/2.json", jsonl({"id": 20}))
    policy = shop.write("governance.yaml", {"rulez": 1})
    assert repair(shop, instance, "retract", entity="bronze_o", deliveries=[1]).success
    result = repair(shop, instance, "reload", entity="bronze_o", files="2.json")
    assert "rulez: unknown key" in error_of(instance, result)
    result = repair(shop, instance, "accept", entity="bronze_o", deliveries=[2])
    assert "rulez: unknown key" in error_of(instance, result)
    policy.unlink()
    shop.write("dkops.yaml", {"pathz": 1})
    result = repair(shop, instance, "retract", entity="bronze_o", deliveries=[2])
    assert "pathz: unknown key" in error_of(instance, result)
    shop.write("dkops.yaml", {})
    assert ids(shop) == [2]


def test_a_step_that_is_selected_alone_repairs_no_other_table_than_the_config_s(shop, instance):
    for name in ("o", "other"):
        shop.bronze(name, "id LONG")
        shop.land(f"{name}/1.json", jsonl({"id": 1}))
    materialize(shop, instance)
    result = (build_definitions(shop.root).resolve_job_def("retract")).execute_in_process(
        {"ops": {"retract": {"config": {"entity": "bronze_o", "deliveries": [1]}}}},
        instance=instance,
        op_selection=["retract_shop__bronze_other"],
        raise_on_error=False,
    )
    assert ids(shop, "bronze_other") == [1]
    assert "Launch the whole job." in error_of(instance, result)


def test_a_retraction_waits_for_a_running_load(shop, instance, monkeypatch):
    shop.bronze("o", "id LONG")
    shop.land("o/1.json", jsonl({"id": 1}))
    materialize(shop, instance)
    shop.land("o/2.json", jsonl({"id": 2}))
    is_loading, is_repair_at_lock = Event(), Event()
    judge, lock = delivery.judge_in_arrow, table_run.locked

    def judge_once_the_repair_has_come(*arguments):
        is_loading.set()
        assert is_repair_at_lock.wait(120)
        return judge(*arguments)

    def announce_and_lock(*arguments):
        if is_loading.is_set():
            is_repair_at_lock.set()
        return lock(*arguments)

    def load():
        with dg.DagsterInstance.ephemeral() as own_instance:
            return materialize(shop, own_instance).success

    monkeypatch.setattr(delivery, "judge_in_arrow", judge_once_the_repair_has_come)
    monkeypatch.setattr(table_run, "locked", announce_and_lock)
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        assert is_loading.wait(120)
        # Delivery 2 is the one that is being loaded.
        assert repair(shop, instance, "retract", entity="bronze_o", deliveries=[2]).success
        assert loading.result()
    assert ids(shop) == [1]
    assert materialize(shop, instance).success and ids(shop) == [1]


def test_a_failed_reload_can_be_re_executed_from_its_failure(shop, tmp_path):
    for name in ("o", "other"):
        shop.bronze(name, "id LONG")
    shop.land("o/a.json", jsonl({"id": 1}))
    shop.land("other/b.json", jsonl({"id": "bad"}))
    job = dg.build_reconstructable_job(__name__, "build_job", (str(shop.root),))
    run_config = {"resources": {"dkops_run": {"config": {"reload": "a.json"}}}}
    (tmp_path / "home").mkdir()
    with dg.instance_for_test(temp_dir=str(tmp_path / "home")) as instance:
        failed = dg.execute_job(job, instance, run_config)
        assert not failed.success
        shop.land("other/b.json", jsonl({"id": 2}))
        options = dg.ReexecutionOptions.from_failure(failed.run_id, instance)
        again = dg.execute_job(job, instance, reexecution_options=options)
        assert again.success
        assert read_run_plan(instance, again.run_id).steps == {"shop__bronze_other"}
    assert (ids(shop), ids(shop, "bronze_other")) == ([1], [2])


def build_job(root):
    """Return the domain's job. Dagster re-executes only a job that it can load by name."""
    return build_definitions(root).resolve_job_def("run_shop")


def test_a_run_says_each_thing_once_and_only_what_happened(shop):
    shop.bronze("o", "id LONG", on_invalid="quarantine", expect={"min_rows": 2})
    for id in (1, 2):
        shop.land(f"o/{id}.json", jsonl({"id": id}, {"id": id}, {"id": "x"}))
    said = shop.cli("run").output
    assert said.count("check schema") == 1 and "quarantined in o/1.json, o/2.json" in said

    shop.land("o/3.json", jsonl({"id": 3, "undeclared": 1}))
    assert "_rescued_data" not in shop.cli("run", status=1).output
    shop.cli("accept", "bronze_o", "--delivery", "3")
    assert "so kept in _rescued_data" in shop.cli("run").output

    next(Path(shop.location("bronze_o")).glob("*=*/*.parquet")).unlink()
    assert "Error: shop.bronze_o is damaged: " in shop.cli("run", status=1).output


def test_the_log_of_a_damaged_table_names_no_command(shop, instance):
    shop.bronze("o", "id LONG")
    shop.land("o/1.json", jsonl({"id": 1}))
    materialize(shop, instance)
    next(Path(shop.location("bronze_o")).glob("_delta_log/*.json")).write_text("")
    result = materialize(shop, instance)
    [warning] = log_of(instance, result)
    for message in (warning, error_of(instance, result)):
        assert "full_refresh: true" in message and "`dkops " not in message


def test_the_quarantine_s_command_is_named_only_if_the_page_lacks_rows(shop, instance):
    shop.bronze("o", "id LONG", on_invalid="quarantine")
    shop.land("o/1.json", jsonl({"id": 1}, {"id": "x"}))
    assert "show_quarantine" not in metadata(materialize(shop, instance), "bronze_o")
    shop.land("o/2.json", jsonl(*[{"id": 2}] * 200, *[{"id": "x"}] * 50))
    shown = metadata(materialize(shop, instance), "bronze_o")
    assert shown["show_quarantine"] == "dkops show bronze_o --quarantine"


def test_a_paused_table_s_snapshot_is_retracted_but_not_reloaded(shop, instance):
    shop.bronze("o", "id LONG", load_type="full")
    load_days(shop, instance, {"a.json": 1}, {"a.json": 2})
    shop.bronze("o", "id LONG", load_type="full", enabled=False)
    result = repair(shop, instance, "reload", entity="bronze_o", files="*")
    assert "its flow is paused" in error_of(instance, result)
    assert repair(shop, instance, "retract", entity="bronze_o", deliveries=[2]).success
    assert ids(shop) == [1]


def test_a_file_of_any_name_is_reloaded_as_advised(shop, instance):
    name = "o/it's a: `b`, --date {año}.json"
    shop.bronze("o", "id LONG")
    shop.land(name, jsonl({"id": 1}, {"id": 2}))
    materialize(shop, instance)
    shop.land(name, jsonl({"id": 3}))
    refusal = error_of(instance, materialize(shop, instance))
    assert launch(shop, instance, "reload", find_advice(refusal, "reload")).success
    assert ids(shop) == [3]


@pytest.mark.parametrize(
    ("job", "config", "message"),
    [
        ("retract", {"entity": "bronze_p"}, 'no entity "bronze_p". Did you mean "bronze_o"?'),
        ("retract", {"entity": "silver_o"}, "Name the Bronze entity that loaded them."),
        ("retract", {}, '"deliveries" needs one or more numbers'),
        ("accept", {"deliveries": [0]}, '"deliveries" needs one or more numbers'),
        ("accept", {"deliveries": [7]}, "no delivery 7. The page of the asset shop/bronze_o lists"),
        ("reload", {"files": ""}, '"files" is empty'),
        ("reload", {"files": "b.json"}, '`reload` "b.json" matches no file'),
    ],
)
def test_wrong_config_fails_with_its_cause(shop, instance, job, config, message):
    shop.bronze("o", "id LONG")
    shop.silver("o", "bronze_o", "id LONG")
    shop.bronze("other", "id LONG")
    shop.land("other/b.json", jsonl({"id": 1}))
    result = repair(shop, instance, job, **{"entity": "bronze_o"} | config)
    assert message in error_of(instance, result)


def test_a_reload_fails_unless_it_matches_a_file_of_the_run(shop, instance):
    for name in ("o", "other"):
        shop.bronze(name, "id LONG")
    shop.silver("o", "bronze_o", "id LONG")
    shop.land("other/b.json", jsonl({"id": 1}))
    feeds = [key("bronze_o"), key("bronze_other")]
    assert materialize(shop, instance, feeds, reload="b.json").success
    for table in ("bronze_o", "silver_o"):
        result = materialize(shop, instance, [key(table)], reload="b.json")
        assert '`reload` "b.json" matches no file' in error_of(instance, result)
    said = shop.cli("run", "--select", "bronze_o", "--reload", "b.json", status=1).output
    assert '--reload "b.json" matches no file' in said


def test_a_failed_repair_alerts_and_a_command_s_alert_keeps_its_commands(shop, instance):
    shop.bronze("o", "id LONG", expect={"min_rows": 2})
    shop.land("o/1.json", jsonl({"id": 1}))
    with webhook() as server:
        shop.write("dkops.yaml", {"environments": {"dev": {"alerts": {"webhook": server.url}}}})
        repair(shop, instance, "retract", entity="bronze_o", deliveries=[7])
        Daemon(shop, instance).tick("alert_sensor")
        shop.cli("run", status=1)
    of_job, of_command = (alert["text"] for alert in server.received)
    assert "bronze_o has no delivery 7" in of_job
    assert "`dkops accept bronze_o --delivery 1`" in of_command


def test_a_domain_s_jobs_touch_only_its_own_tables(shop, instance):
    for domain in ("north", "south"):
        part = type(shop)(shop.root / domain)
        part.bronze("o", "id LONG")
    shop.write("dkops.yaml", {"domains": ["north", "south"]})
    shop.land("o/1.json", jsonl({"id": 1}))
    materialize(shop, instance)

    def retract(entity):
        config = {"ops": {"retract": {"config": {"entity": entity, "deliveries": [1]}}}}
        return launch(shop, instance, "north_retract", config, domain="north")

    assert "not defined in this code location" in error_of(instance, retract("south/bronze_o"))
    assert retract("bronze_o").success
    assert (ids(shop, "north/bronze_o"), ids(shop, "south/bronze_o")) == ([], [1])

    project = shop.project()
    command = commands.retract_command(project, project.entity("south/bronze_o"), [1], undo=True)
    advice = find_advice(restate_commands(Scope(project, "north"), command), "south_retract")
    assert launch(shop, instance, "south_retract", advice, domain="south").success


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "Run `dkops run --select silver_o --full-refresh`.",
            "Run a materialization of shop/silver_o with "
            "`{resources: {dkops_run: {config: {full_refresh: true}}}}` in the launchpad.",
        ),
        (
            "Run `dkops run --select +silver_o`.",
            "Run a materialization of shop/silver_o and all its upstream assets.",
        ),
        ("Run it with --full-refresh.", "Run it with `full_refresh: true` in the launchpad."),
        ("`dkops check` says why.", "The `governance` check says why."),
        ("Or leave it out with --select.", "Or leave it out of the selection."),
        ("Run `dkops erase --resume`.", None),
        ("Run `dkops retract bronze_o --delivery 1 --env prod`.", None),
        ("Run `dkops run --select elsewhere --full-refresh`.", None),
        ("a--date.csv has `dkops '` and `dkops  `.", None),
    ],
)
def test_only_what_the_ui_can_do_is_restated(shop, message, expected):
    shop.bronze("o", "id LONG")
    shop.silver("o", "bronze_o", "id LONG")
    assert restate_commands(Scope(shop.project()), message) == (expected or message)


def test_a_run_s_plan_tells_checked_tables_from_written_ones(shop, instance):
    for name in ("o", "other"):
        shop.bronze(name, "id LONG")
    selection = dg.AssetSelection.assets(key("bronze_o"))
    selection |= dg.AssetSelection.checks_for_assets(key("bronze_other"))
    job = dg.Definitions(jobs=[dg.define_asset_job("mixed", selection)])
    definitions = dg.Definitions.merge(build_definitions(shop.root), job)
    result = definitions.resolve_job_def("mixed").execute_in_process(instance=instance)
    plan = read_run_plan(instance, result.run_id)
    assert plan.steps == {"shop__bronze_o", "shop__bronze_other"}
    assert plan.materializing_steps == {"shop__bronze_o"}


def load_days(shop, instance, *days):
    """Load the files of 1 March, then those of 2 March, and so on. Each day has {name: id}."""
    for number, files in enumerate(days, 1):
        for name, id in files.items():
            shop.land(f"o/{name}", jsonl({"id": id}))
        assert materialize(shop, instance, date=f"2026-03-0{number}").success


def test_a_past_date_names_a_way_to_run_that_day_again(shop, instance):
    shop.bronze("o", "id LONG")
    load_days(shop, instance, {"2026-03-01.json": 1}, {"b1.json": 2, "b2.json": 3}, {"c.json": 4})

    refusal = error_of(instance, materialize(shop, instance, date="2026-03-01"))
    assert "--" not in refusal and "retract" not in refusal
    run_config = yaml.safe_load(re.search(r"all assets with `(.*?)`", refusal)[1])
    shop.land("o/2026-03-01.json", jsonl({"id": 10}))
    assert execute(build_definitions(shop.root), instance, run_config=run_config).success

    refusal = error_of(instance, materialize(shop, instance, date="2026-03-02"))
    shop.land("o/b2.json", jsonl({"id": 30}))
    assert launch(shop, instance, "reload", find_advice(refusal, "reload")).success
    days = {row["id"]: row["_ingested_date"].day for row in shop.records("bronze_o")}
    assert days == {10: 1, 2: 2, 30: 2, 4: 3}

    said = shop.cli("run", "--date", "2026-03-01", status=1).output
    assert "To run that day again, run `dkops run --reload '*2026-03-01*'`" in said


@pytest.mark.parametrize(
    ("first_day", "config", "advice"),
    [
        ({"b.json": 1}, {}, "cannot be read again as a whole"),
        ({"a.json": 1, "c.json": 2}, {}, "reload each of its 2 files, as in the job `reload`"),
        ({}, {}, "has no file of that day"),
        ({"a.json": 1}, {"reload": "a.json"}, "leave out `date`.\nA reload needs none"),
    ],
)
def test_a_past_date_never_advises_reloading_another_day(shop, instance, first_day, config, advice):
    shop.bronze("o", "id LONG")
    load_days(shop, instance, first_day, {"b.json": 20})
    assert advice in error_of(instance, materialize(shop, instance, date="2026-03-01", **config))
