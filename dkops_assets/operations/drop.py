"""Finds and deletes the tables that no contract stores any more, for `dkops drop`.

Such a *leftover* is known by its state, which names its place and its Delta id. Its contract was
removed, or now describes a view, or the environment now defers the table to another.

A drop is first noted beside the state. Then the table goes, its log first, and then the quarantine.
The state goes only once the control table has the drop, so that the same command finishes one that
was interrupted. The list of erased subjects is never touched.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError, did_you_mean
from dkops_assets.graph.checks.renames import list_claimants
from dkops_assets.graph.commands import drop_table_command
from dkops_assets.graph.model import Entity, Key, Place
from dkops_assets.graph.table_references import TableReference
from dkops_assets.runner.gate import Run, admit, execute_run
from dkops_assets.state.control import purge_notes
from dkops_assets.state.environments import other_environments
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.retractions import discard_retractions
from dkops_assets.state.moves.detection import Move, find_old_quarantine, find_pending_move
from dkops_assets.state.moves.folders import (
    find_other_writer,
    lies_in,
    list_clashes,
    list_readers,
    refuse_foreign_files,
    remove_state_folder,
    require_no_contract,
)
from dkops_assets.state.moves.notes import build_interrupted_move_error, load_destination
from dkops_assets.state.moves.stored_tables import find_unclaimed_states, is_ours, stored_place
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import State, load_state
from dkops_assets.tables.lock import locked
from dkops_assets.tables.log.commit_guard import shut_out_earlier_writers
from dkops_assets.tables.schema.migration import unregister_from_catalog
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.stores.store import store_for_catalog
from dkops_assets.tables.upkeep.damage import DamagedTable
from dkops_assets.validation.outcome import Outcome


@dataclass(frozen=True)
class Leftover:
    """A stored table that may be dropped.

    Attributes:
        entity: Stands in for the contract that is gone. It has the key and places, and no flow.
        state: The table's saved state.
        rows: The table's rows. None if it is damaged or already deleted.
        quarantined: The same for its quarantine.
    """

    entity: Entity
    state: State
    rows: int | None
    quarantined: int | None


def describe_unclaimed_tables(engine: Engine) -> list[str]:
    """Return a warning for each table of this project that no flow writes or would take over."""
    project = engine.project
    with engine.errors():
        states = _find_unused_states(engine)
        states = {key: state for key, state in states.items() if is_ours(engine, key, state)}
        successors = _find_successors(engine) if states else {}
        warnings = []
        for key, state in states.items():
            if key in successors or list_claimants(project.graph, key):
                continue
            place = stored_place(engine, state)
            command = drop_table_command(project, key)
            if _has_begun(engine, key, state):
                warnings.append(f"{key} is only partly dropped. Run {command} again.")
            elif load_destination(engine, key) and _was_moved(engine, key, state):
                warnings.append(f"{key} was renamed, and its old state is left. Run {command}.")
            # A table that only a catalog knows is taken to exist, since asking would need Spark.
            elif place.location and not engine.storage.list_folders(place.location):
                continue
            elif project.graph.find_view(key):
                warnings.append(f"{key} is a view, and still has data at {place}. Run {command}.")
            elif key in project.graph.entities:
                warnings.append(
                    f"{key} is deferred, and has unused data at {place}. Run {command}."
                )
            elif key in project.graph.known:
                warnings.append(f"{key} has data at {place}, but no enabled flow writes it.")
            else:
                warnings.append(
                    f"{key} has data at {place}, but no contract describes it. If it was renamed, "
                    f'name it in the new table\'s "renamed_from". To delete it, run {command}.'
                )
        return warnings


def _find_unused_states(engine: Engine) -> dict[Key, State]:
    """Return the unclaimed states, and this environment's own states of tables that it defers."""
    project = engine.project
    states = find_unclaimed_states(engine)
    if not project.deferral:
        return states
    for key, entity in project.graph.entities.items():
        state = load_state(engine, key)
        if state and state.table_id and not entity.external and project.is_deferred(entity):
            states[key] = state
    return states


