"""One row a key, from the first load that had it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.silver.strategies.model import LOAD, Shape, Strategy, first_of, live

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _earliest_load(shape: Shape, events: DataFrame) -> DataFrame:
    return first_of(events, shape.keys, f"{LOAD} ASC NULLS FIRST, {shape.newest_first}")


STRATEGY = Strategy(
    rows=lambda shape, events: live(shape, _earliest_load(shape, events)), summary=_earliest_load
)
