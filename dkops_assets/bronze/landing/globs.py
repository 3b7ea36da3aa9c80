"""Which of a feed's files a glob on the command line means."""

from collections.abc import Collection
from fnmatch import fnmatchcase


def matching(root: str, names: Collection[str], glob: str) -> list[str]:
    """The glob is matched inside the feed, at any depth. It may start with the feed's folder, written literally.

    A glob that is exactly a file's name means that file alone.
    """
    glob = glob.removeprefix("./")
    folder, _, last = root.rpartition("/")
    segments = (folder if set(names) == {last} else root).split(
        "/"
    )  # the source may be a single file
    prefixes = ("/".join(segments[start:]) + "/" for start in range(len(segments)))
    anchored = [glob.removeprefix(prefix) for prefix in prefixes if glob.startswith(prefix)]
    if exact := next((text for text in (glob, *anchored) if text in names), None):
        return [exact]

    def fits(name: str) -> bool:
        is_outside = name.startswith(
            "../"
        )  # since `source.path` changed; its folders are not the feed's
        parts = name.split("/")[-1 if is_outside else 0 :]
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return any(ending == glob or fnmatchcase(ending, glob) for ending in endings) or (
            not is_outside and any(fnmatchcase(name, pattern) for pattern in anchored)
        )

    return sorted(filter(fits, names))
