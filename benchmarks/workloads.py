"""What each workload runs.

Each function returns the figures of its sides, after checking that they did the same work.
`results.ROWS` names the figures that are published.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.bench import Bench, Figures
from benchmarks.commands import BenchmarkError, Finished
from benchmarks.contracts import Feed, write_gold_query
from benchmarks.data import (
    CHANGES,
    NARROW,
    NESTED,
    WIDE,
    count_changed_keys,
    count_delivered_keys,
    count_invalid_records,
    format_day,
)
from benchmarks.equality import require_equal
from benchmarks.sides import Dkops, DltWithDbt, Floor, Limit, Ours, Side

LARGE_FILE_ROWS = 5_000_000
_HUGE_FILE_ROWS = 50_000_000
_NESTED_ROWS = 1_000_000
_XML_ROWS = 1_000_000
_FEEDS = 10
_FEED_ROWS = 10_000
_CDC_KEYS = 2_000_000
_CDC_DAY = 31
_EARLY_DELIVERY = 10
_LATE_DELIVERY = 300


def measure_feeds(bench: Bench) -> Figures:
    """Time the first load of ten small feeds, to Gold."""
    sides = _land_small_feeds(bench, "feeds", [Limit, DltWithDbt, Dkops])
    return bench.take_turns(
        _time_first_loads(sides), partial(require_equal, sides, bench.scale_size(_FEED_ROWS))
    )


def measure_idle_run(bench: Bench) -> Figures:
    """Time a run of the ten feeds that finds nothing new."""
    sides = _land_small_feeds(bench, "idle", [DltWithDbt])
    for side in sides:
        side.save_state(side.run, sorted(side.root.glob("landing/*/*")), bench.accept_stale)

    def time_idle_run(side: Side) -> float:
        side.restore()
        if isinstance(side, Ours):
            return side.run_idle().seconds
        return side.run().seconds

    measures = {side.name: partial(time_idle_run, side) for side in sides}
    return bench.take_turns(measures, partial(require_equal, sides, bench.scale_size(_FEED_ROWS)))


def measure_csv(bench: Bench) -> Figures:
    """Time the load of a large CSV file to Bronze, and ours of the same rows in Spanish form."""
    rows = bench.scale_size(LARGE_FILE_ROWS)
    feed = Feed("orders", NARROW)
    sides = bench.make_sides(f"csv-{rows}", [feed], [Floor, Limit, DltWithDbt])
    for side in sides:
        side.land(feed, [bench.data.plain_csv("orders", NARROW, rows)])
    spanish = bench.make_ours(f"spanish-{rows}", [replace(feed, quarantines=True)])
    spanish.land(feed, [bench.data.spanish_csv("orders", rows)])

    def check() -> None:
        require_equal([*sides, spanish], rows)
        quarantined = spanish.open_quarantine(feed).count()
        if quarantined != count_invalid_records(rows):
            raise BenchmarkError(
                f"{quarantined:,} records are in quarantine, not {count_invalid_records(rows):,}."
            )

    return bench.take_turns(
        {"ours, Spanish": partial(_time_first_load, spanish)} | _time_first_loads(sides), check
    )


def measure_expectations(bench: Bench) -> Figures:
    """Time the load of a large CSV file to Bronze, with every limit of `expect` and with none."""
    rows = bench.scale_size(LARGE_FILE_ROWS)
    feed = Feed("orders", NARROW)
    limited = bench.make_ours(f"expect-{rows}", [replace(feed, has_limits=True)])
    plain = bench.make_ours(f"no-expect-{rows}", [feed])
    for side in (limited, plain):
        side.land(feed, [bench.data.plain_csv("orders", NARROW, rows)])
    measures = {
        "ours": partial(_time_first_load, limited),
        "no expectations": partial(_time_first_load, plain),
    }
    return bench.take_turns(measures, partial(require_equal, [limited, plain], rows))


def measure_json(bench: Bench) -> Figures:
    """Time the load of a large file of flat JSON lines to Bronze."""
    rows = bench.scale_size(LARGE_FILE_ROWS)
    feed = Feed("orders", NARROW, "json")
    sides = bench.make_sides(f"json-{rows}", [feed], [Floor])
    for side in sides:
        side.land(feed, [bench.data.plain_json("orders", NARROW, rows)])
    return bench.take_turns(_time_first_loads(sides), partial(require_equal, sides, rows))


def measure_nested_json(bench: Bench) -> Figures:
    """Time the load of JSON with a struct, an array, a DECIMAL and an undeclared key.

    Only the floor drops that key.
    """
    rows = bench.scale_size(_NESTED_ROWS)
    feed = Feed("orders", NESTED, "json")
    sides = bench.make_sides(f"nested-{rows}", [feed], [Floor])
    for side in sides:
        side.land(feed, [bench.data.nested_json("orders", rows)])

    def check() -> None:
        require_equal(sides, rows)
        if any(batch["_rescued_data"].null_count for batch in sides[0].read_rows("bronze", feed)):
            raise BenchmarkError(
                f"Every row of {sides[0].root} should keep its undeclared key in _rescued_data."
            )

    return bench.take_turns(_time_first_loads(sides), check)


def measure_xml(bench: Bench) -> Figures:
    """Time the load of an XML file to Bronze. The floor uses Spark's own XML reader."""
    rows = bench.scale_size(_XML_ROWS)
    feed = Feed("orders", NARROW, "xml")
    sides = bench.make_sides(f"xml-{rows}", [feed], [Floor])
    for side in sides:
        side.land(feed, [bench.data.plain_xml("orders", NARROW, rows)])
    return bench.take_turns(_time_first_loads(sides), partial(require_equal, sides, rows))


