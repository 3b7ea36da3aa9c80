"""The calendar of expected periods, and what `dkops check` refuses of its keys."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dkops_assets.contracts.periods import Calendar, parse_period

MADRID = ZoneInfo("Europe/Madrid")


def labels(every, first, last, zone=MADRID, exceptions=()):
    calendar = Calendar(every, zone, exceptions=frozenset(map(parse_period, exceptions)))
    periods = calendar.list_periods(parse_period(first), parse_period(last).start)
    return [period.label for period in periods]


@pytest.mark.parametrize(
    ("texts", "label"),
    [
        (["2026-06", "202606", "2026_6", "2026/06", "year=2026/month=6"], "2026-06"),
        (["2026-W23", "2026w23", "2026_W23"], "2026-W23"),
        (["2026-06-01", "20260601", "2026_6_1", "year=2026/month=06/day=01"], "2026-06-01"),
        (["2026-06-01T13", "2026060113", "2026-06-01 13:59:00"], "2026-06-01T13:00"),
        (["2026", "20266", "2026061", "2026-13", "2026-02-30", "2025-W53", "01-06-2026"], None),
        (["", "June", "0001-01-01", "9999-12-31", "2026-06-01T24", "2026-06-01T13:00Z"], None),
    ],
)
def test_a_text_names_one_period_or_none(texts, label):
    for text in texts:
        period = parse_period(text)
        assert (period and period.label) == label, text


@pytest.mark.parametrize(
    ("every", "first", "last", "expected"),
    [
        ("month", "2027-12-31", "2028-03-01", "2027-12 2028-01 2028-02 2028-03"),
        ("day", "2028-02-28", "2028-03-01", "2028-02-28 2028-02-29 2028-03-01"),
        ("weekday", "2026-06-05", "2026-06-08", "2026-06-05 2026-06-08"),
        ("week", "2026-12-27", "2027-01-04", "2026-W52 2026-W53 2027-W01"),
        ("hour", "2026-03-29T01", "2026-03-29T03", "2026-03-29T01:00 2026-03-29T03:00"),
        ("hour", "2026-10-25T02", "2026-10-25T03", "2026-10-25T02:00 2026-10-25T03:00"),
        ("day", "2026-06-02", "2026-06-01", ""),
    ],
)
def test_periods_follow_the_wall_clock(every, first, last, expected):
    assert labels(every, first, last) == expected.split()


def test_an_exception_covers_the_periods_that_start_in_it():
    assert labels("day", "2026-07-30", "2026-09-01", exceptions=["2026-08", "2026-07-31"]) == [
        "2026-07-30",
        "2026-09-01",
    ]
    assert labels("month", "2026-07", "2026-08", exceptions=["2026-08-01"]) == ["2026-07"]


def test_a_calendar_does_not_look_back_without_end():
    assert len(labels("hour", "1900-01-01", "2026-01-01", UTC)) == 100_001


@pytest.mark.parametrize(
    ("every", "period", "zone", "due"),
    [
        ("month", "2026-06", MADRID, "2026-07-01T04:00"),
        ("day", "2026-10-25", MADRID, "2026-10-26T05:00"),
        ("hour", "2026-10-25T02", MADRID, "2026-10-25T08:00"),
        ("day", "2026-09-05", ZoneInfo("America/Santiago"), "2026-09-06T10:00"),  # no midnight
    ],
)
def test_a_period_is_due_after_its_end(every, period, zone, due):
    calendar = Calendar(every, zone, within=timedelta(hours=6))
    assert calendar.find_due_time(parse_period(period)) == datetime.fromisoformat(f"{due}Z")


@pytest.mark.parametrize(
    ("expect", "words"),
    [
        ({"within": "1d"}, 'expect.within: needs "every"'),
        ({"every": "day", "period": "id"}, '"id" is not a group of "source.columns_from_path"'),
        ({"every": "day", "period": "dya"}, 'Did you mean "day"?'),
        ({"every": "hour", "period": "day"}, "cannot tell hours apart"),
        ({"every": "day", "period": "flag"}, "BOOLEAN, which cannot hold a period"),
        ({"every": "day", "since": "yesterday"}, 'expect.since: "yesterday" is not a period'),
        ({"every": "day", "except": ["2026-02-30"]}, '"2026-02-30" is not a period'),
        ({"every": "month", "except": "2026-12-25"}, "only a part of the month 2026-12"),
    ],
)
def test_check_refuses_periods_that_cannot_work(shop, expect, words):
    source = {"columns_from_path": "(?P<day>.*)_(?P<flag>.*)"}
    shop.bronze("o", "id LONG; day DATE; flag BOOLEAN", source=source, expect=expect)
    assert words in shop.cli("check", status=1).output


def test_check_refuses_a_period_from_folders_that_is_no_column(shop):
    shop.bronze("o", "id LONG; day DATE", expect={"every": "day", "period": "dya"})
    assert 'not a column of bronze_o. Did you mean "day"?' in shop.cli("check", status=1).output


def test_check_refuses_periods_for_a_source_without_files(shop):
    shop.bronze("o", "id LONG", "delta", expect={"every": "day"})
    assert 'Set "freshness"' in shop.cli("check", status=1).output
