"""Lists the files in a zip or tar archive in one form, from which `archives` chooses and unpacks.

Both libraries pass over some damage in silence, and would so lose members. That is refused here.
"""

import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, cast

from dkops_assets.formats import limits
from dkops_assets.formats.content.streams import CHUNK_SIZE
from dkops_assets.formats.limits import UnreadableFile

_ENCRYPTED_FLAG = 1


@dataclass(frozen=True)
class Entry:
    """One file in an archive.

    Attributes:
        path: Its path in the archive, with "/" between folders and none at the start.
        size: The unpacked size that the archive states.
        open: A function that opens the file's bytes.
        obstacle: Why the file cannot be unpacked, if the archive's index shows that.
    """

    path: str
    size: int
    open: Callable[[], Any]
    obstacle: str | None = None


@contextmanager
def open_zip_entries(stream: IO[bytes]) -> Iterator[list[Entry]]:
    """Give the files in a zip archive. Raise UnreadableFile if its index covers only its end."""
    with zipfile.ZipFile(stream) as archive:
        first_offset = min((member.header_offset for member in archive.infolist()), default=0)
        if first_offset:
            raise UnreadableFile(
                "the zip archive is damaged, or is several that were joined. Deliver each by itself"
            )
        entries = []
        for member in archive.infolist():
            path = _clean_path(member.filename)
            if not path or path.endswith("/"):
                continue
            obstacle = None
            if member.flag_bits & _ENCRYPTED_FLAG:
                obstacle = "the zip archive is encrypted. Deliver it without a password"
            entries.append(Entry(path, member.file_size, partial(archive.open, member), obstacle))
        yield entries


def list_tar_entries(stream: IO[bytes]) -> list[Entry]:
    """Return the files in an uncompressed tar archive. They can be opened while `stream` is open.

    Raises:
        UnreadableFile: The archive has too many entries.
        tarfile.TarError: The archive is cut short or damaged, or is several that were joined.
    """
    archive = tarfile.TarFile(fileobj=cast(IO[bytes], _BoundedReader(stream)), encoding="utf-8")
    entries = []
    for count, member in enumerate(archive, start=1):
        if count > limits.MAX_TAR_ENTRIES:
            raise UnreadableFile(
                f"the tar archive has over {limits.MAX_TAR_ENTRIES:,} entries, the limit. Split it"
            )
        if member.isdir():
            continue
        obstacle = None
        if not member.isreg():
            obstacle = (
                "the tar archive holds a link or a device in place of a file. "
                "Pack the files themselves"
            )
        # A name that is not UTF-8 has surrogates, which could not be stored or printed.
        path = _clean_path(member.name.encode(errors="replace").decode())
        entries.append(Entry(path, member.size, partial(archive.extractfile, member), obstacle))
    _require_end_marker(stream, archive.offset)
    return entries


class _BoundedReader:
    """A stream that refuses large reads, since `tarfile` reads a header of any size whole."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek = stream.seek
        self.tell = stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= CHUNK_SIZE:
            raise tarfile.ReadError("a header is too long")
        return self._stream.read(size)


def _require_end_marker(stream: IO[bytes], offset: int) -> None:
    """Raise ReadError unless a block of zeros, and only zeros, follow a tar's last member.

    `tarfile` takes a cut or a damaged header for the end, and ignores what follows the marker.
    """
    stream.seek(offset)
    zero_count = 0
    while chunk := stream.read(CHUNK_SIZE):
        if chunk.strip(b"\0"):
            raise tarfile.ReadError("there is more after the last member")
        zero_count += len(chunk)
    if zero_count < tarfile.BLOCKSIZE:
        raise tarfile.ReadError("the end marker is missing")


def _clean_path(name: str) -> str:
    """Return a member's name with "/" between folders, and no "/", "./" or "../" at its start."""
    return re.sub(r"^(\.{0,2}/)+", "", name.replace("\\", "/"))