def measure_cdc_day(bench: Bench) -> Figures:
    """Time day 31 of a CDC feed, to Gold.

    The first 30 days were loaded in one run, and are still in Landing.
    """
    keys = bench.scale_size(_CDC_KEYS)
    feed = Feed("orders", CHANGES, last_tier="gold", is_cdc=True)
    sides = bench.make_sides(f"cdc-{keys}", [feed], [Floor, Limit])
    *history, today = [bench.data.changes(keys, day) for day in range(1, _CDC_DAY + 1)]

    def load_history(side: Side) -> None:
        side.land(feed, history)
        side.run(_CDC_DAY - 1)

    for side in sides:
        side.save_state(partial(load_history, side), history, bench.accept_stale)
        side.land(feed, [*history, today])

    _, new_keys_a_day = count_changed_keys(keys)
    measures = {side.name: partial(_time_next_day, side, _CDC_DAY, today) for side in sides}
    return bench.take_turns(
        measures, partial(require_equal, sides, keys + len(history) * new_keys_a_day)
    )


def measure_checked_cdc_day(bench: Bench) -> Figures:
    """Time a day of a CDC feed whose Silver has a warning check, after 300 days and after 30.

    The earlier days were loaded in one run.
    """
    keys = bench.scale_size(_CDC_KEYS)
    feed = Feed("orders", CHANGES, last_tier="silver", is_cdc=True, warns=True)
    _, new_keys_a_day = count_changed_keys(keys)
    short_history = max(1, bench.scale_size(_CDC_DAY - 1))
    measures = {}
    expected_rows = {}

    def load_history(side: Side, history: Sequence[Path]) -> None:
        side.land(feed, history)
        side.run(len(history))

    for name, days in {"ours": 10 * short_history, "after 30 days": short_history}.items():
        side = bench.make_ours(f"checked-cdc-{keys}-{days}", [feed])
        *history, today = [bench.data.changes(keys, day) for day in range(1, days + 2)]
        side.save_state(partial(load_history, side, history), history, bench.accept_stale)
        side.land(feed, [*history, today])
        measures[name] = partial(_time_next_day, side, days + 1, today)
        expected_rows[side] = keys + days * new_keys_a_day

    def check() -> None:
        for side, rows in expected_rows.items():
            require_equal([side], rows)

    return bench.take_turns(measures, check)


def measure_edit(bench: Bench) -> Figures:
    """Time `dkops run` after an edit of a Gold query.

    The command runs on a terminal, where the engine stays warm, and without a terminal.
    """
    rows = bench.scale_size(_FEED_ROWS)
    feed = Feed("orders_0", WIDE, last_tier="gold")
    warm = bench.make_ours(f"edit-warm-{rows}", [feed])
    cold = bench.make_ours(f"edit-cold-{rows}", [feed])
    for side in (warm, cold):
        side.land(feed, [bench.data.plain_csv(feed.name, WIDE, rows)])
    if not bench.rounds:
        return {}
    edits = {warm: count(1), cold: count(1)}

    def run(side: Ours) -> Finished:
        return side.call("run", "--date", format_day(1), on_terminal=side is warm)

    def time_edit(side: Ours) -> float:
        engine_before = side.find_engine()
        version_before = side.open_table("gold", feed).version()
        write_gold_query(side.root, feed, f"quantity >= {next(edits[side])}")
        finished = run(side)
        if side.open_table("gold", feed).version() == version_before:
            raise BenchmarkError(f"The edit did not change Gold in {side.root}.")
        if side is cold and not finished.started_spark:
            raise BenchmarkError(f"The cold command should have started Spark. See {side.root}.")
        if side is warm and (
            finished.started_spark or not engine_before or side.find_engine() != engine_before
        ):
            raise BenchmarkError(
                f"The command should have used the engine that the last one left. See {side.root}."
            )
        return finished.seconds

    warm.call("engine", "stop")  # an interrupted measurement may have left one
    try:
        # The first load is not timed. On the terminal, it leaves the engine running.
        for side in (cold, warm):
            side.empty()
            run(side)
        measures = {"ours": partial(time_edit, warm), "a cold command": partial(time_edit, cold)}
        return bench.take_turns(measures, partial(require_equal, [warm, cold], rows))
    finally:
        warm.call("engine", "stop")


