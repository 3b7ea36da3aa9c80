"""A project's contracts as Dagster definitions."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.project import Project, load_for_running
from dkops_assets.orchestration.assets import Driver, export_asset, external_checks, flow_asset
from dkops_assets.orchestration.jobs import asset_jobs, maintain_job, schedules
from dkops_assets.orchestration.resources import (
    IO_MANAGER,
    RUN,
    SPARK,
    DeltaIOManager,
    RunResource,
    SparkResource,
)
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.alerts import alert_sensor
from dkops_assets.orchestration.sensors.check_sensors import freshness_sensor, governance_sensor
from dkops_assets.orchestration.sensors.delivery_sensors import delivery_sensor, landing_sensor
from dkops_assets.orchestration.specs import consumer_spec, source_spec, table_spec


def build_definitions(
    project: Project | str | Path,
    *,
    env: str | None = None,
    domain: str | None = None,
    assets: Sequence[dg.AssetsDefinition] = (),
) -> dg.Definitions:
    """Assets, checks, jobs, sensors, schedules and resources. Starts no Spark.

    `domain` keeps one domain, for a code location of its own. `assets` are hand-written ones: they get the resources,
    and take the place of the external assets whose keys they have.
    """
    if not isinstance(project, Project):
        project = load_for_running(project, env, domain)
    elif env not in (None, project.settings.env):
        project = load_for_running(project.settings.root, env, domain)
    if domain is not None and domain not in project.graph.domains:
        raise ContractError(
            f'There is no domain "{domain}".{did_you_mean(domain, project.graph.domains)}'
        )
    scope = Scope(project, domain, frozenset(key for asset in assets for key in asset.keys))
    return dg.Definitions.merge(definitions_of(scope), dg.Definitions(assets=assets))


def definitions_of(
    scope: Scope, driver: Driver | None = None, verbose: bool = False
) -> dg.Definitions:
    spark = SparkResource(project=scope.project, verbose=verbose)
    with warnings.catch_warnings(
        action="ignore", category=dg.BetaWarning
    ):  # links to files are in beta
        assets = list(_assets(scope, driver))
    return dg.Definitions(
        assets=assets,
        jobs=[*asset_jobs(scope), maintain_job(scope)],
        schedules=list(schedules(scope)),
        sensors=list(_sensors(scope)),
        resources={SPARK: spark, IO_MANAGER: DeltaIOManager(spark=spark), RUN: RunResource()},
        executor=dg.in_process_executor,  # a process for each step would start a JVM for each
    )


def _assets(scope: Scope, driver: Driver | None) -> Iterator[Any]:
    report = scope.report
    for key, entity in scope.entities.items():
        spec = table_spec(scope.project, scope.names, report, entity)
        if entity.external:
            yield spec
            if key in scope.checked:
                yield external_checks(scope, entity)
            continue
        if entity.kind.ingest:
            yield source_spec(scope.project, scope.names, entity)
        yield flow_asset(scope, entity, spec, driver)
    for key, consumer in scope.consumers.items():
        spec = consumer_spec(scope.project, scope.names, consumer)
        yield export_asset(scope, consumer, spec, driver) if key in scope.runnable else spec


def _sensors(scope: Scope) -> Iterator[dg.SensorDefinition]:
    if any(source.defined_here for source in scope.sources):
        yield landing_sensor(scope)
    if any(source.downstream for source in scope.sources):
        yield delivery_sensor(scope)
    if any(entity.table.freshness for entity in scope.entities.values()):
        yield freshness_sensor(scope)
    if scope.checked:
        yield governance_sensor(scope)
    if scope.project.settings.environment.alerts.webhook:
        yield alert_sensor(scope)
