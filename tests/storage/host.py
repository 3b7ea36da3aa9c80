"""`dkops run` with a short lease, which signals itself between checking the lease and a commit.

Usage: python -m tests.storage.host PROJECT [SIGNAL FOLDER]
"""

import os
import signal
import sys
from contextlib import contextmanager

from dkops_assets.cli.main import main as dkops
from dkops_assets.storage import lease
from dkops_assets.tables.log.commit_guard import committing
from dkops_assets.tables.stores import delta_spark


def main(project, signal_name=None, folder=None):
    @contextmanager
    def held_up(engine, place):
        with committing(engine, place):
            if signal_name and f"/{folder}/" in place.location:
                os.kill(os.getpid(), signal.Signals[signal_name])
            yield

    lease.LEASE_SECONDS = 10
    delta_spark.committing = held_up
    sys.argv = ["dkops", "run", "--project", project]
    dkops()


if __name__ == "__main__":
    main(*sys.argv[1:])
