"""`snapshot_col`: decides which dated snapshots may delete the keys that they lack.

A snapshot is all the events that share a date, which they carry in the helper column `__mark0`.
Snapshots are numbered in the order of their dates, in `__number`. A *part* is what one delivery
gives to one snapshot. The *guard* withholds the deletes of a snapshot that lacks too many keys, or
that is *spoilt*: one of its records is in quarantine, and may be that of a missing key.

Every run decides anew for all snapshots, because a late one changes what the later ones lack.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import build_constant_array, quote_names
from dkops_assets.errors import DataError
from dkops_assets.graph.commands import quarantine_command, retract_command
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD
from dkops_assets.silver.deletes.delete_markers import CUT, SnapshotCuts
from dkops_assets.silver.deletes.snapshot_parts import Deliveries, Part
from dkops_assets.silver.events.event_stream import EventSource
from dkops_assets.silver.events.selection import INCLUDED, ORIGIN
from dkops_assets.silver.sources import SourceTable
from dkops_assets.silver.strategies.model import EventShape
from dkops_assets.tables.inputs import open_quarantine
from dkops_assets.validation.references import Materialize
from dkops_assets.validation.rules import rejected_condition

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MOST_WARNINGS = 3  # in one run
_ORIGIN_COLUMNS = [ORIGIN[name] for name in (LOAD, FILE_ID, BATCH)]
_LoadAndDelivery = tuple[int | None, int | None]
# For each snapshot, its keys counted by the next snapshot that has them, or by None if none does.
_NextAppearances = dict[int, Counter[int | None]]


class _Origin(NamedTuple):
    """A group of events that share their snapshot, their delivery and their validity."""

    snapshot: int | None  # None if they have no date
    date: str
    load: int | None
    delivery: int | None
    batch: int | None
    is_invalid: bool


@dataclass
class _Snapshot:
    label: str  # for messages: "of 2026-03-01", or "number 3" if the date is protected
    is_new: bool = False
    is_spoilt: bool = False


@dataclass
class _GuardDecision:
    deleting: list[int] = field(default_factory=list)  # the snapshots that may delete
    deleted_keys: int = 0
    warnings: list[str] = field(default_factory=list)


def find_snapshot_cuts(
    contract: IngestionContract,
    source: EventSource,
    valid: DataFrame,
    orphans: DataFrame | None,
    materialize: Materialize,
) -> tuple[SnapshotCuts, list[str]]:
    """Return which snapshots delete and which rows are replaced, and warnings about the rest.

    Args:
        valid: All valid events of the source.
        orphans: The events that were set aside for lack of a parent row. They spoil a snapshot too.
        materialize: Computes a frame once.

    Raises:
        DataError: If it cannot be known which keys to delete.
    """
    shape = source.reader.shape
    deliveries = Deliveries(source.upstream)
    origin_rows = materialize(_select_origins(contract, source, deliveries, orphans))
    numbered_dates = materialize(_number_dates(origin_rows))
    origins = _collect_origins(origin_rows, numbered_dates)

    quarantined = _read_quarantined_deliveries(source.upstream)
    parts = _list_parts(source, origins, quarantined)
    may_empty = contract.max_delete_fraction == 1
    replaced, stopped = deliveries.find_replaced_parts(parts, may_empty)
    snapshots = _list_snapshots(source, origins, parts, replaced)
    undated_delivery = _find_undated_empty_delivery(deliveries, parts, quarantined)

    replaced_rows = None
    if replaced:
        replaced_rows = _identify_rows_of(replaced, numbered_dates)
        valid = join_on(valid, replaced_rows.hint("broadcast"), replaced_rows.columns, "left_anti")
    next_appearances = _count_next_appearances(shape, valid, numbered_dates)
    decision = _replay_guard(contract, snapshots, next_appearances)
    if decision.deleted_keys:
        _refuse_untraceable_quarantine(source.upstream)

    warnings = decision.warnings
    for part in stopped:
        warnings.append(
            f"snapshot_col: the snapshot {snapshots[part.snapshot].label} was sent again with no "
            'rows. Its earlier keys stay. If it is right, set "max_delete_fraction" to 1.'
        )
    if undated_delivery and snapshots:
        warnings.append(_report_undated(contract, source.upstream, deliveries, undated_delivery))

    may_delete = f"array_contains({build_constant_array(decision.deleting, 'int')}, __number)"
    moments = numbered_dates.where(may_delete).selectExpr(f"{shape.moment} AS {CUT}")
    return SnapshotCuts(moments, replaced_rows), warnings[-_MOST_WARNINGS:]


def _select_origins(
    contract: IngestionContract,
    source: EventSource,
    deliveries: Deliveries,
    orphans: DataFrame | None,
) -> DataFrame:
    """Return each date with the deliveries that it came in, and `__spoils` for invalid events."""
    reader = source.reader
    is_invalid = f"{INCLUDED} AND {rejected_condition(reader.rules)} AS __spoils"
    judged = reader.read_judged(source.upstream.read_rows())
    origins = judged.selectExpr("__mark0", *_ORIGIN_COLUMNS, is_invalid)
    if orphans is not None:
        origins = origins.union(orphans.selectExpr("__mark0", *_ORIGIN_COLUMNS, "true"))
    stand_ins = deliveries.make_stand_in_rows(contract)
    if stand_ins is not None:
        empty_parts = reader.read_judged(stand_ins)
        origins = origins.union(empty_parts.selectExpr("__mark0", *_ORIGIN_COLUMNS, "false"))
    return origins.distinct()


def _number_dates(origin_rows: DataFrame) -> DataFrame:
    """Return each snapshot's date (`__mark0`) with its number (`__number`), counted from 0."""
    dates = origin_rows.select("__mark0").where("__mark0 IS NOT NULL").distinct()
    number = "row_number() OVER (PARTITION BY 0 ORDER BY __mark0) - 1 AS __number"
    return dates.selectExpr("*", number)


