"""Tells from a file's path, in Landing or in an archive, that it is not to be read."""

import re

_UNFINISHED = (
    *(
        ".tmp",
        ".temp",
        ".part",
        ".filepart",
        ".partial",
        ".incomplete",
        ".inprogress",
        ".in-progress",
        ".in_progress",
    ),
    *(
        ".download",
        ".downloading",
        ".crdownload",
        ".opdownload",
        ".uploading",
        "._copying_",
        ".gstmp",
        ".aria2",
    ),
)
# Safari downloads into a folder, and Hadoop writes into one. Python and Java read this pattern alike.
UNFINISHED_PATH = (
    rf"(?i)({'|'.join(map(re.escape, _UNFINISHED))})$|\.download/|(^|/)_temporary(/|$)"
)
_HIDDEN = (".", "_", "~$")
_DESKTOP_LITTER = ("thumbs.db", "desktop.ini")
_DATA = re.compile(
    r"(?i)\.(csv|tsv|psv|txt|dat|jsonl?|ndjson|parquet|avro|xls[xm]?|ods|gz|bz2|xz|zstd?|zip)\Z"
)
# What macOS, Office and data tools keep beside the data, under a data file's extension.
_BOOKKEEPING = re.compile(
    r"(^|/)(\._|~\$|__MACOSX/|_delta_log/|_change_data/|_spark_metadata/|_dlt_|_temporary/)"
)
_DOCUMENTATION = re.compile(
    r"(?i)(^|/)(read_?me|l[eé]eme|licen[cs]e|licencia)(\.(txt|rst))?\Z|\.(md|pdf|docx?|png|jpe?g)\Z"
)


def is_unfinished(path: str) -> bool:
    """Say what UNFINISHED_PATH says, but faster, since a listing asks this of every file."""
    lowered = path.lower()
    return lowered.endswith(_UNFINISHED) or ".download/" in lowered or "/_temporary/" in f"/{path}/"


def is_hidden(path: str) -> bool:
    *folders, name = path.split("/")
    return (
        name.startswith(_HIDDEN)
        or name.lower() in _DESKTOP_LITTER
        or any(folder.startswith(_HIDDEN) and "=" not in folder for folder in folders)
    )


def looks_like_data(path: str) -> bool:
    return bool(_DATA.search(path)) and not _BOOKKEEPING.search(path)


def is_documentation(path: str) -> bool:
    return bool(_DOCUMENTATION.search(path))
