"""`snapshot_col`: which snapshots may delete the keys that they lack. It is decided anew from all of them each time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.sql import constants, names
from dkops_assets.graph.technical import BATCH, FILE_ID, LOAD
from dkops_assets.silver.cuts import CUT
from dkops_assets.silver.selection import KEPT, ORIGIN
from dkops_assets.silver.stream import Feed
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.references import Keep
from dkops_assets.validation.rules import is_rejected

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_WARNED = 3  # snapshots in one run
_Delivery = tuple[int | None, int | None]  # a load, and a file


@dataclass
class _Snapshot:
    label: str
    is_new: bool = False
    is_spoilt: bool = False


def deleting_snapshots(
    contract: IngestionContract, feed: Feed, valid: DataFrame, set_aside: DataFrame | None, keep: Keep
) -> tuple[DataFrame, list[str]]:
    """Their CUTs, and warnings about the others. `set_aside` are the events that were rejected among the others."""
    from pyspark.sql.functions import expr

    events, shape, origin = feed.events, feed.events.shape, [ORIGIN[name] for name in (LOAD, FILE_ID, BATCH)]
    judged = events.judged(feed.source.rows())
    rows = judged.selectExpr("__mark0", *origin, f"{KEPT} AND {is_rejected(events.rules)} AS __spoils")
    if set_aside is not None:
        rows = rows.union(set_aside.selectExpr("__mark0", *origin, "true"))
    parts = keep(rows.distinct())
    number = "row_number() OVER (PARTITION BY 0 ORDER BY __mark0) - 1 AS __number"
    numbers = keep(parts.select("__mark0").where("__mark0 IS NOT NULL").distinct().selectExpr("*", number))
    found = parts.join(numbers, "__mark0", "left").selectExpr(
        "__number", "CAST(__mark0 AS STRING)", *origin, "__spoils"
    )
    snapshots = _described(feed, [tuple(row) for row in found.collect()])

    seen = valid.join(numbers.hint("broadcast"), "__mark0").select(*map(quote_name, shape.keys), "__number").distinct()
    following = f"lead(__number) OVER (PARTITION BY {names(dict.fromkeys(shape.keys))} ORDER BY __number) AS __next"
    steps = seen.selectExpr("__number", following).groupBy("__number", "__next").agg(expr("count(*)")).collect()
    deleting, warnings = _replayed(contract, snapshots, [tuple(step) for step in steps])
    cuts = numbers.where(f"array_contains({constants(deleting, 'int')}, __number)")
    return cuts.selectExpr(f"{shape.moment} AS {CUT}"), [*warnings[-_WARNED:], *_doubts(feed)]


def _doubts(feed: Feed) -> list[str]:
    """Only Bronze's quarantine tells which snapshot a record was in."""
    source = feed.source
    quarantine = None if source.ledger else open_table(source.table.engine, source.entity.quarantine)
    doubt = (
        f"snapshot_col: {source.entity.name} has rows in quarantine. If one belongs to a snapshot, its key counts as "
        "deleted there. Mend them, or read the snapshots from Bronze."
    )
    return [doubt] if quarantine and quarantine.row_count else []


def _described(feed: Feed, parts: Collection[tuple[Any, ...]]) -> list[_Snapshot]:
    """A quarantined record whose snapshot is not known spoils those of its file or, if that has none, of its load."""
    is_hidden = feed.events.shape.watermark_names[0].lower() in feed.events.hidden
    snapshots: dict[int, _Snapshot] = {}
    by_file: dict[_Delivery, set[int]] = defaultdict(set)
    by_load: dict[int | None, set[int]] = defaultdict(set)
    undated = _quarantined_deliveries(feed)
    for number, label, load, file, batch, spoils in parts:
        if number is None:
            undated |= {(load, file)} if spoils else set()
            continue
        snapshot = snapshots.setdefault(number, _Snapshot(f"number {number + 1}" if is_hidden else f"of {label}"))
        snapshot.is_spoilt |= spoils
        snapshot.is_new |= not feed.source.ledger or batch > feed.changes.batch
        by_file[load, file].add(number)
        by_load[load].add(number)
    for load, file in undated:
        for number in by_file[load, file] or by_load[load]:
            snapshots[number].is_spoilt = True
    return [snapshots[number] for number in sorted(snapshots)]


def _quarantined_deliveries(feed: Feed) -> set[_Delivery]:
    source = feed.source
    quarantine = open_table(source.table.engine, source.entity.quarantine) if source.ledger else None
    found = quarantine.query(f"SELECT DISTINCT {LOAD}, {FILE_ID} FROM t") if quarantine else []
    return {(row[LOAD], row[FILE_ID]) for row in found}


def _replayed(
    contract: IngestionContract, snapshots: list[_Snapshot], steps: Collection[tuple[Any, ...]]
) -> tuple[list[int], list[str]]:
    """`steps` count the keys that are in one snapshot, by the next one that has them."""
    leaving: dict[int, Counter[int | None]] = defaultdict(Counter)
    for number, following, count in steps:
        leaving[number][following] = count
    alive: Counter[int | None] = Counter()
    deleting, withheld = [], []
    for number, snapshot in enumerate(snapshots):
        held = alive.total()
        going = held - alive.pop(number, 0)
        head = f"snapshot_col: {going:,} of {held:,} keys are not in the snapshot {snapshot.label}, but stay, as"
        if going and snapshot.is_spoilt:
            withheld.append((number, f"{head} it has quarantined rows. Mend them and --reload it, or retract it."))
        elif going > contract.max_delete_fraction * held:
            limit = f"{contract.max_delete_fraction:.0%}"
            withheld.append((number, f'{head} that is over {limit}. If it is right, raise "max_delete_fraction".'))
        else:
            deleting.append(number)
            alive.clear()
        alive += leaving[number]
    newest = max(deleting, default=-1)
    return deleting, [warning for number, warning in withheld if number > newest or snapshots[number].is_new]
