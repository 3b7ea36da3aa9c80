"""Plans the one commit of a batch of files, and what becomes of their deliveries in the ledger."""

from collections import Counter

from dkops_assets.bronze.delivery import Refusal, deliver, judge_no_records
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.bronze.landing.overwrites import (
    Overwrite,
    is_read_as_dated_snapshots,
    refuse_lost_records,
)
from dkops_assets.bronze.landing.skipped_files import LISTED
from dkops_assets.bronze.ledger.foreign_rows import refuse_foreign_rows
from dkops_assets.bronze.ledger.numbering import Numbering
from dkops_assets.bronze.ledger.stored_deliveries import row_counts
from dkops_assets.bronze.replacement import Replacement, ledger_of
from dkops_assets.bronze.staging.files import Batch, refuse_unreadable, stage_files
from dkops_assets.bronze.staging.provenance import DeliveredFile, Provenance
from dkops_assets.bronze.verdicts.renamed_columns import note_last_with_rows
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.errors import DataError
from dkops_assets.graph.commands import retraction_advice
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded, rows_of
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.write import Append, Write
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.rules import rows
from dkops_assets.validation.verdict import listed


def load_batch(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    files: list[FileInfo],
    numbering: Numbering,
    whole: bool = True,
) -> Plan[Ledger]:
    """Each file becomes a delivery. If the batch is refused, the ledger still records that."""
    batch = yield from stage_files(view, contract, listing, files)
    if not batch.files or (contract.is_snapshot and len(batch.files) < len(files)):
        return view
    ledger = ledger_of(view)
    held = [
        numbering.hold(ledger, file, copy.digest)
        for file, copy in zip(batch.files, batch.results, strict=True)
    ]
    view = yield PlannedWrite(None, ledger)
    change = Replacement(view)
    if contract.is_snapshot:
        change.start_snapshot(whole)
    outdated = {
        file.name: _outdated(
            view, contract, change.ledger, file.name, record, not copy.records and not copy.error
        )
        for file, record, copy in zip(batch.files, held, batch.results, strict=True)
    }
    entries = _enter(change, batch.files, held, outdated, numbering.load)
    if change.mode != Append():
        note_last_with_rows(view.table, change.ledger)
    try:
        foreign = [
            name for name, earlier in outdated.items() if not all(entry.id for entry in earlier)
        ]
        refuse_foreign_rows(view, listing, foreign)
        planned = yield from _read(view, contract, listing, batch, entries, change)
        if contract.source.on_change is None:
            refuse_lost_records(
                view, listing, _overwrites(outdated, entries), planned.write or Write()
            )
    except DataError as error:
        ledger, culprits = ledger_of(view), _culprits(error, listing, batch)
        for index in culprits:
            if (record := held[index]) in ledger.unloaded.get(name := batch.files[index].name, ()):
                ledger.note(name, record._replace(fate="refused"))
        yield PlannedWrite(None, ledger)
        raise _with_repair(view, error, [held[index].id for index in culprits]) from error
    return (yield planned)


def reload_batch(
    view: TableView[Ledger], contract: IngestionContract, listing: Listing, files: list[FileInfo]
) -> Plan[Ledger]:
    """Each file's newest delivery is read again, and keeps its number, its day and its place in the order."""
    batch = yield from stage_files(view, contract, listing, files)
    return (yield from reload_staged_batch(view, contract, listing, batch))


def reload_staged_batch(
    view: TableView[Ledger], contract: IngestionContract, listing: Listing, batch: Batch
) -> Plan[Ledger]:
    if not batch.files:
        return view
    change, before, entries = Replacement(view), [], []
    for file, copy in zip(batch.files, batch.results, strict=True):
        old = change.ledger.newest(file.name)
        assert old
        before.append(old)
        entries.append(
            old._replace(size=file.size, modified=file.modified, digest=copy.digest, mark=file.mark)
        )
        change.ledger.amend(file.name, entries[-1])
        change.ledger.hashed.pop(file.name, None)
        attempt = change.ledger.find(file.name, copy.digest, "held", "refused")
        if attempt:
            change.ledger.strike(file.name, attempt.id)
    change.withdraw(rows_of(before), min(entry.load for entry in before), replaced=True)
    changed = [index for index, old in enumerate(before) if old.digest != entries[index].digest]
    try:
        planned = yield from _read(view, contract, listing, batch, entries, change)
    except DataError as error:
        ledger, numbers = ledger_of(view), []
        for index in _culprits(error, listing, batch):
            numbers.append(
                _refuse(ledger, batch.files[index].name, entries[index])
                if index in changed
                else before[index].id
            )
        yield PlannedWrite(None, ledger)
        raise _with_repair(view, error, numbers) from error
    counts, by_day = row_counts(view.table, [before[index] for index in changed]), Counter[str]()
    for index in changed:
        by_day[before[index].date] += counts.get(before[index].id, 0)
    view = yield planned
    if changed:
        gone = listed([f"{rows(count)} of {day}" for day, count in sorted(by_day.items())], LISTED)
        labels = listed([listing.label(batch.files[index].name) for index in changed])
        yield Remarks(
            warnings=[
                f"{labels}: reloaded with content that is not known to be the same, in place of {gone}."
            ]
        )
    return view


