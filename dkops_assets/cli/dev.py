"""`dkops dev`."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import click

from dkops_assets.cli.check import finding_line
from dkops_assets.cli.invocation import Invocation, command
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
