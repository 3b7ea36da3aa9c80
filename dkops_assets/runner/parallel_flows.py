"""Starts flows before their step, so that independent ones share a JVM. Planning a small write keeps one core busy."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from functools import partial
from threading import Event

from dkops_assets.background import in_background
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Key
from dkops_assets.runner.materialize import materialize
from dkops_assets.runner.work_estimate import forecast
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import Outcome

_EARLY = 2  # flows that run beside the one whose step it is
Options = Callable[[Entity | None], RunOptions]


class ParallelFlows:
    """For a run that has nothing to do but ask for the outcome of each of `keys`, unless one of its inputs failed.

    The flows in `never_early` start only when their outcome is asked for.
    """

    def __init__(
        self, engine: Engine, keys: Sequence[Key], never_early: Collection[Key] = ()
    ) -> None:
        self._engine = engine
        flows = [engine.project.graph.entities[key] for key in keys]
        self._waiting = {flow.key: flow for flow in flows if flow.key not in never_early}
        self._unfinished = set(keys)  # a flow that failed stays here, and so holds back its readers
        self._started: dict[Key, Future[Outcome]] = {}
        self._is_spark_due = False  # rows were written that a later flow of this run will read
        engine.forecast = lambda: forecast(engine, flows)

    def outcome(self, entity: Entity, options: Options) -> Outcome:
        engine, key = self._engine, entity.key
        if self._is_spark_due and not engine.started and not engine.settings.uses_catalog:
            self._load_while_spark_starts(options)
        self._waiting.pop(key, None)
        started = self._started.pop(key, None)
        # A run with nothing new needs no threads, and flows would race to create a catalog's schemas.
        if engine.started and not engine.settings.uses_catalog:
            self._start_ready(options)
        outcome = started.result() if started else materialize(engine, entity, options(entity))
        if outcome.status != "failed":
            self._unfinished.discard(key)
        if outcome.rows_written and any(key in flow.upstream for flow in self._waiting.values()):
            self._is_spark_due = True
        return outcome

    def _load_while_spark_starts(self, options: Options) -> None:
        """Start Spark, and meanwhile load Bronze tables one after another, as most of them need none."""
        loads = [
            flow for flow in self._waiting.values() if flow.kind.ingest and self._is_ready(flow)
        ]
        works = {
            flow.key: partial(materialize, self._engine, flow, options(flow)) for flow in loads
        }
        is_over = Event()

        def load() -> None:
            for key, work in works.items():
                if self._engine.started or is_over.is_set():
                    return
                del self._waiting[key]
                self._started[key] = in_background(work, str(key))
                wait([self._started[key]])

        try:
            self._engine.start_during(load)
        finally:
            is_over.set()  # after an interrupt, no further load begins

    def _is_ready(self, flow: Entity) -> bool:
        return self._unfinished.isdisjoint(flow.upstream)

    def _start_ready(self, options: Options) -> None:
        room = _EARLY - sum(not future.done() for future in self._started.values())
        for entity in list(self._waiting.values()):
            if room <= 0:
                return
            # A user's Python is imported through process-wide state, so it waits for its step.
            if entity.kind.python_flow or not self._is_ready(entity):
                continue
            # It only borrows the session, so that it never starts Spark again after an interrupt.
            engine = Engine(self._engine.project, self._engine.spark)
            work = partial(materialize, engine, entity, options(entity))
            room -= 1
            del self._waiting[entity.key]
            self._started[entity.key] = in_background(work, str(entity.key))
