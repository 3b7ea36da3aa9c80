"""Finds the data of a table that was renamed or moved, which the runner then brings along.

A table's state says where the table was, and which flow wrote it. If the entity keeps its name and
gets another place, its own state leads to the data. If it gets another name, its old state is *left
behind*: no entity claims it any more. The new entity continues that state if its `renamed_from`
names it, or if too little else has changed to leave a doubt. Nothing here writes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.checks.renames import list_claimants, list_former_keys
from dkops_assets.graph.model import Consumer, Entity, Key, Place
from dkops_assets.graph.places import resolve_lake_path
from dkops_assets.graph.table_references import TableReference
from dkops_assets.state.moves.folders import refuse_harmful_move, require_no_contract
from dkops_assets.state.moves.notes import (
    Destination,
    build_interrupted_move_error,
    load_destination,
)
from dkops_assets.state.moves.stored_tables import (
    find_possible_predecessors,
    find_unclaimed_states,
    is_ours,
    open_stored_table,
    project_address,
    stored_place,
)
from dkops_assets.state.store import State, load_state
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.upkeep.damage import DamagedTable

_TYPO_SIMILARITY = 0.9


@dataclass(frozen=True)
class Move:
    """Where an entity's data still is, until a run moves it.

    Attributes:
        key: The key under which its state is kept.
        place: Where its whole table can be read.
        left: The place that the table had, if its files are already at the new one.
    """

    key: Key
    place: Place
    left: Place | None = None

    @property
    def origin(self) -> Place:
        """The place that the table had before the move began."""
        return self.left or self.place

    def __str__(self) -> str:
        return f"move the data from {self.origin}"


def find_old_quarantine(engine: Engine, move: Move) -> Place:
    """Return the place that a table's quarantine had before the move."""
    location = resolve_lake_path(
        engine.settings, f"{move.key.domain}/_quarantine/{move.key.entity}"
    )
    if not move.origin.name:
        return Place(location)
    catalog, schema, name = move.origin.name
    quarantine_name = (catalog, schema, f"{name}_quarantine")
    if engine.settings.platform.manages_tables:
        return Place(None, quarantine_name)
    return Place(location, quarantine_name)


def find_stored_reference(engine: Engine, entity: Entity) -> TableReference:
    """Return where an entity's table and state lie now, even if a run has yet to move them."""
    reference = engine.project.reference_to(entity)
    if not entity.producer or reference.place != entity.place:
        return reference
    move = find_pending_move(engine, entity)
    if not move:
        return reference
    return replace(
        reference,
        place=move.place,
        quarantine=find_old_quarantine(engine, move),
        state_folder=own_state_folder(engine, move.key),
    )


def require_moved_inputs(
    engine: Engine, reader: Entity | Consumer, is_moved: Callable[[Key], bool] = lambda _: False
) -> None:
    """Check that no table which a run reads still lies under an earlier name or path.

    Args:
        is_moved: Tells which tables a rehearsal has moved, although the lake does not show that.

    Raises:
        StateError: One does. The reader would take it for empty.
    """
    for source in engine.project.graph.list_tables_touched(reader):
        may_move = source.producer or source.table.renamed_from
        if source.key == reader.node or source.is_view or not may_move or is_moved(source.key):
            continue
        reference = engine.project.reference_to(source)
        if reference.is_read_only or reference.place != source.place:
            continue
        state = load_state(engine, source.key)
        if state and state.table_id and str(stored_place(engine, state)) == str(source.place):
            continue
        move = find_pending_move(engine, source)
        if move:
            raise StateError(
                f"{reader.name} reads {source.name}, whose data is yet to be moved from "
                f"{move.origin}.\nRun {source.name} first, which moves it."
            )


def find_pending_move(engine: Engine, entity: Entity) -> Move | None:
    """Read an entity's state and table, and return the move that its next run makes, if any."""
    state = load_state(engine, entity.key)
    return find_move(engine, entity, state, open_table(engine, entity.place))


