"""The command `dkops report`, which writes the quality report as a page, as JSON or as text."""

import json
import sys
from contextlib import closing, suppress
from datetime import date, timedelta
from pathlib import Path

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.cli.output_file import write_output_file
from dkops_assets.contracts.models.base import parse_duration
from dkops_assets.engine.session import Engine
from dkops_assets.operations.report.assembly import build_report
from dkops_assets.operations.report.model import QualityReport, convert_to_json
from dkops_assets.operations.report.page import render_page, write_headline

_EARLIEST_DAY = date(1970, 1, 1)


def _parse_since(_context: click.Context, _option: click.Parameter, text: str) -> timedelta | date:
    """Return the value of --since as a length of time or a day."""
    since: timedelta | date | None = None
    with suppress(ValueError):
        since = parse_duration(text)
    with suppress(ValueError):
        since = date.fromisoformat(text)
    if since is None:
        raise click.BadParameter(f'"{text}" is neither a duration like 30d or 12w, nor a date.')
    age = date.today() - since if isinstance(since, date) else since
    # In the project's time zone, it may be tomorrow already.
    if not timedelta(days=-1) <= age <= date.today() - _EARLIEST_DAY:
        raise click.BadParameter(f'"{text}" must lie between {_EARLIEST_DAY.year} and today.')
    return since


@command("report", on_error={"all_well": False, "problems": [], "tables": []})
@click.option(
    "--since",
    default="30d",
    metavar="WHEN",
    callback=_parse_since,
    help="How far back the history goes: a duration or a date. Default: 30d.",
)
@click.option("--domain", metavar="NAME", help="Only this domain's tables and exports.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page's file. Default: standard output; a terminal gets only what is wrong.",
)
def report_command(
    invocation: Invocation, since: timedelta | date, domain: str | None, output: Path | None
) -> int:
    """Write a page of what is wrong now, and of each table's history."""
    project = invocation.load_with_mistakes()
    with closing(Engine(project, verbose=invocation.verbose)) as engine, engine.errors():
        report = build_report(engine, since, domain)
    if output:
        _write_file(report, output)
        invocation.print_note(f"Wrote {output}. {write_headline(report)}.")
    if invocation.as_json:
        invocation.print_json(convert_to_json(report))
    elif not output and sys.stdout.isatty():
        _print_problems(invocation, report)
    elif not output:
        click.echo(render_page(report).encode(errors="replace"))
    if project.loading_errors:
        lines = ["The report is incomplete:", *map(str, project.loading_errors)]
        invocation.print_note("\n".join(lines))
        return 1
    return 0


def _write_file(report: QualityReport, output: Path) -> None:
    """Write the report as a page, or as JSON if the file's name ends in `.json`."""
    if output.suffix == ".json":
        text = json.dumps(convert_to_json(report), indent=2, default=str)
    else:
        text = render_page(report)
    write_output_file(output, text)


def _print_problems(invocation: Invocation, report: QualityReport) -> None:
    """Print the top of the page as text, for a person on a terminal."""
    invocation.print_text(f"{write_headline(report)}.")
    for problem in report.problems:
        invocation.print_text(f"  {problem.subject}: {problem.text}")
    for note in report.notes:
        invocation.print_text(note)
    invocation.print_text("\nFor the page with each table's history, add --output report.html.")
