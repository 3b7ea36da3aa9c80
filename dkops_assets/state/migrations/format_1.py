"""Converts a state of format 1 to format 2. `state/store.py` calls it when it reads such a state.

Afterwards nothing is loaded again, and only a table whose contract was edited is rebuilt. Format 1
had no *recipe*, but fingerprints of a few parts of a contract. They are computed here as that
release did, and must stay so. Where they match today's contract, the table gets today's recipe.

Silver's summaries are caches, and are dropped: format 1 left deletes out of them that a filter now
keeps.
"""

import json
from typing import Any

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.ingestion import FEED_KEYS, IngestionContract
from dkops_assets.graph.flows.recipe import build_recipe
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

_Json = dict[str, Any]

# Stands in a recipe where a fingerprint should. It matches no contract, so the table is rebuilt.
_EDITED = "edited before the upgrade"

# The keys of a promotion's contract that format 1 put in its fingerprint "logic".
_LOGIC_KEYS = {
    "strategy",
    "merge_keys",
    "watermark_col",
    "filter",
    "select",
    "cdc",
    "delete_missing",
    *FEED_KEYS,
}
_UNCHANGED_LEDGER_KEYS = ("batch", "next_id", "date", "pages", "retracted_ids", "withdrawals_since")


def convert_state(state: _Json, project: Project, key: Key) -> _Json:
    """Return a state in format 2.

    Args:
        state: The parsed JSON of a state in format 1.
        key: The entity whose state it is.
    """
    entity = project.graph.known.get(key)
    pending = state["pending"]
    if pending:
        pending = pending | {"cursor": _convert_cursor(pending["cursor"], state, project, entity)}
    cursor = _convert_cursor(state["cursor"], state, project, entity)
    converted = state | {"format": 2, "cursor": cursor, "pending": pending}
    # The cursors are dataclasses by now, and the next conversion takes plain JSON.
    return dict(json.loads(json.dumps(converted, default=vars)))


def _convert_cursor(
    stored: _Json | None, state: _Json, project: Project, entity: Entity | None
) -> Cursor | None:
    """Convert one of a state's cursors. Silver's and Gold's are dropped if the entity is gone."""
    if not stored:
        return None
    if state["kind"] == "ingestion":
        return _convert_ledger(stored)
    if not entity:
        return None
    if state["kind"] == "promotion":
        return _convert_silver_cursor(stored, project, entity, state["edited"])
    return _convert_gold_cursor(stored, project, entity, state["edited"])


def _convert_ledger(stored: _Json) -> Ledger:
    """Return a Bronze table's ledger, from its cursor in format 1."""
    unchanged = {key: stored[key] for key in _UNCHANGED_LEDGER_KEYS if key in stored}
    ledger = Ledger(**unchanged, written=stored.get("batch", 0))
    ledger.files = {name: Entry(*entry) for name, entry in stored.get("files", {}).items()}
    for name, entries in stored.get("superseded", {}).items():
        if entries:
            ledger.superseded[name] = tuple(Entry(*entry) for entry in entries)
    ledger.snapshots = [SnapshotLoad(**snapshot) for snapshot in stored.get("snapshots", ())]
    for batch, version, condition, oldest_load in stored.get("withdrawals", ()):
        # A snapshot that was replaced is selected by its load, and a retraction by its files.
        is_replaced = condition.startswith("_load")
        ledger.withdrawals.append(Withdrawal(batch, version, condition, oldest_load, is_replaced))
    ledger.stream = StreamPosition(**stored.get("stream", {}))
    for name, digests in stored.get("retracted", {}).items():
        _add_retractions(ledger, name, digests, stored)
    return ledger


def _add_retractions(ledger: Ledger, name: str, digests: list[str], stored: _Json) -> None:
    """Add one file's retracted deliveries to the new ledger.

    Format 1 kept the number of only the last of them, so the others get new numbers.

    Args:
        digests: The hash of each retracted content, oldest first.
        stored: The ledger in format 1, which knows the size of the content that was last hashed.
    """
    hashed_size, _, hashed_digest = stored.get("hashed", {}).get(name, (UNKNOWN_SIZE, 0, None))
    for digest in digests:
        known_id = None
        if digest == digests[-1]:
            known_id = ledger.retracted_ids.get(name)
        size = hashed_size if digest == hashed_digest else UNKNOWN_SIZE
        ledger.note(name, Unloaded(known_id or ledger.new_id(), "retracted", digest, size, ""))
        ledger.retractions += 1


def _convert_silver_cursor(
    stored: _Json, project: Project, entity: Entity, edited: int
) -> SilverCursor | None:
    """Return a Silver table's cursor, or None if the entity is no longer a promotion.

    Args:
        stored: The cursor in format 1.
        edited: The last version at which the table's rows were changed by hand.
    """
    contract = entity.ingestion
    if not contract or not contract.strategy:
        return None
    recipe = build_recipe(project, entity) | {"strategy": fingerprint(stored["strategy"])}
    # "derived_by" is the logic that gave the stored rows, and "logic" that of the last run.
    if not stored["derived_by"] == stored["logic"] == _fingerprint_logic(entity, contract):
        recipe["select"] = _EDITED
    if stored["columns"] != _fingerprint_columns(entity, contract):
        recipe["columns"] = _EDITED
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


def _fingerprint_logic(entity: Entity, contract: IngestionContract) -> str:
    """Return what format 1 would store as the "logic" of today's promotion."""
    checks = entity.table.checks
    quarantining = [check.condition for check in checks if check.on_failure == "quarantine"]
    keys = contract.model_dump(include=_LOGIC_KEYS, exclude_defaults=True)
    return fingerprint(keys, quarantining)


def _fingerprint_columns(entity: Entity, contract: IngestionContract) -> str:
    """Return what format 1 would store as the "columns" of today's promotion."""
    columns = [
        (column.name, column.data_type.sql, column.default) for column in entity.table.columns
    ]
    return fingerprint(
        columns, contract.metadata.add_silver_timestamps, contract.max_delete_fraction
    )


def _convert_gold_cursor(
    stored: _Json, project: Project, entity: Entity, edited: int
) -> GoldCursor | None:
    """Return the cursor of a SQL or Python flow, or None if the entity is no longer one.

    Args:
        stored: The cursor in format 1.
        edited: The last version at which the table's rows were changed by hand.
    """
    if not entity.kind.code_file:
        return None
    is_unedited = stored["code"] == _fingerprint_flow(entity)
    recipe = build_recipe(project, entity)
    if not is_unedited:
        recipe["columns"] = _EDITED
    recipe.pop("delete_missing", None)  # Format 1 had no such key, so setting it is an edit.
    return GoldCursor(inputs=stored["inputs"], recipe=recipe, edited=edited)


def _fingerprint_flow(entity: Entity) -> str:
    """Return what format 1 would store as the "code" of today's SQL or Python flow."""
    table = entity.table
    python_flow = entity.kind.python_flow
    query = entity.kind.parsed_query
    code: object = None
    if python_flow:
        modules = sorted(python_flow.file.parent.rglob("*.py"))
        code = [python_flow.function] + [path.read_bytes().hex() for path in modules]
    elif query:
        code = query.text
    columns = [
        (column.name, column.data_type.sql, column.nullable, column.default)
        for column in table.columns
    ]
    checks = [(check.condition, check.on_failure) for check in table.checks]
    merge_keys = entity.output.merge_keys if entity.output else None
    return fingerprint(
        code, columns, checks, table.primary_key, table.is_flag_set("merge_schema"), merge_keys
    )