def _find_successors(engine: Engine) -> dict[Key, Entity]:
    """Return, by its old key, each entity whose next run takes over a table under another name."""
    successors = {}
    for entity in engine.project.graph.entities.values():
        state = load_state(engine, entity.key)
        if entity.external or (state and state.table_id):
            continue
        try:
            move = find_pending_move(engine, entity)
        except StateError:  # The entity's own plan and run report this, and move nothing.
            continue
        if move:
            successors[move.key] = entity
    return successors


def find_leftover(engine: Engine, name: str) -> Leftover:
    """Return the table that a user names, if it may be dropped. Write nothing.

    Args:
        name: `entity`, `domain.entity` or `domain/entity`.

    Raises:
        DkopsError: There is no such table, or it is in use or not this environment's, or its
            folders hold something else.
    """
    with engine.errors():
        key, state = _find_state(engine, name)
        place = stored_place(engine, state)
        quarantine = find_old_quarantine(engine, Move(key, place))
        file = engine.settings.file
        tier = key.entity.partition("_")[0]
        entity = Entity(key, tier, state.flow, file, file, TableKeys(), place, quarantine, "")
        require_no_contract(engine, key, state)
        with _open_own_engine(engine, entity) as own_engine:
            admit(own_engine, entity, only_removes=True)
        _refuse_table_in_use(engine, entity)
        _require_own_table(engine, entity, state)
        for part in (place, quarantine):
            if part.location:
                _refuse_shared_folder(engine, key, part.location)
                refuse_foreign_files(engine, key, part.location)
            else:
                _refuse_shared_name(engine, key, part)
        return Leftover(entity, state, _count_rows(engine, place), _count_rows(engine, quarantine))


@contextmanager
def _open_own_engine(engine: Engine, entity: Entity) -> Iterator[Engine]:
    """Yield an engine to which a leftover's key means the leftover, even if it is deferred."""
    if not engine.project.is_deferred(entity):
        yield engine
        return
    folder = own_state_folder(engine, entity.key)
    own = TableReference(entity.key, entity.place, "delta", entity.quarantine, folder, False)
    with closing(Engine(engine.project.redirect(own))) as own_engine:
        yield own_engine


def _find_state(engine: Engine, name: str) -> tuple[Key, State]:
    """Return the key and state of the table that a user names, unless a contract stores it."""
    graph = engine.project.graph
    states = _find_unused_states(engine)
    stored_keys = {key for key, entity in graph.known.items() if not entity.is_view}
    stored_keys -= states.keys() & graph.entities.keys()  # Production stores those.
    named = [
        key for key in {*states, *stored_keys} if name in (key.entity, str(key), "/".join(key))
    ]
    if len(named) > 1:
        raise ContractError(f'"{name}" is ambiguous. Write {" or ".join(map(str, sorted(named)))}.')
    if not named:
        choices = [key.entity for key in states if key not in stored_keys]
        raise ContractError(
            f'No table "{name}" is left to drop in this environment.{did_you_mean(name, choices)} '
            "`dkops plan` lists those that are."
        )
    key = named[0]
    if key in stored_keys:
        file = engine.project.label(graph.known[key].file)
        raise ContractError(
            f"{key} was not dropped, since {file} still describes it.\n"
            "Remove its flow and its table contract first."
        )
    if not is_ours(engine, key, states[key]):
        raise StateError(
            f"{key} was not dropped, since another project wrote it.\n"
            "Drop it from the project that runs its domain."
        )
    writer = find_other_writer(engine, states[key])
    if writer and key in writer.graph.known and key not in graph.known:
        raise StateError(
            f"{key} was not dropped, since the project in {writer.settings.root} wrote it and "
            f"still describes it.\nRemove {writer.graph.known[key].file} first."
        )
    return key, states[key]


