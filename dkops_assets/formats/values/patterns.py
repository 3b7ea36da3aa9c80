"""Reads dates and times by one of Spark's patterns, such as `dd.MM.yyyy`, for a column that has a `format`.

A pattern becomes a regular expression with a group for each field. `ValueReader` reads one text by it, and
`pattern_shortcuts` a whole array. That relies on the expression telling no digit from another.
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
from dkops_assets.formats.values.times import MONTHS, days_since_1970, full_year
from dkops_assets.formats.values.zone_names import find_named_zone
from dkops_assets.formats.values.zones import DAY, SECOND, find_zone, to_instant

ZONE_LETTERS = "XxZOVzv"

# What each letter gives: a field, and its lowest and highest value.
FIELDS = {
    "y": ("year", -290_000, 290_000),  # about what a timestamp holds
    "M": ("month", 1, 12),
    "L": ("month", 1, 12),
    "d": ("day", 1, 31),
    "D": ("day_of_year", 1, 366),
    "g": ("modified_julian_day", 0, 10**8),
    "H": ("hour", 0, 23),
    "k": ("hour", 1, 24),
    "K": ("hour_of_half", 0, 11),
    "h": ("hour_of_half", 1, 12),
    "m": ("minute", 0, 59),
    "s": ("second", 0, 59),
}
_OFFSETS = (  # by the number of letters
    "[+-][0-9]{2}(?:[0-9]{2})?",
    "[+-][0-9]{4}",
    "[+-][0-9]{2}:[0-9]{2}",
    "[+-][0-9]{4}(?:[0-9]{2})?",
    "[+-][0-9]{2}:[0-9]{2}(?::[0-9]{2})?",
)
_ZONE_ID = rf"(?:UTC|GMT|UT)?{_OFFSETS[4]}|[a-z][a-z0-9_/+-]*?"
_ZONE_NAME = rf"{_ZONE_ID}|[a-z][a-z -]+ Time"
_MODIFIED_JULIAN_DAY_0 = days_since_1970(1858, 11, 17)
_SAYS_UTC = re.compile(r"' ?(?:Z|UTC|GMT)'\Z")


@dataclass(frozen=True)
class TimePattern:
    """A pattern that is ready for use."""

    expression: re.Pattern[str]
    fields: tuple[Token, ...]  # one for each of the expression's groups
    says_utc: bool  # it ends in the literal text Z, UTC or GMT


def read_by_pattern(text: str, pattern: str, target: Type, zone: tzinfo) -> int:
    """Return a date in days since 1970, or a time in microseconds. Raises Misfit.

    `zone` is for a text that names none. As without a pattern, a DATE is the day as written, and a TIMESTAMP_NTZ takes
    no text with a zone. A field that the text lacks is that of 1970-01-01 00:00:00.
    """
    compiled = compile_pattern(pattern)
    found = compiled.expression.fullmatch(text)
    if not found:
        raise Misfit
    parts = [
        (token, part) for token, part in zip(compiled.fields, found.groups(), strict=True) if part
    ]
    day = read_day(parts)
    local = day * DAY + read_clock(parts)
    written_zone = read_zone(parts)
    if target.kind == "DATE":
        return day
    if target.kind == "TIMESTAMP":
        return to_instant(local, written_zone or (UTC if compiled.says_utc else zone))
    if written_zone:
        raise Misfit
    return local


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> TimePattern:
    """Return a pattern's regular expression. Raises ValueError for a pattern that `dkops check` refuses."""
    tokens = split_pattern(pattern)
    pieces: list[str] = []
    fields: list[Token] = []
    for token in tokens:
        if token.kind == LITERAL:
            pieces.append(_literal_form(token.text))
        elif token.kind == SECTION_START:
            pieces.append("(?:")
        elif token.kind == SECTION_END:
            pieces.append(")?")
        else:
            pieces.append(f"({_field_form(token)})")
            fields.append(token)
            if token.kind in "ML" and not token.is_number:
                pieces.append(r"\.??")  # as in "25 ene. 2026"
    expression = re.compile("".join(pieces), re.IGNORECASE | re.ASCII)
    return TimePattern(expression, tuple(fields), bool(_SAYS_UTC.search(pattern)))


def read_day(parts: list[tuple[Token, str]]) -> int:
    """Return the day since 1970 that a text's fields give. Raises Misfit if there is none, or if they disagree."""
    fields = _read_numbers(parts, "yMLdDg")
    if "modified_julian_day" in fields:
        return fields["modified_julian_day"] + _MODIFIED_JULIAN_DAY_0
    year = fields.get("year", 1970)
    for token, part in parts:
        if token.kind == "G" and year < 1:
            raise Misfit
        if token.kind == "G" and part[0] in "Bb" and "year" in fields:
            year = 1 - year
    if "day_of_year" not in fields:
        return days_since_1970(year, fields.get("month", 1), fields.get("day", 1))
    day = days_since_1970(year, 1, 1) + fields["day_of_year"] - 1
    month = max(month for month in range(1, 13) if days_since_1970(year, month, 1) <= day)
    day_of_month = day - days_since_1970(year, month, 1) + 1
    if days_since_1970(year, fields.get("month", month), fields.get("day", day_of_month)) != day:
        raise Misfit
    return day


