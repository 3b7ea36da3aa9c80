"""Rebuilds a Bronze table's ledger from its rows, so that no file is loaded twice.

A full refresh needs this when the ledger was lost, or when the ledger or the table was restored
from a backup without the other. Rows tell a delivery's number and path, but not its digest (the
hash of its content). A rebuilt `Entry` therefore has the digest None, and the time of its load in
place of the file's modified time, until the file is seen to match.
"""

from collections.abc import Collection

from dkops_assets.bronze.feed_load import split_into_batches
from dkops_assets.bronze.landing.digests import take_landing_digest
from dkops_assets.bronze.landing.globs import match_feed_files
from dkops_assets.bronze.landing.listing import Listing, find_source_root, list_landing
from dkops_assets.bronze.ledger.stored_deliveries import StoredDelivery, StoredDeliveryReader
from dkops_assets.contracts.settings import is_url
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import reload_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, INGESTED_AT, SOURCE_FILE
from dkops_assets.state.ledger.model import (
    UNKNOWN_SIZE,
    Entry,
    Ledger,
    SnapshotLoad,
    identify_content,
)
from dkops_assets.state.ledger.retractions import load_retractions
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import format_list

_MAX_NAMED = 1000  # files in one message


def rebuild_ledger(
    view: TableView[Ledger], ingest: Ingest, old_ledger: Ledger
) -> Remarking[tuple[Ledger, str]]:
    """Return a ledger that describes the table's rows, and yield warnings of what is unsure.

    Args:
        view: A table that exists.
        old_ledger: What is left of the ledger, with its archive read in. It may be empty.

    Returns:
        The ledger, and SQL that is true for the quarantine rows that belong to nothing in it.

    Raises:
        StateError: If the rows do not tell what was loaded, or a file contradicts its rows.
    """
    engine = view.engine
    table = view.table
    assert table
    has_files = not ingest.is_read_by_spark(engine.settings)
    if ingest.is_spark_stream(engine.settings) or (has_files and not table.column(SOURCE_FILE)):
        raise StateError(
            f"{view.entity.name}: its rows do not tell what was loaded.\n"
            "Put back the table and checkpoint that belong together, "
            "or delete the table to load its source again."
        )
    listing = None
    names_in_landing = set()
    if has_files:
        listing = list_landing(engine.storage, str(ingest.path), ingest.contract.source)
        names_in_landing = {file.name for file in listing.files}

    reader = StoredDeliveryReader(
        find_source_root(str(ingest.path)), old_ledger, names_in_landing, view.now
    )
    in_table = reader.read_deliveries(table, INGESTED_AT, has_files)
    table_batch = max((delivery.batch for delivery in in_table), default=0)
    only_quarantined = []
    if has_files:
        only_quarantined = _read_only_quarantined(view, reader, in_table)
    numbers_to_reread = _choose_numbers_to_reread(in_table, only_quarantined, names_in_landing)
    kept = [delivery for delivery in only_quarantined if delivery.id not in numbers_to_reread]
    stored = in_table + kept

    ledger = _start_ledger(old_ledger, stored)
    ledger.next_id = max([ledger.next_id, *(number + 1 for number in numbers_to_reread)])
    if has_files:
        _enter_deliveries(ledger, old_ledger, stored, table_batch)
    whole_loads = _find_whole_snapshots(view, old_ledger)
    if ingest.contract.is_snapshot:
        _enter_snapshots(ledger, stored, whole_loads)
    if listing:
        yield from _learn_digests(view, ingest, listing, ledger)
        reread = [delivery for delivery in only_quarantined if delivery.id in numbers_to_reread]
        _admit_earlier_content(view, listing, ledger, reread)
        yield _remark_on_lost_deliveries(view, listing, old_ledger, ledger)
    return ledger, _orphaned_rejects_sql(table_batch, kept, numbers_to_reread)


