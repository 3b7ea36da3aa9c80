"""Reads a whole array of dates or times by a column's `format`, for `shortcuts`.

Texts that differ only in their digits have the same *shape*, such as `00/00/0000 0:00 PM`, and a column has few shapes.
A pattern is matched once to each. That shows where every field stands, and NumPy then reads the digits of all its rows.
Like every shortcut, this gives what `ValueReader` would give, or null for a value that it leaves to it.
"""

import re
from collections.abc import Iterator
from datetime import UTC, tzinfo

import numpy as np
import pyarrow as pa

from dkops_assets.contracts.models.table import EPOCH_MICROS
from dkops_assets.contracts.types.arrow_types import arrow_type
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.contracts.types.time_patterns import Token
from dkops_assets.formats.values import times
from dkops_assets.formats.values.model import PADDING, Misfit
from dkops_assets.formats.values.patterns import FIELDS, ZONE_LETTERS, compile_pattern, read_zone
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.zones import DAY, SECOND, to_instants

_FEWEST_ROWS = 16  # of a shape. Fewer are read sooner one by one.
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_EPOCH_SHAPE = re.compile(r"(?P<sign>-?)(?P<whole>0{1,18})(?:\.(?P<fraction>0+))?")
_YEARS_OF_TWO_DIGITS = np.array([times.full_year(f"{year:02}") for year in range(100)])


class _Shape:
    """The texts of one shape.

    Args:
        text: The shape, with 0 for each digit.
        cells: The bytes of the texts, with a row for each.
    """

    def __init__(self, text: str, cells: np.ndarray) -> None:
        padding = len(text.encode()) - len(text.lstrip(PADDING).encode())
        self.text = text.strip(PADDING)
        self.is_read = np.ones(
            len(cells), bool
        )  # false for a row that is left to the rule for one value
        self._cells = cells[:, padding:]

    def bytes_at(self, span: tuple[int, int]) -> np.ndarray:
        """Return each row's bytes between two positions of the shape's characters."""
        start, end = (len(self.text[:position].encode()) for position in span)
        return self._cells[:, start:end]

    def number_at(self, span: tuple[int, int]) -> np.ndarray:
        number = np.zeros(len(self._cells), np.int64)
        for digits in self.bytes_at(span).T:
            number *= 10
            number += digits - ord("0")
        return number


