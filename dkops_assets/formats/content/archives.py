"""Unpacks gzip, bz2, xz, zstd, zip and tar, also nested, within the limits on size and depth.

Staging, `dkops infer` and `dkops diff` call `open_unpacked` on every file. An archive is told by
its content, never by its name. A member's name is only ever text: on disk, members have numbers, so
no name can lead out of the temporary folder.
"""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import pyarrow as pa

from dkops_assets.formats import limits
from dkops_assets.formats.content.archive_entries import Entry, list_tar_entries, open_zip_entries
from dkops_assets.formats.content.member_globs import MemberGlob
from dkops_assets.formats.content.skipped_names import (
    is_documentation,
    is_hidden,
    is_unfinished,
    looks_like_data,
)
from dkops_assets.formats.content.streams import CHUNK_SIZE, measure_size, read_head
from dkops_assets.formats.limits import UnreadableFile, list_paths

# What the decompressors raise for damaged bytes.
DAMAGE_ERRORS = (EOFError, OSError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
# The magic and version in a tar header, as POSIX and as GNU write them. No text has their zeros.
_TAR_SIGNATURE = re.compile(rb".{257}ustar(\x0000|  \x00)", re.DOTALL)
_COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
}
# A zip archive with one of these members is a workbook or another document, and stays packed.
_DOCUMENT_MEMBERS = ("[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml")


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
def open_unpacked(
    stream: IO[bytes], directory: Path | None, members: str | None = None
) -> Iterator[Contents]:
    """Give the data files in an archive, or the file itself if it is no archive.

    Everything is unpacked before anything is read, so a damaged archive gives no record.

        with open_unpacked(stream, None) as contents:
            for name, content in contents:
                ...

    Args:
        stream: The file's bytes.
        directory: Where the members are kept meanwhile. None means the system's temporary folder.
        members: The glob of `source.members`. Only the members of a zip or tar archive that it
            matches are unpacked. It has no effect on any other file.

    Raises:
        UnreadableFile: The archive is damaged, encrypted or over a limit, or holds no data file
            that is to be read.
    """
    if not _find_archive_kind(stream):
        yield Contents(stream)
        return
    with TemporaryDirectory(dir=directory) as folder:
        unpacker = _Unpacker(Path(folder), measure_size(stream))
        glob = MemberGlob(members) if members else None
        unpacker.unpack(stream, name="", depth=1, glob=glob)
        if not unpacker.contents.members:
            raise UnreadableFile(unpacker.explain_lack_of_members(glob))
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
        self._unmatched: list[str] = []  # the data files that the glob has left out

    def unpack(self, stream: IO[bytes], name: str, depth: int, glob: MemberGlob | None) -> None:
        """Unpack an archive, and add its data files to `contents`.

        Args:
            stream: The archive's bytes.
            name: Its path within the outer archives. Empty for the outermost.
            depth: How deep it is nested, from 1.
            glob: What chooses among its members. With None, all its data files are unpacked.
        """
        if depth > limits.MAX_ARCHIVE_DEPTH:
            raise UnreadableFile(
                f"archives are nested over {limits.MAX_ARCHIVE_DEPTH} deep, the limit. "
                "Unpack it once"
            )
        kind = str(_find_archive_kind(stream))
        stream.seek(0)
        if kind in _COMPRESSION_SIGNATURES:
            chunks = _read_undamaged(_decompress(stream, kind), kind)
            self._write_member(chunks, name, depth, glob)
            return
        with _open_entries(stream, kind) as entries:
            in_archive = [
                replace(entry, path=f"{name}/{entry.path}".lstrip("/")) for entry in entries
            ]
            chosen = self._choose_members(in_archive, name, glob)
            _refuse_delta_table(in_archive, chosen if glob else in_archive, kind)
            self._check_members(chosen, kind)
            for entry in chosen:
                # Of an inner archive that the glob matches, every data file is read.
                inner_glob = None if glob and glob.matches(entry.path) else glob
                chunks = _read_undamaged(_read_entry(entry), kind)
                self._write_member(chunks, entry.path, depth, inner_glob)

    def explain_lack_of_members(self, glob: MemberGlob | None) -> str:
        """Return the error message for an archive that has given no data file."""
        if not glob or not (self._unmatched or self.contents.skipped):
            return "the archive holds no data file. Deliver it again, or take it out of the folder"
        skipped = [f"{path} (never read, because of its name)" for path in self.contents.skipped]
        present = list_paths([*skipped, *sorted(self._unmatched)])
        return (
            f'"source.members" is "{glob.text}", which matches no data file in the archive. '
            f"It holds {present}. Correct the glob, or take the file out of the folder"
        )

    def _choose_members(
        self, entries: list[Entry], archive_name: str, glob: MemberGlob | None
    ) -> list[Entry]:
        """Return the entries to unpack, sorted by path, and note those that are left out.

        With a glob, those are its matches, and the inner archives that may hold one.
        """
        chosen = []
        for entry in entries:
            path = entry.path
            own_path = path.removeprefix(archive_name).lstrip("/")
            is_data = not (
                is_hidden(own_path) or is_unfinished(own_path) or is_documentation(own_path)
            )
            if glob and not glob.matches(path) and not glob.may_match_inside(path):
                if is_data:
                    self._unmatched.append(path)
            elif is_data:
                chosen.append(entry)
            elif looks_like_data(own_path) or not is_hidden(own_path):
                self.contents.skipped.append(path)
        return sorted(chosen, key=lambda entry: entry.path)

    def _check_members(self, members: list[Entry], kind: str) -> None:
        """Count an archive's members. Raise UnreadableFile unless all can and may be unpacked."""
        self._member_count += len(members)
        if self._member_count > limits.MAX_MEMBERS:
            raise UnreadableFile(
                f"the {kind} archive has over {limits.MAX_MEMBERS:,} members, the limit. Split it"
            )
        for member in members:
            if member.obstacle:
                raise UnreadableFile(member.obstacle)
        if len({member.path for member in members}) < len(members):
            raise UnreadableFile(f"the {kind} archive has two members of one name. Pack it again")
        stated_size = sum(member.size for member in members)
        check_unpacked_size(self._unpacked_size + stated_size, self._packed_size)

    def _write_member(
        self, chunks: Iterator[bytes], name: str, depth: int, glob: MemberGlob | None
    ) -> None:
        """Write one member to the folder and add it to `contents`, or unpack it if it is packed.

        Args:
            chunks: The member's unpacked bytes.
            name: Its path within the archives. Empty for what a gzip file or the like holds.
            depth: How deep the archive that holds it is nested.
            glob: The glob that has yet to match, inside the member. None if the member is chosen.
        """
        self._file_count += 1
        path = self._folder / str(self._file_count)
        with path.open("w+b") as content:
            for chunk in chunks:
                self._unpacked_size += content.write(chunk)
                check_unpacked_size(self._unpacked_size, self._packed_size)
            if _find_archive_kind(content):
                self.unpack(content, name, depth + 1, glob)
            elif glob and name:
                self._unmatched.append(name)  # It was only named like an archive.
            else:
                self.contents.members.append((name, path))


