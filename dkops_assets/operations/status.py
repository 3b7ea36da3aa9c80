"""An entity's condition, from its table's log, its ledger and the control table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.runner.checks import changed_at, freshness
from dkops_assets.runner.flow_run import read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.control import last_executions
from dkops_assets.state.masks import may_show_hidden
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import renames, table_steps
from dkops_assets.tables.snapshot import Snapshot, open_table

_HIDDEN = "Its message is hidden, as it may quote values that were masked or restricted since. Run it again to see the cause."


@dataclass
class Status:
    domain: str
    entity: str
    rows: int | None = None
    quarantined: int = 0
    version: int | None = None
    changed_at: datetime | None = None
    late: bool = False
    behind: bool = False  # the next run would change it, because of itself or of a table above it
    stale: bool = False  # it keeps rows that a rebuild would drop
    stale_reason: str | None = None
    last_run_at: datetime | None = None
    last_status: str | None = None
    error: str | None = None  # of the last run, or of finding all this out
    waiting_files: int = 0
    waiting: list[str] = field(
        default_factory=list
    )  # the first files, or the inputs that are ahead


def statuses_of(engine: Engine, entities: Sequence[Entity]) -> list[Status]:
    """Return the status of each of these entities, which come upstream first."""
    executions, found = last_executions(engine), dict[Key, Status]()
    for entity in entities:
        status = found[entity.key] = _status_of(engine, entity, executions.get(entity.key))
        behind_above = [key.entity for key in entity.upstream if key in found and found[key].behind]
        if behind_above and not entity.external:
            status.behind, status.waiting = (
                True,
                status.waiting or list(dict.fromkeys(behind_above)),
            )
    return list(found.values())


def _status_of(engine: Engine, entity: Entity, execution: dict[str, Any] | None) -> Status:
    status = Status(*entity.key)
    if execution:
        status.last_run_at, status.last_status = execution["finished_at"], execution["status"]
        status.error = execution["notes"] if execution["status"] == "FAILED" else None
    try:
        with engine.errors():
            until = may_show_hidden(engine, entity) if status.error else None
            if until and status.last_run_at and status.last_run_at.astimezone(UTC) < until:
                status.error = _HIDDEN
            _inspect(engine, entity, status)
    except DkopsError as error:
        status.error = str(error)
    redact = engine.settings.redact
    status.error, status.waiting = (
        status.error and redact(status.error),
        list(map(redact, status.waiting[:20])),
    )
    return status


def _inspect(engine: Engine, entity: Entity, status: Status) -> None:
    view, state = (None, None) if entity.external else read_only_view(engine, entity)
    table = view.table if view else open_table(engine, entity.place)
    status.late = bool((fresh := freshness(entity, table, state)) and not fresh.passed)
    if table:
        status.rows, status.version = table.row_count, table.version
        status.changed_at = datetime.fromtimestamp(changed_at(table, state), UTC)
    if quarantine := open_table(engine, entity.quarantine):
        status.quarantined = quarantine.row_count
    if not view:
        return
    kind = planner_of(entity)
    if kind.staleness and (reason := kind.staleness(view)):
        status.stale, status.stale_reason = True, engine.settings.redact(reason)
    waiting = kind.waiting(view)
    status.waiting, status.waiting_files = (
        waiting.names,
        len(waiting.names) if waiting.are_files else 0,
    )
    if table and not status.waiting and _changes_columns(view.layout, table):
        status.waiting = ["its contract"]
    status.behind = bool(status.waiting) or not table


def _changes_columns(layout: Layout, table: Snapshot) -> bool:
    """Tell whether the next run renames a stored column, or writes the table again."""
    return bool(renames(layout, table)) or any(step.rewrite for step in table_steps(layout, table))
