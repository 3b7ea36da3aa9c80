"""Tells whether the next run rebuilds a Silver or Gold table, and how.

`dkops plan` shows the answer, and `flow_run.py` acts on it. A *rebuild* computes the whole table
again from its inputs. A *step* is one change that brings the stored table's columns or properties
in line with its contract. A step with a `refusal` would lose values, so only a rebuild can make it.

A table's *recipe* is the parts of its contracts and code that decide its rows. Its *cursor* records
how far its inputs have been read, and under which recipe.
"""

from dataclasses import dataclass, replace
from typing import Any

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.view import TableView
from dkops_assets.tables.schema.steps import Step


@dataclass(frozen=True)
class Rebuild:
    """A rebuild that is due.

    Attributes:
        reason: Why, in words that follow "because".
        replaces_columns: The stored columns are not migrated. They are replaced, in the same
            commit as the rows.
    """

    reason: str
    replaces_columns: bool


def find_pending_rebuild(view: TableView[Any], steps: list[Step]) -> Rebuild | None:
    """Return the rebuild that the table's next run would make, or None if it would make none.

    Args:
        view: The table, its cursor and the run's options.
        steps: The steps that lie between the stored table and its contract.
    """
    entity = view.entity
    find_edits = planner_of(entity).edits
    if not find_edits or not view.table:  # Bronze has no recipe, and is never rebuilt.
        return None
    loses_values = any(step.refusal for step in steps)
    if view.options.full_refresh:
        return Rebuild("a full refresh was asked for", replaces_columns=loses_values)
    if not view.cursor:
        return None  # It is not known what the stored rows were made from.
    if loses_values and would_lift_masks(view.engine, entity):
        return None  # The migration is then refused, and its error names `--full-refresh`.

    edits = find_edits(view)
    if edits:
        reason = f"its recipe changed ({', '.join(sorted(edits))})"
    elif loses_values:
        reason = "its stored columns are not those of its contract"
    else:
        return None
    # A step that writes the stored rows again is wasted, unless the table keeps some of them.
    may_keep_rows = entity.output and entity.output.may_keep_missing_rows
    has_wasted_rewrite = any(step.rewrite for step in steps) and not may_keep_rows
    return Rebuild(reason, replaces_columns=loses_values or has_wasted_rewrite)


def would_lift_masks(engine: Engine, entity: Entity) -> bool:
    """Tell whether replacing the table's columns would show masked values for a moment.

    On Databricks, a column's mask goes with the column, and is set again only after the commit.
    So a run does not replace such columns by its own choice. `--full-refresh` can make it do so.
    """
    return engine.settings.platform.enforces_access and bool(entity.table.masked)


def steps_of_rebuild(steps: list[Step]) -> list[Step]:
    """Return the steps as `dkops plan` shows them for a rebuild that replaces the columns.

    Such a rebuild makes every change by its one commit, so no step has SQL and none is refused.
    """
    return [replace(step, refusal=None, sql=None, shuts_out=None) for step in steps]
