"""The table: each workload's name, and the ratios that it must reach."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.feed_keys import VARIANTS
from benchmarks.workloads import Bench, Figures

REPEATS = 3


class Target(NamedTuple):
    title: str
    numerator: str
    denominator: str
    bound: str = ""  # "at least" or "at most"; without one, the ratio is only published
    ratio: float = 0
    unit: str = ""  # if it is not its workload's


class Workload(NamedTuple):
    measure: Callable[[Bench], Figures]
    targets: list[Target]
    unit: str = "s"
    repeats: int = REPEATS  # fewer make a trial


def _faster_than_dkops(title: str, times: float) -> list[Target]:
    return [Target(f"{title}, against DKOps", "DKOps", "ours", "at least", times)]


def _faster_than_the_release(title: str, times: float) -> list[Target]:
    return [Target(f"{title}, against the first release", "release", "ours", "at least", times)]


def _near_the_floor(title: str, times: float = 1.5) -> list[Target]:
    return [Target(f"{title}, against the floor", "ours", "floor", "at most", times)]


def _beside_the_limit(title: str) -> list[Target]:
    return [Target(f"{title}, against the limit", "ours", "limit")]


def _merge_at(size: str, title: str, bound: str = "", ratio: float = 0) -> Target:
    return Target(f"A merge into {title}", f"delta-spark, {size}", f"deltalake, {size}", bound, ratio)


def _memory(title: str, measure: Callable[[Bench], Figures]) -> Workload:
    """A peak is not a timing, so one run shows it."""
    return Workload(measure, [Target(f"Memory: {title}", "Python", "limit", "at most", 1)], "MB", repeats=1)


WORKLOADS = {
    "example": Workload(workloads.example, _faster_than_the_release("The example's first two days", 2.5)),
    "feeds": Workload(
        workloads.first_load,
        [*_faster_than_dkops("First load of 10 feeds", 8), *_beside_the_limit("First load of 10 feeds")],
    ),
    "csv": Workload(
        partial(workloads.large_file, "csv"),
        [*_near_the_floor("5 million rows of CSV"), *_beside_the_limit("5 million rows of CSV")],
    ),
    "json": Workload(partial(workloads.large_file, "json"), _near_the_floor("5 million rows of JSON")),
    "archives": Workload(
        partial(workloads.file_forms, ("gzip", "zip", "zstd"), workloads.LARGE_ROWS),
        [Target(f"5 million rows in {form}, against gzip", form, "gzip", "at most", 1.3) for form in ("zip", "zstd")],
    ),
    "parquet": Workload(
        partial(workloads.file_forms, ("microseconds", "nanoseconds"), workloads.LARGE_ROWS),
        [Target("5 million rows of Parquet with nanoseconds", "nanoseconds", "microseconds", "at most", 1.5)],
    ),
    "workbook": Workload(
        partial(workloads.file_forms, ("csv", "workbook"), workloads.WORKBOOK_ROWS),
        [Target("500,000 rows in a workbook, against CSV", "workbook", "csv", "at most", 2)],
    ),
    "cdc": Workload(
        workloads.cdc_day,
        [
            *_faster_than_dkops("Day 31 of a CDC feed", 6),
            *_near_the_floor("Day 31 of a CDC feed", 1.25),
            *_beside_the_limit("Day 31 of a CDC feed"),
            Target("The same day with ten times the history", "300 days", "ours", "at most", 1.5),
        ],
    ),
    "feed-keys": Workload(
        workloads.feed_keys_day,
        [
            target
            for variant, title in VARIANTS.items()
            for target in (
                Target(f"Day 31 with {title}, against the plain day", variant, "plain", "at most", 1.5),
                Target(
                    f"That day with {title} and ten times the history", f"{variant}, 300 days", variant, "at most", 1.5
                ),
            )
        ],
    ),
    "slices": Workload(
        workloads.sliced_step,
        [Target("Gold's step after 1% of the days of 20 million rows changed", "overwrite", "sliced", "at least", 5)],
    ),
    "export": Workload(
        workloads.export,
        [
            Target("5 million rows to 500 files, against Spark's own write", "ours", "Spark", "at most", 2),
            Target("Memory: that export", "Python", "limit", "at most", 1, "MB"),
        ],
    ),
    "erasure": Workload(
        workloads.erased_subjects,
        [Target("5 million rows of CSV with 10,000 erased subjects", "with the list", "without", "at most", 1.2)],
    ),
    "idle": Workload(workloads.nothing_new, _faster_than_dkops("10 feeds with nothing new and no JVM", 20)),
    "warm": Workload(workloads.small_delivery, _faster_than_the_release("A small delivery on the warm engine", 3)),
    "stores": Workload(
        workloads.stores,
        [
            _merge_at("a quarter", "a quarter of the largest small table"),
            _merge_at("at the limit", "the largest small table", "at least", 1),
            _merge_at("four times", "four times the largest small table"),
        ],
    ),
    "files": Workload(
        workloads.landed_files,
        [
            Target("Sensor tick at 100,000 files, against 10,000", "tick, many", "tick, few", "at most", 12),
            Target("Idle run at 100,000 files, against 10,000", "idle, many", "idle, few", "at most", 12),
        ],
    ),
    "contracts": Workload(
        workloads.many_contracts,
        [
            Target("Check of 1,000 contracts", "check", "bare parsing", "at most", 2),
            Target("Definitions of 1,000 contracts", "definitions", "bare assets", "at most", 2),
        ],
    ),
    "memory-feeds": _memory("10 feeds of 100,000 rows", workloads.feeds_memory),
    "memory-csv": _memory("50 million rows of CSV", partial(workloads.large_file_memory, "csv")),
    "memory-json": _memory("50 million rows of JSON", partial(workloads.large_file_memory, "json")),
    "memory-wrapped": _memory("5 million records in one wrapped array", workloads.wrapped_memory),
    "memory-cdc": _memory("day 31 with 20 million keys", workloads.cdc_memory),
    "memory-reference": _memory("that day with 20 million parents", workloads.reference_memory),
    "memory-files": _memory("1 million landed files", workloads.landed_files_memory),
    "memory-contracts": _memory("10,000 contracts", workloads.contracts_memory),
}
