"""Finds the data of a flow that was renamed or moved, and brings it along."""

import os
from dataclasses import dataclass

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Key, Place
from dkops_assets.graph.places import in_lake
from dkops_assets.state.ledger import archive
from dkops_assets.state.store import State, load_state, state_path
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import private_folder


@dataclass(frozen=True)
class Move:
    key: Key  # under which the state is kept
    place: Place

    def __str__(self) -> str:
        return f"move the data from {self.place}"


def stored_location(engine: Engine, place: Place) -> str | None:
    return place.location and place.location.removeprefix(f"{engine.settings.path('lake')}/")


def project_address(engine: Engine) -> str:
    """Tells this project's renamed domain from another project's domain in the same lake."""
    lake, root = engine.settings.path("lake"), engine.settings.root
    return str(root) if is_url(lake) else os.path.relpath(root, lake)


def stored_place(engine: Engine, state: State) -> Place:
    location = state.location
    if location and not is_url(location):
        location = in_lake(engine.settings, location)
    return Place(location, state.name)


def left_behind(engine: Engine) -> dict[Key, State]:
    """The states that no entity claims. A domain that is not listed may be another project's, in the same lake."""
    graph, root = engine.project.graph, engine.settings.path("checkpoint")
    keys = [
        Key(domain, entity)
        for domain in engine.storage.folders(root)
        for entity in engine.storage.folders(f"{root}/{domain}")
        if not domain.startswith("_") and Key(domain, entity) not in graph.entities
    ]
    states = {key: load_state(engine, key) for key in keys}
    return {key: state for key, state in states.items() if state and state.table_id}


def find_move(
    engine: Engine, entity: Entity, state: State | None, table: Snapshot | None
) -> Move | None:
    if state and state.table_id:
        old = stored_place(engine, state)
        if str(old) == str(entity.place) or (table and table.id == state.table_id):
            return None
        if not ((found := open_table(engine, old)) and found.id == state.table_id):
            return None
        if table and table.row_count:
            raise StateError(
                f"{entity.name} was at {old}, and its new place {entity.place} holds another table.\n"
                "Change the contract back, or remove the table that you do not want."
            )
        return Move(entity.key, old)
    return _renamed(engine, entity, table)


def perform_move(engine: Engine, entity: Entity, move: Move) -> None:
    """Safe to repeat: the state, which says where the table was, moves last."""
    old_quarantine = in_lake(engine.settings, f"{move.key.domain}/_quarantine/{move.key.entity}")
    old_name = move.place.name
    pairs = (
        (
            Place(old_quarantine, old_name and (*old_name[:2], f"{old_name[2]}_quarantine")),
            entity.quarantine,
        ),
        (move.place, entity.place),
    )
    for old, new in pairs:
        if new.location and old.location and old.location != new.location:
            engine.storage.move_tree(old.location, new.location)
        elif (
            not new.location
            and old.name
            and old.name != new.name
            and engine.spark.catalog.tableExists(old.sql)
        ):
            engine.spark.sql(f"ALTER TABLE {old.sql} RENAME TO {new.sql}").collect()
    if move.key != entity.key:
        old_folder, new_folder = (
            private_folder(engine, move.key),
            private_folder(engine, entity.key),
        )
        for kept in ("stream", archive.FOLDER):
            engine.storage.move_tree(f"{old_folder}/{kept}", f"{new_folder}/{kept}")
        if state := engine.storage.read(
            state_path(engine, move.key)
        ):  # as it is: converting it needs its entity
            engine.storage.write(state_path(engine, entity.key), state)
        engine.storage.remove_tree(old_folder)


def _is_written_in(engine: Engine, key: Key, state: State) -> bool:
    """Whether its own domain still has the flow's contract, disabled for now."""
    return (engine.project.graph.domains[key.domain].folder / state.file).exists()


def _renamed(engine: Engine, entity: Entity, table: Snapshot | None) -> Move | None:
    """A new entity continues an old one that had its flow under another table name, or its name in another domain."""
    graph, found = engine.project.graph, []
    for key, state in left_behind(engine).items():
        place = stored_place(engine, state)
        if table and table.id == state.table_id:
            return Move(key, place)
        if state.flow != entity.flow and key.entity != entity.name:
            continue
        if (
            key.domain == entity.key.domain
        ):  # one of a flow's several outputs is not another renamed
            is_alone = not any(
                len(flow.outputs) > 1 for flow in graph.flows if entity.key in flow.outputs
            )
            continues = key.entity.startswith(entity.tier) and is_alone
        elif key.domain in graph.domains:
            continues = (key.entity, state.flow) == (
                entity.name,
                entity.flow,
            ) and not _is_written_in(engine, key, state)
        else:
            continues = key.entity == entity.name and state.project == project_address(engine)
        if not table and continues and open_table(engine, place):
            found.append(Move(key, place))
    if len(found) > 1:
        raise StateError(
            f"{entity.name} is new, and could continue {' or '.join(str(move.key) for move in found)}.\n"
            "Rename one table at a time, or delete the one that you no longer want."
        )
    return found[0] if found else None
