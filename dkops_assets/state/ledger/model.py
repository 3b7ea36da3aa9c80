"""The ledger, which is Bronze's cursor: the deliveries that the table holds, and those it does not.

- A *delivery* is one arrival of a file's content. Its number is the `_file_id` of its rows. A file
  that is overwritten makes a new delivery under the same *name*, its path in the feed's folder.
- A *load* is a place in the order of arrival, the rows' `_load`. A snapshot's files share one.
- A *batch* is what one write takes, the `_batch` of the rows.
- A *withdrawal* is a removal of rows from the table, which Silver must follow.

Bronze's planner changes a copy of the ledger, and the runner saves it once the write has landed.
The named tuples here are stored as lists, so the order of their fields is part of the format.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.errors import StateError
from dkops_assets.graph.technical_columns import FILE_ID
from dkops_assets.state.ledger.breaches import DeliveryBreach
from dkops_assets.state.ledger.limits import LimitNotes
from dkops_assets.state.ledger.readings import Readings

_REMEMBERED_WITHDRAWALS = 100  # A reader that is further behind compares everything.
UNKNOWN_SIZE = -1

# Why a delivery's rows are not in the table:
#   held       A run began to load it.
#   refused    A run found it invalid, or outside a limit of `expect`.
#   replaced   Other content took its place.
#   retracted  Someone withdrew it, and its content must stay out.
#   lifted     Its retraction was undone.
Fate = Literal["held", "refused", "replaced", "retracted", "lifted"]

_Value = TypeVar("_Value")


class Entry(NamedTuple):
    """A delivery whose rows are in the table.

    Attributes:
        size: The file's size in bytes.
        modified: The file's time of change, in seconds since 1970.
        digest: A hash of the content. None if the entry was rebuilt from the table's rows, and
            `modified` is then the time at which the file was loaded.
        id: The delivery's number. 0 if another tool loaded it.
        load: Its place in the order of arrival.
        date: The day that it was loaded for, as ISO text.
        mark: The file's ctime or ETag. Empty if it is not known.
        loaded_at: When it was first loaded, in seconds since 1970. 0 if that is not known.
    """

    size: int
    modified: float
    digest: str | None
    id: int
    load: int
    date: str
    mark: str = ""
    loaded_at: float = 0


class Unloaded(NamedTuple):
    """A delivery whose rows are not in the table. The fields not explained are those of `Entry`.

    Attributes:
        fate: Why its rows are not there.
        date: Empty for a refused reload, and for a retraction that state format 1 recorded.
        load: Where it stood in the order of arrival, or 0 if it was never loaded.
        overwrites: The number of the file's delivery before it, if both came on one day.
    """

    id: int
    fate: Fate
    digest: str | None
    size: int
    date: str
    load: int = 0
    overwrites: int | None = None
    loaded_at: float = 0


class Hashed(NamedTuple):
    """The digest of a file that is not loaded, and the size, time and mark that it had then.

    While the file keeps those, it need not be read again to know its content.
    """

    size: int
    modified: float
    digest: str
    mark: str = ""


class SnapshotLoad(NamedTuple):
    """One load of a complete copy of the source.

    Attributes:
        whole: No file was missing, so a key that the snapshot lacks has been deleted.
    """

    load: int
    date: str
    whole: bool


class Withdrawal(NamedTuple):
    """One removal of rows from the table, as Silver needs to know it.

    Attributes:
        batch: The batch that removed them.
        version: A version of the table that still had them.
        condition: The SQL condition that selects them there.
        oldest_load: The earliest load among them.
        replaced: Other content took their place. Otherwise they were retracted.
        erased: They were an erased subject's, and are those that the next version lacks.
    """

    batch: int
    version: int
    condition: str
    oldest_load: int
    replaced: bool = False
    erased: bool = False


@dataclass(frozen=True)
class StreamPosition:
    """How far a source has been loaded that Spark reads itself, such as Kafka or a Delta table.

    Attributes:
        at: The position that the source had reached, in its own terms.
        pull: The number of the next read of the stream. 0 for a source that is no stream.
        suffix: What ends the name of the folder with Spark's checkpoint.
        identity: The ids of the cluster and its topics, or of the source table.
        restarts: How often the source was replaced. Each time has a checkpoint of its own.
    """

    at: Any = None
    pull: int = 0
    suffix: str = ""
    identity: dict[str, str] = field(default_factory=dict)
    restarts: int = 0


@dataclass(frozen=True)
class RowlessDeliveries:
    """The loaded deliveries that have no rows, for a Silver that takes each for a dated snapshot.

    Attributes:
        batch: The batch as of which they are known. 0 if they are not.
        next_id: The first delivery that has not been looked at.
        values: By a delivery's number, the values of the columns that its path gives.
    """

    batch: int = 0
    next_id: int = 0
    values: dict[int, dict[str, str]] = field(default_factory=dict)


@dataclass
class Ledger:
    """All that a Bronze table remembers of its source. Most dictionaries are keyed by file name.

    Attributes:
        kind: Tells the kinds of cursor apart in a stored state.
        batch: The last batch.
        written: The last batch that made a commit.
        next_id: The number that the next delivery gets.
        date: A day, as ISO text. No delivery in the table has a later one.
        folder: The folder that the names start from, relative to the project if it lies in it.
        files: Each file's newest delivery, if that is in the table and not on a page.
        pages: The files of the archive, which hold the older entries of a long ledger's `files`.
        superseded: Each file's earlier deliveries that are still in the table, oldest first.
        unloaded: Each file's deliveries that are not in the table, oldest first.
        retracted_ids: The number of each file's newest retracted delivery.
        retractions: Counts every change to the retractions.
        hashed: The digests of files that were read and not loaded.
        noticed: The time of change of each skipped file that a run has already named.
        snapshots: The loads of complete copies of the source.
        withdrawals: The latest removals of rows.
        withdrawals_since: The batch after which `withdrawals` is complete.
        stream: The position in a source that Spark reads itself.
        rowless: The loaded deliveries that have no rows.
        readings: How the deliveries were read.
        breaches: What recent deliveries had quarantined or rescued, for each check.
        limits: What the limits of `expect` have refused, and what may pass them.
    """

    kind: Literal["ledger/2"] = "ledger/2"
    batch: int = 0
    written: int = 0
    next_id: int = 1
    date: str = ""
    folder: str | None = None
    files: dict[str, Entry] = field(default_factory=dict)
    pages: list[str] = field(default_factory=list)
    superseded: dict[str, tuple[Entry, ...]] = field(default_factory=dict)
    unloaded: dict[str, tuple[Unloaded, ...]] = field(default_factory=dict)
    retracted_ids: dict[str, int] = field(default_factory=dict)
    retractions: int = 0
    hashed: dict[str, Hashed] = field(default_factory=dict)
    noticed: dict[str, float] = field(default_factory=dict)
    snapshots: list[SnapshotLoad] = field(default_factory=list)
    withdrawals: list[Withdrawal] = field(default_factory=list)
    withdrawals_since: int = 0
    stream: StreamPosition = field(default_factory=StreamPosition)
    rowless: RowlessDeliveries = field(default_factory=RowlessDeliveries)
    readings: Readings = field(default_factory=Readings)
    breaches: list[DeliveryBreach] = field(default_factory=list)
    limits: LimitNotes = field(default_factory=LimitNotes)

    def copy(self) -> "Ledger":
        """Return a copy that can be changed. The entries are immutable, so they are shared."""
        containers: dict[str, Any] = {
            name: value.copy()
            for name, value in vars(self).items()
            if isinstance(value, dict | list)
        }
        return replace(self, limits=self.limits.copy(), **containers)

    def without_table(self) -> "Ledger":
        """Return the ledger for a table that was deleted: empty, but retractions still hold.

        What was loaded or accepted is admitted, so that `expect` does not refuse it this time.
        """
        ledger = Ledger(next_id=self.next_id, folder=self.folder, retractions=self.retractions)
        ledger.retracted_ids = dict(self.retracted_ids)
        for name, record in self.with_fate("retracted"):
            ledger.note(name, record._replace(load=0))
        admitted = self.limits.admitted | self.limits.acceptances
        if self.snapshots and self.files:
            parts = self.files.values()
            admitted[max(entry.id for entry in parts)] = identify_content(parts)
        else:
            admitted |= {entry.id: identify_content([entry]) for _, entry in self.loaded()}
        ledger.limits = LimitNotes(admitted=admitted, acceptances=dict(self.limits.acceptances))
        return ledger

    def new_id(self) -> int:
        """Take the next number for a delivery, and return it."""
        delivery_id = self.next_id
        self.next_id += 1
        return delivery_id

    def versions(self, name: str) -> list[Entry]:
        """Return a file's deliveries that are in the table, oldest first."""
        entries = list(self.superseded.get(name, ()))
        if name in self.files:
            entries.append(self.files[name])
        return entries

    def newest(self, name: str) -> Entry | None:
        """Return the newest of a file's deliveries that is in the table, if any is."""
        entries = self.versions(name)
        return entries[-1] if entries else None

    def loaded(self) -> Iterator[tuple[str, Entry]]:
        """Yield each delivery in the table with its file's name, but for those on pages."""
        for name, entries in self.superseded.items():
            for entry in entries:
                yield name, entry
        yield from self.files.items()

    def with_fate(self, *fates: Fate) -> list[tuple[str, Unloaded]]:
        """Return each unloaded delivery that has one of these fates, with its file's name."""
        matches = []
        for name, records in self.unloaded.items():
            matches += [(name, record) for record in records if record.fate in fates]
        return matches

    def find(self, name: str, digest: str | None, *fates: Fate) -> Unloaded | None:
        """Return a file's newest unloaded delivery with this content and one of these fates."""
        for record in reversed(self.unloaded.get(name, ())):
            if record.digest == digest and record.fate in fates:
                return record
        return None

    def has_later_delivery(self, name: str, entry: Entry, landed: str | None) -> bool:
        """Tell whether other content came under a name after an entry, and is not in the table.

        Args:
            landed: The digest of what Landing has under the name now. A refused reload was meant
                to correct the entry, so it counts only while Landing still has its content, and
                nobody has accepted it.
        """
        for record in self.unloaded.get(name, ()):
            if record.id <= entry.id or record.digest == entry.digest:
                continue
            is_refused_reload = record.fate == "refused" and not record.date
            if not is_refused_reload:
                return True
            if record.digest == landed and record.id not in self.limits.admitted:
                return True
        return False

    def note(self, name: str, record: Unloaded) -> None:
        """Record a file's delivery as not in the table, replacing any record of the same number."""
        others = [other for other in self.unloaded.get(name, ()) if other.id != record.id]
        self.unloaded[name] = tuple(sorted([*others, record], key=lambda other: other.id))

    def drop_unloaded(self, name: str, id: int) -> None:
        """Drop the record of an unloaded delivery, which is now loaded or gets another number."""
        others = tuple(record for record in self.unloaded.get(name, ()) if record.id != id)
        _set_or_remove(self.unloaded, name, others)

    def supersede(self, name: str) -> None:
        """Make a file's newest delivery an earlier one, as another follows. Its rows stay."""
        self.superseded[name] = (*self.superseded.get(name, ()), self.files.pop(name))

    def amend_newest(self, name: str, entry: Entry) -> None:
        """Replace the entry of a file's newest delivery in the table, wherever it is kept."""
        if name in self.files:
            self.files[name] = entry
        else:
            self.superseded[name] = (*self.superseded[name][:-1], entry)

    def unload(self, name: str, entry: Entry, fate: Fate) -> None:
        """Record that a delivery's rows leave the table, and why."""
        if self.files.get(name) == entry:
            del self.files[name]
        others = tuple(other for other in self.superseded.get(name, ()) if other != entry)
        _set_or_remove(self.superseded, name, others)
        if entry.id:  # What another tool loaded has no number to be remembered by.
            record = Unloaded(entry.id, fate, entry.digest, entry.size, entry.date, entry.load)
            self.note(name, record._replace(loaded_at=entry.loaded_at))

    def reinstate(self, name: str) -> None:
        """Make the delivery before a file's retracted one its newest again, if there is one."""
        earlier = self.superseded.get(name)
        if earlier and name not in self.files:
            self.files[name] = earlier[-1]
            _set_or_remove(self.superseded, name, earlier[:-1])

    def withdraw(
        self, version: int, condition: str, oldest_load: int, replaced: bool, erased: bool = False
    ) -> None:
        """Record that the present batch removes rows. `Withdrawal` explains the arguments."""
        self.withdrawals.append(
            Withdrawal(self.batch, version, condition, oldest_load, replaced, erased)
        )
        if len(self.withdrawals) > _REMEMBERED_WITHDRAWALS:
            self.withdrawals_since = self.withdrawals.pop(0).batch

    def move(self, new_names: Mapping[str, str]) -> None:
        """Give the loaded deliveries of some files new names, all at once, as they were moved.

        If a move overwrote another file, the deliveries of that file stay in the table. They are
        kept apart under the name `NAME~NUMBER`.

        Args:
            new_names: The new name for each old one. None of the files may be on a page.
        """
        moves = dict(new_names)
        for name in new_names.values():
            overwritten = self.newest(name)
            if overwritten and name not in moves:
                moves[name] = f"{name}~{overwritten.id}"
        _move_keys(self.files, moves)
        _move_keys(self.superseded, moves)
        # A failed attempt to load the same content under its new name is settled by the move.
        for name in new_names.values():
            arrived = self.versions(name)[-1]
            attempt = self.find(name, arrived.digest, "held", "refused")
            if attempt:
                self.drop_unloaded(name, attempt.id)

    def rename(self, new_name: Callable[[str], str]) -> None:
        """Rename every file in a ledger that has no pages, as when the names start elsewhere.

        Args:
            new_name: Gives the new name for an old one.
        """
        self.files = _map_keys(self.files, new_name)
        self.superseded = _map_keys(self.superseded, new_name)
        self.unloaded = _map_keys(self.unloaded, new_name)
        self.retracted_ids = _map_keys(self.retracted_ids, new_name)
        self.hashed = _map_keys(self.hashed, new_name)
        self.noticed = _map_keys(self.noticed, new_name)


