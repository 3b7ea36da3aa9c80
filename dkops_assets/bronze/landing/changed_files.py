"""Compares Landing with the ledger. A file is opened only if its size, time or mark is not the one on record."""

from dataclasses import dataclass, field

from dkops_assets.bronze.landing.digests import (
    digest_in_landing,
    has_content_of,
    is_on_record,
    take_digests_ahead,
)
from dkops_assets.bronze.landing.listing import Listing, arrival, gives_same_values
from dkops_assets.bronze.landing.moved_files import Move, MoveSearch, follow_moves
from dkops_assets.bronze.staging.placement import choose_placement
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.state.ledger.model import UNKNOWN_SIZE, Entry, Ledger, Unloaded
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo


@dataclass
class ChangedFiles:
    current: list[FileInfo] = field(default_factory=list)  # what counts as being in the source
    due: list[FileInfo] = field(default_factory=list)  # new or changed
    ignored_changes: list[FileInfo] = field(
        default_factory=list
    )  # of files that a stream has loaded
    retracted: list[FileInfo] = field(default_factory=list)
    renamed: dict[FileInfo, int] = field(
        default_factory=dict
    )  # those of them that were retracted under another name
    passed_over: list[FileInfo] = field(default_factory=list)  # by `latest_file`, and never loaded
    touched: list[FileInfo] = field(default_factory=list)  # older snapshots whose time alone is new
    suspected_moves: list[Move] = field(
        default_factory=list
    )  # of due files that may be loaded ones
    lost: list[str] = field(
        default_factory=list
    )  # the last snapshot's files that the next one will lack


def find_changed_files(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
) -> ChangedFiles:
    """Notes in the given ledger what it learns: the files that were moved, and each digest."""
    suspected_moves = follow_moves(view, listing, ledger, contract)
    comparison = Comparison(view, ledger, contract)
    found, is_latest_only = (
        comparison.found,
        contract.is_snapshot and contract.source.snapshot == "latest_file",
    )
    newest_loaded = _newest_arrival(ledger) if is_latest_only else None
    for file in reversed(listing.files):
        is_older = newest_loaded and arrival(file) < newest_loaded and file.name not in ledger.files
        try:
            if is_latest_only and (found.current or is_older):
                comparison.pass_over(file)
            elif is_latest_only and comparison.is_earlier_snapshot(file):
                found.touched.append(file)
            else:
                comparison.compare(file)
        except FileNotFoundError:
            continue  # it left Landing after the listing
    found.current.reverse()
    found.due.reverse()
    due = set(found.due)
    found.suspected_moves = [move for move in suspected_moves if move.file in due]
    if contract.is_snapshot and found.current:
        found.lost = sorted(
            ledger.files.keys() - {file.name for file in (*found.current, *found.retracted)}
        )
    return found


def prepare_comparison(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
) -> None:
    """Have executors hash the files that `find_changed_files` will compare by content, if those are large.

    Only a run does this, as it starts Spark. A file that resembles no delivery is hashed as it is staged.
    """
    unsettled = [file for file in listing.files if not _is_loaded_as_it_is(file, ledger)]
    if not choose_placement(view.engine, unsettled).on_executors:
        return
    resembling = set(MoveSearch(view, listing, ledger, contract).files_to_hash())
    retracted_sizes = {record.size for _, record in ledger.with_fate("retracted") if record.digest}
    if contract.is_snapshot and contract.source.snapshot == "latest_file":
        unsettled = [file for file in unsettled if file in resembling or file == listing.files[-1]]
    compared = [
        file
        for file in unsettled
        if file in resembling
        or ledger.newest(file.name)
        or retracted_sizes & {file.size, UNKNOWN_SIZE}
    ]
    take_digests_ahead(view.engine, compared, ledger)


def _is_loaded_as_it_is(file: FileInfo, ledger: Ledger) -> bool:
    entry = ledger.newest(file.name)
    return entry is not None and is_on_record(entry, file)


