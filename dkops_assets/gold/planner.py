"""Plans the write of a SQL or Python flow, when an input's data or its recipe changed."""

from dataclasses import replace
from pathlib import Path

from dkops_assets.gold.frames import flow_frame
from dkops_assets.gold.masked_copies import mark_masked_columns, refuse_unmasked_copies
from dkops_assets.gold.modes.slices import changed_slices, read_versions
from dkops_assets.gold.modes.upsert import Upsert, refuse_losing_kept_rows
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.recipe import Recipe, recipe_of
from dkops_assets.graph.flows.user_modules import module_digests
from dkops_assets.graph.model import Key
from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.view import Plan, PlannedWrite, Planner, TableView, Waiting, deletion_of
from dkops_assets.tables.inputs import Pinned, pin_input
from dkops_assets.tables.screening import screen
from dkops_assets.tables.write import Append, Replace


def plan_gold(view: TableView[GoldCursor]) -> Plan[GoldCursor]:
    entity, options, old = view.entity, view.options, view.cursor or GoldCursor()
    if (inputs := view.pinned(entity.dependencies)) is None:
        return view
    cursor = GoldCursor(
        inputs={str(key): pinned.token for key, pinned in inputs.items()},
        written_at={str(key): pinned.written_at for key, pinned in inputs.items()},
        recipe=recipe_of(view.engine.project, entity),
        edited=view.edited,
        versions=read_versions(entity, inputs),
    )
    is_ahead = not all(old.has_read(key, pinned) for key, pinned in inputs.items())
    is_scheduled = options.scheduled and entity.schedule
    edits = _edits_since_written(view, cursor.recipe)
    is_edited = cursor.recipe != old.recipe or edits or view.outdated
    lacks_a_choice = old.kept and entity.output and entity.output.delete_missing is None
    is_due = options.full_refresh or view.unfinished or is_scheduled or is_edited or lacks_a_choice
    if is_due or is_ahead or cursor.inputs != old.inputs:
        view.outcome.details["inputs"] = {
            str(key): pinned.version for key, pinned in inputs.items()
        }
        view = yield _planned(view, inputs, cursor, edits)
    return view


def _planned(
    view: TableView[GoldCursor], inputs: dict[Key, Pinned], cursor: GoldCursor, edits: set[str]
) -> PlannedWrite:
    engine, entity, output = view.engine, view.entity, view.entity.output
    assert output
    upsert = Upsert(view, edits) if output.merge_keys else None
    if not upsert:
        refuse_losing_kept_rows(view)
    stored = upsert.stored if upsert else view.table
    if view.options.full_refresh or view.outdated or (edits and not upsert):
        stored = None  # neither its rows nor its types bind the result
    slices = changed_slices(view, inputs, cursor, edits) if entity.slice_by else None
    if slices and not slices.values:
        return PlannedWrite(None, replace(cursor, modules=(view.cursor or cursor).modules))
    frames = {source.key: inputs[source.key].frame() for source in entity.inputs}
    sliced = {source.key: sql for source in entity.inputs if (sql := entity.slice_of(source))}
    frames |= (
        {key: slices.rows_of(frames[key], sql) for key, sql in sliced.items()} if slices else {}
    )
    loaded: set[Path] = set()
    with flow_frame(
        engine.spark, entity, mark_masked_columns(engine, entity, frames), loaded
    ) as result:
        frame = refuse_unmasked_copies(entity, result)
        mode = upsert.mode if upsert else Replace(slices.condition if slices else None)
        write = screen(entity, frame, mode, stored, view.staging, view.outcome, pinned=inputs)
    cursor = replace(cursor, modules=module_digests(engine.settings.root, loaded))
    if sliced:
        view.outcome.rows_read = sum(frames[key].count() for key in sliced)
    if slices:
        view.outcome.details["slices"] = len(slices.values)
        return PlannedWrite(replace(write, stale_rejects=slices.rejects(engine)), cursor)
    write = replace(write, stale_rejects="true")
    if not (view.table or view.outdated or view.options.full_refresh):
        return PlannedWrite(
            replace(write, mode=Append()), cursor
        )  # there is nothing to look for in a new table
    if upsert:
        return upsert.planned(write, cursor)
    return PlannedWrite(replace(write, mode=Replace()), cursor)


def _edits(view: TableView[GoldCursor]) -> set[str]:
    return _edits_since_written(view, recipe_of(view.engine.project, view.entity))


def _edits_since_written(view: TableView[GoldCursor], recipe: Recipe) -> set[str]:
    """Return the parts of today's recipe that were edited, counting the modules that the last run loaded."""
    edits = view.edits_since_written(recipe)
    root = view.engine.settings.root
    for cursor in filter(None, (view.cursor, view.unfinished)):
        if cursor.modules != module_digests(root, (root / name for name in cursor.modules)):
            edits.add("python")
    return edits


def _plan_erasure(
    view: TableView[GoldCursor], condition: str, are_inherited: bool
) -> Plan[GoldCursor]:
    if view.cursor and view.cursor.kept:  # so that the next run counts them again
        view = yield PlannedWrite(None, view.cursor.rewound())
    return (yield deletion_of(view, condition))


def _staleness(view: TableView[GoldCursor]) -> str | None:
    cursor, command = view.cursor, full_refresh_command(view.engine.project, view.entity)
    if cursor and view.edited > cursor.edited:
        return f"Something else has changed its rows, so they may not be what its inputs give. {command} mends them."
    return None


def _waiting(view: TableView[GoldCursor]) -> Waiting:
    engine, cursor = view.engine, view.cursor
    pinned = {source.key: pin_input(engine, source) for source in view.entity.dependencies}
    ahead = [
        key.entity
        for key, now in pinned.items()
        if now and not (cursor or GoldCursor()).has_read(key, now)
    ]
    if ahead:
        return Waiting(ahead)
    if not cursor:
        return Waiting([] if pinned else ["its first run"])
    recipe = recipe_of(engine.project, view.entity)
    if cursor.recipe != recipe or _edits_since_written(view, recipe):
        return Waiting(["its contract"])
    if view.unfinished or cursor.inputs is None:
        return Waiting(["an unfinished write"])
    return Waiting([] if set(cursor.inputs) == set(map(str, pinned)) else ["its contract"])


GOLD = Planner(plan_gold, _waiting, _plan_erasure, _staleness, edits=_edits)
