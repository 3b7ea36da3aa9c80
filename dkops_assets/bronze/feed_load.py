"""Loads a feed of files: finds those that are due in Landing, and divides them into batches.

Bronze's planner calls `load_files` for every source that Spark does not read itself. A batch is
one commit. A snapshot is always one batch, while increments and reloads may take several.
`yield PlannedWrite(None, ledger)` has the runner save the ledger without writing any row.
"""

from collections.abc import Iterator
from heapq import nsmallest

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.landing.changed_files import (
    ChangedFiles,
    find_changed_files,
    prepare_comparison,
)
from dkops_assets.bronze.landing.listing import (
    Listing,
    get_arrival_order,
    list_landing,
    walk_landing,
)
from dkops_assets.bronze.landing.moved_files import refuse_suspected_moves
from dkops_assets.bronze.landing.skipped_files import MAX_LISTED_NAMES, report_skipped_files
from dkops_assets.bronze.ledger.numbering import DeliveryNumbering
from dkops_assets.bronze.ledger.rowless_deliveries import note_rowless_deliveries
from dkops_assets.bronze.repairs.reloads import choose_files_to_reload
from dkops_assets.errors import ContractError, DataError
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import format_list

MAX_BATCH_FILES = 10_000
MAX_BATCH_BYTES = 4 * 2**30
BACKLOG_WINDOW = 100_000  # how many files of a backlog are held in memory at once


