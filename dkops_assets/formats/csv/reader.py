"""Reads a CSV file's records, for a run or for `dkops infer`. `CsvFormat` calls it.

A run reads a block of lines at a time. Arrow splits the simple lines, each of which is one whole
record with no doubtful quote. Python splits the others, which are called odd lines here.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats import records
from dkops_assets.formats.arrays import keep_where, spread_over_rows
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.lines import decode_line, read_line_blocks
from dkops_assets.formats.csv.layout import CsvLayout, LayoutFinder
from dkops_assets.formats.csv.records import CsvRecord, RecordBuilder
from dkops_assets.formats.csv.simple_lines import SimpleLines, split_simple_lines
from dkops_assets.formats.csv.splitting import Quoted
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records, build_unreadable_records
from dkops_assets.formats.samples import NULL_TEXTS, CellSample

_REJECTED_BATCH_ROWS = 10_000
# The encodings that a proposed contract names. UTF-16 announces itself.
_PROPOSED_ENCODINGS = {"cp1252": "windows-1252", "utf-8": "UTF-8"}


def read_csv(text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
    """Yield a CSV file's records in batches. If it has no declared column, all are invalid.

    Args:
        text: The decoded file.
        plan: What the contracts say of the file.
        notes: The list to which warnings about the file are added, after the last batch.

    Raises:
        UnreadableFile: The file has too many columns, or has no header and too few.
    """
    layout = LayoutFinder(plan.source, plan.expected, plan.in_folders).find_in_text(text)
    if not layout:
        return
    layout.require_all_cells()
    builder = RecordBuilder(layout)
    if layout.recognised:
        yield from _BlockReader(text, layout, builder, plan).read_batches()
    else:
        yield from _reject_all(builder.read_all(text), layout.describe_unrecognised(plan))
    notes += [*layout.notes, *builder.notes]


def sample_csv(text: Text) -> CellSample | None:
    """Return the rows and options of a CSV file that has no contract, or None if it has no rows."""
    layout = LayoutFinder(Source(format="csv"), ()).find_in_text(text)
    if not layout:
        return None
    options: dict[str, str | None] = {"header": str(bool(layout.header)).lower(), "sep": None}
    if len(layout.names) > 1:
        options["sep"] = layout.dialect.separator
    if not text.is_ascii:  # ASCII fits whichever encoding the other files have.
        options["encoding"] = _PROPOSED_ENCODINGS.get(text.encoding)

    # With these for nulls, a quoted "NA" comes as `Quoted`, and so is told from a bare NA.
    dialect = replace(layout.dialect, nulls=NULL_TEXTS)
    builder = RecordBuilder(replace(layout, dialect=dialect))
    sample = CellSample(layout.names, builder.read_all(text), options=options)
    if not layout.header:
        sample.names_without_header = layout.names
    return sample


def _reject_all(file_records: Iterator[CsvRecord], error: str) -> Iterator[Records]:
    """Yield a file's records in batches, every one as invalid for the same reason."""
    count = 0
    while batch := list(islice(file_records, _REJECTED_BATCH_ROWS)):
        texts = [record.text.rstrip("\r\n") for record in batch]
        yield build_unreadable_records(count, texts, error)
        count += len(texts)


