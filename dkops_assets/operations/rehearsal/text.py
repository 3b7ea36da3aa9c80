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
    for change in prediction.changes:
        lines.append(f"{change.key.entity}: {_summarize(change)}")
        lines += [indent(text, "  ") for text in list_details(change)]
        lines.append("")
    return lines[:-1]


def _summarize(change: Change) -> str:
    """Return a few words on a table or export, such as "1 row added, 0 removed, 2 changed"."""
    counts = count_changes(change)
    if not counts:
        return name_result(change)
    added, removed, changed = counts
    noun = "row" if isinstance(change, TableChange) else "file"
    plural = "" if added == 1 else "s"
    summary = f"{added:,} {noun}{plural} added, {removed:,} removed, {changed:,} changed"
    if change.status == "changed":
        return summary
    return f"{summary}, and {_STATUS_WORDS[change.status]}"


def count_changes(change: Change) -> tuple[int, int, int] | None:
    """Return how many rows or files would be added, removed and changed, if any differs."""
    if isinstance(change, TableChange) and change.rows:
        return change.rows.added, change.rows.removed, change.rows.changed
    if isinstance(change, ExportChange) and change.files:
        statuses = [file.status for file in change.files]
        return statuses.count("added"), statuses.count("removed"), statuses.count("changed")
    return None


def name_result(change: Change) -> str:
    """Return how the run of a table or export would end, in a few words without figures."""
    has_run = change.status in ("changed", "unchanged")
    if has_run and change.is_problem:
        return "a check would FAIL"
    if not has_run or not count_changes(change):
        return _STATUS_WORDS[change.status]
    if isinstance(change, ExportChange):
        return "files would change"
    if isinstance(change, TableChange) and change.rows.schema_changes:
        return "columns would change"
    return "rows would change"


def list_details(change: Change) -> list[str]:
    """Return all else that is known of a table or export: reasons, samples, checks and warnings."""
    texts = []
    if change.already_behind and change.status not in ("skipped", "unknown"):
        waiting = format_list(change.already_behind)
        texts.append(f"Already behind, waiting for {waiting}. That counts here too.")
    if change.reason:
        texts.append(change.reason)
    if isinstance(change, TableChange):
        texts += _list_table_details(change)
    elif isinstance(change, ExportChange):
        texts += _list_export_details(change)
    return texts + [f"Warning: {warning}" for warning in change.warnings]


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


def _list_export_details(export: ExportChange) -> list[str]:
    """Return a line for each of a consumer's first files, each followed by its sample rows."""
    lines = []
    for file in export.files[:_MOST_FILES]:
        lines.append(f"{file.status}: {file.path}")
        for sample in file.samples:
            lines += _format_sample(sample)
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