def _read_only_quarantined(
    view: TableView[Ledger], reader: StoredDeliveryReader, in_table: list[StoredDelivery]
) -> list[StoredDelivery]:
    """Return the deliveries that have rows in the quarantine, and none in the table."""
    quarantine = open_table(view.engine, view.entity.quarantine)
    if not quarantine:
        return []
    numbers_in_table = {delivery.id for delivery in in_table}
    return [
        delivery
        for delivery in reader.read_deliveries(quarantine, "_quarantined_at")
        if delivery.id and delivery.id not in numbers_in_table
    ]


def _choose_numbers_to_reread(
    in_table: list[StoredDelivery],
    only_quarantined: list[StoredDelivery],
    names_in_landing: Collection[str],
) -> set[int]:
    """Return the deliveries known only from the quarantine whose files are to be loaded again.

    A restored table may have lost their good rows. So each is read again if Landing can still have
    its content: the file is there, and has had no later delivery.
    """
    newest_by_name: dict[str, int] = {}
    for delivery in in_table + only_quarantined:
        newest_by_name[delivery.name] = max(delivery.id, newest_by_name.get(delivery.name, 0))
    return {
        delivery.id
        for delivery in only_quarantined
        if delivery.name in names_in_landing and newest_by_name[delivery.name] == delivery.id
    }


def _orphaned_rejects_sql(
    table_batch: int, kept: list[StoredDelivery], numbers_to_reread: set[int]
) -> str:
    """Return SQL for the quarantine rows that have to go once the ledger is rebuilt.

    They are those of batches that the table never got, except the `kept` deliveries', and those
    of the deliveries that are read again.

    `table_batch` is the table's last batch. With batch 5 and the kept delivery 9, the SQL is
    `(_batch > 5 AND _file_id NOT IN (-1, 9))`.
    """
    kept_numbers = ["-1"]  # so that the list is never empty
    kept_numbers += [str(delivery.id) for delivery in kept]
    orphans = f"({BATCH} > {table_batch} AND {FILE_ID} NOT IN ({', '.join(kept_numbers)}))"
    if not numbers_to_reread:
        return orphans
    return f"{orphans} OR {FILE_ID} IN ({', '.join(map(str, sorted(numbers_to_reread)))})"


def _start_ledger(old_ledger: Ledger, stored: list[StoredDelivery]) -> Ledger:
    """Return a ledger with no loaded delivery yet, whose counters are past every number in use."""
    ledger = old_ledger.without_table()
    ledger.unloaded = dict(old_ledger.unloaded)
    ledger.batch = max([old_ledger.batch, *(delivery.batch for delivery in stored)])
    ledger.written = ledger.batch
    ledger.withdrawals_since = ledger.batch  # so a Silver that is behind compares all rows
    ledger.next_id = max([old_ledger.next_id, *(delivery.id + 1 for delivery in stored)])
    ledger.date = max((delivery.date for delivery in stored), default="")
    return ledger


def _enter_deliveries(
    ledger: Ledger, old_ledger: Ledger, stored: list[StoredDelivery], table_batch: int
) -> None:
    """Give the ledger an entry for each stored delivery: the old one, where that can be trusted.

    A reload puts other content under the same number. So an old entry is not trusted if the table
    has had a batch that the old ledger missed, or the reverse, which may have been such a reload.
    """
    old_entries = {entry.id: entry for _, entry in old_ledger.loaded() if entry.id}
    # A removal of rows that the table has missed may have been a reload. It may have touched any
    # load from its `oldest_load` on.
    unsure_loads = [
        withdrawal.oldest_load
        for withdrawal in old_ledger.withdrawals
        if withdrawal.batch > table_batch
    ]
    first_unsure_load = min(unsure_loads, default=ledger.batch + 1)
    for delivery in sorted(stored, key=lambda delivery: (delivery.date, delivery.id)):
        name = delivery.name
        entry = old_entries.get(delivery.id)
        if not entry or delivery.batch > old_ledger.batch or entry.load >= first_unsure_load:
            entry = _make_entry_from_rows(old_ledger, delivery)
        if name in ledger.files:
            ledger.supersede(name)
        ledger.files[name] = entry

        # A retraction stays on record, so that the rows which a restore brought back go again.
        old_records = old_ledger.unloaded.get(name, ())
        retracted_numbers = [record.id for record in old_records if record.fate == "retracted"]
        if entry.id not in retracted_numbers:
            ledger.drop_unloaded(name, entry.id)


