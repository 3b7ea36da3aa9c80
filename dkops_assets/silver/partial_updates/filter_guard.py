"""Finds the partial updates that a promotion's `filter` would drop only for a value they leave out.

The filter sees an event as it came, before `keep_previous` fills its *gaps*, the values that it
leaves out. Dropping such an event would lose the update, so the event is made invalid instead.
"""

from collections.abc import Collection

from sqlglot import exp

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.sql import any_of, parenthesize
from dkops_assets.graph.feed_columns import find_kept_columns
from dkops_assets.graph.sql.parser import DIALECT, parse_expression
from dkops_assets.silver.events.guarded_expressions import find_values_read
from dkops_assets.silver.partial_updates.markers import text_marker_condition

UNDECIDED = "__undecided"  # a helper column: true for an event that the filter cannot judge
UNDECIDED_COMPLAINT = (
    "cannot be judged, as the event leaves out a value that it reads. Let such events pass, as "
    'with "OR x IS NULL", list "keep_previous.columns" without that column, or filter in Gold'
)


def undecided_condition(
    table: TableKeys, contract: IngestionContract, source_columns: Collection[str]
) -> str | None:
    """Return SQL that tells, for a row that the filter drops, whether only a gap is to blame.

    With the filter `country = 'PE' AND age > 17`, where both columns may be left out:

        country=null  age=30    true: the country may still be PE
        country=null  age=12    false: the age rules the row out anyway

    Args:
        source_columns: The names of the source's columns, in lower case.

    Returns:
        None if the filter reads nothing that an event may leave out.
    """
    if not (contract.filter and contract.keep_previous):
        return None
    tree = parse_expression(contract.filter).unnest()
    terms = list(tree.flatten()) if isinstance(tree, exp.And) else [tree]
    gaps = [_gap_condition(term, table, contract, source_columns) for term in terms]
    if not any(gaps):
        return None
    if len(terms) == 1:
        return gaps[0]
    fails_without_gap = []
    for term, gap in zip(terms, gaps, strict=True):
        holds = f"coalesce({parenthesize(term.sql(DIALECT))}, false)"
        fails_without_gap.append(f"NOT ({gap or 'false'}) AND NOT {holds}")
    return f"NOT ({any_of(fails_without_gap)})"


def _gap_condition(
    term: exp.Expr, table: TableKeys, contract: IngestionContract, source_columns: Collection[str]
) -> str | None:
    """Return SQL that is true where an event leaves out a value that a term of the filter reads."""
    keep_previous = contract.keep_previous
    assert keep_previous
    gaps = []
    for path, text in find_values_read(term, source_columns).items():
        if not _may_be_left_out(path.lower(), table, contract, source_columns):
            continue
        if None in keep_previous.when:
            gaps.append(f"{text} IS NULL")
        if keep_previous.markers:
            gaps.append(f"coalesce({text_marker_condition(text, keep_previous.markers)}, false)")
    return any_of(gaps)


def _may_be_left_out(
    path: str, table: TableKeys, contract: IngestionContract, source_columns: Collection[str]
) -> bool:
    """Tell whether an event may lack a column or field of the source, such as `after.state`.

    If `keep_previous` lists columns, an event may lack what those are computed from. Otherwise it
    may lack anything but what its key and watermark are computed from.
    """
    selected = {name.lower(): text for name, text in contract.select.items()}

    def is_input_of(column: str) -> bool:
        inputs = [column]
        if column in selected:
            inputs = list(find_values_read(parse_expression(selected[column]), source_columns))
        return any(f"{path}.".startswith(f"{name.lower()}.") for name in inputs)

    if contract.keep_previous and contract.keep_previous.columns:
        return any(is_input_of(column.lower()) for column in find_kept_columns(table, contract))
    always_sent = (*contract.merge_keys, *contract.watermarks)
    return not any(is_input_of(column.lower()) for column in always_sent)
