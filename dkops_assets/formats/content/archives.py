"""Unpacks gzip, bz2, xz, zstd and zip. A member's name is only ever text: on disk, members have numbers."""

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
from dkops_assets.formats.content.streams import CHUNK_SIZE, head_of, size_of
from dkops_assets.formats.limits import UnreadableFile

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_STREAMS: dict[str, tuple[bytes, Callable[[IO[bytes]], Iterator[bytes]]]] = {
    "gzip": (rb"\x1f\x8b", lambda stream: _read(gzip.GzipFile(fileobj=stream, mode="rb"))),
    "bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", lambda stream: _joined(stream, bz2.BZ2Decompressor)),
    "xz": (rb"\xfd7zXZ", lambda stream: _joined(stream, lzma.LZMADecompressor)),
    "zstd": (
        rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
        lambda stream: _read(pa.CompressedInputStream(stream, "zstd")),
    ),
}
DAMAGE = (EOFError, OSError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_OF_DOCUMENTS = ("[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml")


@dataclass
class Contents:
    """What a file holds: itself, unless it is an archive."""

    itself: IO[bytes] | None = None
    members: list[tuple[str, Path]] = field(
        default_factory=list
    )  # what gzip and the like hold has no name
    skipped: list[str] = field(default_factory=list)  # those that someone may miss

    def __iter__(self) -> Iterator[tuple[str, IO[bytes]]]:
        if self.itself:
            yield "", self.itself
        for name, path in self.members:
            with path.open("r+b") as content:
                yield name, content


@contextmanager
def unpacked(stream: IO[bytes], directory: Path | None) -> Iterator[Contents]:
    """All of it is unpacked before any is read, so a damaged archive gives no record."""
    if not _kind_of(stream):
        yield Contents(stream)
        return
    with TemporaryDirectory(dir=directory) as folder:
        unpacker = _Unpacker(Path(folder), size_of(stream))
        unpacker.unpack(stream, "", 1)
        if not unpacker.contents.members:
            raise UnreadableFile(
                "the zip archive holds no data file. Deliver it again, or take it out of the folder"
            )
        yield unpacker.contents


def check_unpacked_size(unpacked_size: int, packed_size: int) -> None:
    if unpacked_size > max(limits.ALWAYS_UNPACKED, limits.MAX_EXPANSION * packed_size):
        raise UnreadableFile(
            f"the file unpacks to over {limits.ALWAYS_UNPACKED / 2**30:g} GiB and over {limits.MAX_EXPANSION} times "
            "its size, which is the limit. Deliver it unpacked, or in parts"
        )


def _kind_of(stream: IO[bytes]) -> str | None:
    head = head_of(stream, 16)
    if not head.startswith(_ZIP):
        return next((kind for kind, (magic, _) in _STREAMS.items() if re.match(magic, head)), None)
    with _reading("zip archive or workbook"), zipfile.ZipFile(stream) as archive:
        return None if any(name in archive.NameToInfo for name in _OF_DOCUMENTS) else "zip"


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise UnreadableFile(
            f"the {what} is packed in a way that cannot be read. Pack it with Deflate"
        ) from error
    except DAMAGE as error:
        raise UnreadableFile(f"the {what} is cut short or damaged. Deliver it again") from error


class _Unpacker:
    def __init__(self, folder: Path, packed_size: int) -> None:
        self.contents, self._folder, self._packed_size = Contents(), folder, packed_size
        self._size = self._members = self._files = 0

    def unpack(self, stream: IO[bytes], name: str, depth: int) -> None:
        if depth > limits.MAX_ARCHIVE_DEPTH:
            raise UnreadableFile(
                f"archives are nested over {limits.MAX_ARCHIVE_DEPTH} deep, the limit. Unpack it once"
            )
        kind = str(_kind_of(stream))
        stream.seek(0)
        if kind != "zip":
            self._take(_STREAMS[kind][1](stream), kind, name, depth)
            return
        with zipfile.ZipFile(stream) as archive:
            for path, member in self._wanted(archive):
                self._take(_member(archive, member), kind, f"{name}/{path}".lstrip("/"), depth)

    def _wanted(self, archive: zipfile.ZipFile) -> list[tuple[str, zipfile.ZipInfo]]:
        if min((member.header_offset for member in archive.infolist()), default=0):
            raise UnreadableFile(
                "the zip archive is damaged, or is several that were joined. Deliver each by itself"
            )
        wanted = []
        for member in archive.infolist():
            path = re.sub(r"^(\.{0,2}/)+", "", member.filename.replace("\\", "/"))
            if not path or path.endswith("/"):
                continue
            if "_delta_log" in path.split("/"):
                raise UnreadableFile(
                    'the zip archive holds a Delta table. Unpack it, and read it with "format": "delta"'
                )
            if not (is_hidden(path) or is_unfinished(path) or is_documentation(path)):
                wanted.append((path, member))
            elif looks_like_data(path) or not is_hidden(path):
                self.contents.skipped.append(path)
        self._members += len(wanted)
        if self._members > limits.MAX_MEMBERS:
            raise UnreadableFile(
                f"the zip archive has over {limits.MAX_MEMBERS:,} members, the limit. Split it"
            )
        if any(member.flag_bits & 1 for _, member in wanted):
            raise UnreadableFile("the zip archive is encrypted. Deliver it without a password")
        if len({path for path, _ in wanted}) < len(wanted):
            raise UnreadableFile("the zip archive has two members of one name. Pack it again")
        check_unpacked_size(
            self._size + sum(member.file_size for _, member in wanted), self._packed_size
        )
        return sorted(wanted, key=lambda pair: pair[0])

    def _take(self, chunks: Iterator[bytes], kind: str, name: str, depth: int) -> None:
        self._files += 1
        with (path := self._folder / str(self._files)).open("w+b") as content:
            for chunk in _undamaged(chunks, kind):
                self._size += content.write(chunk)
                check_unpacked_size(self._size, self._packed_size)
            if _kind_of(content):
                self.unpack(content, name, depth + 1)
            else:
                self.contents.members.append((name, path))


def _undamaged(chunks: Iterator[bytes], kind: str) -> Iterator[bytes]:
    """Apart from the writing, so that a full disk is not taken for damage."""
    with _reading(f"{kind} archive"):
        yield from chunks


def _read(unpacking: Any) -> Iterator[bytes]:
    with unpacking:
        while chunk := unpacking.read(CHUNK_SIZE):
            yield chunk


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    yield from _read(archive.open(member))


def _joined(stream: IO[bytes], start: Callable[[], Any]) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` end without a word at a later stream that is damaged, or that follows padding."""
    ahead = b""
    while ahead or (ahead := stream.read(CHUNK_SIZE)):
        if not (ahead := ahead.lstrip(b"\0")):
            continue
        decompressor = start()
        yield decompressor.decompress(ahead, CHUNK_SIZE)
        while not decompressor.eof:
            if (
                not (more := stream.read(CHUNK_SIZE) if decompressor.needs_input else b"")
                and decompressor.needs_input
            ):
                raise EOFError
            yield decompressor.decompress(more, CHUNK_SIZE)
        ahead = decompressor.unused_data
