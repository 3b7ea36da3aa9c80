"""Sums the control table and the check history over a report's timeline.

The query engine does the summing, so Python sees a row for each step and not for each run.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Key
from dkops_assets.operations.report.model import CheckHistory, CheckReport, RunHistory
from dkops_assets.operations.report.timeline import Timeline
from dkops_assets.state.check_history import open_check_history
from dkops_assets.state.control import open_control_table

_Row = dict[str, Any]

_RUNS_BY_STEP = """
SELECT pipeline, entity, step,
    count(*) AS runs,
    sum(CASE WHEN status = 'FAILED' THEN 1 ELSE 0 END) AS failed_runs,
    sum(rows_written) AS rows_written,
    sum(rows_quarantined) AS rows_quarantined
FROM (SELECT *, {step} AS step FROM t) stepped
WHERE step >= 0
GROUP BY pipeline, entity, step
"""
_CHECKS_BY_STEP = """
SELECT domain, entity, name, step,
    sum(CASE WHEN passed THEN 1 ELSE 0 END) AS passes,
    sum(CASE WHEN passed THEN 0 ELSE 1 END) AS failures,
    max(failing_rows) AS failing_rows
FROM (SELECT *, {step} AS step FROM t) stepped
WHERE step >= 0
GROUP BY domain, entity, name, step
"""
# Of two results at one moment, the failure comes last, and so is the one that counts.
_NEWEST_RESULTS = """
SELECT t.domain, t.entity, t.name, t.passed, t.severity, t.failing_rows, t.checked_at
FROM (SELECT domain, entity, name, max(checked_at) AS moment FROM t GROUP BY 1, 2, 3) newest
JOIN t ON t.domain = newest.domain AND t.entity = newest.entity AND t.name = newest.name
    AND t.checked_at = newest.moment
ORDER BY t.passed DESC
"""


class History:
    """The runs and the checks' results of a whole project, read once."""

    def __init__(self, engine: Engine, timeline: Timeline) -> None:
        self._timeline = timeline
        self._runs: dict[Key, list[_Row]] = defaultdict(list)
        self._checks: dict[tuple[Key, str], list[_Row]] = defaultdict(list)
        self._newest_results: dict[tuple[Key, str], _Row] = {}
        self._read_runs(engine)
        self._read_checks(engine)

    def _read_runs(self, engine: Engine) -> None:
        """Read the control table, if there is one."""
        table = open_control_table(engine)
        if not table:
            return
        step = self._timeline.build_step_sql("finished_at")
        for row in table.query(_RUNS_BY_STEP.format(step=step)):
            self._runs[Key(row["pipeline"], row["entity"])].append(row)

    def _read_checks(self, engine: Engine) -> None:
        """Read the check history, if there is one."""
        table = open_check_history(engine)
        if not table:
            return
        step = self._timeline.build_step_sql("checked_at")
        for row in table.query(_CHECKS_BY_STEP.format(step=step)):
            self._checks[Key(row["domain"], row["entity"]), row["name"]].append(row)
        for row in table.query(_NEWEST_RESULTS):
            self._newest_results[Key(row["domain"], row["entity"]), row["name"]] = row

    def describe_runs(self, node: Key) -> RunHistory:
        """Return the runs of a table, or of a consumer's exports."""
        rows = self._runs[node]
        return RunHistory(
            runs=self._spread_over_steps(rows, "runs"),
            failed_runs=self._spread_over_steps(rows, "failed_runs"),
            rows_written=self._spread_over_steps(rows, "rows_written"),
            rows_quarantined=self._spread_over_steps(rows, "rows_quarantined"),
        )

    def describe_check(self, key: Key, name: str) -> CheckReport:
        """Return the results of one check of a table, which may have none."""
        rows = self._checks[key, name]
        history = CheckHistory(
            passed=self._spread_over_steps(rows, "passes"),
            failed=self._spread_over_steps(rows, "failures"),
            failing_rows=self._spread_over_steps(rows, "failing_rows"),
        )
        newest = self._newest_results.get((key, name), {})
        return CheckReport(
            name=name,
            passed=sum(history.passed),
            failed=sum(history.failed),
            history=history,
            passes_now=newest.get("passed"),
            severity=newest.get("severity", "warning"),
            failing_rows=newest.get("failing_rows") or 0,
            checked_at=newest.get("checked_at"),
        )

    def _spread_over_steps(self, rows: Iterable[_Row], column: str) -> list[int]:
        """Return a column's number for each step, with 0 for a step that has no row."""
        numbers = [0] * len(self._timeline.steps)
        for row in rows:
            numbers[row["step"]] = row[column] or 0
        return numbers
