"""Loads a folder of files: snapshots, increments, streams and reloads, each batch in one commit."""

from collections.abc import Iterator
from heapq import nsmallest

from dkops_assets.bronze.changed_files import ChangedFiles, Comparison, digest_in_landing, find_changed_files
from dkops_assets.bronze.globs import matching
from dkops_assets.bronze.landing import Listing, arrival, list_landing, walk_landing
from dkops_assets.bronze.numbering import Numbering
from dkops_assets.bronze.replacing import ledger_of
from dkops_assets.bronze.skipped import report_skipped
from dkops_assets.errors import ContractError
from dkops_assets.graph.commands import retract_command
from dkops_assets.graph.model import Ingest
from dkops_assets.state.ledger import Ledger
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.verdict import listed

MAX_FILES, MAX_BYTES = 10_000, 4 * 2**30  # of one batch; a snapshot is always one
WINDOW = 100_000  # files of a backlog that are held in memory at once


def load_files(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    if view.options.reload:
        view = yield from _reload(view, ingest, view.options.reload)
    return (yield from (_load_snapshot if ingest.contract.is_snapshot else _load_increments)(view, ingest))


def _load_increments(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    storage, source = view.engine.storage, ingest.contract.source
    limit = int(source.option("cloudFiles.maxFilesPerTrigger", "maxFilesPerTrigger") or MAX_FILES)
    numbering, done = _numbering(view, ingest), None
    while True:
        ledger = ledger_of(view)
        listing, found = walk_landing(storage, str(ingest.path), source, view.options.settle_seconds)
        later = (file for file in found if done is None or arrival(file) > done)
        listing.files = nsmallest(WINDOW, view.archive.unsettled(ledger, later), key=arrival)
        due = _compare(view, ingest, listing, ledger).due
        view = yield PlannedWrite(None, ledger, compact=not due)
        for files in _bounded(due, max(limit, 1)):
            from dkops_assets.bronze.loading import load_batch  # an idle run needs none of this

            view = yield from load_batch(view, ingest.contract, listing, files, numbering)
        if due:
            view = yield PlannedWrite(None, view.cursor, compact=True)
        if len(listing.files) < WINDOW:
            return view
        done = arrival(listing.files[-1])


def _load_snapshot(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    source, ledger = ingest.contract.source, view.archive.whole(ledger_of(view))
    listing = list_landing(view.engine.storage, str(ingest.path), source, view.options.settle_seconds)
    present = (file.name for file in (*listing.files, *listing.overlooked))
    ledger.noticed = {name: ledger.noticed[name] for name in present if name in ledger.noticed}
    found = _compare(view, ingest, listing, ledger)
    view = yield PlannedWrite(None, ledger)
    has_lost_files = ledger.files.keys() - {file.name for file in (*found.current, *found.retracted)}
    if not found.current:
        if ledger.batch and not listing.growing:
            view.warn(f"{listing.root} has no file to load, so the last snapshot stays.")
    elif not listing.growing and (found.due or has_lost_files):
        from dkops_assets.bronze.loading import load_batch

        whole = not listing.unfinished and (not found.retracted or source.snapshot == "latest_file")
        view = yield from load_batch(view, ingest.contract, listing, found.current, _numbering(view, ingest), whole)
    return view


def _numbering(view: TableView[Ledger], ingest: Ingest) -> Numbering:
    return Numbering(ledger_of(view).batch + 1, view.options.date.isoformat(), ingest.contract.is_snapshot)


def _compare(view: TableView[Ledger], ingest: Ingest, listing: Listing, ledger: Ledger) -> ChangedFiles:
    _refuse_delta_table(view, ingest, listing)
    found = find_changed_files(view, listing, ledger, ingest.contract)
    report_skipped(view, listing, found, ledger)
    return found


def _refuse_delta_table(view: TableView[Ledger], ingest: Ingest, listing: Listing) -> None:
    if listing.delta_table and ingest.contract.source.format == "parquet":
        raise ContractError(
            f"{view.contract_file}: {listing.delta_table} is a Delta table, whose Parquet files also hold the rows "
            "that were deleted or overwritten. Read that folder with `format: delta`."
        )


def _reload(view: TableView[Ledger], ingest: Ingest, glob: str) -> Plan[Ledger]:
    from dkops_assets.bronze.loading import reload_batch

    listing = list_landing(view.engine.storage, str(ingest.path), ingest.contract.source, view.options.settle_seconds)
    _refuse_delta_table(view, ingest, listing)
    ledger, present = view.archive.whole(ledger_of(view)), {file.name for file in listing.files}
    names = set(matching(listing.root, {*present, *ledger.files}, glob))
    listing.files = [file for file in listing.files if file.name in names]
    if gone := sorted(names - present):
        view.warn(f"{listed(gone)}: no longer in Landing, so not reloaded. The rows stay as they are.")
    elif not names:
        view.warn(f'--reload "{glob}" matches no file in {listing.root}.')
    files = _reloadable(view, ingest, listing, ledger)
    view = yield PlannedWrite(None, ledger)
    for batch in _bounded(files, MAX_FILES):
        view = yield from reload_batch(view, ingest.contract, listing, batch)
    return view


def _reloadable(view: TableView[Ledger], ingest: Ingest, listing: Listing, ledger: Ledger) -> list[FileInfo]:
    """Content that came after a refused or retracted delivery is a delivery of its own, and replaces no other day's."""
    files, retracted, following = [], [], {}
    comparison = Comparison(view, ledger, ingest.contract)
    for file in listing.files:
        entry = ledger.newest(file.name)
        digest = digest_in_landing(view.engine.storage, file, ledger) if ledger.unloaded else None
        if entry and digest in (None, entry.digest):
            files.append(file)
        elif comparison.is_retracted(file):
            retracted.append(listing.label(file.name))
        elif entry and ledger.has_later_delivery(file.name, entry, digest):
            following[listing.label(file.name)] = entry
        elif entry:
            files.append(file)
    if retracted:
        view.warn(f"{listed(retracted)}: retracted, so not reloaded. `dkops retract --undo` lifts a retraction.")
    today, contract = view.options.date.isoformat(), ingest.contract
    staying = {label: entry for label, entry in following.items() if entry.date != today and entry.id}
    if staying and contract.source.on_change == "append" and not contract.is_snapshot:
        command = retract_command(view.engine.project, view.entity, (entry.id for entry in staying.values()))
        view.warn(
            f"{listed(list(staying))}: loaded as a new delivery, as the one before it was refused or retracted. "
            f"The rows of earlier days stay; {command} takes them out."
        )
    return files


def _bounded(files: list[FileInfo], most: int) -> Iterator[list[FileInfo]]:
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
