"""What a local disk and an object store have in common."""

import re
from typing import NamedTuple

_NO_PATH = re.compile(r"(^|/)\.{0,2}/|[\x00-\x1f\x7f]")


class FileInfo(NamedTuple):
    path: str
    name: str  # relative to the listed root, with "/"
    size: int
    modified: float  # seconds since the epoch
    # Changes with every write, whatever time the writer gives the file: a disk's ctime, or an object's ETag.
    # It may also change without a write, as by chmod. Empty if the listing does not tell.
    mark: str = ""

    def is_unchanged_since(self, size: int, modified: float, mark: str) -> bool:
        """Tell, without opening the file, that it has not been written since it had this size, time and mark."""
        return (self.size, self.modified) == (size, modified) and self.mark in (mark, "")

    @property
    def is_reachable(self) -> bool:
        """An object store can hold keys that are no path, and that neither Spark nor our client opens."""
        return self.path.startswith("/") or not _NO_PATH.search(self.name)
