"""Starts flows before their turn, so that independent ones run side by side in one JVM.

Planning a small write keeps only one core busy. A local run asks for the outcome of one flow after
another, as Dagster's steps come. Meanwhile, flows whose inputs are done start in threads, and their
outcomes wait until they are asked for.

The flows also share their commits to the check history, which makes a run with nothing new faster.
"""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from threading import Event

from dkops_assets.background import in_background
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Key
from dkops_assets.orchestration.local.work_estimate import forecast_run
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.check_history import CheckBatch
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import Outcome

_MOST_EARLY_FLOWS = 2  # They run beside the flow whose turn it is.

# Gives the run's options for one entity.
Options = Callable[[Entity | None], RunOptions]


class ParallelFlows:
    """The flows of one run, some of which start before their outcome is asked for.

    Args:
        keys: The entities of the run. It must go on to ask for the outcome of each, unless one of
            that entity's inputs failed, because a flow that has started is not undone.
        never_early: Those that start only when their outcome is asked for.
    """

    def __init__(
        self, engine: Engine, keys: Sequence[Key], never_early: Collection[Key] = ()
    ) -> None:
        self._engine = engine
        flows = [engine.project.graph.entities[key] for key in keys]
        # The flows that have not started, and may start early.
        self._waiting = {flow.key: flow for flow in flows if flow.key not in never_early}
        # A flow that failed stays in here, and so holds back the flows that read it.
        self._unfinished = set(keys)
        self._started: dict[Key, Future[Outcome]] = {}
        # Rows were written that a later flow of this run will read, and that takes Spark.
        self._is_spark_due = False
        self._check_batch = CheckBatch()
        self._has_failure = False
        engine.forecast = lambda: forecast_run(engine, flows)

    def outcome(self, entity: Entity, options: Options) -> Outcome:
        """Run an entity's flow, or wait for it if it started early, and return its outcome.

        Args:
            options: Gives the options for this flow, and for the others that start beside it.
        """

        def batched_options(flow: Entity | None) -> RunOptions:
            return replace(options(flow), check_batch=self._check_batch)

        try:
            outcome = self._obtain_outcome(entity, batched_options)
        except BaseException as error:  # An interrupt, or a bug: no further step may come.
            self._has_failure = True
            warning = self._check_batch.write(self._engine)
            if warning:
                error.add_note(warning)
            raise
        if outcome.status == "failed":
            self._has_failure = True
        # After a failure, Dagster skips steps, so any step may be the last.
        may_be_last = self._has_failure or not self._unfinished
        if may_be_last or self._check_batch.is_overdue:
            warning = self._check_batch.write(self._engine)
            if warning:
                outcome.warn(warning)
        return outcome

    def _obtain_outcome(self, entity: Entity, options: Options) -> Outcome:
        """Start the flows that are ready, and run this one unless it has started already."""
        engine = self._engine
        # Flows that ran side by side would race to create a catalog's schemas.
        may_overlap = not engine.settings.uses_catalog
        if may_overlap and self._is_spark_due and not engine.started:
            self._load_while_spark_starts(options)
        self._waiting.pop(entity.key, None)
        early_run = self._started.pop(entity.key, None)
        if may_overlap and engine.started:  # A run with nothing new needs no Spark and no threads.
            self._start_ready_flows(options)

        outcome = early_run.result() if early_run else materialize(engine, entity, options(entity))
        if outcome.status != "failed":
            self._unfinished.discard(entity.key)
        if outcome.rows_written and self._has_waiting_reader(entity):
            self._is_spark_due = True
        return outcome

    def _has_waiting_reader(self, entity: Entity) -> bool:
        """Tell whether a flow that has yet to start reads this entity."""
        return any(entity.key in flow.upstream for flow in self._waiting.values())

    def _is_ready(self, flow: Entity) -> bool:
        """Tell whether every table of this run that the flow reads has been brought up to date."""
        # A run may leave out a view, and still write the tables behind it.
        views = self._engine.project.graph.list_views_behind(flow.dependencies)
        return all(self._unfinished.isdisjoint(reader.upstream) for reader in (flow, *views))

    def _load_while_spark_starts(self, options: Options) -> None:
        """Start Spark. Meanwhile load Bronze tables one after another, as most need no Spark.

        Starting the JVM takes seconds that would otherwise be idle. No further load begins once
        Spark is up, and each load's outcome waits in `_started` until it is asked for.
        """
        loads = {
            flow.key: partial(materialize, self._engine, flow, options(flow))
            for flow in self._waiting.values()
            if flow.kind.ingest and self._is_ready(flow)
        }
        is_over = Event()

        def load_until_spark_runs() -> None:
            for key, load in loads.items():
                if self._engine.started or is_over.is_set():
                    return
                del self._waiting[key]
                self._started[key] = in_background(load, str(key))
                wait([self._started[key]])

        try:
            self._engine.start_during(load_until_spark_runs)
        finally:
            is_over.set()  # After an interrupt, no further load begins.

    def _start_ready_flows(self, options: Options) -> None:
        """Start flows whose inputs are done, each in a thread, as far as there is room."""
        running_count = sum(not future.done() for future in self._started.values())
        room = _MOST_EARLY_FLOWS - running_count
        for entity in list(self._waiting.values()):
            if room <= 0:
                return
            # A user's Python is imported through process-wide state, so it waits for its turn.
            if entity.kind.python_flow or not self._is_ready(entity):
                continue
            # This engine only borrows the session, so it never restarts Spark after an interrupt.
            engine = Engine(self._engine.project, self._engine.spark)
            work = partial(materialize, engine, entity, options(entity))
            room -= 1
            del self._waiting[entity.key]
            self._started[entity.key] = in_background(work, str(entity.key))
