"""What the steps of a project's assets do: run a flow, export files, or check a stored table.

`definitions.py` builds the assets with these functions. The work is done by `dkops_assets.runner`,
which returns an outcome: what happened to the table, with the results of its checks.

The decorated functions have no docstrings, because Dagster would show them as descriptions.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import dagster as dg

from dkops_assets.engine.interrupts import interruptible
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.orchestration.display.steps import add_to_check, describe_or_warn
from dkops_assets.orchestration.display.tables import (
    describe_contents,
    describe_deliveries,
    describe_quarantine,
)
from dkops_assets.orchestration.health.steps import (
    StepContext,
    build_governance_spec,
    report_governance,
    report_skipped_checks,
    stop_if_unloadable,
)
from dkops_assets.orchestration.names import dagster_check_names
from dkops_assets.orchestration.repairs.advice import (
    restate_check,
    restate_commands,
    restate_outcome,
)
from dkops_assets.orchestration.resources import (
    IO_MANAGER,
    RUN_RESOURCE,
    DeltaIOManager,
    RunResource,
)
from dkops_assets.orchestration.results import (
    build_advice_metadata,
    build_check_evaluation,
    build_check_result,
    build_outcome_metadata,
    report_not_evaluated,
)
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.specs import build_check_specs, format_data_version
from dkops_assets.runner.checks import check_stored, refusing_check_names
from dkops_assets.runner.export_run import publish
from dkops_assets.state.check_history import record_checks
from dkops_assets.validation.outcome import CheckResult, Outcome

CheckEvent = dg.AssetCheckResult | dg.AssetCheckEvaluation


class StepObserver(Protocol):
    """A command that executes the assets in its own process, and wants each step's outcome."""

    def observe_step(self, key: Key, work: Callable[[], Outcome]) -> Outcome:
        """Call `work`, which writes the table or export with this key, and return its outcome."""


def build_flow_asset(
    scope: Scope, entity: Entity, spec: dg.AssetSpec, observer: StepObserver | None
) -> dg.AssetsDefinition:
    """Return the asset that runs a table's flow and reports its checks.

    If a run selects only the checks, they are evaluated on the stored table and nothing is written.

    Args:
        scope: The code location.
        entity: The table.
        spec: The asset's description.
        observer: The command that follows the steps, if one does.
    """
    op_name = scope.names.op_name(entity.key)

    @dg.multi_asset(
        name=op_name,
        specs=[spec],
        check_specs=build_check_specs(scope.project, scope.names, entity),
        can_subset=True,
        pool=op_name,
        required_resource_keys={IO_MANAGER, RUN_RESOURCE},
    )
    def flow_asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from stop_if_unloadable(context, scope, entity)
        if not context.selected_asset_keys:
            yield from _check_stored_table(context, scope, entity)
            return
        outcome = _run_flow(context, scope, entity, observer)
        yield from _report_outcome(context, scope, entity, restate_outcome(scope, outcome))

    return flow_asset


def build_export_asset(
    scope: Scope, consumer: Consumer, spec: dg.AssetSpec, observer: StepObserver | None
) -> dg.AssetsDefinition:
    """Return the asset that writes a consumer's files, and reports its `governance` check.

    Args:
        scope: The code location.
        consumer: A reader outside the lake that has exports.
        spec: The asset's description.
        observer: The command that follows the steps, if one does.
    """
    op_name = scope.names.op_name(consumer.node)

    @dg.multi_asset(
        name=op_name,
        specs=[spec],
        check_specs=[build_governance_spec(scope, consumer)],
        can_subset=True,
        pool=op_name,
        required_resource_keys={IO_MANAGER, RUN_RESOURCE},
    )
    def export_asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from stop_if_unloadable(context, scope, consumer)
        if not context.selected_asset_keys:
            yield from report_governance(context, scope, consumer)
            return
        engine = _get_engine(context)
        run: RunResource = getattr(context.resources, RUN_RESOURCE)
        try:
            options_for = run.resolve_options(context, scope.project)
            export = partial(publish, engine, consumer, options_for(None))
        except DkopsError as error:
            export = partial(Outcome, "failed", error=str(error))
        outcome = restate_outcome(scope, _run_step(observer, consumer.node, export))
        for warning in outcome.warnings:
            context.log.warning(warning)
        if outcome.status == "failed":
            yield from report_governance(context, scope, consumer)
            raise dg.Failure(outcome.error)
        metadata = build_outcome_metadata(outcome)
        yield dg.MaterializeResult(asset_key=spec.key, value=outcome, metadata=metadata)
        yield from report_governance(context, scope, consumer)

    return export_asset


