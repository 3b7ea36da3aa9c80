"""The warm engine: a JVM that outlives a command, so that the next one finds Spark's classes loaded and compiled.

Only the JVM is kept. Each command borrows it whole, starts a new Spark in it and stops that again, exactly as in a JVM
of its own. So no session, cache or Python worker passes from one command to the next, and flows have all of PySpark.

`connecting.py` calls `borrowed_jvm`, and `dkops dev` calls `warm_engine`. The engine's process is `warm_server.py`.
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

from dkops_assets.contracts.models.base import duration
from dkops_assets.contracts.settings import Settings
from dkops_assets.engine.conf import is_local, master_of, project_conf
from dkops_assets.engine.jvm.jars import project_jars
from dkops_assets.engine.jvm.java import Java, find_java
from dkops_assets.engine.jvm.process import attached_gateway, launch_conf, new_log
from dkops_assets.engine.warm import record as warm_record
from dkops_assets.engine.warm.identity import (
    identity_of,
    lasting_variables,
    may_name_relative_paths,
    passing_variables,
)
from dkops_assets.engine.warm.record import Record
from dkops_assets.errors import EngineError
from dkops_assets.graph.project import Project

_TERMINAL_SECONDS = 600
_STARTUP_SECONDS = 180
_DEV_VARIABLE = (
    "DKOPS_DEV_PROCESS"  # tells the runs of `dkops dev` whose engine to start, if there is none
)
_LONGEST_TEMPORARY_PATH = 70  # a socket's whole path has room for about 100 bytes


class WarmJvm(NamedTuple):
    gateway: Any  # py4j's
    conf: dict[str, str]  # settings for the Spark that is started in it


class _Stay(NamedTuple):
    """For how long this process wants an engine to stay. With neither field set, it starts none."""

    idle_seconds: float = 0
    dev: str = ""  # until this process of `dkops dev` ends


@contextmanager
def borrowed_jvm(project: Project, java: Java, conf: dict[str, str]) -> Iterator[WarmJvm | None]:
    """Give the warm engine's JVM for the block, after starting the engine if this process may leave one behind.

    Gives None if the caller needs a JVM of its own: no engine has the settings `conf`, or another command is using it.
    Raises EngineError if the engine's JVM does not start.
    """
    stay = _stay_of(project.settings)
    for _ in range(2):  # the first engine may be ending just now
        found = _find_or_start(project, java, conf, stay) if _can_be_warm(project) else None
        if found is None:
            break
        record, connection, is_new = found
        try:
            with (
                connection
            ):  # the engine takes its JVM back when this closes, also if this process is killed
                answer = _ask_for_jvm(connection, stay)
                if "port" in answer:
                    with attached_gateway(answer["port"], answer["secret"]) as gateway:
                        yield WarmJvm(gateway, _borrowers_conf(record))
                    return
            if answer.get("busy"):
                break
            warm_record.remove_record(record)
            if "error" in answer:
                raise EngineError(answer["error"])
        finally:
            if is_new:
                _announce(record, stay)
    yield None


@contextmanager
def warm_engine(project: Project, verbose: bool = False) -> Iterator[None]:
    """Keep an engine for the block, as `dkops dev` does, without waiting for it to start.

    Processes that are started in the block replace the engine if it has died, or if their settings differ from its.
    With `verbose`, the first engine's log goes to standard error. Does nothing where Spark is not local.
    """
    if not _can_be_warm(project):
        yield
        return
    java = find_java()
    conf = project_conf(project, project_jars(project))
    stay = _Stay(dev=warm_record.process_name(os.getpid()))
    with warm_record.record_lock(project.settings.home):
        _start(project, conf, identity_of(project, java, conf), stay, verbose)
    os.environ[_DEV_VARIABLE] = stay.dev
    try:
        yield
    finally:
        del os.environ[_DEV_VARIABLE]
        with warm_record.stopping_engine(project.settings, waits_for_commands=False):
            pass


def _ask_for_jvm(connection: socket.socket, stay: _Stay) -> dict[str, Any]:
    """Return the engine's answer, which is empty if the engine has died or hangs."""
    connection.settimeout(_STARTUP_SECONDS)
    warm_record.send(connection, {"request": "borrow", "idle_seconds": stay.idle_seconds})
    try:
        return warm_record.receive(connection)
    except TimeoutError:
        return {}


