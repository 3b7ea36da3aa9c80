"""The commands that read tables and change nothing: `show`, `sql`, `status` and `diff`."""

from __future__ import annotations

import json
import sys
from contextlib import closing
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import click

from dkops_assets.cli.formatting import format_count
from dkops_assets.cli.invocation import Invocation, command, split_column_names
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.technical_columns import ARRIVAL, BATCH

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from dkops_assets.exports.comparison import FileDifference
    from dkops_assets.operations.status import Status
    from dkops_assets.tables.comparison import Difference

_WIDEST_CELL = 100
_WAITING_FILES_SHOWN = 5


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
def show_command(invocation: Invocation, name: str, quarantine: bool, limit: int) -> None:
    """Show a table's rows. Masked columns are hidden."""
    from dkops_assets.operations.view_rows import read_view_rows
    from dkops_assets.state.masks import select_quarantine_with_masks, select_with_masks
    from dkops_assets.tables.reader import open_existing_table
    from dkops_assets.tables.snapshot import open_table

    project = invocation.load_for_running()
    entity = project.entity(name)
    if project.unloadable:
        # A file that cannot be loaded may declare a mask for this table.
        errors = evaluate(project).unloadable(entity.key)
        if errors:
            raise ContractError("\n".join(map(str, errors)))

    with closing(Engine(project, verbose=invocation.verbose)) as engine, engine.errors():
        if entity.is_view and not quarantine:
            _print_rows(invocation, *read_view_rows(engine, entity, limit), _WIDEST_CELL)
            return
        if quarantine and not entity.is_view:
            table = open_table(engine, engine.project.locate(entity).quarantine)
        else:
            table = open_existing_table(engine, entity)
        if not table:
            invocation.print_json([])
            invocation.print_text(f"{entity.name} has nothing in quarantine.")
            return
        # BATCH and ARRIVAL are the columns that only number a row's commit and order of arrival.
        columns = [column for column in table.types if column not in (BATCH, *ARRIVAL)]
        if quarantine:
            expressions = select_quarantine_with_masks(engine, entity, columns)
        else:
            expressions = select_with_masks(engine, entity, columns)
        rows = table.first_rows(expressions, limit)
        row_count = table.row_count
    _print_rows(invocation, columns, rows, row_count, None if quarantine else _WIDEST_CELL)


def _print_rows(
    invocation: Invocation,
    columns: list[str],
    rows: list[dict[str, Any]],
    row_count: int,
    widest: int | None,
) -> None:
    """Print the first rows of a table of `row_count` rows, cutting values to `widest` if given."""
    invocation.print_json([_redact_row(invocation, row) for row in rows])
    cells = []
    for row in rows:
        cells.append([_shorten_value(invocation, row[column], widest) for column in columns])
    invocation.print_table(columns, cells)
    invocation.print_text(f"{len(rows):,} of {row_count:,} rows.")


