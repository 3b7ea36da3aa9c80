"""Outcomes and check results, as Dagster's events."""

from dataclasses import asdict
from typing import Any

import dagster as dg

from dkops_assets.tables.outcome import FRESHNESS, GOVERNANCE, CheckResult, Outcome

_STANDING = "checks"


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
    return {name: value for name, value in (metadata | details | metadata).items() if value is not None}


def check_result(asset: dg.AssetKey, name: str, check: CheckResult) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(asset_key=asset, check_name=name, **_verdict(check))


def check_evaluation(asset: dg.AssetKey, name: str, check: CheckResult) -> dg.AssetCheckEvaluation:
    """For those that report outside an asset's body."""
    return dg.AssetCheckEvaluation(asset_key=asset, check_name=name, **_verdict(check))


def standing_metadata(checks: list[CheckResult], descriptions: dict[str, str]) -> dict[str, Any]:
    """Keeps, on a materialization, the results that hold until the table's data changes."""
    kept = [check for check in checks if check.name not in (GOVERNANCE, FRESHNESS)]
    return {_STANDING: dg.MetadataValue.json([asdict(c) | {"rule": descriptions.get(c.name)} for c in kept])}


def standing_checks(
    instance: dg.DagsterInstance, asset: dg.AssetKey, outcome: Outcome, descriptions: dict[str, str]
) -> list[CheckResult]:
    """What the last write found. Dagster would otherwise show a failing check as skipped after an idle run."""
    reached = {check.name for check in outcome.checks}
    event = instance.get_latest_materialization_event(asset)
    metadata = event.asset_materialization.metadata if event and event.asset_materialization else {}
    if _STANDING not in metadata or metadata.get("delta_version") != dg.MetadataValue.int(outcome.version or 0):
        return []
    kept: Any = metadata[_STANDING].value
    return [
        CheckResult(c["name"], c["passed"], c["severity"], c["message"], c["count"], tuple(c["samples"]))
        for c in kept
        if c["name"] not in reached and c["rule"] == descriptions.get(c["name"])
    ]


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
