"""Tells the webhook of failed runs, broken contracts, late tables and missing periods, once each.

`dkops run` announces its own run, the alert sensor the other failed runs and the broken contracts,
and the freshness sensor announces tables. What has been sent is kept in Dagster's instance: in a
run's tags, or else in the daemon's key-value storage.
"""

import json
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import dagster as dg

from dkops_assets.bronze.periods.check import describe_missing_periods
from dkops_assets.errors import DkopsError, EngineError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.health.findings import list_errors_of_location
from dkops_assets.orchestration.local.run_plan import read_run_plan
from dkops_assets.orchestration.names import short_hash
from dkops_assets.orchestration.repairs.jobs import REPAIR_JOB_NAMES
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS
from dkops_assets.orchestration.sensors.webhook import POST_SECONDS, post_alert
from dkops_assets.validation.outcome import CheckResult

# A run's tags: the state of its alert, and the id of the run that this state is about.
_ALERT_TAG = "dkops/alert"
_RUN_TAG = "dkops/alert_run"
# The states. The sensor posts only for a run that has no state, or is unsent.
_SENT = "sent"
_UNSENT = "unsent"
BY_COMMAND = "by_command"  # `dkops run` posts this run's alert itself.

_GIVE_UP_SECONDS = 24 * 3600
_MOST_REJECTIONS_A_TICK = 3
_MOST_PERIODS_AN_ALERT = 100
_MOST_FILES_AN_ALERT = 20


def build_alert_tags(run_id: str, state: str) -> dict[str, str]:
    """Return the tags that record the state of a run's alert."""
    return {_ALERT_TAG: state, _RUN_TAG: run_id}


def announce_failure(
    project: Project,
    instance: dg.DagsterInstance,
    run_id: str,
    own_errors: Mapping[str, str] | None = None,
) -> None:
    """Post a failed run's errors to the webhook, if there is one, and tag the run as announced.

    Args:
        project: Has the webhook.
        instance: Has the run's log, whose errors are worded for Dagster's UI.
        run_id: The run.
        own_errors: By step, the errors to post instead, as `dkops run` has printed them.

    Raises:
        EngineError: The webhook did not take the alert. The run is then tagged as unsent, so that
            the alert sensor tries again.
    """
    settings = project.settings
    if not settings.environment.alerts.webhook:
        return
    step_errors = read_step_errors(instance, run_id) | dict(own_errors or {})
    failures = {step: settings.redact(error) for step, error in step_errors.items()}
    reasons = "\n".join(dict.fromkeys(failures.values()))
    if not reasons:
        reasons = "It ended outside any step: see its log in Dagster."
    text = f"Run {run_id[:8]} failed.\n{reasons}"
    try:
        post_alert(settings, instance, "run_failed", text, run_id=run_id, failures=failures)
    except EngineError:
        instance.add_run_tags(run_id, build_alert_tags(run_id, _UNSENT))
        raise
    instance.add_run_tags(run_id, build_alert_tags(run_id, _SENT))


def announce_freshness(
    project: Project, instance: dg.DagsterInstance, entity: Entity, check: CheckResult
) -> None:
    """Post when a table fails its freshness check, and not again until it has passed.

    Args:
        project: Has the webhook. Without one, nothing happens.
        instance: Stores each table's state: "fresh", "stale" once that has been announced, or the
            time of the first attempt while the alert is undelivered.
        entity: The table.
        check: The latest result of its freshness check.

    Raises:
        EngineError: The webhook did not take the alert. Later calls try again for a day.
    """
    if not project.settings.environment.alerts.webhook:
        return
    storage = instance.daemon_cursor_storage
    key = f"dkops/stale/{entity.key}/{short_hash(str(entity.place))}"
    state = "fresh" if check.passed else "stale"
    stored_state = storage.get_cursor_values({key}).get(key, "fresh")
    if stored_state == state:
        return

    first_attempt = time.time()
    # A number, in place of "fresh" or "stale", is the time of the first undelivered attempt.
    if stored_state[0].isdigit():
        first_attempt = float(stored_state)
    if not check.passed and time.time() < first_attempt + _GIVE_UP_SECONDS:
        storage.set_cursor_values({key: str(first_attempt)})
        text = f"{entity.key} is stale. {check.message}"
        fields = {"domain": entity.key.domain, "entity": entity.name}
        post_alert(project.settings, instance, "table_stale", text, **fields)
    storage.set_cursor_values({key: state})


def announce_missing_periods(
    project: Project, instance: dg.DagsterInstance, entity: Entity, missing: Sequence[str]
) -> None:
    """Post one alert for all of a feed's missing periods that no alert has named yet.

    A period is forgotten once it is delivered, so it is announced again if it is then retracted.

    Args:
        project: Has the webhook. Without one, nothing happens.
        instance: Stores the periods that have been announced, and are still missing.
        entity: The Bronze table.
        missing: The labels of all its overdue periods, oldest first.

    Raises:
        EngineError: The webhook did not take the alert. The next call tries again.
    """
    if not project.settings.environment.alerts.webhook:
        return
    storage = instance.daemon_cursor_storage
    key = f"dkops/missing_periods/{entity.key}/{short_hash(str(entity.place))}"
    announced = set(json.loads(storage.get_cursor_values({key}).get(key, "[]")))
    news = [label for label in missing if label not in announced]
    if news:
        text = f"{entity.key} is overdue. {describe_missing_periods(news)}"
        fields = {
            "domain": entity.key.domain,
            "entity": entity.name,
            "periods": news[-_MOST_PERIODS_AN_ALERT:],
            "count": len(news),
        }
        post_alert(project.settings, instance, "period_missing", text, **fields)
    if announced != set(missing):
        storage.set_cursor_values({key: json.dumps(list(missing))})


