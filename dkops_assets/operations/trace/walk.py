"""Walks upstream from some rows of a table, and collects what each step finds.

A table is visited after all its traced readers, so one that is reached by two paths is traced once,
with the rows of both. If its readers saw different versions of it, each version is traced apart.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dkops_assets.engine.frames import union_of
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DataError, SchemaError, StateError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.operations.trace.chosen_rows import choose_rows, match_rows, parse_condition
from dkops_assets.operations.trace.events import describe_events
from dkops_assets.operations.trace.model import TracedTable, Untraceable
from dkops_assets.operations.trace.promotions import PromotionTracer
from dkops_assets.operations.trace.records import Feed
from dkops_assets.operations.trace.sql.flow_step import trace_flow_rows
from dkops_assets.operations.trace.versions import (
    TableVersion,
    drop_erased_rows,
    open_flow_input,
    open_input_at,
    open_promotion_source,
    open_view_at,
)
from dkops_assets.runner.planners import planner_of
from dkops_assets.silver.sources import SourceTable, open_source
from dkops_assets.state.cursors import GoldCursor, SilverCursor
from dkops_assets.state.recovery import load_table_and_state
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.view import TableView
from dkops_assets.tables.inputs import pin_table
from dkops_assets.tables.staging import Staging, scratch_staging
from dkops_assets.validation.rules import format_row_count

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MADE_FROM_ERASED = "It was built from rows of erased people too, which are left out."


def trace_rows(
    engine: Engine, entity: Entity, condition: str, limit: int, note: Callable[[str], None]
) -> list[TracedTable]:
    """Follow the rows of a table that meet a condition back to their deliveries.

        tables = trace_rows(engine, revenue, "city = 'Lima'", limit=10, note=print)

    No table is changed or locked. Rows are staged in scratch space, which is removed afterwards.

    Args:
        condition: One SQL expression over a row, in which masked columns are '***'.
        limit: The most events and deliveries to list of a table, and records of a delivery.
        note: Is called with a warning if the condition names a masked column.

    Returns:
        The entity's table, also if no row matches, and then each table that gave rows to it.

    Raises:
        ContractError: The condition is not valid.
        StateError: The entity has no table yet.
    """
    query = parse_condition(engine.project.graph, entity, condition, note)
    with engine.errors_of(entity):
        pinned = pin_table(engine, engine.project.reference_to(entity))
        if not pinned:
            missing = f"An input of the view {entity.name}" if entity.is_view else entity.name
            raise StateError(f"{missing} has no table yet. Write it with `dkops run`.")
        start = open_view_at(engine, entity) if entity.is_view else TableVersion(entity.key, pinned)
        with scratch_staging(engine) as staging:
            rows = drop_erased_rows(engine, entity, start.pinned.frame())
            chosen = choose_rows(staging, entity, rows, query)
            return _Walk(staging, limit).run(start, chosen)


@dataclass
class _Visit:
    """A version of a table that the walk has reached.

    Attributes:
        traced: What the answer says of it.
        parts: The rows that each of its readers was made from.
    """

    version: TableVersion
    traced: TracedTable
    parts: list[DataFrame] = field(default_factory=list)


class _Walk:
    """One trace, from its first table to its last."""

    def __init__(self, staging: Staging, limit: int) -> None:
        self._staging = staging
        self._engine = staging.engine
        self._graph = staging.engine.project.graph
        self._limit = limit
        self._waiting: dict[tuple[Key, str, int], _Visit] = {}

    def run(self, start: TableVersion, chosen: DataFrame) -> list[TracedTable]:
        """Return the traced tables, each before its inputs."""
        # The graph lists each entity after its inputs. A table outside it has none to follow.
        positions = {key: position for position, key in enumerate(self._graph.entities)}
        self._add_rows(start, chosen)
        tables = []
        while self._waiting:
            furthest_down = max(self._waiting, key=lambda name: positions.get(name[0], -1))
            visit = self._waiting.pop(furthest_down)
            self._visit(visit)
            tables.append(visit.traced)
        return tables

    def _add_rows(self, version: TableVersion, rows: DataFrame) -> TracedTable:
        """Note that some rows of a table are to be traced, and return the table's answer."""
        name = version.identity
        if name not in self._waiting:
            traced = TracedTable(*version.key, version.pinned.version, version.is_current)
            self._waiting[name] = _Visit(version, traced)
        self._waiting[name].parts.append(rows)
        return self._waiting[name].traced

    def _add_input_rows(self, reader: _Visit, version: TableVersion, rows: DataFrame) -> None:
        """Note the rows that an input gave to a reader's traced rows, if it gave any."""
        entity = self._graph.known.get(version.lies_in or version.key)
        if entity:
            all_rows = rows
            rows = drop_erased_rows(self._engine, entity, all_rows)
            has_erased = rows is not all_rows and rows.count() < all_rows.count()
            if has_erased and _MADE_FROM_ERASED not in reader.traced.stops:
                reader.traced.stops.append(_MADE_FROM_ERASED)
        if rows.isEmpty():
            return
        traced = self._add_rows(version, rows)
        if not any(known is traced for known in reader.traced.inputs):
            reader.traced.inputs.append(traced)

    def _visit(self, visit: _Visit) -> None:
        """Count a table's traced rows, and follow them one step, or note why that cannot be."""
        rows = self._join_parts(visit)
        visit.traced.rows = rows.count()
        if not visit.traced.rows:
            return
        entity = self._graph.known.get(visit.version.key)
        try:
            if not entity or not entity.producer:
                raise Untraceable(_describe_unknown_writer(visit.version, entity))
            if not entity.is_view and not visit.version.pinned.table:
                raise Untraceable(_describe_unknown_writer(visit.version, entity))
            with self._engine.errors_of(entity):
                self._follow(visit, entity, rows)
        except Untraceable as reason:
            visit.traced.stops.append(str(reason))

    def _join_parts(self, visit: _Visit) -> DataFrame:
        """Return a table's rows that any of its readers was made from, each of them once."""
        if len(visit.parts) == 1:
            return visit.parts[0]
        # Between two readers' runs the table may have gained a column, without a write.
        stored = visit.version.pinned.frame()
        columns = [
            name for name in stored.columns if all(name in part.columns for part in visit.parts)
        ]
        parts = union_of(visit.parts, fills_missing=True)
        return self._staging.keep(match_rows(stored, parts, columns))

    def _follow(self, visit: _Visit, entity: Entity, rows: DataFrame) -> None:
        """Take the step that the entity's kind of flow calls for."""
        mistakes = self._engine.project.format_errors(entity)
        if mistakes or entity.key in self._graph.cyclic:
            raise Untraceable("Its contract has mistakes, which `dkops check` lists.")
        if entity.is_view:
            self._follow_query(visit, entity, list(visit.version.inputs), rows)
            return
        view = self._load_view(entity)
        if entity.kind.ingest:
            self._list_deliveries(visit, view, rows)
            return
        if entity.kind.python_flow:
            raise Untraceable("It is built by Python, which does not say which rows it used.")

        self._require_unedited_recipe(view)
        inputs = self._open_inputs(visit, view)
        try:
            with self._engine.errors_of(entity):
                if entity.kind.promotion:
                    self._follow_promotion(visit, view, inputs, rows)
                else:
                    self._follow_query(visit, entity, inputs, rows)
        except (DataError, SchemaError) as error:
            if all(version.is_current for version in inputs):
                raise
            # Only the rows are from that time. Ledgers, quarantines and contracts are today's.
            raise Untraceable(
                "It was built from earlier versions of its inputs, and cannot be derived from "
                f"those any more. Bring the tables up to date with `dkops run`. {error}"
            ) from error
        if visit.traced.stops:
            visit.traced.stops += _list_foreign_row_causes(view)

    def _load_view(self, entity: Entity) -> TableView[Any]:
        """Return an entity's newest table and its cursor, with scratch space as its folder."""
        table, state = load_table_and_state(self._engine, entity)
        folder = self._staging.new_folder()
        view: TableView[Any] = TableView(self._engine, entity, RunOptions.of_today(), folder, table)
        if not state:
            return view
        return replace(view, _cursor=state.cursor, edited=state.edited)

    def _require_unedited_recipe(self, view: TableView[Any]) -> None:
        """Raise Untraceable unless a table's rows are known to follow today's contract and code."""
        if not view.cursor:
            raise Untraceable(
                "No run here has written it, so it is not known what it was built from."
            )
        find_edits = planner_of(view.entity).edits
        assert find_edits
        edits = find_edits(view)
        if edits:
            raise Untraceable(
                f"Its recipe was edited since it was built ({', '.join(sorted(edits))}). "
                "Rebuild it with `dkops run`."
            )

    def _open_inputs(self, visit: _Visit, view: TableView[Any]) -> list[TableVersion]:
        """Return an entity's inputs, in their order, as the traced version was made from them."""
        engine = self._engine
        sources = view.entity.inputs
        cursor = view.cursor
        # The cursor describes the newest table, which a run may have written during the trace.
        is_newest = view.table and view.table.last_change.version == visit.version.last_write
        if is_newest and isinstance(cursor, GoldCursor) and cursor.inputs is not None:
            return [open_flow_input(engine, source, cursor) for source in sources]
        if is_newest and isinstance(cursor, SilverCursor) and len(cursor.sources) == len(sources):
            pairs = zip(sources, cursor.sources, strict=True)
            return [open_promotion_source(engine, source, read) for source, read in pairs]
        written_at = visit.version.pinned.written_at
        return [open_input_at(engine, source, written_at) for source in sources]

    def _follow_query(
        self, visit: _Visit, entity: Entity, inputs: list[TableVersion], rows: DataFrame
    ) -> None:
        """Find the input rows from which a SQL flow made some rows."""
        versions = {
            source.key: replace(version, lies_in=source.lies_in)
            for source, version in zip(entity.inputs, inputs, strict=True)
        }
        frames = {key: version.pinned.frame() for key, version in versions.items()}
        found = trace_flow_rows(self._engine, entity, frames, rows, self._staging)
        visit.traced.stops += found.stops
        for key, input_rows in found.rows.items():
            self._add_input_rows(visit, versions[key], input_rows)

    def _follow_promotion(
        self, visit: _Visit, view: TableView[Any], inputs: list[TableVersion], rows: DataFrame
    ) -> None:
        """Find and describe the events of some Silver rows' keys."""
        contract = view.entity.kind.promotion
        assert contract
        tracer = PromotionTracer(view, contract, [self._open_source(version) for version in inputs])
        found = tracer.trace(rows)
        traced = visit.traced
        traced.event_counts, traced.events = describe_events(tracer, found.events, self._limit)
        if found.unexplained:
            traced.stops.append(
                f"Its sources do not give {format_row_count(found.unexplained)} of these as stored."
            )
        for version, source_rows in zip(inputs, found.source_rows, strict=True):
            self._add_input_rows(visit, version, source_rows)

    def _list_deliveries(self, visit: _Visit, view: TableView[Any], rows: DataFrame) -> None:
        """Find the deliveries and records of some Bronze rows."""
        traced = visit.traced
        feed = Feed(self._open_source(visit.version))
        traced.delivery_count, traced.deliveries = feed.list_deliveries(rows, self._limit)
        if 0 <= view.edited <= visit.version.last_write:
            traced.stops.append(
                f"Something else changed its rows in version {view.edited}, so their values may "
                "not be those of the files."
            )
        ingest = view.entity.kind.ingest
        if ingest and ingest.contract.source.format == "delta":
            traced.stops.append("It copies a Delta table, and keeps no link to that table's rows.")

    def _open_source(self, version: TableVersion) -> SourceTable:
        """Return a version of one of the project's tables, with its ledger if it is Bronze."""
        source = open_source(self._engine, self._graph.known[version.key])
        if not source or not version.pinned.table:
            raise Untraceable(f"{version.key.entity} has no table any more.")
        return replace(source, table=version.pinned.table)


def _describe_unknown_writer(version: TableVersion, entity: Entity | None) -> str:
    """Return why the trace ends at a table or folder that has no flow under its own name."""
    holder = version.lies_in
    if entity and entity.source_tables:
        holder = entity.source_tables[0]
    if holder:
        return f"It is read by a path that lies in {holder}. Start a new trace from that table."
    return "No flow of this project writes it."


def _list_foreign_row_causes(view: TableView[Any]) -> list[str]:
    """Return the known reasons for which a table may have rows that its inputs do not give."""
    cursor = view.cursor
    assert cursor
    causes = []
    if view.edited > cursor.edited:
        causes.append(f"Something else changed its rows in version {view.edited}.")
    if isinstance(cursor, GoldCursor) and cursor.kept != 0:
        causes.append("As an upsert, it keeps rows from earlier runs.")
    if isinstance(cursor, SilverCursor) and cursor.held:
        causes.append("A snapshot's guard keeps keys in it that its source no longer has.")
    return causes
