"""Splits an Avro file into its header and its decompressed blocks, for `avro.AvroFile`.

fastavro's own reader would not do: it skips Snappy's checksum, and decompresses a block of any size
into memory.
"""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import fastavro
import pyarrow as pa

from dkops_assets.formats.content.streams import CHUNK_SIZE, measure_size
from dkops_assets.formats.limits import UnreadableFile

_MAX_BLOCK_BYTES = 2**28  # decompressed. Writers usually end a block after some 64 kB.
_HEADER_SCHEMA: Any = {
    "type": "record",
    "name": "header",
    "fields": [
        {"name": "magic", "type": {"type": "fixed", "name": "magic", "size": 4}},
        {"name": "metadata", "type": {"type": "map", "values": "bytes"}},
        {"name": "sync", "type": {"type": "fixed", "name": "sync", "size": 16}},
    ],
}


class AvroBlocks:
    """The blocks of one Avro file. Creating this reads the header, and iterating reads the rest.

    Attributes:
        metadata: The header's entries, such as "avro.schema".

    Raises:
        UnreadableFile: The file's codec is not supported, or a block is too large.
        ValueError: The file is damaged. That may also raise EOFError, or a codec's own error.
    """

    def __init__(self, content: IO[bytes]) -> None:
        content.seek(0)
        header: Any = fastavro.schemaless_reader(content, _HEADER_SCHEMA, None)
        self.metadata: dict[str, bytes] = header["metadata"]
        self._content = content
        self._sync_marker = header["sync"]
        self._first_block_position = content.tell()
        codec = self.metadata.get("avro.codec", b"null").decode()
        if codec not in _DECOMPRESSORS:
            supported = ", ".join(_DECOMPRESSORS)
            raise UnreadableFile(
                f"the Avro file has the codec {codec[:20]!r}. Write it with {supported}"
            )
        self._decompress = _DECOMPRESSORS[codec]

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Yield for each block its number of records, and their decompressed bytes."""
        content = self._content
        file_size = measure_size(content)
        content.seek(self._first_block_position)
        while content.tell() < file_size:
            record_count: Any = fastavro.schemaless_reader(content, "long", None)
            block_size: Any = fastavro.schemaless_reader(content, "long", None)
            bytes_left = file_size - content.tell()
            if not 0 <= record_count <= _MAX_BLOCK_BYTES or not 0 <= block_size <= bytes_left:
                raise ValueError("a block has an impossible size")
            _refuse_huge_block(block_size)
            compressed = content.read(block_size)
            # The sync marker is 16 bytes from the header, which Avro repeats after every block.
            if content.read(len(self._sync_marker)) != self._sync_marker:
                raise ValueError("a block does not end with the sync marker")
            yield record_count, self._decompress(compressed)


def _refuse_huge_block(size: int) -> None:
    """Raise UnreadableFile if a block of so many bytes is too large to hold in memory."""
    if size > _MAX_BLOCK_BYTES:
        raise UnreadableFile(
            f"a block of the Avro file is over {_MAX_BLOCK_BYTES // 2**20} MiB. "
            "Write it with a smaller sync interval"
        )


def _decompress_stream(open_stream: Callable[[IO[bytes]], Any], compressed: bytes) -> bytes:
    """Decompress a block piece by piece, to stop as soon as it grows too large.

    Args:
        open_stream: Wraps a stream in a codec's reader, as `bz2.open` does.
    """
    data = bytearray()
    with open_stream(io.BytesIO(compressed)) as stream:
        while chunk := stream.read(CHUNK_SIZE):
            data += chunk
            _refuse_huge_block(len(data))
    return bytes(data)


def _decompress_deflate(compressed: bytes) -> bytes:
    """Decompress a block of raw deflate data, stopping one byte after the largest allowed size."""
    data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(compressed, _MAX_BLOCK_BYTES + 1)
    _refuse_huge_block(len(data))
    return data


def _decompress_snappy(compressed: bytes) -> bytes:
    """Decompress a Snappy block, and verify the checksum in its last four bytes."""
    # The data starts with its decompressed size: seven bits a byte, the lowest first.
    size = 0
    for position, byte in enumerate(compressed[:5]):
        size |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            break
    _refuse_huge_block(size)
    data: bytes = pa.decompress(compressed[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(data) != int.from_bytes(compressed[-4:]):
        raise ValueError("a block does not match its checksum")
    return data


_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": _decompress_deflate,
    "snappy": _decompress_snappy,
    "bzip2": partial(_decompress_stream, bz2.open),
    "xz": partial(_decompress_stream, lzma.open),
    "zstandard": partial(_decompress_stream, partial(pa.CompressedInputStream, compression="zstd")),
}
