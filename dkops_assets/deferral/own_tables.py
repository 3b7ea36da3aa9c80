"""Keeps a deferring environment's own tables from outliving what they were built on.

Beside the state of each own table lies its *basis*, in `basis.json`: which lake each input was read
from, or which version of production's Bronze table was copied. When the basis changes, the table is
rebuilt or copied again. When the entity is deferred again, the table is deleted.

A table without a basis was written before the environment began to defer, and is never deleted
unasked. Nor is one that could not be built again, which the runner checks first, in
`runner/environments/own_table_losses.py`. It calls all of this under the table's lock.
"""

import json
import uuid
from dataclasses import asdict, dataclass, field, replace

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.deferral.bronze_copy import Original, copy_original, find_original
from dkops_assets.deferral.decision import Deferral
from dkops_assets.deferral.differences import describe_contract
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command, run_with_inputs_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.state.cursors import GoldCursor, SilverCursor
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.retractions import discard_retractions
from dkops_assets.state.store import load_state, state_path
from dkops_assets.storage.json_records import read_record
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.stores.store import store_for_catalog

_BASIS_FILE = "basis.json"
# These outlast a discarded table: the environment's claim, and the record of what runs have hidden.
_LASTING_FILES = ("owner.json", "masks.json", _BASIS_FILE)


@dataclass(frozen=True)
class Basis:
    """What an own table was built on.

    Attributes:
        id: Is new whenever the table is started anew. Its readers then start anew too.
        inputs: For each input that is an own table, the `id` of its basis. The others are left out.
        copy: Of a copied Bronze table, a token of the original and of the contract that it is for.
        copied_version: The version that the table had when it was copied.
        first_own_delivery: Deliveries from this number on were loaded here, and not copied.
        is_complete: False while the table is being copied or deleted.
    """

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    inputs: dict[str, str] = field(default_factory=dict)
    copy: str | None = None
    copied_version: int = -1
    first_own_delivery: int = 0
    is_complete: bool = True


def discard_unfinished_table(engine: Engine, entity: Entity) -> None:
    """Delete what a crash has left of a table that was being copied or deleted."""
    basis = load_basis(engine, entity.key)
    if basis and not basis.is_complete:
        discard_own_table(engine, entity)


def prepare_bronze(engine: Engine, deferral: Deferral, entity: Entity, full_refresh: bool) -> bool:
    """Make an own Bronze table hold production's deliveries. Tell whether that took a new copy.

    Args:
        full_refresh: The user accepts that the table is replaced, or that it lacks what production
            has loaded, where that cannot be copied.

    Raises:
        StateError: One of those would happen, and the user has not accepted it.
    """
    _refuse_deferred_source(engine, deferral, entity)
    basis = load_basis(engine, entity.key)
    original = find_original(engine, deferral, entity)
    if not original or not _can_copy(engine, entity, original):
        if original and not basis and not full_refresh:
            raise _build_no_copy_error(engine, deferral, entity)
        if basis and basis.copy:
            discard_own_table(engine, entity)
        if not load_basis(engine, entity.key) and (original or not _has_table(engine, entity)):
            save_basis(engine, entity.key, Basis())
        return False

    token = _build_copy_token(engine, entity, original)
    if basis and basis.copy == token and _has_table(engine, entity):
        return False
    if not basis and not full_refresh and _has_table(engine, entity):
        raise _build_earlier_table_error(engine, deferral, entity)
    discard_own_table(engine, entity)
    save_basis(engine, entity.key, Basis(copy=token, is_complete=False))
    copy_original(engine, deferral, entity, original)
    save_basis(engine, entity.key, _describe_copy(engine, entity, token))
    return True


