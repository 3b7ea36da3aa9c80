"""Lays out a prediction for a terminal: a line for each table and export, with details below it."""

import json
from textwrap import indent
from typing import Any

from dkops_assets.operations.rehearsal.prediction import (
    Change,
    ExportChange,
    Prediction,
    TableChange,
)
from dkops_assets.validation.verdict import format_list

_MOST_FILES = 20
_STATUS_WORDS = {
    "changed": "would be created, empty",
    "unchanged": "no change",
    "failed": "the run would FAIL",
    "skipped": "the run would skip it",
    "unknown": "not known",
}


def format_prediction(prediction: Prediction) -> list[str]:
    """Return the lines that describe a prediction, with an empty one between two tables."""
    lines = []
    for table in prediction.tables:
        lines += _format_change(table, _count_rows(table), _list_table_details(table))
    for export in prediction.exports:
        lines += _format_change(export, _count_files(export), _list_export_details(export))
    return lines[:-1]


def _format_change(change: Change, counts: str, details: list[str]) -> list[str]:
    """Return the heading of a table or export, its indented details, and an empty line."""
    summary = counts or _STATUS_WORDS[change.status]
    if counts and change.status != "changed":
        summary = f"{counts}, and {_STATUS_WORDS[change.status]}"
    notes = []
    if change.already_behind and change.status not in ("skipped", "unknown"):
        waiting = format_list(change.already_behind)
        notes.append(f"Already behind, waiting for {waiting}. That counts here too.")
    if change.reason:
        notes.append(change.reason)
    warnings = [f"Warning: {warning}" for warning in change.warnings]
    body = [indent(text, "  ") for text in (*notes, *details, *warnings)]
    return [f"{change.key.entity}: {summary}", *body, ""]


def _count_rows(table: TableChange) -> str:
    """Return a table's counts of rows, or "" if it does not differ."""
    rows = table.rows
    if not rows:
        return ""
    noun = "row" if rows.added == 1 else "rows"
    return f"{rows.added:,} {noun} added, {rows.removed:,} removed, {rows.changed:,} changed"


def _list_table_details(table: TableChange) -> list[str]:
    """Return the lines about a table's columns, sample rows, quarantine and checks."""
    lines = []
    for column in table.rows.schema_changes:
        types = " to ".join(name for name in (column["before"], column["after"]) if name)
        lines.append(f"Column {column['column']}: {column['change']} ({types})")
    for sample in table.rows.samples:
        lines += _format_sample(sample)
    has_other_rows = table.rows.added or table.rows.removed or table.rows.changed
    if has_other_rows and not table.rows.samples:
        lines.append("No rows are shown, as the table's values are protected.")
    if table.rows.changed_by_column:
        lines.append(f"Changed columns: {format_list(list(table.rows.changed_by_column))}")
    if table.quarantined:
        lines.append(f"Records that would be quarantined: {table.quarantined:,}")
    for check in table.failed_checks:
        verb = "would fail" if check.is_new else "would still fail"
        line = f"Check {check.name} {verb} ({check.severity})"
        is_quoted = any(check.message in text for text in (table.reason or "", *table.warnings))
        lines.append(f"{line}." if is_quoted else f"{line}: {check.message}")
    return lines


def _count_files(export: ExportChange) -> str:
    """Return a consumer's counts of files, or "" if none differs."""
    if not export.files:
        return ""
    statuses: list[str] = [file.status for file in export.files]
    added, removed, changed = map(statuses.count, ("added", "removed", "changed"))
    noun = "file" if added == 1 else "files"
    return f"{added:,} {noun} added, {removed:,} removed, {changed:,} changed"


def _list_export_details(export: ExportChange) -> list[str]:
    """Return a line for each of a consumer's first files, each followed by its sample rows."""
    lines = []
    for file in export.files[:_MOST_FILES]:
        lines.append(f"{file.status}: {file.path}")
        for sample in file.samples:
            lines += [f"  {line}" for line in _format_sample(sample)]
    if len(export.files) > _MOST_FILES:
        lines.append(f"... and {len(export.files) - _MOST_FILES:,} more, which --json lists.")
    return lines


def _format_sample(sample: dict[str, Any]) -> list[str]:
    """Return a row as it is, after "-", and as it would be, after "+". A file's row is text."""
    lines = []
    for sign, row in (("-", sample["before"]), ("+", sample["after"])):
        if isinstance(row, str):
            lines.append(f"{sign} {row}")
        elif row is not None:
            lines.append(f"{sign} {json.dumps(row, ensure_ascii=False)}")
    return lines
