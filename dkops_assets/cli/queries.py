"""The commands of show, sql, status, diff."""

from __future__ import annotations

import json
import sys
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import row_json
from dkops_assets.errors import ContractError
from dkops_assets.exports.comparison import FileDifference
from dkops_assets.exports.lines import csv_header, csv_line, value_text
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.technical_columns import ARRIVAL, BATCH, hidden_columns
from dkops_assets.operations.diff import diff
from dkops_assets.operations.file_diff import diff_files
from dkops_assets.operations.plan import unclaimed_tables
from dkops_assets.operations.query import answer
from dkops_assets.operations.status import Status, statuses_of
from dkops_assets.state.masks import may_show_masked
from dkops_assets.tables.reader import existing_table
from dkops_assets.tables.snapshot import open_table

_WIDEST_CELL = 100


@command("show")
@click.argument("name", metavar="ENTITY")
@click.option("--quarantine", is_flag=True, help="Show the records that were set aside.")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    default=20,
    show_default=True,
    help="The most rows to show.",
)
def show_command(call: Invocation, name: str, quarantine: bool, limit: int) -> None:
    """Show a table's rows. Masked columns are hidden."""
    project = call.load_for_running()
    if project.unloadable and (errors := evaluate(project).unloadable(project.entity(name).key)):
        raise ContractError("\n".join(map(str, errors)))  # a mask may be in such a file
    entity = project.entity(name)
    with closing(Engine(project, verbose=call.verbose)) as engine, engine.errors():
        table = (
            open_table(engine, entity.quarantine) if quarantine else existing_table(engine, entity)
        )
        if not table:
            call.emit([])
            call.say(f"{entity.name} has nothing in quarantine.")
            return
        hidden = hidden_columns(project.graph, entity)
        columns = [column for column in table.types if column not in (BATCH, *ARRIVAL)]
        selected = (
            f"'***' AS {quote_name(column)}" if column.lower() in hidden else quote_name(column)
            for column in columns
        )
        rows, count = table.first_rows(selected, limit), table.row_count
        until = may_show_masked(engine, entity) if quarantine else None
    for row in rows:
        if (
            until and row["_quarantined_at"].astimezone(UTC) < until
        ):  # its reason may quote what is masked now
            row["_reason"] = f"{(row['_reason'] or '').partition(':')[0]}: ***"
    call.emit(
        [
            {key: call.redact(v) if isinstance(v, str) else v for key, v in row.items()}
            for row in rows
        ]
    )
    widest = None if quarantine else _WIDEST_CELL
    call.table(columns, ([_cut(call, row[column], widest) for column in columns] for row in rows))
    call.say(f"{len(rows):,} of {count:,} rows.")


def _cut(call: Invocation, value: object, widest: int | None) -> str:
    text = "" if value is None else call.redact(str(value))
    return f"{text[: widest - 3]}..." if widest and len(text) > widest else text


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


@command("status", on_error={"tables": []})
def status_command(call: Invocation) -> None:
    """Show each table's size and last run, and what is late, behind, stale or failed."""
    project = call.load()
    with closing(Engine(project, verbose=call.verbose)) as engine, engine.errors():
        entities = [entity for entity in project.graph.listed.values() if entity.format == "delta"]
        statuses = statuses_of(engine, entities)
        warnings = list(map(call.redact, unclaimed_tables(engine)))

    def when(moment: datetime | None) -> str:
        return (
            f"{moment.astimezone(ZoneInfo(project.settings.project.timezone)):%Y-%m-%d %H:%M}"
            if moment
            else "never"
        )

    call.emit({"tables": list(map(asdict, statuses)), "warnings": warnings})
    call.table(
        ("asset", "rows", "quarantined", "data changed", "last run", "condition"),
        (
            (
                f"{s.domain}.{s.entity}",
                s.rows,
                s.quarantined,
                when(s.changed_at),
                when(s.last_run_at),
                _condition(s),
            )
            for s in statuses
        ),
    )
    for status in statuses:
        if status.error:
            call.say(f"\n{status.domain}.{status.entity} failed:\n{status.error}")
        if status.stale:
            call.say(f"\n{status.domain}.{status.entity} is stale. {status.stale_reason}")
        if status.waiting_files:
            more = " and more" if status.waiting_files > 5 else ""
            call.say(
                f"\nWaiting for {status.domain}.{status.entity}: {', '.join(status.waiting[:5])}{more}"
            )
    for warning in warnings:
        call.say(f"\nWarning: {warning}")


