"""Takes deliveries out of a Bronze table and keeps their content out, or lifts that.

This is the work of `dkops retract`. `Retraction` changes the ledger, and `plan_withdrawal` then
describes the commit that deletes the rows. The ledger has an `Entry` for each delivery in the
table, and an `Unloaded` record for any other. The fate of such a record is "held" (a run began to
load it), "refused", "replaced", "retracted", or "lifted" (its retraction was undone). Content is
known by its digest, a hash.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dkops_assets.bronze.batch_change import BatchChange
from dkops_assets.bronze.landing.digests import has_content_of, take_landing_digest
from dkops_assets.bronze.landing.globs import match_feed_files
from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.bronze.landing.moved_files import follow_proven_moves
from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.commands import files_command, retract_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded, select_delivery_rows
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.write import Write
from dkops_assets.validation.outcome import Remarking, Remarks

# Deliveries, each with the name of its file.
_Deliveries = list[tuple[str, Entry | Unloaded]]


@dataclass(frozen=True)
class RetractionRequest:
    """What `dkops retract` was asked for. It names files or deliveries, never both.

    Attributes:
        glob: Matches the files whose newest delivery is meant.
        deliveries: The numbers of the deliveries.
        undo: Lift their retraction, so that the next run loads them again.
    """

    glob: str | None = None
    deliveries: tuple[int, ...] = ()
    undo: bool = False


class Retraction:
    """Applies one request of `dkops retract` to a ledger. It writes nothing.

    Example:
        withdrawn = yield from Retraction(view, ingest, ledger).apply(request)
        view = yield plan_withdrawal(view, ledger, withdrawn)
    """

    def __init__(self, view: TableView[Ledger], ingest: Ingest, ledger: Ledger) -> None:
        """List Landing, and note moved files in the ledger, which has its archive read in."""
        self._view = view
        self._ledger = ledger
        self._is_snapshot = ingest.contract.is_snapshot
        self._listing = list_landing(view.engine.storage, str(ingest.path), ingest.contract.source)
        self._files_in_landing = {file.name: file for file in self._listing.files}
        self._warnings: list[str] = []
        follow_proven_moves(view, self._listing, ledger, ingest.contract)

    def apply(self, request: RetractionRequest) -> Remarking[list[Entry]]:
        """Mark the named deliveries as retracted or lifted, and return those whose rows must go.

        Warnings, and the details that the command prints, are yielded on the way.

        Args:
            request: Deliveries that are already as it asks are passed over.

        Raises:
            ContractError: If the request names no file or delivery of this table.
        """
        if request.glob is None:
            named = self._find_by_number(request.deliveries)
            names = [name for name, _ in named]
        else:
            names = self._find_matching_names(request.glob)
            named = self._find_by_name(names, request.undo)
        # `--undo` acts on the retracted deliveries, and a retraction on all the others.
        chosen = [
            (name, delivery) for name, delivery in named if _is_retracted(delivery) == request.undo
        ]
        for name, delivery in chosen:
            if request.undo:
                self._lift(name, delivery)
            else:
                self._retract(name, delivery)
        if chosen:
            self._ledger.retractions += 1
        yield Remarks(warnings=self._warnings)

        withdrawn = [delivery for _, delivery in chosen if isinstance(delivery, Entry)]
        details = {
            "files": [self._listing.label(name) for name in dict.fromkeys(names)],
            "deliveries": sorted(delivery.id for _, delivery in chosen),
            "rows_withdrawn": sum(count_rows_by_delivery(self._view.table, withdrawn).values()),
        }
        yield Remarks(details=details)
        return withdrawn

    def _find_by_number(self, numbers: Sequence[int]) -> _Deliveries:
        """Return the deliveries with these numbers. Raise ContractError for an unknown number."""
        deliveries: _Deliveries = []
        for name, records in self._ledger.unloaded.items():
            deliveries += [(name, record) for record in records]
        deliveries += self._ledger.loaded()
        by_number = {
            delivery.id: (name, delivery) for name, delivery in deliveries if delivery.id in numbers
        }
        entity = self._view.entity
        for number in numbers:
            if number not in by_number:
                command = files_command(self._view.engine.project, entity)
                raise ContractError(
                    f"{entity.name} has no delivery {number}. {command} lists them."
                )
        return list(by_number.values())

    def _find_matching_names(self, glob: str) -> list[str]:
        """Return the files in Landing or the ledger that match. Raise ContractError if none do."""
        ledger = self._ledger
        known_names = {*self._files_in_landing, *ledger.files, *ledger.superseded, *ledger.unloaded}
        names = match_feed_files(self._listing.root, known_names, glob)
        if not names:
            raise ContractError(
                f'{self._view.entity.name} has no file that matches "{glob}".'
                f"{did_you_mean(glob, known_names)}"
            )
        return names

    def _find_by_name(self, names: list[str], undo: bool) -> _Deliveries:
        """Return the deliveries that are meant when these files are named, to retract or lift."""
        deliveries: _Deliveries = []
        for name in names:
            if undo:
                deliveries += [(name, record) for record in self._find_newest_retraction(name)]
            else:
                deliveries += [(name, delivery) for delivery in self._find_newest_deliveries(name)]
        return deliveries

    def _find_newest_deliveries(self, name: str) -> Sequence[Entry | Unloaded]:
        """Return the deliveries that a retraction of this file takes, which is usually one.

        Content in Landing that is not loaded comes first, then the newest delivery in the table.
        If a later delivery was retracted, nothing is taken: a repeated command must not go on
        to the delivery of an earlier day.
        """
        ledger = self._ledger
        unloaded = self._find_unloaded_content(name)
        if unloaded:
            return [unloaded]
        newest = ledger.newest(name)
        if not newest:
            return []
        if name in ledger.retracted_ids and newest.id <= ledger.retracted_ids[name]:
            command = retract_command(self._view.engine.project, self._view.entity, [newest.id])
            self._warnings.append(
                f"{self._listing.label(name)} was retracted before. "
                f"{command} takes its rows of {newest.date}."
            )
            return []
        if self._is_snapshot and newest.digest:
            # Each day's snapshot has an unchanged file again, and all those copies go.
            return [entry for entry in ledger.versions(name) if entry.digest == newest.digest]
        return [newest]

    def _find_unloaded_content(self, name: str) -> Unloaded | None:
        """Return the delivery of a file's content in Landing, if that is yet to be loaded.

        That is content which a run held or refused, or whose retraction was lifted. A file that no
        run has loaded gets a number here, so that it can be kept out before its first load.

        The result is None if Landing lacks the file, or if the content is loaded or retracted. It
        is also None for a change to a loaded file that no run has seen yet.
        """
        ledger = self._ledger
        file = self._files_in_landing.get(name)
        digest = self._digest_of(name)
        newest = ledger.newest(name)
        if not file or not digest:
            return None
        if newest and has_content_of(newest, file, digest):
            return None
        earlier_attempt = ledger.find(name, digest, "held", "refused", "lifted")
        if earlier_attempt:
            return earlier_attempt

        # The file has not changed since `_retract` noted its time, so the command is a repeat.
        is_repeat = name in ledger.retracted_ids and ledger.noticed.get(name) == file.modified
        if newest or is_repeat or ledger.find(name, digest, "retracted"):
            return None
        today = self._view.options.date.isoformat()
        return Unloaded(ledger.new_id(), "held", digest, file.size, today)

    def _find_newest_retraction(self, name: str) -> list[Unloaded]:
        """Return the one retraction that `--undo` means for this file, or none if it has had none.

        That is the retraction of the content in Landing, or else the file's last retraction.
        """
        digest = self._digest_of(name)
        if digest:
            of_content_in_landing = self._ledger.find(name, digest, "retracted", "lifted")
            if of_content_in_landing:
                return [of_content_in_landing]
        records = self._ledger.unloaded.get(name, ())
        retractions = [record for record in records if record.fate in ("retracted", "lifted")]
        return retractions[-1:]

    def _retract(self, name: str, delivery: Entry | Unloaded) -> None:
        """Mark a delivery as retracted, and with it the file's other attempts at that content."""
        ledger = self._ledger
        file = self._files_in_landing.get(name)
        digest = delivery.digest
        size = delivery.size
        if isinstance(delivery, Entry):
            unload_as_retracted(ledger, name, delivery, self._is_snapshot)
            # A rebuilt ledger may lack the digest. A file no younger than the load then gives it.
            if digest is None and file and file.modified <= delivery.modified:
                digest = self._digest_of(name)
                size = file.size

        record = Unloaded(delivery.id, "retracted", digest, size, delivery.date, delivery.load)
        ledger.note(name, record)
        for attempt in ledger.unloaded[name]:
            if attempt.digest == digest and attempt.fate in ("held", "refused", "lifted"):
                ledger.note(name, attempt._replace(fate="retracted"))
        ledger.retracted_ids[name] = max(delivery.id, ledger.retracted_ids.get(name, 0))
        if file:
            # So that the same command, given again, does not take content that waits behind this.
            ledger.noticed[name] = file.modified

    def _lift(self, name: str, delivery: Entry | Unloaded) -> None:
        """Undo the file's retractions of a delivery's content, so that the next run loads it."""
        ledger = self._ledger
        for record in ledger.unloaded[name]:
            if record.fate == "retracted" and record.digest == delivery.digest:
                ledger.note(name, record._replace(fate="lifted"))
        ledger.retracted_ids.pop(name, None)
        remaining = [record.id for record in ledger.unloaded[name] if record.fate == "retracted"]
        if remaining:
            ledger.retracted_ids[name] = max(remaining)
        if not self._is_content_in_landing(name, delivery):
            self._warnings.append(
                f"Landing no longer has the content of delivery {delivery.id} "
                f"({self._listing.label(name)}). Its rows return once you deliver it again."
            )

    def _is_content_in_landing(self, name: str, delivery: Entry | Unloaded) -> bool:
        """Tell whether Landing has a delivery's content, under its name or any other."""
        for other_name, file in self._files_in_landing.items():
            is_worth_hashing = other_name == name or file.size == delivery.size
            if is_worth_hashing and self._digest_of(other_name) == delivery.digest:
                return True
        return False

    def _digest_of(self, name: str) -> str | None:
        """Return the digest of a file's content, or None if Landing has no such file."""
        file = self._files_in_landing.get(name)
        if not file:
            return None
        return take_landing_digest(self._view.engine.storage, file, self._ledger)


