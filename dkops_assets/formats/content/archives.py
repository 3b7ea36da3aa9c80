"""Unpacks gzip, bz2, xz, zstd and zip, also nested, within the limits on size and depth.

Staging, `dkops infer` and `dkops diff` call `open_unpacked` on every file. An archive is told by
its content, never by its name. A member's name is only ever text: on disk, members have numbers, so
no name can lead out of the temporary folder.
"""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import pyarrow as pa

from dkops_assets.formats import limits
from dkops_assets.formats.content.skipped_names import (
    is_documentation,
    is_hidden,
    is_unfinished,
    looks_like_data,
)
from dkops_assets.formats.content.streams import CHUNK_SIZE, measure_size, read_head
from dkops_assets.formats.limits import UnreadableFile

# What the decompressors raise for damaged bytes.
DAMAGE_ERRORS = (EOFError, OSError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
}
# A zip archive with one of these members is a workbook or another document, and stays packed.
_DOCUMENT_MEMBERS = ("[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml")
_ENCRYPTED_FLAG = 1


@dataclass
class Contents:
    """The data files that a file holds. Iterating gives each one's name and an open stream.

    Attributes:
        itself: The file itself, if it is no archive. Its name is then empty.
        members: Each member's name in the archive, and where it was unpacked. What gzip and the
            like hold has an empty name.
        skipped: The names of the members that were not unpacked, and that someone may miss.
    """

    itself: IO[bytes] | None = None
    members: list[tuple[str, Path]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[str, IO[bytes]]]:
        if self.itself:
            yield "", self.itself
        for name, path in self.members:
            with path.open("r+b") as content:
                yield name, content


@contextmanager
def open_unpacked(stream: IO[bytes], directory: Path | None) -> Iterator[Contents]:
    """Give the data files in an archive, or the file itself if it is no archive.

    Everything is unpacked before anything is read, so a damaged archive gives no record.

        with open_unpacked(stream, None) as contents:
            for name, content in contents:
                ...

    Args:
        stream: The file's bytes.
        directory: Where the members are kept meanwhile. None means the system's temporary folder.

    Raises:
        UnreadableFile: The archive is damaged, encrypted or over a limit, or holds no data file.
    """
    if not _find_archive_kind(stream):
        yield Contents(stream)
        return
    with TemporaryDirectory(dir=directory) as folder:
        unpacker = _Unpacker(Path(folder), measure_size(stream))
        unpacker.unpack(stream, name="", depth=1)
        if not unpacker.contents.members:
            raise UnreadableFile(
                "the zip archive holds no data file. Deliver it again, or take it out of the folder"
            )
        yield unpacker.contents


def check_unpacked_size(unpacked_size: int, packed_size: int) -> None:
    """Raise UnreadableFile if a file unpacks to more bytes than its own size allows."""
    if unpacked_size > max(limits.ALWAYS_UNPACKED, limits.MAX_EXPANSION * packed_size):
        raise UnreadableFile(
            f"the file unpacks to over {limits.ALWAYS_UNPACKED / 2**30:g} GiB "
            f"and over {limits.MAX_EXPANSION} times its size, which is the limit. "
            "Deliver it unpacked, or in parts"
        )


class _Unpacker:
    """Unpacks one file into a folder, and holds all its nested archives together to the limits."""

    def __init__(self, folder: Path, packed_size: int) -> None:
        self.contents = Contents()
        self._folder = folder
        self._packed_size = packed_size
        self._unpacked_size = 0
        self._member_count = 0
        self._file_count = 0  # in the folder

    def unpack(self, stream: IO[bytes], name: str, depth: int) -> None:
        """Unpack an archive, and add its data files to `contents`.

        Args:
            stream: The archive's bytes.
            name: Its path within the outer archives. Empty for the outermost.
            depth: How deep it is nested, from 1.
        """
        if depth > limits.MAX_ARCHIVE_DEPTH:
            raise UnreadableFile(
                f"archives are nested over {limits.MAX_ARCHIVE_DEPTH} deep, the limit. "
                "Unpack it once"
            )
        kind = str(_find_archive_kind(stream))
        stream.seek(0)
        if kind != "zip":
            self._write_member(_decompress(stream, kind), kind, name, depth)
            return
        with zipfile.ZipFile(stream) as archive:
            for path, member in self._choose_members(archive):
                member_name = f"{name}/{path}".lstrip("/")
                self._write_member(_read_zip_member(archive, member), kind, member_name, depth)

    def _choose_members(self, archive: zipfile.ZipFile) -> list[tuple[str, zipfile.ZipInfo]]:
        """Return a zip archive's data files with their paths, sorted, and note the skipped ones."""
        first_offset = min((member.header_offset for member in archive.infolist()), default=0)
        if first_offset:
            raise UnreadableFile(
                "the zip archive is damaged, or is several that were joined. Deliver each by itself"
            )
        chosen = []
        for member in archive.infolist():
            path = re.sub(r"^(\.{0,2}/)+", "", member.filename.replace("\\", "/"))
            if not path or path.endswith("/"):
                continue
            if "_delta_log" in path.split("/"):
                raise UnreadableFile(
                    "the zip archive holds a Delta table. "
                    'Unpack it, and read it with "format": "delta"'
                )
            if not (is_hidden(path) or is_unfinished(path) or is_documentation(path)):
                chosen.append((path, member))
            elif looks_like_data(path) or not is_hidden(path):
                self.contents.skipped.append(path)
        self._member_count += len(chosen)
        self._check_members(chosen)
        return sorted(chosen, key=lambda pair: pair[0])

    def _check_members(self, members: list[tuple[str, zipfile.ZipInfo]]) -> None:
        """Raise UnreadableFile if a zip archive's members cannot or may not all be unpacked."""
        if self._member_count > limits.MAX_MEMBERS:
            raise UnreadableFile(
                f"the zip archive has over {limits.MAX_MEMBERS:,} members, the limit. Split it"
            )
        if any(member.flag_bits & _ENCRYPTED_FLAG for _, member in members):
            raise UnreadableFile("the zip archive is encrypted. Deliver it without a password")
        if len({path for path, _ in members}) < len(members):
            raise UnreadableFile("the zip archive has two members of one name. Pack it again")
        stated_size = sum(member.file_size for _, member in members)
        check_unpacked_size(self._unpacked_size + stated_size, self._packed_size)

    def _write_member(self, chunks: Iterator[bytes], kind: str, name: str, depth: int) -> None:
        """Write one member to the folder and add it to `contents`, or unpack it if it is packed.

        Args:
            chunks: The member's unpacked bytes.
            kind: The kind of archive that holds it, for a message.
            name: Its path within the archives.
            depth: How deep the archive that holds it is nested.
        """
        self._file_count += 1
        path = self._folder / str(self._file_count)
        with path.open("w+b") as content:
            for chunk in _read_undamaged(chunks, kind):
                self._unpacked_size += content.write(chunk)
                check_unpacked_size(self._unpacked_size, self._packed_size)
            if _find_archive_kind(content):
                self.unpack(content, name, depth + 1)
            else:
                self.contents.members.append((name, path))


