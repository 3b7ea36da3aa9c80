"""Removes all that the lake still keeps of deleted rows, so that they cannot be recovered.

That is old data files, change data, statistics in the log, scratch copies, and the samples in the
state and the control table. `dkops maintain --purge` and every erasure call `purge_all`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, OwnershipError, StateError
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.model import Entity, Key
from dkops_assets.operations.maintenance import find_lagging_streams, open_side_tables
from dkops_assets.runner.breaches.results import breaches_folder
from dkops_assets.runner.export_run import clear_staging
from dkops_assets.runner.flow_run import FlowRun, load_read_only_view
from dkops_assets.runner.gate import admit, execute_run
from dkops_assets.runner.materialize import materialize
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.control import purge_notes
from dkops_assets.state.published_files import stored_consumers
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import load_state, stored_ledger
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import clear_scratch, own_state_folder
from dkops_assets.tables.upkeep.purge import purge


@dataclass
class PurgeResult:
    """What a purge could not do.

    Attributes:
        errors: Why a table was not purged, by its key.
        kept_logs: The tables whose Delta log is not ours to rewrite, and so keeps its statistics.
    """

    errors: dict[Key, str] = field(default_factory=dict)
    kept_logs: list[Key] = field(default_factory=list)


def purge_all(
    engine: Engine, entities: Sequence[Entity], note: Callable[[str], None]
) -> PurgeResult:
    """Purge tables, and the copies of their rows. A table that fails does not stop the others.

    Args:
        entities: The tables, upstream first.
        note: Is called with a line of progress for each table.
    """
    result = PurgeResult()
    # When it closes, the engine then also removes what Spark's memory and spill files hold.
    engine.has_purged = True
    # Catching a stream up fills its inbox, so all streams catch up before any table is purged.
    for step in (_catch_up_streams, partial(_purge_table, result=result, note=note)):
        for entity in entities:
            if entity.key in result.errors:
                continue
            error = run_removal(engine, entity, step)
            if error:
                result.errors[entity.key] = error
    try:
        owned_keys = {entity.key for entity in entities if _is_owned_here(engine, entity)}
        _purge_copies(engine, owned_keys)
    except DkopsError as failure:
        result.errors[Key("ops", "control")] = str(failure)
    return result


def has_data(engine: Engine, entity: Entity) -> bool:
    """Tell whether anything may be stored of an entity: a table, a quarantine or a state.

    A table counts also if it still lies at an old place, from which the next run moves it.
    """
    try:
        with engine.errors():
            if open_table(engine, entity.place) or open_table(engine, entity.quarantine):
                return True
            if not entity.producer:
                return False
            if load_state(engine, entity.key):
                return True
            view, _ = load_read_only_view(engine, entity)
            return bool(view.table)
    except DkopsError:
        return True  # the work on the table meets the fault again, and reports it


def run_removal(engine: Engine, entity: Entity, work: Callable[[TableRun], None]) -> str | None:
    """Do work that only removes a table's rows or files, under that table's lock.

    Neither a governance finding nor a contract that the table cannot follow stops the work.
    Another environment's claim to the table does.

    Returns:
        The message of the error, or None if the work succeeded.
    """
    # This run goes ahead despite governance errors, so it must not apply a forbidden grant.
    entity = current_report(engine.project).remove_forbidden_grants(entity)
    run_class = FlowRun if entity.producer else TableRun
    run = run_class(engine, entity, RunOptions.of_today(), follows_contract=False)
    return execute_run(run, partial(work, run), only_removes=True).error


def _catch_up_streams(run: TableRun) -> None:
    """Run our streams that have yet to read all of the run's table, while its old files exist.

    The purge deletes the old files that such a stream still needs. StateError is raised if one
    cannot be run, and the table is then not purged.
    """
    if not run.table:
        return
    for reader in find_lagging_streams(run.table):
        if reader.external:
            continue
        last_load_date = stored_ledger(run.engine, reader).date
        options = RunOptions.of_today()
        if last_load_date:
            # Load dates only move forward, so today's could get a later run refused for its date.
            options = replace(options, date=date.fromisoformat(last_load_date))
        error = materialize(run.engine, reader, options).error
        if error:
            raise StateError(
                f"it was not purged, as {reader.name} has not read it all, and cannot be run.\n"
                f"{error}"
            )


def _purge_table(run: TableRun, result: PurgeResult, note: Callable[[str], None]) -> None:
    """Purge the run's table, its quarantine and inboxes, and the rows that its state quotes."""
    engine = run.engine
    entity = run.entity
    lagging = find_lagging_streams(run.table) if run.table else []
    if lagging:
        names = ", ".join(reader.name for reader in lagging)
        raise StateError(f"it was not purged, as {names} has not read it all. Run that first.")
    note(f"Purging {entity.key}.")
    are_logs_clean = [purge(side_table) for side_table in open_side_tables(engine, entity)]
    if run.table:
        are_logs_clean.append(purge(run.table))
        run.table = open_table(engine, entity.place)
    if not all(are_logs_clean):
        result.kept_logs.append(entity.key)

    if isinstance(run, FlowRun):
        run.forget_samples()
    engine.storage.remove_tree(breaches_folder(engine, entity))
    folder = own_state_folder(engine, entity.key)
    # Silver's summary is a cache made from the source's rows, which a later run can make again.
    engine.storage.remove_tree(f"{folder}/summary")
    for file in list(engine.storage.list(folder)):
        is_half_written_state = file.name.endswith(".tmp") and "/" not in file.name
        if is_half_written_state:
            engine.storage.remove(file.path)


def _is_owned_here(engine: Engine, entity: Entity) -> bool:
    """Tell whether no other environment has claimed an entity's table."""
    try:
        with engine.errors():
            admit(engine, entity, only_removes=True)
    except DkopsError as error:  # the table's own purge has met this too, and reported it
        return not isinstance(error, OwnershipError)
    return True


def _purge_copies(engine: Engine, keys: set[Key]) -> None:
    """Remove what diffs, exports and the control table keep of some tables' rows.

    Each of these places is cleaned under its own lock.
    """
    if not keys:
        return
    graph = engine.project.graph
    consumer_keys = set()
    for consumer in graph.consumers:
        if any(source.origin in keys for source in graph.list_stored_inputs(consumer.inputs)):
            consumer_keys.add(consumer.node)
    # A consumer whose contract is gone may have read any table.
    declared_keys = {consumer.node for consumer in graph.consumers}
    consumer_keys |= set(stored_consumers(engine)) - declared_keys
    clear_scratch(engine)
    for consumer_key in sorted(consumer_keys):
        clear_staging(engine, consumer_key)
    purge_notes(engine, keys | consumer_keys)
