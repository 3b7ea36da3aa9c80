"""Decides whether a Silver table has anything to do, and how much. An edit of its recipe derives all rows again."""

from collections.abc import Mapping
from dataclasses import replace

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.recipe import Recipe, recipe_of
from dkops_assets.graph.model import Key
from dkops_assets.graph.sql.parser import names_read
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.sources import Inputs, SourceTable, changes_since, open_inputs, open_source
from dkops_assets.silver.summaries import drop_old_summaries
from dkops_assets.silver.target import identity_fingerprint
from dkops_assets.state.cursors import SilverCursor, SourceCursor
from dkops_assets.state.view import Plan, PlannedWrite, Planner, TableView, Waiting, deletion_of
from dkops_assets.tables.inputs import Pinned, pin_input
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import Remarks


def plan_silver(view: TableView[SilverCursor]) -> Plan[SilverCursor]:
    if not (inputs := open_inputs(view)):
        return view
    old, recipe = view.cursor or SilverCursor(), recipe_of(view.engine.project, view.entity)
    read = list(zip(inputs.sources, old.of_sources(len(inputs.sources)), strict=True))
    edits = _edits(view)
    is_rebuild = bool(edits or view.outdated)
    if is_rebuild and view.cursor and view.edited > old.edited and not view.options.full_refresh:
        raise view.loss_error("the changes that were made to its rows by hand")
    reads_other_columns = old.columns_read not in ("", _columns_read(view, inputs.sources))
    starts_over = (
        view.options.full_refresh
        or is_rebuild
        or reads_other_columns
        or _has_lost_its_place(view, old)
    )
    has_news = _tokens(inputs.parents) != old.parents or not all(
        source.is_read_by(cursor) for source, cursor in read
    )
    if not (starts_over or view.unfinished or has_news) or _can_wait(view, inputs.sources):
        return view
    changes = [changes_since(source, None if starts_over else cursor) for source, cursor in read]
    promotion = Promotion(view, _contract(view), changes, inputs.parents, edits)
    with promotion.naming_failures():
        planned = yield from promotion.plan(
            lambda are_known: _next_cursor(view, old, recipe, inputs, are_known)
        )
        view = yield planned
    versions = {str(source.entity.key): source.table.version for source in inputs.sources}
    yield Remarks(details={"inputs": versions}, has_written=view.options.full_refresh)
    return view


def _plan_erasure(
    view: TableView[SilverCursor], condition: str, are_inherited: bool
) -> Plan[SilverCursor]:
    """If the source keeps the events, nothing tells which keys they touched, so all are derived again."""
    if view.cursor and not are_inherited:
        view = yield PlannedWrite(None, view.cursor.rewound())
    return (yield deletion_of(view, condition))


def _contract(view: TableView[SilverCursor]) -> IngestionContract:
    assert view.entity.ingestion
    return view.entity.ingestion


def _tokens(parents: Mapping[Key, Pinned]) -> dict[str, str]:
    return {
        str(key): fingerprint(pinned.token, pinned.written_at) for key, pinned in parents.items()
    }


def _columns_read(view: TableView[SilverCursor], sources: list[SourceTable]) -> str:
    """Return a fingerprint of the names and types of the source columns that the promotion reads.

    The same events give other rows once Bronze widens such a column, or gains one that had a default in Silver.
    """
    found = []
    for contract, source in zip(_contract(view).by_source, sources, strict=True):
        types = {name.lower(): kind.sql for name, kind in source.table.types.items()}
        names = {name.lower() for name in contract.watermarks}
        for sql in filter(
            None, (contract.filter, *contract.select.values(), *contract.explode.values())
        ):
            names |= names_read(sql)
        for column in view.entity.table.columns:
            names.add(
                column.name.lower()
                if column.name.lower() in types
                else (column.renamed_from or "").lower()
            )
        found.append(sorted((name, types[name]) for name in names if name in types))
    return fingerprint(found)


