"""Remembers since when an entity's messages have left out every value that is hidden today.

Errors in the control table and reasons in a quarantine may quote values. If a column is masked
later, or its table becomes private, `dkops status` and `dkops show` must not print the older texts.
So each run notes in `masks.json` what it hides, and those commands ask here which texts are safe.
"""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.tables.staging import own_state_folder

# Later than every text: none is safe yet.
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


@dataclass
class _MaskRecord:
    """The content of `masks.json`. Times are in seconds since 1970.

    Attributes:
        columns: The masked columns, of the table and of its inputs.
        since: The start of the first run that hid all of them.
        private_since: The start of the first run that hid every value, because it read or wrote a
            private table. None while messages may quote the columns without a mask.
    """

    columns: list[str] = field(default_factory=list)
    since: float = 0
    private_since: float | None = None


def note_masks(engine: Engine, entity: Entity | Consumer, now: datetime) -> None:
    """Record which values the messages of a run will leave out.

    Args:
        now: When the run started.
    """
    before = _load_record(engine, entity)
    after = _MaskRecord(engine.project.graph.list_masked_columns_touched(entity), before.since)
    has_new_mask = not set(after.columns) <= set(before.columns)
    if has_new_mask:
        after.since = now.timestamp()
    if engine.privacy.touches_private(entity):
        after.private_since = before.private_since or now.timestamp()
    if after != before:
        engine.storage.write(_record_path(engine, entity), json.dumps(asdict(after)).encode())


def masks_applied_since(engine: Engine, entity: Entity | Consumer) -> datetime | None:
    """Return the moment before which the entity's texts may quote a value that is masked today.

    Returns:
        None if nothing is masked. The end of time if no run has hidden all of today's masks yet.
    """
    columns = engine.project.graph.list_masked_columns_touched(entity)
    if not columns:
        return None
    record = _load_record(engine, entity)
    if set(columns) <= set(record.columns):
        return datetime.fromtimestamp(record.since, UTC)
    return _END_OF_TIME


def values_hidden_since(engine: Engine, entity: Entity | Consumer) -> datetime | None:
    """Return the moment before which the entity's texts may quote a masked or a private value.

    Returns:
        None if nothing is hidden. The end of time if no run has hidden all of that yet.
    """
    masked_since = masks_applied_since(engine, entity)
    if not engine.privacy.touches_private(entity):
        return masked_since
    seconds = _load_record(engine, entity).private_since
    if not seconds:
        return _END_OF_TIME
    private_since = datetime.fromtimestamp(seconds, UTC)
    return max(private_since, masked_since or private_since)


def _load_record(engine: Engine, entity: Entity | Consumer) -> _MaskRecord:
    """Return the entity's `masks.json`, or an empty record if it has none."""
    data = engine.storage.read(_record_path(engine, entity))
    return _MaskRecord(**json.loads(data or b"{}"))


def _record_path(engine: Engine, entity: Entity | Consumer) -> str:
    return f"{own_state_folder(engine, entity.node)}/masks.json"
