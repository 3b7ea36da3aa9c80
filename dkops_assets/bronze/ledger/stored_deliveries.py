"""Finds out from a Bronze table's own rows which deliveries it has.

Each row carries the number of its delivery in `_file_id`, and the path of its file in
`_source_file`. Repairs count rows by that number, and a lost ledger is rebuilt from both. Rows that
another tool loaded have a path and no number. A ledger names a file by its path inside the feed's
folder.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from dkops_assets.bronze.ledger.source_path import rebase_name
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, INGESTED_DATE, LOAD, SOURCE_FILE
from dkops_assets.state.ledger.model import Entry, Ledger, select_delivery_rows
from dkops_assets.tables.snapshot import Snapshot


def count_rows_by_delivery(
    table: Snapshot | None, entries: Sequence[Entry] | None = None
) -> dict[int, int]:
    """Return how many rows a table has of each delivery, by number. One with none is left out.

    Args:
        table: A Bronze table or its quarantine, or None if it does not exist.
        entries: The deliveries to count, or None for all.

    Raises:
        StateError: If one of `entries` was loaded by another tool, and so has no number.
    """
    if not table or entries == [] or not table.column(FILE_ID):
        return {}
    condition = "true" if entries is None else select_delivery_rows(entries)
    counts = table.query(
        f"SELECT {FILE_ID} AS id, count(*) AS n FROM t WHERE {condition} GROUP BY {FILE_ID}"
    )
    return {row["id"]: row["n"] for row in counts}


@dataclass(frozen=True)
class StoredDelivery:
    """A delivery, as its rows describe it. A number that the rows lack is 0.

    Attributes:
        name: Its file's name, as a ledger has it.
        id: Its number.
        load: The number of the load that it came in, which orders arrivals.
        date: The day of that load, as ISO text, or "" if the rows do not tell.
        batch: The last batch that wrote any of its rows.
        loaded_at: When that was, in seconds since 1970.
    """

    name: str
    id: int
    load: int
    date: str
    batch: int
    loaded_at: float


class StoredDeliveryReader:
    """Reads the deliveries of a table and of its quarantine, and finds each one's file name."""

    def __init__(
        self, root: str, old_ledger: Ledger, names_in_landing: Collection[str], now: datetime
    ) -> None:
        """Prepare to name files.

        Args:
            root: The feed's folder today.
            old_ledger: What is left of the ledger. The name that it has for a number is kept.
            names_in_landing: The files that the feed has today.
            now: Stands in for the time of a load where the rows have none.
        """
        self._root = root
        self._names_in_landing = names_in_landing
        self._now = now
        self._path_by_name: dict[str, str] = {}  # so that two stored paths never share a name
        self._name_by_number: dict[int, str] = {}
        for name, records in old_ledger.unloaded.items():
            for record in records:
                self._name_by_number[record.id] = name
        for name, entry in old_ledger.loaded():
            if entry.id:
                self._name_by_number[entry.id] = name

    def read_deliveries(
        self, table: Snapshot, time_column: str, has_files: bool = True
    ) -> list[StoredDelivery]:
        """Return the deliveries that a table has rows of.

        Args:
            table: The Bronze table or its quarantine.
            time_column: The column that says when a row was written.
            has_files: False for a source that Spark reads. Each load is then one delivery.
        """
        groups = table.query(_group_by_delivery_sql(table, time_column, has_files))
        paths = [_plain_path(group) for group in groups]
        # Paths inside the feed claim their names first, so that none from outside takes one.
        for path in paths:
            name = self._name_inside_feed(path)
            if name:
                self._path_by_name[name] = path
        return [self._describe(group, path) for group, path in zip(groups, paths, strict=True)]

    def _describe(self, group: dict[str, Any], path: str) -> StoredDelivery:
        """Return the delivery for one result row of the query that groups a table's rows."""
        name = self._name_by_number.get(group["id"])
        if not name:
            name = self._name_inside_feed(path) or self._name_outside_feed(path)
        written_at = group["moment"] or self._now
        return StoredDelivery(
            name=name,
            id=group["id"] or 0,
            load=group["loaded"] or 0,
            date=group["day"] or "",
            batch=group["batch"] or 0,
            loaded_at=written_at.timestamp(),
        )

    def _name_inside_feed(self, path: str) -> str:
        """Return the part of a stored path below the feed's folder, or "" if it lies elsewhere.

        The project or its Landing may have moved since, so a folder of the same name counts too.
        """
        if path.startswith(f"{self._root}/"):
            return path.removeprefix(f"{self._root}/")
        folder_name = self._root.rpartition("/")[2]
        _, separator, name = path.rpartition(f"/{folder_name}/")
        return name if separator else ""

    def _name_outside_feed(self, path: str) -> str:
        """Return a name for a stored path that does not lie in the feed's folder.

        If Landing has a file whose name ends this path, and no other path has claimed it, the file
        was moved into the feed. Otherwise it was left behind, and its name starts with `../`.
        """
        segments = path.split("/")
        for start in range(len(segments)):
            ending = "/".join(segments[start:])
            if ending not in self._names_in_landing:
                continue
            claimed_by = self._path_by_name.setdefault(ending, path)
            if claimed_by == path:
                return ending
        return rebase_name(path, "", self._root)


def _group_by_delivery_sql(table: Snapshot, time_column: str, has_files: bool) -> str:
    """Return the query that gives one row for each delivery in a table, which it calls `t`.

    Its columns are `path`, `id`, `loaded` (the `_load`), `day`, `batch` (the last one) and `moment`
    (the time of the last write).
    """
    moment = "CAST(NULL AS TIMESTAMP)"
    if table.column(time_column):
        moment = time_column
    day = "''"
    if table.column(INGESTED_DATE):
        day = f"CAST({INGESTED_DATE} AS STRING)"
    path = SOURCE_FILE if has_files else "''"
    number = FILE_ID if has_files else "0"
    columns = (
        f"{path} AS path, {number} AS id, {LOAD} AS loaded, {day} AS day, {BATCH}, "
        f"{moment} AS moment"
    )
    return (
        f"SELECT path, id, loaded, day, max({BATCH}) AS batch, max(moment) AS moment "
        f"FROM (SELECT {columns} FROM t) files GROUP BY path, id, loaded, day"
    )


def _plain_path(group: dict[str, Any]) -> str:
    """Return a delivery's stored path. Another tool's rows have it as a URL, which is decoded."""
    path: str = group["path"] or ""
    if group["id"]:
        return path
    return unquote(path)