def _describe_copy(engine: Engine, entity: Entity, token: str) -> Basis:
    """Return the basis of a Bronze table that has just been copied."""
    table = open_table(engine, entity.place)
    state = load_state(engine, entity.key)
    ledger = state.cursor if state else None
    return Basis(
        copy=token,
        copied_version=table.version if table else -1,
        first_own_delivery=ledger.next_id if isinstance(ledger, Ledger) else 0,
    )


def prepare_derived_table(
    engine: Engine, deferral: Deferral, entity: Entity, full_refresh: bool
) -> Basis | None:
    """Get an own Silver or Gold table ready for a run.

    Args:
        full_refresh: The user accepts the loss of rows that a rebuild cannot give back.

    Returns:
        None if the run can go on from the stored rows. Otherwise it must rebuild them, and then
        save the basis that is returned.

    Raises:
        StateError: An input has yet to be built here, or rows would be lost.
    """
    _require_own_inputs(engine, deferral, entity)
    basis = load_basis(engine, entity.key)
    wanted = Basis(inputs=_describe_inputs(engine, deferral, entity))
    if not _has_table(engine, entity):
        save_basis(engine, entity.key, wanted)
        return None
    if basis and basis.inputs == wanted.inputs:
        return None
    if not basis and not full_refresh:
        raise _build_earlier_table_error(engine, deferral, entity)
    return wanted


def has_outdated_basis(engine: Engine, deferral: Deferral, entity: Entity) -> bool:
    """Tell whether the next run copies an own table again, or rebuilds it, for its basis' sake."""
    basis = load_basis(engine, entity.key)
    if not basis:
        return False
    if not basis.is_complete:
        return True
    if not entity.kind.ingest:
        return basis.inputs != _describe_inputs(engine, deferral, entity)
    original = find_original(engine, deferral, entity)
    if not original or not _can_copy(engine, entity, original):
        return bool(basis.copy)
    return basis.copy != _build_copy_token(engine, entity, original)


def explain_missing_rows(deferral: Deferral, entity: Entity) -> str | None:
    """Return a warning if production's table keeps rows that a rebuild, such as ours, lacks."""
    state = deferral.state_of(entity.key)
    cursor = state.cursor if state else None
    if not state or not isinstance(cursor, SilverCursor | GoldCursor):
        return None
    keeps_rows = cursor.held if isinstance(cursor, SilverCursor) else cursor.kept != 0
    if not keeps_rows and state.edited <= cursor.edited:
        return None
    return (
        f"{deferral.env}'s table keeps rows that its inputs no longer give. "
        "This one is built from the inputs, and lacks them."
    )


def discard_own_table(engine: Engine, entity: Entity) -> None:
    """Delete an own table with its quarantine and state. This is safe to repeat."""
    storage = engine.storage
    basis = load_basis(engine, entity.key) or Basis()
    save_basis(engine, entity.key, replace(basis, is_complete=False))
    state = load_state(engine, entity.key)
    if state and state.table_id:
        discard_retractions(engine, state.table_id)
    for place in (entity.place, entity.quarantine):
        if place.name:
            store_for_catalog().drop_name(engine, place)
        if place.location:
            storage.remove_tree(f"{place.location}/_delta_log")
            storage.remove_tree(place.location)
    storage.remove(state_path(engine, entity.key))
    folder = own_state_folder(engine, entity.key)
    for name in storage.list_folders(folder):
        storage.remove_tree(f"{folder}/{name}")
    for file in list(storage.list(folder)):
        if file.name not in _LASTING_FILES:
            storage.remove(file.path)
    storage.remove(_basis_path(engine, entity.key))


def load_basis(engine: Engine, key: Key) -> Basis | None:
    """Return the basis of an entity's own table, or None if no deferring run has written one."""
    way_out = f"Delete it, and run {key.entity} with --full-refresh."
    return read_record(engine.storage, _basis_path(engine, key), Basis, way_out)


def save_basis(engine: Engine, key: Key, basis: Basis) -> None:
    engine.storage.write(_basis_path(engine, key), json.dumps(asdict(basis)).encode())


