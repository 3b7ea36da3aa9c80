"""Reads a JSON file's records, for a run or for `dkops infer`. `JsonFormat` calls it.

A file may have one object a line, arrays, pretty-printed objects, or any mixture. The first kind
is read by blocks of lines, on several threads. The others go through the slower scanner.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from io import BytesIO

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.background import results_in_order
from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.arrays import join_bytes
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.lines import BLOCK_SIZE, is_utf8, read_line_blocks
from dkops_assets.formats.json.leniency import is_lenient
from dkops_assets.formats.json.parsing import parse_records
from dkops_assets.formats.json.scanner import JsonRecord, scan_records
from dkops_assets.formats.json.wrappers import find_records_path
from dkops_assets.formats.limits import MAX_RECORD_SIZE
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Records
from dkops_assets.formats.samples import JsonSample

_JSON_WHITESPACE = " \t\r\n"
_BYTES_SEARCHED_FOR_WRAPPER = 2**20


def read_json(text: Text, plan: ReadingPlan) -> Iterator[Records]:
    """Yield the records of a decoded JSON file in batches."""
    source = plan.source
    # `source.records` names an array around the records, and a lenient source allows relaxed syntax
    # such as comments. Both need the scanner, as does a line end of the contract's own.
    may_be_lines = not (source.records or source.option("lineSep") or is_lenient(source))
    if may_be_lines and text.head(1) == b"{":
        yield from _read_lines(text, plan)
    else:
        yield from parse_in_batches(scan_records(text, source), 0, plan)


def sample_json(text: Text, location: Source | None) -> JsonSample:
    """Return the records of a JSON file that has no contract.

    Args:
        text: The decoded file.
        location: A source whose `records` names the array that holds the records, or is None if
            no array wraps them. Without a source, such an array is looked for.
    """
    if location:
        path = location.records
    else:
        head = text.head(_BYTES_SEARCHED_FOR_WRAPPER)
        path = find_records_path(head.decode(errors="replace"))
    sample = JsonSample(scan_records(text, Source(records=path)))
    if path:
        sample.location = {"records": path}
    return sample


def parse_in_batches(
    records: Iterable[JsonRecord], first_number: int, plan: ReadingPlan
) -> Iterator[Records]:
    """Gather JSON records that come one by one into batches, and yield those parsed.

    Args:
        records: Each record's text, and why it is invalid or else None.
        first_number: The position of the first record in its file.
        plan: What the contracts say of the file.
    """
    most_rows = plan.batch_rows()
    texts: list[str] = []
    errors: dict[int, str] = {}
    size = 0
    for text, error in records:
        if error:
            errors[len(texts)] = error
        texts.append(text)
        size += len(text) + 1
        if size > BLOCK_SIZE or len(texts) == most_rows:
            yield from parse_records(
                pa.array(texts, pa.string()), errors, first_number, plan.source
            )
            first_number += len(texts)
            texts = []
            errors = {}
            size = 0
    yield from parse_records(pa.array(texts, pa.string()), errors, first_number, plan.source)


def _read_lines(text: Text, plan: ReadingPlan) -> Iterator[Records]:
    """Yield a file's records, taking each line for one as long as the lines look like records.

    From the first block in which a line does not, the scanner reads the rest of the file.
    """
    offset = text.start
    record_count = 0
    blocks = read_line_blocks(text, most_lines=plan.batch_rows())
    tasks = (partial(_read_block, block, text, plan) for block in blocks)
    for block_size, batches in results_in_order(tasks):
        if batches is None:
            rest = replace(text, start=offset)
            yield from parse_in_batches(scan_records(rest, plan.source), record_count, plan)
            return
        for batch in batches:
            yield replace(batch, numbers=batch.numbers + record_count)
        offset += block_size
        record_count += sum(map(len, batches))


def _read_block(block: pa.Array, text: Text, plan: ReadingPlan) -> tuple[int, list[Records] | None]:
    """Return the size in bytes of a block of lines, and the block's records, numbered from 0.

    The records are None if some line does not look like a whole record.

    The caller adds up the sizes, to know at which byte the scanner must take over.
    """
    data = join_bytes(block)
    lines = _take_record_lines(block)
    if lines is None:
        return len(data), None
    batches = parse_records(lines, {}, 0, plan.source)
    # A line that does not parse may hold several records, which the scanner tells apart.
    if any(batch.errors for batch in batches):
        block_text = replace(text, stream=BytesIO(data), start=0)
        batches = list(parse_in_batches(scan_records(block_text, plan.source), 0, plan))
    return len(data), batches


def _take_record_lines(block: pa.Array) -> pa.Array | None:
    """Return a block's lines that are not blank, if each starts with `{` and ends with `}`.

    No value can span such lines, since JSON allows no `{` right after a `}`. The result is also
    None if a line is too long or is not UTF-8.
    """
    if not is_utf8(block) or pc.max(pc.binary_length(block)).as_py() > MAX_RECORD_SIZE:
        return None
    lines = pc.ascii_rtrim(block.view(pa.string()), _JSON_WHITESPACE)
    is_filled = pc.not_equal(lines, "")
    if is_filled.false_count:
        lines = lines.filter(is_filled)
    looks_whole = pc.and_(pc.starts_with(lines, "{"), pc.ends_with(lines, "}"))
    if looks_whole.false_count:
        return None
    return lines
