"""Turns the texts of JSON records into fields. Files, workbooks and Kafka's messages all come this way."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS
from dkops_assets.contracts.types.spark_types import VARIANT
from dkops_assets.formats import records
from dkops_assets.formats.arrays import as_mask, joined_bytes, matches_whole
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.json.leniency import Leniency, is_lenient
from dkops_assets.formats.json.shape import keys_within, null_pattern, record_pattern, usual_shape
from dkops_assets.formats.plan import CELLS_OF_A_BATCH
from dkops_assets.formats.records import Field, Records

NOT_AN_OBJECT = "the record is not a JSON object"
_SAMPLE_SIZE = 50
_LONGEST_PATTERN = 200_000


class JsonObjects:
    """A batch's records as Python objects. Records that Arrow has parsed are parsed again only where it is needed."""

    def __init__(self, texts: pa.Array, parsed: list[dict[str, Any]] | None = None) -> None:
        self.texts = texts
        self._parsed: dict[int, dict[str, Any]] = dict(enumerate(parsed or ()))

    def at(self, rows: np.ndarray) -> list[dict[str, Any]]:
        wanted = rows.tolist()
        unparsed = [row for row in wanted if row not in self._parsed]
        if unparsed:
            texts = self.texts.take(unparsed).to_pylist()
            self._parsed.update(zip(unparsed, map(decode_json, texts), strict=True))
        return [self._parsed[row] for row in wanted]

    @cached_property
    def rows_by_key(self) -> dict[str, list[int]]:
        """The rows that have each key. With it, a key that few records have costs little."""
        found = defaultdict(list)
        for row, record in enumerate(self.at(np.arange(len(self.texts)))):
            for key in record:
                found[key].append(row)
        return dict(found)