def unload_as_retracted(ledger: Ledger, name: str, entry: Entry, is_snapshot: bool) -> None:
    """Mark a loaded delivery as retracted in the ledger. Its rows are left to the caller.

    Args:
        name: The delivery's file.
        is_snapshot: Whether the feed is loaded as snapshots. If not, the file's previous delivery
            becomes its current one again.
    """
    ledger.unload(name, entry, "retracted")
    if not is_snapshot:
        ledger.reinstate(name)


def plan_withdrawal(
    view: TableView[Ledger], ledger: Ledger, withdrawn: list[Entry]
) -> PlannedWrite:
    """Return the write that deletes the rows of retracted deliveries, and saves the ledger.

    A snapshot that loses some of its files no longer counts as whole, so Silver deletes no keys by
    it. One that loses all of them is forgotten.

    Args:
        ledger: Already has the deliveries as retracted. It is changed in place.
        withdrawn: The deliveries that the table still has rows of. It may be empty.
    """
    # `unfinished` is set if an earlier write died. The batch is then needed to clear its traces.
    if not withdrawn and not view.unfinished:
        return PlannedWrite(None, ledger)
    change = BatchChange(view, ledger)
    touched_loads = {entry.load for entry in withdrawn}
    emptied_loads = touched_loads - {entry.load for _, entry in ledger.loaded()}
    ledger.snapshots = [
        snapshot._replace(whole=snapshot.whole and snapshot.load not in touched_loads)
        for snapshot in ledger.snapshots
        if snapshot.load not in emptied_loads
    ]
    if withdrawn:
        change.withdraw(select_delivery_rows(withdrawn), min(touched_loads), replaced=False)
    return change.plan_write(Write())


def _is_retracted(delivery: Entry | Unloaded) -> bool:
    return isinstance(delivery, Unloaded) and delivery.fate == "retracted"
