"""Tells whether a file in Landing is still the one that a table's rows came from.

A rebuilt ledger needs this, as it has no digest (hash of the content) for its deliveries. The file
is read as a reload would read it, and the result is compared with the stored rows. Nothing is
written.
"""

from dkops_assets.bronze.batch_load import rehearse_reload
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import row_json
from dkops_assets.errors import StateError
from dkops_assets.formats.csv.padding import find_allowed_padding
from dkops_assets.graph.technical_columns import FILE_ID, technical_columns
from dkops_assets.state.ledger.model import Entry, Ledger, select_delivery_rows
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.files.arrow_rows import to_spark_frame
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.write import Write


def verify_by_any_reading(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    files: list[FileInfo],
) -> dict[str, Entry]:
    """Do as `verify_files`, and also accept a CSV file that was stored with its padding.

    Padding is the spaces beside a file's separators, which earlier releases kept in the values.
    Such a file has not changed, and must not be taken for a new delivery.
    """
    entries = verify_files(view, contract, listing, ledger, files)
    differing = [file for file in files if file.name not in entries]
    source = contract.source
    if not differing or source.format != "csv" or not find_allowed_padding(source):
        return entries
    options = source.options | {"ignoreLeadingWhiteSpace": "false"}
    keeping = contract.model_copy(update={"source": source.model_copy(update={"options": options})})
    return entries | verify_files(view, keeping, listing, ledger, differing)


def verify_files(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    files: list[FileInfo],
) -> dict[str, Entry]:
    """Return a ledger entry, with its digest, for each file that still gives its stored rows.

    Args:
        listing: The listing of Landing that the files come from.
        ledger: The rebuilt ledger. It has an entry for each file, whose `modified` is the time of
            its load.
        files: At most one batch of files.

    Returns:
        The entries by file name. A file that gives other rows, or is invalid, has none.

    Raises:
        StateError: If a file changes while it is read.
    """
    planned = rehearse_reload(view, contract, listing, ledger, files)
    if planned is None or planned.write is None:
        # Some file is invalid, so it is not what was loaded. Halving the batch finds the others.
        if len(files) == 1:
            return {}
        middle = len(files) // 2
        first_half = verify_files(view, contract, listing, ledger, files[:middle])
        second_half = verify_files(view, contract, listing, ledger, files[middle:])
        return first_half | second_half

    assert isinstance(planned.cursor, Ledger)
    entries = {file.name: planned.cursor.files[file.name] for file in files}
    if not all(entry.digest for entry in entries.values()):
        raise StateError(
            f"{view.entity.name}: a file changed while it was compared with its rows. Run it again."
        )
    differing = _find_deliveries_with_other_rows(
        view, contract, planned.write, list(entries.values())
    )
    younger_than_load = []
    for file in files:
        if file.modified > ledger.files[file.name].modified:
            younger_than_load.append(ledger.files[file.name])
    differing |= _find_deliveries_with_more_rejects(view, planned.write, younger_than_load)
    return {name: entry for name, entry in entries.items() if entry.id not in differing}


def _find_deliveries_with_other_rows(
    view: TableView[Ledger], contract: IngestionContract, write: Write, entries: list[Entry]
) -> set[int]:
    """Return the numbers of the deliveries whose rows in the write differ from the table's.

    Each row is hashed, and counts +1 in the write and -1 in the table. Equal rows so cancel out.
    """
    assert view.table and write.rows is not None
    new_rows = to_spark_frame(write.rows)
    types = _choose_compared_columns(view, contract, new_rows.columns)
    as_stored = [
        f"CAST({quote_name(name)} AS {data_type.sql}) AS {quote_name(name)}"
        for name, data_type in types.items()
    ]
    row_hash = f"sha2({row_json([FILE_ID, *types])}, 256) AS content"
    in_files = new_rows.selectExpr(FILE_ID, *as_stored).selectExpr(FILE_ID, row_hash, "1 AS side")
    stored_rows = view.table.frame().where(select_delivery_rows(entries))
    in_table = stored_rows.selectExpr(FILE_ID, row_hash, "-1 AS side")

    balance = in_files.union(in_table).groupBy(FILE_ID, "content").sum("side")
    unbalanced = balance.toDF(FILE_ID, "content", "surplus").where("surplus != 0")
    return {row[0] for row in unbalanced.select(FILE_ID).distinct().collect()}


def _choose_compared_columns(
    view: TableView[Ledger], contract: IngestionContract, new_columns: list[str]
) -> dict[str, Type]:
    """Return the stored types of the columns that both sides have, and only a file can fill.

    A technical column or a default may differ with each load, as the time of day does.
    """
    assert view.table
    table = view.entity.table
    ignored = {name.lower() for name in technical_columns(table, contract)}
    ignored |= {column.name.lower() for column in table.columns if column.default}
    compared = {name.lower() for name in new_columns} - ignored
    return {
        name: data_type for name, data_type in view.table.types.items() if name.lower() in compared
    }


def _find_deliveries_with_more_rejects(
    view: TableView[Ledger], write: Write, entries: list[Entry]
) -> set[int]:
    """Return the deliveries whose file has more invalid records than the quarantine has of it.

    A file that gained only invalid records still gives the same rows, so comparing rows misses it.
    """
    if write.rejected is None or not entries:
        return set()
    quarantine = open_table(view.engine, view.entity.quarantine)
    stored_counts = count_rows_by_delivery(quarantine, entries)
    new_counts = (
        to_spark_frame(write.rejected)
        .where(select_delivery_rows(entries))
        .groupBy(FILE_ID)
        .count()
        .collect()
    )
    return {number for number, count in new_counts if count > stored_counts.get(number, 0)}
