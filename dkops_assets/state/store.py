"""An entity's state: one JSON file, replaced atomically."""

import hashlib
import json
import uuid
from dataclasses import dataclass, field
from typing import Any

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Key
from dkops_assets.tables.staging import private_folder

FORMAT = 1


@dataclass
class State:
    format: int = FORMAT
    generation: str = field(default_factory=lambda: uuid.uuid4().hex)  # Delta's txnAppId; new for a rebuilt table
    table_id: str | None = None
    location: str | None = None  # relative to the lake if it lies in it, so a lake can be moved whole
    name: list[str] | None = None  # in the catalog
    flow: str = ""
    file: str = ""  # the flow's contract, relative to its domain
    kind: str = ""  # of flow, which decides what the cursor holds
    project: str = ""
    version: int = -1  # the table's, when this was saved
    data_version: int = -1  # of our last commit that changed rows
    edited: int = -1  # the last version at which something else changed rows
    changed_at: float | None = None
    transaction: int = 0
    cursor: dict[str, Any] = field(default_factory=dict)  # what the flow has consumed
    pending: dict[str, Any] | None = None  # the intent of a write that may or may not have landed
    cleanup: str | None = None  # quarantine rows that are still to be removed
    checked: str = ""  # fingerprint of the checks behind `checks`
    checks: list[dict[str, Any]] = field(default_factory=list)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def load_state(engine: Engine, key: Key) -> State | None:
    path = f"{private_folder(engine, key)}/state.json"
    if (data := engine.storage.read(path)) is None:
        return None
    try:
        stored = json.loads(data)
        if stored["format"] > FORMAT:
            raise StateError(f"{path} was written by a newer dkops-assets (format {stored['format']}). Upgrade it.")
        return State(**stored)
    except (ValueError, TypeError, KeyError) as error:
        raise StateError(
            f"{path} is damaged ({error}).\nRestore it, or delete it and run {key.entity} with --full-refresh."
        ) from error


def save_state(engine: Engine, key: Key, state: State) -> None:
    engine.storage.write(f"{private_folder(engine, key)}/state.json", json.dumps(vars(state)).encode())
