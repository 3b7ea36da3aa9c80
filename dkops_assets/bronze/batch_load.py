"""Plans the one commit of a batch of files, and what becomes of their deliveries in the ledger.

A load makes a new delivery of each file. A reload reads a file again in place of its newest
delivery. The ledger has an `Entry` for each delivery whose rows are in the table, and an `Unloaded`
record for any other, such as one that is "held" while it is read, or that was "refused".
`yield PlannedWrite(None, ledger)` has the runner save the ledger without writing any row.

This module needs Arrow, so its callers import it only once a file is due.
"""

from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from dkops_assets.bronze.batch_change import BatchChange, copy_ledger
from dkops_assets.bronze.delivery import judge_empty_delivery, plan_delivery
from dkops_assets.bronze.expectations.returning_content import find_returning_content
from dkops_assets.bronze.landing.digests import has_content_of
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.bronze.landing.overwrites import (
    Overwrite,
    is_read_as_dated_snapshots,
    refuse_lost_records,
)
from dkops_assets.bronze.landing.skipped_files import MAX_LISTED_NAMES
from dkops_assets.bronze.ledger.foreign_rows import refuse_foreign_rows
from dkops_assets.bronze.ledger.numbering import DeliveryNumbering
from dkops_assets.bronze.ledger.padded_rows import refuse_stale_padding
from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
from dkops_assets.bronze.refusals import (
    add_ways_out,
    find_files_at_fault,
    mark_as_refused,
    note_refused_reload,
    note_shortfall,
)
from dkops_assets.bronze.staging.files import StagedBatch, refuse_unreadable_files, stage_files
from dkops_assets.bronze.staging.provenance import DeliveredFile, Provenance
from dkops_assets.bronze.verdicts.renamed_columns import note_last_with_rows
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.errors import DataError
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded, select_delivery_rows
from dkops_assets.state.view import Plan, PlannedWrite, TableView, first_write
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.write import Append, Write
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.rules import format_row_count
from dkops_assets.validation.verdict import format_list


def load_batch(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    files: list[FileInfo],
    numbering: DeliveryNumbering,
    is_whole: bool = True,
) -> Plan[Ledger]:
    """Plan the commit that makes a new delivery of each file.

    A file that changes while it is read waits for the next run. In a snapshot, all files then wait.

    Args:
        listing: The listing of Landing that the files come from.
        files: The batch's files, in their order of arrival.
        numbering: Gives each delivery its number.
        is_whole: For a snapshot, whether it has all its files.

    Raises:
        DataError: If the batch is refused. The ledger first records the deliveries at fault, so
            that the message can name a command that retracts them.
    """
    batch = yield from stage_files(view, contract, listing, files)
    lacks_files = len(batch.files) < len(files)
    if not batch.files or (contract.is_snapshot and lacks_files):
        return view

    ledger = copy_ledger(view)
    held = []
    for file, result in zip(batch.files, batch.results, strict=True):
        held.append(numbering.hold_delivery(ledger, file, result.digest))
    held_by_name = {file.name: record for file, record in zip(batch.files, held, strict=True)}
    returning = find_returning_content(copy_ledger(view), held_by_name, contract.is_snapshot)
    ledger.limits.admitted |= returning
    view = yield PlannedWrite(None, ledger)

    change = BatchChange(view)
    if contract.is_snapshot:
        change.start_snapshot(is_whole)
    replaced_by_name = {}
    for file, record, result in zip(batch.files, held, batch.results, strict=True):
        is_empty = not result.records and not result.error
        replaced_by_name[file.name] = _find_replaced_deliveries(
            view, contract, change.ledger, file.name, record, is_empty
        )
    entries = _enter_deliveries(
        change, batch.files, held, replaced_by_name, numbering.load, view.now.timestamp()
    )
    if change.mode != Append():
        # The next file's columns are compared with those of the last delivery that gave rows,
        # which this write may take out of the table.
        note_last_with_rows(view.table, change.ledger)
    replaced = set()
    # Without `on_change`, an overwritten file must still have its records, as they were stored.
    if contract.is_snapshot or contract.source.on_change:
        replaced = {record.id for _, record in change.ledger.with_fate("replaced")}
    refuse_stale_padding(view, batch.staged, change.ledger, replaced)

    try:
        refuse_foreign_rows(view, listing, _names_loaded_by_another_tool(replaced_by_name))
        planned = yield from _judge_batch(view, contract, listing, batch, entries, change)
        if contract.source.on_change is None:
            overwrites = _pair_overwrites(replaced_by_name, entries)
            refuse_lost_records(view, listing, overwrites, planned.write or Write())
    except DataError as error:
        ledger = copy_ledger(view)
        numbers = []
        for index in find_files_at_fault(error, listing, batch):
            mark_as_refused(ledger, batch.files[index].name, held[index])
            note_shortfall(ledger, error, listing.label(batch.files[index].name), held[index].id)
            numbers.append(held[index].id)
        yield PlannedWrite(None, ledger)
        raise add_ways_out(view, error, numbers) from error
    return (yield planned)


