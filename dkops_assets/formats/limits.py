"""What a file may not exceed, and the error for one that cannot be read at all."""

from dkops_assets.errors import DataError

MAX_RECORD_SIZE = 16 * 2**20  # characters
KEPT_OF_OVERSIZED = 1000
MAX_MEMBERS, MAX_ARCHIVE_DEPTH = 10_000, 3
MAX_EXPANSION, ALWAYS_UNPACKED = (
    250,
    2**30,
)  # an archive may hold this many times its size, and this many bytes anyway
MAX_CELLS = 50_000_000  # of a sheet
TOO_LARGE = (
    f"the record is longer than the limit of {MAX_RECORD_SIZE // 2**20} MiB; only its start is kept"
)


class UnreadableFile(DataError):
    """No record of the file can be trusted. The message gives the cause and the way out, and no data."""
