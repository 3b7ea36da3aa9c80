"""An entity's state: one JSON file, replaced atomically."""

import json
import uuid
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.table_references import TableReference
from dkops_assets.state.cursors import Cursor
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.tables.staging import private_folder
from dkops_assets.validation.outcome import CheckResult

FORMAT = 3
_STATE_FILE = "state.json"
_TaggedCursor = Annotated[Cursor, Field(discriminator="kind")]


@dataclass(frozen=True)
class Intent:
    """A write that may or may not have landed."""

    cursor: _TaggedCursor | None
    cleanup: str | None = None


@dataclass(frozen=True)
class Owner:
    """The environment that wrote the table, as format 2 kept it. `state/owners.py` takes it over."""

    env: str
    sources: str  # a fingerprint
    lake: str
    checkpoint: str


@dataclass(frozen=True)
class State:
    format: int = FORMAT
    generation: str = field(
        default_factory=lambda: uuid.uuid4().hex
    )  # Delta's txnAppId; new for a rebuilt table
    table_id: str | None = None
    location: str | None = (
        None  # relative to the lake if it lies in it, so a lake can be moved whole
    )
    name: tuple[str, str, str] | None = None  # in the catalog
    flow: str = ""
    file: str = ""  # the flow's contract, relative to its domain
    kind: str = ""  # of flow, which decides the kind of cursor
    project: str = ""
    owner: Owner | None = None
    version: int = -1  # the table's, when this was saved
    data_version: int = -1  # of our last commit that changed rows
    edited: int = -1  # the last version at which something else changed rows
    changed_at: float | None = None
    transaction: int = 0
    cursor: _TaggedCursor | None = None  # what the flow has consumed
    pending: Intent | None = None
    cleanup: str | None = None  # quarantine rows that are still to be removed
    erased: str = ""  # fingerprint of the list of erased subjects, and of its columns, when their rows last went
    checked: str = ""  # fingerprint of the checks behind `checks`
    checks: tuple[CheckResult, ...] = ()


def state_path(engine: Engine, key: Key) -> str:
    return f"{private_folder(engine, key)}/{_STATE_FILE}"


def load_state(engine: Engine, key: Key) -> State | None:
    """Return the state that an entity's own runs have saved, or None if there is none."""
    return _read_state(engine, key, state_path(engine, key))


def load_referenced_state(engine: Engine, reference: TableReference) -> State | None:
    """Return the state of a table that is read as an input, or None if there is none."""
    if reference.state_folder is None:
        return None
    return _read_state(engine, reference.key, f"{reference.state_folder}/{_STATE_FILE}")


def _read_state(engine: Engine, key: Key, path: str) -> State | None:
    """Read a state file. An older format is converted here, and stored by the next run."""
    if (data := engine.storage.read(path)) is None:
        return None
    try:
        stored = json.loads(data)
        if stored["format"] > FORMAT:
            raise StateError(
                f"{path} was written by a newer dkops-assets (format {stored['format']}). Upgrade it."
            )
        if stored["format"] == 1:
            from dkops_assets.state.migrations import format_1

            stored = format_1.converted(stored, engine.project, key)
        if stored["format"] == 2:
            from dkops_assets.state.migrations import format_2

            stored = format_2.converted(stored, engine.project, key)
        return _model().validate_python(stored)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else error
        raise StateError(
            f"{path} is damaged ({cause}).\nRestore it, or delete it and run {key.entity} with --full-refresh."
        ) from error


def save_state(engine: Engine, key: Key, state: State) -> None:
    engine.storage.write(state_path(engine, key), json.dumps(state, default=vars).encode())


@cache
def _model() -> TypeAdapter[State]:
    return TypeAdapter(State)


def stored_ledger(engine: Engine, entity: Entity) -> Ledger:
    """Return the ledger that a Bronze table last saved, or an empty one."""
    state = load_state(engine, entity.key)
    if state and isinstance(state.cursor, Ledger):
        return state.cursor
    return Ledger()
