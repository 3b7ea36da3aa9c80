"""Starts, reloads and stops Dagster's webserver and daemon for one project, for `dkops dev`."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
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
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.local.execution import PROCESS_TAG, identify_process
from dkops_assets.orchestration.local.instance import find_dagster_home, open_instance
from dkops_assets.orchestration.names import simplify_name

HOST = "127.0.0.1"


@dataclass(frozen=True)
class DevServer:
    """A running `dagster dev`.

    Attributes:
        process: The child process.
        port: The port of Dagster's UI.
        log: The file that gets its output, or None if it writes to the terminal.
    """

    process: subprocess.Popen[bytes]
    port: int
    log: Path | None

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def require_running(self) -> None:
        """Raise EngineError if Dagster has stopped."""
        if self.process.poll() is None:
            return
        message = f"Dagster stopped, with status {self.process.returncode}."
        if self.log:
            message += f" Its log is {self.log}."
        raise EngineError(message)

    def is_ready(self) -> bool:
        """Tell whether the webserver answers yet."""
        try:
            return "data" in self._post_graphql("{ version }")
        except (OSError, HTTPException):
            return False

    def reload(self) -> None:
        """Have Dagster load the project again. Raise EngineError if it cannot be asked."""
        try:
            self._post_graphql("mutation { reloadWorkspace { __typename } }")
        except (OSError, HTTPException) as error:
            raise EngineError(
                f"Dagster did not reload: {error}. Use Reload definitions in its UI."
            ) from error

    def _post_graphql(self, query: str) -> Any:
        """Send a query to the webserver, and return its answer as parsed JSON."""
        body = json.dumps({"query": query})
        connection = HTTPConnection(HOST, self.port, timeout=180)
        try:
            connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())
        finally:
            connection.close()


@contextmanager
def reserve_project(settings: Settings, port: int) -> Iterator[None]:
    """Hold the lock that allows one `dkops dev` a project. Enter this before starting anything.

    Args:
        settings: The project's settings.
        port: The port that the UI will need. It is only tested here, and not held.

    Raises:
        EngineError: Another `dkops dev` has the project, or the port is taken.
    """
    settings.home.mkdir(parents=True, exist_ok=True)
    lock = FileLock(settings.home / "dev.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise EngineError(
            f"`dkops dev` is already running for {settings.root}. Use that one, or stop it."
        ) from None
    try:
        _require_free_port(port)
        yield
    finally:
        lock.release()


def _require_free_port(port: int) -> None:
    """Raise EngineError if a server could not listen on this port now."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise EngineError(
            f"Port {port} cannot be used: {cause}. Choose another with --port."
        ) from None


@contextmanager
def start_dev_server(project: Project, port: int, verbose: bool) -> Iterator[DevServer]:
    """Start Dagster, and after the block stop it with every process that it started.

    The block begins at once: ask the server's `is_ready` before using it.

    Args:
        project: The project to serve, which may have files that cannot be loaded.
        port: The port of Dagster's UI.
        verbose: Send Dagster's log, in more detail, to the terminal instead of a file.
    """
    settings = project.settings
    _fail_abandoned_runs(settings)
    log = settings.home / "dev.log"
    command = [sys.executable, "-P", "-m", "dkops_assets.orchestration.local.dev_process", "dev"]
    command += ["--workspace", str(_write_workspace(settings))]
    command += ["--host", HOST, "--port", str(port)]
    command += ["--log-level", "info" if verbose else "warning"]
    variables = {
        "DAGSTER_HOME": str(find_dagster_home(settings)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DKOPS_PROJECT": str(settings.root),
        "DKOPS_ENV": _choose_environment(project),
    }
    with log.open("wb") as log_file:
        process = subprocess.Popen(
            command,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=sys.stderr if verbose else log_file,
            stderr=subprocess.STDOUT,
            # All that Dagster starts can be found by this session, even once Dagster is gone.
            start_new_session=True,
        )
    try:
        yield DevServer(process, port, None if verbose else log)
    finally:
        _stop_dagster(process)
        _fail_abandoned_runs(settings)


def _choose_environment(project: Project) -> str:
    """Return the value of DKOPS_ENV that keeps Dagster in this environment through all reloads.

    A broken project file may hide its default environment, so then only the user's choice counts.
    """
    if None in project.unloadable:
        return project.requested_env or os.environ.get("DKOPS_ENV", "")
    return project.settings.env if project.settings.project.environments else ""


def _write_workspace(settings: Settings) -> Path:
    """Write the file that tells Dagster which code location to load, and return its path."""
    location = {
        "module_name": "dkops_assets.orchestration.location",
        "location_name": simplify_name(settings.root.name),
        "working_directory": str(settings.home),
    }
    workspace = {"load_from": [{"python_module": location}]}
    file = settings.home / "workspace.yaml"
    file.write_text(json.dumps(workspace, ensure_ascii=False), "utf-8")  # JSON is YAML too.
    return file


def _stop_dagster(process: subprocess.Popen[bytes]) -> None:
    """Ask Dagster to stop, and then end whatever is left of the processes that it started."""
    # Listed first too, since a child in another session cannot be traced once its parent is gone.
    processes = _find_session_processes(process.pid)
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=15)  # This closes its standard input, which tells it to stop.
    # Dagster leaves runs to finish. Cutting one short is safe, and the delivery sensor repeats it.
    processes |= _find_session_processes(process.pid)
    _end_processes(processes, psutil.Process.terminate, wait_seconds=10)
    _end_processes(processes, psutil.Process.kill, wait_seconds=5)


def _end_processes(
    processes: Iterable[psutil.Process],
    send_signal: Callable[[psutil.Process], None],
    wait_seconds: float,
) -> None:
    """Signal each process that still runs, and wait until all have ended or the time is up.

    `psutil.wait_procs` would not do: in a container, an orphan may stay a zombie for ever.
    """
    running = [process for process in processes if _is_running(process)]
    for process in running:
        with suppress(psutil.NoSuchProcess):
            send_signal(process)
    deadline = time.monotonic() + wait_seconds
    while any(_is_running(process) for process in running) and time.monotonic() < deadline:
        time.sleep(0.1)


def _is_running(process: psutil.Process) -> bool:
    """Tell whether a process is still at work. A zombie, which has ended, is not."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _find_session_processes(session_id: int) -> set[psutil.Process]:
    """Return the processes of a Unix session, and all their descendants."""
    processes = set()
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            if os.getsid(process.pid) == session_id:
                processes |= {process, *process.children(recursive=True)}
    return processes


def _fail_abandoned_runs(settings: Settings) -> None:
    """Mark as failed each unfinished run that no live `dkops run` is executing.

    A run whose process was killed stays "started", and the delivery sensor would wait for it.
    """
    status = dg.DagsterRunStatus
    unfinished = dg.RunsFilter(
        statuses=[status.NOT_STARTED, status.STARTING, status.STARTED, status.CANCELING]
    )
    with open_instance(settings) as instance:
        if os.environ.get("DAGSTER_HOME"):
            return  # The user's own instance may have other people's runs.
        for run in instance.get_runs(unfinished):
            if not _is_process_alive(run.tags.get(PROCESS_TAG)):
                instance.report_run_failed(run, "The process of this run ended before the run did.")


def _is_process_alive(identity: str | None) -> bool:
    """Tell whether the process that a run's tag names, as "PID-START_TIME", still exists."""
    if identity is None:
        return False
    pid = int(identity.partition("-")[0])
    try:
        return identify_process(pid) == identity
    except psutil.NoSuchProcess:
        return False
