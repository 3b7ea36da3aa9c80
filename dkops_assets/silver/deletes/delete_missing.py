"""`delete_missing`: decides which snapshots may delete the keys that they lack.

Here each Bronze load is one snapshot. The *guard* withholds the deletes of a snapshot that looks
incomplete: one that is *spoilt* by quarantined rows, lacks files, or lacks too many keys. Any other
snapshot is *applied*. The keys that survive are those seen in or since the last applied one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.graph import technical_columns
from dkops_assets.silver.events.event_stream import EventSource
from dkops_assets.silver.events.selection import INCLUDED
from dkops_assets.silver.sources import SourceTable
from dkops_assets.silver.strategies.model import LOAD
from dkops_assets.state.ledger.model import SnapshotLoad
from dkops_assets.tables.inputs import open_quarantine
from dkops_assets.validation.rules import rejected_condition

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_APPLIED_LOADS_REMEMBERED = 10


@dataclass(frozen=True)
class Survivors:
    """The keys that `delete_missing` leaves in the table.

    Attributes:
        events: The valid events in and since the last applied snapshot. Their keys survive.
        applied: The loads of the last few applied snapshots, for the next run to start from.
        newest: The newest snapshot, unless Bronze has none left.
        is_newest_spoilt: That snapshot has quarantined rows.
        warning: Why the guard withholds that snapshot's deletes, if it does.
    """

    events: DataFrame
    applied: tuple[int, ...]
    newest: SnapshotLoad | None
    is_newest_spoilt: bool
    warning: str | None

    def object_to_losing(self, contract: IngestionContract, missing: int, total: int) -> str | None:
        """Return why the guard keeps some keys that only Silver still has, or None if they may go.

        Args:
            missing: The number of such keys. Their snapshot was replaced on its own day.
            total: The number of keys in the table.
        """
        if not self.newest:
            return (
                f"delete_missing: {missing:,} of {total:,} keys stay, as no snapshot is left. "
                "Deliver one."
            )
        objection = _find_objection(contract, self.newest, self.is_newest_spoilt, missing, total)
        return objection or self.warning


class _KeyGroup(NamedTuple):
    """The keys that have valid events in the same loads, and invalid events in the same loads."""

    valid_loads: list[int]
    spoilt_loads: list[int]
    size: int


def find_survivors(
    contract: IngestionContract, source: EventSource, applied_before: tuple[int, ...]
) -> Survivors:
    """Replay the guard over the snapshots, oldest first, and return the keys that survive.

    A rebuild replays them all, and so decides just as the single runs did.

    Args:
        applied_before: The loads that earlier runs applied. The replay starts at the last of these
            that no withdrawal of Bronze rows has disturbed since.
    """
    upstream = source.upstream
    ledger = upstream.ledger
    assert ledger
    withdrawn_loads = [withdrawal.oldest_load for withdrawal in source.changes.withdrawals]
    first_disturbed = min(withdrawn_loads, default=ledger.batch + 1)
    applied = [load for load in applied_before if load < first_disturbed]

    start = _last_or_zero(applied)
    groups = _group_keys_by_loads(source, start)
    spoilt_loads = _read_quarantined_loads(upstream)
    for group in groups:
        spoilt_loads.update(group.spoilt_loads)

    warning = None
    for snapshot in ledger.snapshots:
        if snapshot.load <= start:
            continue
        missing, total = _count_missing_keys(groups, _last_or_zero(applied), snapshot.load)
        warning = None
        if missing:
            is_spoilt = snapshot.load in spoilt_loads
            warning = _find_objection(contract, snapshot, is_spoilt, missing, total)
        if not warning:
            applied.append(snapshot.load)

    newest = ledger.snapshots[-1] if ledger.snapshots else None
    return Survivors(
        events=source.reader.read_valid(_read_rows_since(upstream, _last_or_zero(applied))),
        applied=tuple(applied[-_APPLIED_LOADS_REMEMBERED:]),
        newest=newest,
        is_newest_spoilt=bool(newest and newest.load in spoilt_loads),
        warning=warning,
    )


def _group_keys_by_loads(source: EventSource, first_load: int) -> list[_KeyGroup]:
    """Count the keys by the loads that have them, so that the replay needs only one Spark job."""
    from pyspark.sql.functions import expr

    reader = source.reader
    judged = reader.read_judged(_read_rows_since(source.upstream, first_load)).where(INCLUDED)
    rejected = rejected_condition(reader.rules)
    valid_load = f"CASE WHEN NOT {rejected} THEN coalesce({LOAD}, 0) END"
    spoilt_load = f"CASE WHEN {rejected} THEN {LOAD} END"
    by_key = judged.groupBy(*map(quote_name, reader.shape.keys)).agg(
        expr(f"sort_array(collect_set({valid_load})) AS __loads"),
        expr(f"sort_array(collect_set({spoilt_load})) AS __spoilt"),
    )
    return [_KeyGroup(*row) for row in by_key.groupBy("__loads", "__spoilt").count().collect()]


def _count_missing_keys(groups: list[_KeyGroup], last_applied: int, load: int) -> tuple[int, int]:
    """Count the keys that are alive before a load: those that the load lacks, and all."""
    missing = 0
    total = 0
    for group in groups:
        was_alive = any(last_applied <= seen < load for seen in group.valid_loads)
        if not was_alive:
            continue
        total += group.size
        if load not in group.valid_loads:
            missing += group.size
    return missing, total


def _find_objection(
    contract: IngestionContract, snapshot: SnapshotLoad, is_spoilt: bool, missing: int, total: int
) -> str | None:
    """Return why a snapshot may not delete the `missing` of `total` keys, or None if it may."""
    start = (
        f"delete_missing: {missing:,} of {total:,} keys are not in the snapshot of "
        f"{snapshot.date}, but stay, as"
    )
    if is_spoilt:
        return (
            f"{start} it has quarantined rows. "
            "Mend them, and deliver it or read it again with --reload."
        )
    if not snapshot.whole:
        return f"{start} it had unfinished or retracted files. Deliver it whole."
    if missing > contract.max_delete_fraction * total:
        limit = f"{contract.max_delete_fraction:.0%}"
        return f'{start} that is over {limit}. If it is right, raise "max_delete_fraction".'
    return None


def _read_rows_since(upstream: SourceTable, first_load: int) -> DataFrame:
    rows = upstream.read_rows()
    if not first_load:
        return rows
    return rows.where(f"{technical_columns.LOAD} >= {first_load}")


def _read_quarantined_loads(upstream: SourceTable) -> set[int]:
    """Return the loads of which Bronze itself has quarantined a record."""
    quarantine = open_quarantine(upstream.table.engine, upstream.entity)
    if not quarantine:
        return set()
    rows = quarantine.query(f"SELECT DISTINCT {technical_columns.LOAD} FROM t")
    return {row[technical_columns.LOAD] for row in rows}


def _last_or_zero(loads: list[int]) -> int:
    return loads[-1] if loads else 0
