"""The commands that look after stored tables: `plan`, `apply` and `maintain`.

A step is one change, such as adding a column, that brings a stored table in line with its contract.
`plan` prints the steps and `apply` performs them. A step that would lose data is refused.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, EngineError
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.subjects import sort_upstream_first

if TYPE_CHECKING:
    from dkops_assets.operations.plan import TablePlan

_entities_argument = click.argument("names", nargs=-1, metavar="[ENTITY]...")


@dataclass
class _TableReport:
    """One table's plan, and the error that kept it from being made or applied, if any."""

    entity: Entity
    plan: TablePlan
    error: str | None = None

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


@dataclass(frozen=True)
class _MaintenanceResult:
    key: Key
    message: str
    failed: bool


@command("plan", on_error={"tables": []})
@_entities_argument
@click.option(
    "--sql", "with_sql", is_flag=True, help="Also print each statement. Always so for Databricks."
)
def plan_command(invocation: Invocation, names: tuple[str, ...], with_sql: bool) -> int:
    """Show the steps between the contracts and the stored tables, and each rebuild. Exits 1 if data
    would be lost.
    """
    from dkops_assets.operations.plan import build_auto_loader_options, describe_unclaimed_tables

    with closing(Engine(invocation.load(), verbose=invocation.verbose)) as engine:
        project = engine.project
        sees_tables = _can_see_stored_tables(invocation, engine)
        prints_sql = with_sql or engine.settings.platform.enforces_access
        reports = []
        warnings = []
        for entity in choose_entities(project, names, project.graph.listed.values()):
            report = _plan_table(engine, entity, as_new=not sees_tables)
            _print_table_report(invocation, report, prints_sql)
            reports.append(report)
            warnings += report.plan.warnings
            for key, value in build_auto_loader_options(engine, entity).items():
                invocation.print_text(f"  cloudFiles stream option {key} = {value}")
        if sees_tables:
            warnings += describe_unclaimed_tables(engine)
        _print_summary(invocation, reports, warnings, "`dkops apply` performs them.")
        return 1 if any(report.is_blocked for report in reports) else 0


@command("apply", on_error={"tables": []})
@_entities_argument
@click.option(
    "--drop",
    "drops",
    multiple=True,
    metavar="COLUMN",
    help="Lose a column that the contract no longer has.",
)
def apply_command(invocation: Invocation, names: tuple[str, ...], drops: tuple[str, ...]) -> int:
    """Perform the steps that `plan` shows. A table with a step that would lose data is left as it
    is.
    """
    from dkops_assets.operations.plan import (
        apply_table_plan,
        check_column_drops,
        describe_unclaimed_tables,
    )

    if drops and len(names) != 1:
        raise click.UsageError("--drop needs exactly one ENTITY.")
    with closing(Engine(invocation.load(), verbose=invocation.verbose)) as engine:
        project = engine.project
        governance = current_report(project)
        reports = []
        warnings = []
        for entity in choose_entities(project, names, project.graph.listed.values()):
            warnings_if_dropped = check_column_drops(engine, entity, drops) if drops else []
            report = _plan_table(engine, entity, as_new=False, drops=drops)
            # `gate` gives the governance errors that stop a write. If there are any,
            # `apply_table_plan` changes nothing, and is called only for its error message.
            breaches = governance.gate(entity.key)
            if not report.error and (breaches or report.plan.can_be_applied):
                report.error = apply_table_plan(engine, entity, drops).error
                if not report.error:
                    warnings += warnings_if_dropped
            _print_table_report(invocation, report, with_sql=False)
            reports.append(report)
        warnings += describe_unclaimed_tables(engine)
        _print_summary(invocation, reports, warnings, "Done.")
        return 1 if any(report.is_blocked for report in reports) else 0


def choose_entities(
    project: Project, names: Sequence[str], default: Iterable[Entity]
) -> list[Entity]:
    """Return the named entities, or else the default ones, less those that others look after."""
    entities = default
    if names:
        entities = [project.entity(name) for name in names]
    return [entity for entity in entities if project.graph.is_managed_here(entity)]


def _can_see_stored_tables(invocation: Invocation, engine: Engine) -> bool:
    """Tell whether the tables can be read. If their workspace cannot be reached, print why."""
    if not engine.settings.platform.provides_spark:
        return True
    try:
        return bool(engine.spark)  # Asking for the session connects to the workspace.
    except EngineError as error:
        invocation.print_note(
            f"{error}\nThe stored tables cannot be seen, "
            "so these are the statements for tables that are new.\n"
        )
        return False


def _plan_table(
    engine: Engine, entity: Entity, as_new: bool, drops: Sequence[str] = ()
) -> _TableReport:
    """Plan one table. An error goes into the report, so that the other tables are still planned.

    Args:
        engine: Reads the stored table.
        entity: The table's entity.
        as_new: Plan as though the table did not exist.
        drops: The columns that the user has agreed to lose.
    """
    from dkops_assets.operations.plan import TablePlan, plan_table

    mistakes = engine.project.format_errors(entity)
    if mistakes:
        return _TableReport(entity, TablePlan(), mistakes)
    try:
        return _TableReport(entity, plan_table(engine, entity, as_new, drops))
    except DkopsError as error:
        return _TableReport(entity, TablePlan(), str(error))