def _refuse_table_in_use(engine: Engine, entity: Entity) -> None:
    """Raise StateError if a contract reads a leftover, or a run is yet to move it."""
    key = entity.key
    readers = list_readers(engine.project, entity, by_name=True)
    for project in other_environments(engine.project).values():
        # A path with a placeholder may lead into this table in only one environment.
        readers = readers or list_readers(project, entity, by_name=False)
    if readers:
        raise StateError(
            f"{key} was not dropped, since it is read by {', '.join(map(str, readers))}.\n"
            "Remove that input first."
        )
    claimants = list_claimants(engine.project.graph, key)
    successor = claimants[0] if claimants else _find_successors(engine).get(key)
    if successor:
        raise StateError(
            f"{key} was not dropped, since {successor.key} is to continue it.\n"
            f"Run {successor.name}, which moves the data. To start that table empty instead, take "
            'out its "renamed_from", and drop this one before you add its flow.'
        )


def _require_own_table(engine: Engine, entity: Entity, state: State) -> None:
    """Check that whatever lies at a leftover's place is the table that its state describes."""
    key = entity.key
    location = entity.place.location
    try:
        table = open_table(engine, entity.place)
    except DamagedTable:
        table = None
    destination = load_destination(engine, key)
    if destination and not table and not _was_moved(engine, key, state):
        raise build_interrupted_move_error(key, destination)
    if table and _was_moved(engine, key, state):
        # On a disk that ignores case, a name and its respelling have one table and one state.
        raise StateError(
            f"{key} was not dropped, since a contract now has its table under another name.\n"
            f"If {entity.place} is only a copy, delete that folder yourself, and run this again."
        )
    if table and table.id != state.table_id:
        raise StateError(
            f"{key} was not dropped, since {entity.place} holds another table now.\n"
            f"To forget {key.entity} and keep that table, delete {own_state_folder(engine, key)}."
        )
    if table or not location or _has_begun(engine, key, state):
        return
    if not lies_in(location, engine.settings.path("lake")) and any(engine.storage.list(location)):
        raise StateError(
            f"{key} was not dropped: {location} is outside the lake, and no Delta log shows that "
            "its files are the table's.\nDelete that folder yourself, and run this again."
        )


def _was_moved(engine: Engine, key: Key, state: State) -> bool:
    """Tell whether another entity's state has taken over the table of the state of `key`."""
    states = [load_state(engine, other) for other in engine.project.graph.known if other != key]
    return any(other and other.table_id == state.table_id for other in states)


def _refuse_shared_name(engine: Engine, key: Key, place: Place) -> None:
    """Raise StateError if a contract gives another table the name of one that a catalog manages."""
    for project in (engine.project, *other_environments(engine.project).values()):
        for other in project.graph.known.values():
            is_itself = project is engine.project and other.key == key
            names = {str(other.place).lower(), str(other.quarantine).lower()}
            if str(place).lower() in names and not is_itself and not other.is_view:
                raise StateError(
                    f"{key} was not dropped, since {place} is also the table of {other.key}.\n"
                    f"To keep that table and only forget {key.entity}, "
                    f"delete {own_state_folder(engine, key)}."
                )


def _refuse_shared_folder(engine: Engine, key: Key, folder: str) -> None:
    """Raise StateError if a folder holds, or lies in, anything that some environment uses."""
    clashes = list(list_clashes(engine.project, folder, ignored=key))
    for project in other_environments(engine.project).values():
        clashes += list_clashes(project, folder)
    for other_key, state in find_unclaimed_states(engine).items():
        location = stored_place(engine, state).location
        if other_key != key and location and lies_in(location, folder):
            clashes.append(f"the table {other_key}")
    if not is_url(folder) and Path(folder).is_symlink():
        clashes.append(f"{Path(folder).resolve()}, to which it is a link")
    if clashes:
        raise StateError(
            f"{key} was not dropped, since {folder} overlaps with {clashes[0]}.\n"
            f"Move that away first. To keep the files and only forget {key.entity}, "
            f"delete {own_state_folder(engine, key)}."
        )


