"""Rebuilds a ledger that was lost or outrun from the rows that the table has, so that no file is loaded twice."""

import shlex

from dkops_assets.bronze.batches import MAX_FILES, split_into_batches
from dkops_assets.bronze.landing.digests import digest_in_landing
from dkops_assets.bronze.landing.globs import matching
from dkops_assets.bronze.landing.listing import Listing, list_landing
from dkops_assets.bronze.ledger.stored_deliveries import _Reader, _Stored
from dkops_assets.contracts.settings import is_url
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import (
    BATCH,
    FILE_ID,
    INGESTED_AT,
    SOURCE_FILE,
)
from dkops_assets.state.ledger.model import UNKNOWN_SIZE, Entry, Ledger, SnapshotLoad
from dkops_assets.state.ledger.retractions import stored_retractions
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import listed

_NAMED = 1000  # files in a message


def adopted(view: TableView[Ledger], ingest: Ingest, old: Ledger) -> Remarking[tuple[Ledger, str]]:
    """The ledger, and the quarantine rows that belong to nothing in it. `old` has no pages."""
    engine, table = view.engine, view.table
    assert table
    has_files = not ingest.is_read_by_spark(engine.settings)
    if ingest.is_spark_stream(engine.settings) or (has_files and not table.column(SOURCE_FILE)):
        raise StateError(
            f"{view.entity.name}: its rows do not tell what was loaded.\n"
            "Put back the table and checkpoint that belong together, or delete the table to load its source again."
        )
    listing = (
        list_landing(engine.storage, str(ingest.path), ingest.contract.source)
        if has_files
        else None
    )
    reader = _Reader(view, ingest, old, {file.name for file in listing.files} if listing else set())
    stored = reader.deliveries(table, INGESTED_AT, has_files)
    batch = max((delivery.batch for delivery in stored), default=0)
    kept, dropped = _set_aside(view, reader, stored) if has_files else ([], [])
    ledger = _rebuilt(old, [*stored, *kept], batch, ingest.contract.is_snapshot, has_files)
    copy = stored_retractions(engine, table.id)
    whole = set(
        copy.whole if copy else (snapshot.load for snapshot in old.snapshots if snapshot.whole)
    )
    ledger.snapshots = [
        snapshot._replace(whole=snapshot.load in whole) for snapshot in ledger.snapshots
    ]
    ledger.next_id = max([ledger.next_id, *(id + 1 for id in dropped)])
    if listing:
        yield from _learn_digests(view, ingest, listing, ledger)
        yield from _name_lost_deliveries(view, listing, old, ledger)
    kept_ids = ", ".join(str(id) for id in (-1, *(delivery.id for delivery in kept)))
    orphans = f"({BATCH} > {batch} AND {FILE_ID} NOT IN ({kept_ids}))"
    return (
        ledger,
        f"{orphans} OR {FILE_ID} IN ({', '.join(map(str, dropped))})" if dropped else orphans,
    )


def _learn_digests(
    view: TableView[Ledger], ingest: Ingest, listing: Listing, ledger: Ledger
) -> Remarking[None]:
    """Give the rebuilt entries the digests of their files, where those still give the stored rows.

    Only a file that was written, copied or touched since its load is compared. The run itself hashes the others.
    A file that gives other rows has changed if it is younger than its load, and the run treats it so. For an older one,
    nothing tells a change from an edit of the contract, so this raises StateError unless `--reload` names it.
    """
    from dkops_assets.bronze.ledger.verification import (
        verified_entries,
    )  # an idle run needs none of this

    unknown = [
        file
        for file in listing.files
        if file.name in ledger.files and ledger.files[file.name].digest is None
    ]
    unknown = [file for file in unknown if _last_written(file) > ledger.files[file.name].modified]
    foreign = [file.name for file in unknown if not ledger.files[file.name].id]
    ours = [file for file in unknown if ledger.files[file.name].id]
    for batch in split_into_batches(ours, MAX_FILES):
        ledger.files.update(verified_entries(view, ingest.contract, listing, ledger, batch))
    differing = [file for file in ours if ledger.files[file.name].digest is None]
    older = {file.name for file in differing if file.modified <= ledger.files[file.name].modified}
    if view.options.reload:
        older -= set(
            matching(listing.root, {file.name for file in listing.files}, view.options.reload)
        )
    if older:
        glob = next(iter(older)) if len(older) == 1 else "*"
        command = f"{full_refresh_command(view.engine.project, view.entity)[:-1]} --reload {shlex.quote(glob)}`"
        raise StateError(
            f"{view.entity.name}: nothing was written. {listed(sorted(older), _NAMED)}: not changed since the load, "
            "by its time, and yet not what the table has of it. The file, its contract or its rows were edited.\n"
            f"To replace those rows with what Landing has, run {command}. To keep them, move the file out of "
            "Landing, or give it today's modified time if it is a new delivery. Then repeat the full refresh."
        )
    if foreign:
        yield Remarks(
            warnings=[
                f"The rebuilt ledger cannot vouch for {listed(foreign, _NAMED)}: another tool loaded their rows, which "
                "cannot be compared. Each counts as loaded unless its time is later than its load."
            ]
        )


