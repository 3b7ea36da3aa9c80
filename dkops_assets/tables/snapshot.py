"""A stored table at one version: read with `deltalake` wherever that reaches it, else through Spark."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import TableNotFoundError

from dkops_assets.contracts.types import Type, from_schema_json
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.log import Commit, history_commit, read_commit

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, DataFrameReader
    from pyspark.sql.streaming.readwriter import DataStreamReader

# What `deltalake`'s query engine reads; a table with more, such as type widening, is queried through Spark.
_QUERYABLE_FEATURES = {"deletionVectors", "columnMapping", "timestampNtz", "vacuumProtocolCheck", "variantType"}


@dataclass(frozen=True)
class StoredColumn:
    name: str
    type: Type
    nullable: bool = True
    comment: str = ""


@dataclass
class Snapshot:
    engine: Engine
    place: Place
    id: str
    version: int
    columns: tuple[StoredColumn, ...]
    partitions: tuple[str, ...]
    properties: dict[str, str]
    comment: str
    _native: DeltaTable | None = field(default=None, repr=False)

    @property
    def types(self) -> dict[str, Type]:
        return {column.name: column.type for column in self.columns}

    def column(self, name: str) -> StoredColumn | None:
        return next((column for column in self.columns if column.name.lower() == name.lower()), None)

    def frame(self, version: int | None = None) -> DataFrame:
        reader = self.engine.spark.read
        if version is not None or self.can_time_travel:
            reader = reader.option("versionAsOf", self.version if version is None else version)
        return self.load(reader)

    def load(self, reader: DataFrameReader | DataStreamReader) -> DataFrame:
        """A location also reaches a table that no catalog has yet; Unity Catalog wants names."""
        if self.place.name and self.engine.settings.on_databricks:
            return reader.table(self.place.sql)
        return reader.format("delta").load(spark_path(str(self.place.location)))

    @property
    def can_time_travel(self) -> bool:
        """Databricks refuses it for a table with masks, which is then read as it is at that moment."""
        entities = self.engine.project.graph.entities.values() if self.engine.settings.on_databricks else ()
        return not any(entity.place == self.place and entity.table.masked for entity in entities)

    def commits_after(self, version: int) -> list[Commit]:
        """Newest first. Shorter than the distance if the log was cleaned."""
        return list(self._history(version)) if version < self.version else []

    @cached_property
    def last_change(self) -> Commit:
        """The newest commit that wrote rows, or the oldest that the log still has."""
        commit = Commit(
            self.version, "", datetime.fromtimestamp(0, UTC), {}, {}, None, False
        )  # if only a checkpoint is left
        for commit in self._history(-1):
            if commit.is_write:
                break
        return commit

    def time_of(self, version: int) -> float | None:
        """Tells a commit from one that took its number after a backup was restored. None if the log lacks it."""
        if not 0 <= version <= self.version:
            return None
        commit = next(replace(self, version=version)._history(version - 1), None)
        return commit.at.timestamp() if commit else None

    @property
    def position(self) -> list[object]:
        """Changes when the rows do."""
        return [self.id, self.last_change.version]

    def transaction(self, app: str) -> int | None:
        """The number of an application's last commit. Where Delta has none, or only Spark reaches it, by its note."""
        if (number := self.lasting_transaction(app)) is not None:
            return number
        notes = (commit.note or "" for commit in self._history(-1))
        return next((int(note.removeprefix(f"{app}:")) for note in notes if note.startswith(f"{app}:")), None)

    def lasting_transaction(self, app: str) -> int | None:
        """Delta's own record, which outlives the log's cleanup. Spark does not show it."""
        return self._native.transaction_version(app) if self._native else None

    @cached_property
    def row_count(self) -> int:
        return int(self.query("SELECT count(*) AS n FROM t")[0]["n"])

    def query(self, sql: str) -> list[dict[str, Any]]:
        """Runs SQL that both engines understand, with names in backticks, on this table as `t`."""
        if self._native and self._is_queryable(self._native):
            import pyarrow as pa

            return list(pa.table(QueryBuilder().register("t", self._native).execute(sql).read_all()).to_pylist())
        version = f" VERSION AS OF {self.version}" if self.can_time_travel else ""
        source = f"WITH t AS (SELECT * FROM {address(self.place)}{version})"
        return [row.asDict(recursive=True) for row in self.engine.spark.sql(f"{source} {sql}").collect()]

    @staticmethod
    def _is_queryable(native: DeltaTable) -> bool:
        return set(native.protocol().reader_features or ()) <= _QUERYABLE_FEATURES

    def _history(self, after: int) -> Iterator[Commit]:
        """Newest first. `DeltaTable.history` is not used: it misnumbers commits once another writer has added one."""
        if self._native:
            for version in range(self.version, after, -1):
                if not (commit := read_commit(self.engine.storage, str(self.place.location), version)):
                    return
                yield commit
            return
        history = self.engine.spark.sql(f"DESCRIBE HISTORY {address(self.place)}").orderBy("version", ascending=False)
        newest, page = self.version, 4
        while rows := history.where(f"version > {after} AND version <= {newest}").limit(page).collect():
            yield from (history_commit(row.asDict()) for row in rows)
            if len(rows) < page:
                return
            newest, page = rows[-1]["version"] - 1, page * 8


def address(place: Place) -> str:
    return Place(place.location and spark_path(place.location), place.name).sql


def reaches_natively(engine: Engine, place: Place) -> bool:
    """On Databricks, credentials and table features belong to the workspace."""
    local_or_store = ("/", "s3:", "s3a:", "abfss:", "gs:")
    return str(place.location).startswith(local_or_store) and not engine.settings.on_databricks


def open_table(engine: Engine, place: Place) -> Snapshot | None:
    if not reaches_natively(engine, place):
        return _open_with_spark(engine, place)
    location = str(place.location)
    if not engine.storage.stat(f"{location}/_delta_log/_last_checkpoint") and not any(
        file.name.endswith(".json") for file in engine.storage.list(f"{location}/_delta_log")
    ):
        return None
    try:
        native = DeltaTable(native_address(location), storage_options=engine.storage.delta_options(location))
    except TableNotFoundError:
        return None
    metadata = native.metadata()
    columns = _columns(json.loads(native.schema().to_json()))
    partitions, comment = tuple(metadata.partition_columns), metadata.description or ""
    return Snapshot(
        engine, place, str(metadata.id), native.version(), columns, partitions, metadata.configuration, comment, native
    )


def native_address(location: str) -> str:
    return Path(location).as_uri() if location.startswith("/") else location


def _open_with_spark(engine: Engine, place: Place) -> Snapshot | None:
    from pyspark.errors import AnalysisException

    spark, name = engine.spark, address(place if engine.settings.on_databricks else Place(place.location))
    try:
        version = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0]["version"]
    except AnalysisException as error:
        absent = ("NOT_FOUND", "DELTA_MISSING_DELTA_TABLE", "DELTA_PATH_DOES_NOT_EXIST", "DELTA_ONLY_OPERATION")
        if any(word in (error.getCondition() or "") for word in absent):
            return None
        raise
    detail = spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]
    columns = _columns(spark.table(name).schema.jsonValue())
    partitions, comment = tuple(detail["partitionColumns"]), detail["description"] or ""
    return Snapshot(engine, place, detail["id"], version, columns, partitions, detail["properties"], comment)


def _columns(schema: dict[str, Any]) -> tuple[StoredColumn, ...]:
    return tuple(
        StoredColumn(f["name"], from_schema_json(f["type"]), f["nullable"], f["metadata"].get("comment") or "")
        for f in schema["fields"]
    )
