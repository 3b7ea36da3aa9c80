"""Finds the data of a table that was renamed or moved in its contract, and brings it along.

A table's state says where the table was, and which flow wrote it. If the entity keeps its name and
gets another place, its own state leads to the data. If it gets another name, its old state is *left
behind*: no entity claims it any more, and the new entity may turn out to continue it.
"""

import os
from dataclasses import dataclass

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Key, Place
from dkops_assets.graph.places import resolve_lake_path
from dkops_assets.state.ledger import archive
from dkops_assets.state.store import State, load_state, state_path
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.stores.store import store_for_catalog


@dataclass(frozen=True)
class Move:
    """Where an entity's data still is, until a run moves it.

    Attributes:
        key: The key under which its state is kept.
        place: The place of its table.
    """

    key: Key
    place: Place

    def __str__(self) -> str:
        return f"move the data from {self.place}"


def to_stored_location(engine: Engine, place: Place) -> str | None:
    """Return a table's location as its state keeps it: relative to the lake, if it lies there."""
    if place.location is None:
        return None
    return place.location.removeprefix(f"{engine.settings.path('lake')}/")


def stored_place(engine: Engine, state: State) -> Place:
    """Return the place where a state says that its table is."""
    location = state.location
    if location and not is_url(location):
        location = resolve_lake_path(engine.settings, location)
    return Place(location, state.name)


def project_address(engine: Engine) -> str:
    """Return the project's folder as a state keeps it: relative to the lake, if that is on disk.

    Several projects may share a lake. The address shows whether a state in an unknown domain is
    this project's, from before the domain was renamed, or another project's.
    """
    lake = engine.settings.path("lake")
    if is_url(lake):
        return str(engine.settings.root)
    return os.path.relpath(engine.settings.root, lake)


def find_unclaimed_states(engine: Engine) -> dict[Key, State]:
    """Return the states that describe a table, and that no entity of this project claims.

    Those of a domain that the project does not list may be another project's, in the same lake.

    Renames are found among these states, and `dkops plan` and `dkops erase` look at their tables.
    """
    checkpoint = engine.settings.path("checkpoint")
    states = {}
    for domain in engine.storage.list_folders(checkpoint):
        if domain.startswith("_"):  # This is no domain, but a folder for locks and the like.
            continue
        for name in engine.storage.list_folders(f"{checkpoint}/{domain}"):
            key = Key(domain, name)
            if key in engine.project.graph.entities:
                continue
            state = load_state(engine, key)
            if state and state.table_id:
                states[key] = state
    return states


def find_move(
    engine: Engine, entity: Entity, state: State | None, table: Snapshot | None
) -> Move | None:
    """Return where an entity's data still is after a rename or a move, or None if it is in place.

    Args:
        state: The state that is saved under the entity's key, if any.
        table: The table at the entity's place, if any.

    Raises:
        StateError: The new place holds another table, or several tables could be the old one.
    """
    if not state or not state.table_id:
        return _find_renamed_table(engine, entity, table)
    old_place = stored_place(engine, state)
    if str(old_place) == str(entity.place) or (table and table.id == state.table_id):
        return None
    old_table = open_table(engine, old_place)
    if not old_table or old_table.id != state.table_id:
        return None
    if table and table.row_count:
        raise StateError(
            f"{entity.name} was at {old_place}, and its new place {entity.place} holds another "
            "table.\nChange the contract back, or remove the table that you do not want."
        )
    return Move(entity.key, old_place)


def _find_renamed_table(engine: Engine, entity: Entity, table: Snapshot | None) -> Move | None:
    """Return the state and table, left behind under another key, that a new entity continues.

    Args:
        table: The table at the entity's place, if any. Only its own state can then be meant.

    Raises:
        StateError: It could continue several.
    """
    candidates = []
    for key, state in find_unclaimed_states(engine).items():
        place = stored_place(engine, state)
        if table and table.id == state.table_id:
            return Move(key, place)
        if not table and _is_earlier_name(engine, entity, key, state) and open_table(engine, place):
            candidates.append(Move(key, place))
    if len(candidates) > 1:
        names = " or ".join(str(move.key) for move in candidates)
        raise StateError(
            f"{entity.name} is new, and could continue {names}.\n"
            "Rename one table at a time, or delete the one that you no longer want."
        )
    return candidates[0] if candidates else None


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


def find_possible_predecessors(engine: Engine, entity: Entity) -> dict[Key, State]:
    """Return the states left behind whose tables a new entity may have been meant to continue.

    Those are the tables of its domain and tier that have just its columns, besides technical ones.

    The runner uses them to tell the user of a rename that `find_move` did not recognise.
    """
    declared = {column.name.lower() for column in entity.table.columns}
    predecessors = {}
    for key, state in find_unclaimed_states(engine).items():
        if key.domain != entity.key.domain or not key.entity.startswith(entity.tier):
            continue
        table = open_table(engine, stored_place(engine, state))
        if not table:
            continue
        stored = {name.lower() for name in table.types}
        technical = {name for name in stored - declared if name.startswith("_")}
        if stored - technical == declared:
            predecessors[key] = state
    return predecessors


def describe_predecessors(engine: Engine, entity: Entity) -> list[str]:
    """Return a warning for each table that a new, empty one may have been meant to continue."""
    return [
        f"This table starts empty. {key} still has its data at {stored_place(engine, state)}."
        for key, state in find_possible_predecessors(engine, entity).items()
    ]


def perform_move(engine: Engine, entity: Entity, move: Move) -> None:
    """Move a table, its quarantine and its state to where the entity's contract now puts them.

    This is safe to repeat after a crash, because the state, which leads to the data, moves last.

    Args:
        move: Where they are now.
    """
    _move_table(engine, find_old_quarantine(engine, move), entity.quarantine)
    _move_table(engine, move.place, entity.place)
    if move.key != entity.key:
        _move_state(engine, move.key, entity.key)


def find_old_quarantine(engine: Engine, move: Move) -> Place:
    """Return the place that a table's quarantine had before the move."""
    location = resolve_lake_path(
        engine.settings, f"{move.key.domain}/_quarantine/{move.key.entity}"
    )
    if not move.place.name:
        return Place(location)
    catalog, schema, name = move.place.name
    return Place(location, (catalog, schema, f"{name}_quarantine"))


def _move_table(engine: Engine, old: Place, new: Place) -> None:
    """Move a table's folder, or rename it in the catalog if Databricks manages its files."""
    if new.location:
        if old.location and old.location != new.location:
            engine.storage.move_tree(old.location, new.location)
    elif old.name and old.name != new.name and engine.spark.catalog.tableExists(old.sql):
        store_for_catalog().rename(engine, old, new)


def _move_state(engine: Engine, old_key: Key, new_key: Key) -> None:
    """Move an entity's state, stream checkpoints and ledger archive to the folder of its new key.

    All else in the old folder, such as caches and scratch space, is deleted.
    """
    old_folder = own_state_folder(engine, old_key)
    new_folder = own_state_folder(engine, new_key)
    for subfolder in ("stream", archive.FOLDER):
        engine.storage.move_tree(f"{old_folder}/{subfolder}", f"{new_folder}/{subfolder}")
    # The bytes are copied as they are. An old format can be converted only under the new key,
    # because that takes the entity's contract.
    data = engine.storage.read(state_path(engine, old_key))
    if data:
        engine.storage.write(state_path(engine, new_key), data)
    engine.storage.remove_tree(old_folder)
