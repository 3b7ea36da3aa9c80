"""One writer a table on this host. The operating system frees the lock when its holder dies."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from dkops_assets.contracts.settings import Settings, is_url


@contextmanager
def locked(settings: Settings, name: str) -> Iterator[None]:
    checkpoint = settings.path("checkpoint")
    if is_url(checkpoint) or settings.on_databricks:  # object storage and volumes have no locks
        folder = Path(tempfile.gettempdir(), f"dkops-locks-{hashlib.sha256(checkpoint.encode()).hexdigest()[:16]}")
    else:
        folder = Path(checkpoint, "_locks")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{name}.lock"):
        yield
