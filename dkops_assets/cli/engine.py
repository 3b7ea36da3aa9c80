"""`dkops engine status` and `dkops engine stop`: show and end a project's warm engine."""

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.warm.record import engine_status, format_seconds, stopping_engine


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
