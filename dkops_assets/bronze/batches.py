"""Loads a folder of files: snapshots, increments, streams and reloads, each batch in one commit."""

from collections.abc import Iterator
from heapq import nsmallest

from dkops_assets.bronze.landing.changed_files import (
    ChangedFiles,
    find_changed_files,
    prepare_comparison,
)
from dkops_assets.bronze.landing.listing import Listing, arrival, list_landing, walk_landing
from dkops_assets.bronze.landing.moved_files import refuse_suspected_moves
from dkops_assets.bronze.landing.skipped_files import LISTED, report_skipped
from dkops_assets.bronze.ledger.numbering import Numbering
from dkops_assets.bronze.ledger.rowless_deliveries import note_rowless_deliveries
from dkops_assets.bronze.repairs.reloads import files_to_reload
from dkops_assets.bronze.replacement import ledger_of
from dkops_assets.errors import ContractError, DataError
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import listed

MAX_FILES, MAX_BYTES = 10_000, 4 * 2**30  # of one batch; a snapshot is always one
WINDOW = 100_000  # files of a backlog that are held in memory at once


def load_files(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    first_new = ledger_of(view).next_id
    if view.options.reload:
        view = yield from _reload(view, ingest, view.options.reload)
    load = _load_snapshot if ingest.contract.is_snapshot else _load_increments
    view = yield from load(view, ingest)
    return (yield from note_rowless_deliveries(view, ingest, first_new))


def _load_increments(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    storage, source = view.engine.storage, ingest.contract.source
    limit = int(source.option("cloudFiles.maxFilesPerTrigger", "maxFilesPerTrigger") or MAX_FILES)
    numbering, done = _numbering(view, ingest), None
    while True:
        ledger = ledger_of(view)
        listing, found = walk_landing(
            storage, str(ingest.path), source, view.options.settle_seconds
        )
        later = (file for file in found if done is None or arrival(file) > done)
        listing.files = nsmallest(WINDOW, view.archive.unsettled(ledger, later), key=arrival)
        changed = yield from _compare(view, ingest, listing, ledger)
        view = yield from refuse_suspected_moves(view, listing, ledger, changed.suspected_moves)
        due = changed.due
        view = yield PlannedWrite(None, ledger, compact=not due)
        for files in split_into_batches(due, max(limit, 1)):
            from dkops_assets.bronze.batch_load import load_batch  # an idle run needs none of this

            view = yield from load_batch(view, ingest.contract, listing, files, numbering)
        if due:
            view = yield PlannedWrite(None, view.cursor, compact=True)
        if len(listing.files) < WINDOW:
            return view
        done = arrival(listing.files[-1])


def _load_snapshot(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    source, ledger = ingest.contract.source, view.archive.whole(ledger_of(view))
    listing = list_landing(
        view.engine.storage, str(ingest.path), source, view.options.settle_seconds
    )
    present = (file.name for file in (*listing.files, *listing.overlooked))
    ledger.noticed = {name: ledger.noticed[name] for name in present if name in ledger.noticed}
    found = yield from _compare(view, ingest, listing, ledger)
    view = yield from refuse_suspected_moves(view, listing, ledger, found.suspected_moves)
    view = yield PlannedWrite(None, ledger)
    if not found.current:
        if ledger.batch and not listing.growing:
            yield Remarks(
                warnings=[f"{listing.root} has no file to load, so the last snapshot stays."]
            )
    elif not listing.growing and (found.due or found.lost):
        from dkops_assets.bronze.batch_load import load_batch

        lacks_parts = bool(found.retracted) or _has_broken_part(listing, ledger)
        whole = not listing.unfinished and (not lacks_parts or source.snapshot == "latest_file")
        view = yield from load_batch(
            view, ingest.contract, listing, found.current, _numbering(view, ingest), whole
        )
    return view


def _has_broken_part(listing: Listing, ledger: Ledger) -> bool:
    """Tell whether a link that leads nowhere once gave files to a snapshot."""
    links = tuple(f"{link}/" for link in listing.broken_links)
    return any(f"{name}/".startswith(links) for name, _ in ledger.loaded())


def _numbering(view: TableView[Ledger], ingest: Ingest) -> Numbering:
    return Numbering(
        ledger_of(view).batch + 1, view.options.date.isoformat(), ingest.contract.is_snapshot
    )


def _compare(
    view: TableView[Ledger], ingest: Ingest, listing: Listing, ledger: Ledger
) -> Remarking[ChangedFiles]:
    _refuse_delta_table(view, ingest, listing)
    _refuse_unreachable_keys(view, listing)
    prepare_comparison(view, listing, ledger, ingest.contract)
    found = find_changed_files(view, listing, ledger, ingest.contract)
    yield from report_skipped(view, listing, found, ledger)
    return found


def _refuse_delta_table(view: TableView[Ledger], ingest: Ingest, listing: Listing) -> None:
    if listing.delta_table and ingest.contract.source.format == "parquet":
        raise ContractError(
            f"{view.contract_file}: {listing.delta_table} is a Delta table, whose Parquet files also hold the rows "
            "that were deleted or overwritten. Read that folder with `format: delta`."
        )


def _refuse_unreachable_keys(view: TableView[Ledger], listing: Listing) -> None:
    if listing.unreachable:
        keys = listed([repr(path)[1:-1] for path in listing.unreachable], LISTED)
        raise DataError(
            f'{view.entity.name}: {keys} cannot be opened, as a key has an empty or "." segment, or a control '
            "character.\nCopy each object to a plain key, and delete it."
        )


def _reload(view: TableView[Ledger], ingest: Ingest, glob: str) -> Plan[Ledger]:
    from dkops_assets.bronze.batch_load import reload_batch

    listing = list_landing(
        view.engine.storage, str(ingest.path), ingest.contract.source, view.options.settle_seconds
    )
    _refuse_delta_table(view, ingest, listing)
    ledger = view.archive.whole(ledger_of(view))
    prepare_comparison(view, listing, ledger, ingest.contract)
    files = yield from files_to_reload(view, ingest.contract, listing, ledger, glob)
    view = yield PlannedWrite(None, ledger)
    for batch in split_into_batches(files, MAX_FILES):
        view = yield from reload_batch(view, ingest.contract, listing, batch)
    return view


def split_into_batches(files: list[FileInfo], most: int) -> Iterator[list[FileInfo]]:
    batch: list[FileInfo] = []
    size = 0
    for file in files:
        if batch and (len(batch) == most or size + file.size > MAX_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch
