"""Opens a promotion's sources, and finds what each has gained and lost since the last run.

A Bronze source is followed through its *ledger*, which numbers the batches that it wrote and lists
its *withdrawals*: rows that left by a reload, a retraction or an erasure. Any other source is
followed through Delta's change data feed. The clock is never used. Where neither can say what
changed, the promotion compares every key.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, row_json
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.technical_columns import BATCH
from dkops_assets.state.cursors import SilverCursor, SourceCursor, SourcePosition
from dkops_assets.state.ledger.archive import Archive
from dkops_assets.state.ledger.model import Ledger, Withdrawal
from dkops_assets.state.recovery import load_table_and_state, require_ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.inputs import PinnedInput
from dkops_assets.tables.snapshot import IS_NEW_ROW, Snapshot, open_table
from dkops_assets.validation.outcome import Remarks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_CHANGE_FEED_COLUMNS = ("_change_type", "_commit_version", "_commit_timestamp")


@dataclass(frozen=True)
class SourceTable:
    """A promotion's source, at the one version that the whole run reads.

    Attributes:
        ledger: None unless the source is Bronze.
        position: How far the source has come. The promotion's cursor remembers it.
    """

    entity: Entity
    table: Snapshot
    ledger: Ledger | None
    position: SourcePosition

    def read_whole_ledger(self) -> Ledger:
        """Return a Bronze source's ledger with its archived pages, or else an empty ledger."""
        engine = self.table.engine
        folder = engine.project.reference_to(self.entity).state_folder
        if not (self.ledger and folder):
            return Ledger()
        return Archive(engine.storage, folder).whole(self.ledger)

    def read_rows(self, after_batch: int = 0) -> DataFrame:
        """Return the source's rows of the batches after `after_batch`, or all its rows for 0."""
        if after_batch:
            return self.table.frame_above(BATCH, after_batch)
        return self.table.frame()

    def is_fully_read(self, cursor: SourceCursor | None) -> bool:
        """Tell whether the source has nothing new for a promotion with this cursor."""
        if not cursor:
            return False
        return cursor.position == self.position and self.has_history_of(cursor)

    def has_history_of(self, cursor: SourceCursor) -> bool:
        """Tell whether the commit that a cursor last saw is still part of the source's history.

        It is not if the source was restored from a backup, and has had other commits since.
        """
        if cursor.seen_version > self.table.version:
            return False
        if cursor.seen_at is None:
            return True
        committed_at = self.table.commit_time_of(cursor.seen_version)
        return committed_at is None or committed_at == cursor.seen_at


@dataclass(frozen=True)
class Changes:
    """What a source has gained and lost since the last run. `Changes(source)` says "not known".

    Attributes:
        are_known: If false, every key must be compared.
        last_batch: Of Bronze, the last batch that was read.
        withdrawals: Of Bronze, the withdrawals since then.
        last_version: Of any other table, the last version that was read.
    """

    source: SourceTable
    are_known: bool = False
    last_batch: int = 0
    withdrawals: list[Withdrawal] = field(default_factory=list)
    last_version: int = -1

    @property
    def uses_change_feed(self) -> bool:
        """Whether the changes are read from Delta's change feed, as the source is not Bronze."""
        return self.are_known and not self.source.ledger

    @property
    def stale_rejects(self) -> str:
        """SQL for the quarantine rows that go when the rows after `last_batch` are judged.

        Those are the rows of later batches, which get a new verdict, and the withdrawn rows.
        Without a last batch the whole source is judged again, so all rows go.
        """
        if not self.last_batch:
            return "true"
        conditions = [f"{BATCH} > {self.last_batch}"]
        conditions += [withdrawal.condition for withdrawal in self.withdrawals]
        return str(any_of(conditions))

    def read_change_feed(self, arrived: bool) -> DataFrame:
        """Return the rows that came or left since `last_version`. VACUUM makes this unreadable.

        Args:
            arrived: True for the rows that came, false for those that left. An update is both.
        """
        table = self.source.table
        if self.last_version >= table.version:
            return table.frame().limit(0)
        side = IS_NEW_ROW if arrived else f"NOT {IS_NEW_ROW}"
        return table.change_feed(self.last_version + 1).where(side).drop(*_CHANGE_FEED_COLUMNS)

    def read_perishable(self) -> list[DataFrame]:
        """Return the changed rows that VACUUM can take: a change feed, or what Bronze withdrew."""
        if self.uses_change_feed:
            return [self.read_change_feed(arrived=True), self.read_change_feed(arrived=False)]
        return self.read_withdrawn(self.withdrawals)

    def read_withdrawn(self, withdrawals: Iterable[Withdrawal]) -> list[DataFrame]:
        """Return a frame for each withdrawal, with the rows that it took out of Bronze.

        They show which keys were touched. They are read from the table's version before the
        withdrawal, so this fails once VACUUM has removed that version's files.
        """
        frames = []
        for withdrawal in withdrawals:
            if withdrawal.erased:
                frames.append(self._read_erased(withdrawal.version))
            else:
                earlier_rows = self.source.table.frame(withdrawal.version)
                frames.append(earlier_rows.where(withdrawal.condition))
        return frames

    def _read_erased(self, version: int) -> DataFrame:
        """Return the rows that an erasure removed: those that a version has and the next lacks.

        Unlike other withdrawals, an erasure leaves no SQL condition in the ledger to find them by.
        """
        before = self.source.table.frame(version)
        after = self.source.table.frame(version + 1)
        content = f"sha2({row_json(before.columns)}, 256) AS __content"
        hashed = before.selectExpr("*", content)
        return hashed.join(after.selectExpr(content), "__content", "left_anti").drop("__content")


