"""The warm engine, driven as a person does: whole commands on a pseudo-terminal."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from dkops_assets.cli.terminal import CI_VARIABLES
from dkops_assets.engine.warm.record import read_record, record_file
from tests.servers import has_ended, wait_until
from tests.support import DKOPS, jsonl

pytestmark = pytest.mark.integration

NOTICE = "Spark stays warm until it has been idle for 10 minutes"
CLASSIC_FLOW = """
import os
from pyspark import cloudpickle
import rates

def build(spark, bronze_o):
    cloudpickle.register_pickle_by_value(rates)
    assert spark._jvm.java.lang.Math.abs(-1) == 1
    rows = bronze_o.rdd.map(lambda row: (row.id * rates.RATE, os.environ["DKOPS_LABEL"]))
    return spark.createDataFrame(rows, "n LONG, label STRING")
"""
WAITING_FLOW = """
import pathlib, time

def build(spark, bronze_o):
    root = pathlib.Path(__file__).parents[3]
    def wait(row):
        (root / "waiting").touch()
        while not (root / "go").exists():
            time.sleep(0.05)
        return (row.id,)
    return spark.createDataFrame(bronze_o.rdd.map(wait), "n LONG")
"""
ENDLESS_FLOW = """
import pathlib, threading, time

def build(spark, bronze_o):
    def tell():
        tracker = spark.sparkContext.statusTracker()
        while not any(
            tracker.getStageInfo(stage).numActiveTasks for stage in tracker.getActiveStageIds()
        ):
            time.sleep(0.1)
        time.sleep(1)
        (pathlib.Path(__file__).parents[3] / "waiting").touch()
    endless = spark.range(0, 10**14, 1, 1).selectExpr("max(hash(id))")
    threading.Thread(target=tell, daemon=True).start()
    endless.collect()
"""


@pytest.fixture
def shop(shop, monkeypatch):
    for name in ("SPARK_REMOTE", *CI_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    shop.write("dkops.yaml", {})
    shop.bronze("o", "id LONG")
    shop.land("o/1.json", jsonl({"id": 1}, {"id": 2}))
    set_query(shop, "sum(id)")
    shop.allow_gold_from_bronze()
    yield shop
    if shop.root.exists():
        shop.cli("engine", "stop")


def set_query(shop, expression):
    shop.gold("total", ["bronze_o"], "n STRING", f"SELECT string({expression}) AS n FROM bronze_o")


def set_spark(shop, **spark):
    shop.write("dkops.yaml", {"environments": {"local": {"spark": spark}}})


@contextmanager
def typed(shop, *arguments, **variables):
    """Start a command in a new terminal's foreground. Give its process and the other end."""
    screen, terminal = os.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    line = [sys.executable, "-c", login, DKOPS, *arguments, "--project", shop.root]
    process = subprocess.Popen(line, stdin=terminal, env=os.environ | variables)
    os.close(terminal)
    try:
        yield process, screen
    finally:
        os.close(screen)
        process.kill()
        process.wait()


def read_screen(screen):
    """Return all that was printed. It ends only when no process holds the terminal any more."""
    printed = b""
    while True:
        try:
            chunk = os.read(screen, 4096)
        except OSError:  # how Linux reports the end
            chunk = b""
        if not chunk:
            return printed.decode()
        printed += chunk


def on_terminal(shop, *arguments, status=0, **variables):
    with typed(shop, *arguments, **variables) as (process, screen):
        printed = read_screen(screen)
        assert process.wait() == status, printed
    assert "Traceback" not in printed
    return printed


def status_of(shop):
    return json.loads(shop.cli("engine", "status", "--json").stdout)


def processes_of(shop):
    server = psutil.Process(status_of(shop)["pid"])
    [jvm] = server.children()
    return server, jvm


