"""Reads a fixed-width file's records, a block of lines at a time. `FixedWidthFormat` calls it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.arrays import as_mask, keep_where
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.fixed_width.doubts import Doubts
from dkops_assets.formats.fixed_width.header import SEARCHED_LINES, find_header
from dkops_assets.formats.fixed_width.layout import PADDING, UNDECLARED_TEXT, Layout
from dkops_assets.formats.fixed_width.lines import Lines, read_lines
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records, ShortRow


def read_fixed_width(text: Text, plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
    """Yield a fixed-width file's records in batches.

    Args:
        text: The decoded file.
        plan: What the contracts say of the file.
        notes: The list to which warnings about the file are added.

    Raises:
        UnreadableFile: The file has separators, or it is unclear where its records end.
    """
    source = plan.source
    layout = Layout(plan.expected)
    if not layout.columns:
        raise UnreadableFile('no column has a "position". Give each one, as in position: [1, 5]')
    header = find_header(_read_single_lines(text, source), layout, source)
    if header.note:
        notes.append(header.note)

    doubts = Doubts(layout, source, text.encoding)
    record_count = 0
    header_count = 0
    for block in read_lines(text, source, plan.batch_rows(len(layout.columns))):
        lines = block
        if header.texts:
            trimmed = pc.utf8_rtrim(block.texts, PADDING)
            header_count += pc.equal(trimmed, header.texts[0]).true_count
            lines = block.keep(~as_mask(pc.is_in(trimmed, pa.array(header.texts))))
        if not len(lines):
            continue
        errors = doubts.find_errors(lines) | header.errors | lines.errors
        yield _build_batch(lines, errors, record_count, layout, source)
        record_count += len(lines)
    if header_count > 1:
        notes.append(f"the header is repeated {header_count - 1:,} time(s), and was skipped.")


def _read_single_lines(text: Text, source: Source) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line, decoding only the few that are asked for."""
    for lines in read_lines(text, source, SEARCHED_LINES):
        yield from zip(lines.numbers.tolist(), lines.texts.to_pylist(), strict=True)


def _build_batch(
    lines: Lines, errors: dict[int, str], first_record: int, layout: Layout, source: Source
) -> Records:
    """Return a record for each line of a block.

    Args:
        errors: Why a line is invalid, by its number. It may name lines of other blocks too.
        first_record: The position of the block's first record in its file.
    """
    is_invalid = np.isin(lines.numbers, list(errors))
    errors_by_row = {
        row: errors[int(lines.numbers[row])] for row in np.flatnonzero(is_invalid).tolist()
    }
    valid_texts = keep_where(lines.texts, pa.array(~is_invalid)).fill_null("")
    invalid_texts = keep_where(lines.texts, pa.array(is_invalid))

    null_texts = {"", source.option("nullValue") or "", *source.null_values}
    nulls = pa.array([null_text.strip(PADDING) for null_text in null_texts])
    fields = {
        name: Field(keep_where(cells, pc.invert(pc.is_in(cells, nulls))))
        for name, cells in layout.cut_lines(valid_texts).items()
    }
    undeclared = layout.extract_undeclared_text(valid_texts)
    if undeclared is not None:
        fields[UNDECLARED_TEXT] = Field(keep_where(undeclared, pc.not_equal(undeclared, "")))
    short_last_row = None
    # A last line that seems cut short is invalid as a record, but may be a row of totals.
    if is_invalid[-1] and lines.numbers[-1] == lines.unended_line:
        last_cells = layout.cut_lines(lines.texts[-1:]).values()
        short_last_row = ShortRow([cells[0].as_py() for cells in last_cells])
    return Records(
        numbers=np.arange(first_record, first_record + len(lines)),
        fields=fields,
        errors=errors_by_row,
        # Quarantine shows any other record as its cells, so that erasure finds a person there even
        # after the positions were edited.
        read_texts=invalid_texts.take,
        lines=lines.numbers,
        short_last_row=short_last_row,
    )
