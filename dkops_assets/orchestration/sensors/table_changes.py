"""Records the changes of a location's own tables that none of its runs has recorded.

Such a change comes from a command in a terminal, a repair job, a TableWriter, a restore, or a run
in another Dagster instance. `landing_sensor.py` calls this for the tables whose token has changed.
The delivery sensor then runs the table's own step, which reports its checks, and all below it.

A table that is deleted or damaged fails its `schema` check instead. That starts no run, because
someone may be in the middle of restoring the table.
"""

import time
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.operations.progress import is_being_written
from dkops_assets.orchestration.display.tables import describe_stored_table
from dkops_assets.orchestration.names import dagster_check_names
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.results import build_check_evaluation
from dkops_assets.orchestration.scope import Scope, WatchedSource
from dkops_assets.orchestration.sensors.history import (
    CODE_VERSION_TAG,
    DATA_VERSION_TAG,
    INPUT_EVENT_PREFIX,
    INPUT_VERSION_PREFIX,
    find_assets_of_live_runs,
    read_count,
    read_last_materializations,
    read_tags,
    was_failing_step_running,
)
from dkops_assets.orchestration.sensors.pending_deliveries import SourceWatch
from dkops_assets.orchestration.sensors.tick_budget import Looks
from dkops_assets.orchestration.specs import format_data_version
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.upkeep.damage import DamagedTable
from dkops_assets.validation.outcome import SCHEMA, CheckResult

TableEvent = dg.AssetMaterialization | dg.AssetCheckEvaluation

# The `status` in the metadata of a materialization that no run has made.
_STATUS = "changed outside a run"
_PROVENANCE = (CODE_VERSION_TAG, INPUT_VERSION_PREFIX, INPUT_EVENT_PREFIX)


@dataclass(frozen=True)
class _Change:
    """A table as it is after a change that Dagster does not know of.

    Attributes:
        at: The time of the change, in seconds since 1970.
        metadata: What the materialization shows.
    """

    at: float
    metadata: dict[str, Any]


@dataclass(frozen=True)
class _Loss:
    """A table that Dagster shows as materialized, and that is deleted or damaged."""

    message: str


def _find_unrecorded_change(
    entity: Entity, table: Snapshot, last: dg.EventLogRecord | None
) -> float | None:
    """Return when a table or its quarantine changed, if its last materialization lacks the change.

    A compaction is no change.
    """
    written = table.last_change
    written_at = written.at.timestamp()
    if not last:
        return written_at
    version = read_count(last, "delta_version")
    # A table that was restored from a backup has a lower version. One that was made anew may have
    # the same, but was written later.
    is_same_version = version is not None and written.version <= version <= table.version
    if not is_same_version or written_at > last.timestamp:
        return written_at
    quarantine = open_table(table.engine, entity.quarantine)
    if quarantine and read_count(last, "rows_in_quarantine") not in (None, quarantine.row_count):
        return quarantine.last_change.at.timestamp()
    return None


