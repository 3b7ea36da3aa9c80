"""Turns counts into check results, and refuses a write with everything that is wrong with it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import row_json
from dkops_assets.errors import DataError, SchemaError
from dkops_assets.validation.outcome import PRIMARY_KEY, SCHEMA, CheckResult, Outcome, Remarks
from dkops_assets.validation.rules import Breach, Tally

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def results_of(table: TableKeys, counted: Tally) -> list[CheckResult]:
    names = (SCHEMA, *(check.name for check in table.checks))
    return [_result(name, [b for b in counted.breaches if b.rule.check == name]) for name in names]


def repeated_keys(
    frame: DataFrame, keys: Sequence[str], hidden: Container[str], name: str = PRIMARY_KEY
) -> CheckResult:
    from pyspark.sql.functions import expr

    repeated = frame.groupBy(*map(quote_name, keys)).agg(expr("count(*) AS __n")).where("__n > 1")
    shown = [key for key in keys if key.lower() not in hidden]
    sample = row_json(shown) if shown else "CAST(NULL AS STRING)"
    count, *found = repeated.selectExpr("count(*)", f"min({sample})", f"max({sample})").collect()[0]
    return describe_repeated_keys(keys, count, found, name)


def describe_repeated_keys(
    keys: Sequence[str], count: int, found: Sequence[str | None], name: str = PRIMARY_KEY
) -> CheckResult:
    """Return the result of a check that found `count` keys in more than one row. `found` are some of them, as JSON."""
    if not count:
        return CheckResult(name, True)
    samples = tuple(dict.fromkeys(filter(None, found)))
    message = f"{', '.join(keys)}: {count:,} {'key is' if count == 1 else 'keys are'} in more than one row"
    return CheckResult(
        name,
        False,
        "error",
        f"{message}{': ' if samples else ''}{', '.join(samples)}",
        count,
        samples,
    )


def enforce(label: str, counted: Tally, results: Sequence[CheckResult], way_out: str) -> None:
    """Raises if any result is an error."""
    if all(result.passed or result.severity == "warning" for result in results):
        return
    failing = [breach for breach in counted.breaches if breach.rule.action == "fail"]
    where = listed([file for breach in failing for file in breach.files])
    head = f" {counted.rejected:,} of {counted.total:,} rows{where and f' in {where}'} are invalid."
    head = head if failing and counted.rejected else ""
    lines = [
        line
        for result in results
        if result.severity == "error"
        for line in result.message.splitlines()
    ]
    raise DataError(
        "\n  ".join([f"{label}: nothing was written.{head}", *lines]) + f"\n{way_out}", results
    )


def wrong_shape(label: str, problems: Sequence[str], way_out: str) -> SchemaError:
    message = "\n  ".join([f"{label}: nothing was written.", *problems]) + f"\n{way_out}"
    return SchemaError(
        message, [CheckResult(SCHEMA, False, "error", "\n".join(problems), len(problems))]
    )


def listed(names: Sequence[str], most: int = 5) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (" and more" if len(distinct) > most else "")


def remark_on_rows(counted: Tally, results: Sequence[CheckResult]) -> Remarks:
    """Return a planner's remarks on the records that it has judged: their counts and checks."""
    return Remarks(
        rows_read=counted.total,
        rows_filtered=counted.filtered,
        rows_erased=counted.erased,
        rows_quarantined=counted.rejected,
        checks=results,
    )


def add_remarks(outcome: Outcome, remarks: Remarks) -> None:
    """Add a planner's remarks to the outcome of its run."""
    for warning in remarks.warnings:
        outcome.warn(warning)
    outcome.details.update(remarks.details)
    for name, count in remarks.totals.items():
        outcome.details[name] = outcome.details.get(name, 0) + count
    for name, items in remarks.lists.items():
        earlier_items = outcome.details.get(name, [])
        outcome.details[name] = list(dict.fromkeys([*earlier_items, *items]))
    outcome.rows_read += remarks.rows_read
    outcome.rows_filtered += remarks.rows_filtered
    outcome.rows_erased += remarks.rows_erased
    outcome.rows_quarantined += remarks.rows_quarantined
    if remarks.has_written:
        outcome.status = "written"
    if remarks.checks is None:
        return
    earlier_results = {result.name: result for result in outcome.checks}
    outcome.checks = []
    for result in remarks.checks:
        earlier = earlier_results.get(result.name)
        outcome.checks.append(merged(earlier, result) if earlier else result)


def merged(earlier: CheckResult, later: CheckResult) -> CheckResult:
    """One result for a run that wrote in several steps."""
    if earlier.passed or later.passed:
        return later if earlier.passed else earlier
    message = "\n".join(dict.fromkeys(f"{earlier.message}\n{later.message}".splitlines()[-20:]))
    return replace(later, message=message, count=earlier.count + later.count)


def _result(name: str, breaches: list[Breach]) -> CheckResult:
    if not breaches:
        return CheckResult(name, True)
    fates = {
        "fail": "",
        "warn": "",
        "quarantine": ", quarantined",
        "rescue": ", kept in _rescued_data",
    }
    lines = [
        f"{b}{fates[b.rule.action]}{f' in {listed(b.places or b.files)}' if b.files else ''}"
        for b in breaches
    ]
    return CheckResult(
        name,
        False,
        "error" if any(breach.rule.action == "fail" for breach in breaches) else "warning",
        "\n".join(lines),
        sum(breach.count for breach in breaches),
        tuple(sample for breach in breaches for sample in breach.samples)[:10],
        tuple(breach.example for breach in breaches if breach.example)[:10],
    )
