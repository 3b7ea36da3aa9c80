"""What a strategy is, and the steps that several strategies share.

A strategy gets a frame of events. An event has the Silver table's columns, and helper columns that
order it among the other events of its key and say whether it is a delete.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import quote_names

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# The helper columns of an event.
DELETE = "__delete"  # true for a delete, and for a truncate
TRUNCATE = "__truncate"  # true for an event that deletes all keys of its source
SOURCE = "__source"  # the position of its source in the contract's list
LOAD = "__load"  # the number of the Bronze load that brought it
SLICE = "__part"  # for `incremental_replace`: the slice that it belongs to
DAY = "__day"  # for `incremental_replace`: the day on which it was delivered


@dataclass(frozen=True)
class EventShape:
    """The columns of a promotion's events, by the role that they play.

    Attributes:
        table: The contract of the Silver table.
        types: The table's columns that events fill, with their types.
        keys: The columns that identify a row.
        watermarks: The helper columns that hold the watermarks: `__mark0`, `__mark1` and so on.
        watermark_names: The same watermarks, as the contract calls them.
        arrival: The helper columns that break a tie of watermarks, the most significant first.
    """

    table: TableKeys
    types: dict[str, Type]
    keys: tuple[str, ...]
    watermarks: tuple[str, ...]
    watermark_names: tuple[str, ...]
    arrival: tuple[str, ...]

    @property
    def quoted_columns(self) -> list[str]:
        return [quote_name(name) for name in self.types]

    @property
    def newest_first(self) -> str:
        """The ORDER BY list that puts a key's latest event first. A null watermark is oldest."""
        return ", ".join(f"{name} DESC NULLS LAST" for name in (*self.watermarks, *self.arrival))

    @property
    def oldest_first(self) -> str:
        """The ORDER BY list that puts a key's earliest event first."""
        return quote_names((*self.watermarks, *self.arrival))

    @property
    def moment(self) -> str:
        """SQL for an event's watermarks as one value, which is never null and sorts as they do."""
        return f"struct({quote_names(self.watermarks)})"

    def window_by_key(self, order: str) -> str:
        """Return the SQL window that has the events of one key, sorted by an ORDER BY list."""
        return f"PARTITION BY {quote_names(self.keys)} ORDER BY {order}"


@dataclass(frozen=True)
class Strategy:
    """A rule by which events become rows.

    The rows depend only on the set of events, so neither order nor repetition can matter.

    Attributes:
        derive_rows: Returns the table's rows, given all the events of their keys.
        summarize: Returns only the events that can still affect the rows, whatever arrives later.
            None for a strategy in which every event can.
    """

    derive_rows: Callable[[EventShape, DataFrame], DataFrame]
    summarize: Callable[[EventShape, DataFrame], DataFrame] | None = None


def pick_first(events: DataFrame, group: Sequence[str], order: str) -> DataFrame:
    """Return the first event of each group.

    Args:
        group: The columns whose values form a group.
        order: The ORDER BY list that says which event is first.
    """
    rank = f"row_number() OVER (PARTITION BY {quote_names(group)} ORDER BY {order}) AS __rank"
    return events.selectExpr("*", rank).where("__rank = 1").drop("__rank")


def pick_latest(shape: EventShape, events: DataFrame) -> DataFrame:
    """Return the latest event of each key, which may be a delete."""
    return pick_first(events, shape.keys, shape.newest_first)


def select_live_rows(shape: EventShape, events: DataFrame) -> DataFrame:
    """Return the events that are not deletes as table rows, without their helper columns."""
    return events.where(f"NOT {DELETE}").selectExpr(*shape.quoted_columns)
