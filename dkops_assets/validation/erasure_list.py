"""Stores the erased subjects, who must stay out of the lake, as a list of keyed hashes.

`dkops erase` adds to the list, and every write reads it. The list and its key lie under
`{path.ops}`. A *mark* in the lake and one in the checkpoint folder say that there is a list, and
how long it is, so that its loss is noticed.

A value is listed in each *spelling* that it can have: as text, number or date. A text is listed as
it was typed, and also after each *tidying*, such as trimming or a change of case, since any column
may come to be compared in that way. A list of format 1 has only the text as it was typed.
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
_FORMAT = 2
_MARK_FILE = "_erasures.json"
# What Spark's functions of these names do to a text, in the order in which they are applied.
TEXT_TIDYINGS: dict[str, Callable[[str], str]] = {
    "trim": lambda text: text.strip(" "),
    "lower": str.lower,
    "upper": str.upper,
}


@dataclass(frozen=True)
class ErasureList:
    """The hashes of all erased values.

    Attributes:
        key: The secret from which the salts are derived.
        hashes: By subject, then by form. A form is a spelling followed by its tidyings, such as
            "number" or "text trim lower".
        tables: By subject, the tables that had a column for it.
    """

    key: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    hashes: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    tables: dict[str, list[str]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of hashes."""
        size = 0
        for by_form in self.hashes.values():
            size += sum(len(hashes) for hashes in by_form.values())
        return size

    @property
    def identity(self) -> str:
        """A hash of the key. The list and its marks store it, so that a wrong key is noticed."""
        return hashlib.sha256(self.key.encode()).hexdigest()[:16]

    def salt(self, subject: str, spelling: Spelling) -> str:
        """Return the text that is put before a subject's value, in one spelling, to hash it."""
        seed = json.dumps([self.key, subject, spelling])
        return hashlib.sha256(seed.encode()).hexdigest()[:HASH_LENGTH]

    def list_hashes(
        self, subject: str, spelling: Spelling, tidyings: Collection[str] = ()
    ) -> list[str]:
        """Return the hashes with which to compare a subject's value, sorted.

        Args:
            tidyings: What has been done to the value, such as ["trim", "lower"].
        """
        matching: set[str] = set()
        for form, hashes in self.hashes.get(subject, {}).items():
            form_spelling, *form_tidyings = form.split()
            # A form with fewer tidyings counts too: a value that a tidying leaves unchanged is
            # listed only without that tidying.
            if form_spelling == spelling and set(form_tidyings) <= set(tidyings):
                matching.update(hashes)
        return sorted(matching)

    def make_list_of(self, subject: str, values: Iterable[tuple[Spelling, str]]) -> "ErasureList":
        """Return a new list with the same key, which has just these values of one subject.

        `dkops erase` makes one for the values that it is given, and adds it to the stored list with
        `combine_with`.

        Args:
            values: Pairs of a spelling and a value's text in that spelling.
        """
        hashes: dict[str, list[str]] = {}
        for spelling, value in values:
            salt = self.salt(subject, spelling)
            texts = _list_tidied_texts(value) if spelling == "text" else {(): value}
            for tidyings, text in texts.items():
                form = " ".join((spelling, *tidyings))
                digest = hashlib.sha256((salt + text).encode()).hexdigest()
                hashes.setdefault(form, []).append(digest[:HASH_LENGTH])
        return ErasureList(self.key, {subject: hashes})

    def includes(self, other: "ErasureList") -> bool:
        """Tell whether this list has the key and all hashes of another, as a later copy does."""
        return self.key == other.key and self.combine_with(other).size == self.size

    def combine_with(self, other: "ErasureList") -> "ErasureList":
        """Return a list with the hashes of both. A subject's `tables` in `other` replace ours."""
        hashes = {subject: dict(by_form) for subject, by_form in self.hashes.items()}
        for subject, other_by_form in other.hashes.items():
            by_form = hashes.setdefault(subject, {})
            for form, added in other_by_form.items():
                by_form[form] = sorted({*by_form.get(form, ()), *added})
        return replace(self, hashes=hashes, tables=self.tables | other.tables)


def erasure_folder(engine: Engine) -> str:
    """Return the folder of the list, its key, and the record of an unfinished erasure."""
    return f"{engine.settings.path('ops')}/erasure"


