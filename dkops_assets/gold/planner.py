"""Plans the write of a SQL or Python flow, when an input's data or the flow's recipe has changed.

The runner reaches this file through `GOLD`, at its end. The *cursor* says which data of each input
the table was built from, and under which *recipe*: its contract, its code and the time zone.
Whatever depends on the output's `mode` is left to that mode's class in `modes/`.
"""

from dataclasses import replace
from pathlib import Path

from dkops_assets.gold.frames import evaluate_flow
from dkops_assets.gold.masked_copies import mark_masked_columns, refuse_unmasked_copies
from dkops_assets.gold.modes.base import OutputMode
from dkops_assets.gold.modes.kept_rows import has_undecided_rows
from dkops_assets.gold.modes.registry import MODES
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.recipe import Recipe, build_recipe
from dkops_assets.graph.flows.user_modules import module_digests
from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.view import (
    Plan,
    PlannedWrite,
    Planner,
    TableView,
    Waiting,
    plan_erased_deletion,
)
from dkops_assets.tables.inputs import collect_write_times, pin_input
from dkops_assets.tables.screening import screen_frame
from dkops_assets.tables.write import Append
from dkops_assets.validation.outcome import Remarks


def plan_gold(view: TableView[GoldCursor]) -> Plan[GoldCursor]:
    """Yield the write that brings a flow's table up to date, if one is due.

    Args:
        view: The table and its cursor as the run found them.

    Returns:
        The view after the write.
    """
    entity = view.entity
    inputs = view.pin_inputs(entity.dependencies)
    if isinstance(inputs, Remarks):  # An input has no table yet.
        return (yield inputs)

    assert entity.output
    recipe = build_recipe(view.engine.project, entity)
    mode = MODES[entity.output.mode](view, inputs, _compare_recipe(view, recipe))
    # The cursor for after the write. An input's `token` is a text that changes with its data.
    cursor = GoldCursor(
        inputs={str(key): pinned.token for key, pinned in inputs.items()},
        written_at=collect_write_times(inputs),
        recipe=recipe,
        edited=view.edited,
        versions=mode.describe_input_versions(),
    )
    if not _is_due(mode, cursor):
        return view

    yield Remarks(details={"inputs": {str(key): pinned.version for key, pinned in inputs.items()}})
    yield mode.prepare(cursor)
    if mode.is_flow_needed():
        return (yield from _run_flow(mode, cursor))
    # The flow does not run, so the modules that it loaded last time still count.
    previous = view.cursor or cursor
    return (yield PlannedWrite(None, replace(cursor, modules=previous.modules)))


def _is_due(mode: OutputMode, cursor: GoldCursor) -> bool:
    """Tell whether the table must be written, given the cursor that a write would leave.

    Besides a request, an edit or new data, two things make it due: an interrupted write, and rows
    that an upsert has kept while its contract does not say whether to keep or drop them.
    """
    view = mode.view
    previous = view.cursor or GoldCursor()
    is_asked_for = view.options.full_refresh or (view.options.scheduled and view.entity.schedule)
    is_edited = cursor.recipe != previous.recipe or mode.edits or view.outdated
    has_read_all = all(previous.has_read(key, pinned) for key, pinned in mode.inputs.items())
    has_new_inputs = not has_read_all or cursor.inputs != previous.inputs
    return bool(
        is_asked_for or is_edited or has_new_inputs or view.unfinished or has_undecided_rows(view)
    )


