"""The control table: a Delta table under `{path.ops}` with a row for each run of a table or export.

The gate adds the rows, `dkops status` reads the last of each entity, `dkops sql` reads them all,
and a purge blanks their messages. In its columns, `pipeline` is the domain and `dataset` is the
flow, as in DKOps.

The *gate* is `runner/gate.py`, which every run passes through. A *purge* removes a table's old
versions for good. A consumer's `node` is the key that stands for it among the tables' keys.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from dkops_assets.contracts.types.spark_types import LONG, STRING, TIMESTAMP
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import quote_literal
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Consumer, Entity, Key, Place
from dkops_assets.state.masks import build_safe_text_condition, values_hidden_since
from dkops_assets.tables.lock import locked
from dkops_assets.tables.record_tables import append_records, compact_records, update_records
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.upkeep.purge import purge
from dkops_assets.validation.outcome import Outcome

CONTROL_LOCK = "_control"
CONTROL_COLUMNS = {
    "run_id": STRING,
    "pipeline": STRING,
    "dataset": STRING,
    "status": STRING,
    "rows_read": LONG,
    "rows_written": LONG,
    "rows_quarantined": LONG,
    "started_at": TIMESTAMP,
    "finished_at": TIMESTAMP,
    "notes": STRING,
    "entity": STRING,
}
_MOST_RECENT_ERRORS = 50
_PURGED = "Its messages were purged, as they may have quoted rows."
_HIDDEN = "Its messages are hidden, as they may quote values that were masked or restricted since."
# SQL that is true for a run whose notes hold an error or a warning, and not just its status.
_HAS_MESSAGES = f"notes NOT IN ('written', 'unchanged', '{_PURGED}')"


def control_place(engine: Engine) -> Place:
    return Place(f"{engine.settings.path('ops')}/control")


def record_run(
    engine: Engine, entity: Entity | Consumer, run_id: str, started_at: datetime, outcome: Outcome
) -> None:
    """Add a row for one finished run to the control table, and compact the table if that is due.

    Args:
        entity: The entity whose table the run wrote, or the consumer whose files.
        outcome: How the run ended. It gets a warning if the compaction fails.
    """
    notes = outcome.error or "\n".join([outcome.status, *outcome.warnings])
    notes = engine.privacy.redact_export_paths(entity, notes)
    row = {
        "run_id": run_id,
        "pipeline": entity.key.domain,
        "dataset": entity.flow,
        "status": "FAILED" if outcome.status == "failed" else "SUCCESS",
        "rows_read": outcome.rows_read,
        "rows_written": outcome.rows_written,
        "rows_quarantined": outcome.rows_quarantined,
        "started_at": started_at,
        "finished_at": datetime.now(UTC),
        "notes": engine.settings.redact(notes),
        "entity": entity.node.entity,
    }
    with locked(engine.settings, CONTROL_LOCK), engine.errors():
        is_compaction_due = append_records(engine, control_place(engine), CONTROL_COLUMNS, [row])
        if is_compaction_due:
            _compact(engine, outcome)


def _compact(engine: Engine, outcome: Outcome) -> None:
    """Join the control table's small files. The run is on record, so a failure only warns."""
    from pyarrow import ArrowException  # Imported late, so that importing this file loads no Arrow.

    try:
        with engine.errors():
            compact_records(engine, control_place(engine))
    except (DkopsError, OSError, ArrowException) as error:
        outcome.warn(f"The control table's small files could not be compacted: {error}")


def purge_notes(engine: Engine, keys: Collection[Key]) -> None:
    """Remove for good the errors and warnings of some entities' runs, as they may quote rows.

    The runs themselves stay on record.

    Args:
        keys: The keys of entities, and the nodes of consumers.
    """
    with locked(engine.settings, CONTROL_LOCK), engine.errors():
        table = open_control_table(engine)
        if not table or not keys:
            return
        update_records(table, {"notes": f"'{_PURGED}'"}, _select_notes_to_purge(table, keys))
        updated = open_table(engine, table.place)
        if updated:
            purge(updated)


def _select_notes_to_purge(table: Snapshot, keys: Collection[Key]) -> str:
    """Return SQL that is true for these entities' runs whose notes hold an error or a warning."""
    runs = table.query("SELECT DISTINCT pipeline, entity FROM t")
    names = {
        f"{run['pipeline']}/{run['entity']}"
        for run in runs
        if (run["pipeline"], run["entity"]) in keys
    }
    literals = ["''"]  # This matches no row, and keeps the list from being empty.
    literals += ["'" + name.replace("'", "''") + "'" for name in names]
    return f"concat(pipeline, '/', entity) IN ({', '.join(literals)}) AND {_HAS_MESSAGES}"


def select_safe_notes(engine: Engine) -> str:
    """Return Spark SQL for a run's notes, without any that may quote a value that is hidden today.

    The messages of a table that the project no longer has are hidden too, as its masks are unknown.
    """
    graph = engine.project.graph
    subjects: list[Entity | Consumer] = [*graph.known.values(), *graph.consumers]
    names_by_condition: dict[str, list[str]] = {}
    for subject in subjects:
        is_safe = build_safe_text_condition("finished_at", values_hidden_since(engine, subject))
        name = quote_literal(f"{subject.node.domain}/{subject.node.entity}")
        names_by_condition.setdefault(is_safe, []).append(name)
    cases = [f"WHEN NOT coalesce({_HAS_MESSAGES}, false) THEN notes"]
    for is_safe, names in names_by_condition.items():
        is_named = f"concat(pipeline, '/', entity) IN ({', '.join(names)})"
        cases.append(f"WHEN {is_named} AND {is_safe} THEN notes")
    return f"CASE {' '.join(cases)} ELSE '{_HIDDEN}' END"


def read_last_runs(engine: Engine) -> dict[Key, dict[str, Any]]:
    """Return the control table's newest row for each entity and consumer that has ever run."""
    table = open_control_table(engine)
    if not table:
        return {}
    rank = "row_number() OVER (PARTITION BY pipeline, entity ORDER BY finished_at DESC)"
    rows = table.query(f"SELECT * FROM (SELECT *, {rank} AS place FROM t) ranked WHERE place = 1")
    return {Key(row["pipeline"], row["entity"]): row for row in rows}


def read_recent_errors(engine: Engine, entity: Entity) -> list[str]:
    """Return the distinct errors of an entity's last failed runs, newest first.

    An error that may quote a value which is hidden today is left out.
    """
    table = open_control_table(engine)
    if not table:
        return []
    is_safe = build_safe_text_condition("finished_at", values_hidden_since(engine, entity))
    domain, name = (part.replace("'", "''") for part in entity.key)
    rows = table.query(
        "SELECT notes, max(finished_at) AS last_time FROM t "
        f"WHERE pipeline = '{domain}' AND entity = '{name}' AND status = 'FAILED' AND {is_safe} "
        f"GROUP BY notes ORDER BY last_time DESC LIMIT {_MOST_RECENT_ERRORS}"
    )
    return [row["notes"] for row in rows]


def open_control_table(engine: Engine) -> Snapshot | None:
    """Return the control table, or None if there is none, or it has no `entity` column yet."""
    table = open_table(engine, control_place(engine))
    if table and table.column("entity"):
        return table
    return None
