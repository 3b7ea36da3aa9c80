"""Notes in the ledger what the paths of deliveries without rows say.

Silver may read a Bronze table as dated snapshots, with `snapshot_col`. Such a snapshot may be
empty. No row then tells Silver its date, but its path can, as in `day=2026-03-01/stock.csv`, once
Bronze's rules have typed it. Each load of files ends with this.
"""

from dkops_assets.bronze.batch_change import BatchChange, copy_ledger
from dkops_assets.bronze.landing.listing import find_source_root
from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
from dkops_assets.bronze.promotions import find_promotions_reading
from dkops_assets.bronze.staging.columns import list_known_columns
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.columns.path_values import capture_path_values, parse_folder_values
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import INGESTED_DATE, SOURCE_FILE
from dkops_assets.state.ledger.model import Entry, Ledger, RowlessDeliveries
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.tables.write import Write


def note_rowless_deliveries(
    view: TableView[Ledger], ingest: Ingest, first_new_number: int
) -> Plan[Ledger]:
    """Plan to bring `Ledger.rowless` up to date, if a Silver reads the table with `snapshot_col`.

    Args:
        view: The table after this run's batches.
        first_new_number: The number of the first delivery that this run has seen.
    """
    ledger = copy_ledger(view)
    noted = ledger.rowless
    if noted.batch == ledger.batch:
        return view
    if not any(promotion.snapshot_col for promotion in find_promotions_reading(view)):
        return view

    rowless = _find_rowless_deliveries(view, ledger, first_new_number)
    values = _read_path_values(view, ingest, rowless)
    # `noted.batch` is 0 the first time. If files were sent again before then (`superseded` has
    # their earlier deliveries), Silver has to look again too, even if no delivery is empty.
    has_unweighed_resends = not noted.batch and bool(ledger.superseded)
    if values == noted.values and not has_unweighed_resends:
        ledger.rowless = RowlessDeliveries(ledger.batch, ledger.next_id, values)
        return (yield PlannedWrite(None, ledger))

    change = BatchChange(view)  # a batch of its own, which makes Silver look again
    change.ledger.rowless = RowlessDeliveries(change.ledger.batch, ledger.next_id, values)
    return (yield change.plan_write(Write()))


def _find_rowless_deliveries(
    view: TableView[Ledger], ledger: Ledger, first_new_number: int
) -> list[tuple[str, Entry]]:
    """Return the loaded deliveries that gave no rows, each with its file's name.

    If the table was ever changed by hand, a delivery may have lost its rows that way. Then only
    those count that were noted as empty before, or have not been looked at yet.
    """
    row_counts = count_rows_by_delivery(view.table)
    loaded = view.archive.whole(ledger).loaded()
    rowless = [(name, entry) for name, entry in loaded if entry.id and entry.id not in row_counts]
    # `edited` is the table's version at the last change by hand, or -1 if there was none.
    was_changed_by_hand = view.edited >= 0
    if not was_changed_by_hand:
        return rowless
    noted = ledger.rowless
    first_unseen_number = noted.next_id or first_new_number
    return [
        (name, entry)
        for name, entry in rowless
        if entry.id in noted.values or entry.id >= first_unseen_number
    ]


def _read_path_values(
    view: TableView[Ledger], ingest: Ingest, deliveries: list[tuple[str, Entry]]
) -> dict[int, dict[str, str]]:
    """Return the column values that a row of each delivery would have from its path and load.

    The result is by delivery number and column. Each value is text that Spark casts to its type.
    """
    source = ingest.contract.source
    root = find_source_root(str(ingest.path))
    columns = list_known_columns(view.entity.table, ingest.contract, view.table)
    values: dict[int, dict[str, str]] = {}
    texts_by_column: dict[str, dict[int, str | None]] = {column.name: {} for column in columns}
    for name, entry in deliveries:
        path = f"{root}/{name}"
        if root.endswith(f"/{name}"):  # the source is this one file
            path = root
        values[entry.id] = {SOURCE_FILE: path, INGESTED_DATE: entry.date}
        texts_in_path = parse_folder_values(name) | (capture_path_values(name, source) or {})
        for column_name, keys in match_names(texts_in_path, columns).items():
            texts_by_column[column_name][entry.id] = texts_in_path[keys[0]]

    for column in columns:
        normalized = _normalize_texts(view, source, column, texts_by_column[column.name])
        for number, text in normalized.items():
            values[number][column.name] = text
    return values


def _normalize_texts(
    view: TableView[Ledger], source: Source, column: Column, texts: dict[int, str | None]
) -> dict[int, str]:
    """Read texts as a load would read a column's values, and return them as Spark writes them.

    For example, "01/03/2026" may become "2026-03-01". A text that does not fit is left out.
    """
    if not texts or column.data_type.is_nested:  # Spark casts no text to a nested type
        return {}
    # Imported here, because an idle run needs no Arrow.
    import pyarrow as pa

    from dkops_assets.formats.records import Field, to_python_values
    from dkops_assets.formats.values.columns import read_column
    from dkops_assets.formats.values.model import LIKELY_DOT, UNKNOWN, Convention
    from dkops_assets.formats.values.reader import ValueReader
    from dkops_assets.formats.values.texts import to_json_text

    convention = Convention(source.decimal or LIKELY_DOT, source.date_order or UNKNOWN)
    reader = ValueReader(source, view.engine.settings.project.timezone, convention, column.format)
    typed = read_column(Field(pa.array(texts.values(), pa.string())), column.data_type, reader)
    normalized = {}
    for number, value in zip(texts, to_python_values(typed.values), strict=True):
        if value is None:
            continue
        if column.data_type.kind == "TIMESTAMP":
            # With its offset from UTC, because a clock that goes back shows one time twice.
            quoted_iso_text = to_json_text(value, reader.project_zone)
            normalized[number] = quoted_iso_text.strip('"').replace("T", " ")
        else:
            normalized[number] = reader.text_of(value)
    return normalized
