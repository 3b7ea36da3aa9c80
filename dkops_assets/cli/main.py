"""The `dkops` command."""

import sys
from importlib import import_module

import click

# Each command is imported when it is called, so that none pays for another's libraries.
_COMMANDS = {
    "run": "run",
    "dev": "servers",
    "engine": "servers",
    "check": "governance",
    "map": "governance",
    "ls": "governance",
    "show": "queries",
    "sql": "queries",
    "status": "queries",
    "plan": "upkeep",
    "apply": "upkeep",
    "diff": "queries",
    "init": "authoring",
    "infer": "authoring",
    "new": "authoring",
    "odcs": "authoring",
    "files": "repairs",
    "retract": "repairs",
    "erase": "repairs",
    "maintain": "upkeep",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            from dkops_assets.errors import did_you_mean

            ctx.fail(f'There is no command "{cmd_name}".{did_you_mean(cmd_name, _COMMANDS)}')
        command: click.Command = getattr(
            import_module(f"dkops_assets.cli.{_COMMANDS[cmd_name]}"), f"{cmd_name}_command"
        )
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dkops-assets")
def dkops() -> None:
    """Keeps Bronze, Silver and Gold Delta tables right, from contracts."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    dkops(prog_name="dkops")
