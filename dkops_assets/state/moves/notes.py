"""Notes where a table is being moved to, in `move.json` beside the state that it had before.

While the note exists, the table may lie partly in both places. It tells such a half-made copy from
another table at the new place. `runner/preparation/table_move.py` writes it first, and deletes it
last.
"""

import json
from dataclasses import asdict, dataclass

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.storage.json_records import read_record
from dkops_assets.tables.staging import own_state_folder


@dataclass(frozen=True)
class Destination:
    """Where a move takes a table.

    Attributes:
        entity: The table's new key, as `domain.entity`.
        place: Its new place. In the lake that is relative, so that a lake can be moved.
    """

    entity: str
    place: str

    @classmethod
    def of(cls, engine: Engine, entity: Entity) -> "Destination":
        """Return the destination that an entity's contract gives."""
        place = str(entity.place).removeprefix(f"{engine.settings.path('lake')}/")
        return cls(str(entity.key), place)


def load_destination(engine: Engine, key: Key) -> Destination | None:
    """Return where an unfinished move takes the table of `key`, or None if none has begun.

    Raises:
        StateError: The note is damaged.
    """
    path = move_note_path(engine, key)
    return read_record(engine.storage, path, Destination, "Restore it, or delete it.")


def save_destination(engine: Engine, key: Key, destination: Destination) -> None:
    engine.storage.write(move_note_path(engine, key), json.dumps(asdict(destination)).encode())


def move_note_path(engine: Engine, key: Key) -> str:
    return f"{own_state_folder(engine, key)}/move.json"


def build_interrupted_move_error(key: Key, destination: Destination) -> StateError:
    """Return the error for a table that is half moved to a place that no contract gives now."""
    return StateError(
        f"{key} was being moved to {destination.entity}, at {destination.place}, when that was "
        "interrupted.\nPut the contract of that name and place back, and run it. Then edit it."
    )
