"""Notices when a trace passes through a row that LIMIT could have left out for another.

Where rows tie in ORDER BY at the limit, Spark keeps any of them, and the run that built the table
may have kept others than the trace does. So the query is sorted again with the traced rows last
among their equals. If one of them then drops out, it owed its place to a tie.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from dkops_assets.engine.frames import read_column_types
from dkops_assets.operations.trace.sql.query_text import Span
from dkops_assets.operations.trace.sql.relations import Origin, Relation, Workspace, hash_values

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def watch_for_ties(
    workspace: Workspace,
    result: Relation,
    unsorted_sql: str,
    clauses: Mapping[str, Span],
    identity: Mapping[str, str],
) -> None:
    """Make a result with LIMIT or OFFSET set `workspace.has_tie` if a tied row is followed.

    Args:
        unsorted_sql: The query that gave the result, up to its ORDER BY.
        clauses: The text after ORDER BY, LIMIT and OFFSET, by keyword.
        identity: The columns that tell rows apart: for each name in `result.frame`, the query's.
    """
    follow = result.follow
    assert follow
    cut = " ".join(f"{word} {clauses[word]}" for word in ("LIMIT", "OFFSET") if word in clauses)
    if not cut or not identity:
        return
    order = _spell_out_order(clauses["ORDER BY"], len(result.names))
    directions = ["ASC"]
    if "OFFSET" in clauses:  # A row can then drop out at either end.
        directions.append("DESC")

    def select_identity(rows: DataFrame) -> DataFrame:
        return rows.select(*identity).toDF(*identity.values())

    def follow_and_watch(rows: DataFrame) -> list[Origin]:
        kept = select_identity(result.frame)
        row_hash = f"{hash_values(read_column_types(kept))}.high"
        # The limit bounds the number of hashes.
        hashes = select_identity(rows).selectExpr(row_hash).collect()
        if not hashes:
            return follow(rows)
        is_traced = f"{row_hash} IN ({', '.join(f'{value}L' for (value,) in hashes)})"
        traced_count = kept.where(is_traced).count()
        for direction in directions:
            sql = f"{unsorted_sql} ORDER BY {order}, {is_traced} {direction} {cut}"
            if workspace.spark.sql(sql).where(is_traced).count() < traced_count:
                workspace.has_tie = True
        return follow(rows)

    result.follow = follow_and_watch


def _spell_out_order(order: Span, width: int) -> str:
    """Return the keys of ORDER BY so that one more can follow: `ALL DESC` as `1 DESC, 2 DESC`."""
    if order.first_word != "ALL":
        return str(order)
    direction = order.after(order.start + 1)
    return ", ".join(f"{position} {direction}" for position in range(1, width + 1))