def _collect_origins(origin_rows: DataFrame, numbered_dates: DataFrame) -> list[_Origin]:
    """Fetch the origins from Spark, each with the number of its snapshot."""
    numbered = origin_rows.join(numbered_dates, "__mark0", "left")
    rows = numbered.selectExpr("__number", "CAST(__mark0 AS STRING)", *_ORIGIN_COLUMNS, "__spoils")
    return [_Origin(*row) for row in rows.collect()]


def _read_quarantined_deliveries(upstream: SourceTable) -> set[_LoadAndDelivery]:
    """Return the deliveries of which Bronze itself has quarantined a record."""
    if not upstream.ledger:
        return set()
    quarantine = open_quarantine(upstream.table.engine, upstream.entity)
    if not quarantine:
        return set()
    rows = quarantine.query(f"SELECT DISTINCT {LOAD}, {FILE_ID} FROM t")
    return {(row[LOAD], row[FILE_ID]) for row in rows}


def _list_parts(
    source: EventSource, origins: list[_Origin], quarantined: set[_LoadAndDelivery]
) -> list[Part]:
    """Return the parts of all snapshots, each marked if it is new or spoilt.

    A quarantined record whose date is not known spoils all parts of its delivery. If that delivery
    has no part, the record spoils all parts of its load.
    """
    parts: dict[tuple[int, _LoadAndDelivery], Part] = {}
    with_undated_rejects = set(quarantined)
    for origin in origins:
        arrival = (origin.load, origin.delivery)
        if origin.snapshot is None:
            if origin.is_invalid:
                with_undated_rejects.add(arrival)
            continue
        part = parts.setdefault((origin.snapshot, arrival), Part(origin.snapshot, *arrival))
        part.is_spoilt |= origin.is_invalid
        part.is_new |= not source.upstream.ledger or (origin.batch or 0) > source.changes.last_batch

    with_parts = {arrival for _, arrival in parts}
    spoilt_loads = {load for load, _ in with_undated_rejects - with_parts}
    for part in parts.values():
        if (part.load, part.delivery) in with_undated_rejects or part.load in spoilt_loads:
            part.is_spoilt = True
    return list(parts.values())


def _list_snapshots(
    source: EventSource, origins: list[_Origin], parts: list[Part], replaced: list[Part]
) -> list[_Snapshot]:
    """Return the snapshots by number. One is new or spoilt if a part that still counts is."""
    dates = {origin.snapshot: origin.date for origin in origins if origin.snapshot is not None}
    is_date_hidden = source.reader.shape.watermark_names[0].lower() in source.reader.hidden
    snapshots = []
    for number in sorted(dates):
        label = f"number {number + 1}" if is_date_hidden else f"of {dates[number]}"
        snapshots.append(_Snapshot(label))

    replaced_ids = {(part.snapshot, part.delivery) for part in replaced}
    for part in parts:
        if (part.snapshot, part.delivery) not in replaced_ids:
            snapshots[part.snapshot].is_new |= part.is_new
            snapshots[part.snapshot].is_spoilt |= part.is_spoilt
    return snapshots


def _identify_rows_of(parts: list[Part], numbered_dates: DataFrame) -> DataFrame:
    """Return the date and delivery of each part, in the helper columns that events have them in."""
    part_ids = [{"__number": part.snapshot, "__file": part.delivery} for part in parts]
    array = build_constant_array(part_ids, "struct<__number: int, __file: long>")
    frame = numbered_dates.sparkSession.range(1).selectExpr(f"inline({array})")
    return frame.join(numbered_dates, "__number").select("__mark0", "__file")


