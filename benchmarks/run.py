"""Measures the workloads, stores their figures in results.json, and prints a Markdown table."""

import argparse
import os
import platform
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from benchmarks import cluster, deferral, report, workloads
from benchmarks.bench import Bench, Figures
from benchmarks.commands import BenchmarkError
from benchmarks.results import format_table, read_results, store_result
from benchmarks.sides import Dkops, DltWithDbt, Floor, Limit
from dkops_assets import DkopsError
from dkops_assets.engine.jvm.jars import fetch_jars, list_required_jars

WORKLOADS = {
    "csv": workloads.measure_csv,
    "expect": workloads.measure_expectations,
    "json": workloads.measure_json,
    "nested": workloads.measure_nested_json,
    "xml": workloads.measure_xml,
    "feeds": workloads.measure_feeds,
    "idle": workloads.measure_idle_run,
    "cdc": workloads.measure_cdc_day,
    "checked-cdc": workloads.measure_checked_cdc_day,
    "edit": workloads.measure_edit,
    "defer": deferral.measure_deferred_edit,
    "deliveries": workloads.measure_late_delivery,
    "report": report.measure_report,
    "memory": workloads.measure_memory,
    "xml-memory": workloads.measure_xml_memory,
    "cluster": cluster.measure_driver_share,
}
_MEASURED_ONCE = ("memory", "xml-memory", "cluster")  # these are no timings
_ROUNDS = 3
_HERE = Path(__file__).resolve().parent
_RESULTS = _HERE / "results.json"


def main() -> int:
    """Measure the chosen workloads, and return the exit status.

    The status is 1 if a workload could not be measured. A missed target is only a result.
    """
    arguments = _parse_arguments()
    if arguments.table:
        print(format_table({name: {} for name in WORKLOADS} | read_results(_RESULTS)))
        return 0
    bench = Bench(
        work=arguments.work.resolve(),
        rounds=0 if arguments.prepare else arguments.rounds,
        scale=arguments.scale,
        against=arguments.against,
        without=arguments.without,
        accept_stale=arguments.accept_stale,
    )
    is_trial = bench.scale != 1 or bench.rounds < _ROUNDS or bool(bench.without)
    bench.work.mkdir(parents=True, exist_ok=True)
    results = {}
    try:
        with FileLock(bench.work / "lock", blocking=False):
            fetch_jars(list_required_jars([]))  # no timed run should download them
            for name in arguments.only:
                results[name] = _measure(name, bench)
                if not is_trial:
                    store_result(_RESULTS, name, results[name] or {})
    except Timeout:
        sys.exit(
            "Another benchmark is running here, and two would spoil each other's times. "
            "Wait for it."
        )
    except DkopsError as error:
        sys.exit(str(error))
    if not arguments.prepare:
        print(format_table({name: figures or {} for name, figures in results.items()}, is_trial))
        print(f"\n{_describe_machine()}")
    return int(None in results.values())


def _parse_arguments() -> argparse.Namespace:
    peers = [kind.name for kind in (Dkops, DltWithDbt, Floor, Limit)]
    parser = argparse.ArgumentParser("python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        choices=WORKLOADS,
        default=list(WORKLOADS),
        metavar="NAME",
        help=", ".join(WORKLOADS),
    )
    add(
        "--rounds",
        type=int,
        default=_ROUNDS,
        metavar="N",
        help=f"Fewer than {_ROUNDS} make a trial.",
    )
    add(
        "--scale",
        type=float,
        default=1,
        metavar="F",
        help="Multiplies every size, which makes a trial.",
    )
    add(
        "--without",
        nargs="+",
        choices=peers,
        default=[],
        help="Leaves sides out, which makes a trial.",
    )
    add(
        "--against",
        metavar="COMMIT",
        help="Adds this product at a commit as a side, which is printed but not stored.",
    )
    add(
        "--prepare",
        action="store_true",
        help="Builds the files, environments and lakes, and measures nothing.",
    )
    add(
        "--accept-stale",
        action="store_true",
        help="Keeps saved lakes although the code that built them has changed.",
    )
    add(
        "--work",
        type=Path,
        default=_HERE / ".work",
        metavar="FOLDER",
        help="Holds all that --prepare builds.",
    )
    add("--table", action="store_true", help="Prints the stored results, and measures nothing.")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.scale < float("inf"):
        parser.error("--rounds and --scale must be above zero.")
    return arguments


def _measure(name: str, bench: Bench) -> Figures | None:
    """Return a workload's figures, or None after printing why it failed, so that others run."""
    if name in _MEASURED_ONCE:
        bench = replace(bench, rounds=min(bench.rounds, 1))
    print(f"{name} (load average {os.getloadavg()[0]:.1f})", file=sys.stderr, flush=True)
    began = time.monotonic()
    figures = None
    try:
        figures = WORKLOADS[name](bench)
    except (BenchmarkError, DkopsError) as error:
        print(f"{name} failed: {error}", file=sys.stderr)
    except Exception:  # noqa: BLE001 - it is printed, and sets the exit status
        traceback.print_exc()
    print(f"  {(time.monotonic() - began) / 60:.1f} minutes in all", file=sys.stderr, flush=True)
    return figures


def _describe_machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{os.cpu_count()} cores, {memory:.0f} GiB"
    return f"{hardware}, {platform.platform()}, Python {platform.python_version()}"


if __name__ == "__main__":
    sys.exit(main())
