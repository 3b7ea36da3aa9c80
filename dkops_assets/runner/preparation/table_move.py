"""Moves a table, its quarantine and its state to where the table's contract now puts them.

`state/moves/` finds the move, and `flow_run.py` has it made before anything else. The
move is first noted in the old state folder, and that folder goes last. Every step between the two
is safe to repeat, so the next run finishes a move that was interrupted.
"""

import json

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Key, Place
from dkops_assets.state.check_history import CHECKS_LOCK, open_check_history
from dkops_assets.state.control import CONTROL_LOCK, open_control_table
from dkops_assets.state.ledger import archive
from dkops_assets.state.moves.detection import Move, find_old_quarantine
from dkops_assets.state.moves.folders import remove_state_folder
from dkops_assets.state.moves.notes import (
    Destination,
    load_destination,
    move_note_path,
    save_destination,
)
from dkops_assets.state.moves.stored_tables import to_stored_location
from dkops_assets.state.store import load_state, state_path
from dkops_assets.tables.lock import locked
from dkops_assets.tables.log.commit_guard import shut_out_earlier_writers
from dkops_assets.tables.record_tables import update_records
from dkops_assets.tables.schema.layout import build_quarantine_layout
from dkops_assets.tables.schema.migration import register_in_catalog, unregister_from_catalog
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.stores.store import store_for_catalog
from dkops_assets.validation.former_names import note_former_name

# What a state folder holds besides `state.json`, the owner's claim and scratch space. The gate
# writes the claim anew, since it names the table's place.
_KEPT_FOLDERS = ("stream", archive.FOLDER, "summary", "breaches", "keys-before-erasure")
_KEPT_FILES = ("masks.json", "basis.json", "erasures.json")


def perform_move(engine: Engine, entity: Entity, move: Move) -> None:
    """Move a table with all that belongs to it. The caller holds the lock of `entity`.

    Raises:
        StateError: Another command has moved or dropped the old table meanwhile.
    """
    if move.key == entity.key:
        _move_tables(engine, entity, move)
        _copy_state(engine, move.key, entity)
        engine.storage.remove(move_note_path(engine, move.key))
        return
    # A run from before the rename may still be writing the table, or a drop deleting it.
    with locked(engine.settings, str(move.key)):
        shut_out_earlier_writers(engine)
        _move_tables(engine, entity, move)
        note_former_name(engine, move.key, entity.key)
        _rename_in_history(engine, move.key, entity.key)
        # Once the entity has its state, only a `renamed_from` leads a later run to the old key.
        _move_state(engine, move.key, entity)
        remove_state_folder(engine, move.key)


def _move_tables(engine: Engine, entity: Entity, move: Move) -> None:
    """Note where the table goes, and move it and then its quarantine."""
    destination = Destination.of(engine, entity)
    noted = load_destination(engine, move.key)
    if noted != destination:
        state = load_state(engine, move.key)
        table = open_table(engine, move.place)
        if not state or not table or table.id != state.table_id:
            raise StateError(f"{move.key} was moved or dropped during this run. Run it again.")
        if entity.place.location and entity.place.location != move.origin.location:
            # `find_move` allows only an empty table here, whose log must not mix with ours.
            engine.storage.remove_tree(f"{entity.place.location}/_delta_log")
        save_destination(engine, move.key, destination)
    _move_table(engine, move.origin, entity.place)
    old_quarantine = find_old_quarantine(engine, move)
    _move_table(engine, old_quarantine, entity.quarantine)
    if entity.quarantine.name and entity.quarantine.location:
        quarantine = open_table(engine, entity.quarantine)
        if quarantine:  # The run registers the table, but a quarantine only when it writes it.
            layout = build_quarantine_layout(engine.project.graph, entity)
            register_in_catalog(engine, layout, quarantine)


def _move_table(engine: Engine, old: Place, new: Place) -> None:
    """Move a table's folder, or rename it in the catalog if Databricks manages its files."""
    if not new.location:
        if old.name and old.name != new.name and engine.spark.catalog.tableExists(old.sql):
            store_for_catalog().rename(engine, old, new)
        return
    if old.location and old.name and old != new and engine.settings.uses_catalog:
        unregister_from_catalog(engine, old)
    if old.location and old.location != new.location:
        engine.storage.move_tree(old.location, new.location)


def _move_state(engine: Engine, old_key: Key, entity: Entity) -> None:
    """Give an entity the state, stream checkpoints, ledger archive and caches of its old key."""
    storage = engine.storage
    old_folder = own_state_folder(engine, old_key)
    new_folder = own_state_folder(engine, entity.key)
    own_state = load_state(engine, entity.key)
    if own_state and own_state.table_id:
        return  # An interrupted move came this far, and may have deleted some of the old folder.
    # A crash at the very end of an earlier move away from this name may have left its note.
    storage.remove(move_note_path(engine, entity.key))
    for name in _KEPT_FOLDERS:
        storage.move_tree(f"{old_folder}/{name}", f"{new_folder}/{name}")
    for name in _KEPT_FILES:
        data = storage.read(f"{old_folder}/{name}")
        if data:
            storage.write(f"{new_folder}/{name}", data)
    _copy_state(engine, old_key, entity)


def _copy_state(engine: Engine, old_key: Key, entity: Entity) -> None:
    """Save the state of `old_key` as the entity's, with the table's new place.

    The rest stays as it is. An old format can be converted only under the new key, because that
    takes the entity's contract.
    """
    stored = json.loads(engine.storage.read(state_path(engine, old_key)) or b"")
    stored["location"] = to_stored_location(engine, entity.place)
    # No name makes the run register the table. One that Databricks manages has only its name.
    stored["name"] = None if entity.place.location else entity.place.name
    engine.storage.write(state_path(engine, entity.key), json.dumps(stored).encode())


def _rename_in_history(engine: Engine, old_key: Key, new_key: Key) -> None:
    """Give a table's earlier runs and check results its new name.

    Reports then go on across the rename, and an erasure still finds the messages to purge.
    """
    with locked(engine.settings, CONTROL_LOCK):
        _rename_rows(open_control_table(engine), "pipeline", old_key, new_key)
    with locked(engine.settings, CHECKS_LOCK):
        _rename_rows(open_check_history(engine), "domain", old_key, new_key)


def _rename_rows(table: Snapshot | None, domain_column: str, old_key: Key, new_key: Key) -> None:
    """Replace one entity's key by another in the control table or the check history."""
    if not table:
        return
    is_old = f"{domain_column} = {_quote(old_key.domain)} AND entity = {_quote(old_key.entity)}"
    values = {domain_column: _quote(new_key.domain), "entity": _quote(new_key.entity)}
    update_records(table, values, is_old)


def _quote(name: str) -> str:
    """Return a name as a literal for both Spark and `deltalake`. No name has a backslash."""
    return "'" + name.replace("'", "''") + "'"
