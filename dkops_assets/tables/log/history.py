"""Reads a table's commits, from the files of its log or from Spark's DESCRIBE HISTORY.

`Snapshot` uses this to tell when a table's rows last changed, and who changed them.
"""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dkops_assets.storage.files import Storage
from dkops_assets.tables.write import COMPACTION_NOTE, ERASURE_NOTE

SALVAGE = "FSCK"  # The operation of the commit with which a damaged table starts its log again.
_WRITES = ("WRITE", "MERGE", "STREAMING UPDATE", "DELETE", "UPDATE", "RESTORE")
# An operation whose name starts like this changes no row. Spark's history does not show a commit's
# actions, so there the name has to tell.
_KEEPS_ROWS = (
    "OPTIMIZE",
    "VACUUM",
    "SET ",
    "UNSET ",
    "ADD ",
    "DROP ",
    "CHANGE COLUMN",
    "RENAME COLUMN",
    "CLUSTER BY",
    "UPGRADE PROTOCOL",
    "REORG",
    "COMPUTE STATS",
    "ROW TRACKING",
    "UPDATE SCHEMA",
)
# Inside a JSON string a quote is escaped, so neither of these can match a user's text.
_DATA_CHANGE = re.compile(rb'[{,]\s*"dataChange"\s*:\s*true')
_COMMIT_INFO = re.compile(rb'^\s*\{\s*"commitInfo"\s*:.*', re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    """One commit to a table.

    A purge, which deletes a table's history, keeps the last commits as JSON with these field
    names. So the fields must not be renamed.

    Attributes:
        operation: Delta's name for what was done, such as "MERGE". Empty if the log does not say.
        at: When the commit was made.
        parameters: Delta's `operationParameters`.
        metrics: Delta's `operationMetrics`.
        note: Delta's `userMetadata`, by which we mark our own commits.
        changes_rows: Whether the table's rows may differ after the commit.
    """

    version: int
    operation: str
    at: datetime
    parameters: dict[str, str]
    metrics: dict[str, Any]
    note: str | None
    changes_rows: bool

    @property
    def is_erasure(self) -> bool:
        """Whether the commit did nothing but delete the rows of erased subjects.

        A subject is a person, or another key, whose data `dkops erase` was asked to remove.
        """
        return (self.note or "").endswith(ERASURE_NOTE)

    @property
    def is_write(self) -> bool:
        """Whether the commit changed rows, or was a write that happened to have none."""
        return self.changes_rows or self.operation in _WRITES


def read_commit(storage: Storage, location: str, version: int) -> Commit | None:
    """Return one commit of the table at a location, or None if the log no longer has it.

    The result is also None if the commit's file is cut short.
    """
    path = f"{location}/_delta_log/{version:020}.json"
    content = storage.read(path)
    if content is None:
        return None
    if not content.rstrip().endswith(b"}"):
        return None  # It is garbled. Delta does not need it, as a later checkpoint has its effect.
    info = _parse_commit_info(content)
    if not info.get("timestamp"):
        file = storage.stat(path)
        if file:
            info["timestamp"] = file.modified * 1000
    # Two kinds of commit change rows without saying so in their actions. An erasure, which deletes
    # a person's rows, hides the change from streams. A salvage, which repairs a damaged log, shows
    # only in its checkpoint which files went.
    is_erasure = (info.get("userMetadata") or "").endswith(ERASURE_NOTE)
    is_salvage = info.get("operation") == SALVAGE
    changes_rows = is_erasure or is_salvage or bool(_DATA_CHANGE.search(content))
    return _build_commit(version, info, changes_rows)


def parse_history_row(row: dict[str, Any]) -> Commit:
    """Return the commit that one row of Spark's DESCRIBE HISTORY describes."""
    info = row | {"timestamp": row["timestamp"].timestamp() * 1000}
    changes_rows = not _name_operation(row).startswith(_KEEPS_ROWS)
    return _build_commit(row["version"], info, changes_rows)


def _parse_commit_info(entry: bytes) -> dict[str, Any]:
    """Return a log entry's `commitInfo` action. It is optional, so the result may be empty."""
    line = _COMMIT_INFO.search(entry)
    if not line:
        return {}
    return json.loads(line[0])["commitInfo"] or {}


def _name_operation(info: dict[str, Any]) -> str:
    """Return the operation of a commit, given its `commitInfo`.

    `deltalake` calls every commit of our files a WRITE, so a compaction is known by its note.
    """
    if info.get("userMetadata") == COMPACTION_NOTE:
        return "OPTIMIZE"
    return info.get("operation") or ""


def _build_commit(version: int, info: dict[str, Any], changes_rows: bool) -> Commit:
    """Return a Commit from its `commitInfo`, whose timestamp is in milliseconds."""
    return Commit(
        version=version,
        operation=_name_operation(info),
        at=datetime.fromtimestamp((info.get("timestamp") or 0) / 1000, UTC),
        parameters=info.get("operationParameters") or {},
        metrics=info.get("operationMetrics") or {},
        note=info.get("userMetadata"),
        changes_rows=changes_rows,
    )
