"""Copies production's Bronze table, quarantine and ledger into a deferring environment.

An edited Bronze contract cannot be tried on Landing alone, which may be empty here and may have
lost old files anywhere. On a copy, a run does what production's will do once the edit is merged.
"""

import uuid
from dataclasses import dataclass, replace

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.deferral.decision import Deferral
from dkops_assets.engine.session import Engine
from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Entity, Place
from dkops_assets.graph.table_references import TableReference
from dkops_assets.state.ledger import archive
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.moves.detection import find_move
from dkops_assets.state.moves.stored_tables import to_stored_location
from dkops_assets.state.recovery import recover_state
from dkops_assets.state.store import State, load_state, save_state
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import own_state_folder

_LOG = "_delta_log/"


@dataclass(frozen=True)
class Original:
    """Production's Bronze table, at one moment.

    Attributes:
        token: A text that changes when the table gains or loses deliveries or rows.
    """

    reference: TableReference
    state: State
    token: str


def find_original(engine: Engine, deferral: Deferral, entity: Entity) -> Original | None:
    """Return production's table of a Bronze entity, under an earlier name too, or else None."""
    theirs = deferral.production_engine
    if engine.settings.platform.manages_tables:
        theirs = Engine(deferral.production, engine.spark)
    key = entity.key
    state = load_state(theirs, key)
    twin = deferral.production.graph.known.get(key)
    if twin and not state:
        move = find_move(theirs, twin, None, open_table(theirs, twin.place))
        if move:
            key = move.key
            state = load_state(theirs, key)
    if not state or not state.table_id or state.kind != entity.kind.name:
        return None
    reference = deferral.locate_state(key, state)
    assert reference.quarantine
    places = (reference.place, reference.quarantine)
    changes = [_mark_last_change(engine, place) for place in places]
    # A delivery without rows, such as an empty snapshot, changes only the ledger.
    batch = state.cursor.batch if isinstance(state.cursor, Ledger) else None
    token = fingerprint(state.table_id, state.generation, state.transaction, batch, changes)
    return Original(reference, state, token)


def _mark_last_change(engine: Engine, place: Place) -> tuple[int, float] | None:
    """Return the version and time of a table's last change. A restored backup reuses versions."""
    table = open_table(engine, place)
    if not table:
        return None
    return table.last_change.version, table.last_change.at.timestamp()


def copy_original(engine: Engine, deferral: Deferral, entity: Entity, original: Original) -> None:
    """Copy production's table, quarantine and state to an entity's places, which must be empty.

    Raises:
        EngineError: Production wrote the table meanwhile.
    """
    reference = original.reference
    assert reference.quarantine
    is_being_written = (
        f"{entity.name}: {deferral.env} wrote its table while that was being copied. Run again."
    )
    pages = engine.storage.list(f"{reference.state_folder}/{archive.FOLDER}")
    try:
        _copy_files(engine, list(pages), f"{own_state_folder(engine, entity.key)}/{archive.FOLDER}")
        _copy_table(engine, reference.quarantine, entity.quarantine)
        _copy_table(engine, reference.place, entity.place)
    except FileNotFoundError as error:
        raise EngineError(is_being_written) from error
    now = find_original(engine, deferral, entity)
    if not now or now.token != original.token:
        raise EngineError(is_being_written)

    state = recover_state(entity, original.state, open_table(engine, entity.place))
    # The copy has the original's table id. Its own generation tells readers that it is another.
    state = replace(
        state,
        generation=uuid.uuid4().hex,
        location=to_stored_location(engine, entity.place),
        name=None,
        owner=None,
    )
    save_state(engine, entity.key, state)


def _copy_table(engine: Engine, source: Place, target: Place) -> None:
    """Copy a table's log and present data files. The log comes last, so no reader sees a part."""
    listing = list(engine.storage.list(str(source.location)))
    table = open_table(engine, source)
    if not table:
        return
    present = {file.path for file in table.files} if table.native else None
    if present and not present <= {file.name for file in listing}:
        raise FileNotFoundError(source)  # It was compacted after it had been listed.
    log = [file for file in listing if file.name.startswith(_LOG)]
    data = [file for file in listing if _is_needed_data(file, present)]
    _copy_files(engine, [*data, *sorted(log, key=lambda file: file.name)], str(target.location))


def _is_needed_data(file: FileInfo, present: set[str] | None) -> bool:
    """Tell whether a file outside the log is needed, given the table's data files if known."""
    if file.name.startswith(_LOG) or file.name.endswith(".crc"):
        return False
    return present is None or file.name in present or not file.name.endswith(".parquet")


def _copy_files(engine: Engine, files: list[FileInfo], folder: str) -> None:
    for file in files:
        with engine.storage.open(file.path) as content:
            engine.storage.publish(f"{folder}/{file.name}", content)
