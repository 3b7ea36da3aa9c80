"""Reads dates and times by one of Spark's patterns, such as `dd.MM.yyyy`: a column's `format`.

A pattern becomes a regular expression with a group for each field. `ValueReader` reads one text by
it, and `bulk_patterns` a whole array, which relies on the expression treating all digits alike.

A `Token` is one piece of a pattern, such as `yyyy`, and its `kind` is the letter. A *part* is a
token with the text that it matched. Misfit is raised for a text that cannot be read.
"""

import re
from dataclasses import dataclass
from datetime import UTC, tzinfo
from functools import lru_cache

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.contracts.types.time_patterns import (
    LITERAL,
    SECTION_END,
    SECTION_START,
    Token,
    split_pattern,
)
from dkops_assets.formats.values.model import Misfit
from dkops_assets.formats.values.times import MONTHS, days_since_1970, read_year
from dkops_assets.formats.values.zone_names import combine_zones, find_named_zone
from dkops_assets.formats.values.zones import DAY, SECOND, find_zone, resolve_local_time, to_instant

_Part = tuple[Token, str]

_OFFSET_LETTERS = "XxZO"
_ZONE_NAME_LETTERS = "Vzv"
ZONE_LETTERS = _OFFSET_LETTERS + _ZONE_NAME_LETTERS
_CLOCK_LETTERS = "HkKhmsSa"

# What each letter gives: a field's name, and its lowest and highest value.
FIELDS_BY_LETTER = {
    "y": ("year", -290_000, 290_000),  # about what a timestamp holds
    "M": ("month", 1, 12),
    "L": ("month", 1, 12),
    "d": ("day", 1, 31),
    "D": ("day_of_year", 1, 366),
    "g": ("modified_julian_day", 0, 10**8),
    "H": ("hour", 0, 23),
    "k": ("hour", 1, 24),
    "K": ("hour_of_half", 0, 11),  # a half of the day is AM or PM
    "h": ("hour_of_half", 1, 12),
    "m": ("minute", 0, 59),
    "s": ("second", 0, 59),
}
# By how often the letter X is written: +01, +0100, +01:00, and the last two with optional seconds.
_OFFSET_BY_WIDTH = {
    1: "[+-][0-9]{2}(?:[0-9]{2})?",
    2: "[+-][0-9]{4}",
    3: "[+-][0-9]{2}:[0-9]{2}",
    4: "[+-][0-9]{4}(?:[0-9]{2})?",
    5: "[+-][0-9]{2}:[0-9]{2}(?::[0-9]{2})?",
}
# An offset such as GMT+01:00, or an id such as Europe/Madrid.
_ZONE_ID = rf"(?:UTC|GMT|UT)?{_OFFSET_BY_WIDTH[5]}|[a-z][a-z0-9_/+-]*?"
_ZONE_NAME = rf"{_ZONE_ID}|[a-z][a-z -]+ Time"
_MODIFIED_JULIAN_DAY_0 = days_since_1970(1858, 11, 17)
_LITERAL_UTC_AT_END = re.compile(r"' ?(?:Z|UTC|GMT)'\Z")


@dataclass(frozen=True)
class TimePattern:
    """A compiled date pattern.

    Attributes:
        expression: Matches a text that is written by the pattern.
        fields: The token for each of the expression's groups.
        says_utc: Whether the pattern ends in the literal text Z, UTC or GMT.
    """

    expression: re.Pattern[str]
    fields: tuple[Token, ...]
    says_utc: bool


