"""Pins the inputs of a flow: opens each at its present version, which the whole run then reads.

An input is a Delta table, or a folder of files that something else writes. Planners compare an
input's token with the one of their last run, to tell whether there is anything to do.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Input, Key, Place
from dkops_assets.graph.table_references import TableReference
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import escape_spark_glob

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# With `enforceSchema` off, Spark checks each file's header instead of trusting the column order.
_CSV_OPTIONS = {"header": "true", "escape": '"', "multiLine": "true", "enforceSchema": "false"}


@dataclass(frozen=True)
class PinnedInput:
    """An input as it was at one moment.

    Attributes:
        token: A fingerprint that changes when the input's rows or columns do.
        version: The table's version, or None for a folder of files.
        frame: A function that returns the rows, so that pinning alone need not start Spark.
        written_at: When the table's rows last changed. It tells apart two commits that have one
            number, from before and after a backup was restored.
        table: The table, or None for a folder of files.
    """

    token: str
    version: int | None
    frame: Callable[[], DataFrame]
    written_at: float = 0
    table: Snapshot | None = None


def pin_input(engine: Engine, source: Input) -> PinnedInput | None:
    """Return a flow's or a consumer's input as it is now, or None if it has no table yet."""
    return pin_table(engine, engine.project.reference_to_input(source))


def pin_table(engine: Engine, reference: TableReference) -> PinnedInput | None:
    """Return a table or a folder of files as it is now, or None if there is nothing there yet."""
    if reference.format == "delta":
        return _pin_delta_table(engine, reference.place)
    return _pin_files(engine, reference.place, reference.format)


def open_quarantine(engine: Engine, entity: Entity) -> Snapshot | None:
    """Return the quarantine of an entity that is read as an input, or None if it has none.

    A quarantine is the second table in which an entity keeps its rejected records.
    """
    place = engine.project.reference_to(entity).quarantine
    if not place:
        return None
    return open_table(engine, place)


def read_parent_tables(
    engine: Engine, entity: Entity, pinned: Mapping[Key, PinnedInput] | None = None
) -> dict[str, DataFrame]:
    """Return the rows of the table that each `references` check refers to, by the check's name.

    A `references` check is a foreign key, and its parent is the table that must hold the key.

    Args:
        entity: The table that has the checks.
        pinned: Inputs that the run has pinned already. Any other parent is read as it is now.

    Raises:
        StateError: A parent has no table yet.
    """
    pinned = pinned or {}
    frames = {}
    for parent in entity.dependencies:
        if not parent.check:
            continue
        table = pinned.get(parent.key) or pin_input(engine, parent)
        if not table:
            raise StateError(
                f"{entity.name}: {parent.check.name} refers to {parent.key}, "
                "which has no table yet. Write it first."
            )
        frames[parent.check.name] = table.frame()
    return frames


def _pin_delta_table(engine: Engine, place: Place) -> PinnedInput | None:
    """Pin a table, or return None if there is none."""
    table = open_table(engine, place)
    if not table:
        return None
    return pin_snapshot(table)


def pin_snapshot(table: Snapshot) -> PinnedInput:
    """Pin a table at the version at which it was opened. A compaction leaves its token as it is."""
    columns = [(name, kind.sql) for name, kind in table.types.items()]
    last_change = table.last_change
    return PinnedInput(
        token=fingerprint(table.id, last_change.version, columns),
        version=table.version,
        frame=table.frame,
        written_at=last_change.at.timestamp(),
        table=table,
    )


def _pin_files(engine: Engine, place: Place, format: str) -> PinnedInput | None:
    """Pin a folder by the names, sizes and times of its files, or return None if it has none."""
    location = str(place.location)
    files = sorted(
        (file.name, file.size, file.modified, file.mark) for file in engine.storage.list(location)
    )
    if not files:
        return None
    options = _CSV_OPTIONS if format == "csv" else {}

    def read_files() -> DataFrame:
        reader = engine.spark.read.format(format).options(**options, mode="FAILFAST")
        return reader.load(escape_spark_glob(location))

    return PinnedInput(fingerprint(files), None, read_files)
