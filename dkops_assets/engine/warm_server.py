"""The warm engine's process. It reads its settings from standard input, and lives until that closes."""

import json
import os
import signal
import socket
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path

from pyspark.sql.connect.client.core import DefaultChannelBuilder, SparkConnectClient

from dkops_assets.engine.conf import LOOPBACK
from dkops_assets.engine.failures import explain, is_engine_failure, silence_libraries
from dkops_assets.engine.jvm import jvm_session, wait_for_jvm
from dkops_assets.engine.remote import NO_PROXY
from dkops_assets.engine.warm import EngineAddress
from dkops_assets.errors import EngineError

_SESSION_BYTES = 16


def _end_with_owner() -> None:
    sys.stdin.read()
    os.killpg(0, signal.SIGTERM)  # this process leads a group of its own, with the JVM in it


def _accept_tethers(listener: socket.socket, address: EngineAddress) -> None:
    while True:
        threading.Thread(target=_end_with_run, args=(listener.accept()[0], address), daemon=True).start()


def _end_with_run(tether: socket.socket, address: EngineAddress) -> None:
    """Releasing a session interrupts its queries and stops its streams."""
    with tether:
        session = tether.recv(_SESSION_BYTES, socket.MSG_WAITALL)
        with suppress(ConnectionError):
            tether.recv(1)
    if len(session) == _SESSION_BYTES:
        client = SparkConnectClient(DefaultChannelBuilder(address.url(uuid.UUID(bytes=session)), NO_PROXY))
        try:
            client.release_session()
        finally:
            client.close()


def main() -> None:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_owner, daemon=True).start()
    address = EngineAddress(*order["address"])
    listener = socket.create_server((LOOPBACK, address.tether_port))
    threading.Thread(target=_accept_tethers, args=(listener, address), daemon=True).start()
    silence_libraries()
    try:
        with jvm_session(order["conf"], Path(order["logs"]), order["verbose"], changes_case=True):
            print("ready", flush=True)
            wait_for_jvm()
    except Exception as error:
        if not isinstance(error, EngineError) and not is_engine_failure(error):
            raise
        print(error if isinstance(error, EngineError) else explain(error), flush=True)
    os._exit(1)  # a normal exit would wait for the thread that holds standard input


if __name__ == "__main__":
    main()
