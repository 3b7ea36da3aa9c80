"""Cuts lines into cells by the columns' positions, for the reader and for erasure.

A position is a column's first and last character, counted from 1. A character is a Unicode code
point. Text that lies in no column's position is undeclared, and is rescued.
"""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.table import Column

# The key in `_rescued_data` for a line with its declared columns blanked out. The leading "_"
# keeps `merge_schema` from making a column of it.
UNDECLARED_TEXT = "_undeclared_text"
# Mainframes fill unused fields with zero bytes, and old exporters end a file with Ctrl-Z.
_ASCII_PADDING = " \t\v\f\0\x1a"
PADDING = f"{_ASCII_PADDING}\u00a0\u3000"  # with the no-break space and the ideographic space


class Layout:
    """Where a contract's columns are on a line.

    Attributes:
        columns: The columns that have a position. They may overlap.
        positions: The position of each of those columns, by its name.
        width: The last character that any column covers.
    """

    def __init__(self, columns: Iterable[Column]) -> None:
        self.columns = []
        self.positions: dict[str, tuple[int, int]] = {}
        for column in columns:
            if column.position:
                self.columns.append(column)
                self.positions[column.name] = column.position
        self.width = max((last for _, last in self.positions.values()), default=0)

    def cut_line(self, line: str) -> dict[str, str]:
        """Return the trimmed cells of one line, by their columns' names."""
        return {name: cut_cell(line, position) for name, position in self.positions.items()}

    def cut_lines(self, lines: pa.Array) -> dict[str, pa.Array]:
        """Return each column's trimmed cells. A cell past the end of its line is empty text."""
        is_ascii = pc.string_is_ascii(lines).false_count == 0
        cells = {}
        for name, (first, last) in self.positions.items():
            padded = _slice_lines(lines, first - 1, last, is_ascii)
            if is_ascii:
                cells[name] = pc.ascii_trim(padded, _ASCII_PADDING)
            else:
                cells[name] = pc.utf8_trim(padded, PADDING)
        return cells

    def extract_undeclared_text(self, lines: pa.Array) -> pa.Array | None:
        """Return each line with spaces in place of its columns, and without padding at its end.

        The remaining text thus keeps its position. The result is None if no line has any.
        """
        is_ascii = pc.string_is_ascii(lines).false_count == 0
        lengths = pc.utf8_length(lines)
        longest = pc.max(lengths).as_py() or 0
        gaps = self._list_gaps(longest)
        gap_texts = [_slice_lines(lines, start, stop, is_ascii) for start, stop in gaps]
        if not any(_has_any_text(texts) for texts in gap_texts):
            return None

        parts = []
        previous_stop = 0
        for (start, stop), texts in zip(gaps, gap_texts, strict=True):
            # A short line gets no more spaces than it has characters, which bounds the memory.
            space_counts = pc.min_element_wise(lengths, start - previous_stop)
            reaches_gap = pc.greater(lengths, start)
            parts.append(pc.binary_repeat(" ", pc.if_else(reaches_gap, space_counts, 0)))
            parts.append(texts)
            previous_stop = stop
        return pc.utf8_rtrim(pc.binary_join_element_wise(*parts, ""), PADDING)

    def _list_gaps(self, line_length: int) -> list[tuple[int, int]]:
        """Return the stretches of a line that no column covers, as the bounds of Python slices."""
        gaps = []
        covered_up_to = 0
        for first, last in sorted(self.positions.values()):
            if covered_up_to < first - 1:
                gaps.append((covered_up_to, first - 1))
            covered_up_to = max(covered_up_to, last)
        if covered_up_to < line_length:
            gaps.append((covered_up_to, line_length))
        return gaps


def cut_cell(line: str, position: tuple[int, int]) -> str:
    """Return the trimmed text at a position of one line."""
    first, last = position
    return line[first - 1 : last].strip(PADDING)


def cut_cell_by_bytes(line: str, position: tuple[int, int], encoding: str) -> str:
    """Return the trimmed text at a position of one line, for a writer that has counted bytes."""
    first, last = position
    cell = line.encode(encoding, errors="replace")[first - 1 : last]
    return cell.decode(encoding, errors="replace").strip(PADDING)


def _slice_lines(lines: pa.Array, start: int, stop: int, is_ascii: bool) -> pa.Array:
    """Return `line[start:stop]` for each line. In ASCII, Arrow need not count the characters."""
    if is_ascii:
        return pc.binary_slice(lines.view(pa.binary()), start, stop).view(pa.string())
    return pc.utf8_slice_codeunits(lines, start, stop)


def _has_any_text(texts: pa.Array) -> bool:
    """Tell whether any of the texts has something besides padding."""
    return bool(pc.not_equal(pc.utf8_ltrim(texts, PADDING), "").true_count)
