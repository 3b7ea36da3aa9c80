"""The warm engine: one Spark Connect server on loopback that the runs of `dkops dev` share."""

import hashlib
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import psutil
from filelock import FileLock, Timeout

from dkops_assets.engine.conf import LOOPBACK, is_local, master_of, project_conf
from dkops_assets.engine.jars import project_jars
from dkops_assets.engine.java import find_java
from dkops_assets.errors import EngineError
from dkops_assets.graph.project import Project

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_ADDRESS_FILE = "engine.json"
_STARTUP_SECONDS = 180
_FAILED_STARTS = 3
_SERVER = {
    "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": LOOPBACK,
    "spark.sql.artifact.isolation.enabled": "false",  # sessions then share the code that Spark generates
}


class EngineAddress(NamedTuple):
    owner: int  # the process of `dkops dev`
    fingerprint: str
    port: int
    tether_port: int
    token: str

    def url(self, session: uuid.UUID) -> str:
        return f"sc://localhost:{self.port}/;token={self.token};user_id=dkops;session_id={session}"


@contextmanager
def warm_session(address: EngineAddress, conf: dict[str, str]) -> Iterator["SparkSession"]:
    """A killed run loses its table locks, so its writes must stop too: a session ends when its tether does."""
    from dkops_assets.engine.remote import connect

    session = uuid.uuid4()
    try:
        tether = socket.create_connection((LOOPBACK, address.tether_port))
    except OSError as error:
        raise EngineError("The warm engine has just stopped.\nRun again.") from error
    with tether:
        tether.sendall(session.bytes)
        with connect(address.url(session), direct=True) as spark:
            for key, value in conf.items():
                spark.conf.set(key, value)
            yield spark


def find_warm_engine(project: Project, conf: dict[str, str]) -> EngineAddress | None:
    """The server, if one runs with these very settings. Waits for one that is starting."""
    from dkops_assets.engine.remote import is_listening

    deadline = time.monotonic() + _STARTUP_SECONDS
    while (address := _announced(project.settings.home)) and address.fingerprint == _fingerprint(conf):
        if is_listening(LOOPBACK, address.port):
            return address
        if time.monotonic() > deadline:
            break
        time.sleep(0.2)
    return None


def _announced(home: Path) -> EngineAddress | None:
    """A file is left behind when its owner is killed, and the owner's id may be given out again."""
    file = home / _ADDRESS_FILE
    try:
        address = EngineAddress(**json.loads(file.read_bytes()))
        owner = psutil.Process(address.owner)
        alive = owner.status() != psutil.STATUS_ZOMBIE and owner.create_time() < file.stat().st_mtime + 2
    except (OSError, ValueError, TypeError, psutil.Error):
        return None
    return address if alive else None


def _fingerprint(conf: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(conf, sort_keys=True).encode()).hexdigest()


@contextmanager
def warm_engine(project: Project, verbose: bool = False) -> Iterator[None]:
    """Keeps the server up, without waiting for it to start. Does nothing where Spark is not local."""
    settings = project.settings
    if settings.on_databricks or settings.environment.spark.remote or not is_local(master_of(project)):
        yield
        return
    find_java()
    keeper = _Keeper(project, project_conf(project, project_jars(project)), verbose)
    settings.home.mkdir(parents=True, exist_ok=True)
    lock = FileLock(settings.home / "engine.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield  # another `dkops dev` keeps this project's server
        return
    try:
        keeper.start()
        yield
    finally:
        keeper.stop()
        lock.release()


class _Keeper:
    """Runs the server in a child that ends when its standard input closes, as it does when this process dies."""

    def __init__(self, project: Project, conf: dict[str, str], verbose: bool) -> None:
        self._settings, self._conf, self._verbose = project.settings, conf, verbose
        self._file = project.settings.home / _ADDRESS_FILE
        self._stopping, self._changing = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._keep, name="warm engine", daemon=True)
        self._child: subprocess.Popen[str] | None = None

    def start(self) -> None:
        self._launch()
        self._thread.start()

    def stop(self) -> None:
        with self._changing:
            self._stopping.set()
            self._file.unlink(missing_ok=True)
            if self._child and self._child.stdin:
                with suppress(BrokenPipeError):
                    self._child.stdin.close()
        if self._thread.is_alive():
            self._thread.join(timeout=30)

    def _keep(self) -> None:
        failed_starts = 0
        while self._child and self._child.stdout:
            said = self._child.stdout.read().strip()  # until it ends
            self._child.wait()
            failed_starts = 0 if said.startswith("ready") else failed_starts + 1
            with self._changing:
                if self._stopping.is_set():
                    return
                if failed_starts == _FAILED_STARTS:
                    self._file.unlink(missing_ok=True)
                    message = f"The warm engine does not start, so each run starts its own Spark.\n{said}"
                    print(self._settings.redact(message), file=sys.stderr)
                    return
                self._launch()

    def _launch(self) -> None:
        address = EngineAddress(os.getpid(), _fingerprint(self._conf), free_port(), free_port(), secrets.token_hex(24))
        conf = self._conf | _SERVER
        conf["spark.plugins"] = ",".join(filter(None, [self._conf.get("spark.plugins"), _SERVER["spark.plugins"]]))
        conf["spark.connect.grpc.binding.port"] = str(address.port)
        conf["spark.connect.authenticate.token"] = address.token
        command = [sys.executable, "-P", "-m", "dkops_assets.engine.warm_server"]
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        order = {"conf": conf, "address": address, "logs": str(self._settings.home / "logs"), "verbose": self._verbose}
        with suppress(BrokenPipeError):  # it has died already, which _keep sees
            print(json.dumps(order), file=self._child.stdin, flush=True)
        partial = self._file.with_suffix(".tmp")
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o600)
        partial.write_text(json.dumps(address._asdict()))
        partial.replace(self._file)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
