"""Tells from a file's path that the file is not to be read.

Bronze asks when it lists Landing, and `archives` asks for each member of an archive.
"""

import re

from dkops_assets.formats.registry import FORMATS

# What browsers and transfer tools append to a file's name while they are still writing it.
_UNFINISHED_SUFFIXES = (
    ".tmp",
    ".temp",
    ".part",
    ".filepart",
    ".partial",
    ".incomplete",
    ".inprogress",
    ".in-progress",
    ".in_progress",
    ".download",
    ".downloading",
    ".crdownload",
    ".opdownload",
    ".uploading",
    "._copying_",
    ".gstmp",
    ".aria2",
)
# Safari downloads into a folder `NAME.download`, and Hadoop writes into a folder `_temporary`.
# Spark is given this pattern too, so Python and Java must read it alike.
UNFINISHED_PATH = (
    rf"(?i)({'|'.join(map(re.escape, _UNFINISHED_SUFFIXES))})$|\.download/|(^|/)_temporary(/|$)"
)
_HIDDEN_PREFIXES = (".", "_", "~$")
_DESKTOP_LITTER = ("thumbs.db", "desktop.ini")
_ARCHIVE_SUFFIXES = ("gz", "bz2", "xz", "zst", "zstd", "zip", "tar", "tgz")
_DATA_SUFFIXES = set(_ARCHIVE_SUFFIXES).union(*(format.suffixes for format in FORMATS.values()))
_DATA_NAME = re.compile(rf"(?i)\.({'|'.join(sorted(_DATA_SUFFIXES))})\Z")
# What macOS, Office and data tools keep beside the data, under a data file's extension.
_BOOKKEEPING = re.compile(
    r"(^|/)(\._|~\$|__MACOSX/|_delta_log/|_change_data/|_spark_metadata/|_dlt_|_temporary/)"
)
_DOCUMENTATION = re.compile(
    r"(?i)(^|/)(read_?me|l[eé]eme|licen[cs]e|licencia)(\.(txt|rst))?\Z|\.(md|pdf|docx?|png|jpe?g)\Z"
)


def is_unfinished(path: str) -> bool:
    """Tell whether a path shows that its file is still being written.

    This says what UNFINISHED_PATH says, but faster, since a listing asks it of every file.
    """
    lowered = path.lower()
    return (
        lowered.endswith(_UNFINISHED_SUFFIXES)
        or ".download/" in lowered
        or "/_temporary/" in f"/{path}/"
    )


def is_hidden(path: str) -> bool:
    """Tell whether a file, or a folder above it, has a hidden name such as `_SUCCESS` or `.git`.

    A folder such as `_day=1` is not hidden, since it gives a column's value.
    """
    *folders, name = path.split("/")
    if name.startswith(_HIDDEN_PREFIXES) or name.lower() in _DESKTOP_LITTER:
        return True
    return any(folder.startswith(_HIDDEN_PREFIXES) and "=" not in folder for folder in folders)


def looks_like_data(path: str) -> bool:
    """Tell whether a path looks like a data file's, so that skipping it is worth a warning."""
    return bool(_DATA_NAME.search(path)) and not _BOOKKEEPING.search(path)


def is_documentation(path: str) -> bool:
    """Tell whether a path is that of a README, a licence, a document or an image."""
    return bool(_DOCUMENTATION.search(path))
