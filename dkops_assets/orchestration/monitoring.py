"""The sensors that act when nothing arrives: freshness, and alerts on failed runs."""

import json
import time
from datetime import UTC, datetime

import dagster as dg

from dkops_assets.contracts.base import duration
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, EngineError
from dkops_assets.graph.model import Entity
from dkops_assets.orchestration.alerts import ALERT_TAG, UNSENT, announce_failure, announce_freshness
from dkops_assets.orchestration.results import check_evaluation
from dkops_assets.orchestration.scope import Scope
from dkops_assets.runner.checks import check_stored
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import FRESHNESS

_REPEAT_SECONDS = 3600
_ALERT_WINDOW_SECONDS = 24 * 3600


def freshness_sensor(scope: Scope) -> dg.SensorDefinition:
    @dg.sensor(
        name=scope.named("freshness_sensor"),
        description="Evaluates freshness checks, whether or not anything runs.",
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        engine, now = Engine(scope.project), time.time()
        reported, evaluations, problems = json.loads(context.cursor or "{}"), [], []
        for key, entity in scope.entities.items():
            try:
                for check in check_stored(engine, entity, [FRESHNESS], []) if entity.table.freshness else ():
                    passed, at, since = reported.get(str(key), (None, 0, now))
                    if passed != check.passed or now > at + _REPEAT_SECONDS:
                        evaluations.append(check_evaluation(scope.asset(key), FRESHNESS, check))
                        reported[str(key)] = (check.passed, now, since)
                    if check.passed or not _is_awaited(engine, entity, now - since):
                        announce_freshness(scope.project, context.instance, entity, check)
            except DkopsError as error:
                problems.append(engine.settings.redact(f"{key}: {error}"))
                context.log.warning(problems[-1])
        engine.close()
        reason = "\n".join(problems) or (None if evaluations else "No table's freshness has changed.")
        return dg.SensorResult(asset_events=list(evaluations), skip_reason=reason, cursor=json.dumps(reported))

    return sensor


def _is_awaited(engine: Engine, entity: Entity, watched_seconds: float) -> bool:
    """A new table has as long as its freshness to appear before anyone is alerted."""
    if watched_seconds > duration(str(entity.table.freshness)).total_seconds():
        return False
    with engine.errors():
        return not open_table(engine, entity.place)


def alert_sensor(scope: Scope) -> dg.SensorDefinition:
    """Unlike Dagster's run failure sensor, it tries again when the webhook is down."""

    @dg.sensor(
        name=scope.named("alert_sensor"),
        description="Posts each failed run to alerts.webhook.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        assets = {*map(scope.asset, (*scope.entities, *scope.consumers)), *scope.hand_written}
        since = datetime.fromtimestamp(time.time() - _ALERT_WINDOW_SECONDS, UTC)
        failed = context.instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since))
        unsent = [run for run in reversed(failed) if run.tags.get(ALERT_TAG, UNSENT) == UNSENT]
        ours = [run for run in unsent if run.job_name == scope.named("maintain") or assets & _assets(context, run)]
        try:
            for run in ours:
                announce_failure(scope.project, context.instance, run.run_id)
        except EngineError as error:
            context.log.warning(str(error))
            return dg.SkipReason(str(error))
        return dg.SkipReason(f"Failed runs posted: {len(ours)}.")

    return sensor


def _assets(context: dg.SensorEvaluationContext, run: dg.DagsterRun) -> set[dg.AssetKey]:
    """A run of a whole job names its assets only in its plan."""
    named = {*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())}
    if named or not run.execution_plan_snapshot_id:
        return named
    return set(context.instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).asset_selection)
