"""Opens a stored Delta table, and reads it at one version.

    table = open_table(engine, entity.place)
    rows = table.frame()

A table is opened *natively*, with the `deltalake` library and no JVM, wherever that reaches it, and
otherwise through Spark. Spark reads a small, plain table as a *list of files*, with its Parquet
reader, which is much faster than replaying the table's log with delta-spark.

A *purge* deletes a table's old files and log entries, so that erased rows cannot be recovered. It
leaves a *purge record*, a summary of the last commits, in a table property. A table is *plain* if
its columns and file paths need nothing from delta-spark, such as column mapping.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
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
from dkops_assets.tables.files.python_rows import to_python_rows
from dkops_assets.tables.log.folder import LogFolder
from dkops_assets.tables.log.history import Commit, parse_history_row, read_commit
from dkops_assets.tables.staging import escape_spark_glob
from dkops_assets.tables.upkeep.damage import check_data_files, check_log, refuse_faults
from dkops_assets.tables.upkeep.purge_record import PurgeRecord, read_purge_record

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, DataFrameReader
    from pyspark.sql.streaming.readwriter import DataStreamReader


CHANGE_FEED = "delta.enableChangeDataFeed"
IS_NEW_ROW = "_change_type IN ('insert', 'update_postimage')"  # Picks a change feed's new rows.
# The table features that `deltalake`'s query engine reads. A table with any other, such as type
# widening, is queried through Spark.
_QUERYABLE_FEATURES = {
    "deletionVectors",
    "columnMapping",
    "timestampNtz",
    "vacuumProtocolCheck",
    "variantType",
}
# The table features with which a table may still be read as a list of files.
_LISTABLE_FEATURES = {"deletionVectors", "timestampNtz"}
_NATIVE_PREFIXES = ("/", "s3:", "s3a:", "abfss:", "gs:")
# Parts of the error conditions by which Spark says that there is no Delta table at a place.
_NO_TABLE_CONDITIONS = (
    "NOT_FOUND",
    "DELTA_MISSING_DELTA_TABLE",
    "DELTA_PATH_DOES_NOT_EXIST",
    "DELTA_ONLY_OPERATION",
)


@dataclass(frozen=True)
class StoredColumn:
    """A column as a table stores it, or is to store it."""

    name: str
    type: Type
    nullable: bool = True
    comment: str = ""


@dataclass
class Snapshot:
    """A stored table at one version. Later commits do not change what it gives.

    Attributes:
        id: Delta's id of the table. A table that is deleted and created again gets another.
        partitions: The names of the partition columns.
        native: The `deltalake` library's table, or None if only Spark reaches this one.
    """

    engine: Engine
    place: Place
    id: str
    version: int
    columns: tuple[StoredColumn, ...]
    partitions: tuple[str, ...]
    properties: dict[str, str]
    comment: str
    native: DeltaTable | None = field(default=None, repr=False)

    # Columns and properties

    @property
    def types(self) -> dict[str, Type]:
        """The type of each column, by name, in the table's order."""
        return {column.name: column.type for column in self.columns}

    def column(self, name: str) -> StoredColumn | None:
        """Return the column of this name, in upper or lower case, or None if there is none."""
        for column in self.columns:
            if column.name.lower() == name.lower():
                return column
        return None

    @cached_property
    def has_plain_columns(self) -> bool:
        """Whether the columns can be read and written as plain Parquet, without delta-spark.

        That is not so with column mapping, generated columns and the like, or with a column whose
        name Spark or our own queries use.
        """
        if any(name.lower() == "_metadata" or name.startswith("__") for name in self.types):
            return False
        if not self.native:
            return False
        return is_plain_type(json.loads(self.native.schema().to_json()))

    @property
    def has_change_feed(self) -> bool:
        return self.properties.get(CHANGE_FEED, "false").lower() != "false"

    @cached_property
    def purge_record(self) -> PurgeRecord | None:
        """What the table remembers of the log entries that its last purge deleted, if any."""
        return read_purge_record(self.id, self.properties)

    # Data files

    @cached_property
    def files(self) -> tuple[DataFile, ...]:
        """The files that hold the rows. Only a table that was opened natively can list them."""
        assert self.native
        return list_files(self.native)

    @cached_property
    def small_files(self) -> tuple[DataFile, ...] | None:
        """All the table's files if the table is small and plain, and otherwise None.

        Small means that the table is read and merged faster without delta-spark. A table with no
        rows may give an empty tuple, so callers compare with None.
        """
        if self._may_list_files and is_small(self.files):
            return self.files
        return None

    @property
    def is_list_of_files(self) -> bool:
        """Whether the table is small, and Spark's Parquet reader gives its rows exactly."""
        if self.small_files is None:
            return False
        return all(file.is_plain_parquet for file in self.small_files)

    @property
    def has_plain_files(self) -> bool:
        """Whether `frame_of` gives the exact rows of any of the files, however many there are."""
        return self._may_list_files and all(file.is_plain_parquet for file in self.files)

    def path_of(self, file: DataFile) -> Path:
        """Return where one of the files lies. The table must be on a disk, and the path plain."""
        return Path(str(self.place.location), file.path)

    def find_files_with(self, condition: str) -> list[DataFile]:
        """Return the files that hold a row matching a SQL condition.

        A write that replaces those rows need rewrite only these files. Call this only if
        `is_list_of_files` is true: for a large table the result is always empty.
        """
        files = self.small_files
        if not files:
            return []
        matches = self.frame_of(files).where(condition)
        rows = matches.selectExpr("_metadata.file_name").distinct().collect()
        matching_names = {row[0] for row in rows}
        return [file for file in files if file.name in matching_names]

    @cached_property
    def known_removals(self) -> dict[str, Any]:
        """A cache in which `stores/removal.py` keeps the files that match each condition."""
        return {}

    @cached_property
    def _may_list_files(self) -> bool:
        """Whether Spark's Parquet reader may read this table, as far as its metadata can tell.

        Single files can still rule that out, for example by a deletion vector.
        """
        if not self.native or not bypasses_delta_spark(self.engine, self.place):
            return False
        if not self.has_plain_columns:
            return False
        if not set(self.native.protocol().reader_features or ()) <= _LISTABLE_FEATURES:
            return False
        return all(self.types[name].kind in PARTITION_KINDS for name in self.partitions)

    # Rows, as Spark frames

    def frame(self, version: int | None = None) -> DataFrame:
        """Return the rows, read in the cheapest way, at this snapshot's version or at another."""
        if version in (None, self.version) and self.is_list_of_files:
            return self.frame_of(self.small_files or ())
        return self.delta_frame(version)

    def frame_above(self, column: str, number: int) -> DataFrame:
        """Return the rows in which a bookkeeping column of Bronze, like `_batch`, exceeds a number.

        Only the files that may hold such rows are read, so the cost does not grow with the table.
        """
        condition = f"{column} > {number}"
        if self._may_list_files:
            files = [
                file
                for file in self.files
                if column not in file.ranges or file.ranges[column][1] > number
            ]
            if len(files) <= SMALL_FILES and all(file.is_plain_parquet for file in files):
                return self.frame_of(files).where(condition)
        return self.delta_frame().where(condition)

    def frame_of(self, files: Sequence[DataFile]) -> DataFrame:
        """Return the rows of some of the table's files, read by Spark's plain Parquet reader."""
        from pyspark.sql.types import StructType

        assert self.native
        if not files:
            return empty_frame(self.engine.spark, self.types)
        location = str(self.place.location)
        schema = StructType.fromJson(json.loads(self.native.schema().to_json()))
        reader = self.engine.spark.read.schema(schema).option("ignoreMissingFiles", False)
        paths = [escape_spark_glob(f"{location}/{file.path}") for file in files]
        if not self.partitions:
            return reader.parquet(*paths)
        rows = reader.option("basePath", spark_path(location)).parquet(*paths)
        # The reader puts partition columns last, so restore the table's order.
        return rows.selectExpr(*map(quote_name, self.types))

    def delta_frame(self, version: int | None = None) -> DataFrame:
        """Return the rows as delta-spark reads them, at this snapshot's version or at another."""
        reader = self.engine.spark.read
        if version is not None:
            reader = reader.option("versionAsOf", version)
        elif self.can_time_travel:
            reader = reader.option("versionAsOf", self.version)
        return self.load(reader)

    def change_feed(self, first: int) -> DataFrame:
        """Return the changes of rows from version `first` to this version, both included.

        Reading the frame fails if the changes have been vacuumed.

        A purge deletes the feed up to its own version. If no row changed between `first` and the
        purge, the feed simply starts there.

        Raises:
            EngineError: Some of the changes were purged.
        """
        if self.purge_record and first <= self.purge_record.version:
            # Start at the purge's own commit, which changes no row.
            first = self._find_readable_version(first - 1)
        reader = self.engine.spark.read.options(
            readChangeFeed=True, startingVersion=first, endingVersion=self.version
        )
        return self.load(reader)

    def load(self, reader: DataFrameReader | DataStreamReader) -> DataFrame:
        """Point a prepared Spark reader at this table, and return its frame.

        Unity Catalog wants the table's name. Elsewhere the location is used, which also reaches a
        table that no catalog has yet.
        """
        if self.place.name and self.engine.settings.platform.manages_tables:
            return reader.table(self.place.sql)
        return reader.format("delta").load(spark_path(str(self.place.location)))

    @property
    def can_time_travel(self) -> bool:
        """Whether Spark can read the table at a given version.

        Databricks refuses that for a table with masks, which is then read as it is at that moment.
        """
        if not self.engine.settings.platform.enforces_access:
            return True
        project = self.engine.project
        masked = [entity for entity in project.graph.entities.values() if entity.table.masked]
        return not any(project.locate(entity).place == self.place for entity in masked)

    # Rows, as Python values

    @cached_property
    def row_count(self) -> int:
        """The number of rows. It is taken from the log, unless only a query can tell it."""
        if self.native and not self.native.protocol().reader_features:  # No deletion vectors.
            counts = self.native.get_add_actions().column("num_records").to_pylist()
            if None not in counts:
                return int(sum(counts))
        return int(self.query("SELECT count(*) AS n FROM t")[0]["n"])

    def first_rows(self, columns: Iterable[str], limit: int) -> list[dict[str, Any]]:
        """Return up to `limit` rows, with the values of the SQL expressions in `columns`."""
        # By default, `deltalake` loads a row group for each core, however low the limit.
        one_at_a_time = {"datafusion.execution.target_partitions": "1"}
        return self.query(f"SELECT {', '.join(columns)} FROM t LIMIT {limit}", one_at_a_time)

    def query(
        self, sql: str, native_settings: dict[str, str] | None = None
    ) -> list[dict[str, Any]]:
        """Run a query on this table, without a JVM if possible, and return its rows.

        Args:
            sql: A SELECT that calls the table `t`, and quotes names in backticks. Both Spark and
                `deltalake` must understand it.
            native_settings: Settings for `deltalake`'s query engine, if that runs the query.

        Raises:
            DamagedTable: The query failed because a data file is missing or damaged.
        """
        if self.is_queried_natively:
            return self._query_natively(sql, native_settings)
        source = sql_address(self.place)
        if self.can_time_travel:
            source += f" VERSION AS OF {self.version}"
        rows = self.engine.spark.sql(f"WITH t AS (SELECT * FROM {source}) {sql}").collect()
        return [row.asDict(recursive=True) for row in rows]

    @property
    def is_queried_natively(self) -> bool:
        """Whether `query` runs in `deltalake`, and so starts no JVM."""
        if not self.native:
            return False
        return set(self.native.protocol().reader_features or ()) <= _QUERYABLE_FEATURES

    def _query_natively(self, sql: str, settings: dict[str, str] | None) -> list[dict[str, Any]]:
        """Run a query on the table `t` in `deltalake`. If it fails, look for a damaged file."""
        import pyarrow as pa

        assert self.native
        try:
            batches = QueryBuilder(settings).register("t", self.native).execute(sql)
            result = pa.table(batches.read_all())
        except Exception:  # The library raises a plain Exception for a file that it cannot read.
            # Check the newest version, as a purge or a VACUUM may rightly remove this one's files.
            newest = open_table(self.engine, self.place)
            if newest and newest.native:
                check_data_files(self.engine, self.place, newest.native, opens_files=True)
            raise
        return to_python_rows(result, self.engine.settings.project.timezone)

    # History

    def as_of(self, version: int) -> Snapshot:
        """Return the table at an earlier version, which must have had the same columns.

        Raises:
            EngineError: That version was purged, and none with the same rows is left.
        """
        version = self._find_readable_version(version)
        if not self.native:
            return replace(self, version=version)
        location = str(self.place.location)
        with self.engine.storage.deltalake_access(location) as options:
            native = DeltaTable(native_address(location), version, options)
        properties = native.metadata().configuration
        return replace(self, version=version, native=native, properties=properties)

    def commits_after(self, version: int) -> list[Commit]:
        """Return the commits since a version, newest first. A cleaned log lacks the oldest."""
        if version >= self.version:
            return []
        return list(self._read_history(version))

    @cached_property
    def last_change(self) -> Commit:
        """The newest commit that wrote rows, or else the oldest that the log still has."""
        # This stands in if the log has no commit left, but only a checkpoint.
        commit = Commit(self.version, "", datetime.fromtimestamp(0, UTC), {}, {}, None, False)
        for commit in self._read_history(-1):
            if commit.is_write:
                break
        return commit

    def commit_time_of(self, version: int) -> float | None:
        """Return when a version was committed, in seconds since 1970, or None if the log lacks it.

        The time tells a commit from one that took the same number after a backup was restored.
        """
        if not 0 <= version <= self.version:
            return None
        history = replace(self, version=version)._read_history(version - 1)
        commit = next(history, None)
        if not commit:
            return None
        return commit.at.timestamp()

    @property
    def position(self) -> list[object]:
        """The table's id and the version of its last write: a value that changes when rows do."""
        return [self.id, self.last_change.version]

    def transaction(self, app: str) -> int | None:
        """Return the number of a writer's last commit to this table, or None if none is known.

        Our writers number their commits under a name, `app`. After a crash, the number tells
        whether a commit landed. A note is the commit's `userMetadata`.

        Delta's own record is asked first, and then the commits' notes, which read `app:number`.
        """
        number = self.lasting_transaction(app)
        if number is not None:
            return number
        for commit in self._read_history(-1):
            if commit.note and commit.note.startswith(f"{app}:"):
                return int(commit.note.split(":")[1])
        return None

    def lasting_transaction(self, app: str) -> int | None:
        """Return the number of the last commit that Delta records for the writer `app`, or None.

        That record is Delta's `txn` action. It is called lasting because, unlike a commit's note,
        it outlives the log's cleanup. Spark does not show it, so the result is always None for a
        table that was not opened natively.
        """
        if not self.native:
            return None
        return self.native.transaction_version(app)

    def _find_readable_version(self, version: int) -> int:
        """Return `version` or, if it was purged, one with the same rows. Else raise EngineError."""
        if not self.purge_record or version >= self.purge_record.version:
            return version
        return self.purge_record.find_readable_version(version, self.commits_after(version))

    def _read_history(self, after: int) -> Iterator[Commit]:
        """Yield the commits from this version back to the one that follows `after`, lazily.

        With `after=-1`, that is all the history that is left.
        """
        if self.native:
            return self._read_history_from_log(after)
        return self._read_history_with_spark(after)

    def _read_history_from_log(self, after: int) -> Iterator[Commit]:
        """Yield the commits from this version back to the one that follows `after`, without Spark.

        A commit that the log no longer has is taken from the purge record. At the first version
        that neither has, the history ends without an error.

        `DeltaTable.history` is not used: it misnumbers commits once another writer has added one.
        """
        for version in range(self.version, after, -1):
            commit = read_commit(self.engine.storage, str(self.place.location), version)
            if not commit and self.purge_record:
                commit = self.purge_record.commit(version)
            if not commit:
                return
            yield commit

    def _read_history_with_spark(self, after: int) -> Iterator[Commit]:
        """Yield commits, newest first, in growing pages, as most callers need only the last few."""
        history = self.engine.spark.sql(f"DESCRIBE HISTORY {sql_address(self.place)}")
        history = history.orderBy("version", ascending=False)
        newest = self.version
        page_size = 4
        while True:
            page = history.where(f"version > {after} AND version <= {newest}").limit(page_size)
            rows = page.collect()
            for row in rows:
                yield parse_history_row(row.asDict())
            if len(rows) < page_size:
                return
            newest = rows[-1]["version"] - 1
            page_size *= 8


