"""Bronze's cursor: the deliveries that the table holds, those that it does not, and what it has withdrawn.

A delivery is one arrival of a file's content. Its number is the `_file_id` of its rows.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from dkops_assets.errors import StateError
from dkops_assets.graph.technical_columns import FILE_ID
from dkops_assets.state.ledger.readings import Readings

_REMEMBERED_WITHDRAWALS = 100  # a reader that is further behind compares everything
UNKNOWN_SIZE = -1

# held: a run began to load it; refused: and found it invalid; lifted: its retraction was undone
Fate = Literal["held", "refused", "replaced", "retracted", "lifted"]


class Entry(NamedTuple):
    """A delivery whose rows are in the table."""

    size: int
    modified: float
    digest: str | None  # None: taken over from the table, and `modified` is when it was loaded
    id: int  # 0: loaded by another tool
    load: int
    date: str
    mark: str = ""  # the file's ctime or ETag; empty if it is not known


class Unloaded(NamedTuple):
    """A delivery whose rows are not in the table."""

    id: int
    fate: Fate
    digest: str | None
    size: int
    date: str  # empty for a refused reload, and for a retraction of format 1
    load: int = 0  # where it stood in the order of arrival, if it was ever loaded
    overwrites: int | None = None  # the file's delivery before it, if both came on one day


class Hashed(NamedTuple):
    """The digest of a file's content that is not loaded, and what the file was like when it was read."""

    size: int
    modified: float
    digest: str
    mark: str = ""


class SnapshotLoad(NamedTuple):
    load: int
    date: str
    whole: bool  # no file was missing


class Withdrawal(NamedTuple):
    batch: int
    version: int  # a version of the table that still had the rows
    condition: str
    oldest_load: int
    replaced: bool = False  # by other content; else retracted
    erased: bool = False  # the rows are those that the next version lacks


@dataclass(frozen=True)
class StreamPosition:
    """Of a source that Spark reads itself."""

    at: Any = None  # how far the source had come
    pull: int = 0  # the next one; 0 for a source that is no stream
    suffix: str = ""  # of the checkpoint's folder
    identity: dict[str, str] = field(
        default_factory=dict
    )  # ids of the cluster and topics, or of the table
    restarts: int = 0  # how often the source was replaced; each time has a checkpoint of its own


@dataclass(frozen=True)
class RowlessDeliveries:
    """The loaded deliveries that have no rows, for a Silver that takes each for a dated snapshot."""

    batch: int = 0  # as of which they are known; 0: they are not
    next_id: int = 0  # the first delivery that has not been looked at
    values: dict[int, dict[str, str]] = field(
        default_factory=dict
    )  # by delivery: the columns that its path gives


