"""Describes the one MERGE that makes part of a table equal to the rows derived for it.

target.py chooses between the two kinds. Each returns the source rows of the merge, in which the
column GONE is true for a row to delete, and how to match them with the stored rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import row_json
from dkops_assets.tables.write import GONE, Merge

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def merge_by_identity(
    rows: DataFrame, candidates: DataFrame, identity: Sequence[str]
) -> tuple[DataFrame, Merge]:
    """Describe a merge that upserts some rows, and deletes the candidates that have no row.

    Args:
        candidates: The identities that may be stored in the part of the table that is derived.
        identity: The columns that tell rows apart.
    """
    # `join_on` calls the derived rows `l` and the candidates `r`.
    joined = join_on(rows.selectExpr("*", "true AS __derived"), candidates, identity, "full")
    values = []
    for name in rows.columns:
        column = quote_name(name)
        if name in identity:
            values.append(f"coalesce(l.{column}, r.{column}) AS {column}")
        else:
            values.append(f"l.{column} AS {column}")
    return joined.selectExpr(*values, f"l.__derived IS NULL AS {GONE}"), Merge(tuple(identity))


def merge_by_content(
    rows: DataFrame, stored: DataFrame, compared: Sequence[str]
) -> tuple[DataFrame, Merge]:
    """Describe a merge for rows that have no identity, and may be repeated.

    If a row is derived more or less often than it is stored, all its copies are deleted and the
    derived ones inserted. With A, B, B stored and A, B, C derived, A stays as it is, both B are
    deleted, and B and C are inserted.

    Args:
        stored: The stored rows that `rows` replace.
        compared: The columns in which two copies of a row are equal.
    """
    from pyspark.sql.functions import expr

    content = f"{row_json(compared)} AS __content"
    counts = rows.selectExpr(content, "1 AS __n").union(stored.selectExpr(content, "-1 AS __n"))
    surplus = counts.groupBy("__content").agg(expr("sum(__n) AS __n"))
    changed = surplus.where("__n != 0").drop("__n")

    derived = rows.selectExpr("*", content, f"false AS {GONE}")
    inserts = derived.join(changed, "__content", "left_semi")
    deletes = changed.selectExpr("*", f"true AS {GONE}")
    # In a MERGE, `s` is the source row and `t` the stored one. A derived row matches nothing, and
    # so is always inserted.
    only_deletes_match = f"s.{GONE} AND {row_json(compared, 't.')} = s.__content"
    return inserts.unionByName(deletes, allowMissingColumns=True), Merge(on=only_deletes_match)
