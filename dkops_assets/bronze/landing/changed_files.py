"""Compares the files in Landing with the ledger, to tell Bronze's planner which ones to load.

The ledger is the table's list of deliveries. A file is opened and hashed only if its size, modified
time or mark (the storage's own sign of a write) differs from the ledger's. Under `snapshot:
latest_file`, only the newest file counts.

A *digest* is the hash of a file's content. A delivery is *retracted* if `dkops retract` has taken
it out of the table, and its content must then stay out.
"""

from dataclasses import dataclass, field

from dkops_assets.bronze.landing.digests import (
    has_content_of,
    is_on_record,
    take_digests_ahead,
    take_landing_digest,
)
from dkops_assets.bronze.landing.listing import Listing, get_arrival_order, gives_same_values
from dkops_assets.bronze.landing.moved_files import Move, MoveSearch, follow_moves
from dkops_assets.bronze.staging.placement import choose_placement
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.state.ledger.model import UNKNOWN_SIZE, Entry, Ledger, Unloaded
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo


@dataclass
class ChangedFiles:
    """The files of a listing, sorted by what a run has to do with them.

    Attributes:
        current: The files that count as being in the source, oldest first.
        due: The current files that are new or changed, and so have to be loaded.
        ignored_changes: Changed files that a stream has loaded before, and does not load twice.
        retracted: Files whose content was retracted.
        renamed: The files that were retracted under another name, with that delivery's number.
        passed_over: Files that were never loaded, as `latest_file` takes a newer one.
        touched: Older snapshots of which only the modified time is new.
        suspected_moves: Due files that may be loaded ones under a new name.
        lost: The names of the last snapshot's files that the next snapshot will lack.
    """

    current: list[FileInfo] = field(default_factory=list)
    due: list[FileInfo] = field(default_factory=list)
    ignored_changes: list[FileInfo] = field(default_factory=list)
    retracted: list[FileInfo] = field(default_factory=list)
    renamed: dict[FileInfo, int] = field(default_factory=dict)
    passed_over: list[FileInfo] = field(default_factory=list)
    touched: list[FileInfo] = field(default_factory=list)
    suspected_moves: list[Move] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)


def find_changed_files(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
) -> ChangedFiles:
    """Sort the listed files into those that are due, loaded already, retracted, and so on.

    Args:
        view: The Bronze table.
        listing: The source's files, oldest first.
        ledger: Is changed in place: it learns of moved files, and of each digest that is taken.
        contract: The table's ingestion contract.
    """
    suspected_moves = follow_moves(view, listing, ledger, contract)
    comparison = LedgerComparison(view, ledger, contract)
    changes = comparison.changes
    is_latest_only = contract.is_snapshot and contract.source.snapshot == "latest_file"
    newest_loaded = _find_newest_arrival(ledger) if is_latest_only else None
    for file in reversed(listing.files):
        is_older = (
            newest_loaded
            and get_arrival_order(file) < newest_loaded
            and file.name not in ledger.files
        )
        try:
            if is_latest_only and (changes.current or is_older):
                comparison.pass_over(file)
            elif is_latest_only and comparison.is_earlier_snapshot(file):
                changes.touched.append(file)
            else:
                comparison.compare(file)
        except FileNotFoundError:
            continue  # it left Landing after the listing
    changes.current.reverse()
    changes.due.reverse()
    due = set(changes.due)
    changes.suspected_moves = [move for move in suspected_moves if move.file in due]
    if contract.is_snapshot and changes.current:
        present = {file.name for file in (*changes.current, *changes.retracted)}
        changes.lost = sorted(ledger.files.keys() - present)
    return changes


def prepare_comparison(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, contract: IngestionContract
) -> None:
    """Have executors hash the files that `find_changed_files` will compare, if they are large.

    The digests are noted in `ledger`. Only a run calls this, as it starts Spark. A file that
    resembles no delivery is left out, because staging hashes it anyway.
    """
    unsettled = [file for file in listing.files if not _is_loaded_as_it_is(file, ledger)]
    if not choose_placement(view.engine, unsettled).on_executors:
        return
    resembling = set(MoveSearch(view, listing, ledger, contract).files_to_hash())
    retracted_sizes = {record.size for _, record in ledger.with_fate("retracted") if record.digest}
    if contract.is_snapshot and contract.source.snapshot == "latest_file":
        unsettled = [file for file in unsettled if file in resembling or file == listing.files[-1]]
    compared = []
    for file in unsettled:
        may_be_retracted = retracted_sizes & {file.size, UNKNOWN_SIZE}
        if file in resembling or ledger.newest(file.name) or may_be_retracted:
            compared.append(file)
    take_digests_ahead(view.engine, compared, ledger)


def _is_loaded_as_it_is(file: FileInfo, ledger: Ledger) -> bool:
    """Tell, without opening a file, whether it is unchanged since its last load."""
    entry = ledger.newest(file.name)
    return entry is not None and is_on_record(entry, file)