def _print_table_report(invocation: Invocation, report: _TableReport, with_sql: bool) -> None:
    """Print a table's steps, its coming rebuild and its error. Print nothing if it has none."""
    if not report.has_changes:
        return
    entity = report.entity
    invocation.print_text(str(entity.key))
    for step in report.plan.steps:
        if step.refusal:
            line = f"  REFUSED: {step.description}. {step.refusal}"
            if entity.tier != "bronze" and not entity.external:
                line += " Or rebuild it with `dkops run --full-refresh`."
            invocation.print_text(line)
        else:
            invocation.print_text(f"  {step.description}")
        if step.shuts_out:
            invocation.print_text(f"    This shuts out {step.shuts_out}.")
        if with_sql and step.sql:
            invocation.print_text(f"    {step.sql}")
    if report.rebuild_reason:
        invocation.print_text(f"  the next run rebuilds it, as {report.rebuild_reason}")
    if report.error:
        invocation.print_text(f"  FAILED: {report.error}")


def _print_summary(
    invocation: Invocation, reports: list[_TableReport], warnings: list[str], success_line: str
) -> None:
    """Print the warnings, the last line and the JSON of `plan` or `apply`.

    `success_line` is the last line if there are steps, and no table is blocked or will be rebuilt.
    """
    changed = [report for report in reports if report.has_changes]
    blocked = [report for report in changed if report.is_blocked]
    for warning in warnings:
        invocation.print_text(f"Warning: {warning}")
    if blocked:
        invocation.print_text(
            f"\n{len(blocked)} of {len(changed)} tables with changes cannot follow their contract, "
            "and stay as they are."
        )
    elif any(report.rebuild_reason for report in changed):
        invocation.print_text(
            "\n`dkops run` rebuilds the edited tables, and what is below them follows."
        )
    elif changed:
        invocation.print_text(f"\n{success_line}")
    else:
        invocation.print_text("Every table matches its contract.")
    invocation.print_json(
        {
            "tables": [_table_json(invocation, report) for report in changed],
            "warnings": [invocation.redact(warning) for warning in warnings],
        }
    )


def _table_json(invocation: Invocation, report: _TableReport) -> dict[str, Any]:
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


@command("maintain", on_error={"tables": []})
@click.argument("names", nargs=-1, metavar="[ENTITY]...")
@click.option(
    "--purge",
    is_flag=True,
    help="Instead, remove all that is left of deleted rows. It ends time travel.",
)
def maintain_command(invocation: Invocation, names: tuple[str, ...], purge: bool) -> int:
    """Compact small files (OPTIMIZE), and remove those past their retention (VACUUM)."""
    project = invocation.load()
    tables = []
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        if purge:
            entities = choose_entities(project, names, sort_upstream_first(project.graph))
            results = _purge_tables(invocation, engine, entities)
        else:
            entities = choose_entities(project, names, project.graph.listed.values())
            results = _maintain_tables(engine, entities)
            if not names:
                results = chain(results, _maintain_history(engine))
        for result in results:
            name_prefix = f"{result.key.entity}: "
            invocation.print_text(name_prefix + result.message.removeprefix(name_prefix))
            message = invocation.redact(result.message)
            tables.append({**result.key._asdict(), "failed": result.failed, "message": message})
    invocation.print_json({"tables": tables})
    return 1 if any(table["failed"] for table in tables) else 0


def _maintain_tables(engine: Engine, entities: list[Entity]) -> Iterator[_MaintenanceResult]:
    """Compact and vacuum each table, and yield its result at once. A failure stops no other."""
    from dkops_assets.operations.maintenance import maintain

    for entity in entities:
        try:
            yield _MaintenanceResult(entity.key, maintain(engine, entity), failed=False)
        except DkopsError as error:
            yield _MaintenanceResult(entity.key, f"{entity.name}: {error}", failed=True)


def _maintain_history(engine: Engine) -> Iterator[_MaintenanceResult]:
    """Compact and vacuum the history of runs and checks, and yield a result only if that fails."""
    from dkops_assets.operations.maintenance import maintain_history

    try:
        maintain_history(engine)
    except DkopsError as error:
        yield _MaintenanceResult(Key("ops", "history"), str(error), failed=True)


def _purge_tables(
    invocation: Invocation, engine: Engine, entities: list[Entity]
) -> Iterator[_MaintenanceResult]:
    """Delete the old files and log entries of the tables that have data, and yield the results."""
    from dkops_assets.operations.erasure.purge import has_data, purge_all

    entities = [entity for entity in entities if has_data(engine, entity)]
    keys = [entity.key for entity in entities]
    names = ", ".join(map(str, keys))
    invocation.print_note(f"This ends time travel on {names or 'no table'}.")
    purged = purge_all(engine, entities, invocation.print_note)
    for key in dict.fromkeys([*keys, *purged.errors]):
        if key in purged.errors:
            message = purged.errors[key]
        elif key in purged.kept_logs:
            message = f"{key.entity}: its old files are gone, but its log cannot be rewritten."
        else:
            message = f"{key.entity}: purged."
        yield _MaintenanceResult(key, message, failed=key in purged.errors)
