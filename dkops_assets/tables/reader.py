"""Reads a contract's table, from a notebook or an asset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import all_of, literal
from dkops_assets.errors import ContractError, SchemaError, StateError, did_you_mean
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.graph.technical_columns import column_names, partition_columns
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.validation.casts import can_be_empty

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class TableReader:
    """`entity` is an entity's name, `domain.entity`, or a table contract's file. With no session, one is started."""

    def __init__(self, spark: SparkSession | None, project: Project, entity: str) -> None:
        self._engine, self._entity = Engine(project, spark), project.entity(entity)

    def read(
        self,
        filter: str | None = None,
        columns: Sequence[str] | None = None,
        version: int | None = None,
    ) -> DataFrame:
        """The table as it is now, or at a version. Later writes do not change what the frame gives."""
        with self._engine.errors(masked=bool(self._entity.table.masked)):
            table = self._table()
            frame = table.delta_frame(
                None if version is None else checked_version(table, self._entity.name, version)
            )
            for name in columns or ():
                if name.lower() not in map(str.lower, frame.columns):
                    raise SchemaError(
                        f'{self._entity.name} has no column "{name}".{did_you_mean(name, frame.columns)}'
                    )
            frame = frame.where(filter) if filter else frame
            return frame.selectExpr(*map(quote_name, columns)) if columns else frame

    def read_partition(self, partition: Mapping[str, object]) -> DataFrame:
        """The rows that have these values in the partition columns."""
        return self.read(partition_condition(self._entity, partition))

    def read_stream(self, starting_version: int | None = None) -> DataFrame:
        """A streaming frame of the rows that are appended.

        A new stream begins with all the table's rows, or with those that were appended from `starting_version` on.
        """
        with self._engine.errors():
            table, reader = self._table(), self._engine.spark.readStream
            if starting_version is not None:
                reader = reader.option(
                    "startingVersion", checked_version(table, self._entity.name, starting_version)
                )
            return table.load(reader)

    def read_cdf(self, starting_version: int, ending_version: int | None = None) -> DataFrame:
        """The changes between two versions, both included, with `_change_type` and `_commit_version`."""
        with self._engine.errors():
            table, name = self._table(), self._entity.name
            if not table.has_change_feed:
                raise ContractError(
                    f'{name} records no change data feed. Set "change_data_feed": true, and apply it.'
                )
            end = checked_version(
                table, name, table.version if ending_version is None else ending_version
            )
            span = {
                "startingVersion": checked_version(table, name, starting_version),
                "endingVersion": end,
            }
            return table.load(self._engine.spark.read.options(readChangeFeed=True, **span))

    def _table(self) -> Snapshot:
        return existing_table(self._engine, self._entity)


def existing_table(engine: Engine, entity: Entity) -> Snapshot:
    if not (table := open_table(engine, entity.place)):
        remedy = (
            "It is written elsewhere."
            if entity.external
            else f"`dkops run --select {entity.name}` writes it."
        )
        raise StateError(f"{entity.name} has no table yet at {entity.place}. {remedy}")
    return table


def checked_version(table: Snapshot, label: str, version: int) -> int:
    if not 0 <= version <= table.version:
        raise StateError(f"{label} has no version {version}. The newest is {table.version}.")
    record = table.purge_record
    if record and version < record.version:
        raise StateError(
            f"Version {version} of {label} was purged. The oldest that is left is {record.version}."
        )
    return version


def partition_condition(entity: Entity, partition: Mapping[str, object]) -> str:
    known = partition_columns(entity)
    if not partition or not known:
        raise ContractError(
            f"{entity.name}: name a value for a partition column ({', '.join(known) or 'it has none'})."
        )
    conditions = []
    for name, value in partition.items():
        if name.lower() not in map(str.lower, known):
            hint = did_you_mean(name, known or column_names(entity))
            raise ContractError(f'{entity.name}: "{name}" is not a partition column.{hint}')
        text = str(value).lower() if isinstance(value, bool) else str(value)
        column = entity.table.column(name)
        is_null = value is None or (not text and (column is None or can_be_empty(column.data_type)))
        conditions.append(f"{quote_name(name)} {'IS NULL' if is_null else f'= {literal(text)}'}")
    return str(all_of(conditions))
