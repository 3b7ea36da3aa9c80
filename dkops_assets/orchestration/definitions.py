"""Assembles a project's assets, checks, jobs, schedules, sensors and resources for Dagster.

Users call `build_definitions`. `dkops run` calls `build_scope_definitions`, to follow each
step. A scope is the part of a project that one code location defines.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from dkops_assets.bronze.periods.punctuality import expects_periods
from dkops_assets.graph.project import Project, inspect_project
from dkops_assets.orchestration.assets import (
    StepObserver,
    build_export_asset,
    build_external_checks,
    build_flow_asset,
)
from dkops_assets.orchestration.display.ledger_sensor import build_ledger_sensor
from dkops_assets.orchestration.health.outline import outline_project
from dkops_assets.orchestration.health.steps import build_governance_check
from dkops_assets.orchestration.jobs import (
    build_caller_jobs,
    build_domain_jobs,
    build_maintain_job,
    build_schedules,
)
from dkops_assets.orchestration.repairs.jobs import build_repair_jobs
from dkops_assets.orchestration.resources import (
    IO_MANAGER,
    RUN_RESOURCE,
    SPARK_RESOURCE,
    DeltaIOManager,
    RunResource,
    SparkResource,
)
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.alerts import build_alert_sensor
from dkops_assets.orchestration.sensors.check_sensors import build_freshness_sensor
from dkops_assets.orchestration.sensors.delivery_sensor import build_delivery_sensor
from dkops_assets.orchestration.sensors.governance_sensor import (
    build_governance_sensor,
    build_waiting_sensor,
)
from dkops_assets.orchestration.sensors.landing_sensor import build_landing_sensor
from dkops_assets.orchestration.spec_mapping import MapSpec, SpecMapping
from dkops_assets.orchestration.specs import (
    build_consumer_spec,
    build_landing_spec,
    build_table_spec,
)


def build_definitions(
    project: Project | str | Path,
    *,
    env: str | None = None,
    domain: str | None = None,
    assets: Sequence[dg.AssetsDefinition] = (),
    map_spec: MapSpec | None = None,
) -> dg.Definitions:
    """Return a project's assets, checks, jobs, sensors, schedules and resources.

    This starts no Spark. A file that cannot be loaded raises nothing: it fails the `governance`
    check and the step of each asset that it concerns.

    Example:
        defs = build_definitions("contracts", env="prod", domain="sales")

    Args:
        project: The folder that holds dkops.yaml, or a project that is already loaded.
        env: The environment in dkops.yaml.
        domain: Define only this domain, for a code location of its own.
        assets: Hand-written assets. They get the resources, and take the place of the external
            assets whose keys they have.
        map_spec: Is given the spec of each asset that the contracts define, and returns the spec
            to use, for example with another key, group, tags or owners.

    Raises:
        ContractError: The folder holds no project, the project has no such environment or domain,
            or `map_spec` has changed what it may not.
    """
    if not isinstance(project, Project):
        project = inspect_project(project, env)
    elif env not in (None, project.settings.env):
        project = inspect_project(project.settings.root, env)
    project = outline_project(project, domain)

    hand_written: set[dg.AssetKey] = set()
    for asset in assets:
        hand_written.update(asset.keys)
    spec_mapping = SpecMapping(map_spec, _list_default_specs(project)) if map_spec else None
    scope = Scope(project, domain, frozenset(hand_written), spec_mapping)
    return dg.Definitions.merge(build_scope_definitions(scope), dg.Definitions(assets=assets))


def _list_default_specs(project: Project) -> list[dg.AssetSpec]:
    """Return the spec of each asset of all domains, as a location reads other domains' tables too.

    A table that is read from another project has a spec with only its key and group.
    """
    scope = Scope(project)
    specs: dict[dg.AssetKey, dg.AssetSpec] = {}
    for key in project.graph.readers:
        if key.domain not in project.graph.domains:
            group = scope.names.group_name(key.domain)
            specs[scope.asset_key(key)] = dg.AssetSpec(scope.asset_key(key), group_name=group)
    for asset in _build_assets(scope, observer=None):
        if isinstance(asset, dg.AssetSpec):
            specs[asset.key] = asset
        else:
            specs |= {spec.key: spec for spec in asset.specs}
    return list(specs.values())


def build_scope_definitions(
    scope: Scope, observer: StepObserver | None = None, verbose: bool = False
) -> dg.Definitions:
    """Return all that the contracts define for one code location.

    Args:
        scope: The project, and the part of it to define.
        observer: Is told of each step, when a command runs the assets in its own process.
        verbose: Show Spark's log.
    """
    spark = SparkResource(project=scope.project.as_loaded or scope.project, verbose=verbose)
    assets = list(_build_assets(scope, observer))
    if scope.spec_mapping:
        assets = list(dg.map_asset_specs(scope.spec_mapping.apply, assets))
    jobs = [*build_domain_jobs(scope), *build_caller_jobs(scope), build_maintain_job(scope)]
    if not observer:  # A command launches no job, and these have an op for each Bronze table.
        jobs += build_repair_jobs(scope)
    return dg.Definitions(
        assets=assets,
        jobs=jobs,
        schedules=list(build_schedules(scope)),
        sensors=list(_build_sensors(scope)),
        resources={
            SPARK_RESOURCE: spark,
            IO_MANAGER: DeltaIOManager(spark=spark, scope=scope),
            RUN_RESOURCE: RunResource(),
        },
        executor=dg.in_process_executor,  # A process for each step would start a JVM for each.
    )


def _build_assets(scope: Scope, observer: StepObserver | None) -> Iterator[Any]:
    """Yield an asset for each table, feed and consumer. What is not run here is only a spec."""
    report = scope.report
    for key, entity in scope.entities.items():
        spec = build_table_spec(scope.project, scope.names, report, entity)
        if entity.external:
            yield spec
            if key in scope.entities_with_checks:
                yield build_external_checks(scope, entity)
            else:
                yield build_governance_check(scope, entity)
            continue
        if entity.kind.ingest:
            yield build_landing_spec(scope.project, scope.names, entity)
        spec = spec.replace_attributes(code_version=scope.code_versions[key])
        yield build_flow_asset(scope, entity, spec, observer)
    for key, consumer in scope.consumers.items():
        spec = build_consumer_spec(scope.project, scope.names, consumer)
        if key in scope.runnable:
            spec = spec.replace_attributes(code_version=scope.code_versions[key])
            yield build_export_asset(scope, consumer, spec, observer)
        else:
            yield spec
            yield build_governance_check(scope, consumer)


def _build_sensors(scope: Scope) -> Iterator[dg.SensorDefinition]:
    """Yield each sensor that has something to watch in this location."""
    for sensor in _build_data_sensors(scope):
        if None in scope.project.unloadable:
            yield build_waiting_sensor(sensor, scope.project)
        else:
            yield sensor
    if scope.entities or scope.consumers:
        yield build_governance_sensor(scope)
    if scope.project.settings.environment.alerts.webhook:
        yield build_alert_sensor(scope)


def _build_data_sensors(scope: Scope) -> Iterator[dg.SensorDefinition]:
    """Yield those of the location's sensors that look at Landing or the lake, or act on that."""
    if scope.flows or any(source.defined_here for source in scope.sources):
        yield build_landing_sensor(scope)
    if scope.runnable:
        yield build_delivery_sensor(scope)
    if any(entity.kind.ingest for entity in scope.flows.values()):
        yield build_ledger_sensor(scope)
    entities = scope.entities.values()
    if any(entity.table.freshness or expects_periods(entity) for entity in entities):
        yield build_freshness_sensor(scope)
