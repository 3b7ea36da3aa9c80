"""Reads dates and times from text in the usual forms, for `reader.ValueReader`.

A DATE is counted in days since 1970, and a time in microseconds since 1970, as Arrow counts them.
A *local* time is such a count for what a wall clock shows, before any zone is applied. `order` is
what a file has shown of its day and month: DAY_FIRST, MONTH_FIRST or UNKNOWN. Misfit is raised
for a value that cannot be read as its column's type. `clock_changes` is the contract's choice for a
local time that the clocks repeat or skip. Without one, such a time raises ClockChange.
"""

import re
from datetime import date, tzinfo
from decimal import ROUND_HALF_UP, Decimal

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.values.model import DAY_FIRST, MONTH_FIRST, UNKNOWN, Misfit, Moment
from dkops_assets.formats.values.zones import (
    DAY,
    SECOND,
    find_zone,
    resolve_local_time,
    to_instant,
    to_local,
)

_MONTH_NAMES = (
    "january enero",
    "february febrero",
    "march marzo",
    "april abril",
    "may mayo",
    "june junio",
    "july julio",
    "august agosto",
    "september septiembre setiembre sept",
    "october octubre",
    "november noviembre",
    "december diciembre",
)


def _index_month_names() -> dict[str, int]:
    """Return each month's number by its lower-case names, whole and cut to three letters."""
    numbers_by_name = {}
    for number, names in enumerate(_MONTH_NAMES, 1):
        for name in names.split():
            numbers_by_name[name] = number
            numbers_by_name[name[:3]] = number
    return numbers_by_name


MONTHS = _index_month_names()

# 01/02/2026, in which either of the first two numbers may be the day.
_ORDER_DEPENDENT_DATE = re.compile(
    r"(?P<first>[0-9]{1,2})([-/.])(?P<second>[0-9]{1,2})\2(?P<year>[0-9]{4}|[0-9]{2})(?=\Z|[ T,])"
)
# What stands around a month's name: a dash, a slash, a space, or the Spanish " de " or " del ".
_SEPARATOR = r"(?: (?i:del?) |[-/ ])"
_MONTH_NAME = r"(?P<month>[A-Za-z]{3,10})\.?"
_UNMISTAKABLE_DATES = (
    # 2026-03-25
    re.compile(r"(?P<year>[0-9]{4})([-/.])(?P<month>[0-9]{1,2})\2(?P<day>[0-9]{1,2})(?=\Z|[ T,])"),
    # 20260325
    re.compile(r"(?P<year>(?:19|20)[0-9]{2})(?P<month>[0-9]{2})(?P<day>[0-9]{2})(?=\Z|[ T])"),
    # 25-Mar-26, 25 de marzo de 2026
    re.compile(
        rf"(?P<day>[0-9]{{1,2}}){_SEPARATOR}{_MONTH_NAME}{_SEPARATOR}"
        r"(?P<year>[0-9]{4}|[0-9]{2})(?![0-9])"
    ),
    # March 25, 2026
    re.compile(rf"{_MONTH_NAME} (?P<day>[0-9]{{1,2}}),?(?: de)? (?P<year>[0-9]{{4}})(?![0-9])"),
)
_SPACE = r"[ \t\u00a0\u2000-\u200a\u202f\u205f\u3000]"
# What may follow the date, such as " 9:30 p.m." or "T09:30:00.5+01:00".
_CLOCK = re.compile(
    r",?[ T]+(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9])(?:[.,](?P<fraction>[0-9]+))?)?"
    rf"{_SPACE}*(?:(?P<half>[AP])\.?{_SPACE}?M\.?)?"
    rf"{_SPACE}*(?P<zone>Z|UTC|GMT|[+-][0-9]{{2}}(?::?[0-9]{{2}})?)?",
    re.IGNORECASE,
)
# A count since 1970, such as 1774431000, 1774431000.5 or 1.774431e9.
EPOCH_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?")
START_OF_YEAR_1 = -62_135_596_800 * SECOND
END_OF_YEAR_9999 = 253_402_300_800 * SECOND
_ORDINAL_OF_1970 = date(1970, 1, 1).toordinal()
_DAYS_IN_400_YEARS = 146_097


