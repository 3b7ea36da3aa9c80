"""Reads dates and times from text in the usual forms, for a column that has no `format`.

A DATE is counted in days since 1970, and a time in microseconds, as Arrow counts them.
"""

import re
from datetime import date, tzinfo
from decimal import ROUND_HALF_UP, Decimal

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.values.model import DAY_FIRST, MONTH_FIRST, UNKNOWN, Misfit, Moment
from dkops_assets.formats.values.zones import DAY, SECOND, find_zone, to_instant, to_local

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
# The number of each month, by its English or Spanish name in lower case, whole or cut to three letters.
MONTHS = {
    spelling: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for spelling in (name, name[:3])
}

_LOCAL_DATE = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?=\Z|[ T,])")
_BETWEEN = r"(?: (?i:del?) |[-/ ])"
_MONTH_NAME = r"(?P<month>[A-Za-z]{3,10})\.?"
_UNMISTAKABLE_DATES = (
    re.compile(r"(?P<year>[0-9]{4})([-/.])(?P<month>[0-9]{1,2})\2(?P<day>[0-9]{1,2})(?=\Z|[ T,])"),
    re.compile(r"(?P<year>(?:19|20)[0-9]{2})(?P<month>[0-9]{2})(?P<day>[0-9]{2})(?=\Z|[ T])"),
    re.compile(
        rf"(?P<day>[0-9]{{1,2}}){_BETWEEN}{_MONTH_NAME}{_BETWEEN}(?P<year>[0-9]{{4}}|[0-9]{{2}})(?![0-9])"
    ),
    re.compile(rf"{_MONTH_NAME} (?P<day>[0-9]{{1,2}}),?(?: de)? (?P<year>[0-9]{{4}})(?![0-9])"),
)
_SPACE = r"[ \t\u00a0\u2000-\u200a\u202f\u205f\u3000]"
_CLOCK = re.compile(
    r",?[ T]+(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9])(?:[.,](?P<fraction>[0-9]+))?)?"
    rf"{_SPACE}*(?:(?P<half>[AP])\.?{_SPACE}?M\.?)?{_SPACE}*(?P<zone>Z|UTC|GMT|[+-][0-9]{{2}}(?::?[0-9]{{2}})?)?",
    re.IGNORECASE,
)
EPOCH_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?")
FIRST_MICROSECOND, END_OF_9999 = -62_135_596_800 * SECOND, 253_402_300_800 * SECOND
_DAY_ZERO = date(1970, 1, 1).toordinal()
_DAYS_IN_400_YEARS = 146_097


def read_time(text: str, target: Type, order: str | None, zone: tzinfo) -> int:
    """Return a date or a time, as in `read_time("25/03/2026 9:30", TIMESTAMP, DAY_FIRST, UTC)`. Raises Misfit.

    `order` is what the file has shown of day and month; with None, a date like 25/03/2026 is not accepted at all.
    `zone` is that of a TIMESTAMP which names none. A DATE is the day as written, whatever time and zone follow.
    """
    day, rest = _split_day(text, order)
    clock = _CLOCK.fullmatch(rest or " 0:00")
    if not clock:
        raise Misfit
    local = day * DAY + _time_of_day(clock)
    if target.kind == "DATE":
        return day
    if (clock["fraction"] or "")[6:].strip("0"):
        raise Misfit  # Delta holds no more than microseconds
    if target.kind == "TIMESTAMP":
        return to_instant(local, find_zone(clock["zone"]) if clock["zone"] else zone)
    if clock["zone"]:
        raise Misfit
    return local


def read_epoch(text: str, unit: int, target: Type, zone: tzinfo) -> int:
    """Return the time that a count since 1970 means. `unit` is the microseconds in one. Raises Misfit.

    A DATE or a TIMESTAMP_NTZ is the one in UTC. A count of days starts at midnight in `zone`.
    """
    if not EPOCH_NUMBER.fullmatch(text):
        raise Misfit
    exact = Decimal(text) * unit
    if not FIRST_MICROSECOND <= exact < END_OF_9999:
        raise Misfit  # the unit is surely wrong
    microseconds = int(exact.to_integral_value(ROUND_HALF_UP))
    if unit == DAY:
        if exact % DAY:
            raise Misfit
        return convert_moment(Moment("DATE", microseconds // DAY), target, zone)
    return microseconds // DAY if target.kind == "DATE" else microseconds


def convert_moment(moment: Moment, target: Type, zone: tzinfo) -> int:
    """Return a typed file's date or time as another of those types, by the clocks of `zone`."""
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
    return to_instant(local, zone) if target.kind == "TIMESTAMP" else local


def shown_order(text: str) -> str | None:
    """Return the order of day and month that a text proves, or None."""
    found = _LOCAL_DATE.match(text)
    if not found:
        return None
    first, second = int(found[1]), int(found[3])
    if 13 <= first <= 31 and 1 <= second <= 12:
        return DAY_FIRST
    if 13 <= second <= 31 and 1 <= first <= 12:
        return MONTH_FIRST
    return None


def needs_order(text: str, order: str) -> bool:
    """Tell whether a text could be read if the order of its day and month were known."""
    found = _LOCAL_DATE.match(text)
    return (
        order == UNKNOWN
        and found is not None
        and 1 <= int(found[1]) <= 12
        and 1 <= int(found[3]) <= 12
    )


def full_year(digits: str) -> int:
    """Two digits mean 1969 to 2068, as in POSIX."""
    year = int(digits)
    if len(digits) != 2:
        return year
    return year + (2000 if year < 69 else 1900)


def days_since_1970(year: int, month: int, day: int) -> int:
    """Return the number of a day. Raises Misfit if the calendar has no such day."""
    if (
        not 1 <= year <= 9999
    ):  # Spark has such years, and Python does not. The calendar repeats every 400 years.
        cycles, year_of_cycle = divmod(year - 1, 400)
        return days_since_1970(year_of_cycle + 1, month, day) + cycles * _DAYS_IN_400_YEARS
    try:
        return date(year, month, day).toordinal() - _DAY_ZERO
    except ValueError as error:
        raise Misfit from error


def _split_day(text: str, order: str | None) -> tuple[int, str]:
    """Return the day with which a text starts, and the text after it."""
    local = _LOCAL_DATE.match(text)
    if local and order:
        day, month = _day_and_month(int(local[1]), int(local[3]), order)
        return days_since_1970(full_year(local[4]), month, day), text[local.end() :]
    for form in _UNMISTAKABLE_DATES:
        found = form.match(text)
        if found:
            month = (
                int(found["month"])
                if found["month"].isdigit()
                else MONTHS.get(found["month"].lower(), 0)
            )
            return days_since_1970(full_year(found["year"]), month, int(found["day"])), text[
                found.end() :
            ]
    raise Misfit


def _day_and_month(first: int, second: int, order: str) -> tuple[int, int]:
    if order == DAY_FIRST or (order == UNKNOWN and (first > 12 or first == second)):
        return first, second
    if order == MONTH_FIRST or second > 12:
        return second, first
    raise Misfit


def _time_of_day(clock: re.Match[str]) -> int:
    """Return the microseconds since midnight."""
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise Misfit
        hour = hour % 12 + (12 if clock["half"] in "Pp" else 0)
    if hour > 23:
        raise Misfit
    seconds = (hour * 60 + int(clock["minute"])) * 60 + int(clock["second"] or 0)
    microseconds = (clock["fraction"] or "")[:6].ljust(6, "0")
    return seconds * SECOND + int(microseconds)
