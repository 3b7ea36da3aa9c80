"""Decides whether a Silver table has anything to do, and whether it must compare every key.

The runner reaches Silver only through `SILVER`, at the end of this file. A table's *cursor* says
how far it has read its sources, and under which *recipe*: the settings that decide its rows. When
the recipe is edited, all rows are derived again. A *parent* is a table that a check refers to.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.recipe import Recipe, build_recipe
from dkops_assets.graph.model import Key
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.sources import Inputs, SourceTable, find_changes, open_inputs, open_source
from dkops_assets.silver.summaries import drop_old_summaries
from dkops_assets.silver.target import identity_fingerprint
from dkops_assets.state.cursors import SilverCursor, SourceCursor
from dkops_assets.state.view import (
    Plan,
    PlannedWrite,
    Planner,
    TableView,
    Waiting,
    plan_erased_deletion,
)
from dkops_assets.tables.inputs import PinnedInput, collect_write_times, pin_input
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import Remarks


def plan_silver(view: TableView[SilverCursor]) -> Plan[SilverCursor]:
    """Yield the one write that brings a Silver table up to date, unless it is already.

    Raises:
        StateError: If a rebuild would lose rows that the sources cannot give back.
        SchemaError: If a source's columns cannot fill the table's.
        DataError: If an invalid event or a failed check stops the write.
    """
    inputs = open_inputs(view)
    if isinstance(inputs, Remarks):
        yield inputs
        return view
    cursor = view.cursor or SilverCursor()
    recipe = build_recipe(view.engine.project, view.entity)
    edits = _find_edits(view)
    is_rebuild = bool(edits or view.outdated)
    # `view.edited` is the table's version at its last change by hand. `cursor.edited` is the
    # version up to which runs have written over such changes.
    was_edited_by_hand = view.cursor and view.edited > cursor.edited
    if is_rebuild and was_edited_by_hand and not view.options.full_refresh:
        raise view.loss_error("the changes that were made to its rows by hand")

    starts_over = (
        _reads_other_columns(view, cursor, inputs.sources)
        or view.options.full_refresh
        or is_rebuild
        or _has_lost_its_place(view, cursor)
    )
    has_work = _has_unread_inputs(inputs, cursor) or starts_over or view.unfinished
    if not has_work or _can_wait_for_rows(view, inputs.sources):
        return view

    source_cursors = cursor.source_cursors(len(inputs.sources))
    changes = [
        find_changes(source, None if starts_over else source_cursor)
        for source, source_cursor in zip(inputs.sources, source_cursors, strict=True)
    ]
    promotion = Promotion(view, _contract_of(view), changes, inputs.parents, edits)
    with promotion.naming_failures():
        write = yield from promotion.plan(partial(_make_next_cursor, view, recipe, inputs))
        view = yield write
    versions = {str(source.entity.key): source.table.version for source in inputs.sources}
    yield Remarks(details={"inputs": versions}, has_written=view.options.full_refresh)
    return view


def _plan_erasure(
    view: TableView[SilverCursor], condition: str, are_inherited: bool
) -> Plan[SilverCursor]:
    """Yield the writes that delete the rows of erased subjects, which meet a SQL condition.

    Args:
        are_inherited: The subjects' columns all come from the source, which loses their events too.
            Otherwise nothing will tell the next run which keys were touched, so the cursor is
            rewound, and that run derives them all.
    """
    if view.cursor and not are_inherited:
        view = yield PlannedWrite(None, view.cursor.rewound())
    return (yield plan_erased_deletion(view, condition))


def _find_waiting(view: TableView[SilverCursor]) -> Waiting:
    """Return what the next run would take up, for `dkops status`."""
    entities = view.engine.project.graph.entities
    sources = [open_source(view.engine, entities[declared.key]) for declared in view.entity.inputs]
    unread = _list_unread_sources(view, sources) + _list_changed_parents(view)
    if unread:
        return Waiting(list(dict.fromkeys(unread)))

    cursor = view.cursor
    if cursor and _find_edits(view):
        return Waiting(["its contract"])
    existing = [source for source in sources if source]
    if cursor and len(existing) == len(sources) and _reads_other_columns(view, cursor, existing):
        return Waiting([source.entity.name for source in existing])
    if view.unfinished or (cursor and cursor.is_rewound):
        return Waiting(["an unfinished write"])
    return Waiting([])


def _list_unread_sources(
    view: TableView[SilverCursor], sources: list[SourceTable | None]
) -> list[str]:
    """Return the names of the sources that have changed since the last run.

    Before the first run, a source counts only if it has rows. None in `sources` stands for a source
    that has no table yet.
    """
    cursor = view.cursor
    source_cursors = (cursor or SilverCursor()).source_cursors(len(sources))
    names = []
    for source, source_cursor in zip(sources, source_cursors, strict=True):
        if not source or source.is_fully_read(source_cursor):
            continue
        if cursor or source.table.row_count:
            names.append(source.entity.name)
    return names


def _list_changed_parents(view: TableView[SilverCursor]) -> list[str]:
    """Return the names of the parent tables that have changed since the last run."""
    cursor = view.cursor
    if not cursor:
        return []
    names = []
    for parent in view.entity.dependencies:
        # A dependency that no check refers to is a source, not a parent.
        if not parent.check:
            continue
        pinned = pin_input(view.engine, parent)
        if pinned and cursor.parents.get(str(parent.key)) != _fingerprint_parent(pinned):
            names.append(parent.key.entity)
    return names


def _explain_staleness(view: TableView[SilverCursor]) -> str | None:
    """Return why the table has rows that a rebuild would not give, or None if it has none."""
    cursor = view.cursor
    if not cursor:
        return None
    command = full_refresh_command(view.engine.project, view.entity)
    # `held` is a sentence on why keys stay in the table that the source no longer has.
    if cursor.held:
        return f"{cursor.held} The source no longer has their rows, so {command} drops them."
    if view.edited > cursor.edited:
        return (
            "Something else has changed its rows, so they may not be what its source gives. "
            f"{command} mends them."
        )
    return None


def _find_edits(view: TableView[SilverCursor]) -> set[str]:
    """Return the parts of the recipe, such as "filter", that the stored rows do not follow."""
    edits = view.edits_since_written(build_recipe(view.engine.project, view.entity))
    if _has_other_sources(view):
        return edits | {"sources"}
    return edits


def _has_other_sources(view: TableView[SilverCursor]) -> bool:
    """Tell whether the contract now names other tables than those that were read.

    The recipe cannot tell, since it leaves names out: a table that was only renamed is the same.
    """
    cursor = view.cursor
    if not (cursor and cursor.sources):
        return False
    if len(cursor.sources) != len(view.entity.inputs):
        return True
    for source_cursor, declared in zip(cursor.sources, view.entity.inputs, strict=True):
        # An empty key means that the name of the source was not recorded.
        if source_cursor.key in ("", str(declared.key)):
            continue
        table = open_table(view.engine, view.engine.project.reference_to_input(declared).place)
        if table and table.id != source_cursor.position.table:
            return True
    return False


def _has_unread_inputs(inputs: Inputs, cursor: SilverCursor) -> bool:
    """Tell whether a source or a parent table has changed since the cursor was saved."""
    if _fingerprint_parents(inputs.parents) != cursor.parents:
        return True
    pairs = zip(inputs.sources, cursor.source_cursors(len(inputs.sources)), strict=True)
    return not all(source.is_fully_read(source_cursor) for source, source_cursor in pairs)


def _has_lost_its_place(view: TableView[SilverCursor], cursor: SilverCursor) -> bool:
    """Tell whether the cursor cannot say what is new, so that every key has to be compared.

    That is so before the first run, after the cursor was rewound, and after a write that compared
    every key (`whole`) was interrupted.
    """
    if not cursor.sources or cursor.is_rewound:
        return True
    return bool(view.unfinished and view.unfinished.whole)


def _can_wait_for_rows(view: TableView[SilverCursor], sources: list[SourceTable]) -> bool:
    """Tell whether a table that was never written can stay so, because there are no rows yet.

    A table that keeps versions, as `scd2` does, cannot wait: its `_valid_from` gets its type from
    the source, in the first write.
    """
    if view.cursor or view.options.full_refresh:
        return False
    if view.table and view.table.row_count:
        return False
    if any(source.table.row_count for source in sources):
        return False
    return not _contract_of(view).traits.keeps_versions


def _reads_other_columns(
    view: TableView[SilverCursor], cursor: SilverCursor, sources: list[SourceTable]
) -> bool:
    """Tell whether the source columns that the promotion reads have changed since the last run.

    The same events give other rows once Bronze widens such a column, or gains one for which Silver
    has used a default. A cursor that has no fingerprint of the columns tells of no change.
    """
    return cursor.columns_read not in ("", _fingerprint_columns_read(view, sources))


def _fingerprint_columns_read(view: TableView[SilverCursor], sources: list[SourceTable]) -> str:
    """Return a fingerprint of the names and types of the source columns that are read."""
    columns_by_source = []
    for contract, source in zip(_contract_of(view).by_source, sources, strict=True):
        types = {name.lower(): kind.sql for name, kind in source.table.types.items()}
        names = {name.lower() for name in contract.watermarks}
        for sql in (contract.filter, *contract.select.values(), *contract.explode.values()):
            if sql:
                names |= find_column_names(sql)
        for column in view.entity.table.columns:
            if column.name.lower() in types:
                names.add(column.name.lower())
            elif column.renamed_from:
                names.add(column.renamed_from.lower())
        columns_by_source.append(sorted((name, types[name]) for name in names if name in types))
    return fingerprint(columns_by_source)


def _fingerprint_parents(parents: Mapping[Key, PinnedInput]) -> dict[str, str]:
    return {str(key): _fingerprint_parent(pinned) for key, pinned in parents.items()}


def _fingerprint_parent(parent: PinnedInput) -> str:
    """Return a text that changes whenever the rows of a parent table do."""
    return fingerprint(parent.token, parent.written_at)


def _make_next_cursor(
    view: TableView[SilverCursor], recipe: Recipe, inputs: Inputs, are_changes_known: bool
) -> SilverCursor:
    """Return the cursor of a table that has read all its inputs.

    Args:
        are_changes_known: The run derives only what changed, so what the last cursor says of the
            stored rows and the summary still holds.
    """
    source_cursors = []
    for source in inputs.sources:
        version = source.table.version
        committed_at = source.table.commit_time_of(version)
        source_cursors.append(
            SourceCursor(source.position, version, committed_at, str(source.entity.key))
        )
    cursor = SilverCursor(
        sources=tuple(source_cursors),
        recipe=recipe,
        columns_read=_fingerprint_columns_read(view, inputs.sources),
        keys=identity_fingerprint(view.entity, _contract_of(view)),
        edited=view.edited,
        whole=True,
        parents=_fingerprint_parents(inputs.parents),
        parents_written_at=collect_write_times(inputs.parents),
    )
    if not are_changes_known:
        return cursor
    last = view.cursor or SilverCursor()
    return replace(
        cursor,
        keys=last.keys,
        edited=last.edited,
        whole=False,
        summary=last.summary if last.recipe == recipe else None,
        applied=last.applied,
    )


def _contract_of(view: TableView[SilverCursor]) -> IngestionContract:
    assert view.entity.ingestion
    return view.entity.ingestion


SILVER = Planner(
    plan=plan_silver,
    waiting=_find_waiting,
    erase=_plan_erasure,
    staleness=_explain_staleness,
    tidy=drop_old_summaries,
    edits=_find_edits,
)
