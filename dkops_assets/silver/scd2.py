"""One row a version. Every event counts, as one that changed nothing may come to follow a late one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.sql import all_of, comparable, literal, names
from dkops_assets.graph.technical import IS_CURRENT, VALID_FROM, VALID_TO
from dkops_assets.silver.strategy import DELETE, Shape, Strategy, first_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


_ABOUT_THE_LOAD = ("_ingested_", "_source_file", "_kafka_", "_silver_")


def _rows(shape: Shape, events: DataFrame) -> DataFrame:
    in_time = f"PARTITION BY {names(shape.keys)} ORDER BY {', '.join(shape.watermarks)}"
    untracked = {name.lower() for name in (*shape.keys, *shape.watermark_names)}
    tracked = [
        comparable(quote_name(name), kind)
        for name, kind in shape.types.items()
        if name.lower() not in untracked and not name.startswith(_ABOUT_THE_LOAD)
    ]
    after_delete = f"lag({DELETE}, 1, true) OVER ({in_time})"
    same = all_of([f"NOT {after_delete}", *(f"{value} <=> lag({value}) OVER ({in_time})" for value in tracked)])
    changes = (
        first_of(events, (*shape.keys, *shape.watermarks), shape.newest_first)
        .selectExpr("*", f"CASE WHEN {DELETE} THEN NOT {after_delete} ELSE NOT {same} END AS __changes")
        .where("__changes")
    )
    pairs = ", ".join(f"{literal(n)}, {c}" for n, c in zip(shape.watermark_names, shape.watermarks, strict=True))
    moment = shape.watermarks[0] if len(shape.watermarks) == 1 else f"named_struct({pairs})"
    versions = changes.selectExpr("*", f"{moment} AS {VALID_FROM}", f"lead({moment}) OVER ({in_time}) AS {VALID_TO}")
    current = f"{VALID_TO} IS NULL AS {IS_CURRENT}"
    return versions.where(f"NOT {DELETE}").selectExpr(*shape.columns, VALID_FROM, VALID_TO, current)


STRATEGY = Strategy(rows=_rows)