class TableRecorder:
    """Makes the materializations of changed tables, in one tick of the landing sensor.

    Args:
        looks: The tick's time, and its list of problems.
    """

    def __init__(
        self, context: dg.SensorEvaluationContext, scope: Scope, engine: Engine, looks: Looks
    ) -> None:
        self._context = context
        self._scope = scope
        self._engine = engine
        self._looks = looks

    def describe_sources(self, sources: list[WatchedSource]) -> dict[str, dict[str, Any]]:
        """Return the metadata of those sources that are tables which our users' own code fills."""
        graph = self._scope.project.graph
        works = {}
        for source in sources:
            entity = graph.entities[source.entity.key]
            if entity.external and graph.is_managed_here(entity):
                works[source.name] = partial(self._describe, entity)
        return self._looks.take(works)

    def record(
        self, tables: dict[str, Entity], watches: dict[str, SourceWatch]
    ) -> tuple[list[TableEvent], set[str]]:
        """Return an event for each of these tables whose last materialization is out of date.

        Args:
            tables: The tables whose token has changed, inputs first, by their asset key as text.
            watches: What the sensor knows of each. A watch's `doubted_at` is set if its table is
                found lost, and cleared by any other finished look.

        Returns:
            The events, and the names of the tables that the next tick must look at again:
            those that something is still writing, and those that did not answer.
        """
        if not tables:
            return [], set()
        instance = self._context.instance
        assets = {name: self._scope.asset_key(entity.key) for name, entity in tables.items()}
        busy = find_assets_of_live_runs(instance)
        before = read_last_materializations(instance, assets.values())
        works = {
            name: partial(self._inspect, entity, before.get(assets[name]), watches[name].doubted_at)
            for name, entity in tables.items()
            if assets[name] not in busy
        }
        changes = self._looks.take(works)

        # Looking took time, in which a run may have come, and recorded a later state.
        busy = find_assets_of_live_runs(instance)
        after = read_last_materializations(instance, assets.values())
        events: list[TableEvent] = []
        postponed = set()
        for name, entity in tables.items():
            asset = assets[name]
            change = changes.get(name, "busy")
            is_overtaken = _identify(before.get(asset)) != _identify(after.get(asset))
            if change == "busy" or asset in busy or is_overtaken:
                postponed.add(name)
                continue
            watches[name].doubted_at = 0
            last = after.get(asset)
            if isinstance(change, _Loss):
                watches[name].doubted_at = time.time()
                events.append(self._build_failed_check(entity, change))
            elif change and not self._is_work_of_failed_step(entity, change, last):
                tags = _build_tags(change, last)
                events.append(dg.AssetMaterialization(asset, metadata=change.metadata, tags=tags))
        return events, postponed

    def _inspect(
        self, entity: Entity, last: dg.EventLogRecord | None, doubted_at: float
    ) -> _Change | _Loss | Literal["busy"] | None:
        """Return a table's unrecorded change, None if it has none, or "busy" if it has a writer.

        Args:
            last: The table's last materialization. It is not trusted if older than `doubted_at`.
        """
        engine = self._engine
        with engine.errors_of(entity):
            if is_being_written(engine, entity):
                return "busy"
            try:
                table = open_table(engine, entity.place)
            except DamagedTable as error:
                return self._find_loss(entity, last, str(error))
            if not table:
                message = (
                    f"{entity.name}: the table at {entity.place} has been deleted.\n"
                    "Restore it, or materialize the asset to build it again."
                )
                return self._find_loss(entity, last, message)
            trusted = last if last and last.timestamp > doubted_at else None
            changed_at = _find_unrecorded_change(entity, table, trusted)
            if changed_at is None:
                return None
        metadata = {"status": _STATUS} | self._describe(entity)
        if "delta_version" not in metadata:  # The table was deleted meanwhile.
            return None
        return _Change(changed_at, metadata)

    def _find_loss(
        self, entity: Entity, last: dg.EventLogRecord | None, message: str
    ) -> _Loss | None:
        """Return the loss of a table that cannot be opened, unless none is expected at its place.

        None is expected before the first write, or after an edit that this location has not loaded
        has removed, moved or deferred the table.
        """
        if not last or read_count(last, "delta_version") is None:
            return None
        current = self._current_engine.project
        edited = current.graph.entities.get(entity.key)
        is_moved = not edited or edited.is_view or edited.place != entity.place
        if not current.unloadable and (is_moved or current.is_deferred(entity)):
            return None
        return _Loss(message)

    def _build_failed_check(self, entity: Entity, loss: _Loss) -> dg.AssetCheckEvaluation:
        """Return the failure of a table's `schema` check, which tells of the table's loss."""
        check = CheckResult(SCHEMA, passed=False, message=word_for_ui(self._scope, loss.message))
        name = dagster_check_names(entity)[SCHEMA]
        return build_check_evaluation(self._scope.asset_key(entity.key), name, check)

    def _describe(self, entity: Entity) -> dict[str, Any]:
        """Return what Dagster shows of a table, under the contracts as they are on disk now.

        An edit that this location has not loaded may have masked a column, or marked a subject. If
        today's contracts do not tell what is private in this table, only its numbers are shown.
        """
        current = self._current_engine.project
        edited = current.graph.entities.get(entity.key)
        if current.unloadable or not edited or edited.place != entity.place:
            metadata = describe_stored_table(self._engine, entity)
            return {name: value for name, value in metadata.items() if isinstance(value, int)}
        return describe_stored_table(self._current_engine, edited)

    @cached_property
    def _current_engine(self) -> Engine:
        """An engine on today's contracts, which a tick loads only if it has a table to describe."""
        return Engine(self._scope.current_contracts.load())

    def close(self) -> None:
        """Release what describing the tables has opened."""
        if "_current_engine" in vars(self):
            self._current_engine.close()

    def _is_work_of_failed_step(
        self, entity: Entity, change: _Change, last: dg.EventLogRecord | None
    ) -> bool:
        """Tell whether a step made the change, and then failed. Its asset must stay red."""
        # A write from before the last materialization has come back with a backup.
        if last and change.at < last.timestamp:
            return False
        step = self._scope.names.op_name(entity.key)
        return was_failing_step_running(self._context.instance, step, change.at)


def _build_tags(change: _Change, last: dg.EventLogRecord | None) -> dict[str, str]:
    """Return a changed table's new data version, with the provenance of its last materialization.

    Without that provenance, Dagster would show an asset whose contract was edited as synced.
    """
    tags = {name: value for name, value in read_tags(last).items() if name.startswith(_PROVENANCE)}
    code_version = tags.get(CODE_VERSION_TAG, "unknown")
    tags[DATA_VERSION_TAG] = format_data_version(change.metadata["delta_version"], code_version)
    return tags


def _identify(event: dg.EventLogRecord | None) -> int | None:
    return event.storage_id if event else None
