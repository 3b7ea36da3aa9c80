"""Starts the warm engine, and borrows its JVM, in which Spark's classes are loaded and compiled.

Only the JVM is kept. Each command borrows it whole, starts a new Spark in it and stops that again,
exactly as in a JVM of its own. So no session, cache or Python worker passes from one command to the
next, and flows have all of PySpark.

`connection.py` calls `borrow_jvm`, and `dkops dev` calls `keep_engine_warm`. The engine's process
is `server.py`. A *record* is the file in the project that says where its engine listens.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dkops_assets.contracts.models.base import parse_duration
from dkops_assets.contracts.settings import Settings
from dkops_assets.engine.conf import build_project_conf, get_master_url, is_local
from dkops_assets.engine.jvm.jars import fetch_project_jars
from dkops_assets.engine.jvm.java import Java, find_java
from dkops_assets.engine.jvm.process import attach_gateway, create_log, select_launch_conf
from dkops_assets.engine.warm.identity import (
    compute_jvm_identity,
    may_name_relative_paths,
    select_lasting_variables,
    select_passing_variables,
)
from dkops_assets.engine.warm.record import (
    FOLDER_PREFIX,
    SOCKET,
    Record,
    connect,
    format_seconds,
    identify_process,
    is_running,
    read_record,
    receive,
    record_lock,
    remove_record,
    send,
    stop_engine_after,
    write_record,
)
from dkops_assets.errors import EngineError
from dkops_assets.graph.project import Project

_TERMINAL_IDLE_SECONDS = 600
_STARTUP_SECONDS = 180
# Tells the runs of `dkops dev` on whose behalf to start an engine, if there is none.
_DEV_VARIABLE = "DKOPS_DEV_PROCESS"
_LONGEST_TEMPORARY_PATH = 70  # a socket's whole path has room for about 100 bytes


class WarmJvm(NamedTuple):
    """The engine's JVM, while this process has borrowed it."""

    gateway: Any  # py4j's connection to the JVM
    conf: dict[str, str]  # settings for the Spark that is started in it


class _Lifetime(NamedTuple):
    """For how long this process wants an engine to stay. With neither field set, it starts none."""

    idle_seconds: float = 0  # until it has been idle for this long
    dev: str = ""  # until this process of `dkops dev` ends


class _Contact(NamedTuple):
    """An engine that this process has connected to."""

    record: Record
    connection: socket.socket
    is_new: bool  # this process has just started it


@contextmanager
def borrow_jvm(project: Project, java: Java, conf: dict[str, str]) -> Iterator[WarmJvm | None]:
    """Give the warm engine's JVM for the block. Start the engine, if this process may leave one.

    Args:
        java, conf: The Java and the settings that the JVM must have been started with.

    Yields:
        None if the caller needs a JVM of its own: no engine fits, or another command is using it.

    Raises:
        EngineError: The engine's JVM does not start.
    """
    lifetime = _choose_lifetime(project.settings)
    if not _can_be_warm(project):
        yield None
        return
    for _ in range(2):  # the first engine may be ending just now
        contact = _find_or_start(project, java, conf, lifetime)
        if contact is None:
            break
        try:
            # The engine takes its JVM back when the connection closes, even if we are killed.
            with contact.connection:
                answer = _ask_for_jvm(contact.connection, lifetime)
                if "port" in answer:
                    with attach_gateway(answer["port"], answer["secret"]) as gateway:
                        yield WarmJvm(gateway, _build_borrowers_conf(contact.record))
                    return
            if answer.get("busy"):
                break
            remove_record(contact.record)
            if "error" in answer:
                raise EngineError(answer["error"])
        finally:
            if contact.is_new:
                _announce_engine(contact.record, lifetime)
    yield None


@contextmanager
def keep_engine_warm(project: Project, verbose: bool = False) -> Iterator[None]:
    """Keep an engine for the block, as `dkops dev` does, without waiting for it to start.

    Processes that are started in the block replace the engine if it has died, or if their settings
    differ from the engine's. This does nothing where Spark is not local.

    Args:
        verbose: Send the first engine's log to standard error.
    """
    if not _can_be_warm(project):
        yield
        return
    java = find_java()
    conf = build_project_conf(project, fetch_project_jars(project))
    lifetime = _Lifetime(dev=identify_process(os.getpid()))
    with record_lock(project.settings.home):
        _start_engine(project, conf, compute_jvm_identity(project, java, conf), lifetime, verbose)
    os.environ[_DEV_VARIABLE] = lifetime.dev
    try:
        yield
    finally:
        del os.environ[_DEV_VARIABLE]
        with stop_engine_after(project.settings, waits_for_commands=False):
            pass


def _ask_for_jvm(connection: socket.socket, lifetime: _Lifetime) -> dict[str, Any]:
    """Return the engine's answer, which is empty if the engine has died or hangs.

    An answer has a "port" and a "secret" if the JVM is lent, an "error" if the JVM did not start,
    and otherwise "busy", which is false if the engine is ending.
    """
    connection.settimeout(_STARTUP_SECONDS)
    send(connection, {"request": "borrow", "idle_seconds": lifetime.idle_seconds})
    try:
        return receive(connection)
    except TimeoutError:
        return {}


def _can_be_warm(project: Project) -> bool:
    """Tell whether the project's Spark is a local one, whose JVM can serve several commands."""
    spark_settings = project.settings.environment.spark
    if project.settings.platform.provides_spark or spark_settings.remote:
        return False
    if not is_local(get_master_url(project)):
        return False
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started a JVM for this process
        return False
    # Hive's embedded database opens once in a JVM's life, and stays locked until that ends.
    return spark_settings.conf.get("spark.sql.catalogImplementation") != "hive"


