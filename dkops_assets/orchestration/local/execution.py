"""Executes a project's definitions in this process, as `dkops run` does."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
import psutil

from dkops_assets.engine.interrupts import interruptible
from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.definitions import definitions_of
from dkops_assets.orchestration.local.instance import open_instance
from dkops_assets.orchestration.local.selection import select
from dkops_assets.orchestration.resources import RUN
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.alerts import (
    BY_COMMAND,
    alert_tags,
    announce_failure,
    announce_freshness,
    step_errors,
)
from dkops_assets.validation.outcome import FRESHNESS, Outcome

PROCESS_TAG = "dkops/process"
# Told of an asset when its step starts (with None), and when it has an outcome.
Observer = Callable[[Key, Outcome | None], None]


@dataclass
class RunReport:
    outcomes: dict[Key, Outcome | None] = field(default_factory=dict)  # inputs first; None: skipped
    problems: list[str] = field(default_factory=list)  # that belong to no asset
    succeeded: bool = True
    interrupted: bool = False


class Execution:
    """Raises BadSelection when it is made, before anything has run."""

    def __init__(
        self, project: Project, selections: tuple[str, ...], observer: Observer, verbose: bool
    ) -> None:
        self._scope, self._observer, self._verbose = Scope(project), observer, verbose
        self._definitions = definitions_of(self._scope, self, verbose)
        self.keys = select(self._scope, self._definitions, selections)
        self._report = RunReport(dict.fromkeys(self.keys))

    def run(self, **config: Any) -> RunReport:
        """`config` is that of the resource `dkops_run`."""
        if not self.keys:
            return self._report
        run_id = str(uuid.uuid4())
        with open_instance(self._scope.project.settings) as instance:
            try:
                with interruptible():
                    self._report.succeeded = self._execute(instance, run_id, config)
            except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
                self._report.succeeded, self._report.interrupted = False, True
            if not self._report.succeeded:
                self._explain(instance, run_id)
            if not self._report.interrupted:
                self._announce(instance, run_id)
        return self._report

    def follow(self, key: Key, materialize: Callable[[], Outcome]) -> Outcome:
        self._observer(key, None)
        outcome = self._report.outcomes[key] = materialize()
        self._observer(key, outcome)
        return outcome

    def _execute(self, instance: dg.DagsterInstance, run_id: str, config: dict[str, Any]) -> bool:
        result = self._definitions.resolve_implicit_global_asset_job_def().execute_in_process(
            run_config={
                "resources": {RUN: {"config": config}},
                "loggers": {
                    "console": {"config": {"log_level": "DEBUG" if self._verbose else "CRITICAL"}}
                },
            },
            asset_selection=list(map(self._scope.asset, self.keys)),
            instance=instance,
            run_id=run_id,
            tags={PROCESS_TAG: process_identity(os.getpid())} | alert_tags(run_id, BY_COMMAND),
            raise_on_error=False,
        )
        return result.success

    def _explain(self, instance: dg.DagsterInstance, run_id: str) -> None:
        """Accounts for failures that no outcome tells of: an interrupt, or a fault of this package."""
        report, errors = self._report, step_errors(instance, run_id)
        for key, outcome in report.outcomes.items():
            if not (error := errors.get(self._scope.names.op(key))) or (outcome and outcome.error):
                continue
            if "InterruptedError" in error or "KeyboardInterrupt" in error:
                report.interrupted, error = True, "interrupted."
            else:
                error = f"failed unexpectedly: {error}\nRun it with --verbose for the details."
            report.outcomes[key] = Outcome("failed", error=f"{key.entity}: {error}")
        for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.RUN_FAILURE):
            cause = entry.get_dagster_event().job_failure_data.error
            if "interrupt" in f"{entry.message} {cause and cause.cls_name}".lower() and not errors:
                report.interrupted = True
            elif not errors:
                report.problems.append(
                    f"{entry.message} {(cause.cause or cause).message if cause else ''}".strip()
                )

    def _announce(self, instance: dg.DagsterInstance, run_id: str) -> None:
        project = self._scope.project
        try:
            if not self._report.succeeded:
                announce_failure(project, instance, run_id)
            for key, outcome in self._report.outcomes.items():
                for check in outcome.checks if outcome else ():
                    if check.name == FRESHNESS:
                        announce_freshness(project, instance, self._scope.flows[key], check)
        except EngineError as error:
            self._report.problems.append(str(error))


def process_identity(pid: int) -> str:
    """With its start time, as process ids are used again."""
    return f"{pid}-{psutil.Process(pid).create_time():.0f}"
