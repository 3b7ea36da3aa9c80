"""One row a version. Every event counts, as one that changed nothing may come to follow a late one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import all_of, comparable, literal, names
from dkops_assets.graph.technical_columns import IS_CURRENT, VALID_FROM, VALID_TO
from dkops_assets.silver.strategies.model import DELETE, Shape, Strategy, first_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


_ABOUT_THE_LOAD = ("_ingested_", "_source_file", "_kafka_", "_silver_")


def in_time(shape: Shape) -> str:
    return f"PARTITION BY {names(shape.keys)} ORDER BY {names(shape.watermarks)}"


def one_a_moment(shape: Shape, events: DataFrame) -> DataFrame:
    return first_of(events, (*shape.keys, *shape.watermarks), shape.newest_first)


def compared_columns(shape: Shape) -> list[str]:
    placing = {name.lower() for name in (*shape.keys, *shape.watermark_names)}
    return [
        name
        for name in shape.types
        if name.lower() not in placing and not name.startswith(_ABOUT_THE_LOAD)
    ]


def changes(shape: Shape, columns: Sequence[str]) -> str:
    """True for an event that closes a version, or opens one that differs in these columns."""
    values = [comparable(quote_name(name), shape.types[name]) for name in columns]
    after_delete = f"lag({DELETE}, 1, true) OVER ({in_time(shape)})"
    same = all_of(
        [
            f"NOT {after_delete}",
            *(f"{value} <=> lag({value}) OVER ({in_time(shape)})" for value in values),
        ]
    )
    return f"CASE WHEN {DELETE} THEN NOT {after_delete} ELSE NOT {same} END"


def _rows(shape: Shape, events: DataFrame) -> DataFrame:
    marked = one_a_moment(shape, events).selectExpr(
        "*", f"{changes(shape, compared_columns(shape))} AS __changes"
    )
    pairs = ", ".join(
        f"{literal(n)}, {c}" for n, c in zip(shape.watermark_names, shape.watermarks, strict=True)
    )
    moment = shape.watermarks[0] if len(shape.watermarks) == 1 else f"named_struct({pairs})"
    until = f"lead({moment}) OVER ({in_time(shape)}) AS {VALID_TO}"
    versions = marked.where("__changes").selectExpr("*", f"{moment} AS {VALID_FROM}", until)
    current = f"{VALID_TO} IS NULL AS {IS_CURRENT}"
    return versions.where(f"NOT {DELETE}").selectExpr(*shape.columns, VALID_FROM, VALID_TO, current)


STRATEGY = Strategy(rows=_rows)
