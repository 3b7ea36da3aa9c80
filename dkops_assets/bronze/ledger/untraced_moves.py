"""Finds the files that were moved in Landing before a ledger was lost.

A rebuilt ledger has each delivery under the name that its rows carry. If no file has that name any
more, the delivery has no digest (hash of the content) by which its moved file could be recognized.
So the files that the ledger does not know are read, and matched with deliveries by their rows.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from dkops_assets.bronze.feed_load import MAX_BATCH_FILES
from dkops_assets.bronze.landing.digests import take_landing_digest
from dkops_assets.bronze.landing.listing import Listing, gives_same_values, list_landing
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.sql import row_json
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import FILE_ID, technical_columns
from dkops_assets.state.ledger.model import UNKNOWN_SIZE, Entry, Ledger, select_delivery_rows
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.files.arrow_rows import to_spark_frame

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# A number of rows and the sum of their hashes, which their order does not change.
_Fingerprint = tuple[object, ...]
# A file's name in the ledger, and one of its deliveries.
_NamedEntry = tuple[str, Entry]


def trace_moves(view: TableView[Ledger], ingest: Ingest, ledger: Ledger) -> None:
    """Match each delivery that has no digest with the unknown file in Landing that has its rows.

    The delivery gets the file's digest, and its name too if the file is older than the load. The
    run then does not load the moved file a second time.

    Args:
        ledger: A ledger that was just rebuilt, with its archive read in. It is changed in place.
    """
    contract = ingest.contract
    storage = view.engine.storage
    deliveries: Iterable[_NamedEntry] = ledger.loaded()
    if contract.is_snapshot:
        deliveries = ledger.files.items()  # only the last snapshot's files can still be in Landing
    untraced = [(name, entry) for name, entry in deliveries if entry.id and entry.digest is None]
    if not untraced or not view.table:
        return
    listing = list_landing(storage, str(ingest.path), contract.source)
    candidates = _find_candidate_files(listing, ledger, untraced)
    if not candidates:
        return

    stored_rows = view.table.frame().where(select_delivery_rows(entry for _, entry in untraced))
    stored_fingerprints = _fingerprint_deliveries(view, contract, stored_rows)
    unmatched: dict[_Fingerprint | None, list[_NamedEntry]] = defaultdict(list)
    for name, entry in untraced:
        unmatched[stored_fingerprints.get(entry.id)].append((name, entry))

    file_fingerprints = _fingerprint_files(view, contract, listing, ledger, candidates)
    for file, fingerprint in file_fingerprints.items():
        for name, entry in unmatched[fingerprint]:
            if gives_same_values(name, file.name, contract.source):
                unmatched[fingerprint].remove((name, entry))
                digest = take_landing_digest(storage, file, ledger)
                _record_match(ledger, name, entry, file, digest, contract.is_snapshot)
                break


def _find_candidate_files(
    listing: Listing, ledger: Ledger, untraced: list[_NamedEntry]
) -> list[FileInfo]:
    """Return the files that the ledger does not know, and that may be moved deliveries.

    On a disk a move keeps the modified time, so such a file is older than the last load. A bucket
    gives it a new time, so there a file with a delivery's base name counts too.
    """
    last_load_time = max(entry.modified for _, entry in untraced)
    base_names = set()
    if is_url(listing.root):
        base_names = {posixpath.basename(name) for name, _ in untraced}
    candidates = []
    for file in listing.files:
        if ledger.versions(file.name):
            continue
        if file.modified <= last_load_time or posixpath.basename(file.name) in base_names:
            candidates.append(file)
    return candidates


def _record_match(
    ledger: Ledger, name: str, entry: Entry, file: FileInfo, digest: str, is_snapshot: bool
) -> None:
    """Note in the ledger that a file has the rows of the delivery known under `name`.

    A file that is older than the load was moved, and the delivery takes its name. A younger one
    may be a new copy. The delivery then only learns its digest, and the run suspects a move.
    """
    entry_with_digest = entry._replace(size=file.size, digest=digest)
    if file.modified > entry.modified:
        if ledger.files.get(name) == entry:
            ledger.files[name] = entry_with_digest
        return

    # Together, these two calls remove the delivery from its old name without a trace.
    ledger.unload(name, entry, "replaced")
    ledger.drop_unloaded(name, entry.id)
    if not is_snapshot:
        ledger.reinstate(name)
    ledger.files[file.name] = entry_with_digest._replace(modified=file.modified, mark=file.mark)


def _fingerprint_files(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    files: list[FileInfo],
) -> dict[FileInfo, _Fingerprint]:
    """Return a fingerprint of the rows that each file would give. Nothing is written.

    A file that is invalid, or gives no rows, is left out. If the files cannot be read as one
    batch, each half is tried by itself.
    """
    # Imported here, because an idle run needs none of it.
    from dkops_assets.bronze.batch_load import rehearse_reload

    if len(files) <= MAX_BATCH_FILES:
        # Only a loaded file can be reloaded, so each gets a made-up delivery in a copy.
        files_by_number = dict(enumerate(files, ledger.next_id))
        trial_ledger = ledger.copy()
        today = view.options.date.isoformat()
        for number, file in files_by_number.items():
            trial_ledger.files[file.name] = Entry(UNKNOWN_SIZE, 0, None, number, 0, today)
        planned = rehearse_reload(view, contract, listing, trial_ledger, files)
        if planned and planned.write and planned.write.rows is not None:
            by_number = _fingerprint_deliveries(view, contract, to_spark_frame(planned.write.rows))
            return {files_by_number[number]: by_number[number] for number in by_number}

    if len(files) == 1:
        return {}
    middle = len(files) // 2
    first_half = _fingerprint_files(view, contract, listing, ledger, files[:middle])
    second_half = _fingerprint_files(view, contract, listing, ledger, files[middle:])
    return first_half | second_half


def _fingerprint_deliveries(
    view: TableView[Ledger], contract: IngestionContract, rows: DataFrame
) -> dict[int, _Fingerprint]:
    """Return a fingerprint of each delivery's rows, by its number.

    Technical columns and those with a default are left out, as they may differ with each load. If
    that leaves no column, the result is empty.
    """
    from pyspark.sql.functions import expr

    assert view.table
    table = view.entity.table
    ignored = set(technical_columns(table, contract))
    ignored |= {column.name for column in table.columns if column.default}
    columns = sorted(
        name for name in view.table.types if name in rows.columns and name not in ignored
    )
    if not columns:
        return {}
    row_hash = f"CAST(xxhash64({row_json(columns)}) AS DECIMAL(20, 0)) AS hash"
    hashed = rows.selectExpr(FILE_ID, row_hash)
    summed = hashed.groupBy(FILE_ID).agg(expr("count(*)"), expr("sum(hash)"))
    return {number: (count, hash_sum) for number, count, hash_sum in summed.collect()}
