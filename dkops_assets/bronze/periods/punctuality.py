"""Finds, from a Bronze table's ledger, whether each expected period came on time, late or never.

`dkops status`, `dkops report`, the check `every` and its alert all ask `judge_periods`. A delivery
counts once it has been loaded, even if it has no rows. One that waits in Landing, was refused or
was retracted does not. The pages of a long ledger are read one at a time, and no table is opened.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Literal
from zoneinfo import ZoneInfo

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.contracts.models.base import parse_duration
from dkops_assets.contracts.models.expectations import Expect
from dkops_assets.contracts.periods import Calendar, Period, parse_period
from dkops_assets.graph.model import Entity
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded
from dkops_assets.state.view import TableView

# "awaited" is a period that has no delivery, and is not due yet.
PeriodState = Literal["on_time", "late", "missing", "awaited"]


@dataclass(frozen=True)
class ExpectedPeriod:
    """One period for which a delivery is expected, and what came.

    Attributes:
        due_at: When it becomes missing, if nothing has come.
        deliveries: The numbers of its deliveries.
        arrived_at: When the first of those was loaded.
    """

    period: Period
    due_at: datetime
    state: PeriodState
    deliveries: tuple[int, ...] = ()
    arrived_at: datetime | None = None


@dataclass(frozen=True)
class Punctuality:
    """What came of all that a feed expects.

    Attributes:
        periods: The expected periods, oldest first, up to the present one.
        unplaced_files: The loaded files whose path names no period.
    """

    periods: list[ExpectedPeriod] = field(default_factory=list)
    unplaced_files: list[str] = field(default_factory=list)

    @property
    def missing(self) -> list[str]:
        """The labels of the periods that are overdue, oldest first."""
        return [expected.period.label for expected in self.periods if expected.state == "missing"]


def expects_periods(entity: Entity) -> bool:
    """Tell whether this project loads the entity's table, and its contract sets `expect.every`."""
    ingest = entity.kind.ingest
    return bool(ingest and ingest.contract.expect.every and not entity.external)


def build_calendar(expect: Expect, time_zone: str) -> Calendar:
    """Return the calendar of a contract that sets `expect.every`, in the project's time zone."""
    assert expect.every
    within = timedelta(0)
    if expect.within:
        within = parse_duration(expect.within)
    since = None
    if expect.since:
        since = parse_period(expect.since)
    exceptions = [parse_period(text) for text in expect.holidays]
    zone = ZoneInfo(time_zone)
    return Calendar(expect.every, zone, within, since, frozenset(filter(None, exceptions)))


def judge_periods(view: TableView[Ledger]) -> Punctuality:
    """Return each period that a feed expects, with its deliveries and whether they came in time.

        view, _ = load_read_only_view(engine, entity)
        judge_periods(view).missing  # ["2026-07"]

    Args:
        view: Any table. Its `now` is the clock. Without `expect.every`, the result is empty.

    Raises:
        StateError: A page of the ledger is missing or damaged.
    """
    if not expects_periods(view.entity):
        return Punctuality()
    if view.engine.project.format_errors(view.entity):  # The calendar may be what is wrong.
        return Punctuality()
    placer = DeliveryPlacer(view)
    calendar = placer.calendar
    numbers: dict[Period, list[int]] = {}
    first_arrivals: dict[Period, datetime] = {}
    unplaced_files = []
    for name, delivery in _list_delivered(view, placer):
        period = placer.find_period(name, delivery)
        if period:
            arrival = placer.find_arrival_time(delivery)
            first_arrivals[period] = min(arrival, first_arrivals.get(period, arrival))
            numbers.setdefault(period, []).append(delivery.id)
        elif isinstance(delivery, Entry):
            unplaced_files.append(name)

    periods = []
    for period in calendar.list_periods(min(numbers, default=None), view.now):
        due_at = calendar.find_due_time(period)
        arrived_at = first_arrivals.get(period)
        state = _choose_state(due_at, arrived_at, view.now)
        deliveries = tuple(sorted(numbers.get(period, ())))
        periods.append(ExpectedPeriod(period, due_at, state, deliveries, arrived_at))
    return Punctuality(periods, sorted(set(unplaced_files)))


class DeliveryPlacer:
    """Finds the period and the time of arrival of deliveries, in a feed with `expect.every`."""

    def __init__(self, view: TableView[Ledger]) -> None:
        ingest = view.entity.kind.ingest
        assert ingest
        expect = ingest.contract.expect
        time_zone = view.engine.settings.project.timezone
        self.calendar = build_calendar(expect, time_zone)
        # The files of a batch share their time of arrival, which is then worked out only once.
        self._arrival_times: dict[tuple[float, str], datetime] = {}
        self._paths = None
        if expect.period:
            # Imported here, because it loads NumPy.
            from dkops_assets.bronze.periods.path_periods import PathPeriods

            column = view.entity.table.column(expect.period)
            assert column
            self._paths = PathPeriods(self.calendar, ingest.contract.source, column, time_zone)

    def find_period(self, name: str, delivery: Entry | Unloaded) -> Period | None:
        """Return the period that a delivery is for, or None if its file's path names none."""
        if not self._paths:
            return self.calendar.find_period(self.find_arrival_time(delivery))
        # The ledger adds "~NUMBER" to the name of a file that a moved one has overwritten.
        return self._paths.find_period(name.removesuffix(f"~{delivery.id}"))

    def find_arrival_time(self, delivery: Entry | Unloaded) -> datetime:
        """Return when a delivery was loaded.

        If its run had another `--date` than today, or the ledger has no time for it, that is the
        start of the day that it was loaded for.
        """
        seconds = delivery.loaded_at
        if not seconds and isinstance(delivery, Entry):
            # A rebuilt entry has the time of its load here, and an older one that of its file.
            seconds = delivery.modified
        key = (seconds, delivery.date)
        if key not in self._arrival_times:
            self._arrival_times[key] = self._keep_to_day(seconds, delivery.date)
        return self._arrival_times[key]

    def _keep_to_day(self, seconds: float, day: str) -> datetime:
        """Return the time if it lies on the day, or no day is known, and else the day's start."""
        moment = datetime.fromtimestamp(seconds, UTC)
        if not day or moment.astimezone(self.calendar.zone).date().isoformat() == day:
            return moment
        midnight = datetime.fromisoformat(day)
        return self.calendar.find_start_time(Period(midnight, "day"))


def _list_delivered(
    view: TableView[Ledger], placer: DeliveryPlacer
) -> Iterator[tuple[str, Entry | Unloaded]]:
    """Yield each delivery that counts for a period, with its file's name.

    One that other content has replaced still shows that its period came. That ends if the file's
    later content for the same period is retracted, as the table then has neither.
    """
    ledger = copy_ledger(view)
    yield from chain(ledger.loaded(), view.archive.entries(ledger))
    last_retracted = {
        (name, placer.find_period(name, record)): record.id
        for name, record in ledger.with_fate("retracted")
        if record.load
    }
    for name, record in ledger.with_fate("replaced"):
        period = placer.find_period(name, record)
        if record.id > last_retracted.get((name, period), 0):
            yield name, record


def _choose_state(due_at: datetime, arrived_at: datetime | None, now: datetime) -> PeriodState:
    if arrived_at:
        return "on_time" if arrived_at < due_at else "late"
    return "awaited" if now < due_at else "missing"