def _run_flow(mode: OutputMode, cursor: GoldCursor) -> Plan[GoldCursor]:
    """Run the flow on its inputs, validate the result, and yield its write with `cursor`."""
    view = mode.view
    engine = view.engine
    entity = view.entity
    whole_frames = {source.key: mode.inputs[source.key].frame() for source in entity.inputs}
    frames = mode.narrow_inputs(whole_frames)
    marked_frames = mark_masked_columns(engine, entity, frames)
    loaded_modules: set[Path] = set()
    with evaluate_flow(engine.spark, entity, marked_frames, loaded_modules) as result:
        screened = screen_frame(
            entity,
            refuse_unmasked_copies(entity, result),
            mode.write_mode(),
            mode.binding_table(),
            view.staging,
            mode.inputs,
        )
    # The mode says what counts as read. Counting may fail, so all else is reported first.
    yield replace(screened.remarks, rows_read=0)
    yield Remarks(rows_read=mode.count_rows_read(frames, screened.remarks.rows_read))

    cursor = replace(cursor, modules=module_digests(engine.settings.root, loaded_modules))
    write = replace(screened.write, stale_rejects="true")  # Its rejects replace all earlier ones.
    is_new_table = not (view.table or view.outdated or view.options.full_refresh)
    if is_new_table:  # There are no stored rows to match or replace.
        return (yield PlannedWrite(replace(write, mode=Append()), cursor))
    return (yield mode.plan_write(write, cursor))


def _find_edits(view: TableView[GoldCursor]) -> set[str]:
    """Return the parts of the flow's recipe, such as "sql", that changed since its last write."""
    return _compare_recipe(view, build_recipe(view.engine.project, view.entity))


def _compare_recipe(view: TableView[GoldCursor], recipe: Recipe) -> set[str]:
    """Return the parts of today's `recipe` that changed since the table's last write.

    Python can import a module by a computed name, which the recipe cannot see. So "python" also
    counts as edited if one of the modules that the last run really loaded has changed.
    """
    edits = view.edits_since_written(recipe)
    root = view.engine.settings.root
    for cursor in view.possible_cursors():
        files = [root / name for name in cursor.modules]
        if cursor.modules != module_digests(root, files):
            edits.add("python")
    return edits


def _plan_erasure(
    view: TableView[GoldCursor], condition: str, are_inherited: bool
) -> Plan[GoldCursor]:
    """Yield the deletion of erased subjects' rows, which are those that meet a SQL condition.

    `are_inherited` is part of every planner's signature, and matters only to Silver.
    """
    if view.cursor and view.cursor.kept:
        # Rows that an upsert has kept may be among them. Make the next run count those again.
        view = yield PlannedWrite(None, view.cursor.rewound())
    return (yield plan_erased_deletion(view, condition))


def _explain_staleness(view: TableView[GoldCursor]) -> str | None:
    """Return a warning if the table's rows were changed by hand since it was built, else None.

    `view.edited` is the table's version at its last such change, and `cursor.edited` the version up
    to which runs have written over them.
    """
    cursor = view.cursor
    if not cursor or view.edited <= cursor.edited:
        return None
    command = full_refresh_command(view.engine.project, view.entity)
    return (
        "Something else has changed its rows, so they may not be what its inputs give. "
        f"{command} mends them."
    )


def _find_waiting(view: TableView[GoldCursor]) -> Waiting:
    """Return what the next run would take up: the inputs with new data, or else another reason."""
    cursor = view.cursor
    inputs = {source.key: pin_input(view.engine, source) for source in view.entity.dependencies}
    last_read = cursor or GoldCursor()
    unread = [
        key.entity
        for key, pinned in inputs.items()
        if pinned and not last_read.has_read(key, pinned)
    ]
    if unread:
        return Waiting(unread)
    if not cursor:
        # If the flow has inputs, then none has a table yet, and a run would only wait for them.
        return Waiting([] if inputs else ["its first run"])
    recipe = build_recipe(view.engine.project, view.entity)
    if cursor.recipe != recipe or _compare_recipe(view, recipe):
        return Waiting(["its contract"])
    # A cursor without inputs was rewound, to make the flow run again.
    if view.unfinished or cursor.inputs is None:
        return Waiting(["an unfinished write"])
    if set(cursor.inputs) != {str(key) for key in inputs}:
        return Waiting(["its contract"])
    return Waiting([])


GOLD = Planner(
    plan=plan_gold,
    waiting=_find_waiting,
    erase=_plan_erasure,
    staleness=_explain_staleness,
    edits=_find_edits,
)
