"""Runs a side's command, and reports its time, its memory and whether it started Spark."""

import os
import select
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from dkops_assets.engine.jvm.class_archive import block_archive_builds

_SAMPLE_SECONDS = 0.2
# The caller's variables that would choose another engine or environment, or keep an engine from
# staying warm.
_HIDDEN_PREFIXES = ("SPARK_", "PYSPARK_", "DAGSTER_HOME", "DKOPS_ENV", "DATABRICKS_")
_HIDDEN_NAMES = ("CI", "PYTHONPATH")
_COMMON_VARIABLES = {
    "TZ": "UTC",
    # Installed code has its bytecode, so a checkout may write its own.
    "PYTHONDONTWRITEBYTECODE": "",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class BenchmarkError(Exception):
    """A side failed, or did other work than its peers."""


@dataclass
class Finished:
    """What was measured of a command that has ended. `output` is its standard output."""

    seconds: float = 0
    peak_mb: float = 0  # the resident size of all its processes together, Java included
    started_spark: bool = False
    output: str = ""


def execute(
    command: Sequence[object],
    folder: Path,
    variables: dict[str, str] | None = None,
    on_terminal: bool = False,
) -> Finished:
    """Run a command to its end.

    Args:
        command: The program and its arguments.
        folder: The working directory. Standard error is kept there, in `last.log`.
        variables: Are added to the command's environment.
        on_terminal: Give the command a pseudo-terminal. All that it prints then goes to `last.log`.

    Raises:
        BenchmarkError: The exit status is not 0.
    """
    arguments = list(map(str, command))
    environment = _inherit_environment() | _COMMON_VARIABLES | (variables or {})
    log = folder / "last.log"
    finished = Finished()
    # The class archive of an earlier command would otherwise be built beside this one.
    with block_archive_builds():
        os.sync()  # so that no side pays for the writes of the one before
    # Output goes to a file, since a JVM that lingers would hold a pipe open.
    with log.open("wb") as errors, tempfile.TemporaryFile() as output, ExitStack() as stack:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
        if on_terminal:
            streams = stack.enter_context(_open_terminal(errors))
        began = time.perf_counter()
        with subprocess.Popen(arguments, cwd=folder, env=environment, **streams) as process:
            stack.enter_context(_sample_processes(psutil.Process(process.pid), finished))
        finished.seconds = time.perf_counter() - began
        output.seek(0)
        finished.output = output.read().decode(errors="replace")
    if process.returncode:
        last_words = f"{finished.output[-1000:]}\n{log.read_text(errors='replace')[-1500:]}".strip()
        program = Path(arguments[0]).name
        raise BenchmarkError(
            f"{program} ended with status {process.returncode}. See {log}.\n{last_words}"
        )
    return finished


def _inherit_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_HIDDEN_PREFIXES) and name not in _HIDDEN_NAMES
    }


@contextmanager
def _open_terminal(log: BinaryIO) -> Iterator[dict[str, Any]]:
    """Yield the `Popen` arguments for a new terminal, whose screen is copied to `log`."""
    screen, terminal = os.openpty()
    ended = threading.Event()

    def copy_screen() -> None:
        while True:
            readable, _, _ = select.select([screen], [], [], _SAMPLE_SECONDS)
            if readable:
                log.write(os.read(screen, 65536))
            elif ended.is_set():
                return

    reader = threading.Thread(target=copy_screen)
    reader.start()
    try:
        yield {"preexec_fn": partial(os.login_tty, terminal)}
    finally:
        ended.set()
        reader.join()
        os.close(terminal)
        os.close(screen)


@contextmanager
def _sample_processes(root: psutil.Process, finished: Finished) -> Iterator[None]:
    """Record in `finished` what a process and its descendants do, until the block ends."""
    ended = threading.Event()

    def keep_sampling() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            with suppress(psutil.NoSuchProcess):  # the command has just ended
                _take_sample(root, finished)

    sampler = threading.Thread(target=keep_sampling)
    sampler.start()
    try:
        yield
    finally:
        ended.set()
        sampler.join()


def _take_sample(root: psutil.Process, finished: Finished) -> None:
    """Update the peak memory in `finished`, and note whether a Spark is running below `root`."""
    resident_bytes = 0
    java_commands = []
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):  # it ended during the sample
            command = process.cmdline()
            if command in java_commands:
                # A child that the JVM is spawning shares the JVM's memory and command line.
                continue
            if command and Path(command[0]).name == "java":
                java_commands.append(command)
            resident_bytes += process.memory_info().rss
    if any("org.apache.spark.deploy.SparkSubmit" in command for command in java_commands):
        finished.started_spark = True
    finished.peak_mb = max(finished.peak_mb, resident_bytes / 1e6, _read_high_water_mb(root))


def _read_high_water_mb(process: psutil.Process) -> float:
    """Return the peak that Linux keeps for a process (samples can miss it), or 0 without one."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024 / 1e6
    return 0
