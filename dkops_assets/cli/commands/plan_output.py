"""Prints what `plan` and `apply` have found: as text, as JSON, or as a pull request's comment."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from dkops_assets.cli.formatting import escape_control_characters, format_count, format_finding
from dkops_assets.cli.invocation import Invocation
from dkops_assets.contracts.finding import Finding
from dkops_assets.graph.model import Entity, Key
from dkops_assets.operations.rehearsal.comment import Section, format_comment, format_name

if TYPE_CHECKING:
    from dkops_assets.operations.plan import TablePlan
    from dkops_assets.operations.rehearsal.prediction import Change, Prediction


@dataclass
class TableReport:
    """One table's plan, and the error that kept it from being made or applied, if any."""

    entity: Entity
    plan: TablePlan
    error: str | None = None
    stream_options: dict[str, str] = field(default_factory=dict)  # Those of Auto Loader.

    @property
    def rebuild_reason(self) -> str | None:
        """Why the next run will rebuild the table, or None if it will not."""
        if not self.plan.rebuild:
            return None
        return self.plan.rebuild.reason

    @property
    def has_changes(self) -> bool:
        """Whether there is anything to print for the table: steps, a rebuild or an error."""
        return bool(self.plan.steps or self.rebuild_reason or self.error)

    @property
    def is_blocked(self) -> bool:
        """Whether an error, or a step that would lose data, keeps the table from its contract."""
        return bool(self.error) or any(step.refusal for step in self.plan.steps)