def test_commands_on_a_terminal_share_one_jvm_and_see_every_edit(shop):
    assert on_terminal(shop, "run").count(NOTICE) == 1
    assert shop.rows("gold_total", "n") == [("3",)]
    server, jvm = processes_of(shop)
    folder = Path(read_record(shop.root / ".dkops").folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(record_file(shop.root / ".dkops").stat().st_mode) == 0o600

    set_query(shop, "sum(id) * 10")
    shutil.rmtree(shop.root / ".lake")
    shop.land("o/1.json", jsonl({"id": 4}))
    assert "stays warm" not in on_terminal(shop, "run", TERM_SESSION_ID="another window")
    assert shop.rows("gold_total", "n") == [("40",)]
    assert "42" in on_terminal(shop, "sql", "SELECT max(id) + 38 FROM bronze_o")
    assert processes_of(shop) == (server, jvm)
    assert 500 < status_of(shop)["stops_in_seconds"] <= 600

    assert json.loads(shop.cli("engine", "stop", "--json").stdout) == {
        "running": False,
        "stopped": True,
    }
    assert has_ended(jvm)
    assert not folder.exists()
    assert status_of(shop) == {"running": False}


def test_a_command_that_needs_no_spark_starts_no_engine(shop):
    assert "stays warm" not in on_terminal(shop, "status")
    assert status_of(shop) == {"running": False}


@pytest.mark.long
def test_a_python_flow_has_all_of_pyspark_and_new_workers(shop):
    shop.gold("classic", ["bronze_o"], "n LONG; label STRING", python=CLASSIC_FLOW)
    engines = set()
    for rate, label in ((2, "a"), (3, "b")):
        shop.write("flows/gold/classic/rates.py", f"RATE = {rate}")
        on_terminal(shop, "run", DKOPS_LABEL=label)
        assert shop.rows("gold_classic", "n label") == [(rate, label), (2 * rate, label)]
        engines.add(processes_of(shop))
    [(_, jvm)] = engines
    wait_until(lambda: all(map(has_ended, jvm.children())), "the Python workers to end")


@pytest.mark.long
def test_a_flows_relative_path_starts_from_each_commands_folder(shop, monkeypatch):
    flow = "def build(spark, bronze_o):\n    return spark.read.csv('here.csv', 'n LONG')"
    shop.gold("here", ["bronze_o"], "n LONG", python=flow)
    for number in (1, 2):
        monkeypatch.chdir(shop.write(f"notes/{number}/here.csv", str(number)).parent)
        on_terminal(shop, "run", "--full-refresh")
        assert shop.rows("gold_here", "n") == [(number,)]


@pytest.mark.long
def test_an_engine_is_replaced_when_a_setting_or_a_variable_changes_or_it_is_killed(shop):
    seen = "current_timezone() || reflect('java.lang.System', 'getenv', 'SHOP_KEY')"
    shop.gold("total", ["bronze_o"], "n STRING", f"SELECT {seen} AS n FROM bronze_o WHERE id = 1")
    on_terminal(shop, "run", SHOP_KEY="1")
    _, first = processes_of(shop)
    on_terminal(shop, "run", "--full-refresh", SHOP_KEY="2")
    assert shop.rows("gold_total", "n") == [("UTC2",)]
    shop.write("dkops.yaml", {"timezone": "Asia/Tokyo"})
    on_terminal(shop, "run", "--full-refresh", SHOP_KEY="2")
    assert shop.rows("gold_total", "n") == [("Asia/Tokyo2",)]
    assert has_ended(first)

    folder = Path(read_record(shop.root / ".dkops").folder)
    for process in processes_of(shop):
        process.kill()
    assert NOTICE in on_terminal(shop, "run", "--full-refresh", SHOP_KEY="2")
    assert not folder.exists()

    _, last = processes_of(shop)
    shutil.rmtree(shop.root)
    wait_until(lambda: has_ended(last), "the engine of a deleted project to end", seconds=60)
    assert not shop.root.exists()


@pytest.mark.long
def test_an_engine_survives_ctrl_c_and_serves_commands_that_come_together(shop):
    on_terminal(shop, "run")
    engine = processes_of(shop)
    shop.gold("slow", ["bronze_o"], "n LONG", python=WAITING_FLOW)
    with typed(shop, "run") as (process, screen):
        wait_until((shop.root / "waiting").exists, "the flow to start")
        assert status_of(shop)["busy"]
        os.write(screen, b"\x03")
        assert "Interrupted" in read_screen(screen)
        assert process.wait() == 1
    (shop.root / "waiting").unlink()
    with typed(shop, "run") as (process, _):
        wait_until((shop.root / "waiting").exists, "the flow to start")
        process.send_signal(signal.SIGHUP)  # as when the window is closed
        process.wait()
    shop.write("go", "")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: on_terminal(shop, "run", "--full-refresh"), range(2)))
    assert shop.rows("gold_slow", "n") == [(1,), (2,)]
    assert processes_of(shop) == engine


