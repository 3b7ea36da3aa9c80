"""Proposes `expect.every` and `expect.period` from the dates in file names, for `dkops infer`.

A wrong proposal would raise false alarms, so one is made only where the *rhythm* is clear: every
file's path has one date in the same form, and these fill most of at least three periods.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

from dkops_assets.contracts.models.base import parse_duration
from dkops_assets.contracts.names import simplify_name
from dkops_assets.contracts.periods import Calendar, Period, parse_period

_FEWEST_PERIODS = 3
_LEAST_SHARE_DELIVERED = 2 / 3
# A file mostly comes after the period that it is for, and Friday's may come on Monday.
_WITHIN = {"hour": "1h", "day": "1d", "weekday": "3d", "week": "3d", "month": "7d"}
_FEWEST_DAYS_BETWEEN_MONTHS = 25

_YEAR = "[0-9]{4}"
_TWO = "[0-9]{2}"
_ONE_OR_TWO = "[0-9]{1,2}"


class _Form(NamedTuple):
    """One way to write a period in a path.

    Attributes:
        text: The regular expression for the period's text.
        date_format: The pattern by which a DATE column reads it. Without one, it stays text.
        after: The regular expression for what follows it.
    """

    text: str
    date_format: str | None = None
    after: str = "(?![0-9])"

    def build_pattern(self, column: str) -> str:
        """Return the `columns_from_path` that fills a column with the period's text."""
        return f"(?<![0-9])(?P<{column}>{self.text}){self.after}"


_HOUR_FORMS = [
    _Form(f"year={_YEAR}/month={_ONE_OR_TWO}/day={_ONE_OR_TWO}/hour={_ONE_OR_TWO}"),
    _Form(f"{_YEAR}-{_TWO}-{_TWO}[-T_ /]{_TWO}", after=""),
    _Form(f"[0-9]{{8}}[-T_]?{_TWO}", after=""),
]
_YEAR_FIRST_FORMS = [
    _Form(f"year={_YEAR}/month={_ONE_OR_TWO}/day={_ONE_OR_TWO}"),
    _Form(f"{_YEAR}-{_TWO}-{_TWO}", "yyyy-MM-dd"),
    _Form(f"{_YEAR}_{_TWO}_{_TWO}", "yyyy_MM_dd"),
    _Form(f"{_YEAR}[.]{_TWO}[.]{_TWO}", "yyyy.MM.dd"),
    _Form(f"{_YEAR}/{_TWO}/{_TWO}", "yyyy/MM/dd"),
    _Form("[0-9]{8}", "yyyyMMdd"),
    _Form("[0-9]{8}", "yyyyMMdd", after="(?:[0-9]{2}){1,3}(?![0-9])"),  # a time follows
    _Form(f"{_YEAR}[-_]?W{_ONE_OR_TWO}"),
    _Form(f"year={_YEAR}/month={_ONE_OR_TWO}"),
    # A further number would make it a day in a form that is not known.
    _Form(f"{_YEAR}[-_/]{_ONE_OR_TWO}", after="(?![-_./]?[0-9])"),
    _Form("20[1-9][0-9]{3}"),  # Serial numbers such as 200001 are no months.
]


@dataclass(frozen=True)
class Rhythm:
    """What a feed's contracts need, so that its missing periods are noticed.

    Attributes:
        column: The column that the path fills, as a table contract spells it.
        pattern: The value of `source.columns_from_path`.
        expect: The ingestion contract's `expect`.
        note: What the user should know of this.
    """

    column: dict[str, Any]
    pattern: str
    expect: dict[str, str]
    note: str


def propose_rhythm(
    names: Sequence[str], column_names: Collection[str], folder_keys: Collection[str]
) -> Rhythm | None:
    """Return how often a feed delivers and where its paths say so, or None if that is not clear.

        propose_rhythm(["2026-01.csv", "2026-02.csv", "2026-03.csv"], ["id"], []).expect
        # {"every": "month", "period": "file_month", "within": "7d"}

    Args:
        names: The paths of all the feed's files.
        column_names: The table's columns so far. A new one gets another name.
        folder_keys: Those of the columns that only folders such as `day=2026-03-01` fill.
    """
    dated = _read_hours(names) or _read_year_first(names) or _read_year_last(names)
    if not dated:
        return None
    form, periods = dated
    every = _choose_every(periods)
    if not every:
        return None

    name = _find_folder_key(form, names, folder_keys)
    if name:
        pattern = f"{name}=(?P<{name}>{form.text})/"
    else:
        name = _choose_column_name(periods[0], column_names)
        pattern = form.build_pattern(name)
    column: dict[str, Any] = {"name": name, "type": "STRING"}
    if form.date_format:
        column = {"name": name, "type": "DATE", "format": [form.date_format]}
    expect = {"every": every, "period": name, "within": _WITHIN[every]}
    return Rhythm(column, pattern, expect, _explain(expect, periods))