def _has_lost_its_place(view: TableView[SilverCursor], cursor: SilverCursor) -> bool:
    """Tell whether the cursor cannot say what is new, so that every key has to be compared."""
    return (
        not cursor.sources or cursor.is_rewound or bool(view.unfinished and view.unfinished.whole)
    )


def _can_wait(view: TableView[SilverCursor], sources: list[SourceTable]) -> bool:
    tables = [view.table, *(source.table for source in sources)]
    has_rows = (
        view.cursor
        or view.options.full_refresh
        or any(table and table.row_count for table in tables)
    )
    return (
        not has_rows and not _contract(view).traits.keeps_versions
    )  # versions take their type from the source


def _next_cursor(
    view: TableView[SilverCursor],
    old: SilverCursor,
    recipe: Recipe,
    inputs: Inputs,
    are_known: bool,
) -> SilverCursor:
    new = SilverCursor(
        sources=tuple(
            SourceCursor(
                source.position,
                source.table.version,
                source.table.time_of(source.table.version),
                str(source.entity.key),
            )
            for source in inputs.sources
        ),
        recipe=recipe,
        columns_read=_columns_read(view, inputs.sources),
        keys=identity_fingerprint(view.entity, _contract(view)),
        edited=view.edited,
        whole=True,
        parents=_tokens(inputs.parents),
    )
    if not are_known:
        return new
    summary = old.summary if old.recipe == recipe else None
    return replace(
        new, keys=old.keys, edited=old.edited, whole=False, summary=summary, applied=old.applied
    )


def _edits(view: TableView[SilverCursor]) -> set[str]:
    edits = view.edits_since_written(recipe_of(view.engine.project, view.entity))
    return edits | {"sources"} if _has_other_sources(view) else edits


def _has_other_sources(view: TableView[SilverCursor]) -> bool:
    """Tell whether the contract names other tables than were read. A recipe has no names, as a table can be renamed."""
    cursor, inputs = view.cursor, view.entity.inputs
    if not (cursor and cursor.sources):
        return False
    if len(cursor.sources) != len(inputs):
        return True
    for read, source in zip(cursor.sources, inputs, strict=True):
        if read.key in ("", str(source.key)):
            continue
        table = open_table(view.engine, view.engine.project.reference_to_input(source).place)
        if table and table.id != read.position.table:
            return True
    return False


def _staleness(view: TableView[SilverCursor]) -> str | None:
    cursor = view.cursor
    if not cursor:
        return None
    command = full_refresh_command(view.engine.project, view.entity)
    if cursor.held:
        return f"{cursor.held} The source no longer has their rows, so {command} drops them."
    if view.edited > cursor.edited:
        return f"Something else has changed its rows, so they may not be what its source gives. {command} mends them."
    return None


def _waiting(view: TableView[SilverCursor]) -> Waiting:
    engine, entity, cursor = view.engine, view.entity, view.cursor
    sources = [
        open_source(engine, engine.project.graph.entities[source.key]) for source in entity.inputs
    ]
    ahead = [
        source.entity.name
        for source, read in zip(
            sources, (cursor or SilverCursor()).of_sources(len(sources)), strict=True
        )
        if source and not source.is_read_by(read) and (cursor or source.table.row_count)
    ]
    for parent in (source for source in entity.dependencies if source.check and cursor):
        pinned = pin_input(engine, parent)
        if (
            cursor
            and pinned
            and not _tokens({parent.key: pinned}).items() <= cursor.parents.items()
        ):
            ahead.append(parent.key.entity)
    if ahead:
        return Waiting(list(dict.fromkeys(ahead)))
    if cursor and _edits(view):
        return Waiting(["its contract"])
    present = [source for source in sources if source]
    if (
        cursor
        and len(present) == len(sources)
        and cursor.columns_read not in ("", _columns_read(view, present))
    ):
        return Waiting([source.entity.name for source in present])
    is_interrupted = view.unfinished or (cursor and cursor.is_rewound)
    return Waiting(["an unfinished write"] if is_interrupted else [])


SILVER = Planner(plan_silver, _waiting, _plan_erasure, _staleness, drop_old_summaries, _edits)
