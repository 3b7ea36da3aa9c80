"""Starts flows before their turn, so that independent ones share a JVM. Planning a small write keeps one core busy."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from dkops_assets.contracts.finding import Finding
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Key, PythonFlow
from dkops_assets.runner.materialize import RunOptions, materialize
from dkops_assets.validation.outcome import Outcome

_AHEAD = 2  # flows that run beside the one whose turn it is


class ParallelFlows:
    """For a caller that asks for the outcome of each of `keys` in turn, unless one of its inputs has failed."""

    def __init__(self, keys: Sequence[Key], findings: Callable[[Key], Sequence[Finding]]) -> None:
        self._findings = findings
        self._waiting = dict.fromkeys(keys)
        self._unfinished = set(keys)  # a flow that failed stays here, and so holds back its readers
        self._started: dict[Key, Future[Outcome]] = {}

    def outcome(self, engine: Engine, entity: Entity, options: RunOptions) -> Outcome:
        self._waiting.pop(entity.key, None)
        started = self._started.pop(entity.key, None)
        # A run with nothing new needs no threads, and flows would race to create a catalog's schemas.
        if engine.started and not engine.settings.uses_catalog:
            self._start_ready(engine, options)
        outcome = started.result() if started else materialize(engine, entity, options, self._findings(entity.key))
        if outcome.status != "failed":
            self._unfinished.discard(entity.key)
        return outcome

    def _start_ready(self, engine: Engine, options: RunOptions) -> None:
        room = _AHEAD - sum(not future.done() for future in self._started.values())
        for entity in map(engine.project.graph.entities.__getitem__, list(self._waiting)):
            if room <= 0:
                return
            # A user's Python is imported through process-wide state, so it waits for its turn.
            if isinstance(entity.producer, PythonFlow) or not self._unfinished.isdisjoint(entity.upstream):
                continue
            room -= 1
            del self._waiting[entity.key]
            future = self._started[entity.key] = Future[Outcome]()
            # It only borrows the session, and is a daemon: an interrupted run neither waits for it nor restarts Spark.
            arguments = (future, Engine(engine.project, engine.spark), entity, options)
            threading.Thread(target=self._run, args=arguments, name=str(entity.key), daemon=True).start()

    def _run(self, future: Future[Outcome], engine: Engine, entity: Entity, options: RunOptions) -> None:
        try:
            future.set_result(materialize(engine, entity, options, self._findings(entity.key)))
        except BaseException as error:  # noqa: BLE001 - it is raised in the flow's turn
            future.set_exception(error)
