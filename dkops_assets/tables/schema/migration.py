"""Brings a stored table in line with its contract, whichever path created it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import literal
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Place
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import (
    CREATION,
    Step,
    constraint_drops,
    schema_step,
    table_steps,
)
from dkops_assets.tables.schema.unity_catalog import Access, access_steps, read_access
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.stores.delta_spark import reshape
from dkops_assets.tables.stores.deltalake_store import append_columns
from dkops_assets.tables.stores.eligibility import can_append_columns
from dkops_assets.tables.stores.store import store_to_create
from dkops_assets.tables.timestamp_partitions import refuse_repeated_times
from dkops_assets.validation.verdict import wrong_shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def pending_steps(engine: Engine, layout: Layout, stored: Snapshot | None) -> list[Step]:
    steps = table_steps(layout.for_size_of(stored), stored, engine.settings.platform)
    if not engine.settings.platform.enforces_access:
        return steps
    held = read_access(engine, layout.place, stored.properties) if stored else Access()
    if layout.table.masked or held.masks:
        refusal = "Writing it again could store masked values. Create a new table instead."
        steps = [replace(step, refusal=refusal) if step.rewrite else step for step in steps]
    return [*steps, *access_steps(layout, held)]


def refuse_lossy(label: str, steps: list[Step], way_out: str) -> None:
    if lossy := [
        f"The contract would {step.description}. {step.refusal}" for step in steps if step.refusal
    ]:
        raise wrong_shape(label, lossy, way_out)


def apply_contract_metadata(
    engine: Engine,
    layout: Layout,
    stored: Snapshot | None,
    label: str,
    way_out: str = "`dkops plan` lists the steps.",
) -> tuple[Snapshot | None, list[Step]]:
    """Creates the table or performs the differences; none means no commit and no JVM. Returns table and steps."""
    steps = pending_steps(engine, layout, stored)
    refuse_lossy(label, steps, way_out)
    for done, step in enumerate(steps, 1):
        if step.description == CREATION:
            store_to_create(engine, layout).create(engine, layout, step)
            continue
        if step.appended and _append_without_spark(engine, layout, step):
            continue
        if step.sql:
            engine.spark.sql(step.sql).collect()
            continue
        before = open_table(engine, layout.place)
        assert before
        rows = before.delta_frame().selectExpr(*step.rewrite)
        refuse_repeated_times(engine, rows, layout.partitions)
        reshape(before, rows, layout.partitions)
        stored, rest = apply_contract_metadata(
            engine, layout, open_table(engine, layout.place), label, way_out
        )
        return stored, steps[
            :done
        ] + rest  # a rewrite drops some metadata, so the rest was planned again
    return (open_table(engine, layout.place) if steps else stored), steps


def _append_without_spark(engine: Engine, layout: Layout, step: Step) -> bool:
    """Add a step's columns through `deltalake`, if it can. Return whether it did."""
    table = open_table(engine, layout.place)
    if not table or not can_append_columns(table, step.appended):
        return False
    append_columns(table, step.appended)
    return True


def replace_table(
    engine: Engine, layout: Layout, stored: Snapshot, rows: DataFrame, note: str
) -> None:
    """For a full refresh under a contract that the stored rows cannot follow."""
    for step in constraint_drops(layout, stored):
        engine.spark.sql(str(step.sql)).collect()
    reshape(stored, rows, layout.partitions, note)


def register(engine: Engine, layout: Layout, stored: Snapshot | None) -> None:
    """Makes a catalog name point at the table's location, or frees the name of a table that is gone."""
    place, spark = layout.place, engine.spark
    assert place.name and place.location
    for step in schema_step(layout):
        spark.sql(str(step.sql)).collect()
    if described := _description(engine, place):
        is_delta = described.get("Provider", "").lower() == "delta" and "Location" in described
        named = open_table(engine, Place(_plain(described["Location"]))) if is_delta else None
        if named and stored and named.id == stored.id:
            return
        if named or not is_delta:
            raise StateError(
                f"The catalog already has {'.'.join(place.name)}, and it is not the table at {place.location}.\n"
                'Give the contract another "name" or "schema", or make it EXTERNAL at that table\'s location.'
            )
    spark.sql(
        f"DROP TABLE IF EXISTS {place.sql}"
    ).collect()  # at most a name is left, whose files are gone
    if stored:
        spark.sql(
            f"CREATE TABLE {place.sql} USING DELTA LOCATION {literal(spark_path(place.location))}"
        ).collect()


def _description(engine: Engine, place: Place) -> dict[str, str]:
    """Empty if the name is free, or is that of a Delta table whose files were deleted or moved."""
    from pyspark.errors import AnalysisException

    try:
        return {
            row[0]: row[1] for row in engine.spark.sql(f"DESCRIBE EXTENDED {place.sql}").collect()
        }
    except AnalysisException as error:
        if error.getCondition() in ("TABLE_OR_VIEW_NOT_FOUND", "DELTA_PATH_DOES_NOT_EXIST"):
            return {}
        raise


def _plain(location: str) -> str:
    return (
        "/" + location.removeprefix("file:").lstrip("/")
        if location.startswith("file:")
        else location
    )
