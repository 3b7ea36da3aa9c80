"""Splits the files of a pull into records. `staging` calls it in place of a format's reader.

A pull is what Spark has read at one time from a stream. Its files hold either messages, each with
its JSON, or the rows of a table. `layout` describes their columns.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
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
    """A table's VARIANT column, in which SQL's NULL differs from JSON's null.

    Args:
        values: The parsed values, with None for both kinds of null.
        is_filled: For each row, false if it is SQL's NULL.
    """

    def __init__(self, values: list[Any], is_filled: np.ndarray) -> None:
        super().__init__(values)
        self._is_filled = is_filled

    def has_json(self) -> np.ndarray:
        """Tell for each row whether it holds any JSON, even just `null`, and not SQL's NULL."""
        return self._is_filled


def read_pull(content: IO[bytes], layout: PullLayout, source: Source) -> Iterator[Records]:
    """Yield the records of one of a pull's files, a few megabytes at a time.

    Args:
        content: The Parquet file.
        layout: What it holds.
        source: The contract's source, whose options may relax the syntax of JSON.
    """
    first_number = 0
    for batch in _read_batches(content):
        # The carried columns are not typed by the contract. They are staged beside each record.
        carried = {
            name: batch[name].cast(convert_to_arrow_type(kind)) for name, kind in layout.carried
        }
        parts: Iterable[Records]
        # A pull of messages has no fixed fields, only each message's JSON.
        if layout.fields is None:
            parts = _parse_messages(batch, source)
        else:
            parts = [_convert_rows(batch, layout.fields)]
        for part in parts:
            if len(part) == len(batch):
                part.carried = carried
            else:
                part.carried = {name: values.take(part.numbers) for name, values in carried.items()}
            yield replace(part, numbers=part.numbers + first_number)
        first_number += len(batch)


def _read_batches(content: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """Yield a Parquet file's rows in batches, sized for each row group by its average row."""
    file = pq.ParquetFile(content, pre_buffer=False, buffer_size=2**20)
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        fitting_rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        batch_rows = min(max(fitting_rows, 1), _MOST_BATCH_ROWS)
        yield from file.iter_batches(batch_rows, row_groups=[number], use_threads=False)


def _parse_messages(batch: pa.RecordBatch, source: Source) -> Iterator[Records]:
    """Yield a batch of JSON messages as records, numbered by their rows in the batch.

    The messages that are already known to be unreadable come first and apart, since they may have
    no text at all.
    """
    has_error = as_mask(batch[ERROR].is_valid())
    if has_error.any():
        unreadable = batch.filter(has_error)
        errors = dict(enumerate(unreadable[ERROR].to_pylist()))
        yield Records(np.flatnonzero(has_error), {}, errors, unreadable[TEXT].take)
    rows = np.flatnonzero(~has_error)
    for parsed in parse_records(batch[TEXT].take(rows), {}, 0, source):
        yield replace(parsed, numbers=rows[parsed.numbers])


def _convert_rows(batch: pa.RecordBatch, columns: tuple[tuple[str, Type], ...]) -> Records:
    """Return a batch of a table's rows as records, given the names and types of its columns.

    The column ERROR says why a row cannot be read, and TEXT then holds the row's text for
    quarantine.
    """
    error_rows = np.flatnonzero(as_mask(batch[ERROR].is_valid()))
    errors = dict(zip(error_rows.tolist(), batch[ERROR].take(error_rows).to_pylist(), strict=True))
    fields = {}
    for position, (name, kind) in enumerate(columns):
        values = batch[field_column(position)]
        # Spark has written a type that Arrow cannot hold, such as VARIANT, as JSON text.
        if is_handed_as_json(kind):
            fields[name] = _parse_variants(values, errors)
        else:
            fields[name] = _build_typed_field(values, kind)
    return Records(np.arange(len(batch)), fields, errors, batch[TEXT].take)


def _parse_variants(texts: pa.Array, errors: dict[int, str]) -> Field:
    """Return JSON texts as a field. One that cannot be parsed stays text, and adds to `errors`."""
    values = []
    for row, text in enumerate(texts.to_pylist()):
        try:
            values.append(None if text is None else decode_json(text))
        except InvalidJson as error:
            values.append(text)
            errors.setdefault(row, str(error))
    return _NullableVariantField(values, as_mask(texts.is_valid()))


def _build_typed_field(values: pa.Array, kind: Type) -> Field:
    """Return a column that Spark has written as a field of the source's type.

    Spark lets any bytes be a STRING. If some are not UTF-8, all the column's texts are handed on
    as bytes, to be judged one by one.
    """
    stored_kind = kind
    if kind.contains("STRING"):
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            stored_kind = _replace_text_with_bytes(kind)
    return Field(values.cast(convert_to_arrow_type(stored_kind)), kind)


def _replace_text_with_bytes(kind: Type) -> Type:
    """Return a type with BINARY in place of each STRING, at any depth."""
    if kind.kind == STRING.kind:
        return Type("BINARY")
    fields = tuple((name, _replace_text_with_bytes(inner)) for name, inner in kind.fields)
    return Type(kind.kind, kind.size, fields)
