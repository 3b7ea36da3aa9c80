"""Describes the one merge that makes part of a table equal to the rows derived for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import row_json
from dkops_assets.tables.write import GONE, Merge

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def by_identity(
    rows: DataFrame, candidates: DataFrame, identity: Sequence[str]
) -> tuple[DataFrame, Merge]:
    """`candidates` are the identities that may be stored; those that have no row any more are deleted."""
    joined = join_on(rows.selectExpr("*", "true AS __derived"), candidates, identity, "full")
    values = (
        f"{f'coalesce(l.{quoted}, r.{quoted})' if name in identity else f'l.{quoted}'} AS {quoted}"
        for name, quoted in ((name, quote_name(name)) for name in rows.columns)
    )
    return joined.selectExpr(*values, f"l.__derived IS NULL AS {GONE}"), Merge(tuple(identity))


def as_bags(rows: DataFrame, stored: DataFrame, compared: Sequence[str]) -> tuple[DataFrame, Merge]:
    """For rows with no identity: one that is stored another number of times than it is derived is written anew."""
    from pyspark.sql.functions import expr

    content = f"{row_json(compared)} AS __content"
    counts = rows.selectExpr(content, "1 AS __n").union(stored.selectExpr(content, "-1 AS __n"))
    changed = counts.groupBy("__content").agg(expr("sum(__n) AS __n")).where("__n != 0").drop("__n")
    inserts = rows.selectExpr("*", content, f"false AS {GONE}").join(
        changed, "__content", "left_semi"
    )
    both = inserts.unionByName(changed.selectExpr("*", f"true AS {GONE}"), allowMissingColumns=True)
    return both, Merge(on=f"s.{GONE} AND {row_json(compared, 't.')} = s.__content")
