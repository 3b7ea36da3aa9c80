"""The control table: a row for each execution."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from dkops_assets.contracts.types.spark_types import LONG, STRING, TIMESTAMP
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Consumer, Entity, Key, Place
from dkops_assets.tables.lock import locked
from dkops_assets.tables.record_tables import append_record, compact_records, update_records
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.upkeep.purge import purge
from dkops_assets.validation.outcome import Outcome

_COLUMNS = {
    **dict.fromkeys(("run_id", "pipeline", "dataset", "status"), STRING),
    **dict.fromkeys(("rows_read", "rows_written", "rows_quarantined"), LONG),
    **dict.fromkeys(("started_at", "finished_at"), TIMESTAMP),
    **dict.fromkeys(("notes", "entity"), STRING),
}
CONTROL_LOCK = "_control"
_PURGED = "Its messages were purged, as they may have quoted rows."


def control_place(engine: Engine) -> Place:
    return Place(f"{engine.settings.path('ops')}/control")


def record(
    engine: Engine, entity: Entity | Consumer, run_id: str, started_at: datetime, outcome: Outcome
) -> None:
    notes = outcome.error or "\n".join([outcome.status, *outcome.warnings])
    notes = engine.privacy.without_file_names(entity, notes)
    values = (
        *(
            run_id,
            entity.key.domain,
            entity.flow,
            "FAILED" if outcome.status == "failed" else "SUCCESS",
        ),
        *(outcome.rows_read, outcome.rows_written, outcome.rows_quarantined),
        *(started_at, datetime.now(UTC), engine.settings.redact(notes), entity.node.entity),
    )
    row = dict(zip(_COLUMNS, values, strict=True))
    with locked(engine.settings, CONTROL_LOCK), engine.errors():
        is_compaction_due = append_record(engine, control_place(engine), _COLUMNS, row)
        if is_compaction_due:
            _compact(engine, outcome)


def _compact(engine: Engine, outcome: Outcome) -> None:
    """Join the control table's small files. The run is on record by now, so a failure is only a warning."""
    try:
        with engine.errors():
            compact_records(engine, control_place(engine))
    except (DkopsError, OSError) as error:
        outcome.warn(f"The control table's small files could not be compacted: {error}")


def purge_notes(engine: Engine, keys: Collection[Key]) -> None:
    """A run's error or warnings may quote rows. The runs themselves stay on record."""
    with locked(engine.settings, CONTROL_LOCK), engine.errors():
        if (
            not (table := open_table(engine, control_place(engine)))
            or not table.column("entity")
            or not keys
        ):
            return
        runs = table.query("SELECT DISTINCT pipeline, entity FROM t")
        names = {
            f"{run['pipeline']}/{run['entity']}"
            for run in runs
            if (run["pipeline"], run["entity"]) in keys
        }
        quoted = ", ".join(["''", *("'" + name.replace("'", "''") + "'" for name in names)])
        is_theirs = f"concat(pipeline, '/', entity) IN ({quoted}) AND notes NOT IN ('written', 'unchanged', '{_PURGED}')"
        update_records(table, "notes", f"'{_PURGED}'", is_theirs)
        if table := open_table(engine, table.place):
            purge(table)


def last_executions(engine: Engine) -> dict[Key, dict[str, Any]]:
    if not (table := open_table(engine, control_place(engine))) or not table.column("entity"):
        return {}
    rank = "row_number() OVER (PARTITION BY pipeline, entity ORDER BY finished_at DESC)"
    rows = table.query(f"SELECT * FROM (SELECT *, {rank} AS place FROM t) ranked WHERE place = 1")
    return {Key(row["pipeline"], row["entity"]): row for row in rows}
