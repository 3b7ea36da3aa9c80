"""Turns counts of invalid rows into check results, and refuses a write with all that is wrong.

Every tier calls this once its rows are counted. A `Tally` has the counts, and a `Breach` in it is
one rule with the rows that broke it. A rule's action says what becomes of those rows: they fail the
write, are quarantined, are rescued, or only warn. The results reach the run's outcome as `Remarks`.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import row_json
from dkops_assets.errors import DataError, SchemaError
from dkops_assets.validation.outcome import PRIMARY_KEY, SCHEMA, CheckResult, Fate, Outcome, Remarks
from dkops_assets.validation.rules import Breach, Rule, Tally

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MAX_SAMPLES = 10  # in one result, and as many examples
_MAX_MERGED_LINES = 20  # of a message that sums up several writes
# What a message adds to a breach, by its rule's action, to say where the rows went.
_ENDINGS = {
    "fail": "",
    "warn": "",
    "quarantine": ", quarantined",
    "rescue": ", kept in _rescued_data",
}


def build_check_results(table: TableKeys, counted: Tally) -> list[CheckResult]:
    """Return the result of the schema check, and then of each check that the contract declares.

    Args:
        table: The table contract.
        counted: The counts of one write's rows, with the rules that they broke.
    """
    results = []
    for name in (SCHEMA, *(check.name for check in table.checks)):
        breaches = [breach for breach in counted.breaches if breach.rule.check == name]
        results.append(_summarize_breaches(name, breaches))
    return results


def check_unique_keys(
    frame: DataFrame, keys: Sequence[str], hidden: Container[str], name: str = PRIMARY_KEY
) -> CheckResult:
    """Check with one Spark job that no key is in more than one row, and return the result.

    Args:
        frame: The rows.
        keys: The columns that together identify a row.
        hidden: The lower-case names of the columns whose values no message may show.
        name: The name of the check that reports it.
    """
    from pyspark.sql.functions import expr

    rows_per_key = frame.groupBy(*map(quote_name, keys)).agg(expr("count(*) AS __n"))
    repeated = rows_per_key.where("__n > 1")
    shown_keys = [key for key in keys if key.lower() not in hidden]
    sample = "CAST(NULL AS STRING)"
    if shown_keys:
        sample = row_json(shown_keys)
    summary = repeated.selectExpr("count(*)", f"min({sample})", f"max({sample})")
    count, lowest, highest = summary.collect()[0]
    return describe_repeated_keys(keys, count, [lowest, highest], name)


def describe_repeated_keys(
    keys: Sequence[str], count: int, found: Sequence[str | None], name: str = PRIMARY_KEY
) -> CheckResult:
    """Return the result of a check that has counted the keys which are in more than one row.

    Args:
        keys: The columns that together identify a row.
        count: How many keys are repeated. The check passes if none is.
        found: Some of those keys, as JSON. None stands for one that may not be shown.
        name: The name of the check that reports it.
    """
    if not count:
        return CheckResult(name, True)
    samples = tuple(dict.fromkeys(sample for sample in found if sample))
    keys_are = "key is" if count == 1 else "keys are"
    message = f"{', '.join(keys)}: {count:,} {keys_are} in more than one row"
    if samples:
        message += f": {', '.join(samples)}"
    return CheckResult(name, False, "error", message, count, samples)


def enforce_checks(
    label: str, counted: Tally, results: Sequence[CheckResult], way_out: str
) -> None:
    """Refuse a write if any check has failed with the severity "error".

    Args:
        label: The table's name, with which the message starts.
        counted: The counts of the write's rows.
        results: The results of all its checks.
        way_out: The message's last line, which says what the user can do.

    Raises:
        DataError: With a line for each thing that is wrong, and with all the results.
    """
    if all(result.passed or result.severity == "warning" for result in results):
        return
    lines = [f"{label}: nothing was written.{_describe_invalid_rows(counted)}"]
    for result in results:
        if result.severity == "error":
            lines += result.message.splitlines()
    raise DataError("\n  ".join(lines) + f"\n{way_out}", results)


def wrong_shape_error(label: str, problems: Sequence[str], way_out: str) -> SchemaError:
    """Return the error for rows whose columns or types do not fit the table, whatever their values.

    Args:
        label: The table's name, with which the message starts.
        problems: One line for each column that does not fit.
        way_out: The message's last line, which says what the user can do.
    """
    message = "\n  ".join([f"{label}: nothing was written.", *problems]) + f"\n{way_out}"
    result = CheckResult(SCHEMA, False, "error", "\n".join(problems), len(problems))
    return SchemaError(message, [result])


def format_list(names: Sequence[str], most: int = 5) -> str:
    """Return names as a list for a message, such as "a, b and more". Repeats are left out.

    Args:
        names: The names, in the order in which they are shown.
        most: How many are shown before "and more".
    """
    distinct = list(dict.fromkeys(names))
    text = ", ".join(distinct[:most])
    if len(distinct) > most:
        text += " and more"
    return text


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
    """Add a planner's remarks to the outcome of its run.

    Args:
        outcome: Is changed in place. Its counts grow, and a check's result joins its earlier one.
        remarks: What the planner has returned or yielded.
    """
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
    if remarks.checks is not None:
        outcome.checks = _merge_with_earlier(outcome.checks, remarks.checks)


def merge_check_results(earlier: CheckResult, later: CheckResult) -> CheckResult:
    """Return one result for two runs of the same check, as when a run writes several batches.

    It fails if either does. If both fail, their counts add up and their messages are joined.
    """
    if earlier.passed:
        return later
    if later.passed:
        return earlier
    lines = f"{earlier.message}\n{later.message}".splitlines()
    message = "\n".join(dict.fromkeys(lines[-_MAX_MERGED_LINES:]))
    fates = tuple(sorted({*earlier.fates, *later.fates}))
    return replace(later, message=message, count=earlier.count + later.count, fates=fates)


def _merge_with_earlier(
    earlier_results: Sequence[CheckResult], results: Sequence[CheckResult]
) -> list[CheckResult]:
    """Return the latest write's results, each joined with the run's earlier one of its name.

    An earlier result of a check that the latest write does not report is dropped.
    """
    earlier_by_name = {result.name: result for result in earlier_results}
    joined = []
    for result in results:
        if result.name in earlier_by_name:
            joined.append(merge_check_results(earlier_by_name[result.name], result))
        else:
            joined.append(result)
    return joined


def _describe_invalid_rows(counted: Tally) -> str:
    """Return a sentence such as " 3 of 1,204 rows are invalid, in a.csv." for an error.

    The total is that of the whole write, which may have other files too. The sentence is empty if
    no single row is why the write fails, as when only a key is repeated.
    """
    failing = [breach for breach in counted.breaches if breach.rule.action == "fail"]
    if not failing or not counted.rejected:
        return ""
    files: list[str] = []
    for breach in failing:
        files += breach.files
    file_list = format_list(files)
    where = f", in {file_list}" if file_list else ""
    return f" {counted.rejected:,} of {counted.total:,} rows are invalid{where}."


def _summarize_breaches(name: str, breaches: list[Breach]) -> CheckResult:
    """Return one check's result from its breaches. It is an error if any of them fails a write."""
    if not breaches:
        return CheckResult(name, True)
    lines = []
    samples: list[str] = []
    for breach in breaches:
        line = f"{breach}{_ENDINGS[breach.rule.action]}"
        if breach.files:
            line += f" in {format_list(breach.places or breach.files)}"
        lines.append(line)
        samples += breach.samples
    examples = [breach.example for breach in breaches if breach.example]
    stops_write = any(breach.rule.action == "fail" for breach in breaches)
    return CheckResult(
        name,
        passed=False,
        severity="error" if stops_write else "warning",
        message="\n".join(lines),
        count=sum(breach.count for breach in breaches),
        samples=tuple(samples[:_MAX_SAMPLES]),
        examples=tuple(examples[:_MAX_SAMPLES]),
        fates=() if stops_write else tuple(sorted({_fate_of(breach.rule) for breach in breaches})),
    )


def _fate_of(rule: Rule) -> Fate:
    """Return where the rows are that have broken a rule, and have not refused their write."""
    if rule.action == "quarantine":
        return "quarantined"
    return "stored"
