"""The files in deploy/ agree with each other and with the product. These tests start no server."""

import re
import runpy
import shlex
import sys
import tomllib
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.instance.config import dagster_instance_config
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)

from dkops_assets import load_project
from dkops_assets.cli.main import dkops
from dkops_assets.storage.scratch_folder import scratch_folder
from tests.deploy.recipe import (
    DEPLOY,
    VARIABLE,
    copy_app_files,
    read_dockerfile,
    read_services,
    read_workflow_step,
    read_yaml,
)
from tests.support import REPOSITORY, jsonl

# Matches `NAME=value` in env.example, also behind the `# ` of an optional one.
SETTING = re.compile(r"^(# )?([A-Z_]+)=(.*)$", re.MULTILINE)
SETTINGS = SETTING.findall((DEPLOY / "env.example").read_text())
REQUIRED = {name: f"s3://{name.lower()}" for optional, name, _ in SETTINGS if not optional}


@pytest.fixture
def services():
    return read_services(REQUIRED)


def test_the_example_of_variables_has_those_of_the_compose_file_with_their_defaults():
    required, defaults = set(), set()
    for name, operator, text in VARIABLE.findall((DEPLOY / "compose.yaml").read_text()):
        if operator == "?":
            required.add(name)
        else:
            defaults.add((name, text))
    for name, value in read_yaml("compose.yaml")["services"]["code"]["environment"].items():
        if value is None:
            defaults.add((name, ""))
    assert required == set(REQUIRED)
    assert defaults == {(name, value) for optional, name, value in SETTINGS if optional}


def test_every_server_listens_on_loopback_only(services):
    assert not any("ports" in service for service in services.values())
    assert "--host=127.0.0.1" in services["webserver"]["command"]
    assert "--host=127.0.0.1" in services["code"]["command"]
    assert "listen_addresses=127.0.0.1" in services["postgres"]["command"]
    lines = [line.split() for line in (DEPLOY / "spark.conf").read_text().splitlines()]
    assert ["spark.connect.grpc.binding.address", "127.0.0.1"] in lines
    assert ["spark.driver.bindAddress", "127.0.0.1"] in lines
    assert ["spark.ui.enabled", "false"] in lines


def test_dagster_accepts_its_settings_and_each_service_has_their_variables(services, monkeypatch):
    text = (DEPLOY / "dagster.yaml").read_text() + (DEPLOY / "workspace.yaml").read_text()
    needed = set(re.findall(r"\{env: (\w+)\}", text))
    for name in ("code", "daemon", "webserver"):
        assert needed <= set(services[name]["environment"])
    for name in needed:
        monkeypatch.setenv(name, services["daemon"]["environment"][name])
    settings, _ = dagster_instance_config(str(DEPLOY))
    assert settings["telemetry"] == {"enabled": False}
    assert settings["concurrency"]["pools"] == {"default_limit": 1, "granularity": "op"}
    assert settings["run_monitoring"]["free_slots_after_run_end_seconds"] > 0


def test_the_image_has_what_the_commands_name_and_its_project_loads(
    services, tmp_path, monkeypatch
):
    copy_app_files(tmp_path)
    commands = " ".join(" ".join(service["command"]) for service in services.values())
    named = set(re.findall(r"(?:deploy|contracts)/[\w.]+", commands))
    assert len(named) == 4 and all((tmp_path / name).is_file() for name in named)
    for name in ("LANDING_URL", "LAKE_URL", "DKOPS_ENV"):
        monkeypatch.setenv(name, services["code"]["environment"][name])
    assert load_project(tmp_path / "contracts").settings.path("lake") == REQUIRED["LAKE_URL"]


def test_spark_shares_the_volume_in_which_the_code_location_copies_tables(
    services, tmp_path, monkeypatch
):
    """A Spark on localhost is taken to see the same disk, which two containers do not."""
    [shared] = set(services["code"]["volumes"]) & set(services["spark"]["volumes"])
    volume, folder = shared.split(":")
    assert volume in read_yaml("compose.yaml")["volumes"]
    [created] = [command for command in read_dockerfile("RUN") if command[0] == "mkdir"]
    assert folder.removeprefix("/app/") in created
    setting = services["code"]["environment"]["SPARK_LOCAL_DIRS"]
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path}{setting}")
    with scratch_folder() as copies:
        assert copies.is_relative_to(f"{tmp_path}{folder}")