def open_table(engine: Engine, place: Place) -> Snapshot | None:
    """Return the table at a place, at its newest version, or None if there is no table.

    Raises:
        DamagedTable: A file of the table's log is missing or damaged.
    """
    if not reaches_natively(engine, place):
        return _open_with_spark(engine, place)
    log = LogFolder.read(engine.storage, str(place.location))
    kept = engine.kept_tables
    if kept is None:
        return _open_snapshot(engine, place, log)
    table: Snapshot | None
    known_log, table = kept.get(place, (None, None))
    if known_log != log:
        table = _open_snapshot(engine, place, log)
        kept[place] = (log, table)
    return table


@contextmanager
def keep_tables_open(engine: Engine) -> Iterator[None]:
    """Let `open_table` give the same snapshot again, for as long as the table's log is unchanged.

    Listing a log costs far less than replaying it. The block must write nothing, since a commit
    moves on the `native` table of the snapshot that it is made through.
    """
    engine.kept_tables = {}
    try:
        yield
    finally:
        engine.kept_tables = None


def _open_snapshot(engine: Engine, place: Place, log: LogFolder) -> Snapshot | None:
    """Return the table whose log has just been listed, or None if there is no table."""
    native = _open_natively(engine, place, log)
    if native is None:
        return None
    metadata = native.metadata()
    return Snapshot(
        engine=engine,
        place=place,
        id=str(metadata.id),
        version=native.version(),
        columns=_parse_columns(json.loads(native.schema().to_json())),
        partitions=tuple(metadata.partition_columns),
        properties=metadata.configuration,
        comment=metadata.description or "",
        native=native,
    )


