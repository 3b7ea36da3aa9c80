"""The store that commits through delta-spark, at a fixed cost of some seconds for each commit.

`store.py` chooses it for all that the faster `deltalake` store cannot do.

In object storage a writer holds a *lease*, a lock that expires. `committing` checks the lease
before a commit, and syncs the commit to disk after it. `with_permit` makes Spark read a small file
along with the rows, so that the lease's next holder can stop the write by removing that file.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import create_temporary_view, empty_frame
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import quote_literal, quote_names
from dkops_assets.graph.model import Place
from dkops_assets.storage.files import spark_path
from dkops_assets.storage.lease import innermost_lease
from dkops_assets.tables.files.arrow_rows import to_spark_frame
from dkops_assets.tables.files.file_groups import Group
from dkops_assets.tables.log.commit_guard import committing, with_permit
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import Snapshot, address_without_catalog, sql_address
from dkops_assets.tables.stores.interface import Store
from dkops_assets.tables.stores.merging import merge_terms
from dkops_assets.tables.write import Append, Delete, Merge, Replace, Transaction, Write
from dkops_assets.validation.frame_fit import align_to_table

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, Row

_WRITER_PROPERTY = "dkops.writer"
_RETENTION_PROPERTY = "delta.deletedFileRetentionDuration"
_NO_RETENTION = "interval 0 hours"
_OPTIMIZE = "spark.databricks.delta.optimize"
_settings_lock = threading.Lock()  # Flows that run side by side share one Spark session.


class DeltaSparkStore(Store):
    """Performs operations on a table with Spark. `Store` describes their arguments."""

    name = "delta-spark"
    purges_log = False

    def create(self, engine: Engine, layout: Layout, step: Step) -> None:
        """Create an empty table by running the step's CREATE TABLE statement."""
        self.run_step(engine, step)

    def write(self, table: Snapshot, write: Write, transaction: Transaction | None) -> int | None:
        """Commit a write. Return the number of changed rows for a merge, and otherwise None.

        `transaction` marks the commit of an append or a replacement. A MERGE or DELETE statement
        cannot carry such a mark.
        """
        engine = table.engine
        rows = write.rows
        mode = write.mode
        if isinstance(mode, Delete):
            if not innermost_lease() or engine.settings.platform.manages_tables:
                self.delete(engine, table.place, mode.where)
                return None
            # A DELETE statement cannot read a permit, so replace the matching rows with none.
            rows = empty_frame(engine.spark, table.types)
            mode = Replace(mode.where)
        assert rows is not None
        frame = with_permit(engine, to_spark_frame(rows))
        if isinstance(mode, Merge):
            return _merge(table, frame, mode)
        _append_or_replace(table, frame, mode, transaction)
        return None

    def append_columns(self, table: Snapshot, step: Step) -> None:
        """Add columns by running the step's ADD COLUMNS statement."""
        self.run_step(table.engine, step)

    def set_property(self, table: Snapshot, key: str, value: str) -> None:
        """Set one table property, in a commit that does nothing else."""
        setting = f"'{key}' = {quote_literal(value)}"
        _commit_sql(table, f"ALTER TABLE {sql_address(table.place)} SET TBLPROPERTIES ({setting})")

    def join_files(self, table: Snapshot, groups: Sequence[Group]) -> int:
        """Compact all files up to the size of the groups' largest. Return how many there were.

        The groups are the small files that were chosen to be joined. Only their largest size is
        used here.

        OPTIMIZE takes no list of files, so the session's size limits are changed while it runs.
        """
        largest_size = 0
        for group in groups:
            largest_size = max(largest_size, *(file.size for file in group))
        size_limit = str(largest_size + 1)
        settings = {
            f"{_OPTIMIZE}.minFileSize": size_limit,
            # By default, a large file is also written again for the sake of its deletion vector.
            f"{_OPTIMIZE}.maxDeletedRowsRatio": "1",
            # By default, up to 100 GB are clustered again.
            f"{_OPTIMIZE}.clustering.mergeStrategy.minCubeSize.threshold": size_limit,
        }
        conf = table.engine.spark.conf
        with _settings_lock:
            earlier_settings = conf.getAll
            try:
                for key, value in settings.items():
                    conf.set(key, value)
                return self.optimize(table)
            finally:
                for key in settings:
                    if key in earlier_settings:
                        conf.set(key, earlier_settings[key])
                    else:
                        conf.unset(key)

    def purge_history(self, table: Snapshot) -> None:
        """Delete all unused data files, by a VACUUM with no retention. The log stays.

        Serverless compute only lets the table's own retention be shortened, so that property is
        set to zero and then put back.
        """
        retention = table.properties.get(_RETENTION_PROPERTY)
        self.set_property(table, _RETENTION_PROPERTY, _NO_RETENTION)
        try:
            self.vacuum(table)
        finally:
            # A retention of zero is not the user's: a purge that was killed has left it.
            if retention and retention != _NO_RETENTION:
                self.set_property(table, _RETENTION_PROPERTY, retention)
            else:
                unset = f"UNSET TBLPROPERTIES ('{_RETENTION_PROPERTY}')"
                _commit_sql(table, f"ALTER TABLE {sql_address(table.place)} {unset}")

    def append_records(self, engine: Engine, place: Place, rows: pa.Table) -> int | None:
        """Append rows to a log-like table. Return None, as Spark does not tell the version."""
        writer = engine.spark.createDataFrame(rows).write.format("delta").mode("append")
        writer.option("mergeSchema", True).save(spark_path(str(place.location)))
        return None

    def update_records(self, table: Snapshot, values: dict[str, str], condition: str) -> None:
        """Set columns to their SQL `values`, in the rows that match the condition."""
        settings = ", ".join(f"{column} = {value}" for column, value in values.items())
        statement = f"UPDATE {sql_address(table.place)} SET {settings} WHERE {condition}"
        table.engine.spark.sql(statement).collect()

    def maintain_records(self, table: Snapshot) -> None:
        """Run OPTIMIZE and VACUUM on a log-like table."""
        self.optimize(table)
        self.vacuum(table)

    def run_step(self, engine: Engine, step: Step) -> None:
        """Run the SQL statement of one step of a table's migration."""
        engine.spark.sql(str(step.sql)).collect()

    def reshape(
        self, table: Snapshot, rows: DataFrame, partitions: tuple[str, ...], note: str
    ) -> None:
        """Replace a table's columns, partitioning and rows in one commit that carries `note`."""
        writer = with_permit(table.engine, rows).write.format("delta").mode("overwrite")
        writer = writer.options(overwriteSchema=True, partitionOverwriteMode="static")
        writer = writer.option("userMetadata", note)
        if partitions:
            writer = writer.partitionBy(*partitions)
        _save(writer, table, is_append=False)

    def optimize(self, table: Snapshot) -> int:
        """Run OPTIMIZE on a table, and return the number of files that it replaced."""
        result = _commit_sql(table, f"OPTIMIZE {sql_address(table.place)}")
        return int(result[0]["metrics"]["numFilesRemoved"])

    def vacuum(self, table: Snapshot) -> None:
        """Delete the files that the table stopped using longer ago than its retention."""
        _commit_sql(table, f"VACUUM {sql_address(table.place)}")

    def rewrite_hidden_values(self, table: Snapshot) -> None:
        """Rewrite the files that still hold deleted rows or the values of dropped columns."""
        _commit_sql(table, f"REORG TABLE {sql_address(table.place)} APPLY (PURGE)")

    def register_name(self, engine: Engine, place: Place) -> None:
        """Make the place's catalog name point at the existing table at the place's location."""
        location = quote_literal(spark_path(str(place.location)))
        engine.spark.sql(f"CREATE TABLE {place.sql} USING DELTA LOCATION {location}").collect()

    def drop_name(self, engine: Engine, place: Place) -> None:
        """Remove the place's name from the catalog, if the catalog has it."""
        engine.spark.sql(f"DROP TABLE IF EXISTS {place.sql}").collect()

    def rename(self, engine: Engine, old: Place, new: Place) -> None:
        """Give a table that the catalog manages another name."""
        engine.spark.sql(f"ALTER TABLE {old.sql} RENAME TO {new.sql}").collect()

    def create_inbox(self, place: Place, no_rows: DataFrame, partition: str) -> None:
        """Create a table for a stream's rows. Column mapping lets its columns have any name."""
        writer = no_rows.write.format("delta").partitionBy(partition)
        writer.option("delta.columnMapping.mode", "name").save(spark_path(str(place.location)))

    def append_stream(
        self, engine: Engine, place: Place, stream: DataFrame, partition: str, checkpoint: str
    ) -> None:
        """Append all that a stream has now to a table, and wait until that is done."""
        writer = with_permit(engine, stream).writeStream.format("delta").partitionBy(partition)
        writer = writer.options(checkpointLocation=spark_path(checkpoint), mergeSchema=True)
        with committing(engine, place):
            query = writer.trigger(availableNow=True).start(spark_path(str(place.location)))
            try:
                query.awaitTermination()
            finally:
                query.stop()

    def delete(self, engine: Engine, place: Place, condition: str) -> None:
        """Delete the rows that match a SQL condition. Unlike `write`, this reads no permit."""
        with committing(engine, place):
            engine.spark.sql(f"DELETE FROM {sql_address(place)} WHERE {condition}").collect()

    def shut_out_writers(self, engine: Engine, place: Place, holder: str) -> None:
        """Commit a property that names the lease's new holder, so that older transactions fail.

        Delta refuses any transaction that began before a change of the table's metadata.
        """
        setting = f"{quote_literal(_WRITER_PROPERTY)} = {quote_literal(holder)}"
        target = address_without_catalog(engine, place)
        engine.spark.sql(f"ALTER TABLE {target} SET TBLPROPERTIES ({setting})").collect()
        sync_table(engine, place)