@dataclass
class PlanReport:
    """All that one call of `plan` or `apply` has found.

    Attributes:
        with_sql: The statement of each step is printed too.
        prediction: What the next run would do. None without --rows.
        env: The environment whose run that is.
        breaking_changes: None without --against.
        is_partly_compared: --against left out some contracts, which `warnings` names.
    """

    tables: list[TableReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    with_sql: bool = False
    prediction: Prediction | None = None
    env: str = ""
    breaking_changes: list[Finding] | None = None
    is_partly_compared: bool = False

    @property
    def changed_tables(self) -> dict[Key, TableReport]:
        """The tables with steps, a rebuild or an error."""
        return {table.entity.key: table for table in self.tables if table.has_changes}

    @property
    def changes(self) -> list[Change]:
        """What the next run would do to tables and exports, if that was asked."""
        return self.prediction.changes if self.prediction else []

    @property
    def breaks_readers(self) -> bool:
        """Whether a breaking change hits a reader."""
        return any(finding.severity == "error" for finding in self.breaking_changes or ())

    @property
    def has_problems(self) -> bool:
        """Whether `plan` exits 1."""
        if self.breaks_readers or any(table.is_blocked for table in self.tables):
            return True
        return any(change.is_problem for change in self.changes)


def print_table_report(invocation: Invocation, report: TableReport, with_sql: bool) -> None:
    """Print a table's steps, its coming rebuild, its error and its stream's options, if any."""
    if report.has_changes:
        invocation.print_text(str(report.entity.key))
    for line in _list_step_lines(report, with_sql):
        invocation.print_text(f"  {line}")
    for key, value in report.stream_options.items():
        invocation.print_text(f"  cloudFiles stream option {key} = {value}")


def _list_step_lines(report: TableReport, with_sql: bool) -> list[str]:
    """Return the lines about a table's steps, its coming rebuild and its error."""
    lines = []
    for step in report.plan.steps:
        line = step.description
        if step.refusal:
            line = f"REFUSED: {step.description}. {step.refusal}"
            if report.entity.tier != "bronze" and not report.entity.external:
                line += " Or rebuild it with `dkops run --full-refresh`."
        lines.append(line)
        if step.shuts_out:
            lines.append(f"  This shuts out {step.shuts_out}.")
        if with_sql and step.sql:
            lines.append(f"  {step.sql}")
    if report.rebuild_reason:
        lines.append(f"the next run rebuilds it, as {report.rebuild_reason}")
    if report.error:
        lines.append(f"FAILED: {report.error}")
    return lines


def print_plan(invocation: Invocation, report: PlanReport, success_line: str) -> None:
    """Print what follows the tables' steps: the prediction, findings, last line and JSON.

    `success_line` is the last line if there are steps, and no table is blocked or will be rebuilt.
    """
    if report.prediction and report.changes:
        from dkops_assets.operations.rehearsal.text import format_prediction

        gap = [""] if report.changed_tables else []
        invocation.print_text("\n".join([*gap, *format_prediction(report.prediction)]))
    if report.breaking_changes:
        lines = ["", "Breaking changes:", *map(format_finding, report.breaking_changes)]
        invocation.print_text("\n".join(lines))
    for warning in report.warnings:
        invocation.print_text(f"Warning: {warning}")
    if report.prediction:
        gap = [""] if report.changed_tables or report.changes else []
        invocation.print_text("\n".join([*gap, _summarize_next_run(report)]))
    else:
        invocation.print_text(_summarize_steps(report, success_line))
    invocation.print_json(_plan_json(invocation, report))


def _summarize_steps(report: PlanReport, success_line: str) -> str:
    """Return the last line of `apply`, or of `plan` without --rows."""
    changed = report.changed_tables.values()
    blocked = [table for table in changed if table.is_blocked]
    if blocked:
        return (
            f"\n{len(blocked)} of {len(changed)} tables with changes cannot follow their contract, "
            "and stay as they are."
        )
    if any(table.rebuild_reason for table in changed):
        return "\n`dkops run` rebuilds the edited tables, and what is below them follows."
    if changed:
        return f"\n{success_line}"
    return "Every table matches its contract."


def _summarize_next_run(report: PlanReport) -> str:
    """Return the verdict of `plan --rows`. It holds no text of a user's."""
    statuses = [change.status for change in report.changes]
    sentences = []
    if "failed" in statuses:
        sentences.append("The next run would FAIL.")
    elif any(table.is_blocked for table in report.tables):
        sentences.append("A table cannot follow its contract.")
    if any(
        change.is_problem and change.status in ("changed", "unchanged") for change in report.changes
    ):
        sentences.append("A check would FAIL.")
    if "unknown" in statuses:
        sentences.append("Part of the result is NOT KNOWN.")
    if report.breaks_readers:
        sentences.append("A change BREAKS a reader.")
    if sentences:
        return " ".join(sentences)
    if "changed" not in statuses:
        return "The next run would change no row and no file."
    assert report.prediction
    tables = sum(table.status == "changed" for table in report.prediction.tables)
    counts = [format_count(tables, "table")] if tables else []
    consumers = statuses.count("changed") - tables
    if consumers:
        counts.append(f"the files of {format_count(consumers, 'consumer')}")
    return f"The next run would change {' and '.join(counts)}."


# JSON


def _plan_json(invocation: Invocation, report: PlanReport) -> dict[str, Any]:
    """Return the output of --json, without the project's secrets."""
    tables = {key: _table_json(invocation, table) for key, table in report.changed_tables.items()}
    document: dict[str, Any] = {
        "tables": list(tables.values()),
        "warnings": [invocation.redact(warning) for warning in report.warnings],
    }
    if report.prediction:
        document |= _prediction_json(invocation, report.prediction, tables)
    if report.breaking_changes is not None:
        document["breaking_changes"] = [asdict(finding) for finding in report.breaking_changes]
    return document


def _table_json(invocation: Invocation, report: TableReport) -> dict[str, Any]:
    """Return a table's entry in the output of --json, without the project's secrets.

    A step's `rewrite`, the SQL for each column of a rewritten table, is left out.
    """
    steps = []
    for step in report.plan.steps:
        fields = asdict(step)
        del fields["rewrite"]
        # Only the names: a column's comment may hold a secret, and its type is our own structure.
        fields["appended"] = [column.name for column in step.appended]
        for name, value in fields.items():
            if isinstance(value, str):
                fields[name] = invocation.redact(value)
        steps.append(fields)
    return {
        "domain": report.entity.key.domain,
        "entity": report.entity.name,
        "steps": steps,
        "rebuild": report.rebuild_reason,
        "error": invocation.redact(report.error) if report.error else None,
    }


def _prediction_json(
    invocation: Invocation, prediction: Prediction, planned: dict[Key, dict[str, Any]]
) -> dict[str, Any]:
    """Return the JSON's `tables` and `exports` under --rows.

    Args:
        planned: The entries of the tables with steps. Each is joined with its table's prediction.
    """
    from dkops_assets.operations.rehearsal.prediction import TableChange

    changes = {change.key: change for change in prediction.tables}
    tables = []
    for key in {**changes, **planned}:
        entry = _redact_json(invocation, changes.get(key, TableChange(key)).to_json())
        counts = {name: entry.pop(name) for name in ("added", "removed", "changed")}
        entry["rows"] = counts if any(counts.values()) else None
        tables.append(entry | planned.get(key, {"steps": [], "rebuild": None, "error": None}))
    exports = [_redact_json(invocation, export.to_json()) for export in prediction.exports]
    return {"tables": tables, "exports": exports}


def _redact_json(invocation: Invocation, value: Any) -> Any:
    """Return a copy of a JSON value without the project's secrets in any of its texts."""
    if isinstance(value, str):
        return invocation.redact(value)
    if isinstance(value, dict):
        return {key: _redact_json(invocation, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_json(invocation, item) for item in value]
    return value


# A pull request's comment


def print_comment(invocation: Invocation, report: PlanReport) -> None:
    """Print the result of `plan --rows` as Markdown."""
    changes = {change.key: change for change in report.changes}
    planned = report.changed_tables
    sections = [
        _build_section(key, planned.get(key), changes.get(key)) for key in {**changes, **planned}
    ]
    notes = {
        "Breaking changes": [format_finding(finding) for finding in report.breaking_changes or ()],
        "Warnings": report.warnings,
    }
    env = format_name(_clean_text(invocation, report.env))
    verdict = (
        f"**{_summarize_next_run(report)}**\n\n"
        f"That is the next run of {env} with these contracts, and with all that waits for it."
    )
    if report.is_partly_compared:
        verdict += " **Some contracts were NOT COMPARED**, so a breaking change may be missing."
    if any(change.already_behind for change in report.changes):
        verdict += " Files are waiting in Landing, so not every figure is due to an edit."
    click.echo(format_comment(verdict, notes, sections, partial(_clean_text, invocation)))


def print_failure_comment(invocation: Invocation, error: str) -> None:
    """Print, as Markdown, why no plan could be made."""
    verdict = "**The plan could not be made.**"
    click.echo(format_comment(verdict, {"Error": [error]}, [], partial(_clean_text, invocation)))


def _build_section(key: Key, table: TableReport | None, change: Change | None) -> Section:
    """Return a comment's part for a table or export, from its steps, its prediction, or both."""
    from dkops_assets.operations.rehearsal.text import count_changes, list_details, name_result

    lines = _list_step_lines(table, with_sql=False) if table else []
    is_blocked = bool(table and table.is_blocked)
    if not change:
        result = "cannot follow its contract" if is_blocked else "no row would change"
        return Section(str(key), result, None, lines, is_blocked)
    lines += list_details(change)
    is_problem = is_blocked or change.is_problem
    return Section(str(key), name_result(change), count_changes(change), lines, is_problem)


def _clean_text(invocation: Invocation, text: str) -> str:
    """Return a text without secrets, control characters, or bytes that are no UTF-8."""
    printable = escape_control_characters(invocation.redact(text))
    return printable.encode(errors="backslashreplace").decode()
