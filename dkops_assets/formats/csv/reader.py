"""Reads a CSV file, a block of lines at a time. Arrow splits the simple lines, and `CsvRows` reads the others."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.formats import records
from dkops_assets.formats.arrays import keep_where, spread
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.lines import decode_line, line_blocks
from dkops_assets.formats.content.text_files import opened_text
from dkops_assets.formats.csv.layout import CsvLayout
from dkops_assets.formats.csv.records import CsvRecord, CsvRows
from dkops_assets.formats.csv.simple_lines import SimpleLines, split_simple_lines
from dkops_assets.formats.csv.splitting import Quoted
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records, unreadable_records

_UNRECOGNISED_BATCH = 10_000


class CsvFormat(FileFormat):
    def read(self, content: IO[bytes], notes: list[str]) -> Iterator[Records]:
        with opened_text(content, self.plan.source, self.scratch) as text:
            layout = self.layout_finder.find(text)
            if not layout:
                return
            layout.require_all_cells()
            rows = CsvRows(layout)
            if layout.recognised:
                yield from _CsvReader(text, layout, rows, self.plan).read_batches()
            else:
                yield from _reject_all(rows.read_all(text), self.describe_unrecognised(layout))
            notes += [*layout.notes, *rows.notes]


def _reject_all(found: Iterator[CsvRecord], error: str) -> Iterator[Records]:
    count = 0
    while texts := [record.text.rstrip("\r\n") for record in islice(found, _UNRECOGNISED_BATCH)]:
        yield unreadable_records(count, texts, error)
        count += len(texts)


class _CsvReader:
    """Reads one file. A record that spans lines belongs to the block in which it starts."""

    def __init__(self, text: Text, layout: CsvLayout, rows: CsvRows, plan: ReadingPlan) -> None:
        self._layout, self._rows, self._source = layout, rows, plan.source
        self._unread = line_blocks(
            text, layout.dialect.line_end, plan.batch_rows(len(layout.names))
        )
        self._ahead: deque[pa.Array] = deque()  # later blocks, into which a quoted cell has looked
        self._first_line = 1  # of the current block
        self._count = 0

    def read_batches(self) -> Iterator[Records]:
        taken = (
            self._layout.skipped
        )  # the lines at the start of the next block that are already dealt with
        while (whole := self._next_block()) is not None:
            skipped = min(taken, len(whole))
            block = whole.slice(skipped)
            self._first_line += skipped
            taken -= skipped
            if not len(block):
                continue
            batch, taken = self._read_block(block)
            self._first_line += len(block)
            self._count += len(batch)
            if len(batch):
                yield batch

    def _next_block(self) -> pa.Array | None:
        return self._ahead.popleft() if self._ahead else next(self._unread, None)

    def _read_block(self, block: pa.Array) -> tuple[Records, int]:
        """Return a block's records, and how many lines of the following blocks its last record has taken."""
        simple = None
        if len(block) >= records.BULK_ROWS and not self._rows.order:
            simple = split_simple_lines(
                block, self._layout.dialect, len(self._layout.names), self._rows.header_words
            )
        is_simple = np.zeros(len(block), bool)
        if simple:
            is_simple[simple.positions] = True
        others: dict[int, CsvRecord] = {}
        position = 0
        odd_positions = iter(np.flatnonzero(~is_simple).tolist())
        while True:
            if (
                not self._rows.order
            ):  # else Arrow's columns are the wrong ones, and no line is simple
                position = next(
                    (odd for odd in odd_positions if odd >= position), max(position, len(block))
                )
            if position >= len(block):
                return self._assemble(simple, is_simple, others), position - len(block)
            row = self._rows.splitter.split_row(
                self._lines_from(block, position), self._first_line + position
            )
            record = self._rows.read(row)
            if record:
                others[position] = record
            is_simple[position : position + row.line_count] = False
            position += row.line_count

    def _lines_from(self, block: pa.Array, position: int) -> Iterator[str]:
        """Yield the lines from this one to the end of the file, as far as they are asked for."""
        for lines, start in chain(
            [(block, position)], ((later, 0) for later in self._later_blocks())
        ):
            for index in range(start, len(lines)):
                yield decode_line(lines[index].as_py())

    def _later_blocks(self) -> Iterator[pa.Array]:
        yield from list(self._ahead)
        while (block := next(self._unread, None)) is not None:
            self._ahead.append(block)
            yield block

    def _assemble(
        self, simple: SimpleLines | None, is_simple: np.ndarray, others: dict[int, CsvRecord]
    ) -> Records:
        """Put the simple lines' records and the others together, in the order of their lines."""
        by_column = list(zip(*map(self._cells_of, others.values()), strict=True)) or [()] * len(
            self._layout.names
        )
        columns = [pa.array(cells, pa.string()) for cells in by_column]
        positions = np.array(list(others), np.int64)
        if simple and not others and is_simple.sum() == len(simple.positions):
            positions, columns = simple
        elif simple:
            candidates = np.concatenate([simple.positions, positions])
            kept = np.flatnonzero(
                np.concatenate([is_simple[simple.positions], np.ones(len(others), bool)])
            )
            choices = kept[np.argsort(candidates[kept])]
            positions = candidates[choices]
            columns = [
                pa.concat_arrays(pair).take(choices)
                for pair in zip(simple.columns, columns, strict=True)
            ]

        invalid = {
            int(positions.searchsorted(at)): record for at, record in others.items() if record.error
        }
        texts = spread(
            {row: record.text for row, record in invalid.items()}, len(positions), pa.string()
        )
        return Records(
            numbers=np.arange(self._count, self._count + len(positions)),
            fields={
                name: Field(self._tidy(cells))
                for name, cells in zip(self._layout.names, columns, strict=True)
            },
            errors={row: str(record.error) for row, record in invalid.items()},
            read_texts=texts.take,
            lines=positions + self._first_line,
            likely_dot=self._layout.dialect.separator != ";",
        )

    def _cells_of(self, record: CsvRecord) -> list[str]:
        """Return a record's cells, with those of `null_values` empty unless they were quoted."""
        cells, nulls = record.cells or [""] * len(self._layout.names), self._layout.dialect.nulls
        if not nulls:
            return cells
        return [
            "" if cell.strip() in nulls and not isinstance(cell, Quoted) else cell for cell in cells
        ]

    def _tidy(self, cells: pa.Array) -> pa.Array:
        """Apply the options that trim cells, and make the empty cells null."""
        if self._source.enabled("ignoreLeadingWhiteSpace"):
            cells = pc.utf8_ltrim_whitespace(cells)
        if self._source.enabled("ignoreTrailingWhiteSpace"):
            cells = pc.utf8_rtrim_whitespace(cells)
        for null in {"", self._source.option("nullValue") or ""}:
            cells = keep_where(cells, pc.not_equal(cells, null))
        return cells
