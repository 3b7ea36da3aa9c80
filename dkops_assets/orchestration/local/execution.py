"""Executes a project's assets as one Dagster run in this process, for `dkops run`.

An outcome says what the run did to one table or export.
"""

import os
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
import psutil

from dkops_assets.bronze.periods.punctuality import judge_periods
from dkops_assets.engine.interrupts import interruptible
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.expectations import EVERY, expectation_check_name
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.definitions import build_scope_definitions
from dkops_assets.orchestration.local.instance import open_instance
from dkops_assets.orchestration.local.selection import resolve_selection
from dkops_assets.orchestration.resources import RUN_RESOURCE
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.alerts import (
    BY_COMMAND,
    announce_failure,
    announce_freshness,
    announce_missing_periods,
    build_alert_tags,
    read_step_errors,
)
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.validation.outcome import FRESHNESS, Outcome

# The tag that names the process of a run, by which `dkops dev` tells a live run from a killed one.
PROCESS_TAG = "dkops/process"

# Is called twice for each step: with None when it starts, and then with its outcome.
ProgressCallback = Callable[[Key, Outcome | None], None]


@dataclass
class RunReport:
    """What a run did.

    Attributes:
        outcomes: The outcome of each selected asset, inputs first. None means it was skipped.
        problems: The errors that belong to no asset.
        succeeded: True if every step did.
        interrupted: True if a signal ended the run.
    """

    outcomes: dict[Key, Outcome | None] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    succeeded: bool = True
    interrupted: bool = False


class Execution:
    """One run of a project's selected assets.

    Example:
        report = Execution(project, ("silver_orders+",), print, verbose=False).run()

    Attributes:
        keys: The selected tables and exports, inputs first.
    """

    def __init__(
        self,
        project: Project,
        selections: tuple[str, ...],
        on_progress: ProgressCallback,
        verbose: bool,
    ) -> None:
        """Build the definitions and resolve the selection. Nothing runs yet.

        Args:
            project: The project to run.
            selections: The values of --select. With none, everything runs.
            on_progress: Is told when each step starts and ends.
            verbose: Show Spark's and Dagster's logs.

        Raises:
            BadSelection: A selection is not valid, or selects nothing that can run.
        """
        self._scope = Scope(project)
        self._on_progress = on_progress
        self._verbose = verbose
        self._definitions = build_scope_definitions(self._scope, self, verbose)
        self.keys = resolve_selection(self._scope, self._definitions, selections)
        self._report = RunReport(dict.fromkeys(self.keys))

    def run(self, **config: Any) -> RunReport:
        """Run the assets, send any alerts, and return the report. A failed step raises nothing.

        Args:
            **config: The fields of the resource `dkops_run`, such as `date` and `full_refresh`.
        """
        if not self.keys:
            return self._report
        run_id = str(uuid.uuid4())
        with open_instance(self._scope.project.settings) as instance:
            try:
                with interruptible():
                    self._report.succeeded = self._execute_job(instance, run_id, config)
            except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
                self._report.succeeded = False
                self._report.interrupted = True
            if not self._report.succeeded:
                self._record_unexplained_failures(instance, run_id)
            if not self._report.interrupted:
                self._send_alerts(instance, run_id)
        return self._report

    def observe_step(self, key: Key, work: Callable[[], Outcome]) -> Outcome:
        """Do a step's work, report its progress, and keep its outcome. Each asset calls this."""
        self._on_progress(key, None)
        outcome = work()
        self._report.outcomes[key] = outcome
        self._on_progress(key, outcome)
        return outcome

    def _execute_job(
        self, instance: dg.DagsterInstance, run_id: str, config: dict[str, Any]
    ) -> bool:
        """Have Dagster execute the selected assets, and return whether the run succeeded."""
        log_level = "DEBUG" if self._verbose else "CRITICAL"
        tags = {PROCESS_TAG: identify_process(os.getpid())} | build_alert_tags(run_id, BY_COMMAND)
        job = self._definitions.resolve_implicit_global_asset_job_def()
        result = job.execute_in_process(
            run_config={
                "resources": {RUN_RESOURCE: {"config": config}},
                "loggers": {"console": {"config": {"log_level": log_level}}},
            },
            asset_selection=[self._scope.asset_key(key) for key in self.keys],
            instance=instance,
            run_id=run_id,
            tags=tags,
            raise_on_error=False,
        )
        return result.success

    def _record_unexplained_failures(self, instance: dg.DagsterInstance, run_id: str) -> None:
        """Add to the report the failures that only Dagster's log has: interrupts, and our bugs."""
        step_errors = read_step_errors(instance, run_id)
        if not step_errors:
            self._record_failure_outside_steps(instance, run_id)
            return
        for key, outcome in self._report.outcomes.items():
            error = step_errors.get(self._scope.names.op_name(key))
            if not error or (outcome and outcome.error):
                continue
            if "InterruptedError" in error or "KeyboardInterrupt" in error:
                self._report.interrupted = True
                reason = "interrupted."
            else:
                reason = f"failed unexpectedly: {error}\nRun it with --verbose for the details."
            self._report.outcomes[key] = Outcome("failed", error=f"{key.entity}: {reason}")

    def _record_failure_outside_steps(self, instance: dg.DagsterInstance, run_id: str) -> None:
        """Add to the report why a run failed although none of its steps did."""
        for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.RUN_FAILURE):
            error = entry.get_dagster_event().job_failure_data.error
            error_class = ""
            reason = ""
            if error:
                error_class = error.cls_name or ""
                reason = (error.cause or error).message
            if "interrupt" in f"{entry.message} {error_class}".lower():
                self._report.interrupted = True
            else:
                self._report.problems.append(f"{entry.message} {reason}".strip())

    def _send_alerts(self, instance: dg.DagsterInstance, run_id: str) -> None:
        """Tell the webhook of a failed run, late tables and missing periods. Report a failure."""
        project = self._scope.project
        if not project.settings.environment.alerts.webhook:
            return
        try:
            if not self._report.succeeded:
                announce_failure(project, instance, run_id, self._list_errors())
            for key, outcome in self._report.outcomes.items():
                entity = self._scope.flows.get(key)
                if outcome is None or entity is None:
                    continue
                for check in outcome.checks:
                    if check.name == FRESHNESS:
                        announce_freshness(project, instance, entity, check)
                    elif check.name == expectation_check_name(entity, EVERY):
                        announce_missing_periods(project, instance, entity, self._find_gaps(entity))
        except DkopsError as error:
            self._report.problems.append(str(error))

    def _list_errors(self) -> dict[str, str]:
        """Return each failed step's error with its commands, which Dagster's log has as jobs."""
        return {
            self._scope.names.op_name(key): outcome.error
            for key, outcome in self._report.outcomes.items()
            if outcome and outcome.error
        }

    def _find_gaps(self, entity: Entity) -> list[str]:
        """Return all of a feed's missing periods, of which its check may name only some."""
        with closing(Engine(self._scope.project)) as engine, engine.errors():
            view, _ = load_read_only_view(engine, entity)
            return judge_periods(view).missing


def identify_process(pid: int) -> str:
    """Return "PID-START_TIME", which still names one process after its id has been used again."""
    return f"{pid}-{psutil.Process(pid).create_time():.0f}"
