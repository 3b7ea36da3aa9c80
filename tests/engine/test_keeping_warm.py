"""What decides whether an engine is left warm or used again. None of these tests starts a JVM."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from dkops_assets.cli.terminal import CI_VARIABLES
from dkops_assets.contracts.models.base import parse_duration
from dkops_assets.engine.conf import build_project_conf
from dkops_assets.engine.jvm.java import Java
from dkops_assets.engine.warm.identity import compute_jvm_identity, may_name_relative_paths
from dkops_assets.engine.warm.record import (
    FOLDER_PREFIX,
    Record,
    read_record,
    record_file,
    write_record,
)

ASK = (
    "from dkops_assets.cli.terminal import is_persons_terminal; "
    "raise SystemExit(10 + is_persons_terminal())"
)
# Stands for pytest on a person's terminal: it sets the variable for a child on that terminal.
AS_PYTEST = f"""
import os, subprocess, sys
os.login_tty(1)
os.environ["PYTEST_CURRENT_TEST"] = "test_x"
sys.exit(subprocess.call([sys.executable, "-c", {ASK!r}]))
"""


def set_environment(shop, **keys):
    shop.write("dkops.yaml", {"environments": {"local": keys}})


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (0, 0),
        ("0", 0),
        (False, 0),
        ("0m", 0),
        (5, 300),
        (0.5, 30),
        ("30s", 30),
        ("10m", 600),
        ("1h", 3600),
    ],
)
def test_keep_warm_takes_a_duration_or_minutes(shop, written, seconds):
    set_environment(shop, spark={"keep_warm": written})
    assert (
        parse_duration(shop.project().settings.environment.spark.keep_warm).total_seconds()
        == seconds
    )


@pytest.mark.parametrize("written", [True, -1, "long", [1]])
def test_keep_warm_refuses_what_is_no_time(shop, written):
    set_environment(shop, spark={"keep_warm": written})
    assert "Write it like 30s, 10m or 1h, or 0 for never." in shop.cli("check", status=1).output


@pytest.mark.parametrize(
    ("code", "piped", "variables", "expected"),
    [
        (ASK, None, {}, True),
        (ASK, None, {"CI": "false"}, True),
        (ASK, None, {"CI": "true"}, False),
        (ASK, None, {"JENKINS_URL": "set"}, False),
        (ASK, "stdout", {}, False),
        (ASK, "stderr", {}, False),
        (AS_PYTEST, None, {}, False),
    ],
)
def test_only_a_person_has_a_terminal(code, piped, variables, expected):
    inherited = {
        k: v for k, v in os.environ.items() if k not in (*CI_VARIABLES, "PYTEST_CURRENT_TEST")
    }
    screen, terminal = os.openpty()
    streams = {
        name: subprocess.PIPE if name == piped else terminal for name in ("stdout", "stderr")
    }
    try:
        done = subprocess.run([sys.executable, "-c", code], env=inherited | variables, **streams)
    finally:
        os.close(screen)
        os.close(terminal)
    assert done.returncode == 10 + expected


def test_an_engines_identity_follows_all_that_its_jvm_started_with(shop, monkeypatch):
    jar, seen = shop.write("own.jar", "1"), []

    def is_new(build="17"):
        project = shop.project()
        identity = compute_jvm_identity(
            project, Java("/bin/java", build), build_project_conf(project, [jar])
        )
        seen.append(identity)
        return seen.count(identity) == 1

    shop.write("dkops.yaml", {})
    assert is_new()
    monkeypatch.setenv("OLDPWD", "/elsewhere")
    assert not is_new()
    assert is_new(build="21")
    jar.write_text("22")
    assert is_new()
    monkeypatch.setenv("AWS_SESSION_TOKEN", "renewed")
    assert is_new()
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(shop.write("keys", "1")))
    assert is_new()
    shop.write("keys", "22")
    assert is_new()
    set_environment(shop, spark={"conf": {"spark.driver.memory": "1g"}})
    assert is_new()


def kafka_project(shop, options):
    source = {"path": None, "kafka": {"topic": "views"}, "options": options}
    shop.write("dkops.yaml", {})
    shop.bronze("views", "id LONG", "kafka", source, ingest_type="streaming")
    return shop.project()


@pytest.mark.parametrize(("group", "engines"), [({}, 1), ({"kafka.group.id": "shop"}, 2)])
def test_a_named_consumer_group_gets_a_new_engine_when_its_options_change(shop, group, engines):
    projects = [
        kafka_project(shop, group | {"kafka.ssl.key.password": password})
        for password in ("old", "new")
    ]
    assert (
        len({compute_jvm_identity(project, Java("/bin/java", "17"), {}) for project in projects})
        == engines
    )


def test_kafkas_options_may_name_a_file_in_the_working_directory(shop):
    assert not may_name_relative_paths(kafka_project(shop, {}))
    assert may_name_relative_paths(kafka_project(shop, {"kafka.ssl.truststore.location": "ca.pem"}))


def test_a_stale_record_is_no_engine_and_its_spill_is_removed(shop):
    shop.write("dkops.yaml", {})
    home, folder = shop.root / ".dkops", Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX))
    home.mkdir()
    write_record(Record(str(home), str(folder), "identity", "/", ""))
    assert json.loads(shop.cli("engine", "status", "--json").stdout) == {"running": False}
    assert not folder.exists()
    assert shop.cli("engine", "stop").stdout == "No engine is warm.\n"
    assert read_record(home) is None


def test_a_damaged_or_copied_record_is_ignored(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    write_record(Record(str(home), "folder", "identity", "/", ""))
    assert read_record(home)
    assert read_record(shutil.copytree(home, tmp_path / "copy")) is None
    record_file(home).write_text("{")
    assert read_record(home) is None
