"""Since when an entity's messages and quarantine reasons have left out every column that is masked today."""

import json
from datetime import UTC, datetime

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.tables.staging import private_folder


def note_masks(engine: Engine, entity: Entity | Consumer, now: datetime) -> None:
    columns, (known, since) = engine.project.graph.masked_around(entity), _noted(engine, entity)
    if columns != known:
        since = since if set(columns) <= set(known) else now.timestamp()
        engine.storage.write(_path(engine, entity), json.dumps({"columns": columns, "since": since}).encode())


def may_show_masked(engine: Engine, entity: Entity | Consumer) -> datetime | None:
    """What was written before this moment may quote a value that is masked now. None if nothing is masked."""
    if not (columns := engine.project.graph.masked_around(entity)):
        return None
    known, since = _noted(engine, entity)
    return datetime.fromtimestamp(since, UTC) if set(columns) <= set(known) else datetime.max.replace(tzinfo=UTC)


def _noted(engine: Engine, entity: Entity | Consumer) -> tuple[list[str], float]:
    stored = json.loads(engine.storage.read(_path(engine, entity)) or b"{}")
    return stored.get("columns", []), stored.get("since", 0)


def _path(engine: Engine, entity: Entity | Consumer) -> str:
    return f"{private_folder(engine, entity.node)}/masks.json"
