"""The bodies of compiled assets, and of checks on tables that are produced elsewhere."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import dagster as dg

from dkops_assets.engine.interrupts import interruptible
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.operations.table_sample import glance
from dkops_assets.orchestration.names import checks_of
from dkops_assets.orchestration.resources import IO_MANAGER, RUN, DeltaIOManager, RunResource
from dkops_assets.orchestration.results import (
    check_evaluation,
    check_result,
    glance_metadata,
    outcome_metadata,
    report_not_evaluated,
    way_out,
)
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.specs import check_specs
from dkops_assets.runner.checks import check_stored, refusing_checks
from dkops_assets.runner.export_run import publish
from dkops_assets.validation.outcome import CheckResult, Outcome


class Driver(Protocol):
    """A command that executes the assets in its own process, and follows their outcomes."""

    def follow(self, key: Key, materialize: Callable[[], Outcome]) -> Outcome: ...


def flow_asset(
    scope: Scope, entity: Entity, spec: dg.AssetSpec, driver: Driver | None
) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=scope.names.op(entity.key),
        specs=[spec],
        check_specs=check_specs(scope.project, scope.names, entity),
        can_subset=True,
        pool=scope.names.op(entity.key),
        required_resource_keys={IO_MANAGER, RUN},
    )
    def body(context: dg.AssetExecutionContext) -> Iterator[Any]:
        if not context.selected_asset_keys:
            yield from _stored_checks(context, scope, entity)
            return
        outcome = _materialize(context, scope, entity, driver)
        for warning in outcome.warnings:
            context.log.warning(warning)
        # An unchanged table is materialized too: Dagster skips an asset if any one of its parents is skipped.
        if outcome.status != "failed":
            metadata = outcome_metadata(outcome) | _glance(context, scope, entity)
            version = dg.DataVersion(str(outcome.version))
            yield dg.MaterializeResult(
                asset_key=spec.key, value=outcome, metadata=metadata, data_version=version
            )
        # Checks come second, or Dagster would attach them to the materialization before this one.
        selected = _selected_checks(context, entity)
        reached = {check.name: check for check in outcome.checks if check.name in selected}
        for name, check in reached.items():
            yield _reported(scope, entity, selected[name], check, outcome.error)
        if outcome.status == "failed":
            own = [
                dg.AssetCheckKey(spec.key, selected[name])
                for name in selected
                if name not in reached
            ]
            report_not_evaluated(
                context.instance, [*own, *_checks_held_back(context, scope, entity)]
            )
            raise dg.Failure(outcome.error)

    return body


def export_asset(
    scope: Scope, consumer: Consumer, spec: dg.AssetSpec, driver: Driver | None
) -> dg.AssetsDefinition:
    name = scope.names.op(consumer.node)

    @dg.multi_asset(name=name, specs=[spec], pool=name, required_resource_keys={IO_MANAGER, RUN})
    def body(context: dg.AssetExecutionContext) -> Iterator[Any]:
        engine, run = (
            getattr(context.resources, IO_MANAGER).spark.engine,
            getattr(context.resources, RUN),
        )
        work = partial(publish, engine, consumer, run.options(context, scope.project)(None))
        outcome = _follow(driver, consumer.node, work)
        for warning in outcome.warnings:
            context.log.warning(warning)
        if outcome.status == "failed":
            raise dg.Failure(outcome.error)
        yield dg.MaterializeResult(
            asset_key=spec.key, value=outcome, metadata=outcome_metadata(outcome)
        )

    return body


def external_checks(scope: Scope, entity: Entity) -> dg.AssetsDefinition:
    @dg.multi_asset_check(
        name=scope.names.op(entity.key),
        specs=check_specs(scope.project, scope.names, entity),
        can_subset=True,
        required_resource_keys={IO_MANAGER},
    )
    def body(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        yield from _stored_checks(context, scope, entity)

    return body


def _materialize(
    context: dg.AssetExecutionContext, scope: Scope, entity: Entity, driver: Driver | None
) -> Outcome:
    manager: DeltaIOManager = getattr(context.resources, IO_MANAGER)
    run: RunResource = getattr(context.resources, RUN)
    try:
        options = run.options(context, scope.project)
    except DkopsError as error:
        return Outcome("failed", error=str(error))
    if flows := run.parallel_flows(context, scope, manager.spark.engine):
        materialize = partial(flows.outcome, entity, options)
    else:
        materialize = partial(manager.materialize, entity, options(entity))
    return _follow(driver, entity.key, materialize)


def _follow(driver: Driver | None, key: Key, work: Callable[[], Outcome]) -> Outcome:
    """Do a step's work. If it is interrupted, the driver sees no outcome, whatever error the interrupt became."""

    def interruptible_work() -> Outcome:
        with interruptible():
            return work()

    return driver.follow(key, interruptible_work) if driver else interruptible_work()


def _stored_checks(context: Any, scope: Scope, entity: Entity) -> Iterator[Any]:
    engine = getattr(context.resources, IO_MANAGER).spark.engine
    selected = _selected_checks(context, entity)
    findings = (
        scope.report.of(entity.key) if entity.external else scope.report.for_write(entity.key)
    )
    try:
        with interruptible():
            checks = check_stored(engine, entity, list(selected), findings)
    except DkopsError as error:
        raise dg.Failure(engine.settings.redact(str(error))) from None
    yield from (
        _reported(scope, entity, selected[check.name], check, None)
        for check in checks
        if check.name in selected
    )


def _reported(
    scope: Scope, entity: Entity, name: str, check: CheckResult, error: str | None
) -> Any:
    """A blocking check that fails on stored rows has refused nothing, so it must not fail the step."""
    would_block = (
        not check.passed and check.severity == "error" and check.name in refusing_checks(entity)
    )
    report = check_evaluation if would_block and not error else check_result
    return report(
        scope.asset(entity.key), name, check, **way_out(scope.project, entity, check, error)
    )


def _glance(context: dg.AssetExecutionContext, scope: Scope, entity: Entity) -> dict[str, Any]:
    engine = getattr(context.resources, IO_MANAGER).spark.engine
    try:
        with interruptible():
            seen = glance(engine, entity)
    except DkopsError as error:  # the write stands
        context.log.warning(f"{entity.name} cannot be previewed: {error}")
        return {}
    return glance_metadata(scope.project, entity, seen)


def _checks_held_back(
    context: dg.AssetExecutionContext, scope: Scope, entity: Entity
) -> list[dg.AssetCheckKey]:
    """Those of the run's steps that will not start, now that this one has failed."""
    steps = set(context.get_step_execution_context().execution_plan.step_keys_to_execute)
    running = {key for key in scope.flows if scope.names.op(key) in steps}
    assets = set(map(scope.asset, scope.downstream([entity.key], running) - {entity.key}))
    return [
        key
        for key in context.job_def.asset_layer.asset_graph.asset_check_keys
        if key.asset_key in assets
    ]


def _selected_checks(context: Any, entity: Entity) -> dict[str, str]:
    selected = {key.name for key in context.selected_asset_check_keys}
    return {written: name for written, name in checks_of(entity).items() if name in selected}
