"""The deliveries that dated snapshots are made of.

A *part* is what one delivery gives to one snapshot. A file that is sent again replaces its earlier part of that
snapshot, and a delivery with no rows is a part of the snapshot that its path names.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import lookup, null_of
from dkops_assets.errors import StateError
from dkops_assets.graph.sql.parser import names_read
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD
from dkops_assets.silver.sources import SourceTable
from dkops_assets.state.ledger.model import Entry

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass
class Part:
    snapshot: int  # its number, in the order of dates
    load: int | None  # None, like `delivery`, unless the source is Bronze
    delivery: int | None
    is_new: bool = False
    is_spoilt: bool = False  # a record of it is in quarantine


class Deliveries:
    """The deliveries that a promotion's source has loaded. A source that is no folder of files has none."""

    def __init__(self, source: SourceTable) -> None:
        self._source = source
        self._ledger = source.whole_ledger()
        self.names = {entry.id: name for name, entry in self._ledger.loaded() if entry.id}
        self.entries: dict[int, Entry] = {
            entry.id: entry for _, entry in self._ledger.loaded() if entry.id
        }
        self.rowless = self._rowless()

    def stand_ins(self, contract: IngestionContract) -> DataFrame | None:
        """Return a source row for each delivery without rows whose path gives all that `snapshot_col` reads."""
        name = str(contract.snapshot_col).lower()
        select = {selected.lower(): sql for selected, sql in contract.by_source[0].select.items()}
        needed = names_read(select[name]) if name in select else {name}
        rows = []
        for number, values in self.rowless.items():
            load = str(self.entries[number].load)
            row = {column.lower(): text for column, text in values.items()}
            if needed <= row.keys():
                rows.append(row | {FILE_ID: str(number), LOAD: load, BATCH: load})
        if not rows:
            return None
        columns = []
        for column, kind in self._source.table.types.items():
            texts = [row.get(column.lower()) for row in rows]
            value = (
                f"try_cast({lookup(texts, 'string', 'id')} AS {kind.sql})"
                if any(texts)
                else null_of(kind)
            )
            columns.append(f"{value} AS {quote_name(column)}")
        places = self._source.table.engine.spark.range(len(rows)).selectExpr(
            "CAST(id AS INT) AS id"
        )
        return places.selectExpr(*columns)

    def replaced_parts(
        self, parts: Iterable[Part], may_empty: bool
    ) -> tuple[list[Part], list[Part]]:
        """Return the parts that a later delivery of their file replaces, and the empty parts that the guard stops.

        A spoilt part replaces nothing, as it deletes nothing. Without `may_empty`, neither does one that would leave
        its snapshot with no rows at all.
        """
        by_file: dict[tuple[int, str], list[Part]] = defaultdict(list)
        for part in parts:
            if part.delivery in self.names:
                by_file[part.snapshot, self.names[part.delivery]].append(part)
        for versions in by_file.values():
            versions.sort(key=lambda part: (part.load, part.delivery))
        with_rows = {
            versions[-1].snapshot
            for versions in by_file.values()
            if not self._is_empty(versions[-1])
        }

        replaced, stopped = [], []
        for versions in by_file.values():
            is_guarded = not may_empty and versions[-1].snapshot not in with_rows
            start = 0
            for place, part in enumerate(versions):
                if not part.is_spoilt and not (is_guarded and self._is_empty(part)):
                    start = place
            replaced += versions[:start]
            keeps_rows = not all(map(self._is_empty, versions[start:]))
            if is_guarded and keeps_rows and not versions[-1].is_spoilt:
                stopped.append(versions[-1])
        return replaced, stopped

    def _is_empty(self, part: Part) -> bool:
        return part.delivery in self.rowless

    def _rowless(self) -> dict[int, dict[str, str]]:
        """Return what Bronze has noted of the deliveries without rows. Raises StateError if it has yet to."""
        if not self.entries:
            return {}
        noted, source = self._ledger.rowless, self._source
        with_rows = {
            row[FILE_ID] for row in source.table.query(f"SELECT DISTINCT {FILE_ID} FROM t")
        }
        numbers = sorted(self.entries.keys() - with_rows)
        unnoted = [number for number in numbers if number >= noted.next_id]
        if unnoted:
            raise StateError(
                f"snapshot_col: {self.names[unnoted[0]]} has no rows in {source.entity.name}, and only a run of that "
                f"table can tell which snapshot it is.\nRun {source.entity.name} first, in a project that also has "
                "this Silver table."
            )
        return {number: noted.values[number] for number in numbers if number in noted.values}
