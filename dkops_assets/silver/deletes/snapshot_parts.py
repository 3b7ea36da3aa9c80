"""The deliveries that dated snapshots (`snapshot_col`) are made of, for dated_snapshots.py.

A *part* is what one delivery gives to one snapshot. A file that is sent again replaces its earlier
part of that snapshot. A delivery without rows is an empty part of the snapshot that its path names.
The *guard* keeps a snapshot that looks incomplete from deleting keys.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import build_array_lookup, null_of
from dkops_assets.errors import StateError
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD
from dkops_assets.silver.sources import SourceTable
from dkops_assets.state.ledger.model import Entry

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass
class Part:
    """What one delivery gives to one snapshot.

    Attributes:
        snapshot: The number of the snapshot, counted from 0 in the order of dates.
        load: The number of the Bronze load. None unless the source is Bronze.
        delivery: The number of the delivery. None unless the source is Bronze.
        is_new: No earlier run has read it.
        is_spoilt: One of its records is in quarantine.
    """

    snapshot: int
    load: int | None
    delivery: int | None
    is_new: bool = False
    is_spoilt: bool = False


class Deliveries:
    """The deliveries that a source has loaded. A source that is no folder of files has none.

    Attributes:
        file_names: The name of each delivery's file, by the delivery's number.
        entries: The ledger's entry for each delivery.
        rowless: For each delivery without rows, the column values that its path gives.

    Raises:
        StateError: If Bronze has not yet noted those values for a delivery without rows.
    """

    def __init__(self, source: SourceTable) -> None:
        self._source = source
        self._ledger = source.read_whole_ledger()
        self.file_names: dict[int, str] = {}
        self.entries: dict[int, Entry] = {}
        for name, entry in self._ledger.loaded():
            if entry.id:
                self.file_names[entry.id] = name
                self.entries[entry.id] = entry
        self.rowless = self._find_rowless()

    def make_stand_in_rows(self, contract: IngestionContract) -> DataFrame | None:
        """Return a made-up source row for each delivery without rows, from which to read its date.

        A delivery gets one only if its path gives all that `snapshot_col` is computed from. If none
        does, the result is None.
        """
        date_column = str(contract.snapshot_col).lower()
        select = {name.lower(): sql for name, sql in contract.by_source[0].select.items()}
        needed = {date_column}
        if date_column in select:
            needed = set(find_column_names(select[date_column]))

        rows = []
        for number, path_values in self.rowless.items():
            load = str(self.entries[number].load)
            row = {column.lower(): text for column, text in path_values.items()}
            if needed <= row.keys():
                rows.append(row | {FILE_ID: str(number), LOAD: load, BATCH: load})
        if not rows:
            return None
        return self._build_source_frame(rows)

    def find_replaced_parts(
        self, parts: Iterable[Part], may_empty: bool
    ) -> tuple[list[Part], list[Part]]:
        """Find the parts that a later delivery of the same file replaces.

        A spoilt part replaces nothing, just as it deletes nothing.

        Args:
            may_empty: An empty part replaces an earlier one even if that leaves its snapshot with
                no rows at all. Otherwise the guard stops it.

        Returns:
            The parts that are replaced, and the empty parts that the guard stops.
        """
        histories = self._group_by_file(parts)
        newest_parts = [history[-1] for history in histories]
        snapshots_with_rows = {part.snapshot for part in newest_parts if not self._is_empty(part)}

        replaced = []
        stopped = []
        for history in histories:
            newest = history[-1]
            is_guarded = not may_empty and newest.snapshot not in snapshots_with_rows
            first_standing = 0
            for position, part in enumerate(history):
                is_stopped = is_guarded and self._is_empty(part)
                if not part.is_spoilt and not is_stopped:
                    first_standing = position
            replaced += history[:first_standing]
            keeps_rows = any(not self._is_empty(part) for part in history[first_standing:])
            if is_guarded and keeps_rows and not newest.is_spoilt:
                stopped.append(newest)
        return replaced, stopped

    def _group_by_file(self, parts: Iterable[Part]) -> list[list[Part]]:
        """Return a list for each snapshot and file name, with its parts from oldest to newest."""
        by_file: dict[tuple[int, str], list[Part]] = defaultdict(list)
        for part in parts:
            if part.delivery in self.file_names:
                by_file[part.snapshot, self.file_names[part.delivery]].append(part)
        for history in by_file.values():
            history.sort(key=lambda part: (part.load, part.delivery))
        return list(by_file.values())

    def _is_empty(self, part: Part) -> bool:
        return part.delivery in self.rowless

    def _build_source_frame(self, rows: list[dict[str, str]]) -> DataFrame:
        """Return rows of texts as a frame with the source's columns, null where a row has none."""
        table = self._source.table
        columns = []
        for name, kind in table.types.items():
            texts = [row.get(name.lower()) for row in rows]
            value = null_of(kind)
            if any(texts):
                value = f"try_cast({build_array_lookup(texts, 'string', 'id')} AS {kind.sql})"
            columns.append(f"{value} AS {quote_name(name)}")
        row_numbers = table.engine.spark.range(len(rows)).selectExpr("CAST(id AS INT) AS id")
        return row_numbers.selectExpr(*columns)

    def _find_rowless(self) -> dict[int, dict[str, str]]:
        """Return the values that Bronze has noted from the path of each delivery without rows."""
        if not self.entries:
            return {}
        notes = self._ledger.rowless
        rows = self._source.table.query(f"SELECT DISTINCT {FILE_ID} FROM t")
        with_rows = {row[FILE_ID] for row in rows}
        without_rows = sorted(self.entries.keys() - with_rows)
        unnoted = [number for number in without_rows if number >= notes.next_id]
        if unnoted:
            bronze = self._source.entity.name
            raise StateError(
                f"snapshot_col: {self.file_names[unnoted[0]]} has no rows in {bronze}, and only a "
                "run of that table can tell which snapshot it is.\n"
                f"Run {bronze} first, in a project that also has this Silver table."
            )
        return {number: notes.values[number] for number in without_rows if number in notes.values}
