"""Writes a table's *quarantine*: a second Delta table of its rejected records, with the reasons.

The runner calls this module under the lock of the table to which the quarantine belongs.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.tables.schema.layout import build_quarantine_layout
from dkops_assets.tables.schema.migration import (
    apply_contract_metadata,
    plan_pending_steps,
    register_in_catalog,
)
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.stores.store import store_to_write
from dkops_assets.tables.write import Delete, Write

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def write_quarantine(
    engine: Engine,
    entity: Entity,
    rejected: DataFrame | ArrowRows | None,
    stale: str | None,
    size: int = 0,
) -> bool:
    """Delete stale rows from an entity's quarantine, then append newly rejected records to it.

    Args:
        rejected: The records to append, or None. The quarantine is created for its first ones.
        stale: A SQL condition for the rows to delete, or None.
        size: About how many records were read, by which the store is chosen.

    Returns:
        Whether the quarantine changed.
    """
    if rejected is None and stale is None:
        return False
    stored = open_table(engine, entity.quarantine)
    has_stale_rows = False
    if stored and stale:
        has_stale_rows = bool(stored.query(f"SELECT 1 AS found FROM t WHERE {stale} LIMIT 1"))
    if rejected is None and not has_stale_rows:
        return False
    layout = build_quarantine_layout(engine.project.graph, entity).with_columns_of(Write(rejected))
    if layout.place.name and layout.place.location:
        register_in_catalog(engine, layout, stored)
    stored, _ = apply_contract_metadata(engine, layout, stored, f"{entity.name}'s quarantine")
    if has_stale_rows:
        _commit(stored, Write(mode=Delete(str(stale))))
    if rejected is not None:
        if has_stale_rows:
            stored = open_table(engine, entity.quarantine)
        _commit(stored, Write(rejected, size=size))
    return True


def plan_quarantine_steps(engine: Engine, entity: Entity) -> list[Step]:
    """Return the steps that make an existing quarantine as restricted as its table is now.

    Only Databricks enforces access rights, so elsewhere there are none.

    A step is one statement, such as a REVOKE. Nothing is performed here.
    """
    if not engine.settings.platform.enforces_access:
        return []
    stored = open_table(engine, entity.quarantine)
    if not stored:
        return []
    steps = plan_pending_steps(
        engine, build_quarantine_layout(engine.project.graph, entity), stored
    )
    return [replace(step, description=f"quarantine: {step.description}") for step in steps]


def _commit(quarantine: Snapshot | None, write: Write) -> None:
    """Commit a write to a quarantine, which must exist by now."""
    assert quarantine
    store_to_write(quarantine, write).write(quarantine, write, None)
