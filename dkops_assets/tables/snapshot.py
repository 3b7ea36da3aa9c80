"""A stored table at one version: read with `deltalake` wherever that reaches it, else through Spark."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import DeltaError, TableNotFoundError

from dkops_assets.contracts.types.spark_types import Type, from_schema_json, quote_name
from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.files.data_files import (
    PARTITION_KINDS,
    SMALL_FILES,
    DataFile,
    bypasses_delta_spark,
    is_plain_type,
    is_small,
    list_files,
)
from dkops_assets.tables.files.python_rows import python_rows
from dkops_assets.tables.log.folder import LogFolder
from dkops_assets.tables.log.history import Commit, history_commit, read_commit
from dkops_assets.tables.staging import literal_path
from dkops_assets.tables.upkeep.damage import check_data_files, check_log, refuse_faults
from dkops_assets.tables.upkeep.purge_record import PurgeRecord, read_purge_record

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, DataFrameReader
    from pyspark.sql.streaming.readwriter import DataStreamReader

CHANGE_FEED = "delta.enableChangeDataFeed"
ARRIVED = "_change_type IN ('insert', 'update_postimage')"  # of a change feed's rows
# What `deltalake`'s query engine reads; a table with more, such as type widening, is queried through Spark.
_QUERYABLE_FEATURES = {
    "deletionVectors",
    "columnMapping",
    "timestampNtz",
    "vacuumProtocolCheck",
    "variantType",
}
_LISTABLE_FEATURES = {
    "deletionVectors",
    "timestampNtz",
}  # with which a table may still be read as its files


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
    native: DeltaTable | None = field(default=None, repr=False)

    @property
    def types(self) -> dict[str, Type]:
        return {column.name: column.type for column in self.columns}

    def column(self, name: str) -> StoredColumn | None:
        return next(
            (column for column in self.columns if column.name.lower() == name.lower()), None
        )

    def frame(self, version: int | None = None) -> DataFrame:
        """The rows, read in the cheapest way."""
        if version in (None, self.version) and self.is_list_of_files:
            return self.frame_of(self.small_files or ())
        return self.delta_frame(version)

    def frame_above(self, column: str, number: int) -> DataFrame:
        """Return the rows in which one of Bronze's bookkeeping numbers, such as `_batch`, is above a number.

        Only the files that may hold such rows are read, so the cost does not grow with the table.
        """
        condition = f"{column} > {number}"
        if self._may_list_files:
            files = [
                file
                for file in self.files
                if column not in file.ranges or file.ranges[column][1] > number
            ]
            if len(files) <= SMALL_FILES and all(file.is_read_as_it_lies for file in files):
                return self.frame_of(files).where(condition)
        return self.delta_frame().where(condition)

    def frame_of(self, files: Sequence[DataFile]) -> DataFrame:
        from pyspark.sql.types import StructType

        assert self.native
        if not files:
            return empty_frame(self.engine.spark, self.types)
        location, schema = (
            str(self.place.location),
            StructType.fromJson(json.loads(self.native.schema().to_json())),
        )
        reader = self.engine.spark.read.schema(schema).option("ignoreMissingFiles", False)
        paths = [literal_path(f"{location}/{file.path}") for file in files]
        if not self.partitions:
            return reader.parquet(*paths)
        # The reader puts partition columns last.
        return (
            reader.option("basePath", spark_path(location))
            .parquet(*paths)
            .selectExpr(*map(quote_name, self.types))
        )

    def find_files_with(self, condition: str) -> list[DataFile]:
        """Those that hold a matching row, of a table that is a list of files."""
        if not (files := self.small_files):
            return []
        found = (
            self.frame_of(files)
            .where(condition)
            .selectExpr("_metadata.file_name")
            .distinct()
            .collect()
        )
        return [file for file in files if (file.name,) in found]

    @cached_property
    def files(self) -> tuple[DataFile, ...]:
        """The files that hold the rows of a table which `deltalake` reaches."""
        assert self.native
        return list_files(self.native)

    def path_of(self, file: DataFile) -> Path:
        """Return where a file with a plain path lies, of a table on a disk."""
        return Path(str(self.place.location), file.path)

    @cached_property
    def small_files(self) -> tuple[DataFile, ...] | None:
        """None if the table is large, or is to be left to delta-spark."""
        if self._may_list_files and is_small(self.files):
            return self.files
        return None

    @cached_property
    def _may_list_files(self) -> bool:
        """Whether the table has nothing that Spark's Parquet reader would miss, unless a single file has."""
        if not (
            self.native and bypasses_delta_spark(self.engine, self.place) and self.has_plain_columns
        ):
            return False
        has_known_features = set(self.native.protocol().reader_features or ()) <= _LISTABLE_FEATURES
        return has_known_features and all(
            self.types[name].kind in PARTITION_KINDS for name in self.partitions
        )

    @property
    def is_list_of_files(self) -> bool:
        return self.small_files is not None and all(
            file.is_read_as_it_lies for file in self.small_files
        )

    @cached_property
    def has_plain_columns(self) -> bool:
        """False with column mapping, generated columns and the like, and with a name that Spark or we use."""
        is_taken = any(name.lower() == "_metadata" or name.startswith("__") for name in self.types)
        return bool(
            self.native
            and not is_taken
            and is_plain_type(json.loads(self.native.schema().to_json()))
        )

    def delta_frame(self, version: int | None = None) -> DataFrame:
        reader = self.engine.spark.read
        if version is not None or self.can_time_travel:
            reader = reader.option("versionAsOf", self.version if version is None else version)
        return self.load(reader)

    @property
    def has_change_feed(self) -> bool:
        return self.properties.get(CHANGE_FEED, "false").lower() != "false"

    def change_feed(self, first: int) -> DataFrame:
        """From that version to this one. Reading it fails once it is vacuumed."""
        if self.purge_record and first <= self.purge_record.version:
            first = self._readable(first - 1)  # the purge's own commit, which changes no row
        span = {"startingVersion": first, "endingVersion": self.version}
        return self.load(self.engine.spark.read.options(readChangeFeed=True, **span))

    def as_of(self, version: int) -> Snapshot:
        """An earlier version that had the same columns."""
        version = self._readable(version)
        location = str(self.place.location)
        if not self.native:
            return replace(self, version=version)
        with self.engine.storage.for_deltalake(location) as options:
            native = DeltaTable(native_address(location), version, options)
        return replace(
            self, version=version, native=native, properties=native.metadata().configuration
        )

    @cached_property
    def purge_record(self) -> PurgeRecord | None:
        return read_purge_record(self.id, self.properties)

    def _readable(self, version: int) -> int:
        """Return this version or, if it was purged, one with the same rows. Raise EngineError if none is left."""
        if not self.purge_record or version >= self.purge_record.version:
            return version
        return self.purge_record.readable_version(version, self.commits_after(version))

    def load(self, reader: DataFrameReader | DataStreamReader) -> DataFrame:
        """A location also reaches a table that no catalog has yet; Unity Catalog wants names."""
        if self.place.name and self.engine.settings.platform.manages_tables:
            return reader.table(self.place.sql)
        return reader.format("delta").load(spark_path(str(self.place.location)))

    @property
    def can_time_travel(self) -> bool:
        """Databricks refuses it for a table with masks, which is then read as it is at that moment."""
        entities = (
            self.engine.project.graph.entities.values()
            if self.engine.settings.platform.enforces_access
            else ()
        )
        return not any(entity.place == self.place and entity.table.masked for entity in entities)

    def commits_after(self, version: int) -> list[Commit]:
        """Newest first. Shorter than the distance if the log was cleaned."""
        return list(self._history(version)) if version < self.version else []

    @cached_property
    def last_change(self) -> Commit:
        """The newest commit that wrote rows, or the oldest that the log still has."""
        # If only a checkpoint is left:
        commit = Commit(self.version, "", datetime.fromtimestamp(0, UTC), {}, {}, None, False)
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
        return next((int(note.split(":")[1]) for note in notes if note.startswith(f"{app}:")), None)

    def lasting_transaction(self, app: str) -> int | None:
        """Delta's own record, which outlives the log's cleanup. Spark does not show it."""
        return self.native.transaction_version(app) if self.native else None

    @cached_property
    def row_count(self) -> int:
        return int(self.query("SELECT count(*) AS n FROM t")[0]["n"])

    def first_rows(self, columns: Iterable[str], limit: int) -> list[dict[str, Any]]:
        """`columns` are SQL. Left alone, `deltalake` would load a row group for each core, however low the limit."""
        one_at_a_time = {"datafusion.execution.target_partitions": "1"}
        return self.query(f"SELECT {', '.join(columns)} FROM t LIMIT {limit}", one_at_a_time)

    def query(
        self, sql: str, native_settings: dict[str, str] | None = None
    ) -> list[dict[str, Any]]:
        """Runs SQL that both engines understand, with names in backticks, on this table as `t`."""
        if self.native and self.is_queried_natively:
            import pyarrow as pa

            try:
                found = pa.table(
                    QueryBuilder(native_settings).register("t", self.native).execute(sql).read_all()
                )
            except Exception:  # the library raises a plain one for a file that it cannot read
                newest = open_table(
                    self.engine, self.place
                )  # a purge or a VACUUM may remove this version's files
                if newest and newest.native:
                    check_data_files(self.engine, self.place, newest.native, opens_files=True)
                raise
            return python_rows(found, self.engine.settings.project.timezone)
        version = f" VERSION AS OF {self.version}" if self.can_time_travel else ""
        source = f"WITH t AS (SELECT * FROM {address(self.place)}{version})"
        return [
            row.asDict(recursive=True) for row in self.engine.spark.sql(f"{source} {sql}").collect()
        ]

    @property
    def is_queried_natively(self) -> bool:
        """Whether `query` runs in `deltalake`, and so starts no JVM."""
        return bool(
            self.native and set(self.native.protocol().reader_features or ()) <= _QUERYABLE_FEATURES
        )

    def _history(self, after: int) -> Iterator[Commit]:
        """Newest first. `DeltaTable.history` is not used: it misnumbers commits once another writer has added one."""
        if self.native:
            for version in range(self.version, after, -1):
                commit = read_commit(self.engine.storage, str(self.place.location), version)
                if not commit and self.purge_record:
                    commit = self.purge_record.commit(version)
                if not commit:
                    return
                yield commit
            return
        history = self.engine.spark.sql(f"DESCRIBE HISTORY {address(self.place)}").orderBy(
            "version", ascending=False
        )
        newest, page = self.version, 4
        while (
            rows := history.where(f"version > {after} AND version <= {newest}")
            .limit(page)
            .collect()
        ):
            yield from (history_commit(row.asDict()) for row in rows)
            if len(rows) < page:
                return
            newest, page = rows[-1]["version"] - 1, page * 8