@contextmanager
def _open_entries(stream: IO[bytes], kind: str) -> Iterator[list[Entry]]:
    """Give the files in an archive of the kind "zip" or "tar"."""
    if kind == "zip":
        with open_zip_entries(stream) as entries:
            yield entries
        return
    with _report_damage("tar archive"):
        entries = list_tar_entries(stream)
    yield entries


def _refuse_delta_table(entries: list[Entry], wanted: list[Entry], kind: str) -> None:
    """Raise UnreadableFile if a wanted entry is in a Delta table, whose files hold old rows too."""
    table_folders = set()
    for entry in entries:
        folder, log, _ = f"/{entry.path}/".partition("/_delta_log/")
        if log:
            table_folders.add(f"{folder}/")
    prefixes = tuple(table_folders)
    if any(f"/{entry.path}".startswith(prefixes) for entry in wanted):
        raise UnreadableFile(
            f'the {kind} archive holds a Delta table. Unpack it, and read it with "format": "delta"'
        )


def _find_archive_kind(stream: IO[bytes]) -> str | None:
    """Return "zip", "tar", "gzip", "bz2", "xz" or "zstd" for an archive, or else None."""
    head = read_head(stream, tarfile.BLOCKSIZE)
    if head.startswith(_ZIP_MAGIC):
        with _report_damage("zip archive or workbook"), zipfile.ZipFile(stream) as archive:
            is_document = any(name in archive.NameToInfo for name in _DOCUMENT_MEMBERS)
        return None if is_document else "zip"
    for kind, signature in _COMPRESSION_SIGNATURES.items():
        if re.match(signature, head):
            return kind
    return "tar" if _TAR_SIGNATURE.match(head) else None


@contextmanager
def _report_damage(subject: str) -> Iterator[None]:
    """Turn a decompressor's errors into UnreadableFile about a subject such as "gzip archive"."""
    try:
        yield
    except NotImplementedError as error:
        raise UnreadableFile(
            f"the {subject} is packed in a way that cannot be read. Pack it with Deflate"
        ) from error
    # `tarfile` calls itself for each extended header in a row, of which damage can make many.
    except (*DAMAGE_ERRORS, tarfile.TarError, RecursionError) as error:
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


def _read_entry(entry: Entry) -> Iterator[bytes]:
    """Yield a member's bytes. It is opened only at the first chunk, where damage is reported."""
    yield from _read_and_close(entry.open())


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
