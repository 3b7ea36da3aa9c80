"""Finds the deliveries that a Bronze table has rows of."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from dkops_assets.bronze.landing.listing import root_of
from dkops_assets.bronze.ledger.source_path import seen_from
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import (
    BATCH,
    FILE_ID,
    INGESTED_DATE,
    LOAD,
    SOURCE_FILE,
)
from dkops_assets.state.ledger.model import Entry, Ledger, rows_of
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import Snapshot


@dataclass(frozen=True)
class _Stored:
    """A delivery, as its rows describe it."""

    name: str
    id: int
    load: int
    date: str
    batch: int
    loaded_at: float


class _Reader:
    def __init__(
        self, view: TableView[Ledger], ingest: Ingest, old: Ledger, present: Collection[str]
    ) -> None:
        self.present, self._root, self._now = present, root_of(str(ingest.path)), view.now
        self._claimed: dict[str, str] = {}  # the stored path behind each name
        self._names = {
            record.id: name for name, records in old.unloaded.items() for record in records
        }
        self._names |= {entry.id: name for name, entry in old.loaded() if entry.id}

    def deliveries(self, table: Snapshot, stamp: str, has_files: bool = True) -> list[_Stored]:
        moment = stamp if table.column(stamp) else "CAST(NULL AS TIMESTAMP)"
        day = f"CAST({INGESTED_DATE} AS STRING)" if table.column(INGESTED_DATE) else "''"
        source, id = (SOURCE_FILE, FILE_ID) if has_files else ("''", "0")
        each = f"{source} AS path, {id} AS id, {LOAD} AS loaded, {day} AS day, {BATCH}, {moment} AS moment"
        found = table.query(
            f"SELECT path, id, loaded, day, max({BATCH}) AS batch, max(moment) AS moment "
            f"FROM (SELECT {each} FROM t) files GROUP BY path, id, loaded, day"
        )
        # Rows from before this product have a URL for a path, and no id; no later delivery replaces them.
        paths = [(row["path"] or "") if row["id"] else unquote(row["path"] or "") for row in found]
        self._claimed |= {name: path for path in paths if (name := self._inside(path))}
        return [self._stored(row, path) for row, path in zip(found, paths, strict=True)]

    def _stored(self, row: dict[str, Any], path: str) -> _Stored:
        name = self._names.get(row["id"]) or self._inside(path) or self._outside(path)
        loaded_at = (row["moment"] or self._now).timestamp()
        return _Stored(
            name, row["id"] or 0, row["loaded"] or 0, row["day"] or "", row["batch"] or 0, loaded_at
        )

    def _inside(self, path: str) -> str:
        """Its name if it lies in the feed's folder, also where the project or its Landing has moved since."""
        if path.startswith(f"{self._root}/"):
            return path.removeprefix(f"{self._root}/")
        return path.rpartition(f"/{self._root.rpartition('/')[2]}/")[2].removeprefix(path)

    def _outside(self, path: str) -> str:
        """The file was either moved into the feed, or left behind by it. Two stored files never share a name."""
        segments = path.split("/")
        endings = ("/".join(segments[start:]) for start in range(len(segments)))
        moved = (
            end
            for end in endings
            if end in self.present and self._claimed.setdefault(end, path) == path
        )
        return next(moved, None) or seen_from("", self._root)(path)


def row_counts(table: Snapshot | None, entries: Sequence[Entry] | None = None) -> dict[int, int]:
    """The rows that the table has of these deliveries, or of all."""
    if not table or entries == [] or not table.column(FILE_ID):
        return {}
    where = "true" if entries is None else rows_of(entries)
    found = table.query(
        f"SELECT {FILE_ID} AS id, count(*) AS n FROM t WHERE {where} GROUP BY {FILE_ID}"
    )
    return {row["id"]: row["n"] for row in found}
