"""Reads from a file's path the period that the file is for, by the column in `expect.period`.

The path is asked, and not the table, because a file without rows is a delivery too.
"""

from datetime import UTC, datetime, timedelta

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.periods import Calendar, Period, is_plausible, parse_period
from dkops_assets.contracts.types.spark_types import TIME_KINDS
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.columns.path_values import capture_path_values, parse_folder_values
from dkops_assets.formats.values.model import UNKNOWN, Convention, Misfit
from dkops_assets.formats.values.reader import ValueReader

_EPOCH = datetime(1970, 1, 1)


class PathPeriods:
    """Finds the period of each file of one feed.

    Args:
        calendar: Says how long the feed's periods are.
        source: Has the pattern in `columns_from_path`, if there is one.
        column: The column that one of the pattern's groups fills, or else a `key=value` folder.
        time_zone: The project's time zone.
    """

    def __init__(self, calendar: Calendar, source: Source, column: Column, time_zone: str) -> None:
        self._calendar = calendar
        self._source = source
        self._column = column
        self._type = column.data_type
        convention = Convention(order=source.date_order or UNKNOWN)
        self._reader = ValueReader(source, time_zone, convention, column.format)
        # Many files of a long ledger share a period, whose text is then read only once.
        self._period_by_text: dict[str, Period | None] = {}
        # Likewise the keys in their paths, which are matched to the column as a load matches them.
        self._matches_by_keys: dict[tuple[str, ...], list[str]] = {}

    def find_period(self, name: str) -> Period | None:
        """Return the period of the file with this path in the feed, or None if it names none."""
        text = self._find_text(name)
        if not text:
            return None
        if text not in self._period_by_text:
            self._period_by_text[text] = self._read_period(text)
        return self._period_by_text[text]

    def _find_text(self, name: str) -> str | None:
        """Return the text that a file's path gives to the column, or None if it gives none."""
        if self._source.path_columns:
            texts = capture_path_values(name, self._source) or {}
        else:
            texts = parse_folder_values(name)
        keys = tuple(texts)
        if keys not in self._matches_by_keys:
            matches = match_names(texts, [self._column])
            self._matches_by_keys[keys] = matches.get(self._column.name, [])
        return next((texts[key] for key in self._matches_by_keys[keys]), None)

    def _read_period(self, text: str) -> Period | None:
        """Return the one period that a value of the column lies in, or None if there is none."""
        if self._type.kind in TIME_KINDS:
            moment = self._read_moment(text)
            if not moment or not is_plausible(moment):
                return None
            return self._calendar.find_period(moment)

        named = parse_period(text)
        if not named:
            return None
        # A week may lie in two months, so it cannot stand for either.
        is_week_for_month = named.unit == "week" and self._calendar.unit == "month"
        if is_week_for_month or named.is_longer_than(self._calendar.unit):
            return None
        return self._calendar.find_period(named.start)

    def _read_moment(self, text: str) -> datetime | None:
        """Read a date or a time as a load reads it. Return None for a text that does not fit."""
        try:
            since_1970 = self._reader.read(text, self._type, is_json=False).value
            if since_1970 is None:
                return None
            if self._type.kind == "DATE":
                return _EPOCH + timedelta(days=since_1970)
            moment = _EPOCH + timedelta(microseconds=since_1970)
        except (Misfit, OverflowError):
            return None
        if self._type.kind == "TIMESTAMP":
            return moment.replace(tzinfo=UTC)
        return moment
