"""What only a whole `dkops run` shows: signals, file descriptors, and simultaneous starts."""

import json
import os
import signal
import subprocess
import time

import dagster as dg
import psutil
import pytest

from tests.servers import wait_until
from tests.support import DKOPS, Shop

pytestmark = pytest.mark.integration

SLOW = """
import os
from pyspark.sql import SparkSession

def build():
    os.system("echo a child process talks")
    open(os.environ["STARTED"], "w").close()
    SparkSession.active().sql("SELECT reflect('java.lang.Thread', 'sleep', 600000L)").collect()
"""


def start(shop, **variables):
    line = [DKOPS, "run", "--json", "--project", shop.root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(line, env=os.environ | variables, start_new_session=True, **pipes)


@pytest.mark.parametrize(
    ("send", "number", "finished"),
    [
        (os.killpg, signal.SIGINT, 0),
        (os.kill, signal.SIGTERM, 0),
        pytest.param(os.kill, signal.SIGTERM, 1, marks=pytest.mark.long),
        pytest.param(os.killpg, signal.SIGTERM, 1, marks=pytest.mark.long),
    ],
)
def test_a_signal_during_a_spark_job_is_clean(tmp_path, send, number, finished):
    shop, started = Shop(tmp_path / "shop"), tmp_path / "started"
    if finished:  # the step that starts Spark has other signal handlers than those after it
        shop.gold("a_first", [], "id LONG", python="def build(spark): return spark.range(1)")
    shop.gold("a_slow", [], "id LONG", python=SLOW)
    shop.gold("b_next", [], "id LONG", python="def build(spark): return spark.range(1)")
    process = start(shop, STARTED=str(started))
    wait_until(lambda: started.exists() or process.poll() is not None, "the flow to start")
    assert process.poll() is None, process.communicate()
    time.sleep(3)
    children = psutil.Process(process.pid).children(recursive=True)
    send(process.pid, number)
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 1
    assets = json.loads(stdout)["assets"][finished:]
    assert [(a["status"], a["error"]) for a in assets] == [
        ("failed", "gold_a_slow: interrupted."),
        ("skipped", None),
    ]
    assert "a child process talks" in stderr and "Interrupted." in stderr
    assert "Traceback" not in stderr, stderr
    assert all(
        child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 30)[1]
    )


def test_commands_that_start_together_share_one_history_and_say_an_engine_error_once(tmp_path):
    shop = Shop(tmp_path / "shop")
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"jars_dir": "no_such_jars"}}}})
    for name in "abc":
        shop.bronze(name, "id LONG", filter="id > 0")  # which takes Spark
        shop.land(f"{name}/1.json", '{"id": 1}')
    for process in [start(shop) for _ in range(3)]:
        stdout, stderr = process.communicate(timeout=300)
        assert [asset["status"] for asset in json.loads(stdout)["assets"]] == ["failed"] * 3
        assert stderr.count("Error:") == 1 and "no_such_jars" in stderr, stderr
    with dg.DagsterInstance.from_config(str(shop.root / ".dkops/dagster")) as instance:
        assert instance.get_runs_count() == 3
