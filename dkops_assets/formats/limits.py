"""The limits on what a file may hold, and the error for a file that cannot be read at all."""

from collections.abc import Sequence

from dkops_assets.errors import DataError

MAX_RECORD_SIZE = 16 * 2**20  # characters
KEPT_OF_OVERSIZED = 1000  # characters of a longer record that quarantine keeps
OVER_THE_LIMIT = f"the record is longer than the limit of {MAX_RECORD_SIZE // 2**20} MiB"
TOO_LARGE = f"{OVER_THE_LIMIT}; only its start is kept"

MAX_MEMBERS = 10_000  # of an archive
MAX_TAR_ENTRIES = 100_000  # with folders, and with members that are not read
MAX_ARCHIVE_DEPTH = 3  # of archives inside archives
MAX_EXPANSION = 250  # An archive may unpack to this many times its size,
ALWAYS_UNPACKED = 2**30  # or to this many bytes if that is more.
MAX_CELLS = 50_000_000  # of a workbook's sheet

NAMES_SHOWN = 8  # of a list of columns, sheets or members in a message
_LONGEST_NAME_SHOWN = 40
_LONGEST_PATH_SHOWN = 100


class UnreadableFile(DataError):
    """No record of the file can be trusted.

    The message gives the cause and the way out, and quotes no data.
    """


class UnrecognisedColumns(UnreadableFile):
    """The file's header names none of the declared columns, so it may be another table's."""


def list_names(names: Sequence[str]) -> str:
    """Return the first few names for a message, cut short and with unprintable ones escaped."""
    shown = []
    for name in names[:NAMES_SHOWN]:
        start = name[:_LONGEST_NAME_SHOWN]
        shown.append(start if name.isprintable() else ascii(start))
    if len(names) > NAMES_SHOWN:
        shown.append("...")
    return ", ".join(shown)


def list_paths(paths: Sequence[str]) -> str:
    """Return the first few members' paths for a message. A long path loses its start."""
    shown = []
    for path in paths[:NAMES_SHOWN]:
        if len(path) > _LONGEST_PATH_SHOWN:
            path = f"...{path[-_LONGEST_PATH_SHOWN:]}"
        shown.append(path if path.isprintable() else ascii(path))
    if len(paths) > NAMES_SHOWN:
        shown.append("...")
    return ", ".join(shown)