def reload_batch(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    files: list[FileInfo],
    reloading: Collection[FileInfo] | None,
) -> Plan[Ledger]:
    """Stage loaded files again, and plan the commit that replaces their newest deliveries' rows.

    Args:
        listing: The listing of Landing that the files come from.
        files: Files that each have a delivery in the table. One that changes while it is read is
            left out.
        reloading: The files of all the batches of this reload. None if it is only rehearsed.

    Raises:
        DataError: If the batch is refused.
    """
    batch = yield from stage_files(view, contract, listing, files)
    return (yield from reload_staged_batch(view, contract, listing, batch, reloading))


def reload_staged_batch(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    batch: StagedBatch,
    reloading: Collection[FileInfo] | None = (),
) -> Plan[Ledger]:
    """Plan the commit that replaces the rows of each staged file's newest delivery.

    The delivery keeps its number, its day and its place in the order of arrival.

    Args:
        listing: The listing of Landing that the files come from.
        batch: Staged files that each have a delivery in the table.
        reloading: The files that the same reload reads in other batches. None if the reload is
            only rehearsed, so that it does not matter which rows would stay beside the new ones.

    Raises:
        DataError: If the batch is refused. The table then keeps the rows that it had.
    """
    if not batch.files:
        return view
    change = BatchChange(view)
    old_entries = []
    new_entries = []
    loaded_before = set()
    for file, result in zip(batch.files, batch.results, strict=True):
        old_entry = change.ledger.newest(file.name)
        assert old_entry
        old_entries.append(old_entry)
        if has_content_of(old_entry, file, result.digest):
            loaded_before.add(old_entry.id)
        new_entries.append(_amend_delivery(change.ledger, file, old_entry, result.digest))
    oldest_load = min(entry.load for entry in old_entries)
    change.withdraw(select_delivery_rows(old_entries), oldest_load, replaced=True)
    if reloading is not None:
        replaced = {entry.id for entry in old_entries}
        refuse_stale_padding(view, batch.staged, change.ledger, replaced, reloading)

    try:
        planned = yield from _judge_batch(
            view, contract, listing, batch, new_entries, change, loaded_before
        )
    except DataError as error:
        ledger = copy_ledger(view)
        numbers = []
        for index in find_files_at_fault(error, listing, batch):
            name = batch.files[index].name
            if old_entries[index].digest == new_entries[index].digest:
                numbers.append(old_entries[index].id)
            else:
                numbers.append(note_refused_reload(ledger, name, new_entries[index]))
            note_shortfall(ledger, error, listing.label(name), numbers[-1])
        yield PlannedWrite(None, ledger)
        raise add_ways_out(view, error, numbers) from error

    # The old rows are counted before the write, and reported only once it has landed.
    remarks = _remark_on_other_content(view, listing, batch.files, old_entries, new_entries)
    view = yield planned
    yield remarks
    return view


def rehearse_reload(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    files: list[FileInfo],
) -> PlannedWrite | None:
    """Return the write that a reload of these files would make. Nothing is written or reported.

    When a lost ledger is rebuilt, the rows of this write are compared with the stored ones, to find
    out which file gave which rows.

    Args:
        listing: The listing of Landing that the files come from.
        ledger: Stands in for the view's ledger, and has a delivery for each file.

    Returns:
        None if every file changed while it was read. If the batch would be refused, a planned
        write whose `write` is None.
    """
    trial_view = replace(view, _cursor=ledger, unfinished=None)
    trial_contract = contract.without_limits()
    with closing(reload_batch(trial_view, trial_contract, listing, files, reloading=None)) as plan:
        return first_write(plan)


def _find_replaced_deliveries(
    view: TableView[Ledger],
    contract: IngestionContract,
    ledger: Ledger,
    name: str,
    arriving: Unloaded,
    is_empty: bool,
) -> list[Entry]:
    """Return the loaded deliveries of a file whose rows the arriving delivery replaces.

    `on_change` decides. Without it, a file replaces only its delivery of the same day.
    """
    on_change = contract.source.on_change
    if on_change == "replace":
        return ledger.versions(name)
    newest = ledger.files.get(name)
    if on_change == "append" or contract.is_streaming or not newest:
        return []
    # `overwrites` remembers that both came on one day, if the new content is only loaded later.
    came_on_same_day = newest.date == arriving.date or newest.id == arriving.overwrites
    if not came_on_same_day:
        return []
    if is_empty and is_read_as_dated_snapshots(view):
        return []  # Silver's snapshot guard needs the earlier rows, to keep their keys
    return [newest]