def _count_next_appearances(
    shape: EventShape, valid: DataFrame, numbered_dates: DataFrame
) -> _NextAppearances:
    """Count each snapshot's keys by the next snapshot that has them.

    The guard needs no more than these few numbers. If snapshot 0 has the keys a, b and c, snapshot
    1 has a, and snapshot 2 has b, the counts for snapshot 0 are {1: 1, 2: 1, None: 1}.
    """
    numbered = valid.join(numbered_dates.hint("broadcast"), "__mark0")
    appearances = numbered.select(*map(quote_name, shape.keys), "__number").distinct()
    key_columns = quote_names(dict.fromkeys(shape.keys))
    next_number = f"lead(__number) OVER (PARTITION BY {key_columns} ORDER BY __number) AS __next"
    counted = appearances.selectExpr("__number", next_number).groupBy("__number", "__next").count()
    counts: _NextAppearances = defaultdict(Counter)
    for number, following, count in counted.collect():
        counts[number][following] = count
    return counts


def _replay_guard(
    contract: IngestionContract, snapshots: list[_Snapshot], next_appearances: _NextAppearances
) -> _GuardDecision:
    """Decide for each snapshot, oldest first, whether it may delete the keys that it lacks.

    A withheld snapshot gets a warning while it is new, or while no later one has deleted.
    """
    decision = _GuardDecision()
    objections = {}
    alive: Counter[int | None] = Counter()  # the table's keys, by the next snapshot that has them
    for number, snapshot in enumerate(snapshots):
        total = alive.total()
        missing = total - alive.pop(number, 0)
        objection = _find_objection(contract, snapshot, missing, total)
        if objection:
            objections[number] = objection
        else:
            decision.deleting.append(number)
            decision.deleted_keys += missing
            alive.clear()
        alive += next_appearances[number]

    last_deleting = max(decision.deleting, default=-1)
    for number, objection in objections.items():
        if number > last_deleting or snapshots[number].is_new:
            decision.warnings.append(objection)
    return decision


def _find_objection(
    contract: IngestionContract, snapshot: _Snapshot, missing: int, total: int
) -> str | None:
    """Return why a snapshot may not delete the `missing` of `total` keys, or None if it may."""
    start = (
        f"snapshot_col: {missing:,} of {total:,} keys are not in the snapshot {snapshot.label}, "
        "but stay, as"
    )
    if missing and snapshot.is_spoilt:
        return (
            f"{start} it has quarantined rows. "
            "Mend them and read it again with --reload, or retract it."
        )
    if missing > contract.max_delete_fraction * total:
        limit = f"{contract.max_delete_fraction:.0%}"
        return f'{start} that is over {limit}. If it is right, raise "max_delete_fraction".'
    return None


def _find_undated_empty_delivery(
    deliveries: Deliveries, parts: list[Part], quarantined: set[_LoadAndDelivery]
) -> int | None:
    """Return the last delivery without rows or date, unless a snapshot came with it or after it."""
    explained = {part.delivery for part in parts} | {delivery for _, delivery in quarantined}
    undated = deliveries.rowless.keys() - explained
    newest_load = max((part.load or 0 for part in parts), default=0)
    after_all_parts = [
        number for number in undated if deliveries.entries[number].load > newest_load
    ]
    return max(after_all_parts, default=None)


def _report_undated(
    contract: IngestionContract, upstream: SourceTable, deliveries: Deliveries, number: int
) -> str:
    """Return a warning about an empty delivery without a date, whose deletes the guard withholds.

    Raises:
        DataError: If the guard is off, since the date then decides which keys are deleted.
    """
    file_name = deliveries.file_names[number]
    cause = f"snapshot_col: {file_name} has no rows, and its path does not tell its date"
    if contract.max_delete_fraction < 1:
        limit = f"{contract.max_delete_fraction:.0%}"
        return f"{cause}. All keys stay, as it lacks over {limit} of them."
    retract = retract_command(upstream.table.engine.project, upstream.entity, [number])
    raise DataError(
        f"{cause}, so it is not known which keys to delete.\n"
        f"To go on without it, run {retract}. To let such a file count, put the date in its name, "
        'and read it with "source.columns_from_path".'
    )


def _refuse_untraceable_quarantine(upstream: SourceTable) -> None:
    """Raise DataError if a record was quarantined on its way into a source that is not Bronze.

    Such a record cannot be traced to its snapshot, so any missing key may be its key.
    """
    if upstream.ledger:
        return
    engine = upstream.table.engine
    unvisited = [upstream.entity]
    while unvisited:
        entity = unvisited.pop()
        quarantine = open_quarantine(engine, entity)
        if quarantine and quarantine.row_count:
            raise DataError(
                f"snapshot_col: a snapshot lacks keys, and {entity.name} has rows in quarantine "
                "that may be theirs. Only a Bronze source tells which snapshot those belong to.\n"
                f"{quarantine_command(engine.project, entity)} shows them. Mend their files and "
                "read them again with --reload, retract them, or read the snapshots from Bronze."
            )
        if entity.kind.promotion:
            unvisited += [engine.project.graph.entities[source.key] for source in entity.inputs]
