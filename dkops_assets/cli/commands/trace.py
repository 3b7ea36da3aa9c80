"""The command `trace`, which prints where some rows came from, as a tree or as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import click

from dkops_assets.cli.formatting import escape_cell, format_count
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine

if TYPE_CHECKING:
    from dkops_assets.operations.trace.model import (
        Origin,
        Record,
        TracedDelivery,
        TracedEvent,
        TracedTable,
    )

_LIMIT_OF_TREE = 10
_LIMIT_OF_JSON = 200
_RECORDS_NOTE = "Record numbers are not line numbers: record 1 is the first after any header."


@command("trace", on_error={"tables": [], "deliveries": [], "events": [], "stopped_at": []})
@click.argument("name", metavar="ENTITY")
@click.option("--where", required=True, metavar="SQL", help="The condition that chooses the rows.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    help="The most events, deliveries and record numbers in each list. "
    f"Default: {_LIMIT_OF_TREE}, or {_LIMIT_OF_JSON} with --json.",
)
def trace_command(invocation: Invocation, name: str, where: str, limit: int | None) -> None:
    """Follow rows back to the input rows, events and files that they were made from."""
    from dkops_assets.operations.trace.walk import trace_rows

    project = invocation.load()
    entity = project.entity(name)
    if limit is None:
        limit = _LIMIT_OF_JSON if invocation.as_json else _LIMIT_OF_TREE
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        tables = trace_rows(engine, entity, where, limit, invocation.print_note)

    invocation.print_json(_redact_texts(invocation, _build_document(tables)))
    if not tables[0].rows:
        invocation.print_text(f"No row of {entity.name} meets the condition.")
    elif not invocation.as_json:
        for line in _draw_tree(_build_branch(tables, tables[0], [])):
            invocation.print_text(escape_cell(invocation.redact(line)))
        if _names_records_of_files(tables):
            invocation.print_note(_RECORDS_NOTE)


def _names_records_of_files(tables: list[TracedTable]) -> bool:
    deliveries = (delivery for table in tables for delivery in table.deliveries)
    return any(delivery.origin.delivery and delivery.first_records for delivery in deliveries)


def _build_document(tables: list[TracedTable]) -> dict[str, list[dict[str, Any]]]:
    """Return the JSON of a trace: flat lists, whose entries each name their table."""
    document: dict[str, list[dict[str, Any]]] = {
        "tables": [],
        "deliveries": [],
        "events": [],
        "stopped_at": [],
    }
    for table in tables:
        name = _identify_table(table)
        document["tables"].append(
            {
                **name,
                "current": table.is_current,
                "rows": table.rows,
                "inputs": [_identify_table(source) for source in table.inputs],
                "events": table.event_counts,
                "deliveries": table.delivery_count,
            }
        )
        for delivery in table.deliveries:
            first_records = [asdict(record) for record in delivery.first_records]
            counts = {"records": delivery.records, "first_records": first_records}
            document["deliveries"].append(name | asdict(delivery.origin) | counts)
        document["events"] += [name | asdict(event) for event in table.events]
        if table.stops:
            document["stopped_at"].append(name | {"reason": " ".join(table.stops)})
    return document


def _identify_table(table: TracedTable) -> dict[str, Any]:
    return {"domain": table.domain, "entity": table.entity, "version": table.version}


def _redact_texts(invocation: Invocation, value: Any) -> Any:
    """Return a copy of a JSON value without the project's secrets in its texts."""
    if isinstance(value, dict):
        return {key: _redact_texts(invocation, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_texts(invocation, item) for item in value]
    if isinstance(value, str):
        return invocation.redact(value)
    return value


@dataclass
class _Branch:
    """One table in the tree: its heading, the lines below that, and its inputs."""

    heading: str
    details: list[str] = field(default_factory=list)
    inputs: list[_Branch] = field(default_factory=list)


def _build_branch(
    tables: list[TracedTable], table: TracedTable, shown: list[TracedTable]
) -> _Branch:
    """Return the branch of a table. One that is among `shown` already gets only its heading."""
    name = table.entity
    if table.domain != tables[0].domain:
        name = f"{table.domain}.{name}"
    if not table.is_current and table.version is None:
        name += " over earlier versions of its inputs"
    elif not table.is_current:
        name += f" at its earlier version {table.version}"
    if any(table is other for other in shown):
        return _Branch(f"{name}: see above")
    shown.append(table)

    details = [*_list_event_lines(table), *_list_delivery_lines(table)]
    if table.stops:
        goes_on = table.inputs or table.deliveries
        label = "Not exact." if goes_on else "Stopped here."
        details.append(" ".join([label, *table.stops]))
    inputs = [_build_branch(tables, source, shown) for source in table.inputs]
    return _Branch(f"{name}: {format_count(table.rows, 'row')}", details, inputs)


def _draw_tree(branch: _Branch) -> Iterator[str]:
    yield branch.heading
    margin = "│  " if branch.inputs else "   "
    for detail in branch.details:
        yield margin + detail
    for source in branch.inputs:
        is_last = source is branch.inputs[-1]
        heading, *rest = _draw_tree(source)
        yield ("└─ " if is_last else "├─ ") + heading
        for line in rest:
            yield ("   " if is_last else "│  ") + line


def _list_event_lines(table: TracedTable) -> list[str]:
    """Return a line for each listed event, and the totals if there are more."""
    lines = [_format_event(event) for event in table.events]
    unlisted = sum(table.event_counts.values()) - len(table.events)
    if unlisted:
        totals = [
            f"{count:,} {outcome.replace('_', ' ')}"
            for outcome, count in table.event_counts.items()
        ]
        lines.append(f"and {format_count(unlisted, 'more event')}. In all: {', '.join(totals)}.")
    return lines


def _format_event(event: TracedEvent) -> str:
    """Return a line such as "id=1 at=3: won (latest watermark), from wed.json record 1"."""
    values = event.watermark
    if event.operation != "truncate":
        values = event.key | event.watermark
    labels = [f"{name}={'null' if value is None else value}" for name, value in values.items()]
    if event.operation == "delete":
        labels.append("delete")
    place = event.source
    if event.origin and event.record:
        place = f"{_name_origin(event.origin)} {_format_records(event.origin, [event.record])}"
    outcome = event.outcome.replace("_", " ")
    return f"{' '.join(labels) or 'event'}: {outcome} ({event.reason}), from {place.rstrip()}"


def _list_delivery_lines(table: TracedTable) -> list[str]:
    lines = [_format_delivery(delivery) for delivery in table.deliveries]
    unlisted = table.delivery_count - len(table.deliveries)
    if unlisted:
        lines.append(f"and {format_count(unlisted, 'more delivery', 'more deliveries')}.")
    return lines


def _format_delivery(delivery: TracedDelivery) -> str:
    """Return a line such as "wed.json (delivery 3 of 2026-03-04): records 1-4, 9"."""
    origin = delivery.origin
    name = _name_origin(origin)
    if origin.delivery and origin.date:
        name += f" (delivery {origin.delivery} of {origin.date})"
    elif origin.delivery:
        name += f" (delivery {origin.delivery})"
    if not delivery.first_records:
        return f"{name}: {format_count(delivery.records, 'record')}"
    line = f"{name}: {_format_records(origin, delivery.first_records)}"
    unlisted = delivery.records - len(delivery.first_records)
    if unlisted:
        line += f" and {unlisted:,} more"
    return line


def _name_origin(origin: Origin) -> str:
    if origin.file:
        return origin.file
    if origin.partition is not None:
        return f"partition {origin.partition}"
    return "an unnamed source"


def _format_records(origin: Origin, records: list[Record]) -> str:
    """Return "record 3", "records 1-4, 9" or "offsets 70-72". Empty if they have no numbers."""
    runs: list[list[Record]] = []
    for record in records:
        if record.number is None:
            return ""
        if runs and runs[-1][-1] == replace(record, number=record.number - 1):
            runs[-1].append(record)
        else:
            runs.append([record])

    texts = []
    for run in runs:
        text = str(run[0].number)
        if len(run) > 1:
            text += f"-{run[-1].number}"
        if run[0].member:
            text += f" of member {run[0].member}"
        texts.append(text)
    noun = "record" if origin.partition is None else "offset"
    if len(records) > 1:
        noun += "s"
    return f"{noun} {', '.join(texts)}"
