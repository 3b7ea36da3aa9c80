"""Finds the header of a fixed-width file, so that `reader` makes no record of it.

The header does not say where the columns are: only the contract does. A rule is a line of dashes
under the header, as database clients print it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.names import simplify_name
from dkops_assets.formats.fixed_width.layout import PADDING, Layout
from dkops_assets.formats.limits import UnreadableFile

SEARCHED_LINES = 200
_SEARCHED_PAST_WIDTH = 1000  # characters after the last column, where a long name may end
_NUMBER_OR_DATE = re.compile(r"[-+]?[0-9][-0-9.,/: ]*")
_SEPARATED_NAMES = re.compile(r'\w"?[,;|] ?"?\w')
_LOOKS_LIKE_A_RECORD = (
    "the line is to be the header, but looks like a record. In source.options, remove "
    '"header" if it is a record, or put "skipRows" in its place if it is not'
)


@dataclass
class Header:
    """What the start of a file has shown. By default, that the file has no header.

    Attributes:
        texts: The header and its rule, without padding at their ends. They are skipped wherever
            they stand, since files that were joined have them again.
        errors: Why a line at the start is invalid, by the line's number.
        note: A warning about the header.
    """

    texts: list[str] = field(default_factory=list)
    errors: dict[int, str] = field(default_factory=dict)
    note: str | None = None


def find_header(lines: Iterable[tuple[int, str]], layout: Layout, source: Source) -> Header:
    """Return a file's header: a line of the column names, or the first line if the options say so.

    Args:
        lines: The number and the text of each line that is not blank or skipped.
        layout: The columns.
        source: The contract's source, for its option `header`.

    Raises:
        UnreadableFile: The header shows that the file has separators.
    """
    first_lines = list(islice(lines, SEARCHED_LINES))
    is_declared = source.is_option_on("header")
    index = _find_line_of_names([line for _, line in first_lines], layout)
    if index is None:
        if not is_declared or not first_lines:
            return Header()
        # A header may have a rule above it too.
        index = 1 if len(first_lines) > 1 and _is_rule(first_lines[0][1]) else 0
        number, line = first_lines[index]
        if _looks_like_a_record(line, layout):
            return Header(errors={number: _LOOKS_LIKE_A_RECORD})

    number, line = first_lines[index]
    if source.option("header") and not is_declared:
        note = f'line {number:,} looks like a header, but is a record because "header" is false.'
        return Header(note=note)
    header = Header([line.rstrip(PADDING)])
    if not is_declared:
        header.note = (
            f"line {number:,} has the column names, and was skipped. "
            "Set header: true in source.options to confirm it."
        )
    for _, next_line in first_lines[index + 1 : index + 2]:
        if _is_rule(next_line):
            header.texts.append(next_line.rstrip(PADDING))
    # Such a line is probably a title. But it may be a record, if two files were joined.
    above_the_header = (
        f"the line stands above the header on line {number:,}. "
        f"If it is a title, set skipRows: {number - 1} in source.options"
    )
    header.errors = {earlier: above_the_header for earlier, _ in first_lines[:index]}
    return header


def _find_line_of_names(lines: list[str], layout: Layout) -> int | None:
    """Return the index of the first line that mostly consists of the column names, if any does.

    Raises:
        UnreadableFile: The names stand between separators, and not in their positions.
    """
    names_by_column = {}
    for column in layout.columns:
        names_by_column[column.name] = set(map(simplify_name, (column.name, *column.other_names)))
    all_names = set().union(*names_by_column.values())
    # One name proves little, as a value may equal it. A lone column can show no more, though.
    fewest_names = min(2, len(layout.columns))
    if fewest_names == 1:
        lines = lines[:1]

    for index, whole_line in enumerate(lines):
        line = whole_line[: layout.width + _SEARCHED_PAST_WIDTH]
        cells = {name: cell for name, cell in layout.cut_line(line).items() if cell}
        in_place = sum(simplify_name(cell) in names_by_column[name] for name, cell in cells.items())
        # Short names between commas may fall into their places by chance.
        is_separated = _SEPARATED_NAMES.search(line) and any("," in cell for cell in cells.values())
        if in_place >= fewest_names and 2 * in_place >= len(cells) and not is_separated:
            return index
        # Names that are longer than their columns push each other out of place.
        words = set(map(simplify_name, re.findall(r"\w+", line)))
        anywhere = len(words & all_names)
        if anywhere < fewest_names or 2 * anywhere <= min(len(words), len(layout.columns)):
            continue
        if _looks_like_a_record(line, layout):
            continue
        if _SEPARATED_NAMES.search(line):
            raise UnreadableFile(
                "the file has separators between its column names, as CSV does. "
                "Deliver it with fixed columns, or set source.format to csv"
            )
        # Below the first line, a record's text may well use two of the names as words.
        is_mostly_names = 2 * anywhere >= len(words) and (index == 0 or anywhere > 2)
        if is_mostly_names or anywhere == len(words) or anywhere == len(layout.columns) > 2:
            return index
    return None


def _looks_like_a_record(line: str, layout: Layout) -> bool:
    """Tell whether a line has numbers or dates, and nothing else, in the columns of such types."""
    cells = layout.cut_line(line)
    typed_cells = [
        cells[column.name]
        for column in layout.columns
        if cells[column.name] and column.data_type.kind not in ("STRING", "BOOLEAN")
    ]
    return bool(typed_cells) and all(map(_NUMBER_OR_DATE.fullmatch, typed_cells))


def _is_rule(line: str) -> bool:
    """Tell whether a line only underlines the header, as in "----- -----"."""
    return ("--" in line or "==" in line) and not line.strip(f"-=+|{PADDING}")
