"""`dkops map`: the data map of all domains."""

import json
import sys
from pathlib import Path

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.governance.map.description import describe
from dkops_assets.governance.map.mermaid import as_mermaid
from dkops_assets.governance.map.page import as_page

_BY_SUFFIX = {".json": "json", ".mmd": "mermaid", ".mermaid": "mermaid"}


@command("map")
@click.option(
    "--format",
    "style",
    type=click.Choice(["html", "mermaid", "json"]),
    help="Default: by the output's suffix, else html; on a terminal, mermaid.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: standard output.",
)
def map_command(invocation: Invocation, style: str | None, output: Path | None) -> int:
    """Draw the domains, their entities, readers and findings."""
    if invocation.as_json and not output and style not in (None, "json"):
        raise click.UsageError(
            f"--json prints JSON. Add --output FILE to also write the map as {style}."
        )
    project = invocation.load(tolerant=True)
    data = describe(project)
    style = style or (
        _BY_SUFFIX.get(output.suffix) if output else "mermaid" if sys.stdout.isatty() else None
    )
    text = {"json": lambda d: json.dumps(d, indent=2), "mermaid": as_mermaid, "html": as_page}[
        style or "html"
    ](data)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(f"{text}\n", encoding="utf-8", errors="replace")
        invocation.note(f"Wrote {output}.")
    elif not invocation.as_json:
        click.echo(text.encode(errors="replace"))
    invocation.emit(data)
    if unloaded := project.loading_errors:
        invocation.note("\n".join(["The map is incomplete:", *map(str, unloaded)]))
    return int(bool(unloaded))
