"""The sensors that evaluate checks when nothing runs: freshness and governance."""

import json
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import dagster as dg

from dkops_assets.contracts.models.base import duration
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.orchestration.results import check_evaluation
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.alerts import announce_freshness
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS, Budget
from dkops_assets.runner.checks import check_stored, governance
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import FRESHNESS, GOVERNANCE

_REPEAT_SECONDS = 3600
_EVALUATIONS_A_TICK = 300
_NEXT = ""  # in the freshness sensor's cursor: the table that the last tick had no time for


def freshness_sensor(scope: Scope) -> dg.SensorDefinition:
    @dg.sensor(
        name=scope.named("freshness_sensor"),
        description="Evaluates freshness checks, whether or not anything runs.",
        minimum_interval_seconds=scope.project.settings.environment.sensor_seconds("freshness"),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        engine, budget, now = Engine(scope.project), Budget(TICK_SECONDS), time.time()
        reported, evaluations, problems = json.loads(context.cursor or "{}"), [], []
        keys = [key for key, entity in scope.entities.items() if entity.table.freshness]
        shown, start = _shown(context, scope, keys, FRESHNESS), reported.pop(_NEXT, 0)
        for turn in range(start, start + len(keys)):
            key = keys[turn % len(keys)]
            entity, (passed, at, since) = (
                scope.entities[key],
                reported.get(str(key), (None, 0, now)),
            )
            try:
                for check in budget.spend(partial(check_stored, engine, entity, [FRESHNESS], [])):
                    if (
                        passed != check.passed
                        or now > at + _REPEAT_SECONDS
                        or _is_skipped(context.instance, shown.get(key))
                    ):
                        evaluations.append(check_evaluation(scope.asset(key), FRESHNESS, check))
                        reported[str(key)] = (check.passed, now, since)
                    if check.passed or not budget.spend(
                        partial(_is_awaited, engine, entity, now - since)
                    ):
                        budget.spend(
                            partial(
                                announce_freshness, scope.project, context.instance, entity, check
                            )
                        )
            except DkopsError as error:
                problems.append(engine.settings.redact(f"{key}: {error}"))
                context.log.warning(problems[-1])
            except TimeoutError:
                problems.append(
                    f"{key} did not answer in time. The next tick starts with the table after it."
                )
                reported[_NEXT] = (turn + 1) % len(keys)
                break
        engine.close()
        reason = "\n".join(problems) or (
            None if evaluations else "No table's freshness has changed."
        )
        return dg.SensorResult(
            asset_events=list(evaluations), skip_reason=reason, cursor=json.dumps(reported)
        )

    return sensor


def governance_sensor(scope: Scope) -> dg.SensorDefinition:
    @dg.sensor(
        name=scope.named("governance_sensor"),
        description="Keeps the governance checks true to the contracts, without a run. It reads no table.",
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        engine, shown, evaluations = (
            Engine(scope.project),
            _shown(context, scope, scope.checked, GOVERNANCE),
            [],
        )
        for key, entity in scope.checked.items():
            findings = scope.report.of(key) if entity.external else scope.report.for_write(key)
            new = check_evaluation(
                scope.asset(key), GOVERNANCE, governance(engine, entity, findings)
            )
            last = shown.get(key)
            is_current = last and (_is_planned(last) or last.evaluation.metadata == new.metadata)
            if not is_current or _is_skipped(context.instance, last):
                evaluations.append(new)
        reason = None if evaluations else "No finding has changed."
        return dg.SensorResult(
            asset_events=list(evaluations[:_EVALUATIONS_A_TICK]), skip_reason=reason
        )

    return sensor


def _shown(
    context: dg.SensorEvaluationContext, scope: Scope, keys: Iterable[Key], name: str
) -> dict[Key, Any]:
    """Dagster's last record of that check, for each table that has one."""
    checks = {dg.AssetCheckKey(scope.asset(key), name): key for key in keys}
    records = context.instance.event_log_storage.get_latest_asset_check_execution_by_key(
        list(checks)
    )
    return {checks[check]: record for check, record in records.items()}


def _is_planned(record: Any) -> bool:
    return bool(record and record.status.value == "PLANNED")


def _is_skipped(instance: dg.DagsterInstance, record: Any) -> bool:
    """Planned, and in no run that may still evaluate it."""
    if not _is_planned(record):
        return False
    return (
        not record.run_id or not (run := instance.get_run_by_id(record.run_id)) or run.is_finished
    )


def _is_awaited(engine: Engine, entity: Entity, watched_seconds: float) -> bool:
    """A new table has as long as its freshness to appear before anyone is alerted."""
    if watched_seconds > duration(str(entity.table.freshness)).total_seconds():
        return False
    with engine.errors():
        return not open_table(engine, entity.place)
