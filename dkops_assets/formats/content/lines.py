"""Cuts a text into lines, a block at a time, as Arrow arrays of bytes. Each line keeps its line end."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.limits import MAX_RECORD_SIZE

BLOCK_SIZE = 4 * 2**20
_LONGEST_LINE = (
    4 * MAX_RECORD_SIZE
)  # bytes. Whatever its characters, a longer line is over the limit.
_CR, _LF = b"\r\n"


def line_blocks(text: Text, line_end: str = "", most_lines: int = 100_000) -> Iterator[pa.Array]:
    """Yield the text's lines in blocks. Of a line that is far too long, the middle is left out, to spare memory.

    A line ends with CR, LF or CRLF. If `line_end` is given, only that ends a line, and LF stands in for it.
    """
    position, unfinished = text.start, b""
    while True:
        text.stream.seek(position)  # the caller may have read from the stream meanwhile
        chunk = text.stream.read(BLOCK_SIZE)
        position += len(chunk)
        data, is_last = unfinished + chunk, len(chunk) < BLOCK_SIZE
        lines, unfinished = _split_at(data, line_end.encode()) if line_end else _split_lines(data)
        if is_last and unfinished:
            lines = pa.concat_arrays([lines, pa.array([unfinished], pa.binary())])
        for start in range(0, len(lines), most_lines):
            yield lines.slice(start, most_lines)
        if is_last:
            return
        if len(unfinished) > _LONGEST_LINE + BLOCK_SIZE:
            unfinished = unfinished[:_LONGEST_LINE] + unfinished[-len(line_end.encode()) - 1 :]


def decode_line(line: bytes) -> str:
    """Return a line as text in which bytes that are not UTF-8 can still be found."""
    return line.decode(errors="surrogateescape")


def is_utf8(lines: pa.Array) -> bool:
    try:
        lines.cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True


def _split_lines(data: bytes) -> tuple[pa.Array, bytes]:
    """Return the finished lines, and the rest. A CR at the very end may be the first half of CRLF."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == _LF)
    if b"\r" in data:
        returns = np.flatnonzero(codes[:-1] == _CR)
        ends = np.sort(np.concatenate([ends, returns[codes[returns + 1] != _LF]]))
    offsets = np.concatenate([[0], ends + 1]).astype(np.int32)
    lines = pa.Array.from_buffers(
        pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    )
    return lines, data[offsets[-1] :]


def _split_at(data: bytes, line_end: bytes) -> tuple[pa.Array, bytes]:
    *lines, rest = data.split(line_end)
    return pa.array([line + b"\n" for line in lines], pa.binary()), rest
