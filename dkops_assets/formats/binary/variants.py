"""Decodes Parquet's VARIANT columns, which Arrow gives only as structs of bytes.

`plain_columns` and `native` call it. The layout is that of VariantEncoding.md and
VariantShredding.md in Parquet's specification. A value is encoded in the struct's field `value`,
and the keys of its objects in `metadata`. A writer may *shred* a value: move parts of it to
ordinary columns, under `typed_value`.
"""

import struct
from collections.abc import Callable
from datetime import UTC
from decimal import Decimal
from itertools import pairwise
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from dkops_assets.contracts.types.spark_types import VARIANT
from dkops_assets.formats.binary.times_of_day import format_time_of_day
from dkops_assets.formats.records import Field, to_python_values
from dkops_assets.formats.values.model import Moment, Struct
from dkops_assets.formats.values.texts import to_json_text

# The basic types, in the lowest two bits of a value's first byte. The fourth is an array.
_PRIMITIVE = 0
_SHORT_STRING = 1
_OBJECT = 2
# The sets of fields that a variant's struct may have besides `metadata`.
_VALUE_FIELDS = ({"value"}, {"typed_value"}, {"value", "typed_value"})


class VariantField(Field):
    """One VARIANT column of a batch of records, held as parsed JSON and not as an Arrow array."""

    is_json = True

    def __init__(self, values: list[Any]) -> None:
        super().__init__(None, VARIANT)
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def take(self, rows: np.ndarray) -> Field:
        """Return a field with only these rows."""
        return VariantField([self._values[row] for row in rows])

    def has_value(self) -> np.ndarray:
        """Tell for each row whether its value is not null."""
        return np.array([value is not None for value in self._values], bool)

    def distinct(self, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
        """Return the values of these rows, and for each row the index of its value in that list.

        Other fields give a repeated value once. Here repeats are not cheap to find, so they stay.
        """
        return [self._values[row] for row in rows], np.arange(len(rows))

    def texts(self) -> pa.Array | None:
        """Return the values that are text, which may show a decimal mark or a date order."""
        return pa.array([value for value in self._values if isinstance(value, str)], pa.string())


def has_variant_layout(data_type: pa.DataType) -> bool:
    """Tell whether an Arrow type is a struct with just the fields in which a VARIANT is stored."""
    if isinstance(data_type, pa.BaseExtensionType):
        data_type = data_type.storage_type
    if not pa.types.is_struct(data_type) or "metadata" not in data_type.names:
        return False
    return set(data_type.names) - {"metadata"} in _VALUE_FIELDS


def variants_as_json(variants: pa.Array) -> pa.Array:
    """Return the JSON text of each stored variant, and null for a null.

    Raises:
        ValueError: A variant is damaged. That may also raise LookupError.
    """
    texts: list[str | None] = []
    keys_by_metadata: dict[bytes, list[str]] = {}
    for variant in to_python_values(variants):
        if variant is None:
            texts.append(None)
            continue
        metadata = variant["metadata"]
        if metadata not in keys_by_metadata:
            keys_by_metadata[metadata] = _decode_keys(metadata)
        value = _assemble_value(variant, keys_by_metadata[metadata])
        texts.append(to_json_text(value, UTC))
    return pa.array(texts, pa.string())


def _assemble_value(parts: Struct, keys: list[str]) -> Any:
    """Return a variant's value, joining its encoded `value` with its shredded `typed_value`.

    Args:
        keys: The names to which the encoded objects refer by index.
    """
    encoded = parts.get("value")
    shredded = parts.get("typed_value")
    decoded = None
    if encoded is not None:
        decoded = _decode_value(memoryview(encoded), keys)
    if shredded is None:
        return decoded
    if isinstance(shredded, Struct):  # an object, whose other members may be in `decoded`
        members = {
            key: _assemble_value(member, keys)
            for key, member in shredded.items()
            if _is_present(member)
        }
        return (decoded or {}) | members
    if isinstance(shredded, list):
        return [_assemble_value(item, keys) for item in shredded]
    return shredded


def _is_present(member: Struct | None) -> bool:
    """Tell whether an object has a shredded member: its `value` or `typed_value` is not null."""
    return member is not None and any(part is not None for part in member.values())


def _decode_keys(metadata: bytes) -> list[str]:
    """Return the object keys that a variant's `metadata` lists.

    The first byte holds a version and the width of the numbers. Then come the count of keys, their
    offsets, and their UTF-8 bytes.
    """
    version = metadata[0] & 0b1111
    if version != 1:
        raise ValueError("the variant has an unknown version")
    offset_width = (metadata[0] >> 6) + 1
    [count], data = _split_off_numbers(memoryview(metadata)[1:], 1, offset_width)
    offsets, data = _split_off_numbers(data, count + 1, offset_width)
    return [str(data[start:end], "utf-8") for start, end in pairwise(offsets)]


def _decode_value(encoded: memoryview, keys: list[str]) -> Any:
    """Return the variant value with which some bytes start.

    `keys` is the list from `_decode_keys`, to which objects refer by index.
    """
    header, basic_type = divmod(encoded[0], 4)  # the upper six bits, and the lower two
    data = encoded[1:]
    if basic_type == _PRIMITIVE:
        return _PRIMITIVE_DECODERS[header](data)
    if basic_type == _SHORT_STRING:
        return str(_take_bytes(data, size=header), "utf-8")
    if basic_type == _OBJECT:
        return _decode_object(header, data, keys)
    return _decode_array(header, data, keys)


def _decode_object(header: int, data: memoryview, keys: list[str]) -> dict[str, Any]:
    """Decode an object: a count, its keys' indexes in `keys`, its values' offsets, and the values.

    The bits of `header` give the widths of those numbers.
    """
    count_width = 4 if header & 0b10000 else 1
    key_index_width = ((header >> 2) & 0b11) + 1
    offset_width = (header & 0b11) + 1
    [count], data = _split_off_numbers(data, 1, count_width)
    key_indexes, data = _split_off_numbers(data, count, key_index_width)
    offsets, data = _split_off_numbers(data, count + 1, offset_width)
    return {
        keys[key_index]: _decode_value(data[start:], keys)
        for key_index, start in zip(key_indexes, offsets[:-1], strict=True)
    }


def _decode_array(header: int, data: memoryview, keys: list[str]) -> list[Any]:
    """Decode an array: a count, its items' offsets, and the items.

    The bits of `header` give the widths of those numbers.
    """
    count_width = 4 if header & 0b100 else 1
    offset_width = (header & 0b11) + 1
    [count], data = _split_off_numbers(data, 1, count_width)
    offsets, data = _split_off_numbers(data, count + 1, offset_width)
    return [_decode_value(data[start:end], keys) for start, end in pairwise(offsets)]


def _take_bytes(data: memoryview, size: int) -> memoryview:
    """Return the first `size` bytes. Raises ValueError if there are fewer."""
    if len(data) < size:
        raise ValueError("the variant is cut short")
    return data[:size]


def _split_off_numbers(data: memoryview, count: int, width: int) -> tuple[list[int], memoryview]:
    """Return the first `count` unsigned numbers of `width` bytes each, and the data after them."""
    head = _take_bytes(data, count * width)
    numbers = [
        int.from_bytes(head[start : start + width], "little")
        for start in range(0, len(head), width)
    ]
    return numbers, data[len(head) :]


def _decode_integer(data: memoryview, width: int) -> int:
    return int.from_bytes(_take_bytes(data, width), "little", signed=True)


def _decode_decimal(data: memoryview, width: int) -> Decimal:
    """Decode a decimal: one byte for its scale, and then its digits as an integer."""
    unscaled = _decode_integer(data[1:], width)
    scale = data[0]
    return Decimal(f"{unscaled}E-{scale}")


def _decode_float32(data: memoryview) -> float:
    """Decode a 4-byte float by way of its text, so that 0.1 does not become 0.10000000149."""
    [number] = np.frombuffer(_take_bytes(data, 4), "<f4")
    return float(str(number))


def _decode_bytes(data: memoryview) -> bytes:
    """Decode bytes that are preceded by their length."""
    [size], data = _split_off_numbers(data, 1, width=4)
    return bytes(_take_bytes(data, size))


# By the specification's id of a primitive type.
_PRIMITIVE_DECODERS: dict[int, Callable[[memoryview], Any]] = {
    0: lambda data: None,
    1: lambda data: True,
    2: lambda data: False,
    3: lambda data: _decode_integer(data, 1),
    4: lambda data: _decode_integer(data, 2),
    5: lambda data: _decode_integer(data, 4),
    6: lambda data: _decode_integer(data, 8),
    7: lambda data: struct.unpack("<d", _take_bytes(data, 8))[0],
    8: lambda data: _decode_decimal(data, 4),
    9: lambda data: _decode_decimal(data, 8),
    10: lambda data: _decode_decimal(data, 16),
    11: lambda data: Moment("DATE", _decode_integer(data, 4)),
    12: lambda data: Moment("TIMESTAMP", _decode_integer(data, 8)),
    13: lambda data: Moment("TIMESTAMP_NTZ", _decode_integer(data, 8)),
    14: _decode_float32,
    15: _decode_bytes,
    16: lambda data: _decode_bytes(data).decode(),
    17: lambda data: format_time_of_day(_decode_integer(data, 8) * 1000),  # from microseconds
    18: lambda data: Moment("TIMESTAMP", _decode_integer(data, 8) // 1000),  # from nanoseconds
    19: lambda data: Moment("TIMESTAMP_NTZ", _decode_integer(data, 8) // 1000),
    20: lambda data: str(UUID(bytes=bytes(_take_bytes(data, 16)))),
}
