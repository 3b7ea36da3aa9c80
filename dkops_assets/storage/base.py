"""What a local disk and an object store have in common."""

from typing import NamedTuple


class FileInfo(NamedTuple):
    path: str
    name: str  # relative to the listed root, with "/"
    size: int
    modified: float  # seconds since the epoch
