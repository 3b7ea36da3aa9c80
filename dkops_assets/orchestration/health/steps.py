"""The parts of steps that report `governance` from the contracts alone, and touch no table.

`assets.py` and `definitions.py` use them for consumers, for external tables that declare no check,
and for each step that a file which cannot be loaded must stop.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.orchestration.health.findings import judge_governance, list_stopping_errors
from dkops_assets.orchestration.health.records import is_planned, read_check_records
from dkops_assets.orchestration.names import dagster_check_names
from dkops_assets.orchestration.repairs.advice import restate_check
from dkops_assets.orchestration.results import (
    build_check_evaluation,
    build_check_result,
    report_not_evaluated,
)
from dkops_assets.orchestration.scope import Scope
from dkops_assets.validation.outcome import GOVERNANCE

StepContext = dg.AssetExecutionContext | dg.AssetCheckExecutionContext


def build_governance_spec(scope: Scope, subject: Entity | Consumer) -> dg.AssetCheckSpec:
    """Return the spec of `governance` as an asset's only check. It blocks a consumer's exports."""
    return dg.AssetCheckSpec(
        GOVERNANCE,
        asset=scope.asset_key(subject.node),
        description="The contract can be loaded, and keeps the policy's rules.",
        blocking=subject.node in scope.runnable,
    )


def build_governance_check(scope: Scope, subject: Entity | Consumer) -> dg.AssetsDefinition:
    """Return the `governance` check of a table or a consumer that has no other step."""

    @dg.multi_asset_check(
        name=scope.names.op_name(subject.node), specs=[build_governance_spec(scope, subject)]
    )
    def governance_check(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        check = restate_check(scope, judge_governance(scope.project, subject))
        yield build_check_result(scope.asset_key(subject.node), GOVERNANCE, check, advice={})

    return governance_check


def report_governance(
    context: StepContext, scope: Scope, subject: Entity | Consumer
) -> Iterator[dg.AssetCheckEvaluation | dg.AssetCheckResult]:
    """Yield a subject's `governance` result, if the run selects that check. It fails no step."""
    asset = scope.asset_key(subject.node)
    if dg.AssetCheckKey(asset, GOVERNANCE) not in context.selected_asset_check_keys:
        return
    check = restate_check(scope, judge_governance(scope.project, subject))
    if not check.passed and check.severity == "error":
        yield build_check_evaluation(asset, GOVERNANCE, check)
    else:
        yield build_check_result(asset, GOVERNANCE, check, advice={})


def stop_if_unloadable(
    context: StepContext, scope: Scope, subject: Entity | Consumer
) -> Iterator[dg.AssetCheckEvaluation | dg.AssetCheckResult]:
    """If a file that cannot be loaded stops a subject, yield its failed check and raise Failure."""
    errors = list_stopping_errors(scope.project, subject)
    if not errors:
        return
    yield from report_governance(context, scope, subject)
    other_checks = [key for key in context.selected_asset_check_keys if key.name != GOVERNANCE]
    report_not_evaluated(context.instance, other_checks)
    report_skipped_checks(context, scope, subject)
    raise dg.Failure("\n".join([f"{subject.name} was not run.", *map(str, errors)]))


def report_skipped_checks(context: StepContext, scope: Scope, failed: Entity | Consumer) -> None:
    """Mark as not evaluated the checks of this run's steps that a failed one keeps from starting.

    Dagster would otherwise show them as failed.
    """
    checks: dict[dg.AssetCheckKey, Key] = {}
    for key in scope.find_downstream([failed.node]) - {failed.node}:
        subject = scope.runnable[key]
        names = (
            dagster_check_names(subject).values() if isinstance(subject, Entity) else [GOVERNANCE]
        )
        checks |= {dg.AssetCheckKey(scope.asset_key(key), name): key for name in names}
    awaited = [
        check
        for check, record in read_check_records(context.instance, checks).items()
        if is_planned(record) and record.run_id == context.run.run_id
    ]
    # A failure also passes through the views that the run leaves out.
    passable = {failed.node, *(checks[check] for check in awaited)}
    passable |= {key for key, flow in scope.flows.items() if flow.is_view}
    skipped = scope.find_downstream([failed.node], among=passable)
    report_not_evaluated(context.instance, [check for check in awaited if checks[check] in skipped])
