"""What a local disk and an object store have in common."""

import re
from typing import NamedTuple

_NO_PATH = re.compile(r"(^|/)\.{0,2}/|[\x00-\x1f\x7f]")


class FileInfo(NamedTuple):
    path: str
    name: str  # relative to the listed root, with "/"
    size: int
    modified: float  # seconds since the epoch

    @property
    def is_reachable(self) -> bool:
        """An object store can hold keys that are no path, and that neither Spark nor our client opens."""
        return self.path.startswith("/") or not _NO_PATH.search(self.name)