def _count_rows(engine: Engine, place: Place) -> int | None:
    """Return the number of rows of a table, or None if it is missing or damaged."""
    try:
        table = open_table(engine, place)
        return table.row_count if table else None
    except DamagedTable:  # It is dropped all the same.
        return None


class _DropRun(Run):
    """The deletion of one table, as the gate and the control table see it."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Wait for the table's lock, and stop the late commits of its last holder."""
        with locked(self.engine.settings, str(self.subject.key)):
            shut_out_earlier_writers(self.engine)
            yield


def drop_table(engine: Engine, leftover: Leftover) -> Outcome:
    """Delete a table with its quarantine and state, and record that in the control table.

        outcome = drop_table(engine, find_leftover(engine, "bronze_old"))

    Returns:
        The outcome, which has the error if the drop failed.
    """
    entity = leftover.entity

    def work() -> None:
        if not load_state(engine, entity.key):
            remove_state_folder(engine, entity.key)  # The gate has just written its claim there.
            raise StateError(f"{entity.name} was dropped or moved by another command meanwhile.")
        # Much may have happened while this command waited for the lock.
        _delete(engine, find_leftover(engine, str(entity.key)))
        run.outcome.status = "written"
        run.outcome.warn("The table was dropped.")

    with _open_own_engine(engine, entity) as own_engine:
        run = _DropRun(own_engine, entity, RunOptions.of_today())
        outcome = execute_run(run, work, only_removes=True)
    if not outcome.error:
        _delete_state(engine, entity.key)
    return outcome


def _delete_state(engine: Engine, key: Key) -> None:
    """Delete the state of a dropped table, unless a run has made a new table there meanwhile."""
    with engine.errors(), locked(engine.settings, str(key)):
        state = load_state(engine, key)
        if state and _has_begun(engine, key, state):
            remove_state_folder(engine, key)


def _delete(engine: Engine, leftover: Leftover) -> None:
    """Delete all that is stored for a table, apart from its state. Each step is safe to repeat."""
    entity = leftover.entity
    state = leftover.state
    engine.storage.write(_note_path(engine, entity.key), str(state.table_id).encode())
    for place in (entity.place, entity.quarantine):
        if not place.location:
            store_for_catalog().drop_name(engine, place)
            continue
        if place.name and engine.settings.uses_catalog:
            unregister_from_catalog(engine, place)
        # Without its log, no reader takes what remains for a table.
        engine.storage.remove_tree(f"{place.location}/_delta_log")
        engine.storage.remove_tree(place.location)
    if not _was_moved(engine, entity.key, state):  # Otherwise these serve the renamed table.
        _delete_chosen_checkpoints(engine, state)
        discard_retractions(engine, str(state.table_id))
    purge_notes(engine, [entity.key])  # They may quote rows, and no later erasure would find them.


def _delete_chosen_checkpoints(engine: Engine, state: State) -> None:
    """Delete the checkpoints that a stream's `checkpoint_suffix` has put outside its state."""
    if not isinstance(state.cursor, Ledger) or not state.cursor.stream.suffix:
        return
    # Other streams may have the same suffix. Ours are named after the generation.
    parent = f"{engine.settings.path('checkpoint')}/{state.cursor.stream.suffix}"
    for name in engine.storage.list_folders(parent):
        if name.startswith(state.generation):
            engine.storage.remove_tree(f"{parent}/{name}")


def _has_begun(engine: Engine, key: Key, state: State) -> bool:
    """Tell whether a drop of this very table was interrupted."""
    return engine.storage.read(_note_path(engine, key)) == str(state.table_id).encode()


def _note_path(engine: Engine, key: Key) -> str:
    return f"{own_state_folder(engine, key)}/dropping"
