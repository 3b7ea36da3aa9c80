"""Runs `dagster dev` until standard input closes. `dev_server.py` starts this as a child process.

Standard input closes when `dkops dev` asks Dagster to stop, and also when `dkops dev` is killed, so
Dagster never outlives it.
"""

import os
import runpy
import signal
import threading


def _stop_with_parent() -> None:
    """Wait until the parent closes standard input, and then interrupt this process."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    runpy.run_module("dagster", run_name="__main__")
