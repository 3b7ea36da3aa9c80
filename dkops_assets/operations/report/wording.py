"""Writes numbers and dates as the report's readers expect them."""

from datetime import date, datetime
from zoneinfo import ZoneInfo


def format_day(day: date) -> str:
    """Return a day as in "3 Jun 2026", which readers in any country understand alike."""
    return f"{day.day} {day:%b %Y}"


def format_time(moment: datetime | None, time_zone: str) -> str:
    """Return a moment as in "3 Jun 2026, 14:05", or "never" for None."""
    if not moment:
        return "never"
    local = moment.astimezone(ZoneInfo(time_zone))
    return f"{format_day(local)}, {local:%H:%M}"


def format_count(count: int, noun: str) -> str:
    """Return a number with its noun, such as "1 row" or "1,204 rows"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