def read_clock(parts: list[tuple[Token, str]]) -> int:
    """Return the microseconds since midnight that a text's fields give. Digits beyond those are dropped."""
    fields = _read_numbers(parts, "HkKhms")
    for token, part in parts:
        if token.kind == "a":
            _set_field(fields, "half", int(part.upper() == "PM"))
        elif token.kind == "S":
            _set_field(fields, "nanosecond", int(part.ljust(9, "0")))
    hour = fields.get("hour", fields.get("half", 0) * 12 + fields.get("hour_of_half", 0))
    _set_field(fields, "half", hour // 12)
    _set_field(fields, "hour_of_half", hour % 12)
    seconds = (hour * 60 + fields.get("minute", 0)) * 60 + fields.get("second", 0)
    return seconds * SECOND + fields.get("nanosecond", 0) // 1000


def read_zone(parts: list[tuple[Token, str]]) -> tzinfo | None:
    """Return the zone that a text's fields name, or None. An offset wins over a name, as it is the more exact."""
    names = [
        find_named_zone(part, only_ids=token.kind == "V")
        for token, part in parts
        if token.kind in "Vzv"
    ]
    offsets = {find_zone(part.upper()) for token, part in parts if token.kind in "XxZO"}
    if len(offsets) > 1:
        raise Misfit
    return next(iter([*offsets, *names]), None)


def _read_numbers(parts: list[tuple[Token, str]], letters: str) -> dict[str, int]:
    """Return the values of the fields that have these letters, by name."""
    fields: dict[str, int] = {}
    for token, part in parts:
        if token.kind not in letters:
            continue
        name, lowest, highest = FIELDS[token.kind]
        if token.text == "yy":
            number = full_year(part)
        elif token.is_number:
            number = int(part)
        else:
            number = MONTHS[part.lower()]
        if not lowest <= number <= highest or (number == 0 and part.startswith("-")):
            raise Misfit
        if token.kind in "kh":
            number %= highest  # these clocks start at 24 and at 12
        _set_field(fields, name, number)
    return fields


def _set_field(fields: dict[str, int], name: str, number: int) -> None:
    if fields.setdefault(name, number) != number:
        raise Misfit


def _literal_form(text: str) -> str:
    """Return an expression for literal text in any case. The flag for that covers only ASCII."""
    pieces = []
    for character in text:
        cases = {
            form for form in (character, character.lower(), character.upper()) if len(form) == 1
        }
        pieces.append(
            re.escape(character) if character.isascii() else f"[{''.join(sorted(cases))}]"
        )
    return "".join(pieces)


def _field_form(token: Token) -> str:
    letter, width = token.kind, len(token.text)
    if token.is_number:
        return _number_form(letter, width)
    if letter in ZONE_LETTERS:
        return _zone_form(letter, width)
    if letter == "a":
        return "AM|PM"
    if letter == "G":
        return "Anno Domini|Before Christ" if width == 4 else "AD|BC"
    return "|".join(sorted(MONTHS, key=len, reverse=True))


def _number_form(letter: str, width: int) -> str:
    if letter == "S":
        return f"[0-9]{{1,{width}}}"
    if letter == "y" and width >= 4:  # a year with more digits needs a sign
        return rf"[0-9]{{{width}}}|-[0-9]{{{width},9}}|\+[0-9]{{{width + 1},9}}"
    if letter == "y" and width != 2:
        return f"-?[0-9]{{{width},9}}"
    if letter == "D" and width == 2:
        return "[0-9]{2,3}"
    if width == 1 or letter == "g":
        return f"[0-9]{{{width},9}}"
    return f"[0-9]{{{width}}}"


def _zone_form(letter: str, width: int) -> str:
    if letter == "V":
        return _ZONE_ID
    if letter in "zv":
        return _ZONE_NAME
    if letter == "O" and width == 1:
        return "GMT(?:[+-][0-9]{1,2}(?::[0-9]{2}(?::[0-9]{2})?)?)?"
    if letter in "OZ" and width == 4:
        return f"GMT(?:{_OFFSETS[4]})?"
    if letter == "Z" and width < 4:
        return _OFFSETS[1]
    return _OFFSETS[width - 1] if letter == "x" else f"Z|{_OFFSETS[width - 1]}"
