"""Converts a state of format 1 to format 2, so that nothing is loaded again, and only an edited table is rebuilt.

Format 1 kept fingerprints of parts of a contract. Where they match today's contract, so does the table's recipe.
Silver's summaries are caches, and are dropped: format 1 left deletes out of them that a filter now keeps.
"""

import json
from typing import Any

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.ingestion import FEED_KEYS
from dkops_assets.graph.flows.recipe import recipe_of
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.state.cursors import (
    Cursor,
    GoldCursor,
    SilverCursor,
    SourceCursor,
    SourcePosition,
)
from dkops_assets.state.ledger.model import (
    UNKNOWN_SIZE,
    Entry,
    Ledger,
    SnapshotLoad,
    StreamPosition,
    Unloaded,
    Withdrawal,
)

_Stored = dict[str, Any]
_EDITED = "edited before the upgrade"
_LOGIC = {
    "strategy",
    "merge_keys",
    "watermark_col",
    "filter",
    "select",
    "cdc",
    "delete_missing",
    *FEED_KEYS,
}


def converted(state: _Stored, project: Project, key: Key) -> _Stored:
    entity = project.graph.known.get(key)

    def cursor(stored: _Stored | None) -> Cursor | None:
        if not stored:
            return None
        if state["kind"] == "ingestion":
            return _ledger(stored)
        convert = _silver if state["kind"] == "promotion" else _gold
        return convert(stored, project, entity, state["edited"]) if entity else None

    pending = state["pending"] and state["pending"] | {"cursor": cursor(state["pending"]["cursor"])}
    as_format_2 = state | {"format": 2, "cursor": cursor(state["cursor"]), "pending": pending}
    return dict(json.loads(json.dumps(as_format_2, default=vars)))


def _ledger(stored: _Stored) -> Ledger:
    kept = ("batch", "next_id", "date", "pages", "retracted_ids", "withdrawals_since")
    ledger = Ledger(
        **{key: stored[key] for key in kept if key in stored}, written=stored.get("batch", 0)
    )
    ledger.files = {name: Entry(*entry) for name, entry in stored.get("files", {}).items()}
    earlier = stored.get("superseded", {})
    ledger.superseded = {
        name: tuple(Entry(*entry) for entry in entries)
        for name, entries in earlier.items()
        if entries
    }
    ledger.snapshots = [SnapshotLoad(**snapshot) for snapshot in stored.get("snapshots", ())]
    for batch, version, condition, oldest_load in stored.get("withdrawals", ()):
        is_snapshot = condition.startswith("_load")  # a retraction named files
        ledger.withdrawals.append(Withdrawal(batch, version, condition, oldest_load, is_snapshot))
    ledger.stream = StreamPosition(**stored.get("stream", {}))
    for name, digests in stored.get("retracted", {}).items():
        _number_retractions(ledger, name, digests, stored)
    return ledger


def _number_retractions(ledger: Ledger, name: str, digests: list[str], stored: _Stored) -> None:
    """Only the number of a file's last retracted delivery was kept. The others get new ones."""
    size, _, hashed = stored.get("hashed", {}).get(name, (UNKNOWN_SIZE, 0, None))
    for digest in digests:
        id = ledger.retracted_ids.get(name) if digest == digests[-1] else None
        known_size = size if digest == hashed else UNKNOWN_SIZE
        ledger.note(name, Unloaded(id or ledger.new_id(), "retracted", digest, known_size, ""))
        ledger.retractions += 1


def _silver(stored: _Stored, project: Project, entity: Entity, edited: int) -> SilverCursor | None:
    contract, table = entity.ingestion, entity.table
    if not contract or not contract.strategy:
        return None
    removing = [check.condition for check in table.checks if check.on_failure == "quarantine"]
    logic = fingerprint(contract.model_dump(include=_LOGIC, exclude_defaults=True), removing)
    described = [(column.name, column.data_type.sql, column.default) for column in table.columns]
    columns = fingerprint(
        described, contract.metadata.add_silver_timestamps, contract.max_delete_fraction
    )
    now = recipe_of(project, entity)
    recipe = now | {"strategy": fingerprint(stored["strategy"])}
    recipe |= {} if stored["derived_by"] == stored["logic"] == logic else {"select": _EDITED}
    recipe |= {} if stored["columns"] == columns else {"columns": _EDITED}
    source = stored["source"]
    position = SourcePosition(**source, written=source.get("batch", 0))
    return SilverCursor(
        sources=(SourceCursor(position, source.get("version", -1)),),
        recipe=recipe,
        keys=stored["keys"],
        edited=edited,
        whole=stored["whole"],
        applied=tuple(stored.get("applied", ())),
    )


def _gold(stored: _Stored, project: Project, entity: Entity, edited: int) -> GoldCursor | None:
    flow, query, table = entity.kind.python_flow, entity.kind.parsed_query, entity.table
    if flow:
        code: object = [
            flow.function,
            *(path.read_bytes().hex() for path in sorted(flow.file.parent.rglob("*.py"))),
        ]
    elif entity.kind.code_file:
        code = query and query.text
    else:
        return None
    columns = [
        (column.name, column.data_type.sql, column.nullable, column.default)
        for column in table.columns
    ]
    checks = [(check.condition, check.on_failure) for check in table.checks]
    keys = entity.output and entity.output.merge_keys
    is_same = stored["code"] == fingerprint(
        code, columns, checks, table.primary_key, table.flag("merge_schema"), keys
    )
    recipe = recipe_of(project, entity) | ({} if is_same else {"columns": _EDITED})
    recipe.pop("delete_missing", None)  # format 1 had no such key
    return GoldCursor(inputs=stored["inputs"], recipe=recipe, edited=edited)