@dataclass
class Ledger:
    kind: Literal["ledger/2"] = "ledger/2"
    batch: int = 0
    written: int = 0  # the last batch that made a commit
    next_id: int = 1
    date: str = ""  # no delivery in the table is newer
    folder: str | None = None  # where the names start; relative to the project if it lies in it
    files: dict[str, Entry] = field(default_factory=dict)  # each file's newest delivery
    pages: list[str] = field(
        default_factory=list
    )  # of the archive, which holds the rest of `files`
    superseded: dict[str, tuple[Entry, ...]] = field(
        default_factory=dict
    )  # earlier ones, still in the table
    unloaded: dict[str, tuple[Unloaded, ...]] = field(default_factory=dict)
    retracted_ids: dict[str, int] = field(default_factory=dict)  # each file's newest retraction
    retractions: int = 0  # counts each change to them
    hashed: dict[str, Hashed] = field(default_factory=dict)
    noticed: dict[str, float] = field(
        default_factory=dict
    )  # the time of each skipped file that a run has named
    snapshots: list[SnapshotLoad] = field(default_factory=list)
    withdrawals: list[Withdrawal] = field(default_factory=list)
    withdrawals_since: int = 0
    stream: StreamPosition = field(default_factory=StreamPosition)
    rowless: RowlessDeliveries = field(default_factory=RowlessDeliveries)
    readings: Readings = field(default_factory=Readings)

    def copy(self) -> "Ledger":
        """What the containers hold is immutable, so they alone are copied."""
        containers: dict[str, Any] = {
            k: v.copy() for k, v in vars(self).items() if isinstance(v, dict | list)
        }
        return replace(self, **containers)

    def without_table(self) -> "Ledger":
        """What still holds when the table is deleted: retracted content stays retracted."""
        kept = Ledger(next_id=self.next_id, folder=self.folder, retractions=self.retractions)
        kept.retracted_ids = dict(self.retracted_ids)
        for name, record in self.with_fate("retracted"):
            kept.note(name, record._replace(load=0))
        return kept

    def new_id(self) -> int:
        self.next_id += 1
        return self.next_id - 1

    def versions(self, name: str) -> list[Entry]:
        return [*self.superseded.get(name, ()), *([self.files[name]] if name in self.files else [])]

    def newest(self, name: str) -> Entry | None:
        return next(reversed(self.versions(name)), None)

    def loaded(self) -> Iterator[tuple[str, Entry]]:
        """Without those on the archive's pages."""
        yield from ((name, entry) for name, entries in self.superseded.items() for entry in entries)
        yield from self.files.items()

    def with_fate(self, *fates: Fate) -> list[tuple[str, Unloaded]]:
        return [
            (name, record)
            for name, records in self.unloaded.items()
            for record in records
            if record.fate in fates
        ]

    def find(self, name: str, digest: str | None, *fates: Fate) -> Unloaded | None:
        """The newest delivery of this content that has one of these fates."""
        records = reversed(self.unloaded.get(name, ()))
        return next(
            (record for record in records if record.digest == digest and record.fate in fates), None
        )

    def has_later_delivery(self, name: str, entry: Entry, landed: str | None) -> bool:
        """Whether other content came under this name after the entry, and is not in the table.

        A refused reload was meant to correct the entry, so it counts only while Landing still has its content.
        """
        later = (
            other
            for other in self.unloaded.get(name, ())
            if other.id > entry.id and other.digest != entry.digest
        )
        return any(
            other.fate != "refused" or other.date or other.digest == landed for other in later
        )

    def note(self, name: str, record: Unloaded) -> None:
        others = (other for other in self.unloaded.get(name, ()) if other.id != record.id)
        self.unloaded[name] = tuple(sorted([*others, record], key=lambda other: other.id))

    def strike(self, name: str, id: int) -> None:
        """Removes the note of a delivery that is being loaded, or gets another number."""
        _put(
            self.unloaded,
            name,
            tuple(record for record in self.unloaded.get(name, ()) if record.id != id),
        )

    def supersede(self, name: str) -> None:
        self.superseded[name] = (*self.superseded.get(name, ()), self.files.pop(name))

    def amend(self, name: str, entry: Entry) -> None:
        """Changes the newest delivery in its place."""
        if name in self.files:
            self.files[name] = entry
        else:
            self.superseded[name] = (*self.superseded[name][:-1], entry)

    def unload(self, name: str, entry: Entry, fate: Fate) -> None:
        if self.files.get(name) == entry:
            del self.files[name]
        _put(
            self.superseded,
            name,
            tuple(other for other in self.superseded.get(name, ()) if other != entry),
        )
        if entry.id:
            self.note(
                name, Unloaded(entry.id, fate, entry.digest, entry.size, entry.date, entry.load)
            )

    def reinstate(self, name: str) -> None:
        """Makes the delivery before a retracted one the file's newest again."""
        if name not in self.files and (earlier := self.superseded.get(name)):
            self.files[name] = earlier[-1]
            _put(self.superseded, name, earlier[:-1])

    def withdraw(
        self, version: int, condition: str, oldest_load: int, replaced: bool, erased: bool = False
    ) -> None:
        self.withdrawals.append(
            Withdrawal(self.batch, version, condition, oldest_load, replaced, erased)
        )
        if len(self.withdrawals) > _REMEMBERED_WITHDRAWALS:
            self.withdrawals_since = self.withdrawals.pop(0).batch

    def move(self, new_names: Mapping[str, str]) -> None:
        """Give the loaded deliveries of some files new names, all at once. None of the files may be on a page.

        The deliveries of a file that a move overwrote stay in the table, and are kept apart as `NAME~NUMBER`.
        """
        moving = dict(new_names)
        for name in new_names.values():
            overwritten = self.newest(name)
            if overwritten and name not in moving:
                moving[name] = f"{name}~{overwritten.id}"
        files = {new: self.files.pop(old) for old, new in moving.items() if old in self.files}
        superseded = {
            new: self.superseded.pop(old) for old, new in moving.items() if old in self.superseded
        }
        self.files.update(files)
        self.superseded.update(superseded)
        for name in new_names.values():
            arrived = self.versions(name)[-1]
            attempt = self.find(name, arrived.digest, "held", "refused")
            if attempt:
                self.strike(name, attempt.id)

    def rename(self, new_name: Callable[[str], str]) -> None:
        """For a ledger with no pages."""
        for attribute in ("files", "superseded", "unloaded", "retracted_ids", "hashed", "noticed"):
            setattr(
                self,
                attribute,
                {new_name(name): value for name, value in getattr(self, attribute).items()},
            )


def rows_of(entries: Iterable[Entry]) -> str:
    ids = [entry.id for entry in entries]
    if not all(ids):
        raise StateError(
            "those rows were loaded by another tool, so they cannot be told apart. Delete them by hand."
        )
    return f"{FILE_ID} IN ({', '.join(map(str, ids))})"


def _put(by_name: dict[str, Any], name: str, records: tuple[Any, ...]) -> None:
    if records:
        by_name[name] = records
    else:
        by_name.pop(name, None)
