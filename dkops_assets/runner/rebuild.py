"""Tells whether the next run rebuilds a Silver or Gold table, and how. `plan` says so, and the run does it."""

from dataclasses import dataclass, replace
from typing import Any

from dkops_assets.runner.planners import planner_of
from dkops_assets.state.view import TableView
from dkops_assets.tables.schema.steps import Step


@dataclass(frozen=True)
class Rebuild:
    reason: str
    replaces_columns: bool  # the stored columns cannot follow the contract, so they go in the same commit as the rows


def pending_rebuild(view: TableView[Any], steps: list[Step]) -> Rebuild | None:
    """Return the rebuild that is due, or None. `steps` lie between the stored table and its contract."""
    entity, find_edits = view.entity, planner_of(view.entity).edits
    if not find_edits or not view.table:
        return None
    loses_values = any(step.refusal for step in steps)
    if view.options.full_refresh:
        return Rebuild("a full refresh was asked for", loses_values)
    if not view.cursor:
        return None  # it is not known what the stored rows were made from
    if loses_values and view.engine.settings.platform.enforces_access and entity.table.masked:
        return None  # replacing its columns lifts their masks for a moment, so that takes --full-refresh

    edits = find_edits(view)
    if edits:
        reason = f"its recipe changed ({', '.join(sorted(edits))})"
    elif loses_values:
        reason = "its stored columns are not those of its contract"
    else:
        return None
    # Writing the stored rows again first would be wasted, unless the table keeps some of them.
    may_keep_rows = entity.output and entity.output.merge_keys and not entity.output.delete_missing
    is_written_again = any(step.rewrite for step in steps)
    return Rebuild(reason, loses_values or (is_written_again and not may_keep_rows))


def steps_of_rebuild(steps: list[Step]) -> list[Step]:
    """Return the steps as a rebuild that replaces the columns performs them: by itself, and with none refused."""
    return [replace(step, refusal=None, sql=None, shuts_out=None) for step in steps]
