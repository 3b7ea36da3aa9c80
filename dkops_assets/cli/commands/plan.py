"""The commands that bring stored tables in line with their contracts: `plan` and `apply`.

A step is one change, such as adding a column. `plan` prints the steps and `apply` performs them. A
step that would lose data is refused. `plan_output.py` prints what they find.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

import click

from dkops_assets.cli.commands.governance import against_option, compare_with_ref
from dkops_assets.cli.commands.plan_output import (
    PlanReport,
    TableReport,
    print_comment,
    print_failure_comment,
    print_plan,
    print_table_report,
)
from dkops_assets.cli.commands.upkeep import choose_entities
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, EngineError
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project

_entities_argument = click.argument("names", nargs=-1, metavar="[ENTITY]...")


@command("plan", on_error={"tables": []})
@_entities_argument
@click.option(
    "--sql", "with_sql", is_flag=True, help="Also print each statement. Always so for Databricks."
)
@click.option(
    "--rows",
    is_flag=True,
    help="Also show the rows, checks and files that the next run would change.",
)
@against_option
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "markdown"]),
    help="markdown is a pull request's comment, and needs --rows.",
)
def plan_command(
    invocation: Invocation,
    names: tuple[str, ...],
    with_sql: bool,
    rows: bool,
    against: str | None,
    style: str | None,
) -> int:
    """Show the steps between the contracts and the stored tables, and each rebuild. Exits 1 if data
    would be lost or, with --rows, if the run or a check would fail.
    """
    is_comment = style == "markdown"
    if is_comment and (invocation.as_json or with_sql or not rows):
        raise click.UsageError("--format markdown needs --rows, and takes no --json or --sql.")
    try:
        report = _make_plan(invocation, names, rows, against)
    except (DkopsError, OSError) as error:
        if is_comment:  # Without a new comment, the pull request would go on showing the last one.
            print_failure_comment(invocation, str(error))
        raise
    if is_comment:
        print_comment(invocation, report)
    else:
        report.with_sql |= with_sql
        for table in report.tables:
            print_table_report(invocation, table, report.with_sql)
        print_plan(invocation, report, "`dkops apply` performs them.")
    return 1 if report.has_problems else 0


def _make_plan(
    invocation: Invocation, names: Sequence[str], rows: bool, against: str | None
) -> PlanReport:
    """Find all that `plan` shows, without writing to the lake. The arguments are its options."""
    from dkops_assets.operations.drop import describe_unclaimed_tables
    from dkops_assets.operations.plan import build_auto_loader_options

    project = invocation.load()
    breaking_changes = None
    gaps: list[str] = []
    if against is not None:
        breaking_changes, gaps = compare_with_ref(invocation, project, against, None)
    if rows and project.settings.environment.defer_to:
        project = _switch_to_deferred_project(invocation, project)
    report = PlanReport(
        warnings=list(gaps),
        is_partly_compared=bool(gaps),
        breaking_changes=breaking_changes,
        with_sql=project.settings.platform.enforces_access,
    )
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        sees_tables = _can_see_stored_tables(invocation, engine)
        for entity in choose_entities(project, names, project.graph.listed.values()):
            table = _plan_table(engine, entity, as_new=not sees_tables)
            table.stream_options = build_auto_loader_options(engine, entity)
            report.tables.append(table)
            report.warnings += table.plan.warnings
        if sees_tables:
            report.warnings += describe_unclaimed_tables(engine)
        if rows:
            from dkops_assets.operations.rehearsal.next_run import predict_next_run

            keys = [project.entity(name).key for name in names]
            report.env = project.settings.env
            report.prediction = predict_next_run(engine, keys)
    return report


def _switch_to_deferred_project(invocation: Invocation, project: Project) -> Project:
    """Return the project of the environment that is deferred to, and hide its secrets too."""
    from dkops_assets.operations.rehearsal.next_run import load_deferred_project

    deferred = load_deferred_project(project)
    invocation.redact = lambda text: deferred.settings.redact(project.settings.redact(text))
    invocation.print_note(
        f'"{project.settings.env}" defers to "{deferred.settings.env}", '
        f'so this is what the next run of "{deferred.settings.env}" would do.\n'
    )
    return deferred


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
    from dkops_assets.operations.drop import describe_unclaimed_tables
    from dkops_assets.operations.plan import apply_table_plan, check_column_drops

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
            print_table_report(invocation, report, with_sql=False)
            reports.append(report)
        warnings += describe_unclaimed_tables(engine)
        print_plan(invocation, PlanReport(reports, warnings), "Done.")
        return 1 if any(report.is_blocked for report in reports) else 0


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
) -> TableReport:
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
        return TableReport(entity, TablePlan(), mistakes)
    try:
        return TableReport(entity, plan_table(engine, entity, as_new, drops))
    except DkopsError as error:
        return TableReport(entity, TablePlan(), str(error))
