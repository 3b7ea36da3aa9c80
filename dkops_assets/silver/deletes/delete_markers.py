"""Turns truncates and dated snapshots into the delete events that they imply.

Both end keys that they do not name. Each is a *cut* at one moment, that is, at one value of the
watermarks. A key that is alive before a cut, and is not sent again by then, gets a delete there:

    key=1  at=2                      key=1  at=2
    a cut at 5               ->      key=1  at=5  (delete)
    key=1  at=7                      key=1  at=7

An *upsert* is any event that is not a delete.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import quote_names
from dkops_assets.graph.technical_columns import SUPERSEDED
from dkops_assets.silver.strategies.model import DELETE, SOURCE, TRUNCATE, EventShape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

CUT = "__cut"  # a helper column: the moment of a cut. Of an event, that of the first cut after it.


@dataclass(frozen=True)
class SnapshotCuts:
    """What the dated snapshots of a source do to its events.

    Attributes:
        moments: The CUT of each snapshot that may delete.
        replaced: The snapshot (`__mark0`) and delivery (`__file`) of the rows that a later delivery
            of the same file replaces. None if there are none.
    """

    moments: DataFrame
    replaced: DataFrame | None


def find_truncates(shape: EventShape, events: DataFrame) -> DataFrame:
    """Return the SOURCE and the CUT of each truncate among some events."""
    return events.where(TRUNCATE).selectExpr(SOURCE, f"{shape.moment} AS {CUT}").distinct()


def apply_truncates(
    shape: EventShape, events: DataFrame, truncates: DataFrame, keeps_versions: bool
) -> DataFrame:
    """Return the events, with a delete for each key that a truncate ends.

    A truncate takes only what its own source sent. If another source still has the key, the
    truncated upserts are dropped instead, so that the other source's event counts.

    Args:
        truncates: The result of `find_truncates`.
        keeps_versions: The table keeps history, in which the truncated upserts have their place.
    """
    events = _add_next_cut(shape, events, truncates)
    has_several_sources = SOURCE in shape.arrival
    if has_several_sources and not keeps_versions:
        is_uncut_upsert = f"NOT {DELETE} AND {CUT} IS NULL"
        key_survives = f"max({is_uncut_upsert}) OVER (PARTITION BY {quote_names(shape.keys)})"
        marked = events.selectExpr("*", f"{key_survives} AS __survives")
        events = marked.where(f"{DELETE} OR {CUT} IS NULL OR NOT __survives").drop("__survives")
    return _add_deletes(shape, events, ">=")


def apply_snapshots(shape: EventShape, events: DataFrame, snapshots: SnapshotCuts) -> DataFrame:
    """Return the events that were not replaced, and a delete for each key that a snapshot lacks."""
    if snapshots.replaced is not None:
        replaced = snapshots.replaced.hint("broadcast")
        events = join_on(events, replaced, replaced.columns, "left_anti")
    only_source = f"0 AS {SOURCE}"
    events = events.drop(SOURCE).selectExpr("*", only_source)
    cuts = snapshots.moments.selectExpr(only_source, CUT)
    return _add_deletes(shape, _add_next_cut(shape, events, cuts), ">")


def supersede_by_cuts(shape: EventShape, orphans: DataFrame, cuts: DataFrame) -> DataFrame:
    """Set SUPERSEDED for the orphans that a later cut ends: no parent would make them live rows.

    Args:
        cuts: The SOURCE and the CUT of each, as `find_truncates` gives them.
    """
    from pyspark.sql.functions import expr

    mark = expr(f"IF({CUT} IS NULL, {SUPERSEDED}, 1)")
    return _add_next_cut(shape, orphans, cuts).withColumn(SUPERSEDED, mark).drop(CUT)


def supersede_by_snapshots(
    shape: EventShape, orphans: DataFrame, snapshots: SnapshotCuts
) -> DataFrame:
    """Set SUPERSEDED for the orphans that a later snapshot ends, or whose file was sent again."""
    from pyspark.sql.functions import lit

    if snapshots.replaced is not None:
        replaced = snapshots.replaced.hint("broadcast")
        sent_again = join_on(orphans, replaced, replaced.columns, "left_semi")
        others = join_on(orphans, replaced, replaced.columns, "left_anti")
        orphans = others.unionByName(sent_again.withColumn(SUPERSEDED, lit(1)))
    return supersede_by_cuts(shape, orphans, snapshots.moments.selectExpr(f"0 AS {SOURCE}", CUT))


def _add_next_cut(shape: EventShape, events: DataFrame, cuts: DataFrame) -> DataFrame:
    """Give each event the column CUT: the first cut of its source after it, or null."""
    from pyspark.sql.functions import expr

    previous_cut = f"lag({CUT}) OVER (PARTITION BY {SOURCE} ORDER BY {CUT}) AS __cut_before"
    spans = cuts.selectExpr(f"{SOURCE} AS __cut_source", CUT, previous_cut).hint("broadcast")
    is_in_span = (
        f"{SOURCE} = __cut_source AND {shape.moment} < {CUT} "
        f"AND coalesce({shape.moment} >= __cut_before, true)"
    )
    return events.join(spans, expr(is_in_span), "left").drop("__cut_source", "__cut_before")


def _add_deletes(shape: EventShape, events: DataFrame, is_past: Literal[">", ">="]) -> DataFrame:
    """Add a delete at each upsert's CUT, if the key's next event is past that cut or is missing.

    The delete has nulls for its order of arrival, so it loses to any real event of that moment.

    Args:
        is_past: How the next event compares with the cut if it is past it. An event at the moment
            of a snapshot is in that snapshot, while one at the moment of a truncate follows it.
    """
    next_moment = f"lead({shape.moment}) OVER ({shape.window_by_key(shape.oldest_first)})"
    is_next_past_cut = f"coalesce({next_moment} {is_past} {CUT}, true)"
    ends_at_cut = f"NOT {DELETE} AND {CUT} IS NOT NULL AND {is_next_past_cut} AS __ends"
    # Such an upsert is doubled, and its copy, in which `__is_end` is true, becomes the delete.
    copies = "explode(IF(__ends, array(false, true), array(false))) AS __is_end"
    doubled = events.selectExpr("*", ends_at_cut).selectExpr("*", copies)

    delete_values = _list_delete_values(shape)
    values = []
    for name in events.columns:
        if name == CUT:
            continue
        column = quote_name(name)
        if name in shape.keys:
            values.append(column)
        else:
            values.append(f"IF(__is_end, {delete_values.get(name, 'NULL')}, {column}) AS {column}")
    return doubled.selectExpr(*values)


def _list_delete_values(shape: EventShape) -> dict[str, str]:
    """Return SQL, by column, for what an implied delete has besides its key: the cut's moment."""
    values = {DELETE: "true"}
    for name, helper in zip(shape.watermark_names, shape.watermarks, strict=True):
        values[helper] = f"{CUT}.{helper}"
        column = shape.table.column(name)
        if column and column.name in shape.types:
            values[column.name] = f"try_cast({CUT}.{helper} AS {shape.types[column.name].sql})"
    return values