def _announce_broken_contracts(
    scope: Scope, instance: dg.DagsterInstance, current: Project
) -> None:
    """Post one alert for the files that stop a location's assets, if one of them is newly broken.

    No run may fail to tell of them, as the delivery sensor starts none that cannot succeed.

    Args:
        scope: Has the webhook, which a broken project file may have lost since.
        instance: Stores the files that have been announced, and are still broken.
        current: The project as it loads now.

    Raises:
        EngineError: The webhook did not take the alert. The next call tries again.
    """
    settings = scope.project.settings
    storage = instance.daemon_cursor_storage
    location = repr((str(settings.root), settings.env, scope.domain))
    key = f"dkops/broken_contracts/{short_hash(location)}"
    announced = set(json.loads(storage.get_cursor_values({key}).get(key, "[]")))
    errors = list_errors_of_location(scope, current)
    files = sorted({error.file for error in errors})
    if not announced.issuperset(files):
        text = "\n".join(["A contract cannot be loaded, so its tables wait.", *map(str, errors)])
        named_files = files[:_MOST_FILES_AN_ALERT]
        post_alert(settings, instance, "contract_broken", text, files=named_files, count=len(files))
    if announced != set(files):
        storage.set_cursor_values({key: json.dumps(files)})


def read_step_errors(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    """Return the message of each failed step in a run's log, by the step's name."""
    errors = {}
    for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
        failure = entry.get_dagster_event().step_failure_data
        if failure.user_failure_data and failure.user_failure_data.description:
            message = failure.user_failure_data.description  # The text of a `dg.Failure`.
        elif failure.error:
            # Dagster wraps a step's exception in one of its own.
            message = (failure.error.cause or failure.error).message.strip()
        else:
            message = "The step failed."
        errors[str(entry.step_key)] = message
    return errors


def build_alert_sensor(scope: Scope) -> dg.SensorDefinition:
    """Return the sensor that posts a location's failed runs and broken contracts to the webhook.

    Dagster's own run failure sensor would not try again when the webhook is down.
    """

    @dg.sensor(
        name=scope.qualify_name("alert_sensor"),
        description="Posts each failed run, and each broken contract, to alerts.webhook.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def alert_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        deadline = time.monotonic() + TICK_SECONDS - POST_SECONDS
        problems = []
        try:
            _announce_broken_contracts(scope, context.instance, scope.current_contracts.load())
        except DkopsError as error:
            problems.append(str(error))
            context.log.warning(str(error))
        return _announce_failed_runs(context, scope, deadline, problems)

    return alert_sensor


def _announce_failed_runs(
    context: dg.SensorEvaluationContext, scope: Scope, deadline: float, problems: list[str]
) -> dg.SensorResult:
    """Post as many unannounced failures as one tick has time for.

    The cursor has the time at which each run's alert was last rejected. The longest-waiting go
    first, so that an alert which is always rejected holds up no other.

    Args:
        deadline: The value of `time.monotonic` after which no post starts.
        problems: What has gone wrong in this tick so far.
    """
    stored = json.loads(context.cursor or "{}")
    run_ids = _find_unannounced_runs(context.instance, scope)
    rejected_at = {run_id: stored.get(run_id, 0) for run_id in run_ids}
    posted = 0
    for run_id in sorted(rejected_at, key=lambda run_id: rejected_at[run_id]):
        if time.monotonic() > deadline or len(problems) == _MOST_REJECTIONS_A_TICK:
            break
        try:
            announce_failure(scope.project, context.instance, run_id)
            posted += 1
        except EngineError as error:
            rejected_at[run_id] = time.time()
            problems.append(str(error))
            context.log.warning(str(error))
    reason = "\n".join(dict.fromkeys(problems)) or f"Failed runs posted: {posted}."
    return dg.SensorResult(skip_reason=reason, cursor=json.dumps(rejected_at))


def _find_unannounced_runs(instance: dg.DagsterInstance, scope: Scope) -> list[str]:
    """Return the ids of this location's runs that failed in the last day and still need an alert.

    The oldest comes first.
    """
    our_assets = {scope.asset_key(key) for key in (*scope.entities, *scope.consumers)}
    our_assets |= scope.hand_written
    jobs_without_assets = {scope.qualify_name(name) for name in ("maintain", *REPAIR_JOB_NAMES)}
    since = time.time() - _GIVE_UP_SECONDS
    recently_updated = dg.RunsFilter(
        statuses=[dg.DagsterRunStatus.FAILURE], updated_after=datetime.fromtimestamp(since, UTC)
    )
    run_ids = []
    for record in instance.get_run_records(recently_updated, ascending=True):
        run = record.dagster_run
        # A new tag updates a run too, so the filter alone would let old failures through.
        ended_at = record.end_time or record.create_timestamp.timestamp()
        if ended_at <= since or _is_alert_handled(run):
            continue
        if (
            run.job_name in jobs_without_assets
            or our_assets & read_run_plan(instance, run.run_id).assets
        ):
            run_ids.append(run.run_id)
    return run_ids


def _is_alert_handled(run: dg.DagsterRun) -> bool:
    """Tell whether a run's tags say that its alert was sent, or is left to `dkops run`.

    A re-executed run inherits its parent's tags, which then say nothing about the new run.
    """
    if _RUN_TAG in run.tags:
        has_own_tags = run.tags[_RUN_TAG] == run.run_id
    else:
        has_own_tags = not run.parent_run_id
    return has_own_tags and run.tags.get(_ALERT_TAG, _UNSENT) != _UNSENT
