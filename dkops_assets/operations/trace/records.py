"""Leads from Bronze rows to the deliveries and records that they were loaded from.

A Bronze row carries its delivery's number and its own position, and the ledger has the file's name.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from dkops_assets.formats.staged import MEMBER_SHIFT
from dkops_assets.graph.technical_columns import FILE_ID, ROW, SOURCE_FILE
from dkops_assets.operations.trace.model import Origin, Record, TracedDelivery
from dkops_assets.silver.sources import SourceTable

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

HIDDEN = "***"


class Feed:
    """Reads the bookkeeping columns of one Bronze table, whose meaning depends on its source."""

    def __init__(self, bronze: SourceTable) -> None:
        engine = bronze.table.engine
        ingest = bronze.entity.kind.ingest
        assert ingest
        source = ingest.contract.source
        self._is_kafka = source.format == "kafka"
        self._has_deliveries = not ingest.is_read_by_spark(engine.settings)

        # A file's name is protected if a protected column is read from it.
        hidden = engine.privacy.hidden(bronze.entity)
        is_name_a_value = any(name.lower() in hidden for name in source.path_columns)
        self._hides_names = is_name_a_value or SOURCE_FILE in bronze.entity.table.masked

        ledger = bronze.read_whole_ledger()
        self._deliveries = {entry.id: (name, entry.date) for name, entry in ledger.loaded()}
        # An earlier version of the table may have the rows of a delivery that has left it since.
        for name, records in ledger.unloaded.items():
            for record in records:
                self._deliveries.setdefault(record.id, (name, record.date))

    def find_origin(self, file_id: int | None, path: str | None) -> Origin:
        """Return the arrival that brought a row, given its `_file_id` and `_source_file`."""
        name = path
        date = None
        delivery = None
        if self._has_deliveries and file_id:
            delivery = file_id
            name, date = self._deliveries.get(file_id, (path, None))
        if self._hides_names:
            name = HIDDEN
        partition = file_id if self._is_kafka else None
        return Origin(delivery, name, date or None, partition)

    def find_record(self, file_id: int | None, position: int | None) -> Record:
        """Return a row's place in its arrival, given its `_file_id` and `_row`."""
        if file_id is None or position is None:  # Another tool loaded the row.
            return Record(None)
        if self._is_kafka:
            return Record(position)
        if not self._has_deliveries:  # `_row` then only orders the rows.
            return Record(None)
        member, index = divmod(position, 2**MEMBER_SHIFT)
        return Record(index + 1, member + 1 if member else None)

    def list_deliveries(self, rows: DataFrame, limit: int) -> tuple[int, list[TracedDelivery]]:
        """Return how many deliveries brought some of the table's rows, and the first of them.

        Args:
            limit: The most deliveries to return, and the most records to name of each.
        """
        places = rows.selectExpr(*self._define_places(rows.columns))
        count = places.select("id", "path").distinct().count()
        first_groups = places.groupBy("id", "path").count().orderBy("id", "path").take(limit)

        ranked = places.selectExpr(
            "*", "row_number() OVER (PARTITION BY id, path ORDER BY position) AS in_delivery"
        )
        first_places = ranked.where(f"in_delivery <= {limit}").orderBy("id", "path", "position")
        wanted = sum(min(size, limit) for _, _, size in first_groups)
        records = defaultdict(list)
        for file_id, path, position, _ in first_places.take(wanted):
            record = self.find_record(file_id, position)
            if record.number is not None:
                records[file_id, path].append(record)

        deliveries = [
            TracedDelivery(self.find_origin(file_id, path), size, records[file_id, path])
            for file_id, path, size in first_groups
        ]
        return count, deliveries

    def _define_places(self, columns: list[str]) -> list[str]:
        """Return SQL for a row's `id`, `path` and `position`. A table may lack their columns."""
        file_id = FILE_ID if FILE_ID in columns else "NULL"
        path = SOURCE_FILE if SOURCE_FILE in columns else "NULL"
        position = ROW if ROW in columns else "NULL"
        return [
            f"CAST({file_id} AS LONG) AS id",
            f"CAST({path} AS STRING) AS path",
            f"CAST({position} AS LONG) AS position",
        ]
