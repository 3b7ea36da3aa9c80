"""The jobs and schedules of a code location, which `definitions.py` collects.

There is a job for each domain, one for each caller that flows name in `called_by`, one for
maintenance, and one for each schedule.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from dkops_assets.engine.interrupts import interruptible
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.operations.maintenance import maintain, maintain_history
from dkops_assets.orchestration.names import simplify_distinctly
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.resources import SCHEDULE_TAG, SPARK_RESOURCE
from dkops_assets.orchestration.scope import Scope


def build_domain_jobs(scope: Scope) -> Iterator[Any]:
    """Yield a job `run_DOMAIN` for each domain that has anything to run."""
    keys_by_domain: dict[str, list[Key]] = defaultdict(list)
    for key in scope.runnable:
        keys_by_domain[key.domain].append(key)
    for domain, keys in keys_by_domain.items():
        name = f"run_{scope.names.group_name(domain)}"
        yield _build_asset_job(scope, name, keys, f"Brings every table of {domain} up to date.")


def build_caller_jobs(scope: Scope) -> Iterator[Any]:
    """Yield a job `call_DOMAIN_CALLER` for each name under `called_by`, which runs those flows."""
    keys_by_caller: dict[str, list[Key]] = defaultdict(list)
    for flow in scope.project.graph.flows:
        outputs = [key for key in flow.outputs if key in scope.flows]
        for caller in flow.called_by:
            keys_by_caller[f"{flow.domain}/{caller}"] += outputs
    for caller, name in simplify_distinctly(keys_by_caller).items():
        keys = keys_by_caller[caller]
        if keys:
            description = f"The flows that {caller} calls, inputs first."
            yield _build_asset_job(scope, f"call_{name}", keys, description)


def build_maintain_job(scope: Scope) -> dg.JobDefinition:
    """Return the job that compacts and vacuums each of the location's tables, and the history."""
    ops = [_build_maintain_op(scope, entity) for entity in scope.flows.values()]
    ops.append(_build_maintain_history_op(scope))
    graph = dg.GraphDefinition(scope.qualify_name("maintain"), node_defs=ops)
    return graph.to_job(description="Compacts tables, and removes files that no flow needs.")


def _build_maintain_op(scope: Scope, entity: Entity) -> dg.OpDefinition:
    """Return the op that compacts and vacuums one table.

    The op is in the same Dagster concurrency pool as the table's flow. If the deployment limits
    that pool to one slot, Dagster does not start either while the other runs.
    """
    pool = scope.names.op_name(entity.key)

    @dg.op(name=f"maintain_{pool}", out={}, pool=pool, required_resource_keys={SPARK_RESOURCE})
    def maintain_table(context: dg.OpExecutionContext) -> Iterator[Any]:
        engine = getattr(context.resources, SPARK_RESOURCE).engine
        try:
            scope.project.require_loaded(entity)
            with interruptible():
                summary = maintain(engine, entity)
                context.log.info(engine.settings.redact(summary))
        except DkopsError as error:
            message = f"{entity.key}: {error}"
            if str(error).startswith(entity.name):
                message = str(error)
            raise dg.Failure(word_for_ui(scope, message)) from None
        yield from ()  # The op has no output to store.

    return maintain_table


def _build_maintain_history_op(scope: Scope) -> dg.OpDefinition:
    """Return the op that compacts and vacuums the control table and the check history."""
    name = scope.qualify_name("maintain_history")

    @dg.op(name=name, out={}, required_resource_keys={SPARK_RESOURCE})
    def maintain_history_tables(context: dg.OpExecutionContext) -> Iterator[Any]:
        engine = getattr(context.resources, SPARK_RESOURCE).engine
        try:
            with interruptible():
                maintain_history(engine)
        except DkopsError as error:
            raise dg.Failure(word_for_ui(scope, str(error))) from None
        yield from ()  # The op has no output to store.

    return maintain_history_tables


def build_schedules(scope: Scope) -> Iterator[dg.ScheduleDefinition]:
    """Yield the schedules that the contracts ask for. Each also runs all that is downstream.

    The flows of a domain that have the same cron string share a schedule, and so a run and a JVM.
    """
    keys_by_domain_and_cron: dict[tuple[str, str], list[Key]] = defaultdict(list)
    for key, entity in scope.flows.items():
        if entity.schedule:
            keys_by_domain_and_cron[key.domain, entity.schedule].append(key)
    for (_, cron), keys in keys_by_domain_and_cron.items():
        name = f"scheduled_{scope.names.op_name(min(keys))}"
        description = f"{', '.join(key.entity for key in keys)}, and all that is downstream."
        yield dg.ScheduleDefinition(
            name=name,
            job=_build_asset_job(scope, name, scope.find_downstream(keys), description),
            cron_schedule=cron,
            execution_timezone=scope.project.settings.project.timezone,
            tags={SCHEDULE_TAG: cron},
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description=description,
        )


def _build_asset_job(scope: Scope, name: str, keys: Iterable[Key], description: str) -> Any:
    """Return a job that materializes these entities. Dagster does not export the job's class."""
    assets = [scope.asset_key(key) for key in sorted(keys)]
    return dg.define_asset_job(name, dg.AssetSelection.assets(*assets), description=description)
