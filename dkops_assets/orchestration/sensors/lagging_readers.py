"""Finds the flows and exports that a materialization of one of their inputs has left behind.

`delivery_sensor.py` runs them. Each *reader* has a *level*, a text that changes when it or one of
its inputs is materialized. Only a reader with a new level is looked at, so an edit of a contract
alone starts no run, and an idle tick reads nothing in the lake.

A reader *lags* if its stored state says that it has not read an input's data, or if Dagster shows
it as unsynced because of an input. It also lags if its own table has changed outside a run.
"""

from dataclasses import dataclass
from functools import partial

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.operations.progress import has_unread_inputs, is_being_written
from dkops_assets.orchestration.names import short_hash
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.history import (
    DATA_VERSION_TAG,
    INPUT_VERSION_PREFIX,
    NO_DATA_VERSION,
    Materializations,
    find_assets_of_live_runs,
    read_last_materializations,
    read_step_statuses,
    read_tags,
)
from dkops_assets.orchestration.sensors.tick_budget import Looks


@dataclass(frozen=True)
class Reader:
    """A flow or a consumer with exports, and the assets whose materializations it must follow.

    Attributes:
        subject: The entity or the consumer.
        inputs: What it reads directly.
        behind_views: What it reads through views, at any depth.
    """

    subject: Entity | Consumer
    asset: dg.AssetKey
    inputs: frozenset[dg.AssetKey]
    behind_views: frozenset[dg.AssetKey]

    @property
    def upstream(self) -> frozenset[dg.AssetKey]:
        return self.inputs | self.behind_views


def list_readers(scope: Scope) -> dict[str, Reader]:
    """Return all that has a step in a location, by its asset key as text."""
    graph = scope.project.graph

    def find_inputs(subject: Entity | Consumer) -> set[Key]:
        # An external table of this location is a source, and all that is below it is run anyway.
        origins = {source.origin for source in subject.dependencies} & graph.entities.keys()
        return {key for key in origins if key in scope.flows or key not in scope.entities}

    readers = {}
    for key, subject in scope.runnable.items():
        behind_views: set[Key] = set()
        for view in graph.list_views_behind(subject.dependencies):
            behind_views |= find_inputs(view)
        asset = scope.asset_key(key)
        readers[asset.to_user_string()] = Reader(
            subject,
            asset,
            inputs=frozenset(map(scope.asset_key, find_inputs(subject))),
            behind_views=frozenset(map(scope.asset_key, behind_views)),
        )
    return readers


class ReaderSurvey:
    """What Dagster's history says of a location's readers, at one tick of the delivery sensor."""

    def __init__(
        self, instance: dg.DagsterInstance, scope: Scope, readers: dict[str, Reader]
    ) -> None:
        self._instance = instance
        self._scope = scope
        self._readers = readers
        # The runs are read first: one that is over by then has all its events in what follows.
        self._busy = find_assets_of_live_runs(instance)
        assets: set[dg.AssetKey] = set()
        for reader in readers.values():
            assets |= {reader.asset, *reader.upstream}
        self.events: Materializations = read_last_materializations(instance, assets)
        self._start_times: dict[str, float] = {}
        self._step_statuses: dict[str, dict[str, str]] = {}

    def read_levels(self) -> dict[str, str]:
        """Return each reader's level. One is left out while a run is at work on it or an input."""
        levels = {}
        for name, reader in self._readers.items():
            event_ids = [event.storage_id for event in self._list_events(reader)]
            is_busy = reader.asset in self._busy or not self._busy.isdisjoint(reader.upstream)
            if event_ids and not is_busy:
                levels[name] = short_hash(repr(event_ids))
        return levels

    def find_lags(self, engine: Engine, looks: Looks, names: list[str]) -> dict[str, bool]:
        """Return whether each of these readers lags. Those that cannot tell yet are left out."""
        lags = {}
        works = {}
        for name in names:
            reader = self._readers[name]
            if self._has_run_after_inputs(reader):
                lags[name] = False
            else:
                works[name] = partial(self._judge, engine, reader)
        for name, lag in looks.take(works).items():
            if lag is not None:
                lags[name] = lag
        return lags

    def has_just_failed(self, name: str) -> bool:
        """Tell whether a reader's step failed in the very run that gave the reader its level."""
        reader = self._readers[name]
        run_id = self._list_events(reader)[-1].run_id
        if not run_id:
            return False
        if run_id not in self._step_statuses:
            self._step_statuses[run_id] = read_step_statuses(self._instance, run_id)
        step = self._scope.names.op_name(reader.subject.node)
        return self._step_statuses[run_id].get(step) == "failed"

    def _list_events(self, reader: Reader) -> list[dg.EventLogRecord]:
        """Return the last materializations of a reader and of its inputs, oldest first."""
        assets = reader.upstream | {reader.asset}
        events = [self.events[asset] for asset in assets if asset in self.events]
        return sorted(events, key=lambda event: event.storage_id)

    def _has_run_after_inputs(self, reader: Reader) -> bool:
        """Tell whether a reader's last run wrote each input first, or began after it was written.

        That is so after every whole run, and spares a look at the lake.
        """
        own = self.events.get(reader.asset)
        if not own or not own.run_id:
            return False
        events = self._list_events(reader)
        # A run that leaves out the view between two tables may write them in either order.
        if events[-1].storage_id != own.storage_id:
            return False
        others = [event for event in events if event.run_id != own.run_id]
        if not others:
            return True
        if own.run_id not in self._start_times:
            run = self._instance.get_run_record_by_id(own.run_id)
            self._start_times[own.run_id] = (run.start_time if run else None) or 0
        return all(event.timestamp < self._start_times[own.run_id] for event in others)

    def _judge(self, engine: Engine, reader: Reader) -> bool | None:
        """Tell whether a reader lags, or return None while something else is writing it."""
        subject = reader.subject
        own = self.events.get(reader.asset)
        with engine.errors_of(subject):
            if is_being_written(engine, subject):
                return None
            # Dagster hides the checks that are older than a materialization, so after one that no
            # run has made, the table's own step has to report them again.
            if own and not own.run_id:
                return True
            if engine.project.is_stand_in(subject):  # Only a run knows its mended contract.
                return True
            return self._is_unsynced(reader) or has_unread_inputs(engine, subject)

    def _is_unsynced(self, reader: Reader) -> bool:
        """Tell whether Dagster shows a reader as unsynced because of an input, or as never run."""
        own = self.events.get(reader.asset)
        tags = read_tags(own)
        for asset in reader.upstream & self.events.keys():
            event = self.events[asset]
            is_newer = not own or event.timestamp > own.timestamp
            # Behind a view, Dagster compares times and not versions.
            if is_newer and asset in reader.behind_views:
                return True
            version_read = tags.get(INPUT_VERSION_PREFIX + asset.to_user_string())
            if version_read is None:
                if is_newer:
                    return True
            elif version_read != read_tags(event).get(DATA_VERSION_TAG, NO_DATA_VERSION):
                return True
        return False
