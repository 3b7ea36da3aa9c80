"""Splits an Avro file into its header and its unpacked blocks, for `avro.AvroFile`.

fastavro's own reader would not do: it skips Snappy's checksum, and unpacks a block of any size into memory.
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

from dkops_assets.formats.content.streams import CHUNK_SIZE, size_of
from dkops_assets.formats.limits import UnreadableFile

_LARGEST_BLOCK = 2**28  # unpacked. Writers end a block after some 64 kB.
_HEADER: Any = {
    "type": "record",
    "name": "header",
    "fields": [
        {"name": "magic", "type": {"type": "fixed", "name": "magic", "size": 4}},
        {"name": "metadata", "type": {"type": "map", "values": "bytes"}},
        {"name": "sync", "type": {"type": "fixed", "name": "sync", "size": 16}},
    ],
}


class AvroBlocks:
    """Reads a file's header. Iterating then yields each block's number of records, and their bytes.

    Both raise ValueError, EOFError or a codec's error if the file is damaged.
    """

    def __init__(self, content: IO[bytes]) -> None:
        content.seek(0)
        header: Any = fastavro.schemaless_reader(content, _HEADER, None)
        self.metadata: dict[str, bytes] = header["metadata"]
        self._content, self._sync, self._start = content, header["sync"], content.tell()
        codec = self.metadata.get("avro.codec", b"null").decode()
        if codec not in _CODECS:
            raise UnreadableFile(
                f"the Avro file has the codec {codec[:20]!r}. Write it with {', '.join(_CODECS)}"
            )
        self._unpack = _CODECS[codec]

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        content, size = self._content, size_of(self._content)
        content.seek(self._start)
        while content.tell() < size:
            records: Any = fastavro.schemaless_reader(content, "long", None)
            length: Any = fastavro.schemaless_reader(content, "long", None)
            if not 0 <= records <= _LARGEST_BLOCK or not 0 <= length <= size - content.tell():
                raise ValueError("a block has an impossible size")
            _check_size(length)
            packed = content.read(length)
            if content.read(len(self._sync)) != self._sync:
                raise ValueError("a block does not end with the sync marker")
            yield records, self._unpack(packed)


def _check_size(size: int) -> None:
    if size > _LARGEST_BLOCK:
        raise UnreadableFile(
            f"a block of the Avro file is over {_LARGEST_BLOCK // 2**20} MiB. Write it with a smaller sync interval"
        )


def _unpack_stream(open_stream: Callable[[IO[bytes]], Any], packed: bytes) -> bytes:
    data = bytearray()
    with open_stream(io.BytesIO(packed)) as stream:
        for chunk in iter(partial(stream.read, CHUNK_SIZE), b""):
            data += chunk
            _check_size(len(data))
    return bytes(data)


def _unpack_deflate(packed: bytes) -> bytes:
    data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, _LARGEST_BLOCK + 1)
    _check_size(len(data))
    return data


def _unpack_snappy(packed: bytes) -> bytes:
    """The data starts with its unpacked size, seven bits to a byte, and is followed by a checksum."""
    size = 0
    for position, byte in enumerate(packed[:5]):
        size |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            break
    _check_size(size)
    data: bytes = pa.decompress(packed[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(data) != int.from_bytes(packed[-4:]):
        raise ValueError("a block does not match its checksum")
    return data


_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": _unpack_deflate,
    "snappy": _unpack_snappy,
    "bzip2": partial(_unpack_stream, bz2.open),
    "xz": partial(_unpack_stream, lzma.open),
    "zstandard": partial(_unpack_stream, partial(pa.CompressedInputStream, compression="zstd")),
}
