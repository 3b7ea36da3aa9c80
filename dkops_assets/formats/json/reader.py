"""Reads a JSON file: one object a line, arrays, pretty-printed objects, or any mixture."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.background import results_in_order
from dkops_assets.formats.arrays import joined_bytes
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.lines import BLOCK_SIZE, is_utf8, line_blocks
from dkops_assets.formats.content.text_files import opened_text
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.json.leniency import is_lenient
from dkops_assets.formats.json.parsing import parse_records
from dkops_assets.formats.json.scanner import JsonRecord, json_records
from dkops_assets.formats.limits import MAX_RECORD_SIZE
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Records

_LINE_SPACE = " \t\r\n"


class JsonFormat(FileFormat):
    def read(self, content: IO[bytes], notes: list[str]) -> Iterator[Records]:
        source = self.plan.source
        with opened_text(content, source, self.scratch) as text:
            may_be_lines = not (source.records or source.option("lineSep") or is_lenient(source))
            if may_be_lines and text.head(1) == b"{":
                yield from _read_lines(text, self.plan)
            else:
                yield from parse_in_batches(json_records(text, source), 0, self.plan)


def parse_in_batches(
    found: Iterable[JsonRecord], first: int, plan: ReadingPlan
) -> Iterator[Records]:
    """Parse records that come one by one. `first` is the number of the first in its file."""
    texts: list[str] = []
    errors: dict[int, str] = {}
    size, most_rows = 0, plan.batch_rows()
    for text, error in found:
        if error:
            errors[len(texts)] = error
        texts.append(text)
        size += len(text) + 1
        if size > BLOCK_SIZE or len(texts) == most_rows:
            yield from parse_records(pa.array(texts, pa.string()), errors, first, plan.source)
            first += len(texts)
            texts, errors, size = [], {}, 0
    yield from parse_records(pa.array(texts, pa.string()), errors, first, plan.source)


def _read_lines(text: Text, plan: ReadingPlan) -> Iterator[Records]:
    """Take each line for a record, for as long as the lines look like records. The scanner reads what follows."""
    offset, count = text.start, 0
    blocks = (
        partial(_read_block, block, text, plan)
        for block in line_blocks(text, most_lines=plan.batch_rows())
    )
    for size, batches in results_in_order(blocks):
        if batches is None:
            yield from parse_in_batches(
                json_records(replace(text, start=offset), plan.source), count, plan
            )
            return
        for batch in batches:
            yield replace(batch, numbers=batch.numbers + count)
        offset += size
        count += sum(map(len, batches))


def _read_block(block: pa.Array, text: Text, plan: ReadingPlan) -> tuple[int, list[Records] | None]:
    """Return the size of a block of lines, and its records, numbered from 0. None if a record may go beyond it."""
    data, lines = joined_bytes(block), _record_lines(block)
    if lines is None:
        return len(data), None
    batches = parse_records(lines, {}, 0, plan.source)
    if any(batch.errors for batch in batches):  # such a line may hold several records
        alone = replace(text, stream=BytesIO(data), start=0)
        batches = list(parse_in_batches(json_records(alone, plan.source), 0, plan))
    return len(data), batches


def _record_lines(block: pa.Array) -> pa.Array | None:
    """Return the lines that are not blank, if each starts and ends as an object does.

    No value can span such lines, since JSON allows no `{` right after a `}`.
    """
    if not is_utf8(block) or pc.max(pc.binary_length(block)).as_py() > MAX_RECORD_SIZE:
        return None
    lines = pc.ascii_rtrim(block.view(pa.string()), _LINE_SPACE)
    is_filled = pc.not_equal(lines, "")
    if is_filled.false_count:
        lines = lines.filter(is_filled)
    if pc.and_(pc.starts_with(lines, "{"), pc.ends_with(lines, "}")).false_count:
        return None
    return lines