class JsonField(Field):
    """The values that a batch's JSON records have under one key.

    Args:
        key: The key.
        objects: The records.
        array: The values as Arrow parsed them, if it did. It has lost a number's spelling, and absent keys are null.
        is_also_nested: Whether an inner object may have a key of the same name.
    """

    is_json = True

    def __init__(
        self,
        key: str,
        objects: JsonObjects,
        array: pa.Array | None = None,
        is_also_nested: bool = False,
    ) -> None:
        super().__init__(array, VARIANT)
        self._key, self._objects, self._is_also_nested = key, objects, is_also_nested

    def __len__(self) -> int:
        return len(self._objects.texts)

    def has_value(self) -> np.ndarray:
        if self.array is not None:
            return super().has_value()
        rows = np.flatnonzero(self._presence)
        has_value = np.zeros(len(self), bool)
        has_value[rows] = [value is not None for value in self._values(rows)]
        return has_value

    def is_present(self) -> np.ndarray:
        return self._presence

    def distinct(self, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
        if self.array is not None and self.array.type in (pa.string(), pa.int64(), pa.bool_()):
            return super().distinct(rows)
        is_given = self._presence[rows]
        values = self._values(rows[is_given])
        if is_given.all():
            return values, np.arange(len(rows))
        return [None, *values], np.cumsum(
            is_given
        ) * is_given  # the records that lack the key share one None

    def texts(self) -> pa.Array | None:
        if self.array is not None:
            return super().texts()
        values = self._values(np.flatnonzero(self._presence))
        return pa.array([value for value in values if isinstance(value, str)], pa.string())

    def _values(self, rows: np.ndarray) -> list[Any]:
        return [record.get(self._key) for record in self._objects.at(rows)]

    @cached_property
    def _presence(self) -> np.ndarray:
        if self.array is None:
            present = np.zeros(len(self), bool)
            present[self._objects.rows_by_key.get(self._key, [])] = True
            return present
        present = self.has_value()
        doubtful = np.flatnonzero(~present)
        if self._is_also_nested:
            present[doubtful] = [self._key in record for record in self._objects.at(doubtful)]
        elif len(doubtful):
            texts = self._objects.texts.take(doubtful).cast(pa.binary())
            present[doubtful] = as_mask(pc.match_substring_regex(texts, null_pattern(self._key)))
        return present


def parse_records(
    texts: pa.Array, errors: Mapping[int, str], first: int, source: Source
) -> list[Records]:
    """Return a batch for the records that Arrow has parsed, and one or more for the others. None is empty.

    Args:
        texts: The text of each record.
        errors: Why a record cannot be read, by its position in `texts`, where that is already known.
        first: The number of the first record in its file.
        source: The contract's source, whose options may relax the syntax.
    """
    is_left = np.ones(len(texts), bool)
    batches = []
    by_arrow = _parse_with_arrow(texts, errors) if len(texts) >= records.BULK_ROWS else None
    if by_arrow:
        is_left[by_arrow.numbers] = False
        batches.append(by_arrow)
    if is_left.any():
        batches.extend(_parse_with_python(texts, np.flatnonzero(is_left), errors, source))
    for batch in batches:
        batch.numbers = batch.numbers + first
    return batches


def decode_record(text: str) -> dict[str, Any]:
    """Return a record's keys and values. Raises InvalidJson."""
    record = decode_json(text)
    if not isinstance(record, dict):
        raise InvalidJson(NOT_AN_OBJECT)
    if len(record) > MAX_COLUMNS:
        raise InvalidJson(too_many_keys(len(record)))
    return record


def too_many_keys(count: int) -> str:
    return f"the record has {count:,} keys; the limit is {MAX_COLUMNS:,}"


def _parse_with_python(
    texts: pa.Array, rows: np.ndarray, known: Mapping[int, str], source: Source
) -> Iterator[Records]:
    """Yield the records in these rows. Every key takes room in every row, so many keys make for short batches."""
    chosen = texts if len(rows) == len(texts) else texts.take(rows)
    leniency = Leniency(source) if is_lenient(source) else None
    parsed, errors = [], {}
    for position, (row, text) in enumerate(zip(rows.tolist(), chosen.to_pylist(), strict=True)):
        try:
            if row in known:
                raise InvalidJson(known[row])
            parsed.append(decode_record(leniency.make_strict(text) if leniency else text))
        except InvalidJson as error:
            parsed.append({})
            errors[position] = str(error)
    key_count = len(set().union(*parsed))
    most_rows = CELLS_OF_A_BATCH // min(max(key_count, 1), MAX_COLUMNS)
    for start in range(0, len(rows), most_rows):
        end = start + most_rows
        objects = JsonObjects(chosen[start:end], parsed[start:end])
        fields: dict[str, Field] = {
            key: JsonField(key, objects) for key in sorted(objects.rows_by_key)
        }
        own_errors = {
            position - start: error for position, error in errors.items() if start <= position < end
        }
        yield Records(rows[start:end], fields, own_errors, objects.texts.take)


def _parse_with_arrow(texts: pa.Array, errors: Mapping[int, str]) -> Records | None:
    """Parse the records that have the usual shape. Returns None if there are none, or if Arrow refuses one."""
    shape = usual_shape(_sample(texts))
    pattern = record_pattern(shape)
    if not pa.types.is_struct(shape) or len(pattern) > _LONGEST_PATTERN:
        return None
    has_shape = as_mask(matches_whole(texts.cast(pa.binary()), pattern))
    has_shape[list(errors)] = False
    if not has_shape.any():
        return None
    chosen = texts if has_shape.all() else texts.filter(has_shape)
    data = joined_bytes(chosen)
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(shape),
                newlines_in_values=True,
                unexpected_field_behavior="error",
            ),
        )
    except (
        pa.ArrowInvalid
    ):  # such as a missing comma or a repeated key, which Python then finds and names
        return None
    objects = JsonObjects(chosen)
    nested = {key for member in shape for key in keys_within(member.type)}
    fields = {
        key: JsonField(key, objects, table[key].combine_chunks(), key in nested)
        for key in shape.names
    }
    present: dict[str, Field] = {
        key: given for key, given in fields.items() if given.is_present().any()
    }
    return Records(np.flatnonzero(has_shape), present, {}, chosen.take)


def _sample(texts: pa.Array) -> list[dict[str, Any]]:
    """Return some of the readable records, from all over the batch."""
    rows = np.unique(np.linspace(0, len(texts) - 1, _SAMPLE_SIZE).astype(int))
    sample = []
    for text in texts.take(rows).to_pylist():
        try:
            sample.append(decode_record(text or ""))
        except InvalidJson:
            continue  # it is named when Python parses the records that lack the shape
    return sample
