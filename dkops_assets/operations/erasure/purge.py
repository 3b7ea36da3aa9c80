"""Removes what the lake keeps of rows that are gone: old files, change data, statistics, copies and samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, OwnershipError, StateError
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.operations.maintenance import lagging_streams, private_tables
from dkops_assets.runner.export_run import clear_staging
from dkops_assets.runner.flow_run import FlowRun, read_only_view
from dkops_assets.runner.gate import admit, execute
from dkops_assets.runner.materialize import materialize
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.control import purge_notes
from dkops_assets.state.published_files import stored_consumers
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import load_state, stored_ledger
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import clear_scratch, private_folder
from dkops_assets.tables.upkeep.purge import purge


@dataclass
class Purged:
    errors: dict[Key, str] = field(default_factory=dict)
    kept_logs: list[Key] = field(
        default_factory=list
    )  # of the tables whose log is not ours to rewrite


def purge_all(engine: Engine, entities: Sequence[Entity], note: Callable[[str], None]) -> Purged:
    """`entities` are upstream first. Catching a stream up fills its inbox, so that comes before any purge."""
    purged = Purged()
    engine.has_purged = True
    for step in (_catch_up_streams, partial(_purge, purged=purged, note=note)):
        for entity in (entity for entity in entities if entity.key not in purged.errors):
            if error := under_lock(engine, entity, step):
                purged.errors[entity.key] = error
    try:
        _purge_copies(engine, {entity.key for entity in entities if _is_ours(engine, entity)})
    except DkopsError as error:
        purged.errors[Key("ops", "control")] = str(error)
    return purged


def _is_ours(engine: Engine, entity: Entity) -> bool:
    try:
        with engine.errors():
            admit(engine, entity, only_removes=True)
    except DkopsError as error:  # the table's own purge has met it too, and reported it
        return not isinstance(error, OwnershipError)
    return True


def _purge_copies(engine: Engine, keys: set[Key]) -> None:
    """Remove what diffs, exports and the control table keep of these tables' rows, each under its own lock."""
    if not keys:
        return
    readers = [reader for key in keys for reader in engine.project.graph.readers.get(key, ())]
    consumers = {reader.node for reader in readers if isinstance(reader, Consumer)}
    consumers |= set(stored_consumers(engine)) - {
        consumer.node for consumer in engine.project.graph.consumers
    }
    clear_scratch(engine)
    for node in sorted(consumers):
        clear_staging(engine, node)
    purge_notes(engine, keys | consumers)


def has_data(engine: Engine, entity: Entity) -> bool:
    """Also if its table has yet to be moved, or was deleted and left a quarantine."""
    try:
        with engine.errors():
            if open_table(engine, entity.place) or open_table(engine, entity.quarantine):
                return True
            return bool(
                entity.producer
                and (load_state(engine, entity.key) or read_only_view(engine, entity)[0].table)
            )
    except DkopsError:
        return True  # the work on it meets the fault again, and reports it


def under_lock(engine: Engine, entity: Entity, work: Callable[[TableRun], None]) -> str | None:
    """Do work that only removes rows or files, and return its error, if any.

    Neither a finding nor a contract that the table cannot follow stops the work. Another environment's claim does.
    """
    entity = current_report(engine.project).without_forbidden_grants(entity)
    run = (FlowRun if entity.producer else TableRun)(
        engine, entity, RunOptions.of_today(), follows_contract=False
    )
    return execute(run, partial(work, run), only_removes=True).error


def _catch_up_streams(run: TableRun) -> None:
    """What a stream loads here gets the day of its last load, so that no later run is refused for its date."""
    if not run.table or not (readers := lagging_streams(run.table)):
        return
    for reader in (reader for reader in readers if not reader.external):
        day, today = stored_ledger(run.engine, reader).date, RunOptions.of_today()
        options = replace(today, date=date.fromisoformat(day)) if day else today
        if error := materialize(run.engine, reader, options).error:
            raise StateError(
                f"it was not purged, as {reader.name} has not read it all, and cannot be run.\n{error}"
            )


def _purge(run: TableRun, purged: Purged, note: Callable[[str], None]) -> None:
    engine, entity = run.engine, run.entity
    if run.table and (lagging := [reader.name for reader in lagging_streams(run.table)]):
        raise StateError(
            f"it was not purged, as {', '.join(lagging)} has not read it all. Run that first."
        )
    note(f"Purging {entity.key}.")
    are_clean = [purge(private) for private in private_tables(engine, entity)]
    if run.table:
        are_clean.append(purge(run.table))
        run.table = open_table(engine, entity.place)
    purged.kept_logs += [] if all(are_clean) else [entity.key]
    if isinstance(run, FlowRun):
        run.forget_samples()
    folder = private_folder(engine, entity.key)
    engine.storage.remove_tree(f"{folder}/summary")
    for file in list(engine.storage.list(folder)):
        if (
            file.name.endswith(".tmp") and "/" not in file.name
        ):  # a state that was being written at a crash
            engine.storage.remove(file.path)