def _newest_arrival(ledger: Ledger) -> tuple[int, str] | None:
    known = (
        (int(entry.modified), name) for name, entry in ledger.loaded() if entry.size != UNKNOWN_SIZE
    )
    return max(known, default=None)


class Comparison:
    """Of files with a ledger, one by one."""

    def __init__(
        self, view: TableView[Ledger], ledger: Ledger, contract: IngestionContract
    ) -> None:
        self.found, self._view, self._ledger = ChangedFiles(), view, ledger
        source, self._is_snapshot = contract.source, contract.is_snapshot
        self._source = source
        takes_changes = (
            source.enabled("cloudFiles.allowOverwrites") or source.on_change == "replace"
        )
        self._loads_once = contract.is_streaming and not takes_changes
        self._retracted: dict[str | None, list[tuple[str, Unloaded]]] = {}
        for name, record in ledger.with_fate("retracted"):
            self._retracted.setdefault(record.digest, []).append((name, record))
        self._retracted_sizes = {
            record.size for _, record in ledger.with_fate("retracted") if record.digest
        }

    def compare(self, file: FileInfo) -> None:
        ledger, found = self._ledger, self.found
        entry = ledger.files.get(file.name)
        again = entry and self._is_snapshot and ledger.find(file.name, entry.digest, "retracted")
        if entry and again and again.id > entry.id:
            entry = (
                None  # an unchanged file was refused in a later snapshot, and retracted from that
            )
        if entry and is_on_record(entry, file):
            found.current.append(file)
        elif entry and has_content_of(entry, file, digest := self._digest(file)):
            ledger.files[file.name] = entry._replace(
                size=file.size, modified=file.modified, digest=digest, mark=file.mark
            )
            ledger.hashed.pop(file.name, None)
            found.current.append(file)
        elif self.is_retracted(file):
            found.retracted.append(file)
        else:
            is_ignored = (
                entry
                and self._loads_once
                and not ledger.has_later_delivery(file.name, entry, self._digest(file))
            )
            (found.ignored_changes if is_ignored else found.due).append(file)
            found.current.append(file)

    def pass_over(self, file: FileInfo) -> None:
        fates = {record.fate for record in self._ledger.unloaded.get(file.name, ())}
        if not self._ledger.versions(file.name) and not fates & {"replaced", "retracted"}:
            self.found.passed_over.append(file)

    def is_earlier_snapshot(self, file: FileInfo) -> bool:
        """Whether this very content was loaded before a snapshot that the table still has."""
        ledger = self._ledger
        replaced = (
            record for record in ledger.unloaded.get(file.name, ()) if record.fate == "replaced"
        )
        earlier: list[Entry | Unloaded] = [*ledger.superseded.get(file.name, ()), *replaced]
        if file.name in ledger.files or not earlier:
            return False
        newest = max(earlier, key=lambda delivery: delivery.id)
        is_outdated = any(entry.id > newest.id for _, entry in ledger.loaded())
        if is_outdated and isinstance(newest, Entry):
            return has_content_of(newest, file, self._digest(file))
        return is_outdated and newest.digest == self._digest(file)

    def is_retracted(self, file: FileInfo) -> bool:
        if not self._retracted_sizes & {file.size, UNKNOWN_SIZE}:
            return False
        digest = self._digest(file)
        same = self._retracted.get(digest, [])
        if any(name == file.name for name, _ in same):
            return True
        # Empty files are all alike. And if the table has this content, what was retracted was a duplicate.
        ids = [
            record.id for name, record in same if gives_same_values(name, file.name, self._source)
        ]
        if not ids or not file.size or self._view.archive.holds_content(self._ledger, digest):
            return False
        self.found.renamed[file] = max(ids)
        return True

    def _digest(self, file: FileInfo) -> str:
        return digest_in_landing(self._view.engine.storage, file, self._ledger)
