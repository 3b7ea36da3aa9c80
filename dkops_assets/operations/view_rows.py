"""Reads the first rows of a view, for `dkops show`."""

from typing import Any

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.state.masks import select_with_masks
from dkops_assets.tables.files.python_rows import to_python_rows
from dkops_assets.tables.reader import pin_existing_view


def read_view_rows(
    engine: Engine, view: Entity, limit: int
) -> tuple[list[str], list[dict[str, Any]], int]:
    """Evaluate a view, and return its columns, up to `limit` rows, and the number of all its rows.

    Masked values are '***'.

    Raises:
        StateError: One of the view's inputs has no table yet.
    """
    with engine.errors_of(view):
        frame = pin_existing_view(engine, view).frame()
        shown = frame.selectExpr(*select_with_masks(engine, view, frame.columns)).limit(limit)
        rows = to_python_rows(shown.toArrow(), engine.settings.project.timezone)
        row_count = len(rows) if len(rows) < limit else frame.count()
        return frame.columns, rows, row_count