def read_by_pattern(
    text: str, pattern: str, target: Type, zone: tzinfo, clock_changes: str | None = None
) -> int:
    """Read a text by a pattern: as days since 1970 for a DATE, and else as microseconds.

        read_by_pattern("02.01.1970", "dd.MM.yyyy", DATE, UTC) == 1

    A DATE is the day as written, whatever zone follows. A field that the text lacks is that of
    1970-01-01 00:00:00. A text with no time of day is the start of its day.

    Args:
        zone: The zone of a TIMESTAMP whose text names none.
        clock_changes: The contract's choice for a local time that the clocks repeat or skip.

    Raises:
        Misfit: The text does not match, is no real time, or has a zone for a TIMESTAMP_NTZ.
        ClockChange: The clocks repeat or skip the time, and `clock_changes` is None.
    """
    compiled = compile_pattern(pattern)
    match = compiled.expression.fullmatch(text)
    if not match:
        raise Misfit
    groups = zip(compiled.fields, match.groups(), strict=True)
    parts = [(token, part_text) for token, part_text in groups if part_text]
    # All three are read whatever the type, so that an impossible time or zone is always refused.
    day = _read_day(parts)
    local = day * DAY + _read_time_of_day(parts)
    written_zone = read_zone(parts)
    if target.kind == "DATE":
        return day
    if target.kind == "TIMESTAMP":
        default_zone = UTC if compiled.says_utc else zone
        if not any(token.kind in _CLOCK_LETTERS for token, _ in parts):
            return to_instant(local, written_zone or default_zone)
        return resolve_local_time(local, written_zone or default_zone, clock_changes)
    if written_zone:
        raise Misfit
    return local


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> TimePattern:
    """Turn a date pattern into a regular expression that ignores case.

    Raises:
        ValueError: The pattern is one that `dkops check` refuses.
    """
    pieces: list[str] = []
    fields: list[Token] = []
    for token in split_pattern(pattern):
        if token.kind == LITERAL:
            pieces.append(_literal_regex(token.text))
        elif token.kind == SECTION_START:
            pieces.append("(?:")
        elif token.kind == SECTION_END:
            pieces.append(")?")
        else:
            pieces.append(f"({_field_regex(token)})")
            fields.append(token)
            if token.kind in "ML" and not token.is_number:
                pieces.append(r"\.??")  # a dot may follow a month's name, as in "25 ene. 2026"
    expression = re.compile("".join(pieces), re.IGNORECASE | re.ASCII)
    return TimePattern(expression, tuple(fields), bool(_LITERAL_UTC_AT_END.search(pattern)))


def read_zone(parts: list[_Part]) -> tzinfo | None:
    """Return the time zone that a text's parts name, or None if they name none.

    An offset wins over a name, as it is the more exact.

    Raises:
        Misfit: A zone is unknown, or two offsets differ.
    """
    named_zones = []
    offsets = set()
    for token, text in parts:
        if token.kind in _ZONE_NAME_LETTERS:
            named_zones.append(find_named_zone(text, only_ids=token.kind == "V"))
        elif token.kind in _OFFSET_LETTERS:
            offsets.add(find_zone(text.upper()))
    if len(offsets) > 1:
        raise Misfit
    if offsets:
        return offsets.pop()
    if named_zones:
        return combine_zones(named_zones)
    return None


def _read_day(parts: list[_Part]) -> int:
    """Return the date that a text's parts give, in days since 1970.

    Raises:
        Misfit: The calendar has no such date, or the parts contradict each other.
    """
    fields = _read_numeric_fields(parts, letters="yMLdDg")
    if "modified_julian_day" in fields:
        return fields["modified_julian_day"] + _MODIFIED_JULIAN_DAY_0
    year = fields.get("year", 1970)
    for token, text in parts:
        if token.kind != "G":  # the era
            continue
        if year < 1:
            raise Misfit
        # "BC" or "Before Christ"
        if text[0] in "Bb" and "year" in fields:
            year = 1 - year  # 1 BC is the year 0
    if "day_of_year" in fields:
        return _read_day_of_year(year, fields)
    return days_since_1970(year, fields.get("month", 1), fields.get("day", 1))


def _read_day_of_year(year: int, fields: dict[str, int]) -> int:
    """Return the date of the field "day_of_year", in days since 1970.

    Raises:
        Misfit: The year is too short for it, or the fields "month" and "day" say otherwise.
    """
    day = days_since_1970(year, 1, 1) + fields["day_of_year"] - 1
    month = max(month for month in range(1, 13) if days_since_1970(year, month, 1) <= day)
    day_of_month = day - days_since_1970(year, month, 1) + 1
    if days_since_1970(year, fields.get("month", month), fields.get("day", day_of_month)) != day:
        raise Misfit
    return day


