"""Reads a whole array of dates or times by a column's `format`, as a fast path for `bulk`.

Texts that differ only in their digits have the same *shape*, such as `00/00/0000 0:00 PM`, and a
column has few shapes. A pattern is matched once to each shape. That shows the *span* (start and
end) of every field, and NumPy then reads the digits there for all rows of the shape.

A value that is read here gets what `ValueReader` would give. Any other is left *unread*, as a null,
and later goes to `ValueReader`. Raising Misfit leaves all the rows of a shape unread. Results are
days since 1970 for a DATE, and otherwise microseconds.
"""

import re
from collections.abc import Iterator
from datetime import UTC, tzinfo

import numpy as np
import pyarrow as pa

from dkops_assets.contracts.models.table import EPOCH_MICROS
from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.contracts.types.time_patterns import Token
from dkops_assets.formats.values import times
from dkops_assets.formats.values.model import PADDING, Misfit
from dkops_assets.formats.values.patterns import (
    FIELDS_BY_LETTER,
    ZONE_LETTERS,
    compile_pattern,
    read_zone,
)
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.zones import DAY, SECOND, to_instants

_Span = tuple[int, int]
_FieldValues = np.ndarray | int  # one value for each row, or one for all rows

_MIN_ROWS_PER_SHAPE = 16  # fewer are read sooner one by one
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
# The shape of a count since 1970, such as 0000000000.000 for 1774431000.123.
_EPOCH_SHAPE = re.compile(r"(?P<sign>-?)(?P<whole>0{1,18})(?:\.(?P<fraction>0+))?")
_YEAR_BY_TWO_DIGITS = np.array([times.read_year(f"{digits:02}") for digits in range(100)])


class _Shape:
    """All the texts of an array that have one shape.

    Args:
        text: The shape, with 0 for each digit.
        row_bytes: The bytes of the texts, as a matrix with one row for each text.

    Attributes:
        text: The shape without the spaces around it.
        is_read: For each row, True until a step finds a reason to leave the row unread.
    """

    def __init__(self, text: str, row_bytes: np.ndarray) -> None:
        leading_padding = len(text.encode()) - len(text.lstrip(PADDING).encode())
        self.text = text.strip(PADDING)
        self.is_read = np.ones(len(row_bytes), bool)
        self._row_bytes = row_bytes[:, leading_padding:]

    def bytes_at(self, span: _Span) -> np.ndarray:
        """Return each row's bytes in a span, which counts the characters of `text`."""
        start, end = span
        start_byte = len(self.text[:start].encode())
        end_byte = len(self.text[:end].encode())
        return self._row_bytes[:, start_byte:end_byte]

    def number_at(self, span: _Span) -> np.ndarray:
        """Return the whole number that each row has in a span of digits."""
        numbers = np.zeros(len(self._row_bytes), np.int64)
        for digit_column in self.bytes_at(span).T:
            numbers *= 10
            numbers += digit_column - ord("0")
        return numbers


