"""Lists a source's files in the order of their arrival, for whatever looks at Landing.

The root is the part of `source.path` before its first glob. A file's name is its path below the
root.
"""

import os
import posixpath
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.columns.path_values import capture_path_values, parse_folder_values
from dkops_assets.formats.content.skipped_names import is_hidden, is_unfinished, looks_like_data
from dkops_assets.storage.files import FileInfo, Storage

_DELTA_LOG = "_delta_log"


@dataclass
class Listing:
    """A source's readable files, and what else was seen while listing them.

    Attributes:
        root: The folder, or single file, that was listed.
        files: The files to read, oldest first.
        skipped: The names of hidden and unfinished files.
        unfinished: One of the skipped files is still being uploaded.
        growing: Files that are too young to be read yet.
        overlooked: The skipped files that look like data.
        unreachable: The paths of objects whose keys cannot be opened.
        broken_links: Symbolic links that loop, or lead nowhere.
        delta_table: The folder of a Delta table that the source reaches, if there is one.
    """

    root: str
    files: list[FileInfo] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unfinished: bool = False
    growing: list[FileInfo] = field(default_factory=list)
    overlooked: list[FileInfo] = field(default_factory=list)
    unreachable: list[str] = field(default_factory=list)
    broken_links: list[str] = field(default_factory=list)
    delta_table: str | None = None

    def label(self, name: str) -> str:
        """Return how messages call a file: its name, behind that of the feed's folder."""
        folder = self.root.rpartition("/")[2]
        if folder == name or name.startswith("../"):  # a single file, or one outside the feed
            return name
        return f"{folder}/{name}"


def get_arrival_order(file: FileInfo) -> tuple[int, str]:
    """Return the key that sorts files by arrival: the modified second, then the name."""
    return int(file.modified), file.name


def find_source_root(path: str) -> str:
    """Return the part of a source's path before the first segment that has a `*`."""
    return _split_glob(path)[0]


def list_landing(storage: Storage, path: str, source: Source, settle_seconds: float = 0) -> Listing:
    """Return a source's files, oldest first.

    Args:
        storage: Where Landing is.
        path: The source's path, which may have globs.
        source: Its options `pathGlobFilter` and `recursiveFileLookup` narrow the listing.
        settle_seconds: A younger file may still be growing, and is left for a later run.
    """
    listing, files = walk_landing(storage, path, source, settle_seconds)
    listing.files = sorted(files, key=get_arrival_order)
    return listing


def walk_landing(
    storage: Storage, path: str, source: Source, settle_seconds: float = 0
) -> tuple[Listing, Iterator[FileInfo]]:
    """Return an empty listing, and an iterator over a source's files in no order.

    This is `list_landing` for a caller that keeps few of the files. The listing notes the skipped
    ones as the iterator is consumed.
    """
    listing = Listing(find_source_root(path))
    listing.delta_table = _find_delta_table_above(listing.root)
    files = _yield_matching_files(listing, storage, path, source)
    return listing, _yield_readable_files(listing, files, settle_seconds)


def _yield_matching_files(
    listing: Listing, storage: Storage, path: str, source: Source
) -> Iterator[FileInfo]:
    """Yield the files that the path's globs and the source's options select.

    Delta tables and broken links that are met on the way are noted in `listing`.
    """
    root, pattern, ending = _split_glob(path)
    name_filter = source.option("pathGlobFilter")
    is_flat = (source.option("recursiveFileLookup") or "").lower() == "false"
    broken_links: list[str] = []
    for file in storage.list(root, broken_links):
        segments = file.name.split("/")
        if _DELTA_LOG in segments[:-1]:
            table = segments[: segments.index(_DELTA_LOG)]
            # "part" stands for any data file of that table.
            are_data_files_hidden = is_hidden("/".join([*table, "part"]))
            if _match_pairwise(table, pattern) and not are_data_files_hidden:
                listing.delta_table = "/".join([root, *table])
        if len(segments) < len(pattern) + len(ending):
            continue
        if not _match_pairwise(segments, pattern):
            continue
        if not _match_pairwise(reversed(segments), reversed(ending)):
            continue
        if name_filter and not _matches_glob(segments[-1], name_filter):
            continue
        # Even a flat listing goes into partitions' `key=value` folders.
        if is_flat and any("=" not in folder for folder in segments[len(pattern) : -1]):
            continue
        yield file
    listing.broken_links = [
        name for name in broken_links if _match_pairwise(name.split("/"), pattern)
    ]


def _yield_readable_files(
    listing: Listing, files: Iterator[FileInfo], settle_seconds: float
) -> Iterator[FileInfo]:
    """Yield the files that can be read now, and note each other one in `listing`."""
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
            if looks_like_data(file.name):
                listing.overlooked.append(file)
        elif 0 <= now - file.modified < settle_seconds:
            listing.growing.append(file)
        else:
            yield file


def _find_delta_table_above(root: str) -> str | None:
    """Return the Delta table on this disk of which `root` is a partition's folder, or None.

    For `/data/sales/day=1` that is `/data/sales`, if it has a `_delta_log`. A load refuses to read
    such a folder as Parquet, since its files also hold deleted rows.
    """
    while root.startswith("/") and "=" in os.path.basename(root):
        root = os.path.dirname(root)
        if os.path.isdir(f"{root}/{_DELTA_LOG}"):
            return root
    return None


def gives_same_values(name: str, other: str, source: Source) -> bool:
    """Tell whether two file names give the same values to the columns that come from paths.

    `day=1/a.csv` and `day=2/a.csv` do not. Even with equal bytes they give different rows, so one
    is not taken for a moved copy of the other.
    """
    if parse_folder_values(name) != parse_folder_values(other):
        return False
    return capture_path_values(name, source=source) == capture_path_values(other, source=source)


def _split_glob(path: str) -> tuple[str, list[str], list[str]]:
    """Return a path's root, its segments from there up to `**`, and those after `**`.

    `in/*/eu/**/*.csv` gives `("in", ["*", "eu"], ["*.csv"])`.
    Only `*` makes a segment a glob, because real names often have brackets.
    """
    segments = path.split("/")
    first = next((index for index, segment in enumerate(segments) if "*" in segment), len(segments))
    any_depth = segments.index("**") if "**" in segments else len(segments)
    return "/".join(segments[:first]), segments[first:any_depth], segments[any_depth + 1 :]


def _match_pairwise(segments: Iterable[str], globs: Iterable[str]) -> bool:
    """Tell whether each segment of a path fits the glob at its position, until either runs out."""
    return all(map(_matches_glob, segments, globs))


def _matches_glob(name: str, glob: str) -> bool:
    """Tell whether one segment of a path fits a glob, which may have choices such as `{a,b}`."""
    # Finds an innermost `{...}`. `*.{csv,tsv}` is then tried as `*.csv` and as `*.tsv`.
    choice = re.search(r"\{([^{}]*)\}", glob)
    if not choice:
        return fnmatchcase(name, glob)
    globs = (glob.replace(choice[0], option, 1) for option in choice[1].split(","))
    return any(_matches_glob(name, plainer_glob) for plainer_glob in globs)
