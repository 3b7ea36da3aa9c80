"""Lists a source's files, in the order of their arrival."""

import os
import posixpath
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.columns.path_values import captured_values, folder_values
from dkops_assets.formats.content.skipped_names import is_hidden, is_unfinished, looks_like_data
from dkops_assets.storage.files import FileInfo, Storage

_DELTA_LOG = "_delta_log"


@dataclass
class Listing:
    root: str
    files: list[FileInfo] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unfinished: bool = False  # one of the skipped is still being uploaded
    growing: list[FileInfo] = field(default_factory=list)  # too young to be read yet
    overlooked: list[FileInfo] = field(
        default_factory=list
    )  # those of the skipped that look like data
    unreachable: list[str] = field(default_factory=list)  # keys of objects that cannot be opened
    broken_links: list[str] = field(
        default_factory=list
    )  # symbolic links that loop, or lead nowhere
    delta_table: str | None = None  # a folder that the source reaches, and that holds one

    def label(self, name: str) -> str:
        folder = self.root.rpartition("/")[2]
        return name if folder == name or name.startswith("../") else f"{folder}/{name}"


def arrival(file: FileInfo) -> tuple[int, str]:
    return int(file.modified), file.name


def root_of(path: str) -> str:
    return _split_glob(path)[0]


def list_landing(storage: Storage, path: str, source: Source, settle_seconds: float = 0) -> Listing:
    listing, files = walk_landing(storage, path, source, settle_seconds)
    listing.files = sorted(files, key=arrival)
    return listing


def walk_landing(
    storage: Storage, path: str, source: Source, settle_seconds: float = 0
) -> tuple[Listing, Iterator[FileInfo]]:
    """The files one by one, in no order, for a caller that keeps few. The listing notes the others on the way."""
    listing = Listing(root_of(path))
    listing.delta_table = _table_above(listing.root)
    return listing, _readable(listing, _matching(listing, storage, path, source), settle_seconds)


def _matching(listing: Listing, storage: Storage, path: str, source: Source) -> Iterator[FileInfo]:
    root, pattern, ending = _split_glob(path)
    only, is_flat = (
        source.option("pathGlobFilter"),
        (source.option("recursiveFileLookup") or "").lower() == "false",
    )
    broken_links: list[str] = []
    for file in storage.list(root, broken_links):
        segments = file.name.split("/")
        if _DELTA_LOG in segments[:-1]:
            table = segments[: segments.index(_DELTA_LOG)]
            if all(map(_fits, table, pattern)) and not is_hidden("/".join([*table, "part"])):
                listing.delta_table = "/".join([root, *table])
        if len(segments) < len(pattern) + len(ending) or not all(map(_fits, segments, pattern)):
            continue
        if not all(map(_fits, reversed(segments), reversed(ending))):
            continue
        if (only and not _fits(segments[-1], only)) or (
            is_flat and any("=" not in s for s in segments[len(pattern) : -1])
        ):
            continue
        yield file
    listing.broken_links = [
        name for name in broken_links if all(map(_fits, name.split("/"), pattern))
    ]


def _readable(
    listing: Listing, files: Iterator[FileInfo], settle_seconds: float
) -> Iterator[FileInfo]:
    now = time.time()
    for file in files:
        if not file.is_reachable:
            plain_name = posixpath.normpath(f"/{file.name}").lstrip("/")
            if file.size and not is_unfinished(plain_name) and not is_hidden(plain_name):
                listing.unreachable.append(file.path)
            else:
                listing.skipped.append(file.name)
        elif is_unfinished(file.name):
            listing.skipped.append(file.name)
            listing.unfinished = True
        elif is_hidden(file.name):
            listing.skipped.append(file.name)
            listing.overlooked += [file] * looks_like_data(file.name)
        elif 0 <= now - file.modified < settle_seconds:
            listing.growing.append(file)
        else:
            yield file


def _table_above(root: str) -> str | None:
    """A source may name one partition of a Delta table on this disk."""
    while root.startswith("/") and "=" in os.path.basename(root):
        root = os.path.dirname(root)
        if os.path.isdir(f"{root}/{_DELTA_LOG}"):
            return root
    return None


def gives_same_values(name: str, other: str, source: Source) -> bool:
    """Whether the same bytes give the same rows under both names."""
    return all(
        values(name) == values(other)
        for values in (folder_values, partial(captured_values, source=source))
    )


def _split_glob(path: str) -> tuple[str, list[str], list[str]]:
    """The root, and the segments before and after `**`. Only `*` makes a glob: real names often have brackets."""
    segments = path.split("/")
    first = next((index for index, segment in enumerate(segments) if "*" in segment), len(segments))
    any_depth = segments.index("**") if "**" in segments else len(segments)
    return "/".join(segments[:first]), segments[first:any_depth], segments[any_depth + 1 :]


def _fits(name: str, glob: str) -> bool:
    if choice := re.search(r"\{([^{}]*)\}", glob):
        return any(
            _fits(name, glob.replace(choice[0], option, 1)) for option in choice[1].split(",")
        )
    return fnmatchcase(name, glob)
