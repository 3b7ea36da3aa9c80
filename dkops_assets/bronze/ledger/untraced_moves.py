"""Finds the files that were moved before a ledger was lost.

A rebuilt ledger has each delivery under the name that its rows carry, and no digest if that name is gone. A file that
the ledger does not know is then recognized by its rows.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.bronze.batches import MAX_FILES
from dkops_assets.bronze.landing.digests import digest_in_landing
from dkops_assets.bronze.landing.listing import Listing, gives_same_values, list_landing
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.sql import row_json
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import FILE_ID, technical_columns
from dkops_assets.state.ledger.model import UNKNOWN_SIZE, Entry, Ledger, rows_of
from dkops_assets.state.view import TableView, first_write
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.files.arrow_rows import frame_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_Content = tuple[object, ...]  # a number of rows, and the sum of their hashes


def trace_moves(view: TableView[Ledger], ingest: Ingest, ledger: Ledger) -> None:
    """Give each delivery that has no digest the name of the unknown file that has its rows. The ledger has no pages."""
    contract, storage = ingest.contract, view.engine.storage
    loaded = ledger.files.items() if contract.is_snapshot else ledger.loaded()
    lost = [(name, entry) for name, entry in loaded if entry.id and entry.digest is None]
    if not lost or not view.table:
        return
    listing = list_landing(storage, str(ingest.path), contract.source)
    last_load = max(entry.modified for _, entry in lost)
    base_names = {posixpath.basename(name) for name, _ in lost} if is_url(listing.root) else set()
    unknown = [
        file
        for file in listing.files
        if not ledger.versions(file.name)
        and (file.modified <= last_load or posixpath.basename(file.name) in base_names)
    ]
    if not unknown:
        return
    stored = _contents(
        view, contract, view.table.frame().where(rows_of(entry for _, entry in lost))
    )
    by_content: dict[_Content | None, list[tuple[str, Entry]]] = defaultdict(list)
    for name, entry in lost:
        by_content[stored.get(entry.id)].append((name, entry))
    for file, content in _contents_of_files(view, contract, listing, ledger, unknown).items():
        alike = (
            pair
            for pair in by_content[content]
            if gives_same_values(pair[0], file.name, contract.source)
        )
        found = next(alike, None)
        if found:
            by_content[content].remove(found)
            _assign(
                ledger, *found, file, digest_in_landing(storage, file, ledger), contract.is_snapshot
            )


def _assign(
    ledger: Ledger, name: str, entry: Entry, file: FileInfo, digest: str, is_snapshot: bool
) -> None:
    known = entry._replace(size=file.size, digest=digest)
    if file.modified <= entry.modified:
        ledger.unload(name, entry, "replaced")
        ledger.strike(name, entry.id)
        if not is_snapshot:
            ledger.reinstate(name)
        ledger.files[file.name] = known._replace(modified=file.modified, mark=file.mark)
    elif ledger.files.get(name) == entry:
        ledger.files[name] = (
            known  # the file is younger than the load, so at most a move is suspected
        )


def _contents_of_files(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    files: list[FileInfo],
) -> dict[FileInfo, _Content]:
    """Read files as a reload would, and write nothing. One that is invalid, or gives no rows, is left out."""
    from dkops_assets.bronze.batch_load import reload_batch  # an idle run needs none of this

    numbered = dict(enumerate(files, ledger.next_id))
    planned = None
    if len(files) <= MAX_FILES:
        trial_ledger = ledger.copy()
        for number, file in numbered.items():
            trial_ledger.files[file.name] = Entry(
                UNKNOWN_SIZE, 0, None, number, 0, view.options.date.isoformat()
            )
        trial = replace(view, _cursor=trial_ledger, unfinished=None)
        with closing(reload_batch(trial, contract, listing, files)) as plan:
            planned = first_write(plan)
    if planned and planned.write and planned.write.rows is not None:
        contents = _contents(view, contract, frame_of(planned.write.rows))
        return {numbered[number]: content for number, content in contents.items()}
    if len(files) == 1:
        return {}
    halves = files[: len(files) // 2], files[len(files) // 2 :]
    first, second = (_contents_of_files(view, contract, listing, ledger, half) for half in halves)
    return first | second


def _contents(
    view: TableView[Ledger], contract: IngestionContract, rows: DataFrame
) -> dict[int, _Content]:
    """Return, by delivery, a fingerprint of the values that come from its file."""
    from pyspark.sql.functions import expr

    assert view.table
    table = view.entity.table
    ignored = {
        *technical_columns(table, contract),
        *(column.name for column in table.columns if column.default),
    }
    columns = sorted(
        name for name in view.table.types if name in rows.columns and name not in ignored
    )
    if not columns:
        return {}
    hashed = rows.selectExpr(
        FILE_ID, f"CAST(xxhash64({row_json(columns)}) AS DECIMAL(20, 0)) AS hash"
    )
    summed = hashed.groupBy(FILE_ID).agg(expr("count(*)"), expr("sum(hash)"))
    return {row[0]: tuple(row[1:]) for row in summed.collect()}
