"""The calendar of the periods for which a feed expects a delivery, by its `expect.every`.

A *period* is an hour, a day, an ISO week or a month on the wall clock of the project's time zone.
So a day on which the clocks change has 23 or 25 hours, an hour that they skip is no period, and an
hour that they repeat is one period. All datetimes without a zone here are such wall times.

This module knows no ledger and no clock. `bronze/periods/` compares the calendar with deliveries.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal, NamedTuple

Unit = Literal["hour", "day", "week", "month"]

# Other years are a slip of the hand or no date at all, and near Python's limits they overflow.
_YEARS = range(1900, 2200)
_MOST_PERIODS = 100_000  # How far a calendar looks back. That is 11 years of hours.
_LONGEST: dict[Unit, timedelta] = {
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "month": timedelta(days=31),
}
_UNITS: dict[str, Unit] = {
    "hour": "hour",
    "day": "day",
    "weekday": "day",
    "week": "week",
    "month": "month",
}
_LABEL_FORMATS: dict[Unit, str] = {
    "hour": "%Y-%m-%dT%H:00",
    "day": "%Y-%m-%d",
    "week": "%G-W%V",
    "month": "%Y-%m",
}
_SATURDAY = 5

_WEEK = re.compile(r"([0-9]{4})[-_ ]?W([0-9]{1,2})", re.IGNORECASE)
# What stands between two numbers: a sign, a "T", or the start of a folder such as "/month=".
_GAP = r"(?:/\w+=|[-_./: T])"
# A number has two digits, or one if a gap stands before it.
_NUMBER = rf"{_GAP}?([0-9]{{2}}|(?<![0-9])[0-9](?![0-9]))"
# A year and a month, and perhaps a day, an hour, and minutes and seconds that are ignored.
_MONTH_DAY_HOUR = re.compile(
    rf"(?:\w+=)?([0-9]{{4}}){_NUMBER}(?:{_NUMBER}(?:{_NUMBER}(?:{_GAP}?[0-9]{{2}}){{0,2}})?)?"
)


class Period(NamedTuple):
    """One hour, day, week or month. `start` is its first moment on the wall clock."""

    start: datetime
    unit: Unit

    @property
    def label(self) -> str:
        """The period's name: 2026-06-01T13:00, 2026-06-01, 2026-W23 or 2026-06."""
        return self.start.strftime(_LABEL_FORMATS[self.unit])

    @property
    def following(self) -> "Period":
        """The next period of the same unit."""
        return find_period(self.start + _LONGEST[self.unit], self.unit)

    def is_longer_than(self, unit: Unit) -> bool:
        return _LONGEST[self.unit] > _LONGEST[unit]


def find_period(moment: datetime, unit: Unit) -> Period:
    """Return the hour, day, week or month in which a wall time lies."""
    midnight = datetime(moment.year, moment.month, moment.day)
    if unit == "hour":
        return Period(midnight.replace(hour=moment.hour), unit)
    if unit == "week":
        return Period(midnight - timedelta(days=moment.weekday()), unit)
    if unit == "month":
        return Period(midnight.replace(day=1), unit)
    return Period(midnight, unit)


def get_unit(every: str) -> Unit:
    """Return the length of the periods for a value of `expect.every`."""
    return _UNITS[every]


def parse_period(text: str) -> Period | None:
    """Return the period that a text names with its year first, or None if it names none.

    The text decides the unit: `2026-06` and `202606` are a month, `2026-W23` is a week,
    `2026_6_1` and `year=2026/month=06/day=01` are a day, and `2026-06-01T13:30` is an hour.
    """
    week = _WEEK.fullmatch(text)
    numbers = _MONTH_DAY_HOUR.fullmatch(text)
    try:
        if week and int(week[1]) in _YEARS:
            return Period(datetime.fromisocalendar(int(week[1]), int(week[2]), 1), "week")
        if not numbers or int(numbers[1]) not in _YEARS:
            return None
        year, month, day, hour = numbers.groups()
        start = datetime(int(year), int(month), int(day or 1), int(hour or 0))
    except ValueError:
        return None  # The calendar has no such week, month, day or hour.
    if hour:
        return Period(start, "hour")
    if day:
        return Period(start, "day")
    return Period(start, "month")


def is_plausible(day: date) -> bool:
    """Tell whether a day lies in the years for which a delivery can be expected."""
    return day.year in _YEARS


@dataclass(frozen=True)
class Calendar:
    """The periods that one feed expects, and when each is due.

        calendar = Calendar("month", ZoneInfo("Europe/Madrid"), within=timedelta(days=3))
        june = calendar.find_period(datetime(2026, 6, 15))
        calendar.find_due_time(june)  # 2026-07-03 22:00 UTC, which is midnight in Madrid

    Attributes:
        every: The value of `expect.every`.
        zone: The project's time zone.
        within: How long after its end a period is due.
        since: The first expected period starts with this one, or holds its start.
        exceptions: No delivery is expected for a period that starts in one of these.
    """

    every: str
    zone: tzinfo
    within: timedelta = timedelta(0)
    since: Period | None = None
    exceptions: frozenset[Period] = frozenset()

    @property
    def unit(self) -> Unit:
        return get_unit(self.every)

    def find_period(self, moment: datetime) -> Period:
        """Return the period, expected or not, that holds a wall time or a time with a zone."""
        if moment.tzinfo:
            moment = moment.astimezone(self.zone)
        return find_period(moment, self.unit)

    def find_start_time(self, period: Period) -> datetime:
        """Return the instant at which a period begins, in UTC."""
        return period.start.replace(tzinfo=self.zone).astimezone(UTC)

    def find_due_time(self, period: Period) -> datetime:
        """Return the instant, in UTC, after which a period without a delivery is missing."""
        return self.find_start_time(period.following) + self.within

    def is_expected(self, period: Period) -> bool:
        """Tell whether a period needs a delivery, unlike a holiday or an hour that was skipped."""
        if self.every == "weekday" and period.start.weekday() >= _SATURDAY:
            return False
        if self.exceptions:
            around = {find_period(period.start, unit) for unit in _LONGEST}
            if around & self.exceptions:
                return False
        return self.find_start_time(period) < self.find_start_time(period.following)

    def list_periods(self, first_delivered: Period | None, now: datetime) -> Iterator[Period]:
        """Yield the expected periods in their order, up to the one that has begun by `now`.

        Args:
            first_delivered: Where they start if the calendar has no `since`. With neither, no
                period is expected.
        """
        first = self.since or first_delivered
        if not first:
            return
        last = self.find_period(now)
        period = self.find_period(first.start)
        if last.start - period.start > _MOST_PERIODS * _LONGEST[self.unit]:
            period = self.find_period(last.start - _MOST_PERIODS * _LONGEST[self.unit])
        while period.start <= last.start:
            if self.is_expected(period):
                yield period
            period = period.following
