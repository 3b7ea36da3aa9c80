"""Converts a state of format 2 to format 3. `state/store.py` calls it when it reads such a state.

The release that wrote format 2 let a Silver table stay stale after an edit, and had faults that
could leave wrong rows. The recipe of such a table gets a part that no contract has, so the next run
rebuilds it, and names that part as the reason. Every other table stays as it is.
"""

from typing import Any

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.technical_columns import timestamp_partitions

_Json = dict[str, Any]


def convert_state(state: _Json, project: Project, key: Key) -> _Json:
    """Return a state in format 3.

    Args:
        state: The parsed JSON of a state in format 2. Its cursors are changed in place.
        key: The entity whose state it is.
    """
    entity = project.graph.known.get(key)
    cursors = [state["cursor"]]
    if state["pending"]:
        cursors.append(state["pending"]["cursor"])
    for cursor in cursors:
        if cursor and cursor["kind"] != "ledger/2":
            _convert_cursor(cursor, project, entity)
    return state | {"format": 3}


def _convert_cursor(cursor: _Json, project: Project, entity: Entity | None) -> None:
    """Change a Silver or Gold cursor in place, so that a doubtful table is rebuilt."""
    for cause in _find_causes_to_rebuild(cursor, project, entity):
        cursor["recipe"][cause] = ""
    keeps_missing_keys = cursor["recipe"].get("delete_missing") == fingerprint(False)
    if cursor["kind"] == "gold/2" and keeps_missing_keys and not cursor["kept"]:
        cursor["kept"] = None  # Its zero does not prove that the upsert has kept no rows.


def _find_causes_to_rebuild(cursor: _Json, project: Project, entity: Entity | None) -> list[str]:
    """Return why a table's rows may be wrong, in the words that the rebuild will give as reason."""
    causes = []
    if cursor["kind"] == "silver/2" and _has_unapplied_edit(cursor):
        causes.append("an edit before the upgrade")
    if not entity:
        return causes
    if _may_hold_array_markers(entity):
        causes.append("how markers in arrays are read")
    if timestamp_partitions(entity) and project.settings.project.timezone != "UTC":
        causes.append("how TIMESTAMP partitions are written")
    if _may_import_unseen_modules(entity):
        causes.append("which modules are part of it")
    return causes


def _has_unapplied_edit(cursor: _Json) -> bool:
    """Tell whether a Silver table's rows do not all follow its contract.

    Some may follow an edit that was undone, or were accepted before one of today's checks existed.
    """
    for source in cursor["sources"]:
        if any(source.get("checks_since", {}).values()):  # The batch from which each check held.
            return True
    return bool(cursor.get("mixed"))


def _may_hold_array_markers(entity: Entity) -> bool:
    """Tell whether a marker for "keep the previous value" may have been stored in an array or map.

    The earlier release read such a marker as data.
    """
    contract = entity.ingestion
    if not contract or not contract.keep_previous or not contract.keep_previous.markers:
        return False
    return any(column.data_type.kind in ("ARRAY", "MAP") for column in entity.table.columns)


def _may_import_unseen_modules(entity: Entity) -> bool:
    """Tell whether a Python flow finds modules in a way that only running it shows.

    The earlier release did not notice when such a module was edited.
    """
    flow = entity.kind.python_flow
    if not flow or not flow.file.is_file():
        return False
    code = flow.file.read_bytes()
    return b"sys.path" in code or b"import_module" in code
