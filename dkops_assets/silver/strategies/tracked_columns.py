"""`track_history`: lets only some columns open a new version in an `scd2` table.

derivation.py rewrites the events first, so that `scd2` finds no change in an untracked column.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.feeds import TrackHistory
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import quote_names
from dkops_assets.silver.events.exploded_lines import LINES
from dkops_assets.silver.strategies import scd2
from dkops_assets.silver.strategies.model import EventShape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def level_untracked_columns(
    shape: EventShape, events: DataFrame, track: TrackHistory, line_columns: Collection[str]
) -> DataFrame:
    """Give each untracked column, in all events of a version, its last value in that version.

    With `city` tracked and `phone` not:

        at=1  Lima   111          at=1  Lima   222
        at=2  Lima   222    ->    at=2  Lima   222
        at=3  Quito  333          at=3  Quito  333

    Args:
        line_columns: The columns that come from an array that the contract's `explode` turns into
            rows, such as an order's lines. An event holds them all in the one column LINES, which
            is tracked if any of them is.
    """

    def is_tracked(name: str) -> bool:
        if name == LINES:
            return any(track.tracks(column) for column in line_columns)
        return track.tracks(name)

    tracked = [name for name in scd2.list_compared_columns(shape) if is_tracked(name)]
    untracked = [name for name in shape.types if name not in shape.keys and not is_tracked(name)]

    opens_version = f"{scd2.change_condition(shape, tracked)} AS __opens"
    version_number = f"count_if(__opens) OVER ({scd2.timeline_window(shape)}) AS __version"
    marked = scd2.pick_one_per_moment(shape, events).selectExpr("*", opens_version)
    numbered = marked.selectExpr("*", version_number)

    whole_version = (
        f"PARTITION BY {quote_names(shape.keys)}, __version "
        f"ORDER BY {quote_names(shape.watermarks)} "
        "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
    )
    values = []
    for name in events.columns:
        column = quote_name(name)
        if name in untracked:
            values.append(f"last({column}) OVER ({whole_version}) AS {column}")
        else:
            values.append(column)
    return numbered.selectExpr(*values)
