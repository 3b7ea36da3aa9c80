"""Defines what a merge does, as SQL over the stored table `t` and the offered rows `s`.

Both stores build on `merge_terms`, so they give the same rows. delta-spark puts the terms in a
MERGE statement. The `deltalake` store calls `assign_fates`, which labels every row with its *fate*:
what the merge does to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import all_of, any_of, make_comparable, null_of
from dkops_assets.graph.technical_columns import CREATED_AT, MODIFIED_AT
from dkops_assets.tables.write import GONE, Merge

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

FILE = "__file"  # The column with the name of the file that holds a stored row.
FATE = "__fate"  # The column with one of the fates below.

INSERTED = "inserted"
UPDATED = "updated"
COPIED = "copied"  # The row is unchanged, but its file loses another row, and is replaced.
UNTOUCHED = "untouched"  # The row is unchanged, and so is its file.
LEFT = "left-"  # Precedes the name of the file that held a row which was updated or deleted.
# These two only last until it is known which files are replaced.
_KEPT = "kept"
_DELETED = "deleted"


@dataclass(frozen=True)
class MergeTerms:
    """The parts of a merge.

    Attributes:
        on: The condition under which an offered row matches a stored row.
        gone: The condition under which a match is deleted, or None if no offered row deletes.
        differs: The condition under which a match is updated, or None if none ever is.
        updated: The columns that an update sets.
        inserted: The columns that an insert sets.
    """

    on: str
    gone: str | None
    differs: str | None
    updated: tuple[str, ...]
    inserted: tuple[str, ...]


def merge_terms(types: dict[str, Type], offered_columns: Sequence[str], mode: Merge) -> MergeTerms:
    """Return the conditions and columns of a merge.

    An update never sets a key or CREATED_AT, the time of the row's first write. A difference in
    MODIFIED_AT alone causes no update. An offered row whose column GONE is true deletes its match.

    Args:
        types: The stored table's columns.
        offered_columns: The columns of the offered rows. A merge sets no others.
        mode: Tells how rows match. With its own `on` condition, no match is updated.
    """
    offered = {name.lower() for name in offered_columns}
    keys = {key.lower() for key in mode.keys}
    inserted = tuple(name for name in types if name.lower() in offered)
    updated = tuple(name for name in inserted if name.lower() not in keys and name != CREATED_AT)
    on = mode.on
    differs = None
    if not on:
        compared = [name for name in updated if name != MODIFIED_AT]
        differs = any_of(f"NOT ({_build_equality(name, types[name])})" for name in compared)
        on = all_of(_build_equality(name, types[name]) for name in inserted if name.lower() in keys)
    gone = f"s.{GONE}" if GONE in offered else None
    return MergeTerms(str(on), gone, differs, updated, inserted)


def assign_fates(
    stored: DataFrame, types: dict[str, Type], rows: DataFrame, mode: Merge
) -> DataFrame:
    """Return every stored row and every inserted one, with its values after the merge and a FATE.

    An updated row is there twice: as UPDATED, and as having LEFT its file.

    Args:
        stored: The table's rows, with a FILE column.
        types: The table's columns.
        rows: The offered rows.
        mode: Tells how rows match.
    """
    from pyspark.sql.functions import expr

    terms = merge_terms(types, rows.columns, mode)
    gone = terms.gone or "false"
    fate_without_match = _DELETED if mode.deletes_missing else _KEPT
    # After the full join, a null FILE means that no stored row matched, and a null `__offered` that
    # no offered row did. A deletion that matches nothing gets no fate, and is dropped.
    row_fate = (
        f"CASE WHEN t.{FILE} IS NULL THEN CASE WHEN NOT {gone} THEN '{INSERTED}' END "
        f"WHEN s.__offered IS NULL THEN '{fate_without_match}' "
        f"WHEN {gone} THEN '{_DELETED}' "
        f"WHEN {terms.differs or 'false'} THEN '{UPDATED}' ELSE '{_KEPT}' END"
    )
    offered = rows.selectExpr("*", "true AS __offered").alias("s")
    joined = stored.alias("t").join(offered, expr(terms.on), "full")
    joined = joined.selectExpr("*", f"{row_fate} AS {FATE}").where(f"{FATE} IS NOT NULL")

    values = [_build_merged_value(name, kind, terms) for name, kind in types.items()]
    # A file is touched, and must be replaced, if any of its rows is updated or deleted.
    is_file_touched = f"max({FATE} != '{_KEPT}') OVER (PARTITION BY t.{FILE}) AS __touched"
    merged = joined.selectExpr(*values, FATE, f"t.{FILE}", is_file_touched)

    left_file = f"concat('{LEFT}', {FILE})"
    final_fates = (
        f"CASE {FATE} WHEN '{_KEPT}' THEN array(IF(__touched, '{COPIED}', '{UNTOUCHED}')) "
        f"WHEN '{UPDATED}' THEN array({FATE}, {left_file}) "
        f"WHEN '{_DELETED}' THEN array({left_file}) ELSE array({FATE}) END"
    )
    return merged.selectExpr(*map(quote_name, types), f"explode({final_fates}) AS {FATE}")


def _build_equality(name: str, kind: Type) -> str:
    """Return SQL that is true if a column's stored and offered values are equal, or both null."""
    stored = make_comparable(f"t.{quote_name(name)}", kind)
    offered = make_comparable(f"s.{quote_name(name)}", kind)
    return f"{stored} <=> {offered}"


def _build_merged_value(name: str, kind: Type, terms: MergeTerms) -> str:
    """Return SQL for a column after the merge: the offered value or the stored one, by FATE."""
    column = quote_name(name)
    new_value = f"s.{column}" if name in terms.inserted else null_of(kind)
    takes_new_value = f"{FATE} = '{INSERTED}'"
    if name in terms.updated:
        takes_new_value = f"{FATE} IN ('{INSERTED}', '{UPDATED}')"
    return f"CASE WHEN {takes_new_value} THEN {new_value} ELSE t.{column} END AS {column}"
