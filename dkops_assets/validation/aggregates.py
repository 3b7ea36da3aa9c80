"""Checks on a whole table, all computed in one pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.contracts.table import TableKeys
from dkops_assets.engine.sql import enclosed
from dkops_assets.validation.rules import Breach, Rule

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def aggregate_breaches(table: TableKeys, rows: DataFrame) -> list[Breach]:
    """A null result passes, as it does for a row."""
    if not (checks := table.aggregates):
        return []
    count, *failed = rows.selectExpr("count(*)", *(f"NOT {enclosed(c.condition)}" for c in checks)).collect()[0]
    return [
        Breach(Rule(check.name, check.name, f"{check.condition.strip()} is false", check.on_failure), count, (), ())
        for check, fails in zip(checks, failed, strict=True)
        if fails
    ]
