"""Remembers since when an entity's messages have left out every value that is hidden today.

Errors in the control table and reasons in a quarantine may quote values. If a column is masked
later, or its table becomes private, `dkops status`, `show` and `sql` must not print the older
texts. So each run notes in `masks.json` what it hides, and those commands ask here what is safe.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.graph.technical_columns import (
    KEY_HASH,
    ORPHAN_HASH,
    QUARANTINE_COLUMNS,
    RAW_COLUMNS,
    hidden_columns,
)
from dkops_assets.tables.staging import own_state_folder

# SQL for a quarantined record's reason with only its first subject, as in `email: ***`.
REASON_WITHOUT_VALUES = "concat(split_part(coalesce(_reason, ''), ':', 1), ': ***')"

_RECORD_FILE = "masks.json"
# Later than every text: none is safe yet.
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
_ALL_COLUMNS = "*"


@dataclass
class _MaskRecord:
    """The content of `masks.json`. Times are in seconds since 1970.

    Attributes:
        columns: The masked columns, of the table and of its inputs.
        since: The start of the first run that hid all of them.
        private_since: The start of the first run that hid every value, because it read or wrote a
            private table. None while messages may quote the columns without a mask.
        undeclared: The columns that were masked when they left the table's contract.
        hidden: The columns that a preview left out, also those computed from a masked one.
    """

    columns: list[str] = field(default_factory=list)
    since: float = 0
    private_since: float | None = None
    undeclared: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)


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
    if isinstance(entity, Entity):
        after.undeclared = sorted(_find_undeclared_masked_columns(engine, entity, before))
    after.hidden = _list_columns_hidden_in_previews(engine, entity)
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


def is_protection_lifted(engine: Engine, entity: Entity | Consumer, state_folder: str) -> bool:
    """Tell whether the last run of a table or export hid values that today's contracts do not.

    Args:
        state_folder: Where that run kept its state. After a rename, it has the old name.
    """
    record = _parse_record(engine.storage.read(f"{state_folder}/{_RECORD_FILE}"))
    if record.private_since and not engine.privacy.touches_private(entity):
        return True
    hidden = _list_columns_hidden_in_previews(engine, entity)
    if _ALL_COLUMNS not in hidden and not set(record.hidden) <= set(hidden):
        return True
    return not set(record.columns) <= set(engine.project.graph.list_masked_columns_touched(entity))


def _list_columns_hidden_in_previews(engine: Engine, entity: Entity | Consumer) -> list[str]:
    """Return the columns that a preview leaves out, or "*" for all. A file shows all or none."""
    if isinstance(entity, Consumer):
        return [_ALL_COLUMNS] if engine.privacy.touches_hidden(entity) else []
    hidden = engine.privacy.hidden(entity)
    return [_ALL_COLUMNS] if hidden.everything else sorted(hidden.names)


def list_hidden_columns(engine: Engine, entity: Entity) -> set[str]:
    """Return the lower-case names of a stored table's columns whose values no command may print.

    These are the columns that the contracts hide, and those that were masked when they left the
    contract. The table may still hold such a column, and later records bring it as rescued data.
    """
    return hidden_columns(engine.project.graph, entity) | _list_hidden_by_state(engine, entity)


def recall_undeclared_masks(engine: Engine, subject: Entity | Consumer) -> None:
    """Have a run's messages hide the columns that were masked when they left their contracts.

    Under `merge_schema`, such a column is still read and stored.
    """
    for table in engine.project.graph.list_tables_touched(subject):
        names = _list_hidden_by_state(engine, table)
        if names:
            engine.privacy.hide_also(table.key, names)


def _list_hidden_by_state(engine: Engine, entity: Entity) -> set[str]:
    """Return the masked columns that left the contracts, and the raw columns that may hold them."""
    undeclared = _find_undeclared_masked_columns(engine, entity, _load_record(engine, entity))
    if not undeclared:
        return set()
    return undeclared | RAW_COLUMNS


def _find_undeclared_masked_columns(
    engine: Engine, entity: Entity, record: _MaskRecord
) -> set[str]:
    """Return the columns that earlier runs masked, and that no contract here declares today.

    Those of a Silver table's sources count too, since its records have all that they still store.
    """
    graph = engine.project.graph
    names = {*record.columns, *record.undeclared}
    for key in entity.row_sources:
        if entity.kind.promotion and key in graph.known:
            names.update(_load_record(engine, graph.known[key]).undeclared)
    for table in graph.list_tables_touched(entity):
        names -= table.table.masked
    return {name for name in names if not entity.table.column(name)}


def select_with_masks(engine: Engine, entity: Entity, names: Iterable[str]) -> list[str]:
    """Return SQL that selects these columns of an entity's table, with '***' for masked ones."""
    masked = list_hidden_columns(engine, entity)
    return [_select_column(name, name.lower() in masked) for name in names]


def select_quarantine_with_masks(engine: Engine, entity: Entity, names: Iterable[str]) -> list[str]:
    """Return SQL that selects these columns of an entity's quarantine, and shows no masked value.

    A reason that is older than today's masks keeps only its subject: `email: "a@b" is too long`
    becomes `email: ***`. Both Spark and `deltalake` understand the SQL.
    """
    masked = list_masked_quarantine_columns(engine, entity)
    is_safe = build_safe_text_condition("_quarantined_at", masks_applied_since(engine, entity))
    expressions = []
    for name in names:
        if name == "_reason":
            expressions.append(
                f"CASE WHEN {is_safe} THEN _reason ELSE {REASON_WITHOUT_VALUES} END AS {name}"
            )
        else:
            expressions.append(_select_column(name, name.lower() in masked))
    return expressions


def list_masked_quarantine_columns(engine: Engine, entity: Entity) -> set[str]:
    """Return the columns of an entity's quarantine that may hold a masked value, or its hash."""
    hidden = list_hidden_columns(engine, entity)
    if not hidden:
        return set()
    return (hidden & QUARANTINE_COLUMNS.keys()) | {KEY_HASH, ORPHAN_HASH}


def build_safe_text_condition(time_column: str, since: datetime | None) -> str:
    """Return SQL that is true for the rows whose texts were written under today's masks.

    Args:
        time_column: The column that says when a row was written.
        since: The result of `masks_applied_since` or of `values_hidden_since`.
    """
    if since is None:
        return "true"
    if since == _END_OF_TIME:
        return "false"
    return f"{time_column} >= TIMESTAMP '{since.isoformat()}'"


def _select_column(name: str, is_masked: bool) -> str:
    """Return the SQL that selects a column, or that gives '***' in the place of a masked one."""
    if is_masked:
        return f"'***' AS {quote_name(name)}"
    return quote_name(name)


def _load_record(engine: Engine, entity: Entity | Consumer) -> _MaskRecord:
    """Return the entity's `masks.json`, or an empty record if it has none."""
    path = _record_path(engine, entity)
    if isinstance(entity, Entity) and engine.project.is_deferred(entity):
        path = f"{engine.project.reference_to(entity).state_folder}/{_RECORD_FILE}"
    return _parse_record(engine.storage.read(path))


def _parse_record(data: bytes | None) -> _MaskRecord:
    return _MaskRecord(**json.loads(data or b"{}"))


def _record_path(engine: Engine, entity: Entity | Consumer) -> str:
    return f"{own_state_folder(engine, entity.node)}/{_RECORD_FILE}"
