"""`explode`: lines are selected and judged one by one, and travel as one column of their document's event.

So a strategy chooses among whole documents, and only what it has chosen becomes rows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.sql import names
from dkops_assets.silver.strategies.model import DELETE
from dkops_assets.validation.rules import BROKEN
from dkops_assets.validation.verdict import wrong_shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

LINES = "__lines"
_DOCUMENT, _POSITION, _LEFT_OUT = HELPERS = ("__document", "__position", "__no_array")
IS_LINE = f"{_POSITION} IS NOT NULL"  # a document with no lines still has a row


def spread(
    label: str,
    rows: DataFrame,
    name: str,
    array: str,
    record: str,
    left_out: Callable[[str, Type], str],
) -> DataFrame:
    """A row for each element. Only a document's first row keeps its `record`. An array that is `left_out` has none."""
    documents = rows.selectExpr(
        "*", f"{array} AS __array", f"monotonically_increasing_id() AS {_DOCUMENT}"
    )
    if (kind := types_of(documents)["__array"]).kind != "ARRAY":
        raise wrong_shape(
            label, [f"explode.{name}: is {kind}, not an ARRAY."], "Write SQL that gives one."
        )
    each = documents.selectExpr("*", f"{left_out('__array', kind)} AS {_LEFT_OUT}").selectExpr(
        "*",
        f"posexplode_outer(CASE WHEN NOT {_LEFT_OUT} THEN __array END) AS ({_POSITION}, {quote_name(name)})",
    )
    first_only = f"CASE WHEN coalesce({_POSITION}, 0) = 0 THEN {record} END AS {record}"
    return each.selectExpr(
        *(quote_name(column) for column in each.columns if column != record), first_only
    )


def without(spread: DataFrame, condition: str) -> DataFrame:
    """The rows of those lines stay, as rows that are no line."""
    from pyspark.sql.functions import expr

    return spread.withColumn(_POSITION, expr(f"CASE WHEN NOT {condition} THEN {_POSITION} END"))


def document_types(types: dict[str, Type], in_line: Collection[str]) -> dict[str, Type]:
    line = Type(
        "STRUCT", fields=tuple((name, kind) for name, kind in types.items() if name in in_line)
    )
    own = {name: kind for name, kind in types.items() if name not in in_line}
    return own | {LINES: Type("ARRAY", fields=(("element", line),))}


def gathered(
    judged: DataFrame,
    keys: Sequence[str],
    in_line: Sequence[str],
    lists: Sequence[str],
    may_be_absent: bool,
) -> DataFrame:
    """One row a document again, with all that its lines break. `lists` are the array columns to join together.

    A delete has null for its lines, and so has an array that `may_be_absent` and was left out.
    """
    from pyspark.sql.functions import expr

    merged = [BROKEN, *lists]
    others = [
        name
        for name in judged.columns
        if name not in (*keys, *in_line, *merged, _DOCUMENT, _POSITION)
    ]
    line = f"CASE WHEN {IS_LINE} THEN struct({_POSITION}, struct({names(in_line) or _POSITION}) AS line) END"
    in_order = (
        f"array_sort(collect_list({line}), (__a, __b) -> __a.{_POSITION} - __b.{_POSITION}).line"
    )
    # The keys are grouped by too, so that Spark may drop the keys that a run does not touch before it shuffles.
    documents = judged.groupBy(_DOCUMENT, *map(quote_name, keys)).agg(
        expr(f"{in_order} AS {LINES}"),
        *(expr(f"first({quote_name(name)}, true) AS {quote_name(name)}") for name in others),
        *(
            expr(f"sort_array(array_distinct(flatten(collect_list({name})))) AS {name}")
            for name in merged
        ),
    )
    return documents.selectExpr(
        *map(quote_name, (*keys, *others)),
        f"CASE WHEN NOT ({DELETE} OR {_LEFT_OUT if may_be_absent else 'false'}) THEN {LINES} END AS {LINES}",
        *(f"CASE WHEN size({name}) > 0 THEN {name} END AS {name}" for name in merged),
    )


def as_rows(documents: DataFrame) -> DataFrame:
    own = (quote_name(name) for name in documents.columns if name != LINES)
    return documents.selectExpr(*own, f"inline({LINES})").drop(_POSITION)