def _find_newest_arrival(ledger: Ledger) -> tuple[int, str] | None:
    """Return the modified second and the name of the newest loaded file, or None if unknown.

    Under `latest_file`, a file that sorts before this is passed over. An entry with UNKNOWN_SIZE
    was rebuilt from the table's rows and lacks its file's time, so it does not count.
    """
    known = (
        (int(entry.modified), name) for name, entry in ledger.loaded() if entry.size != UNKNOWN_SIZE
    )
    return max(known, default=None)


class LedgerComparison:
    """Compares files with a ledger one by one, and gathers the results in `changes`."""

    def __init__(
        self, view: TableView[Ledger], ledger: Ledger, contract: IngestionContract
    ) -> None:
        self.changes = ChangedFiles()
        self._view = view
        self._ledger = ledger
        source = contract.source
        self._is_snapshot = contract.is_snapshot
        self._source = source
        takes_changes = (
            source.is_option_on("cloudFiles.allowOverwrites") or source.on_change == "replace"
        )
        self._loads_once = contract.is_streaming and not takes_changes
        self._retracted: dict[str | None, list[tuple[str, Unloaded]]] = {}
        for name, record in ledger.with_fate("retracted"):
            self._retracted.setdefault(record.digest, []).append((name, record))
        self._retracted_sizes = {
            record.size for _, record in ledger.with_fate("retracted") if record.digest
        }

    def compare(self, file: FileInfo) -> None:
        """Add a file to the lists of `changes` in which it belongs.

        If only its time or mark is new, its entry in the ledger is brought up to date.
        """
        ledger = self._ledger
        changes = self.changes
        entry = self._find_standing_entry(file)
        if entry and is_on_record(entry, file):
            changes.current.append(file)
            return
        if entry:
            digest = self._take_digest(file)
            if has_content_of(entry, file, digest):
                ledger.files[file.name] = entry._replace(
                    size=file.size, modified=file.modified, digest=digest, mark=file.mark
                )
                ledger.hashed.pop(file.name, None)
                changes.current.append(file)
                return
        if self.is_retracted(file):
            changes.retracted.append(file)
            return

        is_ignored = (
            entry
            and self._loads_once
            and not ledger.has_later_delivery(file.name, entry, self._take_digest(file))
        )
        if is_ignored:
            changes.ignored_changes.append(file)
        else:
            changes.due.append(file)
        changes.current.append(file)

    def _find_standing_entry(self, file: FileInfo) -> Entry | None:
        """Return the delivery that was loaded under a file's name, if it still counts."""
        entry = self._ledger.files.get(file.name)
        if not entry or not self._is_snapshot:
            return entry
        retraction = self._ledger.find(file.name, entry.digest, "retracted")
        if retraction and retraction.id > entry.id:
            # The unchanged file was refused in a later snapshot, and retracted from that one.
            return None
        return entry

    def pass_over(self, file: FileInfo) -> None:
        """Note that `latest_file` skips an older file, unless it was once loaded or retracted."""
        fates = {record.fate for record in self._ledger.unloaded.get(file.name, ())}
        if not self._ledger.versions(file.name) and not fates & {"replaced", "retracted"}:
            self.changes.passed_over.append(file)

    def is_earlier_snapshot(self, file: FileInfo) -> bool:
        """Tell whether a file's content was loaded before a snapshot that the table still has.

        Under `latest_file`, an old file that is touched or copied again looks like the newest. This
        recognizes it, so that the table does not go back to an old snapshot.
        """
        ledger = self._ledger
        replaced = (
            record for record in ledger.unloaded.get(file.name, ()) if record.fate == "replaced"
        )
        earlier: list[Entry | Unloaded] = [*ledger.superseded.get(file.name, ()), *replaced]
        if file.name in ledger.files or not earlier:
            return False
        newest = max(earlier, key=lambda delivery: delivery.id)
        is_outdated = any(entry.id > newest.id for _, entry in ledger.loaded())
        if not is_outdated:
            return False
        digest = self._take_digest(file)
        if isinstance(newest, Entry):
            return has_content_of(newest, file, digest)
        return newest.digest == digest

    def is_retracted(self, file: FileInfo) -> bool:
        """Tell whether a file's content was retracted, under this name or another.

        A file that was retracted under another name is also noted in `changes.renamed`.
        """
        # A file is hashed only if some retracted content has its size, or an unknown size.
        if not self._retracted_sizes & {file.size, UNKNOWN_SIZE}:
            return False
        digest = self._take_digest(file)
        retractions = self._retracted.get(digest, [])
        if any(name == file.name for name, _ in retractions):
            return True
        ids = [
            record.id
            for name, record in retractions
            if gives_same_values(name, file.name, self._source)
        ]
        if not ids or not file.size:  # empty files are all alike, so their content proves nothing
            return False
        if self._view.archive.holds_content(self._ledger, digest):
            return False  # what was retracted was a duplicate of a delivery that the table keeps
        self.changes.renamed[file] = max(ids)
        return True

    def _take_digest(self, file: FileInfo) -> str:
        return take_landing_digest(self._view.engine.storage, file, self._ledger)
