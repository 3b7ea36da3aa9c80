"""The table: each workload's name, and the ratios that it must reach."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.workloads import Bench, Figures

REPEATS = 3


class Target(NamedTuple):
    title: str
    numerator: str
    denominator: str
    bound: str  # "at least" or "at most"
    ratio: float


class Workload(NamedTuple):
    measure: Callable[[Bench], Figures]
    targets: list[Target]
    unit: str = "s"
    repeats: int = REPEATS  # fewer make a trial


def _faster_than_dkops(title: str, times: float) -> list[Target]:
    return [Target(f"{title}, against DKOps", "DKOps", "ours", "at least", times)]


def _near_the_floor(title: str) -> list[Target]:
    return [Target(f"{title}, against the floor", "ours", "floor", "at most", 1.5)]


def _memory(title: str, measure: Callable[[Bench], Figures]) -> Workload:
    """A peak is not a timing, so one run shows it."""
    return Workload(measure, [Target(f"Memory: {title}", "Python", "limit", "at most", 1)], "MB", repeats=1)


WORKLOADS = {
    "feeds": Workload(workloads.first_load, _faster_than_dkops("First load of 10 feeds", 3)),
    "csv": Workload(partial(workloads.large_file, "csv"), _near_the_floor("5 million rows of CSV")),
    "json": Workload(partial(workloads.large_file, "json"), _near_the_floor("5 million rows of JSON")),
    "cdc": Workload(
        workloads.cdc_day,
        [
            *_faster_than_dkops("Day 31 of a CDC feed", 5),
            *_near_the_floor("Day 31 of a CDC feed"),
            Target("The same day with ten times the history", "300 days", "ours", "at most", 1.5),
        ],
    ),
    "idle": Workload(workloads.nothing_new, _faster_than_dkops("10 feeds with nothing new and no JVM", 20)),
    "warm": Workload(
        workloads.small_delivery, [Target("A small delivery on the warm engine", "warm", "cold", "at most", 1 / 3)]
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
    "memory-cdc": _memory("day 31 with 20 million keys", workloads.cdc_memory),
    "memory-files": _memory("1 million landed files", workloads.landed_files_memory),
    "memory-contracts": _memory("10,000 contracts", workloads.contracts_memory),
}
