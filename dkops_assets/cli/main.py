"""The entry point of the `dkops` command, and the list of its subcommands."""

import sys
from importlib import import_module

import click

from dkops_assets.errors import did_you_mean

# The module in this package that defines each command, as `<name>_command`. Help keeps this order.
_MODULE_OF_COMMAND = {
    "run": "run",
    "dev": "servers",
    "engine": "servers",
    "check": "governance",
    "map": "governance",
    "ls": "governance",
    "show": "queries",
    "sql": "queries",
    "trace": "trace",
    "status": "queries",
    "report": "report",
    "plan": "plan",
    "apply": "plan",
    "diff": "queries",
    "init": "authoring",
    "infer": "authoring",
    "new": "authoring",
    "sync": "authoring",
    "odcs": "authoring",
    "files": "repairs",
    "accept": "repairs",
    "retract": "repairs",
    "erase": "repairs",
    "drop": "drop",
    "maintain": "upkeep",
}


class _LazyGroup(click.Group):
    """Imports a command's module when it is called, so that none loads another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF_COMMAND:
            hint = did_you_mean(cmd_name, _MODULE_OF_COMMAND)
            ctx.fail(f'There is no command "{cmd_name}".{hint}')
        module = import_module(f"dkops_assets.cli.commands.{_MODULE_OF_COMMAND[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dkops-assets")
def dkops() -> None:
    """Keeps Bronze, Silver and Gold Delta tables right, from contracts."""


def main() -> None:
    """Run the command that the process was started with, and exit with its status."""
    # A character that the terminal's encoding lacks is printed as an escape, and raises no error.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    dkops(prog_name="dkops")
