"""Lets only one writer at a time change a table, an export, the erasure list or the control table.

The writers of one host wait for a file lock, which the operating system frees when its holder dies.
If the checkpoint folder is in object storage, the holder of that lock also takes a *lease* there,
against other hosts. A lease is a lock that expires unless it is renewed.
"""

import fcntl
import hashlib
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from dkops_assets.contracts.settings import Settings, is_url
from dkops_assets.storage.files import Storage
from dkops_assets.storage.lease import Lease, is_lease_held

# The lock that an erasure holds from its first table to its last.
ERASURE_LOCK = "_erasure"


@contextmanager
def locked(settings: Settings, name: str) -> Iterator[None]:
    """Wait for a lock, and hold it for a block.

    Args:
        settings: Gives the checkpoint folder, which all writers of a lake share.
        name: Names what is locked, such as a table.

    Raises:
        LeaseLost: The block was held up for so long that another writer took over.
    """
    folder = _choose_lock_folder(settings)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{name}.lock"):
        if not is_url(settings.path("checkpoint")):
            yield
            return
        storage = Storage(settings.environment.storage_options)
        lease = Lease(storage, _lease_path(settings, name), _identify_file_lock(folder, name))
        with lease.held():
            yield


def is_locked(settings: Settings, name: str) -> bool:
    """Tell whether a writer on this host or on another holds a lock now.

    This neither waits nor writes.
    """
    if is_url(settings.path("checkpoint")):
        storage = Storage(settings.environment.storage_options)
        lease = storage.stat(_lease_path(settings, name))
        content = storage.read(lease.path) if lease else None
        return bool(lease and content and is_lease_held(content, lease.modified))
    try:
        with (_choose_lock_folder(settings) / f"{name}.lock").open("rb") as file:
            # A shared lock, so that two who ask at once do not take each other for writers.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def discard_lock(settings: Settings, name: str) -> None:
    """Remove the files that a lock has left behind. Its name must never be locked again."""
    for suffix in ("lock", "id"):
        (_choose_lock_folder(settings) / f"{name}.{suffix}").unlink(missing_ok=True)
    if is_url(settings.path("checkpoint")):
        Storage(settings.environment.storage_options).remove(_lease_path(settings, name))


def _choose_lock_folder(settings: Settings) -> Path:
    """Return the folder for file locks: in the checkpoint folder, or else a temporary one.

    Object storage and Databricks volumes have no file locks.
    """
    checkpoint = settings.path("checkpoint")
    if is_url(checkpoint) or not settings.platform.has_plain_disks:
        digest = hashlib.sha256(checkpoint.encode()).hexdigest()[:16]
        return Path(tempfile.gettempdir(), f"dkops-locks-{digest}")
    return Path(checkpoint, "_locks")


def _lease_path(settings: Settings, name: str) -> str:
    return f"{settings.path('checkpoint')}/_locks/{name}.lease"


def _identify_file_lock(folder: Path, name: str) -> str:
    """Return an id that only the holders of this very file lock share, to be noted in the lease.

    Containers may share a host name, so the id also has a random part, kept beside the lock.

    Whoever holds the file lock and finds this id in the lease knows that the lease's holder has
    died, and need not wait for the lease to expire.
    """
    id_file = folder / f"{name}.id"
    if not id_file.exists() or not id_file.read_text():
        id_file.write_text(uuid.uuid4().hex)
    return f"{socket.gethostname()}/{id_file.read_text()}"
