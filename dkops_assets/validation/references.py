"""Finds orphans: rows that refer to a parent which the other table, or their own, does not have."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.types.spark_types import BOOLEAN, quote_name
from dkops_assets.engine.frames import join_on, types_of
from dkops_assets.engine.sql import all_of, json_of, literal
from dkops_assets.errors import DataError
from dkops_assets.graph.technical_columns import IS_CURRENT, IS_DELETED
from dkops_assets.validation.rules import Breach, Rule, judge, tally

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MAX_GENERATIONS = 100  # of orphans whose parent is an orphan: each costs a pass
Parents = Mapping[
    str, "DataFrame"
]  # by check: the rows of the table that it refers to, unless that is its own
Keep = Callable[["DataFrame"], "DataFrame"]  # computes a frame once
T = TypeVar("T")


def parent_key(check: Check, only_if: str = "true") -> str:
    """What a row refers to, as a STRUCT; null if it refers to nothing."""
    is_whole = all_of([only_if, *(f"{quote_name(name)} IS NOT NULL" for name in check.columns)])
    fields = ", ".join(
        f"{literal(f'k{index}')}, {quote_name(name)}" for index, name in enumerate(check.columns)
    )
    return f"CASE WHEN {is_whole} THEN named_struct({fields}) END"


def parent_keys(check: Check, parent: DataFrame) -> DataFrame:
    """With the fields of `parent_key` as columns. Deleted rows and closed versions do not count."""
    flags = {name.lower() for name, kind in types_of(parent).items() if kind == BOOLEAN}
    counts = all_of(
        [
            f"{IS_DELETED} IS NOT TRUE" * (IS_DELETED in flags),
            IS_CURRENT * (IS_CURRENT in flags),
            "true",
        ]
    )
    columns = (f"{quote_name(name)} AS k{index}" for index, name in enumerate(check.parent.columns))
    return parent.where(str(counts)).selectExpr(*columns)


def without_parent(rows: DataFrame, key: str, keys: DataFrame) -> DataFrame:
    """The rows whose STRUCT `key` is neither null nor among `keys`."""
    from pyspark.sql.functions import expr

    same = all_of(f"l.{key}.{name} = r.{name}" for name in keys.columns)
    return (
        rows.where(f"{key} IS NOT NULL")
        .alias("l")
        .join(keys.alias("r"), expr(str(same)), "left_anti")
    )


def orphan_rule(check: Check, missing: str, hidden: Container[str]) -> Rule:
    """`missing` is the key that a row lacks, or null."""
    shown = [
        f"{literal(n)}, {missing}.k{index}"
        for index, n in enumerate(check.columns)
        if n.lower() not in hidden
    ]
    sample = json_of(f"named_struct({', '.join(shown)})") if shown else None
    about = check.columns[0] if len(check.columns) == 1 else f"({', '.join(check.columns)})"
    complaint = f"is not in {check.references}"
    return Rule(
        check.name, check.name, complaint, check.on_failure, f"{missing} IS NOT NULL", sample, about
    )


def with_missing(rows: DataFrame, check: Check, keys: DataFrame | None, name: str) -> DataFrame:
    """Adds the column `name`, for `orphan_rule`. With no keys given, none is missing."""
    if keys is None:
        return rows.selectExpr("*", f"{parent_key(check, 'false')} AS {name}")
    keyed = rows.selectExpr("*", f"{parent_key(check)} AS __parent")
    missing = without_parent(keyed.select("__parent").distinct(), "__parent", keys)
    joined = join_on(keyed, missing, ["__parent"], "left")
    return joined.selectExpr(
        *(f"l.{quote_name(column)}" for column in rows.columns), f"r.__parent AS {name}"
    )


def reference_breaches(
    checks: Sequence[Check],
    rows: DataFrame,
    parents: Parents,
    hidden: Container[str],
    only_if: str = "true",
) -> list[Breach]:
    """For a whole table, from which nothing is set aside."""
    breaches = []
    for check in checks:
        keyed = rows.selectExpr(f"{parent_key(check, only_if)} AS __parent")
        orphans = without_parent(
            keyed, "__parent", parent_keys(check, parents.get(check.name, rows))
        )
        rule = orphan_rule(check, "__parent", hidden)
        rules = [replace(rule, action="warn") if rule.action == "quarantine" else rule]
        breaches += tally(judge(orphans, rules), rules).breaches
    return breaches


def settled(
    label: str,
    checks: Sequence[Check],
    parents: Parents,
    derive: Callable[[Mapping[str, DataFrame]], tuple[DataFrame, T]],
    keep: Keep,
) -> tuple[DataFrame, T]:
    """`derive` gives a table's rows, less the orphans, from the keys that each check has. It skips a check with none.

    In a reference to the table itself, the child of an orphan is one too, so rows are taken out until no more go.
    Rows that refer to each other in a ring all stay.
    """
    keys = {
        check.name: parent_keys(check, parents[check.name])
        for check in checks
        if check.name in parents
    }
    own, counts = [check for check in checks if check.name not in parents], None
    for _ in range(MAX_GENERATIONS + 2):
        rows, more = derive(keys)
        for check in own:
            found = parent_keys(check, rows).distinct()
            keys[check.name] = keep(found.intersect(keys[check.name]) if counts else found)
        before, counts = counts, [keys[check.name].count() for check in own]
        if not own or counts == before:
            return rows, more
    raise DataError(
        f"{label}: nothing was written. {own[0].name} finds a chain of over {MAX_GENERATIONS} orphans, each the parent "
        'of the next. Deliver the parent at its head, or set "on_failure": "warn".'
    )
