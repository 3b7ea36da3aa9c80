"""Tells the environment's webhook of failed runs and stale tables, once each."""

import json
import time
from datetime import UTC, datetime

import dagster as dg

from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.names import digest
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS
from dkops_assets.orchestration.sensors.webhook import POST_SECONDS, post
from dkops_assets.validation.outcome import CheckResult

_ALERT_TAG, _RUN_TAG = "dkops/alert", "dkops/alert_run"
_SENT, _UNSENT, BY_COMMAND = "sent", "unsent", "by_command"
_DAY, _FAILURES_A_TICK = 24 * 3600, 3


def alert_tags(run_id: str, state: str) -> dict[str, str]:
    return {_ALERT_TAG: state, _RUN_TAG: run_id}


def announce_failure(project: Project, instance: dg.DagsterInstance, run_id: str) -> None:
    """Raises EngineError if the webhook does not take it. The run is then marked, for the alert sensor to retry."""
    if not project.settings.environment.alerts.webhook:
        return
    failures = {
        step: project.settings.redact(error)
        for step, error in step_errors(instance, run_id).items()
    }
    lines = (
        "\n".join(dict.fromkeys(failures.values()))
        or "It ended outside any step: see its log in Dagster."
    )
    try:
        text = f"Run {run_id[:8]} failed.\n{lines}"
        post(project.settings, instance, "run_failed", text, run_id=run_id, failures=failures)
    except EngineError:
        instance.add_run_tags(run_id, alert_tags(run_id, _UNSENT))
        raise
    instance.add_run_tags(run_id, alert_tags(run_id, _SENT))


def announce_freshness(
    project: Project, instance: dg.DagsterInstance, entity: Entity, check: CheckResult
) -> None:
    """Posts when a table turns stale, and not again until it has been fresh."""
    if not project.settings.environment.alerts.webhook:
        return
    store, key = (
        instance.daemon_cursor_storage,
        f"dkops/stale/{entity.key}/{digest(str(entity.place))}",
    )
    state = "fresh" if check.passed else "stale"
    if (known := store.get_cursor_values({key}).get(key, "fresh")) == state:
        return
    first_tried = float(known) if known[0].isdigit() else time.time()
    if not check.passed and time.time() < first_tried + _DAY:
        store.set_cursor_values({key: str(first_tried)})
        text = f"{entity.key} is stale. {check.message}"
        post(
            project.settings,
            instance,
            "table_stale",
            text,
            domain=entity.key.domain,
            entity=entity.name,
        )
    store.set_cursor_values({key: state})


def step_errors(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    errors = {}
    for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
        data = entry.get_dagster_event().step_failure_data
        said = data.user_failure_data and data.user_failure_data.description
        error = data.error and (data.error.cause or data.error)
        errors[str(entry.step_key)] = said or (
            error.message.strip() if error else "The step failed."
        )
    return errors


def alert_sensor(scope: Scope) -> dg.SensorDefinition:
    """Unlike Dagster's run failure sensor, it tries again when the webhook is down."""

    @dg.sensor(
        name=scope.named("alert_sensor"),
        description="Posts each failed run to alerts.webhook.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        deadline, last_tried = (
            time.monotonic() + TICK_SECONDS - POST_SECONDS,
            json.loads(context.cursor or "{}"),
        )
        tried = {run_id: last_tried.get(run_id, 0) for run_id in _unposted(context, scope)}
        posted, problems = 0, list[str]()
        for run_id in sorted(
            tried, key=tried.__getitem__
        ):  # so that one which is always rejected holds up no other
            if time.monotonic() > deadline or len(problems) == _FAILURES_A_TICK:
                break
            try:
                announce_failure(scope.project, context.instance, run_id)
                posted += 1
            except EngineError as error:
                tried[run_id] = time.time()
                problems.append(str(error))
                context.log.warning(problems[-1])
        reason = "\n".join(dict.fromkeys(problems)) or f"Failed runs posted: {posted}."
        return dg.SensorResult(skip_reason=reason, cursor=json.dumps(tried))

    return sensor


def _unposted(context: dg.SensorEvaluationContext, scope: Scope) -> list[str]:
    """This location's runs that failed in the last day, oldest first."""
    assets, since = (
        {*map(scope.asset, (*scope.entities, *scope.consumers)), *scope.hand_written},
        time.time() - _DAY,
    )
    recent = dg.RunsFilter(
        statuses=[dg.DagsterRunStatus.FAILURE], updated_after=datetime.fromtimestamp(since, UTC)
    )
    records = context.instance.get_run_records(recent, ascending=True)
    runs = [
        record.dagster_run
        for record in records
        if (record.end_time or record.create_timestamp.timestamp()) > since
    ]
    return [
        run.run_id
        for run in runs
        if not _is_dealt_with(run)
        and (run.job_name == scope.named("maintain") or assets & _assets(context, run))
    ]


def _is_dealt_with(run: dg.DagsterRun) -> bool:
    """A re-executed run inherits its parent's tags, so they name the run that they are about."""
    is_about_it = (
        run.tags[_RUN_TAG] == run.run_id if _RUN_TAG in run.tags else not run.parent_run_id
    )
    return is_about_it and run.tags.get(_ALERT_TAG, _UNSENT) != _UNSENT


def _assets(context: dg.SensorEvaluationContext, run: dg.DagsterRun) -> set[dg.AssetKey]:
    """A run of a whole job names its assets only in its plan."""
    named = {
        *(run.asset_selection or ()),
        *(check.asset_key for check in run.asset_check_selection or ()),
    }
    if named or not run.execution_plan_snapshot_id:
        return named
    return set(
        context.instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).asset_selection
    )
