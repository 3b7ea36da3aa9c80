"""Finds what the report needs from a feed's ledger: its refused deliveries and its punctuality."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from dkops_assets.bronze.ledger.inventory import list_feed_deliveries
from dkops_assets.bronze.periods.punctuality import ExpectedPeriod, Punctuality, expects_periods
from dkops_assets.graph.model import Key
from dkops_assets.operations.report.model import PeriodCounts
from dkops_assets.operations.report.timeline import Timeline
from dkops_assets.operations.status import Status
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView


class Feeds:
    """Gathers facts about the feeds while their statuses are found, which opens each table once.

    Attributes:
        refused: By table, the numbers of the refused deliveries that still wait in Landing.
        punctuality: Of each table whose contract has `expect.every`.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.refused: dict[Key, list[int]] = {}
        self.punctuality: dict[Key, PeriodCounts] = {}

    def inspect(self, view: TableView[Any], status: Status, punctuality: Punctuality) -> None:
        """Note the facts about one table, if a feed fills it."""
        key = view.entity.key
        if status.waiting_files:
            self.refused[key] = _list_refused_deliveries(view)
        if expects_periods(view.entity):
            self.punctuality[key] = _count_periods(punctuality.periods, self._timeline)


def _list_refused_deliveries(view: TableView[Ledger]) -> list[int]:
    """Return the numbers of the refused deliveries that the next run would read again.

    One whose file has since been mended or taken away is past.
    """
    ingest = view.entity.kind.ingest
    assert ingest
    waiting_paths = planner_of(view.entity).waiting(view).names
    newest_by_file = {line.file: line for line in list_feed_deliveries(view, ingest)}
    numbers = []
    for name, line in newest_by_file.items():
        if line.state != "refused" or not line.delivery:
            continue
        if any(f"/{path}".endswith(f"/{name}") for path in waiting_paths):
            numbers.append(line.delivery)
    return sorted(numbers)


def _count_periods(periods: Iterable[ExpectedPeriod], timeline: Timeline) -> PeriodCounts:
    """Count each period in the step in which it was due. One that came early counts in the last."""
    counts = {state: [0] * len(timeline.steps) for state in ("on_time", "late", "missing")}
    for period in periods:
        if period.state in counts and period.due_at >= timeline.since:
            due_day = period.due_at.astimezone(timeline.since.tzinfo).date()
            counts[period.state][bisect_right(timeline.steps, due_day) - 1] += 1
    return PeriodCounts(**counts)
