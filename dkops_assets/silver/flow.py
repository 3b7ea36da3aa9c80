"""Decides whether a Silver table has anything to do, and how much, and tells when it is stale."""

from collections.abc import Mapping
from dataclasses import replace

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Key
from dkops_assets.graph.recipe import Recipe, changed_keys, recipe_of
from dkops_assets.silver.history import drop_old_summaries
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.source import Inputs, SourceTable, changes_since, open_inputs, open_source
from dkops_assets.silver.target import identity_fingerprint
from dkops_assets.state.cursors import SilverCursor, SourceCursor
from dkops_assets.state.view import FlowKind, Plan, PlannedWrite, TableView, Waiting, deletion_of
from dkops_assets.tables.pinned import Pinned, pin, place_of

# A change to one of these reaches all rows at once, unless that would also apply one that waits for a full refresh.
_APPLIED_AT_ONCE = {"columns", "metadata", "max_delete_fraction", "partitions", "merge_schema"}
_APPLIED_WITH_THEM = {"nullable", "primary_key", "on_invalid", "checks"}


def plan_silver(view: TableView[SilverCursor]) -> Plan[SilverCursor]:
    if not (inputs := open_inputs(view)):
        return view
    old, recipe = view.cursor or SilverCursor(), recipe_of(view.engine.project, view.entity)
    read = list(zip(inputs.sources, old.of_sources(len(inputs.sources)), strict=True))
    starts_over = view.options.full_refresh or _starts_over(view, old, recipe)
    has_news = _tokens(inputs.parents) != old.parents or not all(source.is_read_by(cursor) for source, cursor in read)
    if not (starts_over or view.unfinished or has_news) or _can_wait(view, inputs.sources):
        return view
    changes = [changes_since(source, None if starts_over else cursor) for source, cursor in read]
    promotion = Promotion(view, _contract(view), changes, inputs.parents)
    with promotion.naming_failures():
        view = yield promotion.plan(lambda are_known: _next_cursor(view, old, recipe, inputs, are_known))
    view.outcome.details["inputs"] = {str(source.entity.key): source.table.version for source in inputs.sources}
    if view.options.full_refresh:
        view.outcome.status = "written"
    return view


def _plan_erasure(view: TableView[SilverCursor], condition: str, are_inherited: bool) -> Plan[SilverCursor]:
    """If the source keeps the events, nothing tells which keys they touched, so all are derived again."""
    if view.cursor and not are_inherited:
        view = yield PlannedWrite(None, view.cursor.rewound())
    return (yield deletion_of(view, condition))


def _contract(view: TableView[SilverCursor]) -> IngestionContract:
    assert view.entity.ingestion
    return view.entity.ingestion


def _tokens(parents: Mapping[Key, Pinned]) -> dict[str, str]:
    return {str(key): fingerprint(pinned.token, pinned.written_at) for key, pinned in parents.items()}


def _starts_over(view: TableView[SilverCursor], old: SilverCursor, recipe: Recipe) -> bool:
    changed = changed_keys(old.recipe, recipe)
    if (
        not old.sources
        or old.is_rewound
        or changed & {"strategy", "explode"}
        or (view.unfinished and view.unfinished.whole)
    ):
        return True
    # A check that is new to the table would take accepted events out of it.
    checks = (check.condition for check in view.entity.table.checks if check.on_failure != "warn")
    is_new_check = any(source.checks_since.get(check) != 0 for check in checks for source in old.sources)
    allowed = _APPLIED_AT_ONCE | _APPLIED_WITH_THEM - ({"checks"} if is_new_check else set())
    return bool(changed & _APPLIED_AT_ONCE) and changed <= allowed


def _can_wait(view: TableView[SilverCursor], sources: list[SourceTable]) -> bool:
    tables = [view.table, *(source.table for source in sources)]
    has_rows = view.cursor or view.options.full_refresh or any(table and table.row_count for table in tables)
    return not has_rows and not _contract(view).traits.keeps_versions  # versions take their type from the source


def _next_cursor(
    view: TableView[SilverCursor], old: SilverCursor, recipe: Recipe, inputs: Inputs, are_known: bool
) -> SilverCursor:
    new = SilverCursor(
        sources=tuple(
            SourceCursor(
                source.position,
                source.table.version,
                source.table.time_of(source.table.version),
                _checks_since(view, old, source),
            )
            for source in inputs.sources
        ),
        recipe=recipe,
        last_recipe=fingerprint(recipe),
        keys=identity_fingerprint(view.entity, _contract(view)),
        edited=view.edited,
        whole=True,
        parents=_tokens(inputs.parents),
    )
    if not are_known:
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
    checks = [check.condition for check in view.entity.table.checks if check.on_failure != "warn"]

    def within(cursor: SilverCursor) -> SourceCursor | None:
        return next((own for own in cursor.sources if own.position.table == source.position.table), None)

    if view.options.full_refresh or not (before := within(old)):
        return dict.fromkeys(checks, 0)
    known = (within(view.unfinished) if view.unfinished and view.unfinished.whole else None) or before
    return {check: known.checks_since.get(check, before.position.written) for check in checks}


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
    if any(since for source in cursor.sources for since in source.checks_since.values()):
        return f"It holds events that were accepted before one of its checks was added. {command} judges them too."
    if cursor.held:
        return f"{cursor.held} The source no longer has their rows, so {command} drops them."
    if view.edited > cursor.edited:
        return f"Something else has changed its rows, so they may not be what its source gives. {command} mends them."
    return None


def _waiting(view: TableView[SilverCursor]) -> Waiting:
    engine, entity, cursor = view.engine, view.entity, view.cursor
    sources = [open_source(engine, engine.project.graph.entities[source.key]) for source in entity.inputs]
    ahead = [
        source.entity.name
        for source, read in zip(sources, (cursor or SilverCursor()).of_sources(len(sources)), strict=True)
        if source and not source.is_read_by(read) and (cursor or source.table.row_count)
    ]
    for parent in (source for source in entity.dependencies if source.check and cursor):
        pinned = pin(engine, *place_of(engine, parent))
        if cursor and pinned and not _tokens({parent.key: pinned}).items() <= cursor.parents.items():
            ahead.append(parent.key.entity)
    if ahead:
        return Waiting(list(dict.fromkeys(ahead)))
    is_edited = cursor and _starts_over(view, cursor, recipe_of(view.engine.project, view.entity))
    return Waiting(["its contract"] if is_edited else [])


SILVER = FlowKind(plan_silver, _waiting, _plan_erasure, _staleness, drop_old_summaries)
