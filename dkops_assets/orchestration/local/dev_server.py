"""Dagster's webserver and daemon for one project, as `dkops dev` runs them."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import dagster as dg
import psutil
from filelock import FileLock, Timeout

from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import EngineError
from dkops_assets.orchestration.local.execution import PROCESS_TAG, process_identity
from dkops_assets.orchestration.local.instance import dagster_home, open_instance
from dkops_assets.orchestration.names import simple

HOST = "127.0.0.1"


@dataclass(frozen=True)
class DevServer:
    process: subprocess.Popen[bytes]
    port: int
    log: Path | None  # None: it writes to the terminal

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def require_running(self) -> None:
        if self.process.poll() is not None:
            where = f" Its log is {self.log}." if self.log else ""
            raise EngineError(f"Dagster stopped, with status {self.process.returncode}.{where}")

    def is_ready(self) -> bool:
        try:
            return "data" in self._ask("{ version }")
        except (OSError, HTTPException):
            return False

    def reload(self) -> None:
        mutation = """mutation { reloadWorkspace { __typename } }"""
        try:
            self._ask(mutation)
        except (OSError, HTTPException) as error:
            raise EngineError(
                f"Dagster did not reload: {error}. Use Reload definitions in its UI."
            ) from error

    def _ask(self, query: str) -> Any:
        connection = HTTPConnection(HOST, self.port, timeout=180)
        try:
            connection.request(
                "POST",
                "/graphql",
                json.dumps({"query": query}),
                {"Content-Type": "application/json"},
            )
            return json.load(connection.getresponse())
        finally:
            connection.close()


@contextmanager
def reserve_project(settings: Settings, port: int) -> Iterator[None]:
    """Refuses, before anything is started, a second daemon for the project or a port that is taken."""
    settings.home.mkdir(parents=True, exist_ok=True)
    lock = FileLock(settings.home / "dev.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise EngineError(
            f"`dkops dev` is already running for {settings.root}. Use that one, or stop it."
        ) from None
    try:
        try:
            socket.create_server((HOST, port)).close()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise EngineError(
                f"Port {port} cannot be used: {cause}. Choose another with --port."
            ) from None
        yield
    finally:
        lock.release()


@contextmanager
def start_dev_server(settings: Settings, port: int, verbose: bool) -> Iterator[DevServer]:
    _fail_abandoned_runs(settings)
    location = {
        "module_name": "dkops_assets.orchestration.location",
        "location_name": simple(settings.root.name),
        "working_directory": str(settings.home),
    }
    workspace, log = settings.home / "workspace.yaml", settings.home / "dev.log"
    workspace.write_text(
        json.dumps({"load_from": [{"python_module": location}]}, ensure_ascii=False), "utf-8"
    )
    variables = {
        "DAGSTER_HOME": str(dagster_home(settings)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DKOPS_PROJECT": str(settings.root),
        "DKOPS_ENV": settings.env if settings.project.environments else "",
    }
    options = ["--workspace", str(workspace), "--host", HOST, "--port", str(port)]
    level = "info" if verbose else "warning"
    with log.open("wb") as file:
        process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "dkops_assets.orchestration.local.dev_process",
                "dev",
                *options,
                "--log-level",
                level,
            ],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=sys.stderr if verbose else file,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # its session then holds all that it starts, even once it is gone itself
        )
    try:
        yield DevServer(process, port, None if verbose else log)
    finally:
        _stop(process)
        _fail_abandoned_runs(settings)


def _stop(process: subprocess.Popen[bytes]) -> None:
    family = _family(process)
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=15)
    # Dagster leaves runs to finish. Cutting one short is safe, and the delivery sensor will repeat it.
    end_processes(family | _family(process))


def end_processes(processes: Iterable[psutil.Process]) -> None:
    """Returns when they are gone. Not `wait_procs`: in a container, nobody may ever reap an orphan."""
    for end, patience in ((psutil.Process.terminate, 10), (psutil.Process.kill, 5)):
        for process in (processes := list(filter(_is_running, processes))):
            with suppress(psutil.NoSuchProcess):
                end(process)
        deadline = time.monotonic() + patience
        while any(map(_is_running, processes)) and time.monotonic() < deadline:
            time.sleep(0.1)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _family(process: subprocess.Popen[bytes]) -> set[psutil.Process]:
    family = set()
    for other in psutil.process_iter():
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            if os.getsid(other.pid) == process.pid:
                family |= {other, *other.children(recursive=True)}
    return family


def _fail_abandoned_runs(settings: Settings) -> None:
    """A run whose process was killed stays "started", and the delivery sensor would wait for it."""
    status = dg.DagsterRunStatus
    unfinished = dg.RunsFilter(
        statuses=[status.NOT_STARTED, status.STARTING, status.STARTED, status.CANCELING]
    )
    with open_instance(settings) as instance:
        if os.environ.get("DAGSTER_HOME"):
            return  # others may be running there
        for run in instance.get_runs(unfinished):
            if not _is_alive(run.tags.get(PROCESS_TAG)):
                instance.report_run_failed(run, "The process of this run ended before the run did.")


def _is_alive(identity: str | None) -> bool:
    try:
        return (
            identity is not None and process_identity(int(identity.partition("-")[0])) == identity
        )
    except psutil.NoSuchProcess:
        return False