def find_move(
    engine: Engine, entity: Entity, state: State | None, table: Snapshot | None
) -> Move | None:
    """Return where an entity's data still is after a rename or a move, or None if it is in place.

    Args:
        state: The state that is saved under the entity's key, if any.
        table: The table at the entity's place, if any.

    Raises:
        StateError: Both places hold a table, several tables could be the old one, or the move
            would harm another table or a reader.
    """
    if entity.is_view:
        return None
    if state and state.table_id:
        unfinished = _find_unfinished_rename(engine, entity, state)
        return unfinished or _find_move_from(engine, entity, entity.key, state, table)
    move = _find_named_table(engine, entity, table) or _find_renamed_table(engine, entity, table)
    if not move and not table and entity.table.renamed_from:
        _refuse_near_miss(engine, entity)
    return move


def _find_unfinished_rename(engine: Engine, entity: Entity, state: State) -> Move | None:
    """Return the move of an entity that has its state, if its old state is still to be deleted.

    Raises:
        StateError: A name in its `renamed_from` has a table too.
    """
    for key, old_state in _load_named_states(engine, entity).items():
        if old_state.table_id == state.table_id:
            if load_destination(engine, key) == Destination.of(engine, entity):
                return Move(key, entity.place, stored_place(engine, old_state))
        elif open_stored_table(engine, old_state):
            raise StateError(
                f"{entity.name} is renamed from {key}, but each of the two has a table.\n"
                f'To keep that of {entity.name}, remove "renamed_from" and run `dkops drop {key}`. '
                f"To keep that of {key.entity}, give the contract that name again, run "
                f"`dkops drop {entity.key}`, and then rename it."
            )
    return None


def _load_named_states(engine: Engine, entity: Entity) -> dict[Key, State]:
    """Return the states that are left behind under the keys in an entity's `renamed_from`."""
    graph = engine.project.graph
    states = {}
    for key in list_former_keys(entity, graph.domains):
        # `dkops check` reports a key that fails here, but an erasure runs in spite of that.
        is_free = key not in graph.known and len(list_claimants(graph, key)) == 1
        state = load_state(engine, key) if is_free else None
        if state and state.table_id:
            states[key] = state
    return states


def _find_named_table(engine: Engine, entity: Entity, table: Snapshot | None) -> Move | None:
    """Return the move from the table that a new entity's `renamed_from` names, if it is stored."""
    if not entity.table.renamed_from:
        return None
    states = _load_named_states(engine, entity) or _find_states_in_other_domains(engine, entity)
    moves = []
    for key, state in states.items():
        require_no_contract(engine, key, state)
        move = _find_move_from(engine, entity, key, state, table)
        if move:
            moves.append(move)
    return _choose_only_move(entity, moves)


def _find_states_in_other_domains(engine: Engine, entity: Entity) -> dict[Key, State]:
    """Return the project's states that have a name which `renamed_from` gives without a domain.

    Raises:
        StateError: Another new entity gives that name too.
    """
    graph = engine.project.graph
    states = {}
    for key, state in find_unclaimed_states(engine).items():
        if key.entity not in entity.table.renamed_from or not is_ours(engine, key, state):
            continue
        if key in graph.known or list_claimants(graph, key):
            continue
        for rival in graph.known.values():
            is_rival = rival.key != entity.key and key.entity in rival.table.renamed_from
            if is_rival and not load_state(engine, rival.key):
                raise StateError(
                    f"{entity.key} and {rival.key} could both continue {key}.\n"
                    f'Write "{key}" in the "renamed_from" of the one that does.'
                )
        states[key] = state
    return states


def _refuse_near_miss(engine: Engine, entity: Entity) -> None:
    """Raise StateError if `renamed_from` names no stored table, but one seems to be meant.

    That happens after a typo, or in an environment that never ran under the last name.
    """
    graph = engine.project.graph
    names = [key.entity for key in list_former_keys(entity, graph.domains)]
    same_columns = find_possible_predecessors(engine, entity)
    for key, state in find_unclaimed_states(engine).items():
        if key in graph.known or list_claimants(graph, key) or not is_ours(engine, key, state):
            continue
        is_similar = key in same_columns or get_close_matches(
            key.entity, names, 1, _TYPO_SIMILARITY
        )
        if is_similar and open_stored_table(engine, state):
            raise StateError(
                f'{entity.name} would start empty: its "renamed_from" names no stored table, and '
                f'{key} is left without a contract.\nIf that is its data, add "{key}" to '
                f'"renamed_from", which may be a list. If not, run `dkops drop {key}`.'
            )


