"""Protects kept rows: those that an upsert left in its table though the flow no longer gave them.

No input can give such rows back, so neither a run nor a rebuild drops them unasked. That also holds
after the contract has changed to another mode, which is why every mode uses this file.
"""

from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.view import TableView


def refuse_losing_kept_rows(view: TableView[GoldCursor]) -> None:
    """Check that all the table's rows may be replaced. `--full-refresh` always allows that.

    Raises:
        StateError: The table may hold kept rows.
    """
    table = view.table or view.outdated
    if view.options.full_refresh or not table:
        return
    if _may_hold_kept_rows(view) and table.row_count:
        raise view.loss_error("the rows that it keeps from earlier runs")


def has_undecided_rows(view: TableView[GoldCursor]) -> bool:
    """Tell whether the table holds kept rows, while its contract does not say to keep or drop them.

    The flow is then due even if nothing changed, so that the run asks the user to choose.
    """
    cursor = view.cursor
    output = view.entity.output
    return bool(cursor and cursor.kept and output and output.delete_missing is None)


def _may_hold_kept_rows(view: TableView[GoldCursor]) -> bool:
    """Tell by the cursors whether rows were kept, or by the contract if the state was lost."""
    cursors = view.possible_cursors()
    if cursors:
        # `kept` is None if the rows were not counted, so there may be some.
        return any(cursor.kept != 0 for cursor in cursors)
    output = view.entity.output
    return bool(output and output.keeps_missing_rows)