def load_erasure_list(engine: Engine) -> ErasureList | None:
    """Read the erasure list, or return None if nobody was ever erased.

    An environment with `defer_to` obeys the list of the environment that it defers to.

    Raises:
        StateError: If the list is missing, damaged, older than its marks, or of a newer format.
            Also if a deferring environment has erased people whom that list lacks.
    """
    own = _read_erasure_list(engine)
    deferral = engine.project.deferral
    if not deferral:
        return own
    theirs = _read_erasure_list(deferral.production_engine)
    if own and not (theirs and theirs.includes(own)):
        marks = " and ".join(_list_mark_paths(engine))
        raise StateError(
            f'"{engine.settings.env}" has erased people by itself, and now obeys only the erasures '
            f'of "{deferral.env}". Loading could bring those people back.\n'
            f'Erase them in "{deferral.env}". Then delete {erasure_folder(engine)}, {marks}.'
        )
    return theirs


def _read_erasure_list(engine: Engine) -> ErasureList | None:
    """Read and verify the list that the engine's own environment keeps, if it keeps one."""
    folder = erasure_folder(engine)
    marks = _read_marks(engine)  # first, since they are written last
    data = engine.storage.read(f"{folder}/list.json")
    if data is None:
        if marks:
            raise _unusable_list_error(engine, "is missing")
        return None

    try:
        stored = json.loads(data)
        if stored["format"] > _FORMAT:
            raise StateError(f"{folder}/list.json was written by a newer dkops-assets. Upgrade it.")
        key = (engine.storage.read(f"{folder}/key") or b"").decode().strip()
        erased = TypeAdapter(ErasureList).validate_python(stored | {"key": key})
        parsed_marks = [json.loads(mark) for mark in marks]
        identities = {entry["identity"] for entry in (stored, *parsed_marks)}
        if identities != {erased.identity}:
            fault = "lacks its own key"
        elif erased.size != stored["size"] or any(
            mark["size"] > erased.size for mark in parsed_marks
        ):
            fault = "has lost entries, as when an older backup is restored"
        else:
            return erased
    except (ValueError, TypeError, KeyError) as error:
        fault = f"or a mark of it is damaged ({type(error).__name__})"
    raise _unusable_list_error(engine, fault)


def save_erasure_list(engine: Engine, erased: ErasureList) -> None:
    """Write the key, the list and the marks, in that order, so that a crash leaves them usable."""
    folder = erasure_folder(engine)
    mark = {"format": _FORMAT, "identity": erased.identity, "size": erased.size}
    if engine.storage.read(f"{folder}/key") != erased.key.encode():
        engine.storage.write(f"{folder}/key", erased.key.encode())
    content = mark | {"tables": erased.tables, "hashes": erased.hashes}
    engine.storage.write(f"{folder}/list.json", json.dumps(content).encode())
    for path in _list_mark_paths(engine):
        engine.storage.write(path, json.dumps(mark).encode())


def _list_tidied_texts(value: str) -> dict[tuple[str, ...], str]:
    """Return what each combination of tidyings makes of a text, for the list to hash.

    A combination is left out if a part of it gives the same text. For example, "Ab" gives {():
    "Ab", ("lower",): "ab", ("upper",): "AB"}, with no entry for "trim".
    """
    texts: dict[tuple[str, ...], str] = {(): value}
    for count in range(1, len(TEXT_TIDYINGS) + 1):
        for tidyings in combinations(TEXT_TIDYINGS, count):
            text = value
            for name in tidyings:
                text = TEXT_TIDYINGS[name](text)
            is_covered = any(
                text == other and set(fewer) <= set(tidyings) for fewer, other in texts.items()
            )
            if not is_covered:
                texts[tidyings] = text
    return texts


def _read_marks(engine: Engine) -> list[bytes]:
    """Return the content of each mark that exists."""
    contents = [engine.storage.read(path) for path in _list_mark_paths(engine)]
    return [content for content in contents if content is not None]


def _list_mark_paths(engine: Engine) -> list[str]:
    """Return where the marks lie. A lake that a catalog manages, as on Databricks, gets none."""
    settings = engine.settings
    roots = ["checkpoint"] if settings.platform.manages_tables else ["lake", "checkpoint"]
    return [f"{settings.path(root)}/{_MARK_FILE}" for root in roots]


def _unusable_list_error(engine: Engine, fault: str) -> StateError:
    """Return the error for a list that cannot be trusted. `fault` reads like "is missing"."""
    marks = " and ".join(_list_mark_paths(engine))
    return StateError(
        f"The list of erased subjects in {erasure_folder(engine)} {fault}. Loading without it "
        "could bring them back.\n"
        f"Restore that folder. If it is lost for good, delete it and {marks}, and repeat every "
        "erasure before the next run."
    )