def measure_late_delivery(bench: Bench) -> Figures:
    """Time the 300th delivery of 100 rows to a Bronze and a Silver, and the 10th.

    Each earlier one had its own run.
    """
    feed = Feed("orders", NARROW, last_tier="silver", is_partitioned=False)
    days = {"ours": bench.scale_size(_LATE_DELIVERY), "the 10th": bench.scale_size(_EARLY_DELIVERY)}
    measures = {}
    expected_rows = {}
    for name, unbounded_day in days.items():
        day = max(2, unbounded_day)  # a trial also needs a history
        side = bench.make_ours(f"delivery-{day}", [feed])
        *history, today = [bench.data.small_delivery(number) for number in range(1, day + 1)]
        side.save_state(partial(side.run_days, history), history, bench.accept_stale)
        side.land(feed, [*history, today])
        measures[name] = partial(_time_next_day, side, day, today)
        expected_rows[side] = count_delivered_keys(day)

    def check() -> None:
        for side, rows in expected_rows.items():
            require_equal([side], rows)

    return bench.take_turns(measures, check)


def measure_memory(bench: Bench) -> Figures:
    """Find the peak memory, in MB, of loading one CSV file of 50 million rows to Bronze."""
    rows = bench.scale_size(_HUGE_FILE_ROWS)
    feed = Feed("orders", NARROW)
    side = bench.make_ours(f"memory-{rows}", [feed])
    side.land(feed, [bench.data.plain_csv("orders", NARROW, rows)])
    measures = {"ours": partial(_find_peak_of_first_load, side)}
    return bench.take_turns(measures, partial(require_equal, [side], rows))


def measure_xml_memory(bench: Bench) -> Figures:
    """Find the peak memory, in MB, of loading one XML file of just over 1 GB to Bronze."""
    rows = bench.scale_size(LARGE_FILE_ROWS)
    feed = Feed("orders", NARROW, "xml")
    side = bench.make_ours(f"xml-memory-{rows}", [feed])
    side.land(feed, [bench.data.plain_xml("orders", NARROW, rows)])
    measures = {"ours": partial(_find_peak_of_first_load, side)}
    return bench.take_turns(measures, partial(require_equal, [side], rows))


def _land_small_feeds(bench: Bench, project: str, peers: Sequence[type[Side]]) -> list[Side]:
    """Return sides with ten feeds to Gold, each with one file in Landing."""
    rows = bench.scale_size(_FEED_ROWS)
    feeds = [
        Feed(f"orders_{number}", WIDE, last_tier="gold")
        for number in range(bench.scale_size(_FEEDS))
    ]
    sides = bench.make_sides(f"{project}-{len(feeds)}x{rows}", feeds, peers)
    for side in sides:
        for feed in feeds:
            side.land(feed, [bench.data.plain_csv(feed.name, WIDE, rows)])
    return sides


def _time_first_loads(sides: Sequence[Side]) -> dict[str, Callable[[], float]]:
    """Return, by side, a function that times a load into an empty lake."""
    return {side.name: partial(_time_first_load, side) for side in sides}


def _time_first_load(side: Side) -> float:
    side.empty()
    return side.run().seconds


def _find_peak_of_first_load(side: Side) -> float:
    """Return the peak memory, in MB, of a load into an empty lake."""
    side.empty()
    finished = side.run()
    print(f"  The load took {finished.seconds:.0f} s.", file=sys.stderr, flush=True)
    return finished.peak_mb


def _time_next_day(side: Side, day: int, new_file: Path) -> float:
    """Return the seconds of one day's run on the side's saved lake."""
    side.restore()
    return side.run(day, new_file.name).seconds