def test_the_image_is_sent_what_it_copies_and_installs_an_extra_that_exists():
    rules = (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines()
    for *sources, _ in read_dockerfile("COPY"):
        for source in sources:
            assert (REPOSITORY / source).exists() and f"!{source.partition('/')[0]}" in rules
    assert rules.index("**/.env") > rules.index("!deploy")
    [extra] = re.findall(r"/src\[(\w+)\]", (DEPLOY / "Dockerfile").read_text())
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"][extra][0].startswith("dagster-postgres")


def test_a_new_code_location_fails_only_the_runs_that_died_with_the_old_one():
    [location] = read_yaml("workspace.yaml")["load_from"]
    ours = location["grpc_server"]["location_name"]
    cases = [
        (ours, "STARTED", "FAILURE"),
        (ours, "STARTING", "FAILURE"),
        (ours, "CANCELING", "FAILURE"),
        (ours, "QUEUED", "QUEUED"),
        (ours, "SUCCESS", "SUCCESS"),
        ("another", "STARTED", "STARTED"),
        (None, "STARTED", "STARTED"),  # a `dkops run`
    ]
    instance = dg.DagsterInstance.ephemeral()
    runs = []
    for name, before, _ in cases:
        origin = None
        if name:
            repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(name), "repository")
            origin = RemoteJobOrigin(repository, "job")
        run = dg.DagsterRun("job", status=dg.DagsterRunStatus[before], remote_job_origin=origin)
        runs.append(instance.add_run(run))

    runpy.run_path(str(DEPLOY / "start_code_location.py"))["fail_abandoned_runs"](instance)

    statuses = [instance.get_run_by_id(run.run_id).status.name for run in runs]
    assert statuses == [after for _, _, after in cases]


@pytest.mark.parametrize("job", ["check", "plan"])
def test_the_workflow_gives_dkops_options_that_it_has(job):
    program, name, *arguments = shlex.split(read_workflow_step(job).partition(">")[0])
    options = dkops.get_command(None, name).make_context(name, arguments).params
    assert (program, name, options["against"]) == ("dkops", job, "$BASE")


def test_the_workflow_keeps_a_pull_request_from_scripts_and_from_the_token_that_writes():
    workflow = read_yaml("github/pull-request.yml")
    assert workflow[True] == "pull_request"  # YAML reads the key `on` as true.
    assert workflow["permissions"] == {}
    text = (DEPLOY / "github/pull-request.yml").read_text()
    used = set(re.findall(r"github\.(?:event\.pull_request\.)?([\w.]+)", text))
    assert used == {"number", "base.sha", "head.repo.full_name", "repository", "token"}
    for job in workflow["jobs"].values():
        assert not any("${{" in step.get("run", "") for step in job["steps"])
        has_code = any("checkout" in step.get("uses", "") for step in job["steps"])
        writes = {name for name, level in job["permissions"].items() if level == "write"}
        assert not has_code or writes <= {"id-token"}


def test_the_bundle_uploads_what_its_notebook_needs():
    folder = DEPLOY / "databricks"
    bundle = read_yaml("databricks/databricks.yml")
    uploaded = {(folder / path).resolve() for path in bundle["sync"]["paths"]}
    assert all(path.exists() for path in uploaded)
    job = bundle["resources"]["jobs"]["dkops_run"]
    assert job["max_concurrent_runs"] == 1
    [task] = [task["notebook_task"] for task in job["tasks"]]
    notebook = (folder / task["notebook_path"]).read_text()
    parameters = task["base_parameters"]
    assert set(re.findall(r'widgets\.get\("(\w+)"\)', notebook)) == set(parameters)
    [requirements] = re.findall(r"--requirement (\S+)", notebook)
    package = ["../../pyproject.toml", "../../README.md", "../../dkops_assets"]
    for path in [requirements, parameters["project"], *package]:
        assert (folder / path).resolve() in uploaded
    project = load_project(folder / parameters["project"], env=parameters["env"])
    assert project.settings.platform.provides_spark


@pytest.mark.long
def test_the_notebook_ends_quietly_unless_the_run_fails(shop, monkeypatch):
    """Runs the notebook's Python on a local project, with a stand-in for its parameters."""
    widgets = {"project": str(shop.root), "env": "local"}
    runtime = SimpleNamespace(dbutils=SimpleNamespace(widgets=widgets))
    monkeypatch.setitem(sys.modules, "databricks.sdk.runtime", runtime)
    monkeypatch.setenv("DAGSTER_HOME", "")  # The notebook sets it, and this restores it.
    notebook = str(DEPLOY / "databricks/run_project.py")
    shop.bronze("orders", "id LONG", on_invalid="fail")
    shop.land("orders/1.json", jsonl({"id": 1}))
    runpy.run_path(notebook)
    assert shop.rows("bronze_orders", "id") == [(1,)]

    shop.land("orders/2.json", jsonl({"id": "two"}))
    with pytest.raises(RuntimeError, match="ended with status 1"):
        runpy.run_path(notebook)
