"""Lets users read a project's tables from a notebook or from a Dagster asset of their own.

Commands that take a version or a partition from the user share the checks at the end of this file.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import all_of, quote_literal
from dkops_assets.errors import ContractError, SchemaError, StateError, did_you_mean
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.graph.technical_columns import column_names, partition_columns
from dkops_assets.tables.inputs import PinnedInput, pin_table
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.validation.casts import can_be_empty

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class TableReader:
    """Reads one table of a project as Spark frames.

        orders = TableReader(spark, project, "silver_orders").read(filter="quantity > 1")

    Every method raises StateError if the table does not exist yet, or lacks the version asked for.
    A view has no versions, stream or change data feed, and raises ContractError for those.

    Args:
        spark: The session to use. With None, one is started when it is needed.
        project: The loaded project.
        entity: An entity's name, `domain.entity`, or the path of a table contract.
    """

    def __init__(self, spark: SparkSession | None, project: Project, entity: str) -> None:
        self._engine = Engine(project, spark)
        self._entity = project.entity(entity)

    def read(
        self,
        filter: str | None = None,
        columns: Sequence[str] | None = None,
        version: int | None = None,
    ) -> DataFrame:
        """Return the table's rows. Later writes do not change what the frame gives.

        Args:
            filter: A SQL condition that the rows must meet.
            columns: The columns to return, or None for all.
            version: The version of the table to read, or None for the newest.

        Raises:
            SchemaError: The table lacks one of the columns.
        """
        with self._engine.errors(masked=bool(self._entity.table.masked)):
            frame = self._read_version(version)
            for name in columns or ():
                if name.lower() not in map(str.lower, frame.columns):
                    hint = did_you_mean(name, frame.columns)
                    raise SchemaError(f'{self._entity.name} has no column "{name}".{hint}')
            if filter:
                frame = frame.where(filter)
            if columns:
                frame = frame.selectExpr(*map(quote_name, columns))
            return frame

    def read_partition(self, partition: Mapping[str, object]) -> DataFrame:
        """Return the rows of one partition.

        Args:
            partition: A value for some or all of the partition columns, by name.

        Raises:
            ContractError: A name is not that of a partition column, or there is no name.
        """
        return self.read(build_partition_condition(self._entity, partition))

    def read_stream(self, starting_version: int | None = None) -> DataFrame:
        """Return a streaming frame of the rows that are appended to the table.

        Args:
            starting_version: The first version whose rows a new stream gives. With None, it begins
                with all the table's rows.
        """
        with self._engine.errors():
            table = self._open_table()
            reader = self._engine.spark.readStream
            if starting_version is not None:
                require_version(table, self._entity.name, starting_version)
                reader = reader.option("startingVersion", starting_version)
            return table.load(reader)

    def read_cdf(self, starting_version: int, ending_version: int | None = None) -> DataFrame:
        """Return the table's change data feed, with `_change_type` and `_commit_version` columns.

        Args:
            starting_version: The first version whose changes are returned.
            ending_version: The last such version, or None for the newest.

        Raises:
            ContractError: The table records no change data feed.
        """
        with self._engine.errors():
            table = self._open_table()
            name = self._entity.name
            if not table.has_change_feed:
                raise ContractError(
                    f"{name} records no change data feed. "
                    'Set "change_data_feed": true, and apply it.'
                )
            if ending_version is None:
                ending_version = table.version
            require_version(table, name, ending_version)
            require_version(table, name, starting_version)
            reader = self._engine.spark.read.options(
                readChangeFeed=True, startingVersion=starting_version, endingVersion=ending_version
            )
            return table.load(reader)

    def _read_version(self, version: int | None) -> DataFrame:
        if self._entity.is_view and version is None:
            self._decide_anew()
            return pin_existing_view(self._engine, self._entity).frame()
        table = self._open_table()
        if version is not None:
            require_version(table, self._entity.name, version)
        return table.delta_frame(version)

    def _open_table(self) -> Snapshot:
        self._decide_anew()
        return open_existing_table(self._engine, self._entity)

    def _decide_anew(self) -> None:
        """Forget which tables are deferred, as a notebook's reader may outlive a release."""
        if self._engine.project.deferral:
            self._engine.project.deferral.forget()


def pin_existing_view(engine: Engine, view: Entity) -> PinnedInput:
    """Pin a view as it is now. Raise StateError if one of the tables that it reads is missing."""
    pinned = pin_table(engine, engine.project.reference_to(view))
    if not pinned:
        raise StateError(
            f"{view.name} is a view, and one of its inputs has no table yet. "
            f"`dkops run --select +{view.name}` writes those of this project."
        )
    return pinned


def open_existing_table(engine: Engine, entity: Entity) -> Snapshot:
    """Open an entity's table. Raise StateError, saying what would write it, if there is none."""
    if entity.is_view:
        raise ContractError(
            f"{entity.name} is a view, so it has no stored table, versions or changes. "
            'Read it as it is now, or store it with "mode: overwrite".'
        )
    entity = engine.project.locate(entity)
    table = open_table(engine, entity.place)
    if table:
        return table
    remedy = f"`dkops run --select {entity.name}` writes it."
    if entity.external:
        remedy = "It is written elsewhere."
    raise StateError(f"{entity.name} has no table yet at {entity.place}. {remedy}")


def require_version(table: Snapshot, label: str, version: int) -> int:
    """Check that a table has a version which a user asked for, and return that version.

    A purge deletes a table's history for good, so that erased rows cannot be recovered.

    Args:
        label: Names the table in an error.

    Raises:
        StateError: The version does not exist, or was purged.
    """
    if not 0 <= version <= table.version:
        raise StateError(f"{label} has no version {version}. The newest is {table.version}.")
    record = table.purge_record
    if record and version < record.version:
        raise StateError(
            f"Version {version} of {label} was purged. The oldest that is left is {record.version}."
        )
    return version


def build_partition_condition(entity: Entity, partition: Mapping[str, object]) -> str:
    """Return a SQL condition for the rows of one partition of an entity's table.

    Args:
        partition: Values by partition column. None matches null, and so does an empty text where
            the column could hold one, because Delta stores an empty partition value as null.

    Raises:
        ContractError: A name is not that of a partition column, or there is no name.
    """
    partition_names = partition_columns(entity)
    if not partition or not partition_names:
        choices = ", ".join(partition_names) or "it has none"
        raise ContractError(f"{entity.name}: name a value for a partition column ({choices}).")
    conditions = []
    for name, value in partition.items():
        if name.lower() not in map(str.lower, partition_names):
            hint = did_you_mean(name, partition_names or column_names(entity))
            raise ContractError(f'{entity.name}: "{name}" is not a partition column.{hint}')
        text = str(value)
        if isinstance(value, bool):
            text = text.lower()
        column = entity.table.column(name)
        is_stored_as_null = not text and (column is None or can_be_empty(column.data_type))
        if value is None or is_stored_as_null:
            conditions.append(f"{quote_name(name)} IS NULL")
        else:
            conditions.append(f"{quote_name(name)} = {quote_literal(text)}")
    return str(all_of(conditions))
