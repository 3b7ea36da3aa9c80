"""Finds the partial updates that a promotion's `filter` would drop only for a value that they leave out.

The filter sees an event as it came, before `keep_previous` fills it. Dropping such an event would lose the update,
so `silver/events/source_events.py` makes it invalid instead.
"""

from collections.abc import Collection

from sqlglot import exp

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.sql import any_of, enclosed
from dkops_assets.graph.feed_columns import kept_columns
from dkops_assets.graph.sql.parser import DIALECT, parse_expression
from dkops_assets.silver.events.guarded_expressions import values_read
from dkops_assets.silver.partial_updates.markers import is_printed_marker

UNDECIDED = "__undecided"  # of an event: the filter cannot judge it
COMPLAINT = (
    'cannot be judged, as the event leaves out a value that it reads. Let such events pass, as with "OR x IS NULL", '
    'list "keep_previous.columns" without that column, or filter in Gold'
)


def undecided_condition(
    table: TableKeys, contract: IngestionContract, source_columns: Collection[str]
) -> str | None:
    """Return SQL for a row that the filter drops: true unless a value which the row does have rules it out.

    None if the filter reads nothing that an event may leave out.
    """
    if not (contract.filter and contract.keep_previous):
        return None
    tree = parse_expression(contract.filter).unnest()
    conditions = list(tree.flatten()) if isinstance(tree, exp.And) else [tree]
    gaps = [_reads_a_gap(condition, table, contract, source_columns) for condition in conditions]
    if not any(gaps):
        return None
    if len(conditions) == 1:
        return gaps[0]
    rules_it_out = (
        f"NOT ({gap or 'false'}) AND NOT coalesce({enclosed(condition.sql(DIALECT))}, false)"
        for condition, gap in zip(conditions, gaps, strict=True)
    )
    return f"NOT ({any_of(rules_it_out)})"


def _reads_a_gap(
    condition: exp.Expr,
    table: TableKeys,
    contract: IngestionContract,
    source_columns: Collection[str],
) -> str | None:
    """Return SQL that is true where an event leaves out a value that this condition reads."""
    keep_previous = contract.keep_previous
    assert keep_previous
    gaps = []
    for path, text in values_read(condition, source_columns).items():
        if not _may_be_left_out(path.lower(), table, contract, source_columns):
            continue
        if None in keep_previous.when:
            gaps.append(f"{text} IS NULL")
        if keep_previous.markers:
            gaps.append(f"coalesce({is_printed_marker(text, keep_previous.markers)}, false)")
    return any_of(gaps)


def _may_be_left_out(
    path: str, table: TableKeys, contract: IngestionContract, source_columns: Collection[str]
) -> bool:
    """Tell whether an event may lack this column or field of the source, such as `after.state`."""
    selected = {name.lower(): text for name, text in contract.select.items()}

    def feeds(column: str) -> bool:
        inputs = (
            values_read(parse_expression(selected[column]), source_columns)
            if column in selected
            else [column]
        )
        return any(f"{path}.".startswith(f"{name.lower()}.") for name in inputs)

    if contract.keep_previous and contract.keep_previous.columns:
        return any(feeds(column.lower()) for column in kept_columns(table, contract))
    return not any(feeds(column.lower()) for column in (*contract.merge_keys, *contract.watermarks))
