"""The sensor that keeps what Dagster shows true to the contracts on disk, while nothing runs.

It reports each `governance` check that has changed, and runs again what a mistake made fail once
that is mended. It also records a materialization of each consumer without exports when its inputs
have one, as no run ever does, and Dagster would count the consumer as missing.
"""

import time
from contextlib import closing
from typing import Any

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.health.findings import judge_governance
from dkops_assets.orchestration.health.records import (
    has_changed,
    is_news,
    is_planned,
    read_asset_entries,
    read_check_records,
)
from dkops_assets.orchestration.repairs.advice import restate_check
from dkops_assets.orchestration.results import build_check_evaluation
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.check_sensors import record_changes
from dkops_assets.orchestration.sensors.delivery_sensor import build_sensor_run_config
from dkops_assets.orchestration.sensors.history import is_run_alive
from dkops_assets.state.check_history import CheckBatch
from dkops_assets.validation.outcome import GOVERNANCE, CheckResult

_MOST_EVALUATIONS_A_TICK = 300
_NEEDS_RELOAD = CheckResult(
    GOVERNANCE,
    passed=False,
    message=(
        "The contracts load again. Reload the code location: it was loaded while they did not, "
        "and until then its sensors do not watch this asset."
    ),
)


def build_governance_sensor(scope: Scope) -> dg.SensorDefinition:
    """Return the sensor that reports each asset's governance check whenever its result changes."""
    assets = [scope.asset_key(key) for key in scope.runnable]

    @dg.sensor(
        name=scope.qualify_name("governance_sensor"),
        description=(
            "Keeps the governance checks true to the contracts, and runs again what a mistake "
            "in them made fail, once it is mended. It reads no table."
        ),
        asset_selection=dg.AssetSelection.assets(*assets) if assets else None,
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def governance_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        return _GovernanceTick(context, scope, scope.current_contracts.load()).evaluate()

    return governance_sensor


def build_waiting_sensor(sensor: dg.SensorDefinition, project: Project) -> dg.SensorDefinition:
    """Return a sensor that does nothing, to keep another's name and cursor while that must not run.

    That is while the project file or the policy cannot be loaded, and no place or class is known.
    """
    errors = map(str, project.unloadable[None])
    reason = "\n".join(["Waiting for the project's files to be mended.", *errors])

    @dg.sensor(
        name=sensor.name,
        description=sensor.description,
        minimum_interval_seconds=sensor.minimum_interval_seconds,
        default_status=sensor.default_status,
    )
    def waiting_sensor() -> dg.SkipReason:
        return dg.SkipReason(reason)

    return waiting_sensor


class _GovernanceTick:
    """One evaluation of the governance sensor. It needs no cursor, as it asks Dagster's records."""

    def __init__(self, context: dg.SensorEvaluationContext, scope: Scope, current: Project) -> None:
        self._context = context
        self._scope = scope
        self._current = current
        self._subjects: dict[Key, Entity | Consumer] = {**scope.entities, **scope.consumers}
        keys = set(self._subjects)
        for consumer in scope.consumers.values():
            keys.update(consumer.upstream)
        self._entries = read_asset_entries(context.instance, map(scope.asset_key, keys))
        self._runs: dict[str, dg.DagsterRun | None] = {}

    def evaluate(self) -> dg.SensorResult:
        """Return the results that Dagster lacks, and a run for the assets that are mended."""
        assets = {key: self._scope.asset_key(key) for key in self._subjects}
        checks = {key: dg.AssetCheckKey(asset, GOVERNANCE) for key, asset in assets.items()}
        records = read_check_records(self._context.instance, checks.values())
        evaluations = []
        changes = CheckBatch()
        mended = []
        for key, subject in self._subjects.items():
            record = records.get(checks[key])
            check = self._judge(subject)
            evaluation = build_check_evaluation(assets[key], GOVERNANCE, check)
            if _shows_error(record) and not _is_error(check):
                run = self._find_unmaterializing_run(key)
                if run and is_run_alive(self._context.instance, run):
                    continue  # The check stays red, so that a later tick sees how the run ended.
                mended.append(key)
            if not _is_error(check) and self._has_new_inputs(subject):
                self._materialize_consumer(assets[key])
            is_hidden = self._is_hidden(key, record)
            if is_hidden or is_news(self._context.instance, record, evaluation):
                evaluations.append(evaluation)
                if isinstance(subject, Entity) and has_changed(record, evaluation):
                    changes.add(key, [check], run_id=None)
            if len(evaluations) == _MOST_EVALUATIONS_A_TICK:
                break

        if None not in self._current.unloadable:  # Else the history's place may not be known.
            with closing(Engine(self._current)) as engine:
                record_changes(self._context, engine, changes)
        if evaluations:
            self._wait_for_next_second()
        return dg.SensorResult(
            run_requests=self._request_rerun(mended),
            asset_events=list(evaluations),
            skip_reason=None if evaluations else "No finding has changed.",
        )

    def _judge(self, subject: Entity | Consumer) -> CheckResult:
        """Return a subject's check under the contracts that are on disk now."""
        check = judge_governance(self._scope.project, subject, self._current)
        if not _is_error(check) and self._scope.project.is_stand_in(subject):
            return _NEEDS_RELOAD
        return restate_check(self._scope, check)

    def _find_last_materialization(self, key: Key) -> dg.EventLogEntry | None:
        entry = self._entries.get(self._scope.asset_key(key))
        return entry.last_materialization if entry else None

    def _find_unmaterializing_run(self, key: Key) -> dg.DagsterRun | None:
        """Return the last run that selected an asset, unless it was materialized then or since."""
        entry = self._entries.get(self._scope.asset_key(key))
        if not entry or not entry.last_run_id:
            return None
        if entry.last_materialization and entry.last_materialization.run_id == entry.last_run_id:
            return None
        if entry.last_run_id not in self._runs:
            self._runs[entry.last_run_id] = self._context.instance.get_run_by_id(entry.last_run_id)
        return self._runs[entry.last_run_id]

    def _is_hidden(self, key: Key, record: Any) -> bool:
        """Tell whether Dagster hides a check's result, as older than the last materialization."""
        last = self._find_last_materialization(key)
        if not last or not record or is_planned(record):
            return False
        if last.run_id and last.run_id == record.run_id:
            return False
        return bool(record.create_timestamp <= last.timestamp)

    def _has_new_inputs(self, subject: Entity | Consumer) -> bool:
        """Tell whether a consumer that no run materializes is older than a table that it reads.

        One that reads no table which this project lists has nothing to wait for.
        """
        if isinstance(subject, Entity) or subject.node in self._scope.runnable:
            return False
        own = self._find_last_materialization(subject.node)
        inputs = [key for key in subject.upstream if key in self._scope.project.graph.listed]
        if not inputs:
            return own is None
        for key in inputs:
            last = self._find_last_materialization(key)
            if last and (own is None or last.timestamp > own.timestamp):
                return True
        return False

    def _materialize_consumer(self, asset: dg.AssetKey) -> None:
        """Record a materialization at once, so that the check which follows is later than it."""
        instance = self._context.instance
        description = "The tables that this consumer reads have been brought up to date."
        instance.report_runless_asset_event(dg.AssetMaterialization(asset, description))
        self._entries |= read_asset_entries(instance, [asset])

    def _wait_for_next_second(self) -> None:
        """Wait until the second of the newest materialization is over, if it is not.

        On SQLite, Dagster dates a check in whole seconds, and would take it for the older one.
        """
        events = [entry.last_materialization for entry in self._entries.values()]
        newest = max((event.timestamp for event in events if event), default=0)
        seconds_left = int(newest) + 1 - time.time()
        if seconds_left > 0:
            time.sleep(min(seconds_left, 1))

    def _request_rerun(self, mended: list[Key]) -> list[dg.RunRequest]:
        """Return a run of the assets at or below the mended ones that Dagster shows as failed."""
        assets = []
        for key in sorted(self._scope.find_downstream(mended)):
            run = self._find_unmaterializing_run(key)
            can_run = key in self._current.nodes and not _is_error(self._judge(self._subjects[key]))
            if can_run and run and run.status == dg.DagsterRunStatus.FAILURE:
                assets.append(self._scope.asset_key(key))
        if not assets:
            return []
        return [dg.RunRequest(asset_selection=assets, run_config=build_sensor_run_config())]


def _is_error(check: CheckResult) -> bool:
    return not check.passed and check.severity == "error"


def _shows_error(record: Any) -> bool:
    """Tell whether Dagster's record of a check, which may be None, is a failure that stops runs."""
    if not record or is_planned(record):
        return False
    evaluation = record.evaluation
    return not evaluation.passed and evaluation.severity == dg.AssetCheckSeverity.ERROR
