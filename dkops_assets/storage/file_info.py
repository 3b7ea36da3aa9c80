"""Describes a file in the same way for a local disk and for an object store."""

import re
from typing import NamedTuple

# An empty, "." or ".." folder name, or a control character.
_INVALID_IN_A_PATH = re.compile(r"(^|/)\.{0,2}/|[\x00-\x1f\x7f]")


class FileInfo(NamedTuple):
    """What a listing tells about one file.

    Attributes:
        path: The full path or URL.
        name: The path relative to the folder that was listed, with "/" between its parts.
        size: The size in bytes.
        modified: The time of the last change, in seconds since 1970.
        mark: A disk's ctime or an object's ETag, or "" if the listing does not tell. It changes
            with every write, whatever time the writer gives the file. It may also change without
            a write, as by chmod.
    """

    path: str
    name: str
    size: int
    modified: float
    mark: str = ""

    def is_unchanged_since(self, size: int, modified: float, mark: str) -> bool:
        """Tell, without opening the file, whether it is unwritten since an earlier listing.

        The arguments are the values of that listing. If the file has no mark now, its size and
        time alone decide.
        """
        return (self.size, self.modified) == (size, modified) and self.mark in (mark, "")

    @property
    def is_reachable(self) -> bool:
        """Tell whether the file can be opened.

        An object store can hold keys that are not valid paths, such as `a//b`. Neither Spark nor
        our own client opens those.
        """
        is_local = self.path.startswith("/")
        return is_local or not _INVALID_IN_A_PATH.search(self.name)