def _condition(status: Status) -> str:
    files = f"{status.waiting_files:,} file{'' if status.waiting_files == 1 else 's'} waiting"
    signs = (
        (status.error, "failed"),
        (status.late, "late"),
        (status.stale, "stale"),
        (status.waiting, files if status.waiting_files else f"behind {', '.join(status.waiting)}"),
    )
    return ", ".join(text for shows, text in signs if shows) or (
        "no table" if status.rows is None else "ok"
    )


@command("diff")
@click.argument("a")
@click.argument("b")
@click.option(
    "--key",
    "keys",
    multiple=True,
    metavar="COLUMN",
    help="Match rows by this column. Repeat it, or use commas.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1e30),
    default=0.0,
    help="Numbers this close count as equal.",
)
@click.option(
    "--upstream",
    is_flag=True,
    help="For @new, first rebuild what changed above it, in scratch space.",
)
def diff_command(
    call: Invocation, a: str, b: str, keys: tuple[str, ...], tolerance: float, upstream: bool
) -> int:
    """Compare the columns and rows of A and B.

    Each is ENTITY, ENTITY@VERSION, ENTITY@new (what a rebuild would give), or a Delta, Parquet, CSV or JSON path.
    CONSUMER and CONSUMER@new compare its files.
    """
    if upstream and not (a.endswith("@new") or b.endswith("@new")):
        raise click.UsageError("--upstream needs a side that ends in @new.")
    with closing(Engine(call.load(), verbose=call.verbose)) as engine:
        first, second = (engine.project.consumer(side.removesuffix("@new")) for side in (a, b))
        if consumer := first or second:
            if first != second or a.endswith("@new") == b.endswith("@new") or keys or tolerance:
                name = consumer.name
                raise click.UsageError(
                    f"A consumer's files are compared byte by byte: dkops diff {name} {name}@new"
                )
            return _report_files(
                call, diff_files(engine, consumer, upstream, new_first=a.endswith("@new"))
            )
        found = diff(
            engine,
            a,
            b,
            [name.strip() for key in keys for name in key.split(",")],
            tolerance,
            upstream,
        )
    call.emit(asdict(found))
    if not found:
        call.say("No difference.")
        return 0
    for change in found.schema_changes:
        types = " to ".join(filter(None, (change["before"], change["after"])))
        call.say(f"Column {change['column']}: {change['change']} ({types})")
    call.say(f"Rows: {found.added:,} added, {found.removed:,} removed, {found.changed:,} changed.")
    if found.changed_by_column:
        call.say()
        call.table(("column", "rows changed"), found.changed_by_column.items())
    for sample in found.samples:
        call.say()
        for sign, row in (("-", sample["before"]), ("+", sample["after"])):
            if row is not None:
                call.say(f"{sign} {json.dumps(row, ensure_ascii=False)}")
    return 1


def _report_files(call: Invocation, files: list[FileDifference]) -> int:
    counts = {
        word: sum(file.status == word for file in files)
        for word in ("identical", "changed", "added", "removed")
    }
    call.emit({**counts, "files": list(map(asdict, files))})
    for file in (file for file in files if file.status != "identical"):
        call.say(f"{file.status}: {file.path}")
        for sample in file.samples:
            for sign, row in (("-", sample["before"]), ("+", sample["after"])):
                if row is not None:
                    call.say(f"  {sign} {row}")
    call.say(
        ", ".join(
            f"{count:,} {word}" for word, count in counts.items() if count or word == "identical"
        )
    )
    return int(counts["identical"] < len(files))
