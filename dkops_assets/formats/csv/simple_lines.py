"""Splits with Arrow the lines of a CSV file that Arrow is known to split rightly.

Arrow's reader lets an unclosed quote swallow the rest of a file, and drops the quotes of
`"EL SOL" BAR`. So `reader` gives it only simple lines. A simple line is one whole record, as wide
as the header, in which each cell is either quoted or has no quote. Arrow knows no *padding*, the
spaces that are part of a file's separators, so those are taken out first.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dkops_assets.formats.arrays import as_mask, join_bytes, matches_whole, may_have_character
from dkops_assets.formats.content.lines import is_utf8
from dkops_assets.formats.csv.padding import Padding
from dkops_assets.formats.csv.records import HEADER_PADDING
from dkops_assets.formats.csv.splitting import Dialect
from dkops_assets.formats.limits import MAX_RECORD_SIZE

_WHITESPACE = r"\pZ\t-\r\x1c-\x1f\x{85}"  # what Python's `strip` removes, in RE2's syntax


class SimpleLines(NamedTuple):
    """The simple lines of a block: their positions in the block, and their cells by column."""

    positions: np.ndarray
    columns: list[pa.Array]


def split_simple_lines(
    block: pa.Array, dialect: Dialect, width: int, header_words: set[str]
) -> SimpleLines | None:
    """Return the simple lines of a block, split into cells, or None if it can have none.

    Args:
        block: Lines as bytes, each with its line end.
        dialect: The file's separator and rules for quotes.
        width: The number of cells in the header.
        header_words: The header's names in lower case. A line that starts with one may be the
            header again, so it is not simple.
    """
    if not _suits_arrow(dialect) or not is_utf8(block):
        return None
    positions = np.flatnonzero(_mark_candidates(block.view(pa.string()), dialect))
    if not len(positions):
        return None
    lines = block
    if len(positions) < len(block):
        lines = block.take(positions)
    columns, misshapen = _split_with_arrow(lines, dialect, width)
    candidates = SimpleLines(np.delete(positions, misshapen), columns)

    is_doubtful = _mark_doubtful(candidates, block, dialect, header_words)
    if not is_doubtful.any():
        return candidates
    is_simple = ~is_doubtful
    kept_columns = [cells.filter(is_simple) for cells in columns]
    return SimpleLines(candidates.positions[is_simple], kept_columns)


def _suits_arrow(dialect: Dialect) -> bool:
    """Tell whether Arrow's reader can be given this separator, quote and line end."""
    is_ascii = (dialect.separator + dialect.quote).isascii()
    return len(dialect.separator) <= 1 and is_ascii and not dialect.line_end


def _mark_candidates(lines: pa.Array, dialect: Dialect) -> np.ndarray:
    """Tell for each line whether its text lets it be simple. Its cells are judged later."""
    is_candidate: np.ndarray = pc.binary_length(lines).to_numpy() <= MAX_RECORD_SIZE
    unindented = lines
    if dialect.padding == Padding.AROUND:
        unindented = pc.ascii_ltrim(lines, " ")
        is_candidate &= pc.binary_length(unindented).to_numpy() > 0
    # Arrow would skip an empty line or a byte order mark, and take a comment for a record.
    for start in ("\r", "\n", "\ufeff", dialect.comment):
        if start:
            is_candidate &= ~as_mask(pc.starts_with(unindented, start))
    if dialect.quote and may_have_character(lines, dialect.quote):
        is_candidate &= as_mask(matches_whole(lines, _build_line_pattern(dialect)))
    return is_candidate


def _build_line_pattern(dialect: Dialect) -> str:
    """Return a pattern for a line whose cells are each wholly quoted, or have no quote.

    With the usual dialect, it matches `1,"a, ""b"" c",x`, but not `1,"EL SOL" BAR,x`.
    """
    separator = _escape_for_re2(dialect.separator)
    quote = _escape_for_re2(dialect.quote)
    escape = _escape_for_re2(dialect.escape)
    bare_cell = rf"[^{separator}{quote}]*"
    quoted_character = rf"(?:[^{quote}{escape}]|{quote}{quote})"
    # Arrow does not know the option `emptyValue`, so with it a cell "" is not simple.
    repetition = "+" if dialect.quoted_empty else "*"
    quoted_cell = f"{quote}{quoted_character}{repetition}{quote}"
    if dialect.padding == Padding.AROUND:
        quoted_cell = f" *{quoted_cell} *"
    cell = f"(?:{bare_cell}|{quoted_cell})"
    if dialect.padding == Padding.AFTER:
        separator += " *"
    return rf"{cell}(?:{separator}{cell})*[\r\n]*"


