"""Tells what a run is to do, for a step that must know the others, and for the alert sensor.

Dagster's execution plan is private, so this reads the "planned" events that open each run's log.
"""

from dataclasses import dataclass, field

import dagster as dg

from dkops_assets.errors import ContractError
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.names import DagsterNames

_MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
_CHECK = dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED


@dataclass
class RunPlan:
    """The part of a run that has to do with assets.

    Attributes:
        assets: Those that are to be materialized or checked.
        steps: The names of the steps that do so.
        materializing_steps: Those of them that do more than evaluate checks.
    """

    assets: set[dg.AssetKey] = field(default_factory=set)
    steps: set[str] = field(default_factory=set)
    materializing_steps: set[str] = field(default_factory=set)


def read_run_plan(instance: dg.DagsterInstance, run_id: str) -> RunPlan:
    """Return what a run was launched to do, however far it has come."""
    plan = RunPlan()
    for entry in instance.all_logs(run_id, of_type={_MATERIALIZATION, _CHECK}):
        event = entry.get_dagster_event()
        plan.steps.add(str(event.step_key))
        if event.event_type == _MATERIALIZATION:
            plan.assets.add(event.asset_materialization_planned_data.asset_key)
            plan.materializing_steps.add(str(event.step_key))
        else:
            plan.assets.add(event.asset_check_planned_data.asset_key)
    return plan


def find_feeds_to_reload(
    context: dg.AssetExecutionContext, project: Project, glob: str
) -> frozenset[Key]:
    """Return the run's Bronze tables that load files. Raise ContractError if it has none.

    A re-execution has only the steps that are left, so the runs that it continues count too.
    """
    steps: set[str] = set()
    for run_id in _list_attempts(context.instance, context.run):
        steps |= read_run_plan(context.instance, run_id).materializing_steps
    names = DagsterNames(project.graph)
    feeds = set()
    for key, entity in project.graph.entities.items():
        ingest = entity.kind.ingest
        if ingest and not ingest.is_read_by_spark(project.settings) and names.op_name(key) in steps:
            feeds.add(key)
    if not feeds:
        raise ContractError(
            f'Nothing was written. --reload "{glob}" matches no file, as this run has no Bronze '
            "table that loads files.\nSelect the table that loaded them too."
        )
    return frozenset(feeds)


def _list_attempts(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[str]:
    """Return the ids of a run and of the earlier ones that it re-executes with the same options."""
    options = run.run_config.get("resources")
    run_ids = [run.run_id]
    while run.parent_run_id:
        parent = instance.get_run_by_id(run.parent_run_id)
        if not parent or parent.run_config.get("resources") != options:
            break
        run_ids.append(parent.run_id)
        run = parent
    return run_ids
