"""Tells whether a file in Landing is still the one that a table's rows came from, when no ledger has its digest.

The file is read as a reload would read it, and the result is compared with the stored rows. Nothing is written.
"""

from contextlib import closing
from dataclasses import replace

from dkops_assets.bronze.batch_load import reload_batch
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.bronze.ledger.stored_deliveries import row_counts
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import row_json
from dkops_assets.errors import StateError
from dkops_assets.graph.technical_columns import FILE_ID, technical_columns
from dkops_assets.state.ledger.model import Entry, Ledger, rows_of
from dkops_assets.state.view import PlannedWrite, TableView, first_write
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.files.arrow_rows import frame_of
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.write import Write


def verified_entries(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    files: list[FileInfo],
) -> dict[str, Entry]:
    """Return, by name, an entry with its digest for each file that gives the rows which the table has of it."""
    planned = _trial_reload(view, contract, listing, ledger, files)
    if (
        planned is None or planned.write is None
    ):  # one of them is invalid, so it is not what was loaded
        if len(files) == 1:
            return {}
        halves = files[: len(files) // 2], files[len(files) // 2 :]
        first, second = (verified_entries(view, contract, listing, ledger, half) for half in halves)
        return first | second
    assert isinstance(planned.cursor, Ledger)
    entries = {file.name: planned.cursor.files[file.name] for file in files}
    if not all(entry.digest for entry in entries.values()):
        raise StateError(
            f"{view.entity.name}: a file changed while it was compared with its rows. Run it again."
        )
    differing = _differing_deliveries(view, contract, planned.write, list(entries.values()))
    younger = [
        ledger.files[file.name]
        for file in files
        if file.modified > ledger.files[file.name].modified
    ]
    differing |= _with_more_rejects(view, planned.write, younger)
    return {name: entry for name, entry in entries.items() if entry.id not in differing}


def _trial_reload(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    files: list[FileInfo],
) -> PlannedWrite | None:
    trial = replace(view, _cursor=ledger, unfinished=None)
    with closing(reload_batch(trial, contract, listing, files)) as plan:
        return first_write(plan)


def _differing_deliveries(
    view: TableView[Ledger], contract: IngestionContract, write: Write, entries: list[Entry]
) -> set[int]:
    """Compare the values that come from the file. A default may differ with each load, as the time of day does."""
    assert view.table and write.rows is not None
    table = view.entity.table
    ignored = {
        *technical_columns(table, contract),
        *(column.name for column in table.columns if column.default),
    }
    offered = {name.lower() for name in frame_of(write.rows).columns} - {
        name.lower() for name in ignored
    }
    columns = {name: kind for name, kind in view.table.types.items() if name.lower() in offered}
    as_stored = [
        f"CAST({quote_name(name)} AS {kind.sql}) AS {quote_name(name)}"
        for name, kind in columns.items()
    ]
    content = f"sha2({row_json([FILE_ID, *columns])}, 256) AS content"
    read = (
        frame_of(write.rows)
        .selectExpr(FILE_ID, *as_stored)
        .selectExpr(FILE_ID, content, "1 AS side")
    )
    stored = view.table.frame().where(rows_of(entries)).selectExpr(FILE_ID, content, "-1 AS side")
    balance = (
        read.union(stored)
        .groupBy(FILE_ID, "content")
        .sum("side")
        .toDF(FILE_ID, "content", "surplus")
    )
    return {row[0] for row in balance.where("surplus != 0").select(FILE_ID).distinct().collect()}


def _with_more_rejects(view: TableView[Ledger], write: Write, entries: list[Entry]) -> set[int]:
    """Return the deliveries whose file has more invalid records than the quarantine has of it."""
    if write.rejected is None or not entries:
        return set()
    stored = row_counts(open_table(view.engine, view.entity.quarantine), entries)
    read = frame_of(write.rejected).where(rows_of(entries)).groupBy(FILE_ID).count().collect()
    return {id for id, count in read if count > stored.get(id, 0)}