def read_by_patterns(values: pa.Array, target: Type, reader: ValueReader) -> pa.Array | None:
    """Convert texts or whole numbers to dates or times, by the patterns of `reader`'s column.

    Returns:
        The converted values, with null for each that is left to `reader`. None if all of them are.
    """
    if not (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
        return None
    pattern_characters = "".join(reader.patterns[target.kind])
    if any(character.isdigit() for character in pattern_characters):
        return None  # a shape does not show whether a literal digit matches
    results = np.zeros(len(values), np.int64)
    is_read = np.zeros(len(values), bool)
    for rows, shape in _group_by_shape(values.cast(pa.string())):
        try:
            results[rows] = _read_shape(shape, target, reader)
        except Misfit:
            continue
        is_read[rows] = shape.is_read
    if target.kind == "DATE":
        return pa.array(results.astype(np.int32), mask=~is_read).view(convert_to_arrow_type(target))
    return pa.array(results, mask=~is_read).view(convert_to_arrow_type(target))


def _group_by_shape(texts: pa.Array) -> Iterator[tuple[np.ndarray, _Shape]]:
    """Yield the row numbers and the `_Shape` of each shape that enough of the texts have."""
    shapes = _replace_digits_with_zeros(texts).dictionary_encode(null_encoding="encode")
    shape_of_row = shapes.indices.to_numpy()
    row_counts = np.bincount(shape_of_row)
    rows_sorted_by_shape = np.argsort(shape_of_row, kind="stable")
    group_ends = np.cumsum(row_counts)
    for index in np.flatnonzero(row_counts >= _MIN_ROWS_PER_SHAPE).tolist():
        shape_text = shapes.dictionary[index].as_py()
        if not shape_text:  # null or empty
            continue
        end = group_ends[index]
        rows = rows_sorted_by_shape[end - row_counts[index] : end]
        # The texts of one shape are equally long, so their bytes form a matrix.
        width = len(shape_text.encode())
        _, _, data = texts.take(rows).buffers()
        row_bytes = np.frombuffer(data, np.uint8, len(rows) * width).reshape(len(rows), width)
        yield rows, _Shape(shape_text, row_bytes)


def _replace_digits_with_zeros(texts: pa.Array) -> pa.Array:
    """Return the shape of each text, by translating the array's whole buffer in one call."""
    validity, offsets, data = texts.buffers()
    zeroed = pa.py_buffer(data.to_pybytes().translate(_DIGITS_TO_ZEROS))
    return pa.Array.from_buffers(
        pa.string(), len(texts), [validity, offsets, zeroed], offset=texts.offset
    )


def _read_shape(shape: _Shape, target: Type, reader: ValueReader) -> np.ndarray:
    """Read the texts of one shape by the first of the column's patterns that matches the shape.

    Raises:
        Misfit: No pattern matches, or the texts need rules that only `reader` has.
    """
    for pattern in reader.patterns[target.kind]:
        if pattern in EPOCH_MICROS:  # no real pattern, but the unit of a count since 1970
            if times.EPOCH_NUMBER.fullmatch(shape.text):
                return _read_epochs(shape, EPOCH_MICROS[pattern], target)
            continue
        compiled = compile_pattern(pattern)
        match = compiled.expression.fullmatch(shape.text)
        if not match:
            continue
        spans = []
        for group, token in enumerate(compiled.fields, 1):
            if match[group]:
                spans.append((token, match.span(group)))
        # `says_utc` means that the pattern ends in a literal Z, UTC or GMT.
        default_zone = UTC if compiled.says_utc else reader.text_zone
        return _read_dates_and_times(shape, spans, target, default_zone)
    raise Misfit


def _read_epochs(shape: _Shape, unit: int, target: Type) -> np.ndarray:
    """Read texts that count units since 1970. Rows outside the years 1 to 9999 are marked unread.

    Args:
        unit: The microseconds in one unit.
    """
    match = _EPOCH_SHAPE.fullmatch(shape.text)
    if not match or unit == DAY:  # a column has few different days, so those gain nothing here
        raise Misfit
    whole = shape.number_at(match.span("whole"))
    shape.is_read &= whole <= times.END_OF_YEAR_9999 // unit  # else the product may overflow
    microseconds: np.ndarray = whole * unit
    if match["fraction"]:
        last_digit_microseconds = unit // 10 ** len(match["fraction"])
        if not last_digit_microseconds:
            raise Misfit  # the values need rounding
        microseconds += shape.number_at(match.span("fraction")) * last_digit_microseconds
    if match["sign"]:
        microseconds = -microseconds
    shape.is_read &= microseconds >= times.START_OF_YEAR_1
    shape.is_read &= microseconds < times.END_OF_YEAR_9999
    return microseconds // DAY if target.kind == "DATE" else microseconds


def _read_dates_and_times(
    shape: _Shape, spans: list[tuple[Token, _Span]], target: Type, default_zone: tzinfo
) -> np.ndarray:
    """Read the texts of a shape that matches a pattern. Impossible values are marked unread.

    So are the local times that the clocks repeat or skip.

    Args:
        spans: Each field of the pattern, such as `yyyy`, and where it stands in the shape.
        default_zone: The zone of texts that name none.
    """
    zone_spans = [(token, span) for token, span in spans if token.kind in ZONE_LETTERS]
    other_spans = [(token, span) for token, span in spans if token.kind not in ZONE_LETTERS]
    fields = _read_fields(shape, other_spans)
    if len(zone_spans) > 1 or (zone_spans and target.kind == "TIMESTAMP_NTZ"):
        raise Misfit

    days = _count_days(shape, fields)
    # There is either "hour", or "half" (1 for PM) with "hour_of_half". The others count as 0.
    hours = fields.get("hour", 0) + fields.get("half", 0) * 12 + fields.get("hour_of_half", 0)
    seconds = (hours * 60 + fields.get("minute", 0)) * 60 + fields.get("second", 0)
    microseconds = days * DAY + seconds * SECOND + fields.get("microsecond", 0)
    local_times = np.where(shape.is_read, microseconds, 0)
    if zone_spans:
        # Done for a DATE too, as this marks the rows whose zone is unknown.
        [(token, span)] = zone_spans
        instants = _apply_written_zones(shape, local_times, token, span)
        return days if target.kind == "DATE" else instants
    if target.kind == "DATE":
        return days
    if target.kind == "TIMESTAMP":
        instants, is_doubtful = to_instants(local_times, default_zone)
        shape.is_read &= ~is_doubtful
        return instants
    return local_times


def _read_fields(shape: _Shape, spans: list[tuple[Token, _Span]]) -> dict[str, _FieldValues]:
    """Return the values of the date and clock fields at these spans, by names such as "month".

    Raises:
        Misfit: Two fields say the same thing, so that `ValueReader` has to compare them.
    """
    fields = dict(_read_field(shape, token, span) for token, span in spans)
    has_repeated_field = len(fields) < len(spans)
    has_two_clocks = "hour" in fields and ("half" in fields or "hour_of_half" in fields)
    has_two_calendars = "day_of_year" in fields and ("month" in fields or "day" in fields)
    if has_repeated_field or has_two_clocks or has_two_calendars:
        raise Misfit
    return fields


def _read_field(shape: _Shape, token: Token, span: _Span) -> tuple[str, _FieldValues]:
    """Return one field's name and values. Rows in which it is out of range are marked unread.

    `token.kind` is the letter in Spark's date pattern: "a" is AM or PM, "M" and "L" the month, "S"
    a fraction of a second, "G" the era, "g" a count of days, and "k" and "h" hours that count from
    1.
    """
    start, end = span
    text = shape.text[start:end]
    if token.kind == "a":
        return "half", int(text.upper() == "PM")
    if token.kind in "ML" and not token.is_number:
        return "month", times.MONTHS[text.lower()]
    if token.kind in "Gg" or not text.isdigit():
        raise Misfit  # an era, a count of days or a year with a sign is rare

    numbers = shape.number_at(span)
    if token.kind == "S":
        nanoseconds = numbers * 10 ** (9 - len(text))
        return "microsecond", nanoseconds // 1000
    if token.text == "yy":
        return "year", _YEAR_BY_TWO_DIGITS[numbers]
    name, lowest, highest = FIELDS_BY_LETTER[token.kind]
    shape.is_read &= (numbers >= lowest) & (numbers <= highest)
    if token.kind in "kh":
        return name, numbers % highest  # these clocks start at 24 and at 12
    return name, numbers


def _count_days(shape: _Shape, fields: dict[str, _FieldValues]) -> np.ndarray:
    """Return each row's date in days since 1970. A date such as April 31 is marked unread."""
    months_since_1970 = (fields.get("year", 1970) - 1970) * 12 + fields.get("month", 1) - 1
    # The day is counted within a period: a month, or for "day_of_year" a year.
    period_start = np.where(shape.is_read, months_since_1970, 0).astype("datetime64[M]")
    months_in_period = 12 if "day_of_year" in fields else 1
    first_day = period_start.astype("datetime64[D]").astype(np.int64)
    first_day_after = (period_start + months_in_period).astype("datetime64[D]").astype(np.int64)
    days: np.ndarray = first_day + fields.get("day_of_year", fields.get("day", 1)) - 1
    shape.is_read &= days < first_day_after
    return days


def _apply_written_zones(
    shape: _Shape, local_times: np.ndarray, token: Token, span: _Span
) -> np.ndarray:
    """Convert each row's local time to an instant, in the zone that its text has at a span.

    Rows whose zone is unknown, or whose time its clocks repeat or skip, are marked unread.
    """
    zone_bytes = np.ascontiguousarray(shape.bytes_at(span))
    row_count, width = zone_bytes.shape
    zone_texts = pa.Array.from_buffers(
        pa.binary(width), row_count, [None, pa.py_buffer(zone_bytes)]
    )
    distinct_zones = zone_texts.dictionary_encode()
    zone_of_row = distinct_zones.indices.to_numpy()
    instants = np.zeros_like(local_times)
    for index, zone_text in enumerate(distinct_zones.dictionary.to_pylist()):
        is_in_zone = zone_of_row == index
        try:
            zone = read_zone([(token, zone_text.decode())])
        except Misfit:
            shape.is_read &= ~is_in_zone
            continue
        assert zone is not None
        instants[is_in_zone], is_doubtful = to_instants(local_times[is_in_zone], zone)
        shape.is_read[is_in_zone] &= ~is_doubtful
    return instants
