"""Brings one entity's table up to date."""

from dataclasses import replace

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.runner.checks import (
    checks_fingerprint,
    freshness,
    governance,
    table_checks,
    up_to_date,
)
from dkops_assets.runner.erased_rows import keep_erased_out
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.runner.gate import execute, findings_of
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import CheckResult, Outcome


def materialize(engine: Engine, entity: Entity, options: RunOptions) -> Outcome:
    """A failure that a user can mend is returned, not raised."""
    run = FlowRun(engine, entity, options)
    standing: list[CheckResult] = []  # what is true of the table, whether or not this run succeeds

    def work() -> None:
        try:
            keep_erased_out(run)
            run.follow(planner_of(entity).plan)
            run.ensure_table()  # a flow with no input yet still leaves its table
        finally:
            staleness = up_to_date(run.view())
            run.outcome.warnings += (
                [staleness.message] if staleness and not staleness.passed else []
            )
            standing.extend(filter(None, [freshness(entity, run.table, run.state), staleness]))
        _remember_checks(run)

    outcome = execute(run, work)
    outcome.checks += [*standing, governance(engine, entity, findings_of(engine, entity))]
    return outcome


def _remember_checks(run: FlowRun) -> None:
    """With nothing new, the last results still stand, unless the checks themselves changed."""
    outcome, checked = run.outcome, checks_fingerprint(run.engine, run.entity)
    if not outcome.checks and run.state.checked == checked:
        outcome.checks = [replace(check, is_earlier=True) for check in run.state.checks]
        return
    outcome.checks = outcome.checks or table_checks(run.engine, run.entity, run.table)
    run.remember_checks(checked, outcome.checks)
