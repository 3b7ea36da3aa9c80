"""The tables that a flow reads or refers to, each at a fixed version."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Input, Key
from dkops_assets.graph.table_references import TableReference
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import literal_path

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Pinned:
    token: str  # changes when the data or the columns do
    version: int | None
    frame: Callable[[], DataFrame]
    written_at: float = (
        0  # tells two commits apart that have one number, before and after a restored backup
    )
    table: Snapshot | None = None  # None for files


def pin_input(engine: Engine, source: Input) -> Pinned | None:
    """Return a flow's or a consumer's input as it is now, or None if it has no table yet."""
    return pin(engine, engine.project.reference_to_input(source))


def open_quarantine(engine: Engine, entity: Entity) -> Snapshot | None:
    """Return the quarantine of an entity that is read as an input, or None if it has none."""
    place = engine.project.reference_to(entity).quarantine
    return open_table(engine, place) if place else None


def pin(engine: Engine, reference: TableReference) -> Pinned | None:
    """Return a table as it is now, or None if there is nothing at its place yet."""
    place, format = reference.place, reference.format
    if format == "delta":
        if not (table := open_table(engine, place)):
            return None
        columns = [(name, kind.sql) for name, kind in table.types.items()]
        change = table.last_change
        return Pinned(
            fingerprint(table.id, change.version, columns),
            table.version,
            table.frame,
            change.at.timestamp(),
            table,
        )
    files = sorted(
        (file.name, file.size, file.modified, file.mark)
        for file in engine.storage.list(str(place.location))
    )
    if not files:
        return None
    options = (
        {"header": "true", "escape": '"', "multiLine": "true", "enforceSchema": "false"}
        if format == "csv"
        else {}
    )

    def read() -> DataFrame:
        reader = engine.spark.read.format(format).options(**options, mode="FAILFAST")
        return reader.load(literal_path(str(place.location)))

    return Pinned(fingerprint(files), None, read)


def parent_frames(
    engine: Engine, entity: Entity, pinned: Mapping[Key, Pinned] | None = None
) -> dict[str, DataFrame]:
    """By check, the other table that it refers to: as it was pinned, or else as it is now."""
    frames = {}
    for parent in (source for source in entity.dependencies if source.check):
        assert parent.check
        if not (table := (pinned or {}).get(parent.key) or pin_input(engine, parent)):
            raise StateError(
                f"{entity.name}: {parent.check.name} refers to {parent.key}, which has no table yet. Write it first."
            )
        frames[parent.check.name] = table.frame()
    return frames
