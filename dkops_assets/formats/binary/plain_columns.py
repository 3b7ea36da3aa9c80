"""Gives a column of a Parquet or Avro file one of the few Arrow types that a contract's types have."""

import struct
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.arrow_types import arrow_type, contract_type
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.arrays import as_mask
from dkops_assets.formats.binary.julian import Calendar
from dkops_assets.formats.binary.times_of_day import write_times_of_day
from dkops_assets.formats.binary.variants import has_variant_layout, variants_as_json


class Storage(Enum):
    """What a file says of some values, where their Arrow type does not show it."""

    PLAIN = auto()
    TEXT = auto()
    UUID = auto()
    INTERVAL = auto()  # Parquet's months, days and milliseconds
    INT96 = auto()  # the timestamp of Spark, Hive and Impala, which is an instant


class ColumnSimplifier:
    """Simplifies one column of one batch, and remembers what was lost on the way.

    Args:
        leaves: How the file stores each type that has no parts. The column's own come next, and are used up.
        calendar: How the file's writer counted days.
        declared: The type of the contract's column, if there is one.
        has_variants: Whether a struct that is laid out like a VARIANT is one. It is then given as its JSON text.
    """

    def __init__(
        self,
        leaves: Iterator[Storage],
        calendar: Calendar,
        declared: Type | None,
        has_variants: bool,
    ) -> None:
        self._leaves, self._calendar, self._has_variants = leaves, calendar, has_variants
        self._wants_bytes = declared is not None and declared.kind == "BINARY"
        self.garbled_rows: list[int] = []  # with text that is not UTF-8
        self.has_cut_digits = False

    def simplify(self, column: pa.Array) -> pa.Array:
        return self._simplify(column, np.arange(len(column)))

    def _simplify(self, values: Any, rows: np.ndarray) -> pa.Array:
        """`rows` has the row of the batch in which each value stands."""
        kind = values.type
        if isinstance(kind, pa.BaseExtensionType):
            return self._simplify(values.storage, rows)
        if pa.types.is_dictionary(kind):
            return self._simplify(values.dictionary_decode(), rows)
        if self._has_variants and has_variant_layout(kind):
            return variants_as_json(self._simplify_struct(values, rows))
        if pa.types.is_struct(kind):
            return self._simplify_struct(values, rows)
        if kind.num_fields:
            return self._simplify_collection(values, rows)
        return self._simplify_leaf(values, next(self._leaves), rows)

    def _simplify_struct(self, values: Any, rows: np.ndarray) -> pa.Array:
        if not values.type.num_fields:
            return values
        fields = [self._simplify(field, rows) for field in values.flatten()]
        return pa.StructArray.from_arrays(fields, values.type.names, mask=values.is_null())

    def _simplify_collection(self, values: Any, rows: np.ndarray) -> pa.Array:
        """Simplify a map, or any of Arrow's kinds of list."""
        is_map = pa.types.is_map(values.type)
        lists = values.cast(pa.list_(values.type.field(0))) if is_map else values
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        items = self._simplify(lists.flatten(), np.repeat(rows, lengths))
        if is_map:
            return pa.MapArray.from_arrays(offsets, *items.flatten(), mask=values.is_null())
        return pa.ListArray.from_arrays(offsets, items, mask=values.is_null())

    def _simplify_leaf(self, values: Any, storage: Storage, rows: np.ndarray) -> pa.Array:
        kind = values.type
        if storage == Storage.TEXT:
            return self._decode_texts(values.cast(pa.binary()), rows)
        if storage == Storage.UUID:
            return _write_uuids(values)
        if storage == Storage.INTERVAL:
            return pa.array(
                [value and _write_interval(value) for value in values.to_pylist()], pa.string()
            )
        if storage == Storage.INT96:
            return self._calendar.correct_instants(
                values.cast(pa.timestamp("us", "UTC")), is_int96=True
            )
        if pa.types.is_timestamp(kind):
            return self._to_microseconds(values)
        if pa.types.is_date(kind):
            return self._calendar.correct_dates(values.cast(pa.date32()))
        if pa.types.is_time(kind):
            return write_times_of_day(values)
        if pa.types.is_decimal(kind) and kind.precision > 38:
            return pa.array(
                [None if value is None else f"{value:f}" for value in values.to_pylist()],
                pa.string(),
            )
        return values.cast(arrow_type(contract_type(kind)))

    def _decode_texts(self, values: pa.Array, rows: np.ndarray) -> pa.Array:
        """Return bytes as text. Writers do not check that theirs are UTF-8, and neither does Arrow's reader."""
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:
            if self._wants_bytes:
                return values
        texts = []
        for row, data in zip(rows.tolist(), values.to_pylist(), strict=True):
            text = None if data is None else data.decode(errors="replace")
            if text is not None and text.encode() != data:
                self.garbled_rows.append(row)
            texts.append(text)
        return pa.array(texts, pa.string())

    def _to_microseconds(self, values: Any) -> pa.Array:
        target = pa.timestamp("us", "UTC" if values.type.tz else None)
        if values.type.unit == "ns":
            microseconds, rest = np.divmod(values.cast(pa.int64()).fill_null(0).to_numpy(), 1000)
            self.has_cut_digits |= bool(rest.any())
            return pa.array(microseconds, target, mask=as_mask(values.is_null()))
        if values.type.tz:
            return self._calendar.correct_instants(values.cast(target), is_int96=False)
        return values.cast(target)


def _write_uuids(values: pa.Array) -> pa.Array:
    filled = values.fill_null(bytes(16))
    data = (
        filled.buffers()[1][filled.offset * 16 : (filled.offset + len(filled)) * 16]
        if len(filled)
        else b""
    )
    digits = pa.array(np.frombuffer(bytes(data).hex().encode(), "S32"), pa.binary()).cast(
        pa.string()
    )
    dashed = pc.replace_substring_regex(digits, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    return pc.if_else(values.is_valid(), dashed, None)


def _write_interval(value: bytes) -> str:
    months, days, milliseconds = struct.unpack("<III", value)
    return f"P{months}M{days}DT{milliseconds / 1000:.10g}S"
