"""The strategy `incremental_replace`, for sources that resend a whole slice of the data.

A *slice* is the rows that share a value of one column, such as all the sales of one date.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.silver.strategies.model import (
    DAY,
    SLICE,
    EventShape,
    Strategy,
    pick_first,
    select_live_rows,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _derive_rows(shape: EventShape, events: DataFrame) -> DataFrame:
    """Return each slice as it was last delivered, with one row for each key if there are keys."""
    newest_day = f"max({DAY}) OVER (PARTITION BY {SLICE}) AS __newest"
    newest = events.selectExpr("*", newest_day).where(f"{DAY} <=> __newest")
    if shape.keys:
        newest = pick_first(newest, (SLICE, *shape.keys), shape.newest_first)
    return select_live_rows(shape, newest)


STRATEGY = Strategy(_derive_rows)
