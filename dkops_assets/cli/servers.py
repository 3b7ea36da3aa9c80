"""The commands of dev, engine."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import click

from dkops_assets.cli.governance import finding_line
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.warm.record import engine_status, format_seconds, stopping_engine
from dkops_assets.errors import DkopsError
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.discovery import contract_files, flow_files
from dkops_assets.graph.project import Project

if TYPE_CHECKING:
    from dkops_assets.orchestration.local.dev_server import DevServer


@command("dev")
@click.option(
    "--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="The UI's port."
)
def dev_command(invocation: Invocation, port: int) -> None:
    """Starts Dagster's UI and daemon: deliveries are loaded as they land."""
    project = invocation.load_for_running()
    _print_findings(invocation, project)
    with suppress(KeyboardInterrupt), _interrupted_once(), ExitStack() as started:
        from dkops_assets.engine.warm.client import warm_engine
        from dkops_assets.orchestration.local.dev_server import dev_server, reserved

        started.enter_context(reserved(project.settings, port))
        invocation.note("Starting Spark and Dagster...")
        started.enter_context(warm_engine(project, invocation.verbose))
        server = started.enter_context(dev_server(project.settings, port, invocation.verbose))
        started.callback(invocation.note, "Stopping...")
        _serve(invocation, project, server)


def _serve(invocation: Invocation, project: Project, server: "DevServer") -> None:
    loaded = _contracts(project)
    while not server.is_ready():
        server.require_running()
        time.sleep(0.5)
    invocation.say(f"Dagster is at {server.url}. Press Ctrl-C to stop.")
    invocation.emit({"url": server.url})
    while True:
        time.sleep(2)
        server.require_running()
        if (found := _contracts(project)) == loaded:
            continue
        loaded = found
        try:
            project = invocation.load_for_running()
            loaded = _contracts(project) | {
                file: found[file] for file in found.keys() & project.files
            }
            server.reload()
            invocation.note("Contracts changed, and Dagster has loaded them.")
            _print_findings(invocation, project)
        except DkopsError as error:
            invocation.note(str(error))


def _print_findings(invocation: Invocation, project: Project) -> None:
    for finding in sorted(evaluate(project).findings, key=lambda finding: finding.severity):
        invocation.note(finding_line(finding))


def _contracts(project: Project) -> dict[os.PathLike[str], int]:
    """When each contract last changed, new ones included."""
    files = {*project.files}
    for domain in project.graph.domains.values():
        files.update(flow_files(domain.folder))
        files.update(
            *(contract_files(domain.folder / name) for name in ("tables", "ingestion", "consumers"))
        )
    times: dict[os.PathLike[str], int] = {}
    for file in files:
        with suppress(FileNotFoundError):
            times[file] = file.stat().st_mtime_ns
    return times


@contextmanager
def _interrupted_once() -> Iterator[None]:
    """Any request to stop is a KeyboardInterrupt. A second one must not cut short the stopping of the children."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    previous = {number: signal.getsignal(number) for number in numbers}
    for number in numbers:
        if (number, previous[number]) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@click.group("engine")
def engine_command() -> None:
    """Show or end the JVM that is kept warm between commands."""


@command("status")
def _status(call: Invocation) -> None:
    """Say whether an engine is warm, and until when."""
    status = engine_status(call.load(tolerant=True).settings)
    if status is None:
        call.say("No engine is warm.")
        call.emit({"running": False})
        return
    if status.busy:
        state = "A command is using it."
    elif status.stops_in_seconds is None:
        state = "It stops with `dkops dev`."
    else:
        state = f"It stops in {format_seconds(status.stops_in_seconds)}, unless a command uses it."
    call.say(f"An engine is warm, as process {status.pid}. {state}\nIts log is {status.log}.")
    call.emit({"running": True, **status._asdict()})


@command("stop")
def _stop(call: Invocation) -> None:
    """End the warm engine. A command that is using it finishes first."""
    settings = call.load(tolerant=True).settings
    status = engine_status(settings)
    with stopping_engine(settings):
        if status and status.busy:
            call.note("Waiting for the command that is using the engine...")
    call.say("The engine has stopped." if status else "No engine is warm.")
    call.emit({"running": False, "stopped": status is not None})


engine_command.add_command(_status)
engine_command.add_command(_stop)
