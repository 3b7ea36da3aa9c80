"""Checks on a whole table or delivery, such as `count(*) > 0`, all computed in one pass.

A check whose result is null passes, as a check on a row does.

A `Breach` is a failed check with the number of rows that it was computed over.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.sql import parenthesize
from dkops_assets.validation.rules import Breach, Rule

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def find_aggregate_breaches(table: TableKeys, rows: DataFrame) -> list[Breach]:
    """Return a breach for each aggregate check of a contract that the rows fail as a whole."""
    checks = table.aggregates
    if not checks:
        return []
    row_count, *failures = rows.selectExpr(*_list_aggregates(checks)).collect()[0]
    return [
        Breach(_build_rule(check), row_count, (), ())
        for check, has_failed in zip(checks, failures, strict=True)
        if has_failed
    ]


def find_breaches_by_group(
    checks: Sequence[Check], rows: DataFrame, group: str, files: Mapping[Any, Sequence[str]]
) -> list[Breach]:
    """Judge each group of rows as if it were alone, and return a breach for each check that fails.

    Args:
        group: SQL that gives a row's group.
        files: The groups to judge, each with the names of its files. A group that has no row is
            judged too.
    """
    from pyspark.sql.functions import expr

    if not checks:
        return []
    aggregates = _list_aggregates(checks)
    grouped = rows.groupBy(expr(group).alias("__group")).agg(*map(expr, aggregates))
    # For each group: its number of rows, and then whether it fails each check.
    results = {row[0]: tuple(row[1:]) for row in grouped.collect()}
    empty_groups = files.keys() - results.keys()
    if empty_groups:
        result_of_no_rows = tuple(rows.limit(0).selectExpr(*aggregates).collect()[0])
        results |= dict.fromkeys(empty_groups, result_of_no_rows)

    breaches = []
    # Position 0 of a result is the number of rows, so the checks start at 1.
    for position, check in enumerate(checks, 1):
        failing_groups = [key for key in files if results[key][position]]
        if not failing_groups:
            continue
        row_count = 0
        file_names: list[str] = []
        for key in failing_groups:
            row_count += results[key][0]
            file_names += files[key]
        breaches.append(Breach(_build_rule(check), row_count, (), tuple(file_names)))
    return breaches


def _list_aggregates(checks: Sequence[Check]) -> list[str]:
    """Return SQL for the number of rows, and then for whether each check fails."""
    failures = [f"NOT {parenthesize(check.condition)}" for check in checks]
    return ["count(*)", *failures]


def _build_rule(check: Check) -> Rule:
    """Return the rule that words the failure of an aggregate check. It judges no single row."""
    complaint = f"{check.written_condition.strip()} is false"
    return Rule(check.name, check.name, complaint, check.on_failure)
