"""Each value of the partition column has the rows of the latest day that delivered it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.silver.strategies.model import DAY, PART, Shape, Strategy, first_of, live

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _rows(shape: Shape, events: DataFrame) -> DataFrame:
    dated = events.selectExpr("*", f"max({DAY}) OVER (PARTITION BY {PART}) AS __newest").where(
        f"{DAY} <=> __newest"
    )
    return live(
        shape, first_of(dated, (PART, *shape.keys), shape.newest_first) if shape.keys else dated
    )


STRATEGY = Strategy(rows=_rows)