def address(place: Place) -> str:
    return Place(place.location and spark_path(place.location), place.name).sql


def address_without_catalog(engine: Engine, place: Place) -> str:
    if engine.settings.platform.manages_tables:
        return address(place)
    return address(Place(place.location))


def reaches_natively(engine: Engine, place: Place) -> bool:
    """On Databricks, credentials and table features belong to the workspace."""
    local_or_store = ("/", "s3:", "s3a:", "abfss:", "gs:")
    return (
        str(place.location).startswith(local_or_store)
        and not engine.settings.platform.manages_tables
    )


def open_table(engine: Engine, place: Place) -> Snapshot | None:
    """Return a table at its newest version, or None if there is none. Raises DamagedTable if its log is damaged."""
    if not reaches_natively(engine, place):
        return _open_with_spark(engine, place)
    location = str(place.location)
    log = LogFolder.of(engine.storage, location)
    if not log.holds_table:
        return None
    check_log(engine, place, log)
    try:
        with engine.storage.for_deltalake(location) as options:
            native = DeltaTable(native_address(location), storage_options=options)
    except (DeltaError, OSError) as error:
        log = LogFolder.of(engine.storage, location)
        if isinstance(error, TableNotFoundError) and not log.holds_table:
            return None  # it was deleted meanwhile
        refuse_faults(engine, place, log.all_faults())
        raise
    if native.version() < log.newest_version:
        refuse_faults(engine, place, LogFolder.of(engine.storage, location).all_faults())
    metadata = native.metadata()
    columns = _columns(json.loads(native.schema().to_json()))
    partitions, comment = tuple(metadata.partition_columns), metadata.description or ""
    return Snapshot(
        engine,
        place,
        str(metadata.id),
        native.version(),
        columns,
        partitions,
        metadata.configuration,
        comment,
        native,
    )


def native_address(location: str) -> str:
    return Path(location).as_uri() if location.startswith("/") else location


def _open_with_spark(engine: Engine, place: Place) -> Snapshot | None:
    from pyspark.errors import AnalysisException

    spark, name = (
        engine.spark,
        address(place if engine.settings.platform.manages_tables else Place(place.location)),
    )
    try:
        version = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0]["version"]
    except AnalysisException as error:
        absent = (
            "NOT_FOUND",
            "DELTA_MISSING_DELTA_TABLE",
            "DELTA_PATH_DOES_NOT_EXIST",
            "DELTA_ONLY_OPERATION",
        )
        if any(word in (error.getCondition() or "") for word in absent):
            return None
        raise
    detail = spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]
    columns = _columns(spark.table(name).schema.jsonValue())
    partitions, comment = tuple(detail["partitionColumns"]), detail["description"] or ""
    return Snapshot(
        engine, place, detail["id"], version, columns, partitions, detail["properties"], comment
    )


def _columns(schema: dict[str, Any]) -> tuple[StoredColumn, ...]:
    return tuple(
        StoredColumn(
            f["name"],
            from_schema_json(f["type"]),
            f["nullable"],
            f["metadata"].get("comment") or "",
        )
        for f in schema["fields"]
    )
