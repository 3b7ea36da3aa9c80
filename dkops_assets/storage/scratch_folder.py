"""Gives a process a folder on its own disk for copies of records, which goes even if the process is killed.

Spark's tasks stage files there, and so does a command whose lake is in a bucket. An erasure cannot reach those disks
later, and Spark kills tasks as a matter of course: the slower of two attempts, and all those of a job that has failed.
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
# Its standard input ends when the owning process closes it, or dies in whatever way.
_REMOVER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give an empty folder that only this user can open. Those that dead processes have left are removed first."""
    parent = Path(os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir())
    _remove_abandoned(parent)
    folder = parent / f"{_PREFIX}{uuid.uuid4().hex}"
    remover = [sys.executable, "-I", "-S", "-c", _REMOVER, str(folder)]
    with subprocess.Popen(
        remover, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ):
        folder.mkdir(mode=0o700, parents=True)
        with FileLock(folder / "lock"):
            (
                folder / "files"
            ).mkdir()  # only now, so that a folder that has it and is not locked is abandoned
            yield folder / "files"
            shutil.rmtree(folder / "files")


def _remove_abandoned(parent: Path) -> None:
    """Remove the folders of processes that died together with their remover, as in a power cut."""
    for folder in list(parent.glob(f"{_PREFIX}*")):
        # It may be in use, be another user's, or be going already.
        with suppress(Timeout, PermissionError, FileNotFoundError):
            if (folder / "files").exists():
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)
