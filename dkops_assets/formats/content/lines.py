"""Cuts a text into lines, a block at a time, for the readers of CSV and JSON.

A block is an Arrow array of bytes with one line in each element. Each line keeps its line end.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.limits import MAX_RECORD_SIZE

BLOCK_SIZE = 4 * 2**20
# A character takes at most four bytes, so a longer line is surely over the limit for a record.
_LONGEST_LINE_BYTES = 4 * MAX_RECORD_SIZE
_CR = ord("\r")
_LF = ord("\n")


def read_line_blocks(
    text: Text, line_end: str = "", most_lines: int = 100_000
) -> Iterator[pa.Array]:
    """Yield a text's lines in blocks. A line that is far too long loses its middle, to save memory.

    Args:
        text: The decoded file.
        line_end: If given, only this ends a line, and LF stands in for it in the blocks.
            Otherwise a line ends with CR, LF or CRLF.
        most_lines: The most lines in one block.
    """
    line_end_bytes = line_end.encode()
    position = text.start
    unfinished = b""
    while True:
        text.stream.seek(position)  # The caller may have read from the stream meanwhile.
        chunk = text.stream.read(BLOCK_SIZE)
        position += len(chunk)
        is_last = len(chunk) < BLOCK_SIZE

        if line_end:
            lines, unfinished = _split_at(unfinished + chunk, line_end_bytes)
        else:
            lines, unfinished = _split_at_usual_ends(unfinished + chunk)
        if is_last and unfinished:
            lines = pa.concat_arrays([lines, pa.array([unfinished], pa.binary())])
        for start in range(0, len(lines), most_lines):
            yield lines.slice(start, most_lines)

        if is_last:
            return
        if len(unfinished) > _LONGEST_LINE_BYTES + BLOCK_SIZE:
            # The last bytes are kept, since they may be the start of a line end.
            tail = unfinished[-len(line_end_bytes) - 1 :]
            unfinished = unfinished[:_LONGEST_LINE_BYTES] + tail


def decode_line(line: bytes) -> str:
    """Return a line as text. A byte that is not UTF-8 becomes a lone surrogate, found later."""
    return line.decode(errors="surrogateescape")


def is_utf8(lines: pa.Array) -> bool:
    """Tell whether all lines of a block are well-formed UTF-8.

    The readers give a block to Arrow only if so. Otherwise Python finds the records with bad bytes.
    """
    try:
        lines.cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True


def _split_at_usual_ends(data: bytes) -> tuple[pa.Array, bytes]:
    """Return the lines that end with CR, LF or CRLF, and the bytes after the last of them.

    A CR at the very end finishes no line yet, since it may be the first half of CRLF.
    """
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == _LF)
    if b"\r" in data:
        returns = np.flatnonzero(codes[:-1] == _CR)
        lone_returns = returns[codes[returns + 1] != _LF]
        ends = np.sort(np.concatenate([ends, lone_returns]))
    offsets = np.concatenate([[0], ends + 1]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    lines = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
    return lines, data[offsets[-1] :]


def _split_at(data: bytes, line_end: bytes) -> tuple[pa.Array, bytes]:
    """Return the lines that end with `line_end`, with LF in its place, and the bytes after them."""
    *lines, rest = data.split(line_end)
    return pa.array([line + b"\n" for line in lines], pa.binary()), rest
