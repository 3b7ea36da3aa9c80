"""Decides whether a Silver table has anything to do, and how much."""

from collections.abc import Iterator
from typing import Any

from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.graph.model import Entity
from dkops_assets.silver.history import drop_old_summaries
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.source import Changes, changes_since, open_source
from dkops_assets.state.store import fingerprint
from dkops_assets.state.turn import Turn
from dkops_assets.tables.write import Write

_LOGIC = {"strategy", "merge_keys", "watermark_col", "filter", "select", "cdc", "delete_missing"}


def plan_silver(turn: Turn, contract: IngestionContract) -> Iterator[Write]:
    entity = turn.entity
    upstream = turn.engine.project.graph.entities[entity.inputs[0].key]
    if not (source := open_source(turn.engine, upstream)):
        turn.lacks_input(upstream.name, upstream.place)
        return
    old, logic = turn.state.cursor, _logic(entity, contract)
    now = {
        "source": source.position,
        "strategy": contract.strategy,
        "logic": logic,
        "columns": _columns(entity, contract),
    }
    starts_over = _starts_over(turn, now)
    has_no_input_yet = not (old or turn.options.full_refresh or source.table.row_count or _has_rows(turn))
    can_wait = has_no_input_yet and contract.strategy != "scd2"  # whose table gets its types from the source
    if (starts_over or turn.state.pending or old["source"] != source.position) and not can_wait:
        yield _write(turn, contract, changes_since(source, None if starts_over else old["source"]), now)
        drop_old_summaries(turn)
        turn.outcome.details["inputs"] = {str(upstream.key): source.table.version}
        if turn.options.full_refresh:
            turn.outcome.status = "written"
    if turn.state.cursor.get("derived_by", logic) != logic:
        turn.warn(
            f"{turn.contract_file} changed how rows are derived, and only keys that arrive from now on follow it. "
            f"Run `dkops run --select {entity.name} --full-refresh` to apply it to all."
        )


def _starts_over(turn: Turn, now: dict[str, Any]) -> bool:
    old, pending = turn.state.cursor, turn.state.pending
    if turn.options.full_refresh or old.get("strategy") != now["strategy"] or (pending and pending["cursor"]["whole"]):
        return True
    # A new column is filled for old rows too, unless that would also apply changes that wait for a refresh.
    return bool(old["columns"] != now["columns"] and old["derived_by"] == now["logic"])


def _write(turn: Turn, contract: IngestionContract, changes: Changes, now: dict[str, Any]) -> Write:
    old, edited = turn.state.cursor, turn.state.edited
    cursor, overwrite = old | now, False
    if (old.get("logic"), old.get("columns")) != (now["logic"], now["columns"]):
        cursor.pop("summary", None)
    if changes.since is None:
        keys = fingerprint(contract.strategy, contract.merge_keys)
        cursor |= {"derived_by": now["logic"], "keys": keys, "edited": edited}
        # A merge keeps `_silver_created_at`, but cannot remove rows that share a key.
        is_suspect = turn.options.full_refresh and (not turn.table or edited > old.get("edited", -1))
        overwrite = is_suspect or (old.get("keys") != keys and _has_rows(turn))
    cursor["whole"] = changes.since is None
    return Promotion(turn, contract, changes, cursor).write(overwrite)


def _has_rows(turn: Turn) -> bool:
    return bool(turn.table and turn.table.row_count)


def _logic(entity: Entity, contract: IngestionContract) -> str:
    removing = [check.expr for check in entity.table.checks if check.on_failure == "quarantine"]
    return fingerprint(contract.model_dump(include=_LOGIC, exclude_defaults=True), removing)


def _columns(entity: Entity, contract: IngestionContract) -> str:
    columns = [(column.name, column.data_type.sql, column.default) for column in entity.table.columns]
    return fingerprint(columns, contract.metadata.add_silver_timestamps, contract.max_delete_fraction)