def _mark_doubtful(
    candidates: SimpleLines, block: pa.Array, dialect: Dialect, header_words: set[str]
) -> np.ndarray:
    """Tell for each line that Arrow has split whether Python must look at it after all.

    That is a line that may repeat the header, is blank, or has a cell that may mean null.
    """
    first_cells = candidates.columns[0].fill_null("")
    first_words = pc.utf8_lower(pc.utf8_trim(first_cells, HEADER_PADDING))
    is_doubtful = _is_one_of(first_words, header_words)

    # Only a line whose first cell is blank can be wholly blank, so only those are matched.
    starts_blank = np.flatnonzero(as_mask(pc.equal(pc.utf8_trim_whitespace(first_words), "")))
    maybe_blank = block.take(candidates.positions[starts_blank]).view(pa.string())
    is_doubtful[starts_blank] |= _is_blank(maybe_blank, dialect)

    if dialect.nulls:
        # Arrow has made the bare nulls null. A text that is left was either padded, which is null
        # too, or quoted, which is not.
        for cells in candidates.columns:
            is_doubtful |= _is_one_of(pc.utf8_trim_whitespace(cells), dialect.nulls)
    return is_doubtful


def _is_blank(lines: pa.Array, dialect: Dialect) -> np.ndarray:
    """Tell for each line whether it has nothing but whitespace, separators and quotes."""
    punctuation = _escape_for_re2(dialect.separator + dialect.quote)
    return as_mask(matches_whole(lines, f"[{_WHITESPACE}{punctuation}]*"))


def _split_with_arrow(
    lines: pa.Array, dialect: Dialect, width: int
) -> tuple[list[pa.Array], list[int]]:
    """Return by column the cells of the lines that have this width, and the others' positions."""
    misshapen: list[int] = []

    def skip_misshapen(row: Any) -> str:
        # Arrow counts rows from 1.
        misshapen.append(row.number - 1)
        return "skip"

    names = [str(position) for position in range(width)]
    data = join_bytes(lines)
    if dialect.padding:
        data = _remove_padding(data, dialect)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quote or False,
            invalid_row_handler=skip_misshapen,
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


def _remove_padding(data: pa.Buffer, dialect: Dialect) -> pa.Buffer:
    """Return the bytes of some lines without their padding. Each line's quotes must pair up."""
    text = np.frombuffer(data, np.uint8)
    # With a line end on each side, the first and the last line need no rules of their own.
    text = np.pad(text, 1, constant_values=ord("\n"))
    is_space = text == ord(" ")
    # Each run of spaces starts at one of these positions, and ends before the next.
    edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    starts = edges[0::2]
    ends = edges[1::2]

    separator = ord(dialect.separator)
    is_padding = text[starts - 1] == separator
    if dialect.padding == Padding.AROUND:
        borders = [separator, ord("\r"), ord("\n")]
        is_padding = np.isin(text[starts - 1], borders) | np.isin(text[ends], borders)
    if dialect.quote:
        # Inside a quoted cell, an odd number of quotes has come before.
        quotes = np.flatnonzero(text == ord(dialect.quote))
        is_padding &= quotes.searchsorted(starts) % 2 == 0

    is_kept = ~is_space
    is_kept[is_space] = np.repeat(~is_padding, ends - starts)
    return pa.py_buffer(text[is_kept][1:-1])


def _is_one_of(cells: pa.Array, texts: Collection[str]) -> np.ndarray:
    """Tell for each cell whether it equals one of these texts."""
    return as_mask(pc.is_in(cells, pa.array(list(texts), pa.string())))


def _escape_for_re2(characters: str) -> str:
    """Return characters as escapes, which Arrow's patterns take literally, also in brackets."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in characters)
