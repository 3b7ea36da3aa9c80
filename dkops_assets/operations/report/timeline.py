"""Divides the time that a report covers into steps, each of which is one bar of a chart."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from math import ceil
from zoneinfo import ZoneInfo

_MOST_STEPS = 100  # A chart with more bars cannot be read, and makes the page large.


@dataclass(frozen=True)
class Timeline:
    """The time that a report covers.

    Attributes:
        since: The first moment, in the project's time zone.
        step_days: The length of a step: one day, or a number of whole weeks.
        steps: The first day of each step. The last step ends today, so the first may be short.
    """

    since: datetime
    step_days: int
    steps: list[date]

    def build_step_sql(self, column: str) -> str:
        """Return SQL for the index in `steps` of a TIMESTAMP column's value, or -1 before `since`.

        The steps' limits are written out, because Spark and `deltalake` share no function that
        gives a moment's day in a time zone.
        """
        starts = [datetime.combine(day, time(), self.since.tzinfo) for day in self.steps]
        starts[0] = self.since
        branches = [
            f"WHEN {column} >= TIMESTAMP '{start.astimezone(UTC).isoformat()}' THEN {index}"
            for index, start in enumerate(starts)
        ]
        return f"CASE {' '.join(reversed(branches))} ELSE -1 END"


def build_timeline(since: timedelta | date, now: datetime, zone: ZoneInfo) -> Timeline:
    """Return the timeline from a day, or from some time ago, until now.

    A length of whole days reaches back to a midnight, so that the first bar is a whole day's too.
    """
    today = now.astimezone(zone).date()
    if isinstance(since, date):
        start = datetime.combine(since, time(), zone)
    elif since.seconds or not since.days:
        start = (now - since).astimezone(zone)
    else:
        start = datetime.combine(today - since, time(), zone)
    day_count = max(1, (today - start.date()).days + 1)
    step_days = 1
    if day_count > _MOST_STEPS:
        step_days = 7 * ceil(day_count / 7 / _MOST_STEPS)
    days_back = range(step_days - 1, day_count - 1, step_days)
    later_steps = [today - timedelta(days) for days in reversed(days_back)]
    return Timeline(start, step_days, [start.date(), *later_steps])
