"""Converts a state of format 2 to format 3. `state/store.py` calls it when it reads such a state.

Format 2 let a Silver table stay stale after an edit, and had faults that could leave wrong rows. The recipe of such
a table gets a part that no contract has, so the next run rebuilds it. Every other table stays as it is.
"""

from typing import Any

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.technical_columns import timestamp_partitions

_Stored = dict[str, Any]


def converted(state: _Stored, project: Project, key: Key) -> _Stored:
    """Return the state, which is parsed JSON, in format 3."""
    entity = project.graph.known.get(key)
    unfinished = state["pending"] and state["pending"]["cursor"]
    for cursor in filter(None, (state["cursor"], unfinished)):
        if cursor["kind"] == "ledger/2":
            continue
        for cause in _causes_to_rebuild(cursor, project, entity):
            cursor["recipe"][cause] = ""
        keeps_missing_keys = cursor["recipe"].get("delete_missing") == fingerprint(False)
        if cursor["kind"] == "gold/2" and keeps_missing_keys and not cursor["kept"]:
            cursor["kept"] = None
    return state | {"format": 3}


def _causes_to_rebuild(cursor: _Stored, project: Project, entity: Entity | None) -> list[str]:
    causes = []
    if cursor["kind"] == "silver/2" and _has_unapplied_edit(cursor):
        causes.append("an edit before the upgrade")
    if entity and _may_hold_array_markers(entity):
        causes.append("how markers in arrays are read")
    if entity and timestamp_partitions(entity) and project.settings.project.timezone != "UTC":
        causes.append("how TIMESTAMP partitions are written")
    if entity and _may_import_unseen_modules(entity):
        causes.append("which modules are part of it")
    return causes


def _has_unapplied_edit(cursor: _Stored) -> bool:
    """Tell whether rows follow a reverted edit, or were accepted before one of today's checks was added."""
    spares_events = any(
        batch for source in cursor["sources"] for batch in source.get("checks_since", {}).values()
    )
    return bool(cursor.get("mixed")) or spares_events


def _may_hold_array_markers(entity: Entity) -> bool:
    keep_previous = entity.ingestion.keep_previous if entity.ingestion else None
    if not keep_previous or not keep_previous.markers:
        return False
    return any(column.data_type.kind in ("ARRAY", "MAP") for column in entity.table.columns)


def _may_import_unseen_modules(entity: Entity) -> bool:
    """Tell whether a Python flow finds modules in a way that only running it shows."""
    flow = entity.kind.python_flow
    code = flow.file.read_bytes() if flow and flow.file.is_file() else b""
    return b"sys.path" in code or b"import_module" in code
