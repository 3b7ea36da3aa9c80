"""The table of records that a flow set aside."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.tables.schema.layout import quarantine_layout
from dkops_assets.tables.schema.migration import apply_contract_metadata, pending_steps, register
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.stores.store import store_to_write
from dkops_assets.tables.write import Delete, Write

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def set_aside(
    engine: Engine,
    entity: Entity,
    rejected: DataFrame | ArrowRows | None,
    stale: str | None,
    size: int = 0,
) -> bool:
    """Removes the stale rows, then adds the rejected ones. Returns whether anything changed."""
    if rejected is None and stale is None:
        return False
    stored = open_table(engine, entity.quarantine)
    removes = bool(
        stored and stale and stored.query(f"SELECT 1 AS found FROM t WHERE {stale} LIMIT 1")
    )
    if rejected is None and not removes:
        return False
    layout = quarantine_layout(engine.project.graph, entity).holding(Write(rejected))
    if layout.place.name and layout.place.location:
        register(engine, layout, stored)
    stored, _ = apply_contract_metadata(engine, layout, stored, f"{entity.name}'s quarantine")
    if removes:
        _commit(stored, Write(mode=Delete(str(stale))))
    if rejected is not None:
        _commit(
            open_table(engine, entity.quarantine) if removes else stored, Write(rejected, size=size)
        )
    return True


def _commit(table: Snapshot | None, write: Write) -> None:
    assert table
    store_to_write(table, write).write(table, write, None)


def quarantine_steps(engine: Engine, entity: Entity) -> list[Step]:
    """What makes an existing quarantine as restricted as its table is now. Only Databricks enforces that."""
    if not engine.settings.platform.enforces_access or not (
        stored := open_table(engine, entity.quarantine)
    ):
        return []
    steps = pending_steps(engine, quarantine_layout(engine.project.graph, entity), stored)
    return [replace(step, description=f"quarantine: {step.description}") for step in steps]