def _enter_deliveries(
    change: BatchChange,
    files: list[FileInfo],
    held: list[Unloaded],
    replaced_by_name: dict[str, list[Entry]],
    load: int,
    now: float,
) -> list[Entry]:
    """Make each held delivery its file's newest in the ledger, and return their entries.

    The rows of the deliveries that they replace are withdrawn in the same batch.

    `held` has the record of each of `files`. `load` is their place in the order of arrival, except
    for a delivery whose retraction was undone, which returns to the place that it had.
    """
    ledger = change.ledger
    entries = []
    withdrawn = []
    for file, record in zip(files, held, strict=True):
        for old_entry in replaced_by_name[file.name]:
            ledger.unload(file.name, old_entry, "replaced")
            if old_entry.id:  # another tool's rows have no number to be withdrawn by
                withdrawn.append(old_entry)
        entry = Entry(
            size=file.size,
            modified=file.modified,
            digest=record.digest,
            id=record.id,
            load=record.load or load,
            date=record.date,
            mark=file.mark,
            loaded_at=record.loaded_at or now,
        )
        _make_newest(ledger, file.name, entry)
        entries.append(entry)
    if withdrawn:
        oldest_load = min(entry.load for entry in withdrawn)
        change.withdraw(select_delivery_rows(withdrawn), oldest_load, replaced=True)
    return entries


def _make_newest(ledger: Ledger, name: str, entry: Entry) -> None:
    """Record a delivery as its file's newest, and drop the notes from while the file waited."""
    if name in ledger.files:
        ledger.supersede(name)
    ledger.files[name] = entry
    ledger.date = max(ledger.date, entry.date)
    ledger.drop_unloaded(name, entry.id)
    ledger.hashed.pop(name, None)
    ledger.noticed.pop(name, None)
    ledger.retracted_ids.pop(name, None)


def _amend_delivery(ledger: Ledger, file: FileInfo, old_entry: Entry, digest: str) -> Entry:
    """Give a file's newest delivery the content that a reload has read, and return its entry.

    If an earlier run held or refused that content as a delivery of its own, that one is dropped.
    """
    entry = old_entry._replace(
        size=file.size, modified=file.modified, digest=digest, mark=file.mark
    )
    ledger.amend_newest(file.name, entry)
    ledger.hashed.pop(file.name, None)
    earlier_attempt = ledger.find(file.name, digest, "held", "refused")
    if earlier_attempt:
        ledger.drop_unloaded(file.name, earlier_attempt.id)
    return entry


def _names_loaded_by_another_tool(replaced_by_name: dict[str, list[Entry]]) -> list[str]:
    """Return the files that would replace rows which have no delivery number."""
    names = []
    for name, old_entries in replaced_by_name.items():
        if not all(entry.id for entry in old_entries):
            names.append(name)
    return names


def _pair_overwrites(
    replaced_by_name: dict[str, list[Entry]], new_entries: list[Entry]
) -> list[Overwrite]:
    """Pair each replaced delivery with its successor. Both arguments follow the batch's order."""
    overwrites = []
    for (name, old_entries), new_entry in zip(replaced_by_name.items(), new_entries, strict=True):
        overwrites += [Overwrite(name, old, new_entry.id) for old in old_entries if old.id]
    return overwrites


def _judge_batch(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    batch: StagedBatch,
    entries: list[Entry],
    change: BatchChange,
    loaded_before: Collection[int] = (),
) -> Remarking[PlannedWrite]:
    """Judge the staged records and return their write, or raise DataError if they are refused.

    `entries` has the delivery of each of the batch's files. `loaded_before` has the numbers of
    those that are reloaded with the same content, which `expect` does not judge again.
    """
    refuse_unreadable_files(view, contract, listing, batch)
    labels = [listing.label(file.name) for file in batch.files]
    yield Remarks(details={"files": labels[:MAX_LISTED_NAMES]}, totals={"file_count": len(labels)})
    delivered_files = []
    for entry, file, result, label in zip(entries, batch.files, batch.results, labels, strict=True):
        was_loaded = entry.id in loaded_before
        delivered_files.append(
            DeliveredFile(entry, file.path, label, file.name, was_loaded, bool(result.error))
        )
    provenance = Provenance(change.ledger.batch, view.now, delivered_files, change.ledger)
    if not batch.staged.records:
        yield judge_empty_delivery(view, contract, provenance)
        return change.plan_write(Write())

    write = yield from plan_delivery(view, contract, batch.staged, provenance, change.mode)
    return change.plan_write(write)


def _remark_on_other_content(
    view: TableView[Ledger],
    listing: Listing,
    files: list[FileInfo],
    old_entries: list[Entry],
    new_entries: list[Entry],
) -> Remarks:
    """Return a warning of the rows that a reload replaces with other content, if there are any."""
    labels = []
    outdated_entries = []
    for file, old_entry, new_entry in zip(files, old_entries, new_entries, strict=True):
        if old_entry.digest != new_entry.digest:
            labels.append(listing.label(file.name))
            outdated_entries.append(old_entry)
    if not labels:
        return Remarks()

    row_counts = count_rows_by_delivery(view.table, outdated_entries)
    rows_by_day = Counter[str]()
    for entry in outdated_entries:
        rows_by_day[entry.date] += row_counts.get(entry.id, 0)
    losses = [f"{format_row_count(count)} of {day}" for day, count in sorted(rows_by_day.items())]
    warning = (
        f"{format_list(labels)}: reloaded with content that is not known to be the same, "
        f"in place of {format_list(losses, MAX_LISTED_NAMES)}."
    )
    return Remarks(warnings=[warning])