class _BlockReader:
    """Reads one file by blocks of lines. A record belongs to the block in which it starts."""

    def __init__(
        self, text: Text, layout: CsvLayout, builder: RecordBuilder, plan: ReadingPlan
    ) -> None:
        self._layout = layout
        self._builder = builder
        self._source = plan.source
        most_lines = plan.batch_rows(len(layout.names))
        self._unread_blocks = read_line_blocks(text, layout.dialect.line_end, most_lines)
        self._peeked_blocks: deque[pa.Array] = deque()  # into which a quoted cell has looked ahead
        self._first_line = 1  # the number of the current block's first line
        self._record_count = 0

    def read_batches(self) -> Iterator[Records]:
        """Yield the file's records, one batch for each block that has any."""
        # At first these are the titles and the header. Later they are the lines that the last
        # record of a block has taken from the following blocks.
        lines_to_skip = self._layout.skipped
        while (whole_block := self._take_next_block()) is not None:
            skipped = min(lines_to_skip, len(whole_block))
            block = whole_block.slice(skipped)
            self._first_line += skipped
            lines_to_skip -= skipped
            if not len(block):
                continue
            batch, lines_to_skip = self._read_block(block)
            self._first_line += len(block)
            self._record_count += len(batch)
            if len(batch):
                yield batch

    def _take_next_block(self) -> pa.Array | None:
        """Return the next block of lines, or None at the end of the file."""
        if self._peeked_blocks:
            return self._peeked_blocks.popleft()
        return next(self._unread_blocks, None)

    def _read_block(self, block: pa.Array) -> tuple[Records, int]:
        """Return a block's records, and how many lines the last one has taken from later blocks.

        A record runs on into later blocks where a quoted cell has line breaks. The caller skips
        those lines.
        """
        builder = self._builder
        simple = None
        # Arrow pays off only for a block of some size. `column_order` is set once the header has
        # come again with its columns in another order, as in files that were joined.
        if len(block) >= records.BULK_ROWS and not builder.column_order:
            width = len(self._layout.names)
            simple = split_simple_lines(block, self._layout.dialect, width, builder.header_words)
        is_simple = np.zeros(len(block), bool)
        if simple:
            is_simple[simple.positions] = True

        odd_records: dict[int, CsvRecord] = {}  # by the position of their first line
        odd_positions = iter(np.flatnonzero(~is_simple).tolist())
        position = 0
        while True:
            # After a header in another order, Arrow's columns are wrong, so every line is odd.
            if not builder.column_order:
                end = max(position, len(block))
                position = next((odd for odd in odd_positions if odd >= position), end)
            if position >= len(block):
                break
            lines = self._read_lines_from(block, position)
            row = builder.splitter.split_row(lines, self._first_line + position)
            record = builder.build_record(row)
            if record:
                odd_records[position] = record
            # A line inside a quoted cell may have looked simple by itself.
            is_simple[position : position + row.line_count] = False
            position += row.line_count
        return self._build_batch(simple, is_simple, odd_records), position - len(block)

    def _read_lines_from(self, block: pa.Array, position: int) -> Iterator[str]:
        """Yield the lines from this position in a block on, into later blocks if asked for."""
        for index in range(position, len(block)):
            yield decode_line(block[index].as_py())
        for later_block in self._peek_at_later_blocks():
            for line in later_block:
                yield decode_line(line.as_py())

    def _peek_at_later_blocks(self) -> Iterator[pa.Array]:
        """Yield the blocks after the current one, and keep them to be read in their turn."""
        yield from list(self._peeked_blocks)
        while (block := next(self._unread_blocks, None)) is not None:
            self._peeked_blocks.append(block)
            yield block

    def _build_batch(
        self, simple: SimpleLines | None, is_simple: np.ndarray, odd_records: dict[int, CsvRecord]
    ) -> Records:
        """Return a block's records, from simple and odd lines alike, in the order of their lines.

        Args:
            simple: The lines that Arrow has split, if any.
            is_simple: For each line of the block, whether Arrow's cells for it still count.
            odd_records: The other records, by the position of their first line in the block.
        """
        positions, columns = self._merge_columns(simple, is_simple, odd_records)
        errors = {}
        invalid_texts = {}
        for position, record in odd_records.items():
            if record.error:
                row = int(positions.searchsorted(position))
                errors[row] = record.error
                invalid_texts[row] = record.text
        texts = spread_over_rows(invalid_texts, len(positions), pa.string())
        fields = {
            name: Field(self._apply_cell_options(cells))
            for name, cells in zip(self._layout.names, columns, strict=True)
        }
        lines = positions + self._first_line
        short_last_row = None
        if len(lines):
            short_last_row = self._builder.find_short_row(int(lines[-1]))
        return Records(
            numbers=np.arange(self._record_count, self._record_count + len(positions)),
            fields=fields,
            errors=errors,
            read_texts=texts.take,
            lines=lines,
            short_last_row=short_last_row,
            # A file that is separated by semicolons usually has decimal commas.
            likely_dot=self._layout.dialect.separator != ";",
            padding=self._builder.splitter.widest_padding,
        )

    def _merge_columns(
        self, simple: SimpleLines | None, is_simple: np.ndarray, odd_records: dict[int, CsvRecord]
    ) -> tuple[np.ndarray, list[pa.Array]]:
        """Return the positions of a block's records in ascending order, and their cells by column.

        The arguments are those of `_build_batch`.
        """
        if simple and not odd_records and is_simple.sum() == len(simple.positions):
            return simple.positions, simple.columns
        odd_positions = np.array(list(odd_records), np.int64)
        odd_columns = self._build_columns(list(odd_records.values()))
        if not simple:
            return odd_positions, odd_columns

        positions = np.concatenate([simple.positions, odd_positions])
        is_kept = np.concatenate([is_simple[simple.positions], np.ones(len(odd_records), bool)])
        kept = np.flatnonzero(is_kept)
        in_line_order = kept[np.argsort(positions[kept])]
        columns = [
            pa.concat_arrays(pair).take(in_line_order)
            for pair in zip(simple.columns, odd_columns, strict=True)
        ]
        return positions[in_line_order], columns

    def _build_columns(self, odd_records: list[CsvRecord]) -> list[pa.Array]:
        """Return the cells of records that Python has split, as one Arrow array for each column."""
        if not odd_records:
            return [pa.array([], pa.string()) for _ in self._layout.names]
        rows = map(self._blank_out_nulls, odd_records)
        return [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]

    def _blank_out_nulls(self, record: CsvRecord) -> list[str]:
        """Return a record's cells, with the unquoted ones that are among `null_values` emptied.

        An invalid record gets an empty cell for each column.
        """
        cells = record.cells or [""] * len(self._layout.names)
        nulls = self._layout.dialect.nulls
        if not nulls:
            return cells
        return [
            "" if cell.strip() in nulls and not isinstance(cell, Quoted) else cell for cell in cells
        ]

    def _apply_cell_options(self, cells: pa.Array) -> pa.Array:
        """Trim a column's cells if the options ask, and make empty cells and `nullValue` null."""
        if self._source.is_option_on("ignoreLeadingWhiteSpace"):
            cells = pc.utf8_ltrim_whitespace(cells)
        if self._source.is_option_on("ignoreTrailingWhiteSpace"):
            cells = pc.utf8_rtrim_whitespace(cells)
        null_value = self._source.option("nullValue") or ""
        null_texts = {"", null_value}
        if self._builder.splitter.widest_padding:
            # The option may spell its text as the file does, such as the " NA" of `Lima, NA`.
            null_texts.add(null_value.strip(" "))
        for null_text in null_texts:
            cells = keep_where(cells, pc.not_equal(cells, null_text))
        return cells
