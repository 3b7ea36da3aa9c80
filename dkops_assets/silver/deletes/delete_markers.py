"""Truncates and dated snapshots end keys that they do not name. Each such cut becomes the deletes that it implies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import names
from dkops_assets.silver.strategies.model import DELETE, SOURCE, TRUNCATE, Shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

CUT = "__cut"  # a moment; of an event, that of the first cut after it


@dataclass(frozen=True)
class SnapshotCuts:
    moments: DataFrame  # the CUT of each snapshot that may delete
    replaced: (
        DataFrame | None
    )  # the snapshot (`__mark0`) and delivery (`__file`) of rows that were sent again


def truncates_in(shape: Shape, events: DataFrame) -> DataFrame:
    return events.where(TRUNCATE).selectExpr(SOURCE, f"{shape.moment} AS {CUT}").distinct()


def truncated(
    shape: Shape, events: DataFrame, truncates: DataFrame, keeps_versions: bool
) -> DataFrame:
    """A truncate takes only what its own source sent. If another still has the key, that one's event counts."""
    dated = _dated(shape, events, truncates)
    if SOURCE in shape.arrival and not keeps_versions:
        survives = f"max(NOT {DELETE} AND {CUT} IS NULL) OVER (PARTITION BY {names(shape.keys)}) AS __survives"
        dated = (
            dated.selectExpr("*", survives)
            .where(f"{DELETE} OR {CUT} IS NULL OR NOT __survives")
            .drop("__survives")
        )
    return _with_deletes(shape, dated, ">=")


def ended_by_snapshots(shape: Shape, events: DataFrame, snapshots: SnapshotCuts) -> DataFrame:
    """Return the events that were not sent again, and a delete for each key that a snapshot lacks."""
    if snapshots.replaced is not None:
        replaced = snapshots.replaced.hint("broadcast")
        events = join_on(events, replaced, replaced.columns, "left_anti")
    source = f"0 AS {SOURCE}"
    dated = _dated(
        shape,
        events.drop(SOURCE).selectExpr("*", source),
        snapshots.moments.selectExpr(source, CUT),
    )
    return _with_deletes(shape, dated, ">")


def _dated(shape: Shape, events: DataFrame, cuts: DataFrame) -> DataFrame:
    from pyspark.sql.functions import expr

    before = f"lag({CUT}) OVER (PARTITION BY {SOURCE} ORDER BY {CUT}) AS __cut_before"
    spans = cuts.selectExpr(f"{SOURCE} AS __cut_source", CUT, before).hint("broadcast")
    within = f"{SOURCE} = __cut_source AND {shape.moment} < {CUT} AND coalesce({shape.moment} >= __cut_before, true)"
    return events.join(spans, expr(within), "left").drop("__cut_source", "__cut_before")


def _with_deletes(shape: Shape, dated: DataFrame, is_past: str) -> DataFrame:
    """Adds a delete at an upsert's cut, if the key's next event `is_past` it. It loses to any event of that moment."""
    following = f"lead({shape.moment}) OVER (PARTITION BY {names(shape.keys)} ORDER BY {shape.oldest_first})"
    ends = f"NOT {DELETE} AND {CUT} IS NOT NULL AND coalesce({following} {is_past} {CUT}, true) AS __ends"
    twice = dated.selectExpr("*", ends).selectExpr(
        "*", "explode(IF(__ends, array(false, true), array(false))) AS __is_end"
    )
    of_delete = {DELETE: "true"} | {mark: f"{CUT}.{mark}" for mark in shape.watermarks}
    for name, mark in zip(shape.watermark_names, shape.watermarks, strict=True):
        if (column := shape.table.column(name)) and column.name in shape.types:
            of_delete[column.name] = f"try_cast({CUT}.{mark} AS {shape.types[column.name].sql})"
    return twice.selectExpr(
        *(
            quoted
            if name in shape.keys
            else f"IF(__is_end, {of_delete.get(name, 'NULL')}, {quoted}) AS {quoted}"
            for name, quoted in ((name, quote_name(name)) for name in dated.columns if name != CUT)
        )
    )