def reaches_natively(engine: Engine, place: Place) -> bool:
    """Tell whether the `deltalake` library can open a table at this place, without Spark.

    It never does on Databricks, where credentials and table features belong to the workspace.
    """
    has_known_storage = str(place.location).startswith(_NATIVE_PREFIXES)
    return has_known_storage and not engine.settings.platform.manages_tables


def sql_address(place: Place) -> str:
    """Return how Spark SQL names a table: by its catalog name if it has one, else by its path."""
    if not place.location:
        return place.sql
    return Place(spark_path(place.location), place.name).sql


def address_without_catalog(engine: Engine, place: Place) -> str:
    """Return how Spark SQL names a table that may not be registered yet: by its path.

    Only a platform that manages its tables, as Databricks does, still gets the catalog name.
    """
    if engine.settings.platform.manages_tables:
        return sql_address(place)
    return sql_address(Place(place.location))


def native_address(location: str) -> str:
    """Return a table's location as the URL that `deltalake` takes."""
    if location.startswith("/"):
        return Path(location).as_uri()
    return location


def _open_natively(engine: Engine, place: Place, log: LogFolder) -> DeltaTable | None:
    """Return `deltalake`'s table, or None if there is none. Raise DamagedTable for a broken log."""
    location = str(place.location)
    if not log.holds_table:
        return None
    check_log(engine, place, log)
    try:
        with engine.storage.deltalake_access(location) as options:
            native = DeltaTable(native_address(location), storage_options=options)
    except (DeltaError, OSError) as error:
        log = LogFolder.read(engine.storage, location)
        if isinstance(error, TableNotFoundError) and not log.holds_table:
            return None  # The table was deleted meanwhile.
        refuse_faults(engine, place, log.find_all_faults())
        raise
    if native.version() < log.newest_version:  # The library may have stopped at a gap in the log.
        refuse_faults(engine, place, LogFolder.read(engine.storage, location).find_all_faults())
    return native


def _open_with_spark(engine: Engine, place: Place) -> Snapshot | None:
    """Return a table as Spark describes it, or None if there is no Delta table at the place."""
    from pyspark.errors import AnalysisException

    spark = engine.spark
    name = address_without_catalog(engine, place)
    try:
        version = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0]["version"]
    except AnalysisException as error:
        condition = error.getCondition() or ""
        if any(part in condition for part in _NO_TABLE_CONDITIONS):
            return None
        raise
    detail = spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]
    return Snapshot(
        engine=engine,
        place=place,
        id=detail["id"],
        version=version,
        columns=_parse_columns(spark.table(name).schema.jsonValue()),
        partitions=tuple(detail["partitionColumns"]),
        properties=detail["properties"],
        comment=detail["description"] or "",
    )


def _parse_columns(schema: dict[str, Any]) -> tuple[StoredColumn, ...]:
    """Return the columns that the JSON of a Delta schema describes."""
    return tuple(
        StoredColumn(
            name=column["name"],
            type=from_schema_json(column["type"]),
            nullable=column["nullable"],
            comment=column["metadata"].get("comment") or "",
        )
        for column in schema["fields"]
    )
