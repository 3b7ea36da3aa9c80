"""What each workload runs. Each returns the figures of its sides, after checking that they did the same work."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from benchmarks.commands import BenchmarkError, Finished, execute
from benchmarks.data import WIDE, date_of
from benchmarks.equality import require_equal
from benchmarks.example import require_equal_gold, two_days
from benchmarks.feed_keys import VARIANTS, cdc_variant
from benchmarks.folders import discard
from benchmarks.scenes import LAST_DAY, Scenes, keys_on_last_day
from benchmarks.serving import EXPORTED_FILES, erasing_project, exporting_project, sliced_project
from benchmarks.sides import JOBS, Dkops, Floor, Limit, Ours, Release, Side
from dkops_assets.tables.data_files import SMALL_BYTES

Figures = dict[str, list[float]]

FEEDS, FEED_ROWS, DELIVERY_ROWS = 10, 10_000, 100
LARGE_ROWS, KEYS, FILES, CONTRACTS = 5_000_000, 2_000_000, 100_000, 1000
WORKBOOK_ROWS, SLICED_ROWS, ERASED, PYTHON_MB = 500_000, 20_000_000, 10_000, 600


@dataclass(frozen=True)
class Bench:
    scenes: Scenes
    repeats: int
    scale: float

    def sized(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def interleave(self, sides: dict[str, Callable[[], float]]) -> Figures:
        """Each round runs every side once, so that a drift of the machine reaches all alike."""
        figures: Figures = {name: [] for name in sides}
        for number in range(1, self.repeats + 1):
            for name, measure in sides.items():
                figures[name].append(measure())
                print(f"  {number}/{self.repeats} {name}: {figures[name][-1]:.2f} s", file=sys.stderr, flush=True)
        return figures


def _timed(reset: Callable[[], None], run: Callable[[], Finished]) -> Callable[[], float]:
    def measure() -> float:
        reset()
        return run().seconds

    return measure


def _job(side: Side, name: str, *arguments: str) -> Finished:
    return execute([sys.executable, JOBS / f"{name}.py", *arguments], side.root)


def _feeds(bench: Bench) -> tuple[Ours, Dkops, int]:
    number, rows = bench.sized(FEEDS), bench.sized(FEED_ROWS)
    return bench.scenes.feeds(Ours, number, rows), bench.scenes.feeds(Dkops, number, rows), rows


def _first_loads(bench: Bench, sides: dict[str, Side], rows: int) -> Figures:
    figures = bench.interleave({name: _timed(side.empty, side.run) for name, side in sides.items()})
    require_equal(list(sides.values()), rows)
    return figures


def example(bench: Bench) -> Figures:
    ours, release = (bench.scenes.side(kind, "example", []) for kind in (Ours, Release))
    assert isinstance(release, Release)
    sides = {"ours": ours, "release": release}
    figures = bench.interleave({name: partial(two_days, side, release.example) for name, side in sides.items()})
    require_equal_gold(ours.root, release.root)
    return figures


def stores(bench: Bench) -> Figures:
    side, limit = bench.scenes.side(Ours, "stores", []), bench.sized(SMALL_BYTES)
    side.empty()
    sizes = {"a quarter": limit // 4, "at the limit": limit, "four times": limit * 4}
    return dict(json.loads(_job(side, "stores", str(bench.repeats), json.dumps(sizes)).output))


def first_load(bench: Bench) -> Figures:
    ours, dkops, rows = _feeds(bench)
    sides: dict[str, Side] = {"ours": ours, "limit": bench.scenes.feeds(Limit, len(ours.feeds), rows), "DKOps": dkops}
    figures = _first_loads(bench, sides, rows)
    ours.save()
    dkops.save()
    return figures


def nothing_new(bench: Bench) -> Figures:
    ours, dkops, rows = _feeds(bench)
    ours.prepare(ours.run)
    dkops.prepare(dkops.run)
    figures = bench.interleave({"ours": _timed(ours.restore, ours.run_idle), "DKOps": _timed(dkops.restore, dkops.run)})
    require_equal([ours, dkops], rows)
    return figures


def large_file(format: str, bench: Bench) -> Figures:
    rows = bench.sized(LARGE_ROWS)
    kinds: dict[str, type[Side]] = {"ours": Ours, "floor": Floor, **({"limit": Limit} if format == "csv" else {})}
    return _first_loads(
        bench, {name: bench.scenes.large_file(kind, format, rows) for name, kind in kinds.items()}, rows
    )


def file_forms(forms: tuple[str, ...], rows: int, bench: Bench) -> Figures:
    rows = bench.sized(rows)
    return _first_loads(bench, {form: bench.scenes.saved_as(form, rows) for form in forms}, rows)


def _last_day(side: Side) -> Callable[[], float]:
    if isinstance(side, Floor):
        return _timed(side.restore, partial(side.run, LAST_DAY, f"{date_of(LAST_DAY)}.csv"))
    return _timed(side.restore, partial(side.run, LAST_DAY))


def cdc_day(bench: Bench) -> Figures:
    keys, after = bench.sized(KEYS), bench.scenes.cdc
    sides: dict[str, Side] = {
        "ours": after(Ours, keys),
        "floor": after(Floor, keys),
        "limit": after(Limit, keys),
        "300 days": after(Ours, keys, months=10),
        "DKOps": after(Dkops, keys),
    }
    figures = bench.interleave({name: _last_day(side) for name, side in sides.items()})
    require_equal(list(sides.values()), keys_on_last_day(keys))
    return figures


def feed_keys_day(bench: Bench) -> Figures:
    keys = bench.sized(KEYS)
    sides = {
        f"{variant}{suffix}": cdc_variant(bench.scenes, variant, keys, months)
        for variant in ("plain", *VARIANTS)
        for suffix, months in {"": 1, ", 300 days": 10}.items()
        if variant in VARIANTS or months == 1
    }
    figures = bench.interleave({name: _timed(side.restore, side.run_last_day) for name, side in sides.items()})
    require_equal(list(sides.values()), keys_on_last_day(keys))
    return figures


def small_delivery(bench: Bench) -> Figures:
    """Both sides take the same run of deliveries, since a table restored under a running engine is another test."""
    rows, scenes = bench.sized(FEED_ROWS), bench.scenes
    ours, release = (scenes.feeds(kind, 1, rows, "warm") for kind in (Ours, Release))
    days = {ours: count(2), release: count(2)}

    def deliver(side: Ours) -> float:
        day = next(days[side])
        side.land(side.feeds[0], scenes.data.orders("delivery", WIDE, min(rows, DELIVERY_ROWS), day=day))
        finished = side.run(day)
        if finished.started_spark:
            raise BenchmarkError(f"The run should not have started a Spark of its own. See {side.root}.")
        return finished.seconds

    with ExitStack() as engines:
        for side in days:  # untimed: the first load, and one delivery
            side.empty()
            engines.enter_context(side.warm())
            side.run()
            deliver(side)
        figures = bench.interleave({"ours": partial(deliver, ours), "release": partial(deliver, release)})
    require_equal([ours, release], rows)
    return figures


def sliced_step(bench: Bench) -> Figures:
    side = sliced_project(bench.scenes)
    side.empty()
    with side.warm():
        return dict(json.loads(_job(side, "slices", str(bench.sized(SLICED_ROWS)), str(bench.repeats)).output))


def export(bench: Bench) -> Figures:
    side, peaks = exporting_project(bench.scenes, rows := bench.sized(LARGE_ROWS)), []
    side.prepare(lambda: side.command("run", "--select", "+gold_orders"))

    def ours() -> float:
        side.restore()
        discard(side.root / "site")
        finished = side.command("run", "--select", "site")
        peaks.append(finished.python_mb)
        return finished.seconds

    figures = bench.interleave({"ours": ours, "Spark": lambda: _job(side, "partitioned_write", "by-spark").seconds})
    for folder in ("site", "by-spark"):
        lines = [file.read_bytes().count(b"\n") - 1 for file in (side.root / folder).rglob("*.csv")]
        if (len(lines), sum(lines)) != (min(rows, EXPORTED_FILES), rows):
            raise BenchmarkError(f"{side.root / folder} has {sum(lines):,} rows in {len(lines)} files.")
    side.command(
        "run", "--select", "site", variables={"JAVA_HOME": str(side.root / "no-java")}
    )  # fails if it needs one
    return figures | {"Python": peaks, "limit": [PYTHON_MB]}


def erased_subjects(bench: Bench) -> Figures:
    rows, lists = bench.sized(LARGE_ROWS), {"with the list": ERASED, "without": 0}
    sides = {name: erasing_project(bench.scenes, rows, subjects) for name, subjects in lists.items()}
    figures = bench.interleave({name: _timed(side.restore, side.run) for name, side in sides.items()})
    kept, every = (
        DeltaTable(side.location("bronze", side.feeds[0])).to_pyarrow_table(columns=["customer"])[0]
        for side in sides.values()
    )
    is_listed = pc.is_in(every, pa.array([f"customer-{number}" for number in range(ERASED)]))
    if not kept.sort().equals(every.filter(pc.invert(is_listed)).sort()):
        raise BenchmarkError("The load with the list should lack exactly the rows of the erased customers.")
    return figures


def landed_files(bench: Bench) -> Figures:
    measures = {}
    for name, files in {"many": bench.sized(FILES), "few": bench.sized(FILES // 10)}.items():
        side = bench.scenes.landed_files(files)
        side.prepare(side.run)
        side.restore()
        require_equal([side], files)
        measures[f"idle, {name}"] = _timed(side.restore, side.run_idle)
        measures[f"tick, {name}"] = partial(_tick_seconds, side)
    return bench.interleave(measures)


def _tick_seconds(side: Ours) -> float:
    """The tick alone: a sensor's process is already running, and start-up would hide the growth."""
    return float(_job(side, "sensor_tick").output)


