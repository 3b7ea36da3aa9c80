"""Bronze's cursor: which files, snapshots and pulls the table holds, and what it has withdrawn."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dkops_assets.errors import StateError
from dkops_assets.graph.technical import FILE_ID

_REMEMBERED_WITHDRAWALS = 100  # a reader that is further behind compares everything


class Entry(NamedTuple):
    """The newest loaded version of a file."""

    size: int
    modified: float
    digest: str | None  # None: taken over from the table, and `modified` is when it was loaded
    id: int
    load: int
    date: str


class Withdrawal(NamedTuple):
    batch: int
    version: int  # a version of the table that still had the rows
    condition: str
    oldest_load: int


@dataclass
class Ledger:
    batch: int = 0
    next_id: int = 1
    date: str = ""  # the newest that was loaded
    files: dict[str, Entry] = field(default_factory=dict)  # by name in the source
    pages: list[str] = field(default_factory=list)  # of the archive, which holds the other files
    superseded: dict[str, list[Entry]] = field(default_factory=dict)  # earlier days' versions, still in the table
    retracted: dict[str, list[str]] = field(default_factory=dict)  # digests that are skipped
    retracted_ids: dict[str, int] = field(default_factory=dict)  # the last version of each that was taken out
    hashed: dict[str, list[Any]] = field(default_factory=dict)  # size, time and digest of files that were not loaded
    snapshots: list[dict[str, Any]] = field(default_factory=list)  # load, date, and whether no file was missing
    withdrawals: list[Withdrawal] = field(default_factory=list)
    withdrawals_since: int = 0
    stream: dict[str, Any] = field(default_factory=dict)  # checkpoint suffix, pull, and the source's position

    @classmethod
    def of(cls, cursor: dict[str, Any]) -> "Ledger":
        """A copy that can be changed freely."""
        ledger = cls(**cursor)
        ledger.files = {name: Entry(*entry) for name, entry in ledger.files.items()}
        ledger.superseded = {name: [Entry(*e) for e in entries] for name, entries in ledger.superseded.items()}
        ledger.retracted = {name: list(digests) for name, digests in ledger.retracted.items()}
        ledger.withdrawals = [Withdrawal(*withdrawal) for withdrawal in ledger.withdrawals]
        ledger.snapshots = [dict(snapshot) for snapshot in ledger.snapshots]
        ledger.hashed, ledger.stream = dict(ledger.hashed), dict(ledger.stream)
        ledger.retracted_ids = dict(ledger.retracted_ids)
        return ledger

    def cursor(self) -> dict[str, Any]:
        return dict(vars(self))

    def withdraw(self, version: int, condition: str, oldest_load: int) -> None:
        self.withdrawals.append(Withdrawal(self.batch, version, condition, oldest_load))
        if len(self.withdrawals) > _REMEMBERED_WITHDRAWALS:
            self.withdrawals_since = self.withdrawals.pop(0).batch

    def supersede(self, name: str) -> None:
        self.superseded.setdefault(name, []).append(self.files.pop(name))

    def versions(self, name: str) -> list[Entry]:
        return [*self.superseded.get(name, ()), *([self.files[name]] if name in self.files else [])]

    def newest(self, name: str) -> Entry | None:
        return next(reversed(self.versions(name)), None)

    def amend(self, name: str, entry: Entry) -> None:
        if name in self.files:
            self.files[name] = entry
        else:
            self.superseded[name][-1] = entry

    def forget(self, name: str, entry: Entry, keep_earlier: bool) -> list[Entry]:
        """Removes a version, which several snapshots may hold. With `keep_earlier`, the one before is current again."""
        versions = self.versions(name)
        removed = [other for other in versions if other.digest == entry.digest]
        self.files.pop(name, None)
        self.superseded[name] = [other for other in versions if other not in removed]
        if keep_earlier and self.superseded[name]:
            self.files[name] = self.superseded[name].pop()
        self.retracted_ids[name] = entry.id
        return removed


def rows_of(entries: list[Entry]) -> str:
    if not all(entry.id for entry in entries):
        raise StateError("those rows were loaded by another tool, so they cannot be told apart. Delete them by hand.")
    return f"{FILE_ID} IN ({', '.join(str(entry.id) for entry in entries)})"
