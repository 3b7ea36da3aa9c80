"""One row a key, by its latest operation. A delete removes the row, or marks it if Silver declares is_deleted."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import all_of, names
from dkops_assets.graph.technical_columns import IS_DELETED
from dkops_assets.silver.strategies.model import DELETE, Shape, Strategy, latest, live

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _ordered(shape: Shape) -> str:
    return f"PARTITION BY {names(shape.keys)} ORDER BY {shape.newest_first}"


def _since_last_upsert(shape: Shape, events: DataFrame) -> DataFrame:
    if not shape.table.column(IS_DELETED):
        return latest(shape, events)
    later = f"{_ordered(shape)} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
    return (
        events.selectExpr("*", f"count_if(NOT {DELETE}) OVER ({later}) AS __later")
        .where("__later = 0")
        .drop("__later")
    )


def _rows(shape: Shape, events: DataFrame) -> DataFrame:
    if not (flag := shape.table.column(IS_DELETED)):
        return live(shape, latest(shape, events))
    ordered = _ordered(shape)
    whole = f"{ordered} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
    filled = _since_last_upsert(shape, events).selectExpr(
        *(
            name if name[1:-1] in shape.keys else f"first({name}, true) OVER ({whole}) AS {name}"
            for name in shape.columns
        ),
        f"{DELETE} AS {quote_name(flag.name)}",
        f"row_number() OVER ({ordered}) AS __rank",
    )
    # A delete whose key has no row yet may lack required values. It then leaves no row, and still counts.
    required = (c.name for c in shape.table.columns if not c.nullable and c.name in shape.types)
    storable = all_of(["__rank = 1", *(f"{quote_name(name)} IS NOT NULL" for name in required)])
    return filled.where(str(storable)).drop("__rank")


STRATEGY = Strategy(rows=_rows, summary=_since_last_upsert)