def _can_be_warm(project: Project) -> bool:
    settings, chosen = project.settings, project.settings.environment.spark
    if settings.platform.provides_spark or chosen.remote or not is_local(master_of(project)):
        return False
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started a JVM for this process
        return False
    # Hive's embedded database can be opened once in a JVM's life, and stays locked until that ends.
    return chosen.conf.get("spark.sql.catalogImplementation") != "hive"


def _stay_of(settings: Settings) -> _Stay:
    dev = os.environ.get(_DEV_VARIABLE, "")
    if warm_record.is_running(dev):
        return _Stay(dev=dev)
    if settings.caller == "program":
        return _Stay()
    keep_warm = settings.environment.spark.keep_warm
    if keep_warm is not None:
        return _Stay(duration(keep_warm).total_seconds())
    if settings.caller == "terminal":
        return _Stay(_TERMINAL_SECONDS)
    return _Stay()


def _find_or_start(
    project: Project, java: Java, conf: dict[str, str], stay: _Stay
) -> tuple[Record, socket.socket, bool] | None:
    """Return the engine that this process may use, a connection to it, and whether it was started just now."""
    home = project.settings.home
    may_start = bool(stay.idle_seconds or stay.dev)
    if not may_start and not _may_use(project.settings, warm_record.read_record(home)):
        return None
    identity = identity_of(project, java, conf)
    with warm_record.record_lock(home):
        record = warm_record.read_record(home)
        connection = warm_record.connect(record) if record else None
        if record and connection:
            is_elsewhere = (
                may_name_relative_paths(project) and record.working_directory != os.getcwd()
            )
            if record.identity == identity and not is_elsewhere and stay.dev in ("", record.dev):
                return record, connection, False
            connection.close()
            if warm_record.is_running(record.dev) and not stay.dev:
                return None  # the engine of `dkops dev` keeps the settings of its runs
        if not may_start:
            return None
        record = _start(
            project, conf, identity, stay
        )  # an outdated engine sees the new record, and ends
        connection = warm_record.connect(record)
    return (record, connection, True) if connection else None


def _may_use(settings: Settings, record: Record | None) -> bool:
    """Return whether a process that would start no engine may use this one."""
    if record is None:
        return False
    if record.dev:
        return True
    # A program such as a notebook would hold a terminal's engine for hours. A key that is set here says "never".
    return settings.caller == "script" and settings.environment.spark.keep_warm is None


def _start(
    project: Project, conf: dict[str, str], identity: str, stay: _Stay, verbose: bool = False
) -> Record:
    """Start an engine and record it. Its socket is made here, so it can be connected to at once."""
    home = project.settings.home
    is_too_deep = len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMPORARY_PATH
    folder = Path(
        tempfile.mkdtemp(prefix=warm_record.FOLDER_PREFIX, dir="/tmp" if is_too_deep else None)
    )
    record = Record(str(home), str(folder), identity, os.getcwd(), stay.dev)
    log = new_log(home / "logs")
    with socket.socket(socket.AF_UNIX) as listener, log.open("ab") as output:
        listener.bind(str(folder / warm_record.SOCKET))
        listener.listen()
        order = {
            "record": record,
            "listener": listener.fileno(),
            "conf": launch_conf(conf),
            "idle_seconds": stay.idle_seconds,
            "log": str(log),
            "verbose": verbose,
        }
        (folder / "order.json").write_text(json.dumps(order))
        warm_record.write_record(record)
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
            env=lasting_variables(),
            pass_fds=[listener.fileno()],
            start_new_session=True,
            check=True,
        )
    return record


def _borrowers_conf(record: Record) -> dict[str, str]:
    """Return the settings that put spill in the engine's folder, and give Python workers this command's variables."""
    variables = {f"spark.executorEnv.{name}": value for name, value in passing_variables().items()}
    return variables | {"spark.local.dir": f"{record.folder}/spill"}


def _announce(record: Record, stay: _Stay) -> None:
    if stay.idle_seconds and warm_record.read_record(Path(record.home)) == record:
        time = warm_record.format_seconds(stay.idle_seconds)
        print(
            f"Spark stays warm until it has been idle for {time}. `dkops engine stop` ends it.",
            file=sys.stderr,
        )
