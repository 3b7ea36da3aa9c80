"""`delete_missing`: which snapshots may delete the keys that they lack."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.graph import technical_columns as technical
from dkops_assets.silver.events.selection import KEPT
from dkops_assets.silver.events.source_events import Events
from dkops_assets.silver.sources import Changes, SourceTable
from dkops_assets.silver.strategies.model import LOAD
from dkops_assets.state.ledger.model import SnapshotLoad
from dkops_assets.tables.inputs import open_quarantine
from dkops_assets.validation.rules import is_rejected

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Survivors:
    events: DataFrame  # of the keys seen since the last snapshot that may delete
    applied: tuple[int, ...]  # the loads of the last few that did
    newest: SnapshotLoad | None
    is_spoilt: bool  # the newest has quarantined rows
    withheld: str | None  # why the newest deletes nothing

    def objection_to_losing(
        self, contract: IngestionContract, going: int, stored: int
    ) -> str | None:
        """For keys that only Silver still has, as their snapshot was replaced on its own day."""
        if not self.newest:
            return f"delete_missing: {going:,} of {stored:,} keys stay, as no snapshot is left. Deliver one."
        objection = _objection(contract, self.newest, self.is_spoilt, going, stored)
        return objection or self.withheld


def surviving_keys(
    contract: IngestionContract, events: Events, changes: Changes, earlier: tuple[int, ...]
) -> Survivors:
    """The guards are replayed over every snapshot since the last one that stands, so a rebuild decides as runs did."""
    from pyspark.sql.functions import expr

    source, keys = changes.source, events.shape.keys
    assert source.ledger
    disturbed = min(
        (withdrawal.oldest_load for withdrawal in changes.withdrawals),
        default=source.ledger.batch + 1,
    )
    applied = [load for load in earlier if load < disturbed]

    def since(load: int) -> DataFrame:
        return source.rows().where(f"{technical.LOAD} >= {load}") if load else source.rows()

    start = applied[-1] if applied else 0
    judged = events.judged(since(start)).where(KEPT)
    rejected = is_rejected(events.rules)
    by_key = judged.groupBy(*map(quote_name, keys)).agg(
        expr(
            f"sort_array(collect_set(CASE WHEN NOT {rejected} THEN coalesce({LOAD}, 0) END)) AS __loads"
        ),
        expr(f"sort_array(collect_set(CASE WHEN {rejected} THEN {LOAD} END)) AS __spoilt"),
    )
    patterns = by_key.groupBy("__loads", "__spoilt").count().collect()
    spoilt = {load for _, loads, _ in patterns for load in loads} | _quarantined_loads(source)
    withheld = None
    for snapshot in (snapshot for snapshot in source.ledger.snapshots if snapshot.load > start):
        load, floor = snapshot.load, applied[-1] if applied else 0
        before = [
            (load in loads, count)
            for loads, _, count in patterns
            if any(floor <= seen < load for seen in loads)
        ]
        going, held = (
            sum(count for stays, count in before if not stays),
            sum(count for _, count in before),
        )
        withheld = _objection(contract, snapshot, load in spoilt, going, held) if going else None
        if not withheld:
            applied.append(load)
    newest = next(reversed(source.ledger.snapshots), None)
    surviving = events.valid(since(applied[-1] if applied else 0))
    return Survivors(
        surviving, tuple(applied[-10:]), newest, bool(newest and newest.load in spoilt), withheld
    )


def _objection(
    contract: IngestionContract, snapshot: SnapshotLoad, is_spoilt: bool, going: int, held: int
) -> str | None:
    head = f"delete_missing: {going:,} of {held:,} keys are not in the snapshot of {snapshot.date}, but stay, as"
    if is_spoilt:
        return f"{head} it has quarantined rows. Mend them, and deliver or --reload it."
    if not snapshot.whole:
        return f"{head} it had unfinished or retracted files. Deliver it whole."
    if going > contract.max_delete_fraction * held:
        return f'{head} that is over {contract.max_delete_fraction:.0%}. If it is right, raise "max_delete_fraction".'
    return None


def _quarantined_loads(source: SourceTable) -> set[int]:
    quarantine = open_quarantine(source.table.engine, source.entity)
    found = quarantine.query(f"SELECT DISTINCT {technical.LOAD} FROM t") if quarantine else []
    return {row[technical.LOAD] for row in found}