@pytest.mark.long
def test_no_task_of_an_interrupted_or_killed_command_runs_on(shop):
    shop.gold("endless", ["bronze_o"], "n LONG", python=ENDLESS_FLOW)
    for stop in (signal.SIGINT, signal.SIGKILL):
        with typed(shop, "run", "--select", "+gold_endless") as (process, screen):
            wait_until((shop.root / "waiting").exists, "the task to start")
            _, jvm = processes_of(shop)
            process.send_signal(stop)
            read_screen(screen)
        (shop.root / "waiting").unlink()
        wait_until(lambda: not status_of(shop)["busy"], "the engine to be free")
        wait_until(lambda jvm=jvm: jvm.cpu_percent(1) < 10, "the JVM to rest", seconds=20)
        assert not has_ended(jvm)


@pytest.mark.long
def test_with_the_key_an_engine_needs_no_terminal_and_ends_only_when_idle(shop):
    set_spark(shop, keep_warm="1s")
    shop.gold("slow", ["bronze_o"], "n LONG", python=WAITING_FLOW)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(shop.command, "run")
        try:
            wait_until((shop.root / "waiting").exists, "the flow to start")
            server, _ = processes_of(shop)  # a busy engine answers after more than its idle time
        finally:
            shop.write("go", "")
        assert "idle for 1 second." in run.result().stderr
    assert shop.rows("gold_slow", "n") == [(1,), (2,)]
    wait_until(lambda: has_ended(server), "the idle engine to end", seconds=60)


@pytest.mark.long
def test_a_pipe_ci_and_keep_warm_0_leave_nothing(shop):
    shop.command("run")
    assert status_of(shop) == {"running": False}
    on_terminal(shop, "run", "--full-refresh", CI="true")
    assert status_of(shop) == {"running": False}
    set_spark(shop, keep_warm=0)
    on_terminal(shop, "run", "--full-refresh")
    assert status_of(shop) == {"running": False}


@pytest.mark.long
def test_a_purge_ends_the_engine_and_removes_its_spill_and_log(shop):
    set_query(shop, "sum(int('secret-' || id))")
    on_terminal(shop, "run", status=1)
    log, folder = Path(status_of(shop)["log"]), Path(read_record(shop.root / ".dkops").folder)
    assert "secret-" in log.read_text()
    _, jvm = processes_of(shop)
    assert "stays warm" not in on_terminal(shop, "maintain", "--purge")
    assert has_ended(jvm)
    assert not folder.exists()
    assert not log.exists()


@pytest.mark.long
def test_a_jvm_that_does_not_start_is_explained_and_leaves_nothing(shop):
    set_spark(shop, conf={"spark.driver.memory": "much"})
    printed = on_terminal(shop, "run", status=1)
    assert "Spark's JVM did not start" in printed
    assert "stays warm" not in printed
    assert status_of(shop) == {"running": False}
