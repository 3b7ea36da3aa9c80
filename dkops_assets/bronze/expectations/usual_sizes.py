"""Knows how many rows a feed's deliveries usually have, for `expect.usual_rows`.

While a contract has that key, its ledger keeps the sizes of recent *arrivals*: deliveries, or whole
snapshots. If it has none yet, because the key is new or the ledger was rebuilt, they are counted in
the table once.
"""

from calendar import day_name
from collections import Counter
from datetime import date
from statistics import median
from typing import NamedTuple

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.expectations.arrivals import Arrival, number_arrival
from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
from dkops_assets.bronze.periods.punctuality import DeliveryPlacer
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.state.ledger.limits import ArrivalSize
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.view import TableView

_FEWEST_ARRIVALS = 3  # that make a size usual
_COMPARED_ARRIVALS = 7
_COMPARED_WEEKS = 5
# Enough for three earlier weeks of a feed with twenty files a day.
_REMEMBERED_ARRIVALS = 500


class UsualSize(NamedTuple):
    """The median number of rows, and what it is the median of, such as "the last 3 Mondays"."""

    rows: float
    basis: str


class UsualSizes:
    """The sizes of a feed's recent arrivals, to which those of a batch are added one by one.

    Attributes:
        recent: The sizes, oldest first. None of them was retracted.
    """

    def __init__(self, view: TableView[Ledger], contract: IngestionContract) -> None:
        """Start with what the table had loaded before the batch."""
        self._is_snapshot = contract.is_snapshot
        self._every = contract.expect.every
        self._placer = None
        if contract.expect.period:
            self._placer = DeliveryPlacer(view)
        ledger = copy_ledger(view)
        retracted = {
            record.load if self._is_snapshot else record.id
            for _, record in ledger.with_fate("retracted", "lifted")
        }
        self.recent = [size for size in ledger.limits.sizes if size.number not in retracted]
        if not self.recent:
            stored_sizes = self._count_in_table(view, view.archive.whole(ledger))
            self.recent = [size for size in stored_sizes if size.number not in retracted]

    def add(self, arrival: Arrival) -> None:
        """Note the size of an arrival that is to be loaded. A reload replaces its earlier size."""
        new_size = self._measure(arrival)
        others = [size for size in self.recent if size.number != new_size.number]
        self.recent = sorted([*others, new_size])[-_REMEMBERED_ARRIVALS:]

    def find_usual(self, arrival: Arrival) -> UsualSize | None:
        """Return the size that an arrival is compared with, or None while too few are loaded."""
        own = self._measure(arrival)
        others = [size for size in self.recent if size.number != own.number]
        if len(others) < _FEWEST_ARRIVALS:
            return None
        same_weekday = self._find_usual_on_weekday(own.day, others)
        if same_weekday:
            return same_weekday
        compared = others[-_COMPARED_ARRIVALS:]
        noun = "snapshots" if self._is_snapshot else "deliveries"
        return UsualSize(median(size.rows for size in compared), f"the last {len(compared)} {noun}")

    def _find_usual_on_weekday(self, day: str, sizes: list[ArrivalSize]) -> UsualSize | None:
        """Return the usual size on a day's weekday, if the feed is daily and has enough weeks."""
        if not day or self._every not in (None, "day", "weekday"):
            return None
        weekday = date.fromisoformat(day).weekday()
        other_days = {size.day for size in sizes} - {"", day}
        matching = [other for other in other_days if date.fromisoformat(other).weekday() == weekday]
        days = sorted(matching)[-_COMPARED_WEEKS:]
        if len(days) < _FEWEST_ARRIVALS:
            return None
        rows = [size.rows for size in sizes if size.day in days]
        # Without `every`, a feed counts as daily if each of those days had one delivery.
        if not self._every and len(rows) > len(days):
            return None
        return UsualSize(median(rows), f"the last {len(days)} {day_name[weekday]}s")

    def _measure(self, arrival: Arrival) -> ArrivalSize:
        file = arrival.files[-1]
        number = number_arrival(file.entry, self._is_snapshot)
        return ArrivalSize(number, self._find_day(file.name, file.entry), arrival.rows)

    def _find_day(self, name: str, entry: Entry) -> str:
        """Return the day that a delivery is for, by its path if `period` is set. "" if unknown."""
        if not self._placer:
            return entry.date
        period = self._placer.find_period(name, entry)
        if not period:
            return ""
        return period.start.date().isoformat()

    def _count_in_table(self, view: TableView[Ledger], ledger: Ledger) -> list[ArrivalSize]:
        """Return the sizes of the recent arrivals that a ledger lists, from the table's rows."""
        parts_by_number: dict[int, list[tuple[str, Entry]]] = {}
        for name, entry in ledger.loaded():
            if entry.id:  # Another tool's rows have no number to be counted by.
                number = number_arrival(entry, self._is_snapshot)
                parts_by_number.setdefault(number, []).append((name, entry))
        numbers = sorted(parts_by_number)[-_REMEMBERED_ARRIVALS:]
        entries = []
        for number in numbers:
            entries += [entry for _, entry in parts_by_number[number]]

        row_counts = Counter(count_rows_by_delivery(view.table, entries))
        sizes = []
        for number in numbers:
            parts = parts_by_number[number]
            rows = sum(row_counts[entry.id] for _, entry in parts)
            sizes.append(ArrivalSize(number, self._find_day(*parts[-1]), rows))
        return sizes
