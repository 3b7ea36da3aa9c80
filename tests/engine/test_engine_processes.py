"""Starting, sharing and losing Spark, each seen from a process that has no session yet."""

import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from dkops_assets.engine.warm.client import keep_engine_warm
from dkops_assets.engine.warm.record import ask_engine_status
from tests.servers import free_port, has_ended, wait_until

pytestmark = pytest.mark.integration

PRELUDE = """
import sys
import psutil
from dkops_assets import load_project
from dkops_assets.engine.session import Engine
from dkops_assets.engine.warm.client import keep_engine_warm
from dkops_assets.errors import EngineError
project = load_project(sys.argv[1])
engine = Engine(project)
"""
WHICH_SPARK = """
try:
    zone = engine.spark.sql("SELECT current_timezone()").first()[0]
    print("cold" if psutil.Process().children() else "warm", zone)
except EngineError as error:
    print(error)
engine.close()
"""


def python(shop, code):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + code, shop.root],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


@contextmanager
def holding(shop, code, cwd=None):
    """A process that prints a line and then waits to be killed."""
    command = [sys.executable, "-u", "-c", PRELUDE + code, shop.root]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=cwd
    ) as process:
        try:
            assert process.stdout.readline() == "up\n"
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def jvms(process):
    return [child for child in process.children(recursive=True) if child.name() == "java"]


def assert_only_on_loopback(jvm):
    listening = {
        socket.laddr.ip for socket in jvm.net_connections() if socket.status == psutil.CONN_LISTEN
    }
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}


def test_a_local_spark_is_private_tidy_and_dies_with_its_python(shop, tmp_path_factory):
    shop.write("dkops.yaml", {})
    cwd = tmp_path_factory.mktemp("cwd")
    with holding(
        shop, "engine.spark.sql('SHOW TABLES').count(); print('up'); input()", cwd
    ) as owner:
        [jvm] = jvms(owner)
        assert_only_on_loopback(jvm)
        assert list(cwd.iterdir()) == []
    wait_until(lambda: has_ended(jvm), "the JVM to end")


def warm_jvm(shop):
    [jvm] = jvms(psutil.Process(ask_engine_status(shop.project().settings).pid))
    return jvm


@pytest.mark.long
def test_the_runs_of_dev_share_its_engine_and_replace_it_when_it_is_dead_or_outdated(shop):
    shop.write("dkops.yaml", {"timezone": "Asia/Tokyo"})
    with keep_engine_warm(shop.project()):
        assert python(shop, WHICH_SPARK) == "warm Asia/Tokyo\n"
        first = warm_jvm(shop)
        first.kill()
        assert python(shop, WHICH_SPARK) == "warm Asia/Tokyo\n"
        second = warm_jvm(shop)
        shop.write("dkops.yaml", {"timezone": "Europe/Madrid"})
        assert python(shop, WHICH_SPARK) == "warm Europe/Madrid\n"
        third = warm_jvm(shop)
        assert len({first, second, third}) == 3
    assert has_ended(second)
    assert has_ended(third)


def test_the_engine_of_dev_is_private_and_ends_with_a_killed_dev(shop):
    shop.write("dkops.yaml", {"timezone": "Asia/Tokyo"})
    with holding(shop, "with keep_engine_warm(project): print('up'); input()"):
        assert python(shop, WHICH_SPARK) == "warm Asia/Tokyo\n"
        jvm = warm_jvm(shop)
        assert_only_on_loopback(jvm)
    wait_until(lambda: has_ended(jvm), "the engine to end")


ENDLESS_WRITE = """
endless = engine.spark.range(1 << 60, numPartitions=1).where("id < 5000 OR hash(id) = id")
print("up")
endless.write.parquet(sys.argv[1] + "/out")
"""


def test_the_warm_engine_stops_the_write_of_a_killed_run(shop):
    shop.write("dkops.yaml", {})
    unfinished = shop.root / "out/_temporary"
    with keep_engine_warm(shop.project()):
        with holding(shop, ENDLESS_WRITE):
            wait_until(unfinished.exists, "the write to start")
            jvm = warm_jvm(shop)
        wait_until(
            lambda: not ask_engine_status(shop.project().settings).busy,
            "the write to be abandoned",
            seconds=60,
        )
        assert python(shop, WHICH_SPARK) == "warm UTC\n"
        assert warm_jvm(shop) == jvm
        assert not (shop.root / "out/_SUCCESS").exists()


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        (
            {"spark": {"remote": "sc://localhost:PORT/;token=hush-hush"}},
            "Spark Connect server of spark.remote does not",
        ),
        ({"spark": {"remote": "localhost:PORT/;token=hush-hush"}}, "not a Spark Connect URL"),
        ({"spark": {"master": "spark://127.0.0.1:PORT"}}, "Spark master spark://127.0.0.1"),
        ({"spark": {"conf": {"spark.driver.memory": "much"}}}, "did not start"),
        ({"runtime": "databricks"}, "needs Databricks Connect"),
    ],
)
def test_a_spark_that_cannot_be_had_is_two_lines(shop, environment, cause):
    file = shop.write("dkops.yaml", {"environments": {"local": environment}})
    file.write_text(file.read_text().replace("PORT", str(free_port())))
    said, remedy = python(shop, WHICH_SPARK).splitlines()
    assert cause in said
    assert "hush-hush" not in said + remedy
