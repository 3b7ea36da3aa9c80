"""The check history: a Delta table under `{path.ops}` with a row for each result of a check.

The gate adds the results of a run, and Dagster's assets and sensors add those that they find
without one. `dkops report` and `dkops sql` read it. A row has counts and no message, so it quotes
no value, and neither a mask nor an erasure has anything to hide here.

A commit costs more than a table's run with nothing new. So the flows of one Dagster run gather
their results in a `CheckBatch`, and share commits.
"""

import threading
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from dkops_assets.contracts.types.spark_types import BOOLEAN, LONG, STRING, TIMESTAMP
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Key, Place
from dkops_assets.state.environments import has_other_environments
from dkops_assets.state.owners import is_foreign
from dkops_assets.tables.lock import locked
from dkops_assets.tables.record_tables import append_records, compact_records
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.validation.outcome import GOVERNANCE, CheckResult

CHECKS_LOCK = "_checks"
CHECK_COLUMNS = {
    "domain": STRING,
    "entity": STRING,
    "name": STRING,
    "passed": BOOLEAN,
    "severity": STRING,  # "error" or "warning": what a failure of the check means
    "failing_rows": LONG,  # 0 if the check passed, or does not count rows
    "checked_at": TIMESTAMP,
    "run_id": STRING,  # as in the control table, and null for a sensor's result
}
_LONGEST_WAIT = timedelta(seconds=10)


def check_history_place(engine: Engine) -> Place:
    return Place(f"{engine.settings.path('ops')}/checks")


def open_check_history(engine: Engine) -> Snapshot | None:
    """Return the check history, or None if no result has been recorded yet.

    Its `query` needs no JVM, wherever `deltalake` reaches the table:

        history.query("SELECT entity, name, count(*) AS n FROM t WHERE NOT passed GROUP BY 1, 2")
    """
    return open_table(engine, check_history_place(engine))


class CheckBatch:
    """Results of checks that wait to be added to the history in one commit. Threads may share it.

    batch = CheckBatch()
    batch.add(entity.key, outcome.checks, run_id)
    warning = batch.write(engine)
    """

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._lock = threading.Lock()

    def add(self, key: Key, results: Iterable[CheckResult], run_id: str | None) -> None:
        """Take the results of one entity's checks, and date them now."""
        now = datetime.now(UTC)
        rows = [_build_row(key, result, run_id, now) for result in results]
        with self._lock:
            self._rows += rows

    @property
    def is_overdue(self) -> bool:
        """Whether a result has waited for so long that it should not wait for the run's end."""
        with self._lock:
            if not self._rows:
                return False
            waited: timedelta = datetime.now(UTC) - self._rows[0]["checked_at"]
        return waited > _LONGEST_WAIT

    def write(self, engine: Engine) -> str | None:
        """Add the waiting results to the history, and compact that table if it is due.

        Results for another environment's tables are left out, as its contracts may differ.

        Returns:
            A warning for the user if that failed. No table depends on the history, so no run fails.
        """
        with self._lock:
            rows = self._rows
            self._rows = []
        if not rows:
            return None
        from pyarrow import ArrowException  # Imported late, so that this file loads no Arrow.

        place = check_history_place(engine)
        failure = "The results of checks could not be added to their history"
        try:
            rows = _drop_foreign_rows(engine, rows)
            if not rows:
                return None
            with locked(engine.settings, CHECKS_LOCK), engine.errors():
                is_compaction_due = append_records(engine, place, CHECK_COLUMNS, rows)
                if is_compaction_due:
                    failure = "The check history's small files could not be compacted"
                    compact_records(engine, place)
        except (DkopsError, OSError, ArrowException) as error:
            return engine.settings.redact(f"{failure}: {error}")
        return None


def record_checks(
    engine: Engine, key: Key, results: Iterable[CheckResult], run_id: str | None
) -> str | None:
    """Add the results of one entity's checks to the history now. Return a warning if that fails."""
    batch = CheckBatch()
    batch.add(key, results, run_id)
    return batch.write(engine)


def _drop_foreign_rows(engine: Engine, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the history's rows without those about tables of another environment."""
    if not has_other_environments(engine.project):
        return rows
    entities = engine.project.graph.known
    keys = {Key(row["domain"], row["entity"]) for row in rows}
    foreign = {key for key in keys if key in entities and is_foreign(engine, entities[key])}
    return [row for row in rows if Key(row["domain"], row["entity"]) not in foreign]


def _build_row(key: Key, result: CheckResult, run_id: str | None, now: datetime) -> dict[str, Any]:
    """Return the history's row for one result."""
    counts_rows = not result.passed and result.name != GOVERNANCE  # That one counts findings.
    return {
        "domain": key.domain,
        "entity": key.entity,
        "name": result.name,
        "passed": result.passed,
        "severity": result.severity,
        "failing_rows": result.count if counts_rows else 0,
        "checked_at": now,
        "run_id": run_id,
    }
