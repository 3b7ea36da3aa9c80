"""Checks on a whole table or a whole delivery, all computed in one pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.sql import enclosed
from dkops_assets.validation.rules import Breach, Rule

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def aggregate_breaches(table: TableKeys, rows: DataFrame) -> list[Breach]:
    """A null result passes, as it does for a row."""
    if not (checks := table.aggregates):
        return []
    count, *failed = rows.selectExpr(
        "count(*)", *(f"NOT {enclosed(c.condition)}" for c in checks)
    ).collect()[0]
    return [
        Breach(_rule(check), count, (), ())
        for check, fails in zip(checks, failed, strict=True)
        if fails
    ]


def breaches_by_group(
    checks: Sequence[Check], rows: DataFrame, group: str, files: Mapping[Any, Sequence[str]]
) -> list[Breach]:
    """Judge each group of rows as if it were alone.

    `group` is SQL that gives a row's group. `files` names the files of each group that is to be judged, so a group
    that has no row is judged too.
    """
    from pyspark.sql.functions import expr

    if not checks:
        return []
    verdicts = ["count(*)", *(f"NOT {enclosed(check.condition)}" for check in checks)]
    grouped = rows.groupBy(expr(group).alias("__group")).agg(*map(expr, verdicts))
    found = {row[0]: tuple(row[1:]) for row in grouped.collect()}
    if empty := files.keys() - found.keys():
        found |= dict.fromkeys(empty, tuple(rows.limit(0).selectExpr(*verdicts).collect()[0]))

    breaches = []
    for position, check in enumerate(checks, 1):
        failing = [key for key in files if found[key][position]]
        if failing:
            count = sum(found[key][0] for key in failing)
            breaches.append(
                Breach(
                    _rule(check), count, (), tuple(name for key in failing for name in files[key])
                )
            )
    return breaches


def _rule(check: Check) -> Rule:
    return Rule(check.name, check.name, f"{check.condition.strip()} is false", check.on_failure)
