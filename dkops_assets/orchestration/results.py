"""Outcomes and check results, as Dagster's events."""

from typing import Any

import dagster as dg

from dkops_assets.validation.outcome import CheckResult, Outcome


def outcome_metadata(outcome: Outcome) -> dict[str, Any]:
    details = {
        name: dg.MetadataValue.json(value) if isinstance(value, list | tuple | dict) else value
        for name, value in outcome.details.items()
    }
    metadata = {
        "status": outcome.status,
        "dagster/row_count": outcome.row_count,
        "rows_read": outcome.rows_read,
        "rows_written": outcome.rows_written,
        "rows_quarantined": outcome.rows_quarantined,
        "rows_filtered": outcome.rows_filtered,
        "delta_version": outcome.version,
        "warnings": "\n".join(outcome.warnings) or None,
    }
    return {name: value for name, value in (metadata | details).items() if value is not None}


def check_result(asset: dg.AssetKey, name: str, check: CheckResult) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(asset_key=asset, check_name=name, **_verdict(check))


def check_evaluation(asset: dg.AssetKey, name: str, check: CheckResult) -> dg.AssetCheckEvaluation:
    """For those that report outside an asset's body."""
    return dg.AssetCheckEvaluation(asset_key=asset, check_name=name, **_verdict(check))


def _verdict(check: CheckResult) -> dict[str, Any]:
    metadata = {
        "reason": check.message and dg.MetadataValue.text(check.message),
        "count": check.count and dg.MetadataValue.int(check.count),
        "samples": check.samples and dg.MetadataValue.text(", ".join(check.samples)),
    }
    return {
        "passed": check.passed,
        "severity": dg.AssetCheckSeverity.ERROR if check.severity == "error" else dg.AssetCheckSeverity.WARN,
        "metadata": {name: value for name, value in metadata.items() if value},
    }
