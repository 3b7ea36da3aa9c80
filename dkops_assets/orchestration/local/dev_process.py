"""`dagster dev`, which stops when its standard input closes: when `dkops dev` asks, or is killed."""

import os
import runpy
import signal
import threading


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    runpy.run_module("dagster", run_name="__main__")
