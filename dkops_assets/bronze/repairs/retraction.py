"""Takes deliveries out of Bronze and keeps their content out, or lifts that."""

from collections.abc import Sequence
from dataclasses import dataclass

from dkops_assets.bronze.landing.digests import digest_in_landing, has_content_of
from dkops_assets.bronze.landing.globs import matching
from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.bronze.landing.moved_files import follow_proven_moves
from dkops_assets.bronze.ledger.stored_deliveries import row_counts
from dkops_assets.bronze.replacement import Replacement
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.commands import files_command, retract_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded, rows_of
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.write import Write
from dkops_assets.validation.outcome import Remarking, Remarks

_Chosen = list[tuple[str, Entry | Unloaded]]


@dataclass(frozen=True)
class Request:
    """Names files or deliveries, never both."""

    glob: str | None = None
    deliveries: tuple[int, ...] = ()
    undo: bool = False


class Retraction:
    """Changes the ledger that it is given, which has no pages. What it did goes to the outcome's details."""

    def __init__(self, view: TableView[Ledger], ingest: Ingest, ledger: Ledger) -> None:
        self._view, self._ledger, self._is_snapshot = view, ledger, ingest.contract.is_snapshot
        self._listing = list_landing(view.engine.storage, str(ingest.path), ingest.contract.source)
        self._present = {file.name: file for file in self._listing.files}
        self._warnings: list[str] = []
        follow_proven_moves(view, self._listing, ledger, ingest.contract)

    def decide(self, request: Request) -> Remarking[list[Entry]]:
        """Returns the deliveries whose rows must go."""
        if request.glob is None:
            named = self._numbered(request.deliveries)
            names = [name for name, _ in named]
        else:
            names = self._matching(request.glob)
            choose = self._newest_retracted if request.undo else self._newest_of
            named = [(name, delivery) for name in names for delivery in choose(name)]
        chosen = [
            (name, delivery) for name, delivery in named if _is_retracted(delivery) == request.undo
        ]
        for name, delivery in chosen:
            (self._lift if request.undo else self._retract)(name, delivery)
        withdrawn = [delivery for _, delivery in chosen if isinstance(delivery, Entry)]
        self._ledger.retractions += bool(chosen)
        yield Remarks(warnings=self._warnings)
        details = {
            "files": [self._listing.label(name) for name in dict.fromkeys(names)],
            "deliveries": sorted(delivery.id for _, delivery in chosen),
            "rows_withdrawn": sum(row_counts(self._view.table, withdrawn).values()),
        }
        yield Remarks(details=details)
        return withdrawn

    def _numbered(self, numbers: Sequence[int]) -> _Chosen:
        ledger, view = self._ledger, self._view
        unloaded = (
            (name, record) for name, records in ledger.unloaded.items() for record in records
        )
        everything: _Chosen = [*unloaded, *ledger.loaded()]
        found = {
            delivery.id: (name, delivery) for name, delivery in everything if delivery.id in numbers
        }
        if missing := [number for number in numbers if number not in found]:
            listing = files_command(view.engine.project, view.entity)
            raise ContractError(
                f"{view.entity.name} has no delivery {missing[0]}. {listing} lists them."
            )
        return list(found.values())

    def _matching(self, glob: str) -> list[str]:
        known = {
            *self._present,
            *self._ledger.files,
            *self._ledger.superseded,
            *self._ledger.unloaded,
        }
        if not (names := matching(self._listing.root, known, glob)):
            raise ContractError(
                f'{self._view.entity.name} has no file that matches "{glob}".{did_you_mean(glob, known)}'
            )
        return names

    def _newest_of(self, name: str) -> Sequence[Entry | Unloaded]:
        """Content in Landing that a run refused, or that was never loaded; else the newest delivery in the table."""
        ledger, file, digest = self._ledger, self._present.get(name), self._landed(name)
        newest = ledger.newest(name)
        if file and digest and not (newest and has_content_of(newest, file, digest)):
            if attempt := ledger.find(name, digest, "held", "refused", "lifted"):
                return [attempt]
            is_repeat = name in ledger.retracted_ids and ledger.noticed.get(name) == file.modified
            if not newest and not is_repeat and not ledger.find(name, digest, "retracted"):
                return [
                    Unloaded(
                        ledger.new_id(),
                        "held",
                        digest,
                        file.size,
                        self._view.options.date.isoformat(),
                    )
                ]
        if not newest:
            return []
        if name in ledger.retracted_ids and newest.id <= ledger.retracted_ids[name]:
            earlier = retract_command(self._view.engine.project, self._view.entity, [newest.id])
            self._warnings.append(
                f"{self._listing.label(name)} was retracted before. {earlier} takes its rows of {newest.date}."
            )
            return []
        copies = (
            self._is_snapshot and newest.digest
        )  # each day's snapshot has an unchanged file again
        return (
            [entry for entry in ledger.versions(name) if entry.digest == newest.digest]
            if copies
            else [newest]
        )

    def _newest_retracted(self, name: str) -> Sequence[Unloaded]:
        ledger = self._ledger
        landed = (digest := self._landed(name)) and ledger.find(name, digest, "retracted", "lifted")
        records = [
            record
            for record in ledger.unloaded.get(name, ())
            if record.fate in ("retracted", "lifted")
        ]
        return [landed] if landed else records[-1:]

    def _retract(self, name: str, delivery: Entry | Unloaded) -> None:
        ledger, file = self._ledger, self._present.get(name)
        if isinstance(delivery, Entry):
            take_out(ledger, name, delivery, self._is_snapshot)
        digest, size = delivery.digest, delivery.size
        if (
            digest is None
            and file
            and isinstance(delivery, Entry)
            and file.modified <= delivery.modified
        ):
            digest, size = self._landed(name), file.size
        ledger.note(
            name, Unloaded(delivery.id, "retracted", digest, size, delivery.date, delivery.load)
        )
        for attempt in ledger.unloaded[name]:
            if attempt.digest == digest and attempt.fate in ("held", "refused", "lifted"):
                ledger.note(name, attempt._replace(fate="retracted"))
        ledger.retracted_ids[name] = max(delivery.id, ledger.retracted_ids.get(name, 0))
        if file:  # so that the same command, given again, does not take content that was waiting behind this
            ledger.noticed[name] = file.modified

    def _lift(self, name: str, delivery: Entry | Unloaded) -> None:
        ledger = self._ledger
        for record in ledger.unloaded[name]:
            if record.fate == "retracted" and record.digest == delivery.digest:
                ledger.note(name, record._replace(fate="lifted"))
        ledger.retracted_ids.pop(name, None)
        if remaining := [
            record.id for record in ledger.unloaded[name] if record.fate == "retracted"
        ]:
            ledger.retracted_ids[name] = max(remaining)
        alike = (
            other
            for other, file in self._present.items()
            if other == name or file.size == delivery.size
        )
        if not any(self._landed(other) == delivery.digest for other in alike):
            self._warnings.append(
                f"Landing no longer has the content of delivery {delivery.id} ({self._listing.label(name)}). "
                "Its rows return once you deliver it again."
            )

    def _landed(self, name: str) -> str | None:
        file = self._present.get(name)
        return file and digest_in_landing(self._view.engine.storage, file, self._ledger)


def take_out(ledger: Ledger, name: str, entry: Entry, is_snapshot: bool) -> None:
    ledger.unload(name, entry, "retracted")
    if not is_snapshot:
        ledger.reinstate(name)


def withdrawal(view: TableView[Ledger], ledger: Ledger, withdrawn: list[Entry]) -> PlannedWrite:
    """The commit that removes the rows of deliveries which the ledger has already let go."""
    if not withdrawn and not view.unfinished:
        return PlannedWrite(None, ledger)
    change, loads = Replacement(view, ledger), {entry.load for entry in withdrawn}
    emptied = loads - {entry.load for _, entry in ledger.loaded()}
    ledger.snapshots = [
        snapshot._replace(whole=snapshot.whole and snapshot.load not in loads)
        for snapshot in ledger.snapshots
        if snapshot.load not in emptied
    ]
    if withdrawn:
        change.withdraw(rows_of(withdrawn), min(loads), replaced=False)
    return change.planned(Write())


def _is_retracted(delivery: Entry | Unloaded) -> bool:
    return isinstance(delivery, Unloaded) and delivery.fate == "retracted"
