"""Splits with Arrow the lines of a CSV file that Arrow is known to split rightly.

Arrow's reader lets an unclosed quote swallow the rest of a file, and drops the quotes of `"EL SOL" BAR`. So it gets
only simple lines: each is one whole record, as wide as the header, whose cells are either quoted or have no quote.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dkops_assets.formats.arrays import as_mask, has_any, joined_bytes, matches_whole
from dkops_assets.formats.content.lines import is_utf8
from dkops_assets.formats.csv.records import HEADER_PADDING
from dkops_assets.formats.csv.splitting import Dialect
from dkops_assets.formats.limits import MAX_RECORD_SIZE

_SPACE = r"\pZ\t-\r\x1c-\x1f\x{85}"  # what Python's `strip` removes


class SimpleLines(NamedTuple):
    positions: np.ndarray  # in their block
    columns: list[pa.Array]  # the cells of those lines


def split_simple_lines(
    block: pa.Array, dialect: Dialect, width: int, header_words: set[str]
) -> SimpleLines | None:
    """Return the simple lines of a block, split. None if it has none.

    `header_words` are the names in the header. A line that starts with one may be the header again.
    """
    special = dialect.separator + dialect.quote
    if (
        len(dialect.separator) > 1
        or not special.isascii()
        or dialect.line_end
        or not is_utf8(block)
    ):
        return None
    positions = np.flatnonzero(_may_be_simple(block.view(pa.string()), dialect))
    if not len(positions):
        return None
    lines = block if len(positions) == len(block) else block.take(positions)
    columns, misshapen = _split(lines, dialect, width)
    positions = np.delete(positions, misshapen)
    first_words = pc.utf8_lower(pc.utf8_trim(columns[0].fill_null(""), HEADER_PADDING))
    is_doubtful = _is_one_of(first_words, header_words)
    starts_blank = np.flatnonzero(as_mask(pc.equal(pc.utf8_trim_whitespace(first_words), "")))
    is_doubtful[starts_blank] |= _is_blank(
        block.take(positions[starts_blank]).view(pa.string()), dialect
    )
    for cells in columns if dialect.nulls else ():
        # Arrow has made the bare nulls null. What is left was padded, which is null too, or quoted, which is not.
        is_doubtful |= _is_one_of(pc.utf8_trim_whitespace(cells), dialect.nulls)
    if not is_doubtful.any():
        return SimpleLines(positions, columns)
    return SimpleLines(positions[~is_doubtful], [cells.filter(~is_doubtful) for cells in columns])


def _may_be_simple(lines: pa.Array, dialect: Dialect) -> np.ndarray:
    """Tell which lines are simple, unless their width or their values say otherwise."""
    separator, quote = _literal(dialect.separator), _literal(dialect.quote)
    is_simple: np.ndarray = pc.binary_length(lines).to_numpy() <= MAX_RECORD_SIZE
    for start in filter(
        None, ("\r", "\n", "\ufeff", dialect.comment)
    ):  # Arrow would skip these, or keep a comment
        is_simple &= ~as_mask(pc.starts_with(lines, start))
    if quote and has_any(lines, dialect.quote):
        bare = rf"[^{separator}{quote}]*"
        inside = rf"(?:[^{quote}{_literal(dialect.escape)}]|{quote}{quote})"
        quoted = rf"{quote}{inside}{'+' if dialect.quoted_empty else '*'}{quote}"
        cell = f"(?:{bare}|{quoted})"
        is_simple &= as_mask(matches_whole(lines, rf"{cell}(?:{separator}{cell})*[\r\n]*"))
    return is_simple


def _is_blank(lines: pa.Array, dialect: Dialect) -> np.ndarray:
    return as_mask(
        matches_whole(lines, f"[{_SPACE}{_literal(dialect.separator + dialect.quote)}]*")
    )


def _split(lines: pa.Array, dialect: Dialect, width: int) -> tuple[list[pa.Array], list[int]]:
    """Return the cells of the lines that are as wide as the header, and the positions of the other lines."""
    misshapen: list[int] = []

    def note_misshapen(row: Any) -> str:
        misshapen.append(row.number - 1)
        return "skip"

    names = [str(position) for position in range(width)]
    data = joined_bytes(lines)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quote or False,
            invalid_row_handler=note_misshapen,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["", *(text for text in dialect.nulls if text == text.strip())],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns], misshapen


def _is_one_of(cells: pa.Array, texts: Collection[str]) -> np.ndarray:
    return as_mask(pc.is_in(cells, pa.array(list(texts), pa.string())))


def _literal(characters: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in characters)
