"""The sensor that evaluates the checks `freshness` and `every` while nothing runs.

These change without a run: a table grows old, or a period falls due.
Only such a change goes to the check history, so that ticks do not flood it.
"""

import json
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import dagster as dg

from dkops_assets.bronze.periods.check import build_period_check
from dkops_assets.bronze.periods.punctuality import Punctuality, expects_periods, judge_periods
from dkops_assets.contracts.models.base import parse_duration
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.orchestration.health.records import (
    has_changed,
    is_news,
    is_skipped,
    read_check_records,
)
from dkops_assets.orchestration.names import dagster_check_names
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.results import build_check_evaluation
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.alerts import announce_freshness, announce_missing_periods
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS, TimeBudget
from dkops_assets.runner.checks import check_stored
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.state.check_history import CheckBatch
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import FRESHNESS

_REPEAT_SECONDS = 3600
_HISTORY_SECONDS = 10  # Together with TICK_SECONDS, this stays within a tick.
# The key, in the freshness sensor's cursor, of the position at which the next tick starts.
_START_POSITION = ""


def build_freshness_sensor(scope: Scope) -> dg.SensorDefinition:
    """Return the sensor that evaluates the checks `freshness` and `every`, and alerts."""

    @dg.sensor(
        name=scope.qualify_name("freshness_sensor"),
        description="Looks for late tables and missing periods, whether or not anything runs.",
        minimum_interval_seconds=scope.project.settings.environment.sensor_seconds("freshness"),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def freshness_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        return _FreshnessTick(context, scope).evaluate()

    return freshness_sensor


class _FreshnessTick:
    """One evaluation of the freshness sensor.

    The cursor has three values for each table: whether it passed when it was last reported, when
    that was, and since when the sensor has watched it.
    """

    def __init__(self, context: dg.SensorEvaluationContext, scope: Scope) -> None:
        self._context = context
        self._scope = scope
        self._engine = Engine(scope.project)
        self._budget = TimeBudget(TICK_SECONDS)
        self._now = time.time()
        self._cursor = json.loads(context.cursor or "{}")
        self._evaluations: list[dg.AssetCheckEvaluation] = []
        self._changes = CheckBatch()

    def evaluate(self) -> dg.SensorResult:
        """Check the tables in turn until the time is up, and return the results worth recording."""
        entities = self._scope.entities
        keys = [key for key, entity in entities.items() if entity.table.freshness]
        last_records = _read_last_records(self._context.instance, self._scope, keys, FRESHNESS)
        keys += [key for key in entities if expects_periods(entities[key]) and key not in keys]
        start = self._cursor.pop(_START_POSITION, 0)
        problems = []
        for position in range(start, start + len(keys)):
            key = keys[position % len(keys)]
            try:
                self._scope.project.require_loaded(entities[key])
                if expects_periods(entities[key]):
                    self._check_periods(entities[key])
                if entities[key].table.freshness:
                    self._check_table(entities[key], last_records.get(key))
            except DkopsError as error:
                problem = word_for_ui(self._scope, f"{key}: {error}")
                problems.append(problem)
                self._context.log.warning(problem)
            except TimeoutError:
                problems.append(
                    f"{key} did not answer in time. The next tick starts with the table after it."
                )
                self._cursor[_START_POSITION] = (position + 1) % len(keys)
                break
        record_changes(self._context, self._engine, self._changes)
        self._engine.close()

        reason = None
        if problems:
            reason = "\n".join(problems)
        elif not self._evaluations:
            reason = "No table's freshness has changed."
        return dg.SensorResult(
            asset_events=list(self._evaluations),
            skip_reason=reason,
            cursor=json.dumps(self._cursor),
        )

    def _check_table(self, entity: Entity, last_record: Any) -> None:
        """Evaluate one table's freshness, keep the result if it is news, and alert if need be.

        A result is news if it differs from the last one reported, if that report is an hour old,
        or if Dagster's `last_record` of the check shows the check as skipped.
        """
        instance = self._context.instance
        cursor_key = str(entity.key)
        last_passed, reported_at, watched_since = self._cursor.get(cursor_key, (None, 0, self._now))
        checks = self._budget.run(partial(check_stored, self._engine, entity, [FRESHNESS], []))
        for check in checks:
            has_been_failing = last_passed is False
            if check.passed == has_been_failing:
                self._changes.add(entity.key, [check], run_id=None)
            is_old = self._now > reported_at + _REPEAT_SECONDS
            if last_passed != check.passed or is_old or is_skipped(instance, last_record):
                asset = self._scope.asset_key(entity.key)
                self._evaluations.append(build_check_evaluation(asset, FRESHNESS, check))
                self._cursor[cursor_key] = (check.passed, self._now, watched_since)
            if not check.passed:
                watched_seconds = self._now - watched_since
                is_awaited = partial(_is_awaiting_first_load, self._engine, entity, watched_seconds)
                if self._budget.run(is_awaited):
                    continue
            announce = partial(announce_freshness, self._scope.project, instance, entity, check)
            self._budget.run(announce)

    def _check_periods(self, entity: Entity) -> None:
        """Evaluate a feed's check `every`, keep the result if Dagster lacks it, and alert."""
        instance = self._context.instance
        project = self._scope.project
        punctuality = self._budget.run(partial(_judge_stored_periods, self._engine, entity))
        check = build_period_check(entity, project.label(entity.file), punctuality)
        check = replace(check, message=word_for_ui(self._scope, check.message))
        name = dagster_check_names(entity)[check.name]
        evaluation = build_check_evaluation(self._scope.asset_key(entity.key), name, check)
        record = _read_last_records(instance, self._scope, [entity.key], name).get(entity.key)
        if is_news(instance, record, evaluation):
            self._evaluations.append(evaluation)
            if has_changed(record, evaluation):
                self._changes.add(entity.key, [check], run_id=None)
        missing = punctuality.missing
        self._budget.run(partial(announce_missing_periods, project, instance, entity, missing))


def _judge_stored_periods(engine: Engine, entity: Entity) -> Punctuality:
    """Return what came of a feed's expected periods, by its saved ledger and the clock."""
    with engine.errors():
        view, _ = load_read_only_view(engine, entity)
        return judge_periods(view)


def _is_awaiting_first_load(engine: Engine, entity: Entity, watched_seconds: float) -> bool:
    """Tell whether a table does not exist yet, and is too new for anyone to be alerted.

    A new table has as long as its `freshness` to appear.
    """
    if watched_seconds > parse_duration(str(entity.table.freshness)).total_seconds():
        return False
    with engine.errors():
        return not open_table(engine, engine.project.locate(entity).place)


def record_changes(
    context: dg.SensorEvaluationContext, engine: Engine, changes: CheckBatch
) -> None:
    """Add a tick's changed results to the check history. A failure is logged, and stops nothing."""
    try:
        warning = TimeBudget(_HISTORY_SECONDS).run(partial(changes.write, engine))
    except TimeoutError:
        warning = "The check history did not answer in time, and may lack this tick's results."
    if warning:
        context.log.warning(warning)


def _read_last_records(
    instance: dg.DagsterInstance, scope: Scope, keys: Iterable[Key], check_name: str
) -> dict[Key, Any]:
    """Return Dagster's last record of the named check, for each of these tables that has one."""
    key_of_check = {dg.AssetCheckKey(scope.asset_key(key), check_name): key for key in keys}
    records = read_check_records(instance, key_of_check)
    return {key_of_check[check]: record for check, record in records.items()}