def _make_entry_from_rows(old_ledger: Ledger, delivery: StoredDelivery) -> Entry:
    """Return an entry for a delivery that is known by its rows, and not by its file."""
    digest = _recall_digest(old_ledger, delivery)
    return Entry(
        UNKNOWN_SIZE, delivery.loaded_at, digest, delivery.id, delivery.load, delivery.date
    )


def _recall_digest(old_ledger: Ledger, delivery: StoredDelivery) -> str | None:
    """Return what the old ledger knows of a stored delivery's digest, or None if nothing.

    If it knows a later delivery of the file, which a restored table has lost, Landing cannot have
    this one any more. The digest is then "", which no file matches.
    """
    for record in old_ledger.unloaded.get(delivery.name, ()):
        if record.id == delivery.id and record.load:
            return record.digest
    newest = old_ledger.newest(delivery.name)
    # The number 0 stands for rows that another tool loaded.
    if newest and newest.id > delivery.id > 0:
        return ""
    return None


def _find_whole_snapshots(view: TableView[Ledger], old_ledger: Ledger) -> set[int]:
    """Return the loads of the snapshots that are known to have lacked no file.

    Silver deletes keys only by such a snapshot, and rows cannot tell which those are. They are
    listed in the ledger, and in the backup of the retractions, which outlives a lost ledger.
    """
    assert view.table
    backup = load_retractions(view.engine, view.table.id)
    if backup:
        return set(backup.whole)
    return {snapshot.load for snapshot in old_ledger.snapshots if snapshot.whole}


def _enter_snapshots(ledger: Ledger, stored: list[StoredDelivery], whole_loads: set[int]) -> None:
    """Record each stored load as a snapshot, and leave only the last one's files as current."""
    date_by_load = {delivery.load: delivery.date for delivery in stored if delivery.load}
    ledger.snapshots = [
        SnapshotLoad(load, date_by_load[load], load in whole_loads) for load in sorted(date_by_load)
    ]
    last_load = max(date_by_load, default=0)
    for name, entry in list(ledger.files.items()):
        if entry.load < last_load:
            ledger.supersede(name)


def _learn_digests(
    view: TableView[Ledger], ingest: Ingest, listing: Listing, ledger: Ledger
) -> Remarking[None]:
    """Give rebuilt entries the digests of their files, where those still give the stored rows.

    Only a file that was written, copied or touched since its load is compared with its rows. The
    run itself hashes the others. Another tool's rows cannot be compared, which gets a warning.
    Raises StateError for a file that differs from its rows, although it is older than its load.
    """
    # Imported here, because an idle run needs none of it.
    from dkops_assets.bronze.ledger.verification import verify_by_any_reading

    files_to_compare = []
    foreign_names = []
    for file in listing.files:
        entry = ledger.files.get(file.name)
        if not entry or entry.digest is not None or _last_write_time(file) <= entry.modified:
            continue
        if entry.id:
            files_to_compare.append(file)
        else:
            foreign_names.append(file.name)

    for batch in split_into_batches(files_to_compare):
        ledger.files.update(verify_by_any_reading(view, ingest.contract, listing, ledger, batch))
    differing = [file for file in files_to_compare if ledger.files[file.name].digest is None]
    _refuse_unexplained_differences(view, listing, ledger, differing)
    if foreign_names:
        warning = (
            f"The rebuilt ledger cannot vouch for {format_list(foreign_names, _MAX_NAMED)}: "
            "another tool loaded their rows, which cannot be compared. "
            "Each counts as loaded unless its time is later than its load."
        )
        yield Remarks(warnings=[warning])


