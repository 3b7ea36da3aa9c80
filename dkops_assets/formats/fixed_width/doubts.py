"""Finds the lines of a fixed-width file whose cells may be shifted or cut off, for `reader`.

Such a line would give wrong values that still fit their types, so it is invalid.
"""

import numpy as np
import pyarrow.compute as pc

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.arrays import as_mask, may_have_character
from dkops_assets.formats.fixed_width.layout import PADDING, Layout
from dkops_assets.formats.fixed_width.lines import Lines
from dkops_assets.formats.limits import UnreadableFile

_HAS_TAB = (
    "the line has a tab, so its positions are unclear. In source.options, set tabSize: 1 if a tab "
    "is one character, or tabSize: 8 if it pads to a tab stop"
)
_PADDED_BY_BYTES = (
    "the line was padded by counting bytes, so its accents or wide characters shift the later "
    "cells. Have the file written with widths in characters"
)
_IF_WHOLE = "Deliver the file again, or end it with a line end if it is whole"
# So many lines of one length show that a file's writer pads every line to that length.
_LINES_PROVING_A_LENGTH = 3
# Lines that lack their trailing spaces have the same number of bytes by chance only if they are
# fewer than this.
_LINES_PROVING_A_SIZE = 10


class Doubts:
    """Judges one file's lines. The blocks must come in the file's order, without the header."""

    def __init__(self, layout: Layout, source: Source, encoding: str) -> None:
        self._layout = layout
        self._source = source
        self._encoding = encoding
        self._line_count = 0
        self._lengths_seen: set[int] = set()  # in characters
        self._sizes_seen: set[int] = set()  # in bytes

    def find_errors(self, lines: Lines) -> dict[int, str]:
        """Return why some of a block's lines are invalid, by the line's number.

        Raises:
            UnreadableFile: The file seems to hold several records and no line end.
        """
        lengths = pc.utf8_length(lines.texts).to_numpy()
        errors = dict.fromkeys(self._find_lines_with_tabs(lines), _HAS_TAB)
        self._line_count += len(lines)
        errors |= dict.fromkeys(self._find_lines_padded_by_bytes(lines, lengths), _PADDED_BY_BYTES)

        if lines.numbers[-1] != lines.unended_line:
            self._lengths_seen.update(np.unique(lengths).tolist())
            return errors
        self._lengths_seen.update(np.unique(lengths[:-1]).tolist())
        self._refuse_joined_records(lines)
        error = self._describe_cut(int(lengths[-1]))
        if error:
            errors[int(lines.numbers[-1])] = error
        return errors

    def _find_lines_with_tabs(self, lines: Lines) -> list[int]:
        """Return the numbers of the lines in which the width of a tab could decide a cell.

        A tab does no harm after the last column, or with nothing but padding behind it.
        """
        if self._source.option("tabSize") or not may_have_character(lines.texts, "\t"):
            return []
        trimmed = pc.utf8_rtrim(lines.texts, PADDING)
        within_columns = pc.utf8_slice_codeunits(trimmed, 0, self._layout.width)
        return list(lines.numbers[as_mask(pc.match_substring(within_columns, "\t"))].tolist())

    def _find_lines_padded_by_bytes(self, lines: Lines, lengths: np.ndarray) -> list[int]:
        """Return the numbers of the lines that are shifted because their writer counted bytes.

        Such a writer gives all lines the same size in the file's encoding, and so fewer characters
        to those with accents. `lengths` has the number of characters in each line.
        """
        if len(self._sizes_seen) > 1:
            return []
        sizes = self._measure_sizes(lines, lengths)
        self._sizes_seen.update((int(sizes.min()), int(sizes.max())))
        if len(self._sizes_seen) > 1 or sizes[0] < self._layout.width:
            return []
        has_one_length = len(self._lengths_seen | {int(lengths.min()), int(lengths.max())}) == 1
        keeps_padding = pc.ends_with(lines.texts, " ").true_count
        if has_one_length or (self._line_count < _LINES_PROVING_A_SIZE and not keeps_padding):
            # The sizes may agree by chance, so each line must show the shift itself.
            short_lines = lines.keep(lengths < self._layout.width)
            numbered = zip(short_lines.numbers.tolist(), short_lines.texts.to_pylist(), strict=True)
            return [number for number, line in numbered if self._fits_bytes_better(line)]
        # An accent in the last column shifts no other.
        last_start = max(first for first, _ in self._layout.positions.values())
        before_last_column = pc.utf8_slice_codeunits(lines.texts, 0, last_start - 1)
        return list(lines.numbers[~as_mask(pc.string_is_ascii(before_last_column))].tolist())

    def _measure_sizes(self, lines: Lines, lengths: np.ndarray) -> np.ndarray:
        """Return each line's size in bytes, or in characters where no writer would count bytes."""
        if self._encoding == "utf-8":
            return np.asarray(pc.binary_length(lines.texts))
        if not _has_double_bytes(self._encoding):
            return lengths
        return np.array([len(self._encode(line)) for line in lines.texts.to_pylist()])

    def _fits_bytes_better(self, line: str) -> bool:
        """Tell whether the columns' edges split fewer of a line's words if they count bytes."""
        edges = {first - 1 for first, _ in self._layout.positions.values() if first > 1}
        one_character_per_byte = self._encode(line).decode("latin-1")
        return _count_split_words(one_character_per_byte, edges) < _count_split_words(line, edges)

    def _encode(self, line: str) -> bytes:
        return line.encode(self._encoding, errors="replace")

    def _refuse_joined_records(self, lines: Lines) -> None:
        """Raise UnreadableFile if a file has no line end at all, and room for a second record."""
        if lines.unended_line != 1 or self._source.option("recordLength"):
            return
        line = lines.texts[-1].as_py()
        width = self._layout.width
        if (len(line) >= 2 * width and line[width:].strip(PADDING)) or 1 in lines.errors:
            raise UnreadableFile(
                "the file has no line end, and is long enough for several records. Set "
                '"recordLength" in source.options to the number of characters in one record'
            )

    def _describe_cut(self, length: int) -> str | None:
        """Return why a last line with no line end seems cut off, or None if it seems whole.

        Many writers leave out trailing spaces, and some the last line end. So a short line is
        taken for whole where earlier lines have ended in the same way.
        """
        if length >= self._layout.width or length in self._lengths_seen:
            return None
        for column in self._layout.columns:
            first, last = self._layout.positions[column.name]
            if column.data_type.kind == "STRING" or not first <= length < last:
                continue
            # Lines end at various places in a column whose values are aligned to the left.
            ends_in_column = [seen for seen in self._lengths_seen if first <= seen <= last]
            if len(ends_in_column) < 2:
                return f"the last line seems cut short, inside {column.name}. {_IF_WHOLE}"
        earlier_count = self._line_count - 1
        is_padded = earlier_count >= _LINES_PROVING_A_LENGTH or self._source.option("recordLength")
        if is_padded and len(self._lengths_seen) == 1:
            (usual_length,) = self._lengths_seen
            if usual_length >= self._layout.width:
                return (
                    f"the last line seems cut short: {length:,} characters where all others have "
                    f"{usual_length:,}. {_IF_WHOLE}"
                )
        return None


def _has_double_bytes(encoding: str) -> bool:
    """Tell whether an encoding mixes characters of one byte with wider ones, as Shift JIS does."""
    return len(" ".encode(encoding)) == 1 and len("中".encode(encoding, errors="replace")) > 1


def _count_split_words(line: str, edges: set[int]) -> int:
    """Return how many of the edges, which are indexes into a line, have text on both sides."""
    return sum(edge < len(line) and " " not in line[edge - 1 : edge + 1] for edge in edges)
