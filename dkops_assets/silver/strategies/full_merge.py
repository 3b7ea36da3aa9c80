"""The strategy `full_merge`: one row for each key, from its latest event."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.silver.strategies.model import EventShape, Strategy, pick_latest, select_live_rows

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _derive_rows(shape: EventShape, events: DataFrame) -> DataFrame:
    return select_live_rows(shape, pick_latest(shape, events))


STRATEGY = Strategy(_derive_rows, summarize=pick_latest)
