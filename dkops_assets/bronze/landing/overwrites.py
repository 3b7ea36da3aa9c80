"""Guards the rows of a file that is overwritten on the day of its load.

Such a file is either a correction, which should replace its rows, or the next export under the same
name, which should add to them. If it still has all its earlier records, replacing them loses
nothing. Otherwise only a person can tell.

A *promotion* is the contract of a Silver table that reads this Bronze table.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dkops_assets.bronze.delivery import Refusal
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.bronze.landing.lost_records import RecordComparison, count_lost_records
from dkops_assets.bronze.landing.skipped_files import MAX_LISTED_NAMES
from dkops_assets.bronze.promotions import find_promotions_reading
from dkops_assets.graph.commands import reload_command
from dkops_assets.graph.sql.parser import find_column_names, get_changing_function, parse_expression
from dkops_assets.graph.technical_columns import RESCUED, technical_columns
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.files.arrow_rows import ArrowRows, column_types
from dkops_assets.tables.write import Write


@dataclass(frozen=True)
class Overwrite:
    """A file's delivery in the table, and the number of the one that is to replace it."""

    name: str
    old: Entry
    new_id: int


def is_read_as_dated_snapshots(view: TableView[Ledger]) -> bool:
    """Tell whether Silver reads this Bronze table, and only ever with `snapshot_col`.

    `snapshot_col` names the column that says which dated snapshot a row belongs to. A file that is
    sent again may then lack some keys without being refused, as long as it lacks no whole date.
    """
    promotions = find_promotions_reading(view)
    return bool(promotions) and all(promotion.snapshot_col for promotion in promotions)


def refuse_lost_records(
    view: TableView[Ledger], listing: Listing, overwrites: list[Overwrite], write: Write
) -> None:
    """Refuse a write that would take records of overwritten files out of the table.

    Args:
        view: The Bronze table.
        listing: Gives the files their labels in the message.
        overwrites: The deliveries that the write replaces.
        write: The planned write, with the new rows.

    Raises:
        Refusal: If the write lacks a record that one of those deliveries has in the table.
    """
    if not overwrites or not view.table:
        return
    new_rows = write.rows
    if new_rows is None:
        new_rows = ArrowRows.empty(view.table.types, view.staging)
    columns = _find_comparable_columns(view, view.table.types, column_types(new_rows))

    # A dated snapshot that is sent again may lack keys, but not a whole date.
    is_by_date = is_read_as_dated_snapshots(view) and write.rejected is None
    find_key = _find_snapshot_columns if is_by_date else _find_key_columns
    key = find_key(view, columns)  # None compares records by all their values
    comparison = RecordComparison(
        old=[overwrite.old for overwrite in overwrites],
        new_ids=[overwrite.new_id for overwrite in overwrites],
        columns=list(columns.values()) if key is None else key,
        with_rescued=key is None,
        one_stands_for_all=is_by_date,
    )
    lost = count_lost_records(view.table, new_rows, comparison)
    counts = {overwrites[place]: lost[place] for place in sorted(lost)}
    if counts:
        labels = [listing.label(overwrite.name) for overwrite in counts]
        raise Refusal(_describe_refusal(view, listing, counts, key), (), labels)


def _find_comparable_columns(
    view: TableView[Ledger], stored: Iterable[str], offered: Iterable[str]
) -> dict[str, str]:
    """Return the columns that both the table and the write have, by lower-case name.

    Left out are those that differ from load to load: technical columns, and those with a default
    such as `current_date()`.
    """
    table = view.entity.table
    load_columns = set(technical_columns(table, view.entity.ingestion))
    for column in table.columns:
        if column.default and any(
            map(get_changing_function, parse_expression(column.default).walk())
        ):
            load_columns.add(column.name.lower())
    shared = {name.lower() for name in offered} - load_columns
    return {name.lower(): name for name in stored if name.lower() in shared}


def _find_key_columns(view: TableView[Ledger], columns: Mapping[str, str]) -> list[str] | None:
    """Return the columns that identify a record, or None if that takes all its values.

    They are the primary key, or else the keys and watermarks by which Silver reads the table.

    Silver's keys are of no use if a promotion has none, or computes one of them in `select`.
    """
    names = [name.lower() for name in view.entity.table.primary_key]
    if not names:
        for promotion in find_promotions_reading(view):
            keys = [name.lower() for name in (*promotion.merge_keys, *promotion.watermarks)]
            computed = {name.lower() for name in promotion.select}
            if not promotion.merge_keys or computed.intersection(keys):
                return None
            names += keys
    return _pick_columns(view, names, columns) or None


def _find_snapshot_columns(view: TableView[Ledger], columns: Mapping[str, str]) -> list[str] | None:
    """Return the Bronze columns that tell which snapshot a record is in.

    If Silver computes its `snapshot_col` in `select`, those are the columns that the expression
    reads. The result is None if one of them cannot be compared.
    """
    names: list[str] = []
    for promotion in find_promotions_reading(view):
        name = str(promotion.snapshot_col).lower()
        select = {selected.lower(): sql for selected, sql in promotion.select.items()}
        if name in select:
            names += sorted(find_column_names(select[name]))
        else:
            names.append(name)
    return _pick_columns(view, names, columns)


def _pick_columns(
    view: TableView[Ledger], names: list[str], columns: Mapping[str, str]
) -> list[str] | None:
    """Return the stored spellings of lower-case names, without the technical columns.

    Return None if one of the names is not among the comparable `columns`.
    """
    load_columns = technical_columns(view.entity.table, view.entity.ingestion).keys() - {RESCUED}
    wanted = [name for name in dict.fromkeys(names) if name not in load_columns]
    if any(name not in columns for name in wanted):
        return None
    return [columns[name] for name in wanted]


def _describe_refusal(
    view: TableView[Ledger],
    listing: Listing,
    counts: Mapping[Overwrite, int],
    key: list[str] | None,
) -> str:
    """Return the message that says how many records each file lacks, and what a person can do."""
    compared = ", ".join(key) if key else "all their values"
    overwrites = list(counts)[:MAX_LISTED_NAMES]
    lines = [
        f"{view.entity.name}: nothing was written. A file changed on the day of its load, "
        "and lacks records."
    ]
    for overwrite in overwrites:
        lines.append(
            f"  {listing.label(overwrite.name)}: "
            f"{counts[overwrite]:,} of the records of delivery {overwrite.old.id} "
            f"would leave the table (compared by {compared})."
        )
    reload = reload_command(view.engine.project, view.entity, overwrites[0].name)
    lines.append(f"If this is a correction, run {reload}.")
    lines.append(
        'If a change is always a correction, set "source.on_change": '
        f'"replace" in {view.contract_file}.'
    )
    lines.append('If it always brings new records, set "source.on_change": "append" there.')
    return "\n".join(lines)
