"""Brings one entity's table up to date. This is the body of each asset that has a flow."""

from dataclasses import replace

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.runner.checks import (
    check_columns_and_rows,
    check_freshness,
    check_governance,
    check_up_to_date,
    checks_fingerprint,
)
from dkops_assets.runner.erased_rows import keep_erased_out
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.runner.gate import execute_run, findings_of
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import CheckResult, Outcome


def materialize(engine: Engine, entity: Entity, options: RunOptions) -> Outcome:
    """Run an entity's flow, so that its table follows its inputs and its contract.

        outcome = materialize(engine, project.entity("silver_orders"), RunOptions.of_today())

    Args:
        entity: An entity that one of this project's flows fills.
        options: What was asked for, such as a full refresh.

    Returns:
        The run's counts, warnings and checks. A failure that a user can mend is in it, not raised.
    """
    run = FlowRun(engine, entity, options)
    standing_checks: list[CheckResult] = []

    def work() -> None:
        try:
            keep_erased_out(run)
            run.follow(planner_of(entity).plan)
            run.ensure_table()  # A flow that has no input yet still leaves an empty table.
        finally:
            standing_checks.extend(_make_standing_checks(run))
        _complete_checks(run)

    outcome = execute_run(run, work)
    outcome.checks += standing_checks
    outcome.checks.append(check_governance(engine, entity, findings_of(engine, entity)))
    return outcome


def _make_standing_checks(run: FlowRun) -> list[CheckResult]:
    """Check whether the table is late or stale, which is worth knowing even after a failed run.

    A stale table also adds a warning to the run's outcome.

    *Late* means that the rows last changed longer ago than `freshness` allows. *Stale* means that
    the table differs from what a rebuild would give.
    """
    staleness = check_up_to_date(run.view())
    if staleness and not staleness.passed:
        run.outcome.warnings.append(staleness.message)
    lateness = check_freshness(run.entity, run.table, run.state)
    return [result for result in (lateness, staleness) if result]


def _complete_checks(run: FlowRun) -> None:
    """Give the outcome the results of the contract's checks, and keep them in the table's state.

    A run that judged rows has its results already. One that found nothing new repeats the last
    results, unless the checks themselves have changed. Then they are made on the stored table.
    """
    outcome = run.outcome
    fingerprint = checks_fingerprint(run.engine, run.entity)
    if not outcome.checks and run.state.checked == fingerprint:
        outcome.checks = [replace(check, is_earlier=True) for check in run.state.checks]
        return
    if not outcome.checks:
        outcome.checks = check_columns_and_rows(run.engine, run.entity, run.table)
    run.remember_checks(fingerprint, outcome.checks)
