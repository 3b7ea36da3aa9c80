"""What a merge means, as SQL over the table `t` and the offered rows `s`. Both stores build on these terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import all_of, any_of, comparable, null_of
from dkops_assets.graph.technical_columns import CREATED_AT, MODIFIED_AT
from dkops_assets.tables.write import GONE, Merge

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

FILE, FATE = "__file", "__fate"
INSERTED, UPDATED = "inserted", "updated"
COPIED, UNTOUCHED = (
    "copied",
    "untouched",
)  # a row that stays as it is, in a file that loses another, or does not
LEFT = "left-"  # before the name of the file that held a row which was updated or deleted
_KEPT, _DELETED = "kept", "deleted"


@dataclass(frozen=True)
class MergeTerms:
    on: str
    gone: str | None  # the match is to be deleted
    differs: str | None  # the match is to be updated
    updated: tuple[str, ...]  # the columns that an update sets
    inserted: tuple[str, ...]


def merge_terms(types: dict[str, Type], offered_columns: Sequence[str], mode: Merge) -> MergeTerms:
    offered, keys = {name.lower() for name in offered_columns}, {key.lower() for key in mode.keys}
    inserted = tuple(name for name in types if name.lower() in offered)
    updated = tuple(name for name in inserted if name.lower() not in keys and name != CREATED_AT)

    def same(name: str) -> str:
        return " <=> ".join(comparable(f"{side}.{quote_name(name)}", types[name]) for side in "ts")

    differs = (
        None
        if mode.on
        else any_of(f"NOT ({same(name)})" for name in updated if name != MODIFIED_AT)
    )
    on = mode.on or all_of(same(name) for name in inserted if name.lower() in keys)
    return MergeTerms(str(on), f"s.{GONE}" if GONE in offered else None, differs, updated, inserted)


def merged_rows(
    stored: DataFrame, types: dict[str, Type], rows: DataFrame, mode: Merge
) -> DataFrame:
    """Every stored row and every new one, with its FATE. An updated row is there twice. `stored` has a FILE."""
    from pyspark.sql.functions import expr

    terms = merge_terms(types, rows.columns, mode)
    gone = terms.gone or "false"
    fate = (
        f"CASE WHEN t.{FILE} IS NULL THEN CASE WHEN NOT {gone} THEN '{INSERTED}' END "
        f"WHEN s.__offered IS NULL THEN '{_DELETED if mode.deletes_missing else _KEPT}' "
        f"WHEN {gone} THEN '{_DELETED}' WHEN {terms.differs or 'false'} THEN '{UPDATED}' ELSE '{_KEPT}' END"
    )

    def value(name: str) -> str:
        quoted = quote_name(name)
        new = f"s.{quoted}" if name in terms.inserted else null_of(types[name])
        takes_new = (
            f"{FATE} IN ('{INSERTED}', '{UPDATED}')"
            if name in terms.updated
            else f"{FATE} = '{INSERTED}'"
        )
        return f"CASE WHEN {takes_new} THEN {new} ELSE t.{quoted} END AS {quoted}"

    offered = rows.selectExpr("*", "true AS __offered").alias("s")
    joined = (
        stored.alias("t").join(offered, expr(terms.on), "full").selectExpr("*", f"{fate} AS {FATE}")
    )
    is_touched = f"max({FATE} != '{_KEPT}') OVER (PARTITION BY t.{FILE}) AS __touched"
    judged = joined.where(f"{FATE} IS NOT NULL").selectExpr(
        *map(value, types), FATE, f"t.{FILE}", is_touched
    )
    left = f"concat('{LEFT}', {FILE})"
    fates = (
        f"CASE {FATE} WHEN '{_KEPT}' THEN array(IF(__touched, '{COPIED}', '{UNTOUCHED}')) "
        f"WHEN '{UPDATED}' THEN array({FATE}, {left}) WHEN '{_DELETED}' THEN array({left}) ELSE array({FATE}) END"
    )
    return judged.selectExpr(*map(quote_name, types), f"explode({fates}) AS {FATE}")