def _refuse(ledger: Ledger, name: str, content: Entry) -> int:
    """Other content that a reload could not take is a delivery of its own, so retracting it costs no loaded row."""
    known = ledger.find(name, content.digest, "refused")
    ledger.note(
        name,
        record := known or Unloaded(ledger.new_id(), "refused", content.digest, content.size, ""),
    )
    return record.id


def _outdated(
    view: TableView[Ledger],
    contract: IngestionContract,
    ledger: Ledger,
    name: str,
    record: Unloaded,
    is_empty: bool,
) -> list[Entry]:
    """Return the deliveries of a file that a new one replaces."""
    on_change, newest = contract.source.on_change, ledger.files.get(name)
    if on_change == "replace":
        return ledger.versions(name)
    if on_change == "append" or contract.is_streaming or not newest:
        return []
    if newest.date != record.date and newest.id != record.overwrites:
        return []
    if is_empty and is_read_as_dated_snapshots(view):
        return []  # Silver's guard needs the earlier rows, to keep their keys
    return [newest]


def _enter(
    change: Replacement,
    files: list[FileInfo],
    held: list[Unloaded],
    outdated: dict[str, list[Entry]],
    load: int,
) -> list[Entry]:
    """Makes each delivery its file's newest, and withdraws those that it replaces."""
    ledger, entries = change.ledger, []
    for file, record in zip(files, held, strict=True):
        name = file.name
        for entry in outdated[name]:
            ledger.unload(name, entry, "replaced")
        if name in ledger.files:
            ledger.supersede(name)
        entry = Entry(
            file.size,
            file.modified,
            record.digest,
            record.id,
            record.load or load,
            record.date,
            file.mark,
        )
        ledger.files[name], ledger.date = entry, max(ledger.date, entry.date)
        ledger.strike(name, entry.id)
        for notes in (ledger.hashed, ledger.noticed, ledger.retracted_ids):
            notes.pop(name, None)
        entries.append(entry)
    replaced = [entry for earlier in outdated.values() for entry in earlier if entry.id]
    if replaced:
        change.withdraw(rows_of(replaced), min(entry.load for entry in replaced), replaced=True)
    return entries


def _overwrites(outdated: dict[str, list[Entry]], entries: list[Entry]) -> list[Overwrite]:
    """Pair each delivery with those that it replaces. Both are in the order of the batch's files."""
    pairs = zip(outdated.items(), entries, strict=True)
    return [
        Overwrite(name, old, new.id) for (name, earlier), new in pairs for old in earlier if old.id
    ]


def _read(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    batch: Batch,
    entries: list[Entry],
    change: Replacement,
) -> Remarking[PlannedWrite]:
    refuse_unreadable(view, contract, listing, batch)
    names = [listing.label(file.name) for file in batch.files]
    yield Remarks(details={"files": names[:LISTED]}, totals={"file_count": len(names)})
    if not batch.staged.records:
        yield judge_no_records(view, entries)
        return change.planned(Write())
    paths = [file.path for file in batch.files]
    files = [DeliveredFile(*of_file) for of_file in zip(entries, paths, names, strict=True)]
    origin = Provenance(change.ledger.batch, view.now, files, change.ledger)
    write = yield from deliver(view, contract, batch.staged, origin, change.mode)
    return change.planned(write)


def _culprits(error: DataError, listing: Listing, batch: Batch) -> list[int]:
    """The files that the error names. Where it names none, as for a repeated key, any of them may be at fault."""
    named = error.files if isinstance(error, Refusal) else ()
    found = [index for index, file in enumerate(batch.files) if listing.label(file.name) in named]
    return found or list(range(len(batch.files)))


def _with_repair(view: TableView[Ledger], error: DataError, deliveries: list[int]) -> DataError:
    are_at_fault = isinstance(error, Refusal) and bool(error.files)
    advice = retraction_advice(view.engine.project, view.entity, deliveries[-LISTED:], are_at_fault)
    return DataError(f"{error}\n{advice}", error.checks)
