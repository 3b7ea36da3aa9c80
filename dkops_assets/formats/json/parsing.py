"""Turns the texts of JSON records into fields. Files, workbooks and Kafka's messages all come here.

Arrow parses the records that have the batch's usual shape, which is fast. Python parses the
others, and names what is wrong with an invalid one.
"""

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
from dkops_assets.formats.arrays import as_mask, join_bytes, matches_whole
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.json.leniency import Leniency, is_lenient
from dkops_assets.formats.json.shape import (
    build_null_pattern,
    build_record_pattern,
    find_usual_shape,
    list_keys,
)
from dkops_assets.formats.plan import CELLS_OF_A_BATCH
from dkops_assets.formats.records import Field, Records

NOT_AN_OBJECT = "the record is not a JSON object"
_SAMPLE_SIZE = 50  # records, from which a batch's usual shape is found
_LONGEST_PATTERN = 200_000
_EXACT_ARROW_TYPES = (pa.string(), pa.int64(), pa.bool_())  # in which Arrow's values lose nothing


class JsonObjects:
    """A batch's records as Python dicts. A record is parsed only when it is first asked for.

    Args:
        texts: The JSON text of each record.
        parsed: All of the records, if Python has already parsed them.
    """

    def __init__(self, texts: pa.Array, parsed: list[dict[str, Any]] | None = None) -> None:
        self.texts = texts
        self._parsed: dict[int, dict[str, Any]] = dict(enumerate(parsed or ()))

    def get_records(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Return the records in these rows, parsing those that have not been parsed yet."""
        wanted = rows.tolist()
        unparsed = [row for row in wanted if row not in self._parsed]
        if unparsed:
            texts = self.texts.take(unparsed).to_pylist()
            self._parsed.update(zip(unparsed, map(decode_json, texts), strict=True))
        return [self._parsed[row] for row in wanted]

    @cached_property
    def without_last(self) -> "JsonObjects":
        """All but the last record. A batch's fields share them, so each is parsed only once."""
        objects = JsonObjects(self.texts[:-1])
        objects._parsed = self._parsed
        return objects

    @cached_property
    def rows_by_key(self) -> dict[str, list[int]]:
        """The rows that have each key. With this index, a key that few records have is cheap."""
        rows_by_key = defaultdict(list)
        for row, record in enumerate(self.get_records(np.arange(len(self.texts)))):
            for key in record:
                rows_by_key[key].append(row)
        return dict(rows_by_key)


class JsonField(Field):
    """The values that a batch's JSON records have under one key.

    Args:
        key: The key.
        objects: The records.
        array: The values as Arrow parsed them, if it did. They have lost each number's spelling,
            and an absent key looks like null.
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
        # Every field from JSON has the kind VARIANT, since each record may give it another type.
        super().__init__(array, VARIANT)
        self._key = key
        self._objects = objects
        self._is_also_nested = is_also_nested

    def __len__(self) -> int:
        return len(self._objects.texts)

    def without_last(self) -> "JsonField":
        """Return a field with all but the last record's value."""
        array = None if self.array is None else self.array[:-1]
        return JsonField(self._key, self._objects.without_last, array, self._is_also_nested)

    def has_value(self) -> np.ndarray:
        """Tell for each record whether it has the key with a value other than null."""
        if self.array is not None:
            return super().has_value()
        rows = np.flatnonzero(self._has_key)
        has_value = np.zeros(len(self), bool)
        has_value[rows] = [value is not None for value in self._get_values(rows)]
        return has_value

    def is_present(self) -> np.ndarray:
        """Tell for each record whether it has the key, even if its value is null."""
        return self._has_key

    def distinct(self, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
        """Return the Python values of these rows, and for each row the index of its value."""
        if self.array is not None and self.array.type in _EXACT_ARROW_TYPES:
            return super().distinct(rows)
        has_key = self._has_key[rows]
        values = self._get_values(rows[has_key])
        if has_key.all():
            return values, np.arange(len(rows))
        # The records that lack the key share one None, at index 0.
        indices = np.cumsum(has_key) * has_key
        return [None, *values], indices

    def texts(self) -> pa.Array | None:
        """Return the values that are JSON strings. None if Arrow parsed them as another type."""
        if self.array is not None:
            return super().texts()
        values = self._get_values(np.flatnonzero(self._has_key))
        return pa.array([value for value in values if isinstance(value, str)], pa.string())

    def _get_values(self, rows: np.ndarray) -> list[Any]:
        """Return the key's value in each of these rows, as Python parses it."""
        return [record.get(self._key) for record in self._objects.get_records(rows)]

    @cached_property
    def _has_key(self) -> np.ndarray:
        """For each record, whether it has the key, even if its value is null."""
        if self.array is None:
            has_key = np.zeros(len(self), bool)
            has_key[self._objects.rows_by_key.get(self._key, [])] = True
            return has_key

        # Arrow gives null for an absent key too, so each null is looked up in the record's text.
        has_key = self.has_value()
        null_rows = np.flatnonzero(~has_key)
        if self._is_also_nested:  # A pattern could find the inner object's key instead.
            null_records = self._objects.get_records(null_rows)
            has_key[null_rows] = [self._key in record for record in null_records]
        elif len(null_rows):
            texts = self._objects.texts.take(null_rows).cast(pa.binary())
            has_null = pc.match_substring_regex(texts, build_null_pattern(self._key))
            has_key[null_rows] = as_mask(has_null)
        return has_key


def parse_records(
    texts: pa.Array, errors: Mapping[int, str], first_number: int, source: Source
) -> list[Records]:
    """Parse the texts of JSON records into batches of fields.

    Args:
        texts: The text of each record.
        errors: Why a record cannot be read, by its position in `texts`, where that is known.
        first_number: The position of the first record in its file.
        source: The contract's source, whose options may relax the syntax.

    Returns:
        A batch of the records that Arrow has parsed, then one or more of the others. No batch is
        empty. Each record keeps its number, though the batches are not in the file's order.
    """
    batches = []
    is_unparsed = np.ones(len(texts), bool)
    # For fewer rows, calling Arrow costs more than it saves.
    if len(texts) >= records.BULK_ROWS:
        arrow_batch = _parse_with_arrow(texts, errors)
        if arrow_batch:
            is_unparsed[arrow_batch.numbers] = False
            batches.append(arrow_batch)
    if is_unparsed.any():
        batches.extend(_parse_with_python(texts, np.flatnonzero(is_unparsed), errors, source))
    for batch in batches:
        batch.numbers = batch.numbers + first_number
    return batches


def describe_too_many_keys(count: int) -> str:
    """Return why a record with this number of keys is invalid."""
    return f"the record has {count:,} keys; the limit is {MAX_COLUMNS:,}"


def _decode_record(text: str) -> dict[str, Any]:
    """Return a record's keys and values. Raise InvalidJson unless it is an object that may load."""
    record = decode_json(text)
    if not isinstance(record, dict):
        raise InvalidJson(NOT_AN_OBJECT)
    if len(record) > MAX_COLUMNS:
        raise InvalidJson(describe_too_many_keys(len(record)))
    return record


def _parse_with_python(
    texts: pa.Array, rows: np.ndarray, known_errors: Mapping[int, str], source: Source
) -> Iterator[Records]:
    """Parse the records in some rows of `texts` with Python, and yield them in batches.

    Every key takes room in every row of its batch, so many different keys make for short batches.

    `known_errors` and the batches' numbers both count positions in `texts`. A record that cannot be
    parsed stays in its batch, with an error and no keys.
    """
    if len(rows) < len(texts):
        texts = texts.take(rows)
    leniency = Leniency(source) if is_lenient(source) else None
    parsed = []
    errors = {}
    for position, (row, text) in enumerate(zip(rows.tolist(), texts.to_pylist(), strict=True)):
        try:
            if row in known_errors:
                raise InvalidJson(known_errors[row])
            if leniency:
                text = leniency.make_strict(text)
            parsed.append(_decode_record(text))
        except InvalidJson as error:
            parsed.append({})
            errors[position] = str(error)

    key_count = len(set().union(*parsed))
    most_rows = CELLS_OF_A_BATCH // min(max(key_count, 1), MAX_COLUMNS)
    for start in range(0, len(rows), most_rows):
        end = start + most_rows
        objects = JsonObjects(texts[start:end], parsed[start:end])
        fields: dict[str, Field] = {
            key: JsonField(key, objects) for key in sorted(objects.rows_by_key)
        }
        batch_errors = {
            position - start: error for position, error in errors.items() if start <= position < end
        }
        yield Records(rows[start:end], fields, batch_errors, objects.texts.take)


def _parse_with_arrow(texts: pa.Array, errors: Mapping[int, str]) -> Records | None:
    """Return the records that have the usual shape, numbered by their positions in `texts`.

    The result is None if no record has that shape, or if Arrow refuses one that does.

    The usual shape is the Arrow type that most of a sample of the records have. The records listed
    in `errors` are left out. The caller gives all that are not returned to Python.
    """
    shape = find_usual_shape(_sample_records(texts))
    pattern = build_record_pattern(shape)
    if not pa.types.is_struct(shape) or len(pattern) > _LONGEST_PATTERN:
        return None
    has_shape = as_mask(matches_whole(texts.cast(pa.binary()), pattern))
    has_shape[list(errors)] = False
    if not has_shape.any():
        return None
    if not has_shape.all():
        texts = texts.filter(has_shape)
    table = _read_table(texts, shape)
    if table is None:
        return None

    objects = JsonObjects(texts)
    nested_keys: set[str] = set()
    for member in shape:
        nested_keys.update(list_keys(member.type))
    fields: dict[str, Field] = {}
    for key in shape.names:
        field = JsonField(key, objects, table[key].combine_chunks(), key in nested_keys)
        if field.is_present().any():
            fields[key] = field
    return Records(np.flatnonzero(has_shape), fields, {}, texts.take)


def _read_table(texts: pa.Array, shape: pa.DataType) -> pa.Table | None:
    """Have Arrow parse records of one shape, or return None if it refuses any of them.

    It refuses a missing comma or a repeated key, which Python then finds and names.
    """
    data = join_bytes(texts)
    try:
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(shape),
                newlines_in_values=True,
                unexpected_field_behavior="error",
            ),
        )
    except pa.ArrowInvalid:
        return None


def _sample_records(texts: pa.Array) -> list[dict[str, Any]]:
    """Return some of a batch's readable records, parsed, from all over the batch."""
    rows = np.unique(np.linspace(0, len(texts) - 1, _SAMPLE_SIZE).astype(int))
    sample = []
    for text in texts.take(rows).to_pylist():
        try:
            sample.append(_decode_record(text or ""))
        except InvalidJson:
            continue  # The fault is named when Python parses the records that lack the shape.
    return sample