def _redact_row(invocation: Invocation, row: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a row without the project's secrets in its text values."""
    redacted = dict(row)
    for column, value in row.items():
        if isinstance(value, str):
            redacted[column] = invocation.redact(value)
    return redacted


def _shorten_value(invocation: Invocation, value: object, widest: int | None) -> str:
    """Return a value as text of at most `widest` characters, or whole if that is None.

    Secrets are removed first, because half of one would no longer be recognised.
    """
    if value is None:
        return ""
    text = invocation.redact(str(value))
    if widest and len(text) > widest:
        return f"{text[: widest - 3]}..."
    return text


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
def sql_command(invocation: Invocation, query: str, style: str | None, limit: int) -> None:
    """Run one read-only query over entities. Masked values are hidden.

    It may also read ENTITY__quarantine, and the history in dkops_runs and dkops_checks.
    """
    from dkops_assets.engine.sql import row_json
    from dkops_assets.exports.lines import csv_header, csv_line_sql
    from dkops_assets.operations.query import run_read_only_query

    if invocation.as_json and style not in (None, "json"):
        raise click.UsageError(f"--json and --format {style} contradict each other.")
    with (
        closing(Engine(invocation.load(), verbose=invocation.verbose)) as engine,
        run_read_only_query(engine, query, invocation.print_note) as frame,
    ):
        if invocation.as_json or style == "json":
            line_sql = row_json(frame.columns)
            _stream_rows(invocation, frame, line_sql, opening="[", separator=",", ending="\n]\n")
        elif style == "csv":
            line_sql = csv_line_sql(read_column_types(frame), True)
            header = csv_header(frame.columns, True)
            _stream_rows(invocation, frame, line_sql, opening=header, separator="", ending="\n")
        else:
            _print_first_rows(invocation, frame, limit)


def _stream_rows(
    invocation: Invocation,
    frame: DataFrame,
    line_sql: str,
    *,
    opening: str,
    separator: str,
    ending: str,
) -> None:
    """Print every row of a frame, as the text that `line_sql` makes of it, in bounded memory.

    The opening waits for the first row, so a query that fails at once prints only its error.

    Each row starts a new line. `opening` comes before the first row, `separator` between rows and
    `ending` after the last: for JSON these are "[", "," and "]".
    """
    has_rows = False
    for (line,) in frame.selectExpr(line_sql).toLocalIterator():
        prefix = separator if has_rows else opening
        sys.stdout.write(f"{prefix}\n{invocation.redact(line)}")
        has_rows = True
    if not has_rows:
        sys.stdout.write(opening)
    sys.stdout.write(ending)


def _print_first_rows(invocation: Invocation, frame: DataFrame, limit: int) -> None:
    """Print up to `limit` rows of a frame as a table, and say whether there are more."""
    from dkops_assets.exports.lines import value_text_sql

    as_text = [
        value_text_sql(name, column_type) for name, column_type in read_column_types(frame).items()
    ]
    rows = frame.selectExpr(*as_text).take(limit + 1)
    shown_rows = rows[:limit]
    invocation.print_table(frame.columns, shown_rows)
    summary = f"{format_count(len(shown_rows), 'row')}."
    if len(rows) > limit:
        summary += " There are more: raise --limit, or use --format csv."
    invocation.print_text(summary)


@command("status", on_error={"tables": []})
def status_command(invocation: Invocation) -> None:
    """Show each table's size and last run, and what is late, missing, behind, stale or failed."""
    from dkops_assets.operations.drop import describe_unclaimed_tables
    from dkops_assets.operations.status import find_statuses

    project = invocation.load()
    with closing(Engine(project, verbose=invocation.verbose)) as engine, engine.errors():
        entities = [entity for entity in project.graph.listed.values() if entity.format == "delta"]
        statuses = find_statuses(engine, entities)
        warnings = [invocation.redact(warning) for warning in describe_unclaimed_tables(engine)]

    invocation.print_json({"tables": [asdict(status) for status in statuses], "warnings": warnings})
    zone = ZoneInfo(project.settings.project.timezone)
    header = ("asset", "rows", "quarantined", "data changed", "last run", "condition")
    invocation.print_table(header, [_status_row(status, zone) for status in statuses])
    for status in statuses:
        _print_status_details(invocation, status)
    for warning in warnings:
        invocation.print_text(f"\nWarning: {warning}")


def _status_row(status: Status, zone: ZoneInfo) -> list[object]:
    """Return one table's row in the output of `dkops status`."""
    return [
        f"{status.domain}.{status.entity}",
        status.rows,
        status.quarantined,
        _format_time(status.changed_at, zone),
        _format_time(status.last_run_at, zone),
        _describe_condition(status),
    ]


def _format_time(moment: datetime | None, zone: ZoneInfo) -> str:
    if not moment:
        return "never"
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M}"


def _describe_condition(status: Status) -> str:
    """Return what is amiss with a table, such as "late, 2 files waiting", or else "ok"."""
    problems = []
    if status.deferred_to:
        problems.append("deferred")
    if status.error:
        problems.append("failed")
    if status.late:
        problems.append("late")
    if status.stale:
        problems.append("stale")
    if status.missing_periods:
        problems.append(f"{format_count(len(status.missing_periods), 'period')} missing")
    # For a table that loads files, `waiting` names files. For any other, it names changed inputs.
    if status.waiting and status.waiting_files:
        problems.append(f"{format_count(status.waiting_files, 'file')} waiting")
    elif status.waiting:
        problems.append(f"behind {', '.join(status.waiting)}")

    if problems:
        return ", ".join(problems)
    if status.view:
        return "view"
    return "no table" if status.rows is None else "ok"


