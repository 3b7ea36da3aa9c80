"""What a promotion's source gained and withdrew since the cursor. Never by clock."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Ingest
from dkops_assets.graph.technical import BATCH
from dkops_assets.state.agreement import committed_view
from dkops_assets.state.ledger import Ledger, Withdrawal
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.sql import any_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Source:
    """Bronze is followed by its batch numbers; any other table by its change data feed."""

    entity: Entity
    table: Snapshot
    ledger: Ledger | None
    position: dict[str, Any]

    def rows(self, after_batch: int = 0) -> DataFrame:
        frame = self.table.frame()
        return frame.where(f"{BATCH} > {after_batch}") if after_batch else frame


@dataclass(frozen=True)
class Changes:
    """`since` is None if they cannot be told, and everything must be compared."""

    source: Source
    since: dict[str, Any] | None
    withdrawals: list[Withdrawal] = field(default_factory=list)

    @property
    def batch(self) -> int:
        return int(self.since["batch"]) if self.since and self.source.ledger else 0

    @property
    def stale_rejects(self) -> str:
        """The quarantine rows that judging the gained rows replaces."""
        conditions = [f"{BATCH} > {self.batch}", *(withdrawal.condition for withdrawal in self.withdrawals)]
        return str(any_of(conditions)) if self.batch else "true"

    def removed_rows(self) -> list[DataFrame]:
        """Rows that only an earlier version has. Reading them fails once that version is vacuumed."""
        table = self.source.table
        if self.since and not self.source.ledger:
            span = {"startingVersion": self.since["version"] + 1, "endingVersion": table.version}
            return [table.load(table.engine.spark.read.options(readChangeFeed=True, **span))]
        return [table.frame(withdrawal.version).where(withdrawal.condition) for withdrawal in self.withdrawals]


def open_source(engine: Engine, entity: Entity) -> Source | None:
    is_bronze = isinstance(entity.producer, Ingest)
    table, state = committed_view(engine, entity) if is_bronze else (open_table(engine, entity.place), None)
    if table is None:
        return None
    if state is None:
        return Source(entity, table, None, {"table": table.id, "version": table.last_change.version})
    ledger = Ledger.of(state.cursor)
    position = {"table": table.id, "generation": state.generation, "edited": state.edited, "batch": ledger.batch}
    return Source(entity, table, ledger, position)


def changes_since(source: Source, since: dict[str, Any] | None) -> Changes:
    moving = "batch" if source.ledger else "version"
    if not since or since | {moving: 0} != source.position | {moving: 0} or since[moving] > source.position[moving]:
        return Changes(source, None)
    if not source.ledger:
        has_feed = source.table.properties.get("delta.enableChangeDataFeed") == "true"
        return Changes(source, since if has_feed else None)
    if since["batch"] < source.ledger.withdrawals_since:
        return Changes(source, None)
    return Changes(source, since, [w for w in source.ledger.withdrawals if w.batch > since["batch"]])
