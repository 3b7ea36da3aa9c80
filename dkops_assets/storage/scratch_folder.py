"""Gives a process a local folder for copies of records, removed even if the process is killed.

Spark's tasks stage files there, and so does a command whose lake is in a bucket. `dkops erase`
cannot reach those disks later, so nothing may stay behind. And Spark kills tasks as a matter of
course: the slower of two attempts, and all those of a job that has failed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX = "dkops-scratch-"
# A child process that removes the folder once its standard input ends. That happens when the
# owning process closes the pipe, or dies in whatever way.
_REMOVER_CODE = (
    "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"
)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give a block an empty folder that only this user can open, and remove it afterwards.

    Folders that dead processes have left are removed first.
    """
    spark_local_folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
    parent = Path(spark_local_folder or tempfile.gettempdir())
    _remove_abandoned_folders(parent)
    folder = parent / f"{_PREFIX}{uuid.uuid4().hex}"
    remover = [sys.executable, "-I", "-S", "-c", _REMOVER_CODE, str(folder)]
    with subprocess.Popen(
        remover, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ):
        folder.mkdir(mode=0o700, parents=True)
        with FileLock(folder / "lock"):
            # Made only under the lock: a folder that has "files" and is not locked is abandoned.
            (folder / "files").mkdir()
            yield folder / "files"
            shutil.rmtree(folder / "files")


def _remove_abandoned_folders(parent: Path) -> None:
    """Remove the folders of processes that died together with their remover, as in a power cut."""
    for folder in list(parent.glob(f"{_PREFIX}*")):
        # The folder may be in use, be another user's, or be half removed already.
        with suppress(Timeout, PermissionError, FileNotFoundError):
            if (folder / "files").exists():
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)
