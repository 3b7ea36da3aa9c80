"""The workload of `dkops report`: 200 tables with a year of daily runs.

The tables are real, and have loaded one file each. A year of runs would take hours, so their rows
are written straight into the control table and the check history.
"""

import json
import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
from deltalake import write_deltalake

from benchmarks.bench import Bench, Figures
from benchmarks.commands import BenchmarkError
from benchmarks.contracts import Feed
from benchmarks.data import NARROW
from benchmarks.sides import Ours
from dkops_assets import load_project
from dkops_assets.graph.project import Project
from dkops_assets.runner.checks import check_names

_FEEDS = 100  # each has a Bronze and a Silver table
_DAYS = 365


def measure_report(bench: Bench) -> Figures:
    """Time a report on a year of 200 tables, and find the size of its page in MB."""
    feeds = [
        Feed(f"orders_{number}", NARROW, last_tier="silver", is_partitioned=False)
        for number in range(bench.scale_size(_FEEDS))
    ]
    side = bench.make_ours(f"report-{len(feeds)}", feeds)
    file = bench.data.small_delivery(1)
    for feed in feeds:
        side.land(feed, [file])
    side.save_state(side.run, [file], bench.accept_stale)
    side.restore()
    write_history(load_project(side.root), _DAYS)
    page = side.root / "report.html"

    def time_report() -> float:
        # There is no Java to find, so a report that wants a JVM fails its check.
        no_java = {"JAVA_HOME": str(side.root / "no-java")}
        arguments = ["report", "--since", f"{_DAYS}d", "--output", str(page)]
        finished = side.call(*arguments, variables=no_java)
        if finished.started_spark:
            raise BenchmarkError(f"The report on {side.root} should not have started Spark.")
        return finished.seconds

    measures = {"ours": time_report, "the page": lambda: page.stat().st_size / 1e6}
    return bench.take_turns(measures, lambda: _require_whole_report(side, feeds))


def write_history(project: Project, days: int) -> None:
    """Add a run of each table, with the results of its checks, for each of so many past days."""
    chance = random.Random(1)
    now = datetime.now(UTC)
    runs = []
    results = []
    for key, entity in project.graph.entities.items():
        names = check_names(entity)
        for day in range(1, days + 1):
            moment = now - timedelta(days=day)
            has_failed = chance.random() < 0.02
            run = {
                "pipeline": key.domain,
                "entity": key.entity,
                "status": "FAILED" if has_failed else "SUCCESS",
                "rows_written": 0 if has_failed else chance.randrange(80_000, 120_000),
                "rows_quarantined": chance.randrange(50),
                "finished_at": moment,
            }
            runs.append(run)
            for name in names:
                failing_rows = chance.randrange(1, 500) if chance.random() < 0.05 else 0
                result = {
                    "domain": key.domain,
                    "entity": key.entity,
                    "name": name,
                    "passed": not failing_rows,
                    "severity": "warning",
                    "failing_rows": failing_rows,
                    "checked_at": moment,
                }
                results.append(result)
    for name, rows in (("control", runs), ("checks", results)):
        location = f"{project.settings.path('ops')}/{name}"
        write_deltalake(location, pa.Table.from_pylist(rows), mode="append", schema_mode="merge")


def _require_whole_report(side: Ours, feeds: Sequence[Feed]) -> None:
    """Raise BenchmarkError unless the report has every table, with all its runs, and no problem."""
    report = json.loads(side.call("report", "--since", f"{_DAYS + 1}d", "--json").output)
    runs = [table["runs"] for table in report["tables"]]
    if runs != [_DAYS + 1] * 2 * len(feeds) or not report["all_well"]:
        raise BenchmarkError(f"The report on {side.root} lacks runs, or has problems.")