def _choose_lifetime(settings: Settings) -> _Lifetime:
    """Return how long an engine should stay, by who runs this process and `spark.keep_warm`.

    `settings.caller` is "terminal" for a person's command on a terminal, "script" for any other
    command, and "program" for Python code such as a notebook. A program starts no engine, unless
    `dkops dev` launched it.
    """
    dev = os.environ.get(_DEV_VARIABLE, "")
    if is_running(dev):
        return _Lifetime(dev=dev)
    if settings.caller == "program":
        return _Lifetime()
    keep_warm = settings.environment.spark.keep_warm
    if keep_warm is not None:
        return _Lifetime(parse_duration(keep_warm).total_seconds())
    if settings.caller == "terminal":
        return _Lifetime(_TERMINAL_IDLE_SECONDS)
    return _Lifetime()


def _find_or_start(
    project: Project, java: Java, conf: dict[str, str], lifetime: _Lifetime
) -> _Contact | None:
    """Connect to an engine with these settings, starting one if `lifetime` allows. Else None."""
    home = project.settings.home
    may_start = bool(lifetime.idle_seconds or lifetime.dev)
    if not may_start and not _may_use(project.settings, read_record(home)):
        return None
    identity = compute_jvm_identity(project, java, conf)
    with record_lock(home):
        record = read_record(home)
        connection = connect(record) if record else None
        if record and connection:
            if _is_suitable(project, record, identity, lifetime):
                return _Contact(record, connection, is_new=False)
            connection.close()
            if is_running(record.dev) and not lifetime.dev:
                return None  # the engine of `dkops dev` keeps the settings of its runs
        if not may_start:
            return None
        # An outdated engine sees the new record, and ends.
        record = _start_engine(project, conf, identity, lifetime)
        connection = connect(record)
    if not connection:
        return None
    return _Contact(record, connection, is_new=True)


def _is_suitable(project: Project, record: Record, identity: str, lifetime: _Lifetime) -> bool:
    """Tell whether a running engine is like the one that this process would start.

    `identity` is the digest of all that a new JVM would be started with. A run of `dkops dev` also
    needs the engine to belong to that same `dkops dev`.
    """
    if may_name_relative_paths(project) and record.working_directory != os.getcwd():
        return False
    return record.identity == identity and lifetime.dev in ("", record.dev)


def _may_use(settings: Settings, record: Record | None) -> bool:
    """Tell whether a process that would start no engine may use the one that is recorded.

    Any process may use the engine of `dkops dev`. Another engine is only open to a "script", which
    is a command that does not run on a terminal.
    """
    if record is None:
        return False
    if record.dev:
        return True
    # A program such as a notebook would hold a terminal's engine for hours. And since this process
    # would start no engine, a `keep_warm` that is set must be zero, which means "never".
    return settings.caller == "script" and settings.environment.spark.keep_warm is None


def _start_engine(
    project: Project,
    conf: dict[str, str],
    identity: str,
    lifetime: _Lifetime,
    verbose: bool = False,
) -> Record:
    """Start an engine and record it. Its socket is made here, so it takes connections at once.

    `identity` is the digest of all that the JVM is started with, by which later commands tell
    whether it suits them. The caller holds the record's lock.
    """
    home = project.settings.home
    is_too_long = len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMPORARY_PATH
    parent = "/tmp" if is_too_long else None
    folder = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=parent))
    record = Record(str(home), str(folder), identity, os.getcwd(), lifetime.dev)
    log = create_log(home / "logs")
    with socket.socket(socket.AF_UNIX) as listener, log.open("ab") as output:
        listener.bind(str(folder / SOCKET))
        listener.listen()
        order = {
            "record": record,
            "listener": listener.fileno(),
            "conf": select_launch_conf(conf),
            "idle_seconds": lifetime.idle_seconds,
            "log": str(log),
            "verbose": verbose,
        }
        (folder / "order.json").write_text(json.dumps(order))
        write_record(record)
        server = [
            sys.executable,
            "-P",
            "-m",
            "dkops_assets.engine.warm.server",
            str(folder / "order.json"),
        ]
        # The shell ends at once. The engine then has no parent, terminal or pipe of this command.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *server],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=None if verbose else output,
            env=select_lasting_variables(),
            pass_fds=[listener.fileno()],
            start_new_session=True,
            check=True,
        )
    return record


def _build_borrowers_conf(record: Record) -> dict[str, str]:
    """Return the extra settings for a Spark that this command starts in the engine's JVM.

    Spark spills into the engine's folder, which is removed with the engine. Python workers get the
    variables that differ from command to command, such as PWD, because the JVM was started without
    those.
    """
    variables = {
        f"spark.executorEnv.{name}": value for name, value in select_passing_variables().items()
    }
    return variables | {"spark.local.dir": f"{record.folder}/spill"}


def _announce_engine(record: Record, lifetime: _Lifetime) -> None:
    """Tell the user that this command leaves an engine running, if it does."""
    if lifetime.idle_seconds and read_record(Path(record.home)) == record:
        idle_time = format_seconds(lifetime.idle_seconds)
        print(
            f"Spark stays warm until it has been idle for {idle_time}. "
            "`dkops engine stop` ends it.",
            file=sys.stderr,
        )
