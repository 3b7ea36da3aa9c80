"""The commands for processes that keep running: `dkops dev` and `dkops engine`.

The warm engine is a local Spark that stays up between commands, so that the next starts faster.
"""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import click

from dkops_assets.cli.formatting import format_finding
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.warm.record import ask_engine_status, format_seconds, stop_engine_after
from dkops_assets.errors import DkopsError
from dkops_assets.graph.project import Project

if TYPE_CHECKING:
    from dkops_assets.orchestration.local.contract_watcher import ContractWatcher
    from dkops_assets.orchestration.local.dev_server import DevServer

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@command("dev")
@click.option(
    "--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="The UI's port."
)
def dev_command(invocation: Invocation, port: int) -> None:
    """Starts Dagster's UI and daemon: deliveries are loaded as they land."""
    project = invocation.load_with_mistakes()
    with suppress(KeyboardInterrupt), _interrupt_only_once(), ExitStack() as stack:
        from dkops_assets.engine.warm.client import keep_engine_warm
        from dkops_assets.orchestration.health.outline import outline_project
        from dkops_assets.orchestration.local.contract_watcher import ContractWatcher
        from dkops_assets.orchestration.local.dev_server import reserve_project, start_dev_server

        outline = outline_project(project)  # It has the settings of a project file that is broken.
        _print_findings(invocation, project)
        stack.enter_context(reserve_project(project.settings, port))
        invocation.print_note("Starting Spark and Dagster...")
        stack.enter_context(keep_engine_warm(outline, invocation.verbose))
        server = stack.enter_context(start_dev_server(project, port, invocation.verbose))
        stack.callback(invocation.print_note, "Stopping...")
        _serve_until_stopped(invocation, server, ContractWatcher(project))


def _serve_until_stopped(
    invocation: Invocation, server: "DevServer", watcher: "ContractWatcher"
) -> None:
    """Print Dagster's address once it answers, and then have it reload after each contract edit.

    Only an exception ends this: KeyboardInterrupt, or EngineError if Dagster stops by itself.
    """
    is_ready = False
    needs_reload = False
    for has_changed in watcher.watch():
        server.require_running()
        if has_changed:
            needs_reload = True
        if not is_ready and server.is_ready():
            is_ready = True
            invocation.print_text(f"Dagster is at {server.url}. Press Ctrl-C to stop.")
            invocation.print_json({"url": server.url})
        if is_ready and needs_reload:
            needs_reload = False
            _reload_contracts(invocation, server, watcher)


def _reload_contracts(
    invocation: Invocation, server: "DevServer", watcher: "ContractWatcher"
) -> None:
    """Have Dagster load the edited project, even a broken one, whose mistakes it then shows."""
    try:
        project = invocation.load_with_mistakes()
        watcher.project = project
        server.reload()
        invocation.print_note("Contracts changed, and Dagster has loaded them.")
        _print_findings(invocation, project)
    except DkopsError as error:
        invocation.print_note(str(error))


def _print_findings(invocation: Invocation, project: Project) -> None:
    """Print what `dkops check` would report, errors first."""
    from dkops_assets.governance.evaluation import evaluate

    for finding in sorted(evaluate(project).findings, key=lambda finding: finding.severity):
        invocation.print_note(format_finding(finding))


@contextmanager
def _interrupt_only_once() -> Iterator[None]:
    """Turn the first signal to stop into a KeyboardInterrupt, and ignore any later one.

    A second Ctrl-C must not cut short the stopping of the child processes.
    """

    def interrupt(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    previous_handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number, handler in previous_handlers.items():
        is_under_nohup = number == signal.SIGHUP and handler == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@command("status")
def engine_status_command(invocation: Invocation) -> None:
    """Say whether an engine is warm, and until when."""
    status = ask_engine_status(invocation.load_with_mistakes().settings)
    if status is None:
        invocation.print_text("No engine is warm.")
        invocation.print_json({"running": False})
        return
    if status.busy:
        state = "A command is using it."
    elif status.stops_in_seconds is None:
        state = "It stops with `dkops dev`."
    else:
        state = f"It stops in {format_seconds(status.stops_in_seconds)}, unless a command uses it."
    invocation.print_text(f"An engine is warm, as process {status.pid}. {state}")
    invocation.print_text(f"Its log is {status.log}.")
    invocation.print_json({"running": True, **status._asdict()})


@command("stop")
def engine_stop_command(invocation: Invocation) -> None:
    """End the warm engine. A command that is using it finishes first."""
    settings = invocation.load_with_mistakes().settings
    status = ask_engine_status(settings)
    with stop_engine_after(settings):  # Leaving the block waits for the engine to end.
        if status and status.busy:
            invocation.print_note("Waiting for the command that is using the engine...")
    invocation.print_text("The engine has stopped." if status else "No engine is warm.")
    invocation.print_json({"running": False, "stopped": status is not None})


@click.group("engine", commands=[engine_status_command, engine_stop_command])
def engine_command() -> None:
    """Show or end the JVM that is kept warm between commands."""
