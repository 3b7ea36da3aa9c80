"""The strategy `append_dedup`: one row for each key, from the first load that had the key."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.silver.strategies.model import (
    LOAD,
    EventShape,
    Strategy,
    pick_first,
    select_live_rows,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _pick_from_first_load(shape: EventShape, events: DataFrame) -> DataFrame:
    """Return one event for each key: the latest of those in the key's first load."""
    return pick_first(events, shape.keys, f"{LOAD} ASC NULLS FIRST, {shape.newest_first}")


def _derive_rows(shape: EventShape, events: DataFrame) -> DataFrame:
    return select_live_rows(shape, _pick_from_first_load(shape, events))


STRATEGY = Strategy(_derive_rows, summarize=_pick_from_first_load)
