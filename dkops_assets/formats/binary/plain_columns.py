"""Converts a column of a Parquet or Avro file to one of the few Arrow types that contracts have.

`native` calls it for each column of each batch. To *simplify* an array is to convert it so: UUIDs
and times of day become text, all timestamps get microseconds, and so on. A *leaf* is a type that
has no parts, unlike a struct, list or map.
"""

import struct
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.arrow_types import convert_from_arrow_type, convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.arrays import as_mask
from dkops_assets.formats.binary.julian import Calendar
from dkops_assets.formats.binary.times_of_day import format_times_of_day
from dkops_assets.formats.binary.variants import has_variant_layout, variants_as_json

_UUID_BYTES = 16


class LeafEncoding(Enum):
    """What a file says about a leaf's values, where their Arrow type does not show it."""

    PLAIN = auto()  # nothing more
    TEXT = auto()
    UUID = auto()
    INTERVAL = auto()  # Parquet's months, days and milliseconds
    INT96 = auto()  # the timestamp of Spark, Hive and Impala, which is an instant


class ColumnSimplifier:
    """Simplifies one column of one batch, and remembers what was lost on the way.

    Args:
        leaves: How the file stores each of its leaves. The columns share this iterator, and each
            consumes its own entries in turn.
        calendar: How the file's writer counted days.
        declared: The type of the contract's column, if there is one.
        has_variants: Whether a struct that is laid out like a VARIANT is one. It then becomes its
            JSON text.

    Attributes:
        garbled_rows: The rows with text that is not valid UTF-8.
        has_cut_digits: Whether a timestamp lost nanoseconds.
    """

    def __init__(
        self,
        leaves: Iterator[LeafEncoding],
        calendar: Calendar,
        declared: Type | None,
        has_variants: bool,
    ) -> None:
        self.garbled_rows: list[int] = []
        self.has_cut_digits = False
        self._leaves = leaves
        self._calendar = calendar
        self._has_variants = has_variants
        self._wants_bytes = declared is not None and declared.kind == "BINARY"

    def simplify(self, column: pa.Array) -> pa.Array:
        """Return the column's values in an Arrow type that a contract's type corresponds to."""
        return self._simplify_array(column, rows=np.arange(len(column)))

    def _simplify_array(self, values: Any, rows: np.ndarray) -> pa.Array:
        """Simplify a column, or an array that is nested in one.

        Args:
            rows: For each value, the row of the batch in which it stands.
        """
        data_type = values.type
        if isinstance(data_type, pa.BaseExtensionType):
            return self._simplify_array(values.storage, rows)
        if pa.types.is_dictionary(data_type):
            return self._simplify_array(values.dictionary_decode(), rows)
        if self._has_variants and has_variant_layout(data_type):
            return variants_as_json(self._simplify_struct(values, rows))
        if pa.types.is_struct(data_type):
            return self._simplify_struct(values, rows)
        # Of the types that are left, only lists and maps have parts.
        if data_type.num_fields:
            return self._simplify_collection(values, rows)
        return self._simplify_leaf(values, next(self._leaves), rows)

    def _simplify_struct(self, values: Any, rows: np.ndarray) -> pa.Array:
        """Return an array of structs with each of their fields simplified."""
        if not values.type.num_fields:
            return values
        fields = [self._simplify_array(field, rows) for field in values.flatten()]
        return pa.StructArray.from_arrays(fields, values.type.names, mask=values.is_null())

    def _simplify_collection(self, values: Any, rows: np.ndarray) -> pa.Array:
        """Return an array of maps, or of any of Arrow's kinds of list, with simplified items."""
        is_map = pa.types.is_map(values.type)
        lists = values
        if is_map:  # handled as a list of structs, each with a key and a value
            lists = values.cast(pa.list_(values.type.field(0)))
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        items = self._simplify_array(lists.flatten(), np.repeat(rows, lengths))
        if is_map:
            map_keys, map_values = items.flatten()
            return pa.MapArray.from_arrays(offsets, map_keys, map_values, mask=values.is_null())
        return pa.ListArray.from_arrays(offsets, items, mask=values.is_null())

    def _simplify_leaf(self, values: Any, storage: LeafEncoding, rows: np.ndarray) -> pa.Array:
        """Simplify an array whose type has no parts. What no column type holds becomes text."""
        if storage == LeafEncoding.TEXT:
            return self._decode_texts(values.cast(pa.binary()), rows)
        if storage == LeafEncoding.UUID:
            return _format_uuids(values)
        if storage == LeafEncoding.INTERVAL:
            return pa.array([_format_interval(value) for value in values.to_pylist()], pa.string())
        if storage == LeafEncoding.INT96:
            instants = values.cast(pa.timestamp("us", "UTC"))
            return self._calendar.correct_instants(instants, is_int96=True)

        data_type = values.type
        if pa.types.is_timestamp(data_type):
            return self._convert_to_microseconds(values)
        if pa.types.is_date(data_type):
            return self._calendar.correct_dates(values.cast(pa.date32()))
        if pa.types.is_time(data_type):
            return format_times_of_day(values)
        if pa.types.is_decimal(data_type) and data_type.precision > 38:
            texts = [None if value is None else f"{value:f}" for value in values.to_pylist()]
            return pa.array(texts, pa.string())
        # Going to a contract's type and back gives the one Arrow type that we use for it.
        return values.cast(convert_to_arrow_type(convert_from_arrow_type(data_type)))

    def _decode_texts(self, values: pa.Array, rows: np.ndarray) -> pa.Array:
        """Return bytes as text, and add the rows that are not valid UTF-8 to `garbled_rows`.

        Neither the writers nor Arrow's reader check the encoding. If some text is garbled and the
        contract declares the column as BINARY, the bytes are returned as they are.
        """
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:
            if self._wants_bytes:
                return values
        texts: list[str | None] = []
        for row, data in zip(rows.tolist(), values.to_pylist(), strict=True):
            if data is None:
                texts.append(None)
                continue
            text = data.decode(errors="replace")
            if text.encode() != data:
                self.garbled_rows.append(row)
            texts.append(text)
        return pa.array(texts, pa.string())

    def _convert_to_microseconds(self, values: Any) -> pa.Array:
        """Return timestamps of any unit in microseconds, and note if that cuts nanoseconds.

        Timestamps with a zone, unless in nanoseconds, are also corrected for a writer that used the
        Julian calendar.
        """
        target = pa.timestamp("us", "UTC" if values.type.tz else None)
        if values.type.unit == "ns":
            nanoseconds = values.cast(pa.int64()).fill_null(0).to_numpy()
            microseconds, cut_nanoseconds = np.divmod(nanoseconds, 1000)
            self.has_cut_digits |= bool(cut_nanoseconds.any())
            return pa.array(microseconds, target, mask=as_mask(values.is_null()))
        if values.type.tz:
            return self._calendar.correct_instants(values.cast(target), is_int96=False)
        return values.cast(target)


def _format_uuids(values: pa.Array) -> pa.Array:
    """Return 16-byte UUIDs as their usual text with dashes, converting the whole buffer at once."""
    filled = values.fill_null(bytes(_UUID_BYTES))
    data = b""
    if len(filled):
        _, buffer = filled.buffers()
        start = filled.offset * _UUID_BYTES
        data = bytes(buffer[start : start + len(filled) * _UUID_BYTES])
    hex_digits = np.frombuffer(data.hex().encode(), "S32")  # 32 digits for each value
    texts = pa.array(hex_digits, pa.binary()).cast(pa.string())
    dashed = pc.replace_substring_regex(texts, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    return pc.if_else(values.is_valid(), dashed, None)


def _format_interval(value: bytes | None) -> str | None:
    """Return the 12 bytes of a Parquet interval as an ISO 8601 duration, such as "P1M2DT0.5S"."""
    if value is None:
        return None
    months, days, milliseconds = struct.unpack("<III", value)
    return f"P{months}M{days}DT{milliseconds / 1000:.10g}S"
