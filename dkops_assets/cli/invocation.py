"""What every command shares: its options, its output and its errors."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import click

from dkops_assets.cli.terminal import is_persons_terminal
from dkops_assets.engine.interrupts import interruptible
from dkops_assets.errors import DkopsError
from dkops_assets.graph.project import Project, inspect_project, load_for_running, load_project

INTERRUPTED = (
    "Interrupted. Each table is as it was before or after its write, and it is safe to run again."
)


@dataclass
class Invocation:
    folder: str | None
    env: str | None
    as_json: bool
    verbose: bool
    redact: Callable[[str], str] = str

    def load(self, tolerant: bool = False) -> Project:
        """With `tolerant`, mistakes in the files are left in the project instead of raised."""
        project = (inspect_project if tolerant else load_project)(self.folder, self.env)
        return self._adopt(project)

    def load_for_running(self) -> Project:
        return self._adopt(load_for_running(self.folder, self.env))

    def _adopt(self, project: Project) -> Project:
        """Hide the project's secrets in this command's output, and tell the project who is calling."""
        self.redact = project.settings.redact
        settings = replace(
            project.settings, caller="terminal" if is_persons_terminal() else "script"
        )
        return replace(project, settings=settings)

    def say(self, text: str = "") -> None:
        """The result for a person. With --json it goes to standard error."""
        click.echo(_printable(self.redact(text)), err=self.as_json)

    def note(self, text: str) -> None:
        """Progress and errors."""
        click.echo(_printable(self.redact(text)), err=True)

    def emit(self, result: Any) -> None:
        """The result for a program. The caller redacts the fields that may hold a secret."""
        if self.as_json:
            click.echo(json.dumps(result, indent=2, default=str))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if self.as_json:
            return
        from rich.cells import cell_len

        rows = list(rows)
        lines = [list(header), *([self._cell(value) for value in row] for row in rows)]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        numeric = [any(type(row[index]) is int for row in rows) for index in range(len(header))]
        lines.insert(1, ["-" * width for width in widths])
        for line in lines:
            padding = [
                " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
            ]
            cells = zip(line, padding, numeric, strict=True)
            click.echo(
                "  ".join(
                    pad + cell if right else cell + pad for cell, pad, right in cells
                ).rstrip()
            )

    def _cell(self, value: object) -> str:
        text = "" if value is None else f"{value:,}" if type(value) is int else str(value)
        return _printable(self.redact(text)).replace("\n", "\\n").replace("\t", "\\t")


def _printable(text: str) -> str:
    """Data must not be able to send commands to the terminal."""
    return "".join(
        c if (c >= " " and not "\x7f" <= c <= "\x9f") or c in "\n\t" else repr(c)[1:-1]
        for c in text
    )


def command(
    name: str, on_error: dict[str, Any] | None = None
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Makes a command of a function that takes an Invocation and its own options, and returns the exit status.

    `on_error` is the JSON to print, beside "error", when the command cannot start.
    """

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @wraps(function)
        def call(
            folder: str | None, env: str | None, as_json: bool, verbose: bool, **options: Any
        ) -> None:
            invocation = Invocation(folder, env, as_json, verbose)
            try:
                with interruptible():
                    status = function(invocation, **options)
            except KeyboardInterrupt:
                invocation.note(f"\n{INTERRUPTED}")
                invocation.emit({**(on_error or {}), "error": "interrupted."})
                status = 1
            except BrokenPipeError:
                raise  # click ends quietly when the reader of a pipe leaves
            except (DkopsError, OSError) as error:
                invocation.note(str(error))
                invocation.emit({**(on_error or {}), "error": invocation.redact(str(error))})
                status = 1
            sys.exit(status or 0)

        shared = [
            click.Option(
                ["--project", "folder"],
                metavar="DIR",
                help="The project. Default: . or ./contracts.",
            ),
            click.Option(["--env"], metavar="NAME", help="The environment in dkops.yaml."),
            click.Option(
                ["--json", "as_json"], is_flag=True, help="Print only JSON on standard output."
            ),
            click.Option(["--verbose"], is_flag=True, help="Show Spark's and Dagster's logs."),
        ]
        made = click.command(name)(call)
        made.params += shared
        return made

    return decorate