def many_contracts(bench: Bench) -> Figures:
    side = bench.scenes.contracts(bench.sized(CONTRACTS))
    loaded = _job(side, "definitions", "shape.json").output

    def load(job: str, *arguments: str) -> float:
        finished = _job(side, job, *arguments)
        if finished.output != loaded:
            raise BenchmarkError(f"{job} loaded {finished.output.strip()}, and not {loaded.strip()}.")
        return finished.seconds

    return bench.interleave(
        {
            "check": lambda: side.command("check").seconds,
            "bare parsing": lambda: _job(side, "bare_parsing").seconds,
            "definitions": partial(load, "definitions"),
            "bare assets": partial(load, "bare_assets", "shape.json"),
        }
    )


def _peak(*runs: Finished) -> Figures:
    return {"Python": [max(run.python_mb for run in runs)], "limit": [PYTHON_MB]}


def _first_load_memory(side: Ours, rows: int, *then: Callable[[], Finished]) -> Figures:
    side.empty()
    figures = _peak(side.run(), *(run() for run in then))
    require_equal([side], rows)
    side.empty()
    return figures


def feeds_memory(bench: Bench) -> Figures:
    rows = bench.sized(10 * FEED_ROWS)
    side = bench.scenes.feeds(Ours, bench.sized(FEEDS), rows)
    return _first_load_memory(side, rows, side.run_idle)


