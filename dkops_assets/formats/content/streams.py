"""Takes a private copy of a Landing file, and tells what kind of file it is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, FileIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from xxhash import xxh3_128

from dkops_assets.formats.limits import UnreadableFile

CHUNK_SIZE = 2**20
_BINARY_KINDS = (
    (
        rb"PK\x03\x04.*(xl/|\[Content_Types\])",
        "an Excel workbook (xlsx) or another Office document",
    ),
    (rb"PK\x03\x04.*opendocument", "an OpenDocument spreadsheet (ods)"),
    (rb"PK(\x03\x04|\x05\x06)", "a ZIP archive"),
    (rb"\xd0\xcf\x11\xe0", "an Excel workbook (xls) or another Office document"),
    (rb"%PDF-", "a PDF document"),
    (rb"PAR1[\x00-\x08\x15\x19]", "a Parquet file"),
    (rb"Obj\x01", "an Avro file"),
    (rb"ORC[\x00-\x08\x11]", "an ORC file"),
    (rb"ARROW1\x00", "an Arrow file"),
    (rb"SQLite format 3\x00", "an SQLite database"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image"),
    (rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b", "an archive"),
    (rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18", "an archive other than gzip, bz2, xz, zstd or zip"),
    (rb".{257}ustar[\x00 ]", "a tar archive"),
)


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    while chunk := stream.read(CHUNK_SIZE):
        yield chunk


def head_of(stream: IO[bytes], size: int = 4096) -> bytes:
    stream.seek(0)
    return stream.read(size)


def size_of(stream: IO[bytes]) -> int:
    return stream.seek(0, 2)


def digest_of(stream: IO[bytes]) -> str:
    digest = xxh3_128()
    for chunk in chunks(stream):
        digest.update(chunk)
    return digest.hexdigest()


def scratch(directory: Path | None, size: int) -> IO[bytes]:
    """Room for about `size` bytes, which vanishes when it is closed."""
    return BytesIO() if size <= CHUNK_SIZE else TemporaryFile(dir=directory)


def is_readable_in_place(stream: IO[bytes]) -> bool:
    """A file on a disk that is large enough for a copy to cost, and has no padding to cut off."""
    if not isinstance(getattr(stream, "raw", None), FileIO) or size_of(stream) < 4 * CHUNK_SIZE:
        return False
    stream.seek(-1, 2)
    return stream.read(1) not in b"\0\x1a"


@contextmanager
def private_copy(stream: IO[bytes], directory: Path | None) -> Iterator[tuple[IO[bytes], str]]:
    """The file's bytes and their digest. Landing is read once, so the two agree even if the file is changing."""
    digest = xxh3_128()
    with scratch(directory, size_of(stream)) as copy:
        for chunk in chunks(stream):
            digest.update(chunk)
            copy.write(chunk)
        yield copy, digest.hexdigest()


def binary_kind(head: bytes) -> str | None:
    return next((kind for magic, kind in _BINARY_KINDS if re.match(magic, head, re.DOTALL)), None)


def text_kind(head: bytes) -> str | None:
    """For UTF-8 text that is plainly not CSV."""
    if re.match(rb"\s*<(!doctype|html|head|body|table|meta)\b", head, re.IGNORECASE):
        return "an HTML page"
    if re.match(rb"\s*<(\?xml|\w+>\s*<)", head):
        return "an XML document"
    if re.match(rb'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:', head):
        return "JSON"
    return None


def wrong_kind(kind: str, format: str) -> UnreadableFile:
    name = format.upper() if format in ("csv", "json", "xlsx", "xls", "ods") else format.title()
    return UnreadableFile(
        f"the file is {kind}, not {name}. Deliver it as {name}, or take it out of the folder"
    )
