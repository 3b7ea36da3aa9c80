"""How the time of a report is divided into steps."""

from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from dkops_assets.operations.report.timeline import build_timeline

MADRID = ZoneInfo("Europe/Madrid")
NOW = datetime(2026, 3, 30, 22, 30, tzinfo=UTC)  # In Madrid, it is the 31st already.


@pytest.mark.parametrize(
    ("since", "start", "days"),
    [
        (timedelta(days=3), "2026-03-28T00:00:00+01:00", [28, 29, 30, 31]),
        (timedelta(hours=2), "2026-03-30T22:30:00+02:00", [30, 31]),
        (date(2026, 3, 31), "2026-03-31T00:00:00+02:00", [31]),
    ],
)
def test_days_are_those_of_the_projects_time_zone(since, start, days):
    timeline = build_timeline(since, NOW, MADRID)
    assert timeline.since.isoformat() == start
    assert [step.day for step in timeline.steps] == days


@pytest.mark.parametrize(("days", "step_days"), [(99, 1), (100, 7), (104, 7), (365, 7), (3650, 42)])
def test_a_long_time_has_steps_of_whole_weeks_that_end_today(days, step_days):
    timeline = build_timeline(timedelta(days), NOW, MADRID)
    limits = [*timeline.steps, date(2026, 4, 1)]
    first, *others = [(end - start).days for start, end in pairwise(limits)]
    assert (timeline.step_days, set(others)) == (step_days, {step_days})
    assert 1 <= first <= step_days and first + sum(others) == days + 1
    assert len(timeline.steps) <= 100