def large_file_memory(format: str, bench: Bench) -> Figures:
    rows = bench.sized(10 * LARGE_ROWS)
    return _first_load_memory(bench.scenes.large_file(Ours, format, rows), rows)


def wrapped_memory(bench: Bench) -> Figures:
    rows = bench.sized(LARGE_ROWS)
    return _first_load_memory(bench.scenes.saved_as("wrapped", rows), rows)


def landed_files_memory(bench: Bench) -> Figures:
    files = bench.sized(10 * FILES)
    side = bench.scenes.landed_files(files)
    return _first_load_memory(side, files, side.run_idle, partial(_job, side, "sensor_tick"))


def cdc_memory(bench: Bench) -> Figures:
    keys = bench.sized(10 * KEYS)
    side = bench.scenes.cdc(Ours, keys)
    side.restore()
    figures = _peak(side.run(LAST_DAY))
    require_equal([side], keys_on_last_day(keys))
    return figures


def reference_memory(bench: Bench) -> Figures:
    keys = bench.sized(10 * KEYS)
    side = cdc_variant(bench.scenes, "reference", keys, 1)
    side.restore()
    figures = _peak(side.run_last_day())
    require_equal([side], keys_on_last_day(keys))
    return figures


def contracts_memory(bench: Bench) -> Figures:
    side = bench.scenes.contracts(bench.sized(10 * CONTRACTS))
    return _peak(side.command("check"), _job(side, "definitions"))
