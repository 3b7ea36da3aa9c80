"""The control table: a row for each execution."""

from datetime import UTC, datetime
from typing import Any

from dkops_assets.contracts.types import LONG, STRING, TIMESTAMP
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Consumer, Entity, Key, Place
from dkops_assets.tables.lock import locked
from dkops_assets.tables.records import append_record
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import Outcome

_COLUMNS = {
    **dict.fromkeys(("run_id", "pipeline", "dataset", "status"), STRING),
    **dict.fromkeys(("rows_read", "rows_written", "rows_quarantined"), LONG),
    **dict.fromkeys(("started_at", "finished_at"), TIMESTAMP),
    **dict.fromkeys(("notes", "entity"), STRING),
}
CONTROL_LOCK = "_control"


def control_place(engine: Engine) -> Place:
    return Place(f"{engine.settings.path('ops')}/control")


def record(engine: Engine, entity: Entity | Consumer, run_id: str, started_at: datetime, outcome: Outcome) -> None:
    notes = outcome.error or "\n".join([outcome.status, *outcome.warnings])
    values = (
        *(run_id, entity.key.domain, entity.flow, "FAILED" if outcome.status == "failed" else "SUCCESS"),
        *(outcome.rows_read, outcome.rows_written, outcome.rows_quarantined),
        *(started_at, datetime.now(UTC), engine.settings.redact(notes), entity.node.entity),
    )
    with locked(engine.settings, CONTROL_LOCK), engine.errors():
        append_record(engine, control_place(engine), _COLUMNS, dict(zip(_COLUMNS, values, strict=True)))


def last_executions(engine: Engine) -> dict[Key, dict[str, Any]]:
    if not (table := open_table(engine, control_place(engine))) or not table.column("entity"):
        return {}
    rank = "row_number() OVER (PARTITION BY pipeline, entity ORDER BY finished_at DESC)"
    rows = table.query(f"SELECT * FROM (SELECT *, {rank} AS place FROM t) ranked WHERE place = 1")
    return {Key(row["pipeline"], row["entity"]): row for row in rows}
