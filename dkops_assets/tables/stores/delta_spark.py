"""Commits through delta-spark, which can do everything, at a fixed cost of some seconds a commit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import empty_frame, view_of
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import names
from dkops_assets.graph.model import Place
from dkops_assets.storage.files import spark_path
from dkops_assets.storage.lease import innermost_lease
from dkops_assets.tables.files.arrow_rows import frame_of
from dkops_assets.tables.log.commit_guard import committing, with_permit
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import Snapshot, address
from dkops_assets.tables.stores.merging import merge_terms
from dkops_assets.tables.write import (
    RESHAPE_NOTE,
    Append,
    Delete,
    Merge,
    Replace,
    Transaction,
    Write,
)
from dkops_assets.validation.frame_fit import with_all_columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class DeltaSparkStore:
    name = "delta-spark"

    def create(self, engine: Engine, layout: Layout, step: Step) -> None:
        engine.spark.sql(str(step.sql)).collect()

    def write(self, table: Snapshot, write: Write, transaction: Transaction | None) -> int | None:
        engine, rows, mode = table.engine, write.rows, write.mode
        if isinstance(mode, Delete):
            if not innermost_lease() or engine.settings.platform.manages_tables:
                delete(engine, table.place, mode.where)
                return None
            rows, mode = (
                empty_frame(engine.spark, table.types),
                Replace(mode.where),
            )  # a DELETE can read no permit
        assert rows is not None
        rows = with_permit(engine, frame_of(rows))
        if isinstance(mode, Merge):
            return _merge(table, rows, mode)
        writer = with_all_columns(rows, table.types).write.format("delta")
        writer = writer.mode("append" if isinstance(mode, Append) else "overwrite")
        if isinstance(mode, Replace):
            writer = writer.option("partitionOverwriteMode", "static")
        if isinstance(mode, Replace) and mode.where:
            writer = writer.option("replaceWhere", mode.where)
        if transaction:
            writer = writer.option("userMetadata", transaction.note)
        if transaction and transaction.lasting:
            writer = writer.options(txnAppId=transaction.app, txnVersion=transaction.number)
        _save(writer, table, by_name=isinstance(mode, Append))
        return None


def reshape(
    table: Snapshot, rows: DataFrame, partitions: tuple[str, ...], note: str = RESHAPE_NOTE
) -> None:
    """Replaces a table's columns and rows in one commit."""
    rows = with_permit(table.engine, rows)
    writer = (
        rows.write.format("delta")
        .mode("overwrite")
        .options(overwriteSchema=True, partitionOverwriteMode="static")
    )
    writer = writer.option("userMetadata", note)
    _save(writer.partitionBy(*partitions) if partitions else writer, table, by_name=False)


def delete(engine: Engine, place: Place, condition: str) -> None:
    with committing(engine, place):
        engine.spark.sql(f"DELETE FROM {address(place)} WHERE {condition}").collect()


def _save(writer: Any, table: Snapshot, by_name: bool) -> None:
    place = table.place
    with committing(table.engine, place):
        # Open Spark's catalog recreates a table that is overwritten by name, which would drop its metadata.
        if place.name and (by_name or table.engine.settings.platform.manages_tables):
            writer.saveAsTable(place.sql)
        else:
            writer.save(spark_path(str(place.location)))


def _merge(table: Snapshot, rows: DataFrame, mode: Merge) -> int:
    terms = merge_terms(table.types, rows.columns, mode)
    clauses = [f"WHEN MATCHED AND {terms.gone} THEN DELETE"] if terms.gone else []
    if terms.differs:
        assignments = ", ".join(
            f"t.{quote_name(name)} = s.{quote_name(name)}" for name in terms.updated
        )
        clauses.append(f"WHEN MATCHED AND {terms.differs} THEN UPDATE SET {assignments}")
    values = ", ".join(f"s.{quote_name(name)}" for name in terms.inserted)
    insert = f"INSERT ({names(terms.inserted)}) VALUES ({values})"
    clauses.append(f"WHEN NOT MATCHED AND NOT {terms.gone or 'false'} THEN {insert}")
    clauses += ["WHEN NOT MATCHED BY SOURCE THEN DELETE"] if mode.deletes_missing else []
    with view_of(rows) as view, committing(table.engine, table.place):
        statement = (
            f"MERGE INTO {address(table.place)} t USING {view} s ON {terms.on} {' '.join(clauses)}"
        )
        return int(table.engine.spark.sql(statement).collect()[0][0])
