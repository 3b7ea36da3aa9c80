"""Reads and writes an entity's state: one JSON file in the checkpoint folder, replaced atomically.

The state says which table the entity wrote, and how far that table has read its inputs. Only
`runner/flow_run.py` saves it. The fields of the classes here are the keys of the file.
"""

import json
import uuid
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.table_references import TableReference
from dkops_assets.state.cursors import Cursor
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.validation.outcome import CheckResult

FORMAT = 3  # The version of all that this release stores. `migrations/` converts older states.
_STATE_FILE = "state.json"
_TaggedCursor = Annotated[Cursor, Field(discriminator="kind")]


@dataclass(frozen=True)
class Intent:
    """A write that was begun, and may or may not have landed.

    Attributes:
        cursor: The cursor that the table has once the write has landed.
        cleanup: The SQL condition of the quarantine rows that must then be removed.
    """

    cursor: _TaggedCursor | None
    cleanup: str | None = None


@dataclass(frozen=True)
class Owner:
    """The environment that wrote a table, as format 2 kept it. `owners.py` takes it over.

    Attributes:
        sources: A fingerprint of where the table's flow read its data.
    """

    env: str
    sources: str
    lake: str
    checkpoint: str


@dataclass(frozen=True)
class State:
    """All that is remembered of one entity's table between runs.

    Attributes:
        generation: Marks our commits in the table's log, as Delta's `txnAppId`. A table that is
            made anew gets a new one.
        table_id: The Delta id of the table. None until it exists.
        location: The table's folder. In the lake it is relative, so that a lake can be moved.
        name: The table's name in a catalog.
        flow: The name of the flow that writes it.
        file: The flow's contract, relative to its domain.
        kind: The name of the kind of flow, which decides the kind of cursor.
        project: The project's folder, as `stored_tables.project_address` gives it.
        contract: Fingerprints of what the table was built by, besides the recipe in its cursor.
            An environment that defers to this one compares them with its own.
        built_by: One fingerprint of `contract` and that recipe, as of the last complete run.
        built_since: The time of the table's last change when `built_by` last changed. A reader
            that has read nothing as new still holds what an earlier contract gave.
        owner: Set only in a state of format 2.
        version: The table's version when the state was saved.
        data_version: The version of our last commit that changed rows.
        edited: The last version at which something other than a run changed rows.
        changed_at: When rows last changed, in seconds since 1970.
        transaction: The number of the last write that was begun.
        cursor: How far the table has read its inputs.
        pending: The write that was begun, until it is seen to have landed.
        cleanup: The SQL condition of quarantine rows that are still to be removed.
        erased: A fingerprint of the list of erased subjects, and of the columns that identify
            them, as of when their rows were last deleted.
        checked: A fingerprint of the checks that `checks` are the results of.
        checked_data: In Silver and Gold, a fingerprint of the rows that `checks` describe.
        checks: The last results, which a run with nothing new repeats.
    """

    format: int = FORMAT
    generation: str = field(default_factory=lambda: uuid.uuid4().hex)
    table_id: str | None = None
    location: str | None = None
    name: tuple[str, str, str] | None = None
    flow: str = ""
    file: str = ""
    kind: str = ""
    project: str = ""
    contract: dict[str, str] = field(default_factory=dict)
    built_by: str = ""
    built_since: float = 0
    owner: Owner | None = None
    version: int = -1
    data_version: int = -1
    edited: int = -1
    changed_at: float | None = None
    transaction: int = 0
    cursor: _TaggedCursor | None = None
    pending: Intent | None = None
    cleanup: str | None = None
    erased: str = ""
    checked: str = ""
    checked_data: str = ""
    checks: tuple[CheckResult, ...] = ()


def state_path(engine: Engine, key: Key) -> str:
    return f"{own_state_folder(engine, key)}/{_STATE_FILE}"


def load_state(engine: Engine, key: Key) -> State | None:
    """Return the state that an entity's own runs have saved, or None if there is none.

    Raises:
        StateError: The state is damaged, or is that of a newer release.
    """
    return _read_state(engine, key, state_path(engine, key))


def load_referenced_state(engine: Engine, reference: TableReference) -> State | None:
    """Return the state of a table that is read as an input, or None if there is none.

    Args:
        reference: Where the input is read. A scratch copy of a table has no state.
    """
    if reference.state_folder is None:
        return None
    return _read_state(engine, reference.key, f"{reference.state_folder}/{_STATE_FILE}")


def load_visible_state(engine: Engine, entity: Entity) -> State | None:
    """Return an entity's own state or, if it is deferred, that of the table which is read."""
    if engine.project.is_deferred(entity):
        return load_referenced_state(engine, engine.project.reference_to(entity))
    return load_state(engine, entity.key)


def stat_visible_state(engine: Engine, entity: Entity) -> FileInfo | None:
    """Return the size and time of the file that `load_visible_state` reads, if there is one."""
    return engine.storage.stat(f"{engine.project.reference_to(entity).state_folder}/{_STATE_FILE}")


def stored_ledger(engine: Engine, entity: Entity) -> Ledger:
    """Return the ledger that a Bronze table last saved, or an empty one."""
    state = load_visible_state(engine, entity)
    if state and isinstance(state.cursor, Ledger):
        return state.cursor
    return Ledger()


def save_state(engine: Engine, key: Key, state: State) -> None:
    engine.storage.write(state_path(engine, key), json.dumps(state, default=vars).encode())


def _read_state(engine: Engine, key: Key, path: str) -> State | None:
    """Read the state file of the entity `key`, in any format. Return None if there is none."""
    data = engine.storage.read(path)
    if data is None:
        return None
    try:
        stored = json.loads(data)
        if stored["format"] > FORMAT:
            raise StateError(
                f"{path} was written by a newer dkops-assets (format {stored['format']}). "
                "Upgrade it."
            )
        return _state_adapter().validate_python(_convert_old_format(engine, key, stored))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise StateError(
            f"{path} is damaged ({_describe_damage(error)}).\n"
            f"Restore it, or delete it and run {key.entity} with --full-refresh."
        ) from error


def _convert_old_format(engine: Engine, key: Key, stored: dict[str, Any]) -> dict[str, Any]:
    """Return a parsed state in today's format. Nothing is written: the next run saves it."""
    if stored["format"] == 1:
        from dkops_assets.state.migrations import format_1

        stored = format_1.convert_state(stored, engine.project, key)
    if stored["format"] == 2:
        from dkops_assets.state.migrations import format_2

        stored = format_2.convert_state(stored, engine.project, key)
    return stored


def _describe_damage(error: Exception) -> str:
    """Return in one line why a state could not be read. Of pydantic's errors, take the first."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


@cache
def _state_adapter() -> TypeAdapter[State]:
    """Return the parser of a state. It is slow to build, so that happens once, on first use."""
    return TypeAdapter(State)
