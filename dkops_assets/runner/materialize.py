"""Brings one entity's table up to date. This is the body of each asset that has a flow."""

from dataclasses import replace
from zoneinfo import ZoneInfo

from dkops_assets.bronze.expectations.results import recall_limit_results
from dkops_assets.bronze.periods.check import check_periods
from dkops_assets.bronze.verdicts.last_delivery import narrow_to_last_delivery
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.flows.repeatability import is_repeatable_expression
from dkops_assets.graph.model import Entity
from dkops_assets.runner.breaches.results import (
    assume_enforced,
    describe_refusal,
    describe_table,
    fingerprint_checked_data,
)
from dkops_assets.runner.checks import (
    check_columns_and_rows,
    check_freshness,
    check_governance,
    check_up_to_date,
    checks_fingerprint,
)
from dkops_assets.runner.environments.deferred_run import report_deferred
from dkops_assets.runner.environments.missing_inputs import refuse_inputs_held_elsewhere
from dkops_assets.runner.environments.production_erasures import following_production_erasures
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.runner.gate import execute_run, findings_of, warn_of_failed_checks
from dkops_assets.runner.planners import planner_of
from dkops_assets.runner.preparation.erased_rows import keep_erased_out
from dkops_assets.runner.view_run import run_view
from dkops_assets.state.ledger.model import Ledger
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
    if entity.is_view:
        return run_view(engine, entity, options)
    if engine.project.is_deferred(entity):
        return report_deferred(engine, entity, options)
    run = FlowRun(engine, entity, options)
    run.standing_checks.append(
        check_governance(engine.settings, entity, findings_of(engine, entity))
    )

    def work() -> None:
        is_first_write = run.state.cursor is None and run.state.edited < 0
        try:
            refuse_inputs_held_elsewhere(run)
            with following_production_erasures(run):
                keep_erased_out(run)
                run.follow(planner_of(entity).plan)
            run.ensure_table()  # A flow that has no input yet still leaves an empty table.
            run.remember_contract()
        except DkopsError as error:
            if error.checks and not entity.kind.ingest:
                error.checks = describe_refusal(entity, error.checks, _find_current_results(run))
            raise
        finally:
            run.standing_checks += _make_standing_checks(run)
        if entity.kind.ingest:
            _describe_last_delivery(run)
        else:
            _describe_table(run, is_first_write)

    return execute_run(run, work)


def _make_standing_checks(run: FlowRun) -> list[CheckResult]:
    """Check whether the table is late, stale or lacks a period, even after a failed run.

    The last two also add a warning to the run's outcome.

    *Late* means that the rows last changed longer ago than `freshness` allows. *Stale* means that
    the table differs from what a rebuild would give.
    """
    staleness = check_up_to_date(run.view())
    if staleness and not staleness.passed:
        run.outcome.warnings.append(staleness.message)
    lateness = check_freshness(run.entity, run.table, run.state)
    gaps = check_periods(run.view())
    if gaps and not gaps.passed:
        run.outcome.warnings.append(gaps.message)
    return [result for result in (lateness, staleness, gaps) if result]


def _describe_last_delivery(run: FlowRun) -> None:
    """Give the outcome the results that describe a Bronze table's last delivery, and keep them.

    A run that found nothing new repeats the last results, unless the checks or the deliveries have
    changed. What other deliveries of this run have broken becomes a warning.
    """
    outcome = run.outcome
    judged = outcome.checks
    for result in recall_limit_results(run.entity, run.state):
        run.standing_checks.append(replace(result, is_earlier=not judged))
    checked = checks_fingerprint(run.engine, run.entity)
    ledger = run.state.cursor
    last_batch = ledger.batch if isinstance(ledger, Ledger) else 0
    checked_data = f"batch {last_batch}, edited at {run.state.edited}"
    if not judged and (run.state.checked, run.state.checked_data) == (checked, checked_data):
        outcome.checks = [replace(check, is_earlier=True) for check in run.state.checks]
        return

    if judged:
        outcome.checks = narrow_to_last_delivery(run.view(), judged, are_new=True)
        warn_of_failed_checks(outcome, [check for check in judged if check not in outcome.checks])
    elif run.state.checked == checked:
        outcome.checks = narrow_to_last_delivery(run.view(), run.state.checks, are_new=False)
    else:
        outcome.checks = check_columns_and_rows(run.engine, run.entity, run.table)
    run.remember_checks(checked, outcome.checks, checked_data)


def _describe_table(run: FlowRun, is_first_write: bool) -> None:
    """Give the outcome the results that describe a Silver or Gold table, and keep them.

    Args:
        is_first_write: The table has no rows but those that this run has written.
    """
    entity = run.entity
    outcome = run.outcome
    written = outcome.checks
    checked = _fingerprint_conditions(run)
    checked_data = fingerprint_checked_data(run.engine, entity, run.table)
    if not written and (run.state.checked, run.state.checked_data) == (checked, checked_data):
        outcome.checks = [replace(check, is_earlier=True) for check in run.state.checks]
        return

    were_rows_valid = run.state.checked == checked and not _has_invalid_rows(run)
    if written and (were_rows_valid or is_first_write):
        outcome.checks = assume_enforced(entity, written)
    elif were_rows_valid and not entity.table.aggregates:
        outcome.checks = assume_enforced(entity, run.state.checks)
    else:
        outcome.checks = check_columns_and_rows(run.engine, entity, run.table)
    if run.table:
        outcome.checks = describe_table(entity, run.table, outcome.checks, written)
    run.remember_checks(checked, outcome.checks, checked_data)


def _fingerprint_conditions(run: FlowRun) -> str:
    """Return a fingerprint that changes when rows which were validated may no longer be valid.

    That is when the checks change, when rows are changed by hand, and each day if a check reads the
    clock.
    """
    conditions = checks_fingerprint(run.engine, run.entity)
    if run.state.edited >= 0:
        conditions += f", edited at {run.state.edited}"
    declared = [check.condition for check in run.entity.table.checks if not check.references]
    if not all(is_repeatable_expression(sql) for sql in declared):
        timezone = ZoneInfo(run.engine.settings.project.timezone)
        conditions += f", on {run.started_at.astimezone(timezone).date()}"
    return conditions


def _has_invalid_rows(run: FlowRun) -> bool:
    """Tell whether the kept results found something in the table that no write would let in."""
    warnings = {check.name for check in run.entity.table.checks if check.on_failure == "warn"}
    for result in run.state.checks:
        is_only_in_quarantine = result.severity == "warning" and "stored" not in result.fates
        if not (result.passed or result.name in warnings or is_only_in_quarantine):
            return True
    return False


def _find_current_results(run: FlowRun) -> tuple[CheckResult, ...]:
    """Return the kept results of a Silver or Gold table if they still describe it, or none."""
    if run.state.checked != _fingerprint_conditions(run):
        return ()
    if run.state.checked_data != fingerprint_checked_data(run.engine, run.entity, run.table):
        return ()
    return run.state.checks
