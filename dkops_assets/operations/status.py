"""Finds each entity's condition for `dkops status`, from its table, state and last execution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from dkops_assets.background import results_in_order
from dkops_assets.bronze.periods.punctuality import Punctuality, judge_periods
from dkops_assets.deferral.own_tables import has_outdated_basis
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.runner.checks import check_freshness, find_last_change_time
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.control import read_last_runs
from dkops_assets.state.masks import values_hidden_since
from dkops_assets.state.store import State
from dkops_assets.state.view import TableView
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import find_renamed_columns, plan_table_steps
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.upkeep.damage import check_data_files

_HIDDEN_ERROR = (
    "Its message is hidden, as it may quote values that were masked or restricted since. "
    "Run it again to see the cause."
)
_MAX_WAITING_NAMES = 20

_Visitor = Callable[[TableView[Any], State | None, "Status", Punctuality], None]


@dataclass
class Status:
    """One entity's condition. The fields are the keys of the command's JSON.

    Attributes:
        rows, version, changed_at: Of the table. None if there is no table yet.
        quarantined: The number of records in its quarantine.
        late: Its data last changed longer ago than its `freshness` allows.
        behind: The next run would change it, because of itself or of a table upstream.
        stale: It keeps rows that a rebuild would drop, for the `stale_reason`.
        last_run_at, last_status: Of its last execution in the control table.
        error: The error of that execution, or the one met while finding this status.
        waiting_files: The number of files that a Bronze table has yet to load.
        waiting: The first of those files, or the inputs that are ahead of the table.
        missing_periods: The periods of its `expect.every` that are overdue, oldest first.
        view: It is a view, which has no table. It is behind only if a table upstream is.
        deferred_to: The environment in which the table is read, if it is deferred. The other fields
            then describe that environment's table and runs, and nothing waits here.
    """

    domain: str
    entity: str
    rows: int | None = None
    quarantined: int = 0
    version: int | None = None
    changed_at: datetime | None = None
    late: bool = False
    behind: bool = False
    stale: bool = False
    stale_reason: str | None = None
    last_run_at: datetime | None = None
    last_status: str | None = None
    error: str | None = None
    waiting_files: int = 0
    waiting: list[str] = field(default_factory=list)
    missing_periods: list[str] = field(default_factory=list)
    deferred_to: str | None = None
    view: bool = False


def find_statuses(
    engine: Engine, entities: Sequence[Entity], visit: _Visitor | None = None
) -> list[Status]:
    """Return the status of each entity. One that cannot be inspected has the cause as its `error`.

    Args:
        entities: Upstream first, so that a table which is behind makes its readers behind too.
        visit: Is called, on some thread, with the view, state, status and periods of each table of
            ours. With it, a caller that wants to know more need not find those again.
    """
    executions = _read_executions(engine, entities)
    statuses: dict[Key, Status] = {}
    inspections = [
        partial(_find_status, engine, entity, executions.get(entity.key), visit)
        for entity in entities
    ]
    for entity, status in zip(entities, results_in_order(inspections), strict=True):
        statuses[entity.key] = status
        inputs_behind = [
            key.entity for key in entity.upstream if key in statuses and statuses[key].behind
        ]
        if inputs_behind and not entity.external and not status.deferred_to:
            status.behind = True
            if not status.waiting:
                status.waiting = list(dict.fromkeys(inputs_behind))
    return list(statuses.values())


def _read_executions(engine: Engine, entities: Sequence[Entity]) -> dict[Key, dict[str, Any]]:
    """Return each entity's last row in the control table of the environment that has its table."""
    executions = read_last_runs(engine)
    project = engine.project
    if not project.deferral:
        return executions
    theirs = read_last_runs(project.deferral.production_engine)
    for entity in filter(project.is_deferred, entities):
        executions.pop(entity.key, None)
        if entity.key in theirs:
            executions[entity.key] = theirs[entity.key]
    return executions


def _find_status(
    engine: Engine, entity: Entity, execution: dict[str, Any] | None, visit: _Visitor | None
) -> Status:
    """Return an entity's status by itself, given its last row in the control table."""
    status = Status(*entity.key, view=entity.is_view)
    if execution:
        status.last_run_at = execution["finished_at"]
        status.last_status = execution["status"]
        if execution["status"] == "FAILED":
            status.error = execution["notes"]
    try:
        with engine.errors():
            if status.error and _may_quote_hidden_values(engine, entity, status.last_run_at):
                status.error = _HIDDEN_ERROR
            if not entity.is_view:
                _inspect_table(engine, entity, status, visit)
    except DkopsError as error:
        status.error = str(error)
    redact = engine.settings.redact
    if status.error:
        status.error = redact(status.error)
    status.waiting = [redact(name) for name in status.waiting[:_MAX_WAITING_NAMES]]
    return status


def _may_quote_hidden_values(engine: Engine, entity: Entity, failed_at: datetime | None) -> bool:
    """Tell whether an error was logged before some of the entity's values became hidden.

    The error may then quote a value that is masked today, so the caller withholds its text.
    """
    unsafe_until = values_hidden_since(engine, entity)
    if not unsafe_until or not failed_at:
        return False
    return failed_at.astimezone(UTC) < unsafe_until


def _inspect_table(engine: Engine, entity: Entity, status: Status, visit: _Visitor | None) -> None:
    """Fill in `status` from the entity's table and state. What is filled before an error stays."""
    status.deferred_to = engine.project.reference_to(entity).deferred_to
    entity = engine.project.locate(entity)
    if entity.external:
        view = None
        state = None
        table = open_table(engine, entity.place)
    else:
        view, state = load_read_only_view(engine, entity)
        table = view.table
    freshness_result = check_freshness(entity, table, state)
    status.late = freshness_result is not None and not freshness_result.passed
    if table:
        status.rows = table.row_count
        status.version = table.version
        status.changed_at = datetime.fromtimestamp(find_last_change_time(table, state), UTC)
    quarantine = open_table(engine, entity.quarantine)
    if quarantine:
        status.quarantined = quarantine.row_count
    if view:
        punctuality = judge_periods(view)
        status.missing_periods = punctuality.missing
        _inspect_pending_work(view, status)
        if visit:
            visit(view, state, status, punctuality)
    for stored in (table, quarantine):
        if stored and stored.native:  # All of the above may come from the log, and miss a loss.
            check_data_files(engine, stored.place, stored.native)


def _inspect_pending_work(view: TableView[Any], status: Status) -> None:
    """Fill in whether the table is stale or behind, and what waits for its next run."""
    planner = planner_of(view.entity)
    stale_reason = planner.staleness(view) if planner.staleness else None
    if stale_reason:
        status.stale = True
        status.stale_reason = view.engine.settings.redact(stale_reason)
    if status.deferred_to:
        return
    deferral = view.engine.project.deferral
    if deferral and has_outdated_basis(view.engine, deferral, view.entity):
        status.waiting = [deferral.env]
        status.behind = True
        return
    waiting = planner.waiting(view)
    status.waiting = waiting.names
    if waiting.are_files:
        status.waiting_files = len(waiting.names)
    if view.table and not status.waiting and _will_change_columns(view.layout, view.table):
        status.waiting = ["its contract"]
    status.behind = bool(status.waiting) or not view.table


def _will_change_columns(layout: Layout, table: Snapshot) -> bool:
    """Tell whether the next run renames a stored column, or writes the table again.

    Either makes the table count as behind, even if its inputs have nothing new.
    """
    return bool(find_renamed_columns(layout, table)) or any(
        step.rewrite for step in plan_table_steps(layout, table)
    )
