"""What an erasure found before it deleted anything. It is kept until the purge is done, for the receipt."""

import json
from dataclasses import asdict, dataclass, field

from pydantic import TypeAdapter

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.state.store import FORMAT
from dkops_assets.validation.erasure_list import erasure_folder


@dataclass
class Found:
    rows: int = 0
    quarantined: int = 0
    sources: list[str] = field(default_factory=list)  # the files or topics that they came from

    def __add__(self, other: "Found") -> "Found":
        sources = sorted({*self.sources, *other.sources})
        return Found(self.rows + other.rows, self.quarantined + other.quarantined, sources)


@dataclass
class UnfinishedErasure:
    format: int = FORMAT
    subjects: list[str] = field(default_factory=list)
    found: dict[str, Found] = field(default_factory=dict)  # by table
    list_size: int = 0  # that of the list of erased subjects, once it has this erasure's values
    # By table, for a loaded copy that has to be made anew: `list_size` and its id, once its sources were erased from.
    old_copies: dict[str, tuple[int, str]] = field(default_factory=dict)


def is_unfinished(engine: Engine) -> bool:
    return bool(engine.storage.stat(_path(engine)))


def load_unfinished(engine: Engine) -> UnfinishedErasure | None:
    if (data := engine.storage.read(_path(engine))) is None:
        return None
    try:
        return TypeAdapter(UnfinishedErasure).validate_json(data)
    except ValueError as error:
        raise StateError(
            f"{_path(engine)} is damaged.\nDelete it: it only holds the counts for a receipt."
        ) from error


def save_unfinished(engine: Engine, erasure: UnfinishedErasure) -> None:
    engine.storage.write(_path(engine), json.dumps(asdict(erasure)).encode())


def mark_finished(engine: Engine) -> None:
    engine.storage.remove(_path(engine))


def _path(engine: Engine) -> str:
    return f"{erasure_folder(engine)}/unfinished.json"
