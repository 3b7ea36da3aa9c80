"""The warm engine's process. It reads its settings from standard input, and lives until that closes."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from dkops_assets.engine.failures import explain, is_engine_failure, silence_libraries
from dkops_assets.engine.jvm import jvm_session, wait_for_jvm
from dkops_assets.errors import EngineError


def _end_with_owner() -> None:
    sys.stdin.read()
    os.killpg(0, signal.SIGTERM)  # this process leads a group of its own, with the JVM in it


def main() -> None:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_owner, daemon=True).start()
    silence_libraries()
    try:
        with jvm_session(order["conf"], Path(order["logs"]), order["verbose"]):
            print("ready", flush=True)
            wait_for_jvm()
    except Exception as error:
        if not isinstance(error, EngineError) and not is_engine_failure(error):
            raise
        print(error if isinstance(error, EngineError) else explain(error), flush=True)
    os._exit(1)  # a normal exit would wait for the thread that holds standard input


if __name__ == "__main__":
    main()
