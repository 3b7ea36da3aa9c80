"""What a strategy is, and the pieces that strategies share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import names

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# An event has Silver's columns, and these.
DELETE, LOAD, DAY, PART = "__delete", "__load", "__day", "__part"
SOURCE, TRUNCATE = (
    "__source",
    "__truncate",
)  # its source's place in the list; a truncate is also a DELETE


@dataclass(frozen=True)
class Shape:
    table: TableKeys
    types: dict[str, Type]  # of the columns that events fill
    keys: tuple[str, ...]
    watermarks: tuple[str, ...]  # the events' columns that hold them
    watermark_names: tuple[str, ...]  # as the contract calls them
    arrival: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        return [quote_name(name) for name in self.types]

    @property
    def newest_first(self) -> str:
        return ", ".join(f"{name} DESC NULLS LAST" for name in (*self.watermarks, *self.arrival))

    @property
    def oldest_first(self) -> str:
        return names((*self.watermarks, *self.arrival))

    @property
    def moment(self) -> str:
        """An event's watermarks as one value, which is never null and sorts as they do."""
        return f"struct({names(self.watermarks)})"


@dataclass(frozen=True)
class Strategy:
    """Rows are a function of the set of events, which is why order and repetition cannot matter."""

    rows: Callable[[Shape, DataFrame], DataFrame]
    # The events that can still matter, whatever arrives later; None if all can.
    summary: Callable[[Shape, DataFrame], DataFrame] | None = None


def first_of(events: DataFrame, keys: Sequence[str], order: str) -> DataFrame:
    ranked = events.selectExpr(
        "*", f"row_number() OVER (PARTITION BY {names(keys)} ORDER BY {order}) AS __rank"
    )
    return ranked.where("__rank = 1").drop("__rank")


def latest(shape: Shape, events: DataFrame) -> DataFrame:
    return first_of(events, shape.keys, shape.newest_first)


def live(shape: Shape, events: DataFrame) -> DataFrame:
    return events.where(f"NOT {DELETE}").selectExpr(*shape.columns)
