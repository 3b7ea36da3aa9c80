"""The warm engine's process, which holds a JVM and lends it to one command at a time.

`client.py` starts it. It ends, though never during a command, when its idle time is over, its JVM
is unfit for use, or its `dkops dev` or its *record* is gone. The record is the file in the project
that names this engine.

A connection carries one request: "status", "borrow", or "watch", which waits for the engine's end.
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
from dkops_assets.engine.jvm.process import attach_gateway, start_jvm
from dkops_assets.engine.warm.record import (
    SOCKET,
    Record,
    Status,
    is_running,
    read_record,
    receive,
    remove_record,
    send,
)
from dkops_assets.engine.warm.reset import describe_defaults, reset_jvm
from dkops_assets.errors import EngineError

_POLL_SECONDS = 0.25
# A command that has had the JVM for longer is not waited for: a new JVM costs about as much.
_TURN_SECONDS = 10
_RESET_SECONDS = 30  # a JVM that is not clean by then is killed
_MOST_COMMANDS = 200  # each Spark leaves a little behind in its JVM


class Server:
    """Holds the JVM. The main thread starts and ends it, and each connection has its own thread."""

    def __init__(self, record: Record, idle_seconds: float, log: Path) -> None:
        self._record = record
        self._idle_seconds = idle_seconds
        self._log = log
        self._gateway: Any = None
        self._defaults = ""  # what a Spark inherits from the new JVM, which no command may change
        self._start_error = ""
        self._has_started = threading.Event()
        self._changed = threading.Condition()  # guards the fields below
        self._is_busy = False
        self._is_ending = False
        self._busy_since = 0.0
        self._idle_until = 0.0  # by the wall clock, which also counts while a laptop sleeps
        self._commands = 0

    def run(self, conf: dict[str, str], verbose: bool) -> None:
        """Start the JVM with the settings `conf`, and return when it has ended."""
        try:
            with start_jvm(conf, self._log, verbose) as gateway:
                self._gateway = gateway
                with self._attach() as connected:
                    self._defaults = describe_defaults(connected)
                # From now on, any connection that is open after a command is that command's.
                gateway.close()
                self._idle_until = time.time() + self._idle_seconds
                self._has_started.set()
                self._wait_until_unwanted()
        except EngineError as error:
            self._start_error = str(error)
            print(error, file=sys.stderr)
            self._has_started.set()
            self._wait_until_unwanted()

    def accept(self, listener: socket.socket) -> None:
        """Answer each connection on a new thread, for as long as the process lives."""
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=self._answer, args=(connection,), daemon=True).start()

    def _wait_until_unwanted(self) -> None:
        """Block until the engine is idle and has no reason to stay, and mark it as ending."""
        with self._changed:
            while self._is_busy or self._is_wanted():
                self._changed.wait(_POLL_SECONDS)
            self._is_ending = True

    def _is_wanted(self) -> bool:
        """Tell whether the engine should stay: it works, can be found, and its time is not up."""
        record = self._record
        if self._is_ending or self._gateway is None or self._gateway.proc.poll() is not None:
            return False
        if read_record(Path(record.home)) != record:
            return False
        if not Path(record.folder, SOCKET).exists() or not _has_working_directory():
            return False
        if record.dev:
            return is_running(record.dev)
        return time.time() < self._idle_until

    def _answer(self, connection: socket.socket) -> None:
        """Serve the one request of a connection, and close it."""
        with connection:
            message = receive(connection)
            if message.get("request") == "status":
                send(connection, self._report_status())
            elif message.get("request") == "borrow":
                self._lend(connection, message["idle_seconds"])
            else:
                receive(connection)  # the other side is waiting for this process to end

    def _report_status(self) -> dict[str, Any]:
        """Return the fields of a `Status`, or nothing if the engine is ending.

        "Nothing" is an empty dictionary, which the asking command takes for no engine.
        """
        with self._changed:
            # The cleaning after a command that has just returned should not count as busy.
            self._changed.wait_for(lambda: not self._is_busy, timeout=2)
            if self._is_ending:
                return {}
            seconds = None
            if not (self._is_busy or self._record.dev):
                seconds = max(0, round(self._idle_until - time.time()))
            return Status(os.getpid(), self._is_busy, seconds, str(self._log))._asdict()

    def _lend(self, connection: socket.socket, idle_seconds: float) -> None:
        """Lend the JVM to a command until its connection closes, or tell it why that cannot be.

        Afterwards the engine stays for `idle_seconds`. With 0, the earlier deadline holds. The
        engine ends instead if its JVM is unfit for reuse, or has served _MOST_COMMANDS commands.
        """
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
        """Wait for the JVM and reserve it. Return False if it stays busy, or is ending."""
        with self._changed:
            while self._is_busy:
                patience = self._busy_since + _TURN_SECONDS - time.monotonic()
                if patience <= 0:
                    return False
                self._changed.wait(patience)
            if self._is_ending:
                return False
            self._is_busy = True
            self._busy_since = time.monotonic()
            return True

    def _serve(self, connection: socket.socket) -> bool:
        """Hand the JVM to a command, and clean up afterwards. Return whether it can be reused."""
        parameters = self._gateway.gateway_parameters
        try:
            with self._attach() as connected:
                connected.jvm.System.nanoTime()  # fails if the JVM was killed a moment ago
                send(connection, {"port": parameters.port, "secret": parameters.auth_token})
                receive(connection)  # returns when the command has closed the connection
                self._busy_since = time.monotonic()  # the next command waits for the cleaning
                with self._killing_jvm_after(_RESET_SECONDS):
                    if reset_jvm(connected):
                        return describe_defaults(connected) == self._defaults
            print("The engine ends, as a command's work did not stop.", file=sys.stderr)
        except (Py4JError, ConnectionError) as error:
            print(f"The engine ends, as its JVM failed: {error!r}", file=sys.stderr)
        self._gateway.proc.kill()
        return False

    @contextmanager
    def _killing_jvm_after(self, seconds: float) -> Iterator[None]:
        """Kill the JVM if the block takes too long. Nothing else ends a call that hangs."""
        timer = threading.Timer(seconds, self._gateway.proc.kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _attach(self) -> Any:
        """Return a context manager that gives this thread a connection of its own to the JVM."""
        parameters = self._gateway.gateway_parameters
        return attach_gateway(parameters.port, parameters.auth_token, frees_objects=False)


def _has_working_directory() -> bool:
    """Tell whether the folder in which the engine was started still exists."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return False
    return True


def main() -> None:
    """Run the engine that the JSON file named on the command line describes, and clean up."""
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
        # The system's cleaner of temporary files may have removed the folder first.
        shutil.rmtree(record.folder, ignore_errors=True)
        remove_record(record)


if __name__ == "__main__":
    main()