def _find_archive_kind(stream: IO[bytes]) -> str | None:
    """Return "zip", "gzip", "bz2", "xz" or "zstd" for an archive, and None for any other file."""
    head = read_head(stream, 16)
    if head.startswith(_ZIP_MAGIC):
        with _report_damage("zip archive or workbook"), zipfile.ZipFile(stream) as archive:
            is_document = any(name in archive.NameToInfo for name in _DOCUMENT_MEMBERS)
        return None if is_document else "zip"
    for kind, signature in _COMPRESSION_SIGNATURES.items():
        if re.match(signature, head):
            return kind
    return None


@contextmanager
def _report_damage(subject: str) -> Iterator[None]:
    """Turn a decompressor's errors into UnreadableFile about a subject such as "gzip archive"."""
    try:
        yield
    except NotImplementedError as error:
        raise UnreadableFile(
            f"the {subject} is packed in a way that cannot be read. Pack it with Deflate"
        ) from error
    except DAMAGE_ERRORS as error:
        raise UnreadableFile(f"the {subject} is cut short or damaged. Deliver it again") from error


def _read_undamaged(chunks: Iterator[bytes], kind: str) -> Iterator[bytes]:
    """Yield an archive's chunks, and raise UnreadableFile where the archive is damaged.

    As a generator, this does not see the errors of its caller's writing. So a full disk is not
    taken for damage.
    """
    with _report_damage(f"{kind} archive"):
        yield from chunks


def _decompress(stream: IO[bytes], kind: str) -> Iterator[bytes]:
    """Return the unpacked chunks of a gzip, bz2, xz or zstd file, lazily."""
    if kind == "gzip":
        return _read_and_close(gzip.GzipFile(fileobj=stream, mode="rb"))
    if kind == "bz2":
        return _decompress_joined_streams(stream, bz2.BZ2Decompressor)
    if kind == "xz":
        return _decompress_joined_streams(stream, lzma.LZMADecompressor)
    return _read_and_close(pa.CompressedInputStream(stream, "zstd"))


def _read_and_close(file: Any) -> Iterator[bytes]:
    """Yield an open file's bytes in chunks, and then close the file."""
    with file:
        while chunk := file.read(CHUNK_SIZE):
            yield chunk


def _read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a member's bytes. It is opened only at the first chunk, where damage is reported."""
    yield from _read_and_close(archive.open(member))


def _decompress_joined_streams(
    stream: IO[bytes], new_decompressor: Callable[[], Any]
) -> Iterator[bytes]:
    """Yield the unpacked bytes of a bz2 or xz file, which may be several streams in a row.

    `bz2.open` and `lzma.open` will not do. They end without an error at a later stream that is
    damaged, or that follows zeros of padding.
    """
    unread = b""
    while True:
        if not unread:
            unread = stream.read(CHUNK_SIZE)
        if not unread:
            return
        unread = unread.lstrip(b"\0")
        if not unread:
            continue
        decompressor = new_decompressor()
        yield decompressor.decompress(unread, CHUNK_SIZE)
        while not decompressor.eof:
            packed = b""
            if decompressor.needs_input:
                packed = stream.read(CHUNK_SIZE)
                if not packed:
                    raise EOFError
            yield decompressor.decompress(packed, CHUNK_SIZE)
        unread = decompressor.unused_data