def _find_move_from(
    engine: Engine, entity: Entity, key: Key, state: State, table: Snapshot | None
) -> Move | None:
    """Return the move that brings a state's table to an entity, or None if there is none to make.

    Args:
        key: The key of `state`, which may be the entity's own.
        table: The table at the entity's place, if any.
    """
    origin = stored_place(engine, state)
    if key == entity.key and table and str(origin) == str(entity.place):
        return None
    destination = load_destination(engine, key)
    if destination == Destination.of(engine, entity):
        if _is_whole(engine, state, table):
            return Move(key, origin)
        return Move(key, entity.place, origin)
    if table and table.id == state.table_id:  # The files are in place. At most the name is new.
        if key == entity.key:
            return None
        return Move(key, entity.place, replace(origin, location=entity.place.location))
    if not open_stored_table(engine, state):
        if destination:
            raise build_interrupted_move_error(key, destination)
        return None
    move = Move(key, origin)
    stored = replace(entity, key=key, place=origin, quarantine=find_old_quarantine(engine, move))
    refuse_harmful_move(engine, stored, entity, table)
    return move


def _is_whole(engine: Engine, state: State, copy: Snapshot | None) -> bool:
    """Tell whether an interrupted move has not yet begun to delete the table at its old place."""
    try:
        original = open_stored_table(engine, state)
    except DamagedTable:  # Some of its log is deleted.
        return False
    return bool(original and (not copy or original.version >= copy.version))


def _find_renamed_table(engine: Engine, entity: Entity, table: Snapshot | None) -> Move | None:
    """Return the state and table that a new entity continues, though it does not name them.

    Args:
        table: The table at the entity's place, if any. Only its own state can then be meant.

    Raises:
        StateError: It could continue several, or its place holds what another entity continues.
    """
    moves = []
    for key, state in find_unclaimed_states(engine).items():
        is_at_place = bool(table and table.id == state.table_id)
        claimants = list_claimants(engine.project.graph, key)
        if claimants and is_at_place:
            raise StateError(
                f"{entity.name}: its place still holds {key}, which is renamed to "
                f"{claimants[0].key}.\nRun that first, which moves it."
            )
        is_meant = is_at_place or (not table and _is_earlier_name(engine, entity, key, state))
        if is_meant and not claimants:
            if key.domain not in engine.project.graph.domains and not is_at_place:
                require_no_contract(engine, key, state)
            move = _find_move_from(engine, entity, key, state, table)
            if move and is_at_place:
                return move
            if move:
                moves.append(move)
    return _choose_only_move(entity, moves)


def _choose_only_move(entity: Entity, moves: list[Move]) -> Move | None:
    """Return the one move of a list, or None if it is empty. Raise StateError for several."""
    if len(moves) > 1:
        names = " or ".join(str(move.key) for move in moves)
        raise StateError(
            f"{entity.name} is new, and could continue {names}.\n"
            'Name only the one that it does, with its domain, in the table\'s "renamed_from".'
        )
    return moves[0] if moves else None


def _is_earlier_name(engine: Engine, entity: Entity, key: Key, state: State) -> bool:
    """Tell whether a state that was left behind under `key` was the entity's, before a rename."""
    graph = engine.project.graph
    has_same_flow = state.flow == entity.flow
    has_same_name = key.entity == entity.name
    if key.domain == entity.key.domain:
        # The table was renamed within its flow. But of a flow's several outputs, a new one is not
        # another that was renamed.
        has_siblings = any(
            len(flow.outputs) > 1 for flow in graph.flows if entity.key in flow.outputs
        )
        # A table's name starts with its tier, as in `silver_orders`.
        is_of_tier = key.entity.startswith(entity.tier)
        return (has_same_flow or has_same_name) and is_of_tier and not has_siblings
    if key.domain in graph.domains:
        # The flow moved to another domain, unless its contract is still there and only disabled.
        old_contract = graph.domains[key.domain].folder / state.file
        return has_same_name and has_same_flow and not old_contract.exists()
    # The domain was renamed, unless it is another project's that shares the lake.
    return has_same_name and state.project == project_address(engine)
