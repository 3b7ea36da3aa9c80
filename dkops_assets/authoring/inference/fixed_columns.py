"""Recognises a text whose columns stand at fixed positions, with no separator between them.

`survey` asks before it reads a text as CSV, which would give one column named after the first
record. Such a file does not say where its columns are, so the user is told what it seems to show.
A gap is a position at which the lines have a space, with text on both sides.
"""

import re
from itertools import islice

from dkops_assets.authoring.inference.evidence import is_figure
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.lines import decode_line, read_line_blocks
from dkops_assets.formats.limits import UnreadableFile

_LINES_JUDGED = 1000
_LONGEST_LINE = 2000  # characters that are looked at
_MOST_LINES = 0.9  # the share that must agree, which leaves room for a title
# So many lines do not have a gap, or one length, by chance.
_LINES_PROVING_A_GAP = 20
_LINES_PROVING_A_LENGTH = 3
_SHORTEST_PACKED_RECORD = 20
_PADDING = re.compile(r"\S {2,}\S")
_POSITIONS_SHOWN = 20


class FixedColumns(UnreadableFile):
    """A text has fixed columns, whose positions only a contract can give."""


def refuse_fixed_columns(text: Text, separator: str | None) -> None:
    """Raise FixedColumns if a text that was taken for CSV has columns at fixed positions.

    Args:
        separator: The separator that was found, or None if the text would be one column.
    """
    lines = _read_first_lines(text)
    if not lines:
        return
    # A name with a comma in the first line may have passed for a separator.
    if separator and 2 * sum(separator in line for line in lines) >= len(lines):
        return
    if separator and len(lines) < _LINES_PROVING_A_GAP:
        return
    if not _has_fixed_columns(lines):
        return
    message = (
        "no separator splits the lines, and their columns seem to stand at fixed positions. "
        'Write contracts with the format "fixed_width", and give each column a "position"'
    )
    spans = _find_spans(lines)
    if len(spans) > 1:
        shown = ", ".join(map(str, spans[:_POSITIONS_SHOWN]))
        message += f". The first lines have text at {shown}"
    raise FixedColumns(f"{message}. If the file is one column, give it a one-word header")


def _read_first_lines(text: Text) -> list[str]:
    """Return the first lines that are not blank, without their line ends."""
    block = next(read_line_blocks(text, most_lines=_LINES_JUDGED), ())
    lines = (decode_line(line.as_py()) for line in islice(block, _LINES_JUDGED))
    return [line.rstrip("\r\n")[:_LONGEST_LINE] for line in lines if line.strip()]


def _has_fixed_columns(lines: list[str]) -> bool:
    """Tell whether some lines are records with fixed columns, and not the values of one column."""
    first_line, *later_lines = lines
    if not later_lines or all(line.startswith('"') for line in later_lines):
        return False
    is_padded = sum(bool(_PADDING.search(line)) for line in lines) >= _MOST_LINES * len(lines)
    if _is_packed(lines):
        return True
    # Dates such as "25 Mar 2026" have gaps too, and are one value each.
    if not is_padded and all(map(is_figure, later_lines)):
        return False

    gap = _find_first_gap(lines)
    if gap is None:
        return False
    if is_padded:
        return True
    if not _has_gap(first_line, gap):
        return False  # It is the header of one column.
    # Single spaces may be those between words, so the first line must look like the others.
    first_key, *later_keys = (line[:gap] for line in lines)
    if not _has_digit(first_key) and all(map(_has_digit, later_keys)):
        return False
    are_codes = all(key == key.upper() for key in (first_key, *later_keys))
    return are_codes or len(lines) >= _LINES_PROVING_A_GAP


def _is_packed(lines: list[str]) -> bool:
    """Tell whether all lines are equally long records, whose columns may touch each other."""
    if len(lines) < _LINES_PROVING_A_LENGTH or len(set(map(len, lines))) > 1:
        return False
    first_line = lines[0]
    # A long number is no single value, but a date with a time is.
    is_one_value = is_figure(first_line) and not first_line.isdigit()
    is_record = _has_digit(first_line) or _PADDING.search(first_line) is not None
    return len(first_line) >= _SHORTEST_PACKED_RECORD and is_record and not is_one_value


def _find_first_gap(lines: list[str]) -> int | None:
    """Return the index of the first gap that most lines have, or None if they have none."""
    for index in range(1, max(map(len, lines))):
        if sum(_has_gap(line, index) for line in lines) >= _MOST_LINES * len(lines):
            return index
    return None


def _has_gap(line: str, index: int) -> bool:
    return line[index : index + 1] == " " and bool(line[:index].strip() and line[index:].strip())


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _find_spans(lines: list[str]) -> list[list[int]]:
    """Return the first and last position, from 1, of each stretch in which some line has text."""
    is_used = [" "] * max(map(len, lines))
    for line in lines:
        for word in re.finditer(r"\S+", line):
            is_used[word.start() : word.end()] = "x" * len(word[0])
    return [[match.start() + 1, match.end()] for match in re.finditer("x+", "".join(is_used))]
