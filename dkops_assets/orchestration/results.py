"""Turns what a step did into Dagster's metadata and check events.

`assets.py`, `resources.py` and the sensors call this module. An outcome says what a run did to one
table, and holds the results of its checks.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

# Dagster has no public call that marks a check as not evaluated: see `report_not_evaluated`.
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationPlanned,
)
from dagster._core.instance.utils import RUNLESS_JOB_NAME, RUNLESS_RUN_ID

from dkops_assets.contracts.documents import find_field_line
from dkops_assets.governance.review import output_field
from dkops_assets.graph.commands import quarantine_command
from dkops_assets.graph.expectations import list_limits
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.validation.outcome import PRIMARY_KEY, SCHEMA, CheckResult, Outcome


def build_outcome_metadata(outcome: Outcome) -> dict[str, Any]:
    """Return the counts, warnings and details of a materialization. Unknown ones are left out."""
    metadata: dict[str, Any] = {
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
    for name, value in outcome.details.items():
        if isinstance(value, list | tuple | dict):
            metadata[name] = dg.MetadataValue.json(value)
        else:
            metadata[name] = value
    return {name: value for name, value in metadata.items() if value is not None}


def build_advice_metadata(
    project: Project, entity: Entity, check: CheckResult, error: str | None
) -> dict[str, str]:
    """Return, for a failed check on rows, the line of its contract and what to do about it.

    A limit of `expect` gets only the advice of the refusal. The result is empty for a check that
    passed, and for those such as freshness and governance whose own message has the advice.

    Args:
        project: The whole project.
        entity: The table that was checked.
        check: The check's result.
        error: The message with which the write was refused, if it was.
    """
    if check.passed:
        return {}
    if any(limit.check == check.name for limit in list_limits(entity)):
        return {"way_out": _extract_advice(error or "")}
    field: tuple[str | int, ...]
    if any(declared.name == check.name for declared in entity.table.checks):
        field = ("checks", check.name)
    elif check.name == SCHEMA:
        field = ("columns",)
    elif check.name == PRIMARY_KEY:
        field = (PRIMARY_KEY,)
    else:
        return {}
    if entity.table_file == entity.file:  # A flow's contract has the table under its outputs.
        field = output_field(entity, *field)
    line = find_field_line(entity.table_file, field)
    return {
        "contract": f"{project.label(entity.table_file)}:{line or 1}",
        "way_out": _choose_advice(project, entity, check, error),
    }


def _extract_advice(error: str) -> str:
    """Return a refusal's advice: all but its first line and its indented lines, which say why."""
    return "\n".join(line for line in error.splitlines()[1:] if not line.startswith("  "))


def _choose_advice(project: Project, entity: Entity, check: CheckResult, error: str | None) -> str:
    """Return what to do about rows that failed a check, and were refused, quarantined or kept."""
    refusal_advice = _extract_advice(error or "")
    if refusal_advice and check.severity == "error":
        return refusal_advice
    command = quarantine_command(project, entity)
    where = f"quarantined_rows has the newest rows, and {command} shows all."
    advice_by_fate = {
        "stored": "The rows are in the table. Mend them at their source, or change the contract.",
        "quarantined": f"{where} Deliver them again, mended.",
        "waiting": (
            f"{where} Deliver their parents, and the next run moves the rows into the table."
        ),
    }
    if not entity.kind.promotion:  # Gold's quarantine does not say who wrote a row.
        advice_by_fate["waiting"] = (
            f"{where} Deliver their parents, and the next run writes those that "
            "the flow gives. Write any that came from a TableWriter again."
        )
    return "\n".join(advice_by_fate[fate] for fate in check.fates or ["stored"])


def build_check_result(
    asset: dg.AssetKey, name: str, check: CheckResult, advice: Mapping[str, str]
) -> dg.AssetCheckResult:
    """Return a check's result for an asset's body to yield. A blocking failure fails the step.

    Args:
        asset: The asset that was checked.
        name: The check's name in Dagster.
        check: The result.
        advice: Further texts for the metadata.
    """
    return dg.AssetCheckResult(asset_key=asset, check_name=name, **_check_fields(check, advice))


def build_check_evaluation(
    asset: dg.AssetKey, name: str, check: CheckResult, advice: Mapping[str, str] | None = None
) -> dg.AssetCheckEvaluation:
    """Return a check's result as an event that fails no step, and that a sensor can report too.

    Args:
        asset: The asset that was checked.
        name: The check's name in Dagster.
        check: The result.
        advice: Further texts for the metadata.
    """
    fields = _check_fields(check, advice or {})
    return dg.AssetCheckEvaluation(asset_key=asset, check_name=name, **fields)


def report_not_evaluated(instance: dg.DagsterInstance, keys: Iterable[dg.AssetCheckKey]) -> None:
    """Make Dagster show these checks as not evaluated.

    Dagster shows a check that a failed run never reached as failed, which would be wrong. It shows
    one that is planned outside any run as skipped, so such a plan is recorded for each.
    """
    event_type = dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED
    for key in keys:
        planned = AssetCheckEvaluationPlanned(asset_key=key.asset_key, check_name=key.name)
        event = dg.DagsterEvent(event_type.value, RUNLESS_JOB_NAME, event_specific_data=planned)
        instance.report_dagster_event(event, RUNLESS_RUN_ID)


def _check_fields(check: CheckResult, advice: Mapping[str, str]) -> dict[str, Any]:
    """Return the arguments that Dagster's results and evaluations of checks have in common."""
    texts = {
        "reason": check.message,
        "samples": ", ".join(check.samples),
        "example": "\n".join(check.examples),
        **advice,
    }
    if check.is_earlier:
        texts["evaluated"] = "At the last write. This run wrote nothing, and found nothing new."
    metadata: dict[str, Any] = {
        name: dg.MetadataValue.text(text) for name, text in texts.items() if text
    }
    if check.count:
        metadata["count"] = dg.MetadataValue.int(check.count)
    severity = dg.AssetCheckSeverity.WARN
    if check.severity == "error":
        severity = dg.AssetCheckSeverity.ERROR
    return {"passed": check.passed, "severity": severity, "metadata": metadata}