def _capture_texts(form: _Form, names: Sequence[str]) -> set[str]:
    """Return the periods' texts in the paths. There are none unless each path has exactly one."""
    pattern = re.compile(form.build_pattern("period"))
    texts = set()
    for name in names:
        in_name = set(pattern.findall(name))
        if len(in_name) != 1:
            return set()
        texts |= in_name
    return texts


def _parse_all(texts: Collection[str]) -> list[Period]:
    """Return the periods that texts name, in their order, or none if any text names no period."""
    periods = {parse_period(text) for text in texts}
    if None in periods:
        return []
    return sorted(filter(None, periods))


def _read_hours(names: Sequence[str]) -> tuple[_Form, list[Period]] | None:
    """Return the form and the hours of a feed that delivers every hour.

    Two digits after a date may also number a day's parts. They count as hours only if they go on
    past midnight, or are marked as in `2026-03-01T09` and `hour=09`.
    """
    for form in _HOUR_FORMS:
        texts = _capture_texts(form, names)
        hours = _parse_all(texts)
        if not _fills_calendar("hour", hours):
            continue
        is_marked = all("T" in text or "=" in text for text in texts)
        if is_marked or hours[0].start.date() != hours[-1].start.date():
            return form, hours
    return None


def _read_year_first(names: Sequence[str]) -> tuple[_Form, list[Period]] | None:
    """Return the first form, with the year in front, that all paths have, and their periods."""
    for form in _YEAR_FIRST_FORMS:
        periods = _parse_all(_capture_texts(form, names))
        if periods:
            return form, periods
    return None


def _read_year_last(names: Sequence[str]) -> tuple[_Form, list[Period]] | None:
    """Return the form and the days of dates such as 25-03-2026, if only one order can read all."""
    for sign in "-_.":
        text = f"{_TWO}[{sign}]{_TWO}[{sign}]{_YEAR}"
        dates = [found.split(sign) for found in _capture_texts(_Form(text), names)]
        day_first = _parse_all([f"{year}-{month}-{day}" for day, month, year in dates])
        month_first = _parse_all([f"{year}-{month}-{day}" for month, day, year in dates])
        if day_first and not month_first:
            return _Form(text, f"dd{sign}MM{sign}yyyy"), day_first
        if month_first and not day_first:
            return _Form(text, f"MM{sign}dd{sign}yyyy"), month_first
    return None


def _choose_every(periods: list[Period]) -> str | None:
    """Return the `every` that the periods in the paths keep to, or None if they keep to none."""
    every: str = periods[0].unit
    if every == "day":
        gaps = [(later.start - earlier.start).days for earlier, later in pairwise(periods)]
        weekdays = Calendar("weekday", UTC)
        if all(gap >= _FEWEST_DAYS_BETWEEN_MONTHS for gap in gaps):
            every = "month"
        elif all(gap % 7 == 0 for gap in gaps):
            every = "week"
        elif all(map(weekdays.is_expected, periods)) and _spans_weekend(periods):
            every = "weekday"
    return every if _fills_calendar(every, periods) else None


def _spans_weekend(days: list[Period]) -> bool:
    return days[0].start.isocalendar()[:2] != days[-1].start.isocalendar()[:2]


def _fills_calendar(every: str, periods: list[Period]) -> bool:
    """Tell whether there are enough periods, and few are missing between the first and the last."""
    calendar = Calendar(every, UTC)
    delivered = {calendar.find_period(period.start) for period in periods}
    if len(delivered) < _FEWEST_PERIODS:
        return False
    expected = list(calendar.list_periods(min(delivered), max(delivered).start))
    return len(delivered) >= len(expected) * _LEAST_SHARE_DELIVERED


def _find_folder_key(form: _Form, names: Sequence[str], folder_keys: Collection[str]) -> str:
    """Return the column that a folder of each path fills with the period, or "" if none does."""
    for key in filter(str.isidentifier, folder_keys):
        folder = re.compile(f"(?:^|/){key}={form.text}/")
        if all(folder.search(name) for name in names):
            return key
    return ""


def _choose_column_name(period: Period, column_names: Collection[str]) -> str:
    """Return a name such as `file_day` that no column has, as the path would overrule its data."""
    taken = set(map(simplify_name, column_names))
    name = f"file_{period.unit}"
    while simplify_name(name) in taken:
        name = f"source_{name}"
    return name


def _explain(expect: dict[str, str], periods: list[Period]) -> str:
    """Return the note that tells the user what is now expected, and how to change it."""
    every = expect["every"]
    calendar = Calendar(every, UTC, parse_duration(expect["within"]))
    last = calendar.find_period(periods[-1].start)
    note = (
        f"The paths show a file every {every}, so {expect['period']} is read from each path, and "
        f"a file whose path lacks it is not loaded. Runs warn of each {every} that still has "
        f"no file {expect['within']} after its end: change that in expect.within."
    )
    if calendar.find_due_time(last.following) < datetime.now(UTC):
        note += f' The newest is for {last.label}. If the feed has ended, remove "expect".'
    return note
