"""What a promotion's source gained and withdrew since the cursor. Never by clock."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, row_json
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.table_references import TableReference
from dkops_assets.graph.technical_columns import BATCH
from dkops_assets.state.cursors import SilverCursor, SourceCursor, SourcePosition
from dkops_assets.state.ledger.archive import Archive
from dkops_assets.state.ledger.model import Ledger, Withdrawal
from dkops_assets.state.recovery import committed_view, require_ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.inputs import Pinned
from dkops_assets.tables.snapshot import ARRIVED, Snapshot, open_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FEED_COLUMNS = ("_change_type", "_commit_version", "_commit_timestamp")


@dataclass(frozen=True)
class SourceTable:
    """Bronze is followed by its batch numbers; any other table by its change data feed."""

    entity: Entity
    table: Snapshot
    ledger: Ledger | None
    position: SourcePosition

    @property
    def reference(self) -> TableReference:
        return self.table.engine.project.reference_to(self.entity)

    def whole_ledger(self) -> Ledger:
        """Return the source's ledger with its archived pages. It is empty unless that is Bronze."""
        folder = self.reference.state_folder
        if not (self.ledger and folder):
            return Ledger()
        return Archive(self.table.engine.storage, folder).whole(self.ledger)

    def rows(self, after_batch: int = 0) -> DataFrame:
        if after_batch:
            return self.table.frame_above(BATCH, after_batch)
        return self.table.frame()

    def is_read_by(self, cursor: SourceCursor | None) -> bool:
        return bool(cursor and cursor.position == self.position and self.continues(cursor))

    def continues(self, cursor: SourceCursor) -> bool:
        """False if the source was restored with its state, and has other commits than those that were read."""
        if cursor.seen_version > self.table.version:
            return False
        return cursor.seen_at is None or self.table.time_of(cursor.seen_version) in (
            None,
            cursor.seen_at,
        )


@dataclass(frozen=True)
class Changes:
    """Unless they are known, everything must be compared."""

    source: SourceTable
    are_known: bool = False
    batch: int = 0  # of Bronze: the last that was read
    withdrawals: list[Withdrawal] = field(default_factory=list)
    version: int = -1  # of any other table: the last that was read

    @property
    def has_feed(self) -> bool:
        return self.are_known and not self.source.ledger

    @property
    def stale_rejects(self) -> str:
        """The quarantine rows that judging the source's rows after `batch` replaces."""
        conditions = [
            f"{BATCH} > {self.batch}",
            *(withdrawal.condition for withdrawal in self.withdrawals),
        ]
        return str(any_of(conditions)) if self.batch else "true"

    def feed(self, arrived: bool) -> DataFrame:
        """The rows that came, or those that left. Reading them fails once they are vacuumed."""
        table = self.source.table
        if self.version >= table.version:
            return table.frame().limit(0)
        changes = table.change_feed(self.version + 1)
        return changes.where(ARRIVED if arrived else f"NOT {ARRIVED}").drop(*_FEED_COLUMNS)

    def perishable_rows(self) -> list[DataFrame]:
        """Those of the changed rows that VACUUM takes: both sides of a feed, or what Bronze withdrew."""
        return (
            [self.feed(True), self.feed(False)]
            if self.has_feed
            else self.withdrawn_rows(self.withdrawals)
        )

    def withdrawn_rows(self, withdrawals: Iterable[Withdrawal]) -> list[DataFrame]:
        """Rows that only an earlier version has. Reading them fails once that version is vacuumed."""
        return [
            self._erased(w.version)
            if w.erased
            else self.source.table.frame(w.version).where(w.condition)
            for w in withdrawals
        ]

    def _erased(self, version: int) -> DataFrame:
        before, after = (self.source.table.frame(number) for number in (version, version + 1))
        content = f"sha2({row_json(before.columns)}, 256) AS __content"
        return (
            before.selectExpr("*", content)
            .join(after.selectExpr(content), "__content", "left_anti")
            .drop("__content")
        )


@dataclass(frozen=True)
class Inputs:
    sources: list[SourceTable]
    parents: dict[Key, Pinned]  # the other tables that its checks refer to


def open_inputs(view: TableView[SilverCursor]) -> Inputs | None:
    """None if one of them has no table yet."""
    sources = []
    for entity in (view.engine.project.graph.entities[source.key] for source in view.entity.inputs):
        if not (source := open_source(view.engine, entity)):
            view.lacks_input(entity.name, view.engine.project.reference_to(entity).place)
            return None
        sources.append(source)
    parents = view.pinned(source for source in view.entity.dependencies if source.check)
    return None if parents is None else Inputs(sources, parents)


def open_source(engine: Engine, entity: Entity) -> SourceTable | None:
    reference = engine.project.reference_to(entity)
    # A scratch copy of a Bronze table has no ledger, and is read like any other table.
    is_bronze = bool(entity.kind.ingest and reference.state_folder)
    table, state = (
        committed_view(engine, entity) if is_bronze else (open_table(engine, reference.place), None)
    )
    if table is None:
        return None
    if state is None:
        if is_bronze and (entity.paused or not entity.external):
            require_ledger(entity, table)
        return SourceTable(
            entity, table, None, SourcePosition(table.id, version=table.last_change.version)
        )
    ledger = state.cursor if isinstance(state.cursor, Ledger) else Ledger()
    position = SourcePosition(
        table.id, state.generation, state.edited, ledger.batch, ledger.written
    )
    return SourceTable(entity, table, ledger, position)


def changes_since(source: SourceTable, cursor: SourceCursor | None) -> Changes:
    if not cursor:
        return Changes(source)
    since, now = cursor.position, source.position
    if replace(since, batch=now.batch, written=now.written, version=now.version) != now:
        return Changes(source)
    if since.written > now.written or since.version > now.version or not source.continues(cursor):
        return Changes(source)
    if not source.ledger and since == now:
        return Changes(source, True, version=source.table.version)
    if not source.ledger:
        has_feed = source.table.has_change_feed and not _was_overwritten(
            source.table, cursor.seen_version
        )
        return Changes(source, has_feed, version=cursor.seen_version)
    if since.batch < source.ledger.withdrawals_since:
        return Changes(source)
    return Changes(
        source,
        True,
        since.written,
        [w for w in source.ledger.withdrawals if w.batch > since.written],
    )


def _was_overwritten(table: Snapshot, since_version: int) -> bool:
    """Tell whether a commit replaced all rows. It may have replaced the columns too, and the change feed with them."""
    return any(
        commit.parameters.get("mode") == "Overwrite" and not commit.parameters.get("predicate")
        for commit in table.commits_after(since_version)
    )
