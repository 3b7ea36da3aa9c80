"""Small operations on the seekable byte streams in which files are read.

Staging and `dkops infer` start with `private_copy`, and every reader then works on that copy.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from xxhash import xxh3_128

CHUNK_SIZE = 2**20


def read_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield all of a stream's bytes, from its start, a megabyte at a time."""
    stream.seek(0)
    while chunk := stream.read(CHUNK_SIZE):
        yield chunk


def read_head(stream: IO[bytes], size: int = 4096) -> bytes:
    """Return the first `size` bytes of a stream, wherever its position was."""
    stream.seek(0)
    return stream.read(size)


def measure_size(stream: IO[bytes]) -> int:
    """Return a stream's length in bytes, and leave its position at the end."""
    return stream.seek(0, os.SEEK_END)


def compute_digest(stream: IO[bytes]) -> str:
    """Return the hash of a stream's bytes, by which Bronze tells whether a file has changed."""
    digest = xxh3_128()
    for chunk in read_chunks(stream):
        digest.update(chunk)
    return digest.hexdigest()


def open_temporary(directory: Path | None, size: int) -> IO[bytes]:
    """Return an empty stream that vanishes when it is closed.

    Args:
        directory: Where a large stream is kept. None means the system's temporary folder.
        size: About how many bytes will be written. A small stream stays in memory.
    """
    if size <= CHUNK_SIZE:
        return BytesIO()
    return TemporaryFile(dir=directory)


@contextmanager
def private_copy(stream: IO[bytes], directory: Path | None) -> Iterator[tuple[IO[bytes], str]]:
    """Copy a file to a temporary stream, and give the copy and the hash of its bytes.

    The file is read only once, so the copy and the hash agree even if the file is changing.

    Args:
        stream: The file in Landing.
        directory: Where a large copy is kept. None means the system's temporary folder.
    """
    digest = xxh3_128()
    with open_temporary(directory, measure_size(stream)) as copy:
        for chunk in read_chunks(stream):
            digest.update(chunk)
            copy.write(chunk)
        yield copy, digest.hexdigest()
