"""Notes in the ledger what the paths of deliveries without rows say.

A dated snapshot may be empty. No row then tells Silver its date, but its path can, once Bronze's rules have typed it.
"""

from dkops_assets.bronze.landing.listing import root_of
from dkops_assets.bronze.ledger.stored_deliveries import row_counts
from dkops_assets.bronze.promotions import promotions_of
from dkops_assets.bronze.replacement import Replacement, ledger_of
from dkops_assets.bronze.staging.columns import known_columns
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.columns.path_values import captured_values, folder_values
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import INGESTED_DATE, SOURCE_FILE
from dkops_assets.state.ledger.model import Entry, Ledger, RowlessDeliveries
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.tables.write import Write


def note_rowless_deliveries(
    view: TableView[Ledger], ingest: Ingest, first_new: int
) -> Plan[Ledger]:
    """Bring `Ledger.rowless` up to date, if a Silver reads the table with `snapshot_col`.

    `first_new` is the number of the first delivery that this run has seen.
    """
    ledger = ledger_of(view)
    before = ledger.rowless
    if before.batch == ledger.batch or not any(
        promotion.snapshot_col for promotion in promotions_of(view)
    ):
        return view
    values = _path_values(view, ingest, _rowless(view, ledger, first_new))
    # A table that has never been noted may have files that were sent again, which Silver has to weigh too.
    is_news = values != before.values or (not before.batch and bool(ledger.superseded))
    if not is_news:
        ledger.rowless = RowlessDeliveries(ledger.batch, ledger.next_id, values)
        return (yield PlannedWrite(None, ledger))
    change = Replacement(view)  # a batch of its own, which makes Silver look again
    change.ledger.rowless = RowlessDeliveries(change.ledger.batch, ledger.next_id, values)
    return (yield change.planned(Write()))


def _rowless(view: TableView[Ledger], ledger: Ledger, first_new: int) -> list[tuple[str, Entry]]:
    """Return the loaded deliveries that have no rows, except those that may have lost them to a change by hand."""
    counts, noted = row_counts(view.table), ledger.rowless
    loaded = view.archive.whole(ledger).loaded()
    rowless = [(name, entry) for name, entry in loaded if entry.id and entry.id not in counts]
    if view.edited < 0:
        return rowless
    first_unseen = noted.next_id or first_new
    return [
        (name, entry)
        for name, entry in rowless
        if entry.id in noted.values or entry.id >= first_unseen
    ]


def _path_values(
    view: TableView[Ledger], ingest: Ingest, deliveries: list[tuple[str, Entry]]
) -> dict[int, dict[str, str]]:
    """Return, by delivery, the values that a row of it would have, as text that Spark casts to the column's type."""
    source, root = ingest.contract.source, root_of(str(ingest.path))
    columns = known_columns(view.entity.table, ingest.contract, view.table)
    values: dict[int, dict[str, str]] = {}
    texts: dict[str, dict[int, str | None]] = {column.name: {} for column in columns}
    for name, entry in deliveries:
        path = root if root.endswith(f"/{name}") else f"{root}/{name}"
        values[entry.id] = {SOURCE_FILE: path, INGESTED_DATE: entry.date}
        given = folder_values(name) | (captured_values(name, source) or {})
        for column_name, keys in match_names(given, columns).items():
            texts[column_name][entry.id] = given[keys[0]]
    for column in columns:
        for number, value in _read_values(view, source, column, texts[column.name]).items():
            values[number][column.name] = value
    return values


def _read_values(
    view: TableView[Ledger], source: Source, column: Column, texts: dict[int, str | None]
) -> dict[int, str]:
    """Read texts as a load would, and leave out those that are no value of the column."""
    if not texts or column.data_type.is_nested:  # Spark casts no text to a nested type
        return {}
    import pyarrow as pa  # an idle run needs no Arrow

    from dkops_assets.formats.records import Field, python_values
    from dkops_assets.formats.values.columns import read_column
    from dkops_assets.formats.values.model import LIKELY_DOT, UNKNOWN, Convention
    from dkops_assets.formats.values.reader import ValueReader
    from dkops_assets.formats.values.texts import json_text

    convention = Convention(source.decimal or LIKELY_DOT, source.date_order or UNKNOWN)
    reader = ValueReader(source, view.engine.settings.project.timezone, convention, column.format)
    typed = read_column(Field(pa.array(texts.values(), pa.string())), column.data_type, reader)
    values = {}
    for number, value in zip(texts, python_values(typed.values), strict=True):
        if value is None:
            continue
        if (
            column.data_type.kind == "TIMESTAMP"
        ):  # with its offset, as a clock may show one time twice
            values[number] = json_text(value, reader.project_zone).strip('"').replace("T", " ")
        else:
            values[number] = reader.text_of(value)
    return values
