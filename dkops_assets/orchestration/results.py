"""Outcomes and check results, as Dagster's events."""

from collections.abc import Iterable
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationPlanned,
)
from dagster._core.instance.utils import RUNLESS_JOB_NAME, RUNLESS_RUN_ID

from dkops_assets.contracts.documents import line_of
from dkops_assets.governance.review import output_field
from dkops_assets.graph.commands import quarantine_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.operations.table_sample import Glance
from dkops_assets.validation.outcome import PRIMARY_KEY, SCHEMA, CheckResult, Outcome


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
        "rows_erased": outcome.rows_erased or None,
        "delta_version": outcome.version,
        "warnings": "\n".join(outcome.warnings) or None,
    }
    return {name: value for name, value in (metadata | details).items() if value is not None}


def glance_metadata(project: Project, entity: Entity, seen: Glance) -> dict[str, Any]:
    metadata: dict[str, Any] = {"rows_in_quarantine": seen.quarantined}
    if seen.quarantined:
        metadata["show_quarantine"] = quarantine_command(project, entity).strip("`")
    if seen.rows:
        schema = dg.TableSchema([dg.TableColumn(name) for name in seen.rows[0]])
        metadata["preview"] = dg.MetadataValue.table(
            [dg.TableRecord(dict(row)) for row in seen.rows], schema
        )
    return metadata


def way_out(
    project: Project, entity: Entity, check: CheckResult, error: str | None = None
) -> dict[str, str]:
    """For a check on rows that failed: where its contract says so, and what to do. The others say it themselves."""
    own = next((other for other in entity.table.checks if other.name == check.name), None)
    if check.passed or not (own or check.name in (SCHEMA, PRIMARY_KEY)):
        return {}
    field = ("checks", own.name) if own else ("columns" if check.name == SCHEMA else PRIMARY_KEY,)
    line = line_of(
        entity.table_file,
        output_field(entity, *field) if entity.table_file == entity.file else field,
    )
    if (
        error and check.severity == "error"
    ):  # its first line and the indented ones repeat the reason
        advice = "\n".join(text for text in error.splitlines()[1:] if not text.startswith("  "))
    elif ", quarantined" in check.message:
        advice = (
            f"{quarantine_command(project, entity)} shows the rows. Deliver them again, mended."
        )
    else:
        advice = ""
    return {
        "contract": f"{project.label(entity.table_file)}:{line or 1}",
        "way_out": advice
        or "The rows are in the table. Mend them at their source, or change the contract.",
    }


def check_result(
    asset: dg.AssetKey, name: str, check: CheckResult, **more: str
) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(asset_key=asset, check_name=name, **_verdict(check, more))


def check_evaluation(
    asset: dg.AssetKey, name: str, check: CheckResult, **more: str
) -> dg.AssetCheckEvaluation:
    """Unlike a result, it can be reported outside an asset's body, and never fails a step."""
    return dg.AssetCheckEvaluation(asset_key=asset, check_name=name, **_verdict(check, more))


def report_not_evaluated(instance: dg.DagsterInstance, keys: Iterable[dg.AssetCheckKey]) -> None:
    """Dagster shows a check that a failed run never reached as failed, and one that is planned in no run as skipped."""
    for key in keys:
        planned = AssetCheckEvaluationPlanned(asset_key=key.asset_key, check_name=key.name)
        kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED
        event = dg.DagsterEvent(kind.value, RUNLESS_JOB_NAME, event_specific_data=planned)
        instance.report_dagster_event(event, RUNLESS_RUN_ID)


def _verdict(check: CheckResult, more: dict[str, str]) -> dict[str, Any]:
    texts = {
        "reason": check.message,
        "samples": ", ".join(check.samples),
        "example": "\n".join(check.examples),
    } | more
    if check.is_earlier:
        texts["evaluated"] = "At the last write. This run wrote nothing, and found nothing new."
    metadata: dict[str, Any] = {
        name: dg.MetadataValue.text(text) for name, text in texts.items() if text
    }
    return {
        "passed": check.passed,
        "severity": dg.AssetCheckSeverity.ERROR
        if check.severity == "error"
        else dg.AssetCheckSeverity.WARN,
        "metadata": metadata
        | ({"count": dg.MetadataValue.int(check.count)} if check.count else {}),
    }
