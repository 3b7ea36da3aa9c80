"""Tells, without Spark or a copy, which tables and exports a run would have work for.

A rehearsal starts from those, so that its cost follows what has changed. Where a table cannot be
inspected, it counts as having work: its rehearsal meets the same error, and reports it.
"""

from collections.abc import Collection
from typing import Any

from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.exports.planner import are_exports_outdated
from dkops_assets.gold.modes.kept_rows import has_undecided_rows
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.operations.plan import plan_table
from dkops_assets.runner.breaches.results import fingerprint_checked_data
from dkops_assets.runner.checks import checks_fingerprint
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.gate import admit
from dkops_assets.runner.planners import planner_of
from dkops_assets.runner.preparation.erased_rows import may_hold_erased_rows
from dkops_assets.runner.view_run import is_analysis_due
from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.published_files import load_next_record
from dkops_assets.state.store import State
from dkops_assets.state.view import TableView


def is_run_here(engine: Engine, reader: Entity | Consumer) -> bool:
    """Tell whether a run in this environment has a step for a table, a view or a consumer."""
    if isinstance(reader, Consumer):
        is_external = engine.project.graph.domains[reader.key.domain].external
        return bool(reader.exports) and not is_external
    return not reader.external and not engine.project.reference_to(reader).is_read_only


def list_waiting(engine: Engine, reader: Entity | Consumer) -> list[str]:
    """Return what the next run of a table or consumer would take up, in the words of `status`."""
    if engine.project.format_errors(reader):
        return ["a mistake in its contract to be mended"]
    if not is_run_here(engine, reader) or (isinstance(reader, Entity) and reader.is_view):
        return []
    try:
        with engine.errors_of(reader):
            if isinstance(reader, Entity):
                view, _ = load_read_only_view(engine, reader)
                return list(planner_of(reader).waiting(view).names)
            is_outdated = are_exports_outdated(engine, reader, load_next_record(engine, reader))
            return ["its files to be exported"] if is_outdated else []
    except DkopsError:
        return ["a repair"]


def list_outdated_above(engine: Engine, readers: Collection[Entity | Consumer]) -> list[Key]:
    """Return the tables above some readers that the next run has work for, upstream first."""
    graph = engine.project.graph
    above = graph.ancestry(key for reader in readers for key in reader.upstream)
    entities = [entity for key, entity in graph.entities.items() if key in above]
    return [entity.key for entity in entities if list_waiting(engine, entity)]


def has_work(engine: Engine, reader: Entity | Consumer) -> bool:
    """Tell whether a run may write, check or refuse a table or export even if no input changes."""
    if not is_run_here(engine, reader):
        return False
    if list_waiting(engine, reader):
        return True
    try:
        with engine.errors_of(reader):
            admit(engine, reader)
            return isinstance(reader, Entity) and _has_upkeep(engine, reader)
    except DkopsError:
        return True


def _has_upkeep(engine: Engine, entity: Entity) -> bool:
    """Tell whether a run would do something to a table that has read all its inputs."""
    if entity.is_view:
        return is_analysis_due(engine, entity)
    view, state = load_read_only_view(engine, entity)
    if not view.table or not state or state.pending:
        return True
    if isinstance(view.cursor, GoldCursor) and has_undecided_rows(view):
        return True
    plan = plan_table(engine, entity)
    if plan.steps or plan.rebuild:
        return True
    return _are_checks_due(view, state) or may_hold_erased_rows(engine, entity, state)


def _are_checks_due(view: TableView[Any], state: State) -> bool:
    """Tell whether a run may make a table's checks anew, rather than repeat their last results."""
    if state.checked != checks_fingerprint(view.engine, view.entity):
        return True
    if view.entity.kind.ingest:
        return False
    return state.checked_data != fingerprint_checked_data(view.engine, view.entity, view.table)
