"""`track_history`: gives each untracked column its last value within a version, so that `scd2` sees no change in it."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.feeds import TrackHistory
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import names
from dkops_assets.silver.events.exploded_lines import LINES
from dkops_assets.silver.strategies.model import Shape
from dkops_assets.silver.strategies.scd2 import changes, compared_columns, in_time, one_a_moment

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def with_last_values(
    shape: Shape, events: DataFrame, track: TrackHistory, in_line: Collection[str]
) -> DataFrame:
    def tracks(name: str) -> bool:
        return any(map(track.tracks, in_line)) if name == LINES else track.tracks(name)

    tracked = [name for name in compared_columns(shape) if tracks(name)]
    untracked = [name for name in shape.types if name not in shape.keys and not tracks(name)]
    marked = one_a_moment(shape, events).selectExpr("*", f"{changes(shape, tracked)} AS __opens")
    numbered = marked.selectExpr("*", f"count_if(__opens) OVER ({in_time(shape)}) AS __version")
    version = (
        f"PARTITION BY {names(shape.keys)}, __version ORDER BY {names(shape.watermarks)} "
        "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
    )
    return numbered.selectExpr(
        *(
            f"last({quoted}) OVER ({version}) AS {quoted}" if name in untracked else quoted
            for name, quoted in ((name, quote_name(name)) for name in events.columns)
        )
    )
