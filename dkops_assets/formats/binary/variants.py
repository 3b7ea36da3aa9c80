"""Decodes Parquet's VARIANT columns, which Arrow only gives as structs of bytes, for `plain_columns`.

The layout is that of VariantEncoding.md and VariantShredding.md in Parquet's specification. A value is encoded in the
field `value`, with its objects' keys in `metadata`. A writer may move parts to ordinary columns, in `typed_value`.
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
from dkops_assets.formats.binary.times_of_day import write_time_of_day
from dkops_assets.formats.records import Field, python_values
from dkops_assets.formats.values.model import Moment, Struct
from dkops_assets.formats.values.texts import json_text

_PRIMITIVE, _SHORT_STRING, _OBJECT = 0, 1, 2  # and 3 is an array


class VariantField(Field):
    """The values of a VARIANT column, parsed from their JSON text. Every record has the field."""

    is_json = True

    def __init__(self, values: list[Any]) -> None:
        super().__init__(None, VARIANT)
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def take(self, rows: np.ndarray) -> Field:
        return VariantField([self._values[row] for row in rows])

    def has_value(self) -> np.ndarray:
        return np.array([value is not None for value in self._values], bool)

    def distinct(self, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
        return [self._values[row] for row in rows], np.arange(len(rows))

    def texts(self) -> pa.Array | None:
        return pa.array([value for value in self._values if isinstance(value, str)], pa.string())


def has_variant_layout(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if not pa.types.is_struct(kind) or "metadata" not in kind.names:
        return False
    return set(kind.names) - {"metadata"} in ({"value"}, {"typed_value"}, {"value", "typed_value"})


def variants_as_json(variants: pa.Array) -> pa.Array:
    """Return the JSON text of each variant. Raises ValueError or LookupError for one that is damaged."""
    texts: list[str | None] = []
    keys_by_metadata: dict[bytes, list[str]] = {}
    for variant in python_values(variants):
        if variant is None:
            texts.append(None)
            continue
        metadata = variant["metadata"]
        if metadata not in keys_by_metadata:
            keys_by_metadata[metadata] = _decode_keys(metadata)
        texts.append(json_text(_assemble(variant, keys_by_metadata[metadata]), UTC))
    return pa.array(texts, pa.string())


def _assemble(parts: Struct, keys: list[str]) -> Any:
    """Return the value whose parts are in `value` and `typed_value`."""
    encoded, typed = parts.get("value"), parts.get("typed_value")
    decoded = None if encoded is None else _decode(memoryview(encoded), keys)
    if isinstance(typed, Struct):
        present = {key: field for key, field in typed.items() if _is_present(field)}
        return (decoded or {}) | {key: _assemble(field, keys) for key, field in present.items()}
    if isinstance(typed, list):
        return [_assemble(item, keys) for item in typed]
    return decoded if typed is None else typed


def _is_present(parts: Struct | None) -> bool:
    return parts is not None and any(part is not None for part in parts.values())


def _decode_keys(metadata: bytes) -> list[str]:
    if metadata[0] & 0b1111 != 1:
        raise ValueError("the variant has an unknown version")
    data, width = memoryview(metadata), (metadata[0] >> 6) + 1
    (count,), data = _split_numbers(data[1:], 1, width)
    offsets, data = _split_numbers(data, count + 1, width)
    return [str(data[start:end], "utf-8") for start, end in pairwise(offsets)]


def _decode(encoded: memoryview, keys: list[str]) -> Any:
    """Return the value with which some bytes start."""
    header, kind = divmod(encoded[0], 4)
    data = encoded[1:]
    if kind == _PRIMITIVE:
        return _PRIMITIVES[header](data)
    if kind == _SHORT_STRING:
        return str(_first(data, header), "utf-8")
    offset_width = (header & 0b11) + 1
    is_large = header & (0b10000 if kind == _OBJECT else 0b100)
    (count,), data = _split_numbers(data, 1, 4 if is_large else 1)
    if kind != _OBJECT:
        offsets, data = _split_numbers(data, count + 1, offset_width)
        return [_decode(data[start:end], keys) for start, end in pairwise(offsets)]
    key_ids, data = _split_numbers(data, count, (header >> 2 & 0b11) + 1)
    offsets, data = _split_numbers(data, count + 1, offset_width)
    return {
        keys[key_id]: _decode(data[start:], keys)
        for key_id, start in zip(key_ids, offsets[:-1], strict=True)
    }


def _first(data: memoryview, size: int) -> memoryview:
    if len(data) < size:
        raise ValueError("the variant is cut short")
    return data[:size]


def _split_numbers(data: memoryview, count: int, width: int) -> tuple[list[int], memoryview]:
    """Return so many numbers of `width` bytes with which the data starts, and the data after them."""
    head = _first(data, count * width)
    numbers = [
        int.from_bytes(head[start : start + width], "little")
        for start in range(0, len(head), width)
    ]
    return numbers, data[len(head) :]


def _integer(data: memoryview, width: int) -> int:
    return int.from_bytes(_first(data, width), "little", signed=True)


def _decimal(data: memoryview, width: int) -> Decimal:
    return Decimal(f"{_integer(data[1:], width)}E-{data[0]}")


def _sized_bytes(data: memoryview) -> bytes:
    (size,), data = _split_numbers(data, 1, 4)
    return bytes(_first(data, size))


_PRIMITIVES: dict[int, Callable[[memoryview], Any]] = {  # by the specification's type id
    0: lambda data: None,
    1: lambda data: True,
    2: lambda data: False,
    3: lambda data: _integer(data, 1),
    4: lambda data: _integer(data, 2),
    5: lambda data: _integer(data, 4),
    6: lambda data: _integer(data, 8),
    7: lambda data: struct.unpack("<d", _first(data, 8))[0],
    8: lambda data: _decimal(data, 4),
    9: lambda data: _decimal(data, 8),
    10: lambda data: _decimal(data, 16),
    11: lambda data: Moment("DATE", _integer(data, 4)),
    12: lambda data: Moment("TIMESTAMP", _integer(data, 8)),
    13: lambda data: Moment("TIMESTAMP_NTZ", _integer(data, 8)),
    14: lambda data: float(
        str(np.frombuffer(_first(data, 4), "<f4")[0])
    ),  # through its text, 0.1 stays 0.1
    15: _sized_bytes,
    16: lambda data: _sized_bytes(data).decode(),
    17: lambda data: write_time_of_day(_integer(data, 8) * 1000),
    18: lambda data: Moment("TIMESTAMP", _integer(data, 8) // 1000),
    19: lambda data: Moment("TIMESTAMP_NTZ", _integer(data, 8) // 1000),
    20: lambda data: str(UUID(bytes=bytes(_first(data, 16)))),
}
