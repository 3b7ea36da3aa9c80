"""Brings one entity's table up to date."""

from collections.abc import Sequence

from dkops_assets.contracts.finding import Finding
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.runner.checks import checks_fingerprint, freshness, governance, table_checks, up_to_date
from dkops_assets.runner.execute import execute
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.runner.kinds import flow_kind
from dkops_assets.state.options import RunOptions
from dkops_assets.validation.outcome import CheckResult, Outcome

__all__ = ["RunOptions", "materialize"]


def materialize(engine: Engine, entity: Entity, options: RunOptions, findings: Sequence[Finding]) -> Outcome:
    """A failure that a user can mend is returned, not raised."""
    run = FlowRun(engine, entity, options)
    standing: list[CheckResult] = []  # what is true of the table, whether or not this run succeeds

    def work() -> None:
        try:
            run.follow(flow_kind(entity).plan)
        finally:
            standing.extend(filter(None, [up_to_date(run.view())]))
            run.outcome.warnings += [check.message for check in standing if not check.passed]
        run.ensure_table()  # a flow with no input yet still leaves its table
        _remember_checks(run)
        run.outcome.checks += filter(None, [freshness(entity, run.table, run.state)])

    outcome = execute(run, work, findings)
    outcome.checks += [*standing, governance(engine, entity, findings)]
    return outcome


def _remember_checks(run: FlowRun) -> None:
    """With nothing new, the last results still stand, unless the checks themselves changed."""
    outcome, checked = run.outcome, checks_fingerprint(run.engine, run.entity)
    if not outcome.checks:
        is_known = run.state.checked == checked
        outcome.checks = list(run.state.checks) if is_known else table_checks(run.engine, run.entity, run.table)
    run.remember_checks(checked, outcome.checks)
