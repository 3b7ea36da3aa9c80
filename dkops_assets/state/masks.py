"""Since when an entity's messages and quarantine reasons have left out every value that is hidden today."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.tables.staging import private_folder

_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass
class _Noted:
    """The content of `masks.json`. Times are in seconds since 1970."""

    columns: list[str] = field(default_factory=list)  # the masked ones, of the table and its inputs
    since: float = 0
    private_since: float | None = None  # None: its messages may quote the other columns


def note_masks(engine: Engine, entity: Entity | Consumer, now: datetime) -> None:
    """Record, at the start of a run, what its messages will leave out."""
    before = _noted(engine, entity)
    after = _Noted(engine.project.graph.masked_around(entity), before.since)
    if not set(after.columns) <= set(before.columns):
        after.since = now.timestamp()
    if engine.privacy.touches_private(entity):
        after.private_since = before.private_since or now.timestamp()
    if after != before:
        engine.storage.write(_path(engine, entity), json.dumps(asdict(after)).encode())


def may_show_masked(engine: Engine, entity: Entity | Consumer) -> datetime | None:
    """What was written before this moment may quote a value that is masked now. None if nothing is masked."""
    columns = engine.project.graph.masked_around(entity)
    if not columns:
        return None
    noted = _noted(engine, entity)
    return (
        datetime.fromtimestamp(noted.since, UTC) if set(columns) <= set(noted.columns) else _NEVER
    )


def may_show_hidden(engine: Engine, entity: Entity | Consumer) -> datetime | None:
    """Like `may_show_masked`, but also for the values of a table that has become private."""
    masked_since = may_show_masked(engine, entity)
    if not engine.privacy.touches_private(entity):
        return masked_since
    noted = _noted(engine, entity).private_since
    private_since = datetime.fromtimestamp(noted, UTC) if noted else _NEVER
    return max(private_since, masked_since or private_since)


def _noted(engine: Engine, entity: Entity | Consumer) -> _Noted:
    return _Noted(**json.loads(engine.storage.read(_path(engine, entity)) or b"{}"))


def _path(engine: Engine, entity: Entity | Consumer) -> str:
    return f"{private_folder(engine, entity.node)}/masks.json"