def select_delivery_rows(entries: Iterable[Entry]) -> str:
    """Return the SQL condition that selects the rows of these deliveries in the table.

    Raises:
        StateError: Another tool loaded one of them, so its rows have no number.
    """
    ids = [entry.id for entry in entries]
    if not all(ids):
        raise StateError(
            "those rows were loaded by another tool, so they cannot be told apart. "
            "Delete them by hand."
        )
    return f"{FILE_ID} IN ({', '.join(map(str, ids))})"


def identify_content(entries: Iterable[Entry | Unloaded]) -> str:
    """Return a fingerprint of the content of one delivery, or of all the files of a snapshot."""
    return fingerprint(sorted(entry.digest or "" for entry in entries))


def _set_or_remove(by_name: dict[str, Any], name: str, records: tuple[Any, ...]) -> None:
    """Set a file's records in a dictionary. With none left, remove its name, to stay small."""
    if records:
        by_name[name] = records
    else:
        by_name.pop(name, None)


def _move_keys(by_name: dict[str, _Value], moves: Mapping[str, str]) -> None:
    """Move values from old keys to new ones. All are taken out first, so that two may swap."""
    moved = {new: by_name.pop(old) for old, new in moves.items() if old in by_name}
    by_name.update(moved)


def _map_keys(by_name: dict[str, _Value], new_name: Callable[[str], str]) -> dict[str, _Value]:
    return {new_name(name): value for name, value in by_name.items()}
