"""Says which rows enter and leave a Silver table's quarantine in one run, for promotion.py.

The quarantine has two kinds of rows. An event that is invalid by itself stays until its source row
is withdrawn or judged again. A *suspended* event, such as one that lacks a parent row, may yet
become valid, and is replaced whenever its key is derived again.

A suspended row is known by its KEY_HASH column, a hash of its key, which is null in other rows.
SUPERSEDED marks an orphan that its source has replaced since, and that therefore fails no check.
SOURCE_NUMBER says which source a row came from, if there are several. Of an event's helper columns,
ORIGIN has those that name its file and batch, RECORD is its source row as JSON, and INCLUDED is
false if the contract's `filter` drops it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dkops_assets.engine.frames import union_of
from dkops_assets.engine.sql import all_of, any_of, hash_of
from dkops_assets.graph.technical_columns import (
    FILE_ID,
    KEY_HASH,
    ORPHAN_HASH,
    ROW,
    SOURCE_NUMBER,
    SUPERSEDED,
)
from dkops_assets.silver.derivation import Derivation
from dkops_assets.silver.events.orphans import ORPHAN
from dkops_assets.silver.events.selection import INCLUDED, ORIGIN, RECORD
from dkops_assets.silver.events.suspended_events import IS_SUSPENDED, Remainder, SuspendedEvents
from dkops_assets.silver.events.verdicts import Arrivals
from dkops_assets.silver.strategies.model import SOURCE
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.rules import select_quarantine_rows

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def build_rejected_rows(
    arrivals: Sequence[Arrivals],
    derivation: Derivation,
    newly_suspended: DataFrame | None,
    remainder: Remainder,
) -> DataFrame | None:
    """Return the rows to add to the quarantine, or None if there are none.

    Args:
        arrivals: The events of each source that this run has judged.
        newly_suspended: The events that the derivation has set aside.
        remainder: The suspended events of the keys that this run does not derive.
    """
    # Without Bronze's numbers, `__row` is only a hash that breaks ties.
    bronze_row = f"CASE WHEN {ORIGIN[FILE_ID]} IS NOT NULL THEN __row END"
    columns = ORIGIN | {"_record": RECORD, ROW: bronze_row}
    if len(arrivals) > 1:
        columns[SOURCE_NUMBER] = SOURCE
    frames = []
    for arrived in arrivals:
        if arrived.counted.rejected:
            events = arrived.judged.where(INCLUDED)
            frames.append(select_quarantine_rows(events, arrived.source.reader.rules, columns))
    if newly_suspended is not None:
        hashes = {KEY_HASH: hash_of(derivation.scope_columns), ORPHAN_HASH: ORPHAN}
        if SUPERSEDED in newly_suspended.columns:
            hashes[SUPERSEDED] = SUPERSEDED
        frames.append(select_quarantine_rows(newly_suspended, derivation.rules, columns | hashes))
    # To remove some suspended rows, a run deletes them all, so those that stay are added again.
    if remainder.needs_rewrite and remainder.rows is not None:
        frames.append(remainder.rows)
    if not frames:
        return None
    return union_of(frames, fills_missing=True)


def stale_rejects_condition(
    arrivals: Sequence[Arrivals], suspended: SuspendedEvents, remainder: Remainder
) -> str | None:
    """Return SQL for the quarantine rows that this run's verdicts replace, or None if none.

    Args:
        arrivals: The events of each source that this run has judged.
        remainder: The suspended events of the keys that this run does not derive.
    """
    if not all(arrived.source.changes.are_known for arrived in arrivals):
        # Every event was judged again, so every earlier row goes.
        return "true"
    is_judged_again = _judged_again_condition(arrivals, suspended.quarantine)
    if not suspended.count:
        return is_judged_again
    conditions = []
    if is_judged_again:
        conditions.append(all_of([is_judged_again, f"NOT {IS_SUSPENDED}"]))
    if remainder.needs_rewrite:
        conditions.append(IS_SUSPENDED)
    return any_of(conditions)


def _judged_again_condition(
    arrivals: Sequence[Arrivals], quarantine: Snapshot | None
) -> str | None:
    """Return SQL for the quarantine rows whose source rows were withdrawn or judged again.

    Return None if there are no such rows. With several sources, each source's condition applies
    only to the rows that have its number.
    """
    if len(arrivals) == 1:
        return arrivals[0].stale_rejects
    if not (quarantine and quarantine.column(SOURCE_NUMBER)):
        return None
    return any_of(
        f"{SOURCE_NUMBER} = {number} AND ({arrived.stale_rejects})"
        for number, arrived in enumerate(arrivals)
        if arrived.stale_rejects
    )
