"""`dkops sql`."""

from __future__ import annotations

import sys
from contextlib import closing
from typing import TYPE_CHECKING

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import row_json
from dkops_assets.exports.lines import csv_header, csv_line, value_text
from dkops_assets.operations.query import answer

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@command("sql")
@click.argument("query")
@click.option(
    "--format", "style", type=click.Choice(["table", "csv", "json"]), help="Default: table."
)
@click.option(
    "--limit",
    type=click.IntRange(0, 10**6),
    default=100,
    show_default=True,
    help="The rows of a table.",
)
def sql_command(call: Invocation, query: str, style: str | None, limit: int) -> None:
    """Run one read-only query over entities. Masked values are hidden."""
    if call.as_json and style not in (None, "json"):
        raise click.UsageError(f"--json and --format {style} contradict each other.")
    with (
        closing(Engine(call.load(), verbose=call.verbose)) as engine,
        answer(engine, query, call.note) as frame,
    ):
        if call.as_json or style == "json":
            _stream(call, frame, row_json(frame.columns), "[", ",", "\n]\n")
        elif style == "csv":
            _stream(
                call,
                frame,
                csv_line(types_of(frame), True),
                csv_header(frame.columns, True),
                "",
                "\n",
            )
        else:
            rows = frame.selectExpr(
                *(value_text(*column) for column in types_of(frame).items())
            ).take(limit + 1)
            call.table(frame.columns, rows[:limit])
            more = (
                " There are more: raise --limit, or use --format csv." if len(rows) > limit else ""
            )
            call.say(f"{len(rows[:limit]):,} row{'' if len(rows[:limit]) == 1 else 's'}.{more}")


def _stream(
    call: Invocation, frame: DataFrame, line: str, start: str, between: str, end: str
) -> None:
    """Nothing is printed before the first row is there, so a query that fails at once prints only its error."""
    has_rows = False
    for (text,) in frame.selectExpr(line).toLocalIterator():
        sys.stdout.write(f"{between if has_rows else start}\n{call.redact(text)}")
        has_rows = True
    sys.stdout.write(end if has_rows else start + end)