def _commit_sql(table: Snapshot, statement: str) -> list[Row]:
    """Run a statement that commits to a table, under the lease's guard, and return its result."""
    with committing(table.engine, table.place):
        return table.engine.spark.sql(statement).collect()


def _append_or_replace(
    table: Snapshot, rows: DataFrame, mode: Append | Replace, transaction: Transaction | None
) -> None:
    """Commit rows with Spark's DataFrame writer, marking the commit with the transaction.

    The mark is always written as the commit's note. A `lasting` one is also stored as Delta's own
    transaction, by which Delta skips a commit that is repeated.
    """
    is_append = isinstance(mode, Append)
    writer = align_to_table(rows, table.types).write.format("delta")
    writer = writer.mode("append" if is_append else "overwrite")
    if isinstance(mode, Replace):
        writer = writer.option("partitionOverwriteMode", "static")
        if mode.where:
            writer = writer.option("replaceWhere", mode.where)
    if transaction:
        writer = writer.option("userMetadata", transaction.note)
        if transaction.lasting:
            writer = writer.options(txnAppId=transaction.app, txnVersion=transaction.number)
    _save(writer, table, is_append)


def _save(writer: Any, table: Snapshot, is_append: bool) -> None:
    """Run a prepared DataFrame writer, on the table's catalog name if that is safe, or its path.

    Open-source Spark's catalog recreates a table that is overwritten by name, which would drop the
    table's metadata.
    """
    place = table.place
    with committing(table.engine, place):
        if place.name and (is_append or table.engine.settings.platform.manages_tables):
            writer.saveAsTable(place.sql)
        else:
            writer.save(spark_path(str(place.location)))


