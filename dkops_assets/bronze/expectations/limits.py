"""Compares each delivery or snapshot of a batch with the limits in its contract's `expect`.

`delivery.py` calls this once the records are counted, and refuses the batch if it must. An
*arrival* is one delivery, or all the files of one snapshot. A *shortfall* is an arrival that breaks
a limit, and that nobody has accepted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from dkops_assets.bronze.expectations.arrivals import Arrival, list_arrivals
from dkops_assets.bronze.expectations.usual_sizes import UsualSize, UsualSizes
from dkops_assets.bronze.staging.provenance import Provenance
from dkops_assets.bronze.staging.staged_delivery import Member
from dkops_assets.contracts.models.expectations import Expect
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.graph.expectations import (
    DEFAULT_INVALID_FRACTION,
    FEWEST_RECORDS_FOR_DEFAULT,
    MAX_INVALID_FRACTION,
    MAX_ROWS,
    MIN_ROWS,
    USUAL_ROWS,
    list_limits,
)
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.rules import Tally, format_row_count
from dkops_assets.validation.verdict import format_list

_MOST_LINES = 20  # in the message of one check


@dataclass
class Judgement:
    """What came of comparing a batch with its limits.

    Attributes:
        results: The result of each limit's check.
        shortfalls: For each file of a shortfall, by its label, what identifies the content that
            `dkops accept` would let in.
    """

    results: list[CheckResult] = field(default_factory=list)
    shortfalls: dict[str, str] = field(default_factory=dict)


def judge_limits(
    view: TableView[Ledger],
    contract: IngestionContract,
    provenance: Provenance,
    members: Sequence[Member],
    by_file: Mapping[int, Tally],
) -> Judgement:
    """Judge each arrival of a batch by itself. A source that Spark reads has none.

    Args:
        provenance: The batch's files. Its ledger is told the sizes of those that pass.
        members: The staged files, which know how many records they have.
        by_file: The verdicts' counts by a file's position in the batch. A file may have none.
    """
    ledger = provenance.ledger
    if not ledger or not provenance.files:
        return Judgement()
    ledger.limits.sizes = []  # They would go stale while the contract has no `usual_rows`.
    limits = list_limits(view.entity)
    if not limits:
        return Judgement()
    usual_sizes = None
    if contract.expect.usual_rows:
        usual_sizes = UsualSizes(view, contract)

    judgement = Judgement()
    batch_numbers = {file.entry.id for file in provenance.files}
    lines_by_key: dict[str, list[str]] = {}
    for arrival in list_arrivals(view, provenance, members, by_file):
        problems = {}
        numbers = {file.entry.id for file in arrival.files}
        is_admitted = ledger.limits.use_admission(arrival.content, numbers, batch_numbers)
        if not is_admitted and not all(file.was_loaded for file in arrival.files):
            usual = usual_sizes.find_usual(arrival) if usual_sizes else None
            problems = _find_problems(contract.expect, arrival, usual)

        labels = [file.label for file in arrival.files]
        for key, problem in problems.items():
            lines_by_key.setdefault(key, []).append(f"{format_list(labels)}: {problem}")
        if problems:
            judgement.shortfalls |= dict.fromkeys(labels, arrival.content)
        elif usual_sizes:
            usual_sizes.add(arrival)

    if usual_sizes:
        ledger.limits.sizes = usual_sizes.recent
    for limit in limits:
        judgement.results.append(_build_result(limit.check, lines_by_key.get(limit.key, [])))
    return judgement


def _find_problems(expect: Expect, arrival: Arrival, usual: UsualSize | None) -> dict[str, str]:
    """Return a sentence with the figures for each limit that an arrival breaks, by its key."""
    problems = {}
    too_invalid = _describe_invalid_fraction(expect.max_invalid_fraction, arrival)
    if too_invalid:
        problems[MAX_INVALID_FRACTION] = too_invalid
    rows = format_row_count(arrival.rows)
    if expect.min_rows is not None and arrival.rows < expect.min_rows:
        problems[MIN_ROWS] = f"{rows}, and min_rows is {expect.min_rows:,}."
    if expect.max_rows is not None and arrival.rows > expect.max_rows:
        problems[MAX_ROWS] = f"{rows}, and max_rows is {expect.max_rows:,}."
    if expect.usual_rows and usual:
        least, most = (_multiply(factor, usual.rows) for factor in expect.usual_rows)
        if not least <= arrival.rows <= most:
            problems[USUAL_ROWS] = (
                f"{rows}, and the usual number is {_format_number(Decimal(usual.rows))} "
                f"(the median of {usual.basis}). "
                f"usual_rows allows {_format_number(least)} to {_format_number(most)}."
            )
    return problems


def _describe_invalid_fraction(limit: float | None, arrival: Arrival) -> str | None:
    """Return a sentence if too many records are invalid. A `limit` of None means the default."""
    has_unreadable_file = any(file.is_unreadable for file in arrival.files)
    # Such a file counts as one record, and may have held any number.
    if has_unreadable_file and limit is not None and limit < 1:
        return (
            "a file cannot be read, so any share of the records may be missing, "
            f"and max_invalid_fraction is {limit:g}."
        )
    origin = ""
    if limit is None:
        if arrival.records < FEWEST_RECORDS_FOR_DEFAULT:
            return None
        limit = DEFAULT_INVALID_FRACTION
        origin = " by default"
    if arrival.invalid <= _multiply(limit, arrival.records):
        return None
    percentage = 100 * arrival.invalid / arrival.records
    return (
        f"{arrival.invalid:,} of {arrival.records:,} records are invalid ({percentage:.3g}%), "
        f"and max_invalid_fraction is {limit:g}{origin}."
    )


def _multiply(factor: float, count: float) -> Decimal:
    """Multiply by a factor as the user wrote it. In floats, 0.29 times 100 is less than 29."""
    return Decimal(str(factor)) * Decimal(count)


def _format_number(number: Decimal) -> str:
    """Return a number with thousands marks and no trailing zeros, such as "1,050" or "66.5"."""
    return f"{number.normalize():,f}"


def _build_result(check: str, lines: list[str]) -> CheckResult:
    """Return a limit's result, from a line for each arrival that breaks it."""
    shown = lines[:_MOST_LINES]
    if len(lines) > len(shown):
        shown.append(f"{len(lines) - len(shown):,} more break {check}.")
    return CheckResult(check, not lines, "error", "\n".join(shown))