@dataclass(frozen=True)
class Inputs:
    """All that a promotion reads: its sources, and the tables that its checks refer to."""

    sources: list[SourceTable]
    parents: dict[Key, PinnedInput]


def open_inputs(view: TableView[SilverCursor]) -> Inputs | Remarks:
    """Open a promotion's inputs, or return a remark that it waits for one that has no table yet.

    Raises:
        StateError: If an input has no table, and it would be wrong to wait for it.
    """
    project = view.engine.project
    sources = []
    for declared in view.entity.inputs:
        entity = project.graph.entities[declared.key]
        source = open_source(view.engine, entity)
        if not source:
            return view.wait_for_input(entity.name, project.reference_to(entity).place)
        sources.append(source)
    parents = view.pin_inputs(parent for parent in view.entity.dependencies if parent.check)
    if isinstance(parents, Remarks):
        return parents
    return Inputs(sources, parents)


def open_source(engine: Engine, entity: Entity) -> SourceTable | None:
    """Open a table as the source of a promotion, or return None if it does not exist yet."""
    reference = engine.project.reference_to(entity)
    # A scratch copy of a Bronze table has no ledger, and is read like any other table.
    is_bronze = bool(entity.kind.ingest and reference.state_folder)
    if is_bronze:
        table, state = load_table_and_state(engine, entity)
    else:
        table = open_table(engine, reference.place)
        state = None
    if table is None:
        return None

    if state is None:
        # We load this table ourselves, or did until it was paused, so it should have a ledger.
        if is_bronze and (entity.paused or not entity.external):
            require_ledger(entity, table)
        position = SourcePosition(table.id, version=table.last_change.version)
        return SourceTable(entity, table, None, position)
    ledger = state.cursor if isinstance(state.cursor, Ledger) else Ledger()
    position = SourcePosition(
        table.id, state.generation, state.edited, ledger.batch, ledger.written
    )
    return SourceTable(entity, table, ledger, position)


def find_changes(source: SourceTable, cursor: SourceCursor | None) -> Changes:
    """Return what a source has gained and lost since a cursor, as far as that can be known."""
    if not cursor or not _has_only_advanced(source, cursor):
        return Changes(source)
    # In a position, `batch` is the last batch, and `written` the last one that made a commit.
    since = cursor.position
    if source.ledger:
        if since.batch < source.ledger.withdrawals_since:
            return Changes(source)  # the ledger has forgotten withdrawals that were never read
        withdrawals = [
            withdrawal
            for withdrawal in source.ledger.withdrawals
            if withdrawal.batch > since.written
        ]
        return Changes(source, are_known=True, last_batch=since.written, withdrawals=withdrawals)
    if since == source.position:
        return Changes(source, are_known=True, last_version=source.table.version)
    table = source.table
    can_read_feed = table.has_change_feed and not _was_overwritten(table, cursor.seen_version)
    return Changes(source, are_known=can_read_feed, last_version=cursor.seen_version)


def _has_only_advanced(source: SourceTable, cursor: SourceCursor) -> bool:
    """Tell whether a source is the table that was read, and was not edited by hand or restored."""
    since = cursor.position
    now = source.position
    # Apart from these three counters, the positions must be equal: the same table id, the same id
    # of its state, and the same last change by hand.
    if replace(since, batch=now.batch, written=now.written, version=now.version) != now:
        return False
    if since.written > now.written or since.version > now.version:
        return False
    return source.has_history_of(cursor)


def _was_overwritten(table: Snapshot, since_version: int) -> bool:
    """Tell whether a commit replaced all rows, and so perhaps the change feed's columns too."""
    return any(
        commit.parameters.get("mode") == "Overwrite" and not commit.parameters.get("predicate")
        for commit in table.commits_after(since_version)
    )