def _merge(table: Snapshot, rows: DataFrame, mode: Merge) -> int:
    """Merge rows into a table with a MERGE statement, and return how many rows it changed."""
    # `t` is the table and `s` the offered rows. `terms.gone` is true for an offered row that
    # deletes its match, and `terms.differs` for one that changes it.
    terms = merge_terms(table.types, rows.columns, mode)
    clauses = []
    if terms.gone:
        clauses.append(f"WHEN MATCHED AND {terms.gone} THEN DELETE")
    if terms.differs:
        columns = [quote_name(name) for name in terms.updated]
        assignments = ", ".join(f"t.{column} = s.{column}" for column in columns)
        clauses.append(f"WHEN MATCHED AND {terms.differs} THEN UPDATE SET {assignments}")
    values = ", ".join(f"s.{quote_name(name)}" for name in terms.inserted)
    insert = f"INSERT ({quote_names(terms.inserted)}) VALUES ({values})"
    clauses.append(f"WHEN NOT MATCHED AND NOT {terms.gone or 'false'} THEN {insert}")
    if mode.deletes_missing:
        clauses.append("WHEN NOT MATCHED BY SOURCE THEN DELETE")
    with create_temporary_view(rows) as view:
        head = f"MERGE INTO {sql_address(table.place)} t USING {view} s ON {terms.on}"
        result = _commit_sql(table, f"{head} {' '.join(clauses)}")
        # The first column of MERGE's result is `num_affected_rows`.
        return int(result[0][0])
