"""The record of an erasure that has begun and is not finished.

It holds what the erasure found before it deleted anything, so that `dkops erase --resume` can still
print a true receipt. While it exists, runs warn that an erasure is unfinished.

An *erasure* removes all data of some *subjects*, such as certain customers, from the lake.
"""

import json
from dataclasses import asdict, dataclass, field

from dkops_assets.engine.session import Engine
from dkops_assets.state.store import FORMAT
from dkops_assets.storage.json_records import read_record
from dkops_assets.validation.erasure_list import erasure_folder


@dataclass
class ErasureFindings:
    """What one table held of the erased subjects.

    Attributes:
        rows: Their rows in the table.
        quarantined: Their records in its quarantine.
        sources: The files or topics that both came from, for a Bronze table.
    """

    rows: int = 0
    quarantined: int = 0
    sources: list[str] = field(default_factory=list)

    def __add__(self, other: "ErasureFindings") -> "ErasureFindings":
        sources = sorted({*self.sources, *other.sources})
        return ErasureFindings(
            self.rows + other.rows, self.quarantined + other.quarantined, sources
        )


@dataclass
class UnfinishedErasure:
    """The content of `unfinished.json`. Tables are keyed `domain.entity`.

    Attributes:
        subjects: The kinds of subject that are being erased, such as "customer".
        found: What each table held of them.
        list_size: The size of the list of erased subjects, once it has this erasure's values.
        old_copies: The tables that were loaded from another of ours, and have to be made anew.
            Each has the `list_size` and its table id from when the subjects were gone from its
            sources. Another table id then shows that it has been made anew since.
    """

    format: int = FORMAT
    subjects: list[str] = field(default_factory=list)
    found: dict[str, ErasureFindings] = field(default_factory=dict)
    list_size: int = 0
    old_copies: dict[str, tuple[int, str]] = field(default_factory=dict)


def is_unfinished(engine: Engine) -> bool:
    """Tell whether an erasure is running, or was interrupted."""
    return bool(engine.storage.stat(_record_path(engine)))


def load_unfinished(engine: Engine) -> UnfinishedErasure | None:
    """Return the record of the unfinished erasure, or None if there is none.

    Raises:
        StateError: The record is damaged.
    """
    path = _record_path(engine)
    way_out = "Delete it: it only holds the counts for a receipt."
    return read_record(engine.storage, path, UnfinishedErasure, way_out)


def save_unfinished(engine: Engine, erasure: UnfinishedErasure) -> None:
    engine.storage.write(_record_path(engine), json.dumps(asdict(erasure)).encode())


def mark_finished(engine: Engine) -> None:
    """Delete the record of the erasure, once nothing of its subjects is left."""
    engine.storage.remove(_record_path(engine))


def _record_path(engine: Engine) -> str:
    return f"{erasure_folder(engine)}/unfinished.json"