def _print_status_details(invocation: Invocation, status: Status) -> None:
    """Print a table's last error, why it is stale, its missing periods and its waiting files."""
    from dkops_assets.bronze.periods.check import describe_missing_periods

    name = f"{status.domain}.{status.entity}"
    if status.error:
        invocation.print_text(f"\n{name} failed:\n{status.error}")
    if status.stale:
        invocation.print_text(f"\n{name} is stale. {status.stale_reason}")
    if status.missing_periods:
        sentence = describe_missing_periods(status.missing_periods)
        invocation.print_text(f"\n{name} is overdue. {sentence}")
    if status.waiting_files:
        files = ", ".join(status.waiting[:_WAITING_FILES_SHOWN])
        if status.waiting_files > _WAITING_FILES_SHOWN:
            files += " and more"
        invocation.print_text(f"\nWaiting for {name}: {files}")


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
    invocation: Invocation, a: str, b: str, keys: tuple[str, ...], tolerance: float, upstream: bool
) -> int:
    """Compare the columns and rows of A and B.

    Each is ENTITY, ENTITY@VERSION, ENTITY@new (what a rebuild would give), ENTITY@ENV (another
    environment's table), or the path of a Delta table or of Parquet, CSV, JSON, XML or workbook
    files. CONSUMER and CONSUMER@new compare a consumer's exported files.
    """
    from dkops_assets.operations.diffs.diff import diff
    from dkops_assets.operations.diffs.file_diff import diff_files

    a_is_new = a.endswith("@new")
    b_is_new = b.endswith("@new")
    if upstream and not (a_is_new or b_is_new):
        raise click.UsageError("--upstream needs a side that ends in @new.")
    with closing(Engine(invocation.load(), verbose=invocation.verbose)) as engine:
        consumer_a = engine.project.consumer(a.removesuffix("@new"))
        consumer_b = engine.project.consumer(b.removesuffix("@new"))
        consumer = consumer_a or consumer_b
        if not upstream:
            _note_outdated_inputs(invocation, engine, [a, b])
        if consumer:
            if consumer_a != consumer_b or a_is_new == b_is_new or keys or tolerance:
                raise click.UsageError(
                    "A consumer's files are compared byte by byte: "
                    f"dkops diff {consumer.name} {consumer.name}@new"
                )
            files = diff_files(engine, consumer, upstream, new_first=a_is_new)
            _print_file_differences(invocation, files)
            return 1 if any(file.status != "identical" for file in files) else 0
        difference = diff(engine, a, b, split_column_names(keys), tolerance, upstream)
    _print_table_difference(invocation, difference)
    return 1 if difference else 0


def _note_outdated_inputs(invocation: Invocation, engine: Engine, sides: list[str]) -> None:
    """Say which tables above a side with `@new` are read as stored, though a run has work there."""
    from dkops_assets.operations.rehearsal.backlog import list_outdated_above

    project = engine.project
    names = [side.removesuffix("@new") for side in sides if side.endswith("@new")]
    readers = [project.consumer(name) or project.entity(name) for name in names]
    outdated = [key.entity for key in list_outdated_above(engine, readers)]
    if outdated:
        invocation.print_note(
            f"Note: @new reads these tables as they are stored, but the next run may change them: "
            f"{', '.join(outdated)}.\n--upstream includes that for Silver and Gold. "
            "`dkops plan --rows` also loads what waits for Bronze.\n"
        )


def _print_table_difference(invocation: Invocation, difference: Difference) -> None:
    """Print how two tables differ: their columns, the counts of rows, and some sample rows."""
    invocation.print_json(asdict(difference))
    if not difference:
        invocation.print_text("No difference.")
        return
    for change in difference.schema_changes:
        types = " to ".join(name for name in (change["before"], change["after"]) if name)
        invocation.print_text(f"Column {change['column']}: {change['change']} ({types})")
    invocation.print_text(
        f"Rows: {difference.added:,} added, {difference.removed:,} removed, "
        f"{difference.changed:,} changed."
    )
    if difference.changed_by_column:
        invocation.print_text()
        invocation.print_table(("column", "rows changed"), difference.changed_by_column.items())
    for sample in difference.samples:
        invocation.print_text()
        for sign, row in (("-", sample["before"]), ("+", sample["after"])):
            if row is not None:
                invocation.print_text(f"{sign} {json.dumps(row, ensure_ascii=False)}")


def _print_file_differences(invocation: Invocation, files: list[FileDifference]) -> None:
    """Print each of a consumer's files that differs, with sample lines, and then the totals."""
    counts = {"identical": 0, "changed": 0, "added": 0, "removed": 0}
    for file in files:
        counts[file.status] += 1
    invocation.print_json({**counts, "files": [asdict(file) for file in files]})
    for file in files:
        if file.status == "identical":
            continue
        invocation.print_text(f"{file.status}: {file.path}")
        for sample in file.samples:
            for sign, line in (("-", sample["before"]), ("+", sample["after"])):
                if line is not None:
                    invocation.print_text(f"  {sign} {line}")
    totals = []
    for status, count in counts.items():
        if count or status == "identical":
            totals.append(f"{count:,} {status}")
    invocation.print_text(", ".join(totals))
