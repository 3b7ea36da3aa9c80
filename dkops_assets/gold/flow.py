"""Plans the write of a SQL or Python flow, when an input's data or its recipe changed."""

from dataclasses import replace

from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.gold.frames import flow_frame
from dkops_assets.gold.slices import changed_slices, read_versions
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Key
from dkops_assets.graph.recipe import changed_keys, recipe_of
from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.view import FlowKind, Plan, PlannedWrite, TableView, Waiting, deletion_of
from dkops_assets.tables.pinned import Pinned, pin, place_of
from dkops_assets.tables.screening import screen
from dkops_assets.tables.write import GONE, Append, Merge, Replace, Write
from dkops_assets.validation.rules import rows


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
    is_due = options.full_refresh or view.unfinished or (options.scheduled and entity.schedule)
    if is_due or is_ahead or (cursor.inputs, cursor.recipe) != (old.inputs, old.recipe):
        view.outcome.details["inputs"] = {str(key): pinned.version for key, pinned in inputs.items()}
        view = yield _planned(view, inputs, cursor)
    if (kept := (view.cursor or old).kept) and entity.output and entity.output.delete_missing is None:
        view.warn(
            f'The table keeps {rows(kept)} whose keys the flow no longer gives. Set "delete_missing" in '
            f"{view.contract_file}: true deletes such rows, and false keeps them without this warning. "
            f"{full_refresh_command(view.engine.project, entity)} drops them once."
        )
    return view


def _planned(view: TableView[GoldCursor], inputs: dict[Key, Pinned], cursor: GoldCursor) -> PlannedWrite:
    engine, entity, output = view.engine, view.entity, view.entity.output
    assert output
    merge = Merge(output.merge_keys, deletes_missing=bool(output.delete_missing)) if output.merge_keys else None
    stored, known = None if view.options.full_refresh else view.table, engine.project.graph.known
    hidden = {name for key in entity.upstream if key in known for name in known[key].table.masked}
    slices = changed_slices(view, inputs, cursor) if entity.slice_by else None
    if slices and not slices.values:
        return PlannedWrite(None, cursor)
    frames = {source.key: inputs[source.key].frame() for source in entity.inputs}
    sliced = {source.key: sql for source in entity.inputs if (sql := entity.slice_of(source))}
    frames |= {key: slices.rows_of(frames[key], sql) for key, sql in sliced.items()} if slices else {}
    with flow_frame(engine.spark, entity, frames) as frame:
        mode = merge or Replace(slices.condition if slices else None)
        write = screen(entity, frame, mode, stored, view.staging, view.outcome, hidden, inputs)
    if sliced:
        view.outcome.rows_read = sum(frames[key].count() for key in sliced)
    if slices:
        view.outcome.details["slices"] = len(slices.values)
        return PlannedWrite(replace(write, stale_rejects=slices.rejects(engine)), cursor)
    write = replace(write, stale_rejects="true")
    if not view.table and not view.options.full_refresh:
        return PlannedWrite(replace(write, mode=Append()), cursor)  # there is nothing to look for in a new table
    if not merge or not stored:
        return PlannedWrite(replace(write, mode=Replace()), cursor)
    return _upsert(view, write, merge, cursor)


def _upsert(view: TableView[GoldCursor], write: Write, merge: Merge, cursor: GoldCursor) -> PlannedWrite:
    """A changed recipe rebuilds the table, unless that would drop rows that the upsert keeps."""
    assert view.table and view.entity.output and write.rows is not None
    earlier = [other for other in (view.cursor, view.unfinished) if other]
    changed = {key for other in earlier for key in changed_keys(other.recipe, cursor.recipe)} - {"delete_missing"}
    is_mixed, edited = bool(changed) or any(other.mixed for other in earlier), min([o.edited for o in earlier] or [-1])
    is_edited, kept = bool(earlier) and view.edited > edited, 0
    is_unknown = not earlier and view.table.row_count > 0
    if not merge.deletes_missing and (is_mixed or is_edited or is_unknown or view.entity.output.delete_missing is None):
        keys = [quote_name(key) for key in merge.keys]
        kept = join_on(view.table.frame().selectExpr(*keys), write.rows, merge.keys, "left_anti").count()
    if kept and is_unknown:
        view.warn(
            f"Its state was lost, so it is not known whether the {rows(kept)} that it keeps follow today's code. "
            f"{full_refresh_command(view.engine.project, view.entity)} rebuilds it without them."
        )
    # A merge can neither remove rows that share a key nor clear a column that the result lacks.
    lacks_columns = bool({*map(str.lower, view.table.types)} - {*map(str.lower, write.types)})
    if not kept and (is_edited or "merge_keys" in changed or (is_mixed and lacks_columns)):
        return PlannedWrite(replace(write, mode=Replace()), cursor)
    marked = write.rows.selectExpr("*", f"false AS {GONE}")  # by which the log shows that the merge is ours
    after = replace(cursor, kept=kept, mixed=is_mixed and kept > 0, edited=edited if is_edited else cursor.edited)
    return PlannedWrite(replace(write, rows=marked), after)


def _plan_erasure(view: TableView[GoldCursor], condition: str, are_inherited: bool) -> Plan[GoldCursor]:
    if view.cursor and view.cursor.kept:  # so that the next run counts them again
        view = yield PlannedWrite(None, view.cursor.rewound())
    return (yield deletion_of(view, condition))


def _staleness(view: TableView[GoldCursor]) -> str | None:
    cursor, command = view.cursor, full_refresh_command(view.engine.project, view.entity)
    if cursor and cursor.mixed:
        return (
            f"Its code or contract changed, and it keeps {rows(cursor.kept)} from before, whose keys the flow "
            f"no longer gives. {command} rebuilds it without them."
        )
    if cursor and view.edited > cursor.edited:
        return f"Something else has changed its rows, so they may not be what its inputs give. {command} mends them."
    return None


def _waiting(view: TableView[GoldCursor]) -> Waiting:
    engine, cursor = view.engine, view.cursor
    pinned = {source.key: pin(engine, *place_of(engine, source)) for source in view.entity.dependencies}
    ahead = [key.entity for key, now in pinned.items() if now and not (cursor or GoldCursor()).has_read(key, now)]
    is_edited = cursor and cursor.recipe != recipe_of(engine.project, view.entity)
    return Waiting(ahead or (["its contract"] if is_edited else []))


GOLD = FlowKind(plan_gold, _waiting, _plan_erasure, _staleness)
