"""The bodies of compiled assets, and of checks on tables that are produced elsewhere."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import dagster as dg

from dkops_assets.contracts.finding import Finding
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.orchestration.names import checks_of
from dkops_assets.orchestration.resources import IO_MANAGER, RUN, DeltaIOManager, RunResource
from dkops_assets.orchestration.results import check_result, outcome_metadata
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.specs import check_specs
from dkops_assets.runner.checks import check_stored
from dkops_assets.runner.publishing import publish
from dkops_assets.validation.outcome import Outcome


class Driver(Protocol):
    """A command that executes the assets in its own process, and follows their outcomes."""

    def follow(self, key: Key, materialize: Callable[[], Outcome]) -> Outcome: ...


def flow_asset(
    scope: Scope, entity: Entity, spec: dg.AssetSpec, findings: list[Finding], driver: Driver | None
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
            yield from _stored_checks(context, entity, spec.key, findings)
            return
        outcome = _materialize(context, scope, entity, findings, driver)
        for warning in outcome.warnings:
            context.log.warning(warning)
        # An unchanged table is materialized too: Dagster skips an asset if any one of its parents is skipped.
        if outcome.status != "failed":
            yield dg.MaterializeResult(asset_key=spec.key, value=outcome, metadata=outcome_metadata(outcome))
        # Checks come second, or Dagster would attach them to the materialization before this one.
        selected = _selected_checks(context, entity)
        for name, check in {check.name: check for check in outcome.checks if check.name in selected}.items():
            yield check_result(spec.key, selected[name], check)
        if outcome.status == "failed":
            raise dg.Failure(outcome.error)

    return body


def export_asset(scope: Scope, consumer: Consumer, spec: dg.AssetSpec, driver: Driver | None) -> dg.AssetsDefinition:
    name = scope.names.op(consumer.node)

    @dg.multi_asset(name=name, specs=[spec], pool=name, required_resource_keys={IO_MANAGER, RUN})
    def body(context: dg.AssetExecutionContext) -> Iterator[Any]:
        engine, run = getattr(context.resources, IO_MANAGER).spark.engine, getattr(context.resources, RUN)
        work = partial(publish, engine, consumer, run.options(context, scope.project)(None))
        findings = scope.report.for_export(consumer)
        outcome = driver.follow(consumer.node, partial(work, findings)) if driver else work(findings)
        for warning in outcome.warnings:
            context.log.warning(warning)
        if outcome.status == "failed":
            raise dg.Failure(outcome.error)
        yield dg.MaterializeResult(asset_key=spec.key, value=outcome, metadata=outcome_metadata(outcome))

    return body


def external_checks(scope: Scope, entity: Entity, findings: list[Finding]) -> dg.AssetsDefinition:
    @dg.multi_asset_check(
        name=scope.names.op(entity.key),
        specs=check_specs(scope.project, scope.names, entity),
        can_subset=True,
        required_resource_keys={IO_MANAGER},
    )
    def body(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        yield from _stored_checks(context, entity, scope.asset(entity.key), findings)

    return body


def _materialize(
    context: dg.AssetExecutionContext, scope: Scope, entity: Entity, findings: list[Finding], driver: Driver | None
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
        materialize = partial(manager.materialize, entity, options(entity), findings)
    return driver.follow(entity.key, materialize) if driver else materialize()


def _stored_checks(
    context: Any, entity: Entity, asset: dg.AssetKey, findings: list[Finding]
) -> Iterator[dg.AssetCheckResult]:
    engine = getattr(context.resources, IO_MANAGER).spark.engine
    selected = _selected_checks(context, entity)
    try:
        checks = check_stored(engine, entity, list(selected), findings)
    except DkopsError as error:
        raise dg.Failure(engine.settings.redact(str(error))) from None
    yield from (check_result(asset, selected[check.name], check) for check in checks if check.name in selected)


def _selected_checks(context: Any, entity: Entity) -> dict[str, str]:
    selected = {key.name for key in context.selected_asset_check_keys}
    return {written: name for written, name in checks_of(entity).items() if name in selected}
