"""The warm engine's process, which `warm.py` starts: it holds a JVM, and lends that to one command at a time.

It ends, never during a command, when its idle time is over, its record or its `dkops dev` is gone, or its JVM is unfit.
"""

import json
import os
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError

from dkops_assets.engine.failures import silence_libraries
from dkops_assets.engine.jvm.process import attached_gateway, running_jvm
from dkops_assets.engine.warm import record as warm_record
from dkops_assets.engine.warm.record import Record, Status, receive, send
from dkops_assets.engine.warm.reset import describe_defaults, reset_jvm
from dkops_assets.errors import EngineError

_LOOK_SECONDS = 0.25
_TURN_SECONDS = (
    10  # a command that has had the JVM for longer is not waited for: a new JVM costs about as much
)
_RESET_SECONDS = 30  # a JVM that is not clean by then is killed
_MOST_COMMANDS = 200  # each Spark leaves a little behind in its JVM


class Server:
    """The main thread starts and ends the JVM. Each connection has a thread of its own."""

    def __init__(self, record: Record, idle_seconds: float, log: Path) -> None:
        self._record, self._idle_seconds, self._log = record, idle_seconds, log
        self._gateway: Any = None
        self._defaults = ""
        self._start_error = ""
        self._has_started = threading.Event()
        self._changed = threading.Condition()  # guards the fields below
        self._is_busy = self._is_ending = False
        self._busy_since = 0.0
        self._idle_until = 0.0  # by the wall clock, which also counts while a laptop sleeps
        self._commands = 0

    def run(self, conf: dict[str, str], verbose: bool) -> None:
        """Start the JVM with the settings `conf`, and return when it has ended."""
        try:
            with running_jvm(conf, self._log, verbose) as gateway:
                self._gateway = gateway
                with self._attached() as own:
                    self._defaults = describe_defaults(own)
                gateway.close()  # so that any connection which is open after a command is that command's
                self._idle_until = time.time() + self._idle_seconds
                self._has_started.set()
                self._wait_until_unwanted()
        except EngineError as error:
            self._start_error = str(error)
            print(error, file=sys.stderr)
            self._has_started.set()
            self._wait_until_unwanted()

    def accept(self, listener: socket.socket) -> None:
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=self._answer, args=(connection,), daemon=True).start()

    def _wait_until_unwanted(self) -> None:
        with self._changed:
            while self._is_busy or self._is_wanted():
                self._changed.wait(_LOOK_SECONDS)
            self._is_ending = True

    def _is_wanted(self) -> bool:
        record = self._record
        if self._is_ending or self._gateway is None or self._gateway.proc.poll() is not None:
            return False
        if warm_record.read_record(Path(record.home)) != record:
            return False
        if not Path(record.folder, warm_record.SOCKET).exists() or not _has_working_directory():
            return False
        if record.dev:
            return warm_record.is_running(record.dev)
        return time.time() < self._idle_until

    def _answer(self, connection: socket.socket) -> None:
        with connection:
            message = receive(connection)
            if message.get("request") == "status":
                send(connection, self._status())
            elif message.get("request") == "borrow":
                self._lend(connection, message["idle_seconds"])
            else:
                receive(connection)  # the other side is waiting for this process to end

    def _status(self) -> dict[str, Any]:
        with self._changed:
            # A command that has just returned is being cleaned up after, and should not be reported as running.
            self._changed.wait_for(lambda: not self._is_busy, timeout=2)
            if self._is_ending:
                return {}
            seconds = None
            if not (self._is_busy or self._record.dev):
                seconds = max(0, round(self._idle_until - time.time()))
            return Status(os.getpid(), self._is_busy, seconds, str(self._log))._asdict()

    def _lend(self, connection: socket.socket, idle_seconds: float) -> None:
        """Lend the JVM until the connection closes. With `idle_seconds`, the engine's time starts again after that."""
        if not self._take_turn():
            send(connection, {"busy": not self._is_ending})
            return
        is_fit = False
        try:
            self._has_started.wait()
            if self._start_error:
                send(connection, {"error": self._start_error})
            else:
                is_fit = self._serve(connection)
        finally:
            with self._changed:
                self._commands += 1
                self._is_busy = False
                self._is_ending = not is_fit or self._commands >= _MOST_COMMANDS
                if idle_seconds:
                    self._idle_until = time.time() + idle_seconds
                self._changed.notify_all()

    def _take_turn(self) -> bool:
        with self._changed:
            while self._is_busy:
                patience = self._busy_since + _TURN_SECONDS - time.monotonic()
                if patience <= 0:
                    return False
                self._changed.wait(patience)
            if self._is_ending:
                return False
            self._is_busy, self._busy_since = True, time.monotonic()
            return True

    def _serve(self, connection: socket.socket) -> bool:
        """Hand the JVM to a command, and clean up after it. Return whether the JVM can serve another."""
        parameters = self._gateway.gateway_parameters
        try:
            with self._attached() as own:
                own.jvm.System.nanoTime()  # fails if the JVM was killed a moment ago
                send(connection, {"port": parameters.port, "secret": parameters.auth_token})
                receive(connection)
                self._busy_since = time.monotonic()  # the next command waits for the cleaning
                with self._killing_jvm_after(_RESET_SECONDS):
                    if reset_jvm(own):
                        return describe_defaults(own) == self._defaults
            print("The engine ends, as a command's work did not stop.", file=sys.stderr)
        except (Py4JError, ConnectionError) as error:
            print(f"The engine ends, as its JVM failed: {error!r}", file=sys.stderr)
        self._gateway.proc.kill()
        return False

    @contextmanager
    def _killing_jvm_after(self, seconds: float) -> Iterator[None]:
        """Limit the time of the block. A call to a JVM that hangs returns only when that JVM ends."""
        timer = threading.Timer(seconds, self._gateway.proc.kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _attached(self) -> Any:
        parameters = self._gateway.gateway_parameters
        return attached_gateway(parameters.port, parameters.auth_token, frees_objects=False)


def _has_working_directory() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return False
    return True


def main() -> None:
    order = json.loads(Path(sys.argv[1]).read_bytes())
    record = Record(*order["record"])
    silence_libraries()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server = Server(record, order["idle_seconds"], Path(order["log"]))
    listener = socket.socket(fileno=order["listener"])
    threading.Thread(target=server.accept, args=(listener,), daemon=True).start()
    try:
        server.run(order["conf"], order["verbose"])
    finally:
        shutil.rmtree(
            record.folder, ignore_errors=True
        )  # the system's cleaner of temporary files may have been first
        warm_record.remove_record(record)


if __name__ == "__main__":
    main()
