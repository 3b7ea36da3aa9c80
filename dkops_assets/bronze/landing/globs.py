"""Resolves the globs of `--reload` and `dkops retract --file` to the names of a feed's files."""

from collections.abc import Collection
from fnmatch import fnmatchcase


def match_feed_files(root: str, names: Collection[str], glob: str) -> list[str]:
    """Return, sorted, the names of a feed's files that a glob means.

    In the feed `landing/orders`, the globs `a.csv`, `2026/*.csv` and `orders/2026/a.csv` all match
    the name `2026/a.csv`.

    Args:
        root: The feed's folder, or its path if the source is a single file.
        names: The names to choose from, relative to the feed's folder.
        glob: Is matched inside the feed, at any depth. It may start with the feed's folder,
            written literally. A glob that is exactly a file's name means that file alone.
    """
    glob = glob.removeprefix("./")
    parent, _, last_segment = root.rpartition("/")
    is_single_file = set(names) == {last_segment}
    folder = parent if is_single_file else root
    prefixes = [f"{ending}/" for ending in _list_endings(folder)]
    anchored = [glob.removeprefix(prefix) for prefix in prefixes if glob.startswith(prefix)]
    exact_name = next((text for text in (glob, *anchored) if text in names), None)
    if exact_name:
        return [exact_name]
    return sorted(name for name in names if _is_match(name, glob, anchored))


def _is_match(name: str, glob: str, anchored: list[str]) -> bool:
    """Tell whether a name ends in `glob`, or fits one of the `anchored` globs as a whole.

    `anchored` has the glob with the feed's folder cut off its start, if it starts with that folder.
    """
    if name.startswith("../"):
        # The file is from before `source.path` changed, so its folders are not the feed's.
        base_name = name.rpartition("/")[2]
        return base_name == glob or fnmatchcase(base_name, glob)
    if any(ending == glob or fnmatchcase(ending, glob) for ending in _list_endings(name)):
        return True
    return any(fnmatchcase(name, pattern) for pattern in anchored)


def _list_endings(path: str) -> list[str]:
    """Return a path from each of its segments on: `a/b/c`, `b/c` and `c`."""
    segments = path.split("/")
    return ["/".join(segments[start:]) for start in range(len(segments))]
