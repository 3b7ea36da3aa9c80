"""Tells whether the spaces beside a CSV file's separators are part of those separators.

Such spaces are called *padding*. In `city, customer` over `Lima, C-1` the customer is "C-1", since
the header has the space too. Under `city,customer` it would be " C-1". `layout` asks for a file's
padding, and `splitting` and `simple_lines` then leave it out of the cells.
"""

import re
from collections.abc import Sequence
from enum import IntEnum

from dkops_assets.contracts.models.source import Source


class Padding(IntEnum):
    """Which spaces of a line belong to no cell. Each member includes the one before it."""

    NONE = 0
    AFTER = 1  # those after a separator, as in `a, b`
    AROUND = 2  # those on both sides of every cell, as in `a | b` or in aligned columns


def find_allowed_padding(source: Source) -> Padding:
    """Return the most padding that may be detected in a source's files.

    A contract that sets `ignoreLeadingWhiteSpace`, either way, has said itself what spaces mean.
    """
    if source.option("ignoreLeadingWhiteSpace") is not None:
        return Padding.NONE
    if (source.option("ignoreTrailingWhiteSpace") or "").lower() == "false":
        return Padding.AFTER
    return Padding.AROUND


def detect_padding(
    witnesses: Sequence[str], other_rows: Sequence[str], separator: str, quote: str
) -> Padding:
    """Return the padding that some rows of a file show.

    Args:
        witnesses: The rows, as written, that must have a space after each separator. That is the
            header, or all the first rows of a file that has none.
        other_rows: Further rows. They can only show that the columns are aligned.
        separator: The text between two cells.
        quote: The character around a quoted cell, if any.
    """
    rows = [_split_as_written(text, separator, quote) for text in witnesses]
    later_cells = []
    for row in rows:
        # An empty cell shows nothing, as after the last separator of `a, b,`.
        later_cells += [cell for cell in row[1:] if cell.strip()]
    if not later_cells or not all(cell.startswith(" ") for cell in later_cells):
        return Padding.NONE
    if all(map(_has_outer_spaces, rows)):
        return Padding.AROUND

    rows += [_split_as_written(text, separator, quote) for text in other_rows]
    if _are_aligned(rows) and any(map(_has_outer_spaces, rows)):
        return Padding.AROUND
    return Padding.AFTER


def strip_padding(cell: str, padding: Padding, is_first: bool) -> str:
    """Return an unquoted cell without its padding. A row's first cell follows no separator."""
    if padding == Padding.AROUND:
        return cell.strip(" ")
    if padding == Padding.AFTER and not is_first:
        return cell.lstrip(" ")
    return cell


def _split_as_written(text: str, separator: str, quote: str) -> list[str]:
    """Return a row's cells with the spaces around them, and with an x for each quoted character."""
    if quote:
        mark = re.escape(quote)
        text = re.sub(f"{mark}[^{mark}]*{mark}", lambda quoted: "x" * len(quoted[0]), text)
    return text.rstrip("\r\n").split(separator)


def _has_outer_spaces(row: list[str]) -> bool:
    """Tell whether a row starts with a space, or has one between some value and a separator."""
    if row[0].startswith(" "):
        return True
    return any(cell.endswith(" ") for cell in row[:-1] if cell.strip())


def _are_aligned(rows: list[list[str]]) -> bool:
    """Tell whether the rows that have as many cells as the first have their separators in line."""
    widths = {tuple(map(len, row[:-1])) for row in rows if len(row) == len(rows[0])}
    return len(widths) == 1
