"""A job for each domain and each caller, maintenance, and the contracts' schedules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from dkops_assets.engine.interrupts import interruptible
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.operations.maintenance import maintain
from dkops_assets.orchestration.names import distinct
from dkops_assets.orchestration.resources import SCHEDULE_TAG, SPARK
from dkops_assets.orchestration.scope import Scope


def asset_jobs(scope: Scope) -> Iterator[Any]:
    domains: dict[str, list[Key]] = defaultdict(list)
    for key in scope.runnable:
        domains[key.domain].append(key)
    for domain, keys in domains.items():
        yield _job(
            scope,
            f"run_{scope.names.domain(domain)}",
            keys,
            f"Brings every table of {domain} up to date.",
        )

    callers: dict[str, list[Key]] = defaultdict(list)
    for flow in scope.project.graph.flows:
        for caller in flow.called_by:
            callers[f"{flow.domain}/{caller}"] += [
                key for key in flow.outputs if key in scope.flows
            ]
    for caller, name in distinct(callers).items():
        if callers[caller]:
            yield _job(
                scope,
                f"call_{name}",
                callers[caller],
                f"The flows that {caller} calls, inputs first.",
            )


def maintain_job(scope: Scope) -> dg.JobDefinition:
    """A step for each table, in that table's pool, so that the pool's limit holds for it as for the table's flow."""
    steps = [_maintain_step(scope, entity) for entity in scope.flows.values()]
    description = "Compacts tables, and removes files that no flow needs."
    return dg.GraphDefinition(scope.named("maintain"), node_defs=steps).to_job(
        description=description
    )


def _maintain_step(scope: Scope, entity: Entity) -> dg.OpDefinition:
    def step(context: dg.OpExecutionContext, _inputs: object) -> Iterator[Any]:
        engine = getattr(context.resources, SPARK).engine
        try:
            with interruptible():
                context.log.info(engine.settings.redact(maintain(engine, entity)))
        except DkopsError as error:
            raise dg.Failure(engine.settings.redact(f"{entity.key}: {error}")) from None
        yield from ()  # Dagster reports a Failure as such only from a generator

    pool = scope.names.op(entity.key)
    # Not `dg.op`, which inspects its function a dozen times, and gives it an output to store.
    return dg.OpDefinition(
        step, f"maintain_{pool}", outs={}, pool=pool, required_resource_keys={SPARK}
    )


def schedules(scope: Scope) -> Iterator[dg.ScheduleDefinition]:
    """Flows of a domain that share a cron string share a run, and so a JVM."""
    due: dict[tuple[str, str], list[Key]] = defaultdict(list)
    for key, entity in scope.flows.items():
        if entity.schedule:
            due[key.domain, entity.schedule].append(key)
    for (_, cron), keys in due.items():
        name = f"scheduled_{scope.names.op(min(keys))}"
        description = f"{', '.join(key.entity for key in keys)}, and all that is downstream."
        yield dg.ScheduleDefinition(
            name=name,
            job=_job(scope, name, scope.downstream(keys), description),
            cron_schedule=cron,
            execution_timezone=scope.project.settings.project.timezone,
            tags={SCHEDULE_TAG: cron},
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description=description,
        )


def _job(scope: Scope, name: str, keys: Iterable[Key], description: str) -> Any:
    selection = dg.AssetSelection.assets(*map(scope.asset, sorted(keys)))
    return dg.define_asset_job(name, selection, description=description)
