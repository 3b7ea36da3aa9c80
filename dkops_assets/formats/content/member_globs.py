"""Matches the glob in `source.members` against the paths of an archive's members.

`archives` asks before it unpacks a member. An archive inside another counts as a folder, so a
member's path may be `2026/march.zip/orders.csv`.
"""

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase

_ANY_FOLDERS = "**"
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zstd?)\Z", re.IGNORECASE)
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz")


class MemberGlob:
    """A glob that is matched against the end of a member's path, whatever the case.

        MemberGlob("orders*.csv").matches("export/Orders-1.csv.gz")  # True

    `*`, `?` and `[...]` stay within one name, and `**` stands for any number of folders. A glob
    that starts with "/" must match the whole path. One that ends in "/" means all in that folder.

    Attributes:
        text: The glob as the contract spells it.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        glob = _normalize(text).replace("\\", "/")
        self._parts = [part for part in glob.split("/") if part not in ("", ".")]
        if glob.endswith("/"):
            self._parts += [_ANY_FOLDERS, "*"]
        if not glob.startswith(("/", "./")):
            self._parts.insert(0, _ANY_FOLDERS)

    def matches(self, path: str) -> bool:
        """Tell whether the glob chooses a member, with or without an ending such as ".gz"."""
        spellings = {path, _COMPRESSION_SUFFIX.sub("", path)}
        return any(len(self._parts) in self._follow(spelling) for spelling in spellings)

    def may_match_inside(self, path: str) -> bool:
        """Tell whether a member is named like an archive, in which the glob could match a file."""
        if not is_archive_name(path):
            return False
        return any(used < len(self._parts) for used in self._follow(path))

    def _follow(self, path: str) -> set[int]:
        """Return each number of the glob's leading parts that together can match a whole path."""
        used_counts = _pass_over_any_folders({0}, self._parts)
        for name in _normalize(path).split("/"):
            next_counts = set()
            for used in used_counts - {len(self._parts)}:
                part = self._parts[used]
                if part == _ANY_FOLDERS:
                    next_counts.add(used)
                # A name such as `orders [1].csv` may be written as it is.
                elif name == part or fnmatchcase(name, part):
                    next_counts.add(used + 1)
            used_counts = _pass_over_any_folders(next_counts, self._parts)
        return used_counts


def is_archive_name(path: str) -> bool:
    """Tell whether a path is named like a zip or tar archive, such as `march.tar.gz`."""
    return _COMPRESSION_SUFFIX.sub("", path).lower().endswith(_ARCHIVE_SUFFIXES)


def _pass_over_any_folders(used_counts: set[int], parts: Sequence[str]) -> set[int]:
    """Return the counts of used parts, and those reached where a `**` stands for no folder."""
    reached = set(used_counts)
    for position, part in enumerate(parts):
        if part == _ANY_FOLDERS and position in reached:
            reached.add(position + 1)
    return reached


def _normalize(text: str) -> str:
    """Return a text in lower case, and with each accent joined to its letter, unlike on macOS."""
    return unicodedata.normalize("NFC", text).lower()
