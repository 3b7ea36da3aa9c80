"""The check `every`, which warns for as long as an expected period has no delivery.

A run, a run of checks alone and Dagster's freshness sensor all make it, as it changes by the clock.
"""

from collections.abc import Sequence

from dkops_assets.bronze.periods.punctuality import Punctuality, expects_periods, judge_periods
from dkops_assets.graph.expectations import EVERY, expectation_check_name
from dkops_assets.graph.model import Entity
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.verdict import format_list

_MOST_LISTED_PERIODS = 10


def check_periods(view: TableView[Ledger]) -> CheckResult | None:
    """Check that no period is overdue. Return None for a table without `expect.every`."""
    if not expects_periods(view.entity):
        return None
    return build_period_check(view.entity, view.contract_file, judge_periods(view))


def build_period_check(entity: Entity, contract_file: str, punctuality: Punctuality) -> CheckResult:
    """Return the check `every`. It fails for a missing period, and for a file that names none.

    Args:
        entity: A table with `expect.every`.
        contract_file: The name by which messages call its ingestion contract.
    """
    assert entity.kind.ingest
    column = entity.kind.ingest.contract.expect.period
    missing = punctuality.missing
    lines = []
    if missing:
        way_out = f'If nothing is to come, add the period to "expect.except" in {contract_file}.'
        if len(missing) > _MOST_LISTED_PERIODS:
            way_out = (
                f'If nothing is to come, set "expect.since" or "expect.except" in {contract_file}. '
                'If the feed has ended, remove "expect.every" and its keys.'
            )
        if not column:
            way_out = (
                'Without "expect.period", a file counts for the time of its load, so a late one '
                f'fills no gap. To close one, add it to "expect.except" in {contract_file}.'
            )
        lines.append(f"{describe_missing_periods(missing)} {way_out}")
    if punctuality.unplaced_files:
        advice = (
            "Write periods like 2026-06, 2026-W23, 2026-06-01 or 2026-06-01T13, or make the "
            'column a DATE or TIMESTAMP with a "format".'
        )
        if not entity.kind.ingest.contract.source.path_columns:
            advice = (
                f'It is read from a folder such as "{column}=2026-06-01/", never from the records. '
                f'To read it from the name, set "source.columns_from_path" in {contract_file}.'
            )
        lines.append(
            f'{format_list(punctuality.unplaced_files)}: "{column}" in the path names no single '
            f"period, so the file counts for none. {advice}"
        )
    count = len(missing) + len(punctuality.unplaced_files)
    name = expectation_check_name(entity, EVERY)
    return CheckResult(name, not lines, "warning", "\n".join(lines), count)


def describe_missing_periods(labels: Sequence[str]) -> str:
    """Return a sentence that names missing periods. Of many, it has the first and the latest."""
    if len(labels) <= _MOST_LISTED_PERIODS:
        return f"No delivery was loaded for {', '.join(labels)}."
    half = _MOST_LISTED_PERIODS // 2
    first = ", ".join(labels[:half])
    latest = ", ".join(labels[-half:])
    return (
        f"No delivery was loaded for {len(labels):,} periods. "
        f"The first are {first}, and the latest are {latest}."
    )
