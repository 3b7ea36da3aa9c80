"""Follows Silver rows back to the events of their keys, and to those events' source rows.

The promotion's own `Derivation` says which events made a row. Each event gets a number, in a few
extra columns called *tags*. The derivation carries them like any other column, so a derived row has
the numbers of the events that its values came from.

A *group* is the events that compete for a row: those of one key, and for `incremental_replace` of
one slice too. In a table without keys, each event is a group of its own.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import LONG, quote_name
from dkops_assets.engine.frames import join_on, read_column_types, union_of
from dkops_assets.graph.sql.parser import get_changing_function, parse_expression
from dkops_assets.graph.technical_columns import FILE_ID, IS_DELETED, SOURCE_FILE
from dkops_assets.operations.trace.chosen_rows import match_rows
from dkops_assets.operations.trace.versions import drop_erased_rows
from dkops_assets.silver.derivation import Derivation
from dkops_assets.silver.events.event_stream import EventSource, EventStream
from dkops_assets.silver.events.orphans import ORPHAN
from dkops_assets.silver.events.selection import INCLUDED, ORIGIN, RECORD
from dkops_assets.silver.partial_updates.gaps import gap_column
from dkops_assets.silver.sources import Changes, SourceTable
from dkops_assets.silver.strategies.model import DELETE, LOAD, SLICE, SOURCE, TRUNCATE
from dkops_assets.silver.target import Target
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.tables.inputs import read_parent_tables
from dkops_assets.validation.rules import BROKEN, ERASED

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# The tags. `scd2` opens no version for a change in a column whose name starts with `_silver_`.
EVENT = "_silver_event"  # the event's number; in a row, that of the event which won
_LAST_UPSERT = "_silver_upsert"  # null for a delete, so a row marked as deleted has its last upsert
_UNTRACKED = "_silver_untracked"  # in a version, the event that gave the untracked columns
_GIVER = "_silver_giver"  # with a kept column's position: the event that gave it its value

# A helper column of the traced events: the part that the event played. The lowest part counts.
ROLE = "__role"
WON, GAVE_VALUES, OPENED_OTHER_VERSION, ORPHANED, INVALID_ONCE_FILLED, VALID = range(6)

# SQL for an event's number. It is made from text, as the types of these columns differ by source.
_EVENT_NUMBER = f"xxhash64(concat_ws(',', {SOURCE}, {LOAD}, __file, __row, {RECORD}))"


@dataclass(frozen=True)
class PromotionTrace:
    """What some Silver rows were made from.

    Attributes:
        events: All events of the rows' groups, and all truncates. ROLE is null for an event that
            the filter or a rule has kept out by itself.
        source_rows: For each source, its rows that are those events.
        unexplained: The number of the Silver rows that the events do not give.
    """

    events: DataFrame
    source_rows: list[DataFrame]
    unexplained: int


class PromotionTracer:
    """Derives some rows of a Silver table again, to learn which events they come from.

    Args:
        view: The Silver table. Its folder is scratch space.
        sources: Its sources, at the versions that the rows were made from.

    Attributes:
        group: The events' columns whose values form a group.
    """

    def __init__(
        self, view: TableView[SilverCursor], contract: IngestionContract, sources: list[SourceTable]
    ) -> None:
        self.contract = contract
        self.stream = EventStream(view, contract, [Changes(source) for source in sources])
        self._view = view
        self._keep = view.staging.keep
        self._tags = self._define_tags()
        self.group: tuple[str, ...] = self.stream.shape.keys or (EVENT,)
        if self.stream.shape.keys and contract.traits.replaces_partitions:
            self.group = (SLICE, *self.group)
        self._derivation = self._build_derivation()

    def trace(self, chosen: DataFrame) -> PromotionTrace:
        """Return the events behind some stored rows of the table."""
        scope = self._find_scope(chosen)
        valid = self._read_tagged_events()
        if self._derivation.are_keys_independent:
            valid = self._narrow(valid, scope)
        valid = self._keep(valid)
        derived, byproducts = self._derivation.derive(valid, [])

        compared = self._list_compared_columns(chosen, derived.columns)
        derived = self._keep(_cast_like(derived, chosen))
        unexplained = match_rows(chosen, derived, compared, "left_anti").count()
        traced = match_rows(derived, chosen, compared)
        roles = self._assign_roles(valid, derived, traced, byproducts.rejected)

        winners = valid.join(traced.select(EVENT), EVENT, "left_semi")
        groups = winners.selectExpr(*map(quote_name, self.group))
        judged = union_of(self._read_judged_events(source) for source in self.stream.sources)
        events = self._narrow(judged, groups).join(roles, EVENT, "left")
        events = self._keep(events)
        source_rows = [self._find_source_rows(source, events) for source in self.stream.sources]
        return PromotionTrace(events, source_rows, unexplained)

    def _define_tags(self) -> dict[str, str]:
        """Return SQL over an event for each tag that the promotion's settings call for."""
        tags = {EVENT: EVENT, _LAST_UPSERT: f"IF({DELETE}, NULL, {EVENT})"}
        if self.contract.track_history:
            tags[_UNTRACKED] = EVENT
        return tags | dict.fromkeys(self._giver_tags, EVENT)

    @property
    def _giver_tags(self) -> list[str]:
        """A tag for each column that `keep_previous` fills. It has a gap where that column has."""
        return [f"{_GIVER}{index}" for index in range(len(self.stream.kept_columns))]

    def _build_derivation(self) -> Derivation:
        """Return the promotion's derivation, for which the tags are columns of the table."""
        tagged_stream = copy(self.stream)
        types = self.stream.shape.types | dict.fromkeys(self._tags, LONG)
        tagged_stream.shape = replace(self.stream.shape, types=types)
        tagged_stream.kept_columns = [*self.stream.kept_columns, *self._giver_tags]

        # A tracked column keeps the value of a version's first event, and any other gets the last.
        contract = self.contract
        track = contract.track_history
        if track:
            tracked = [name for name in self._tags if name != _UNTRACKED]
            change = {"untracked": (*track.untracked, _UNTRACKED)}
            if track.columns:
                change = {"columns": (*track.columns, *tracked)}
            contract = contract.model_copy(
                update={"track_history": track.model_copy(update=change)}
            )
        parents = read_parent_tables(self._view.engine, self._view.entity)
        return Derivation(self._view, contract, tagged_stream, parents)

    def _read_rows(self, source: EventSource) -> DataFrame:
        """Return a source's rows, but for those of erased subjects.

        The promotion knows those only by its own table's columns, which may not name the subject.
        """
        upstream = source.upstream
        return drop_erased_rows(self._view.engine, upstream.entity, upstream.read_rows())

    def _read_tagged_events(self) -> DataFrame:
        """Return the valid events of all sources, with their tags."""
        events = union_of(
            source.reader.read_valid(self._read_rows(source), with_origin=True)
            for source in self.stream.sources
        )
        events = events.selectExpr("*", f"{_EVENT_NUMBER} AS {EVENT}")
        columns = [f"{sql} AS {name}" for name, sql in self._tags.items() if name != EVENT]
        kept_count = len(self.stream.kept_columns)
        for index in range(kept_count):
            columns.append(f"{gap_column(index)} AS {gap_column(kept_count + index)}")
        return events.selectExpr("*", *columns)

    def _read_judged_events(self, source: EventSource) -> DataFrame:
        """Return all of a source's events, valid or not, but for those of erased subjects."""
        judged = source.reader.read_judged(self._read_rows(source))
        if ERASED in judged.columns:
            judged = judged.where(f"NOT {ERASED}")
        shape = self.stream.shape
        columns = [*self.group, *shape.watermarks, LOAD, "__file", "__row", SOURCE]
        columns += [DELETE, INCLUDED, BROKEN, ORIGIN[SOURCE_FILE], ORIGIN[FILE_ID]]
        is_truncate = TRUNCATE if TRUNCATE in judged.columns else "false"
        numbered = judged.selectExpr("*", f"{_EVENT_NUMBER} AS {EVENT}")
        return numbered.selectExpr(
            *map(quote_name, dict.fromkeys([EVENT, *columns])),
            f"{INCLUDED} AND {is_truncate} AS {TRUNCATE}",
        )

    def _list_compared_columns(self, chosen: DataFrame, derived_columns: list[str]) -> list[str]:
        """Return the stored columns that deriving a row again must give the same values.

        Those are all derived columns, but for any that the clock or chance fills.
        """
        table = self._view.entity.table
        expressions = [(column.name, column.default) for column in table.columns]
        for contract in self.contract.by_source:
            expressions += contract.select.items()
        changing = set()
        for name, sql in expressions:
            if sql and any(map(get_changing_function, parse_expression(sql).walk())):
                changing.add(name.lower())
        derived = {name.lower() for name in derived_columns} - changing
        return [name for name in chosen.columns if name.lower() in derived]

    def _find_scope(self, chosen: DataFrame) -> DataFrame | None:
        """Return the keys or slices of some stored rows, or None if the rows do not show them."""
        target = Target(self._view, self.contract, self.stream.shape.keys)
        if not target.scope_columns:
            return None
        scope = chosen.selectExpr(*map(quote_name, target.scope_columns))
        return scope.toDF(*self._derivation.scope_columns)

    def _narrow(self, events: DataFrame, scope: DataFrame | None) -> DataFrame:
        """Return the events that match a row of `scope`, and the truncates, which touch any key."""
        if scope is None:
            return events
        if not self.contract.truncates:
            return join_on(events, scope, scope.columns, "left_semi")
        matches = join_on(events.where(f"NOT {TRUNCATE}"), scope, scope.columns, "left_semi")
        return matches.unionByName(events.where(TRUNCATE))

    def _assign_roles(
        self, valid: DataFrame, derived: DataFrame, traced: DataFrame, rejected: DataFrame | None
    ) -> DataFrame:
        """Return the EVENT and ROLE of each valid event.

        Args:
            derived: All rows that the events give.
            traced: Those of them that are being traced.
            rejected: The events that the derivation set aside.
        """
        from pyspark.sql.functions import expr

        winner_role = str(WON)
        flag = self._view.entity.table.column(IS_DELETED)
        if flag and self.contract.traits.marks_deletes:
            # A snapshot or a truncate marks a row as deleted without an event of the row's key.
            has_no_delete = f"{quote_name(flag.name)} AND {EVENT} = {_LAST_UPSERT}"
            winner_role = f"IF({has_no_delete}, {GAVE_VALUES}, {WON})"
        givers = ", ".join(name for name in self._tags if name != EVENT)
        roles = [
            traced.selectExpr(EVENT, f"{winner_role} AS {ROLE}"),
            traced.selectExpr(f"explode(array({givers})) AS {EVENT}", f"{GAVE_VALUES} AS {ROLE}"),
            derived.selectExpr(EVENT, f"{OPENED_OTHER_VERSION} AS {ROLE}"),
            valid.selectExpr(EVENT, f"{VALID} AS {ROLE}"),
        ]
        if rejected is not None:
            role = f"IF({ORPHAN} IS NULL, {INVALID_ONCE_FILLED}, {ORPHANED})"
            roles.append(rejected.selectExpr(f"{_EVENT_NUMBER} AS {EVENT}", f"{role} AS {ROLE}"))
        return union_of(roles).groupBy(EVENT).agg(expr(f"min({ROLE}) AS {ROLE}"))

    def _find_source_rows(self, source: EventSource, events: DataFrame) -> DataFrame:
        """Return the rows of one source that are among some events."""
        rows = source.upstream.read_rows()
        numbered = source.reader.add_origin(rows).selectExpr("*", f"{_EVENT_NUMBER} AS __event")
        matches = numbered.join(events.selectExpr(f"{EVENT} AS __event"), "__event", "left_semi")
        return self._keep(matches.selectExpr(*map(quote_name, rows.columns)))


def _cast_like(derived: DataFrame, stored: DataFrame) -> DataFrame:
    """Give derived rows the types of the stored ones, where the contract leaves a type open."""
    stored_types = read_column_types(stored)
    values = []
    for name, kind in read_column_types(derived).items():
        column = quote_name(name)
        stored_kind = stored_types.get(name, kind)
        if stored_kind == kind:
            values.append(column)
        else:
            values.append(f"CAST({column} AS {stored_kind.sql}) AS {column}")
    return derived.selectExpr(*values)
