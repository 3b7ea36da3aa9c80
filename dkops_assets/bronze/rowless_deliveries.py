"""Notes in the ledger what the paths of deliveries without rows say.

A dated snapshot may be empty. No row then tells Silver its date, but its path can, once Bronze's rules have typed it.
"""

from dkops_assets.bronze.columns import known_columns
from dkops_assets.bronze.landing import root_of
from dkops_assets.bronze.overwrites import promotions_of
from dkops_assets.bronze.replacing import Replacement, ledger_of
from dkops_assets.bronze.retraction import row_counts
from dkops_assets.bronze.survey import stated
from dkops_assets.bronze.values import TextCaster
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import STRING
from dkops_assets.engine.sql import constants
from dkops_assets.formats.matching import match_names
from dkops_assets.formats.path_values import captured_values, folder_values
from dkops_assets.graph.model import Ingest
from dkops_assets.graph.technical import INGESTED_DATE, SOURCE_FILE
from dkops_assets.state.ledger import Entry, Ledger, RowlessDeliveries
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.tables.write import Write

_EXACT_TIME = "'yyyy-MM-dd HH:mm:ss.SSSSSSXXX'"


def note_rowless_deliveries(view: TableView[Ledger], ingest: Ingest, first_new: int) -> Plan[Ledger]:
    """Bring `Ledger.rowless` up to date, if a Silver reads the table with `snapshot_col`.

    `first_new` is the number of the first delivery that this run has seen.
    """
    ledger = ledger_of(view)
    before = ledger.rowless
    if before.batch == ledger.batch or not any(promotion.snapshot_col for promotion in promotions_of(view)):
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
    return [(name, entry) for name, entry in rowless if entry.id in noted.values or entry.id >= first_unseen]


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
        for number, value in _typed(view, source, column, texts[column.name]).items():
            values[number][column.name] = value
    return values


def _typed(view: TableView[Ledger], source: Source, column: Column, texts: dict[int, str | None]) -> dict[int, str]:
    """Read texts as a load would, and leave out those that are no value of the column."""
    if not texts:
        return {}
    caster = TextCaster(source, *stated(source, likely_dot=True).of(column), column.format)
    value = caster.cast("given", STRING, column.data_type).value
    is_instant = column.data_type.kind == "TIMESTAMP"
    as_text = f"date_format({value}, {_EXACT_TIME})" if is_instant else f"CAST({value} AS STRING)"
    listed = f"posexplode({constants(list(texts.values()), 'string')}) AS (place, given)"
    typed = view.engine.spark.range(1).selectExpr(listed).selectExpr("place", as_text).collect()
    numbers = list(texts)
    return {numbers[place]: text for place, text in typed if text is not None}