def load_files(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Plan the load of a feed's new and changed files, after those that `--reload` names.

    Args:
        view: The table, with a ledger that is up to date.
        ingest: The flow: its ingestion contract, and the path of its files.

    Raises:
        DataError: If a batch is refused. The batches before it stay written.
        ContractError: If the path is a Delta table, or `--reload` matches no file.
    """
    first_new_number = copy_ledger(view).next_id
    if view.options.reload:
        view = yield from _reload_files(view, ingest, view.options.reload)
    if ingest.contract.is_snapshot:
        view = yield from _load_snapshot(view, ingest)
    else:
        view = yield from _load_increments(view, ingest)
    ledger = copy_ledger(view)
    limits = ledger.limits
    if limits.shortfalls or limits.admitted or limits.messages:
        limits.forget_settled({record.id for _, record in ledger.with_fate("held", "refused")})
        view = yield PlannedWrite(None, ledger)
    return (yield from note_rowless_deliveries(view, ingest, first_new_number))


def split_into_batches(
    files: list[FileInfo], max_files: int = MAX_BATCH_FILES
) -> Iterator[list[FileInfo]]:
    """Yield the files in their order, in groups that are small enough for one commit.

    Args:
        files: The files. One that is over MAX_BATCH_BYTES gets a group to itself.
        max_files: The most files in a group.
    """
    batch: list[FileInfo] = []
    batch_bytes = 0
    for file in files:
        is_full = len(batch) == max_files or batch_bytes + file.size > MAX_BATCH_BYTES
        if batch and is_full:
            yield batch
            batch = []
            batch_bytes = 0
        batch.append(file)
        batch_bytes += file.size
    if batch:
        yield batch


def _load_increments(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Plan the batches of an incremental or streaming feed, oldest files first.

    A backlog may not fit in memory, so Landing is listed once for every `BACKLOG_WINDOW` files.
    """
    source = ingest.contract.source
    limit = source.option("cloudFiles.maxFilesPerTrigger", "maxFilesPerTrigger")
    files_per_batch = max(int(limit or MAX_BATCH_FILES), 1)
    numbering = _start_numbering(view, ingest)
    last_arrival = None
    while True:
        ledger = copy_ledger(view)
        listing = _list_window(view, ingest, ledger, last_arrival)
        changes = yield from _compare_with_ledger(view, ingest, listing, ledger)
        view = yield from refuse_suspected_moves(view, listing, ledger, changes.suspected_moves)

        # `compact` moves old entries to the ledger's archive, which must wait for the batches.
        view = yield PlannedWrite(None, ledger, compact=not changes.due)
        if changes.due:
            # Imported here, because an idle run needs none of it.
            from dkops_assets.bronze.batch_load import load_batch

            for files in split_into_batches(changes.due, files_per_batch):
                view = yield from load_batch(view, ingest.contract, listing, files, numbering)
            view = yield PlannedWrite(None, view.cursor, compact=True)

        if len(listing.files) < BACKLOG_WINDOW:
            return view
        last_arrival = get_arrival_order(listing.files[-1])


def _list_window(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger, after: tuple[int, str] | None
) -> Listing:
    """List the oldest `BACKLOG_WINDOW` files in Landing that come after a given time and name.

    Files that the ledger's archive knows as loaded and unchanged are left out.
    """
    listing, files = walk_landing(
        view.engine.storage, str(ingest.path), ingest.contract.source, view.options.settle_seconds
    )
    later_files = (file for file in files if after is None or get_arrival_order(file) > after)
    listing.files = nsmallest(
        BACKLOG_WINDOW, view.archive.unsettled(ledger, later_files), key=get_arrival_order
    )
    return listing


def _load_snapshot(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Plan one batch of all the snapshot's files, if any is new, changed or gone.

    Nothing is loaded while a file is still growing, or if Landing has no file at all.
    """
    source = ingest.contract.source
    ledger = view.archive.whole(copy_ledger(view))
    listing = list_landing(
        view.engine.storage, str(ingest.path), source, view.options.settle_seconds
    )
    _forget_notices_of_gone_files(ledger, listing)
    changes = yield from _compare_with_ledger(view, ingest, listing, ledger)
    view = yield from refuse_suspected_moves(view, listing, ledger, changes.suspected_moves)
    view = yield PlannedWrite(None, ledger)

    if listing.growing:
        return view
    if not changes.current:
        if ledger.batch:
            warning = f"{listing.root} has no file to load, so the last snapshot stays."
            yield Remarks(warnings=[warning])
        return view
    if not changes.due and not changes.lost:
        return view

    # Imported here, because an idle run needs none of it.
    from dkops_assets.bronze.batch_load import load_batch

    lacks_parts = bool(changes.retracted) or _has_broken_part(listing, ledger)
    is_single_file = source.snapshot == "latest_file"
    is_whole = not listing.unfinished and (is_single_file or not lacks_parts)
    numbering = _start_numbering(view, ingest)
    return (
        yield from load_batch(view, ingest.contract, listing, changes.current, numbering, is_whole)
    )


def _forget_notices_of_gone_files(ledger: Ledger, listing: Listing) -> None:
    """Keep the ledger's notes of "already warned about" only for files still in Landing."""
    names = (file.name for file in (*listing.files, *listing.overlooked))
    ledger.noticed = {name: ledger.noticed[name] for name in names if name in ledger.noticed}


def _has_broken_part(listing: Listing, ledger: Ledger) -> bool:
    """Tell whether a symbolic link that now leads nowhere once gave files to a snapshot."""
    link_prefixes = tuple(f"{link}/" for link in listing.broken_links)
    return any(f"{name}/".startswith(link_prefixes) for name, _ in ledger.loaded())


def _start_numbering(view: TableView[Ledger], ingest: Ingest) -> DeliveryNumbering:
    """Return what numbers the deliveries of a load that begins with the table's next batch."""
    return DeliveryNumbering(
        load=copy_ledger(view).batch + 1,
        today=view.options.date.isoformat(),
        is_snapshot=ingest.contract.is_snapshot,
    )


def _compare_with_ledger(
    view: TableView[Ledger], ingest: Ingest, listing: Listing, ledger: Ledger
) -> Remarking[ChangedFiles]:
    """Return which of the listed files are new or changed, and warn of those that are skipped.

    The ledger learns of moved files and of digests on the way, so the caller has it saved.
    """
    _refuse_delta_table(view, ingest, listing)
    _refuse_unreachable_keys(view, listing)
    prepare_comparison(view, listing, ledger, ingest.contract)
    changes = find_changed_files(view, listing, ledger, ingest.contract)
    yield from report_skipped_files(view, listing, changes, ledger)
    return changes


def _refuse_delta_table(view: TableView[Ledger], ingest: Ingest, listing: Listing) -> None:
    """Raise ContractError if a source of Parquet files reaches into a Delta table's folder."""
    if listing.delta_table and ingest.contract.source.format == "parquet":
        raise ContractError(
            f"{view.contract_file}: {listing.delta_table} is a Delta table, whose Parquet files "
            "also hold the rows that were deleted or overwritten. "
            "Read that folder with `format: delta`."
        )


def _refuse_unreachable_keys(view: TableView[Ledger], listing: Listing) -> None:
    """Raise DataError if a bucket has objects that cannot be opened, and would be missed."""
    if not listing.unreachable:
        return
    # repr() shows control characters as escapes. Its quotes are cut off.
    keys = format_list([repr(path)[1:-1] for path in listing.unreachable], MAX_LISTED_NAMES)
    raise DataError(
        f'{view.entity.name}: {keys} cannot be opened, as a key has an empty or "." segment, '
        "or a control character.\nCopy each object to a plain key, and delete it."
    )


def _reload_files(view: TableView[Ledger], ingest: Ingest, glob: str) -> Plan[Ledger]:
    """Plan the batches that read again the loaded files which match the glob of `--reload`."""
    # Imported here, because an idle run needs none of it.
    from dkops_assets.bronze.batch_load import reload_batch

    listing = list_landing(
        view.engine.storage, str(ingest.path), ingest.contract.source, view.options.settle_seconds
    )
    _refuse_delta_table(view, ingest, listing)
    ledger = view.archive.whole(copy_ledger(view))
    prepare_comparison(view, listing, ledger, ingest.contract)
    files = yield from choose_files_to_reload(view, ingest.contract, listing, ledger, glob)
    view = yield PlannedWrite(None, ledger)
    for batch in split_into_batches(files):
        view = yield from reload_batch(view, ingest.contract, listing, batch, reloading=files)
    return view