def _admit_earlier_content(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, reread: list[StoredDelivery]
) -> None:
    """Let past the limits of `expect` what was let in before, and left no row in the table.

    That is what the backup lists as accepted, such as an empty file. It is also each unchanged file
    of the deliveries in `reread`, which are known only from the quarantine.
    """
    assert view.table
    backup = load_retractions(view.engine, view.table.id)
    if backup:
        ledger.limits.acceptances |= backup.acceptances
        ledger.limits.admitted |= backup.acceptances
        ledger.next_id = max([ledger.next_id, *(number + 1 for number in backup.acceptances)])
    files_by_name = {file.name: file for file in listing.files}
    for delivery in reread:
        file = files_by_name[delivery.name]
        if file.modified <= delivery.loaded_at:
            digest = take_landing_digest(view.engine.storage, file, ledger)
            entry = _make_entry_from_rows(ledger, delivery)._replace(digest=digest)
            ledger.limits.admitted[delivery.id] = identify_content([entry])


def _refuse_unexplained_differences(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, differing: list[FileInfo]
) -> None:
    """Raise StateError for files that differ from their rows, yet are older than their load.

    A younger file has simply changed, and the run treats it so. For an older one, nothing tells a
    change of the file from an edit of the contract, unless the user names it with `--reload`.
    """
    names = {file.name for file in differing if file.modified <= ledger.files[file.name].modified}
    if view.options.reload:
        names_in_landing = {file.name for file in listing.files}
        names -= set(match_feed_files(listing.root, names_in_landing, view.options.reload))
    if not names:
        return

    glob = min(names) if len(names) == 1 else "*"
    command = reload_command(view.engine.project, view.entity, glob, full_refresh=True)
    raise StateError(
        f"{view.entity.name}: nothing was written. {format_list(sorted(names), _MAX_NAMED)}: "
        "not changed since the load, by its time, and yet not what the table has of it. "
        "The file, its contract or its rows were edited.\n"
        f"To replace those rows with what Landing has, run {command}. To keep them, move the file "
        "out of Landing, or give it today's modified time if it is a new delivery. "
        "Then repeat the full refresh."
    )


def _last_write_time(file: FileInfo) -> float:
    """Return when a file was last written, by a clock that its writer cannot set.

    On a disk that is its ctime, which `mark` has in nanoseconds. In a bucket, the modified time is
    already the time at which the store received the object.
    """
    if is_url(file.path):
        return file.modified
    return max(file.modified, int(file.mark) / 1e9)


def _remark_on_lost_deliveries(
    view: TableView[Ledger], listing: Listing, old_ledger: Ledger, ledger: Ledger
) -> Remarks:
    """Return a warning of the old ledger's deliveries that neither the table nor Landing has."""
    accounted_for = {entry.id for _, entry in ledger.loaded()}
    accounted_for |= {record.id for _, record in ledger.with_fate("retracted")}
    files_by_name = {file.name: file for file in listing.files}
    lost = []
    for name, entry in old_ledger.loaded():
        if entry.id in accounted_for:
            continue
        newest = ledger.newest(name)
        if newest and newest.id > entry.id:
            continue  # a later delivery may have replaced it, after the old ledger was saved
        file = files_by_name.get(name)
        if not file or take_landing_digest(view.engine.storage, file, ledger) != entry.digest:
            lost.append(f"{listing.label(name)} (delivery {entry.id} of {entry.date})")
    if not lost:
        return Remarks()
    warning = (
        f"The table has no row of {format_list(lost, _MAX_NAMED)}, which Landing cannot give back."
    )
    return Remarks(warnings=[warning])
