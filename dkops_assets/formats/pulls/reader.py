"""Splits the files of a pull, as `pull_layout` describes them, into records. `staging` uses it as a format."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.types.arrow_types import arrow_type
from dkops_assets.contracts.types.spark_types import STRING, Type
from dkops_assets.formats.arrays import as_mask
from dkops_assets.formats.binary.variants import VariantField
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.json.parsing import parse_records
from dkops_assets.formats.pulls.layout import (
    ERROR,
    TEXT,
    PullLayout,
    field_column,
    is_handed_as_json,
)
from dkops_assets.formats.records import Field, Records

_BATCH_BYTES = 4 * 2**20
_MOST_BATCH_ROWS = 2**16


class _NullableVariantField(VariantField):
    """A table's VARIANT column, in which SQL's NULL is not JSON's null. `is_filled` is false for the former."""

    def __init__(self, values: list[Any], is_filled: np.ndarray) -> None:
        super().__init__(values)
        self._is_filled = is_filled

    def has_json(self) -> np.ndarray:
        return self._is_filled


def read_pull(content: IO[bytes], layout: PullLayout, source: Source) -> Iterator[Records]:
    """Yield the records of one of a pull's files, a few megabytes at a time.

    Args:
        content: The file.
        layout: What it holds.
        source: The contract's source, whose options may relax the syntax of JSON.
    """
    first = 0
    for batch in _read_batches(content):
        carried = {name: batch[name].cast(arrow_type(kind)) for name, kind in layout.carried}
        parts = (
            _message_records(batch, source)
            if layout.fields is None
            else [_row_records(batch, layout.fields)]
        )
        for part in parts:
            if len(part) == len(batch):
                part.carried = carried
            else:
                part.carried = {name: values.take(part.numbers) for name, values in carried.items()}
            yield replace(part, numbers=part.numbers + first)
        first += len(batch)


def _read_batches(content: IO[bytes]) -> Iterator[pa.RecordBatch]:
    file = pq.ParquetFile(content, pre_buffer=False, buffer_size=2**20)
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        size = min(max(fitting, 1), _MOST_BATCH_ROWS)
        yield from file.iter_batches(size, row_groups=[number], use_threads=False)


def _message_records(batch: pa.RecordBatch, source: Source) -> Iterator[Records]:
    """Yield the messages that are known to be unreadable apart from the others, as they may have no text at all."""
    has_error = as_mask(batch[ERROR].is_valid())
    if has_error.any():
        unreadable = batch.filter(has_error)
        errors = dict(enumerate(unreadable[ERROR].to_pylist()))
        yield Records(np.flatnonzero(has_error), {}, errors, unreadable[TEXT].take)
    rows = np.flatnonzero(~has_error)
    for parsed in parse_records(batch[TEXT].take(rows), {}, 0, source):
        yield replace(parsed, numbers=rows[parsed.numbers])


def _row_records(batch: pa.RecordBatch, types: tuple[tuple[str, Type], ...]) -> Records:
    with_error = np.flatnonzero(as_mask(batch[ERROR].is_valid()))
    errors = dict(zip(with_error.tolist(), batch[ERROR].take(with_error).to_pylist(), strict=True))
    fields = {}
    for position, (name, kind) in enumerate(types):
        values = batch[field_column(position)]
        if is_handed_as_json(kind):
            fields[name] = _parse_variants(values, errors)
        else:
            fields[name] = _typed_field(values, kind)
    return Records(np.arange(len(batch)), fields, errors, batch[TEXT].take)


def _parse_variants(texts: pa.Array, errors: dict[int, str]) -> Field:
    """Parse JSON texts. One that cannot be loaded stays text, and its record is added to `errors`."""
    values = []
    for row, text in enumerate(texts.to_pylist()):
        try:
            values.append(None if text is None else decode_json(text))
        except InvalidJson as error:
            values.append(text)
            errors.setdefault(row, str(error))
    return _NullableVariantField(values, as_mask(texts.is_valid()))


def _typed_field(values: pa.Array, kind: Type) -> Field:
    """Spark lets any bytes be a STRING. If some are no text, all are handed on as bytes, and judged one by one."""
    if not kind.contains("STRING"):
        return Field(values.cast(arrow_type(kind)), kind)
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return Field(values.cast(arrow_type(_with_bytes_for_text(kind))), kind)
    return Field(values.cast(arrow_type(kind)), kind)


def _with_bytes_for_text(kind: Type) -> Type:
    if kind.kind == STRING.kind:
        return Type("BINARY")
    return Type(
        kind.kind,
        kind.size,
        tuple((name, _with_bytes_for_text(inner)) for name, inner in kind.fields),
    )