def read_by_patterns(values: pa.Array, target: Type, reader: ValueReader) -> pa.Array | None:
    """Return texts or whole numbers as dates or times, with null for each that is left to `reader`."""
    patterns = reader.patterns[target.kind]
    if not (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
        return None
    if any(character.isdigit() for pattern in patterns for character in pattern):
        return None  # a shape does not show whether a literal digit matches
    results = np.zeros(len(values), np.int64)
    is_read = np.zeros(len(values), bool)
    for rows, shape in _group_by_shape(values.cast(pa.string())):
        try:
            results[rows] = _read_shape(shape, target, reader)
        except Misfit:
            continue
        is_read[rows] = shape.is_read
    numbers = results.astype(np.int32) if target.kind == "DATE" else results
    return pa.array(numbers, mask=~is_read).view(arrow_type(target))


def _group_by_shape(texts: pa.Array) -> Iterator[tuple[np.ndarray, _Shape]]:
    """Yield each shape that is common enough, with the rows that have it."""
    validity, offsets, data = texts.buffers()
    zeroed = pa.py_buffer(data.to_pybytes().translate(_DIGITS_TO_ZEROS))
    shapes = pa.Array.from_buffers(
        pa.string(), len(texts), [validity, offsets, zeroed], offset=texts.offset
    )
    encoded = shapes.dictionary_encode(null_encoding="encode")
    choices = encoded.indices.to_numpy()
    counts = np.bincount(choices)
    rows_by_shape, ends = np.argsort(choices, kind="stable"), np.cumsum(counts)
    for choice in np.flatnonzero(counts >= _FEWEST_ROWS).tolist():
        text = encoded.dictionary[choice].as_py()
        if not text:
            continue
        rows = rows_by_shape[ends[choice] - counts[choice] : ends[choice]]
        width = len(text.encode())
        cells = np.frombuffer(texts.take(rows).buffers()[2], np.uint8, len(rows) * width)
        yield rows, _Shape(text, cells.reshape(len(rows), width))


def _read_shape(shape: _Shape, target: Type, reader: ValueReader) -> np.ndarray:
    """Read texts by the first pattern that they could fit. Raises Misfit to leave all of them to `reader`."""
    for pattern in reader.patterns[target.kind]:
        if pattern in EPOCH_MICROS:
            if times.EPOCH_NUMBER.fullmatch(shape.text):
                return _read_epochs(shape, EPOCH_MICROS[pattern], target)
            continue
        compiled = compile_pattern(pattern)
        found = compiled.expression.fullmatch(shape.text)
        if found:
            spans = [
                (token, found.span(group))
                for group, token in enumerate(compiled.fields, 1)
                if found[group]
            ]
            return _read_moments(
                shape, spans, target, UTC if compiled.says_utc else reader.text_zone
            )
    raise Misfit


def _read_epochs(shape: _Shape, unit: int, target: Type) -> np.ndarray:
    found = _EPOCH_SHAPE.fullmatch(shape.text)
    if not found or unit == DAY:  # a column has few different days
        raise Misfit
    whole = shape.number_at(found.span("whole"))
    shape.is_read &= whole <= times.END_OF_9999 // unit  # beyond it, the product may overflow
    microseconds: np.ndarray = whole * unit
    if found["fraction"]:
        step = unit // 10 ** len(found["fraction"])
        if not step:
            raise Misfit  # it needs rounding
        microseconds += shape.number_at(found.span("fraction")) * step
    if found["sign"]:
        microseconds = -microseconds
    shape.is_read &= (microseconds >= times.FIRST_MICROSECOND) & (microseconds < times.END_OF_9999)
    return microseconds // DAY if target.kind == "DATE" else microseconds


def _read_moments(
    shape: _Shape, spans: list[tuple[Token, tuple[int, int]]], target: Type, zone: tzinfo
) -> np.ndarray:
    """Read texts whose fields stand at these spans. `zone` is for texts that name none."""
    zones = [(token, span) for token, span in spans if token.kind in ZONE_LETTERS]
    named = [
        _read_field(shape, token, span) for token, span in spans if token.kind not in ZONE_LETTERS
    ]
    fields = dict(named)
    has_two_clocks = "hour" in fields and ("half" in fields or "hour_of_half" in fields)
    has_two_calendars = "day_of_year" in fields and ("month" in fields or "day" in fields)
    if len(fields) < len(named) or len(zones) > 1 or has_two_clocks or has_two_calendars:
        raise Misfit  # fields that say the same twice have to be compared
    if zones and target.kind == "TIMESTAMP_NTZ":
        raise Misfit
    days = _count_days(shape, fields)
    hours = fields.get("hour", 0) + fields.get("half", 0) * 12 + fields.get("hour_of_half", 0)
    seconds = (hours * 60 + fields.get("minute", 0)) * 60 + fields.get("second", 0)
    local = np.where(shape.is_read, days * DAY + seconds * SECOND + fields.get("microsecond", 0), 0)
    if zones:
        instants = _in_written_zones(shape, local, *zones[0])
        return days if target.kind == "DATE" else instants
    if target.kind == "TIMESTAMP":
        return to_instants(local, zone)
    return days if target.kind == "DATE" else local


def _read_field(shape: _Shape, token: Token, span: tuple[int, int]) -> tuple[str, np.ndarray | int]:
    """Return a field's name, and its value in each row. Rows in which that is out of range are marked."""
    part = shape.text[span[0] : span[1]]
    if token.kind == "a":
        return "half", int(part.upper() == "PM")
    if token.kind in "ML" and not token.is_number:
        return "month", times.MONTHS[part.lower()]
    if token.kind in "Gg" or not part.isdigit():
        raise Misfit  # an era, a count of days or a year with a sign is rare
    number = shape.number_at(span)
    if token.kind == "S":
        return "microsecond", number * 10 ** (9 - len(part)) // 1000
    if token.text == "yy":
        return "year", _YEARS_OF_TWO_DIGITS[number]
    name, lowest, highest = FIELDS[token.kind]
    shape.is_read &= (number >= lowest) & (number <= highest)
    return name, number % highest if token.kind in "kh" else number


def _count_days(shape: _Shape, fields: dict[str, np.ndarray | int]) -> np.ndarray:
    """Return each row's day since 1970. Rows whose month or year has no such day are marked."""
    months = (fields.get("year", 1970) - 1970) * 12 + fields.get("month", 1) - 1
    first_month = np.where(shape.is_read, months, 0).astype("datetime64[M]")
    next_month = first_month + (12 if "day_of_year" in fields else 1)
    start, end = (
        month.astype("datetime64[D]").astype(np.int64) for month in (first_month, next_month)
    )
    days: np.ndarray = start + fields.get("day_of_year", fields.get("day", 1)) - 1
    shape.is_read &= days < end
    return days


def _in_written_zones(
    shape: _Shape, local: np.ndarray, token: Token, span: tuple[int, int]
) -> np.ndarray:
    """Return the instants of local times, each in the zone that its text has at this span."""
    cells = np.ascontiguousarray(shape.bytes_at(span))
    written = pa.Array.from_buffers(
        pa.binary(cells.shape[1]), len(cells), [None, pa.py_buffer(cells)]
    )
    encoded = written.dictionary_encode()
    choices = encoded.indices.to_numpy()
    instants = np.zeros_like(local)
    for choice, name in enumerate(encoded.dictionary.to_pylist()):
        has_it = choices == choice
        try:
            zone = read_zone([(token, name.decode())])
        except Misfit:
            shape.is_read &= ~has_it
            continue
        assert zone is not None
        instants[has_it] = to_instants(local[has_it], zone)
    return instants
