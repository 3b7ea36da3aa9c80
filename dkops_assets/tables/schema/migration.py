"""Brings a stored table in line with its contract, whatever created the table.

A *layout* is what the contract asks of the table, and a *step* is one change towards it. The runner
calls `apply_contract_metadata` before it writes, and `dkops plan` prints `plan_pending_steps`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Place
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import (
    CREATION,
    Step,
    plan_catalog_schema,
    plan_constraint_drops,
    plan_table_steps,
)
from dkops_assets.tables.schema.unity_catalog import Access, plan_access_steps, read_access
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.stores.store import (
    store_for_catalog,
    store_to_alter,
    store_to_append_columns,
    store_to_create,
)
from dkops_assets.tables.timestamp_partitions import refuse_repeated_times
from dkops_assets.tables.write import RESHAPE_NOTE
from dkops_assets.validation.verdict import wrong_shape_error

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def plan_pending_steps(engine: Engine, layout: Layout, stored: Snapshot | None) -> list[Step]:
    """Return the steps that would make a table match its layout, without performing any.

    On Databricks they include masks, tags, grants and the owner. There, a step that rewrites a
    table with masks is marked as refused, since the rewrite could read masked values and store
    them.

    Args:
        stored: The table, or None if it has yet to be created.
    """
    steps = plan_table_steps(
        layout.with_change_feed_if_large(stored), stored, engine.settings.platform
    )
    if not engine.settings.platform.enforces_access:
        return steps
    access = Access()
    if stored:
        access = read_access(engine, layout.place, stored.properties)
    if layout.table.masked or access.masks:
        refusal = "Writing it again could store masked values. Create a new table instead."
        for index, step in enumerate(steps):
            if step.rewrite:
                steps[index] = replace(step, refusal=refusal)
    return [*steps, *plan_access_steps(layout, access)]


def refuse_lossy_steps(label: str, steps: list[Step], way_out: str) -> None:
    """Raise SchemaError if any of the steps is refused, as one that would lose data is.

    Args:
        label: Names the table in the message.
        way_out: The advice that ends the message.
    """
    problems = [
        f"The contract would {step.description}. {step.refusal}" for step in steps if step.refusal
    ]
    if problems:
        raise wrong_shape_error(label, problems, way_out)


def apply_contract_metadata(
    engine: Engine,
    layout: Layout,
    stored: Snapshot | None,
    label: str,
    way_out: str = "`dkops plan` lists the steps.",
) -> tuple[Snapshot | None, list[Step]]:
    """Create a table or change it to match its layout. If it matches, no JVM is started.

        table, steps = apply_contract_metadata(engine, layout, table, "silver_orders")

    Args:
        stored: The table, or None if it has yet to be created.
        label: Names the table in a refusal.
        way_out: The advice that ends a refusal.

    Returns:
        The table afterwards, and the steps that were performed. The table is None if no column's
        type is known yet.

    Raises:
        SchemaError: A step would lose data.
    """
    steps = plan_pending_steps(engine, layout, stored)
    refuse_lossy_steps(label, steps, way_out)
    if not steps:
        return stored, steps
    for count, step in enumerate(steps, 1):
        if step.sql:
            _perform_sql_step(engine, layout, step)
            continue
        _rewrite_table(engine, layout, step)
        # A rewrite drops some metadata, so the remaining steps are planned again.
        rewritten = open_table(engine, layout.place)
        table, later_steps = apply_contract_metadata(engine, layout, rewritten, label, way_out)
        return table, steps[:count] + later_steps
    return open_table(engine, layout.place), steps


def replace_table(
    engine: Engine, layout: Layout, stored: Snapshot, rows: DataFrame, note: str
) -> str:
    """Replace a table's columns and rows, for a rebuild under a contract that its rows cannot fit.

    Our constraints against nulls are dropped first, each in a commit of its own.

    Args:
        note: The note of the commit that replaces the rows.

    Returns:
        The name of the store that committed.
    """
    store = store_to_alter()
    for step in plan_constraint_drops(layout, stored):
        store.run_step(engine, step)
    store.reshape(stored, rows, layout.partitions, note)
    return store.name


def register_in_catalog(engine: Engine, layout: Layout, stored: Snapshot | None) -> None:
    """Make a table's catalog name point at its location, or free the name if the table is gone.

    Raises:
        StateError: The name belongs to another table.
    """
    place = layout.place
    assert place.name and place.location
    store = store_for_catalog()
    for step in plan_catalog_schema(layout):
        store.run_step(engine, step)
    description = _describe_name(engine, place)
    if description:
        is_delta = description.get("Provider", "").lower() == "delta" and "Location" in description
        named_table = None
        if is_delta:
            named_table = open_table(engine, Place(_strip_file_scheme(description["Location"])))
        if named_table and stored and named_table.id == stored.id:
            return
        if named_table or not is_delta:
            raise StateError(
                f"The catalog already has {'.'.join(place.name)}, and it is not the table at "
                f"{place.location}.\n"
                'Give the contract another "name" or "schema", or make it EXTERNAL at that '
                "table's location."
            )
    store.drop_name(engine, place)  # At most a name is left, whose files are gone.
    if stored:
        store.register_name(engine, place)


def unregister_from_catalog(engine: Engine, place: Place) -> None:
    """Free a place's catalog name, unless it has come to stand for another table. No file goes."""
    description = _describe_name(engine, place)
    if description:
        named_table = None
        if description.get("Provider", "").lower() == "delta" and "Location" in description:
            named_table = open_table(engine, Place(_strip_file_scheme(description["Location"])))
        stored = open_table(engine, Place(place.location))
        if not named_table or not stored or named_table.id != stored.id:
            return
    store_for_catalog().drop_name(engine, place)


def _perform_sql_step(engine: Engine, layout: Layout, step: Step) -> None:
    """Perform a step that is not a rewrite. Creating a table or adding columns may need no JVM."""
    if step.description == CREATION:
        store_to_create(engine, layout).create(engine, layout, step)
        return
    if step.appended:
        table = open_table(engine, layout.place)
        if table:
            store_to_append_columns(table, step.appended).append_columns(table, step)
            return
    store_to_alter().run_step(engine, step)


def _rewrite_table(engine: Engine, layout: Layout, step: Step) -> None:
    """Write the table's rows again in one commit, to change its columns or partitioning.

    `step.rewrite` has a SQL expression for each new column, over the stored columns.
    """
    table = open_table(engine, layout.place)
    assert table
    rows = table.delta_frame().selectExpr(*step.rewrite)
    refuse_repeated_times(engine, rows, layout.partitions)
    store_to_alter().reshape(table, rows, layout.partitions, RESHAPE_NOTE)


def _describe_name(engine: Engine, place: Place) -> dict[str, str]:
    """Return what DESCRIBE EXTENDED says of a catalog name, such as its "Provider" and "Location".

    The result is empty if the name is free, or if its Delta table's files were deleted or moved.
    """
    from pyspark.errors import AnalysisException

    try:
        rows = engine.spark.sql(f"DESCRIBE EXTENDED {place.sql}").collect()
    except AnalysisException as error:
        if error.getCondition() in ("TABLE_OR_VIEW_NOT_FOUND", "DELTA_PATH_DOES_NOT_EXIST"):
            return {}
        raise
    return {row[0]: row[1] for row in rows}


def _strip_file_scheme(location: str) -> str:
    """Return a `file:` URL as an absolute path, and any other location unchanged."""
    if location.startswith("file:"):
        return "/" + location.removeprefix("file:").lstrip("/")
    return location
