"""Decides whether a Silver table has anything to do, and how much."""

from collections.abc import Iterator

from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.graph.model import Entity
from dkops_assets.silver.history import drop_old_summaries
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.source import changes_since, open_source
from dkops_assets.state.store import fingerprint
from dkops_assets.state.turn import Turn
from dkops_assets.tables.write import Write

_LOGIC = {"strategy", "merge_keys", "watermark_col", "filter", "select", "cdc", "delete_missing"}


def plan_silver(turn: Turn, contract: IngestionContract) -> Iterator[Write]:
    entity, state, refresh = turn.entity, turn.state, turn.options.full_refresh
    upstream = turn.engine.project.graph.entities[entity.inputs[0].key]
    if not (source := open_source(turn.engine, upstream)):
        turn.lacks_input(upstream.name, upstream.place)
        return
    old = state.cursor
    logic, columns = _logic(entity, contract), _columns(entity, contract)
    keys = fingerprint(contract.strategy, contract.merge_keys)
    is_outdated = bool(old) and old["derived_by"] != logic
    # A new column is filled for old rows too, unless that would also apply other changes that wait for a refresh.
    starts_over = (
        refresh
        or (state.pending and state.pending["cursor"]["whole"])
        or (old.get("columns") != columns and not is_outdated)
    )
    changes = changes_since(source, None if starts_over else old.get("source"))
    if old.get("source") != source.position or starts_over or state.pending:
        if not source.table.row_count and not (turn.table and turn.table.row_count) and not old and not refresh:
            return
        cursor = old | {"source": source.position, "logic": logic, "columns": columns}
        if (old.get("logic"), old.get("columns")) != (logic, columns):
            cursor.pop("summary", None)
        promotion = Promotion(turn, contract, changes, cursor)
        has_new_keys = changes.since is None and old.get("keys") != keys and bool(turn.table and turn.table.row_count)
        write = promotion.write(
            overwrite=has_new_keys or (refresh and (not turn.table or state.edited > old.get("edited", -1)))
        )
        cursor["whole"] = promotion.changes.since is None
        if changes.since is None:
            cursor |= {"derived_by": logic, "keys": keys, "edited": state.edited}
        turn.outcome.details["inputs"] = {str(upstream.key): source.table.version}
        yield write
        drop_old_summaries(turn)
        if refresh:
            turn.outcome.status = "written"
    if state.cursor and state.cursor["derived_by"] != logic:
        turn.warn(
            f"{turn.contract_file} changed how rows are derived, and only keys that arrive from now on follow it. "
            f"Run `dkops run --select {entity.name} --full-refresh` to apply it to all."
        )


def _logic(entity: Entity, contract: IngestionContract) -> str:
    removing = [check.expr for check in entity.table.checks if check.on_failure == "quarantine"]
    return fingerprint(contract.model_dump(include=_LOGIC, exclude_defaults=True), removing)


def _columns(entity: Entity, contract: IngestionContract) -> str:
    columns = [(column.name, column.data_type.sql, column.default) for column in entity.table.columns]
    return fingerprint(columns, contract.metadata.add_silver_timestamps, contract.max_delete_fraction)
