"""Sorts a Silver table's columns by how its promotion fills them, for `check` and for `silver/`.

An event is one source row. With `explode`, the event is a document, and each element of its array
is a line, which becomes a row of the table. With `keep_previous`, an event may leave a kept
column out, and the gap is filled from the key's earlier events.
"""

from collections.abc import Collection

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.graph.sql.parser import find_column_names, has_window
from dkops_assets.graph.technical_columns import IS_CURRENT, IS_DELETED, VALID_TO, technical_columns


def find_strategy_columns(table: TableKeys, contract: IngestionContract) -> set[str]:
    """Return the columns that the strategy fills itself, and that no event supplies.

    They are the technical columns, such as `_valid_from`, and `is_deleted` under `cdc_merge`.
    """
    names = set(technical_columns(table, contract))
    if contract.traits.marks_deletes:
        names.add(IS_DELETED)
    return names


def build_live_rows_condition(
    table: TableKeys, contract: IngestionContract | None, columns_read: Collection[str] = ()
) -> str:
    """Return SQL by which a check passes over rows that are marked as deleted, and closed versions.

    Args:
        columns_read: The check's columns, in lower case. A check that reads what marks a deleted
            row or a closed version is about such rows too.
    """
    if not contract:
        return "true"
    conditions = []
    marks_deletes = contract.traits.marks_deletes and table.column(IS_DELETED)
    if marks_deletes and IS_DELETED not in columns_read:
        conditions.append(f"NOT {IS_DELETED}")
    is_about_versions = IS_CURRENT in columns_read or VALID_TO in columns_read
    if contract.traits.keeps_versions and not is_about_versions:
        conditions.append(IS_CURRENT)
    return " AND ".join(conditions) or "true"


def find_line_columns(table: TableKeys, contract: IngestionContract) -> set[str]:
    """Return the lower-case names of the columns whose values come from an exploded line.

    The other columns belong to the document, and are the same in all of its rows.
    """
    line_name = contract.line_name
    if not line_name:
        return set()
    names = set()
    selected_names = set()
    for source in contract.by_source:
        for name, sql in source.select.items():
            selected_names.add(name.lower())
            if line_name in find_column_names(sql):
                names.add(name.lower())
    if line_name not in selected_names:
        names.add(line_name)  # a column of that name holds the element itself
    for column in table.columns:
        if column.default is not None and names & find_column_names(column.default):
            names.add(column.name.lower())
    return names


def find_kept_columns(table: TableKeys, contract: IngestionContract) -> list[str]:
    """Return the columns that `keep_previous` applies to, spelt as the table declares them.

    Keys, watermarks, the strategy's own columns and those of a line are never among them.
    """
    if not contract.keep_previous:
        return []
    declared_names = [column.name for column in table.columns]
    kept = set(map(str.lower, contract.keep_previous.columns or declared_names))
    kept -= set(map(str.lower, (*contract.merge_keys, *contract.watermarks)))
    kept -= find_strategy_columns(table, contract)
    kept -= find_line_columns(table, contract)
    return [name for name in declared_names if name.lower() in kept]


def keeps_lines(contract: IngestionContract) -> bool:
    """Tell whether an event that leaves its array out keeps the document's earlier lines."""
    if not contract.keep_previous or not contract.line_name:
        return False
    listed_columns = contract.keep_previous.columns
    return not listed_columns or contract.line_name in map(str.lower, listed_columns)


def checks_after_filling(table: TableKeys, contract: IngestionContract) -> list[Check]:
    """Return the row checks that must wait until an event's gaps are filled from earlier events.

    These are the checks that read a kept column, and that fail or quarantine rather than warn. One
    that also reads a line, a strategy's column or a window needs the finished rows, and is left
    out.
    """
    kept = set(map(str.lower, find_kept_columns(table, contract)))
    if not kept:
        return []
    not_in_event = find_line_columns(table, contract) | find_strategy_columns(table, contract)
    checks = []
    for check in table.row_checks:
        if check.on_failure == "warn":
            continue
        columns = find_column_names(check.condition)
        if columns & kept and not columns & not_in_event and not has_window(check.condition):
            checks.append(check)
    return checks


def find_required_kept_columns(table: TableKeys, contract: IngestionContract) -> list[str]:
    """Return the kept columns that are not nullable, which can be judged only once filled."""
    kept = find_kept_columns(table, contract)
    return [column.name for column in table.columns if not column.nullable and column.name in kept]