def _last_written(file: FileInfo) -> float:
    """Return a time that no writer can choose: a disk's ctime, or the time at which a store received the object."""
    if is_url(file.path):
        return file.modified
    return max(file.modified, int(file.mark) / 1e9)


def _name_lost_deliveries(
    view: TableView[Ledger], listing: Listing, old: Ledger, ledger: Ledger
) -> Remarking[None]:
    """Warn of the deliveries that the old ledger had, and that neither the table nor Landing has."""
    kept = {entry.id for _, entry in ledger.loaded()} | {
        record.id for _, record in ledger.with_fate("retracted")
    }
    present = {file.name: file for file in listing.files}
    lost = []
    for name, entry in old.loaded():
        if entry.id in kept or (ledger.newest(name) or entry).id > entry.id:
            continue  # a later delivery may have replaced it, after the old ledger was saved
        if (
            name not in present
            or digest_in_landing(view.engine.storage, present[name], ledger) != entry.digest
        ):
            lost.append(f"{listing.label(name)} (delivery {entry.id} of {entry.date})")
    if lost:
        yield Remarks(
            warnings=[
                f"The table has no row of {listed(lost, _NAMED)}, which Landing cannot give back."
            ]
        )


def _set_aside(
    view: TableView[Ledger], reader: _Reader, stored: list[_Stored]
) -> tuple[list[_Stored], list[int]]:
    """Deliveries that only the quarantine has: those that stay, and the numbers of those that are read again.

    A restored table may have lost their good rows, so one is read again wherever Landing still can have it.
    """
    quarantine, in_table = (
        open_table(view.engine, view.entity.quarantine),
        {delivery.id for delivery in stored},
    )
    found = reader.deliveries(quarantine, "_quarantined_at") if quarantine else []
    only = [delivery for delivery in found if delivery.id and delivery.id not in in_table]
    newest = {
        delivery.name: delivery.id
        for delivery in sorted([*stored, *only], key=lambda delivery: delivery.id)
    }
    again = {d.id for d in only if d.name in reader.present and newest[d.name] == d.id}
    return [delivery for delivery in only if delivery.id not in again], sorted(again)


def _rebuilt(
    old: Ledger, stored: list[_Stored], table_batch: int, is_snapshot: bool, has_files: bool
) -> Ledger:
    ledger = old.without_table()
    ledger.unloaded = dict(old.unloaded)
    ledger.batch = ledger.written = max([old.batch, *(delivery.batch for delivery in stored)])
    ledger.withdrawals_since = ledger.batch
    ledger.next_id = max([old.next_id, *(delivery.id + 1 for delivery in stored)])
    recorded = {entry.id: entry for _, entry in old.loaded() if entry.id}
    # A reload that only one of the two knows of may have put other content under the same number.
    reloaded_from = min(
        (w.oldest_load for w in old.withdrawals if w.batch > table_batch), default=ledger.batch + 1
    )
    for delivery in (
        sorted(stored, key=lambda delivery: (delivery.date, delivery.id)) if has_files else ()
    ):
        name, entry = delivery.name, recorded.get(delivery.id)
        if not entry or delivery.batch > old.batch or entry.load >= reloaded_from:
            entry = _unvouched(old, delivery)
        if name in ledger.files:
            ledger.supersede(name)
        ledger.files[name] = entry
        if not any(
            record.id == entry.id and record.fate == "retracted"
            for record in old.unloaded.get(name, ())
        ):
            ledger.strike(name, entry.id)
    ledger.date = max((delivery.date for delivery in stored), default="")
    if is_snapshot:
        days = {delivery.load: delivery.date for delivery in stored if delivery.load}
        ledger.snapshots = [SnapshotLoad(load, days[load], True) for load in sorted(days)]
        for name in [
            name for name, entry in ledger.files.items() if entry.load < max(days, default=0)
        ]:
            ledger.supersede(name)
    return ledger


def _unvouched(old: Ledger, delivery: _Stored) -> Entry:
    """If the old ledger knows a later delivery, which a restored table has lost, Landing cannot have this one."""
    gone = (
        record
        for record in old.unloaded.get(delivery.name, ())
        if record.id == delivery.id and record.load
    )
    newest = old.newest(delivery.name)
    digest = next(
        (record.digest for record in gone), "" if newest and newest.id > delivery.id > 0 else None
    )
    return Entry(
        UNKNOWN_SIZE, delivery.loaded_at, digest, delivery.id, delivery.load, delivery.date
    )
