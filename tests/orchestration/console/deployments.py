"""Starts a Dagster webserver and daemon for a test's project, on loopback and without telemetry."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import dagster as dg
import psutil

from dkops_assets.engine.conf import LOOPBACK
from dkops_assets.engine.remote import is_listening
from tests.orchestration.console.webserver import Console
from tests.servers import free_port
from tests.support import DKOPS, REPOSITORY, Shop

EXAMPLE = REPOSITORY / "contracts"

_DEFINITIONS = """\
from dkops_assets import build_definitions

defs = build_definitions({root!r})
"""


def copy_example(folder, *left_out):
    """Return a copy of the example, without its lake and the folders with these names."""
    return Shop(shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns(".*", *left_out)))


@contextmanager
def running(command, log, **options):
    """Run a command during the block, and then end it with every process that it started."""
    with log.open("a") as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        children = []
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()


@contextmanager
def dkops_dev(shop):
    """Run `dkops dev`, which reloads the project on every edit, and yield its `Console`."""
    port = free_port()
    log = shop.root.parent / "dev.txt"
    try:
        with running([DKOPS, "dev", "--project", shop.root, "--port", str(port)], log) as process:
            console = Console(f"http://{LOOPBACK}:{port}", [process], log)
            console.wait_until(lambda: console.url in log.read_text(), "dkops dev to start")
            yield console
    finally:
        print(log.read_text())


@contextmanager
def own_deployment(shop, definitions=_DEFINITIONS):
    """Run a code server, a webserver and a daemon, as a team would, and yield their `Console`.

    The code server keeps the definitions that it loaded until `Console.reload`. Each run's process
    loads them afresh.

    Args:
        shop: The project.
        definitions: The text of definitions.py, in which {root} stands for the project's folder.
    """
    home = Shop(shop.root.parent / "deployment")
    log = home.root / "servers.txt"
    code_port = free_port()
    port = free_port()
    home.write("definitions.py", definitions.format(root=str(shop.root)))
    location = {"host": LOOPBACK, "port": code_port, "location_name": "shop"}
    home.write("workspace.yaml", {"load_from": [{"grpc_server": location}]})
    settings = {
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        "concurrency": {"pools": {"default_limit": 1, "granularity": "op"}},
        "run_queue": {"dequeue_interval_seconds": 1},
    }
    home.write("dagster.yaml", settings)
    # Dagster's databases do not survive being created by several processes at once.
    with dg.DagsterInstance.from_config(str(home.root)) as instance:
        instance.get_runs(limit=1)
        instance.all_instigator_state()

    with ExitStack() as stack:
        stack.callback(lambda: print(log.read_text()))

        def start(module, *arguments):
            command = [sys.executable, "-m", module, *arguments, "--log-level", "warning"]
            env = os.environ | {"DAGSTER_HOME": str(home.root), "DAGSTER_DISABLE_TELEMETRY": "1"}
            console.processes.append(
                stack.enter_context(running(command, log, cwd=home.root, env=env))
            )

        console = Console(f"http://{LOOPBACK}:{port}", [], log)
        code_address = ["--host", LOOPBACK, "--port", str(code_port)]
        start("dagster", "code-server", "start", "-f", "definitions.py", *code_address)
        console.wait_until(lambda: is_listening(LOOPBACK, code_port), "the code server")
        start("dagster._daemon", "run")
        start("dagster_webserver", "--host", LOOPBACK, "--port", str(port))
        console.wait_until(lambda: is_listening(LOOPBACK, port), "the webserver")
        yield console
