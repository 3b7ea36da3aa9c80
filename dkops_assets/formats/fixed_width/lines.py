"""Gives the lines of a fixed-width file that may be records, with their numbers, for `reader`.

Blank lines, comments and the lines that `skipRows` names are left out here.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.reader_options import unescape_option
from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.arrays import as_mask, may_have_character, replace_rows
from dkops_assets.formats.content.encoding import NOT_UTF8, Text, escape_bad_bytes, has_bad_bytes
from dkops_assets.formats.content.lines import decode_line, is_utf8, read_line_blocks
from dkops_assets.formats.fixed_width.layout import PADDING
from dkops_assets.formats.fixed_width.line_ends import get_line_end
from dkops_assets.formats.limits import KEPT_OF_OVERSIZED, MAX_RECORD_SIZE, TOO_LARGE

# These take no place at the start of a line. A form feed starts a page, and files that were
# joined bring their byte order marks and Ctrl-Z along.
_MARKS_BEFORE_A_LINE = "\f\ufeff\x1a"


@dataclass
class Lines:
    """A block of a file's lines.

    Attributes:
        texts: The lines, without their line ends.
        numbers: Each line's number in the file, from 1.
        errors: Why a line cannot be read, by the line's number.
        unended_line: The number of the file's last line, if it is here and has no line end.
    """

    texts: pa.Array
    numbers: np.ndarray
    errors: dict[int, str]
    unended_line: int | None

    def __len__(self) -> int:
        return len(self.numbers)

    def keep(self, is_kept: np.ndarray) -> "Lines":
        """Return a block with only the lines that are marked."""
        if is_kept.all():
            return self
        texts = self.texts.filter(pa.array(is_kept))
        return Lines(texts, self.numbers[is_kept], self.errors, self.unended_line)


def read_lines(text: Text, source: Source, most_lines: int) -> Iterator[Lines]:
    """Yield a file's lines in blocks, none of which is empty.

    Args:
        text: The decoded file.
        source: The contract's source, whose options say what a line is and which are skipped.
        most_lines: The most lines in one block.
    """
    skipped_count = int(source.option("skipRows") or 0)
    comment = unescape_option(source.option("comment") or "").replace("\0", "")
    tab_size = int(source.option("tabSize") or 1)
    first_number = 1
    for block in read_line_blocks(text, get_line_end(source), most_lines):
        lines = _decode_block(block, first_number, tab_size)
        first_number += len(block)
        is_kept = as_mask(pc.not_equal(pc.utf8_ltrim(lines.texts, PADDING), ""))
        # The start of an oversized line may be blank, although the line is not.
        is_kept |= np.isin(lines.numbers, list(lines.errors))
        is_kept &= lines.numbers > skipped_count
        if comment:
            is_kept &= ~as_mask(pc.starts_with(lines.texts, comment))
        if is_kept.any():
            yield lines.keep(is_kept)


def _decode_block(block: pa.Array, first_number: int, tab_size: int) -> Lines:
    """Return a block of bytes as numbered lines, in which each character has its position."""
    numbers = np.arange(first_number, first_number + len(block))
    unended_line = None
    if len(block) and not block[-1].as_py().endswith((b"\r", b"\n")):
        unended_line = int(numbers[-1])

    errors = {}
    if not is_utf8(block):
        decoded = [decode_line(line) for line in block.to_pylist()]
        for row, line in enumerate(decoded):
            if has_bad_bytes(line):
                errors[first_number + row] = NOT_UTF8
        block = pa.array(map(escape_bad_bytes, decoded), pa.string())
    texts = pc.ascii_rtrim(block.cast(pa.string()), "\r\n")
    texts = pc.utf8_ltrim(texts, _MARKS_BEFORE_A_LINE)

    oversized = np.flatnonzero(as_mask(pc.greater(pc.utf8_length(texts), MAX_RECORD_SIZE)))
    starts = pc.utf8_slice_codeunits(texts.take(oversized), 0, KEPT_OF_OVERSIZED)
    texts = replace_rows(texts, oversized, starts)
    errors |= dict.fromkeys(numbers[oversized].tolist(), TOO_LARGE)

    if tab_size > 1 and may_have_character(texts, "\t"):
        rows = np.flatnonzero(as_mask(pc.match_substring(texts, "\t")))
        expanded = [line.expandtabs(tab_size) for line in texts.take(rows).to_pylist()]
        texts = replace_rows(texts, rows, pa.array(expanded, pa.string()))
    return Lines(texts, numbers, errors, unended_line)
