"""Since when an entity's messages and quarantine reasons have left out every column that is masked today."""

import json
from datetime import UTC, datetime

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.tables.staging import private_folder


def masked_columns(engine: Engine, entity: Entity) -> list[str]:
    """Its own, and those of the tables that it reads."""
    known = engine.project.graph.known
    sources = [known[key] for key in entity.upstream if key in known]
    return sorted({name for other in (entity, *sources) for name in other.table.masked})


def note_masks(engine: Engine, entity: Entity, now: datetime) -> None:
    columns, (known, since) = masked_columns(engine, entity), _noted(engine, entity)
    if columns != known:
        since = since if set(columns) <= set(known) else now.timestamp()
        engine.storage.write(_path(engine, entity), json.dumps({"columns": columns, "since": since}).encode())


def may_show_masked(engine: Engine, entity: Entity) -> datetime | None:
    """What was written before this moment may quote a value that is masked now. None if nothing is masked."""
    if not (columns := masked_columns(engine, entity)):
        return None
    known, since = _noted(engine, entity)
    return datetime.fromtimestamp(since, UTC) if set(columns) <= set(known) else datetime.max.replace(tzinfo=UTC)


def _noted(engine: Engine, entity: Entity) -> tuple[list[str], float]:
    stored = json.loads(engine.storage.read(_path(engine, entity)) or b"{}")
    return stored.get("columns", []), stored.get("since", 0)


def _path(engine: Engine, entity: Entity) -> str:
    return f"{private_folder(engine, entity.key)}/masks.json"
