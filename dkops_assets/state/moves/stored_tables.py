"""Finds tables by their states, and not by their contracts, which may have changed or gone.

Renames, `dkops drop` and erasures all start from here. Nothing here writes.
"""

import os

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Key, Place
from dkops_assets.graph.places import resolve_lake_path
from dkops_assets.state.store import State, load_state
from dkops_assets.tables.snapshot import Snapshot, open_table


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


def open_stored_table(engine: Engine, state: State) -> Snapshot | None:
    """Return the table that a state describes, or None if its place holds none, or another."""
    table = open_table(engine, stored_place(engine, state))
    if table and table.id == state.table_id:
        return table
    return None


def project_address(engine: Engine) -> str:
    """Return the project's folder as a state keeps it: relative to the lake, if that is on disk.

    Several projects may share a lake. The address shows whether a state in an unknown domain is
    this project's, from before the domain was renamed, or another project's.
    """
    lake = engine.settings.path("lake")
    if is_url(lake):
        return str(engine.settings.root)
    return os.path.relpath(engine.settings.root, lake)


def is_ours(engine: Engine, key: Key, state: State) -> bool:
    """Tell whether a state is this project's, and not that of another which shares the lake."""
    domain = engine.project.graph.domains.get(key.domain)
    if domain:
        return not domain.external
    return state.project == project_address(engine)


def find_unclaimed_states(engine: Engine) -> dict[Key, State]:
    """Return the states that describe a table, and that no entity of this project claims.

    Those of a domain that the project does not list may be another project's, in the same lake.
    A view claims none, so the table that it was before is among them.

    Renames are found among these states, and `dkops plan` and `dkops erase` look at their tables.
    """
    checkpoint = engine.settings.path("checkpoint")
    graph = engine.project.graph
    states = {}
    for domain in engine.storage.list_folders(checkpoint):
        if domain.startswith("_"):  # This is no domain, but a folder for locks and the like.
            continue
        for name in engine.storage.list_folders(f"{checkpoint}/{domain}"):
            key = Key(domain, name)
            if key in graph.entities and not graph.find_view(key):
                continue
            state = load_state(engine, key)
            if state and state.table_id:
                states[key] = state
    return states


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
