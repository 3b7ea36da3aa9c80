"""Decides whether a Silver table has anything to do, and how much, and tells when it is stale."""

from dataclasses import replace

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.recipe import Recipe, changed_keys, recipe_of
from dkops_assets.silver.history import drop_old_summaries
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.source import Changes, SourceTable, changes_since, open_source
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import FlowKind, Plan, TableView, Waiting

# A change to one of these reaches all rows at once, unless that would also apply one that waits for a full refresh.
_APPLIED_AT_ONCE = {"columns", "metadata", "max_delete_fraction", "partitions", "merge_schema"}
_APPLIED_WITH_THEM = {"nullable", "primary_key", "on_invalid", "checks"}


def plan_silver(view: TableView[SilverCursor]) -> Plan[SilverCursor]:
    contract, upstream = _contract(view), _upstream(view)
    if not (source := open_source(view.engine, upstream)):
        view.lacks_input(upstream.name, upstream.place)
        return view
    old, recipe = view.cursor or SilverCursor(), recipe_of(view.engine.project, view.entity)
    starts_over = view.options.full_refresh or _starts_over(view, old, recipe)
    if not (starts_over or view.unfinished or not source.is_read_by(old)) or _can_wait(view, source):
        return view
    promotion = Promotion(view, contract, Changes(source) if starts_over else changes_since(source, old))
    with promotion.naming_failures():
        view = yield promotion.plan(lambda changes: _next_cursor(view, old, recipe, changes))
    view.outcome.details["inputs"] = {str(upstream.key): source.table.version}
    if view.options.full_refresh:
        view.outcome.status = "written"
    return view


def _contract(view: TableView[SilverCursor]) -> IngestionContract:
    assert view.entity.ingestion
    return view.entity.ingestion


def _upstream(view: TableView[SilverCursor]) -> Entity:
    return view.engine.project.graph.entities[view.entity.inputs[0].key]


def _starts_over(view: TableView[SilverCursor], old: SilverCursor, recipe: Recipe) -> bool:
    changed = changed_keys(old.recipe, recipe)
    if old.source is None or "strategy" in changed or (view.unfinished and view.unfinished.whole):
        return True
    # A check that is new to the table would take accepted events out of it.
    checks = (check.expr for check in view.entity.table.checks if check.on_failure != "warn")
    is_new_check = any(old.checks_since.get(check) != 0 for check in checks)
    allowed = _APPLIED_AT_ONCE | _APPLIED_WITH_THEM - ({"checks"} if is_new_check else set())
    return bool(changed & _APPLIED_AT_ONCE) and changed <= allowed


def _can_wait(view: TableView[SilverCursor], source: SourceTable) -> bool:
    has_rows = (
        view.cursor or view.options.full_refresh or source.table.row_count or (view.table and view.table.row_count)
    )
    return not has_rows and not _contract(view).traits.keeps_versions  # versions take their type from the source


def _next_cursor(view: TableView[SilverCursor], old: SilverCursor, recipe: Recipe, changes: Changes) -> SilverCursor:
    contract, source = _contract(view), changes.source
    new = SilverCursor(
        source=source.position,
        seen_version=source.table.version,
        seen_at=source.table.time_of(source.table.version),
        recipe=recipe,
        last_recipe=fingerprint(recipe),
        keys=fingerprint(contract.strategy, contract.merge_keys),
        edited=view.edited,
        whole=True,
        checks_since=_checks_since(view, old, source),
    )
    if not changes.are_known:
        return new
    is_edited = bool(changed_keys(old.recipe, recipe))
    return replace(
        new,
        recipe=old.recipe if is_edited else recipe,
        mixed=is_edited or _is_mixed(view, old),
        keys=old.keys,
        edited=old.edited,
        whole=False,
        summary=old.summary if old.last_recipe == new.last_recipe else None,
        applied=old.applied,
    )


def _checks_since(view: TableView[SilverCursor], old: SilverCursor, source: SourceTable) -> dict[str, int]:
    """Only a full refresh lets a check judge the events that were accepted before it was added."""
    checks = [check.expr for check in view.entity.table.checks if check.on_failure != "warn"]
    if view.options.full_refresh or (old.source and old.source.table != source.position.table):
        return dict.fromkeys(checks, 0)
    known = (view.unfinished if view.unfinished and view.unfinished.whole else old).checks_since
    return {check: known.get(check, old.source.written if old.source else 0) for check in checks}


def _is_mixed(view: TableView[SilverCursor], cursor: SilverCursor) -> bool:
    """A merge that was never seen to land may have landed all the same."""
    return cursor.mixed or bool(view.unfinished and view.unfinished.mixed)


def _staleness(view: TableView[SilverCursor]) -> str | None:
    project, cursor = view.engine.project, view.cursor
    recipe = recipe_of(project, view.entity)
    if not cursor or _starts_over(view, cursor, recipe):
        return None
    command = full_refresh_command(project, view.entity)
    if changed := changed_keys(cursor.recipe, recipe):
        return (
            f"A change to its contracts ({', '.join(sorted(changed))}) decides how rows are derived, and only keys "
            f"that arrive from now on follow it. Run {command} to apply it to all."
        )
    if _is_mixed(view, cursor):
        return f"Some rows were derived under an edit of its contracts that was reverted. Run {command} to mend them."
    if any(cursor.checks_since.values()):
        return f"It holds events that were accepted before one of its checks was added. {command} judges them too."
    if cursor.held:
        return f"{cursor.held} The source no longer has their rows, so {command} drops them."
    if view.edited > cursor.edited:
        return f"Something else has changed its rows, so they may not be what its source gives. {command} mends them."
    return None


def _waiting(view: TableView[SilverCursor]) -> Waiting:
    source, cursor = open_source(view.engine, _upstream(view)), view.cursor
    if source and not (cursor and source.is_read_by(cursor)) and (cursor or source.table.row_count):
        return Waiting([source.entity.name])
    is_edited = cursor and _starts_over(view, cursor, recipe_of(view.engine.project, view.entity))
    return Waiting(["its contract"] if is_edited else [])


SILVER = FlowKind(plan_silver, _waiting, _staleness, drop_old_summaries)
