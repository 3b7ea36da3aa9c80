"""Lets one writer at a time change a table, an export, the list of erased subjects or the control table."""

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
from dkops_assets.storage.lease import Lease


@contextmanager
def locked(settings: Settings, name: str) -> Iterator[None]:
    """Wait for the lock of this name, and hold it for a block.

    The writers of one host wait for a file lock, which the operating system frees when its holder dies. If the
    checkpoint folder is in object storage, the holder of that lock also takes a lease there, against other hosts.

    Raises:
        LeaseLost: The block was held up for so long that another writer took over.
    """
    folder = _folder_of_file_locks(settings)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{name}.lock"):
        if not is_url(settings.path("checkpoint")):
            yield
            return
        storage = Storage(settings.environment.storage_options)
        lease = Lease(storage, _lease_path(settings, name), _name_of_file_lock(folder, name))
        with lease.held():
            yield


def discard_lock(settings: Settings, name: str) -> None:
    """Remove what a lock has left behind. Only for a name whose work is over for good."""
    for suffix in ("lock", "id"):
        (_folder_of_file_locks(settings) / f"{name}.{suffix}").unlink(missing_ok=True)
    if is_url(settings.path("checkpoint")):
        Storage(settings.environment.storage_options).remove(_lease_path(settings, name))


def _folder_of_file_locks(settings: Settings) -> Path:
    checkpoint = settings.path("checkpoint")
    if (
        is_url(checkpoint) or not settings.platform.has_plain_disks
    ):  # object storage and volumes have no file locks
        return Path(
            tempfile.gettempdir(),
            f"dkops-locks-{hashlib.sha256(checkpoint.encode()).hexdigest()[:16]}",
        )
    return Path(checkpoint, "_locks")


def _lease_path(settings: Settings, name: str) -> str:
    return f"{settings.path('checkpoint')}/_locks/{name}.lease"


def _name_of_file_lock(folder: Path, name: str) -> str:
    """Return a name that only the holders of this very file lock share. Containers may share a host name."""
    file = folder / f"{name}.id"
    if not file.exists() or not file.read_text():
        file.write_text(uuid.uuid4().hex)
    return f"{socket.gethostname()}/{file.read_text()}"