def read_time(
    text: str, target: Type, order: str | None, zone: tzinfo, clock_changes: str | None = None
) -> int:
    """Read a date, which a time may follow: as days since 1970 for a DATE, else as microseconds.

        read_time("25/03/2026 9:30", TIMESTAMP, DAY_FIRST, UTC)

    A DATE is the day as written, whatever time and zone follow. As a TIMESTAMP, a date alone is the
    start of that day.

    Args:
        order: What the file has shown of day and month. With None, a date such as 25/03/2026 is
            not accepted at all.
        zone: The zone of a TIMESTAMP whose text names none.

    Raises:
        Misfit: The text is in no usual form, or says more than the target type can hold.
    """
    day, rest = _split_off_date(text, order)
    clock = _CLOCK.fullmatch(rest or " 0:00")
    if not clock:
        raise Misfit
    local = day * DAY + _read_time_of_day(clock)  # for a DATE too, to refuse an impossible time
    if target.kind == "DATE":
        return day
    digits_after_microseconds = (clock["fraction"] or "")[6:]
    if digits_after_microseconds.strip("0"):
        raise Misfit  # Delta cannot hold them
    if target.kind == "TIMESTAMP":
        if clock["zone"]:
            zone = find_zone(clock["zone"])
        if not rest:
            return to_instant(local, zone)
        return resolve_local_time(local, zone, clock_changes)
    if clock["zone"]:
        raise Misfit  # a TIMESTAMP_NTZ would drop the zone
    return local


