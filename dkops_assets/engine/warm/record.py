"""Finds a project's warm engine, talks to it and ends it, without importing Spark.

The *record* is a private file in the project's `.dkops/` folder, called `home` here. It names the
engine's folder, in which only its user can reach the engine's socket. The record is also the
engine's permission to stay: once it is deleted or names another engine, the engine ends when idle.
`client.py`, `server.py` and `dkops engine` call this module.
"""

import json
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from filelock import FileLock

from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import EngineError

FOLDER_PREFIX = "dkops-engine-"
SOCKET = "socket"
_ANSWER_SECONDS = 10
_STOP_SECONDS = 30


class Record(NamedTuple):
    """The content of the record file.

    Attributes:
        home: The project's `.dkops/`, so that a copy of the project does not use this engine.
        folder: The temporary folder that holds the socket, and what Spark spills.
        identity: A digest of all that the JVM was started with.
        working_directory: Where the engine was started.
        dev: The process of the `dkops dev` that keeps the engine, or empty text.
    """

    home: str
    folder: str
    identity: str
    working_directory: str
    dev: str


class Status(NamedTuple):
    """What an engine says of itself. It is `busy` while a command has its JVM."""

    pid: int
    busy: bool
    stops_in_seconds: int | None  # None while it is busy, or if `dkops dev` keeps it
    log: str


def record_file(home: Path) -> Path:
    """Return where this user's record is. Users who share a project have an engine each."""
    return home / f"engine-{os.getuid()}.json"


def record_lock(home: Path) -> FileLock:
    """Return the lock that is held, briefly, by whoever changes the record."""
    return FileLock(record_file(home).with_suffix(".lock"))


def read_record(home: Path) -> Record | None:
    """Return the record, unless it is missing, damaged, another user's or another project's."""
    file = record_file(home)
    try:
        record = Record(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    if record.home != str(home) or not _is_owned_by_user(file):
        return None
    return record


def write_record(record: Record) -> None:
    """Replace the record file in one step, with a file that only this user can read."""
    file = record_file(Path(record.home))
    partial = file.with_suffix(".tmp")
    partial.unlink(missing_ok=True)
    partial.touch(mode=0o600)
    partial.write_text(json.dumps(record._asdict()))
    partial.replace(file)


def remove_record(record: Record) -> None:
    """Delete this record, unless that of a newer engine has taken its place."""
    home = Path(record.home)
    # Checked before locking too, as the lock would bring back the folder of a deleted project.
    if read_record(home) != record:
        return
    with record_lock(home):
        if read_record(home) == record:
            record_file(home).unlink(missing_ok=True)


def connect(record: Record) -> socket.socket | None:
    """Return a connection to the engine. If it was killed, remove its folder and return None.

    The result is also None if the record names a folder that is not an engine's of this user. Such
    a folder is left alone.
    """
    folder = Path(record.folder)
    if not folder.name.startswith(FOLDER_PREFIX) or not _is_owned_by_user(folder):
        return None
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(folder / SOCKET))
    except (ConnectionRefusedError, FileNotFoundError):
        connection.close()
        shutil.rmtree(folder, ignore_errors=True)  # another command may be removing it too
        return None
    return connection


def send(connection: socket.socket, message: dict[str, Any]) -> None:
    """Send a message as one line of JSON."""
    with suppress(ConnectionError):  # the other side has gone, which the next `receive` shows
        connection.sendall(json.dumps(message).encode() + b"\n")


def receive(connection: socket.socket) -> dict[str, Any]:
    """Wait for the other side's one message. Return an empty one if the connection ends."""
    try:
        with connection.makefile("rb") as stream:
            line = stream.readline()
    except ConnectionError:
        return {}
    return dict(json.loads(line or "{}"))


def ask_engine_status(settings: Settings) -> Status | None:
    """Return what the project's engine says of itself, or None if none is running.

    Raises:
        EngineError: The engine is running, but does not answer.
    """
    record = read_record(settings.home)
    connection = connect(record) if record else None
    if connection is None:
        return None
    with connection:
        connection.settimeout(_ANSWER_SECONDS)
        send(connection, {"request": "status"})
        try:
            answer = receive(connection)
        except TimeoutError:
            raise EngineError(
                "The warm engine does not answer.\n"
                "End the process that runs dkops_assets.engine.warm.server."
            ) from None
    return Status(**answer) if answer else None


def retire_engine(settings: Settings) -> None:
    """Tell the project's engine, if there is one, to end once it is idle."""
    record = read_record(settings.home)
    if record:
        remove_record(record)


@contextmanager
def stop_engine_after(settings: Settings, waits_for_commands: bool = True) -> Iterator[None]:
    """Tell the project's engine to end once it is idle, and after the block wait until it has.

    Args:
        waits_for_commands: If False, wait half a minute at most, and leave a busy engine to end
            by itself.
    """
    record = read_record(settings.home)
    connection = connect(record) if record else None
    if record:
        remove_record(record)
    if connection is None:
        yield
        return
    with connection:
        send(connection, {"request": "watch"})
        yield
        connection.settimeout(None if waits_for_commands else _STOP_SECONDS)
        with suppress(TimeoutError):
            receive(connection)  # the connection ends with the engine's process


@contextmanager
def erase_traces_after(settings: Settings) -> Iterator[None]:
    """After the block, remove what may hold purged rows: the engine, its spill and JVMs' logs.

    A purge deletes a table's history so that erased rows cannot be recovered. The engine's memory,
    the files that Spark spilled and the logs may still have copies.
    """
    with stop_engine_after(settings, waits_for_commands=False):
        yield
    for log in settings.home.glob("logs/spark-*.log"):
        if _is_owned_by_user(log):
            log.unlink(missing_ok=True)


def identify_process(pid: int) -> str:
    """Return a name for a running process, or empty text if it has ended.

    The name includes the start time, because process ids are used again.
    """
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return ""
        # Counted from the boot, so that it stays the same when the clock is set.
        return f"{pid}-{process.create_time() - psutil.boot_time():.2f}"
    except psutil.Error:
        return ""


def is_running(name: str) -> bool:
    """Tell whether the process that `identify_process` gave this name is still running."""
    pid = name.partition("-")[0]
    return pid.isdecimal() and identify_process(int(pid)) == name


def format_seconds(seconds: float) -> str:
    """Return a time for a sentence, such as "10 minutes"."""
    count = round(seconds)
    unit = "second"
    if count >= 120 or count == 60:
        count = round(seconds / 60)
        unit = "minute"
    if count == 1:
        return f"1 {unit}"
    return f"{count} {unit}s"


def _is_owned_by_user(path: Path) -> bool:
    """Tell whether a path exists and belongs to this user. A link is not followed."""
    try:
        return path.lstat().st_uid == os.getuid()
    except FileNotFoundError:
        return False