def _basis_path(engine: Engine, key: Key) -> str:
    return f"{own_state_folder(engine, key)}/{_BASIS_FILE}"


def _has_table(engine: Engine, entity: Entity) -> bool:
    """Tell whether this environment has a table of the entity, even a damaged one."""
    location = entity.place.location
    if location:
        return any(engine.storage.list(f"{location}/_delta_log"))
    return open_table(engine, entity.place) is not None


def _list_stored_upstream(engine: Engine, entity: Entity) -> list[Key]:
    """Return the tables that a flow reads, directly or through views."""
    sources = engine.project.graph.list_stored_inputs(entity.dependencies)
    return [source.origin for source in sources]


def _describe_inputs(engine: Engine, deferral: Deferral, entity: Entity) -> dict[str, str]:
    """Return the id of each input that is an own table, as `Basis.inputs` keeps them."""
    ids = {}
    for key in _list_stored_upstream(engine, entity):
        if deferral.explain(key):
            basis = load_basis(engine, key)
            ids[str(key)] = basis.id if basis else ""
    return ids


def _require_own_inputs(engine: Engine, deferral: Deferral, entity: Entity) -> None:
    """Raise StateError if an input is to be built here, and this environment has not built it."""
    for key in _list_stored_upstream(engine, entity):
        source = engine.project.graph.entities.get(key)
        reason = deferral.explain(key)
        if not source or source.external or not reason:
            continue
        # Production may still have a renamed table under its old name.
        if not deferral.state_of(key) and not source.table.renamed_from:
            continue
        basis = load_basis(engine, key)
        if basis and basis.is_complete:
            continue
        raise StateError(
            f"{entity.name}: nothing was written. Its input {key.entity} must be built here first, "
            f"as {reason}.\nRun {run_with_inputs_command(engine.project, entity)}."
        )


def _can_copy(engine: Engine, entity: Entity, original: Original) -> bool:
    """Tell whether a run could go on from a copy. A stream's checkpoint cannot be copied."""
    ingest = entity.kind.ingest
    assert ingest
    has_files = original.reference.place.location and not engine.settings.platform.manages_tables
    return bool(has_files) and not ingest.is_read_by_spark(engine.settings)


def _build_copy_token(engine: Engine, entity: Entity, original: Original) -> str:
    """Return a text that changes when production's table or our contract does.

    A second edit starts from the original too, because production will never see the first.
    """
    return fingerprint(original.token, sorted(describe_contract(engine.project, entity).items()))


def _refuse_deferred_source(engine: Engine, deferral: Deferral, entity: Entity) -> None:
    """Raise StateError if a Bronze table's `source.path` is our place of a deferred table."""
    for key in entity.source_tables:
        if deferral.find_reference(key):
            raise StateError(
                f"{entity.name}: nothing was written. Its source is the table of {key.entity}, "
                f'which only "{deferral.env}" has, and a "source.path" cannot be deferred.\n'
                'Try this edit in an environment without "defer_to".'
            )


def _build_no_copy_error(engine: Engine, deferral: Deferral, entity: Entity) -> StateError:
    command = full_refresh_command(engine.project, entity)
    return StateError(
        f"{entity.name}: nothing was written. It is built here, as {deferral.explain(entity.key)}. "
        f"But {deferral.env}'s table is a stream's or a catalog's, and cannot be copied.\n"
        f"To load it from this environment's source alone, run {command}."
    )


def _build_earlier_table_error(engine: Engine, deferral: Deferral, entity: Entity) -> StateError:
    command = full_refresh_command(engine.project, entity)
    return StateError(
        f"{entity.name}: nothing was written. Its table at {entity.place} is from before "
        f'"{engine.settings.env}" deferred to "{deferral.env}".\n'
        f"To replace it with one from {deferral.env}'s data, run {command}. Or give \""
        f'{engine.settings.env}" an empty lake.'
    )