def read_epoch(text: str, unit: int, target: Type, zone: tzinfo) -> int:
    """Read a count of units since 1970: as days for a DATE, and else as microseconds.

    For a DATE or a TIMESTAMP_NTZ, the result is the date or time in UTC.

    Args:
        unit: The microseconds in one unit, such as SECOND.
        zone: Used only if the unit is a day, which then starts at midnight in this zone.

    Raises:
        Misfit: The text is no number, is outside the years 1 to 9999, or has a part of a day.
    """
    if not EPOCH_NUMBER.fullmatch(text):
        raise Misfit
    exact = Decimal(text) * unit
    if not START_OF_YEAR_1 <= exact < END_OF_YEAR_9999:
        raise Misfit  # the unit is surely wrong
    microseconds = int(exact.to_integral_value(ROUND_HALF_UP))
    if unit == DAY:
        if exact % DAY:
            raise Misfit
        return convert_moment(Moment("DATE", microseconds // DAY), target, zone)
    if target.kind == "DATE":
        return microseconds // DAY
    return microseconds


def convert_moment(
    moment: Moment, target: Type, zone: tzinfo, clock_changes: str | None = None
) -> int:
    """Convert a typed file's DATE, TIMESTAMP or TIMESTAMP_NTZ to any of those three types.

    Args:
        zone: The zone whose clocks relate a TIMESTAMP to the other two.

    Raises:
        Misfit: The result is too far from 1970 for a timestamp's 64 bits.
    """
    if moment.kind == target.kind:
        return moment.since_1970
    local = moment.since_1970
    if moment.kind == "DATE":
        local *= DAY
    elif moment.kind == "TIMESTAMP":
        local = to_local(moment.since_1970, zone)
    if target.kind == "DATE":
        return local // DAY
    if abs(local) >= 2**63 - DAY:
        raise Misfit
    if target.kind == "TIMESTAMP_NTZ":
        return local
    if moment.kind == "DATE":
        return to_instant(local, zone)
    return resolve_local_time(local, zone, clock_changes)


def detect_date_order(text: str) -> str | None:
    """Return the order that a text proves, as 25/03/2026 proves DAY_FIRST, or else None."""
    match = _ORDER_DEPENDENT_DATE.match(text)
    if not match:
        return None
    first = int(match["first"])
    second = int(match["second"])
    if 13 <= first <= 31 and 1 <= second <= 12:
        return DAY_FIRST
    if 13 <= second <= 31 and 1 <= first <= 12:
        return MONTH_FIRST
    return None


def needs_date_order(text: str, order: str) -> bool:
    """Tell whether a text is a date such as 01/02/2026, and its file's order is UNKNOWN.

    Either of the first two numbers may then be the month. The caller reports such a value as
    ambiguous.
    """
    match = _ORDER_DEPENDENT_DATE.match(text)
    if order != UNKNOWN or not match:
        return False
    return 1 <= int(match["first"]) <= 12 and 1 <= int(match["second"]) <= 12


def read_year(digits: str) -> int:
    """Return the year that some digits mean. Two digits mean 1969 to 2068, as in POSIX."""
    year = int(digits)
    if len(digits) != 2:
        return year
    century = 2000 if year < 69 else 1900
    return century + year


def days_since_1970(year: int, month: int, day: int) -> int:
    """Return the days from 1970-01-01 to a date. Raises Misfit if the calendar has no such date."""
    if not 1 <= year <= 9999:
        # Spark has such years, and Python does not. The calendar repeats every 400 years.
        cycles, year_of_cycle = divmod(year - 1, 400)
        return days_since_1970(year_of_cycle + 1, month, day) + cycles * _DAYS_IN_400_YEARS
    try:
        return date(year, month, day).toordinal() - _ORDINAL_OF_1970
    except ValueError as error:
        raise Misfit from error


def _split_off_date(text: str, order: str | None) -> tuple[int, str]:
    """Return the date with which a text starts, in days since 1970, and the text after it.

    With an `order` of None, only unmistakable forms are read. Raises Misfit if no form fits.
    """
    match = _ORDER_DEPENDENT_DATE.match(text)
    if match and order:
        day, month = _choose_day_and_month(int(match["first"]), int(match["second"]), order)
        return days_since_1970(read_year(match["year"]), month, day), text[match.end() :]
    for form in _UNMISTAKABLE_DATES:
        match = form.match(text)
        if match:
            month = _read_month(match["month"])
            days = days_since_1970(read_year(match["year"]), month, int(match["day"]))
            return days, text[match.end() :]
    raise Misfit


def _read_month(text: str) -> int:
    """Return the number of a month, given as digits or by name. Raises Misfit for another word."""
    if text.isdigit():
        return int(text)
    if text.lower() not in MONTHS:
        raise Misfit
    return MONTHS[text.lower()]


def _choose_day_and_month(first: int, second: int, order: str) -> tuple[int, int]:
    """Return the first two numbers of a date as (day, month).

    If the order is unknown, the numbers must settle it: one is over 12, or they are equal.
    Otherwise Misfit is raised.
    """
    if order == DAY_FIRST or (order == UNKNOWN and (first > 12 or first == second)):
        return first, second
    if order == MONTH_FIRST or second > 12:
        return second, first
    raise Misfit


def _read_time_of_day(clock: re.Match[str]) -> int:
    """Return the microseconds since midnight in a match of `_CLOCK`. A bad hour raises Misfit."""
    hour = int(clock["hour"])
    if clock["half"]:  # the A of AM, or the P of PM
        if not 1 <= hour <= 12:
            raise Misfit
        hour %= 12
        if clock["half"] in "Pp":
            hour += 12
    if hour > 23:
        raise Misfit
    seconds = (hour * 60 + int(clock["minute"])) * 60 + int(clock["second"] or 0)
    microseconds = (clock["fraction"] or "")[:6].ljust(6, "0")
    return seconds * SECOND + int(microseconds)
