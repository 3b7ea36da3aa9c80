"""Measures the workloads, merges the verdicts into results.json, and prints them as a Markdown table."""

import argparse
import os
import platform
import sys
import time
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from benchmarks.commands import BenchmarkError
from benchmarks.results import Result, as_markdown, judge, merge, stored
from benchmarks.scenes import Scenes
from benchmarks.targets import REPEATS, WORKLOADS
from benchmarks.workloads import Bench
from dkops_assets import DkopsError
from dkops_assets.engine.jars import fetch, jars_for

_HERE = Path(__file__).resolve().parent
_WORK, _RESULTS = _HERE / ".work", _HERE / "results.json"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME", help=", ".join(WORKLOADS))
    add("--repeats", type=int, default=REPEATS, metavar="N", help=f"Fewer than {REPEATS} make a trial.")
    add("--scale", type=float, default=1, metavar="F", help="Multiplies every size, which makes a trial.")
    add("--short-dkops-history", action="store_true", help="Leave DKOps one day of Bronze before day 31, not 30.")
    add("--table", action="store_true", help="Print the stored results, and measure nothing.")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or not 0 < arguments.scale < float("inf"):
        parser.error("--repeats and --scale must be above zero.")
    return arguments


def _measure(name: str, bench: Bench) -> list[Result]:
    workload, began = WORKLOADS[name], time.monotonic()
    reasons = {
        f"scale {bench.scale:g}": bench.scale != 1,
        f"{bench.repeats} of {workload.repeats} runs": bench.repeats < workload.repeats,
    }
    trial = ", ".join(reason for reason, holds in reasons.items() if holds)
    note = "DKOps with one day of Bronze" if name == "cdc" and bench.scenes.short_dkops_history else ""
    print(f"{name} (load average {os.getloadavg()[0]:.1f})", file=sys.stderr, flush=True)
    try:
        figures = workload.measure(bench)
    except (BenchmarkError, DkopsError, OSError) as error:
        print(f"{name} failed: {error}", file=sys.stderr)
        figures, note = {}, str(error).partition("\n")[0]
    print(f"  {(time.monotonic() - began) / 60:.1f} minutes in all", file=sys.stderr, flush=True)
    return [judge(target, target.unit or workload.unit, figures, trial, note) for target in workload.targets]


def main() -> int:
    """The status is 1 if a workload could not be measured. A missed target is a result."""
    arguments = _arguments()
    if arguments.table:
        print(as_markdown(stored(_RESULTS)))
        return 0
    bench = Bench(Scenes(_WORK, arguments.short_dkops_history), arguments.repeats, arguments.scale)
    _WORK.mkdir(exist_ok=True)
    results: list[Result] = []
    try:
        with FileLock(_WORK / "lock", blocking=False):
            fetch(jars_for([]))  # no timed run should download them
            for name in arguments.only:
                measured = _measure(name, bench)
                merge(_RESULTS, measured)
                results += measured
    except Timeout:
        sys.exit("Another benchmark is running here, and two would spoil each other's times. Wait for it.")
    except DkopsError as error:
        sys.exit(str(error))
    print(as_markdown(results))
    memory = psutil.virtual_memory().total / 2**30
    print(f"\n{os.cpu_count()} cores, {memory:.0f} GiB, {platform.platform()}, Python {platform.python_version()}")
    return int(any(result.ratio is None for result in results))


if __name__ == "__main__":
    sys.exit(main())