def _read_time_of_day(parts: list[_Part]) -> int:
    """Return the microseconds since midnight that a text's parts give. Finer digits are dropped.

    Raises:
        Misfit: A field is out of range, or the parts contradict each other, as in "15:00 AM".
    """
    fields = _read_numeric_fields(parts, letters="HkKhms")
    for token, text in parts:
        if token.kind == "a":
            _set_field(fields, "half", int(text.upper() == "PM"))
        elif token.kind == "S":
            _set_field(fields, "nanosecond", int(text.ljust(9, "0")))
    hour_by_12_hour_clock = fields.get("half", 0) * 12 + fields.get("hour_of_half", 0)
    hour = fields.get("hour", hour_by_12_hour_clock)
    # These two only check that the 12-hour fields agree with the hour.
    _set_field(fields, "half", hour // 12)
    _set_field(fields, "hour_of_half", hour % 12)
    seconds = (hour * 60 + fields.get("minute", 0)) * 60 + fields.get("second", 0)
    return seconds * SECOND + fields.get("nanosecond", 0) // 1000


def _read_numeric_fields(parts: list[_Part], letters: str) -> dict[str, int]:
    """Return the values of the parts that have one of these letters, by their field's name.

    For "25.03.2026" by `dd.MM.yyyy`, that is `{"day": 25, "month": 3, "year": 2026}`. A month's
    name gives its number. FIELDS_BY_LETTER says what each letter means.

    Raises:
        Misfit: A value is out of its range, or a field is given twice with different values.
    """
    fields: dict[str, int] = {}
    for token, text in parts:
        if token.kind not in letters:
            continue
        name, lowest, highest = FIELDS_BY_LETTER[token.kind]
        if token.text == "yy":
            number = read_year(text)
        elif token.is_number:
            number = int(text)
        else:
            number = MONTHS[text.lower()]
        is_minus_zero = number == 0 and text.startswith("-")
        if not lowest <= number <= highest or is_minus_zero:
            raise Misfit
        if token.kind in "kh":
            number %= highest  # these clocks start at 24 and at 12
        _set_field(fields, name, number)
    return fields


def _set_field(fields: dict[str, int], name: str, number: int) -> None:
    """Record a field's value. Raises Misfit if the field has another value already."""
    if fields.setdefault(name, number) != number:
        raise Misfit


def _literal_regex(text: str) -> str:
    """Return a regex for a pattern's literal text, in upper or lower case.

    The flag that ignores case covers only ASCII here, so other letters list both cases.
    """
    pieces = []
    for character in text:
        if character.isascii():
            pieces.append(re.escape(character))
            continue
        cases = {character, character.lower(), character.upper()}
        single_characters = sorted(case for case in cases if len(case) == 1)  # not the SS of ß
        pieces.append(f"[{''.join(single_characters)}]")
    return "".join(pieces)


def _field_regex(token: Token) -> str:
    """Return a regex for the text that a run of one pattern letter, such as `MMM`, stands for."""
    letter = token.kind
    width = len(token.text)
    if token.is_number:
        return _number_regex(letter, width)
    if letter in ZONE_LETTERS:
        return _zone_regex(letter, width)
    if letter == "a":
        return "AM|PM"
    if letter == "G":
        return "Anno Domini|Before Christ" if width == 4 else "AD|BC"
    return "|".join(sorted(MONTHS, key=len, reverse=True))  # "march" is tried before "mar"


def _number_regex(letter: str, width: int) -> str:
    """Return a regex for the digits that Spark accepts for a letter written `width` times.

    "S" is a fraction of a second, and FIELDS_BY_LETTER has the other letters. For example, `dd`
    takes exactly two digits, `d` one or more, and `SSS` one to three.
    """
    if letter == "S":
        return f"[0-9]{{1,{width}}}"
    if letter == "y" and width >= 4:  # a year with more digits than letters needs a sign
        return rf"[0-9]{{{width}}}|-[0-9]{{{width},9}}|\+[0-9]{{{width + 1},9}}"
    if letter == "y" and width != 2:
        return f"-?[0-9]{{{width},9}}"
    if letter == "D" and width == 2:
        return "[0-9]{2,3}"
    if width == 1 or letter == "g":
        return f"[0-9]{{{width},9}}"
    return f"[0-9]{{{width}}}"


def _zone_regex(letter: str, width: int) -> str:
    """Return a regex for the zones that Spark accepts for a letter written `width` times.

    For example: `VV` is Europe/Madrid, `z` is CET, `O` is GMT+1, `ZZZZ` is GMT+01:00, `Z` is +0100,
    and `xxx` is +01:00. `X` is like `x`, but also accepts Z for UTC.
    """
    if letter == "V":
        return _ZONE_ID
    if letter in "zv":
        return _ZONE_NAME
    if letter == "O" and width == 1:
        return "GMT(?:[+-][0-9]{1,2}(?::[0-9]{2}(?::[0-9]{2})?)?)?"
    if letter in "OZ" and width == 4:
        return f"GMT(?:{_OFFSET_BY_WIDTH[5]})?"
    if letter == "Z" and width < 4:
        return _OFFSET_BY_WIDTH[2]
    if letter == "x":
        return _OFFSET_BY_WIDTH[width]
    return f"Z|{_OFFSET_BY_WIDTH[width]}"
