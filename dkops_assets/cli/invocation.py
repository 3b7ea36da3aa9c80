"""What every command shares: its common options, its output and its handling of errors.

A command is a function under the `command` decorator. It gets an `Invocation`, through which it
loads the project and prints.
"""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import click

from dkops_assets.cli.formatting import escape_control_characters, format_table
from dkops_assets.cli.terminal import is_persons_terminal
from dkops_assets.engine.interrupts import interruptible
from dkops_assets.errors import DkopsError
from dkops_assets.graph.project import Project, inspect_project, load_for_running, load_project

INTERRUPTED = (
    "Interrupted. Each table is as it was before or after its write, and it is safe to run again."
)

# Takes an Invocation and the command's own options. Returns the exit status, or None for 0.
CommandFunction = Callable[..., int | None]


@dataclass
class Invocation:
    """One call of a command.

    Attributes:
        folder: The value of --project.
        env: The value of --env.
        as_json: With --json, standard output gets one JSON document and nothing else.
        verbose: The value of --verbose.
        redact: Removes the project's secrets from a text, once a project has been loaded.
    """

    folder: str | None
    env: str | None
    as_json: bool
    verbose: bool
    redact: Callable[[str], str] = str

    def load(self) -> Project:
        """Load the project. Raise ContractError if any of its files cannot be loaded."""
        return self._attach_project(load_project(self.folder, self.env))

    def load_for_running(self) -> Project:
        """Load the project. A broken file stops only its own domain and that domain's readers."""
        return self._attach_project(load_for_running(self.folder, self.env))

    def load_with_mistakes(self) -> Project:
        """Load as much of the project as possible, and leave its errors in `project.mistakes`."""
        return self._attach_project(inspect_project(self.folder, self.env))

    def _attach_project(self, project: Project) -> Project:
        """Hide the project's secrets from now on, and return a copy that knows who is calling.

        The caller matters because only a person on a terminal gets a warm Spark left running.
        """
        self.redact = project.settings.redact
        if is_persons_terminal():
            settings = replace(project.settings, caller="terminal")
        else:
            settings = replace(project.settings, caller="script")
        return replace(project, settings=settings)

    def print_text(self, text: str = "") -> None:
        """Print a part of the result for a person. With --json it goes to standard error."""
        click.echo(escape_control_characters(self.redact(text)), err=self.as_json)

    def print_note(self, text: str) -> None:
        """Print progress, a warning or an error on standard error."""
        click.echo(escape_control_characters(self.redact(text)), err=True)

    def print_json(self, result: Any) -> None:
        """Print the result for a program, if --json was given.

        Args:
            result: The whole document. The caller must redact the fields that may hold a secret.
        """
        if self.as_json:
            click.echo(json.dumps(result, indent=2, default=str))

    def print_table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print a table for a person, unless --json was given."""
        if not self.as_json:
            click.echo(format_table(header, list(rows), self.redact))


def command(
    name: str, on_error: dict[str, Any] | None = None
) -> Callable[[CommandFunction], click.Command]:
    """Return a decorator that makes a click command of a function, with the shared options.

    Example:
        @command("ls")
        def ls_command(invocation: Invocation) -> None: ...

    Args:
        name: What the user types.
        on_error: The keys that --json prints beside "error" when the command fails as a whole.
    """

    def decorate(function: CommandFunction) -> click.Command:
        @wraps(function)
        def callback(
            folder: str | None, env: str | None, as_json: bool, verbose: bool, **options: Any
        ) -> None:
            invocation = Invocation(folder, env, as_json, verbose)
            sys.exit(_run_command(function, invocation, options, on_error or {}))

        click_command = click.command(name)(callback)
        click_command.params += _shared_options()
        return click_command

    return decorate


def _run_command(
    function: CommandFunction,
    invocation: Invocation,
    options: dict[str, Any],
    on_error: dict[str, Any],
) -> int:
    """Call a command and return its exit status. An expected error becomes a message and 1."""
    try:
        with interruptible():
            status = function(invocation, **options)
    except KeyboardInterrupt:
        invocation.print_note(f"\n{INTERRUPTED}")
        invocation.print_json({**on_error, "error": "interrupted."})
        return 1
    except BrokenPipeError:
        raise  # click ends quietly when the reader of a pipe leaves.
    except (DkopsError, OSError) as error:
        invocation.print_note(str(error))
        invocation.print_json({**on_error, "error": invocation.redact(str(error))})
        return 1
    return status or 0


def _shared_options() -> list[click.Option]:
    """Return the options that every command has. Their values make up its `Invocation`."""
    return [
        click.Option(
            ["--project", "folder"], metavar="DIR", help="The project. Default: . or ./contracts."
        ),
        click.Option(["--env"], metavar="NAME", help="The environment in dkops.yaml."),
        click.Option(
            ["--json", "as_json"], is_flag=True, help="Print only JSON on standard output."
        ),
        click.Option(["--verbose"], is_flag=True, help="Show Spark's and Dagster's logs."),
    ]


def split_column_names(values: Iterable[str]) -> list[str]:
    """Return the columns of a repeatable option, each value of which may list several by commas.

    For example, `--key a,b --key c` gives ["a", "b", "c"].
    """
    names: list[str] = []
    for value in values:
        names.extend(name.strip() for name in value.split(","))
    return names
