"""The workload of `defer_to`: one edited Gold query in a project of 200 tables.

198 of the tables are Bronze, which loads without a JVM, so that production's lake is quick to
build. The first feed goes on to Silver and Gold.
"""

import json
from functools import partial

from deltalake import DeltaTable

from benchmarks.bench import Bench, Figures
from benchmarks.commands import BenchmarkError
from benchmarks.contracts import CATALOGS, Feed, write_files, write_gold_query
from benchmarks.data import NARROW, format_day
from benchmarks.folders import discard
from benchmarks.sides import Ours

_FEEDS = 198
_ROWS = 2_000  # of each feed, on the side with less data
_EDITED = Feed("orders_0", NARROW, last_tier="gold")
_DEV_LAKE = "dev-lake"
_PROJECT_FILE = {
    "default_env": "prod",
    "environments": {
        "prod": {"catalogs": CATALOGS},
        "dev": {"defer_to": "prod", "catalogs": CATALOGS, "paths": {"lake": _DEV_LAKE}},
    },
}


def measure_deferred_edit(bench: Bench) -> Figures:
    """Time the first run of a deferring environment after an edit, at two sizes of production."""
    others = [Feed(f"orders_{number}", NARROW) for number in range(1, bench.scale_size(_FEEDS))]
    feeds = [_EDITED, *others]
    rows = bench.scale_size(_ROWS)
    measures = {
        "ours": partial(_time_edit, _build_production(bench, feeds, 10 * rows)),
        "a tenth of the data": partial(_time_edit, _build_production(bench, feeds, rows)),
    }
    # The sides hold different rows, so there is nothing to compare. Each round checks its own work.
    return bench.take_turns(measures, check=lambda: None)


def _build_production(bench: Bench, feeds: list[Feed], rows: int) -> Ours:
    """Return a side whose production has loaded this many rows into each feed."""
    side = bench.make_ours(f"defer-{len(feeds)}x{rows}", feeds)
    write_files(side.root, {"dkops.yaml": _PROJECT_FILE})
    file = bench.data.plain_csv(_EDITED.name, NARROW, rows)
    for feed in feeds:
        side.land(feed, [file])
    side.save_state(side.run, [file], bench.accept_stale)
    side.restore()
    return side


def _time_edit(side: Ours) -> float:
    """Edit the Gold query, and return how long a run takes in an empty development lake.

    Raises:
        BenchmarkError: The run built another table than that Gold, or left the Gold empty.
    """
    gold = f"gold_{_EDITED.name}"
    lake = side.root / _DEV_LAKE
    discard(lake)
    write_gold_query(side.root, _EDITED, "quantity >= 1")
    finished = side.call("run", "--env", "dev", "--json", "--date", format_day(1))

    assets = json.loads(finished.output)["assets"]
    built = [asset["entity"] for asset in assets if asset["status"] != "deferred"]
    stored = [log.parent for log in lake.rglob("_delta_log") if "_ops" not in log.parts]
    if built != [gold] or len(stored) != 1 or not DeltaTable(stored[0]).file_uris():
        raise BenchmarkError(f"Only {gold} should be built in {lake}, with rows. Built: {built}.")
    return finished.seconds
