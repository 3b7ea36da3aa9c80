"""The subjects that must stay out of the lake, as keyed hashes.

The list and its key lie under `{path.ops}`. A mark in the lake and one in the checkpoint folder say that there is a
list, and how long it is, so that its loss is noticed.

A text is listed as it was typed, and as trimming and changes of case would leave it, since any column may come to be
compared in that way. A list of format 1 has only the first.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import combinations

from pydantic import TypeAdapter

from dkops_assets.contracts.models.subjects import Spelling
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError

HASH_LENGTH = 32  # hexadecimal digits of SHA-256
_FORMAT, _MARK = 2, "_erasures.json"
# What Spark's functions of these names do to a text, in the order in which they are applied.
TEXT_TIDYINGS: dict[str, Callable[[str], str]] = {
    "trim": lambda text: text.strip(" "),
    "lower": str.lower,
    "upper": str.upper,
}


@dataclass(frozen=True)
class ErasureList:
    key: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    # By subject, then by spelling. That of a tidied text is followed by its tidyings, as in "text trim lower".
    hashes: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    tables: dict[str, list[str]] = field(
        default_factory=dict
    )  # by subject: those that had a column for it

    @property
    def size(self) -> int:
        return sum(
            len(hashes) for by_spelling in self.hashes.values() for hashes in by_spelling.values()
        )

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.key.encode()).hexdigest()[:16]

    def salt(self, subject: str, spelling: Spelling) -> str:
        return hashlib.sha256(json.dumps([self.key, subject, spelling]).encode()).hexdigest()[
            :HASH_LENGTH
        ]

    def listed(self, subject: str, spelling: Spelling, tidyings: Collection[str] = ()) -> list[str]:
        """Return the hashes with which to compare a value that has had these tidyings."""
        found: set[str] = set()
        for form, hashes in self.hashes.get(subject, {}).items():
            own_spelling, *own_tidyings = form.split()
            if own_spelling == spelling and set(own_tidyings) <= set(tidyings):
                found.update(hashes)
        return sorted(found)

    def only(self, subject: str, values: Iterable[tuple[Spelling, str]]) -> "ErasureList":
        """A list with this one's key, and these values alone."""
        hashes: dict[str, list[str]] = {}
        for spelling, typed in values:
            salt = self.salt(subject, spelling)
            forms = _tidied_forms(typed) if spelling == "text" else {(): typed}
            for tidyings, text in forms.items():
                digest = hashlib.sha256((salt + text).encode()).hexdigest()
                hashes.setdefault(" ".join((spelling, *tidyings)), []).append(digest[:HASH_LENGTH])
        return ErasureList(self.key, {subject: hashes})

    def extended(self, other: "ErasureList") -> "ErasureList":
        hashes = {subject: dict(by_spelling) for subject, by_spelling in self.hashes.items()}
        for subject, by_spelling in other.hashes.items():
            own = hashes.setdefault(subject, {})
            own |= {
                spelling: sorted({*own.get(spelling, ()), *more})
                for spelling, more in by_spelling.items()
            }
        return replace(self, hashes=hashes, tables=self.tables | other.tables)


def _tidied_forms(typed: str) -> dict[tuple[str, ...], str]:
    """Return a text after each set of tidyings, but for the sets of which a part gives the same."""
    forms: dict[tuple[str, ...], str] = {(): typed}
    for count in range(1, len(TEXT_TIDYINGS) + 1):
        for tidyings in combinations(TEXT_TIDYINGS, count):
            text = typed
            for name in tidyings:
                text = TEXT_TIDYINGS[name](text)
            if not any(
                text == other and set(fewer) <= set(tidyings) for fewer, other in forms.items()
            ):
                forms[tidyings] = text
    return forms


def erasure_folder(engine: Engine) -> str:
    return f"{engine.settings.path('ops')}/erasure"


def load_erasure_list(engine: Engine) -> ErasureList | None:
    """None if nobody was ever erased. The marks are read first, as they are written last."""
    folder, storage = erasure_folder(engine), engine.storage
    marks = {path: data for path in _mark_paths(engine) if (data := storage.read(path)) is not None}
    data, fault = storage.read(f"{folder}/list.json"), "is missing"
    if data is None and not marks:
        return None
    try:
        if data is not None:
            stored = json.loads(data)
            if stored["format"] > _FORMAT:
                raise StateError(
                    f"{folder}/list.json was written by a newer dkops-assets. Upgrade it."
                )
            key = (storage.read(f"{folder}/key") or b"").decode().strip()
            erased = TypeAdapter(ErasureList).validate_python(stored | {"key": key})
            noted = [json.loads(mark) for mark in marks.values()]
            if {erased.identity} != {entry["identity"] for entry in (stored, *noted)}:
                fault = "lacks its own key"
            elif erased.size != stored["size"] or any(mark["size"] > erased.size for mark in noted):
                fault = "has lost entries, as when an older backup is restored"
            else:
                return erased
    except (ValueError, TypeError, KeyError) as error:
        fault = f"or a mark of it is damaged ({type(error).__name__})"
    raise StateError(
        f"The list of erased subjects in {folder} {fault}. Loading without it could bring them back.\n"
        f"Restore that folder. If it is lost for good, delete it and {' and '.join(_mark_paths(engine))}, and "
        "repeat every erasure before the next run."
    )


def save_erasure_list(engine: Engine, erased: ErasureList) -> None:
    folder, mark = (
        erasure_folder(engine),
        {"format": _FORMAT, "identity": erased.identity, "size": erased.size},
    )
    if engine.storage.read(f"{folder}/key") != erased.key.encode():
        engine.storage.write(f"{folder}/key", erased.key.encode())
    content = mark | {"tables": erased.tables, "hashes": erased.hashes}
    engine.storage.write(f"{folder}/list.json", json.dumps(content).encode())
    for path in _mark_paths(engine):
        engine.storage.write(path, json.dumps(mark).encode())


def _mark_paths(engine: Engine) -> list[str]:
    """On Databricks the lake is the catalog's."""
    names = ("checkpoint",) if engine.settings.platform.manages_tables else ("lake", "checkpoint")
    return [f"{engine.settings.path(name)}/{_MARK}" for name in names]
