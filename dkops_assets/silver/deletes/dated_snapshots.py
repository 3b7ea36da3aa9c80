"""`snapshot_col`: which snapshots may delete the keys that they lack. It is decided anew from all of them each time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import constants, names
from dkops_assets.errors import DataError
from dkops_assets.graph.commands import quarantine_command, retract_command
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD
from dkops_assets.silver.deletes.delete_markers import CUT, SnapshotCuts
from dkops_assets.silver.deletes.snapshot_parts import Deliveries, Part
from dkops_assets.silver.events.event_stream import Feed
from dkops_assets.silver.events.selection import KEPT, ORIGIN
from dkops_assets.silver.strategies.model import Shape
from dkops_assets.tables.inputs import open_quarantine
from dkops_assets.validation.references import Keep
from dkops_assets.validation.rules import is_rejected

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_WARNED = 3  # snapshots in one run
_ORIGIN = [ORIGIN[name] for name in (LOAD, FILE_ID, BATCH)]
_PART_TYPE = "struct<__number: int, __file: long>"
_Delivery = tuple[int | None, int | None]  # a load, and a file


@dataclass
class _Snapshot:
    label: str
    is_new: bool = False
    is_spoilt: bool = False


def deleting_snapshots(
    contract: IngestionContract,
    feed: Feed,
    valid: DataFrame,
    set_aside: DataFrame | None,
    keep: Keep,
) -> tuple[SnapshotCuts, list[str]]:
    """Return what the snapshots delete or replace, and a warning for each one whose deletes are withheld.

    `set_aside` are the events that were rejected among the others. Raises DataError if the deletes are in doubt.
    """
    shape, deliveries = feed.events.shape, Deliveries(feed.source)
    origins = keep(_origins(contract, feed, deliveries, set_aside))
    number = "row_number() OVER (PARTITION BY 0 ORDER BY __mark0) - 1 AS __number"
    numbers = keep(
        origins.select("__mark0").where("__mark0 IS NOT NULL").distinct().selectExpr("*", number)
    )
    numbered = origins.join(numbers, "__mark0", "left")
    found = numbered.selectExpr(
        "__number", "CAST(__mark0 AS STRING)", *_ORIGIN, "__spoils"
    ).collect()

    quarantined = _quarantined_deliveries(feed)
    parts = _parts(feed, [tuple(row) for row in found], quarantined)
    replaced, stopped = deliveries.replaced_parts(
        parts, may_empty=contract.max_delete_fraction == 1
    )
    snapshots = _snapshots(
        feed, {row[0]: row[1] for row in found if row[0] is not None}, parts, replaced
    )
    undated = _undated_empty_file(deliveries, parts, quarantined)

    replaced_rows = _rows_of_parts(numbers, replaced) if replaced else None
    if replaced_rows is not None:
        valid = join_on(valid, replaced_rows.hint("broadcast"), replaced_rows.columns, "left_anti")
    deleting, warnings, deleted = _replayed(contract, snapshots, _steps(shape, valid, numbers))
    if deleted:
        _refuse_unplaced_quarantine(feed)
    for part in stopped[-_WARNED:]:
        warnings.append(
            f"snapshot_col: the snapshot {snapshots[part.snapshot].label} was sent again with no rows. Its earlier "
            'keys stay. If it is right, set "max_delete_fraction" to 1.'
        )
    if undated and snapshots:
        warnings.append(_undated_warning(contract, feed, deliveries, undated))
    cuts = numbers.where(f"array_contains({constants(deleting, 'int')}, __number)")
    return SnapshotCuts(cuts.selectExpr(f"{shape.moment} AS {CUT}"), replaced_rows), warnings[
        -_WARNED:
    ]


def _origins(
    contract: IngestionContract, feed: Feed, deliveries: Deliveries, set_aside: DataFrame | None
) -> DataFrame:
    """Return each snapshot (`__mark0`) with the deliveries that it came in, and whether one of those spoils it."""
    events = feed.events
    spoils = f"{KEPT} AND {is_rejected(events.rules)} AS __spoils"
    rows = events.judged(feed.source.rows()).selectExpr("__mark0", *_ORIGIN, spoils)
    if set_aside is not None:
        rows = rows.union(set_aside.selectExpr("__mark0", *_ORIGIN, "true"))
    stand_ins = deliveries.stand_ins(contract)
    if stand_ins is not None:
        rows = rows.union(events.judged(stand_ins).selectExpr("__mark0", *_ORIGIN, "false"))
    return rows.distinct()


def _parts(
    feed: Feed, origins: Collection[tuple[Any, ...]], quarantined: set[_Delivery]
) -> list[Part]:
    """A quarantined record whose snapshot is not known spoils those of its file or, if that has none, of its load."""
    parts: dict[tuple[int, _Delivery], Part] = {}
    spoilers = set(quarantined)
    for number, _, load, delivery, batch, spoils in origins:
        if number is not None:
            part = parts.setdefault((number, (load, delivery)), Part(number, load, delivery))
            part.is_spoilt |= spoils
            part.is_new |= not feed.source.ledger or (batch or 0) > feed.changes.batch
        elif spoils:
            spoilers.add((load, delivery))
    spoilt_loads = {load for load, _ in spoilers - {delivery for _, delivery in parts}}
    for part in parts.values():
        part.is_spoilt |= (part.load, part.delivery) in spoilers or part.load in spoilt_loads
    return list(parts.values())


def _snapshots(
    feed: Feed, dates: dict[int, str], parts: list[Part], replaced: list[Part]
) -> list[_Snapshot]:
    is_hidden = feed.events.shape.watermark_names[0].lower() in feed.events.hidden
    snapshots = [
        _Snapshot(f"number {number + 1}" if is_hidden else f"of {dates[number]}")
        for number in sorted(dates)
    ]
    gone = {(part.snapshot, part.delivery) for part in replaced}
    for part in parts:
        if (part.snapshot, part.delivery) not in gone:
            snapshots[part.snapshot].is_new |= part.is_new
            snapshots[part.snapshot].is_spoilt |= part.is_spoilt
    return snapshots


def _rows_of_parts(numbers: DataFrame, parts: list[Part]) -> DataFrame:
    """Return the snapshot and the delivery of each part, under the names that events have them by."""
    listed = constants(
        [{"__number": part.snapshot, "__file": part.delivery} for part in parts], _PART_TYPE
    )
    frame = numbers.sparkSession.range(1).selectExpr(f"inline({listed})")
    return frame.join(numbers, "__number").select("__mark0", "__file")


def _steps(shape: Shape, valid: DataFrame, numbers: DataFrame) -> list[tuple[Any, ...]]:
    """Count the keys that are in one snapshot, by the next snapshot that has them."""
    seen = (
        valid.join(numbers.hint("broadcast"), "__mark0")
        .select(*map(quote_name, shape.keys), "__number")
        .distinct()
    )
    following = f"lead(__number) OVER (PARTITION BY {names(dict.fromkeys(shape.keys))} ORDER BY __number) AS __next"
    counted = seen.selectExpr("__number", following).groupBy("__number", "__next").count()
    return [tuple(step) for step in counted.collect()]


def _undated_empty_file(
    deliveries: Deliveries, parts: list[Part], quarantined: set[_Delivery]
) -> int | None:
    """Return the last delivery without rows or date, unless a snapshot came with it or after it."""
    placed = {part.delivery for part in parts} | {delivery for _, delivery in quarantined}
    newest_load = max((part.load or 0 for part in parts), default=0)
    undated = deliveries.rowless.keys() - placed
    return max(
        (number for number in undated if deliveries.entries[number].load > newest_load),
        default=None,
    )


def _undated_warning(
    contract: IngestionContract, feed: Feed, deliveries: Deliveries, number: int
) -> str:
    """The guard would withhold its deletes whatever its date. With no guard the date decides, so this raises."""
    cause = (
        f"snapshot_col: {deliveries.names[number]} has no rows, and its path does not tell its date"
    )
    if contract.max_delete_fraction < 1:
        return (
            f"{cause}. All keys stay, as it lacks over {contract.max_delete_fraction:.0%} of them."
        )
    source = feed.source
    retract = retract_command(source.table.engine.project, source.entity, [number])
    raise DataError(
        f"{cause}, so it is not known which keys to delete.\nTo go on without it, run {retract}. To let such a file "
        'count, put the date in its name, and read it with "source.columns_from_path".'
    )


def _refuse_unplaced_quarantine(feed: Feed) -> None:
    """Raise DataError if a record was set aside on its way into a source that is not Bronze."""
    if feed.source.ledger:
        return
    engine, waiting = feed.source.table.engine, [feed.source.entity]
    while waiting:
        entity = waiting.pop()
        quarantine = open_quarantine(engine, entity)
        if quarantine and quarantine.row_count:
            raise DataError(
                f"snapshot_col: a snapshot lacks keys, and {entity.name} has rows in quarantine that may be theirs. "
                f"Only a Bronze source tells which snapshot those belong to.\n"
                f"{quarantine_command(engine.project, entity)} shows them. Mend and --reload their files, retract "
                "them, or read the snapshots from Bronze."
            )
        if entity.kind.promotion:
            waiting += [engine.project.graph.entities[source.key] for source in entity.inputs]


def _quarantined_deliveries(feed: Feed) -> set[_Delivery]:
    source = feed.source
    quarantine = open_quarantine(source.table.engine, source.entity) if source.ledger else None
    found = quarantine.query(f"SELECT DISTINCT {LOAD}, {FILE_ID} FROM t") if quarantine else []
    return {(row[LOAD], row[FILE_ID]) for row in found}


def _replayed(
    contract: IngestionContract, snapshots: list[_Snapshot], steps: Collection[tuple[Any, ...]]
) -> tuple[list[int], list[str], int]:
    """Return the snapshots that may delete, a warning for each other one, and how many keys are deleted."""
    leaving: dict[int, Counter[int | None]] = defaultdict(Counter)
    for number, following, count in steps:
        leaving[number][following] = count
    alive: Counter[int | None] = Counter()
    deleting, withheld, deleted = [], [], 0
    for number, snapshot in enumerate(snapshots):
        held = alive.total()
        going = held - alive.pop(number, 0)
        head = f"snapshot_col: {going:,} of {held:,} keys are not in the snapshot {snapshot.label}, but stay, as"
        if going and snapshot.is_spoilt:
            withheld.append(
                (
                    number,
                    f"{head} it has quarantined rows. Mend them and --reload it, or retract it.",
                )
            )
        elif going > contract.max_delete_fraction * held:
            limit = f"{contract.max_delete_fraction:.0%}"
            withheld.append(
                (
                    number,
                    f'{head} that is over {limit}. If it is right, raise "max_delete_fraction".',
                )
            )
        else:
            deleting.append(number)
            deleted += going
            alive.clear()
        alive += leaving[number]
    newest = max(deleting, default=-1)
    warnings = [
        warning for number, warning in withheld if number > newest or snapshots[number].is_new
    ]
    return deleting, warnings, deleted
