"""The workload of `dkops report`: 200 tables with a year of daily runs.

The tables are real: Bronze, Silver and Gold for each feed, whose Landing and ledger hold a file for
each day. A year of runs would take hours, so the files are loaded in two runs. The tables' logs are
padded to the month that Delta keeps, and the runs are written straight into the history.
"""

import json
import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from benchmarks.bench import Bench, Figures
from benchmarks.commands import BenchmarkError
from benchmarks.contracts import Feed
from benchmarks.data import NARROW
from benchmarks.sides import Ours
from dkops_assets import load_project
from dkops_assets.graph.project import Project
from dkops_assets.runner.checks import check_names
from dkops_assets.tables.schema.layout import FORMAT

_FEEDS = 67  # each has a Bronze, a Silver and a Gold table
_DAYS = 365
_LOGGED_DAYS = 30
_DAYS_SINCE_CHECKPOINT = 10  # The average, as a run writes one every 20 commits.


def measure_report(bench: Bench) -> Figures:
    """Time a report on a year of 200 tables, and find the size of its page in MB."""
    feeds = [
        Feed(f"orders_{number}", NARROW, last_tier="gold", is_partitioned=False)
        for number in range(bench.scale_size(_FEEDS))
    ]
    side = bench.make_ours(f"report-{len(feeds)}", feeds)
    files = [bench.data.small_delivery(day) for day in range(1, _DAYS + 1)]
    for feed in feeds:
        _expect_daily_files(side, feed)
    side.save_state(lambda: _load_year(side, feeds, files), files, bench.accept_stale)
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


def _expect_daily_files(side: Ours, feed: Feed) -> None:
    """Give a feed a year of periods to judge. None is due yet, so that the report is all well."""
    since = datetime.now(UTC).date() - timedelta(days=_DAYS)
    file = side.root / f"ingestion/batch/{feed.name}.json"
    expect = {"every": "day", "since": since.isoformat(), "within": f"{2 * _DAYS}d"}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"expect": expect}))


def _load_year(side: Ours, feeds: Sequence[Feed], files: Sequence[Path]) -> None:
    """Load all files but the last, pad each table's log, and then load the last file."""
    for feed in feeds:
        side.land(feed, files[:-1])
    side.run()
    for entity in load_project(side.root).graph.entities.values():
        table = DeltaTable(str(entity.place.location))
        unchanged = {FORMAT: table.metadata().configuration[FORMAT]}
        for days_ago in range(_LOGGED_DAYS, 0, -1):
            table.alter.set_table_properties(unchanged, raise_if_not_exists=False)
            if days_ago == _DAYS_SINCE_CHECKPOINT:
                table.create_checkpoint()
    for feed in feeds:
        side.land(feed, files)
    side.run()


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
    if runs != [_DAYS + 2] * 3 * len(feeds) or not report["all_well"]:
        raise BenchmarkError(f"The report on {side.root} lacks runs, or has problems.")
