"""Runs a whole command, and reports its time, its memory and whether it started Spark."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from dkops_assets.engine.class_archive import no_build

_SAMPLE_SECONDS = 0.2
_CHOOSE_ANOTHER_ENGINE = ("SPARK_", "PYSPARK_", "DAGSTER_HOME", "DKOPS_ENV", "DATABRICKS_")


class BenchmarkError(Exception):
    """A side failed, or did other work than its peers."""


@dataclass
class Finished:
    seconds: float = 0
    python_mb: float = 0  # the peak of all its processes together, bar Java's
    started_spark: bool = False
    output: str = ""


def execute(command: Sequence[object], folder: Path, variables: dict[str, str] | None = None) -> Finished:
    """Standard error goes to `last.log` in the folder."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_CHOOSE_ANOTHER_ENGINE)}
    # Installed code has its bytecode. A checkout writes its own, or it alone would be compiled at every start.
    environment = inherited | {"TZ": "UTC", "PYTHONDONTWRITEBYTECODE": ""} | (variables or {})
    line, log = list(map(str, command)), folder / "last.log"
    finished, ended = Finished(), threading.Event()
    with no_build():  # the class archive of an earlier command would be built beside this one
        os.sync()  # so that no side pays for the writes of the one before
    with log.open("w") as errors, tempfile.TemporaryFile() as output:  # a JVM that lingers would hold a pipe open
        began = time.perf_counter()
        with subprocess.Popen(
            line, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        ) as process:
            watcher = threading.Thread(target=_watch, args=(psutil.Process(process.pid), finished, ended))
            watcher.start()
            try:
                process.wait()
                finished.seconds = time.perf_counter() - began
            finally:
                ended.set()
                watcher.join()
        output.seek(0)
        finished.output = output.read().decode(errors="replace")
    if process.returncode:
        said = f"{finished.output[-500:]}\n{log.read_text(errors='replace')[-1500:]}".strip()
        raise BenchmarkError(f"{Path(line[0]).name} ended with status {process.returncode}. See {log}.\n{said}")
    return finished


def _watch(root: psutil.Process, finished: Finished, ended: threading.Event) -> None:
    while not ended.wait(_SAMPLE_SECONDS):
        resident, processes = 0, []
        with suppress(psutil.NoSuchProcess):  # it ended during the sample
            processes = [root, *root.children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                # Not by name: a child that the JVM is spawning has the JVM's memory, and the name of a thread.
                if (line := process.cmdline()) and Path(line[0]).name != "java":
                    resident += process.memory_info().rss
                elif "org.apache.spark.deploy.SparkSubmit" in line:
                    finished.started_spark = True
        finished.python_mb = max(finished.python_mb, resident / 1e6, _high_water_mb(root))


def _high_water_mb(process: psutil.Process) -> float:
    """Linux keeps the peak that samples can miss."""
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024 / 1e6
    return 0
