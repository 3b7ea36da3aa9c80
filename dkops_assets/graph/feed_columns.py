"""Which of a Silver table's columns its strategy fills, belong to an exploded line, or keep their previous value."""

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.graph.sql.parser import has_window, names_read
from dkops_assets.graph.technical_columns import IS_DELETED, technical_columns


def filled_by_strategy(table: TableKeys, contract: IngestionContract) -> set[str]:
    return {
        *technical_columns(table, contract),
        *([IS_DELETED] if contract.traits.marks_deletes else []),
    }


def live_rows(table: TableKeys, contract: IngestionContract | None) -> str:
    """True for a row that the strategy has not marked as deleted."""
    return (
        f"NOT {IS_DELETED}"
        if contract and contract.traits.marks_deletes and table.column(IS_DELETED)
        else "true"
    )


def line_columns(table: TableKeys, contract: IngestionContract) -> set[str]:
    """In lower case. The other columns are the document's, and the same in all its rows."""
    if not (line := contract.line_name):
        return set()
    selects = [
        (name.lower(), sql) for source in contract.by_source for name, sql in source.select.items()
    ]
    found = {name for name, sql in selects if line in names_read(sql)}
    found |= {line} - {name for name, _ in selects}
    for column in table.columns:
        if column.default is not None and found & names_read(column.default):
            found.add(column.name.lower())
    return found


def kept_columns(table: TableKeys, contract: IngestionContract) -> list[str]:
    """The document's columns that `keep_previous` applies to, as they are declared."""
    if not (keep := contract.keep_previous):
        return []
    steering = (*contract.merge_keys, *contract.watermarks)
    never = {
        *map(str.lower, steering),
        *filled_by_strategy(table, contract),
        *line_columns(table, contract),
    }
    wanted = {name.lower() for name in keep.columns or (column.name for column in table.columns)}
    return [column.name for column in table.columns if column.name.lower() in wanted - never]


def keeps_lines(contract: IngestionContract) -> bool:
    """Whether an event whose array is left out leaves the lines as they were."""
    keep, line = contract.keep_previous, contract.line_name
    return bool(keep and line and (not keep.columns or line in map(str.lower, keep.columns)))


def checks_after_filling(table: TableKeys, contract: IngestionContract) -> list[Check]:
    """Those that can reject an event for a value that it took from an earlier one."""
    kept, lines = set(map(str.lower, kept_columns(table, contract))), line_columns(table, contract)
    elsewhere = lines | filled_by_strategy(table, contract)
    return [
        check
        for check in (table.row_checks if kept else ())
        if check.on_failure != "warn"
        and kept & (read := names_read(check.condition))
        and not (read & elsewhere or has_window(check.condition))
    ]


def required_after_filling(table: TableKeys, contract: IngestionContract) -> list[str]:
    kept = kept_columns(table, contract)
    return [column.name for column in table.columns if not column.nullable and column.name in kept]