def build_external_checks(scope: Scope, entity: Entity) -> dg.AssetsDefinition:
    """Return the checks of a table that is written elsewhere. They read it as it is stored."""

    @dg.multi_asset_check(
        name=scope.names.op_name(entity.key),
        specs=build_check_specs(scope.project, scope.names, entity),
        can_subset=True,
        required_resource_keys={IO_MANAGER},
    )
    def external_checks(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        yield from stop_if_unloadable(context, scope, entity)
        yield from _check_stored_table(context, scope, entity)

    return external_checks


def _get_engine(context: StepContext) -> Engine:
    """Return the run's access to storage and Spark, which the IO manager's resource holds."""
    manager: DeltaIOManager = getattr(context.resources, IO_MANAGER)
    return manager.spark.engine


def _run_flow(
    context: dg.AssetExecutionContext, scope: Scope, entity: Entity, observer: StepObserver | None
) -> Outcome:
    """Bring a table up to date, and return the outcome. An expected error is a failed outcome.

    Where the run's flows may overlap, this one may have started already, and is only waited for.
    """
    manager: DeltaIOManager = getattr(context.resources, IO_MANAGER)
    run: RunResource = getattr(context.resources, RUN_RESOURCE)
    try:
        options_for = run.resolve_options(context, scope.project)
    except DkopsError as error:
        return _run_step(observer, entity.key, partial(Outcome, "failed", error=str(error)))
    parallel_flows = run.get_parallel_flows(context, scope, manager.spark.engine)
    if parallel_flows:
        work = partial(parallel_flows.outcome, entity, options_for)
    else:
        work = partial(manager.materialize, entity, options_for(entity))
    return _run_step(observer, entity.key, work)


def _run_step(observer: StepObserver | None, key: Key, work: Callable[[], Outcome]) -> Outcome:
    """Do a step's work, through the observer if there is one, and return its outcome.

    An interrupt ends the work with KeyboardInterrupt, even if a library has turned it into another
    error. The observer thus never takes that error for the step's outcome.
    """

    def interruptible_work() -> Outcome:
        with interruptible():
            return work()

    if observer:
        return observer.observe_step(key, interruptible_work)
    return interruptible_work()


def _report_outcome(
    context: dg.AssetExecutionContext, scope: Scope, entity: Entity, outcome: Outcome
) -> Iterator[Any]:
    """Yield a flow's materialization and check results, and then raise Failure if it failed."""
    asset = scope.asset_key(entity.key)
    for warning in outcome.warnings:
        context.log.warning(warning)
    # An unchanged table is materialized too: Dagster skips an asset if any parent is skipped.
    engine = _get_engine(context)
    shown: dict[str, Any] = {}
    if outcome.status != "failed":
        shown = describe_or_warn(context, scope, describe_contents, engine, entity)
        metadata = build_outcome_metadata(outcome) | shown
        # A view has no version, so Dagster derives one from its recipe and its inputs' versions.
        version = None
        if not entity.is_view:
            code_version = scope.code_versions[entity.key]
            version = dg.DataVersion(format_data_version(outcome.version, code_version))
        yield dg.MaterializeResult(
            asset_key=asset, value=outcome, metadata=metadata, data_version=version
        )
    elif not outcome.is_outage:
        shown = describe_or_warn(context, scope, describe_deliveries, engine, entity)
        if shown:  # A materialization would turn the asset green.
            yield dg.AssetObservation(asset, metadata=shown)

    # Checks come second, or Dagster would attach them to the materialization before this one.
    selected = _find_selected_checks(context, entity)
    evaluated = {check.name: check for check in outcome.checks if check.name in selected}
    for name, check in evaluated.items():
        event = _build_check_event(scope, entity, selected[name], check, outcome.error)
        yield add_to_check(event, entity, check, shown)

    if outcome.status == "failed":
        not_evaluated = [
            dg.AssetCheckKey(asset, selected[name]) for name in selected if name not in evaluated
        ]
        report_not_evaluated(context.instance, not_evaluated)
        report_skipped_checks(context, scope, entity)
        raise dg.Failure(outcome.error, metadata=shown)


def _check_stored_table(context: StepContext, scope: Scope, entity: Entity) -> Iterator[CheckEvent]:
    """Evaluate the run's selected checks on a table as it is stored, and yield their results."""
    engine = _get_engine(context)
    selected = _find_selected_checks(context, entity)
    findings = scope.governance_findings(entity)
    try:
        with interruptible():
            checks = check_stored(engine, entity, list(selected), findings)
    except DkopsError as error:
        raise dg.Failure(restate_commands(scope, engine.settings.redact(str(error)))) from None
    shown = describe_or_warn(context, scope, describe_quarantine, engine, entity)
    warning = record_checks(engine, entity.key, checks, context.run.run_id)
    if warning:
        context.log.warning(restate_commands(scope, warning))
    for check in checks:
        if check.name in selected:
            restated = restate_check(scope, check)
            event = _build_check_event(scope, entity, selected[check.name], restated, error=None)
            yield add_to_check(event, entity, check, shown)


def _build_check_event(
    scope: Scope, entity: Entity, dagster_name: str, check: CheckResult, error: str | None
) -> CheckEvent:
    """Return the event that reports one check. `error` says why the write failed, if it did.

    A blocking check that fails on rows which are already stored has refused nothing, and so must
    not fail the step. It is reported as an evaluation, which Dagster only records.
    """
    asset = scope.asset_key(entity.key)
    advice = build_advice_metadata(scope.project, entity, check, error)
    has_failed = not check.passed and check.severity == "error"
    if has_failed and check.name in refusing_check_names(entity) and not error:
        return build_check_evaluation(asset, dagster_name, check, advice)
    return build_check_result(asset, dagster_name, check, advice)


def _find_selected_checks(context: StepContext, entity: Entity) -> dict[str, str]:
    """Return Dagster's name for each check that this step must report, by its contract's name."""
    selected = {key.name for key in context.selected_asset_check_keys}
    return {
        name: dagster_name
        for name, dagster_name in dagster_check_names(entity).items()
        if dagster_name in selected
    }
