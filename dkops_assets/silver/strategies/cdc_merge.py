"""The strategy `cdc_merge`: one row for each key, according to its latest operation.

A delete removes the row. If the table declares `is_deleted`, it marks the row instead. An *upsert*
is any event that is not a delete.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import all_of
from dkops_assets.graph.technical_columns import IS_DELETED
from dkops_assets.silver.strategies.model import (
    DELETE,
    EventShape,
    Strategy,
    pick_latest,
    select_live_rows,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _derive_rows(shape: EventShape, events: DataFrame) -> DataFrame:
    flag = shape.table.column(IS_DELETED)
    if flag:
        return _derive_marked_rows(shape, events, flag.name)
    return select_live_rows(shape, pick_latest(shape, events))


def _derive_marked_rows(shape: EventShape, events: DataFrame, flag_name: str) -> DataFrame:
    """Return a row for each key, with the column `flag_name` true if the key was deleted last.

    A delete often carries only its key, so its nulls are filled from the last upsert:

        upsert  city=Quito  at=3
        delete  city=null   at=5    ->    city=Quito  at=5  is_deleted=true
    """
    newest_first = shape.window_by_key(shape.newest_first)
    whole_key = f"{newest_first} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
    values = []
    for name in shape.types:
        column = quote_name(name)
        if name in shape.keys:
            values.append(column)
        else:
            values.append(f"first({column}, true) OVER ({whole_key}) AS {column}")
    filled = _pick_deciding_events(shape, events).selectExpr(
        *values,
        f"{DELETE} AS {quote_name(flag_name)}",
        f"row_number() OVER ({newest_first}) AS __rank",
    )

    # A delete of a key that never had a row may lack required values. It then leaves no row, but
    # still wins over an older upsert that arrives later.
    conditions = ["__rank = 1"]
    for declared in shape.table.columns:
        if not declared.nullable and declared.name in shape.types:
            conditions.append(f"{quote_name(declared.name)} IS NOT NULL")
    return filled.where(str(all_of(conditions))).drop("__rank")


def _pick_deciding_events(shape: EventShape, events: DataFrame) -> DataFrame:
    """Return the events that decide each key's row.

    That is the latest event. Where deletes mark rows, it is the last upsert and all later deletes.
    """
    if not shape.table.column(IS_DELETED):
        return pick_latest(shape, events)
    newest_first = shape.window_by_key(shape.newest_first)
    later_events = f"{newest_first} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
    later_upserts = f"count_if(NOT {DELETE}) OVER ({later_events}) AS __later"
    return events.selectExpr("*", later_upserts).where("__later = 0").drop("__later")


STRATEGY = Strategy(_derive_rows, summarize=_pick_deciding_events)
